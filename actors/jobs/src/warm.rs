//! Which conversations have a session actor. There are never more than `max_sessions`.

use std::collections::HashMap;

use futures::FutureExt;
use futures::future::{BoxFuture, ready};
use jiff::Timestamp;
use maestro_protocols::{Address, Channel};
use maestro_runtime::supervision::{ChildError, Children, Handle};

use crate::Jobs;
use crate::session::{Run, Session};

struct Slot {
    handle: Handle<Run>,
    idle_since: Option<Timestamp>,
}

pub struct Warm {
    jobs: Jobs,
    pool: Children,
    slots: HashMap<Address, Slot>,
}

impl Warm {
    pub fn new(jobs: Jobs, pool: Children) -> Self {
        Self { jobs, pool, slots: HashMap::new() }
    }

    /// The conversation's session, and the wait for it to be up. The pool takes orders in turn, so
    /// a session that is closed to make room has gone before the new one starts.
    pub fn engage(
        &mut self,
        conversation: &Address,
    ) -> (Handle<Run>, BoxFuture<'static, Result<(), ChildError>>) {
        if let Some(slot) = self.slots.get_mut(conversation) {
            slot.idle_since = None;
            return (slot.handle.clone(), ready(Ok(())).boxed());
        }
        while self.slots.len() >= self.jobs.config.settings().governor.max_sessions.get()
            && let Some((_, idlest)) = self.idlest()
        {
            self.close(&idlest);
        }
        let handle = Handle::default();
        self.slots.insert(conversation.clone(), Slot { handle: handle.clone(), idle_since: None });
        let started = self.pool.add(Session::spec(&handle, self.jobs.clone(), conversation.clone()));
        (handle, started)
    }

    pub fn has(&self, conversation: &Address) -> bool {
        self.slots.contains_key(conversation)
    }

    /// Closes the session that has idled longest, unless it is about to be needed.
    pub fn make_room(&mut self, is_needed: impl Fn(&Address) -> bool) {
        if let Some((_, idlest)) = self.idlest().filter(|(_, idlest)| !is_needed(idlest)) {
            self.close(&idlest);
        }
    }

    pub fn release(&mut self, conversation: &Address, now: Timestamp) {
        match self.slots.get_mut(conversation) {
            // Nobody is waiting on these to answer at once, so they hold no process between turns.
            Some(_) if matches!(conversation.channel, Channel::Team | Channel::Errand) => {
                self.close(conversation)
            }
            slot => slot.into_iter().for_each(|slot| slot.idle_since = Some(now)),
        }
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
            self.slots.iter().filter_map(|(conversation, slot)| Some((slot.idle_since?, conversation)));
        idle.min().map(|(since, conversation)| (since, conversation.clone()))
    }

    fn close(&mut self, conversation: &Address) {
        self.slots.remove(conversation);
        drop(self.pool.terminate(&conversation.to_string()));
    }
}
