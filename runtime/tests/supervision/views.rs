//! What a `Tree` shows, and how it finds an actor by name.

use maestro_protocols::tree::ActorState;
use maestro_protocols::{Code, Problem};
use maestro_runtime::supervision::Strategy::{OneForOne, RestForOne};

use crate::world::{World, budget, in_time};

/// `root` holds `left` and `right`, which each have a child called `twin`. `right` also has a `root`.
async fn twins() -> World {
    let mut world = World::default();
    let left = world.supervisor("left", RestForOne, "twin session/7").budget(budget(0));
    let right = world.supervisor("right", OneForOne, "").child(World::default().spec("twin"));
    let right = right.child(World::default().spec("root"));
    world.boot(world.supervisor("root", OneForOne, "").budget(budget(0)).child(left).child(right)).await;
    world
}

#[tokio::test(start_paused = true)]
async fn the_view_gives_every_actors_path_strategy_and_state() {
    let root = twins().await.tree().view();
    let seen: Vec<_> = root.flatten().into_iter().map(|view| (view.path.as_str(), view.strategy)).collect();
    let expected = [
        ("root", Some(OneForOne)),
        ("root/left", Some(RestForOne)),
        ("root/left/twin", None),
        ("root/left/session/7", None),
        ("root/right", Some(OneForOne)),
        ("root/right/twin", None),
        ("root/right/root", None),
    ];
    assert_eq!(seen, expected);
    assert!(root.flatten().iter().all(|view| view.state == ActorState::Running && view.started_at.is_some()));
}

#[tokio::test(start_paused = true)]
async fn the_view_counts_restarts_and_keeps_the_last_failure() {
    let world = World::with(OneForOne, budget(5), "a").await;
    assert_eq!((world.view("a").restarts, world.view("a").last_failure), (0, None));
    let ends: [(fn(&World), _); 4] = [
        (|world| world.probe("a").crash(), "told to crash"),
        (|world| world.probe("a").tell(|_, _| panic!("told to panic")), "told to panic"),
        (|world| world.probe("a").exit(), "exited"),
        (|world| drop(world.tree().kill("a")), "killed"),
    ];
    for (restarts, (end, reason)) in (1..).zip(ends) {
        end(&world);
        world.expect("a down, a up").await;
        assert_eq!((world.view("a").restarts, world.failure("a").as_str()), (restarts, reason));
    }
}

#[tokio::test(start_paused = true)]
async fn what_an_actor_reports_is_shown_until_it_is_withdrawn_or_the_instance_ends() {
    let world = World::with(OneForOne, budget(5), "a").await;
    let problem = Problem::new(Code::ChannelUnavailable, "The token is refused", "Set a new one");
    let reporter = world.probe("a").ask(|_, cx| cx.report()).await;
    let shown = || (world.view("a").activity, world.view("a").problems.pop());

    reporter.activity("polling");
    reporter.problem(Some(problem.clone()));
    assert_eq!(shown(), (Some("polling".into()), Some(problem.clone())));
    reporter.problem(None);
    assert_eq!(shown(), (Some("polling".into()), None));

    reporter.problem(Some(problem));
    world.probe("a").crash();
    world.expect("a down, a up").await;
    assert_eq!(shown(), (None, None));
}

#[tokio::test(start_paused = true)]
async fn an_actor_is_found_by_any_ending_of_its_path_that_is_its_alone() {
    let world = twins().await;
    let cases = [
        ("7", "root/left/session/7"),
        ("session/7", "root/left/session/7"),
        ("left/twin", "root/left/twin"),
        ("/root/right/twin/", "root/right/twin"),
        ("right/root", "root/right/root"),
        ("root", "root"),
    ];
    for (name, expected) in cases {
        let (path, restarted) = world.tree().restart(name).unwrap();
        assert_eq!((path.as_str(), in_time(restarted).await), (expected, Ok(())));
    }
    assert_eq!(world.tree().kill("left").unwrap(), "root/left");
}

#[tokio::test(start_paused = true)]
async fn an_unknown_or_shared_name_is_refused() {
    let world = twins().await;
    for name in ["nobody", "eft", "", "keeper"] {
        assert_eq!(world.tree().kill(name).unwrap_err().code, Code::NotFound, "{name}");
    }
    let shared = world.tree().restart("twin").err().unwrap();
    assert_eq!(shared.code, Code::Usage);
    assert!(shared.remedy.contains("root/left/twin") && shared.remedy.contains("root/right/twin"));
    world.expect_nothing().await;
}

#[tokio::test(start_paused = true)]
async fn a_degraded_actor_cannot_be_killed_but_can_be_restarted() {
    let world = World::with(OneForOne, budget(0), "a").await;
    world.probe("a").refuse_starts(1);
    world.probe("a").crash();
    world.until("a", ActorState::Degraded).await;
    assert_eq!(world.tree().kill("a").unwrap_err().code, Code::WrongState);

    assert_eq!(world.tree().restart("a").unwrap().1.await.unwrap_err().code, Code::Degraded);
    assert_eq!(world.tree().restart("a").unwrap().1.await, Ok(()));
    assert_eq!(world.listing("root"), "a running");
}

#[tokio::test(start_paused = true)]
async fn the_children_of_a_supervisor_that_is_down_show_as_stopped() {
    let world = twins().await;
    world.probe("twin").crash();
    world.until("session/7", ActorState::Degraded).await;
    world.tree().kill("left").unwrap();
    world.until("left", ActorState::Degraded).await;
    assert_eq!(world.listing("left"), "twin stopped, session/7 stopped");
}

#[tokio::test(start_paused = true)]
async fn a_restart_that_no_supervisor_could_carry_out_is_refused() {
    let mut world = twins().await;
    world.children().terminate("left").await.unwrap();
    assert_eq!(world.tree().restart("session/7").err().map(|problem| problem.code), Some(Code::WrongState));
    world.shut_down().await;
    assert_eq!(world.tree().restart("left").err().map(|problem| problem.code), Some(Code::WrongState));
}
