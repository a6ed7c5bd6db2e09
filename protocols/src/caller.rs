//! Who asks for an operation. The daemon works this out; only the [`Place`] is the caller's own word.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::job::{Conversation, Job, ProcessStamp};
use crate::message::Route;
use crate::work::team::SeatId;
use crate::{Address, Code, JobId, Problem};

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

    Errand {
        conversation: Address,
        reach: Reach,
    },
    /// Any other session.
    Guest,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reach {
    /// It has been given other people's words.
    Tainted,
    /// A spawned session, which has only what its contract names.
    Scoped,
    Whole,
}

impl Who {
    pub fn of(job: &Job, conversation: &Conversation) -> Self {
        let is_trusted =
            job.assignment.is_from_principal_in_private() && conversation.tainted_epoch != Some(job.epoch);
        match SeatId::at(job.conversation()) {
            Some(seat) => Self::Seat(seat),
            None if let Some(errand) = &job.assignment.errand => {
                let reach = match (is_trusted, &errand.scope) {
                    (false, _) => Reach::Tainted,
                    (true, Some(_)) => Reach::Scoped,
                    (true, None) => Reach::Whole,
                };
                Self::Errand { conversation: job.conversation().clone(), reach }
            }
            None if is_trusted => Self::Principal(job.assignment.route.clone()),
            None => Self::Guest,
        }
    }

    pub fn is_hub(&self) -> bool {
        matches!(self, Self::Owner | Self::Principal(_))
    }

    pub fn is_agent(&self) -> bool {
        self.is_hub() || matches!(self, Self::Errand { reach: Reach::Whole, .. })
    }

    pub fn may_spawn(&self) -> bool {
        self.is_agent() || matches!(self, Self::Errand { reach: Reach::Scoped, .. })
    }

    pub fn is_seat(&self) -> bool {
        matches!(self, Self::Seat(_))
    }

    pub fn is_errand(&self) -> bool {
        matches!(self, Self::Errand { .. })
    }

    pub fn check(&self, operation: &str, open_to: OpenTo) -> Result<(), Problem> {
        let is_open = match open_to {
            OpenTo::Hub => self.is_hub(),
            OpenTo::Team => self.is_hub() || self.is_seat(),
            OpenTo::Agent => self.is_agent(),
            OpenTo::Staff => self.is_agent() || self.is_seat(),
            OpenTo::Parent => self.may_spawn(),
            OpenTo::Errand => self.is_errand(),
        };
        match self {
            _ if is_open => Ok(()),
            Self::Seat(seat) => Err(Problem::new(
                Code::RoleForbidden,
                format!("A team's {} may not use {operation}", seat.role),
                "If it is needed, ask with `maestro work note ID WHY --blocked`",
            )),
            Self::Owner | Self::Principal(_) | Self::Errand { .. } => Err(Problem::new(
                Code::RoleForbidden,
                format!("{operation} is not for this kind of session"),
                "If it is needed, say so in your answer",
            )),
            Self::Guest => Err(Problem::new(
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
    /// The Hub, and errands whose reach is whole.
    Agent,
    /// Those, and every seat.
    Staff,
    /// Whoever may spawn a session.
    Parent,
    Errand,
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
