//! Every reply arrives, once, however Telegram behaves.

use std::time::Duration;

use maestro_fakes::telegram::{Fault, Method};
use maestro_fakes::world::World;
use nix::sys::signal::Signal;

use crate::{REPEAT_LABEL, problems, sent_to, world};

on_both_engines!(replies_outlast_a_spell_of_502s_with_no_restart);

/// Fails sends to `chat`, or to any chat, as often as `faults` lasts.
fn fail_sends(
    world: &World,
    chat: Option<i64>,
    faults: impl IntoIterator<Item = Option<Fault>, IntoIter: Send + 'static>,
) {
    let mut faults = faults.into_iter();
    world.telegram.intercept(move |call| {
        let is_meant = call.method == Method::SendMessage && (chat.is_none() || call.chat_id == chat);
        is_meant.then(|| faults.next()).flatten().flatten()
    });
}

fn replies_outlast_a_spell_of_502s_with_no_restart(mut world: World) {
    fail_sends(world.start(), None, std::iter::repeat_with(|| Some(Fault::BadGateway)));
    (1..=5).for_each(|chat| _ = world.telegram.say(chat, "one"));
    world.telegram.say(1, "two");
    world.until("status owns up", |world| problems(world).concat().contains("not getting through"));
    world.telegram.wait_until(|state| {
        (1..=5)
            .all(|chat| state.calls.iter().any(|call| call.chat_id == Some(chat) && call.status == Some(502)))
    });
    world.telegram.heal();
    world.until_quiet();

    // A 502 does not say whether the message went out.
    let one = format!("{REPEAT_LABEL}one");
    assert_eq!(sent_to(&world, 1), [&one, "two"]);
    (2..=5).for_each(|chat| assert_eq!(sent_to(&world, chat), [one.as_str()]));
    assert!(world.actors().iter().all(|actor| actor["restarts"] == 0));
    assert_eq!(problems(&world), [""; 0]);
}

#[test]
fn a_stuck_chat_blocks_no_other_and_keeps_its_order() {
    let mut world = world();
    fail_sends(world.start(), Some(1), std::iter::repeat_with(|| Some(Fault::RetryAfter(1))));
    world.telegram.say(1, "one");
    world.telegram.say(1, "two");
    world.until("both wait", |world| world.data(&["status"])["work"]["unsent"] == 2);
    assert_eq!(world.reply_to(2, "not held up"), "not held up");
    world.telegram.heal();
    world.until_quiet();
    assert_eq!(sent_to(&world, 1), ["one", "two"]);
}

#[test]
fn a_flood_wait_silences_the_chat_across_a_restart_and_the_reply_goes_on_from_the_refused_part() {
    let mut world = world();
    fail_sends(world.start(), Some(1), [None, Some(Fault::RetryAfter(3))]);
    let paragraphs = ["a", "b", "c"].map(|letter| letter.repeat(3000));
    world.telegram.say(1, &paragraphs.join("\n\n"));
    world.until("the wait is stored", |world| !problems(world).is_empty());
    world.end(Signal::SIGKILL);
    world.start().telegram.say(1, "[[sleep 0.5]] [[say next]]");
    world.until_quiet();

    assert_eq!(sent_to(&world, 1), [&paragraphs[..], &["next".into()]].concat());
    let calls: Vec<_> = world.telegram.calls().into_iter().filter(|call| call.chat_id == Some(1)).collect();
    let refused = calls.iter().position(|call| call.status == Some(429)).unwrap();
    assert!(calls[refused + 1].at - calls[refused].at >= Duration::from_secs(3));
}

#[test]
fn a_send_with_an_unknown_outcome_is_repeated_once_with_a_label() {
    let mut world = world();
    fail_sends(world.start(), None, [Some(Fault::Withhold)]);
    world.reply_to(1, "hello");
    for _ in 0..2 {
        world.end(Signal::SIGKILL);
        world.start().until_quiet();
    }
    assert_eq!(sent_to(&world, 1), ["hello".into(), format!("{REPEAT_LABEL}hello")]);

    fail_sends(&world, None, [Some(Fault::Disconnect)]);
    world.telegram.say(2, "hello");
    world.until_quiet();
    assert_eq!(sent_to(&world, 2), ["hello".into(), format!("{REPEAT_LABEL}hello")]);
}

#[test]
fn an_undeliverable_reply_becomes_a_dead_letter_that_blocks_nothing() {
    let mut world = world();
    fail_sends(world.start(), Some(1), [Some(Fault::chat_not_found()), Some(Fault::blocked())]);
    for text in ["one", "two", "three"] {
        world.telegram.say(1, text);
    }
    world.until_quiet();
    world.end(Signal::SIGTERM);
    world.start().until_quiet();
    assert_eq!(sent_to(&world, 1), ["three"]);
    assert_eq!(world.data(&["status"])["work"]["dead_letters"], 2);
    assert!(world.text(&["outbox", "list"]).contains("chat not found"));

    world.text(&["outbox", "retry", "1"]);
    world.text(&["outbox", "discard", "2"]);
    world.until_quiet();
    assert_eq!(sent_to(&world, 1), ["three", "one"]);
    assert_eq!(world.text(&["outbox", "list"]), "Everything has been delivered.\n");
    assert_eq!(world.refusal(&["outbox", "retry", "2"]), (1, "NOT_FOUND".into()));
}

#[test]
fn markdown_becomes_telegrams_markup_or_plain_text_if_that_is_refused() {
    let mut world = world();
    let text = "**bold** <a@b.test> snake_case 1 < 2 & **open";
    assert_eq!(world.start().reply_to(1, text), "bold <a@b.test> snake_case 1 < 2 & **open");
    assert!(world.telegram.sent()[0].raw.starts_with("<b>bold</b> &lt;a@b.test&gt;"));

    fail_sends(&world, None, [Some(Fault::cannot_parse_entities("a new rule"))]);
    assert_eq!(world.reply_to(1, text), "bold <a@b.test> snake_case 1 < 2 & **open");
    assert_eq!(world.telegram.sent()[1].parse_mode, None);
}

#[test]
fn a_long_reply_is_split_validly_and_paced() {
    let mut world = world();
    let code = "let crab = \"🦀 <&>\";\n".repeat(1000);
    world.start().telegram.say(1, &format!("```rust\n{code}```"));
    world.until_quiet();
    let sent = world.telegram.sent();
    assert_eq!(sent.iter().map(|part| part.text.trim_end()).collect::<Vec<_>>().join("\n"), code.trim_end());
    assert!(sent.iter().all(|part| part.raw.starts_with(r#"<pre><code class="language-rust">"#)));
    assert!(sent.len() == 6 && sent[5].at - sent[0].at > Duration::from_millis(1900));
}
