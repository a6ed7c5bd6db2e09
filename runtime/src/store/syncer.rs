//! Group commit: one thread syncs the journal for everyone who is waiting.

use std::fs::File;
use std::sync::{Arc, mpsc};

use anyhow::{Result, anyhow};
use tokio::sync::oneshot;

struct Wish {
    file: Arc<File>,
    commit: u64,
    done: oneshot::Sender<Result<(), String>>,
}

/// Its thread ends when this is dropped.
pub(super) struct Syncer(mpsc::Sender<Wish>);

impl Syncer {
    pub fn start() -> Result<Self> {
        let (wishes, received) = mpsc::channel();
        std::thread::Builder::new().name("journal".into()).spawn(move || serve(&received))?;
        Ok(Self(wishes))
    }

    /// Completes when `commit`, the latest in `file`, is on the disk. Wishes must come in commit order.
    pub fn sync(&self, file: Arc<File>, commit: u64) -> impl Future<Output = Result<()>> + use<> {
        let (done, outcome) = oneshot::channel();
        let _ = self.0.send(Wish { file, commit, done });
        async { outcome.await?.map_err(|error| anyhow!("cannot sync the journal: {error}")) }
    }
}

fn serve(wishes: &mpsc::Receiver<Wish>) {
    let (mut synced, mut outcome) = (0, Ok(()));
    while let Ok(first) = wishes.recv() {
        let group: Vec<_> = std::iter::once(first).chain(wishes.try_iter()).collect();
        let latest = &group[group.len() - 1];
        // After one failure the kernel may have dropped the data, and would report success next time.
        if latest.commit > synced && outcome.is_ok() {
            outcome = latest.file.sync_data().map_err(|error| error.to_string());
            synced = latest.commit;
        }
        for wish in group {
            let _ = wish.done.send(outcome.clone());
        }
    }
}
