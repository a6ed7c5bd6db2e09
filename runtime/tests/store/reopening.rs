//! What a start finds after a crash, or after a newer maestro.

use std::fs;
use std::path::{Path, PathBuf};

use maestro_protocols::{Code, Problem};
use maestro_runtime::store::{Batch, Store, StoreError};
use maestro_runtime::supervision::{Strategy, Supervisor};
use tempfile::TempDir;

use crate::harness::{PATIENCE, ROW, copy_of, edit, files_in, take_alerts, with_store};

fn pair(number: u64) -> Batch {
    Batch::of(|batch| {
        [2 * number, 2 * number + 1].iter().for_each(|key| batch.put(ROW, key, &"value".into()))
    })
}

fn keys(store: &Store) -> Vec<u64> {
    store.first(ROW, usize::MAX).unwrap().into_iter().map(|(key, _)| key).collect()
}

fn last_segment(directory: &Path) -> PathBuf {
    files_in(directory.join("journal")).pop().unwrap()
}

/// The files as a crash would leave them after two acknowledged commits and one that was only
/// written, and how much of the journal was synced.
async fn crashed_store() -> (TempDir, usize) {
    let (live, mut crashed) = (tempfile::tempdir().unwrap(), None);
    with_store(live.path(), async |store, _| {
        store.commit(pair(0)).await.unwrap();
        store.commit(pair(1)).await.unwrap();
        let synced = fs::read(last_segment(live.path())).unwrap().len();
        store.write(pair(2)).unwrap();
        crashed = Some((copy_of(live.path()), synced));
    })
    .await;
    crashed.unwrap()
}

#[tokio::test]
async fn a_torn_commit_is_dropped_whole_and_in_silence_and_later_ones_are_kept() {
    type Tear = fn(&mut Vec<u8>, usize);
    let tears: [(Tear, u64); 6] = [
        (|bytes, _| _ = bytes.pop(), 4),
        (|bytes, _| *bytes.last_mut().unwrap() ^= 1, 4),
        (|bytes, synced| bytes.truncate(synced), 4),
        (|bytes, synced| bytes[synced..].fill(0), 4),
        (|bytes, _| bytes.extend([0; 4096]), 6),
        (|bytes, _| bytes.extend([0xff; 5]), 6),
    ];
    for (tear, survivors) in tears {
        let (directory, synced) = crashed_store().await;
        edit(&last_segment(directory.path()), |bytes| tear(bytes, synced));
        with_store(directory.path(), async |store, _| {
            assert_eq!(take_alerts(store), []);
            store.commit(pair(50)).await.unwrap();
        })
        .await;

        // Without sled, the next start must read past the tear too.
        fs::remove_dir_all(directory.path().join("db")).unwrap();
        let expected: Vec<_> = (0..survivors).chain([100, 101]).collect();
        with_store(directory.path(), async |store, _| assert_eq!(keys(store), expected)).await;
    }
}

#[tokio::test]
async fn a_power_cut_that_drops_all_unsynced_data_keeps_every_acknowledged_commit() {
    let (directory, synced) = crashed_store().await;
    edit(&last_segment(directory.path()), |bytes| bytes.truncate(synced));
    ["db/db", "witness"].iter().for_each(|unsynced| edit(&directory.path().join(unsynced), Vec::clear));
    with_store(directory.path(), async |store, _| assert_eq!(keys(store), [0, 1, 2, 3])).await;
}

#[tokio::test]
async fn an_acknowledged_commit_that_is_cut_off_is_reported_as_lost() {
    let (directory, synced) = crashed_store().await;
    edit(&last_segment(directory.path()), |bytes| bytes.truncate(synced - 1));
    with_store(directory.path(), async |store, _| {
        assert_eq!(keys(store), [0, 1]);
        let [alert] = &take_alerts(store)[..] else { panic!("not one alert") };
        assert!(alert.message.contains("has lost commit 3 (made since 20"), "{alert}");
    })
    .await;
}

#[tokio::test]
async fn a_newer_format_is_refused_untouched() {
    fn contents(directory: &Path) -> Vec<(PathBuf, Vec<u8>)> {
        let read = |path: PathBuf| {
            if path.is_dir() { contents(&path) } else { vec![(path.clone(), fs::read(path).unwrap())] }
        };
        files_in(directory.into()).into_iter().flat_map(read).collect()
    }
    let (directory, _) = crashed_store().await;
    edit(&last_segment(directory.path()), |bytes| {
        bytes[11] = 2;
        let checksum = crc32fast::hash(&bytes[..12]);
        bytes[12..16].copy_from_slice(&checksum.to_be_bytes());
    });
    let (before, store) = (contents(directory.path()), Store::new(directory.path().into()));
    let refused = async {
        let problem = Problem::from(store.opened(PATIENCE).await.unwrap_err());
        assert!(problem.code == Code::StoreTooNew && problem.message.contains("format 2"), "{problem}");
    };
    Supervisor::new("core", Strategy::RestForOne).child(store.spec()).run(refused).await.unwrap();
    assert!(contents(directory.path()) == before);
}

#[tokio::test]
async fn a_closed_store_acknowledges_nothing() {
    let (directory, mut kept) = (tempfile::tempdir().unwrap(), None);
    with_store(directory.path(), async |store, _| kept = Some(store.clone())).await;
    assert!(matches!(kept.unwrap().commit(pair(0)).await, Err(StoreError::Closed)));
}
