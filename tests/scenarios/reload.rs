//! Changing the configuration under a running daemon.

use std::fs;

use maestro_fakes::Telegram;
use maestro_fakes::world::{self, World};
use nix::sys::signal::Signal;

use crate::{alerting, await_alert, await_note, problems, world};

fn restarts(world: &World) -> Vec<String> {
    let restarted = world.actors().into_iter().filter(|actor| actor["restarts"] != 0);
    restarted.map(|actor| actor["name"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn a_saved_file_restarts_only_what_it_changes() {
    let mut world = world();
    world.start().reply_to(1, "warm");
    let session = world.actor("telegram:1")["process"].clone();
    await_note(world.set("governor.max_sessions", 7), "of 7 running");
    assert_eq!(restarts(&world), [""; 0]);

    let moved = Telegram::start();
    world.set("channels.telegram.api_url", format!("{:?}", moved.url()));
    // The first fake has used up this message id and this update id.
    moved.say(1, "skipped");
    moved.say(1, "elsewhere");
    moved.wait_until(|telegram| telegram.sent.iter().any(|sent| sent.text == "elsewhere"));
    assert_eq!(restarts(&world), ["telegram"]);
    assert_eq!(world.actor("telegram:1")["process"], session);
}

/// A change behind a link is one that the system does not announce.
#[test]
fn sighup_and_reload_take_in_what_no_notification_does() {
    let mut world = world();
    let (file, elsewhere) = (world.home.join("maestro.toml"), world.scratch.path().join("elsewhere.toml"));
    fs::rename(&file, &elsewhere).unwrap();
    std::os::unix::fs::symlink(elsewhere, file).unwrap();
    world.start().set("agent.name", r#""Second""#).text(&["reload"]);
    assert_eq!(world.data(&["status"])["agent"], "Second");
    world::send(world.set("agent.name", r#""Third""#).daemon_pid(), Signal::SIGHUP);
    await_note(&world, "Third is running");
}

#[test]
fn a_bad_edit_keeps_the_last_good_configuration_at_reload_and_at_boot() {
    let mut world = world();
    alerting(&mut world).set("agent.name", r#""Good""#).start().text(&["reload"]);
    world.set("agent.name", "unquoted");
    await_alert(&world, "maestro.toml, line 1");
    assert_eq!(world.refusal(&["reload"]), (1, "BAD_CONFIG".into()));

    world.end(Signal::SIGKILL);
    await_note(world.start(), "maestro.toml, line 1");
    assert_eq!(world.data(&["status"])["agent"], "Good");
    assert_eq!(world.text(&["ask", "works"]), "works\n");

    await_note(world.set("agent.name", r#""Mended""#), "Mended is running");
    assert_eq!(problems(&world), [""; 0]);
}

#[test]
fn a_new_credential_ends_the_pause_without_a_restart() {
    let mut world = world();
    world.wrap_engine(r#"[ "$ANTHROPIC_API_KEY" = renewed ] || exit 1; engine "$@""#).start();
    assert!(world.reply_to(1, "kept").contains("kept as job 1"));
    let secrets = fs::read_to_string(world.home.join(".env")).unwrap();
    fs::write(world.home.join(".env"), secrets + "ANTHROPIC_API_KEY=renewed\n").unwrap();
    assert_eq!(world.telegram.wait_sent_at(1).text, "kept");
    assert_eq!(restarts(&world), [""; 0]);
}

#[test]
fn a_file_that_goes_missing_is_a_mistake_and_not_a_wish_for_the_defaults() {
    for file in ["maestro.toml", ".env"] {
        let mut world = world();
        world.start().text(&["reload"]);
        fs::remove_file(world.home.join(file)).unwrap();
        assert_eq!(world.refusal(&["reload"]), (1, "BAD_CONFIG".into()));
        world.end(Signal::SIGTERM);
        await_note(world.start(), &format!("{file} is missing"));
        assert_eq!(world.reply_to(1, "works"), "works");
    }
}
