//! Random batches, compared with plain maps.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use maestro_runtime::store::{Batch, Store};

use crate::harness::{QUEUE, ROW, ROWS, crash, take_alerts, with_store};

type Model = BTreeMap<(String, u64), String>;

const GROUPS: [&str; 3] = ["a", "b", "ab"];

fn random_batch(random: &mut Rng, model: &mut Model) -> Batch {
    let mut batch = Batch::default();
    for _ in 0..random.usize(1..6) {
        // Numbers on both sides of a byte's end, and sizes on both sides of a chunk's.
        let key = (GROUPS[random.usize(..3)].to_owned(), random.u64(245..265));
        let size = [0, 20, 3578, 3579, 3580, 3581, 40_000][random.usize(..7)];
        if random.u8(..3) == 0 {
            batch.delete(ROWS, &key);
            model.remove(&key);
        } else {
            let value = random.alphabetic().to_string().repeat(size);
            batch.put(ROWS, &key, &value);
            model.insert(key, value);
        }
    }
    batch
}

fn assert_agrees(store: &Store, model: &Model) {
    let rows: Vec<_> = model.clone().into_iter().collect();
    let mut stored = store.first(ROWS, usize::MAX).unwrap();
    stored.sort();
    assert!(stored == rows && store.len(ROWS).unwrap() == rows.len());
    assert_eq!(
        BTreeSet::from_iter(store.groups(ROWS).unwrap()),
        model.keys().map(|(group, _)| group.clone()).collect()
    );
    for group in GROUPS.map(String::from) {
        let members = rows
            .iter()
            .filter(|((of, _), _)| *of == group)
            .map(|((_, number), value)| (*number, value.clone()));
        assert!(store.first_in(ROWS, &group, 4).unwrap() == members.clone().take(4).collect::<Vec<_>>());
        assert!(store.last_in(ROWS, &group, 4).unwrap() == members.rev().take(4).collect::<Vec<_>>());
        let key = (group, 255);
        assert!(store.get(ROWS, &key).unwrap().as_ref() == model.get(&key));
    }
    assert_eq!(store.first(ROW, usize::MAX).unwrap(), [(1, "neighbour".into())]);
}

#[tokio::test(flavor = "multi_thread")]
async fn reads_agree_with_a_map_through_spills_crashes_and_restarts() {
    let (directory, mut random, mut model) = (tempfile::tempdir().unwrap(), Rng::with_seed(7), Model::new());
    for _ in 0..3 {
        with_store(directory.path(), async |store, tree| {
            store.write(Batch::of(|batch| batch.put(ROW, &1, &"neighbour".into()))).unwrap();
            for step in 1..=400 {
                store.write(random_batch(&mut random, &mut model)).unwrap();
                if step % 150 == 0 {
                    crash(store, tree).await;
                }
                if step % 10 == 0 {
                    assert_agrees(store, &model);
                }
            }
            assert_eq!(take_alerts(store), []);
        })
        .await;
    }
    // sled never syncs its blobs, so any would be lost to a power cut.
    assert_eq!(directory.path().join("db/blobs").read_dir().unwrap().count(), 0);
    assert!(
        directory.path().join("journal").read_dir().unwrap().count() > 1,
        "the test fills several segments"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_queue_keeps_each_writers_order_and_never_reuses_a_position() {
    let directory = tempfile::tempdir().unwrap();
    with_store(directory.path(), async |store, tree| {
        let writer = |writer: u32| {
            let store = store.clone();
            tokio::spawn(async move {
                for item in 0..50 {
                    store
                        .commit(Batch::of(|batch| batch.append(QUEUE, &(writer * 100 + item))))
                        .await
                        .unwrap();
                }
            })
        };
        futures::future::try_join_all((0..16).map(writer)).await.unwrap();

        let mut taken = Vec::new();
        while let head @ [_, ..] = &store.head(QUEUE).unwrap()[..] {
            store
                .write(Batch::of(|batch| head.iter().for_each(|(position, _)| batch.delete(QUEUE, position))))
                .unwrap();
            taken.extend_from_slice(head);
        }
        for writer in 0..16 {
            let items = taken.iter().map(|(_, item)| *item).filter(|item| item / 100 == writer);
            assert!(items.eq(writer * 100..writer * 100 + 50));
        }

        crash(store, tree).await;
        store.write(Batch::of(|batch| batch.append(QUEUE, &0))).unwrap();
        assert!(store.head(QUEUE).unwrap()[0].0 > taken[799].0);
    })
    .await;
}
