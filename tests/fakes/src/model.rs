//! The Anthropic Messages API, for the real Claude CLI to call. It obeys [`maestro_rehearsal::script`].

mod request;
mod response;

use std::{collections::HashMap, fmt, future, sync::Arc};

use axum::{Json, Router, body::Bytes, extract::State, response::Response, routing::post};
use maestro_rehearsal::script::{Cue, Fault};
use serde_json::json;

pub use self::request::{ModelMessage, ModelRequest, Role};
use crate::{
    server::Server,
    watched::{Watched, dump},
};

pub struct Model {
    state: Arc<Watched<ModelState>>,
    server: Server,
}

#[derive(Default)]
struct ModelState {
    requests: Vec<ModelRequest>,
    /// By script text and the number of replies before.
    attempts: HashMap<(String, usize), u64>,
    held: bool,
    failing_with: Option<u16>,
}

impl Model {
    pub fn start() -> Self {
        let state = Arc::<Watched<ModelState>>::default();
        let router = Router::new()
            .route("/v1/messages", post(answer))
            .route("/v1/messages/count_tokens", post(async || Json(json!({ "input_tokens": 1000 }))))
            .fallback(async || response::error(404, "no such route"))
            .with_state(state.clone());
        Self { state, server: Server::start(router) }
    }

    /// The value for `ANTHROPIC_BASE_URL`.
    pub fn url(&self) -> String {
        self.server.url()
    }

    /// Every model call so far, retries included.
    pub fn requests(&self) -> Vec<ModelRequest> {
        self.state.lock().requests.clone()
    }

    #[track_caller]
    pub fn wait_until(&self, mut condition: impl FnMut(&[ModelRequest]) -> bool) {
        drop(self.state.wait_until(|state| condition(&state.requests)));
    }

    /// Until [`Self::release`], requests are recorded but not answered.
    pub fn hold(&self) {
        self.state.change(|state| state.held = true);
    }

    pub fn release(&self) {
        self.state.change(|state| state.held = false);
    }

    /// Fails every request with this HTTP status, whatever its script says. `None` ends that.
    pub fn fail_with(&self, status: Option<u16>) {
        self.state.change(|state| state.failing_with = status);
    }
}

impl ModelState {
    fn count_attempt(&mut self, cue: &Cue) -> u64 {
        let attempts = self.attempts.entry((cue.script.to_owned(), cue.replies)).or_default();
        *attempts += 1;
        *attempts
    }
}

impl fmt::Display for ModelState {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "held: {}, failing with: {:?}", self.held, self.failing_with)?;
        dump(f, "model requests", &self.requests, |request| {
            format!("{} messages, script {:?}", request.messages.len(), request.script())
        })
    }
}

async fn answer(State(state): State<Arc<Watched<ModelState>>>, body: Bytes) -> Response {
    let request = match ModelRequest::parse(&body) {
        Ok(request) => request,
        Err(error) => return response::error(400, &format!("bad request: {error}")),
    };
    state.change(|state| state.requests.push(request.clone()));
    if let Some(code) = state.until(|state| (!state.held).then_some(state.failing_with)).await {
        return response::error(code, &format!("mock status {code}"));
    }

    let user_texts = request.user_texts();
    let cue = request.cue(&user_texts);
    let step = cue.step();
    let attempt = if step.delivery.counts_attempts() { state.lock().count_attempt(&cue) } else { 1 };
    response::pause(step.delivery.sleep).await;
    let response = match step.delivery.fault(attempt) {
        Some(Fault::Status { code, message }) => response::error(*code, message),
        Some(Fault::Crash) => response::error(400, "only the rehearsal engine can crash"),
        Some(Fault::Hang) => future::pending().await,
        cut if request.streamed => response::stream(&request.model, &step, cut.is_some()),
        _ => response::whole(&request.model, &step),
    };
    response::with_headers(response, &step.delivery.headers)
}
