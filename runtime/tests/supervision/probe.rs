//! A worker that does as it is told and logs its life: `a up`, `a asked`, `a down`, `a refused`.

use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Result, bail};
use maestro_runtime::supervision::{Actor, ChildSpec, Context, Handle};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

pub type Log = watch::Sender<Vec<(String, Instant)>>;
pub type Deed = Box<dyn FnOnce(&mut Instance, &mut Context<Instance>) -> Result<()> + Send>;
type Habit = Arc<dyn Fn(&mut Context<Instance>) -> Result<()> + Send + Sync>;

/// One child, across its instances.
#[derive(Clone)]
pub struct Probe {
    name: String,
    log: Log,
    pub handle: Handle<Deed>,
    script: Arc<Mutex<Script>>,
}

#[derive(Default)]
struct Script {
    refusals: u32,
    start_takes: Duration,
    stop_takes: Duration,
    on_wake: Option<Habit>,
    presence: Weak<()>,
    overlaps: u32,
}

impl Probe {
    pub fn new(name: &str, log: Log) -> Self {
        Self { name: name.into(), log, handle: Handle::default(), script: Arc::default() }
    }

    pub fn spec(&self) -> ChildSpec {
        let probe = self.clone();
        ChildSpec::worker(&self.name, &self.handle, move || probe.clone().start())
    }

    async fn start(self) -> Result<Instance> {
        let takes = self.script.lock().start_takes;
        if !takes.is_zero() {
            sleep(takes).await;
        }
        let mut script = self.script.lock();
        script.overlaps += u32::from(script.presence.strong_count() > 0);
        if let Some(left) = script.refusals.checked_sub(1) {
            script.refusals = left;
            self.note("refused");
            bail!("told to refuse");
        }
        let presence = Arc::new(());
        script.presence = Arc::downgrade(&presence);
        self.note("up");
        Ok(Instance { probe: self.clone(), wakes: 0, busy: false, asked: false, presence })
    }

    pub fn note(&self, what: &str) {
        self.log.send_modify(|log| log.push((format!("{} {what}", self.name), Instant::now())));
    }

    pub fn refuse_starts(&self, count: u32) {
        self.script.lock().refusals = count;
    }

    pub fn start_takes(&self, time: Duration) {
        self.script.lock().start_takes = time;
    }

    pub fn stop_takes(&self, time: Duration) {
        self.script.lock().stop_takes = time;
    }

    pub fn on_wake(&self, habit: impl Fn(&mut Context<Instance>) -> Result<()> + Send + Sync + 'static) {
        self.script.lock().on_wake = Some(Arc::new(habit));
    }

    /// Whether anything still holds the latest instance's `presence`.
    pub fn is_present(&self) -> bool {
        self.script.lock().presence.strong_count() > 0
    }

    /// How many starts found something left of an earlier instance.
    pub fn overlaps(&self) -> u32 {
        self.script.lock().overlaps
    }

    pub fn tell(
        &self,
        deed: impl FnOnce(&mut Instance, &mut Context<Instance>) -> Result<()> + Send + 'static,
    ) {
        self.handle.send(Box::new(deed)).unwrap();
    }

    pub async fn ask<T: Send + 'static>(
        &self,
        deed: impl FnOnce(&mut Instance, &mut Context<Instance>) -> T + Send + 'static,
    ) -> T {
        let answer = self.handle.call(|reply| {
            Box::new(move |instance, cx| {
                let _ = reply.send(deed(instance, cx));
                Ok(())
            })
        });
        crate::world::in_time(answer).await.unwrap()
    }

    pub fn crash(&self) {
        self.tell(|_, _| bail!("told to crash"));
    }

    pub fn exit(&self) {
        self.tell(|_, cx| {
            cx.exit();
            Ok(())
        });
    }
}

pub struct Instance {
    pub probe: Probe,
    pub wakes: u32,
    /// Keeps the instance from being drained.
    pub busy: bool,
    asked: bool,
    /// A task that holds a copy counts as part of this instance.
    pub presence: Arc<()>,
}

impl Actor for Instance {
    type Request = Deed;
    type Event = Deed;

    fn wake(&mut self, cx: &mut Context<Self>) -> Result<()> {
        self.wakes += 1;
        if cx.is_stopping() && !std::mem::replace(&mut self.asked, true) {
            self.probe.note("asked");
            self.linger(cx);
        }
        let habit = self.probe.script.lock().on_wake.clone();
        habit.map_or(Ok(()), |habit| habit(cx))
    }

    fn request(&mut self, deed: Deed, cx: &mut Context<Self>) -> Result<()> {
        deed(self, cx)
    }

    fn event(&mut self, deed: Deed, cx: &mut Context<Self>) -> Result<()> {
        deed(self, cx)
    }

    fn is_drained(&self) -> bool {
        !self.busy
    }
}

impl Instance {
    fn linger(&mut self, cx: &mut Context<Self>) {
        let takes = self.probe.script.lock().stop_takes;
        if takes.is_zero() {
            return;
        }
        self.busy = true;
        cx.expect(async move {
            sleep(takes).await;
            Ok(Box::new(|instance: &mut Self, _: &mut Context<Self>| {
                instance.busy = false;
                Ok(())
            }) as Deed)
        });
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        self.probe.note("down");
    }
}
