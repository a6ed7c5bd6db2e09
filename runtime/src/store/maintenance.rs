//! Work on the store as a whole. All of it blocks its thread, and none of it holds up commits.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use maestro_protocols::Problem;

use super::batch::table_of;
use super::frames::Frames;
use super::history::History;
use super::layout::Layout;
use super::point::Point;
use super::snapshot::{self, Writer};
use super::{Batch, Store, recovery, without_panic};

/// How often sled is scanned before concluding that commits leave it no quiet moment.
const SCAN_TRIES: usize = 3;

/// A stored row, not yet decoded.
pub struct Row<'a> {
    pub table: &'a str,
    pub key: &'a [u8],
    pub value: &'a [u8],
}

impl<'a> Row<'a> {
    fn new(row_key: &'a [u8], value: &'a [u8]) -> Result<Self> {
        let (prefix, key) = row_key.split_at(table_of(row_key).len());
        Ok(Self { table: str::from_utf8(prefix)?.trim_end_matches('\0'), key, value })
    }
}

/// Which state of the store something holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Extent {
    pub commit: u64,
    pub rows: u64,
    /// When that commit was made.
    pub at: Timestamp,
}

impl From<Point> for Extent {
    fn from(point: Point) -> Self {
        Self { commit: point.commit, rows: point.digest.rows, at: point.at() }
    }
}

impl Store {
    /// Checks the snapshots, the journal and sled, and shows each row to `inspect`. Returns what is wrong.
    pub fn verify(&self, mut inspect: impl FnMut(Row)) -> Result<(Extent, Vec<String>)> {
        let _lock = self.0.layout.lock()?;
        let end = self.with(|open| Ok(open.journal.end))?;
        let history = History::survey(&self.0.layout)?;
        let mut flaws = history.flaws(&history.audit()?, end.commit);
        let rows = history.rows(end.commit, |key, value| Row::new(key, value).map(&mut inspect));
        if flaws.is_empty() {
            flaws.extend(rows.err().map(|error| format!("{error:#}")));
        }
        flaws.extend(self.verify_sled().err().map(|error| format!("db/ is damaged ({error:#})")));
        Ok((end.into(), flaws))
    }

    /// sled changes only at a checkpoint, so it is scanned without the lock, and again if one came between.
    fn verify_sled(&self) -> Result<()> {
        ensure!(self.0.layout.db().exists(), "it is missing");
        for _ in 0..SCAN_TRIES {
            let (disk, mark) =
                self.with(|open| open.checkpoint().map(|()| (open.index.disk.clone(), open.journal.end)))?;
            let scanned = without_panic(|| disk.digest());
            if self.read(|index| index.disk.mark())? == Some(mark) {
                ensure!(scanned? == mark.digest, "its rows do not match their digest");
                return Ok(());
            }
        }
        tracing::warn!("db/ changed during each scan, so it has not been verified");
        Ok(())
    }

    /// The damage that was mended when the store was last opened.
    pub fn last_repair(&self) -> Option<Problem> {
        self.0.open.lock().as_ref().ok()?.repair.clone()
    }

    /// Writes the rows of the latest commit to a new file that only its owner can read.
    pub fn back_up(&self, to: &Path) -> Result<Extent> {
        let _lock = self.0.layout.lock()?;
        let directory = to.parent().context("that is not the name of a file")?;
        let end = self.with(|open| Ok(open.journal.end))?;
        let (draft, point) = History::survey(&self.0.layout)?.draft(end.commit, directory)?;
        draft.persist_noclobber(to).map_err(|failure| failure.error)?;
        File::open(directory)?.sync_all()?;
        Ok(point.into())
    }
}

/// Visits the rows of a backup. Only its success shows that they were all there.
pub fn read_backup(backup: File, mut visit: impl FnMut(Row) -> Result<()>) -> Result<Extent> {
    let frames = Frames::of(backup)?;
    recovery::refuse_newer("The backup", &frames)?;
    let point = snapshot::read_frames(frames, |key, value| visit(Row::new(key, value)?))?;
    Ok(point.context("it is damaged, or is not a backup")?.into())
}

/// Replaces the store in `directory`, which nobody may have open, with a backup: without the tables named
/// in `dropped`, and with the rows of `added`. Tells the owner `news`, and returns where the old store is.
pub fn restore(
    directory: &Path,
    backup: &Path,
    dropped: &[&str],
    added: Batch,
    news: Problem,
) -> Result<PathBuf> {
    let layout = Layout(directory.into());
    let _lock = layout.lock()?;
    // Numbers go on rising, so that a queue's positions are not handed out twice.
    let commit =
        read_backup(File::open(backup)?, |_| Ok(()))?.commit.max(recovery::last_known_commit(&layout)?) + 1;
    let (added, mut writer) = (added.into_changes(commit), Writer::new(directory)?);
    let copied = snapshot::read(backup, |key, value| {
        let is_left_out =
            dropped.contains(&Row::new(key, value)?.table) || added.iter().any(|(new, _)| new == key);
        if is_left_out { Ok(()) } else { writer.add(key, value) }
    });
    copied?.context("it changed while it was read")?;
    added.iter().try_for_each(|(key, value)| value.iter().try_for_each(|value| writer.add(key, value)))?;
    let point = Point::now(commit, writer.digest);
    let (draft, snapshots) = (writer.finish(point)?, layout.snapshots());

    // The witness goes last: if this is cut short, the next start knows that the store is not new.
    let aside = layout
        .set_aside("replaced", &[layout.segments().directory, snapshots.directory.clone(), layout.db()])?;
    fs::create_dir(&snapshots.directory)?;
    snapshots.publish(draft, commit)?;
    if layout.witness().exists() {
        fs::rename(layout.witness(), aside.join("witness"))?;
    }
    without_panic(|| recovery::recover(&layout, Some(news)).map(drop))?;
    Ok(aside)
}
