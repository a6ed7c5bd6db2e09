//! What the ledger's operations answer with, besides its records.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::Usd;
use crate::work::team::{Phase, Role, TeamId};
use crate::work::{Entry, Item, ProjectId, Tally, WorkId};

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Overview {
    pub project: Option<ProjectView>,
    pub teams: Vec<TeamView>,
    pub item: Option<Detail>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ProjectView {
    pub name: ProjectId,
    pub tally: Tally,
    pub session: String,
    pub leases: Vec<WorkId>,
    /// The other sessions that are live here.
    pub peers: Vec<String>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct TeamView {
    #[serde(flatten)]
    pub id: TeamId,
    pub phase: Phase,
    pub base: String,
    pub spent_usd: Usd,
    pub budget_usd: Usd,
    pub tally: Tally,
    pub seats: Vec<SeatView>,
    pub work: Vec<Item>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct SeatView {
    pub role: Role,
    pub profile: String,
    pub state: SeatState,
    pub turns: u32,
    pub holds: Vec<WorkId>,
    pub last_words: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum SeatState {
    Working,
    /// For the governor's leave.
    Waiting,
    Blocked,
    Idle,
    /// Its worktree has gone.
    Missing,
    Closed,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Detail {
    #[serde(flatten)]
    pub item: Item,
    /// The latest, oldest first.
    pub history: Vec<Entry>,
    pub child_ids: Vec<WorkId>,
    pub next_step: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Ready {
    pub works: Vec<Item>,
    pub gated: Vec<Gated>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Gated {
    pub id: WorkId,
    pub title: String,
    pub origin: String,
    pub reason: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Finding {
    pub kind: FindingKind,
    pub project: ProjectId,
    /// The records that it rests on.
    pub evidence: Vec<String>,
    pub since: Timestamp,
    pub observed: String,
    pub unknown: String,
    pub question: String,
    pub smallest_action: String,
    pub needs_human: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum FindingKind {
    StalledLease,
    RepeatedFailure,
    DecisionStale,
    HumanDecisionRequired,
    ScopeCollision,
    LeadCollision,
    DispatchUnaccepted,
    DispatchUnreturned,
    HandbackUnreviewed,
    LessonsPending,
    TeamBlocked,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Brief {
    pub findings: Vec<Finding>,
    /// Registered projects whose directories have gone.
    pub missing: Vec<ProjectId>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Hit {
    pub project: ProjectId,
    pub surface: String,
    pub entity_id: String,
    pub text: String,
}
