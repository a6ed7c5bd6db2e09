//! The one shape in which trouble reaches a person.

use serde::{Deserialize, Serialize};

/// What went wrong and what to do about it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}. {remedy}.")]
pub struct Problem {
    pub code: Code,
    /// A sentence without its full stop.
    pub message: String,
    /// A sentence without its full stop.
    pub remedy: String,
}

impl Problem {
    pub fn new(code: Code, message: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { code, message: message.into(), remedy: remedy.into() }
    }

    /// A fault in maestro or the machine under it, which no change of input avoids.
    pub fn internal(cause: impl std::fmt::Display) -> Self {
        Self::new(Code::Internal, format!("{cause:#}"), "Try again; `maestro logs` may say more")
    }
}

/// The class of a problem, for scripts. Stored by position, so new codes go last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Code {
    Internal,
    Usage,
    NotFound,
    WrongState,
    TooLarge,
    ReadOnly,
    Busy,
    NotRunning,
    AlreadyRunning,
    VersionMismatch,
    BadHome,
    BadConfig,
    StoreUnavailable,
    Degraded,
    ChannelUnavailable,
    Undeliverable,
    EngineMissing,
    EngineUnauthorized,
    EngineLimited,
    EngineUnavailable,
    BudgetSpent,
    JobFailed,
    TimedOut,
    Cancelled,
    StoreDamaged,
    StoreTooNew,
    Restored,
    ServiceFailed,
    BudgetLow,
    MachineBusy,
    Halted,
    Stalled,
}

impl Code {
    pub fn exit_status(self) -> u8 {
        match self {
            Self::Busy => 2,
            Self::NotRunning => 3,
            Self::Usage => 64,
            _ => 1,
        }
    }
}
