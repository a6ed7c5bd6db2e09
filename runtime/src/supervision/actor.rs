//! What a worker implements, and the ractor actor that hosts it.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, anyhow};
use futures::FutureExt;
use jiff::Timestamp;
use maestro_protocols::Reply;
use parking_lot::Mutex;
use ractor::{ActorCell, ActorProcessingErr, ActorRef};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::task::{AbortHandle, JoinSet};
use tracing::Instrument;

use super::Handle;
use super::node::{Life, Reporter};
use super::spec::Instance;
use crate::clock;

/// How many events an actor's streaming tasks may be ahead of it.
const EVENT_LIMIT: usize = 64;

/// A worker. Its handlers are not `async`, so none can wait on the network or a child process: that
/// is done in tasks, which come back as events. An error or a panic is a crash.
pub trait Actor: Send + Sized + 'static {
    /// What others send through its [`Handle`].
    type Request: Send + 'static;
    /// What its own tasks report.
    type Event: Send + 'static;

    /// Called once, before the first wake, to set alarms and start tasks.
    fn begin(&mut self, _cx: &mut Context<Self>) -> Result<()> {
        Ok(())
    }

    /// Looks at what is stored and what is due, and acts on it. Called once at the start, on an
    /// [`Alarm`] or a timer, and when the actor is asked to stop. Extra calls must do no harm.
    fn wake(&mut self, _cx: &mut Context<Self>) -> Result<()> {
        Ok(())
    }

    fn request(&mut self, _request: Self::Request, _cx: &mut Context<Self>) -> Result<()> {
        Ok(())
    }

    fn event(&mut self, _event: Self::Event, _cx: &mut Context<Self>) -> Result<()> {
        Ok(())
    }

    /// Once asked to stop, the actor goes on handling messages until this holds or its time is up.
    fn is_drained(&self) -> bool {
        true
    }
}

enum Signal<E> {
    Request,
    Event(E, Option<OwnedSemaphorePermit>),
    Alarm,
    Timer,
    Stop,
    Panic,
    TaskFailed(anyhow::Error),
}

/// An instance's tasks and timer. All of them end with the instance, however it ends.
pub struct Context<A: Actor> {
    myself: ActorRef<Signal<A::Event>>,
    tasks: JoinSet<()>,
    timer: Option<(Timestamp, AbortHandle)>,
    alarm_rung: Arc<AtomicBool>,
    event_room: Arc<Semaphore>,
    stopping: bool,
    /// Its supervisor has asked it to stop, and no longer listens for how it ends.
    dismissed: bool,
    life: Arc<Life>,
}

impl<A: Actor> Context<A> {
    /// Runs a task in the current span. If it fails or panics, the actor crashes.
    pub fn run(&mut self, task: impl Future<Output = Result<()>> + Send + 'static) -> AbortHandle {
        while self.tasks.try_join_next().is_some() {}
        let (myself, life) = (self.myself.clone(), self.life.clone());
        // `map` drops the task before `life`, even if it is aborted before its first poll.
        self.tasks.spawn(AssertUnwindSafe(task.in_current_span()).catch_unwind().map(move |outcome| {
            let _life = life;
            if let Err(error) = outcome.unwrap_or_else(|_| Err(anyhow!("one of its tasks panicked"))) {
                let _ = myself.cast(Signal::TaskFailed(error));
            }
        }))
    }

    /// Runs a task whose result comes back as an event.
    pub fn expect(&mut self, task: impl Future<Output = Result<A::Event>> + Send + 'static) {
        let myself = self.myself.clone();
        self.run(async move {
            let _ = myself.cast(Signal::Event(task.await?, None));
            Ok(())
        });
    }

    /// Runs a task that answers a request, and abandons it if the caller stops waiting.
    pub fn answer<T: Send + 'static>(
        &mut self,
        mut reply: Reply<T>,
        task: impl Future<Output = Result<T>> + Send + 'static,
    ) {
        self.run(async move {
            tokio::select! {
                biased;
                () = reply.closed() => {}
                answer = task => drop(reply.send(answer?)),
            }
            Ok(())
        });
    }

    /// For a task that reports many events.
    pub fn events(&self) -> Events<A::Event> {
        Events { actor: self.myself.clone(), room: self.event_room.clone() }
    }

    pub fn alarm(&self) -> Alarm {
        let (myself, rung) = (self.myself.clone(), self.alarm_rung.clone());
        Alarm(Arc::new(move || {
            if !rung.swap(true, Ordering::SeqCst) {
                let _ = myself.cast(Signal::Alarm);
            }
        }))
    }

    /// Wakes the actor whenever the watched value is replaced.
    pub fn wake_on<T: Send + Sync + 'static>(&mut self, mut changes: watch::Receiver<T>) {
        let alarm = self.alarm();
        self.run(async move {
            while changes.changed().await.is_ok() {
                alarm.ring();
            }
            Ok(())
        });
    }

    /// Wakes the actor no later than `deadline`. Only the earliest deadline is kept, so every wake
    /// must ask again for those that are still to come.
    pub fn wake_by(&mut self, deadline: Timestamp) {
        if self.timer.as_ref().is_some_and(|(set, _)| *set <= deadline) {
            return;
        }
        let myself = self.myself.clone();
        let timer = self.tasks.spawn(async move {
            clock::sleep_until(deadline).await;
            let _ = myself.cast(Signal::Timer);
        });
        if let Some((_, later)) = self.timer.replace((deadline, timer)) {
            later.abort();
        }
        while self.tasks.try_join_next().is_some() {}
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping
    }

    /// Ends this instance cleanly, once it is drained.
    pub fn exit(&mut self) {
        self.stopping = true;
    }

    pub fn report(&self) -> Reporter {
        Reporter(self.life.node.clone())
    }
}

/// Wakes one instance. Any number of rings before it looks are one wake.
#[derive(Clone)]
pub struct Alarm(Arc<dyn Fn() + Send + Sync>);

impl Alarm {
    pub fn ring(&self) {
        (self.0)();
    }
}

pub struct Events<E> {
    actor: ActorRef<Signal<E>>,
    room: Arc<Semaphore>,
}

impl<E: Send + 'static> Events<E> {
    /// Waits while the actor is behind.
    pub async fn send(&self, event: E) {
        let permit = self.room.clone().acquire_owned().await.ok();
        let _ = self.actor.cast(Signal::Event(event, permit));
    }
}

pub(super) async fn spawn<A: Actor>(
    actor: A,
    handle: Handle<A::Request>,
    life: Arc<Life>,
    supervisor: ActorCell,
) -> Result<Instance> {
    let host = Host { handle, hosted: Mutex::new(None) };
    let (hosted, _) = supervisor.spawn_linked(None, host, (actor, life)).await?;
    let cell = hosted.get_cell();
    Ok(Instance { cell, ask_to_stop: Box::new(move || drop(hosted.cast(Signal::Stop))) })
}

/// ractor mails an actor's state to its supervisor when it ends, which would keep its resources
/// alive until the supervisor reads its mail. The handler is dropped at once, so the state is kept here.
struct Host<A: Actor> {
    handle: Handle<A::Request>,
    hosted: Mutex<Option<(A, Context<A>)>>,
}

impl<A: Actor> ractor::Actor for Host<A> {
    type Msg = Signal<A::Event>;
    type State = ();
    type Arguments = (A, Arc<Life>);

    async fn pre_start(
        &self,
        myself: ActorRef<Self::Msg>,
        (mut actor, life): Self::Arguments,
    ) -> Result<(), ActorProcessingErr> {
        let mut cx = Context {
            myself: myself.clone(),
            tasks: JoinSet::new(),
            timer: None,
            alarm_rung: Arc::default(),
            event_room: Arc::new(Semaphore::new(EVENT_LIMIT)),
            stopping: false,
            dismissed: false,
            life,
        };
        cx.life.node.set_busy(true);
        let woken = actor.begin(&mut cx).and_then(|()| actor.wake(&mut cx));
        let mut hosted = self.hosted.lock();
        let (actor, cx) = hosted.insert((actor, cx));
        settle(woken, actor, cx)?;
        cx.life.node.set_running(myself.get_cell());
        let target = myself.clone();
        cx.life.node.set_provocation(move || drop(target.cast(Signal::Panic)));
        self.handle.attach(move || drop(myself.cast(Signal::Request)));
        Ok(())
    }

    async fn handle(
        &self,
        _: ActorRef<Self::Msg>,
        signal: Self::Msg,
        _: &mut (),
    ) -> Result<(), ActorProcessingErr> {
        if matches!(signal, Signal::Alarm) {
            // Whatever else is ready may add to the work, and one wake for many items is far cheaper.
            tokio::task::yield_now().await;
        }
        let mut hosted = self.hosted.lock();
        let (actor, cx) = hosted.as_mut().expect("set in pre_start");
        cx.life.node.set_busy(true);
        let handled = match signal {
            Signal::Request => self.handle.take().map_or(Ok(()), |request| actor.request(request, cx)),
            Signal::Event(event, _room) => actor.event(event, cx),
            Signal::Alarm => {
                cx.alarm_rung.store(false, Ordering::SeqCst);
                actor.wake(cx)
            }
            Signal::Timer => {
                cx.timer.take().inspect(|(_, timer)| timer.abort());
                actor.wake(cx)
            }
            Signal::Stop => {
                (cx.stopping, cx.dismissed) = (true, true);
                actor.wake(cx)
            }
            Signal::Panic => panic!("asked to panic"),
            Signal::TaskFailed(error) => Err(error),
        };
        settle(handled, actor, cx)
    }
}

fn settle<A: Actor>(handled: Result<()>, actor: &A, cx: &Context<A>) -> Result<(), ActorProcessingErr> {
    cx.life.node.set_busy(false);
    if let Err(reason) = handled.map_err(|error| format!("{error:#}")) {
        if cx.dismissed {
            tracing::warn!(actor = %cx.life.node.name, "failed while stopping: {reason}");
            cx.life.node.set_failure(reason.clone());
        }
        return Err(reason.into());
    }
    if cx.stopping && actor.is_drained() {
        cx.myself.stop(None);
    }
    Ok(())
}
