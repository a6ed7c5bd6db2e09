//! Defaults, refused specs, and the first start.

use std::time::Duration;

use anyhow::Result;
use maestro_protocols::tree::ActorState;
use maestro_runtime::supervision::Strategy::{OneForOne, RestForOne};
use maestro_runtime::supervision::{Budget, ChildSpec, Handle, Restart, Shutdown, Supervisor};
use tokio::time::Instant;

use crate::probe::Instance;
use crate::world::{PATIENCE, REST, SECOND, World, budget};

#[tokio::test(start_paused = true)]
async fn by_default_the_eleventh_restart_in_a_minute_rests_for_thirty_seconds() {
    let mut world = World::default();
    world.boot(world.supervisor("root", OneForOne, "a")).await;
    for _ in 0..10 {
        world.probe("a").crash();
        assert!(world.expect("a down, a up").await <= 2 * SECOND);
    }
    world.probe("a").crash();
    assert_eq!(world.expect("a down, a up").await, 30 * SECOND);
    assert_eq!(Budget::default().period, 60 * SECOND);
}

#[tokio::test(start_paused = true)]
async fn by_default_a_worker_has_five_seconds_to_stop_and_a_supervisor_has_no_limit() {
    let mut world = World::default();
    world.probe("a").stop_takes(PATIENCE);
    world.probe("b").stop_takes(60 * SECOND);
    let branch = Supervisor::new("branch", OneForOne).child(world.spec("b").shutdown(Shutdown::Patiently));
    world.boot(world.supervisor("root", OneForOne, "a").child(branch)).await;

    world.shut_down().await;
    assert_eq!(world.expect("b asked, b down").await, 60 * SECOND);
    assert_eq!(world.expect("a asked, a down").await, 5 * SECOND);
}

#[test]
#[should_panic(expected = "two children are named `a`")]
fn a_name_used_twice_is_refused_at_assembly() {
    World::default().supervisor("root", OneForOne, "a b a");
}

#[test]
#[should_panic(expected = "a budget needs a period and a rest")]
fn a_budget_without_a_period_is_refused_at_assembly() {
    Supervisor::new("root", OneForOne).budget(Budget { period: Duration::ZERO, ..Budget::default() });
}

#[test]
#[should_panic(expected = "a budget needs a period and a rest")]
fn a_budget_without_a_rest_is_refused_at_assembly() {
    Supervisor::new("root", OneForOne).budget(Budget { rest: Duration::ZERO, ..Budget::default() });
}

#[tokio::test(start_paused = true)]
async fn children_start_in_order_one_at_a_time_before_the_root_is_up() {
    let mut world = World::default();
    for (name, seconds) in [("a", 3), ("b", 2), ("c", 1)] {
        world.probe(name).start_takes(seconds * SECOND);
    }
    let branch = world.supervisor("branch", OneForOne, "b");
    let began = Instant::now();
    world.run(world.supervisor("root", OneForOne, "a").child(branch).child(world.spec("c"))).await;

    assert_eq!(began.elapsed(), 6 * SECOND);
    assert_eq!(world.listing("root"), "a running, branch running, c running");
    world.expect("a up, b up, c up").await;
}

#[tokio::test(start_paused = true)]
async fn a_failed_first_start_is_retried_and_holds_up_no_independent_sibling() {
    let mut world = World::default();
    world.probe("b").refuse_starts(1);
    world.run(world.supervisor("root", OneForOne, "a b c")).await;

    world.expect("a up, b refused, c up, b up").await;
    assert_eq!(world.failure("b"), "could not start: told to refuse");
}

#[tokio::test(start_paused = true)]
async fn a_failed_first_start_holds_back_the_children_that_depend_on_it() {
    let mut world = World::default();
    world.probe("b").refuse_starts(1);
    world.run(world.supervisor("root", RestForOne, "a b c").budget(budget(0))).await;

    assert_eq!(world.listing("root"), "a running, b degraded, c degraded");
    assert_eq!(world.expect("a up, b refused, b up, c up").await, REST);
}

#[tokio::test(start_paused = true)]
async fn a_temporary_child_keeps_its_one_start_when_an_earlier_sibling_fails_to_boot() {
    let mut world = World::default();
    world.probe("a").refuse_starts(1);
    let once = world.spec("once").restart(Restart::Temporary);
    world.run(world.supervisor("root", RestForOne, "a").child(once)).await;

    world.expect("a refused, a up, once up").await;
}

#[tokio::test(start_paused = true)]
async fn a_panic_while_starting_or_a_failed_first_wake_is_a_failed_start() {
    let mut world = World::default();
    let panics = |()| -> Result<Instance> { panic!("told to panic") };
    world.probe("b").on_wake(|_| anyhow::bail!("cannot wake"));
    let root = Supervisor::new("root", OneForOne)
        .budget(budget(0))
        .child(ChildSpec::from_parts("a", &Handle::default(), (), panics))
        .child(world.spec("b"));
    world.run(root).await;

    assert_eq!(world.listing("root"), "a degraded, b degraded");
    assert_eq!(world.failure("a"), "could not start: it panicked");
    assert!(world.failure("b").contains("cannot wake"), "{}", world.failure("b"));
}

#[tokio::test(start_paused = true)]
async fn a_transient_child_declines_to_run_by_exiting_in_its_first_wake() {
    let mut world = World::default();
    world.probe("a").on_wake(|cx| {
        cx.exit();
        Ok(())
    });
    world.run(Supervisor::new("root", OneForOne).child(world.spec("a").restart(Restart::Transient))).await;

    world.expect("a up, a down").await;
    world.expect_nothing().await;
    assert_eq!((world.view("a").state, world.view("a").last_failure), (ActorState::Stopped, None));
}
