//! How others reach an actor.

use std::collections::VecDeque;
use std::sync::Arc;

use futures::future::BoxFuture;
use maestro_protocols::{Code, Problem, Reply};
use parking_lot::Mutex;
use tokio::sync::oneshot;

/// How many requests may wait for one actor.
pub const MAILBOX_LIMIT: usize = 1024;

/// An actor's address. It outlives each instance: requests sent while the actor is down, or still
/// waiting when it fell, go to the next instance. Only the request in hand is lost to a crash.
pub struct Handle<M>(Arc<Mutex<Mailbox<M>>>);

/// ractor's mailboxes are unbounded and die with the instance, so they carry only a doorbell.
struct Mailbox<M> {
    requests: VecDeque<M>,
    ring: Box<dyn Fn() + Send>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum CallError {
    #[error("the actor has too many requests waiting")]
    Full,
    #[error("the actor went down before it answered")]
    NoAnswer,
}

impl From<CallError> for Problem {
    fn from(error: CallError) -> Self {
        Self::new(Code::Busy, format!("The daemon could not finish this: {error}"), "Run the command again")
    }
}

impl<M> Handle<M> {
    /// Never waits, so actors cannot deadlock on each other's mailboxes.
    pub fn send(&self, request: M) -> Result<(), CallError> {
        let mut mailbox = self.0.lock();
        if mailbox.requests.len() >= MAILBOX_LIMIT {
            return Err(CallError::Full);
        }
        mailbox.requests.push_back(request);
        (mailbox.ring)();
        Ok(())
    }

    /// Sends at once, so that calls keep their order however their answers are awaited.
    pub fn call<T: Send + 'static>(
        &self,
        request: impl FnOnce(Reply<T>) -> M,
    ) -> BoxFuture<'static, Result<T, CallError>> {
        let (reply, answer) = oneshot::channel();
        let sent = self.send(request(reply));
        Box::pin(async move {
            sent?;
            answer.await.map_err(|_| CallError::NoAnswer)
        })
    }

    pub(super) fn attach(&self, ring: impl Fn() + Send + 'static) {
        let mut mailbox = self.0.lock();
        mailbox.requests.iter().for_each(|_| ring());
        mailbox.ring = Box::new(ring);
    }

    pub(super) fn take(&self) -> Option<M> {
        self.0.lock().requests.pop_front()
    }
}

impl<M> Default for Handle<M> {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(Mailbox { requests: VecDeque::new(), ring: Box::new(|| ()) })))
    }
}

impl<M> Clone for Handle<M> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}
