//! Which conversations have a session actor. There are never more than `max_sessions`.

use std::collections::HashMap;

use futures::FutureExt;
use futures::future::{BoxFuture, ready};
use jiff::Timestamp;
use maestro_protocols::Address;
use maestro_runtime::supervision::{ChildError, Children, Handle};

use crate::Jobs;
use crate::session::{Run, Session};

struct Seat {
    handle: Handle<Run>,
    idle_since: Option<Timestamp>,
}

pub struct Warm {
    jobs: Jobs,
    pool: Children,
    seats: HashMap<Address, Seat>,
}

impl Warm {
    pub fn new(jobs: Jobs, pool: Children) -> Self {
        Self { jobs, pool, seats: HashMap::new() }
    }

    /// The conversation's session, and the wait for it to be up. The pool takes orders in turn, so
    /// a session that is closed to make room has gone before the new one starts.
    pub fn engage(
        &mut self,
        conversation: &Address,
    ) -> (Handle<Run>, BoxFuture<'static, Result<(), ChildError>>) {
        if let Some(seat) = self.seats.get_mut(conversation) {
            seat.idle_since = None;
            return (seat.handle.clone(), ready(Ok(())).boxed());
        }
        while self.seats.len() >= self.jobs.config.settings().governor.max_sessions.get()
            && let Some((_, idlest)) = self.idlest()
        {
            self.close(&idlest);
        }
        let handle = Handle::default();
        self.seats.insert(conversation.clone(), Seat { handle: handle.clone(), idle_since: None });
        let started = self.pool.add(Session::spec(&handle, self.jobs.clone(), conversation.clone()));
        (handle, started)
    }

    pub fn has(&self, conversation: &Address) -> bool {
        self.seats.contains_key(conversation)
    }

    /// Closes the session that has idled longest, unless it is about to be needed.
    pub fn make_room(&mut self, is_needed: impl Fn(&Address) -> bool) {
        if let Some((_, idlest)) = self.idlest().filter(|(_, idlest)| !is_needed(idlest)) {
            self.close(&idlest);
        }
    }

    pub fn release(&mut self, conversation: &Address, now: Timestamp) {
        self.seats.get_mut(conversation).into_iter().for_each(|seat| seat.idle_since = Some(now));
    }

    /// Closes the sessions that have idled long enough, and says when the next one will have.
    pub fn cool(&mut self, now: Timestamp) -> Option<Timestamp> {
        let keep_warm = self.jobs.config.settings().engine.keep_warm;
        loop {
            match self.idlest()? {
                (since, idlest) if since + keep_warm <= now => self.close(&idlest),
                (since, _) => return Some(since + keep_warm),
            }
        }
    }

    fn idlest(&self) -> Option<(Timestamp, Address)> {
        let idle =
            self.seats.iter().filter_map(|(conversation, seat)| Some((seat.idle_since?, conversation)));
        idle.min().map(|(since, conversation)| (since, conversation.clone()))
    }

    fn close(&mut self, conversation: &Address) {
        self.seats.remove(conversation);
        drop(self.pool.terminate(&conversation.to_string()));
    }
}
