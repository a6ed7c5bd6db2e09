//! `ask` and `chat`, with and without a daemon started by hand.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Output, Stdio};

use maestro_fakes::world::{self, World, refusal_of, stdout_of};
use nix::sys::signal::Signal;

use crate::{Gate, bash, sent_to, world};

on_both_engines!(chat_streams_a_reply_before_it_is_complete_and_ctrl_c_stops_it);

fn with_input(world: &World, arguments: &[&str], input: &[u8]) -> Output {
    let mut child = world.command(arguments).stdin(Stdio::piped()).spawn().unwrap();
    let _ = child.stdin.take().unwrap().write_all(input);
    child.wait_with_output().unwrap()
}

fn chat_streams_a_reply_before_it_is_complete_and_ctrl_c_stops_it(mut world: World) {
    let mut chat = world.start().command(&["chat"]).stdin(Stdio::piped()).spawn().unwrap();
    let (mut keyboard, mut screen) =
        (chat.stdin.take().unwrap(), BufReader::new(chat.stdout.take().unwrap()));
    writeln!(keyboard, "[[drip 60]] [[say early! late]]").unwrap();
    screen.read_until(b'!', &mut Vec::new()).unwrap();
    assert_eq!(world.data(&["job", "show", "1"])["state"], "running");

    world::send(chat.id(), Signal::SIGINT);
    world.until("it is cancelled", |world| world.data(&["job", "show", "1"])["state"] == "cancelled");
    writeln!(keyboard, "said in one piece").unwrap();
    drop(keyboard);
    let mut rest = String::new();
    screen.read_to_string(&mut rest).unwrap();
    assert!(chat.wait().unwrap().success());
    assert!(rest.contains("Job 1 was cancelled") && !rest.contains("late"), "{rest}");
    assert_eq!(rest.matches("said in one piece").count(), 1, "{rest}");
}

#[test]
fn ask_starts_a_daemon_for_the_terminal_alone_which_gives_way_to_run() {
    let mut world = world();
    world.telegram.say(1, "for the agent");
    assert_eq!(world.text(&["ask", "my", "cat", "is", "Miso"]), "my cat is Miso\n");
    assert_eq!(world.data(&["status"])["mode"], "on_demand");
    assert_eq!(world.refusal(&["status", "--check"]), (3, "NOT_RUNNING".into()));
    assert_eq!(world.telegram.calls().len(), 0);

    world.start().until_quiet();
    assert_eq!(sent_to(&world, 1), ["for the agent"]);
    assert!(world.text(&["ask", "[[recall]]"]).contains("Miso"));
    assert!(!world.text(&["ask", "--conversation", "other", "[[recall]]"]).contains("Miso"));
}

#[test]
fn an_on_demand_daemon_leaves_when_idle() {
    let world = world();
    world.text(&["ask", "hello"]);
    world.until("it has gone", |world| !world.home.join("state/control.sock").exists());
    assert_eq!(world.session_processes().len(), 0);
}

#[test]
fn ask_outlasts_kill_9_of_the_daemon_but_does_not_undo_a_stop() {
    let mut world = world();
    let waiting = Gate::install(&mut world)
        .set("jobs.drain", r#""0s""#)
        .start()
        .command(&["ask", "--json", &Gate::message("first")])
        .spawn()
        .unwrap();
    Gate::await_arrival(&world, "first");
    world.text(&["stop"]);
    world.wait();
    assert_eq!(refusal_of(waiting.wait_with_output().unwrap()), (3, "NOT_RUNNING".into()));

    let waiting = world.start().command(&["ask", "-c", "other", &Gate::message("second")]).spawn().unwrap();
    Gate::await_arrival(&world, "second");
    world.end(Signal::SIGKILL);
    Gate::open(&world);
    assert_eq!(stdout_of(waiting.wait_with_output().unwrap()), "second\n");
    world.until_quiet();
    assert!(world.text(&["chat"]).contains("ago)\nfirst\n"));
}

#[test]
fn simultaneous_asks_with_no_daemon_each_get_their_own_reply() {
    let world = world();
    let asks: Vec<_> = (0..12)
        .map(|number| world.command(&["ask", &format!("message {number}")]).spawn().unwrap())
        .collect();
    for (number, ask) in asks.into_iter().enumerate() {
        assert_eq!(stdout_of(ask.wait_with_output().unwrap()), format!("message {number}\n"));
    }
}

#[test]
fn a_message_may_be_large_but_not_empty_or_endless() {
    let mut world = world();
    let large = "é".repeat(500_000);
    assert_eq!(stdout_of(with_input(world.start(), &["ask", "-"], large.as_bytes())).trim_end(), large);
    assert_eq!(stdout_of(with_input(&world, &["ask", "-"], b"\xef\xbb\xbfa\r\nb\r\n")), "a\nb\n");
    assert_eq!(
        refusal_of(with_input(&world, &["ask", "--json", "-"], large.repeat(2).as_bytes())),
        (1, "TOO_LARGE".into())
    );
    assert_eq!(refusal_of(with_input(&world, &["ask", "--json", "-"], b"\xff\xfeh\0")), (64, "USAGE".into()));
    assert_eq!(world.refusal(&["ask", " "]), (64, "USAGE".into()));
    assert_eq!(world.refusal(&["ask", "--conversation", "a/b", "hello"]), (64, "USAGE".into()));
}

#[test]
fn the_owner_is_the_principal() {
    let mut world = world();
    assert_eq!(
        Gate::install(&mut world).start().data(&["ask", &bash("printf granted")])["reply"],
        "tool result: granted"
    );
}
