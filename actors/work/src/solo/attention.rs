//! What needs looking at. Findings are worked out on each read, and date from the records that they rest on.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use maestro_protocols::Problem;
use maestro_protocols::operations::Shown;
use maestro_protocols::tables::{DRAFTS, RUNNING_TEAMS, TEAM_SPEND};
use maestro_protocols::work::operations::FindingKind::*;
use maestro_protocols::work::operations::*;
use maestro_protocols::work::records::{Dispatch, DispatchState, Lane};
use maestro_protocols::work::team::Team;
use maestro_protocols::work::{Item, ProjectId};

use super::sessions;
use crate::{Draft, Outcome, render, team};

const FAILURES: u32 = 3;
const TIME_TO_ACCEPT: SignedDuration = SignedDuration::from_mins(10);
const LESSONS: u32 = 5;
const TIME_TO_LEARN: SignedDuration = SignedDuration::from_hours(7 * 24);
const GREETING_FINDINGS: usize = 5;

struct Survey<'a> {
    draft: &'a Draft<'a>,
    patience: Patience,
    dispatches: Vec<Dispatch>,
    /// Whether to leave out what is a Lead's business within the project.
    is_for_hub: bool,
    findings: Vec<Finding>,
}

fn survey(draft: &Draft, patience: Patience, is_for_hub: bool) -> Result<Vec<Finding>, Problem> {
    let mut survey =
        Survey { dispatches: draft.live_dispatches()?, draft, patience, is_for_hub, findings: Vec::new() };
    let held: Vec<_> = draft.started()?.into_iter().filter(|item| item.holder.is_some()).collect();
    survey.leases(&held)?;
    survey.collisions(&held);
    survey.decisions()?;
    survey.dispatches()?;
    survey.team()?;
    if let Some((count, first)) = draft.project.lessons {
        let since = if count >= LESSONS { first } else { first + TIME_TO_LEARN };
        survey.find(
            LessonsPending,
            &[""; 0],
            since,
            format!("{count} lessons are pending"),
            "maestro recipe show improve".into(),
        );
    }
    survey.findings.sort_by_key(|finding| (!finding.needs_human, finding.since));
    Ok(survey.findings)
}

impl Survey<'_> {
    /// A finding counts once `since` has come.
    fn find(
        &mut self,
        kind: FindingKind,
        evidence: &[impl ToString],
        since: Timestamp,
        observed: String,
        action: String,
    ) {
        let (unknown, question) = match kind {
            StalledLease => ("whether its holder is thinking or stuck", "Should someone else take it?"),
            RepeatedFailure => {
                ("whether the approach or the premise is wrong", "What would have to be true for it to work?")
            }
            DecisionStale => ("whether work is going ahead without it", "Can it be locked as it stands?"),
            HumanDecisionRequired | TeamBlocked => ("what the owner wants", "What do you decide?"),
            ScopeCollision | LeadCollision => ("whether they touch the same files", "Who owns what?"),
            DispatchUnaccepted => ("whether anyone has seen it", "Is its pane still there?"),
            DispatchUnreturned => ("how far its holder has come", "Is it still worth waiting for?"),
            HandbackUnreviewed => {
                ("whether its claim holds", "Does it finish the work, or call for another dispatch?")
            }
            LessonsPending => ("which of them will recur", "What should change so that they do not?"),
        };
        if since <= self.draft.now {
            self.findings.push(Finding {
                kind,
                project: self.draft.project.name.clone(),
                evidence: evidence.iter().map(ToString::to_string).collect(),
                since,
                observed,
                unknown: unknown.into(),
                question: question.into(),
                smallest_action: action,
                needs_human: matches!(kind, HumanDecisionRequired | TeamBlocked),
            });
        }
    }

    fn lanes_of(&self, item: &Item) -> impl Iterator<Item = Lane> {
        let held =
            self.dispatches.iter().filter(|it| it.state == DispatchState::Open && it.holder == item.holder);
        held.map(|dispatch| dispatch.contract.lane)
    }

    fn leases(&mut self, held: &[Item]) -> Result<(), Problem> {
        for item in held {
            let (id, holder) = (item.id, item.holder.clone().unwrap_or_default());
            if let Some(presence) = self.draft.live(&holder)? {
                let observed =
                    format!("{holder} holds {id}, and was last seen {}", render::ago(presence.seen_at));
                let action = format!("maestro work reclaim {id} --reason WHY");
                self.find(
                    StalledLease,
                    &[id],
                    after(presence.seen_at, self.patience.stale),
                    observed,
                    action,
                );
            }
            if item.marks.failures >= FAILURES && !(self.is_for_hub && self.lanes_of(item).next().is_some()) {
                let observed = format!("{id} has failed {} times since it was started", item.marks.failures);
                self.find(
                    RepeatedFailure,
                    &[id],
                    item.updated_at,
                    observed,
                    format!("maestro work trace {id}"),
                );
            }
        }
        Ok(())
    }

    fn collisions(&mut self, held: &[Item]) {
        let mut families = BTreeMap::<_, Vec<_>>::new();
        for item in held
            .iter()
            .filter(|item| item.parent.is_some() || self.lanes_of(item).all(|lane| lane != Lane::Delivery))
        {
            families.entry(item.parent).or_default().push(item);
        }
        for (parent, items) in
            families.into_iter().filter(|(_, items)| items.iter().any(|item| item.holder != items[0].holder))
        {
            let ids: Vec<_> = items.iter().map(|item| item.id).collect();
            let observed = format!("{} are held by different sessions", render::join(&ids, ", "));
            let since = items.iter().map(|item| item.created_at).max().unwrap_or_default();
            let kind = if parent.is_some() { ScopeCollision } else { LeadCollision };
            self.find(kind, &ids, since, observed, "maestro work list --state active".into());
        }
    }

    fn decisions(&mut self) -> Result<(), Problem> {
        for (id, ()) in self.draft.all(DRAFTS)? {
            let decision = self.draft.decision(id)?;
            if let Some(work) = &decision.work
                && !self.draft.item(work.id)?.is_finished()
            {
                let (kind, wait) = match decision.needs_owner {
                    true => (HumanDecisionRequired, SignedDuration::ZERO),
                    false => (DecisionStale, self.patience.decision_stale),
                };
                let observed =
                    format!("{id} on {work} is still a draft: {}", render::first_line(&decision.text));
                self.find(
                    kind,
                    &[id],
                    after(decision.at, wait),
                    observed,
                    format!("maestro decision lock {id}"),
                );
            }
        }
        Ok(())
    }

    fn dispatches(&mut self) -> Result<(), Problem> {
        let dispatches = self.dispatches.clone();
        for dispatch @ Dispatch { id, work, opened_at, .. } in &dispatches {
            let (cancel, handback) =
                (format!("maestro dispatch cancel {id} --reason WHY"), dispatch.handback_id().to_string());
            match (dispatch.state, &dispatch.holder) {
                (DispatchState::Open, None) => {
                    self.find(
                        DispatchUnaccepted,
                        &[id],
                        *opened_at + TIME_TO_ACCEPT,
                        format!("nobody holds {id} on {work}"),
                        cancel,
                    );
                }
                (DispatchState::Open, Some(holder)) => {
                    let is_live = self.draft.live(holder)?.is_some();
                    let since =
                        if is_live { after(*opened_at, self.patience.dispatch_stale) } else { *opened_at };
                    let observed = format!(
                        "{holder}{} has not handed back {id}",
                        if is_live { "" } else { ", which has ended," }
                    );
                    self.find(DispatchUnreturned, &[id], since, observed, cancel);
                }
                (DispatchState::Returned, _) => {
                    let cites = |later: &Dispatch| {
                        let contract = serde_json::json!(later.contract).to_string();
                        later.id > *id
                            && contract.split(|c: char| !c.is_alphanumeric()).any(|word| word == handback)
                    };
                    if !dispatches.iter().any(cites) && !self.draft.is_sealed(dispatch)? {
                        let (since, observed) = (
                            dispatch.returned_at.unwrap_or(*opened_at),
                            format!("{handback} on {work} awaits review"),
                        );
                        self.find(
                            HandbackUnreviewed,
                            &[&handback],
                            since,
                            observed,
                            format!("maestro handback show {handback}"),
                        );
                    }
                }
                (DispatchState::Cancelled, _) => {}
            }
        }
        Ok(())
    }

    fn team(&mut self) -> Result<(), Problem> {
        let name = &self.draft.project.name;
        let Some(team) = self.draft.store.get(RUNNING_TEAMS, name)? else { return Ok(()) };
        let Team { items, budget, started_at, .. } = self.draft.team(&team)?;
        if self.draft.store.get(TEAM_SPEND, &team)?.unwrap_or_default() >= budget {
            let action = format!("maestro team budget {name} USD");
            self.find(TeamBlocked, &[&team], started_at, format!("the team has spent its {budget}"), action);
        }
        for id in items {
            let item = self.draft.item(id)?;
            if team::waits_for_hub(&item) {
                let action = format!("maestro decide CHOICE --why REASON --work {name}:{id}");
                self.find(
                    TeamBlocked,
                    &[id],
                    item.updated_at,
                    format!("the team waits for you on {id}"),
                    action,
                );
            }
        }
        Ok(())
    }
}

fn after(time: Timestamp, wait: SignedDuration) -> Timestamp {
    time.checked_add(wait).unwrap_or(Timestamp::MAX)
}

pub fn list(draft: &mut Draft, ListAttention { patience }: ListAttention) -> Outcome<Vec<Finding>> {
    let packet = |finding: &Finding| {
        let facts = [
            ("unknown", &finding.unknown),
            ("question", &finding.question),
            ("try", &finding.smallest_action),
        ];
        render::facts(headline(finding), facts.map(|(label, fact)| (label, Some(fact.clone()))))
    };
    Ok(Shown::list(survey(draft, patience, false)?, packet, "Nothing needs attention."))
}

pub fn brief(draft: &mut Draft, GetBrief { patience }: GetBrief) -> Outcome<Brief> {
    let mut brief = Brief { findings: Vec::new(), missing: Vec::new() };
    for project in draft.registered()? {
        if project.root.as_ref().is_some_and(|root| root.exists()) {
            draft.project = project;
            brief.findings.extend(survey(draft, patience, true)?);
        } else {
            brief.missing.push(project.name);
        }
    }
    Ok(render::shown(brief, |Brief { findings, missing }| {
        let well = findings.is_empty().then(|| "Nothing needs attention in any project.".to_owned());
        let findings = findings
            .iter()
            .map(|it| format!("{}: {}; try `{}`", it.project, headline(it), it.smallest_action));
        let skipped = |name: &ProjectId| format!("{name}: skipped, because its directory is missing");
        render::join(well.into_iter().chain(findings).chain(missing.iter().map(skipped)), "\n")
    }))
}

/// What a session is told at its start and with each prompt. With nothing to say, it costs no tokens.
pub fn greet(draft: &mut Draft, _: RecordSession) -> Outcome<Vec<Finding>> {
    let leases =
        render::any_of(&sessions::view(draft)?.leases).map(|ids| format!("maestro: you hold {ids}."));
    Ok(render::shown(survey(draft, Patience::default(), false)?, |findings| {
        let lines =
            findings.iter().take(GREETING_FINDINGS).map(|finding| format!("maestro: {}", headline(finding)));
        let more =
            (findings.len() > GREETING_FINDINGS).then(|| "maestro: `maestro attention` has more.".to_owned());
        render::join(leases.into_iter().chain(lines).chain(more), "\n")
    }))
}

fn headline(finding: &Finding) -> String {
    format!(
        "{} {}{}",
        finding.kind,
        finding.observed,
        if finding.needs_human { " (a person must decide)" } else { "" }
    )
}
