//! Nothing that a seat or the owner has written is lost to a merge or a stop.

use super::*;
use crate::{bash, family, world};

#[test]
fn an_emergency_stop_ends_the_seats_and_keeps_all_that_is_unmerged() {
    let mut world = world();
    world.enter_repository("shop");
    lead_begins(
        &world,
        &[take("w1"), add("one", "a"), add("two", "b"), write("unsaved", "x"), "[[sleep 600]]".into()],
    );
    profile(
        &world,
        "peer-a",
        "",
        &[("assigned", &[take("w2"), commit("a", "x"), note("w2", "stuck", "blocked")])],
    );
    profile(&world, "peer-b", "", &[("assigned", &[take("w3"), note("w3", "stuck", "blocked")])]);
    start(world.start());
    let worktrees = world.home.join("worktrees/shop.1");
    world.until("all are at work", |world| {
        team(world)["seats"].as_array().unwrap().iter().filter(|seat| seat["state"] == "blocked").count() == 2
            && worktrees.join("lead/unsaved").exists()
    });

    let stopped = world.data(&["team", "stop", "shop", "--emergency", "--reason", "Enough"]);
    assert_eq!(
        stopped["phase"]["stopped"][1].as_array().unwrap().len(),
        3,
        "two worktrees and a branch: {stopped}"
    );
    assert!(
        stopped["work"]
            .as_array()
            .unwrap()
            .iter()
            .all(|it| it["state"] == "active" && it["team"]["abandoned"]["reason"] == "Enough")
    );
    assert_eq!((family(&world).len(), worktrees.read_dir().unwrap().count()), (0, 2));
    assert!(worktrees.join("lead/unsaved").exists());
    assert_eq!(
        (world.git(&["show", "maestro/shop.1/w2:a"]), world.git(&["log", "--format=%s"])),
        ("x".into(), "Begin".into())
    );
}

#[test]
fn uncommitted_work_cannot_be_returned_and_cancelled_work_never_lands() {
    let mut world = world();
    world.enter_repository("shop");
    let cancel = tool("work_accept", json!({ "id": "w2", "outcome": "cancelled" }));
    let lead: [(_, &[_]); 3] = [
        ("w1 OPEN", &[take("w1"), add("one", "a")]),
        ("w2 RETURNED", &[cancel, add("two", "a")]),
        ("w3 RETURNED", &[accept("w3"), hand_in("w1", "done")]),
    ];
    profile(&world, "lead", "", &lead);
    let first = [
        take("w2"),
        write("wrong", "x"),
        hand_in("w2", "too soon"),
        commit("wrong", "x"),
        hand_in("w2", "now"),
    ];
    profile(
        &world,
        "peer",
        "",
        &[("w2 OPEN", &first), ("w3 OPEN", &[take("w3"), commit("right", "x"), hand_in("w3", "done")])],
    );
    profile(&world, "team-supervisor", "", &[("returned", &[accept("w1"), tool("team_stop", json!({}))])]);
    start(&world);
    until_stopped(&world);
    assert_eq!(history(&world, "w2"), ["peer-a take", "peer-a return now", "lead acceptance cancelled"]);
    assert_eq!(world.git(&["ls-files"]), "README\nright");
    assert_eq!(team(&world)["phase"]["stopped"][1], json!(["maestro/shop.1/w2"]));
}

#[test]
fn neither_a_conflict_nor_the_owners_changes_are_overrun() {
    let mut world = world();
    let shop = world.enter_repository("shop");
    let resolve = [take("w1"), bash("git merge main"), commit("README", "both"), hand_in("w1", "merged")];
    profile(
        &world,
        "lead",
        "",
        &[("w1 OPEN", &[take("w1"), commit("README", "ours"), hand_in("w1", "done")]), ("rework", &resolve)],
    );
    let try_to_land = [accept("w1"), note("w1", "see", "blocked")];
    profile(
        &world,
        "team-supervisor",
        "",
        &[(": rework", &[note("w1", "merge main", "rework")]), ("w1", &try_to_land)],
    );
    let decide = |world: &World, choice| {
        world.text(&["decide", choice, "--why", "so", "--work", "w1"]);
        until_idle(world);
    };
    let is_returned = |world: &World| world.data(&["status", "w1"])["item"]["state"] == "returned";

    fs::write(shop.join("README"), "the owner's").unwrap();
    start(&world);
    until_idle(&world);
    assert!(is_returned(&world) && fs::read_to_string(shop.join("README")).unwrap() == "the owner's");

    world.git(&["commit", "-am", "Mine"]);
    decide(&world, "again");
    assert!(is_returned(&world) && world.git(&["show", "main:README"]) == "the owner's");

    // It lands on its own branch, whichever the owner is on by then.
    world.git(&["switch", "-c", "elsewhere"]);
    decide(&world, "rework");
    assert_eq!(
        [world.git(&["show", "main:README"]), fs::read_to_string(shop.join("README")).unwrap()],
        ["both", "the owner's"]
    );
}

#[test]
fn work_lands_on_the_branch_of_the_checkout_that_was_named() {
    let mut world = world();
    world.enter_repository("shop");
    world.git(&["worktree", "add", "../shop-try", "-b", "try"]);
    lead_begins(&world, &[take("w1"), commit("new", "x"), hand_in("w1", "done")]);
    profile(&world, "team-supervisor", "", &[("returned", &[accept("w1"), tool("team_stop", json!({}))])]);
    world.text(&["team", "start", "../shop-try", "Build the shop"]);
    until_stopped(&world);
    assert_eq!(
        ["try", "main"].map(|branch| world.git(&["ls-tree", "--name-only", branch])),
        ["README\nnew", "README"]
    );
}

#[test]
fn a_start_overwrites_nothing_of_the_owners() {
    let mut world = world();
    let shop = world.enter_repository("shop");
    let (notes, copy) = (shop.join("../notes.txt"), shop.join(".maestro/SLP.md"));
    fs::create_dir(shop.join(".maestro")).unwrap();
    fs::write(&notes, "mine").unwrap();
    std::os::unix::fs::symlink(&notes, &copy).unwrap();
    for refusal in ["BAD_CONFIG", "SLP_SNAPSHOT_CHANGED"] {
        assert_eq!(world.refusal(&["team", "start", ".", "Build the shop"]).1, refusal);
        assert_eq!(fs::read_to_string(&copy).unwrap(), "mine");
        fs::remove_file(&copy).unwrap();
        fs::copy(&notes, &copy).unwrap();
    }
}

#[test]
fn an_item_is_returned_only_from_its_own_branch_and_a_reviewer_can_clean_up() {
    let mut world = world();
    world.enter_repository("shop");
    lead_begins(&world, &[take("w1"), add("one", "a"), add("two", "a"), add("look", "b")]);
    let both = [
        take("w2"),
        take("w3"),
        hand_in("w2", "elsewhere"),
        bash("git switch maestro/shop.1/w2"),
        hand_in("w2", "here"),
    ];
    profile(&world, "peer-a", "", &[("w3 OPEN", &both)]);
    let review = [
        take("w4"),
        bash("touch litter"),
        hand_in("w4", "untidy"),
        bash("git clean -f"),
        hand_in("w4", "tidy"),
    ];
    profile(&world, "peer-b", "permission: plan", &[("w4 OPEN", &review)]);
    world.text(&["team", "start", ".", "Build the shop", "--test", "touch litter"]);
    until_idle(&world);
    assert_eq!(
        [&history(&world, "w2")[1], &history(&world, "w4")[1]],
        ["peer-a return here", "peer-b return tidy"]
    );
}

/// As after a crash between the merge and the ledger's record of it.
#[test]
fn work_that_has_landed_already_is_accepted_with_no_second_merge() {
    let mut world = world();
    world.enter_repository("shop");
    lead_begins(&world, &[take("w1"), commit("new", "x"), hand_in("w1", "done")]);
    profile(
        &world,
        "team-supervisor",
        "",
        &[
            (": go", &[accept("w1"), tool("team_stop", json!({}))]),
            ("returned", &[note("w1", "May I?", "blocked")]),
        ],
    );
    start(&world);
    until_idle(&world);
    world.git(&["merge", "--no-ff", "-m", "Landed", "maestro/shop.1/w1"]);
    world.text(&["decide", "go", "--why", "so", "--work", "w1"]);
    until_stopped(&world);
    assert_eq!(world.git(&["log", "--first-parent", "--format=%s"]), "Landed\nBegin");
}
