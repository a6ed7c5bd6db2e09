//! Records as people and models read them.

use std::fmt::{Display, Write};

use jiff::Timestamp;
use maestro_protocols::abridge;
use maestro_protocols::operations::Shown;
use maestro_protocols::work::operations::Detail;
use maestro_protocols::work::{Entry, Item};
use maestro_runtime::clock;

pub fn shown<T>(data: T, describe: impl FnOnce(&T) -> String) -> Shown<T> {
    Shown { text: describe(&data), data }
}

pub fn join(parts: impl IntoIterator<Item = impl Display>, separator: &str) -> String {
    parts.into_iter().map(|part| part.to_string()).collect::<Vec<_>>().join(separator)
}

pub fn first_line(text: &str) -> String {
    let line = text.lines().map(str::trim).find(|line| !line.is_empty()).unwrap_or_default();
    if line.chars().count() <= 160 { line.into() } else { line.chars().take(159).chain(['…']).collect() }
}

pub fn ago(then: Timestamp) -> String {
    clock::spell(clock::elapsed(then, Timestamp::now())) + " ago"
}

/// One indented line for each fact that is known.
pub fn facts<const N: usize>(heading: String, facts: [(&str, Option<String>); N]) -> String {
    let width =
        facts.iter().filter(|(_, fact)| fact.is_some()).map(|(label, _)| label.len()).max().unwrap_or(0);
    let line =
        |(label, fact): (&str, Option<String>)| Some(format!("\n  {label:width$}  {}", indent(&fact?)));
    heading + &facts.into_iter().filter_map(line).collect::<String>()
}

pub fn any_of(parts: &[impl Display]) -> Option<String> {
    (!parts.is_empty()).then(|| join(parts, ", "))
}

/// Keeps a writer's later lines from passing for records of their own.
fn indent(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\n', "\n    ")
}

/// A team's states are written in capitals.
pub fn state(item: &Item) -> String {
    if item.team.is_some() { item.state.to_string().to_uppercase() } else { item.state.to_string() }
}

pub fn line(item: &Item) -> String {
    let detail = match (&item.team, &item.holder) {
        (Some(terms), _) if terms.abandoned.is_some() => format!("{}, abandoned", terms.assigned_to),
        (Some(terms), _) => join(
            [terms.assigned_to.to_string()].into_iter().chain(terms.outcome.map(|it| it.to_string())),
            ", ",
        ),
        (None, Some(holder)) => format!("{}, held by {holder}", item.kind),
        (None, None) => item.kind.to_string(),
    };
    format!("{} {} ({detail}) {}", item.id, state(item), first_line(&item.title))
}

pub fn entry(Entry { at, actor, kind, flag, body }: &Entry) -> String {
    let flag = flag.map(|flag| format!(" [{flag}]")).unwrap_or_default();
    format!("{}, {actor}: {kind}{flag}{}{}", ago(*at), if body.is_empty() { "" } else { ": " }, indent(body))
}

pub fn detail(Detail { item, history, child_ids, next_step }: &Detail) -> String {
    let claims = item.evidence.claims.iter().map(|claim| format!("{} (proof: {})", claim.claim, claim.proof));
    let mut text = facts(
        line(item),
        [
            ("objective", (first_line(&item.title) != item.title).then(|| item.title.clone())),
            ("acceptance", item.acceptance.clone()),
            ("created", Some(format!("{} by {}", ago(item.created_at), item.created_by))),
            ("parent", item.parent.map(|parent| parent.to_string())),
            ("children", any_of(child_ids).map(|ids| abridge(&ids, 1000))),
            ("blocked by", any_of(&item.blocked_by)),
            ("atomic", item.atomic_reason.clone()),
            ("dispatches", any_of(&item.dispatches)),
            ("claims", any_of(&claims.collect::<Vec<_>>())),
            ("commit", item.evidence.candidate.clone()),
        ],
    );
    if let earlier @ 1.. = item.entries as usize - history.len() {
        let _ = write!(text, "\n({earlier} earlier entries)");
    }
    text.extend(history.iter().map(|it| format!("\n{}", entry(it))));
    text + "\nNext: " + next_step
}
