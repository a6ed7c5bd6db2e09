//! The emergency stop.

use std::fs;

use maestro_fakes::telegram::{Fault, Method};
use maestro_fakes::world::{TEAMMATE, World};
use nix::sys::signal::Signal;

use crate::{Gate, OWNER, alerting, await_alert, await_note, heard, outcomes, sent_to, world};

on_both_engines! {
    each_way_of_halting_ends_the_running_turn_and_resuming_finishes_it,
}

fn each_way_of_halting_ends_the_running_turn_and_resuming_finishes_it(mut world: World) {
    let ways: [[fn(&World); 2]; 3] = [
        [|world| _ = world.text(&["emergency-stop"]), |world| _ = world.text(&["resume"])],
        [
            |world| fs::write(world.home.join(".emergency-stop"), "").unwrap(),
            |world| fs::remove_file(world.home.join(".emergency-stop")).unwrap(),
        ],
        [|world| _ = world.telegram.say(2, "/halt"), |world| _ = world.telegram.say(2, "/resume")],
    ];
    Gate::install(&mut world).set("jobs.max_attempts", 1).start();
    for (job, [halt, resume]) in (1..).zip(ways) {
        world.telegram.say(1, &Gate::message(&job.to_string()));
        Gate::await_arrival(&world, &job.to_string());
        halt(&world);
        world.until("the turn has ended", |world| outcomes(world, job) == ["suspended"]);
        assert_eq!(world.session_processes().len(), 0);
        assert!(!world.text(&["budget"]).contains("estimated"));
        Gate::open(&world);
        resume(&world);
        world.until_quiet();
        fs::remove_file(world.in_workspace("open")).unwrap();
    }
    assert_eq!(sent_to(&world, 1), ["1", "2", "3"]);
}

#[test]
fn a_halt_outlasts_a_restart_stores_what_arrives_and_sends_only_its_confirmation() {
    let mut world = world();
    world.telegram.intercept(|call| (call.method == Method::SendMessage).then_some(Fault::RetryAfter(1)));
    alerting(&mut world).start().telegram.say(1, "owed");
    world.until("a reply is owed", |world| world.text(&["outbox", "list"]).contains("owed"));
    world.text(&["emergency-stop"]);
    world.end(Signal::SIGTERM);
    world.telegram.heal();
    world.start().telegram.say(2, "kept");
    world.telegram.say(TEAMMATE, "/resume");
    await_note(&world, "DEFER 1: The emergency stop is on");
    await_alert(&world, "The emergency stop is on");
    assert_eq!(world.telegram.unconfirmed(), 0);
    assert_eq!(world.refusal(&["status", "--check"]).0, 3);
    assert_eq!(world.refusal(&["ask", "kept too"]), (1, "HALTED".into()));
    assert!(world.reply_to(1, "/status").contains("emergency stop"));
    assert_eq!(heard(&world, 0).iter().map(|(chat, _)| *chat).collect::<Vec<_>>(), [1, OWNER]);

    world.text(&["resume"]);
    world.until_quiet();
    assert_eq!(sent_to(&world, 1)[1..], ["owed"]);
    assert_eq!(sent_to(&world, 2), ["kept"]);
    assert_eq!(sent_to(&world, TEAMMATE), ["That command is not open to you here."]);
}
