//! One objective with two Peers, a rework and a blocked note: undisturbed, and with a kill at every step.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::Command;

use maestro_fakes::world::{self, stdout_of};
use nix::sys::signal::Signal;

use super::*;
use crate::{bash, family, sent_to};

on_both_engines! {
    a_team_asked_for_in_chat_takes_its_objective_to_done,
    the_supervisor_is_killed_at_each_step,
    the_lead_is_killed_at_each_step,
    one_peer_is_killed_at_each_step,
    the_other_peer_is_killed_at_each_step,
    the_daemon_is_killed_at_each_step,
}

/// Writes the scripts. Around each step the seat runs the test command, which stops the first time if the
/// returned directory has a folder for that seat.
fn prepare(world: &mut World) -> PathBuf {
    let (shop, stops) = (world.enter_repository("shop"), world.scratch.path().join("stops"));
    let check = format!(
        r#"seat=${{MAESTRO_SESSION#*#}}; mkdir "{}/${{seat%-*}}/$1" 2>/dev/null && sleep 600; true"#,
        stops.display()
    );
    fs::write(shop.join("check"), check).unwrap();
    fs::create_dir(shop.join(".maestro")).unwrap();
    fs::write(shop.join(".maestro/config"), r#"{"test": "sh check"}"#).unwrap();
    world.git(&["add", "."]);
    world.git(&["commit", "-m", "Add a check"]);
    world.set("jobs.max_attempts", 20);

    let mut count = 0;
    let mut steps = |steps: &[String]| {
        let mut stop = || {
            count += 1;
            bash(&format!("sh check {count}"))
        };
        [stop()].into_iter().chain(steps.iter().flat_map(|step| [step.clone(), stop()])).collect::<Vec<_>>()
    };
    let decide = tool("decide", json!({ "choice": "blue", "why": "it is calm", "work": "w3" }));
    let lead: [(_, &[_]); 5] = [
        ("w1 OPEN", &steps(&[take("w1"), add("Write a", "a"), add("Write b", "b")])),
        ("returned: draft", &steps(&[note("w2", "finish it", "rework")])),
        ("blocked: which", &steps(&[decide])),
        // Whichever comes first cannot return the whole yet.
        ("returned: final", &steps(&[accept("w2"), hand_in("w1", "both are in")])),
        ("returned: blue", &steps(&[accept("w3"), hand_in("w1", "both are in")])),
    ];
    profile(world, "lead", "", &lead);
    let mut attempt = |content| steps(&[take("w2"), commit("a", content), hand_in("w2", content)]);
    profile(world, "peer-a", "", &[("assigned", &attempt("draft")), ("rework", &attempt("final"))]);
    let (ask, go_on) = (
        steps(&[take("w3"), note("w3", "which colour?", "blocked")]),
        steps(&[commit("b", "blue"), hand_in("w3", "blue")]),
    );
    profile(world, "peer-b", "", &[("assigned", &ask), ("decided", &go_on)]);
    let close = steps(&[bash("git switch --detach maestro/shop.1/w1"), accept("w1")]);
    let close = [close, vec![tool("team_stop", json!({ "reason": "The shop is built." }))]].concat();
    profile(world, "team-supervisor", "permission: plan", &[("returned", &close)]);
    stops
}

fn assert_done(world: &World) {
    until_stopped(world);
    assert_eq!(
        history(world, "w1"),
        ["lead take", "lead return both are in", "supervisor acceptance accepted"]
    );
    assert_eq!(
        history(world, "w2"),
        [
            "peer-a take",
            "peer-a return draft",
            "lead note rework finish it",
            "peer-a take",
            "peer-a return final",
            "lead acceptance accepted"
        ]
    );
    assert_eq!(
        history(world, "w3"),
        [
            "peer-b take",
            "peer-b note blocked which colour?",
            "lead decision d1: blue\nWhy: it is calm",
            "peer-b return blue",
            "lead acceptance accepted"
        ]
    );
    assert_eq!(
        (&team(world)["tally"]["done"], world.data(&["decision", "list"]).as_array().unwrap().len()),
        (&json!(3), 1)
    );

    let commits: BTreeSet<_> =
        world.git(&["log", "--no-merges", "--format=%s"]).lines().map(String::from).collect();
    assert_eq!(Vec::from_iter(commits), ["Add a check", "Begin", "a: draft", "a: final", "b: blue"]);
    assert_eq!(
        ["a", "b"].map(|file| fs::read_to_string(world.directory.join(file)).unwrap()),
        ["final", "blue"]
    );
    assert_eq!(
        (world.git(&["branch"]), world.git(&["worktree", "list"]).lines().count()),
        ("* main".into(), 1)
    );
}

fn a_team_asked_for_in_chat_takes_its_objective_to_done(mut world: World) {
    prepare(&mut world);
    let request = tool("team_start", json!({ "project": world.directory, "objective": "Build the shop" }));
    world.start().telegram.say(1, &request);
    assert_done(&world);
    world.until_quiet();
    let [started, met, closed] = &sent_to(&world, 1)[..] else { panic!("{:?}", sent_to(&world, 1)) };
    assert!(
        started.contains("Team shop.1 has started")
            && met.contains("both are in")
            && closed.contains("The shop is built.")
    );
    assert!(world.text(&["budget"]).contains("team:shop.1"));
    assert!(world.text(&["search", "which", "colour"]).starts_with("note w3"));
}

fn with_a_kill_at_each_step(mut world: World, seats: &[&str], kills: usize, kill: fn(&mut World, &str)) {
    let stops = prepare(&mut world);
    seats.iter().for_each(|seat| fs::create_dir_all(stops.join(seat)).unwrap());
    start(world.start());
    let mut passed = BTreeSet::new();
    loop {
        let mut reached = None;
        world.until("a seat has reached its next step", |world| {
            let listing = stdout_of(
                Command::new("find").args([".", "-mindepth", "2"]).current_dir(&stops).output().unwrap(),
            );
            reached = listing.lines().map(String::from).find(|stop| !passed.contains(stop));
            reached.is_some() || team(world)["phase"] != "running"
        });
        let Some(stop) = reached else { break };
        kill(&mut world, stop.split('/').nth(1).unwrap());
        passed.insert(stop);
    }
    // The team may stop before a seat has come to the end of its last turn.
    assert!(passed.len() + seats.len() >= kills, "{passed:?}");
    assert_done(&world);
    assert_eq!(family(&world), BTreeSet::new());
}

fn kill_seat(world: &mut World, seat: &str) {
    let is_it = |actor: &Value| actor["name"].as_str().unwrap().starts_with(&format!("team:shop.1#{seat}"));
    let process = world.actors().into_iter().find(is_it).and_then(|actor| actor["process"].as_u64());
    process.into_iter().for_each(|pid| world::send(pid as u32, Signal::SIGKILL));
}

fn the_supervisor_is_killed_at_each_step(world: World) {
    with_a_kill_at_each_step(world, &["supervisor"], 3, kill_seat);
}

fn the_lead_is_killed_at_each_step(world: World) {
    with_a_kill_at_each_step(world, &["lead"], 14, kill_seat);
}

fn one_peer_is_killed_at_each_step(world: World) {
    with_a_kill_at_each_step(world, &["peer-a"], 8, kill_seat);
}

fn the_other_peer_is_killed_at_each_step(world: World) {
    with_a_kill_at_each_step(world, &["peer-b"], 6, kill_seat);
}

fn the_daemon_is_killed_at_each_step(world: World) {
    with_a_kill_at_each_step(world, &["supervisor", "lead", "peer-a", "peer-b"], 31, |world, _| {
        world.end(Signal::SIGKILL);
        world.start();
    });
}

#[test]
fn a_team_needs_no_daemon_started_by_hand_and_can_be_watched() {
    let mut world = crate::world();
    prepare(&mut world);
    start(&world);
    let watched = world.text(&["team", "watch"]);
    assert!(watched.contains("The shop is built.") && watched.contains("3 DONE"), "{watched}");
    assert_done(&world);
}
