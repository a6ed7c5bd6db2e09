//! The supervision tree as an observer sees it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Code, Problem};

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
    pub problems: Vec<Problem>,
    /// What else it has to say in `status`.
    pub notes: Vec<String>,
    pub children: Vec<ActorView>,
}

impl ActorView {
    /// This actor and all below it, parents first.
    pub fn flatten(&self) -> Vec<&Self> {
        std::iter::once(self).chain(self.children.iter().flat_map(Self::flatten)).collect()
    }

    /// What is wrong with this actor and all below it, each thing once.
    pub fn problems_below(&self) -> Vec<Problem> {
        let mut problems = Vec::new();
        for problem in self.flatten().into_iter().flat_map(Self::own_problems) {
            if !problems.contains(&problem) {
                problems.push(problem);
            }
        }
        problems
    }

    fn own_problems(&self) -> Vec<Problem> {
        match (self.state, &self.last_failure) {
            (ActorState::Degraded | ActorState::Restarting, Some(failure)) => vec![Problem::new(
                Code::Degraded,
                format!("{} is {}: {}", self.path, self.state, failure.reason),
                format!("It is tried again by itself, or at once by `maestro actor restart {}`", self.name),
            )],
            _ => self.problems.clone(),
        }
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
