//! The snapshots and the journal, taken together: all that the store holds, without a word from sled.

use std::collections::HashMap;
use std::fs;
use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

use super::journal::{self, Reading, SEGMENT_BYTES};
use super::layout::Layout;
use super::point::{Digest, Point, checksum};
use super::snapshot::{self, Writer};

/// However large the snapshot, a new one follows this much journal, which bounds the memory to make it.
const JOURNAL_BYTES: u64 = 64 << 20;

pub(super) struct History<'a> {
    layout: &'a Layout,
    /// The latest sound snapshot, or else the empty store.
    pub base: Point,
    /// The sound snapshot before that, or else the empty store if the journal goes back to it.
    previous: Option<Point>,
    /// By number.
    pub damaged_snapshots: Vec<u64>,
}

impl<'a> History<'a> {
    /// Checks the snapshots. The caller holds the layout's lock.
    pub fn survey(layout: &'a Layout) -> Result<Self> {
        let (mut sound, mut damaged_snapshots) = (Vec::new(), Vec::new());
        if layout.segments().path(1).exists() {
            sound.push(Point::default());
        }
        for number in layout.snapshots().numbers()? {
            match snapshot::check(&layout.snapshots().path(number))? {
                Some(point) if point.commit == number => sound.push(point),
                _ => damaged_snapshots.push(number),
            }
        }
        Ok(Self { layout, base: sound.pop().unwrap_or_default(), previous: sound.pop(), damaged_snapshots })
    }

    /// Checks the journal, as far back as it is kept.
    pub fn audit(&self) -> Result<Reading> {
        journal::read(self.layout, self.previous.unwrap_or(self.base), u64::MAX, |_| Ok(()))
    }

    /// All that is wrong, given an [audit](Self::audit) and the last commit that is known to have been made.
    pub fn flaws(&self, audit: &Reading, known: u64) -> Vec<String> {
        let snapshots = self.damaged_snapshots.iter().map(|&number| self.layout.snapshots().path(number));
        let files = snapshots.chain(audit.bad_headers.iter().cloned());
        let name = |path: PathBuf| path.strip_prefix(&self.layout.0).unwrap_or(&path).display().to_string();
        let gaps = audit.gaps_up_to(known).into_iter().map(|gap| format!("the journal lacks {gap}"));
        files.map(|path| format!("{} is damaged", name(path))).chain(gaps).collect()
    }

    pub fn base_rows(&self, visit: impl FnMut(&[u8], &[u8]) -> Result<()>) -> Result<()> {
        if self.base.commit > 0 {
            let path = self.layout.snapshots().path(self.base.commit);
            snapshot::read(&path, visit)?.with_context(|| format!("{} is damaged", path.display()))?;
        }
        Ok(())
    }

    /// Visits the rows as they stood at commit `until`, least recently written first.
    pub fn rows(&self, until: u64, mut visit: impl FnMut(&[u8], &[u8]) -> Result<()>) -> Result<Point> {
        // Reading the journal twice keeps its keys and values out of memory. Two keys with one hash
        // would fail the digest, and the next try hashes differently.
        let (hasher, mut last_changed) = (RandomState::new(), HashMap::new());
        let reading = journal::read(self.layout, self.base, until, |commit| {
            let keys = commit.changes()?.into_iter().map(|(key, _)| hasher.hash_one(&key[..]));
            last_changed.extend(keys.map(|key| (key, commit.point.commit)));
            Ok(())
        })?;
        if let Some(gap) = reading.gaps_up_to(until).first() {
            anyhow::bail!("the journal lacks {gap}");
        }
        let mut digest = Digest::default();
        let mut offer = |commit: Option<&u64>, key: &[u8], value: &[u8]| {
            if last_changed.get(&hasher.hash_one(key)) != commit {
                return Ok(());
            }
            digest.add(checksum(key, value));
            visit(key, value)
        };
        self.base_rows(|key, value| offer(None, key, value))?;
        journal::read(self.layout, self.base, until, |commit| {
            let mut puts = commit.changes()?.into_iter().filter_map(|(key, value)| Some((key, value?)));
            puts.try_for_each(|(key, value)| offer(Some(&commit.point.commit), &key, &value))
        })?;
        ensure!(digest == reading.end.digest, "the journal's rows do not match the digest of commit {until}");
        Ok(reading.end)
    }

    /// A verified snapshot of commit `until`, as a draft in `directory`.
    pub fn draft(&self, until: u64, directory: &Path) -> Result<(NamedTempFile, Point)> {
        let mut writer = Writer::new(directory)?;
        let point = self.rows(until, |key, value| writer.add(key, value))?;
        Ok((writer.finish(point)?, point))
    }
}

/// Makes a snapshot of the finished segments if one is due, and then drops all that is older than
/// the snapshot before it.
pub(super) fn compact(layout: &Layout) -> Result<()> {
    let _lock = layout.lock()?;
    let Some(until) = snapshot_due(layout)? else { return Ok(()) };
    let (history, snapshots) = (History::survey(layout)?, layout.snapshots());
    // Damaged files are for a recovery to set aside, and not to be trimmed away.
    let flaws = history.flaws(&history.audit()?, until);
    ensure!(flaws.is_empty(), "{}", flaws.join("; "));
    fs::create_dir_all(&snapshots.directory)?;
    snapshots.publish(history.draft(until, &snapshots.directory)?.0, until)?;
    let kept = history.base.commit;
    let old = [snapshots.paths_below(kept)?, layout.segments().paths_below(kept + 1)?].concat();
    Ok(old.iter().try_for_each(fs::remove_file)?)
}

/// Waiting until the journal is as large as the snapshot keeps the cost of snapshots in step with the writes.
fn snapshot_due(layout: &Layout) -> Result<Option<u64>> {
    let (segments, snapshots) = (layout.segments(), layout.snapshots());
    let size = |path: PathBuf| path.metadata().map_or(0, |file| file.len());
    let (latest, mut finished) = (snapshots.numbers()?.pop().unwrap_or(0), segments.numbers()?);
    let Some(current) = finished.pop() else { return Ok(None) };
    let since: u64 =
        finished.iter().filter(|&&first| first > latest).map(|&first| size(segments.path(first))).sum();
    Ok((since >= size(snapshots.path(latest)).clamp(SEGMENT_BYTES, JOURNAL_BYTES)).then(|| current - 1))
}
