//! How children are stopped.

use anyhow::bail;
use maestro_protocols::tree::ActorState;
use maestro_runtime::supervision::Strategy::{OneForAll, OneForOne};
use maestro_runtime::supervision::{ChildSpec, Shutdown, Supervisor};
use tokio::time::Instant;

use crate::world::{PATIENCE, SECOND, World, budget};

#[tokio::test(start_paused = true)]
async fn children_stop_last_first_each_in_its_own_time_and_the_supervisor_last() {
    let mut world = World::with(OneForOne, budget(5), "a b c").await;
    ["a", "b", "c"].iter().for_each(|name| world.probe(name).stop_takes(4 * SECOND));

    let began = Instant::now();
    world.shut_down().await;
    assert_eq!(began.elapsed(), 12 * SECOND);
    world.expect("c asked, c down, b asked, b down, a asked, a down").await;
    assert!(world.tree().view().flatten().iter().all(|view| view.state == ActorState::Stopped));
}

#[tokio::test(start_paused = true)]
async fn a_child_is_killed_asked_or_both_as_its_spec_says() {
    let cases = [
        (Shutdown::Within(90 * SECOND), "a asked, a down", 60),
        (Shutdown::Within(2 * SECOND), "a asked, a down", 2),
        (Shutdown::Kill, "a down", 0),
        (Shutdown::Patiently, "a asked, a down", 60),
    ];
    for (shutdown, log, seconds) in cases {
        let mut world = World::default();
        world.probe("a").stop_takes(60 * SECOND);
        world.boot(Supervisor::new("root", OneForOne).child(world.spec("a").shutdown(shutdown))).await;
        world.shut_down().await;
        assert_eq!(world.expect(log).await, seconds * SECOND, "{shutdown:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_supervisor_that_overruns_its_limit_is_killed_with_its_children() {
    let mut world = World::default();
    world.probe("a").stop_takes(PATIENCE);
    let branch = ChildSpec::from(world.supervisor("branch", OneForOne, "a"));
    world.boot(Supervisor::new("root", OneForOne).child(branch.shutdown(Shutdown::Within(SECOND)))).await;

    world.shut_down().await;
    assert_eq!(world.expect("a asked, a down").await, SECOND);
}

#[tokio::test(start_paused = true)]
async fn children_that_end_by_themselves_during_shutdown_stay_down_and_hold_up_nothing() {
    let mut world = World::with(OneForAll, budget(5), "a b c d").await;
    let (b, c) = (world.probe("b"), world.probe("c"));
    world.probe("d").stop_takes(SECOND);
    world.probe("d").on_wake(move |_| {
        b.exit();
        c.crash();
        Ok(())
    });

    world.shut_down().await;
    world.expect_unordered("b down, c down, d asked").await;
    assert!(world.expect("d down, a asked, a down").await.is_zero());
    world.expect_nothing().await;
}

#[tokio::test(start_paused = true)]
async fn an_error_while_stopping_is_recorded() {
    let mut world = World::with(OneForOne, budget(5), "a b").await;
    world.probe("b").on_wake(|_| bail!("cannot flush"));

    world.shut_down().await;
    world.expect("b asked, b down, a asked, a down").await;
    assert_eq!(world.failure("b"), "cannot flush");
}

#[tokio::test(start_paused = true)]
async fn killing_a_supervisor_kills_its_subtree_before_the_replacements_start() {
    let mut world = World::default();
    let branch = world.supervisor("branch", OneForOne, "b").child(world.supervisor("twig", OneForOne, "c"));
    world.boot(world.supervisor("root", OneForOne, "a").child(branch)).await;

    world.tree().kill("branch").unwrap();
    world.expect_unordered("b down, c down").await;
    world.expect("b up, c up").await;
    world.expect_nothing().await;
}

#[tokio::test(start_paused = true)]
async fn killing_a_supervisor_abandons_the_start_that_it_waits_for() {
    let world = World::with(OneForOne, budget(5), "a").await;
    world.probe("a").start_takes(10 * PATIENCE);
    world.probe("a").crash();
    world.until("a", ActorState::Starting).await;

    world.probe("a").start_takes(SECOND);
    world.tree().kill("root").unwrap();
    world.expect("a down, a up").await;
}

#[tokio::test(start_paused = true)]
async fn a_killed_root_returns_and_still_shuts_down_in_order() {
    let mut world = World::with(OneForOne, budget(5), "a b").await;
    world.tree().kill("root").unwrap();
    world.expect_unordered("a down, b down").await;
    world.expect("a up, b up").await;
    assert_eq!(world.view("root").restarts, 1);

    world.shut_down().await;
    world.expect("b asked, b down, a asked, a down").await;
}

#[tokio::test(start_paused = true)]
async fn dropping_the_run_kills_the_tree() {
    let world = World::with(OneForOne, budget(5), "a b").await;
    world.abandon();
    world.expect_unordered("a down, b down").await;
    world.expect_nothing().await;
}
