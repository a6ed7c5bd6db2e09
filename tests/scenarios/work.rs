//! Work outside teams. No scenario here starts a daemon by hand.

use std::fs;
use std::process::Command;

use maestro_fakes::world::{World, refusal_of, stdout_of};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

fn shop() -> World {
    let mut world = crate::world();
    world.enter_repository("shop");
    world
}

/// A command as a session runs it. In `line`, `_` stands for a space within an argument.
fn command(world: &World, session: &str, line: &str) -> Command {
    let words: Vec<_> =
        line.split(' ')
            .map(|word| {
                if word == word.to_uppercase() && word.len() > 1 {
                    word.into()
                } else {
                    word.replace('_', " ")
                }
            })
            .collect();
    let mut command = world.command(&words.iter().map(String::as_str).collect::<Vec<_>>());
    command.env("MAESTRO_SESSION_ID", session).arg("--json");
    command
}

fn run(world: &World, session: &str, line: &str) -> Value {
    serde_json::from_str::<Value>(&stdout_of(command(world, session, line).output().unwrap())).unwrap()["data"].take()
}

fn ledger(world: &World) -> Vec<String> {
    world
        .text(&["store", "export"])
        .lines()
        .filter(|row| row.starts_with(r#"{"table":"work."#))
        .map(String::from)
        .collect()
}

/// Each line is a session, a command, and after `!` the code with which it must fail, changing nothing.
fn play(world: &World, script: &str) {
    for line in script.lines().map(str::trim).filter(|line| !line.is_empty()) {
        let (session, line) = line.split_once(": ").unwrap();
        let Some((line, code)) = line.split_once(" ! ") else {
            run(world, session, line);
            continue;
        };
        let (before, output) = (ledger(world), command(world, session, line).output().unwrap());
        assert!(!output.status.success(), "{line} succeeded");
        assert_eq!(refusal_of(output).1, code, "{line}");
        assert_eq!(ledger(world), before, "{line}");
    }
}

fn each(list: &Value, field: &str) -> String {
    list.as_array().unwrap().iter().map(|item| item[field].as_str().unwrap()).collect::<Vec<_>>().join(" ")
}

#[test]
fn trees_dependencies_and_leases_follow_their_rules() {
    let world = shop();
    play(
        &world,
        "a: work add _ ! MISSING_ARGUMENT
        a: work add x --parent w9 ! NOT_FOUND
        a: work add whole
        a: work start w1 ! GATE_BLOCKED
        a: work add first --parent w1
        a: work add second --parent w1 --blocked-by W2
        a: work add loop --parent w1 --blocked-by w1 ! DEPENDENCY_CYCLE
        a: work block w2 --by w3 ! DEPENDENCY_CYCLE
        a: work block w2 --by w2 ! DEPENDENCY_CYCLE
        a: work block w3 --by w2 ! DUPLICATE
        a: work start w3 ! BLOCKED
        a: work release w2 ! LEASE_REQUIRED
        a: work start w2
        a: work start w2
        b: work start w2 ! LEASE_HELD
        b: work done w2 --evidence x ! LEASE_HELD
        b: work cancel w1 --reason x ! LEASE_HELD
        b: work reclaim w2 --reason a_is_stuck
        a: work release w2 ! LEASE_HELD
        b: work done w1 --evidence x ! INVALID_STATE",
    );
    let ready = run(&world, "a", "ready");
    assert_eq!(
        [each(&ready["works"], "id"), each(&ready["gated"], "id"), each(&ready["gated"], "origin")],
        ["w1", "w3", "blockers"]
    );
    assert!(
        run(&world, "b", "status")["project"]["leases"] == json!(["w2"])
            && run(&world, "b", "status")["project"]["peers"] == json!(["a"])
    );
    play(
        &world,
        "b: work done w2 ! GATE_BLOCKED
        b: work done w2 --claim x ! GATE_BLOCKED
        b: work done w2 --claim it_runs --proof source_and_live:_ran_it
        b: work cancel w2 --reason x ! INVALID_STATE
        b: work add late --parent w2 ! INVALID_STATE",
    );
    assert_eq!(run(&world, "a", "work show w2")["evidence"]["claims"][0]["layer"], "live");
    assert_eq!(each(&run(&world, "a", "work trace w2"), "kind"), "start reclaim done");
    assert_eq!(each(&run(&world, "a", "ready")["works"], "id"), "w1 w3");
    run(&world, "a", "work cancel w1 --reason dropped");
    assert_eq!(each(&run(&world, "a", "work list --all"), "state"), "cancelled done cancelled");
    assert_eq!(
        run(&world, "a", "status")["project"]["tally"],
        json!({ "open": 0, "active": 0, "returned": 0, "done": 1, "cancelled": 2 })
    );
}

#[test]
fn twenty_processes_racing_for_one_item_produce_one_holder() {
    let world = shop();
    for (id, is_named) in [("w1", true), ("w2", false)] {
        run(&world, "a", "work add prize --kind research");
        world.text(&["stop"]);
        let racer = |number: u32| {
            command(
                &world,
                &if is_named { number.to_string() } else { String::new() },
                &format!("work start {id}"),
            )
            .spawn()
            .unwrap()
        };
        let outputs =
            (0..20).map(racer).collect::<Vec<_>>().into_iter().map(|racer| racer.wait_with_output().unwrap());
        let (won, lost): (Vec<_>, Vec<_>) = outputs.partition(|output| output.status.success());
        assert!(won.len() == 1 && lost.into_iter().all(|output| refusal_of(output).1 == "LEASE_HELD"));
        assert_eq!(each(&run(&world, "a", &format!("work trace {id}")), "kind"), "start");
    }
}

#[test]
fn a_lease_ends_with_its_sessions_process() {
    let world = shop();
    let mut host = Command::new("sleep").arg("600").spawn().unwrap();
    run(&world, "a", "work add x --kind idea");
    stdout_of(
        command(&world, "a", "work start w1")
            .env("MAESTRO_SESSION_PID", host.id().to_string())
            .output()
            .unwrap(),
    );
    play(&world, "b: work start w1 ! LEASE_HELD");
    host.kill().and_then(|()| host.wait()).unwrap();
    assert_eq!(each(&run(&world, "b", "ready")["works"], "state"), "open");
    assert_eq!(run(&world, "b", "work start w1")["holder"], "b");
}

#[test]
fn a_project_switches_its_gates() {
    let world = shop();
    play(
        &world,
        "a: work add x --kind feature
        a: plugin disable breakdown
        a: plugin enable research
        a: plugin enable TDD
        a: plugin enable qa
        a: plugin enable witness
        a: plugin enable nothing ! NOT_FOUND
        a: work start w1 ! GATE_BLOCKED",
    );
    assert_eq!(each(&run(&world, "a", "ready")["gated"], "origin"), "research");
    play(
        &world,
        "a: work add look --kind research --parent w1
        a: work done w2 --evidence read_it
        a: work start w1
        a: work done w1 --evidence x ! GATE_BLOCKED
        a: work done w1 --claim test:_x --proof p ! GATE_BLOCKED
        a: work note w1 witness:_myself
        a: work done w1 --claim test:_x --proof p --claim qa:_y --proof p ! GATE_BLOCKED
        b: work note w1 Witness:_seen
        a: work done w1 --claim test:_x --proof p --claim qa:_y --proof p",
    );
    fs::write(
        world.directory.join(".maestro/config"),
        "\u{feff}{\r\n\"plugins\": [{\"name\": \"Proof\", \"disabled\": true}]}\r\n",
    )
    .unwrap();
    play(&world, "a: work add y --kind idea\na: work done w3");
    fs::write(world.directory.join(".maestro/config"), "{").unwrap();
    play(&world, "a: ready ! BAD_CONFIG");
}

#[test]
fn worktrees_share_a_project_and_a_moved_one_keeps_its_records() {
    let mut world = shop();
    run(&world, "a", "work add x");
    world.git(&["worktree", "add", "../linked"]);
    let root = std::mem::replace(&mut world.directory, world.home.with_file_name("linked"));
    assert_eq!(run(&world, "a", "work add y")["id"], "w2");
    world.enter_repository("other/shop");
    assert_eq!(run(&world, "a", "work add z")["id"], "w1");
    assert_eq!(each(&run(&world, "a", "project list"), "name"), "shop shop-2");

    world.directory = root.with_file_name("moved");
    fs::rename(root, &world.directory).unwrap();
    assert_eq!(run(&world, "a", "brief")["missing"], json!(["shop"]));
    play(&world, "a: project add --name shop-2 ! DUPLICATE\na: project add --name shop");
    assert_eq!(each(&run(&world, "a", "work list"), "title"), "y x");
    world.directory = world.scratch.path().into();
    play(&world, "a: work add x ! NO_PROJECT");
}

#[test]
fn a_decision_is_superseded_only_when_its_replacement_is_locked() {
    let world = shop();
    play(
        &world,
        "a: work add x
        a: decision draft tabs --work w1 --needs-owner
        a: decision draft spaces --supersedes d1 ! INVALID_STATE",
    );
    assert_eq!(each(&run(&world, "a", "attention"), "kind"), "HUMAN_DECISION_REQUIRED");
    play(
        &world,
        "a: decision draft d1 wide_tabs
        a: decision lock d1
        a: decision lock d1 ! LOCKED_DECISION
        a: decision draft d1 x ! LOCKED_DECISION
        a: decision draft spaces --supersedes d1 --work w1",
    );
    assert_eq!(each(&run(&world, "a", "decision list"), "state"), "draft locked");
    assert_eq!(
        [run(&world, "a", "attention"), run(&world, "a", "attention --decision-stale 0s")]
            .map(|it| each(&it, "kind")),
        ["", "DECISION_STALE"]
    );
    run(&world, "a", "decision lock d2");
    assert_eq!(each(&run(&world, "a", "decision list"), "state"), "locked superseded");
}

#[test]
fn a_council_stays_sealed_until_all_have_handed_back() {
    let world = shop();
    let open = "dispatch open w1 --objective o --owned-scope s --excluded-scope e --mutation none --stop-condition c --evidence-required r --pane p";
    let file = "--claim hushed --assumptions none --residual-risks none --incidental-findings none";
    play(
        &world,
        &format!(
            "a: work add x --kind idea
            a: {open} --lane scout --target-session b
            a: {open} --lane challenge
            a: work start w1 ! GATE_BLOCKED
            a: work cancel w1 --reason x ! GATE_BLOCKED
            c: dispatch accept x1 ! TARGET_MISMATCH
            b: handback file x1 {file} --status DONE --proof source ! DISPATCH_UNHELD
            b: dispatch accept x1
            c: dispatch accept x2
            d: dispatch accept x2 ! DISPATCH_CLAIMED
            c: handback file x2 {file} --status DONE --proof source ! DISPATCH_UNCONFIRMED
            c: dispatch confirm x2 --session c ! DISPATCH_CONFIRM_FORBIDDEN
            a: dispatch confirm x2 --session d ! CLAIM_MISMATCH
            a: dispatch confirm x2 --session c
            c: handback file x1 {file} --status DONE --proof source ! DISPATCH_HELD
            b: handback file x1 {file} --status DONE --proof resources ! EVIDENCE_LAYER_REQUIRED
            b: handback file x1 {file} --status REOPEN_REQUEST --proof source ! MISSING_ARGUMENT
            b: handback file x1 {file} --status done --proof source
            b: handback file x1 {file} --status DONE --proof source ! HANDBACK_EXISTS
            a: dispatch cancel x1 --reason x ! HANDBACK_EXISTS
            a: handback show h1 ! SEALED"
        ),
    );
    for look in
        ["dispatch list", "dispatch show x1", "work show w1", "work trace w1", "search hushed", "attention"]
    {
        assert!(!run(&world, "a", look).to_string().contains("hushed"), "{look}");
    }
    run(&world, "c", &format!("handback file x2 {file} --status CHALLENGE --proof live"));
    assert_eq!(run(&world, "a", "handback show h1")["handback"]["claim"], "hushed");
    assert_eq!(each(&run(&world, "a", "attention"), "kind"), "HANDBACK_UNREVIEWED HANDBACK_UNREVIEWED");

    let again = open.replace("--objective o", "--objective settle_h1_and_h2");
    play(
        &world,
        &format!(
            "a: {again} --lane scout --target-session b\na: {again} --lane shadow\nb: dispatch accept x3\na: handback show h1"
        ),
    );
    assert_eq!(each(&run(&world, "a", "attention --dispatch-stale 0s"), "kind"), "DISPATCH_UNRETURNED");
    play(&world, "a: dispatch unseal w1 --reason hurry\nb: work start w1 ! GATE_BLOCKED\na: work start w1");
}

#[test]
fn attention_finds_stalls_failures_collisions_and_lessons() {
    let world = shop();
    play(
        &world,
        "a: work add x --kind idea\na: work add y --kind idea\na: work add p --parent w1\na: work add q --parent w1",
    );
    assert_eq!(world.text(&["brief"]), "Nothing needs attention in any project.\n");
    play(&world, "a: work start w1\nb: work start w2\na: work start w3\nb: work start w4");
    play(
        &world,
        &("a: work note w3 failed:_again\n".repeat(3) + &"a: work note w3 lesson:_mind_it\n".repeat(5)),
    );
    let kinds = |line| {
        let findings = run(&world, "c", line);
        let mut kinds: Vec<_> = each(&findings, "kind").split(' ').map(String::from).collect();
        kinds.sort();
        kinds.dedup();
        kinds.join(" ")
    };
    assert_eq!(
        kinds("attention --stale 0s"),
        "LEAD_COLLISION LESSONS_PENDING REPEATED_FAILURE SCOPE_COLLISION STALLED_LEASE"
    );
    play(&world, "a: work note w3 improved:_all\nb: work release w2\nb: work reclaim w3 --reason x");
    assert_eq!(kinds("attention"), "");
}

#[test]
fn search_finds_phrases_in_any_script_and_its_file_is_disposable() {
    let mut world = shop();
    let titles = [
        "Réparer l'écran de CONNEXION",
        "修复登录页面的错误",
        "ログイン画面を直す",
        "로그인화면 수정",
        "แก้ไขหน้าเข้าสู่ระบบ",
        "लॉगिन पृष्ठ ठीक करें",
        "Исправить ВХОД",
    ];
    titles.iter().for_each(|title| _ = world.text(&["work", "add", title]));
    play(
        &world,
        "a: term add widget an_old_meaning\na: term add Widget a_new_meaning\na: term add t7 x ! INVALID_ARGUMENT",
    );
    world.text(&["decide", "a new course", "--why", "so"]);
    let found = |world: &World, query: &str| each(&world.data(&["search", "--", query]), "entity_id");
    let cases = [
        ("ecran de connexion", "w1"),
        ("connexion ecran", ""),
        ("登录", "w2"),
        ("录登", ""),
        ("画面", "w3"),
        ("ﾛｸﾞｲﾝ", "w3"),
        ("화면", "w4"),
        ("ระบบ", "w5"),
        ("पृष्ठ", "w6"),
        ("вход", "w7"),
        ("old meaning", ""),
        ("a new", "d1 t1"),
        ("\" OR text: * NEAR(", ""),
        ("-", ""),
    ];
    let harms: [fn(&std::path::Path); 3] =
        [|_| (), |file| fs::remove_file(file).unwrap(), |file| fs::write(file, [7; 9000]).unwrap()];
    for harm in harms {
        cases.iter().for_each(|(query, expected)| assert_eq!(found(&world, query), *expected, "{query}"));
        world.text(&["stop"]);
        harm(&world.home.join("state/search.db"));
    }
    assert_eq!(each(&world.data(&["search", "a new", "--local"]), "surface"), "term");

    world.text(&["store", "backup", "../copy"]);
    world.text(&["work", "add", "forgotten"]);
    assert_eq!(found(&world, "forgotten"), "w8");
    world.text(&["store", "restore", "../copy"]);
    world.start().text(&["work", "add", "remembered"]);
    world.end(Signal::SIGKILL);
    assert_eq!([found(&world, "forgotten"), found(&world, "remembered")], ["", "w8"]);
}

#[test]
fn a_bundle_is_handed_off_and_archived_without_overwriting_anything() {
    let world = shop();
    let directory = world.directory.join(".maestro/bundle/login");
    fs::create_dir_all(&directory).unwrap();
    fs::write(directory.join("SPEC.md"), "Passkeys only").unwrap();
    play(
        &world,
        "a: work add the_form --kind idea
        a: decision draft no_passwords --work w1
        a: decision lock d1
        a: bundle open ../out ! INVALID_ARGUMENT
        a: bundle open Login --work w1
        a: bundle open login ! DUPLICATE
        a: bundle close login ! HANDOFF_INCOMPLETE",
    );
    let notes = fs::read_to_string(directory.join("NOTES.md")).unwrap();
    fs::write(directory.join("NOTES.md"), notes.replace("<!-- maestro:handoff next -->", "Mine")).unwrap();
    play(
        &world,
        "a: bundle pause login\na: bundle resume login\na: bundle handoff login\na: bundle close login",
    );
    fs::rename(&directory, world.directory.join("foreign")).unwrap();
    let shown = world.text(&["bundle", "show", "login"]);
    assert!(
        ["Passkeys only", "- w1 open (idea) the form", "- d1: no passwords", "Begin", "Next step\n\nMine"]
            .iter()
            .all(|it| shown.contains(it)),
        "{shown}"
    );
    run(&world, "a", "bundle save foreign");
    assert_eq!(each(&run(&world, "a", "search passkeys"), "entity_id"), "foreign login");
}

#[test]
fn an_observer_reads_and_leaves_no_trace() {
    let mut world = shop();
    run(&world, "a", "work add x --kind idea");
    let before = ledger(&world);
    world.environment.push(("MAESTRO_READ_ONLY".into(), "1".into()));
    play(
        &world,
        "b: status\nb: ready\nb: search x\nb: brief\nb: work show w1
        b: work start w1 ! READ_ONLY\nb: install ! READ_ONLY\nb: plugin enable tdd ! READ_ONLY\nb: team start . x ! READ_ONLY",
    );
    stdout_of(command(&world, "b", "hook record --event SessionStart").output().unwrap());
    assert_eq!(ledger(&world), before);
}
