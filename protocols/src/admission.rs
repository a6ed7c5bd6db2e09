//! What the scheduler asks the governor before any model turn.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::job::Priority;
use crate::{Channel, JobId, Problem, Reply, Usd};

/// Asks which of the jobs that are ready may start now.
#[derive(Debug)]
pub struct Review {
    pub running: usize,
    pub candidates: Vec<Candidate>,
    /// One verdict for each candidate, most deserving first.
    pub reply: Reply<Vec<(JobId, Verdict)>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Candidate {
    pub job: JobId,
    pub priority: Priority,
    pub channel: Channel,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    /// Start, and spend no more than this.
    Admit(Usd),
    /// Wait for a running turn to end.
    Queue,
    /// Wait for something else, which is worth telling the requester.
    Defer { why: Problem, until: Timestamp },
}

/// The cost of one turn.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Spend {
    pub at: Timestamp,
    pub cost: Usd,
}
