//! A tree as data: which children there are, and what happens when one ends.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures::FutureExt;
use futures::future::BoxFuture;
use ractor::ActorCell;

use super::node::{Life, Node};
use super::{Actor, Children, Handle, Strategy, Tree, actor, supervisor};
use crate::clock::Backoff;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Restart {
    /// After every exit.
    Permanent,
    /// After a crash or a kill.
    Transient,
    /// Never.
    Temporary,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shutdown {
    /// Kill without asking.
    Kill,
    /// Ask, and kill if it takes longer than this.
    Within(Duration),
    /// Ask, and wait.
    Patiently,
}

/// How often a supervisor restarts before it lets the fault rest.
#[derive(Clone, Copy, Debug)]
pub struct Budget {
    /// How many restarts may fall within `period`.
    pub intensity: usize,
    pub period: Duration,
    /// Delays every restart in the period but the first.
    pub backoff: Backoff,
    /// How long the children stay `degraded` once the budget is spent.
    pub rest: Duration,
}

impl Default for Budget {
    fn default() -> Self {
        Self {
            intensity: 10,
            period: Duration::from_secs(60),
            backoff: Backoff { first: Duration::from_millis(20), longest: Duration::from_secs(2) },
            rest: Duration::from_secs(30),
        }
    }
}

/// A running child, as its supervisor holds it.
pub(super) struct Instance {
    pub cell: ActorCell,
    pub ask_to_stop: Box<dyn Fn() + Send + Sync>,
}

type Spawn = dyn Fn(Arc<Life>, ActorCell) -> BoxFuture<'static, Result<Instance>> + Send + Sync;

#[derive(Clone)]
pub struct ChildSpec {
    pub(super) node: Arc<Node>,
    pub(super) restart: Restart,
    pub(super) shutdown: Shutdown,
    pub(super) is_wanted: Arc<dyn Fn() -> bool + Send + Sync>,
    pub(super) spawn: Arc<Spawn>,
}

impl ChildSpec {
    /// A permanent worker with five seconds to stop. `start` makes each instance.
    pub fn worker<A, F>(
        name: impl Into<String>,
        handle: &Handle<A::Request>,
        start: impl Fn() -> F + Send + Sync + 'static,
    ) -> Self
    where
        A: Actor,
        F: Future<Output = Result<A>> + Send + 'static,
    {
        let handle = handle.clone();
        Self {
            node: Node::new(name.into(), None),
            restart: Restart::Permanent,
            shutdown: Shutdown::Within(Duration::from_secs(5)),
            is_wanted: Arc::new(|| true),
            spawn: Arc::new(move |life, supervisor| {
                let (starting, handle) = (start(), handle.clone());
                async move { actor::spawn(starting.await?, handle, life, supervisor).await }.boxed()
            }),
        }
    }

    /// A worker whose instances are each made from a copy of `parts`, without waiting.
    pub fn from_parts<A, P>(
        name: impl Into<String>,
        handle: &Handle<A::Request>,
        parts: P,
        start: fn(P) -> Result<A>,
    ) -> Self
    where
        A: Actor,
        P: Clone + Send + Sync + 'static,
    {
        Self::worker(name, handle, move || {
            let parts = parts.clone();
            async move { start(parts) }
        })
    }

    /// Asked before each start. A child that is not wanted stays stopped, and out of the tree's view.
    pub fn when(self, is_wanted: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Self { is_wanted: Arc::new(is_wanted), ..self }
    }

    pub fn restart(self, restart: Restart) -> Self {
        Self { restart, ..self }
    }

    pub fn shutdown(self, shutdown: Shutdown) -> Self {
        Self { shutdown, ..self }
    }
}

/// Describes a supervisor. It becomes a child of another through [`ChildSpec::from`].
#[derive(Clone)]
pub struct Supervisor {
    pub(super) node: Arc<Node>,
    pub(super) strategy: Strategy,
    pub(super) budget: Budget,
    pub(super) declared: Vec<ChildSpec>,
    pub(super) children: Children,
}

impl Supervisor {
    pub fn new(name: impl Into<String>, strategy: Strategy) -> Self {
        let node = Node::new(name.into(), Some(strategy));
        Self {
            node,
            strategy,
            budget: Budget::default(),
            declared: Vec::new(),
            children: Children::default(),
        }
    }

    pub fn budget(self, budget: Budget) -> Self {
        assert!(!budget.period.is_zero() && !budget.rest.is_zero(), "a budget needs a period and a rest");
        Self { budget, ..self }
    }

    /// Children start in the order in which they are given, and stop in the reverse.
    pub fn child(mut self, child: impl Into<ChildSpec>) -> Self {
        let child = child.into();
        let name = &child.node.name;
        assert!(
            self.declared.iter().all(|other| other.node.name != *name),
            "two children are named `{name}`"
        );
        self.declared.push(child);
        self
    }

    /// For adding and removing children while the supervisor runs.
    pub fn children(&self) -> Children {
        self.children.clone()
    }

    pub fn tree(&self) -> Tree {
        Tree(self.node.clone())
    }

    /// Runs this as the root of a tree until `stop` completes, then shuts the tree down.
    /// `stop` is first polled when every child has had its first start. Dropping this kills the tree.
    pub async fn run(self, stop: impl Future<Output = ()>) -> Result<()> {
        // The root has a supervisor of its own, out of sight, so that killing it is survived too.
        let keeper = Self::new("keeper", Strategy::OneForOne).child(self);
        let node = keeper.node.clone();
        let instance = supervisor::spawn(keeper, node.begin_life(None).await, None).await?;
        let _keeper = KillOnDrop(instance.cell);
        stop.await;
        (instance.ask_to_stop)();
        node.vacated().await;
        Ok(())
    }
}

struct KillOnDrop(ActorCell);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        self.0.kill();
    }
}

impl From<Supervisor> for ChildSpec {
    fn from(plan: Supervisor) -> Self {
        Self {
            node: plan.node.clone(),
            restart: Restart::Permanent,
            shutdown: Shutdown::Patiently,
            is_wanted: Arc::new(|| true),
            spawn: Arc::new(move |life, parent| supervisor::spawn(plan.clone(), life, Some(parent)).boxed()),
        }
    }
}
