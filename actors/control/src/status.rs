//! The agent's health, read from the tree and the store so that no stuck actor can hold it up.

use jiff::Timestamp;
use maestro_config::Config;
use maestro_protocols::frame::Mode;
use maestro_protocols::operations::{Status, Workload};
use maestro_protocols::tables::*;
use maestro_protocols::tree::{ActorState, ActorView};
use maestro_protocols::{Channel, Code, Problem};
use maestro_runtime::store::{Result, Store};
use maestro_runtime::supervision::Tree;

#[derive(Clone)]
pub struct Observer {
    pub config: Config,
    pub store: Store,
    pub tree: Tree,
    pub mode: Mode,
    pub channels: Vec<Channel>,
    pub started_at: Timestamp,
}

impl Observer {
    pub fn status(&self) -> Status {
        let settings = self.config.settings();
        Status {
            agent: settings.agent.name.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            pid: std::process::id(),
            mode: self.mode,
            started_at: self.started_at,
            engine: settings.engine.kind.to_string(),
            channels: self.channels.iter().map(Channel::to_string).collect(),
            work: self.workload().ok(),
            problems: self.tree.view().flatten().into_iter().filter_map(problem_of).collect(),
        }
    }

    fn workload(&self) -> Result<Workload> {
        let (store, settings) = (&self.store, self.config.settings());
        let today = settings.agent.timezone.to_datetime(Timestamp::now()).date();
        Ok(Workload {
            arriving: store.len(INBOUND)? + store.len(JOB_COMMANDS)?,
            queued: store.len(QUEUED_JOBS)?,
            running: store.len(RUNNING_JOBS)?,
            max_sessions: settings.governor.max_sessions.get(),
            dead_jobs: store.len(DEAD_JOBS)?,
            unsent: store.len(OUTBOUND)? + store.len(DELIVERIES)?,
            dead_letters: store.len(DEAD_LETTERS)?,
            unread: store.len(UNREAD)?,
            spent_today_usd: store.get(DAILY_SPEND, &today)?.unwrap_or_default(),
            daily_budget_usd: settings.governor.daily_budget_usd,
        })
    }
}

fn problem_of(actor: &ActorView) -> Option<Problem> {
    match (actor.state, &actor.last_failure) {
        (ActorState::Degraded | ActorState::Restarting, Some(failure)) => Some(Problem::new(
            Code::Degraded,
            format!("{} is {}: {}", actor.path, actor.state, failure.reason),
            format!("It is tried again by itself, or at once by `maestro actor restart {}`", actor.name),
        )),
        _ => actor.problem.clone(),
    }
}
