//! Beginning and ending turns.

use anyhow::{Context as _, Result};
use jiff::Timestamp;
use maestro_protocols::admission::Spend;
use maestro_protocols::job::{Job, TurnOutcome};
use maestro_protocols::tables::{CONVERSATIONS, OUTBOUND, QUEUED_JOBS, SPEND};
use maestro_protocols::{Address, Channel, JobId, Problem, Usd};
use maestro_runtime::store::Batch;
use maestro_runtime::supervision::Context;
use tokio::sync::oneshot;
use tracing::Span;
use uuid::Uuid;

use super::{Event, Running, Scheduler};
use crate::lifecycle::{self, Limits, News};
use crate::session::{Authority, Run};
use crate::turn::{Ending, Order, Report};
use crate::{ledger, prompt};

/// As many as there can be commands waiting on the control socket.
const TERMINAL_WAITERS: usize = 512;

impl Scheduler {
    /// The attempt and its session's id are on the disk before any process hears of them.
    pub(super) fn begin(&mut self, id: JobId, allowance: Usd, cx: &mut Context<Self>) -> Result<()> {
        let (store, settings, now) = (&self.jobs.store, self.jobs.config.settings(), Timestamp::now());
        let mut job = self.job(id)?;
        let _span = span_of(&job).entered();
        let address = job.conversation().clone();
        let (mut conversation, mut batch) = (self.conversation(&address)?, Batch::default());
        let session = ledger::update(&mut job, &mut batch, |job| {
            lifecycle::begin(job, &mut conversation, self.limits(), Uuid::new_v4(), now)
        });
        if !session.resume {
            batch.put(CONVERSATIONS, &address, &conversation);
        }
        let recorded = store.commit(batch);
        tracing::debug!(attempt = job.attempts, session = %session.id, resume = session.resume, "turn begins");

        let is_new = conversation.session.is_some_and(|session| session.context_tokens.is_none());
        let recap = if is_new { ledger::recall(store, &address, job.epoch)? } else { Vec::new() };
        let authority = Authority::of(&job.assignment);
        let order = Order {
            job: id,
            texts: prompt::message(&job, &recap, &settings.agent.timezone, now),
            route: job.assignment.route,
            authority,
            session,
            time_budget: job.assignment.time_budget,
            allowance,
        };
        let ((halt, halted), (session, started)) = (oneshot::channel(), self.warm.engage(&address));
        self.next.remove(&address);
        self.running.insert(address.clone(), Running { job: id, since: now, halt: Some(halt) });
        cx.expect(async move {
            recorded.await?;
            started.await?;
            let report = session.call(|reply| Run { order, halted, reply, span: Span::current() }).await;
            Ok(Event::TurnEnded(address, report.unwrap_or_default().into()))
        });
        Ok(())
    }

    pub(super) fn turn_ended(
        &mut self,
        conversation: &Address,
        report: Report,
        cx: &mut Context<Self>,
    ) -> Result<()> {
        let Running { job, since, .. } =
            self.running.remove(conversation).context("a turn ended that never began")?;
        self.warm.release(conversation, Timestamp::now());
        match &report.ending {
            Ending::Answered(_) => cx.report().problem(None),
            Ending::Unavailable(outage) => cx.report().problem(Some(outage.problem.clone())),
            _ => {}
        }
        self.conclude(self.job(job)?, since, report)?;
        // A cancelled job counts as finished, but is needed until its turn has ended.
        if self.running.values().all(|running| running.halt.is_some()) {
            ledger::forget_oldest(&self.jobs.store)?;
        }
        Ok(())
    }

    /// Stores the turn's outcome, its cost and the reply as one commit.
    pub(super) fn conclude(&mut self, mut job: Job, since: Timestamp, report: Report) -> Result<()> {
        let _span = span_of(&job).entered();
        let (store, address, now) = (&self.jobs.store, job.conversation().clone(), Timestamp::now());
        let (mut conversation, mut batch) = (self.conversation(&address)?, Batch::default());
        let (outcome, cost) = (TurnOutcome::from(&report.ending), report.cost);
        tracing::info!(%outcome, %cost, detail = report.detail, "turn ended");
        let news = ledger::update(&mut job, &mut batch, |job| {
            lifecycle::conclude(job, &mut conversation, report, since, self.limits(), now)
        });
        batch.put(CONVERSATIONS, &address, &conversation);
        match &news {
            News::Reply(reply) => {
                ledger::remember(store, &job, reply, &mut batch)?;
                batch.append(OUTBOUND, &job.assignment.route.say(reply));
            }
            News::Failure(problem) => {
                tracing::error!("{problem}");
                batch.append(OUTBOUND, &job.assignment.route.explain(problem.clone()));
            }
            News::Delay(_) | News::None => {}
        }
        if cost > Usd(0.0) {
            batch.append(SPEND, &Spend { at: now, cost });
        }
        store.write(batch)?;
        self.find_next(&address)?;
        match news {
            News::Delay(why) => self.explain_delay(&address, &why),
            _ => Ok(()),
        }
    }

    /// A chat is told once. On the terminal each message has its own command waiting, and each is told.
    pub(super) fn explain_delay(&mut self, conversation: &Address, why: &Problem) -> Result<()> {
        let Some(next) = self.next.get_mut(conversation).filter(|next| !next.explained) else {
            return Ok(());
        };
        next.explained = true;
        let waiting = match conversation.channel {
            Channel::Terminal => self.jobs.store.last_in(QUEUED_JOBS, conversation, TERMINAL_WAITERS)?,
            _ => vec![(next.job, ())],
        };
        let mut batch = Batch::default();
        for (id, ()) in waiting {
            let mut job = self.job(id)?;
            if !job.setbacks.explained {
                ledger::update(&mut job, &mut batch, |job| job.setbacks.explained = true);
                batch.append(OUTBOUND, &job.assignment.route.explain(delay_notice(&job, why)));
            }
        }
        Ok(self.jobs.store.write(batch)?)
    }

    fn limits(&self) -> Limits {
        let settings = self.jobs.config.settings();
        Limits {
            max_attempts: settings.jobs.max_attempts.get(),
            max_context_tokens: settings.engine.max_context_tokens,
        }
    }
}

/// The cause and its remedy are for the principal, in private.
fn delay_notice(job: &Job, why: &Problem) -> Problem {
    if job.assignment.is_from_principal_in_private() {
        let remedy = format!("{}. Your message is kept as job {}, and will be answered", why.remedy, job.id);
        Problem { remedy, ..why.clone() }
    } else {
        Problem::new(
            why.code,
            "I cannot answer right now",
            "Your message is kept, and I will answer when I can",
        )
    }
}

fn span_of(job: &Job) -> Span {
    tracing::info_span!("job", id = %job.id, trace = %job.assignment.route.trace.hex())
}
