//! What is kept beside work: decisions, dispatches, terms and bundles.

use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{DecisionId, DispatchId, HandbackId, TermId, WorkId, WorkRef};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Decision {
    pub id: DecisionId,
    pub text: String,
    pub rationale: Option<String>,
    pub state: DecisionState,
    pub parent: Option<DecisionId>,
    pub work: Option<WorkRef>,
    pub supersedes: Option<DecisionId>,
    pub superseded_by: Option<DecisionId>,
    pub needs_owner: bool,
    /// Set for those made with `decide`.
    pub scope: Option<Scope>,
    /// Set for those that a seat made.
    pub generation: Option<u32>,
    pub by: String,
    pub at: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum DecisionState {
    Draft,
    Locked,
    Superseded,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Serialize,
    Deserialize,
    strum::Display,
    clap::ValueEnum,
    schemars::JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Scope {
    Technical,
    Team,
    Owner,
    CrossTeam,
}

/// A bounded part of an item, handed to another session.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Dispatch {
    pub id: DispatchId,
    pub work: WorkId,
    /// Dispatches whose lifetimes overlap share a round. Two or more are a council.
    pub round: u32,
    pub contract: Contract,
    pub state: DispatchState,
    pub opened_by: String,
    pub opened_at: Timestamp,
    /// The session that has offered to hold it, until the opener confirms.
    pub claimed_by: Option<String>,
    pub holder: Option<String>,
    pub handback: Option<Handback>,
    pub returned_at: Option<Timestamp>,
}

impl Dispatch {
    /// A handback has its dispatch's number.
    pub fn handback_id(&self) -> HandbackId {
        HandbackId(self.id.0)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, clap::Args)]
pub struct Contract {
    /// What the holder is to achieve
    #[arg(long)]
    pub objective: String,
    /// What is theirs to look at or change
    #[arg(long)]
    pub owned_scope: String,
    /// What they must leave alone
    #[arg(long)]
    pub excluded_scope: String,
    /// What they may change, or `none`
    #[arg(long)]
    pub mutation: String,
    /// When they are to stop and hand back
    #[arg(long)]
    pub stop_condition: String,
    /// Only `delivery` may write
    #[arg(long, ignore_case = true)]
    pub lane: Lane,
    /// The proof that the handback must bring
    #[arg(long)]
    pub evidence_required: String,
    /// Where the holder works, such as a terminal's name
    #[arg(long)]
    pub pane: String,
    /// The only session that may accept it
    #[arg(long)]
    pub target_session: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::Display, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Lane {
    Scout,
    Decision,
    Delivery,
    Challenge,
    Shadow,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum DispatchState {
    Open,
    Returned,
    Cancelled,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, clap::Args)]
pub struct Handback {
    #[arg(long, ignore_case = true)]
    pub status: HandbackStatus,
    /// What you say is now so
    #[arg(long)]
    pub claim: String,
    /// How you know; it must name a layer: source, artifact, installed, live or journey
    #[arg(long)]
    pub proof: String,
    /// What you took for granted, or `none`
    #[arg(long)]
    pub assumptions: String,
    /// What could still be wrong, or `none`
    #[arg(long)]
    pub residual_risks: String,
    /// What you noticed outside your scope, or `none`
    #[arg(long)]
    pub incidental_findings: String,
    /// The commit that holds the work
    #[arg(long)]
    pub candidate: Option<String>,
    /// What you need; required for BLOCKED and the three requests
    #[arg(long)]
    pub request: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::Display, clap::ValueEnum)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
#[value(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum HandbackStatus {
    Done,
    Untestable,
    Unknown,
    Failed,
    Challenge,
    Blocked,
    ReopenRequest,
    DependencyRequest,
    CouncilRequest,
}

impl HandbackStatus {
    pub fn needs_request(self) -> bool {
        matches!(self, Self::Blocked | Self::ReopenRequest | Self::DependencyRequest | Self::CouncilRequest)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Term {
    pub id: TermId,
    pub name: String,
    pub definition: String,
    pub work: Option<WorkId>,
}

/// Three documents that carry a piece of work from one session to the next.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bundle {
    pub id: String,
    pub state: BundleState,
    pub directory: PathBuf,
    pub work: Vec<WorkId>,
    /// By file name, once it is archived.
    pub texts: Vec<(String, String)>,
    pub updated_at: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum BundleState {
    Active,
    Paused,
    Archived,
}
