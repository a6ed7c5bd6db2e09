//! Adding, terminating, restarting and deleting children.

use maestro_runtime::supervision::ChildError::{AlreadyPresent, NotFound, Running, StartFailed};
use maestro_runtime::supervision::Restart;
use maestro_runtime::supervision::Strategy::{OneForAll, OneForOne, RestForOne};

use crate::world::{REST, SECOND, World, budget};

#[tokio::test(start_paused = true)]
async fn an_added_child_goes_last() {
    let world = World::with(RestForOne, budget(5), "a b").await;
    world.children().add(world.spec("c")).await.unwrap();
    world.probe("b").crash();
    world.expect("c up, b down, c asked, c down, b up, c up").await;
}

#[tokio::test(start_paused = true)]
async fn a_taken_name_is_refused_with_the_state_of_its_holder() {
    let world = World::with(OneForOne, budget(5), "a").await;
    assert_eq!(world.children().add(world.spec("a")).await, Err(Running));
    world.children().terminate("a").await.unwrap();
    assert_eq!(world.children().add(world.spec("a")).await, Err(AlreadyPresent));
}

#[tokio::test(start_paused = true)]
async fn an_added_child_that_fails_to_start_is_reported_and_not_kept() {
    let world = World::with(OneForAll, budget(5), "a").await;
    world.probe("b").refuse_starts(1);
    let added = world.children().add(world.spec("b")).await;

    assert_eq!(added, Err(StartFailed("could not start: told to refuse".into())));
    assert_eq!(world.listing("root"), "a running");
    world.expect("b refused").await;
    world.expect_nothing().await;
}

#[tokio::test(start_paused = true)]
async fn a_failed_manual_restart_is_reported_and_retried() {
    let world = World::with(OneForOne, budget(5), "a").await;
    world.probe("a").refuse_starts(1);
    let restarted = world.children().restart("a").await;

    assert_eq!(restarted, Err(StartFailed("could not start: told to refuse".into())));
    world.expect("a asked, a down, a refused, a up").await;
}

#[tokio::test(start_paused = true)]
async fn a_manual_restart_is_not_blamed_for_an_independent_sibling() {
    let world = World::with(OneForOne, budget(0), "a b").await;
    world.probe("a").stop_takes(4 * SECOND);
    world.probe("b").refuse_starts(1);
    world.probe("b").crash();
    world.expect("b down").await;
    // `b` falls due while `a` is stopping.
    world.expect_nothing_for(REST - SECOND).await;

    assert_eq!(world.children().restart("a").await, Ok(()));
    world.expect("a asked, a down, a up, b refused").await;
}

#[tokio::test(start_paused = true)]
async fn terminate_restarts_nothing_keeps_the_spec_and_can_be_repeated() {
    let mut world = World::default();
    let once = world.spec("once").restart(Restart::Temporary);
    world.boot(world.supervisor("root", OneForAll, "a b").child(once)).await;

    for name in ["a", "a", "once"] {
        assert_eq!(world.children().terminate(name).await, Ok(()));
    }
    world.expect("a asked, a down, once asked, once down").await;
    world.expect_nothing().await;
    assert_eq!(world.listing("root"), "a stopped, b running");
}

#[tokio::test(start_paused = true)]
async fn restart_takes_a_running_or_stopped_child_with_its_group() {
    let world = World::with(RestForOne, budget(5), "a b c").await;
    world.children().restart("b").await.unwrap();
    world.expect("c asked, c down, b asked, b down, b up, c up").await;

    world.children().terminate("b").await.unwrap();
    world.children().restart("b").await.unwrap();
    world.expect("b asked, b down, c asked, c down, b up, c up").await;
}

#[tokio::test(start_paused = true)]
async fn restart_keeps_the_temporary_child_it_names_and_drops_the_others() {
    let world = World::with(OneForAll, budget(5), "").await;
    for name in ["a", "b"] {
        world.children().add(world.spec(name).restart(Restart::Temporary)).await.unwrap();
    }
    world.children().restart("b").await.unwrap();
    assert_eq!(world.listing("root"), "b running");
}

#[tokio::test(start_paused = true)]
async fn delete_needs_a_stopped_child_and_every_order_a_known_one() {
    let world = World::with(OneForOne, budget(5), "a").await;
    let children = world.children();
    assert_eq!(children.delete("a").await, Err(Running));
    children.terminate("a").await.unwrap();
    assert_eq!(children.delete("a").await, Ok(()));

    for order in [children.terminate("a"), children.restart("a"), children.delete("a")] {
        assert_eq!(order.await, Err(NotFound));
    }
}

#[tokio::test(start_paused = true)]
async fn a_spec_is_changed_by_terminate_delete_and_add_in_the_order_sent() {
    let world = World::with(OneForOne, budget(5), "a b").await;
    let children = world.children();
    let changed = world.spec("a").restart(Restart::Transient);
    let orders = [children.terminate("a"), children.delete("a"), children.add(changed)];
    for order in orders.into_iter().rev() {
        order.await.unwrap();
    }

    world.probe("a").exit();
    world.expect("a asked, a down, a up, a down").await;
    world.expect_nothing().await;
    assert_eq!(world.listing("root"), "b running, a stopped");
}
