//! The store while its files are open.

use anyhow::Result;
use maestro_protocols::Problem;

use super::Batch;
use super::index::Index;
use super::journal::{Encoded, Journal};
use super::layout::Layout;
use super::point::Point;
use super::syncer::Syncer;
use super::witness::Witness;

pub(super) struct Open {
    pub index: Index,
    pub journal: Journal,
    syncer: Syncer,
    /// A segment has been finished since the keeper last looked.
    pub wants_snapshot: bool,
    /// The damage that was mended to open it.
    pub repair: Option<Problem>,
}

impl Open {
    pub fn new(layout: &Layout, index: Index, journal: Journal, repair: Option<Problem>) -> Result<Self> {
        let syncer = Syncer::start(Witness::open(&layout.witness(), journal.end.commit)?)?;
        Ok(Self { index, journal, syncer, wants_snapshot: false, repair })
    }

    /// After an error this must be dropped, since the index may be ahead of the journal.
    pub fn write(&mut self, batch: Batch) -> Result<()> {
        if self.journal.is_segment_full() {
            self.journal.start_segment()?;
            self.wants_snapshot = true;
        }
        let commit = self.journal.end.commit + 1;
        let changes = batch.into_changes(commit);
        let encoded = Encoded::of(&changes)?;
        self.index.apply(changes)?;
        self.journal.append(Point::now(commit, self.index.digest), &encoded)?;
        if self.index.is_full() { self.checkpoint() } else { Ok(()) }
    }

    /// sled gets only what is on the disk, so that a power cut never leaves it ahead of the journal.
    pub fn checkpoint(&mut self) -> Result<()> {
        self.journal.file.sync_data()?;
        self.index.checkpoint(self.journal.end)
    }

    pub fn sync(&self) -> impl Future<Output = Result<()>> + use<> {
        self.syncer.sync(self.journal.file.clone(), self.journal.end.commit)
    }
}
