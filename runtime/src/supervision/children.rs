//! Changing a supervisor's children while it runs.

use futures::FutureExt;
use futures::future::BoxFuture;
use maestro_protocols::Reply;

use super::{CallError, ChildSpec, Handle};

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum ChildError {
    #[error("there is no such child")]
    NotFound,
    #[error("the child is running")]
    Running,
    #[error("the child is waiting to be restarted")]
    Restarting,
    #[error("a stopped child has that name")]
    AlreadyPresent,
    #[error("{0}")]
    StartFailed(String),
    #[error(transparent)]
    Unreachable(#[from] CallError),
}

pub(super) enum Order {
    Add(ChildSpec),
    Terminate(String),
    Restart(String),
    Delete(String),
}

/// Each order is sent at once and carried out in turn. None spends the restart budget.
#[derive(Clone, Default)]
pub struct Children(pub(super) Handle<(Order, Reply<Result<(), ChildError>>)>);

type Outcome = BoxFuture<'static, Result<(), ChildError>>;

impl Children {
    /// Starts a child, last in the order. If it fails to start, it is not kept.
    pub fn add(&self, child: impl Into<ChildSpec>) -> Outcome {
        self.order(Order::Add(child.into()))
    }

    /// Stops a child without restarting it, whatever its restart type.
    pub fn terminate(&self, name: &str) -> Outcome {
        self.order(Order::Terminate(name.into()))
    }

    /// Starts a child now, first stopping it and the siblings that the strategy ties to it.
    pub fn restart(&self, name: &str) -> Outcome {
        self.order(Order::Restart(name.into()))
    }

    /// Forgets a stopped child.
    pub fn delete(&self, name: &str) -> Outcome {
        self.order(Order::Delete(name.into()))
    }

    fn order(&self, order: Order) -> Outcome {
        self.0.call(|reply| (order, reply)).map(|outcome| outcome?).boxed()
    }
}
