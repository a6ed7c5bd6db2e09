//! The rows as they now stand, in sled. Everything here can be made again from the journal.

use std::collections::HashMap;
use std::ops::Bound;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use maestro_protocols::record::{decode, encode};

use super::batch::{Change, table_of};
use super::journal::Mark;

/// sled moves a page of larger values into a file that it never syncs, so values are cut to this.
const CHUNK: usize = 3584;
/// Keeps a key and its chunk within 4 KiB.
const KEY_LIMIT: usize = 480;
/// A stored value opens with the checksum of its key and whole content, then the content's length.
const HEADER: usize = 8;

/// Table names are ASCII, so these sort after every row.
const MARK_KEY: [u8; 1] = [0xfe];
const OVERFLOW: u8 = 0xff;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Order {
    Rising,
    Falling,
}

pub(super) struct Index {
    db: sled::Db,
    /// By table prefix, for the tables that have been counted.
    counts: HashMap<Vec<u8>, usize>,
}

impl Index {
    pub fn open(directory: &Path) -> Result<Self> {
        // The journal makes writes durable, so sled needs no flusher waking it.
        let config = sled::Config::new().path(directory).cache_capacity(2 << 20).flush_every_ms(None);
        Ok(Self { db: config.open()?, counts: HashMap::new() })
    }

    /// How far into the journal the rows reach.
    pub fn mark(&self) -> Result<Option<Mark>> {
        Ok(self.get(&MARK_KEY)?.map(|mark| decode(&mark)).transpose()?)
    }

    pub fn check(changes: &[Change]) {
        assert!(changes.iter().all(|(key, _)| key.len() <= KEY_LIMIT), "a key is over {KEY_LIMIT} bytes");
    }

    pub fn apply(&mut self, changes: &[Change], mark: Mark) -> Result<()> {
        let mut batch = sled::Batch::default();
        for (key, value) in changes {
            let old_length =
                self.db.get(key)?.map(|head| header_of(&head)).transpose()?.map(|(_, length)| length);
            for chunk in 1..old_length.unwrap_or(0).div_ceil(CHUNK) {
                batch.remove(overflow_key(key, chunk));
            }
            match value {
                Some(value) => insert(&mut batch, key, value),
                None => batch.remove(key.as_slice()),
            }
            if let Some(count) = self.counts.get_mut(table_of(key)) {
                *count = *count + usize::from(value.is_some()) - usize::from(old_length.is_some());
            }
        }
        insert(&mut batch, &MARK_KEY, &encode(&mark));
        Ok(self.db.apply_batch(batch)?)
    }

    pub fn flush(&self) -> Result<()> {
        self.db.flush()?;
        Ok(())
    }

    pub fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.db.get(key)?.map(|head| self.assemble(key, &head)).transpose()
    }

    pub fn count(&mut self, prefix: &[u8]) -> Result<usize> {
        if !self.counts.contains_key(prefix) {
            let count = self.db.scan_prefix(prefix).try_fold(0, |count, row| row.map(|_| count + 1))?;
            self.counts.insert(prefix.to_vec(), count);
        }
        Ok(self.counts[prefix])
    }

    /// Up to `limit` rows under `prefix`, stopping early once their values pass `bytes`.
    pub fn scan(
        &self,
        prefix: &[u8],
        order: Order,
        limit: usize,
        bytes: usize,
    ) -> Result<Vec<(Vec<u8>, Vec<u8>)>> {
        let (mut cursor, mut rows, mut taken) = (self.db.scan_prefix(prefix), Vec::new(), 0);
        while rows.len() < limit && taken < bytes {
            let row = if order == Order::Rising { cursor.next() } else { cursor.next_back() };
            let Some((key, head)) = row.transpose()? else { break };
            let value = self.assemble(&key, &head)?;
            taken += value.len();
            rows.push((key.to_vec(), value));
        }
        Ok(rows)
    }

    /// The first key under `prefix` that comes after all those under `passed`.
    pub fn key_after(&self, prefix: &[u8], passed: Option<&[u8]>) -> Result<Option<Vec<u8>>> {
        let start = passed.map_or(prefix.to_vec(), |passed| [passed, &[0xff; KEY_LIMIT]].concat());
        let next = self.db.range((Bound::Included(start), Bound::Unbounded)).keys().next().transpose()?;
        Ok(next.filter(|key| key.starts_with(prefix)).map(|key| key.to_vec()))
    }

    /// Joins a value's chunks and checks them, since sled can garble data without noticing.
    fn assemble(&self, key: &[u8], head: &[u8]) -> Result<Vec<u8>> {
        let (expected, length) = header_of(head)?;
        let mut value = head[HEADER..].to_vec();
        for chunk in 1..length.div_ceil(CHUNK) {
            value.extend_from_slice(
                &self.db.get(overflow_key(key, chunk))?.context("part of a value is missing")?,
            );
        }
        ensure!(checksum(key, &value) == expected, "a value does not match its checksum");
        Ok(value)
    }
}

fn insert(batch: &mut sled::Batch, key: &[u8], value: &[u8]) {
    let mut chunks = value.chunks(CHUNK);
    let (checksum, length) = (checksum(key, value).to_be_bytes(), (value.len() as u32).to_be_bytes());
    batch.insert(key, [&checksum, &length, chunks.next().unwrap_or_default()].concat());
    for (chunk, bytes) in (1..).zip(chunks) {
        batch.insert(overflow_key(key, chunk), bytes);
    }
}

fn header_of(head: &[u8]) -> Result<(u32, usize)> {
    let header = u64::from_be_bytes(*head.first_chunk::<HEADER>().context("a value is cut short")?);
    Ok(((header >> 32) as u32, header as u32 as usize))
}

fn overflow_key(key: &[u8], chunk: usize) -> Vec<u8> {
    [&[OVERFLOW], key, &(chunk as u32).to_be_bytes()].concat()
}

fn checksum(key: &[u8], value: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(key);
    hasher.update(value);
    hasher.finalize()
}
