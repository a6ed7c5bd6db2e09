//! Intensity, period, backoff and rest.

use std::collections::HashSet;
use std::time::Duration;

use maestro_protocols::tree::ActorState;
use maestro_runtime::clock::Backoff;
use maestro_runtime::supervision::Strategy::{OneForAll, OneForOne, Pool, RestForOne};
use maestro_runtime::supervision::{Budget, Supervisor};

use crate::world::{PERIOD, REST, SECOND, World, budget};

const AT_ONCE: Duration = Duration::ZERO;

/// Crashes a child that restarts alone, and says how long it stayed down.
async fn downtime(world: &World, name: &str) -> Duration {
    world.probe(name).crash();
    world.expect(&format!("{name} down, {name} up")).await
}

#[tokio::test(start_paused = true)]
async fn children_that_restart_alone_each_have_their_own_budget() {
    for strategy in [OneForOne, Pool] {
        let world = World::with(strategy, budget(2), "a b").await;
        for (name, expected) in [("a", AT_ONCE), ("a", AT_ONCE), ("b", AT_ONCE), ("b", AT_ONCE), ("a", REST)]
        {
            assert_eq!(downtime(&world, name).await, expected);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn children_that_restart_together_share_a_budget_and_a_group_restart_costs_one() {
    let world = World::with(OneForAll, budget(2), "a b").await;
    for (crashes, other, expected) in [("a", "b", AT_ONCE), ("b", "a", AT_ONCE), ("a", "b", REST)] {
        world.probe(crashes).crash();
        let log = format!("{crashes} down, {other} asked, {other} down, a up, b up");
        assert_eq!(world.expect(&log).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn with_no_intensity_the_first_crash_rests() {
    let world = World::with(OneForOne, budget(0), "a").await;
    assert_eq!(downtime(&world, "a").await, REST);
}

#[tokio::test(start_paused = true)]
async fn orders_spend_no_budget() {
    let world = World::with(RestForOne, budget(1), "a").await;
    for _ in 0..3 {
        world.children().restart("a").await.unwrap();
        world.children().add(world.spec("b")).await.unwrap();
        world.children().terminate("b").await.unwrap();
        world.children().delete("b").await.unwrap();
    }
    world.forget();
    assert_eq!(downtime(&world, "a").await, AT_ONCE);
}

#[tokio::test(start_paused = true)]
async fn well_spaced_restarts_never_spend_the_budget() {
    let world = World::with(OneForOne, budget(2), "a").await;
    for _ in 0..20 {
        assert_eq!(downtime(&world, "a").await, AT_ONCE);
        world.expect_nothing_for(PERIOD / 2 + SECOND).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_restart_counts_until_it_is_older_than_the_period() {
    for (gap, expected) in [(PERIOD, REST), (PERIOD + Duration::from_millis(1), AT_ONCE)] {
        let world = World::with(OneForOne, budget(1), "a").await;
        downtime(&world, "a").await;
        world.expect_nothing_for(gap).await;
        assert_eq!(downtime(&world, "a").await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn restarts_after_the_first_back_off_with_jitter() {
    let backoff = Backoff { first: SECOND, longest: 4 * SECOND };
    let world = World::with(OneForOne, Budget { backoff, period: 600 * SECOND, ..budget(20) }, "a").await;
    let mut pauses = Vec::new();
    for nominal in [0, 1, 2, 4, 4, 4, 4, 4].map(|seconds| seconds * SECOND) {
        let pause = downtime(&world, "a").await;
        assert!((nominal / 2..=nominal).contains(&pause), "{pause:?} for {nominal:?}");
        pauses.push(pause);
    }
    assert!(pauses[3..].iter().collect::<HashSet<_>>().len() > 1, "{pauses:?}");
}

#[tokio::test(start_paused = true)]
async fn a_spent_budget_rests_only_the_affected_children_and_is_then_whole_again() {
    let world = World::with(RestForOne, Budget { period: 10 * REST, ..budget(1) }, "a b c").await;
    downtime(&world, "c").await;

    world.probe("b").crash();
    world.until("b", ActorState::Degraded).await;
    assert_eq!(world.listing("root"), "a running, b degraded, c degraded");
    assert_eq!(world.expect("b down, c asked, c down, b up, c up").await, REST);
    assert_eq!(downtime(&world, "c").await, AT_ONCE);
}

#[tokio::test(start_paused = true)]
async fn a_spent_budget_never_reaches_the_parent() {
    let mut world = World::default();
    let branch = world.supervisor("branch", OneForAll, "b").budget(budget(0));
    world.boot(world.supervisor("root", OneForAll, "a").child(branch)).await;

    for _ in 0..3 {
        assert_eq!(downtime(&world, "b").await, REST);
    }
    assert_eq!((world.view("branch").restarts, world.view("a").restarts), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_dead_supervisor_is_replaced_by_its_parents_strategy_with_only_its_declared_children() {
    let mut world = World::default();
    let branch = world.supervisor("branch", OneForOne, "declared");
    let children = branch.children();
    world.boot(Supervisor::new("root", RestForOne).child(branch).child(world.spec("later"))).await;
    children.add(world.spec("added")).await.unwrap();
    world.forget();

    world.tree().kill("branch").unwrap();
    world.expect_unordered("added down, declared down, later asked, later down").await;
    world.expect("declared up, later up").await;
    assert_eq!(world.listing("branch"), "declared running");
}
