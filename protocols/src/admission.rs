//! What the scheduler asks the governor before any model turn, and tells it afterwards.

use std::collections::BTreeMap;

use jiff::Timestamp;
use jiff::civil::Date;
use serde::{Deserialize, Serialize};

use crate::job::Priority;
use crate::message::Route;
use crate::operations::BudgetView;
use crate::work::team::TeamId;
use crate::{Address, JobId, Problem, Reply, Usd};

#[derive(Debug)]
pub enum GovernorRequest {
    /// Asks which of the jobs that are ready may start now. Each gets a verdict, most deserving first.
    Review(Load, Vec<Candidate>, Reply<Vec<(JobId, Verdict)>>),
    Raise(Usd, Reply<Result<BudgetView, Problem>>),
}

/// The turns that are running.
#[derive(Clone, Debug, Default)]
pub struct Load {
    pub all: usize,
    /// Those that are not the principal's.
    pub others: usize,
    /// The sum of their allowances.
    pub reserved: Usd,
    pub reserved_by_team: BTreeMap<TeamId, Usd>,
}

impl Load {
    pub fn add(&mut self, is_principals: bool, team: Option<TeamId>, allowance: Option<Usd>) {
        team.into_iter().for_each(|team| {
            *self.reserved_by_team.entry(team).or_default() += allowance.unwrap_or_default()
        });
        self.all += 1;
        self.others += usize::from(!is_principals);
        self.reserved += allowance.unwrap_or_default();
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Candidate {
    pub job: JobId,
    pub priority: Priority,
    pub is_principals: bool,
    /// Whether it runs even in a daemon that a command has started.
    pub is_commanded: bool,
    pub team: Option<TeamId>,
    /// When it came to the front of its conversation.
    pub ready_since: Timestamp,
    /// When someone last wrote in its conversation.
    pub last_asked_at: Timestamp,
    /// Whether its conversation has a process already.
    pub is_warm: bool,
    /// How many of its turns have found the model unavailable.
    pub outages: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    /// Start, and spend no more than this. A subscription has no allowance.
    Admit(Option<Usd>),
    /// Wait for a running turn to end.
    Queue(&'static str),
    Defer(Deferral),
}

/// A wait for something other than a running turn.
#[derive(Clone, Debug, PartialEq)]
pub struct Deferral {
    pub why: Problem,
    /// When to ask again, if time alone will help.
    pub until: Option<Timestamp>,
    /// Whether the requester should hear of it.
    pub is_worth_telling: bool,
    /// Whether closing an idle session would help.
    pub wants_room: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum GovernorCommand {
    Settle(Settlement),
    /// Answers `/budget`, first setting today's cap if one is given.
    Budget(Route, Option<Usd>),
}

/// What one turn cost, and what it found out about the model.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Settlement {
    pub job: JobId,
    pub at: Timestamp,
    pub source: Address,
    /// By model, or with none, the estimate for a turn that was killed before it could say.
    pub costs: Vec<(Option<String>, Usd)>,
    /// How often it called the model.
    pub calls: u32,
    pub billing: Option<Billing>,
    pub window: Option<UsageWindow>,
    pub health: Health,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Health {
    Unknown,
    Answering,
    Down(Outage),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outage {
    pub problem: Problem,
    /// When the engine says that it will be over.
    pub until: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Billing {
    #[default]
    Metered,
    /// The costs that Claude Code reports are notional.
    Subscription,
}

/// How much of a subscription's allowance is gone.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct UsageWindow {
    /// From 0 to 1.
    pub used: f64,
    pub resets_at: Timestamp,
}

/// What the governor remembers besides spend.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Meter {
    pub billing: Billing,
    pub window: Option<UsageWindow>,
    /// A moving average of what one call of the model costs.
    pub usual_call: Option<Usd>,
    /// A cap that the owner has set for one day.
    pub raised: Option<(Date, Usd)>,
}

impl Meter {
    pub fn estimate(&self, calls: u32) -> Usd {
        Usd(f64::from(calls) * self.usual_call.map_or(0.05, |usual| usual.0))
    }

    pub fn raised_on(&self, day: Date) -> Option<Usd> {
        self.raised.filter(|(raised, _)| *raised == day).map(|(_, cap)| cap)
    }
}

/// One line of a day's spend.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Account {
    pub source: Address,
    /// `None` for the estimates of killed turns.
    pub model: Option<String>,
    pub billing: Billing,
}
