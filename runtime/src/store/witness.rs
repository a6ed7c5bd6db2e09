//! A note, outside both the journal and sled, of the last commit that was synced.
//!
//! It tells a torn tail, which nobody was promised, from a journal that has lost its end. It is written
//! after each sync and is not synced itself: it may lag after a power cut, but it is never ahead.

use std::fs::File;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use anyhow::Result;

use super::frames::{FILE_HEADER, Frames, file_header, frame};

pub(super) struct Witness(File);

impl Witness {
    /// Zero if the file is missing or damaged.
    pub fn read(path: &Path) -> u64 {
        let read = || Some(u64::from_be_bytes(*Frames::open(path).ok()?.next().ok()??.first_chunk()?));
        read().unwrap_or(0)
    }

    pub fn open(path: &Path, synced: u64) -> Result<Self> {
        let witness = Self(File::options().write(true).create(true).truncate(false).mode(0o600).open(path)?);
        witness.note(synced)?;
        Ok(witness)
    }

    pub fn note(&self, synced: u64) -> Result<()> {
        Ok(self
            .0
            .write_all_at(&[file_header(), frame(FILE_HEADER as u64, &synced.to_be_bytes())?].concat(), 0)?)
    }
}
