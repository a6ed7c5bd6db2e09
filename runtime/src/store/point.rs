//! A moment in the store's history, with enough about its rows to tell whether a copy of them is right.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// The store just after a commit. The default is the empty store before the first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Point {
    pub commit: u64,
    pub digest: Digest,
    /// Since the epoch.
    second: i64,
}

impl Point {
    pub fn now(commit: u64, digest: Digest) -> Self {
        Self { commit, digest, second: Timestamp::now().as_second() }
    }

    pub fn at(self) -> Timestamp {
        Timestamp::from_second(self.second).unwrap_or_default()
    }
}

/// Stands for a set of rows, whatever their order, so that each commit can keep it up to date.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Digest {
    pub rows: u64,
    sum: u64,
}

impl Digest {
    pub fn add(&mut self, checksum: u32) {
        (self.rows, self.sum) = (self.rows.wrapping_add(1), self.sum.wrapping_add(checksum.into()));
    }

    pub fn remove(&mut self, checksum: u32) {
        (self.rows, self.sum) = (self.rows.wrapping_sub(1), self.sum.wrapping_sub(checksum.into()));
    }
}

pub(super) fn checksum(key: &[u8], value: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(key);
    hasher.update(value);
    hasher.finalize()
}

/// A run of commits that cannot be read.
#[derive(Clone, Copy, Debug)]
pub(super) struct Gap {
    /// The last commit before it.
    pub after: Point,
    pub last: u64,
    /// When the next readable commit was made, if there is one.
    pub before: Option<Timestamp>,
}

impl std::fmt::Display for Gap {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self.after.commit + 1 {
            only if only == self.last => write!(f, "commit {only}")?,
            first => write!(f, "commits {first} to {}", self.last)?,
        }
        match ((self.after.commit > 0).then(|| self.after.at()), self.before) {
            (Some(after), Some(before)) => write!(f, " (made between {after} and {before})"),
            (Some(after), None) => write!(f, " (made since {after})"),
            (None, Some(before)) => write!(f, " (made up to {before})"),
            (None, None) => write!(f, " (all that there were)"),
        }
    }
}
