//! Faults of every kind under traffic, in an order that a seed decides.

use std::collections::BTreeSet;

use fastrand::Rng;
use maestro_fakes::telegram::{Fault, Method};
use maestro_fakes::world::{self, PRINCIPALS, World};
use nix::sys::signal::Signal;
use serde_json::Value;

use crate::{Gate, STUBBORN, bash, family, heard, survivors, world};

/// How many faults may fall between a message and its reply, before the run waits for that.
const LEAD: usize = 8;

fn number(variable: &str, default: u64) -> u64 {
    std::env::var(variable).map_or(default, |text| text.parse().expect("a number"))
}

fn message(random: &mut Rng, reply: &str) -> String {
    match random.u8(..4) {
        0 => format!("[[say {reply}]]"),
        1 => format!("{} [[sleep 0.1]] [[say {reply}]]", bash(STUBBORN)),
        _ => format!("[[sleep 0.{:03}]] [[say {reply}]]", random.u32(..300)),
    }
}

/// An earlier fault may have taken the socket away for a moment.
fn running_actors(world: &World) -> Vec<Value> {
    let mut actors = Vec::new();
    world.until("the tree shows", |world| {
        let tree = serde_json::from_slice(&world.command(&["tree", "--json"]).output().unwrap().stdout);
        actors = tree.map(|mut tree: Value| world::flatten(tree["data"].take())).unwrap_or_default();
        actors.retain(|actor| actor["state"] == "running");
        !actors.is_empty()
    });
    actors
}

#[test]
fn nothing_is_lost_repeated_without_a_label_or_orphaned() {
    let (faults, seed) = (number("CHAOS_FAULTS", 60), number("CHAOS_SEED", 1));
    let (mut world, mut random, mut asked) = (world(), Rng::with_seed(seed), Vec::new());
    Gate::install(&mut world).set("jobs.max_attempts", LEAD + 2).set("governor.daily_budget_usd", 1000);
    world.set("governor.monthly_budget_usd", 1000).start();

    for fault in 0..faults {
        let kind = random.u8(..10);
        for part in ["a", "b"] {
            let (chat, reply) = (random.i64(1..=PRINCIPALS), format!("{fault}{part}"));
            let outage = if (kind, part) == (9, "a") { "[[status 529 x3]]" } else { "" };
            world.telegram.say(chat, &(outage.to_owned() + &message(&mut random, &reply)));
            asked.push((chat, reply));
        }
        let (actors, choice) = (running_actors(&world), random.usize(..));
        match kind {
            0 | 1 => {
                let before = family(&world);
                world.end(Signal::SIGKILL);
                world.start().until("no process is left from before", |_| survivors(&before).is_empty());
            }
            2 | 3 => {
                let sessions: Vec<_> = actors.iter().filter_map(|actor| actor["process"].as_u64()).collect();
                let victim = sessions.get(choice % sessions.len().max(1));
                victim.into_iter().for_each(|&pid| world::send(pid as u32, Signal::SIGKILL));
            }
            4..=6 => {
                let path = actors[choice % actors.len()]["path"].as_str().unwrap();
                world
                    .command(&["actor", "kill", path])
                    .args((kind > 4).then_some("--panic"))
                    .output()
                    .unwrap();
            }
            7 | 8 => {
                let (fault, mut calls) = ([Fault::BadGateway, Fault::Disconnect, Fault::RetryAfter(1)], 0..3);
                world.telegram.intercept(move |call| {
                    (call.method != Method::SendChatAction && calls.next().is_some())
                        .then(|| fault[choice % fault.len()].clone())
                });
            }
            _ => {}
        }
        for (_, reply) in asked.iter().rev().skip(2 * LEAD).take(2) {
            let is_it = |text: &str| text.lines().last() == Some(reply);
            world.telegram.wait_until(|telegram| telegram.sent.iter().rev().any(|sent| is_it(&sent.text)));
        }
    }

    running_actors(&world);
    world.until_quiet();
    let mut replies = heard(&world, 0);
    replies.retain(|(_, text)| !text.contains("is kept as job"));
    asked.sort_by_key(|(chat, _)| *chat);
    assert_eq!(replies, asked, "seed {seed}");
    assert!(world.text(&["store", "verify"]).starts_with("The store is sound"));
    assert!(world.end(Signal::SIGTERM).success());
    assert_eq!(family(&world), BTreeSet::new());
    let copies = world.telegram.sent().len() - heard(&world, 0).len();
    println!("seed {seed}: {faults} faults, {} messages answered, {copies} labelled copies", asked.len());
}
