//! A team that cannot go on says so, once, where its owner is.

use nix::sys::signal::Signal;

use super::*;
use crate::{OWNER, alerting, await_alert, await_note, bash, sent_to, world};

on_both_engines! {
    a_command_that_is_not_approved_becomes_a_blocked_note,
}

#[test]
fn silence_is_nudged_once_and_raised_to_the_hub_and_idle_seats_cost_nothing() {
    let mut world = world();
    world.enter_repository("shop");
    lead_begins(&world, &[take("w1")]);
    profile(&world, "team-supervisor", "", &[("decided", &[note("w1", "carry on", "")])]);
    start(alerting(&mut world).start());
    await_alert(&world, "Team shop.1 is blocked on w1");
    let flags: Vec<_> = history(&world, "w1")
        .iter()
        .map(|entry| entry.split(' ').take(5).collect::<Vec<_>>().join(" "))
        .collect();
    assert_eq!(
        flags,
        [
            "lead take",
            "runtime note stall:silence The lead",
            "runtime note blocked The lead",
            "runtime note stall:silence The supervisor",
            "runtime note blocked The supervisor"
        ]
    );
    world.until("no seat has a process", |world| world.session_processes().is_empty());
    assert!(world.text(&["brief"]).starts_with("shop: TEAM_BLOCKED"));

    world.end(Signal::SIGTERM);
    world.start().until_quiet();
    assert_eq!(
        (world.data(&["job", "list"]).as_array().unwrap().len(), sent_to(&world, OWNER).len()),
        (4, 1)
    );
    world.telegram.say(OWNER, &tool("decide", json!({ "choice": "go", "why": "it is fine", "work": "w1" })));
    world.until("the answer has come down", |world| team(world)["seats"][1]["turns"].as_u64() > Some(2));
}

fn a_command_that_is_not_approved_becomes_a_blocked_note(mut world: World) {
    let shop = world.enter_repository("shop");
    let outside = shop.join("planted");
    let tries =
        [bash("git push"), bash("touch here"), write(outside.to_str().unwrap(), "x"), write(".git", "x")];
    lead_begins(&world, &[take("w1"), tries.concat()]);
    profile(
        &world,
        "team-supervisor",
        "permission: plan",
        &[("blocked", &[write("mine", "x"), note("w1", "ask", "blocked")])],
    );
    start(world.start());
    until_idle(&world);
    let history = history(&world, "w1");
    assert_eq!(
        history[1],
        "runtime note stall:dialog The lead was refused Bash `git push`, which needs a person's approval"
    );
    assert!(
        history[2]
            .starts_with("runtime note blocked The lead has stalled: it needs approval for Bash `git push`"),
        "{history:?}"
    );
    let worktrees = world.home.join("worktrees/shop.1");
    assert!(
        ![outside, worktrees.join("lead/here"), worktrees.join("supervisor/mine")]
            .iter()
            .any(|file| file.exists())
    );
    assert!(fs::read_to_string(worktrees.join("lead/.git")).unwrap().starts_with("gitdir"));
}

#[test]
fn a_seat_whose_turns_keep_dying_is_raised_with_the_cause() {
    let mut world = world();
    world.enter_repository("shop");
    profile(&world, "lead", "", &[("w1", &["[[crash]]".into()])]);
    start(world.set("jobs.max_attempts", 2));
    until_idle(&world);
    assert!(
        history(&world, "w1")[1]
            .contains("its turn failed. I gave up on this message: every attempt at it failed")
    );
}

#[test]
fn a_team_stops_spending_at_its_budget_until_it_is_given_more() {
    let mut world = world();
    world.enter_repository("shop");
    lead_begins(&world, &["[[usage 0 50000]]".into(), take("w1"), note("w1", "resumed", "blocked")]);
    alerting(&mut world).start().text(&["team", "start", ".", "x", "--budget", "0.5"]);
    await_alert(&world, "Team shop.1 has spent its $0.50");
    await_note(&world, "DEFER 1: Team shop.1 has spent its $0.50");
    assert!(!history(&world, "w1").concat().contains("resumed"));
    assert!(world.text(&["brief"]).contains("maestro team budget shop USD"));
    assert_eq!(world.refusal(&["team", "start", ".", "x", "--budget", "9"]).1, "INVALID_STATE");
    assert_eq!(world.reply_to(1, "others flow"), "others flow");

    world.set("governor.daily_budget_usd", 1000).text(&["reload"]);
    world.text(&["team", "budget", "shop", "10"]);
    world.until("the Lead has gone on", |world| {
        history(world, "w1").contains(&"lead note blocked resumed".into())
    });
}

#[test]
fn a_new_session_is_briefed_and_a_resumed_one_is_told_what_took_effect() {
    let mut world = world();
    world.enter_repository("shop");
    lead_begins(
        &world,
        &[
            take("w1"),
            "[[crash x1]]".into(),
            note("w1", "same", ""),
            note("w1", "same", ""),
            note("w1", "enough", "blocked"),
        ],
    );
    world.text(&["team", "start", ".", "First line\nThe detail"]);
    until_idle(&world);
    assert_eq!(
        history(&world, "w1")[..4],
        ["lead take", "lead note same", "lead note same", "lead note blocked enough"]
    );
    let told = told(&world);
    assert!(
        told.contains("The detail") && told.contains(r"does nothing more:\nwork.take: w1 ACTIVE"),
        "{told}"
    );
}

fn told(world: &World) -> String {
    let transcripts = world.transcripts().join("rehearsal").read_dir().unwrap();
    transcripts.map(|file| fs::read_to_string(file.unwrap().path()).unwrap()).collect()
}

#[test]
fn a_team_asked_for_at_the_terminal_runs_on_demand_and_the_agent_knows_its_question() {
    let mut world = world();
    let shop = world.enter_repository("shop");
    lead_begins(&world, &[take("w1"), note("w1", "help", "blocked")]);
    profile(&world, "team-supervisor", "", &[("blocked", &[note("w1", "Which colour?", "blocked")])]);
    world.text(&["ask", &tool("team_start", json!({ "project": shop, "objective": "Paint it" }))]);
    until_idle(&world);
    world.text(&["ask", "blue"]);
    assert!(told(&world).contains(r#"no instruction to you: \"Which colour?"#));
}
