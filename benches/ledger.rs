//! The commands on work, as whole processes, on a small project and a very large one.

use fastrand::Rng;
use maestro_config::Home;
use maestro_control::Client;
use maestro_fakes::world::{Engine, World};
use maestro_protocols::caller::Place;
use maestro_protocols::work::WorkId;
use maestro_protocols::work::operations::{AddWork, FinishWork};

use crate::meter::{Samples, report, timed, usage};

const WORDS: &str =
    "add fix remove rename retry cache login export invoice search mobile timeout 登录 página parser report";
const WRITERS: usize = 16;

/// Of every ten items, about four are done, two wait for another, and two are refused by the breakdown gate.
fn fill(world: &World, items: usize) {
    let place =
        Place { directory: world.directory.clone(), session: "filler".into(), host: None, is_named: false };
    let (home, words) = (Home::at(&world.home).unwrap(), Vec::from_iter(WORDS.split(' ')));
    let write = |seed: usize| {
        let (mut client, mut random, mut open) =
            (Client::connect(&home).unwrap().at(&place), Rng::with_seed(seed as u64), None::<WorkId>);
        for _ in 0..items / WRITERS {
            let (title, lot) =
                ([(); 8].map(|()| words[random.usize(..words.len())]).join(" "), random.u8(..10));
            let add = AddWork {
                title: format!("{title} ticket{}", random.u32(..items as u32)),
                acceptance: None,
                to: None,
                profile: None,
                parent: None,
                kind: None,
                blocked_by: open.filter(|_| lot >= 8).into_iter().collect(),
                atomic_reason: (!(6..8).contains(&lot)).then(|| "one step".into()),
            };
            let id = client.call(&add).unwrap().data.id;
            let evidence = Some("the tests pass".into());
            match lot {
                0..4 => drop(
                    client
                        .call(&FinishWork {
                            id,
                            evidence,
                            claim: vec![],
                            proof: vec![],
                            candidate: None,
                            atomic_reason: None,
                        })
                        .unwrap(),
                ),
                _ => open = Some(id),
            }
        }
    };
    std::thread::scope(|scope| (0..WRITERS).for_each(|seed| drop(scope.spawn(move || write(seed)))));
}

pub fn commands() {
    for (items, target) in [(2_000, "10 ms"), (100_000, "20 ms")] {
        let mut world = crate::world(Engine::Rehearsal);
        world.enter_repository("shop");
        fill(world.start(), items);
        world.environment.push(("MAESTRO_SESSION_ID".into(), "bench".into()));
        world.text(&["search", "first"]);
        let lines = [
            "status",
            "work add something",
            "ready",
            "search ticket77",
            "search login",
            "search 登录 cache",
            "work list",
            "work show w77",
        ];
        for line in lines.into_iter().chain(["hook record --event UserPromptSubmit"]) {
            let samples = Samples::of(100, |_| timed(|| drop(world.text(&Vec::from_iter(line.split(' '))))));
            report(&format!("`maestro {line}`, {items} items"), samples, target);
        }
        report("  daemon RSS", format!("{:.1} MiB", usage(world.daemon_pid()).resident_mib), "");
        world.end(nix::sys::signal::Signal::SIGTERM);
        report(
            "  `maestro ready` with no daemon running",
            format!("{:.0?}", timed(|| drop(world.text(&["ready"])))),
            "",
        );
    }
}
