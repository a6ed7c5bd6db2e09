//! Opening the store, whatever has happened to it.
//!
//! There are two copies of the rows: sled, and the snapshots with the journal. Both are checked at
//! every start, and each is made again from the other.

use std::path::PathBuf;
use std::{fs, thread};

use anyhow::{Context, Result, anyhow, ensure};
use maestro_protocols::Problem;
use maestro_protocols::message::Alert;
use maestro_protocols::tables::ALERTS;

use super::disk::Disk;
use super::frames::{FORMAT, Frames};
use super::history::History;
use super::index::Index;
use super::journal::{self, Journal, Reading};
use super::layout::Layout;
use super::open::Open;
use super::point::Point;
use super::snapshot::{self, Writer};
use super::witness::Witness;
use super::{Batch, trouble, without_panic};

/// Unlike a damaged journal, a damaged sled holds nothing of its own, so only the latest few are kept.
const DAMAGED_SLEDS_KEPT: usize = 3;

/// Rows that have been brought up to the end of the journal.
struct Replayed {
    index: Index,
    reading: Reading,
}

/// Opens the store. The caller holds the layout's lock.
///
/// `news` is told to the owner. It is about something that explains a broken sled, such as a full disk,
/// so a mere rebuild then goes unmentioned.
pub(super) fn recover(layout: &Layout, news: Option<Problem>) -> Result<Open> {
    let files =
        [layout.segments().paths_below(u64::MAX)?, layout.snapshots().paths_below(u64::MAX)?].concat();
    let mut headers = files.iter().cloned().chain([layout.witness()]).flat_map(|path| Frames::open(&path));
    headers.try_for_each(|frames| refuse_newer(&format!("The store in {}", layout.0.display()), &frames))?;
    layout.prepare()?;
    let known = last_known_commit(layout)?;
    let (surveyed, from_sled) = thread::scope(|scope| {
        let surveying = scope.spawn(|| History::survey(layout).and_then(|it| Ok((it.audit()?, it))));
        let from_sled = without_panic(|| resume(layout, known == 0 && files.is_empty()));
        (surveying.join().unwrap_or_else(|_| Err(anyhow!("checking the journal panicked"))), from_sled)
    });
    let (audit, history) = surveyed?;
    let from_sled = from_sled.and_then(|replayed| {
        let gaps = replayed.reading.gaps_up_to(history.base.commit);
        let is_behind = gaps.iter().any(|gap| gap.after.commit < history.base.commit);
        ensure!(!is_behind, "it is older than the journal");
        Ok(replayed)
    });

    let (mut damage, mut losses) = (Vec::new(), Vec::new());
    let Replayed { mut index, reading } = match from_sled {
        Ok(replayed) => replayed,
        Err(error) if trouble::is_disk_full(&error) => return Err(error),
        Err(error) => {
            // sled can answer a full disk with a panic, which says nothing about its files.
            layout.check_room()?;
            damage.push(format!("db/ was unusable ({error:#})"));
            rebuild(layout, &history, &audit, known, &mut losses)?
        }
    };
    let known = known.max(reading.end.commit);
    let mut flaws = history.flaws(&audit, known);
    if flaws.is_empty() && index.digest != reading.end.digest {
        flaws.push("the journal's digests had taken on sled's damage".into());
    }
    let gaps = reading.gaps_up_to(known);
    losses.extend(gaps.iter().map(ToString::to_string));

    let (is_rebuilt, is_whole) = (!damage.is_empty(), flaws.is_empty() && losses.is_empty());
    damage.extend(flaws);
    let repair =
        (!is_whole || is_rebuilt && news.is_none()).then(|| trouble::repaired(&damage, &losses, &layout.0));
    let mut alerts = Batch::default();
    news.iter().chain(&repair).for_each(|problem| alerts.append(ALERTS, &Alert::Tell(problem.clone())));

    let journal = match is_whole {
        true => Journal::open(layout, reading.end, reading.tail)?,
        false => Journal::open(
            layout,
            start_over(layout, &mut index, known + 1, std::mem::take(&mut alerts))?,
            None,
        )?,
    };
    let mut open = Open::new(layout, index, journal, repair)?;
    // Even when empty, this proves that the disk takes writes before anyone relies on it.
    open.write(alerts)?;
    if !damage.is_empty() {
        open.checkpoint()?;
    }
    news.iter().chain(&open.repair).for_each(|problem| tracing::warn!("{problem}"));
    Ok(open)
}

pub(super) fn refuse_newer(what: &str, frames: &Frames) -> Result<()> {
    match frames.format {
        Some(format) if format > FORMAT => Err(trouble::too_new(what, format).into()),
        _ => Ok(()),
    }
}

/// A commit that was certainly made, going by what can be seen without opening sled or the journal.
pub(super) fn last_known_commit(layout: &Layout) -> Result<u64> {
    let before_segment = layout.segments().numbers()?.pop().map_or(0, |first| first.saturating_sub(1));
    let in_snapshot = layout.snapshots().numbers()?.pop().unwrap_or(0);
    Ok(Witness::read(&layout.witness()).max(before_segment).max(in_snapshot))
}

/// Replays what sled lacks, and proves by the digest that it has lost and garbled nothing.
fn resume(layout: &Layout, may_be_new: bool) -> Result<Replayed> {
    ensure!(may_be_new || layout.db().exists(), "it is missing");
    let mut index = Index::over(Disk::open(&layout.db())?);
    let mark = match index.disk.mark()? {
        None if may_be_new => index.checkpoint(Point::default()).map(|()| Point::default())?,
        mark => mark.context("it is empty")?,
    };
    // A spill that was cut short leaves rows from beyond the mark, so only a replay makes them add up.
    // Past a gap nothing does, and so the proof comes before the first one.
    let (mut reached, mut is_proven) = (mark, false);
    let reading = journal::read(layout, mark, u64::MAX, |commit| {
        if !is_proven && commit.point.commit > reached.commit + 1 {
            index.prove(reached.digest)?;
            is_proven = true;
        }
        reached = commit.point;
        index.load(commit.changes()?)
    })?;
    if !is_proven {
        index.prove(reached.digest)?;
    }
    Ok(Replayed { index, reading })
}

/// Makes sled anew. It gets its mark only once the owner's alert is safe, so a crash repeats all this.
fn rebuild(
    layout: &Layout,
    history: &History,
    audit: &Reading,
    known: u64,
    losses: &mut Vec<String>,
) -> Result<Replayed> {
    let aside = layout.db().exists().then(|| layout.set_aside("db", &[layout.db()])).transpose()?;
    layout.prune_aside("db", DAMAGED_SLEDS_KEPT)?;
    let rebuilt = without_panic(|| {
        let mut index = Index::over(Disk::open(&layout.db())?);
        history.base_rows(|key, value| index.load_row(key, value))?;
        let mut from = history.base;
        let last_gap = audit.gaps_up_to(known).pop().filter(|gap| gap.last > from.commit);
        // With both copies damaged, what is left of later ones is better than nothing.
        if let Some(gap) = last_gap {
            for &number in history.damaged_snapshots.iter().filter(|&&number| number > from.commit) {
                snapshot::read(&layout.snapshots().path(number), |key, value| index.load_row(key, value))?;
            }
            if let Some((old, mark)) = aside.and_then(|aside| reopen(aside.join("db"), gap.after.commit)) {
                journal::read(layout, from, mark.commit, |commit| index.load(commit.changes()?))?;
                let saved = old.salvage(|key, value| index.load_row(key, value))?;
                let rows = mark.digest.rows;
                losses.push(format!(
                    "certainty about the rows at commit {}: {saved} of {rows} were readable",
                    mark.commit
                ));
                from = mark;
            }
        }
        let reading = journal::read(layout, from, u64::MAX, |commit| index.load(commit.changes()?))?;
        Ok(Replayed { index, reading })
    });
    // Half a sled would take the room that the next try needs, and the place of one worth keeping.
    rebuilt.inspect_err(|_| drop(fs::remove_dir_all(layout.db())))
}

/// A damaged sled, if it still opens and reaches beyond commit `after`.
fn reopen(directory: PathBuf, after: u64) -> Option<(Disk, Point)> {
    let opened = without_panic(|| Disk::open(&directory).and_then(|disk| Ok((disk.mark()?, disk))));
    opened.ok().and_then(|(mark, disk)| Some((disk, mark.filter(|mark| mark.commit > after)?)))
}

/// Replaces a damaged history with a snapshot of `index`. The alerts are in that snapshot, so no crash
/// can leave the store mended and its owner not told.
fn start_over(layout: &Layout, index: &mut Index, commit: u64, alerts: Batch) -> Result<Point> {
    index.apply(alerts.into_changes(commit))?;
    let (point, snapshots) = (Point::now(commit, index.digest), layout.snapshots());
    let mut writer = Writer::new(&snapshots.directory)?;
    index.each_row(|key, value| writer.add(key, value))?;
    snapshots.publish(writer.finish(point)?, commit)?;
    index.checkpoint(point)?;
    let old = [snapshots.paths_below(commit)?, layout.segments().paths_below(u64::MAX)?].concat();
    if !old.is_empty() {
        layout.set_aside("journal", &old)?;
    }
    Ok(point)
}
