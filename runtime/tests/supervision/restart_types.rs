//! Which exits earn a restart.

use maestro_runtime::supervision::Restart::{Permanent, Temporary, Transient};
use maestro_runtime::supervision::Strategy::{OneForAll, OneForOne};
use maestro_runtime::supervision::{Restart, Supervisor};

use crate::world::{REST, SECOND, World, budget};

#[derive(Clone, Copy)]
enum Exit {
    Clean,
    Error,
    Panic,
    Kill,
}

const ABNORMAL: [Exit; 3] = [Exit::Error, Exit::Panic, Exit::Kill];

async fn check(restart: Restart, exit: Exit, log: &str, listing: &str) -> World {
    let mut world = World::default();
    world.boot(Supervisor::new("root", OneForOne).child(world.spec("a").restart(restart))).await;
    match exit {
        Exit::Clean => world.probe("a").exit(),
        Exit::Error => world.probe("a").crash(),
        Exit::Panic => world.probe("a").tell(|_, _| panic!("told to panic")),
        Exit::Kill => drop(world.tree().kill("a").unwrap()),
    }
    world.expect(log).await;
    world.expect_nothing().await;
    assert_eq!(world.listing("root"), listing);
    world
}

#[tokio::test(start_paused = true)]
async fn a_permanent_child_returns_after_every_exit() {
    for exit in ABNORMAL.into_iter().chain([Exit::Clean]) {
        check(Permanent, exit, "a down, a up", "a running").await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_transient_child_returns_only_after_an_abnormal_exit() {
    for exit in ABNORMAL {
        check(Transient, exit, "a down, a up", "a running").await;
    }
    check(Transient, Exit::Clean, "a down", "a stopped").await;
}

#[tokio::test(start_paused = true)]
async fn a_temporary_child_never_returns_and_frees_its_name() {
    for exit in ABNORMAL.into_iter().chain([Exit::Clean]) {
        let world = check(Temporary, exit, "a down", "").await;
        assert_eq!(world.children().add(world.spec("a")).await, Ok(()));
    }
}

#[tokio::test(start_paused = true)]
async fn a_temporary_child_stopped_by_a_group_restart_is_dropped() {
    let mut world = World::default();
    let root = Supervisor::new("root", OneForAll).child(world.spec("once").restart(Temporary));
    world.boot(root.child(world.spec("a"))).await;

    world.probe("a").crash();
    world.expect("a down, once asked, once down, a up").await;
    world.expect_nothing().await;
    assert_eq!(world.listing("root"), "a running");
}

#[tokio::test(start_paused = true)]
async fn an_exit_without_a_restart_spares_the_siblings_and_the_budget() {
    let mut world = World::default();
    let root = world.supervisor("root", OneForAll, "a").budget(budget(1));
    world
        .boot(root.child(world.spec("b").restart(Transient)).child(world.spec("c").restart(Temporary)))
        .await;

    world.probe("b").exit();
    world.probe("c").crash();
    world.expect_unordered("b down, c down").await;
    world.expect_nothing_for(SECOND).await;

    world.probe("a").crash();
    assert!(world.expect("a down, a up, b up").await < REST);
}

#[tokio::test(start_paused = true)]
async fn the_exit_of_an_instance_that_is_already_being_replaced_is_ignored() {
    let world = World::with(OneForAll, budget(1), "a b").await;

    world.probe("a").crash();
    world.probe("b").crash();
    assert!(world.expect("a down, b down, a up, b up").await < REST);
    world.expect_nothing().await;
}
