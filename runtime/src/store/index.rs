//! The rows as they now stand: recent changes in memory, over the rest on [`Disk`].
//!
//! Most rows are queue items that live for a moment, and every write to sled copies a page.
//! So changes gather here, where those cancel out, and go to sled a megabyte of journal at a time.

use std::collections::{BTreeMap, HashMap};
use std::ops::{Bound, ControlFlow};

use anyhow::{Result, ensure};

use super::batch::{Change, table_of};
use super::disk::{Disk, Header, KEY_LIMIT};
use super::point::{Digest, Point, checksum};

/// Bounds both the memory held here and the journal to be replayed at a start.
const SPILL_BYTES: usize = 1 << 20;
/// Table names are ASCII, so this sorts after every row.
const END_OF_ROWS: [u8; 1] = [0x80];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Order {
    Rising,
    Falling,
}

struct Recent {
    on_disk: Option<Header>,
    value: Option<Vec<u8>>,
}

/// Where a scan has found a row's value.
enum Found<'a> {
    Recent(&'a [u8]),
    Head(&'a [u8]),
}

pub(super) struct Index {
    pub disk: Disk,
    /// Of all the rows. Over a sled that is not new, it is right only once [proven](Self::prove).
    pub digest: Digest,
    recent: BTreeMap<Vec<u8>, Recent>,
    bytes_since_spill: usize,
    /// By table prefix, for the tables that have been counted.
    counts: HashMap<Vec<u8>, usize>,
}

impl Index {
    pub fn over(disk: Disk) -> Self {
        Self {
            disk,
            digest: Digest::default(),
            recent: BTreeMap::new(),
            bytes_since_spill: 0,
            counts: HashMap::new(),
        }
    }

    pub fn apply(&mut self, changes: Vec<Change>) -> Result<()> {
        for (key, value) in changes {
            self.bytes_since_spill += key.len() + value.as_ref().map_or(0, Vec::len);
            let (on_disk, old) = match self.recent.remove(&key) {
                Some(recent) => (recent.on_disk, recent.value.map(|old| checksum(&key, &old))),
                None => self.disk.header(&key).map(|header| (header, header.map(|old| old.checksum)))?,
            };
            old.into_iter().for_each(|old| self.digest.remove(old));
            value.iter().for_each(|value| self.digest.add(checksum(&key, value)));
            if let Some(count) = self.counts.get_mut(table_of(&key)) {
                *count = *count + usize::from(value.is_some()) - usize::from(old.is_some());
            }
            if value.is_some() || on_disk.is_some() {
                self.recent.insert(key, Recent { on_disk, value });
            }
        }
        Ok(())
    }

    /// As [`Self::apply`], for a recovery. The mark stays behind, since these rows are not yet proven.
    pub fn load(&mut self, changes: Vec<Change>) -> Result<()> {
        self.apply(changes)?;
        if self.is_full() { self.spill() } else { Ok(()) }
    }

    pub fn load_row(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        self.load(vec![(key.to_vec(), Some(value.to_vec()))])
    }

    /// Reads every row, and fails unless together they have the `expected` digest.
    pub fn prove(&mut self, expected: Digest) -> Result<()> {
        let mut found = Digest::default();
        self.each_row(|key, value| {
            found.add(checksum(key, value));
            Ok(())
        })?;
        ensure!(found == expected, "its {} rows do not match the digest of {}", found.rows, expected.rows);
        self.digest = found;
        Ok(())
    }

    pub fn each_row(&self, mut visit: impl FnMut(&[u8], &[u8]) -> Result<()>) -> Result<()> {
        self.walk(&[], &END_OF_ROWS, Order::Rising, |key, found| {
            visit(key, &self.value(key, found)?).map(ControlFlow::Continue)
        })
    }

    pub fn is_full(&self) -> bool {
        self.bytes_since_spill >= SPILL_BYTES
    }

    /// Moves the recent changes, which reach to `mark`, into sled.
    pub fn checkpoint(&mut self, mark: Point) -> Result<()> {
        self.spill()?;
        self.disk.set_mark(mark)?;
        self.disk.flush()
    }

    fn spill(&mut self) -> Result<()> {
        for (key, row) in std::mem::take(&mut self.recent) {
            self.disk.set(&key, row.on_disk, row.value.as_deref())?;
        }
        self.bytes_since_spill = 0;
        Ok(())
    }

    pub fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.recent.get(key).map_or_else(|| self.disk.get(key), |row| Ok(row.value.clone()))
    }

    pub fn count(&mut self, prefix: &[u8]) -> Result<usize> {
        if !self.counts.contains_key(prefix) {
            let mut count = 0;
            self.walk(prefix, &end_of(prefix), Order::Rising, |_, _| {
                count += 1;
                Ok(ControlFlow::Continue(()))
            })?;
            self.counts.insert(prefix.to_vec(), count);
        }
        Ok(self.counts[prefix])
    }

    /// Up to `limit` rows under `prefix` and not before `from`, stopping early once their values pass `bytes`.
    pub fn scan(
        &self,
        from: &[u8],
        prefix: &[u8],
        order: Order,
        limit: usize,
        bytes: usize,
    ) -> Result<Vec<(Vec<u8>, Vec<u8>)>> {
        let (mut rows, mut taken) = (Vec::new(), 0);
        if limit > 0 {
            self.walk(from, &end_of(prefix), order, |key, found| {
                let value = self.value(key, found)?;
                taken += value.len();
                rows.push((key.to_vec(), value));
                Ok(if rows.len() < limit && taken < bytes {
                    ControlFlow::Continue(())
                } else {
                    ControlFlow::Break(())
                })
            })?;
        }
        Ok(rows)
    }

    /// The first key under `prefix` that comes after all those under `passed`.
    pub fn key_after(&self, prefix: &[u8], passed: Option<&[u8]>) -> Result<Option<Vec<u8>>> {
        let mut next = None;
        self.walk(&passed.map_or(prefix.to_vec(), end_of), &end_of(prefix), Order::Rising, |key, _| {
            next = Some(key.to_vec());
            Ok(ControlFlow::Break(()))
        })?;
        Ok(next)
    }

    fn value(&self, key: &[u8], found: Found) -> Result<Vec<u8>> {
        match found {
            Found::Recent(value) => Ok(value.to_vec()),
            Found::Head(head) => self.disk.assemble(key, head),
        }
    }

    /// Visits the live rows between two keys, merging the two layers.
    fn walk(
        &self,
        from: &[u8],
        to: &[u8],
        order: Order,
        mut visit: impl FnMut(&[u8], Found) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let mut recent = self.recent.range::<[u8], _>((Bound::Included(from), Bound::Excluded(to)));
        let mut stored = self.disk.heads(from, to);
        let (mut upper, mut lower) = (order.next(&mut recent), order.next(&mut stored).transpose()?);
        loop {
            let flow = match (upper, &lower) {
                (_, Some((key, head))) if upper.is_none_or(|(recent, _)| order.precedes(key, recent)) => {
                    let flow = visit(key, Found::Head(head))?;
                    if flow.is_continue() {
                        lower = order.next(&mut stored).transpose()?;
                    }
                    flow
                }
                (Some((key, row)), _) => {
                    if lower.as_ref().is_some_and(|(hidden, _)| hidden == key) {
                        lower = order.next(&mut stored).transpose()?;
                    }
                    upper = order.next(&mut recent);
                    row.value
                        .as_ref()
                        .map_or(Ok(ControlFlow::Continue(())), |value| visit(key, Found::Recent(value)))?
                }
                (None, _) => ControlFlow::Break(()),
            };
            if flow.is_break() {
                return Ok(());
            }
        }
    }
}

impl Order {
    fn next<I: DoubleEndedIterator>(self, rows: &mut I) -> Option<I::Item> {
        if self == Self::Rising { rows.next() } else { rows.next_back() }
    }

    fn precedes(self, key: &[u8], other: &[u8]) -> bool {
        if self == Self::Rising { key < other } else { key > other }
    }
}

/// Sorts after every key that starts with `prefix`.
fn end_of(prefix: &[u8]) -> Vec<u8> {
    [prefix, &[0xff; KEY_LIMIT]].concat()
}
