//! What a team's members may do, and what comes of it. No clock, disk or process is seen from here.

mod stalls;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use jiff::Timestamp;
use maestro_protocols::work::team::{Cause, Outcome, Phase, Role, Stop, Team, Terms, Wake};
use maestro_protocols::work::{Entry, EntryKind, Flag, Item, State, WorkId};
use maestro_protocols::{Code, Problem};

use crate::draft::invalid_state;
use crate::render;

const ITEM_LIMIT: usize = 1000;
const SEAT_LIMIT: usize = 34;
/// A seat that has more waiting than this finds the rest with `status`.
const MAIL_LIMIT: usize = 50;
const RUNTIME: &str = "runtime";

/// One generation with all its items.
#[derive(Clone, Debug, PartialEq)]
pub struct Board {
    pub team: Team,
    pub items: BTreeMap<WorkId, Item>,
    pub now: Timestamp,
    pub effects: Vec<Effect>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    /// With its number among the item's entries.
    Record(WorkId, u32, Entry),
    TellHub(Cause, WorkId, String),
    Turn(Role, Vec<Wake>),
}

#[derive(Clone, Debug)]
pub enum Action {
    Add {
        id: WorkId,
        objective: String,
        acceptance: Option<String>,
        peer: Option<Role>,
        parent: Option<WorkId>,
    },
    Take(WorkId),
    Note(WorkId, String, Option<Flag>),
    Return(WorkId, String),
    Accept(WorkId, Outcome),
    /// The record itself is kept elsewhere.
    Decide(Option<WorkId>, String),
    Stop {
        reason: Option<String>,
        is_emergency: bool,
    },
}

pub fn terms(item: &Item) -> &Terms {
    item.team.as_ref().expect("a board holds only a team's items")
}

fn terms_mut(item: &mut Item) -> &mut Terms {
    item.team.as_mut().expect("a board holds only a team's items")
}

pub fn forbidden(role: &Role, what: &str, remedy: &str) -> Problem {
    Problem::new(Code::RoleForbidden, format!("The {role} may not {what}"), remedy)
}

const SEE_STATUS: &str = "`maestro status` marks what waits for you";

impl Board {
    /// After an error the board is as it was.
    pub fn act(&mut self, role: &Role, action: Action) -> Result<(), Problem> {
        let id = &self.team.id;
        match self.team.phase {
            Phase::Running => {}
            Phase::Stopping(_) => {
                return Err(Problem::new(
                    Code::TeamStopInProgress,
                    format!("Team {id} is stopping"),
                    "See `maestro status`",
                ));
            }
            Phase::Stopped(..) => return Err(super::no_active_team(&id.project)),
        }
        match action {
            Action::Add { id, objective, acceptance, peer, parent } => {
                let item =
                    Item { acceptance, parent, ..Item::new(id, &objective, &role.to_string(), self.now) };
                self.add(role, item, peer)?;
            }
            Action::Take(id) => self.take(role, id)?,
            Action::Note(id, body, flag) => self.note(role, id, &body, flag)?,
            Action::Return(id, body) => self.hand_in(role, id, &body)?,
            Action::Accept(id, outcome) => self.accept(role, id, outcome)?,
            Action::Decide(id, text) => self.decide(role, id, &text)?,
            Action::Stop { reason, is_emergency } => self.stop(role, reason, is_emergency)?,
        }
        if let Some(seat) = self.team.seats.get_mut(role) {
            (seat.is_nudged, seat.refused, seat.failure) = (false, None, None);
        }
        self.settle();
        Ok(())
    }

    pub fn item(&self, id: WorkId) -> Result<&Item, Problem> {
        self.items.get(&id).ok_or_else(|| {
            Problem::new(Code::NotFound, format!("Team {} has no {id}", self.team.id), SEE_STATUS)
        })
    }

    /// A Peer knows only its own items.
    pub fn item_for(&self, role: &Role, id: WorkId) -> Result<&Item, Problem> {
        match self.item(id)? {
            item if can_see(role, item) => Ok(item),
            _ => Err(forbidden(role, &format!("open {id}, which is another's"), SEE_STATUS)),
        }
    }

    pub fn children(&self, id: WorkId) -> impl Iterator<Item = &Item> {
        self.items.values().filter(move |item| item.parent == Some(id))
    }

    fn change(&mut self, id: WorkId) -> &mut Item {
        self.items.get_mut(&id).expect("it has been looked up")
    }

    fn add(&mut self, role: &Role, mut item: Item, peer: Option<Role>) -> Result<(), Problem> {
        let assignee = match (role, peer) {
            (Role::Hub, None) if self.items.is_empty() => Role::Lead,
            (Role::Supervisor, None) if item.parent.is_none() => Role::Lead,
            (Role::Supervisor, _) => {
                return Err(forbidden(
                    role,
                    "assign to a Peer, or under an item",
                    "Leave out --to and --parent",
                ));
            }
            (Role::Lead, Some(peer)) => peer,
            (Role::Lead, None) => {
                return Err(Problem::new(
                    Code::MissingArgument,
                    "A Lead's item needs a Peer",
                    "Add --to NAME",
                ));
            }
            _ => {
                return Err(forbidden(
                    role,
                    "add work",
                    "Ask for it with `maestro work note ID WHY --blocked`",
                ));
            }
        };
        if self.items.len() >= ITEM_LIMIT
            || self.team.seats.len() >= SEAT_LIMIT && !self.team.seats.contains_key(&assignee)
        {
            let message = "A generation has at most 1,000 items and 32 Peers";
            return Err(Problem::new(
                Code::TooLarge,
                message,
                "Use a Peer that is open, or leave the rest to the next generation",
            ));
        }
        if *role == Role::Lead {
            let parent = self.change(self.parent_for(item.parent)?);
            (parent.children, parent.unfinished_children) =
                (parent.children + 1, parent.unfinished_children + 1);
            item.parent = Some(parent.id);
        }
        item.team = Some(Terms {
            generation: self.team.id.generation,
            assigned_to: assignee.clone(),
            current_return: None,
            return_revision: 0,
            is_rework_granted: false,
            blocked: Vec::new(),
            outcome: None,
            accepted_by: None,
            abandoned: None,
        });
        let (id, title) = (item.id, item.title.clone());
        self.team.items.push(id);
        self.team.seats.entry(assignee.clone()).or_default();
        self.items.insert(id, item);
        self.wake(&assignee, Some(role), id, Cause::Assigned, &title);
        Ok(())
    }

    /// A Peer's work lands on one of the Lead's items, so that the Supervisor reviews it too.
    fn parent_for(&self, named: Option<WorkId>) -> Result<WorkId, Problem> {
        named.map(|id| self.item(id)).transpose()?;
        let own =
            self.items.values().filter(|item| terms(item).assigned_to == Role::Lead && !item.is_finished());
        let fitting = own.filter(|item| named.is_none_or(|id| id == item.id));
        fitting
            .max_by_key(|item| (item.state == State::Active, item.updated_at))
            .map(|item| item.id)
            .ok_or_else(|| {
                invalid_state(
                    "A Peer's item must be part of an unfinished item of the Lead's".into(),
                    SEE_STATUS,
                )
            })
    }

    fn assigned(&self, role: &Role, id: WorkId, verb: &str) -> Result<&Item, Problem> {
        match self.item(id)? {
            item if terms(item).assigned_to == *role => Ok(item),
            item => Err(forbidden(
                role,
                &format!("{verb} {id}, which is assigned to the {}", terms(item).assigned_to),
                SEE_STATUS,
            )),
        }
    }

    fn reviewed(&self, role: &Role, id: WorkId) -> Result<&Item, Problem> {
        match self.item(id)? {
            item if terms(item).assigned_to.above() == *role => Ok(item),
            item => Err(forbidden(
                role,
                &format!("review {id}, which is for the {}", terms(item).assigned_to.above()),
                SEE_STATUS,
            )),
        }
    }

    fn wrong_state(&self, item: &Item, verb: &str) -> Problem {
        let message = format!("{} is {}, so it cannot be {verb}", item.id, render::state(item));
        invalid_state(message, format!("Next: {}", self.next_step(item)))
    }

    fn take(&mut self, role: &Role, id: WorkId) -> Result<(), Problem> {
        let item = self.assigned(role, id, "take")?;
        match item.state {
            State::Open => {}
            State::Returned if terms(item).is_rework_granted => {}
            State::Returned => {
                let remedy = format!(
                    "End your turn; its reviewer accepts it, or runs `maestro work note {id} WHY --rework`"
                );
                return Err(Problem::new(
                    Code::ReworkRequired,
                    format!("{id} is RETURNED, and no rework has been granted"),
                    remedy,
                ));
            }
            _ => return Err(self.wrong_state(item, "taken")),
        }
        self.advance(id, State::Active, role, EntryKind::Take, "").current_return = None;
        Ok(())
    }

    fn hand_in(&mut self, role: &Role, id: WorkId, body: &str) -> Result<(), Problem> {
        let item = self.assigned(role, id, "return")?;
        if item.state != State::Active || item.unfinished_children > 0 {
            return Err(self.wrong_state(item, "returned"));
        }
        let terms = self.advance(id, State::Returned, role, EntryKind::Return, body);
        (terms.current_return, terms.return_revision) = (Some(body.into()), terms.return_revision + 1);
        self.wake(&role.above(), Some(role), id, Cause::Returned, body);
        Ok(())
    }

    fn accept(&mut self, role: &Role, id: WorkId, outcome: Outcome) -> Result<(), Problem> {
        let item = self.reviewed(role, id)?;
        if !matches!((item.state, outcome), (State::Returned, _) | (State::Open, Outcome::Cancelled))
            || item.unfinished_children > 0
        {
            return Err(self.wrong_state(item, &format!("{outcome} yet")));
        }
        let (assignee, parent, result) =
            (terms(item).assigned_to.clone(), item.parent, terms(item).current_return.clone());
        let terms = self.advance(id, State::Done, role, EntryKind::Acceptance, &outcome.to_string());
        (terms.outcome, terms.accepted_by) = (Some(outcome), Some(role.clone()));
        parent.into_iter().for_each(|parent| self.change(parent).unfinished_children -= 1);
        let cause = if outcome == Outcome::Accepted { Cause::Accepted } else { Cause::Cancelled };
        self.wake(&assignee, Some(role), id, cause, "nothing more is needed on it");
        if id == self.team.items[0] {
            self.wake(&Role::Hub, Some(role), id, cause, &result.unwrap_or_default());
        }
        Ok(())
    }

    fn note(&mut self, role: &Role, id: WorkId, body: &str, flag: Option<Flag>) -> Result<(), Problem> {
        if *role == Role::Hub {
            return Err(forbidden(role, "write notes", "Use `maestro decide CHOICE --why REASON --work ID`"));
        }
        self.item_for(role, id)?;
        if flag == Some(Flag::Rework) {
            let item = self.reviewed(role, id)?;
            if item.state != State::Returned {
                return Err(self.wrong_state(item, "reworked"));
            } else if terms(item).is_rework_granted {
                let message = format!("Rework of this return of {id} has been granted already");
                return Err(Problem::new(Code::ReworkAlreadyGranted, message, "Add to it with a plain note"));
            }
            terms_mut(self.change(id)).is_rework_granted = true;
        }
        self.record(id, Some(role), EntryKind::Note, flag, body);
        match flag {
            Some(Flag::Blocked) => self.block(role, Some(role), id, body),
            Some(Flag::Rework) => self.answer(role, id, Cause::Rework, body),
            _ => self.answer(role, id, Cause::Note, body),
        }
        Ok(())
    }

    fn decide(&mut self, role: &Role, id: Option<WorkId>, text: &str) -> Result<(), Problem> {
        if let Role::Peer(_) = role {
            return Err(forbidden(
                role,
                "decide",
                "Ask the Lead with `maestro work note ID QUESTION --blocked`",
            ));
        }
        if let Some(id) = id {
            self.item(id)?;
            self.record(id, Some(role), EntryKind::Decision, None, text);
            self.answer(role, id, Cause::Decided, text);
        }
        Ok(())
    }

    fn stop(&mut self, role: &Role, reason: Option<String>, is_emergency: bool) -> Result<(), Problem> {
        match (role, is_emergency) {
            (Role::Supervisor, false) | (Role::Hub, true) => {}
            (Role::Hub, false) => {
                let remedy =
                    "Its Supervisor stops it when all is DONE. Add --emergency to abandon what is unfinished";
                return Err(forbidden(role, "stop a team in the ordinary way", remedy));
            }
            _ => {
                return Err(forbidden(
                    role,
                    "stop the team like that",
                    "Ask for it with `maestro work note ID WHY --blocked`",
                ));
            }
        }
        let unfinished: Vec<_> =
            self.items.values().filter(|item| !item.is_finished()).map(|item| item.id).collect();
        if let Some(ids) = render::any_of(&unfinished).filter(|_| !is_emergency) {
            return Err(Problem::new(
                Code::TeamUnfinished,
                format!("Not everything is DONE: {ids}"),
                SEE_STATUS,
            ));
        }
        let stop = Stop { by: role.clone(), reason, at: self.now };
        unfinished.into_iter().for_each(|id| terms_mut(self.change(id)).abandoned = Some(stop.clone()));
        self.team.seats.values_mut().for_each(|seat| seat.mail.clear());
        self.team.phase = Phase::Stopping(stop);
        Ok(())
    }

    /// A change of state ends whatever was pending on the item.
    fn advance(&mut self, id: WorkId, state: State, role: &Role, kind: EntryKind, body: &str) -> &mut Terms {
        self.record(id, Some(role), kind, None, body);
        let item = self.change(id);
        (item.state, item.holder) = (state, (state == State::Active).then(|| role.to_string()));
        let terms = terms_mut(item);
        (terms.is_rework_granted, terms.blocked) = (false, Vec::new());
        terms
    }

    fn block(&mut self, role: &Role, author: Option<&Role>, id: WorkId, body: &str) {
        let blocked = &mut terms_mut(self.change(id)).blocked;
        blocked.extend((!blocked.contains(role)).then(|| role.clone()));
        self.wake(&role.above(), author, id, Cause::Blocked, body);
    }

    /// Words on an item reach the seat just below their author that is blocked on it or has it to do.
    fn answer(&mut self, role: &Role, id: WorkId, cause: Cause, body: &str) {
        let item = self.change(id);
        let assignee = (!item.is_finished()).then(|| terms(item).assigned_to.clone());
        let mut hearers: Vec<_> =
            terms_mut(item).blocked.extract_if(.., |seat| seat.above() == *role).collect();
        let concerned = if *role == Role::Hub { Some(Role::Supervisor) } else { assignee };
        hearers.extend(concerned.filter(|seat| seat.above() == *role && !hearers.contains(seat)));
        hearers.iter().for_each(|seat| self.wake(seat, Some(role), id, cause, body));
    }

    fn record(&mut self, id: WorkId, author: Option<&Role>, kind: EntryKind, flag: Option<Flag>, body: &str) {
        let (at, actor) = (self.now, author.map_or(RUNTIME.into(), Role::to_string));
        let item = self.change(id);
        (item.entries, item.updated_at) = (item.entries + 1, at);
        let number = item.entries;
        self.effects.push(Effect::Record(
            id,
            number,
            Entry { at, actor, kind, flag, body: body.trim().into() },
        ));
    }

    fn wake(&mut self, role: &Role, from: Option<&Role>, item: WorkId, cause: Cause, text: &str) {
        let Some(seat) = self.team.seats.get_mut(role) else {
            return self.effects.push(Effect::TellHub(cause, item, text.into()));
        };
        seat.mail.drain(..seat.mail.len().saturating_sub(MAIL_LIMIT - 1));
        seat.mail.push(Wake {
            from: from.cloned(),
            item,
            state: self.items[&item].state,
            cause,
            line: render::first_line(text),
        });
    }

    pub fn next_step(&self, item: &Item) -> String {
        let (id, Terms { assigned_to: assignee, blocked, .. }) = (item.id, terms(item));
        match (blocked.iter().min().map(Role::above), item.state) {
            _ if self.team.phase != Phase::Running => "nothing; its team has stopped".into(),
            (Some(Role::Hub), _) => format!(
                "the hub runs `maestro decide CHOICE --why REASON --work {}:{id}`",
                self.team.id.project
            ),
            (Some(above), _) => format!("the {above} answers the blocked note with `work note {id}`"),
            (None, State::Done | State::Cancelled) => "nothing; it is DONE".into(),
            (None, State::Open) => format!("the {assignee} runs `work take {id}`"),
            (None, State::Returned) if terms(item).is_rework_granted => {
                format!("the {assignee} runs `work take {id}` again")
            }
            _ if item.unfinished_children > 0 => "its Peers' items must be DONE first".into(),
            (None, State::Active) => format!("the {assignee} runs `work return {id}`"),
            (None, State::Returned) => {
                format!("the {} runs `work accept {id}`, or `work note {id} --rework`", assignee.above())
            }
        }
    }
}

pub fn waits_for_hub(item: &Item) -> bool {
    terms(item).blocked.contains(&Role::Supervisor)
}

pub fn can_see(role: &Role, item: &Item) -> bool {
    !matches!(role, Role::Peer(_)) || terms(item).assigned_to == *role
}
