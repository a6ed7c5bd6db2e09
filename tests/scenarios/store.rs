//! The store's recovery and its commands, through the real binary.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use maestro_fakes::telegram::{Fault, Method};
use maestro_fakes::world::World;
use nix::sys::signal::Signal;
use serde_json::Value;

use crate::{Gate, OWNER, alerting, await_alert, sent_to, world};

fn edit(file: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(file).unwrap();
    change(&mut bytes);
    fs::write(file, bytes).unwrap();
}

fn flip_middle(file: &Path) {
    edit(file, |bytes| {
        let middle = bytes.len() / 2;
        bytes[middle] ^= 1;
    });
}

fn last_segment(state: &Path) -> PathBuf {
    state.join("journal").read_dir().unwrap().map(|entry| entry.unwrap().path()).max().unwrap()
}

/// What each job was asked, oldest first.
fn titles(world: &World) -> Vec<String> {
    let jobs = world.data(&["job", "list"]);
    jobs.as_array().unwrap().iter().rev().map(|job| job["title"].as_str().unwrap().to_owned()).collect()
}

fn exported(world: &World, table: &str) -> Vec<Value> {
    let text = world.text(&["store", "export"]);
    text.lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap())
        .filter(|row| row["table"] == table)
        .collect()
}

#[test]
fn every_job_outlives_damage_to_sled_or_a_torn_journal_however_the_daemon_ended() {
    let harms: [fn(&Path); 4] = [
        |state| fs::remove_dir_all(state.join("db")).unwrap(),
        |state| edit(&state.join("db/db"), |bytes| bytes.truncate(100)),
        |state| edit(&state.join("db/db"), |bytes| bytes[100] ^= 1),
        |state| edit(&last_segment(state), |bytes| bytes.extend(b"half a frame, and then the power failed")),
    ];
    let (mut world, mut asked) = (world(), Vec::new());
    world.start();
    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        for harm in harms {
            asked.push(format!("message {}", asked.len()));
            world.telegram.say(2, asked.last().unwrap());
            world.until_quiet();
            world.end(signal);
            harm(&world.home.join("state"));
            assert_eq!(titles(world.start()), asked);
            assert!(world.text(&["store", "verify"]).starts_with("The store is sound"));
        }
    }
    assert!(asked.iter().all(|text| sent_to(&world, 2).contains(text)));
    assert!(world.log().contains("rebuilt, with nothing lost") && !world.log().contains("has lost"));
}

#[test]
fn verify_finds_damage_under_a_running_daemon_and_its_remedy_works() {
    let mut world = world();
    world.start().text(&["ask", "one"]);
    flip_middle(&last_segment(&world.home.join("state")));
    assert_eq!(world.refusal(&["store", "verify"]), (1, "STORE_DAMAGED".into()));
    world.text(&["actor", "restart", "store"]);
    assert_eq!(world.data(&["store", "verify"])["damage"], Value::Null);
    assert_eq!(titles(&world), ["one"]);
}

#[test]
fn verify_reports_what_the_daemon_that_it_starts_has_mended() {
    let mut world = world();
    world.start().text(&["ask", "one"]);
    world.end(Signal::SIGTERM);
    fs::remove_dir_all(world.home.join("state/journal")).unwrap();
    assert_eq!(world.refusal(&["store", "verify"]), (1, "STORE_DAMAGED".into()));
    assert!(world.text(&["store", "verify"]).starts_with("The store is sound"));
    assert_eq!(titles(&world), ["one"]);
}

#[test]
fn a_backup_of_a_running_agent_restores_it_to_that_moment() {
    let mut world = world();
    world.start().text(&["ask", "before"]);
    world.text(&["store", "backup", "copy"]);
    let copy = world.scratch.path().join("copy");
    assert_eq!(copy.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(world.refusal(&["store", "backup", "copy"]), (1, "WRONG_STATE".into()));
    world.text(&["ask", "after"]);
    assert_eq!(world.refusal(&["store", "restore", "copy"]), (1, "ALREADY_RUNNING".into()));
    world.end(Signal::SIGKILL);

    fs::copy(&copy, copy.with_file_name("bad")).unwrap();
    flip_middle(&copy.with_file_name("bad"));
    assert_eq!(world.refusal(&["store", "restore", "bad"]), (1, "STORE_DAMAGED".into()));
    assert_eq!(world.refusal(&["store", "restore", "absent"]), (1, "NOT_FOUND".into()));
    // This leaves an on-demand daemon for the restore to stop.
    assert_eq!(titles(&world), ["before", "after"]);

    let restored = world.data(&["store", "restore", "copy"]);
    assert!(Path::new(restored["set_aside"].as_str().unwrap()).join("journal").is_dir());
    assert_eq!(titles(world.start()), ["before"]);
    assert_eq!(["store.restored", "sessions.processes"].map(|table| exported(&world, table).len()), [1, 0]);
    assert_eq!(world.data(&["store", "verify"])["repair"], Value::Null);
    assert_eq!(world.text(&["ask", "again"]), "again\n");
}

#[test]
fn export_prints_every_record_and_read_only_refuses_only_a_restore() {
    let mut world = world();
    world.start().text(&["ask", "hello"]);
    world.environment.push(("MAESTRO_READ_ONLY".into(), "1".into()));
    let [job] = &exported(&world, "jobs.all")[..] else { panic!("not one job") };
    assert!(job["key"] == 1 && job["value"]["assignment"]["prompt"] == "hello", "{job}");

    let rows = world.data(&["store", "backup", "copy"])["rows"].clone();
    assert_eq!(world.data(&["store", "export", "copy"]).as_array().unwrap().len(), rows);
    assert_eq!(world.refusal(&["store", "restore", "copy"]), (1, "READ_ONLY".into()));
}

#[test]
fn a_restore_holds_what_was_pending_until_the_owner_has_looked() {
    let mut world = world();
    Gate::install(alerting(&mut world)).start();
    world.telegram.intercept(|call| (call.method == Method::SendMessage).then_some(Fault::BadGateway));
    world.telegram.say(1, "unsent");
    world.telegram.say(2, &Gate::message("unfinished"));
    Gate::await_arrival(&world, "unfinished");
    world.until("a reply is stuck", |world| world.text(&["outbox", "list"]).contains("unsent"));
    world.text(&["store", "backup", "copy"]);
    world.end(Signal::SIGKILL);

    world.telegram.heal();
    Gate::open(&world);
    world.text(&["store", "restore", "copy"]);
    await_alert(world.start(), "was restored");
    world.until_quiet();
    assert!(world.telegram.sent().iter().all(|sent| sent.chat_id == OWNER));

    world.text(&["job", "retry", "2"]);
    world.text(&["outbox", "retry", "1"]);
    world.until_quiet();
    assert!(sent_to(&world, 1)[0].ends_with("unsent") && sent_to(&world, 2) == ["unfinished"]);
}

/// A limit on the size of the daemon's files stands in for a full disk, which needs no root.
#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_stops_acknowledgements_and_not_the_daemon_and_heals() {
    let mut world = world();
    alerting(&mut world).start().reply_to(1, "before");
    let limit = |bytes: &str| {
        let arguments = [format!("--pid={}", world.daemon_pid()), format!("--fsize={bytes}:")];
        assert!(std::process::Command::new("prlimit").args(arguments).status().unwrap().success());
    };
    world.until_quiet();
    limit("0");
    world.telegram.say(1, "during");
    crate::await_note(&world, "is full");
    assert_eq!(world.refusal(&["status", "--check"]).0, 3);
    assert_eq!(world.telegram.unconfirmed(), 1);

    limit("unlimited");
    await_alert(&world, "The disk was full");
    world.until_quiet();
    assert_eq!(crate::heard(&world, 0)[..2], [(1, "before".into()), (1, "during".into())]);
    assert!(world.end(Signal::SIGTERM).success());
}
