//! The operations on the ledger. Each request is also a command's arguments, and some are a tool's input,
//! so the doc comments here are help text.

mod views;

use std::path::PathBuf;

use clap::Args;
use jiff::SignedDuration;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::views::*;
use super::records::{Bundle, Contract, Decision, Dispatch, Handback, Scope, Term};
use super::team::Outcome;
use super::{DecisionId, DispatchId, Entry, HandbackId, Item, Kind, Project, State, WorkId, WorkRef};
use crate::Usd;
use crate::operations::{Shown, operations};

operations! {
    "team.start":       Write Hub  StartTeam       => Shown<TeamView>;
    "team.stop":        Write Team StopTeam        => Shown<TeamView>;
    "team.budget":      Write Hub  FundTeam        => Shown<TeamView>;
    "team.watch":       Read  Hub  WatchTeam       => Shown<TeamView>;
    "work.status":      Read Staff GetOverview     => Shown<Overview>;
    "work.add":         Write Team AddWork         => Shown<Item>;
    "work.take":        Write Team TakeWork        => Shown<Item>;
    "work.note":        Write Team NoteWork        => Shown<Item>;
    "work.return":      Write Team ReturnWork      => Shown<Item>;
    "work.accept":      Write Team AcceptWork      => Shown<Item>;
    "decide":           Write Team Decide          => Shown<Decision>;

    "project.add":      Write Hub  AddProject      => Shown<Project>;
    "project.list":     Read  Hub  ListProjects    => Shown<Vec<Project>>;
    "project.remove":   Write Hub  RemoveProject   => Shown<Project>;
    "session.record":   Write Hub  RecordSession   => Shown<Vec<Finding>>;
    "work.start":       Write Hub  StartWork       => Shown<Item>;
    "work.release":     Write Hub  ReleaseWork     => Shown<Item>;
    "work.reclaim":     Write Hub  ReclaimWork     => Shown<Item>;
    "work.done":        Write Hub  FinishWork      => Shown<Item>;
    "work.cancel":      Write Hub  CancelWork      => Shown<Item>;
    "work.block":       Write Hub  BlockWork       => Shown<Item>;
    "work.unblock":     Write Hub  UnblockWork     => Shown<Item>;
    "work.show":        Read  Hub  ShowWork        => Shown<Detail>;
    "work.list":        Read  Hub  ListWork        => Shown<Vec<Item>>;
    "work.trace":       Read  Hub  TraceWork       => Shown<Vec<Entry>>;
    "ready":            Read  Hub  ListReady       => Shown<Ready>;
    "decision.draft":   Write Hub  DraftDecision   => Shown<Decision>;
    "decision.lock":    Write Hub  LockDecision    => Shown<Decision>;
    "decision.show":    Read  Hub  ShowDecision    => Shown<Decision>;
    "decision.list":    Read  Hub  ListDecisions   => Shown<Vec<Decision>>;
    "dispatch.open":    Write Hub  OpenDispatch    => Shown<Dispatch>;
    "dispatch.accept":  Write Hub  AcceptDispatch  => Shown<Dispatch>;
    "dispatch.confirm": Write Hub  ConfirmDispatch => Shown<Dispatch>;
    "dispatch.cancel":  Write Hub  CancelDispatch  => Shown<Dispatch>;
    "dispatch.unseal":  Write Hub  UnsealCouncil   => Shown<Item>;
    "dispatch.show":    Read  Hub  ShowDispatch    => Shown<Dispatch>;
    "dispatch.list":    Read  Hub  ListDispatches  => Shown<Vec<Dispatch>>;
    "handback.file":    Write Hub  FileHandback    => Shown<Dispatch>;
    "handback.show":    Read  Hub  ShowHandback    => Shown<Dispatch>;
    "attention":        Read  Hub  ListAttention   => Shown<Vec<Finding>>;
    "brief":            Read  Hub  GetBrief        => Shown<Brief>;
    "term.add":         Write Hub  AddTerm         => Shown<Term>;
    "term.show":        Read  Hub  ShowTerm        => Shown<Term>;
    "term.list":        Read  Hub  ListTerms       => Shown<Vec<Term>>;
    "bundle.open":      Write Hub  OpenBundle      => Shown<Bundle>;
    "bundle.move":      Write Hub  MoveBundle      => Shown<Bundle>;
    "bundle.save":      Write Hub  SaveBundle      => Shown<Bundle>;
    "bundle.show":      Read  Hub  ShowBundle      => Shown<Bundle>;
    "bundle.list":      Read  Hub  ListBundles     => Shown<Vec<Bundle>>;
    "search":           Read  Hub  Search          => Shown<Vec<Hit>>;
}

macro_rules! requests {
    ($($request:item)+) => {$(
        #[derive(Clone, Debug, Serialize, Deserialize, Args)]
        #[serde(deny_unknown_fields)]
        $request
    )+};
}

requests! {
    /// Start a team on an objective in a git repository. It works in the background, lands accepted work
    /// on the branch that is checked out, and reports back here. Repeating the same start repairs it
    #[derive(JsonSchema)]
    pub struct StartTeam {
        /// The repository's path, or the name of a registered project
        pub project: String,
        /// What is to be achieved, with all that the team needs to know, and how to tell that it is done
        pub objective: String,
        /// The profile for Peers that are given none
        #[arg(long)]
        pub peer_profile: Option<String>,
        /// The command that tests the project [default: found from its files]
        #[arg(long, value_name = "COMMAND")]
        pub test: Option<String>,
        /// The most that the team may spend, in dollars [default: `teams.budget_usd`]
        #[arg(long, value_name = "USD")]
        #[schemars(with = "Option<f64>")]
        pub budget: Option<Usd>,
    }

    /// Stop a team. Its Supervisor does so when every item is DONE; the Hub, only as an emergency
    #[derive(JsonSchema)]
    pub struct StopTeam {
        /// The team's name; a seat may leave it out
        pub team: Option<String>,
        /// The closing report, which the owner reads
        #[arg(long)]
        pub reason: Option<String>,
        /// For the Hub: abandon whatever is unfinished
        #[arg(long)]
        #[serde(default)]
        pub emergency: bool,
    }

    /// Set the most that a running team may spend in all
    #[derive(JsonSchema)]
    pub struct FundTeam {
        pub team: String,
        #[schemars(with = "f64")]
        pub usd: Usd,
    }

    /// Show a team's seats and work as they change, until it stops
    pub struct WatchTeam {
        /// [default: this project's, or the only one running]
        pub team: Option<String>,
    }

    /// Show teams and their work, or one item with its notes, returns, decisions and next step
    #[derive(JsonSchema)]
    pub struct GetOverview {
        /// An item, such as w3, or TEAM:w3
        #[arg(value_name = "WORK-ID")]
        #[schemars(with = "Option<String>")]
        pub id: Option<WorkRef>,
        /// List a team's DONE items too
        #[arg(long)]
        #[serde(default)]
        pub all: bool,
    }

    /// Add an item. A Team Supervisor's goes to the Lead, and a Lead's to the Peer that it names
    #[derive(JsonSchema)]
    pub struct AddWork {
        /// What is to be achieved. In a team this is all that the assignee is told, and it never changes
        #[serde(rename = "objective")]
        pub title: String,
        /// How to tell that it is done
        #[arg(long)]
        pub acceptance: Option<String>,
        /// For a Lead: the Peer's short name, such as `api`. A new name opens a new Peer
        #[arg(long, value_name = "PEER")]
        pub to: Option<String>,
        /// For a Lead: a new Peer's profile
        #[arg(long)]
        pub profile: Option<String>,
        /// The item that this is part of [default for a Lead: the one it holds]
        #[arg(long)]
        pub parent: Option<WorkId>,
        /// [default: task]
        #[arg(long, ignore_case = true)]
        #[schemars(skip)]
        pub kind: Option<Kind>,
        /// An item that must finish first
        #[arg(long, value_name = "ID", value_delimiter = ',')]
        #[serde(default)]
        #[schemars(skip)]
        pub blocked_by: Vec<WorkId>,
        /// Why it needs no breaking down
        #[arg(long)]
        #[schemars(skip)]
        pub atomic_reason: Option<String>,
    }

    /// In a team: take an item that is assigned to you, and switch your worktree to its branch
    #[derive(JsonSchema)]
    pub struct TakeWork {
        pub id: WorkId,
    }

    /// Add a note to an item. In a team, a note from above wakes its assignee and answers whoever is blocked
    #[derive(JsonSchema)]
    pub struct NoteWork {
        pub id: WorkId,
        #[arg(default_value = "", hide_default_value = true)]
        pub body: String,
        /// For a reviewer: let the assignee take a RETURNED item again
        #[arg(long)]
        #[serde(default)]
        pub rework: bool,
        /// For a seat: you cannot go on without the seat above, which this wakes
        #[arg(long)]
        #[serde(default)]
        pub blocked: bool,
    }

    /// In a team: hand an item that you hold to its reviewer. Commit your changes first
    #[derive(JsonSchema)]
    pub struct ReturnWork {
        pub id: WorkId,
        /// A one-line result, then the proof, anything left undone, and the risk that remains
        pub body: String,
    }

    /// In a team: as its reviewer, accept a RETURNED item and merge its branch, or cancel an OPEN or RETURNED one
    #[derive(JsonSchema)]
    pub struct AcceptWork {
        pub id: WorkId,
        #[arg(long, default_value_t, ignore_case = true)]
        #[serde(default)]
        pub outcome: Outcome,
    }

    /// Record a decision that can be replaced but never edited. This is how the Hub answers a blocked team
    #[derive(JsonSchema)]
    pub struct Decide {
        pub choice: String,
        /// The reason
        #[arg(long)]
        pub why: String,
        /// The team's item that it concerns, such as w3, or TEAM:w3. Whoever waits for it there is woken
        #[arg(long, value_name = "ID")]
        #[schemars(with = "Option<String>")]
        pub work: Option<WorkRef>,
        /// An earlier decision of the same scope
        #[arg(long, value_name = "ID")]
        pub replaces: Option<DecisionId>,
        /// [default: technical for a Lead, team for a Team Supervisor, owner for the Hub]
        #[arg(long, ignore_case = true)]
        pub scope: Option<Scope>,
    }

    /// Register a directory, or tell a project where it has moved. A repository is also registered by its first write
    pub struct AddProject {
        #[arg(default_value = ".")]
        pub directory: PathBuf,
        /// [default: the directory's]
        #[arg(long)]
        pub name: Option<String>,
    }

    /// List the registered repositories
    #[derive(JsonSchema)]
    pub struct ListProjects {}

    /// Unregister a project. Its records are kept, for `project add --name` to bring back
    pub struct RemoveProject {
        pub name: String,
    }

    /// Notes that the caller's session is alive, and says what it should know
    pub struct RecordSession {}

    /// Take an item's lease for this session
    pub struct StartWork {
        pub id: WorkId,
        /// Why it needs no breaking down
        #[arg(long)]
        pub atomic_reason: Option<String>,
    }

    /// Give up your lease
    pub struct ReleaseWork {
        pub id: WorkId,
    }

    /// Take over another session's lease
    pub struct ReclaimWork {
        pub id: WorkId,
        #[arg(long)]
        pub reason: String,
    }

    /// Finish an item, with evidence
    pub struct FinishWork {
        pub id: WorkId,
        /// What shows that it is done
        #[arg(long)]
        pub evidence: Option<String>,
        /// Something that is now so; give a --proof for each
        #[arg(long)]
        pub claim: Vec<String>,
        /// How you know, naming the layer: source, artifact, installed, live or journey
        #[arg(long)]
        pub proof: Vec<String>,
        /// The commit that holds the work
        #[arg(long)]
        pub candidate: Option<String>,
        /// Why it needed no breaking down
        #[arg(long)]
        pub atomic_reason: Option<String>,
    }

    /// Cancel an item and its unfinished descendants
    pub struct CancelWork {
        pub id: WorkId,
        #[arg(long)]
        pub reason: String,
    }

    /// Make an item wait for others
    pub struct BlockWork {
        pub id: WorkId,
        #[arg(long, required = true, value_name = "ID", value_delimiter = ',')]
        pub by: Vec<WorkId>,
    }

    /// Stop an item waiting for others
    pub struct UnblockWork {
        pub id: WorkId,
        #[arg(long, required = true, value_name = "ID", value_delimiter = ',')]
        pub by: Vec<WorkId>,
    }

    /// Show an item with its notes and children
    pub struct ShowWork {
        pub id: WorkId,
    }

    /// List the newest unfinished items
    pub struct ListWork {
        /// Those in this state instead
        #[arg(long, ignore_case = true)]
        pub state: Option<State>,
        /// Finished ones too
        #[arg(long, conflicts_with = "state")]
        pub all: bool,
        #[command(flatten)]
        pub page: Page,
    }

    /// Replay all that has happened to an item
    pub struct TraceWork {
        pub id: WorkId,
    }

    /// List the oldest items that can be started, and why others cannot
    pub struct ListReady {
        #[command(flatten)]
        pub page: Page,
    }

    /// Draft a decision, or with an id, change a draft
    pub struct DraftDecision {
        /// The decision, or the id of a draft
        pub text: String,
        /// That draft's new text
        pub new_text: Option<String>,
        #[arg(long)]
        pub rationale: Option<String>,
        /// The decision that this refines
        #[arg(long, value_name = "ID")]
        pub parent: Option<DecisionId>,
        #[arg(long, value_name = "ID")]
        pub work: Option<WorkId>,
        /// A locked decision, which is superseded when this one is locked
        #[arg(long, value_name = "ID")]
        pub supersedes: Option<DecisionId>,
        /// Only the owner can settle it
        #[arg(long)]
        pub needs_owner: bool,
    }

    /// Make a draft final
    pub struct LockDecision {
        pub id: DecisionId,
    }

    /// Show a decision
    pub struct ShowDecision {
        pub id: DecisionId,
        /// One of the Hub's own
        #[arg(long)]
        pub hub: bool,
    }

    /// List the newest decisions
    pub struct ListDecisions {
        /// The Hub's own
        #[arg(long)]
        pub hub: bool,
        #[command(flatten)]
        pub page: Page,
    }

    /// Hand a bounded part of an item to another session. Two that are open together form a sealed council
    pub struct OpenDispatch {
        pub work: WorkId,
        #[command(flatten)]
        pub contract: Contract,
    }

    /// Become a dispatch's holder, or offer to if it has no target
    pub struct AcceptDispatch {
        pub id: DispatchId,
    }

    /// As its opener, confirm the session that offered
    pub struct ConfirmDispatch {
        pub id: DispatchId,
        #[arg(long)]
        pub session: String,
    }

    /// Withdraw a dispatch that has no handback
    pub struct CancelDispatch {
        pub id: DispatchId,
        #[arg(long)]
        pub reason: String,
    }

    /// Open a council's handbacks before all are in
    pub struct UnsealCouncil {
        pub work: WorkId,
        #[arg(long)]
        pub reason: String,
    }

    /// Show a dispatch's contract
    pub struct ShowDispatch {
        pub id: DispatchId,
    }

    /// List an item's dispatches and handbacks, or those of all unfinished work
    pub struct ListDispatches {
        pub work: Option<WorkId>,
    }

    /// Hand back a dispatch that you hold
    pub struct FileHandback {
        pub dispatch: DispatchId,
        #[command(flatten)]
        pub handback: Handback,
    }

    /// Show a handback, unless its council is sealed
    pub struct ShowHandback {
        pub id: HandbackId,
    }

    /// List what needs looking at in this project
    pub struct ListAttention {
        #[command(flatten)]
        pub patience: Patience,
    }

    /// List what needs looking at in every project
    pub struct GetBrief {
        #[command(flatten)]
        pub patience: Patience,
    }

    /// Define a term, or redefine it
    pub struct AddTerm {
        pub name: String,
        pub definition: String,
        #[arg(long, value_name = "ID")]
        pub work: Option<WorkId>,
    }

    /// Show a term, by name or id
    pub struct ShowTerm {
        pub name: String,
    }

    /// List the project's terms
    pub struct ListTerms {}

    /// Make .maestro/bundle/ID/ with SPEC.md, NOTES.md and VERIFY.md
    pub struct OpenBundle {
        pub id: String,
        #[arg(long, value_name = "ID", value_delimiter = ',')]
        pub work: Vec<WorkId>,
    }

    /// Archive a directory that holds the three files, wherever it came from
    pub struct SaveBundle {
        pub directory: PathBuf,
    }

    /// Show a bundle with its work and their decisions
    pub struct ShowBundle {
        pub id: String,
    }

    /// List the project's bundles
    pub struct ListBundles {}

    /// Find a phrase in work, notes, decisions, terms and archived bundles, newest first
    pub struct Search {
        #[arg(required = true)]
        pub query: Vec<String>,
        /// Leave out the Hub's records
        #[arg(long)]
        pub local: bool,
        #[command(flatten)]
        pub page: Page,
    }

    #[derive(Copy)]
    pub struct Page {
        /// How many
        #[arg(short = 'n', long, default_value_t = 50, value_parser = clap::value_parser!(u16).range(1..=10_000))]
        pub limit: u16,
    }

    #[derive(Copy)]
    pub struct Patience {
        /// How long a live holder may go unseen
        #[arg(long, default_value = "30m", value_name = "TIME")]
        pub stale: SignedDuration,
        /// How long a draft may wait
        #[arg(long, default_value = "24h", value_name = "TIME")]
        pub decision_stale: SignedDuration,
        /// How long a dispatch may stay open
        #[arg(long, default_value = "2h", value_name = "TIME")]
        pub dispatch_stale: SignedDuration,
    }
}

impl Default for Patience {
    fn default() -> Self {
        let minutes = SignedDuration::from_mins;
        Self { stale: minutes(30), decision_stale: minutes(24 * 60), dispatch_stale: minutes(120) }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MoveBundle {
    pub id: String,
    pub step: BundleStep,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum BundleStep {
    /// With what git says of the checkout.
    Handoff {
        checkout: Vec<String>,
    },
    Pause,
    Resume,
    Close,
}
