//! What can be seen of each actor. It is kept outside the actors, so a stuck one hides nothing.

use std::sync::Arc;

use jiff::Timestamp;
use maestro_protocols::tree::{ActorState, ActorView, Failure, Strategy};
use maestro_protocols::{Code, Problem};
use parking_lot::Mutex;
use ractor::ActorCell;
use tokio::sync::OwnedMutexGuard;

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
    problem: Option<Problem>,
}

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
            problem: status.instance.problem.clone(),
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

    /// Logs a change only, so a lasting fault is said once.
    pub fn problem(&self, problem: Option<Problem>) {
        let before = std::mem::replace(&mut self.0.status.lock().instance.problem, problem.clone());
        match problem {
            _ if before == problem => {}
            Some(problem) => tracing::warn!(actor = %self.0.name, "{problem}"),
            None => tracing::info!(actor = %self.0.name, "recovered"),
        }
    }
}

/// A live view of a supervisor and all below it.
#[derive(Clone)]
pub struct Tree(pub(super) Arc<Node>);

impl Tree {
    pub fn view(&self) -> ActorView {
        self.0.view(self.0.name.clone())
    }

    /// Ends an actor as a crash would. Returns its whole path.
    pub fn kill(&self, actor: &str) -> Result<String, Problem> {
        let (path, node) = self.find(actor)?;
        let cell = node.status.lock().instance.cell.clone();
        let not_running = || Problem::new(Code::WrongState, format!("`{path}` is not running"), SEE_TREE);
        cell.ok_or_else(not_running)?.kill();
        Ok(path)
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
        let ending = format!("/{}", actor.trim_matches('/'));
        let (mut unvisited, mut found) = (vec![(format!("/{}", self.0.name), self.0.clone())], Vec::new());
        while let Some((path, node)) = unvisited.pop() {
            let children = node.status.lock().children.clone();
            unvisited.extend(children.into_iter().map(|child| (format!("{path}/{}", child.name), child)));
            if path == ending {
                return Ok((path[1..].to_owned(), node));
            } else if path.ends_with(&ending) {
                found.push((path[1..].to_owned(), node));
            }
        }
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
