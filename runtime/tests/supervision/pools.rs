//! Supervisors whose members come and go.

use std::sync::Arc;

use maestro_runtime::supervision::Strategy::Pool;
use maestro_runtime::supervision::{Actor, ChildError, ChildSpec, Context, Handle, Restart};
use tokio::time::Instant;

use crate::world::{PATIENCE, SECOND, World, budget, until};

async fn pool_of(members: &str, restart: Restart) -> World {
    let world = World::with(Pool, budget(5), "").await;
    assert_eq!(world.listing("root"), "");
    for name in members.split(' ') {
        world.children().add(world.spec(name).restart(restart)).await.unwrap();
    }
    world.forget();
    world
}

#[tokio::test(start_paused = true)]
async fn members_are_addressed_by_name_and_leave_once_stopped() {
    let world = pool_of("a b c", Restart::Transient).await;
    assert_eq!(world.children().delete("a").await, Err(ChildError::Running));
    world.children().terminate("a").await.unwrap();
    world.children().restart("c").await.unwrap();
    world.probe("b").exit();

    world.expect("a asked, a down, c asked, c down, c up, b down").await;
    world.expect_nothing().await;
    assert_eq!(world.listing("root"), "c running");
    assert_eq!(world.children().restart("a").await, Err(ChildError::NotFound));
}

#[tokio::test(start_paused = true)]
async fn a_member_restarts_alone_from_the_spec_it_was_added_with() {
    let world = pool_of("a b c", Restart::Permanent).await;
    world.probe("b").crash();
    world.expect("b down, b up").await;
    world.expect_nothing().await;
}

#[tokio::test(start_paused = true)]
async fn what_a_member_was_made_from_is_released_when_it_leaves() {
    struct Once;
    impl Actor for Once {
        type Request = ();
        type Event = ();

        fn wake(&mut self, cx: &mut Context<Self>) -> anyhow::Result<()> {
            cx.exit();
            Ok(())
        }
    }
    let world = World::with(Pool, budget(5), "").await;
    let parts = Arc::new(());
    let member = ChildSpec::from_parts("a", &Handle::default(), parts.clone(), |_| Ok(Once));
    world.children().add(member.restart(Restart::Temporary)).await.unwrap();

    until(|| world.listing("root").is_empty()).await;
    assert_eq!(Arc::strong_count(&parts), 1);
}

#[tokio::test(start_paused = true)]
async fn members_are_asked_to_stop_together_and_stragglers_are_killed_together() {
    let mut world = pool_of("a b c", Restart::Permanent).await;
    world.probe("a").stop_takes(PATIENCE);
    world.probe("b").stop_takes(SECOND);
    world.probe("c").stop_takes(PATIENCE);

    let began = Instant::now();
    world.shut_down().await;
    assert_eq!(began.elapsed(), 5 * SECOND);
    world.expect_unordered("a asked, b asked, c asked").await;
    world.expect("b down").await;
    world.expect_unordered("a down, c down").await;
}
