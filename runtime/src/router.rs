//! Finds the code that performs an operation, whichever face the request came through.

use std::collections::HashMap;

use futures::FutureExt;
use futures::future::BoxFuture;
use maestro_protocols::frame::Json;
use maestro_protocols::operations::Operation;
use maestro_protocols::{Code, Problem, Reply};

use crate::supervision::Handle;

/// Carries news to the caller while an operation runs.
pub type Progress = tokio::sync::mpsc::Sender<Json>;

type Performance = BoxFuture<'static, Result<Json, Problem>>;
type Performer = dyn Fn(Json, Progress) -> Performance + Send + Sync;

/// Where an actor puts the outcome of an operation.
pub type Outcome<O> = Reply<Result<<O as Operation>::Output, Problem>>;

#[derive(Default)]
pub struct Router(HashMap<&'static str, Box<Performer>>);

impl Router {
    /// Performs `O` with `handler`, which gets its own copy of `state` each time.
    pub fn on<S, O, F>(&mut self, state: &S, handler: impl Fn(S, O) -> F + Send + Sync + 'static) -> &mut Self
    where
        S: Clone + Send + Sync + 'static,
        O: Operation,
        F: Future<Output = Result<O::Output, Problem>> + Send + 'static,
    {
        let state = state.clone();
        self.on_with_progress(move |request, _| handler(state.clone(), request))
    }

    /// Performs `O` by asking an actor.
    pub fn forward<M, O>(&mut self, actor: &Handle<M>, ask: fn(O, Outcome<O>) -> M) -> &mut Self
    where
        M: Send + 'static,
        O: Operation,
    {
        let actor = actor.clone();
        self.on_with_progress(move |request, _| actor.call(|reply| ask(request, reply)).map(|answer| answer?))
    }

    pub fn on_with_progress<O, F>(
        &mut self,
        handler: impl Fn(O, Progress) -> F + Send + Sync + 'static,
    ) -> &mut Self
    where
        O: Operation,
        F: Future<Output = Result<O::Output, Problem>> + Send + 'static,
    {
        let perform = move |body: Json, progress| match body.parse() {
            Ok(request) => handler(request, progress).map(|output| Ok(Json::of(&output?))).boxed(),
            Err(error) => refuse(format!("The request for `{}` is malformed: {error}", O::NAME)),
        };
        assert!(self.0.insert(O::NAME, Box::new(perform)).is_none(), "`{}` is routed twice", O::NAME);
        self
    }

    pub fn knows(&self, operation: &str) -> bool {
        self.0.contains_key(operation)
    }

    pub fn perform(&self, operation: &str, body: Json, progress: Progress) -> Performance {
        match self.0.get(operation) {
            Some(perform) => perform(body, progress),
            None => refuse(format!("The daemon has no operation `{operation}`")),
        }
    }
}

fn refuse(message: String) -> Performance {
    let remedy = "Run `maestro stop`, then start the daemon with the same maestro as this command";
    std::future::ready(Err(Problem::new(Code::VersionMismatch, message, remedy))).boxed()
}
