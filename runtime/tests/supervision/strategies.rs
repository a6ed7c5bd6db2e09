//! Which siblings restart with a child.

use maestro_runtime::supervision::Restart;
use maestro_runtime::supervision::Strategy::{OneForAll, OneForOne, RestForOne};

use crate::world::{World, budget};

#[tokio::test(start_paused = true)]
async fn one_for_one_replaces_only_the_child_that_failed() {
    let world = World::with(OneForOne, budget(5), "a b c").await;
    world.probe("b").crash();
    world.expect("b down, b up").await;
    world.expect_nothing().await;
}

#[tokio::test(start_paused = true)]
async fn one_for_all_stops_the_others_last_first_and_starts_all_in_order() {
    let world = World::with(OneForAll, budget(5), "a b c d").await;
    world.probe("b").crash();
    world.expect("b down, d asked, d down, c asked, c down, a asked, a down").await;
    world.expect("a up, b up, c up, d up").await;
    world.expect_nothing().await;
}

#[tokio::test(start_paused = true)]
async fn rest_for_one_restarts_the_later_children_and_spares_the_earlier() {
    let world = World::with(RestForOne, budget(5), "a b c d").await;
    world.probe("b").crash();
    world.expect("b down, d asked, d down, c asked, c down, b up, c up, d up").await;
    world.expect_nothing().await;
}

#[tokio::test(start_paused = true)]
async fn a_group_restart_revives_the_stopped_children_in_its_range() {
    let mut world = World::default();
    let finishes = world.spec("d").restart(Restart::Transient);
    world.boot(world.supervisor("root", RestForOne, "a b c").child(finishes)).await;
    world.probe("d").exit();
    world.expect("d down").await;
    world.children().terminate("a").await.unwrap();
    world.children().terminate("c").await.unwrap();
    world.forget();

    world.probe("b").crash();
    world.expect("b down, b up, c up, d up").await;
    assert_eq!(world.listing("root"), "a stopped, b running, c running, d running");
}
