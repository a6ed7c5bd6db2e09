//! Who asks for an operation. The daemon works this out; only the [`Place`] is the caller's own word.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::job::{Conversation, Job, ProcessStamp};
use crate::message::Route;
use crate::work::team::SeatId;
use crate::{Code, JobId, Problem};

/// The variables that a session's processes inherit: its home, and its conversation.
pub const SESSION_HOME_MARKER: &str = "MAESTRO_SESSION_HOME";
pub const SESSION_MARKER: &str = "MAESTRO_SESSION";

#[derive(Clone, Debug)]
pub struct Caller {
    pub who: Who,
    pub place: Option<Place>,
    /// Set for a tool call, so that a resumed job can repeat it without repeating its effect.
    pub effect: Option<EffectKey>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Who {
    /// The user who owns the home, from outside any session.
    Owner,
    /// A session that is answering the principal in private, and holds nobody else's words.
    Principal(Route),
    Seat(SeatId),
    /// Any other session.
    Guest,
}

impl Who {
    pub fn of(job: &Job, conversation: &Conversation) -> Self {
        match SeatId::at(job.conversation()) {
            Some(seat) => Self::Seat(seat),
            None if job.assignment.is_from_principal_in_private()
                && conversation.tainted_epoch != Some(job.epoch) =>
            {
                Self::Principal(job.assignment.route.clone())
            }
            None => Self::Guest,
        }
    }

    pub fn check(&self, operation: &str, open_to: OpenTo) -> Result<(), Problem> {
        match (self, open_to) {
            (Self::Owner | Self::Principal(_), _) | (Self::Seat(_), OpenTo::Team) => Ok(()),
            (Self::Seat(seat), OpenTo::Hub) => Err(Problem::new(
                Code::RoleForbidden,
                format!("A team's {} may not use {operation}", seat.role),
                "If it is needed, ask with `maestro work note ID WHY --blocked`",
            )),
            (Self::Guest, _) => Err(Problem::new(
                Code::RoleUnproven,
                format!(
                    "Only the principal may use {operation}, in private and with nobody else's words in the conversation"
                ),
                "The principal can ask again after `/new`, or run the command in a terminal",
            )),
        }
    }
}

/// Who may ask for an operation. The rules of a team narrow this further.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OpenTo {
    /// The owner and the principal.
    Hub,
    /// The Hub and every seat.
    Team,
}

/// Where a command was run, and in whose coding session.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Place {
    pub directory: PathBuf,
    pub session: String,
    /// The process whose life the session's leases depend on.
    pub host: Option<ProcessStamp>,
    /// Whether to note that the session was seen even if it takes nothing.
    pub is_named: bool,
}

/// A job, a digest of a tool and its input, and how many such calls have succeeded in this attempt.
pub type EffectKey = (JobId, (u128, u32));

/// A tool call that was committed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Effect {
    pub operation: String,
    pub output: crate::frame::Json,
    /// The first line of what the model was told.
    pub summary: String,
}
