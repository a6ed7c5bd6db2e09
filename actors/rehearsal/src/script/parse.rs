//! The syntax of directives.

use std::{mem, time::Duration};

use maestro_protocols::claude::ToolInput;

use super::{Delivery, Fault, Reply, Tokens};

/// Each verb with its usage. Any other word in double brackets is plain text.
const VERBS: [(&str, &str); 11] = [
    ("say", "[[say TEXT]]"),
    ("recall", "[[recall]]"),
    ("tool", "[[tool NAME {json}]]"),
    ("sleep", "[[sleep SECONDS]]"),
    ("drip", "[[drip SECONDS]]"),
    ("usage", "[[usage IN OUT]]"),
    ("header", "[[header NAME VALUE]]"),
    ("status", "[[status CODE xN TEXT]], with a CODE from 400 to 599"),
    ("cut", "[[cut]]"),
    ("crash", "[[crash]] or [[crash xN]]"),
    ("hang", "[[hang]] or [[hang xN]]"),
];

#[derive(Debug, thiserror::Error)]
#[error("malformed directive; write {usage}")]
pub struct Malformed {
    usage: &'static str,
}

pub enum Directed {
    Reply(Reply),
    Recall,
}

/// The script's replies in order. The last entry has none, and holds any trailing modifiers.
pub fn parse(mut script: &str) -> Result<Vec<(Option<Directed>, Delivery)>, Malformed> {
    let mut steps = Vec::new();
    let mut delivery = Delivery::default();
    while let Some((_, opened)) = script.split_once("[[") {
        let opened = opened.trim_start_matches('[');
        script = opened.trim_start_matches(|c: char| c.is_alphanumeric() || c == '_');
        let word = &opened[..opened.len() - script.len()];
        let Some(&(verb, usage)) = VERBS.iter().find(|(verb, _)| *verb == word) else { continue };

        let closed = if verb == "tool" { split_after_json(script) } else { script.split_once("]]") };
        let (argument, rest) = closed.ok_or(Malformed { usage })?;
        let argument = argument.trim();
        script = rest;
        let directed = match verb {
            "say" => Directed::Reply(Reply::Text(argument.to_owned())),
            "tool" => Directed::Reply(tool_call(argument).ok_or(Malformed { usage })?),
            "recall" => Directed::Recall,
            _ => {
                modify(&mut delivery, verb, argument).ok_or(Malformed { usage })?;
                continue;
            }
        };
        steps.push((Some(directed), mem::take(&mut delivery)));
    }
    steps.push((None, delivery));
    Ok(steps)
}

/// A tool's JSON may itself contain `]]`, so only a JSON parser can tell where the directive ends.
fn split_after_json(text: &str) -> Option<(&str, &str)> {
    let start = text.find('{')?;
    let mut values = serde_json::Deserializer::from_str(&text[start..]).into_iter::<serde::de::IgnoredAny>();
    values.next()?.ok()?;
    let (argument, rest) = text.split_at(start + values.byte_offset());
    Some((argument, rest.trim_start().strip_prefix("]]")?))
}

fn tool_call(argument: &str) -> Option<Reply> {
    let (name, json) = argument.split_at(argument.find('{')?);
    let input: ToolInput = serde_json::from_str(json).ok()?;
    let (name, stray) = first_word(name);
    (!name.is_empty() && stray.is_empty()).then(|| Reply::Tool { name: name.to_owned(), input })
}

fn modify(delivery: &mut Delivery, verb: &str, argument: &str) -> Option<()> {
    let (first, rest) = first_word(argument);
    match (verb, limit(argument)) {
        ("sleep", _) => delivery.sleep = seconds(argument)?,
        ("drip", _) => delivery.drip = seconds(argument)?,
        ("usage", _) => delivery.tokens = Tokens { input: first.parse().ok()?, output: rest.parse().ok()? },
        ("header", _) if !first.is_empty() => delivery.headers.push((first.to_lowercase(), rest.to_owned())),
        ("status", _) => {
            let code = first.parse().ok().filter(|code| (400..600).contains(code))?;
            let (limit, text) = limit(rest);
            let message = if text.is_empty() { format!("mock status {code}") } else { text.to_owned() };
            delivery.faults.push((Fault::Status { code, message }, limit));
        }
        ("cut", (None, "")) => delivery.faults.push((Fault::Cut, Some(1))),
        ("crash", (limit, "")) => delivery.faults.push((Fault::Crash, limit)),
        ("hang", (limit, "")) => delivery.faults.push((Fault::Hang, limit)),
        _ => return None,
    }
    Some(())
}

/// Takes a leading `xN` off `text`.
fn limit(text: &str) -> (Option<u64>, &str) {
    let (first, rest) = first_word(text);
    match first.strip_prefix('x').and_then(|digits| digits.parse().ok()) {
        Some(limit) => (Some(limit), rest),
        None => (None, text),
    }
}

fn first_word(text: &str) -> (&str, &str) {
    text.split_once(char::is_whitespace).map_or((text, ""), |(first, rest)| (first, rest.trim()))
}

fn seconds(text: &str) -> Option<Duration> {
    Duration::try_from_secs_f64(text.parse().ok()?).ok()
}
