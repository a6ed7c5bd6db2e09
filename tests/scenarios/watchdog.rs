//! What freezes or swells is replaced.

use std::fs;

use maestro_fakes::world;
use nix::sys::signal::Signal;
use nix::sys::stat::Mode;

use crate::{Gate, alerting, await_alert, bash, outcomes, sent_to, world};

#[test]
fn a_stalled_daemon_restarts_itself_and_finishes_its_work() {
    let mut world = world();
    Gate::install(alerting(&mut world)).set("watchdog.stall_after", r#""4s""#).start();
    world.telegram.say(1, &Gate::message("done"));
    Gate::await_arrival(&world, "done");
    // Reading a pipe that is open but silent never ends, as on a disk that hangs.
    let charter = world.home.join("CLAUDE.md");
    nix::unistd::mkfifo(&charter, Mode::S_IRWXU).unwrap();
    let _silent = fs::File::options().write(true).open(&charter).unwrap();
    fs::remove_file(charter).unwrap();

    await_alert(&world, "restarted itself because maestro/reloader was stuck");
    Gate::open(&world);
    world.until_quiet();
    assert_eq!(sent_to(&world, 1), ["done"]);
    let status = world.data(&["status"]);
    assert!(status["pid"] == world.daemon_pid() && status["halted"] == false, "{status}");
}

#[test]
fn a_bloated_daemon_restarts_itself_but_not_without_end() {
    let mut world = world();
    alerting(&mut world).set("watchdog.stall_after", r#""8s""#).set("watchdog.daemon_memory_mb", 1).launch();
    await_alert(&world, "restarted itself because it had grown to");
    assert_eq!(world.reply_to(1, "[[sleep 3]] [[say still here]]"), "still here");
    assert_eq!(world.log().matches("restarting, because").count(), 1);
}

#[test]
fn a_session_that_outgrows_its_memory_is_stopped_and_resumed() {
    let mut world = world();
    Gate::install(&mut world).set("watchdog.stall_after", r#""8s""#).set("watchdog.session_memory_mb", 150);
    let swell = bash("if mkdir once; then (head -c 200000000 /dev/zero; sleep 600) | tail; fi");
    assert_eq!(world.start().reply_to(1, &format!("{swell} [[say slimmer]]")), "slimmer");
    assert_eq!(outcomes(&world, 1), ["crashed", "answered"]);
    assert!(world.text(&["tree"]).contains("over `watchdog.session_memory_mb`"));
}

#[test]
fn after_a_sleep_the_channels_reconnect_and_nothing_is_taken_for_frozen() {
    let mut world = world();
    Gate::install(&mut world).set("watchdog.stall_after", r#""4s""#).start();
    world.telegram.say(1, &Gate::message("done"));
    Gate::await_arrival(&world, "done");
    world::send(world.daemon_pid(), Signal::SIGSTOP);
    // The sleep itself, and not a wait for anything.
    std::thread::sleep(std::time::Duration::from_secs(5));
    world::send(world.daemon_pid(), Signal::SIGCONT);
    world.until("the channels have restarted", |world| world.actor("channels")["restarts"] != 0);
    Gate::open(&world);
    world.until_quiet();
    assert_eq!(outcomes(&world, 1), ["answered"]);
}
