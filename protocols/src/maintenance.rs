//! The operations on the store as a whole.

use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::Problem;
use crate::operations::operations;

operations! {
    "store.verify": Read  Hub  VerifyStore => Verdict;
    "store.backup": Read  Hub  BackUpStore => Backup;
}

/// Checks the snapshots, the journal, sled and every record.
#[derive(Debug, Serialize, Deserialize)]
pub struct VerifyStore;

#[derive(Debug, Serialize, Deserialize)]
pub struct Verdict {
    pub commit: u64,
    pub rows: u64,
    /// What is wrong now.
    pub damage: Option<Problem>,
    /// What was found and mended when the store was last opened.
    pub repair: Option<Problem>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct BackUpStore {
    /// An absolute path at which nothing exists yet.
    pub file: PathBuf,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Backup {
    pub file: PathBuf,
    pub commit: u64,
    pub rows: u64,
    /// When its last commit was made.
    pub as_of: Timestamp,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Restored {
    pub backup: Backup,
    /// Where the store that it replaced now is.
    pub set_aside: PathBuf,
}
