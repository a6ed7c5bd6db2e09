//! Homes, conventions shared by all commands, and the demo.

use std::fs;
use std::path::Path;

use maestro_fakes::world::{World, refusal_of, stdout_of};
use serde_json::Value;

use crate::world;

fn bare(world: &World, directory: &Path, arguments: &[&str]) -> Value {
    let output = world.bare_command(arguments).arg("--json").current_dir(directory).output().unwrap();
    serde_json::from_str::<Value>(&stdout_of(output)).unwrap()["data"].take()
}

#[test]
fn run_needs_no_configuration_at_all() {
    let world = world();
    let user = world.scratch.path();
    let mut daemon = world.bare_command(&["run"]).spawn().unwrap();
    world.until("it says what is missing", |world| {
        bare(world, user, &["status"])["problems"][0]["code"] == "ENGINE_MISSING"
    });
    assert!(user.join(".maestro/CLAUDE.md").is_file());
    bare(&world, user, &["stop"]);
    assert!(daemon.wait().unwrap().success());
}

#[test]
fn a_command_means_the_named_home_then_the_enclosing_one_then_the_default() {
    let world = world();
    let user = &world.scratch.path().canonicalize().unwrap();
    let meant = |directory: &str, arguments: &[&str]| {
        let home = bare(&world, &user.join(directory), &[&["status"], arguments].concat())["home"].take();
        Path::new(home.as_str().unwrap()).strip_prefix(user).unwrap().display().to_string()
    };
    assert_eq!(
        ["first", "second"].map(|name| bare(&world, user, &["create", name])["default"].take()),
        [true, false]
    );
    assert_eq!(meant("", &[]), "first");
    assert_eq!(meant("second/workspace", &[]), "second");
    assert_eq!(meant("second", &["--home", "../first"]), "first");
    // This one has a maestro.toml, as a cloned repository might, but was never made by `create`.
    assert_eq!(meant("agent", &[]), "first");

    bare(&world, &user.join("first"), &["home", "use", "second"]);
    assert_eq!(meant("", &[]), "second");
    let homes = bare(&world, user, &["home", "list"]);
    assert_eq!([&homes[0]["default"], &homes[1]["default"]], [false, true]);
    assert_eq!(world.refusal(&["home", "use", "third"]), (1, "NOT_FOUND".into()));
    assert_eq!(world.refusal(&["--home", "third", "ask", "hello"]), (1, "BAD_HOME".into()));
}

#[test]
fn create_overwrites_nothing() {
    let world = world();
    let before = fs::read_to_string(world.home.join("maestro.toml")).unwrap();
    assert_eq!(world.data(&["create", "agent"])["existed"], true);
    assert_eq!(fs::read_to_string(world.home.join("maestro.toml")).unwrap(), before);
}

#[test]
fn a_mistake_in_the_settings_is_named_by_whichever_command_meets_it() {
    let mut world = world();
    world.set("governor.max_session", 2);
    for arguments in [&["run"][..], &["ask", "hello"], &["status"]] {
        let output = world.command(arguments).output().unwrap();
        let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(
            said.contains("line 6: unknown key `max_session`")
                && said.contains("Change it to `max_sessions`"),
            "{said}"
        );
    }
}

#[test]
fn read_only_refuses_every_write_and_allows_reads() {
    let mut world = world();
    world.start();
    let run = |line: &str| {
        world
            .command(&line.split(' ').collect::<Vec<_>>())
            .arg("--json")
            .env("MAESTRO_READ_ONLY", "1")
            .output()
            .unwrap()
    };
    let writes = "run,stop,ask hi,chat,create x,home use agent,job cancel 1,job retry 1,actor kill store,actor restart store,\
        pair X --level team,outbox retry 1,outbox discard 1";
    for line in writes.split(',') {
        assert_eq!(refusal_of(run(line)), (1, "READ_ONLY".into()), "{line}");
    }
    for line in ["status", "tree", "job list", "outbox list", "pair", "home list", "logs"] {
        assert!(stdout_of(run(line)).starts_with(r#"{"ok":true,"data":"#), "{line}");
    }
}

#[test]
fn wrong_usage_exits_64() {
    let world = world();
    assert_eq!(world.refusal(&["job", "show", "seven"]), (64, "USAGE".into()));
    assert_eq!(world.command(&["frobnicate"]).output().unwrap().status.code(), Some(64));
}

#[test]
fn logs_prints_the_last_lines_of_a_long_file() {
    let world = world();
    fs::create_dir(world.home.join("logs")).unwrap();
    let lines: Vec<_> = (0..20_000).map(|number| format!("line é {number}\n")).collect();
    fs::write(world.home.join("logs/maestro.log"), lines.concat()).unwrap();
    assert_eq!(world.text(&["logs", "-n", "5000"]), lines[15_000..].concat());
}

#[test]
fn the_demo_recovers_from_both_crashes_and_leaves_nothing_behind() {
    let world = world();
    let scratch = world.scratch.path().join("tmp");
    fs::create_dir(&scratch).unwrap();
    let tour = stdout_of(world.bare_command(&["demo"]).env("TMPDIR", &scratch).output().unwrap());
    for line in [
        "No model is involved",
        "cy  ← Nothing that cy asked for was lost.",
        "6 of 6 messages were answered, 4 of them after a crash",
    ] {
        assert!(tour.contains(line), "{tour}");
    }
    assert_eq!(fs::read_dir(scratch).unwrap().count(), 0);
    assert!(!world.scratch.path().join(".config").exists());
}
