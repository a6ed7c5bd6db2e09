//! The policies that may refuse to start, finish or cancel an item. The first refusal wins.

use maestro_config::Gate;
use maestro_protocols::work::records::{DispatchState, Lane};
use maestro_protocols::work::{Item, Kind, Standing, State};
use maestro_protocols::{Code, Problem};

use super::dispatches;
use crate::{Draft, render};

pub struct Refusal {
    pub origin: String,
    pub reason: String,
    remedy: String,
}

impl Refusal {
    fn of(origin: impl ToString, reason: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { origin: origin.to_string(), reason: reason.into(), remedy: remedy.into() }
    }
}

const BLOCKERS: &str = "blockers";
/// A gate that cannot be switched off.
const DISPATCH: &str = "dispatch";

impl From<Refusal> for Problem {
    fn from(Refusal { origin, reason, remedy }: Refusal) -> Self {
        match origin.as_str() {
            BLOCKERS => Self::new(Code::Blocked, reason, remedy),
            _ => Self::new(Code::GateBlocked, format!("The {origin} gate refuses: {reason}"), remedy),
        }
    }
}

pub fn standing(item: &Item, is_blocked: bool) -> Standing {
    match item.state {
        State::Open => {
            Standing::Open { is_blocked, is_loose: is_loose(item), lacks_research: lacks_research(item) }
        }
        State::Active | State::Returned => Standing::Active,
        State::Done => Standing::Done,
        State::Cancelled => Standing::Cancelled,
    }
}

fn is_loose(item: &Item) -> bool {
    item.kind.is_write_like() && item.parent.is_none() && item.children == 0 && item.atomic_reason.is_none()
}

fn lacks_research(item: &Item) -> bool {
    item.kind == Kind::Feature && item.parent.is_none() && !item.marks.is_researched
}

pub fn on_start(draft: &Draft, item: &Item) -> Result<Option<Refusal>, Problem> {
    let (id, session, dispatches) = (item.id, draft.session()?, draft.dispatches_of(item)?);
    let mut held = dispatches
        .iter()
        .filter(|it| it.state == DispatchState::Open && it.holder.as_ref() == Some(&session));
    Ok(Some(if let Some(blockers) = render::any_of(&draft.blockers(item)?) {
        let remedy = format!("Finish those first, or run `maestro work unblock {id} --by ID`");
        Refusal::of(BLOCKERS, format!("{id} waits for {blockers}"), remedy)
    } else if draft.gates.is_on(Gate::Breakdown) && is_loose(item) {
        let remedy = format!(
            "Add steps with `maestro work add TITLE --parent {id}`, or run `maestro work start {id} --atomic-reason WHY`"
        );
        Refusal::of(Gate::Breakdown, format!("{id} has no parent, no children and no atomic reason"), remedy)
    } else if dispatches.iter().any(|dispatch| dispatches::is_sealed(item, &dispatches, dispatch.round)) {
        let remedy = format!("Wait for its handbacks, or run `maestro dispatch unseal {id} --reason WHY`");
        Refusal::of(DISPATCH, format!("a council on {id} is sealed"), remedy)
    } else if let Some(dispatch) = held.find(|dispatch| dispatch.contract.lane != Lane::Delivery) {
        let reason =
            format!("you hold {} in the {} lane, which may not write", dispatch.id, dispatch.contract.lane);
        Refusal::of(DISPATCH, reason, format!("Run `maestro handback file {}` first", dispatch.id))
    } else if draft.gates.is_on(Gate::Research) && lacks_research(item) {
        let remedy =
            format!("Run `maestro work note {id} 'research: …'`, or finish a child of kind research");
        Refusal::of(Gate::Research, format!("the feature {id} has not been researched"), remedy)
    } else {
        return Ok(None);
    }))
}

pub fn on_cancel(draft: &Draft, item: &Item) -> Result<(), Problem> {
    match draft.dispatches_of(item)?.iter().find(|dispatch| dispatch.state == DispatchState::Open) {
        Some(open) => {
            let remedy =
                format!("Wait for its handback, or run `maestro dispatch cancel {} --reason WHY`", open.id);
            Err(Refusal::of(DISPATCH, format!("{} is still open on {}", open.id, item.id), remedy).into())
        }
        None => Ok(()),
    }
}

/// `item` holds the evidence that is offered. `is_paired` says whether each claim came with one proof.
pub fn on_finish(draft: &Draft, item: &Item, is_paired: bool) -> Result<(), Problem> {
    on_cancel(draft, item)?;
    let (id, evidence, session, is_parent) = (item.id, &item.evidence, draft.session()?, item.children > 0);
    let lacks = |prefix| !evidence.claims.iter().any(|claim| claim.claim.to_lowercase().starts_with(prefix));
    let with = |arguments| format!("Run `maestro work done {id} {arguments}`");
    let checks = [
        (Gate::Proof, !is_paired, "claims and proofs are not one to one", with("--claim C --proof P")),
        (
            Gate::Proof,
            evidence.text.is_none() && evidence.claims.is_empty(),
            "there is no evidence",
            with("--evidence TEXT"),
        ),
        (
            Gate::Tdd,
            item.kind.is_write_like() && lacks("test:"),
            "no proven claim starts with `test:`",
            with("--claim 'test: …' --proof P"),
        ),
        (
            Gate::Qa,
            is_parent && lacks("qa:"),
            "no proven claim starts with `qa:`",
            with("--claim 'qa: …' --proof P"),
        ),
        (
            Gate::Witness,
            is_parent && item.marks.witnesses.iter().all(|witness| *witness == session),
            "no other session has witnessed it",
            format!("Have another session run `maestro work note {id} 'witness: …'`"),
        ),
    ];
    let refused = checks.into_iter().find(|(gate, refuses, ..)| *refuses && draft.gates.is_on(*gate));
    refused.map_or(Ok(()), |(gate, _, reason, remedy)| Err(Refusal::of(gate, reason, remedy).into()))
}
