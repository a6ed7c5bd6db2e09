//! Changes that take effect together or not at all.

use std::collections::BTreeMap;

use maestro_protocols::record::{Key, Position, Queue, Record, Table};

use super::disk::KEY_LIMIT;

/// A row's key, and its new value unless it is deleted.
pub(super) type Change = (Vec<u8>, Option<Vec<u8>>);

/// A position is its commit's number followed by this many bits that count the commit's appends.
const APPEND_BITS: u32 = 20;

#[derive(Default)]
#[must_use = "a batch does nothing until it is written"]
pub struct Batch {
    rows: BTreeMap<Vec<u8>, Option<Vec<u8>>>,
    appends: Vec<(&'static str, Vec<u8>)>,
}

impl Batch {
    /// Builds a batch in one expression.
    pub fn of(fill: impl FnOnce(&mut Self)) -> Self {
        let mut batch = Self::default();
        fill(&mut batch);
        batch
    }

    pub fn put<K: Key, V: Record>(&mut self, table: Table<K, V>, key: &K, value: &V) {
        let key = row_key(table.name, &key.to_key());
        assert!(key.len() <= KEY_LIMIT, "a key in `{}` is over {KEY_LIMIT} bytes", table.name);
        self.rows.insert(key, Some(value.to_bytes()));
    }

    pub fn delete<K: Key, V>(&mut self, table: Table<K, V>, key: &K) {
        self.rows.insert(row_key(table.name, &key.to_key()), None);
    }

    pub fn append<V: Record>(&mut self, queue: Queue<V>, item: &V) {
        assert!(self.appends.len() < 1 << APPEND_BITS, "too many appends in one batch");
        self.appends.push((queue.name, item.to_bytes()));
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty() && self.appends.is_empty()
    }

    pub(super) fn change_of(&self, key: &[u8]) -> Option<Option<&[u8]>> {
        self.rows.get(key).map(Option::as_deref)
    }

    pub(super) fn queues(&self) -> Vec<&'static str> {
        let mut queues: Vec<_> = self.appends.iter().map(|(queue, _)| *queue).collect();
        queues.dedup();
        queues
    }

    pub(super) fn into_changes(self, commit: u64) -> Vec<Change> {
        let positions = (commit << APPEND_BITS..).map(Position);
        let appends = self.appends.into_iter().zip(positions);
        let appends =
            appends.map(|((queue, item), position)| (row_key(queue, &position.to_key()), Some(item)));
        self.rows.into_iter().chain(appends).collect()
    }
}

pub(super) fn prefix_of(table: &str) -> Vec<u8> {
    row_key(table, &[])
}

pub(super) fn row_key(table: &str, key: &[u8]) -> Vec<u8> {
    [table.as_bytes(), &[0], key].concat()
}

/// The [`prefix_of`] the table that a row belongs to.
pub(super) fn table_of(row_key: &[u8]) -> &[u8] {
    row_key.split_inclusive(|&byte| byte == 0).next().unwrap_or_default()
}
