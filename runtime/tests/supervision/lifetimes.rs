//! An instance ends with its state, tasks and descendants, and only then has a successor.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use anyhow::bail;
use maestro_protocols::tree::ActorState;
use maestro_runtime::supervision::Strategy::OneForOne;
use maestro_runtime::supervision::{ChildError, Supervisor};
use tokio::sync::oneshot;

use crate::probe::Probe;
use crate::world::{World, budget, in_time};

struct OnDrop<F: FnMut()>(F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        (self.0)();
    }
}

/// Never ends by itself, and owns `held` even before it is first polled.
async fn hold(held: impl Send) -> anyhow::Result<()> {
    let _held = held;
    pending().await
}

/// Takes a while to drop, as a file or a process does, so that another thread has time to overtake it.
fn slow_to_release(presence: Arc<()>) -> impl Send {
    (OnDrop(|| std::thread::sleep(Duration::from_millis(20))), presence)
}

async fn give_slow_task(probe: &Probe) {
    probe.ask(|instance, cx| cx.run(hold(slow_to_release(instance.presence.clone())))).await;
}

#[tokio::test(start_paused = true)]
async fn tasks_end_with_their_instance_however_it_ends() {
    let ends: [fn(&World); 3] = [
        |world| world.probe("a").crash(),
        |world| world.probe("a").exit(),
        |world| drop(world.tree().kill("a")),
    ];
    let world = World::with(OneForOne, budget(5), "a").await;
    for end in ends {
        let a = world.probe("a");
        world.probe("a").ask(|_, cx| cx.run(hold(OnDrop(move || a.note("task ended"))))).await;
        end(&world);
        world.expect("a down, a task ended, a up").await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_task_that_never_ran_is_dropped_before_its_instance_counts_as_gone() {
    let world = World::with(OneForOne, budget(5), "a").await;
    let (tree, (report, seen)) = (world.tree().clone(), oneshot::channel());
    let mut report = Some(report);
    let witness = OnDrop(move || report.take().unwrap().send(tree.view().children[0].state).unwrap());
    world.probe("a").tell(|_, cx| {
        cx.run(hold(witness));
        bail!("told to crash")
    });
    assert_ne!(in_time(seen).await.unwrap(), ActorState::Stopped);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn a_successor_waits_for_its_predecessors_tasks_on_other_threads() {
    let mut world = World::with(OneForOne, budget(100), "a").await;
    let a = world.probe("a");
    for _ in 0..5 {
        give_slow_task(&a).await;
        a.crash();
        world.expect("a down, a up").await;
    }
    assert_eq!(a.overlaps(), 0);
    give_slow_task(&a).await;
    world.shut_down().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn a_supervisors_successor_waits_for_every_descendant_on_other_threads() {
    let mut world = World::default();
    let twig = world.supervisor("twig", OneForOne, "");
    let children = twig.children();
    let branch = world.supervisor("branch", OneForOne, "first").child(twig);
    world.boot(Supervisor::new("root", OneForOne).budget(budget(100)).child(branch)).await;
    let added = world.probe("added");
    for _ in 0..5 {
        in_time(children.add(added.spec())).await.unwrap();
        give_slow_task(&added).await;
        world.until("branch", ActorState::Running).await;
        world.forget();

        world.tree().kill("branch").unwrap();
        world.expect_unordered("added down, first down").await;
        world.expect("first up").await;
        assert!(!added.is_present());
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn a_failed_add_answers_only_when_its_tasks_are_gone() {
    let world = World::with(OneForOne, budget(5), "").await;
    let presence = Arc::new(());
    let shared = Arc::downgrade(&presence);
    world.probe("a").on_wake(move |cx| {
        cx.run(hold(slow_to_release(shared.upgrade().unwrap())));
        bail!("cannot wake")
    });
    let added = world.children().add(world.spec("a")).await;

    assert!(matches!(added, Err(ChildError::StartFailed(_))));
    assert_eq!(Arc::strong_count(&presence), 1);
}
