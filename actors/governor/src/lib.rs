//! The gate in: no model turn starts without this actor's leave.

mod breaker;
mod budget;
mod ledger;
mod policy;
mod pressure;

use std::convert::Infallible;

use anyhow::Result;
use jiff::Timestamp;
use maestro_config::{Config, Snapshot};
use maestro_protocols::Problem;
use maestro_protocols::admission::{GovernorCommand, GovernorRequest};
use maestro_protocols::operations::{RaiseBudget, ShowBudget};
use maestro_protocols::tables::{GOVERNOR_COMMANDS, OUTBOUND};
use maestro_runtime::Router;
use maestro_runtime::store::{Batch, Store};
use maestro_runtime::supervision::{Actor, ChildSpec, Context, Handle};

use crate::breaker::Breaker;
use crate::ledger::Ledger;
use crate::policy::Conditions;
use crate::pressure::Gauge;

pub struct Governor {
    config: Config,
    store: Store,
    /// What the breaker's failures were seen under.
    engine: Option<Snapshot>,
    breaker: Breaker,
    gauge: Gauge,
}

impl Governor {
    pub fn spec(
        handle: &Handle<GovernorRequest>,
        config: Config,
        store: Store,
        router: &mut Router,
    ) -> ChildSpec {
        let parts = (config, store);
        router
            .on(&parts, async |(config, store): (Config, Store), ShowBudget { days }| {
                Ok(Ledger::open(&config, &store)?.view(days)?)
            })
            .forward(handle, |raise: RaiseBudget, reply| GovernorRequest::Raise(raise.usd, reply));
        let start = |(config, store): (Config, Store)| {
            Ok(Self { engine: None, config, store, breaker: Breaker::default(), gauge: Gauge::new()? })
        };
        ChildSpec::from_parts("governor", handle, parts, start)
    }

    /// Each has its own commit, since each reads the totals that the last one wrote.
    fn take_commands(&mut self) -> Result<()> {
        while let commands @ [_, ..] = &self.store.head(GOVERNOR_COMMANDS)?[..] {
            for (position, command) in commands {
                let mut batch = Batch::of(|batch| batch.delete(GOVERNOR_COMMANDS, position));
                let mut ledger = Ledger::open(&self.config, &self.store)?;
                match command {
                    GovernorCommand::Settle(settlement) => {
                        self.breaker.hear(settlement.job, &settlement.health, settlement.at);
                        ledger.settle(settlement, &mut batch)?;
                    }
                    GovernorCommand::Budget(route, cap) => {
                        if let Some(cap) = *cap {
                            ledger.raise(cap, &mut batch);
                            self.breaker = Breaker::default();
                        }
                        batch.append(OUTBOUND, &route.say(ledger.view(0)?.to_string()));
                    }
                }
                self.store.write(batch)?;
            }
        }
        Ok(())
    }

    fn conditions(&mut self, cx: &mut Context<Self>) -> Result<Conditions> {
        self.take_commands()?;
        let (now, snapshot) = (Timestamp::now(), self.config.snapshot());
        let mut ledger = Ledger::open(&self.config, &self.store)?;
        if self.engine.replace(snapshot.clone()).is_none_or(|before| !snapshot.starts_sessions_like(&before))
        {
            self.breaker = Breaker::default();
            self.store.write(Batch::of(|batch| ledger.forget_window(batch)))?;
        }
        let conditions = Conditions {
            now,
            mode: self.config.mode,
            is_halted: self.config.home.is_halted(),
            max_sessions: snapshot.settings.governor.max_sessions.get(),
            budget: ledger.budget()?,
            teams: ledger.purses()?,
        };

        self.report(&conditions, cx);
        Ok(conditions)
    }

    fn report(&self, conditions: &Conditions, cx: &mut Context<Self>) {
        let warnings =
            [conditions.budget.warning(), self.breaker.warning(conditions.now)].into_iter().flatten();
        warnings
            .clone()
            .filter(|(_, until)| *until < Timestamp::MAX)
            .for_each(|(_, until)| cx.wake_by(until));
        let halt = conditions.is_halted.then(Problem::halted);
        cx.report().problem(halt.into_iter().chain(warnings.map(|(problem, _)| problem)));
    }
}

impl Actor for Governor {
    type Request = GovernorRequest;
    type Event = Infallible;

    fn begin(&mut self, cx: &mut Context<Self>) -> Result<()> {
        self.store.watch(GOVERNOR_COMMANDS, cx.alarm());
        cx.wake_on(self.config.changes());
        Ok(())
    }

    fn wake(&mut self, cx: &mut Context<Self>) -> Result<()> {
        self.conditions(cx).map(drop)
    }

    fn request(&mut self, request: GovernorRequest, cx: &mut Context<Self>) -> Result<()> {
        match request {
            GovernorRequest::Review(load, candidates, reply) => {
                let (conditions, settings) = (self.conditions(cx)?, self.config.settings());
                let pressure = |candidate: &_| self.gauge.check(&settings, candidate);
                let _ = reply.send(conditions.judge(load, candidates, &mut self.breaker, pressure));
            }
            GovernorRequest::Raise(cap, reply) => {
                let (mut ledger, mut batch) = (Ledger::open(&self.config, &self.store)?, Batch::default());
                ledger.raise(cap, &mut batch);
                self.breaker = Breaker::default();
                cx.answer(reply, self.store.commit_then(batch, Ok(ledger.view(0)?)));
                self.wake(cx)?;
            }
        }
        Ok(())
    }
}
