//! A running tree of probes, and ways to wait for what it does.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Result;
use maestro_protocols::tree::{ActorState, ActorView};
use maestro_runtime::clock::Backoff;
use maestro_runtime::supervision::{Budget, ChildSpec, Children, Strategy, Supervisor, Tree};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::{Instant, interval, timeout};

use crate::probe::{Log, Probe};

pub const SECOND: Duration = Duration::from_secs(1);
pub const PERIOD: Duration = Duration::from_secs(10);
pub const REST: Duration = Duration::from_secs(20);
/// Longer than any delay that a test sets up.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// A budget without backoff, so that a restart comes either at once or after `REST`.
pub fn budget(intensity: usize) -> Budget {
    let backoff = Backoff { first: Duration::ZERO, longest: Duration::ZERO };
    Budget { intensity, period: PERIOD, backoff, rest: REST }
}

pub async fn in_time<T>(future: impl Future<Output = T>) -> T {
    timeout(PATIENCE, future).await.expect("waited in vain")
}

/// For conditions that announce no change.
pub async fn until(condition: impl Fn() -> bool) {
    let mut looks = interval(Duration::from_millis(1));
    in_time(async {
        while !condition() {
            looks.tick().await;
        }
    })
    .await;
}

#[derive(Default)]
pub struct World {
    log: Log,
    probes: Mutex<HashMap<String, Probe>>,
    root: Option<Root>,
}

struct Root {
    tree: Tree,
    children: Children,
    stop: Option<oneshot::Sender<()>>,
    run: JoinHandle<Result<()>>,
}

impl World {
    /// Boots a root over permanent probes.
    pub async fn with(strategy: Strategy, budget: Budget, names: &str) -> Self {
        let mut world = Self::default();
        world.boot(world.supervisor("root", strategy, names).budget(budget)).await;
        world
    }

    pub fn probe(&self, name: &str) -> Probe {
        self.probes.lock().entry(name.into()).or_insert_with(|| Probe::new(name, self.log.clone())).clone()
    }

    pub fn spec(&self, name: &str) -> ChildSpec {
        self.probe(name).spec()
    }

    pub fn supervisor(&self, name: &str, strategy: Strategy, probes: &str) -> Supervisor {
        let specs = probes.split_whitespace().map(|name| self.spec(name));
        specs.fold(Supervisor::new(name, strategy), Supervisor::child)
    }

    /// Returns when `run` first polls its stop condition.
    pub async fn run(&mut self, root: Supervisor) {
        let (tree, children) = (root.tree(), root.children());
        let ((started, start), (stop, stopped)) = (oneshot::channel(), oneshot::channel());
        let run = tokio::spawn(root.run(async {
            started.send(()).unwrap();
            let _ = stopped.await;
        }));
        self.root = Some(Root { tree, children, stop: Some(stop), run });
        in_time(start).await.unwrap();
    }

    /// As `run`, and forgets what the start logged.
    pub async fn boot(&mut self, root: Supervisor) {
        self.run(root).await;
        self.forget();
    }

    pub async fn shut_down(&mut self) {
        let root = self.root.as_mut().unwrap();
        root.stop.take();
        in_time(&mut root.run).await.unwrap().unwrap();
        let left: Vec<_> = self.probes.lock().clone().into_iter().filter(|(_, it)| it.is_present()).collect();
        assert!(left.is_empty(), "`{}` outlived the root", left[0].0);
    }

    /// Drops the future of `Supervisor::run`.
    pub fn abandon(&self) {
        self.root.as_ref().unwrap().run.abort();
    }

    pub fn tree(&self) -> &Tree {
        &self.root.as_ref().unwrap().tree
    }

    pub fn children(&self) -> &Children {
        &self.root.as_ref().unwrap().children
    }

    pub fn view(&self, name: &str) -> ActorView {
        let root = self.tree().view();
        root.flatten().into_iter().find(|view| view.name == name).expect("not in the tree").clone()
    }

    pub fn failure(&self, name: &str) -> String {
        self.view(name).last_failure.expect("it has not failed").reason
    }

    /// A supervisor's children, as in `a running, b stopped`.
    pub fn listing(&self, supervisor: &str) -> String {
        let children = self.view(supervisor).children;
        children.iter().map(|child| format!("{} {}", child.name, child.state)).collect::<Vec<_>>().join(", ")
    }

    pub async fn until(&self, name: &str, state: ActorState) {
        until(|| self.view(name).state == state).await;
    }

    pub fn forget(&self) {
        self.log.send_replace(Vec::new());
    }

    /// Asserts that these lines come next in the log, and returns the time from the first to the last.
    pub async fn expect(&self, lines: &str) -> Duration {
        let (seen, times): (Vec<_>, Vec<_>) = self.take(lines.split(", ").count()).await.into_iter().unzip();
        assert_eq!(seen.join(", "), lines);
        times[times.len() - 1] - times[0]
    }

    /// As `expect`, for lines that may come in any order. They are given sorted.
    pub async fn expect_unordered(&self, lines: &str) {
        let mut seen = self.take(lines.split(", ").count()).await;
        seen.sort();
        assert_eq!(seen.into_iter().map(|(line, _)| line).collect::<Vec<_>>().join(", "), lines);
    }

    /// Asserts that the log stays empty. Needs the paused clock.
    pub async fn expect_nothing_for(&self, time: Duration) {
        let _ = timeout(time, self.log.subscribe().wait_for(|log| !log.is_empty())).await;
        assert_eq!(*self.log.borrow(), []);
    }

    pub async fn expect_nothing(&self) {
        self.expect_nothing_for(PATIENCE).await;
    }

    async fn take(&self, count: usize) -> Vec<(String, Instant)> {
        let _ = timeout(PATIENCE, self.log.subscribe().wait_for(|log| log.len() >= count)).await;
        let mut taken = Vec::new();
        self.log.send_modify(|log| taken.extend(log.drain(..count.min(log.len()))));
        taken
    }
}
