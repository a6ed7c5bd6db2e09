//! Keeping a team moving. While it runs, some seat has a turn or the Hub has been asked.

use maestro_protocols::work::team::{Cause, Phase, Role, Seat, SeatNews};
use maestro_protocols::work::{EntryKind, Flag, Item, State, WorkId};

use super::{Board, Effect, terms};
use crate::render;

const NUDGE: &str = "You ended your turn while this waits for you. Go on with it, or say why you cannot with `work note --blocked`";

impl Board {
    pub fn hear(&mut self, role: &Role, news: SeatNews) {
        let concerned = self.concern_of(role);
        let is_running = self.team.phase == Phase::Running;
        let Some(seat) = self.team.seats.get_mut(role).filter(|seat| is_running && seat.is_busy) else {
            return;
        };
        match news {
            SeatNews::Refused(what) => {
                let body = format!("The {role} was refused {what}, which needs a person's approval");
                if seat.refused.is_none() {
                    seat.refused = Some(what);
                    self.record(concerned, None, EntryKind::Note, Some(Flag::Dialog), &body);
                }
            }
            SeatNews::Said { turn, .. } if turn != seat.turn_key() => {}
            SeatNews::Said { problem: Some(delay), .. } if delay.code.is_delay() => {
                self.wake(
                    &Role::Hub,
                    None,
                    concerned,
                    Cause::Stalled,
                    &format!("The {role} is waiting. {delay}"),
                );
            }
            SeatNews::Said { text, problem, .. } => {
                (seat.is_busy, seat.last_words) = (false, render::first_line(&text));
                seat.failure = problem.map(|problem| problem.to_string());
                self.settle();
            }
        }
    }

    /// Nudges a seat that is idle while something waits for it, raises that the second time, and starts turns.
    pub(super) fn settle(&mut self) {
        if self.team.phase != Phase::Running {
            return;
        }
        // From the bottom up, since raising a stall gives mail to the seat above.
        for role in self.team.seats.keys().rev().cloned().collect::<Vec<_>>() {
            let Seat { is_busy, mail, .. } = &self.team.seats[&role];
            if !is_busy && mail.is_empty() && !self.is_blocked(&role) {
                self.owed_by(&role).into_iter().for_each(|id| self.stall(&role, id));
            }
            if let Some(seat) =
                self.team.seats.get_mut(&role).filter(|seat| !seat.is_busy && !seat.mail.is_empty())
            {
                (seat.is_busy, seat.turns) = (true, seat.turns + 1);
                self.effects.push(Effect::Turn(role, std::mem::take(&mut seat.mail)));
            }
        }
    }

    fn stall(&mut self, role: &Role, id: WorkId) {
        let seat = self.team.seats.get_mut(role).expect("it is one of the team's");
        // A refusal came with its own nudge.
        let why = match (seat.refused.take(), std::mem::take(&mut seat.is_nudged), &seat.failure) {
            (Some(what), ..) => format!("it needs approval for {what}"),
            (None, true, Some(failure)) => format!("its turn failed. {failure}"),
            (None, true, None) => format!("it did nothing when nudged, and said: {}", seat.last_words),
            (None, false, _) => {
                seat.is_nudged = true;
                self.record(
                    id,
                    None,
                    EntryKind::Note,
                    Some(Flag::Silence),
                    &format!("The {role} went idle, and was nudged"),
                );
                return self.wake(role, None, id, Cause::Stalled, NUDGE);
            }
        };
        let body = format!("The {role} has stalled: {why}");
        self.record(id, None, EntryKind::Note, Some(Flag::Blocked), &body);
        self.block(role, None, id, &body);
    }

    pub fn is_blocked(&self, role: &Role) -> bool {
        self.items.values().any(|item| terms(item).blocked.contains(role))
    }

    pub fn waits_on(&self, item: &Item, role: &Role) -> bool {
        let terms = terms(item);
        if !terms.blocked.is_empty() {
            return terms.blocked.iter().any(|seat| seat.above() == *role);
        }
        match item.state {
            State::Open => terms.assigned_to == *role,
            State::Returned if terms.is_rework_granted => terms.assigned_to == *role,
            _ if item.is_finished() || item.unfinished_children > 0 => false,
            State::Returned => terms.assigned_to.above() == *role,
            _ => terms.assigned_to == *role,
        }
    }

    /// An item that waits for this seat. When all are DONE, the Supervisor owes the stop.
    fn owed_by(&self, role: &Role) -> Option<WorkId> {
        let is_time_to_stop = *role == Role::Supervisor && self.items.values().all(Item::is_finished);
        let waiting = self.items.values().find(|item| self.waits_on(item, role));
        waiting.map(|item| item.id).or(self.team.items.first().copied().filter(|_| is_time_to_stop))
    }

    /// The item on which to write what happens to a seat.
    fn concern_of(&self, role: &Role) -> WorkId {
        let held = self.items.values().find(|item| item.holder == Some(role.to_string()));
        held.map(|item| item.id).or(self.owed_by(role)).unwrap_or(self.team.items[0])
    }
}
