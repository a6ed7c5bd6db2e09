//! The store's actor: it opens the files, and crashes when they fail so that they are opened afresh.

use std::convert::Infallible;
use std::path::Path;

use anyhow::{Context as _, Result, bail};

use super::disk::Disk;
use super::index::Index;
use super::journal::{Journal, Mark};
use super::syncer::Syncer;
use super::{Batch, Store, StoreError, without_panic};
use crate::supervision::{Actor, ChildSpec, Context, Handle};

pub(super) struct Open {
    pub index: Index,
    journal: Journal,
    syncer: Syncer,
}

impl Open {
    fn recover(directory: &Path) -> Result<Self> {
        let disk = Disk::open(&directory.join("db")).context("cannot open db/")?;
        let (from, mut index) = (disk.mark()?.unwrap_or(Mark::ORIGIN), Index::over(disk));
        let journal = Journal::open(&directory.join("journal"), from, |changes, mark| {
            index.apply(changes)?;
            if index.is_full() { index.spill(mark) } else { Ok(()) }
        });
        let journal = journal.context("cannot read the journal")?;
        let mut open = Self { index, journal, syncer: Syncer::start()? };
        // Proves that the disk takes writes before anyone relies on it.
        open.write(Batch::default())?;
        Ok(open)
    }

    pub fn write(&mut self, batch: Batch) -> Result<()> {
        let changes = batch.into_changes(self.journal.end.commit + 1);
        self.journal.append(&changes)?;
        self.index.apply(changes)?;
        if self.index.is_full() { self.spill() } else { Ok(()) }
    }

    /// sled gets only what is on the disk, so that a power cut never leaves it ahead of the journal.
    fn spill(&mut self) -> Result<()> {
        self.journal.file.sync_data()?;
        self.index.spill(self.journal.end)
    }

    pub fn sync(&self) -> impl Future<Output = Result<()>> + use<> {
        self.syncer.sync(self.journal.file.clone(), self.journal.end.commit)
    }
}

impl Store {
    /// The actor that keeps this store open. Whatever uses the store belongs after it, under `RestForOne`.
    pub fn spec(&self) -> ChildSpec {
        let store = self.clone();
        ChildSpec::worker("store", &Handle::default(), move || Keeper::start(store.clone()))
    }
}

struct Keeper(Store);

impl Keeper {
    async fn start(store: Store) -> Result<Self> {
        let directory = store.0.directory.clone();
        let open = tokio::task::spawn_blocking(move || without_panic(|| Open::recover(&directory))).await?;
        *store.0.open.lock() =
            Ok(open.with_context(|| format!("the store in {}", store.0.directory.display()))?);
        store.0.is_open.send_replace(true);
        Ok(Self(store))
    }
}

impl Actor for Keeper {
    type Request = Infallible;
    type Event = Infallible;

    fn wake(&mut self, cx: &mut Context<Self>) -> Result<()> {
        *self.0.0.keeper.lock() = Some(cx.alarm());
        match &mut *self.0.0.open.lock() {
            Err(error) => bail!("{error}"),
            Ok(open) if cx.is_stopping() => {
                open.spill()?;
                open.index.flush()
            }
            Ok(_) => Ok(()),
        }
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        self.0.0.is_open.send_replace(false);
        *self.0.0.open.lock() = Err(StoreError::Closed);
    }
}
