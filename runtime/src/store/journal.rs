//! Every commit since the snapshots, in order, in append-only files.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use bincode::config::standard;

use super::batch::Change;
use super::frames::{FILE_HEADER, Frames, file_header, frame};
use super::layout::{Layout, Series, draft_in};
use super::point::{Gap, Point};

pub(super) const SEGMENT_BYTES: u64 = 4 << 20;

pub(super) struct Journal {
    segments: Series,
    pub file: Arc<File>,
    length: u64,
    pub end: Point,
}

impl Journal {
    /// Opens the journal to append after `end`, in `tail` or else in a new segment.
    pub fn open(layout: &Layout, end: Point, tail: Option<PathBuf>) -> Result<Self> {
        let segments = layout.segments();
        // After kill -9 the end of the journal may be in the page cache alone.
        if let Some(&last) = segments.numbers()?.last() {
            File::open(segments.path(last))?.sync_data()?;
        }
        let file = match tail {
            Some(path) => File::options().append(true).open(path)?,
            None => create_segment(&segments, end.commit + 1)?,
        };
        Ok(Self { segments, length: file.metadata()?.len(), file: Arc::new(file), end })
    }

    pub fn is_segment_full(&self) -> bool {
        self.length >= SEGMENT_BYTES
    }

    pub fn start_segment(&mut self) -> Result<()> {
        self.file.sync_data()?;
        self.file = Arc::new(create_segment(&self.segments, self.end.commit + 1)?);
        self.length = FILE_HEADER as u64;
        Ok(())
    }

    /// Adds the commit that leads to `point`. It is on the disk only after a sync of [`Self::file`].
    pub fn append(&mut self, point: Point, changes: &Encoded) -> Result<()> {
        let mut payload = bincode::serde::encode_to_vec(point, standard())?;
        payload.extend_from_slice(&changes.0);
        let frame = frame(self.length, &payload)?;
        self.file.write_all(&frame).context("cannot write to the journal")?;
        (self.length, self.end) = (self.length + frame.len() as u64, point);
        Ok(())
    }
}

/// Changes as the journal holds them.
pub(super) struct Encoded(Vec<u8>);

impl Encoded {
    pub fn of(changes: &[Change]) -> Result<Self> {
        Ok(Self(bincode::encode_to_vec(changes, standard())?))
    }
}

fn create_segment(segments: &Series, first_commit: u64) -> Result<File> {
    let mut draft = draft_in(&segments.directory)?;
    draft.as_file_mut().write_all(&file_header()).context("cannot write to the journal")?;
    segments.publish(draft, first_commit)
}

pub(super) struct Commit<'a> {
    pub point: Point,
    changes: &'a [u8],
}

impl Commit<'_> {
    pub fn changes(&self) -> Result<Vec<Change>> {
        Ok(bincode::decode_from_slice(self.changes, standard())?.0)
    }
}

/// What a reading of the journal came upon.
pub(super) struct Reading {
    pub end: Point,
    /// Only a skipped number is a gap. Unreadable bytes without one were torn by a crash before anyone
    /// was told of them: they stay where they are, and the journal goes on in a new segment.
    pub gaps: Vec<Gap>,
    pub bad_headers: Vec<PathBuf>,
    /// The last segment, if it ends cleanly with `end`.
    pub tail: Option<PathBuf>,
}

impl Reading {
    /// The gaps, with one at the end if the journal stops short of a commit that is known to have been made.
    pub fn gaps_up_to(&self, known: u64) -> Vec<Gap> {
        let missing_end =
            (known > self.end.commit).then_some(Gap { after: self.end, last: known, before: None });
        self.gaps.iter().copied().chain(missing_end).collect()
    }
}

/// Visits every readable commit after `from`, up to the one numbered `until`.
pub(super) fn read(
    layout: &Layout,
    from: Point,
    until: u64,
    mut visit: impl FnMut(Commit) -> Result<()>,
) -> Result<Reading> {
    let segments = layout.segments();
    let numbers = segments.numbers()?;
    let first = numbers.iter().rposition(|&number| number <= from.commit + 1).unwrap_or(0);
    let mut reading = Reading { end: from, gaps: Vec::new(), bad_headers: Vec::new(), tail: None };
    for &number in numbers[first..].iter().take_while(|&&number| number <= until) {
        let path = segments.path(number);
        let mut frames = Frames::open(&path).with_context(|| format!("cannot read {}", path.display()))?;
        let mut last = number.saturating_sub(1);
        while let Some(payload) = frames.next()? {
            let (point, used): (Point, _) = bincode::serde::decode_from_slice(payload, standard())?;
            last = point.commit;
            if last > until {
                break;
            } else if last > reading.end.commit {
                if last > reading.end.commit + 1 {
                    reading.gaps.push(Gap { after: reading.end, last: last - 1, before: Some(point.at()) });
                }
                visit(Commit { point, changes: &payload[used..] })?;
                reading.end = point;
            }
        }
        if frames.format.is_none() {
            reading.bad_headers.push(path.clone());
        }
        reading.tail =
            (last == reading.end.commit && frames.sound_to == path.metadata()?.len()).then_some(path);
    }
    Ok(reading)
}
