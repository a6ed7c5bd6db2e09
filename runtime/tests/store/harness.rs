//! Runs a store under a supervisor, and looks at its files.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use maestro_protocols::Problem;
use maestro_protocols::message::Alert;
use maestro_protocols::record::{Queue, Table};
use maestro_protocols::tables::ALERTS;
use maestro_runtime::store::{Batch, Store};
use maestro_runtime::supervision::{Strategy, Supervisor, Tree};
use tempfile::TempDir;

pub const ROWS: Table<(String, u64), String> = Table::new("rows");
/// Its name is a prefix of the other's.
pub const ROW: Table<u64, String> = Table::new("row");
pub const QUEUE: Queue<u32> = Table::new("queue");
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Runs `test` on a store in `directory`, and then stops the store in good order.
pub async fn with_store(directory: &Path, test: impl AsyncFnOnce(&Store, &Tree)) {
    let store = Store::new(directory.into());
    let root = Supervisor::new("core", Strategy::RestForOne).child(store.spec());
    let tree = root.tree();
    let test = async {
        store.opened(PATIENCE).await.unwrap_or_else(|_| panic!("{:?}", tree.view()));
        test(&store, &tree).await;
    };
    root.run(test).await.unwrap();
}

pub async fn until(mut holds: impl FnMut() -> bool) {
    let polling = async {
        while !holds() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(PATIENCE, polling).await.unwrap();
}

/// Kills the store's actor, so that nothing is spilled to sled, and waits for its successor.
pub async fn crash(store: &Store, tree: &Tree) {
    let restarts = || tree.view().children[0].restarts;
    let before = restarts();
    tree.kill("store").unwrap();
    until(|| restarts() > before).await;
    store.opened(PATIENCE).await.unwrap();
}

/// Takes what the store has for its owner.
pub fn take_alerts(store: &Store) -> Vec<Problem> {
    let alerts = store.head(ALERTS).unwrap();
    store.write(Batch::of(|batch| alerts.iter().for_each(|(at, _)| batch.delete(ALERTS, at)))).unwrap();
    alerts.into_iter().map(|(_, Alert::Tell(problem) | Alert::Told(problem))| problem).collect()
}

/// Of a running store, this is what kill -9 would leave.
pub fn copy_of(directory: &Path) -> TempDir {
    let copy = tempfile::tempdir().unwrap();
    assert!(
        Command::new("cp").arg("-R").arg(directory.join(".")).arg(copy.path()).status().unwrap().success()
    );
    copy
}

/// In the order of their names.
pub fn files_in(directory: PathBuf) -> Vec<PathBuf> {
    let mut files: Vec<_> =
        directory.read_dir().into_iter().flatten().map(|entry| entry.unwrap().path()).collect();
    files.sort();
    files
}

pub fn edit(file: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = std::fs::read(file).unwrap();
    change(&mut bytes);
    std::fs::write(file, bytes).unwrap();
}
