//! What can be seen of each actor. It is kept outside the actors, so a stuck one hides nothing.

use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use maestro_protocols::tree::{ActorState, ActorView, Failure, Strategy};
use maestro_protocols::{Code, Problem};
use parking_lot::Mutex;
use ractor::ActorCell;
use tokio::sync::{OwnedMutexGuard, watch};

use super::Children;

/// One place in the tree, filled by one instance after another.
pub(super) struct Node {
    pub name: String,
    strategy: Option<Strategy>,
    seat: Arc<tokio::sync::Mutex<()>>,
    status: Mutex<Status>,
}

#[derive(Default)]
struct Status {
    state: ActorState,
    starts: u32,
    last_failure: Option<Failure>,
    /// Why the present instance is being killed.
    verdict: Option<String>,
    supervisor: Option<Children>,
    children: Vec<Arc<Node>>,
    instance: Instance,
}

/// What ends with an instance.
#[derive(Default)]
struct Instance {
    cell: Option<ActorCell>,
    started_at: Option<Timestamp>,
    activity: Option<String>,
    process: Option<u32>,
    problems: Vec<Problem>,
    notes: Vec<String>,
    provoke: Option<Box<dyn Fn() + Send>>,
    /// Since when it has been inside one handler.
    busy_since: Option<Instant>,
    /// By when it has promised a sign of progress.
    due: Option<Instant>,
}

/// Fires when any actor's problems or state change.
static CHANGES: LazyLock<watch::Sender<()>> = LazyLock::new(|| watch::Sender::new(()));

/// Held by an instance, its tasks and its descendants. The next instance starts only when every
/// holder is gone, so it never meets its predecessor's open files, requests or processes.
pub(super) struct Life {
    pub node: Arc<Node>,
    _seat: OwnedMutexGuard<()>,
    _parent: Option<Arc<Life>>,
}

impl Drop for Life {
    fn drop(&mut self) {
        let mut status = self.node.status.lock();
        status.instance = Instance::default();
        status.state = ActorState::Stopped;
        // Nobody is left to restart its children, on a timer or on request.
        for child in &status.children {
            let mut child = child.status.lock();
            (child.state, child.supervisor) = (ActorState::Stopped, None);
        }
    }
}

impl Node {
    pub fn new(name: String, strategy: Option<Strategy>) -> Arc<Self> {
        Arc::new(Self { name, strategy, seat: Arc::default(), status: Mutex::default() })
    }

    pub async fn begin_life(self: &Arc<Self>, parent: Option<Arc<Life>>) -> Arc<Life> {
        let seat = self.seat.clone().lock_owned().await;
        let mut status = self.status.lock();
        status.state = ActorState::Starting;
        status.starts += 1;
        Arc::new(Life { node: self.clone(), _seat: seat, _parent: parent })
    }

    /// Waits until nothing is left of the current instance.
    pub async fn vacated(&self) {
        drop(self.seat.lock().await);
    }

    pub fn set_running(&self, cell: ActorCell) {
        let mut status = self.status.lock();
        status.state = ActorState::Running;
        status.instance.cell = Some(cell);
        status.instance.started_at = Some(Timestamp::now());
    }

    pub fn set_state(&self, state: ActorState) {
        self.status.lock().state = state;
        CHANGES.send_replace(());
    }

    pub fn set_provocation(&self, provoke: impl Fn() + Send + 'static) {
        self.status.lock().instance.provoke = Some(Box::new(provoke));
    }

    pub fn set_busy(&self, is_busy: bool) {
        self.status.lock().instance.busy_since = is_busy.then(Instant::now);
    }

    pub fn take_verdict(&self) -> Option<String> {
        self.status.lock().verdict.take()
    }

    pub fn set_failure(&self, reason: String) {
        self.status.lock().last_failure = Some(Failure { at: Timestamp::now(), reason });
    }

    pub fn set_children(&self, children: Vec<Arc<Node>>, supervisor: &Children) {
        children.iter().for_each(|child| child.status.lock().supervisor = Some(supervisor.clone()));
        self.status.lock().children = children;
    }

    fn view(&self, path: String) -> ActorView {
        let status = self.status.lock();
        ActorView {
            name: self.name.clone(),
            state: status.state,
            strategy: self.strategy,
            started_at: status.instance.started_at,
            restarts: status.starts.saturating_sub(1),
            last_failure: status.last_failure.clone(),
            activity: status.instance.activity.clone(),
            process: status.instance.process,
            problems: status.instance.problems.clone(),
            notes: status.instance.notes.clone(),
            children: status
                .children
                .iter()
                .map(|child| child.view(format!("{path}/{}", child.name)))
                .collect(),
            path,
        }
    }
}

/// Lets an actor and its tasks say how they are, for `maestro tree` and `maestro status`.
#[derive(Clone)]
pub struct Reporter(pub(super) Arc<Node>);

impl Reporter {
    pub fn activity(&self, activity: impl Into<String>) {
        self.0.status.lock().instance.activity = Some(activity.into());
    }

    pub fn process(&self, pid: Option<u32>) {
        self.0.status.lock().instance.process = pid;
    }

    pub fn notes(&self, notes: Vec<String>) {
        self.0.status.lock().instance.notes = notes;
    }

    /// Promises to call this again `within` that time, or be replaced as frozen.
    pub fn promise(&self, within: Option<Duration>) {
        self.0.status.lock().instance.due = within.map(|within| Instant::now() + within);
    }

    /// Replaces its problems. Only a change is logged, so a lasting fault is said once.
    pub fn problem(&self, problems: impl IntoIterator<Item = Problem>) {
        let now: Vec<_> = problems.into_iter().collect();
        let before = std::mem::replace(&mut self.0.status.lock().instance.problems, now.clone());
        if before == now {
            return;
        }
        now.iter()
            .filter(|problem| !before.contains(problem))
            .for_each(|problem| tracing::warn!(actor = %self.0.name, "{problem}"));
        if now.is_empty() {
            tracing::info!(actor = %self.0.name, "recovered");
        }
        CHANGES.send_replace(());
    }
}

/// What a watchdog needs to know of one running actor.
pub struct Pulse {
    pub path: String,
    /// How long it has been inside one handler.
    pub busy_for: Duration,
    /// Whether it has promised progress, and if so, whether that is overdue.
    pub is_overdue: Option<bool>,
    pub process: Option<u32>,
}

/// A live view of a supervisor and all below it.
#[derive(Clone)]
pub struct Tree(pub(super) Arc<Node>);

impl Tree {
    pub fn view(&self) -> ActorView {
        self.0.view(self.0.name.clone())
    }

    /// Fires when what [`Self::view`] says of any problem may have changed.
    pub fn changes(&self) -> watch::Receiver<()> {
        CHANGES.subscribe()
    }

    pub fn pulses(&self) -> Vec<Pulse> {
        let pulse = |(path, node): (String, Arc<Node>)| {
            let instance = &node.status.lock().instance;
            Pulse {
                path,
                busy_for: instance.busy_since.map(|since| since.elapsed()).unwrap_or_default(),
                is_overdue: instance.due.map(|due| due < Instant::now()),
                process: instance.process,
            }
        };
        self.nodes().into_iter().map(pulse).collect()
    }

    /// Ends an actor as a crash would. Returns its whole path.
    pub fn kill(&self, actor: &str) -> Result<String, Problem> {
        self.strike(actor, |_, cell| cell.kill())
    }

    pub fn kill_for(&self, actor: &str, reason: &str) -> Result<String, Problem> {
        self.strike(actor, |status, cell| {
            status.verdict = Some(reason.into());
            cell.kill();
        })
    }

    /// Makes a worker's handler panic. A supervisor runs no code but ours, and is killed instead.
    pub fn panic(&self, actor: &str) -> Result<String, Problem> {
        self.strike(actor, |status, cell| {
            status.instance.provoke.as_ref().map_or_else(|| cell.kill(), |provoke| provoke())
        })
    }

    /// Shows a failure of something that an actor runs, which the actor itself survives.
    pub fn blame(&self, actor: &str, reason: &str) {
        self.find(actor).into_iter().for_each(|(_, node)| node.set_failure(reason.into()));
    }

    fn strike(&self, actor: &str, blow: impl FnOnce(&mut Status, ActorCell)) -> Result<String, Problem> {
        let (path, node) = self.find(actor)?;
        let mut status = node.status.lock();
        let not_running = || Problem::new(Code::WrongState, format!("`{path}` is not running"), SEE_TREE);
        let cell = status.instance.cell.clone().ok_or_else(not_running)?;
        blow(&mut status, cell);
        Ok(path)
    }

    /// Every node with its path, parents first.
    fn nodes(&self) -> Vec<(String, Arc<Node>)> {
        let (mut nodes, mut next) = (vec![(self.0.name.clone(), self.0.clone())], 0);
        while let Some((path, node)) = nodes.get(next).cloned() {
            nodes.extend(
                node.status
                    .lock()
                    .children
                    .iter()
                    .map(|child| (format!("{path}/{}", child.name), child.clone())),
            );
            next += 1;
        }
        nodes
    }

    /// Has an actor's supervisor restart it. Returns its whole path and the wait for the outcome.
    pub fn restart(
        &self,
        actor: &str,
    ) -> Result<(String, impl Future<Output = Result<(), Problem>> + use<>), Problem> {
        let (path, node) = self.find(actor)?;
        let supervisor = node.status.lock().supervisor.clone();
        let unsupervised =
            || Problem::new(Code::WrongState, format!("The supervisor of `{path}` is not running"), SEE_TREE);
        let restarted = supervisor.ok_or_else(unsupervised)?.restart(&node.name);
        let failed = |error| Problem::new(Code::Degraded, format!("The restart failed: {error}"), SEE_TREE);
        Ok((path, async move { restarted.await.map_err(failed) }))
    }

    /// Finds the actor whose path is `actor`, or else the only one whose path ends in it.
    fn find(&self, actor: &str) -> Result<(String, Arc<Node>), Problem> {
        let (name, mut found) = (actor.trim_matches('/'), self.nodes());
        let is_whole = found.iter().any(|(path, _)| path == name);
        found.retain(|(path, _)| if is_whole { path == name } else { path.ends_with(&format!("/{name}")) });
        if found.len() > 1 {
            let paths: Vec<_> = found.into_iter().map(|(path, _)| path).collect();
            let remedy = format!("Name one of {}", paths.join(", "));
            return Err(Problem::new(Code::Usage, format!("Several actors are called `{actor}`"), remedy));
        }
        found
            .pop()
            .ok_or_else(|| Problem::new(Code::NotFound, format!("There is no actor `{actor}`"), SEE_TREE))
    }
}

const SEE_TREE: &str = "`maestro tree` shows every actor and its state";
