//! Children that do not come back at the first attempt.

use maestro_protocols::tree::ActorState;
use maestro_runtime::clock::Backoff;
use maestro_runtime::supervision::Strategy::{OneForAll, OneForOne, RestForOne};
use maestro_runtime::supervision::{Budget, ChildError};

use crate::world::{REST, SECOND, World, budget};

/// A world in which `a` has crashed, failed to return, and waits to fail again.
async fn between_attempts() -> World {
    let backoff = Backoff { first: SECOND, longest: SECOND };
    let world = World::with(OneForOne, Budget { backoff, ..budget(100) }, "a b").await;
    world.probe("a").refuse_starts(u32::MAX);
    world.probe("a").crash();
    world.expect("a down, a refused").await;
    world.until("a", ActorState::Restarting).await;
    world
}

#[tokio::test(start_paused = true)]
async fn each_failed_attempt_spends_budget_and_attempts_go_on_after_the_rest() {
    let world = World::with(OneForOne, budget(3), "a").await;
    world.probe("a").refuse_starts(4);
    world.probe("a").crash();

    assert!(world.expect("a down, a refused, a refused").await < REST);
    assert_eq!(world.expect("a refused, a refused").await, REST);
    world.expect("a up").await;
}

#[tokio::test(start_paused = true)]
async fn a_child_between_attempts_is_listed_as_restarting_and_cannot_be_deleted_or_replaced() {
    let world = between_attempts().await;
    assert_eq!(world.listing("root"), "a restarting, b running");
    assert_eq!(world.view("a").started_at, None);
    assert_eq!(world.children().delete("a").await, Err(ChildError::Restarting));
    assert_eq!(world.children().add(world.spec("a")).await, Err(ChildError::Restarting));
}

#[tokio::test(start_paused = true)]
async fn a_manual_restart_cuts_the_wait_short() {
    let world = between_attempts().await;
    world.probe("a").refuse_starts(0);
    assert_eq!(world.children().restart("a").await, Ok(()));
    assert_eq!(world.listing("root"), "a running, b running");
    world.expect("a up").await;
    world.expect_nothing().await;
}

#[tokio::test(start_paused = true)]
async fn terminate_ends_the_attempts() {
    let world = between_attempts().await;
    world.children().terminate("a").await.unwrap();
    world.expect_nothing().await;
    assert_eq!(world.listing("root"), "a stopped, b running");
}

#[tokio::test(start_paused = true)]
async fn a_supervisor_can_be_stopped_between_attempts() {
    let mut world = between_attempts().await;
    world.shut_down().await;
    world.expect("b asked, b down").await;
    world.expect_nothing().await;
}

#[tokio::test(start_paused = true)]
async fn one_for_all_stops_those_just_restarted_and_retries_the_whole_group() {
    let world = World::with(OneForAll, budget(5), "a b c").await;
    world.probe("b").refuse_starts(1);
    world.probe("a").crash();

    world.expect("a down, c asked, c down, b asked, b down").await;
    world.expect("a up, b refused, a asked, a down, a up, b up, c up").await;
}

#[tokio::test(start_paused = true)]
async fn rest_for_one_retries_from_the_child_that_failed_to_start() {
    let world = World::with(RestForOne, budget(5), "a b c").await;
    world.probe("b").refuse_starts(2);
    world.probe("a").crash();

    world.expect("a down, c asked, c down, b asked, b down").await;
    world.expect("a up, b refused, b refused, b up, c up").await;
}

#[tokio::test(start_paused = true)]
async fn a_child_started_by_hand_while_its_group_waits_restarts_with_the_group() {
    let world = World::with(RestForOne, budget(0), "a b").await;
    world.probe("a").crash();
    world.expect("a down, b asked, b down").await;
    world.children().restart("b").await.unwrap();
    world.children().add(world.spec("c")).await.unwrap();

    world.expect("b up, c up, c asked, c down, b asked, b down, a up, b up, c up").await;
}
