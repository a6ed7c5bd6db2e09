//! Dispatches, their handbacks, and the councils that overlapping ones form.

use maestro_protocols::operations::Shown;
use maestro_protocols::tables::{DISPATCHES, LIVE_DISPATCHES};
use maestro_protocols::work::operations::*;
use maestro_protocols::work::records::{Dispatch, DispatchState};
use maestro_protocols::work::{DispatchId, EntryKind, Item, Layer};
use maestro_protocols::{Code, Problem};

use crate::draft::invalid_state;
use crate::{Draft, Outcome, render};

const PER_ITEM_LIMIT: usize = 1000;

/// Until every member of a council has handed back, nobody reads any handback.
pub fn is_sealed(item: &Item, dispatches: &[Dispatch], round: u32) -> bool {
    let members = || dispatches.iter().filter(|it| it.round == round && it.state != DispatchState::Cancelled);
    members().count() > 1
        && members().any(|it| it.state == DispatchState::Open)
        && item.marks.unsealed_round != Some(round)
}

impl Draft<'_> {
    pub fn dispatches_of(&self, item: &Item) -> Result<Vec<Dispatch>, Problem> {
        item.dispatches.iter().map(|&id| self.dispatch(id)).collect()
    }

    /// Those of all unfinished work.
    pub fn live_dispatches(&self) -> Result<Vec<Dispatch>, Problem> {
        self.all(LIVE_DISPATCHES)?.into_iter().map(|(id, ())| self.dispatch(id)).collect()
    }

    pub fn is_sealed(&self, dispatch: &Dispatch) -> Result<bool, Problem> {
        let item = self.item(dispatch.work)?;
        Ok(is_sealed(&item, &self.dispatches_of(&item)?, dispatch.round))
    }

    fn dispatch(&self, id: DispatchId) -> Result<Dispatch, Problem> {
        self.need(DISPATCHES, id, "dispatch list")
    }

    fn open_dispatch(&self, id: DispatchId) -> Result<Dispatch, Problem> {
        let dispatch = self.dispatch(id)?;
        let remedy = format!("Open a new one with `maestro dispatch open {}`", dispatch.work);
        match dispatch.state {
            DispatchState::Open => Ok(dispatch),
            DispatchState::Returned => {
                Err(Problem::new(Code::HandbackExists, format!("{id} has been handed back"), remedy))
            }
            DispatchState::Cancelled => Err(invalid_state(format!("{id} was cancelled"), remedy)),
        }
    }

    fn save_dispatch(&mut self, dispatch: Dispatch, news: &str) -> Outcome<Dispatch> {
        let news = format!("{} {news}", dispatch.id);
        self.put(DISPATCHES, dispatch.id, &dispatch);
        self.log(&mut self.item(dispatch.work)?, EntryKind::Dispatch, &news)?;
        Ok(render::shown(dispatch, |_| news))
    }
}

fn refuse<T>(code: Code, message: String, remedy: String) -> Result<T, Problem> {
    Err(Problem::new(code, message, remedy))
}

pub fn open(draft: &mut Draft, OpenDispatch { work, contract }: OpenDispatch) -> Outcome<Dispatch> {
    let mut item = draft.unfinished(work)?;
    let earlier = draft.dispatches_of(&item)?;
    if earlier.len() >= PER_ITEM_LIMIT {
        return refuse(
            Code::TooLarge,
            format!("{work} has had 1,000 dispatches"),
            "Go on in a new item".into(),
        );
    }
    let is_joining = earlier.iter().any(|dispatch| dispatch.state == DispatchState::Open);
    draft.project.last.dispatch += 1;
    let news = format!("opened in the {} lane: {}", contract.lane, render::first_line(&contract.objective));
    let dispatch = Dispatch {
        id: DispatchId(draft.project.last.dispatch),
        work,
        round: earlier.last().map_or(0, |last| last.round) + u32::from(!is_joining),
        contract,
        state: DispatchState::Open,
        opened_by: draft.session()?,
        opened_at: draft.now,
        claimed_by: None,
        holder: None,
        handback: None,
        returned_at: None,
    };
    item.dispatches.push(dispatch.id);
    draft.save(&item)?;
    draft.put(LIVE_DISPATCHES, dispatch.id, &());
    draft.save_dispatch(dispatch, &news)
}

pub fn accept(draft: &mut Draft, AcceptDispatch { id }: AcceptDispatch) -> Outcome<Dispatch> {
    let (mut dispatch, session) = (draft.open_dispatch(id)?, draft.session()?);
    let other = |who: &Option<String>| who.clone().filter(|who| *who != session);
    let elsewhere = || "See `maestro dispatch list` for another".to_owned();
    if let Some(target) = other(&dispatch.contract.target_session) {
        return refuse(Code::TargetMismatch, format!("{id} is meant for {target}"), elsewhere());
    } else if let Some(holder) = other(&dispatch.holder) {
        return refuse(Code::DispatchHeld, format!("{id} is held by {holder}"), elsewhere());
    } else if let Some(claimant) = other(&dispatch.claimed_by) {
        return refuse(Code::DispatchClaimed, format!("{id} has been claimed by {claimant}"), elsewhere());
    }
    draft.be_present()?;
    let news = if dispatch.contract.target_session.is_some() || dispatch.holder.is_some() {
        format!("is held by {}", dispatch.holder.insert(session))
    } else {
        format!(
            "is claimed; its opener runs `maestro dispatch confirm {id} --session {}`",
            dispatch.claimed_by.insert(session)
        )
    };
    draft.save_dispatch(dispatch, &news)
}

pub fn confirm(draft: &mut Draft, ConfirmDispatch { id, session }: ConfirmDispatch) -> Outcome<Dispatch> {
    let dispatch = draft.open_dispatch(id)?;
    if dispatch.opened_by != draft.session()? {
        let remedy = format!("Confirm from that session, or run `maestro dispatch cancel {id} --reason WHY`");
        return refuse(
            Code::DispatchConfirmForbidden,
            format!("{id} was opened by {}", dispatch.opened_by),
            remedy,
        );
    } else if dispatch.claimed_by.as_ref() != Some(&session) {
        return refuse(
            Code::ClaimMismatch,
            format!("{session} has not claimed {id}"),
            format!("See `maestro dispatch show {id}`"),
        );
    }
    let news = format!("is held by {session}");
    draft.save_dispatch(Dispatch { holder: Some(session), ..dispatch }, &news)
}

pub fn cancel(draft: &mut Draft, CancelDispatch { id, reason }: CancelDispatch) -> Outcome<Dispatch> {
    let dispatch = Dispatch { state: DispatchState::Cancelled, ..draft.open_dispatch(id)? };
    draft.save_dispatch(dispatch, &format!("cancelled: {reason}"))
}

pub fn unseal(draft: &mut Draft, UnsealCouncil { work, reason }: UnsealCouncil) -> Outcome<Item> {
    let mut item = draft.unfinished(work)?;
    let dispatches = draft.dispatches_of(&item)?;
    let round =
        dispatches.last().map(|last| last.round).filter(|&round| is_sealed(&item, &dispatches, round));
    let unsealed = || {
        invalid_state(
            format!("No council on {work} is sealed"),
            format!("See `maestro dispatch list {work}`"),
        )
    };
    item.marks.unsealed_round = Some(round.ok_or_else(unsealed)?);
    draft.log(&mut item, EntryKind::Dispatch, &format!("council unsealed: {reason}"))?;
    Ok(render::shown(item, |_| format!("The council on {work} is open.")))
}

pub fn file_handback(
    draft: &mut Draft,
    FileHandback { dispatch: id, handback }: FileHandback,
) -> Outcome<Dispatch> {
    let (dispatch, session) = (draft.open_dispatch(id)?, draft.session()?);
    match (&dispatch.holder, &dispatch.claimed_by) {
        (Some(holder), _) if *holder == session => {}
        (Some(holder), _) => {
            return refuse(
                Code::DispatchHeld,
                format!("{id} is held by {holder}"),
                "File it from that session".into(),
            );
        }
        (None, Some(claimant)) => {
            let remedy = format!("Its opener runs `maestro dispatch confirm {id} --session {claimant}`");
            return refuse(
                Code::DispatchUnconfirmed,
                format!("The claim on {id} has not been confirmed"),
                remedy,
            );
        }
        (None, None) => {
            return refuse(
                Code::DispatchUnheld,
                format!("Nobody holds {id}"),
                format!("Run `maestro dispatch accept {id}`"),
            );
        }
    }
    if Layer::named_in(&handback.proof).is_none() {
        let remedy =
            "Say in --proof which of source, artifact, installed, live or journey you reached".into();
        return refuse(Code::EvidenceLayerRequired, "The proof names no layer".into(), remedy);
    } else if handback.status.needs_request() && handback.request.is_none() {
        return refuse(
            Code::MissingArgument,
            format!("{} needs a request", handback.status),
            "Add --request TEXT".into(),
        );
    }
    // The entry is open to all, so it says nothing of the content.
    let news = format!("handed back as {}", dispatch.handback_id());
    let returned = Dispatch {
        state: DispatchState::Returned,
        handback: Some(handback),
        returned_at: Some(draft.now),
        ..dispatch
    };
    draft.save_dispatch(returned, &news)
}

fn conceal(draft: &Draft, dispatch: Dispatch) -> Result<Dispatch, Problem> {
    let is_hidden = dispatch.handback.is_some() && draft.is_sealed(&dispatch)?;
    Ok(Dispatch { handback: dispatch.handback.filter(|_| !is_hidden), ..dispatch })
}

pub fn show(draft: &mut Draft, ShowDispatch { id }: ShowDispatch) -> Outcome<Dispatch> {
    Ok(render::shown(conceal(draft, draft.dispatch(id)?)?, |dispatch| {
        let contract = dispatch.contract.clone();
        let facts = [
            ("objective", Some(contract.objective)),
            ("owned scope", Some(contract.owned_scope)),
            ("excluded scope", Some(contract.excluded_scope)),
            ("mutation", Some(contract.mutation)),
            ("stop condition", Some(contract.stop_condition)),
            ("evidence required", Some(contract.evidence_required)),
            ("pane", Some(contract.pane)),
            ("opened", Some(format!("{} by {}", render::ago(dispatch.opened_at), dispatch.opened_by))),
            ("target", contract.target_session),
            ("claimed by", dispatch.claimed_by.clone()),
            ("holder", dispatch.holder.clone()),
        ];
        render::facts(line(dispatch), facts)
    }))
}

pub fn list(draft: &mut Draft, ListDispatches { work }: ListDispatches) -> Outcome<Vec<Dispatch>> {
    let dispatches =
        work.map_or_else(|| draft.live_dispatches(), |work| draft.dispatches_of(&draft.item(work)?))?;
    let visible =
        dispatches.into_iter().map(|dispatch| conceal(draft, dispatch)).collect::<Result<_, _>>()?;
    Ok(Shown::list(visible, line, "No dispatches."))
}

pub fn show_handback(draft: &mut Draft, ShowHandback { id }: ShowHandback) -> Outcome<Dispatch> {
    let filed = draft
        .get(DISPATCHES, DispatchId(id.0))?
        .and_then(|dispatch| Some((dispatch.handback.clone()?, dispatch)));
    let Some((handback, dispatch)) = filed else {
        return refuse(
            Code::NotFound,
            format!("There is no handback {id}"),
            "See `maestro handback list`".into(),
        );
    };
    if draft.is_sealed(&dispatch)? {
        let remedy =
            format!("Wait for the others, or run `maestro dispatch unseal {} --reason WHY`", dispatch.work);
        return refuse(Code::Sealed, format!("{id} is part of a sealed council"), remedy);
    }
    let facts = [
        ("claim", Some(handback.claim)),
        ("proof", Some(handback.proof)),
        ("assumptions", Some(handback.assumptions)),
        ("residual risks", Some(handback.residual_risks)),
        ("incidental findings", Some(handback.incidental_findings)),
        ("candidate", handback.candidate),
        ("request", handback.request),
    ];
    Ok(render::shown(dispatch, |dispatch| render::facts(line(dispatch), facts)))
}

fn line(dispatch: &Dispatch) -> String {
    let outcome = match (&dispatch.handback, dispatch.state) {
        (Some(handback), _) => format!(" as {} {}", dispatch.handback_id(), handback.status),
        (None, DispatchState::Returned) => format!(" as {}, sealed", dispatch.handback_id()),
        (None, _) => String::new(),
    };
    let Dispatch { id, state, work, contract, .. } = dispatch;
    format!("{id} {state}{outcome} ({work}, {}) {}", contract.lane, render::first_line(&contract.objective))
}
