//! Tells the owner of each fault that `status` shows, once for as long as it lasts.

use std::collections::HashMap;
use std::convert::Infallible;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use maestro_config::Config;
use maestro_protocols::frame::Mode;
use maestro_protocols::message::{Alert, Route};
use maestro_protocols::observation::{Observation, Step};
use maestro_protocols::tables::{ALERTS, OUTBOUND, TOLD};
use maestro_protocols::{Code, Problem, Trace};
use maestro_runtime::store::{Batch, Store};
use maestro_runtime::supervision::{Actor, ChildSpec, Context, Handle, Tree};
use maestro_runtime::telemetry;

/// How long a fault must last to be told, and be gone to be forgotten.
fn thresholds(code: Code) -> (Duration, Duration) {
    match code {
        // These often pass by themselves.
        Code::ChannelUnavailable | Code::Degraded | Code::EngineUnavailable | Code::MachineBusy => {
            (Duration::from_mins(2), Duration::from_mins(10))
        }
        // After a restart, these show again only when the next turn has failed.
        Code::EngineMissing | Code::EngineUnauthorized | Code::EngineLimited => {
            (Duration::from_secs(1), Duration::from_mins(10))
        }
        _ => (Duration::from_millis(500), Duration::from_secs(2)),
    }
}

pub struct Alerts {
    config: Config,
    store: Store,
    tree: Tree,
    /// Since when each untold fault has been there, and each told one has been gone.
    since: HashMap<Code, Timestamp>,
}

impl Alerts {
    pub fn spec(config: Config, store: Store, tree: Tree) -> ChildSpec {
        let start = |(config, store, tree)| Ok(Self { config, store, tree, since: HashMap::new() });
        ChildSpec::from_parts("alerts", &Handle::default(), (config, store, tree), start)
    }

    fn tell(&self, problem: Problem, batch: &mut Batch) {
        let route = Route::to_first_of(self.config.settings().owners_addresses(), Trace::begin());
        telemetry::record(Observation::since(Timestamp::now(), route.trace, Step::Alert));
        batch.append(OUTBOUND, &Route { is_urgent: problem.code == Code::Halted, ..route }.explain(problem));
    }

    fn compare(&mut self, cx: &mut Context<Self>) -> Result<()> {
        let (now, problems, mut batch) =
            (Timestamp::now(), self.tree.view().problems_below(), Batch::default());
        let told: Vec<_> = self.store.first(TOLD, usize::MAX)?.into_iter().map(|(code, ())| code).collect();
        let mut changes: HashMap<_, _> = told.iter().map(|&code| (code, None)).collect();
        changes.extend(problems.iter().rev().map(|problem| (problem.code, Some(problem))));
        changes.retain(|code, present| present.is_some() != told.contains(code));
        self.since.retain(|code, _| changes.contains_key(code));
        for (code, present) in changes {
            let (to_tell, to_forget) = thresholds(code);
            let due =
                *self.since.entry(code).or_insert(now) + if present.is_some() { to_tell } else { to_forget };
            if due > now {
                cx.wake_by(due);
                continue;
            }
            self.since.remove(&code);
            match present {
                Some(problem) => {
                    batch.put(TOLD, &code, &());
                    self.tell(problem.clone(), &mut batch);
                }
                None => batch.delete(TOLD, &code),
            }
        }
        Ok(self.store.write(batch)?)
    }
}

impl Actor for Alerts {
    type Request = Infallible;
    type Event = Infallible;

    fn begin(&mut self, cx: &mut Context<Self>) -> Result<()> {
        self.store.watch(ALERTS, cx.alarm());
        cx.wake_on(self.tree.changes());
        Ok(())
    }

    fn wake(&mut self, cx: &mut Context<Self>) -> Result<()> {
        let mut batch = Batch::default();
        for (position, alert) in self.store.first(ALERTS, usize::MAX)? {
            batch.delete(ALERTS, &position);
            match alert {
                Alert::Tell(problem) => self.tell(problem, &mut batch),
                Alert::Told(problem) => {
                    self.since.remove(&problem.code);
                    batch.put(TOLD, &problem.code, &());
                }
            }
        }
        self.store.write(batch)?;
        // Whoever started an on-demand daemon is at the terminal, and its faults may end with it.
        if self.config.mode == Mode::Agent && !cx.is_stopping() { self.compare(cx) } else { Ok(()) }
    }
}
