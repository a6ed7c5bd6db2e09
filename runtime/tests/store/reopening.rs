//! What a start finds after a crash.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use maestro_runtime::store::{Batch, Store, StoreError};

use crate::{ROW, with_store};

fn pair(number: u64) -> Batch {
    Batch::of(|batch| {
        [2 * number, 2 * number + 1].iter().for_each(|key| batch.put(ROW, key, &"value".into()))
    })
}

fn keys(store: &Store) -> Vec<u64> {
    store.first(ROW, usize::MAX).unwrap().into_iter().map(|(key, _)| key).collect()
}

fn last_segment(directory: &Path) -> PathBuf {
    directory.join("journal").read_dir().unwrap().map(|entry| entry.unwrap().path()).max().unwrap()
}

/// The files as a crash would leave them after three commits.
async fn crashed_store() -> tempfile::TempDir {
    let (live, copy) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    with_store(live.path(), async |store, _| {
        for number in 0..3 {
            store.commit(pair(number)).await.unwrap();
        }
        assert!(
            Command::new("cp")
                .arg("-R")
                .arg(live.path().join("."))
                .arg(copy.path())
                .status()
                .unwrap()
                .success()
        );
    })
    .await;
    copy
}

#[tokio::test]
async fn a_torn_commit_is_dropped_whole_and_later_ones_are_kept() {
    type Tear = fn(&mut Vec<u8>);
    let tears: [(Tear, u64); 4] = [
        (|bytes| _ = bytes.pop(), 4),
        (|bytes| *bytes.last_mut().unwrap() ^= 1, 4),
        (|bytes| bytes.extend([0; 4096]), 6),
        (|bytes| bytes.extend([0xff; 5]), 6),
    ];
    for (tear, survivors) in tears {
        let directory = crashed_store().await;
        let mut bytes = fs::read(last_segment(directory.path())).unwrap();
        tear(&mut bytes);
        fs::write(last_segment(directory.path()), bytes).unwrap();
        with_store(directory.path(), async |store, _| store.commit(pair(50)).await.unwrap()).await;

        // Without sled, the next start must read past the tear too.
        fs::remove_dir_all(directory.path().join("db")).unwrap();
        let expected: Vec<_> = (0..survivors).chain([100, 101]).collect();
        with_store(directory.path(), async |store, _| assert_eq!(keys(store), expected)).await;
    }
}

#[tokio::test]
async fn a_closed_store_acknowledges_nothing() {
    let (directory, mut kept) = (tempfile::tempdir().unwrap(), None);
    with_store(directory.path(), async |store, _| kept = Some(store.clone())).await;
    assert!(matches!(kept.unwrap().commit(pair(0)).await, Err(StoreError::Closed)));
}
