//! The supervision tree as an observer sees it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::Problem;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ActorView {
    pub name: String,
    /// The names from the root down, joined by `/`.
    pub path: String,
    pub state: ActorState,
    /// Set for supervisors.
    pub strategy: Option<Strategy>,
    /// Set while it runs.
    pub started_at: Option<Timestamp>,
    pub restarts: u32,
    pub last_failure: Option<Failure>,
    /// What it says it is doing.
    pub activity: Option<String>,
    /// The id of the child process that it runs.
    pub process: Option<u32>,
    /// What it says is wrong in the world outside.
    pub problem: Option<Problem>,
    pub children: Vec<ActorView>,
}

impl ActorView {
    /// This actor and all below it, parents first.
    pub fn flatten(&self) -> Vec<&Self> {
        std::iter::once(self).chain(self.children.iter().flat_map(Self::flatten)).collect()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ActorState {
    #[default]
    Stopped,
    Starting,
    Running,
    Stopping,
    /// Down, and about to be started again.
    Restarting,
    /// Down for a longer rest, because it spent its restart budget.
    Degraded,
}

/// Which children a supervisor restarts when one of them fails.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Strategy {
    OneForOne,
    OneForAll,
    /// The one that failed and those started after it.
    RestForOne,
    /// As `OneForOne`, for members that come and go: they stop together, and leave once stopped.
    Pool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub at: Timestamp,
    pub reason: String,
}
