//! Action items that the agent does by itself.

use maestro_fakes::world::World;
use nix::sys::signal::Signal;
use serde_json::json;

use crate::{Gate, OWNER, alerting, await_alert, charter, jobs, say, sent_to, tool, world};

fn until_at(world: &World, id: &str, stage: &str) {
    world.until(&format!("{id} is {stage}"), |world| {
        world.data(&["backlog", "show", id])["action"]["stage"] == stage
    });
}

#[test]
fn the_top_items_run_in_parallel_outlast_a_kill_and_close() {
    let mut world = world();
    let names = ["low", "late", "soon", "urgent"];
    let scripts = names.map(|name| [Gate::message(name)]);
    charter(
        &world,
        &[
            ("do-low", &scripts[0]),
            ("do-late", &scripts[1]),
            ("do-soon", &scripts[2]),
            ("do-urgent", &scripts[3]),
        ],
    );
    Gate::install(alerting(&mut world)).set("backlog.close_after", r#""1s""#);
    for (name, option) in
        names.iter().zip([["--priority", "low"], ["--due", "48h"], ["--due", "1h"], ["--priority", "urgent"]])
    {
        world.text(&[&["backlog", "add", &format!("do-{name}"), "--queue", "Sales"][..], &option].concat());
    }
    assert_eq!(jobs(&world), [""; 0], "only the agent works its backlog");

    world.start();
    ["urgent", "soon"].iter().for_each(|name| Gate::await_arrival(&world, name));
    assert_eq!(world.reply_to(1, "people are answered"), "Done.");
    assert_eq!(
        jobs(&world)[..],
        ["errand:backlog/w4#1 running", "errand:backlog/w3#1 running", "telegram:1 done"]
    );
    world.end(Signal::SIGKILL);
    Gate::open(world.start());
    ["w1", "w2", "w3", "w4"].iter().for_each(|id| until_at(&world, id, "closed"));
    world.until_quiet();
    assert_eq!((jobs(&world).len(), sent_to(&world, OWNER).len()), (5, 4));
    assert_eq!(
        world.data(&["backlog", "list", "--queue", "sales", "--stage", "closed"]).as_array().unwrap().len(),
        4
    );
}

#[test]
fn an_overdue_open_loop_is_followed_up_in_the_chat_that_it_came_from() {
    let mut world = world();
    let asked =
        tool("create_action_item", json!({ "title": "The contract", "waiting_on": "Legal", "due": "1s" }));
    world.start().reply_to(1, &asked);
    let followed = world
        .telegram
        .wait_sent(2)
        .into_iter()
        .find(|sent| sent.text.starts_with("Following up: w1 waiting on Legal"));
    assert_eq!((followed.map(|sent| sent.chat_id), jobs(&world).len()), (Some(1), 1));
}

#[test]
fn a_run_cannot_feed_the_backlog_and_a_failed_one_waits_for_the_owner() {
    let mut world = world();
    let more = tool("create_action_item", json!({ "title": "breed" }));
    charter(&world, &[("breed", &[more, say("bred")]), ("fail", &["[[crash]]".into()])]);
    alerting(&mut world).set("jobs.max_attempts", 1).start().text(&["backlog", "add", "breed"]);
    await_alert(&world, "Action item w1 is resolved");
    await_alert(&world, "Proposed, and runs if you move it to open: w2 waiting");
    world.text(&["backlog", "add", "fail"]);
    await_alert(&world, "maestro backlog move w3 open");
    assert_eq!((jobs(&world).len(), world.refusal(&["job", "retry", "2"]).1), (2, "WRONG_STATE".into()));
}

#[test]
fn closing_an_item_stops_its_run_and_the_sessions_that_it_waits_for() {
    let mut world = world();
    charter(
        &world,
        &[
            ("delegate", &[tool("spawn_session", json!({ "task": "slow" })), say("waiting")]),
            ("slow", &["[[sleep 600]]".into()]),
        ],
    );
    world.start().text(&["backlog", "add", "delegate"]);
    world.until("it waits", |world| jobs(world) == ["errand:backlog/w1#1 done", "errand:session#2 running"]);
    world.text(&["backlog", "move", "w1", "closed"]);
    world.until("its run has ended", |world| {
        world.data(&["backlog", "show", "w1"])["action"]["is_running"] == false
    });
    assert_eq!(jobs(&world)[1], "errand:session#2 cancelled");
}
