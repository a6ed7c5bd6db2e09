//! A disk that fills and empties. A limit on the size of files stands in for it, which needs no root.

#[expect(dead_code, reason = "the other tests of the store use the rest")]
mod harness;

use maestro_protocols::Code;
use maestro_runtime::store::Batch;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::Signal;
use tokio::signal::unix::{SignalKind, signal};

use self::harness::{PATIENCE, ROW, take_alerts, until, with_store};

#[tokio::test(flavor = "multi_thread")]
async fn a_disk_that_fills_and_empties_under_traffic_loses_nothing() {
    // Left to itself, this signal ends the process instead of letting the write fail.
    let _handled = signal(SignalKind::from_raw(Signal::SIGXFSZ as i32)).unwrap();
    let (usual, ceiling) = getrlimit(Resource::RLIMIT_FSIZE).unwrap();
    let value = |number: u64| format!("{number:05}").repeat(1000);
    // The first stops the journal in mid-frame. The second lets it reach a spill, and stops sled.
    for limit in [100_000, 1_100_000] {
        let directory = tempfile::tempdir().unwrap();
        with_store(directory.path(), async |store, _| {
            let commit = |number| store.commit(Batch::of(|batch| batch.put(ROW, &number, &value(number))));
            let mut acknowledged = 0;
            setrlimit(Resource::RLIMIT_FSIZE, limit, ceiling).unwrap();
            while commit(acknowledged).await.is_ok() {
                acknowledged += 1;
            }
            until(|| store.problem().is_some()).await;
            let (problem, refused) = (store.problem(), commit(acknowledged).await);
            setrlimit(Resource::RLIMIT_FSIZE, usual, ceiling).unwrap();
            let problem = problem.unwrap();
            assert!(refused.is_err() && acknowledged > 10);
            assert!(problem.message.contains("is full") && problem.remedy.contains("Free"), "{problem}");

            store.opened(PATIENCE).await.unwrap();
            commit(acknowledged).await.unwrap();
            assert!(
                store
                    .first(ROW, usize::MAX)
                    .unwrap()
                    .into_iter()
                    .eq((0..=acknowledged).map(|n| (n, value(n))))
            );
            let [alert] = &take_alerts(store)[..] else { panic!("not one alert") };
            assert!(alert.code == Code::StoreUnavailable && alert.message.contains("was full"), "{alert}");
            assert_eq!((store.problem(), store.verify(|_| {}).unwrap().1), (None, Vec::new()));
        })
        .await;
    }
}
