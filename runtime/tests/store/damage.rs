//! Either copy of the rows is made again from the other, and a real loss is named.

use std::fs;
use std::path::{Path, PathBuf};

use fastrand::Rng;
use maestro_protocols::Code;
use maestro_protocols::record::Table;
use maestro_runtime::store::{Batch, Store};
use tempfile::TempDir;

use crate::harness::{PATIENCE, ROW, copy_of, edit, files_in, take_alerts, until, with_store};

/// Enough to spill into sled once, with some left over.
const ROW_COUNT: u64 = 300;

fn value(number: u64) -> String {
    format!("<{number:03}>{}", "x".repeat(5000))
}

/// One store that was stopped in good order, and the same as kill -9 would have left it.
/// Row `n` is commit `n + 2`, since a start commits once.
async fn stopped_and_killed() -> [TempDir; 2] {
    let (directory, mut killed) = (tempfile::tempdir().unwrap(), None);
    with_store(directory.path(), async |store, _| {
        for number in 0..ROW_COUNT {
            store.write(Batch::of(|batch| batch.put(ROW, &number, &value(number)))).unwrap();
        }
        store.sync().await.unwrap();
        killed = Some(copy_of(directory.path()));
    })
    .await;
    [directory, killed.unwrap()]
}

fn missing_rows(store: &Store) -> Vec<u64> {
    (0..ROW_COUNT).filter(|&number| store.get(ROW, &number).unwrap() != Some(value(number))).collect()
}

/// Opens the store, which must then lack just the `missing` rows and be sound. Returns its alerts.
async fn reopen(directory: &Path, missing: &[u64]) -> String {
    let mut told = String::new();
    with_store(directory, async |store, _| {
        let alerts = take_alerts(store);
        assert!(
            alerts.len() <= 1 && alerts.iter().all(|alert| alert.code == Code::StoreDamaged),
            "{alerts:?}"
        );
        told = alerts.into_iter().map(|alert| alert.message).collect();
        assert_eq!(missing_rows(store), missing, "{told}");
        assert_eq!(store.verify(|_| {}).unwrap().1, [""; 0]);
    })
    .await;
    told
}

fn segment(directory: &Path) -> PathBuf {
    files_in(directory.join("journal")).remove(0)
}

fn position_of_row(bytes: &[u8], number: u64) -> usize {
    let label = format!("<{number:03}>");
    bytes.windows(label.len()).position(|window| window == label.as_bytes()).unwrap()
}

fn garble_row(file: &Path, number: u64) {
    edit(file, |bytes| {
        let at = position_of_row(bytes, number);
        bytes[at + 10] ^= 1;
    });
}

/// Removes a row behind the store's back, leaving sled's files in perfect order.
async fn lose_row_from_sled(directory: &Path, number: u64) {
    until(|| {
        let Ok(db) = sled::Config::new().path(directory.join("db")).flush_every_ms(None).open() else {
            return false;
        };
        db.remove([b"row\0".as_slice(), &number.to_be_bytes()].concat()).unwrap().unwrap();
        db.flush().is_ok()
    })
    .await;
}

#[tokio::test]
async fn sled_is_rebuilt_when_it_is_deleted_truncated_or_flipped() {
    let mut random = Rng::with_seed(3);
    for original in stopped_and_killed().await {
        assert_eq!(reopen(copy_of(original.path()).path(), &[]).await, "");
        for round in 0..8 {
            let directory = copy_of(original.path());
            let file = directory.path().join("db/db");
            match round {
                0 => fs::remove_dir_all(directory.path().join("db")).unwrap(),
                1 => edit(&file, Vec::clear),
                2 => edit(&directory.path().join("db/conf"), |bytes| bytes[3] ^= 1),
                3 | 4 => edit(&file, |bytes| bytes.truncate(random.usize(..bytes.len()))),
                _ => edit(&file, |bytes| {
                    let at = random.usize(..bytes.len());
                    bytes[at] ^= 1 << random.u8(..8);
                }),
            }
            // Other damage may fall where it does no harm.
            let told = reopen(directory.path(), &[]).await;
            assert!(told.contains("nothing lost") || round > 1 && told.is_empty(), "{round}: {told}");
        }
    }
}

#[tokio::test]
async fn a_row_that_sled_loses_in_silence_is_noticed_and_few_damaged_sleds_are_kept() {
    let [directory, _] = stopped_and_killed().await;
    for number in 0..4 {
        lose_row_from_sled(directory.path(), number).await;
        assert!(reopen(directory.path(), &[]).await.contains("its 299 rows do not match the digest of 300"));
    }
    assert_eq!(files_in(directory.path().join("set-aside")).len(), 3);
    assert_eq!(reopen(directory.path(), &[]).await, "");
}

#[tokio::test(flavor = "multi_thread")]
async fn damage_to_sled_that_is_met_while_running_is_mended() {
    let [directory, _] = stopped_and_killed().await;
    with_store(directory.path(), async |store, _| {
        // More than sled keeps in memory.
        let (filler, text) = (Table::<u64, String>::new("filler"), "x".repeat(3000));
        (0..3000).for_each(|key| store.write(Batch::of(|batch| batch.put(filler, &key, &text))).unwrap());
        edit(&directory.path().join("db/db"), |bytes| bytes.fill(0x55));
        assert!(store.first(filler, usize::MAX).is_err());
        store.opened(PATIENCE).await.unwrap();
        assert_eq!(missing_rows(store), [0; 0]);
        assert_eq!(take_alerts(store).len(), 1);
    })
    .await;
}

#[tokio::test]
async fn a_journal_is_made_whole_from_a_healthy_sled_and_the_damaged_one_is_kept() {
    let [original, _] = stopped_and_killed().await;
    let harms: [fn(&Path); 5] = [
        |segment| fs::remove_dir_all(segment.parent().unwrap()).unwrap(),
        |segment| edit(segment, Vec::clear),
        |segment| edit(segment, |bytes| bytes.truncate(bytes.len() / 2)),
        |segment| garble_row(segment, 100),
        // The format's number: this must not pass for a newer store.
        |segment| edit(segment, |bytes| bytes[11] ^= 2),
    ];
    for harm in harms {
        let directory = copy_of(original.path());
        let segment = segment(directory.path());
        harm(&segment);
        let damaged = fs::read(&segment).ok();
        assert!(reopen(directory.path(), &[]).await.contains("nothing lost"));
        let kept = files_in(directory.path().join("set-aside")).into_iter().flat_map(files_in).next();
        assert!(kept.map(|kept| fs::read(kept).unwrap()) == damaged);

        fs::remove_dir_all(directory.path().join("db")).unwrap();
        assert!(reopen(directory.path(), &[]).await.contains("nothing lost"));
    }
}

#[tokio::test]
async fn damage_in_the_middle_of_the_only_copy_costs_just_the_commits_that_it_hit() {
    let [_, killed] = stopped_and_killed().await;
    let directory = copy_of(killed.path());
    garble_row(&segment(directory.path()), 280);
    assert!(reopen(directory.path(), &[280]).await.contains("has lost commit 282 (made between"));
    assert_eq!(reopen(directory.path(), &[280]).await, "");

    // This takes a frame's header with it, and sled as well.
    edit(&segment(killed.path()), |bytes| {
        let at = position_of_row(bytes, 10) + 100;
        bytes[at..at + 8000].fill(0);
    });
    fs::remove_dir_all(killed.path().join("db")).unwrap();
    assert!(reopen(killed.path(), &[10, 11]).await.contains("has lost commits 12 to 13"));
}

#[tokio::test]
async fn with_both_copies_damaged_what_sled_still_has_is_saved() {
    let [directory, _] = stopped_and_killed().await;
    lose_row_from_sled(directory.path(), 7).await;
    fs::remove_dir_all(directory.path().join("journal")).unwrap();
    let told = reopen(directory.path(), &[7]).await;
    assert!(told.contains("299 of 300"), "{told}");
}

#[tokio::test]
async fn a_store_that_has_lost_everything_does_not_pass_for_new() {
    let [directory, _] = stopped_and_killed().await;
    ["db", "journal"].iter().for_each(|name| fs::remove_dir_all(directory.path().join(name)).unwrap());
    let told = reopen(directory.path(), &Vec::from_iter(0..ROW_COUNT)).await;
    assert!(told.contains("has lost commits 1 to 301"), "{told}");
}
