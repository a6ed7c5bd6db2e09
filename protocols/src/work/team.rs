//! A team: its seats, their mail, and what each is allowed.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{ProjectId, State, WorkId};
use crate::ids::{BadName, serde_as_text};
use crate::message::Route;
use crate::{Address, Channel, MessageKey, Problem, Usd};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    /// The owner. It has no seat.
    Hub,
    Supervisor,
    Lead,
    /// By its whole name, which starts with `peer-`.
    Peer(String),
}

impl Role {
    /// Who reviews its work, and hears when it is blocked.
    pub fn above(&self) -> Self {
        match self {
            Self::Peer(_) => Self::Lead,
            Self::Lead => Self::Supervisor,
            Self::Supervisor | Self::Hub => Self::Hub,
        }
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Hub => "hub",
            Self::Supervisor => "supervisor",
            Self::Lead => "lead",
            Self::Peer(name) => name,
        })
    }
}

impl FromStr for Role {
    type Err = BadName;

    fn from_str(text: &str) -> Result<Self, BadName> {
        let peer = text.starts_with("peer-").then(|| Self::Peer(text.into()));
        let mut roles = [Self::Hub, Self::Supervisor, Self::Lead].into_iter().chain(peer);
        roles.find(|role| role.to_string() == text).ok_or_else(|| BadName(format!("`{text}` is not a role")))
    }
}

serde_as_text!(Role);

/// One generation of a project's team, written `shop.2`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TeamId {
    pub project: ProjectId,
    pub generation: u32,
}

impl TeamId {
    pub fn at(address: &Address) -> Option<Self> {
        let (project, generation) =
            address.chat.split_once('.').filter(|_| address.channel == Channel::Team)?;
        Some(Self { project: ProjectId::named(project), generation: generation.parse().ok()? })
    }

    /// A seat's conversation, such as `team:shop.2#lead`.
    pub fn address(&self, role: &Role) -> Address {
        Address { channel: Channel::Team, chat: self.to_string(), topic: Some(role.to_string()) }
    }
}

impl fmt::Display for TeamId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}.{}", self.project, self.generation)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SeatId {
    pub team: TeamId,
    pub role: Role,
}

impl SeatId {
    pub fn at(address: &Address) -> Option<Self> {
        Some(Self { team: TeamId::at(address)?, role: address.topic.as_ref()?.parse().ok()? })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Team {
    pub id: TeamId,
    pub phase: Phase,
    /// Where blocked notes and the closing report go.
    pub hub: Route,
    pub root: PathBuf,
    /// The branch that accepted work lands on.
    pub base: String,
    pub test_command: Option<String>,
    pub budget: Usd,
    /// The SHA-256 of the Workspace Pack.
    pub pack: String,
    pub peer_profile: String,
    /// The SHA-256 of each profile that has been used, by name.
    pub pins: BTreeMap<String, String>,
    pub seats: BTreeMap<Role, Seat>,
    /// The first holds the objective.
    pub items: Vec<WorkId>,
    pub started_at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Running,
    /// Nothing more is written, and the seats are being closed.
    Stopping(Stop),
    /// With the worktrees and branches that were kept because they hold unmerged work.
    Stopped(Stop, Vec<String>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stop {
    pub by: Role,
    pub reason: Option<String>,
    pub at: Timestamp,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Seat {
    pub profile: String,
    /// What has come since its present turn began.
    pub mail: Vec<Wake>,
    pub turns: u32,
    /// Whether the latest of those has yet to end.
    pub is_busy: bool,
    /// These three hold until it next writes to the ledger.
    pub is_nudged: bool,
    pub refused: Option<String>,
    pub failure: Option<String>,
    pub last_words: String,
}

impl Seat {
    /// Ties the end of a turn to its beginning.
    pub fn turn_key(&self) -> MessageKey {
        MessageKey(self.turns.to_string())
    }
}

/// Why a seat should look at an item.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Wake {
    /// `None` for the runtime.
    pub from: Option<Role>,
    pub item: WorkId,
    pub state: State,
    pub cause: Cause,
    pub line: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Cause {
    Assigned,
    Returned,
    Rework,
    Accepted,
    Cancelled,
    Blocked,
    Note,
    Decided,
    Stalled,
}

/// What a team's rules add to an item.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Terms {
    pub generation: u32,
    pub assigned_to: Role,
    pub current_return: Option<String>,
    pub return_revision: u32,
    pub is_rework_granted: bool,
    /// The seats that wait for a word from the one above.
    pub blocked: Vec<Role>,
    pub outcome: Option<Outcome>,
    pub accepted_by: Option<Role>,
    pub abandoned: Option<Stop>,
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Serialize,
    Deserialize,
    strum::Display,
    clap::ValueEnum,
    schemars::JsonSchema,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Outcome {
    #[default]
    Accepted,
    Cancelled,
}

/// How a seat's or an errand's sessions are started, and what they may do.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    pub mandate: String,
    pub model: Option<String>,
    pub effort: Option<String>,
    pub max_context_tokens: Option<u64>,
    pub directory: PathBuf,
    pub tools: Vec<String>,
    /// How each pre-approved shell command starts. `None` approves them all.
    pub commands: Option<Vec<String>>,
    pub environment: Vec<(String, String)>,
    /// Files that a killed command may have left, and that would stop the next one.
    pub stale_locks: Vec<PathBuf>,
}

/// What the runtime has seen of a seat.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum SeatNews {
    /// It asked for something that needs a person's approval.
    Refused(String),
    /// A turn has ended with these words, or with a problem. A delay does not end it.
    Said { turn: MessageKey, text: String, problem: Option<Problem> },
}
