//! Spend in the store, by the days of the agent's time zone.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::civil::Date;
use jiff::{Timestamp, ToSpan};
use maestro_config::{Config, Settings};
use maestro_protocols::admission::{Account, Billing, Meter, Settlement};
use maestro_protocols::job::JobCommand;
use maestro_protocols::operations::{BudgetView, Cap, SpendLine};
use maestro_protocols::tables::{
    DAILY_SPEND, JOB_COMMANDS, METER, RUNNING_TEAMS, SPEND_BY_ACCOUNT, TEAM_SPEND, TEAMS,
};
use maestro_protocols::work::team::TeamId;
use maestro_protocols::{Usd, abridge};
use maestro_runtime::store::{Batch, Result, Store};

use crate::budget::Budget;
use crate::policy::Purse;

/// How much of the average each new turn replaces.
const SMOOTHING: f64 = 0.2;
const DAYS_KEPT: usize = 400;

pub struct Ledger<'a> {
    store: &'a Store,
    settings: Arc<Settings>,
    meter: Meter,
    today: Date,
}

impl<'a> Ledger<'a> {
    pub fn open(config: &Config, store: &'a Store) -> Result<Self> {
        let (settings, now) = (config.settings(), Timestamp::now());
        let mut meter = store.get(METER, &())?.unwrap_or_default();
        // A key that has been added since the last turn will be billed from the next one on.
        if ["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"].iter().any(|key| config.secrets().get(key).is_some())
        {
            meter.billing = Billing::Metered;
        }
        meter.window.take_if(|window| window.resets_at <= now || meter.billing == Billing::Metered);
        Ok(Self { store, today: settings.agent.timezone.to_datetime(now).date(), settings, meter })
    }

    pub fn settle(&mut self, settlement: &Settlement, batch: &mut Batch) -> Result<()> {
        let (meter, day) = (&mut self.meter, self.settings.agent.timezone.to_datetime(settlement.at).date());
        meter.billing = settlement.billing.unwrap_or(meter.billing);
        meter.window = settlement.window.or(meter.window);
        let mut total = Usd::default();
        for (model, cost) in settlement.costs.iter().filter(|(_, cost)| cost.0 > 0.0) {
            let (model, mut cost) = (model.as_ref().map(|model| abridge(model, 100)), *cost);
            total += cost;
            let line =
                (day, Account { source: settlement.source.without_topic(), model, billing: meter.billing });
            cost += self.store.get(SPEND_BY_ACCOUNT, &line)?.unwrap_or_default();
            batch.put(SPEND_BY_ACCOUNT, &line, &cost);
        }
        if total.0 > 0.0 && settlement.costs.iter().all(|(model, _)| model.is_some()) {
            let call = total.0 / f64::from(settlement.calls.max(1));
            meter.usual_call =
                Some(Usd(meter.usual_call.map_or(call, |usual| usual.0 + SMOOTHING * (call - usual.0))));
        }
        batch.put(METER, &(), meter);

        if let Some(team) = TeamId::at(&settlement.source) {
            let mut spent = self.store.get(TEAM_SPEND, &team)?.unwrap_or_default();
            spent += total;
            batch.put(TEAM_SPEND, &team, &spent);
        }

        let mut day_total = self.store.get(DAILY_SPEND, &day)?.unwrap_or_default();
        if meter.billing == Billing::Metered {
            day_total += total;
        }
        batch.put(DAILY_SPEND, &day, &day_total);
        for (old, _) in self.store.excess(DAILY_SPEND, DAYS_KEPT)? {
            batch.delete(DAILY_SPEND, &old);
            let accounts = self.store.first_in(SPEND_BY_ACCOUNT, &old, usize::MAX)?;
            accounts.into_iter().for_each(|(account, _)| batch.delete(SPEND_BY_ACCOUNT, &(old, account)));
        }
        Ok(())
    }

    pub fn raise(&mut self, cap: Usd, batch: &mut Batch) {
        self.meter.raised = Some((self.today, cap));
        batch.put(METER, &(), &self.meter);
        self.forget_window(batch);
        batch.append(JOB_COMMANDS, &JobCommand::Reconsider);
    }

    /// What is known of a subscription's window may be of another account, and the next turn will tell.
    pub fn forget_window(&mut self, batch: &mut Batch) {
        if self.meter.window.take().is_some() {
            batch.put(METER, &(), &self.meter);
        }
    }

    fn caps(&self) -> Result<(Cap, Cap)> {
        let limits = &self.settings.governor;
        let mut today = Cap {
            spent_usd: Usd::default(),
            cap_usd: self.meter.raised_on(self.today).unwrap_or(limits.daily_budget_usd),
        };
        let mut month = Cap { spent_usd: Usd::default(), cap_usd: limits.monthly_budget_usd };
        for (day, spent) in self.store.last(DAILY_SPEND, 32)? {
            if day == self.today {
                today.spent_usd = spent;
            }
            if day.first_of_month() == self.today.first_of_month() {
                month.spent_usd += spent;
            }
        }
        Ok((today, month))
    }

    pub fn budget(&self) -> anyhow::Result<Budget> {
        let start_of =
            |day: Date| anyhow::Ok(day.to_zoned_datetime(self.settings.agent.timezone.clone())?.timestamp());
        let (today, month) = self.caps()?;
        let mut caps = vec![("Today's", today, start_of(self.today.tomorrow()?)?)];
        if self.meter.raised_on(self.today).is_none() {
            caps.insert(0, ("This month's", month, start_of(self.today.last_of_month().tomorrow()?)?));
        }
        Ok(Budget {
            caps,
            meter: self.meter.clone(),
            principal_share: self.settings.governor.principal_share,
            job_cap: self.settings.governor.job_budget_usd,
        })
    }

    pub fn purses(&self) -> Result<BTreeMap<TeamId, Purse>> {
        let mut purses = BTreeMap::new();
        for (_, id) in self.store.first(RUNNING_TEAMS, usize::MAX)? {
            if let Some(team) = self.store.get(TEAMS, &id)? {
                let cap = Cap {
                    spent_usd: self.store.get(TEAM_SPEND, &id)?.unwrap_or_default(),
                    cap_usd: team.budget,
                };
                purses.insert(
                    id,
                    Purse { cap, is_commanded: team.hub.answers.is_none() || team.hub.to.channel.is_local() },
                );
            }
        }
        Ok(purses)
    }

    pub fn view(&self, days: u16) -> Result<BudgetView> {
        let ((today, month), mut spend) = (self.caps()?, Vec::new());
        for day in self.today.series((-1).day()).take(usize::from(days).min(DAYS_KEPT)) {
            let lines = self.store.first_in(SPEND_BY_ACCOUNT, &day, usize::MAX)?;
            spend.extend(lines.into_iter().map(|(account, usd)| SpendLine { day, account, usd }));
        }
        let job_cap_usd = self.settings.governor.job_budget_usd;
        Ok(BudgetView {
            billing: self.meter.billing,
            window: self.meter.window,
            today,
            month,
            job_cap_usd,
            spend,
        })
    }
}
