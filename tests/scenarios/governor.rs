//! Admission under a flood, a short machine and a model that is down.

use maestro_fakes::world::{Engine, OUTSIDER, TEAMMATE, World};

use crate::{Gate, await_note, outcomes, problems, sent_to, world, world_with};

on_both_engines! {
    tries_during_an_outage_leave_one_copy_of_the_message_in_the_session,
}

#[test]
fn the_last_slot_is_the_principals() {
    let mut world = world();
    world.set("governor.max_sessions", 2).start().telegram.say(TEAMMATE, "[[hang]]");
    world.until("it runs", |world| world.data(&["status"])["work"]["running"] == 1);
    world.telegram.say(OUTSIDER, "waits");
    await_note(&world, "QUEUE 1: the last slot is kept for the principal");
    assert_eq!(world.reply_to(1, "answered"), "answered");
}

#[test]
fn a_short_machine_defers_at_no_cost_in_attempts_and_closes_idle_sessions() {
    let mut world = world();
    world.set("jobs.max_attempts", 1).start().reply_to(1, "warm");
    world.set("governor.min_free_memory_mb", u32::MAX).text(&["reload"]);
    world.telegram.say(TEAMMATE, "deferred");
    await_note(&world, "DEFER 1: The machine is short of memory");
    world.until("the idle session has made room", |world| world.session_processes().is_empty());
    assert_eq!(world.reply_to(2, "the principal gets through"), "the principal gets through");

    world.set("governor.min_free_memory_mb", 0).until_quiet();
    assert_eq!(sent_to(&world, TEAMMATE), ["deferred"]);
    assert_eq!(outcomes(&world, 2), ["answered"]);
}

#[test]
fn a_job_that_kills_every_session_dies_while_other_work_flows() {
    let mut world = world();
    Gate::install(&mut world).start().telegram.say(1, "[[crash]]");
    world.telegram.say(2, "[[status 500]]");
    world.until("both are dead", |world| {
        let answered = sent_to(world, 3).len();
        world.telegram.say(3, "flows");
        world.until("it is answered", |world| sent_to(world, 3).len() > answered);
        world.data(&["status"])["work"]["dead_jobs"] == 2
    });
    world.until_quiet();
    assert!(sent_to(&world, 3).contains(&"flows".into()));
    assert!(world.reply_to(4, "/jobs").contains("1 dead: Person 1: [[crash]]"));
    assert_eq!(world.reply_to(4, "/retry 1"), "Job 1 is queued.");
}

fn tries_during_an_outage_leave_one_copy_of_the_message_in_the_session(mut world: World) {
    world.start().reply_to(1, "warm");
    world.telegram.say(1, "[[status 429 x6]] [[say unique]]");
    world.until_quiet();
    assert_eq!(outcomes(&world, 2), ["unavailable", "unavailable", "answered"]);
    assert_eq!(world.reply_to(1, "[[recall]]").matches("unique").count(), 1);
}

#[test]
#[ignore = "needs the Claude Code CLI"]
fn claude_is_probed_by_one_job_at_a_time_while_the_api_is_down() {
    let mut world = world_with(Engine::Claude);
    world.model.fail_with(Some(529));
    world.start().telegram.say(1, "first");
    world.until("the breaker is open", |world| problems(world).concat().contains("overloaded"));
    (2..=9).for_each(|chat| _ = world.telegram.say(chat, "later"));
    // Everyone is told, long before everyone could have tried.
    world.telegram.wait_sent(9);
    let jobs = world.data(&["job", "list"]);
    let tried = jobs.as_array().unwrap().iter().filter(|job| job["attempts"] != 0).count();
    assert!(tried <= 5, "{jobs}");

    world.model.fail_with(None);
    world.until_quiet();
    for chat in 2..=9 {
        let [notice, reply] = &sent_to(&world, chat)[..] else { panic!("{:?}", sent_to(&world, chat)) };
        assert!(notice.contains("overloaded") && !notice.contains("529") && reply == "later");
    }
    assert_eq!(problems(&world), [""; 0]);
}
