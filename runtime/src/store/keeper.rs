//! The store's actor: it opens the files, has snapshots made, and crashes when the files fail so that
//! they are opened afresh.

use std::convert::Infallible;

use anyhow::{Result, bail};
use jiff::Timestamp;
use tokio::task::spawn_blocking;

use super::open::Open;
use super::{Store, StoreError, history, recovery, trouble, without_panic};
use crate::supervision::{Actor, ChildSpec, Context, Handle};

impl Store {
    /// The actor that keeps this store open. Whatever uses the store belongs after it, under `RestForOne`.
    pub fn spec(&self) -> ChildSpec {
        let store = self.clone();
        ChildSpec::worker("store", &Handle::default(), move || Keeper::start(store.clone()))
    }

    /// The lock comes second, so that if nobody waits for these any more, the files close before it opens.
    fn recover(&self) -> Result<(Open, std::fs::File)> {
        let layout = &self.0.layout;
        let lock = layout.lock()?;
        let full_since = self.0.outage.lock().full_since;
        if full_since.is_some() {
            layout.check_room()?;
        }
        let open = without_panic(|| recovery::recover(layout, full_since.map(trouble::disk_was_full)))?;
        *self.0.outage.lock() = Default::default();
        Ok((open, lock))
    }

    pub(super) fn note_if_full(&self, error: &anyhow::Error) {
        if trouble::is_disk_full(error) {
            let mut outage = self.0.outage.lock();
            outage.full_since.get_or_insert_with(Timestamp::now);
            outage.problem = Some(trouble::disk_is_full(&self.0.layout.0));
        }
    }
}

struct Keeper {
    store: Store,
    is_compacting: bool,
}

impl Keeper {
    async fn start(store: Store) -> Result<Self> {
        let recovering = store.clone();
        match spawn_blocking(move || recovering.recover()).await? {
            Ok((open, _lock)) => *store.0.open.lock() = Ok(open),
            Err(error) => {
                store.note_if_full(&error);
                let problem = trouble::cannot_open(&store.0.layout.0, error);
                store.0.outage.lock().problem = Some(problem.clone());
                bail!("{}. {}", problem.message, problem.remedy);
            }
        }
        store.0.is_open.send_replace(true);
        Ok(Self { store, is_compacting: false })
    }
}

impl Actor for Keeper {
    type Request = Infallible;
    /// How the making of a snapshot went.
    type Event = Result<()>;

    fn wake(&mut self, cx: &mut Context<Self>) -> Result<()> {
        *self.store.0.keeper.lock() = Some(cx.alarm());
        match &mut *self.store.0.open.lock() {
            Err(error) => bail!("{error}"),
            Ok(open) if cx.is_stopping() => return open.checkpoint(),
            Ok(open) if open.wants_snapshot && !self.is_compacting => {
                (open.wants_snapshot, self.is_compacting) = (false, true);
                let layout = self.store.0.layout.clone();
                cx.expect(async { Ok(spawn_blocking(move || history::compact(&layout)).await?) });
            }
            Ok(_) => {}
        }
        Ok(())
    }

    fn event(&mut self, compacted: Result<()>, cx: &mut Context<Self>) -> Result<()> {
        self.is_compacting = false;
        match compacted {
            Ok(()) => {}
            // Commits may still fit, and the next segment brings another try.
            Err(error) if trouble::is_disk_full(&error) => {
                tracing::warn!("no room for a snapshot: {error:#}")
            }
            Err(error) => {
                // The next start mends the journal from sled, which must therefore have everything.
                self.store.with(Open::checkpoint)?;
                return Err(error.context("cannot make a snapshot"));
            }
        }
        self.wake(cx)
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        self.store.close(&mut self.store.0.open.lock(), StoreError::Closed);
    }
}
