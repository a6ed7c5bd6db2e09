//! The actor that owns every job. Each conversation runs one job at a time, in the order of arrival.

mod commands;
mod turns;

use std::collections::HashMap;

use anyhow::{Context as _, Result};
use jiff::Timestamp;
use maestro_protocols::admission::{Candidate, Review, Verdict};
use maestro_protocols::job::{Job, JobState, Priority};
use maestro_protocols::operations::{CancelJob, RetryJob};
use maestro_protocols::tables::{JOB_COMMANDS, JOBS, QUEUED_JOBS, RUNNING_JOBS};
use maestro_protocols::{Address, JobId};
use maestro_runtime::Outcome;
use maestro_runtime::supervision::{Actor, Children, Context};
use tokio::sync::oneshot;

use crate::turn::{Ending, Report};
use crate::warm::Warm;
use crate::{Jobs, ledger, session};

pub enum Request {
    Cancel(CancelJob, Outcome<CancelJob>),
    Retry(RetryJob, Outcome<RetryJob>),
}

pub enum Event {
    /// `None` if the governor went down first.
    Reviewed(Option<Vec<(JobId, Verdict)>>),
    TurnEnded(Address, Box<Report>),
}

/// The next job of a conversation that is running none.
struct Next {
    job: JobId,
    priority: Priority,
    not_before: Timestamp,
    /// Whether everyone in this conversation who should hear about a delay has heard.
    explained: bool,
}

struct Running {
    job: JobId,
    since: Timestamp,
    halt: Option<oneshot::Sender<Ending>>,
}

impl Running {
    fn halt(&mut self, why: Ending) {
        self.halt.take().map(|halt| halt.send(why));
    }
}

#[derive(PartialEq)]
enum Reviewing {
    No,
    Yes,
    /// Something has changed since the governor was asked.
    Outdated,
}

/// It holds one entry for each conversation with work to do. The backlog stays in the store.
pub struct Scheduler {
    jobs: Jobs,
    warm: Warm,
    next: HashMap<Address, Next>,
    running: HashMap<Address, Running>,
    last_id: JobId,
    reviewing: Reviewing,
    has_looked_for_engine: bool,
    drain_until: Option<Timestamp>,
}

impl Scheduler {
    pub async fn start(jobs: Jobs, pool: Children) -> Result<Self> {
        // Two processes on one session would each lose the other's turns.
        session::end_leftovers(&jobs).await?;
        let store = jobs.store.clone();
        let mut scheduler = Self {
            warm: Warm::new(jobs.clone(), pool),
            jobs,
            next: HashMap::new(),
            running: HashMap::new(),
            last_id: ledger::last_id(&store)?,
            reviewing: Reviewing::No,
            has_looked_for_engine: false,
            drain_until: None,
        };
        for (id, ()) in store.first(RUNNING_JOBS, usize::MAX)? {
            let job = scheduler.job(id)?;
            if let JobState::Running { since } = job.state {
                scheduler.conclude(job, since, Report::default())?;
            }
        }
        for conversation in store.groups(QUEUED_JOBS)? {
            scheduler.find_next(&conversation)?;
        }
        // A restart is the usual remedy for whatever they were waiting out.
        scheduler.next.values_mut().for_each(|next| next.not_before = Timestamp::MIN);
        Ok(scheduler)
    }

    fn job(&self, id: JobId) -> Result<Job> {
        self.jobs.store.get(JOBS, &id)?.with_context(|| format!("job {id} is in an index but is not stored"))
    }

    fn find_next(&mut self, conversation: &Address) -> Result<()> {
        self.next.remove(conversation);
        if !self.running.contains_key(conversation)
            && let Some((id, ())) = self.jobs.store.first_in(QUEUED_JOBS, conversation, 1)?.pop()
            && let Job { state: JobState::Queued { not_before }, assignment, .. } = self.job(id)?
        {
            self.next.insert(
                conversation.clone(),
                Next { job: id, priority: assignment.priority, not_before, explained: false },
            );
        }
        Ok(())
    }

    /// Follows every change: closes idle sessions, and asks the governor about the jobs that are ready.
    fn proceed(&mut self, cx: &mut Context<Self>) {
        let now = Timestamp::now();
        cx.report().activity(format!("{} running, {} next in line", self.running.len(), self.next.len()));
        if cx.is_stopping() {
            return self.drain(now, cx);
        }
        let waits = self.next.values().map(|next| next.not_before).filter(|&time| time > now);
        waits.chain(self.warm.cool(now)).min().into_iter().for_each(|time| cx.wake_by(time));
        if self.reviewing != Reviewing::No {
            self.reviewing = Reviewing::Outdated;
            return;
        }
        let ready = self.next.iter().filter(|(_, next)| next.not_before <= now);
        let candidates: Vec<_> = ready
            .map(|(to, next)| Candidate { job: next.job, priority: next.priority, channel: to.channel })
            .collect();
        if !candidates.is_empty() {
            self.reviewing = Reviewing::Yes;
            let verdicts =
                self.jobs.governor.call(|reply| Review { running: self.running.len(), candidates, reply });
            cx.expect(async { Ok(Event::Reviewed(verdicts.await.ok())) });
        }
    }

    fn obey(&mut self, verdicts: Vec<(JobId, Verdict)>, cx: &mut Context<Self>) -> Result<()> {
        let mut still_next: HashMap<_, _> =
            self.next.iter().map(|(to, next)| (next.job, to.clone())).collect();
        for (job, verdict) in verdicts {
            match (still_next.remove(&job), verdict) {
                (Some(_), Verdict::Admit(allowance)) => self.begin(job, allowance, cx)?,
                (Some(conversation), Verdict::Defer { why, until }) => {
                    self.explain_delay(&conversation, &why)?;
                    cx.wake_by(until);
                }
                (None, _) | (_, Verdict::Queue) => {}
            }
        }
        cx.report().activity(format!("{} running, {} next in line", self.running.len(), self.next.len()));
        Ok(())
    }

    fn drain(&mut self, now: Timestamp, cx: &mut Context<Self>) {
        match *self.drain_until.get_or_insert(now + self.jobs.drain) {
            until if until > now => cx.wake_by(until),
            _ => self.running.values_mut().for_each(|running| running.halt(Ending::Suspended)),
        }
    }
}

impl Actor for Scheduler {
    type Request = Request;
    type Event = Event;

    fn wake(&mut self, cx: &mut Context<Self>) -> Result<()> {
        if !std::mem::replace(&mut self.has_looked_for_engine, true) {
            self.jobs.store.watch(JOB_COMMANDS, cx.alarm());
            cx.report().problem(session::find_engine(&self.jobs).err());
        }
        if self.take_commands()? {
            cx.alarm().ring();
        }
        self.proceed(cx);
        Ok(())
    }

    fn request(&mut self, request: Request, cx: &mut Context<Self>) -> Result<()> {
        let (outcome, reply) = match request {
            Request::Cancel(CancelJob { id }, reply) => (self.cancel_by_hand(id)?, reply),
            Request::Retry(RetryJob { id }, reply) => (self.retry_by_hand(id)?, reply),
        };
        let synced = self.jobs.store.sync();
        cx.answer(reply, async { Ok(synced.await.map(|()| outcome)?) });
        self.proceed(cx);
        Ok(())
    }

    fn event(&mut self, event: Event, cx: &mut Context<Self>) -> Result<()> {
        match event {
            Event::Reviewed(verdicts) => {
                let is_settled = std::mem::replace(&mut self.reviewing, Reviewing::No) == Reviewing::Yes
                    && verdicts.is_some();
                if !cx.is_stopping() {
                    self.obey(verdicts.unwrap_or_default(), cx)?;
                }
                if is_settled {
                    return Ok(());
                }
            }
            Event::TurnEnded(conversation, report) => self.turn_ended(&conversation, *report, cx)?,
        }
        self.proceed(cx);
        Ok(())
    }

    fn is_drained(&self) -> bool {
        self.running.is_empty()
    }
}
