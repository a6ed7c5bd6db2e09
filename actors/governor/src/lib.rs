//! The gate in: no model turn starts without this actor's leave.

mod policy;

use std::collections::BTreeMap;
use std::convert::Infallible;

use anyhow::Result;
use jiff::Timestamp;
use maestro_config::Config;
use maestro_protocols::Usd;
use maestro_protocols::admission::Review;
use maestro_protocols::frame::Mode;
use maestro_protocols::tables::{DAILY_SPEND, SPEND};
use maestro_runtime::store::{Batch, Store};
use maestro_runtime::supervision::{Actor, ChildSpec, Context, Handle};

use crate::policy::Conditions;

#[derive(Clone)]
pub struct Governor {
    config: Config,
    store: Store,
    mode: Mode,
}

impl Governor {
    pub fn spec(handle: &Handle<Review>, config: Config, store: Store, mode: Mode) -> ChildSpec {
        ChildSpec::from_parts("governor", handle, Self { config, store, mode }, Ok)
    }

    /// Adds what turns have cost to their days' totals.
    fn settle_spend(&self) -> Result<()> {
        let settings = self.config.settings();
        loop {
            let (mut batch, mut days) = (Batch::default(), BTreeMap::<_, Usd>::new());
            for (position, spend) in self.store.head(SPEND)? {
                batch.delete(SPEND, &position);
                *days.entry(settings.agent.timezone.to_datetime(spend.at).date()).or_default() += spend.cost;
            }
            if days.is_empty() {
                return Ok(());
            }
            for (day, mut total) in days {
                total += self.store.get(DAILY_SPEND, &day)?.unwrap_or_default();
                batch.put(DAILY_SPEND, &day, &total);
            }
            self.store.write(batch)?;
        }
    }

    fn conditions(&self, cx: &mut Context<Self>) -> Result<Conditions> {
        self.settle_spend()?;
        let settings = self.config.settings();
        let now = Timestamp::now().to_zoned_datetime(settings.agent.timezone.clone());
        let conditions = Conditions {
            mode: self.mode,
            max_sessions: settings.governor.max_sessions.get(),
            daily_budget: settings.governor.daily_budget_usd,
            spent_today: self.store.get(DAILY_SPEND, &now.date())?.unwrap_or_default(),
            tomorrow: now.tomorrow()?.start_of_day()?.timestamp(),
        };
        let problem = conditions.budget_problem();
        if problem.is_some() {
            cx.wake_by(conditions.tomorrow);
        }
        cx.report().problem(problem);
        Ok(conditions)
    }
}

impl Actor for Governor {
    type Request = Review;
    type Event = Infallible;

    fn wake(&mut self, cx: &mut Context<Self>) -> Result<()> {
        self.store.watch(SPEND, cx.alarm());
        self.conditions(cx).map(drop)
    }

    fn request(&mut self, review: Review, cx: &mut Context<Self>) -> Result<()> {
        let _ = review.reply.send(self.conditions(cx)?.judge(review.running, review.candidates));
        Ok(())
    }
}
