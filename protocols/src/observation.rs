//! What the daemon notes about its own work, for traces and metrics.
//!
//! A step is noted once it is over, with times that come from stored records where a crash may have
//! come between. So no span is ever left open by a process that has died.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::job::TurnOutcome;
use crate::{Address, Identity, JobId, Trace, Usd};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Observation {
    pub trace: Trace,
    pub start: Timestamp,
    pub end: Timestamp,
    pub step: Step,
}

impl Observation {
    /// A step that began at `start` and has just ended.
    pub fn since(start: Timestamp, trace: Trace, step: Step) -> Self {
        Self { trace, start, end: Timestamp::now().max(start), step }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    /// The root of a message's trace, whose span id is [`Trace::root_span`].
    Receive {
        conversation: Address,
        from: Identity,
    },
    /// The root of an alert's trace.
    Alert,
    /// The root of the trace of a seat's turn, or of an errand.
    Wake {
        conversation: Address,
    },
    /// The governor's verdict on a job, noted when it changes. An admission spans the whole wait.
    Admission {
        job: JobId,
        decision: Decision,
        reason: Option<String>,
    },
    Turn(Box<TurnStep>),
    /// A child of the turn with the same job and attempt.
    Tool(Box<ToolStep>),
    Delivery {
        to: Address,
        attempt: u32,
        error: Option<String>,
    },
    /// An actor went down. This is the root of a trace of its own.
    Restart {
        actor: String,
        reason: String,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "UPPERCASE")]
#[strum(serialize_all = "UPPERCASE")]
pub enum Decision {
    Admit,
    Queue,
    Defer,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TurnStep {
    pub job: JobId,
    pub attempt: u32,
    pub agent: String,
    pub session: Option<Uuid>,
    pub model: Option<String>,
    pub outcome: TurnOutcome,
    pub cost: Usd,
    pub tokens: Tokens,
    /// People's words, which are to be kept only if the owner has asked for that.
    pub prompt: Option<String>,
    pub reply: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tokens {
    /// Without the cached ones.
    pub input: u64,
    pub cache_read: u64,
    pub cache_write: u64,
    pub output: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolStep {
    pub job: JobId,
    pub attempt: u32,
    pub name: String,
    pub call_id: String,
    pub outcome: ToolOutcome,
    /// JSON. To be kept only if the owner has asked for content.
    pub arguments: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ToolOutcome {
    Done,
    Failed,
    Denied,
    /// Its turn ended first.
    Cut,
}
