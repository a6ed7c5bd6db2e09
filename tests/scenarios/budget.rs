//! The caps on spend, and a subscription's window. A turn of 1,000 and 100 tokens costs $0.006.

use std::fs;

use jiff::Timestamp;
use maestro_fakes::world::{API_KEY, TEAMMATE, World};
use nix::sys::signal::Signal;

use crate::{Gate, OWNER, alerting, await_alert, await_note, outcomes, sent_to, world};

on_both_engines! {
    a_subscription_limit_parks_work_until_its_reset,
    a_subscription_is_governed_by_its_window_and_not_by_dollars,
    a_job_is_stopped_at_its_own_cap,
}

/// Ten cents.
const DIME: &str = "[[usage 0 5000]]";

/// A turn of that many calls at ten cents.
fn looks(calls: usize) -> String {
    format!(r#"{DIME} [[tool Read {{"file_path":"absent"}}]]"#).repeat(calls)
}

fn spent_today(world: &World) -> f64 {
    world.data(&["budget"])["today"]["spent_usd"].as_f64().unwrap()
}

fn subscribe(world: &mut World) -> &mut World {
    let secrets = fs::read_to_string(world.home.join(".env")).unwrap();
    let secrets =
        secrets.replace(&format!("ANTHROPIC_API_KEY={API_KEY}"), "CLAUDE_CODE_OAUTH_TOKEN=dummy-token");
    fs::write(world.home.join(".env"), secrets).unwrap();
    world
}

fn window(status: &str, used: f64, resets_at: i64) -> String {
    let headers = [
        ("status", status.to_owned()),
        ("reset", resets_at.to_string()),
        ("representative-claim", "five_hour".into()),
        ("5h-reset", resets_at.to_string()),
        ("5h-utilization", used.to_string()),
    ];
    headers.map(|(name, value)| format!("[[header anthropic-ratelimit-unified-{name} {value}]]")).concat()
}

#[test]
fn a_dollar_cap_holds_under_fifty_requests_at_once_and_after_a_restart() {
    let mut world = world();
    world.set("governor.daily_budget_usd", 1).set("governor.max_sessions", 50);
    (1..=50).for_each(|chat| _ = world.telegram.say(chat, &format!("[[sleep 0.2]] {DIME} [[say paid]]")));
    let paid = |world: &World| world.telegram.sent().iter().filter(|sent| sent.text == "paid").count();
    world.start().telegram.wait_sent(50);
    assert_eq!((paid(&world), spent_today(&world)), (10, 1.0));

    world.end(Signal::SIGKILL);
    await_note(world.start(), "DEFER 40: Today's budget of $1.00 is spent");
    assert_eq!((paid(&world), spent_today(&world)), (10, 1.0));

    world.text(&["budget", "raise", "1.5"]);
    await_note(&world, "DEFER 35: Today's budget of $1.50 is spent");
    assert_eq!(spent_today(&world), 1.5);
}

#[test]
fn long_turns_that_run_together_share_one_cap() {
    let mut world = world();
    world.set("governor.daily_budget_usd", 1).start().reply_to(1, "a cheap turn sets the expectation");
    (1..=8).for_each(|chat| _ = world.telegram.say(chat, &looks(9)));
    await_note(&world, "DEFER 8: Today's budget of $1.00 is spent");
    assert!(spent_today(&world) < 1.0 + 8.0 * 0.1, "one call of each turn may be in flight");
}

#[test]
fn a_raise_ends_the_wait_for_a_subscriptions_reset() {
    let mut world = world();
    let limit = window("rejected", 1.0, Timestamp::now().as_second() + 3600);
    subscribe(&mut world).start().reply_to(1, &format!("{limit} [[status 429 x1]] [[say at last]]"));
    await_note(&world, "DEFER 1: The Claude subscription has reached its usage limit");
    world.text(&["budget", "raise", "30"]);
    assert_eq!(world.telegram.wait_sent_at(1).text, "at last");
}

#[test]
fn the_owner_is_warned_once_near_the_cap_and_once_at_it_and_keeps_the_last_share() {
    let mut world = world();
    alerting(&mut world).set("governor.monthly_budget_usd", 0.5).start();
    (0..4).for_each(|_| _ = world.reply_to(1, DIME));
    await_alert(&world, "This month's budget of $0.50 is 80% spent");
    assert!(world.reply_to(TEAMMATE, "held").contains("I cannot answer right now"));
    assert_eq!(world.reply_to(1, &format!("{DIME} [[say mine]]")), "mine");
    await_alert(&world, "This month's budget of $0.50 is spent");

    world.end(Signal::SIGKILL);
    await_note(world.start(), "DEFER 1");
    world.telegram.say(1, "/budget 2");
    world.until("the teammate is answered", |world| sent_to(world, TEAMMATE).contains(&"held".into()));
    assert!(sent_to(&world, 1).iter().any(|text| text.starts_with("Spent $0.50 of $2.00 today")));
    assert_eq!(sent_to(&world, OWNER).iter().filter(|text| !text.starts_with("(Sent again")).count(), 2);
}

#[test]
fn spend_is_itemised_and_a_killed_turn_is_estimated() {
    let mut world = world();
    Gate::install(&mut world).set("agent.timezone", r#""Pacific/Kiritimati""#).start().reply_to(1, DIME);
    world.telegram.say(2, &(looks(2) + &Gate::message("cut")));
    Gate::await_arrival(&world, "cut");
    world.end(Signal::SIGKILL);
    world.start().until("the killed turn is paid for", |world| spent_today(world) == 0.5);
    assert_eq!(world.data(&["job", "show", "2"])["cost_usd"], 0.4);

    let day = Timestamp::now().in_tz("Pacific/Kiritimati").unwrap().date();
    let lines: Vec<_> = world
        .text(&["budget"])
        .lines()
        .map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "))
        .collect();
    assert_eq!(
        lines[3..],
        [
            format!("{day} telegram:1 rehearsal $0.10"),
            format!("{day} telegram:2 (killed turns, estimated) $0.40")
        ]
    );
}

fn a_job_is_stopped_at_its_own_cap(mut world: World) {
    world.set("governor.job_budget_usd", 0.29).start().reply_to(1, "warm, under a higher cap");
    world.set("governor.job_budget_usd", 0.15).text(&["reload"]);
    let notice = world.reply_to(1, &looks(9));
    assert!(notice.contains("more than the $0.15 that one job may"), "{notice}");
    assert!((0.15..0.3).contains(&spent_today(&world)));
    assert_eq!(world.reply_to(1, "next"), "next");
}

fn a_subscription_limit_parks_work_until_its_reset(mut world: World) {
    subscribe(&mut world).start().reply_to(1, "warm");
    let reset = Timestamp::now().as_second() + 8;
    let notice =
        world.reply_to(1, &format!("{} [[status 429 x1 raw]] [[say first]]", window("rejected", 1.0, reset)));
    assert!(notice.contains("usage limit") && !notice.contains("raw"), "{notice}");
    world.telegram.say(2, "second");
    world.until_quiet();
    assert!(Timestamp::now().as_second() >= reset);
    assert_eq!(sent_to(&world, 1)[2..], ["first"]);
    assert_eq!(outcomes(&world, 2), ["unavailable", "answered"]);
    assert_eq!(outcomes(&world, 3), ["answered"]);
}

fn a_subscription_is_governed_by_its_window_and_not_by_dollars(mut world: World) {
    subscribe(&mut world).set("governor.daily_budget_usd", 0.05).start().reply_to(1, DIME);
    assert_eq!(world.reply_to(TEAMMATE, "no dollars are spent"), "no dollars are spent");
    world.reply_to(1, &window("allowed", 0.9, Timestamp::now().as_second() + 3600));
    assert!(world.reply_to(TEAMMATE, "held").contains("I cannot answer right now"));
    assert!(world.text(&["budget"]).starts_with("On a subscription, with 90% of its usage window gone"));
    assert_eq!(world.reply_to(1, "the rest is mine"), "the rest is mine");
}
