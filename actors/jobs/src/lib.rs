//! Jobs, and the Claude sessions that run them.

mod ledger;
mod lifecycle;
mod operations;
mod prompt;
mod scheduler;
mod session;
mod turn;
mod warm;

use std::path::PathBuf;
use std::time::Duration;

use maestro_config::Config;
use maestro_protocols::admission::Review;
use maestro_protocols::message::OutboxRequest;
use maestro_runtime::Router;
use maestro_runtime::store::Store;
use maestro_runtime::supervision::{ChildSpec, Handle, Shutdown, Strategy, Supervisor};

use crate::scheduler::Scheduler;

/// The argument that makes the maestro binary act as the rehearsal engine.
pub const REHEARSE: &str = "rehearse";

/// What the scheduler and its sessions need from the rest of the daemon.
#[derive(Clone)]
pub struct Jobs {
    pub config: Config,
    pub store: Store,
    pub governor: Handle<Review>,
    pub outbox: Handle<OutboxRequest>,
    /// The maestro binary.
    pub own_program: PathBuf,
    /// How long running turns may go on once the daemon is asked to stop.
    pub drain: Duration,
}

impl Jobs {
    /// Sessions mean nothing without the scheduler that is waiting for them, so the two restart together.
    pub fn supervisor(self, router: &mut Router) -> Supervisor {
        let (pool, handle) = (Supervisor::new("session", Strategy::Pool), Handle::default());
        operations::route(router, &handle, &self.store);
        let (sessions, shutdown) = (pool.children(), Shutdown::Within(self.drain + session::TIME_TO_STOP));
        let scheduler =
            ChildSpec::worker("scheduler", &handle, move || Scheduler::start(self.clone(), sessions.clone()));
        Supervisor::new("jobs", Strategy::OneForAll).child(pool).child(scheduler.shutdown(shutdown))
    }
}
