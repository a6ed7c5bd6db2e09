//! The actor that decides when to export: an interval after there is news, after a pause when the
//! collector has failed, and once more on the way out. Without news it sets no timer.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use maestro_config::Home;
use maestro_protocols::Problem;
use maestro_protocols::observation::Observation;
use maestro_runtime::clock::Backoff;
use maestro_runtime::supervision::{Actor, ChildSpec, Context, Events, Handle};
use opentelemetry_sdk::Resource;
use tokio::sync::watch;
use tokio::time::sleep;

use crate::collector::Failure;
use crate::metrics::{Metrics, Publisher};
use crate::privacy::Privacy;
use crate::shipper::Shipper;
use crate::variables::{Destination, Signal};

const BACKOFF: Backoff = Backoff { first: Duration::from_secs(1), longest: Duration::from_secs(60) };
/// The longest that a collector can delay a shutdown.
const LAST_CALL: Duration = Duration::from_secs(1);

/// A signal is off, wrongly configured, or has a destination.
type Setup<T> = Option<Result<(Destination, T), Problem>>;

/// What outlives the actor's restarts.
pub struct Plan {
    /// With the share of traces that is sampled.
    pub traces: Setup<f64>,
    pub metrics: Setup<Arc<Metrics>>,
    pub resource: Resource,
    pub home: Home,
    pub privacy: Privacy,
    pub news: watch::Sender<()>,
}

impl Plan {
    /// Takes note of an observation that is now in the trace file.
    pub fn notice(&self, observation: &Observation) {
        if let Some(Ok((_, metrics))) = &self.metrics {
            metrics.count(observation);
        }
        self.news.send_replace(());
    }
}

pub trait Export: Send + 'static {
    /// Sends all that there is to send.
    fn export(&mut self) -> impl Future<Output = Result<(), Failure>> + Send;
}

pub enum Event {
    Tried(Signal, Option<Problem>),
    Finished,
}

pub struct Exporter {
    unstarted: Option<Arc<Plan>>,
    stopping: watch::Sender<bool>,
    pumps: usize,
    problems: BTreeMap<Signal, Problem>,
}

impl Exporter {
    pub fn spec(plan: Arc<Plan>) -> ChildSpec {
        ChildSpec::from_parts("telemetry", &Handle::default(), plan, |plan| {
            let stopping = watch::Sender::new(false);
            Ok(Self { unstarted: Some(plan), stopping, pumps: 0, problems: BTreeMap::new() })
        })
    }

    fn start<T: Clone + Send + 'static, E: Export>(
        &mut self,
        signal: Signal,
        settings: &Setup<T>,
        plan: &Plan,
        connect: impl FnOnce(&Destination, T) -> Result<E, Problem> + Send + 'static,
        cx: &mut Context<Self>,
    ) {
        let Some(settings) = settings.clone() else { return };
        let (news, stopping, events) = (plan.news.subscribe(), self.stopping.subscribe(), cx.events());
        self.pumps += 1;
        cx.expect(async move {
            // Making a TLS client reads the system's certificates, which must not hold up other actors.
            let connected = tokio::task::spawn_blocking(move || {
                settings.and_then(|(to, details)| Ok((connect(&to, details)?, to.interval)))
            });
            match connected.await? {
                Ok((export, interval)) => Pump { signal, interval, news, stopping, events }.run(export).await,
                Err(problem) => events.send(Event::Tried(signal, Some(problem))).await,
            }
            Ok(Event::Finished)
        });
    }
}

impl Actor for Exporter {
    type Request = Infallible;
    type Event = Event;

    fn wake(&mut self, cx: &mut Context<Self>) -> Result<()> {
        if let Some(plan) = self.unstarted.take() {
            let shared = plan.clone();
            let shipper = move |to: &_, share| Shipper::new(&shared, to, share);
            self.start(Signal::Traces, &plan.traces, &plan, shipper, cx);
            self.start(Signal::Metrics, &plan.metrics, &plan, |to, metrics| Publisher::new(to, &metrics), cx);
        }
        self.stopping.send_replace(cx.is_stopping());
        Ok(())
    }

    fn event(&mut self, event: Event, cx: &mut Context<Self>) -> Result<()> {
        match event {
            Event::Tried(signal, Some(problem)) => {
                // An outage is one problem, however many signals it fails and in however many ways.
                if self.problems.is_empty() {
                    cx.report().problem(Some(problem.clone()));
                }
                self.problems.entry(signal).or_insert(problem);
            }
            Event::Tried(signal, None) => {
                if self.problems.remove(&signal).is_some() {
                    cx.report().problem(self.problems.values().next().cloned());
                }
            }
            Event::Finished => self.pumps -= 1,
        }
        Ok(())
    }

    fn is_drained(&self) -> bool {
        self.pumps == 0
    }
}

/// Drives one signal, so that neither waits for the other.
struct Pump {
    signal: Signal,
    interval: Duration,
    news: watch::Receiver<()>,
    stopping: watch::Receiver<bool>,
    events: Events<Event>,
}

impl Pump {
    async fn run(self, export: impl Export) {
        let mut stopping = self.stopping.clone();
        let time_is_up = async {
            until_true(&mut stopping).await;
            sleep(LAST_CALL).await;
        };
        tokio::select! {
            () = self.export_until_stopped(export) => {}
            () = time_is_up => {}
        }
    }

    async fn export_until_stopped(mut self, mut export: impl Export) {
        // An earlier daemon may have left spans unsent.
        self.news.mark_changed();
        let (mut failures, mut is_last) = (0u32, false);
        while !is_last {
            let due = async {
                let _ = self.news.changed().await;
                sleep(self.interval.max(BACKOFF.after(failures))).await;
            };
            is_last = tokio::select! {
                () = due => false,
                () = until_true(&mut self.stopping) => true,
            };
            self.news.mark_unchanged();
            let problem = export.export().await.err().map(|failure| failure.problem);
            failures = if problem.is_some() { failures.saturating_add(1) } else { 0 };
            if failures > 0 {
                self.news.mark_changed();
            }
            self.events.send(Event::Tried(self.signal, problem)).await;
        }
    }
}

async fn until_true(flag: &mut watch::Receiver<bool>) {
    let _ = flag.wait_for(|&flag| flag).await;
}
