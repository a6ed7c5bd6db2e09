//! All the rows at one commit, in one self-checking file. A backup is such a file too.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use bincode::config::standard;
use tempfile::NamedTempFile;

use super::frames::{FILE_HEADER, FORMAT, Frames, file_header, frame};
use super::layout::draft_in;
use super::point::{Digest, Point, checksum};

const FRAME_BYTES: usize = 1 << 16;
/// A frame opens with one of these. `END` comes last and holds the snapshot's [`Point`].
const ROWS: u8 = 0;
const END: u8 = 1;

/// Writes a snapshot as a draft, a row at a time.
pub(super) struct Writer {
    draft: NamedTempFile,
    length: u64,
    pending: Vec<u8>,
    pub digest: Digest,
}

impl Writer {
    pub fn new(directory: &Path) -> Result<Self> {
        let mut draft = draft_in(directory)?;
        draft.as_file_mut().write_all(&file_header())?;
        Ok(Self { draft, length: FILE_HEADER as u64, pending: vec![ROWS], digest: Digest::default() })
    }

    pub fn add(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        self.digest.add(checksum(key, value));
        bincode::encode_into_std_write((key, value), &mut self.pending, standard())?;
        if self.pending.len() >= FRAME_BYTES { self.end_frame(ROWS) } else { Ok(()) }
    }

    /// Gives the draft only if it reads back as exactly the rows of `point`.
    pub fn finish(mut self, point: Point) -> Result<NamedTempFile> {
        self.end_frame(END)?;
        bincode::serde::encode_into_std_write(point, &mut self.pending, standard())?;
        self.end_frame(END)?;
        self.draft.as_file().sync_all()?;
        check(self.draft.path())?.context("a new snapshot does not hold the rows that it should")?;
        Ok(self.draft)
    }

    fn end_frame(&mut self, next: u8) -> Result<()> {
        let frame = frame(self.length, &self.pending)?;
        self.draft.as_file_mut().write_all(&frame)?;
        self.length += frame.len() as u64;
        self.pending.clear();
        self.pending.push(next);
        Ok(())
    }
}

/// The snapshot's point, or `None` if it is damaged.
pub(super) fn check(path: &Path) -> Result<Option<Point>> {
    read(path, |_, _| Ok(()))
}

/// Visits every row that can be read, and then answers as [`check`] does.
pub(super) fn read(path: &Path, visit: impl FnMut(&[u8], &[u8]) -> Result<()>) -> Result<Option<Point>> {
    read_frames(Frames::open(path).with_context(|| format!("cannot read {}", path.display()))?, visit)
}

pub(super) fn read_frames(
    mut frames: Frames,
    mut visit: impl FnMut(&[u8], &[u8]) -> Result<()>,
) -> Result<Option<Point>> {
    let (mut digest, has_header) = (Digest::default(), frames.format == Some(FORMAT));
    while let Some(payload) = frames.next()? {
        match payload {
            [ROWS, rows @ ..] => {
                let mut rows = rows;
                while !rows.is_empty() {
                    let ((key, value), used): ((&[u8], &[u8]), _) =
                        bincode::borrow_decode_from_slice(rows, standard())?;
                    digest.add(checksum(key, value));
                    visit(key, value)?;
                    rows = &rows[used..];
                }
            }
            [END, point @ ..] => {
                let point = maestro_protocols::record::decode::<Point>(point).ok();
                return Ok(point.filter(|point| has_header && point.digest == digest));
            }
            _ => break,
        }
    }
    Ok(None)
}
