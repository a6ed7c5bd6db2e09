//! Snapshots bound the journal, and backups are snapshots.

use std::fs::{self, File};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use maestro_protocols::record::Record;
use maestro_runtime::store::{Batch, Store, read_backup};

use crate::harness::{ROW, copy_of, edit, files_in, take_alerts, until, with_store};

/// Twenty of these fill a segment.
fn value(round: u64) -> String {
    format!("{round:04}").repeat(53_000)
}

/// Rewrites five rows in turn, and leaves a small one behind each time.
fn write(store: &Store, round: u64) {
    let batch = Batch::of(|batch| {
        batch.put(ROW, &(round % 5), &value(round));
        batch.put(ROW, &(100 + round), &round.to_string());
    });
    store.write(batch).unwrap();
}

fn snapshots(directory: &Path) -> Vec<String> {
    let files = files_in(directory.join("snapshots"));
    files
        .iter()
        .filter_map(|file| Some(file.file_name()?.to_str()?.strip_suffix(".snapshot")?.into()))
        .collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn two_snapshots_and_their_journal_are_kept_and_either_one_is_enough() {
    let (directory, mut rows) = (tempfile::tempdir().unwrap(), Vec::new());
    with_store(directory.path(), async |store, _| {
        store.write(Batch::of(|batch| batch.put(ROW, &99, &"deleted later".into()))).unwrap();
        write(store, 0);
        for segment in 0..4 {
            let before = snapshots(directory.path()).pop();
            (1..=20).for_each(|round| write(store, segment * 20 + round));
            until(|| snapshots(directory.path()).pop() > before).await;
            store.write(Batch::of(|batch| batch.delete(ROW, &99))).unwrap();
        }
        assert_eq!(store.verify(|_| {}).unwrap().1, [""; 0]);
        rows = store.first(ROW, usize::MAX).unwrap();
    })
    .await;
    let counts = ["snapshots", "journal"].map(|name| files_in(directory.path().join(name)).len());
    assert_eq!((counts, rows.len()), ([2, 2], 5 + 81));

    for (damaged, has_sled) in [(None, false), (Some(1), false), (Some(1), true), (Some(0), false)] {
        let copy = copy_of(directory.path());
        if let Some(damaged) = damaged {
            edit(&files_in(copy.path().join("snapshots"))[damaged], |bytes| bytes[500_000] ^= 1);
        }
        if !has_sled {
            fs::remove_dir_all(copy.path().join("db")).unwrap();
        }
        with_store(copy.path(), async |store, _| {
            assert!(store.first(ROW, usize::MAX).unwrap() == rows);
            let [alert] = &take_alerts(store)[..] else { panic!("not one alert") };
            assert!(alert.message.contains("nothing lost"), "{alert}");
            assert_eq!(alert.message.contains(".snapshot is damaged"), damaged.is_some());
            assert_eq!(store.verify(|_| {}).unwrap().1, [""; 0]);
        })
        .await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_journal_that_rots_while_running_is_not_trimmed_away_but_mended() {
    let directory = tempfile::tempdir().unwrap();
    with_store(directory.path(), async |store, _| {
        (0..20).for_each(|round| write(store, round));
        edit(&files_in(directory.path().join("journal"))[0], |bytes| bytes[1000] ^= 1);
        write(store, 20);
        until(|| store.last_repair().is_some()).await;
        assert_eq!(store.len(ROW).unwrap(), 5 + 21);
        assert!(take_alerts(store)[0].message.contains("nothing lost: the journal lacks commit 2 "));
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_backup_and_a_verification_under_traffic_see_whole_commits() {
    let (directory, is_done) = (tempfile::tempdir().unwrap(), AtomicBool::new(false));
    with_store(directory.path(), async |store, _| {
        let write_pair = |round: u64| {
            store
                .write(Batch::of(|batch| (0..2).for_each(|key| batch.put(ROW, &key, &round.to_string()))))
                .unwrap();
        };
        write_pair(0);
        let file = |number: u8| directory.path().join(format!("backup-{number}"));
        let outcomes = std::thread::scope(|scope| {
            scope.spawn(|| (1..20_000).take_while(|_| !is_done.load(Ordering::Relaxed)).for_each(write_pair));
            let outcomes = [0, 1, 2].map(|number| (store.back_up(&file(number)), store.verify(|_| {})));
            is_done.store(true, Ordering::Relaxed);
            outcomes
        });
        for (number, (extent, verified)) in (0..).zip(outcomes) {
            let mut values = Vec::new();
            let read = read_backup(File::open(file(number)).unwrap(), |row| {
                values.push(String::from_bytes(row.value)?);
                Ok(())
            });
            let extent = extent.unwrap();
            assert_eq!((read.unwrap(), values), (extent, vec![(extent.commit - 2).to_string(); 2]));
            assert_eq!(verified.unwrap().1, [""; 0]);
        }
        assert!(store.back_up(&file(0)).is_err());
    })
    .await;
}
