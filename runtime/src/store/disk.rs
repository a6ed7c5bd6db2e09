//! Rows in sled, cut into chunks and checksummed. Everything here can be made again from the journal.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use maestro_protocols::record::{decode, encode};
use sled::IVec;

use super::point::{Digest, Point, checksum};
use super::without_panic;

/// sled moves a page of larger values into a file that it never syncs, so values are cut to this.
const CHUNK: usize = 3584;
/// Keeps a key and its chunk within 4 KiB.
pub(super) const KEY_LIMIT: usize = 480;
/// A stored value opens with the checksum of its key and whole content, then the content's length.
const HEADER: usize = 8;

/// Table names are ASCII, so these sort after every row.
const MARK_KEY: [u8; 1] = [0xfe];
const OVERFLOW: u8 = 0xff;

/// sled's own threads keep its file locked for a moment after it is dropped.
const TIME_TO_UNLOCK: Duration = Duration::from_secs(3);

/// What is known of a stored value without reading all of it.
#[derive(Clone, Copy)]
pub(super) struct Header {
    pub checksum: u32,
    length: usize,
}

impl Header {
    fn read(head: &[u8]) -> Result<Self> {
        let header = u64::from_be_bytes(*head.first_chunk::<HEADER>().context("a value is cut short")?);
        Ok(Self { checksum: (header >> 32) as u32, length: header as u32 as usize })
    }

    fn overflow(self, key: &[u8]) -> impl Iterator<Item = Vec<u8>> {
        (1..self.length.div_ceil(CHUNK) as u32)
            .map(move |chunk| [&[OVERFLOW], key, &chunk.to_be_bytes()].concat())
    }
}

#[derive(Clone)]
pub(super) struct Disk(sled::Db);

impl Disk {
    pub fn open(directory: &Path) -> Result<Self> {
        // The journal makes writes durable, so sled needs no flusher waking it.
        let config = || sled::Config::new().path(directory).cache_capacity(1 << 20).flush_every_ms(None);
        let start = Instant::now();
        loop {
            match config().open() {
                Err(error) if is_locked(&error) && start.elapsed() < TIME_TO_UNLOCK => {
                    std::thread::sleep(Duration::from_millis(2));
                }
                opened => return Ok(Self(opened?)),
            }
        }
    }

    /// How far into the journal the rows reach.
    pub fn mark(&self) -> Result<Option<Point>> {
        Ok(self.get(&MARK_KEY)?.map(|mark| decode(&mark)).transpose()?)
    }

    /// Replaces or removes a value that has the header `old`.
    ///
    /// A sled batch would hold every page that it copies in memory until it ended, and none is needed:
    /// the mark is set last, and replaying from the previous mark mends a spill that was cut short.
    pub fn set(&self, key: &[u8], old: Option<Header>, value: Option<&[u8]>) -> Result<()> {
        for chunk in old.iter().flat_map(|old| old.overflow(key)) {
            self.0.remove(chunk)?;
        }
        let Some(value) = value else { return Ok(self.0.remove(key).map(drop)?) };
        let (header, mut chunks) =
            (Header { checksum: checksum(key, value), length: value.len() }, value.chunks(CHUNK));
        let (checksum, length) = (header.checksum.to_be_bytes(), (header.length as u32).to_be_bytes());
        self.0.insert(key, [&checksum, &length, chunks.next().unwrap_or_default()].concat())?;
        header
            .overflow(key)
            .zip(chunks)
            .try_for_each(|(chunk, bytes)| Ok(self.0.insert(chunk, bytes).map(drop)?))
    }

    pub fn set_mark(&self, mark: Point) -> Result<()> {
        self.set(&MARK_KEY, None, Some(&encode(&mark)))
    }

    pub fn flush(&self) -> Result<()> {
        Ok(self.0.flush().map(drop)?)
    }

    pub fn header(&self, key: &[u8]) -> Result<Option<Header>> {
        self.0.get(key)?.map(|head| Header::read(&head)).transpose()
    }

    pub fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.0.get(key)?.map(|head| self.assemble(key, &head)).transpose()
    }

    /// Keys with the heads of their values, for [`Self::assemble`].
    pub fn heads(
        &self,
        from: &[u8],
        to: &[u8],
    ) -> impl DoubleEndedIterator<Item = sled::Result<(IVec, IVec)>> + use<> {
        self.0.range(from..to)
    }

    /// Reads and checks every row.
    pub fn digest(&self) -> Result<Digest> {
        let mut digest = Digest::default();
        for row in self.heads(&[], &MARK_KEY) {
            let (key, head) = row?;
            digest.add(checksum(&key, &self.assemble(&key, &head)?));
        }
        Ok(digest)
    }

    /// Visits the rows of a damaged sled that can be reached from either end, and counts them.
    pub fn salvage(&self, mut visit: impl FnMut(&[u8], &[u8]) -> Result<()>) -> Result<u64> {
        let (mut heads, mut saved) = (self.heads(&[], &MARK_KEY), 0);
        for next in [Iterator::next, DoubleEndedIterator::next_back] {
            while let Ok(Some((key, head))) = without_panic(|| Ok(next(&mut heads).transpose()?)) {
                if let Ok(value) = without_panic(|| self.assemble(&key, &head)) {
                    visit(&key, &value)?;
                    saved += 1;
                }
            }
        }
        Ok(saved)
    }

    /// Joins a value's chunks and checks them, since sled can garble data without noticing.
    pub fn assemble(&self, key: &[u8], head: &[u8]) -> Result<Vec<u8>> {
        let header = Header::read(head)?;
        let mut value = head[HEADER..].to_vec();
        for chunk in header.overflow(key) {
            value.extend_from_slice(&self.0.get(chunk)?.context("part of a value is missing")?);
        }
        ensure!(checksum(key, &value) == header.checksum, "a value does not match its checksum");
        Ok(value)
    }
}

/// sled says so only in words.
fn is_locked(error: &sled::Error) -> bool {
    error.to_string().contains("could not acquire lock")
}
