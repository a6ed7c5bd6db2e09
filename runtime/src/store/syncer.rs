//! Group commit: one thread syncs the journal for everyone who is waiting.

use std::fs::File;
use std::io;
use std::sync::{Arc, mpsc};

use anyhow::{Context, Result};
use tokio::sync::oneshot;

use super::witness::Witness;

struct Wish {
    file: Arc<File>,
    commit: u64,
    done: oneshot::Sender<io::Result<()>>,
}

/// Its thread ends when this is dropped.
pub(super) struct Syncer(mpsc::Sender<Wish>);

impl Syncer {
    pub fn start(witness: Witness) -> Result<Self> {
        let (wishes, received) = mpsc::channel();
        std::thread::Builder::new().name("journal".into()).spawn(move || serve(&received, &witness))?;
        Ok(Self(wishes))
    }

    /// Completes when `commit`, the latest in `file`, is on the disk. Wishes must come in commit order.
    pub fn sync(&self, file: Arc<File>, commit: u64) -> impl Future<Output = Result<()>> + use<> {
        let (done, outcome) = oneshot::channel();
        let _ = self.0.send(Wish { file, commit, done });
        async { outcome.await?.context("cannot sync the journal") }
    }
}

fn serve(wishes: &mpsc::Receiver<Wish>, witness: &Witness) {
    let (mut synced, mut outcome) = (0, Ok(()));
    while let Ok(first) = wishes.recv() {
        let group: Vec<_> = std::iter::once(first).chain(wishes.try_iter()).collect();
        let latest = &group[group.len() - 1];
        // After one failure the kernel may have dropped the data, and would report success next time.
        if latest.commit > synced && outcome.is_ok() {
            outcome = latest.file.sync_data();
            synced = latest.commit;
            if outcome.is_ok() {
                // A witness that lags does no harm.
                let _ = witness.note(synced);
            }
        }
        for wish in group {
            let _ = wish.done.send(
                outcome.as_ref().copied().map_err(|error| io::Error::new(error.kind(), error.to_string())),
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::fd::OwnedFd;

    use super::*;

    #[tokio::test]
    async fn only_a_sync_that_succeeds_acknowledges_and_none_does_after_a_failure() {
        let witness = tempfile::NamedTempFile::new().unwrap();
        let syncer = Syncer::start(Witness::open(witness.path(), 0).unwrap()).unwrap();
        let file = Arc::new(tempfile::tempfile().unwrap());
        let cannot_be_synced = Arc::new(File::from(OwnedFd::from(io::pipe().unwrap().1)));
        syncer.sync(file.clone(), 1).await.unwrap();
        syncer.sync(cannot_be_synced, 2).await.unwrap_err();
        syncer.sync(file, 3).await.unwrap_err();
        assert_eq!(Witness::read(witness.path()), 1);
    }
}
