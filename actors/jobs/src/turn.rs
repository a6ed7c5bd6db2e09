//! What the scheduler asks of a session, and what comes back.

use std::time::Duration;

use jiff::Timestamp;
use maestro_protocols::job::TurnOutcome;
use maestro_protocols::message::Route;
use maestro_protocols::{JobId, Problem, Usd};
use uuid::Uuid;

use crate::session::Authority;

pub struct Order {
    pub job: JobId,
    pub route: Route,
    pub authority: Authority,
    pub session: SessionStart,
    /// Our notes, then the person's own words.
    pub texts: Vec<String>,
    pub time_budget: Duration,
    pub allowance: Usd,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SessionStart {
    pub id: Uuid,
    /// Whether the id has been given to a process before.
    pub resume: bool,
}

#[derive(Debug, Default)]
pub struct Report {
    pub ending: Ending,
    /// The engine's own words about a failure.
    pub detail: Option<String>,
    pub cost: Usd,
    /// The session as the engine names it, once it has.
    pub session: Option<Uuid>,
    pub context_tokens: u64,
    pub engine_version: Option<String>,
    pub denied_tools: Vec<String>,
}

/// After any ending but an answer, the turn's process and all that it started are gone.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Ending {
    Answered(String),
    /// The process died or froze.
    Crashed,
    /// The daemon or one of its actors went down without warning.
    #[default]
    Interrupted,
    /// Stopped in good order, to go on later.
    Suspended,
    /// No job could have done better.
    Unavailable(Outage),
    /// There is no such session to resume.
    SessionLost,
    /// The model's API will not take this request.
    Rejected,
    TimedOut,
    Cancelled,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Outage {
    pub problem: Problem,
    /// When the engine says that it will be over.
    pub until: Option<Timestamp>,
}

impl From<Problem> for Ending {
    fn from(problem: Problem) -> Self {
        Self::Unavailable(Outage { problem, until: None })
    }
}

impl From<&Ending> for TurnOutcome {
    fn from(ending: &Ending) -> Self {
        match ending {
            Ending::Answered(_) => Self::Answered,
            Ending::Crashed => Self::Crashed,
            Ending::Interrupted => Self::Interrupted,
            Ending::Suspended => Self::Suspended,
            Ending::Unavailable(_) => Self::Unavailable,
            Ending::SessionLost => Self::SessionLost,
            Ending::Rejected => Self::Rejected,
            Ending::TimedOut => Self::TimedOut,
            Ending::Cancelled => Self::Cancelled,
        }
    }
}
