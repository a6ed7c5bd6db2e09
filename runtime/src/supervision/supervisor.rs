//! The one supervisor. A first start and a restart are the same thing: a child whose time has come.

use std::collections::VecDeque;
use std::ops::Range;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use futures::FutureExt;
use futures::future::join_all;
use jiff::Timestamp;
use maestro_protocols::Trace;
use maestro_protocols::observation::{Observation, Step};
use maestro_protocols::tree::ActorState;
use ractor::{ActorCell, ActorProcessingErr, ActorRef, SupervisionEvent};
use tokio::sync::Mutex;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};

use super::children::Order;
use super::node::Life;
use super::spec::Instance;
use super::{Budget, ChildError, ChildSpec, Restart, Shutdown, Strategy, Supervisor};
use crate::telemetry;

struct Child {
    spec: ChildSpec,
    phase: Phase,
    restarts: Window,
}

enum Phase {
    Running(Instance),
    Due(Instant),
    Stopped,
}

impl Child {
    fn new(spec: ChildSpec, phase: Phase) -> Self {
        Self { spec, phase, restarts: Window::default() }
    }

    fn is_running(&self) -> bool {
        matches!(self.phase, Phase::Running(_))
    }

    fn is_due(&self, now: Instant) -> bool {
        matches!(self.phase, Phase::Due(at) if at <= now)
    }

    /// Returns when nothing is left of the instance.
    async fn stop(&mut self) {
        let node = &self.spec.node;
        if let Phase::Running(instance) = std::mem::replace(&mut self.phase, Phase::Stopped) {
            node.set_state(ActorState::Stopping);
            match self.spec.shutdown {
                Shutdown::Kill => instance.cell.kill(),
                Shutdown::Patiently => (instance.ask_to_stop)(),
                Shutdown::Within(limit) => {
                    (instance.ask_to_stop)();
                    if timeout(limit, node.vacated()).await.is_err() {
                        tracing::warn!(actor = %node.name, "killed, as it did not stop within {limit:?}");
                        instance.cell.kill();
                    }
                }
            }
        }
        node.vacated().await;
        node.set_state(ActorState::Stopped);
    }
}

/// The times of recent restarts.
#[derive(Default)]
struct Window(VecDeque<Instant>);

impl Window {
    /// Pays for one restart, and says when it may happen and how to show the wait.
    fn charge(&mut self, budget: &Budget, now: Instant) -> (Instant, ActorState) {
        self.0.retain(|&restart| now - restart <= budget.period);
        let earlier = self.0.len();
        if earlier >= budget.intensity {
            self.0.clear();
            return (now + budget.rest, ActorState::Degraded);
        }
        self.0.push_back(now);
        (now + budget.backoff.after(earlier as u32), ActorState::Restarting)
    }
}

struct Supervision {
    plan: Supervisor,
    children: Vec<Child>,
    /// Used where children restart together. Otherwise each has its own.
    restarts: Window,
    timer: JoinSet<()>,
    life: Arc<Life>,
}

impl Supervision {
    fn restarts_in_groups(&self) -> bool {
        matches!(self.plan.strategy, Strategy::OneForAll | Strategy::RestForOne)
    }

    /// The children that restart with the one at `index`.
    fn group_of(&self, index: usize) -> Range<usize> {
        match self.plan.strategy {
            Strategy::OneForOne | Strategy::Pool => index..index + 1,
            Strategy::OneForAll => 0..self.children.len(),
            Strategy::RestForOne => index..self.children.len(),
        }
    }

    fn find(&self, name: &str) -> Result<usize, ChildError> {
        self.children.iter().position(|child| child.spec.node.name == name).ok_or(ChildError::NotFound)
    }

    async fn start(&mut self, index: usize, myself: &ActorCell) -> Result<(), String> {
        self.publish();
        if !(self.children[index].spec.is_wanted)() {
            self.children[index].stop().await;
            return Ok(());
        }
        let spec = &self.children[index].spec;
        let life = spec.node.begin_life(Some(self.life.clone())).await;
        let spawned =
            AssertUnwindSafe(async { (spec.spawn)(life, myself.clone()).await }).catch_unwind().await;
        let instance = spawned.unwrap_or_else(|_| Err(anyhow!("it panicked")));
        self.children[index].phase =
            Phase::Running(instance.map_err(|error| format!("could not start: {error:#}"))?);
        Ok(())
    }

    async fn start_all_due(&mut self, myself: &ActorCell) {
        let now = Instant::now();
        // A child started by hand while its group waited has been running without its elders.
        if self.restarts_in_groups()
            && let Some(first) = self.children.iter().position(|child| child.is_due(now))
            && self.children[first..].iter().any(Child::is_running)
        {
            self.schedule_group(first, now, ActorState::Restarting).await;
        }
        // A failed start has been recorded and rescheduled by the time it is returned.
        let _ = self.start_due(0..self.children.len(), now, myself).await;
    }

    /// Makes one pass, so that orders are served between one failed attempt and the next.
    async fn start_due(
        &mut self,
        among: Range<usize>,
        now: Instant,
        myself: &ActorCell,
    ) -> Result<(), ChildError> {
        let due = self.children[among].iter().filter(|child| child.is_due(now));
        let mut outcome = Ok(());
        for name in due.map(|child| child.spec.node.name.clone()).collect::<Vec<_>>() {
            let index = self.find(&name)?;
            if let Err(reason) = self.start(index, myself).await {
                let restarting = self.exited(index, Some(reason.clone())).await;
                outcome = Err(ChildError::StartFailed(reason));
                if restarting && self.restarts_in_groups() {
                    break;
                }
            }
        }
        outcome
    }

    /// Applies the policy to an exit, which is clean if it has no `failure`. Says whether a restart follows.
    async fn exited(&mut self, index: usize, failure: Option<String>) -> bool {
        let in_groups = self.restarts_in_groups();
        let child = &mut self.children[index];
        child.phase = Phase::Stopped;
        let restart = match child.spec.restart {
            Restart::Permanent => true,
            Restart::Transient => failure.is_some(),
            Restart::Temporary => false,
        };
        let (supervisor, actor) = (&self.plan.node.name, &child.spec.node.name);
        if let Some(reason) = child.spec.node.take_verdict().or(failure).or(restart.then(|| "exited".into()))
        {
            let step = Step::Restart { actor: actor.clone(), reason: reason.clone() };
            telemetry::record(Observation::since(Timestamp::now(), Trace::begin(), step));
            tracing::warn!(%supervisor, %actor, "actor went down: {reason}");
            child.spec.node.set_failure(reason);
        }
        if !restart {
            self.retire(index).await;
            return false;
        }
        let window = if in_groups { &mut self.restarts } else { &mut child.restarts };
        let (at, state) = window.charge(&self.plan.budget, Instant::now());
        if state == ActorState::Degraded {
            tracing::error!(%supervisor, %actor, "too many restarts; resting for {:?}", self.plan.budget.rest);
        }
        self.schedule_group(index, at, state).await;
        true
    }

    /// Stops the group of the child at `index`, last first, and sets it to start `at`.
    async fn schedule_group(&mut self, index: usize, at: Instant, state: ActorState) {
        for member in self.group_of(index).rev() {
            let child = &mut self.children[member];
            let had_its_turn = child.spec.restart == Restart::Temporary && child.is_running();
            child.stop().await;
            if member != index && had_its_turn {
                self.children.remove(member);
            } else {
                child.phase = Phase::Due(at);
                child.spec.node.set_state(state);
            }
        }
    }

    async fn retire(&mut self, index: usize) {
        self.children[index].stop().await;
        if self.children[index].spec.restart == Restart::Temporary || self.plan.strategy == Strategy::Pool {
            self.children.remove(index);
        }
    }

    async fn obey(&mut self, order: Order, myself: &ActorCell) -> Result<(), ChildError> {
        match order {
            Order::Add(spec) => {
                if let Ok(taken) = self.find(&spec.node.name) {
                    self.require_stopped(taken)?;
                    return Err(ChildError::AlreadyPresent);
                }
                self.children.push(Child::new(spec, Phase::Stopped));
                let last = self.children.len() - 1;
                if let Err(reason) = self.start(last, myself).await {
                    self.children[last].stop().await;
                    self.children.pop();
                    return Err(ChildError::StartFailed(reason));
                }
            }
            Order::Terminate(name) => self.retire(self.find(&name)?).await,
            Order::Restart(name) => {
                let now = Instant::now();
                self.schedule_group(self.find(&name)?, now, ActorState::Restarting).await;
                self.start_due(self.group_of(self.find(&name)?), now, myself).await?;
            }
            Order::Delete(name) => {
                let index = self.find(&name)?;
                self.require_stopped(index)?;
                self.children.remove(index);
            }
        }
        Ok(())
    }

    fn require_stopped(&self, index: usize) -> Result<(), ChildError> {
        match self.children[index].phase {
            Phase::Running(_) => Err(ChildError::Running),
            Phase::Due(_) => Err(ChildError::Restarting),
            Phase::Stopped => Ok(()),
        }
    }

    async fn stop_all(&mut self) {
        if self.plan.strategy == Strategy::Pool {
            join_all(self.children.iter_mut().map(Child::stop)).await;
        }
        for child in self.children.iter_mut().rev() {
            child.stop().await;
        }
    }

    fn publish(&self) {
        let shown = self.children.iter().filter(|child| child.is_running() || (child.spec.is_wanted)());
        let nodes = shown.map(|child| child.spec.node.clone()).collect();
        self.plan.node.set_children(nodes, &self.plan.children);
    }

    /// Ends every handler: shows the children as they now are, and sets the timer for the next start.
    fn settle(&mut self, myself: ActorRef<Signal>) {
        self.publish();
        self.timer = JoinSet::new();
        let due = self.children.iter().filter_map(|child| match child.phase {
            Phase::Due(at) => Some(at),
            Phase::Running(_) | Phase::Stopped => None,
        });
        if let Some(next) = due.min() {
            self.timer.spawn(sleep_until(next).map(move |()| drop(myself.cast(Signal::Due))));
        }
    }
}

enum Signal {
    Order,
    Due,
    Stop,
}

pub(super) async fn spawn(plan: Supervisor, life: Arc<Life>, parent: Option<ActorCell>) -> Result<Instance> {
    let children =
        plan.declared.iter().map(|spec| Child::new(spec.clone(), Phase::Due(Instant::now()))).collect();
    let host = Host(Mutex::new(Supervision {
        plan,
        children,
        restarts: Window::default(),
        timer: JoinSet::new(),
        life,
    }));
    let (hosted, _) = match parent {
        Some(parent) => parent.spawn_linked(None, host, ()).await?,
        None => ractor::Actor::spawn(None, host, ()).await?,
    };
    let cell = hosted.get_cell();
    Ok(Instance { cell, ask_to_stop: Box::new(move || drop(hosted.cast(Signal::Stop))) })
}

/// Holds the state itself, for the reason given on the workers' host.
struct Host(Mutex<Supervision>);

type Handled = Result<(), ActorProcessingErr>;

impl ractor::Actor for Host {
    type Msg = Signal;
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, myself: ActorRef<Signal>, _: ()) -> Handled {
        let mut supervision = self.0.lock().await;
        supervision.start_all_due(&myself).await;
        supervision.settle(myself.clone());
        supervision.plan.node.set_running(myself.get_cell());
        supervision.plan.children.0.attach(move || drop(myself.cast(Signal::Order)));
        Ok(())
    }

    async fn handle(&self, myself: ActorRef<Signal>, signal: Signal, _: &mut ()) -> Handled {
        let mut supervision = self.0.lock().await;
        match signal {
            Signal::Order => {
                if let Some((order, reply)) = supervision.plan.children.0.take() {
                    let outcome = supervision.obey(order, &myself).await;
                    supervision.publish();
                    let _ = reply.send(outcome);
                }
            }
            Signal::Due => supervision.start_all_due(&myself).await,
            Signal::Stop => {
                supervision.stop_all().await;
                myself.stop(None);
            }
        }
        supervision.settle(myself);
        Ok(())
    }

    async fn handle_supervisor_evt(
        &self,
        myself: ActorRef<Signal>,
        event: SupervisionEvent,
        _: &mut (),
    ) -> Handled {
        let (cell, failure) = match event {
            // Our actors stop without a reason; a kill gives one.
            SupervisionEvent::ActorTerminated(cell, _, reason) => (cell, reason),
            SupervisionEvent::ActorFailed(cell, error) => (cell, Some(error.to_string())),
            _ => return Ok(()),
        };
        let mut supervision = self.0.lock().await;
        let is_current =
            |child: &Child| matches!(&child.phase, Phase::Running(instance) if instance.cell == cell);
        if let Some(index) = supervision.children.iter().position(is_current) {
            supervision.exited(index, failure).await;
            supervision.settle(myself);
        }
        Ok(())
    }
}
