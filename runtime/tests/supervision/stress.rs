//! Random faults across a three-level tree, on several threads. A seed fixes the faults, not the schedule.

use std::future::pending;
use std::time::Duration;

use anyhow::bail;
use maestro_protocols::tree::ActorState;
use maestro_runtime::clock::Backoff;
use maestro_runtime::supervision::Strategy::{OneForAll, OneForOne, Pool, RestForOne};
use maestro_runtime::supervision::{Budget, Children, Supervisor};

use crate::world::{World, in_time, until};

const MILLISECOND: Duration = Duration::from_millis(1);
const SUPERVISORS: [&str; 5] = ["root", "chain", "together", "apart", "pool"];
const DECLARED: [&str; 8] = ["a", "b", "c", "d", "e", "f", "g", "h"];
const MEMBERS: [&str; 2] = ["x", "y"];

fn tree(world: &World) -> (Supervisor, Children) {
    let backoff = Backoff { first: MILLISECOND, longest: 2 * MILLISECOND };
    let budget = Budget { intensity: 4, period: 50 * MILLISECOND, backoff, rest: 5 * MILLISECOND };
    let over = |name, strategy, probes| world.supervisor(name, strategy, probes).budget(budget);
    let pool = over("pool", Pool, "");
    let members = pool.children();
    let chain = over("chain", RestForOne, "b c").child(over("together", OneForAll, "d e f"));
    let apart = over("apart", OneForOne, "g h").child(pool);
    (over("root", OneForOne, "a").child(chain).child(apart), members)
}

fn inflict(world: &World, members: &Children, random: &mut fastrand::Rng) {
    let probe = world.probe(random.choice(DECLARED).unwrap());
    let member = random.choice(MEMBERS).unwrap();
    let anyone = random.choice([&SUPERVISORS[..], &DECLARED, &MEMBERS].concat()).unwrap();
    // Orders may be refused: their target is often down.
    match random.u8(..10) {
        0 | 1 => drop(world.tree().kill(anyone)),
        2 => drop(world.tree().restart(anyone)),
        3 => probe.crash(),
        4 => probe.exit(),
        5 => probe.refuse_starts(2),
        6 => probe.tell(|_, cx| {
            cx.run(async { bail!("told to fail") });
            Ok(())
        }),
        7 => probe.tell(|instance, cx| {
            let presence = instance.presence.clone();
            cx.run(async move {
                let _presence = presence;
                pending().await
            });
            Ok(())
        }),
        8 => drop(members.add(world.spec(member))),
        _ => drop(members.terminate(member)),
    }
}

async fn check(seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut world = World::default();
    world.probe("c").start_takes(MILLISECOND);
    world.probe("e").stop_takes(MILLISECOND);
    let (root, members) = tree(&world);
    world.boot(root).await;

    let mut pace = tokio::time::interval(MILLISECOND);
    for _ in 0..200 {
        (0..random.u8(..4)).for_each(|_| inflict(&world, &members, &mut random));
        pace.tick().await;
    }

    // An answer shows that the requests before it, crashes among them, have been taken.
    for name in DECLARED {
        world.probe(name).ask(|_, _| ()).await;
    }
    let _ = in_time(members.delete("nobody")).await;
    until(|| {
        let root = world.tree().view();
        root.flatten().iter().all(|view| view.state == ActorState::Running)
            && DECLARED.iter().all(|name| world.probe(name).is_present())
    })
    .await;
    assert!(world.view("a").restarts > 0, "seed {seed}");

    world.shut_down().await;
    for name in DECLARED.into_iter().chain(MEMBERS) {
        assert_eq!(world.probe(name).overlaps(), 0, "`{name}` with seed {seed}");
    }
    let root = world.tree().view();
    assert!(root.flatten().iter().all(|view| view.state == ActorState::Stopped), "seed {seed}: {root:#?}");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn random_faults_never_double_an_instance_and_leave_everything_running() {
    futures::future::join_all((0..8).map(check)).await;
}
