//! The store, through its real files and its supervised actor.

mod model;
mod reopening;

use std::path::Path;
use std::time::Duration;

use maestro_protocols::record::{Queue, Table};
use maestro_runtime::store::Store;
use maestro_runtime::supervision::{Strategy, Supervisor, Tree};

const ROWS: Table<(String, u64), String> = Table::new("rows");
/// Its name is a prefix of the other's.
const ROW: Table<u64, String> = Table::new("row");
const QUEUE: Queue<u32> = Table::new("queue");
const PATIENCE: Duration = Duration::from_secs(60);

/// Runs `test` on a store in `directory`, and then stops the store in good order.
async fn with_store(directory: &Path, test: impl AsyncFnOnce(&Store, &Tree)) {
    let store = Store::new(directory.into());
    let root = Supervisor::new("core", Strategy::RestForOne).child(store.spec());
    let tree = root.tree();
    let test = async {
        store.opened(PATIENCE).await.unwrap_or_else(|_| panic!("{:?}", tree.view()));
        test(&store, &tree).await;
    };
    root.run(test).await.unwrap();
}

async fn until(mut holds: impl FnMut() -> bool) {
    let polling = async {
        while !holds() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(PATIENCE, polling).await.unwrap();
}

/// Kills the store's actor, so that nothing is spilled to sled, and waits for its successor.
async fn crash(store: &Store, tree: &Tree) {
    let restarts = || tree.view().children[0].restarts;
    let before = restarts();
    tree.kill("store").unwrap();
    until(|| restarts() > before).await;
    store.opened(PATIENCE).await.unwrap();
}
