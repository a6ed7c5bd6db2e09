//! Teams in a real git repository. Each seat follows a script in its profile.

mod authority;
mod journey;
mod stalls;
mod worktrees;

use std::fs;

use maestro_fakes::world::World;
use serde_json::{Value, json};

use crate::tool;

fn take(id: &str) -> String {
    tool("work_take", json!({ "id": id }))
}

fn add(objective: &str, peer: &str) -> String {
    tool("work_add", json!({ "objective": objective, "to": peer }))
}

fn note(id: &str, body: &str, flag: &str) -> String {
    tool(
        "work_note",
        json!({ "id": id, "body": body, "rework": flag == "rework", "blocked": flag == "blocked" }),
    )
}

fn hand_in(id: &str, body: &str) -> String {
    tool("work_return", json!({ "id": id, "body": body }))
}

fn accept(id: &str) -> String {
    tool("work_accept", json!({ "id": id }))
}

/// Claude Code overwrites only what it has read.
fn write(file: &str, content: &str) -> String {
    format!(
        "[[tool Read {}]][[tool Write {}]]",
        json!({ "file_path": file }),
        json!({ "file_path": file, "content": content })
    )
}

fn commit(file: &str, content: &str) -> String {
    write(file, content) + &crate::bash(&format!("git add -A && git commit -m '{file}: {content}'"))
}

/// Gives the Hub a profile whose rules are each some words of a wake-up, and what to do then.
fn profile(world: &World, name: &str, front_matter: &str, rules: &[(&str, &[String])]) {
    let rules = crate::rules(rules);
    fs::create_dir_all(world.home.join("profiles")).unwrap();
    fs::write(world.home.join(format!("profiles/{name}.md")), format!("---\n{front_matter}\n---\n{rules}"))
        .unwrap();
}

/// What the Lead does with its first item.
fn lead_begins(world: &World, steps: &[String]) {
    profile(world, "lead", "", &[("w1 OPEN", steps)]);
}

fn start(world: &World) {
    world.text(&["team", "start", ".", "Build the shop"]);
}

fn team(world: &World) -> Value {
    world.data(&["status", "--all"])["teams"].get(0).cloned().unwrap_or_default()
}

fn until_stopped(world: &World) {
    world.until("the team has stopped", |world| team(world)["phase"]["stopped"].is_array());
}

fn until_idle(world: &World) {
    world.until("no seat has a turn", |world| {
        team(world)["seats"]
            .as_array()
            .unwrap()
            .iter()
            .all(|seat| seat["state"] != "working" && seat["state"] != "waiting")
    });
}

/// An item's entries, without their times and the ends of Peers' names.
fn history(world: &World, id: &str) -> Vec<String> {
    let entry = |entry: &Value| {
        let actor: Vec<_> = entry["actor"].as_str().unwrap().split('-').take(2).collect();
        let words = [&entry["kind"], &entry["flag"], &entry["body"]].into_iter().filter_map(Value::as_str);
        format!("{} {}", actor.join("-"), words.collect::<Vec<_>>().join(" ")).trim_end().to_owned()
    };
    world.data(&["status", id])["item"]["history"].as_array().unwrap().iter().map(entry).collect()
}
