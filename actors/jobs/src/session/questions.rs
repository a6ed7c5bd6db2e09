//! What the engine asks of us over its pipe: leave to use a tool, or a call of one of ours.

use anyhow::Result;
use maestro_protocols::abridge;
use maestro_protocols::caller::{Caller, Who};
use maestro_protocols::claude::{ControlResponse, Decision, Input, Question, ToolInput};
use maestro_protocols::tables::{SEAT_NEWS, TOOL_CALLS};
use maestro_protocols::work::team::SeatNews;
use maestro_runtime::store::Batch;
use maestro_runtime::supervision::Context;

use super::tools::Tools;
use super::{Event, Session, mcp};

/// One of our tools has run.
pub struct Performed {
    pid: u32,
    request_id: String,
    decision: Decision,
    /// The call's digest, if it succeeded.
    success: Option<u128>,
}

impl Session {
    pub(super) fn consider(
        &mut self,
        request_id: String,
        question: Question,
        cx: &mut Context<Self>,
    ) -> Result<()> {
        let Some(engine) = &self.engine else { return Ok(()) };
        let mut turn = self.turn.as_mut().filter(|turn| turn.has_engine && !turn.dialogue.has_ended());
        let (tools, mut batch) = (
            Tools::new(&self.jobs.config, turn.as_ref().map(|turn| &turn.order), engine.session),
            Batch::default(),
        );
        let (name, subject, (decision, refusal)) = match question {
            Question::HookCallback { input: call } => {
                turn.iter_mut()
                    .for_each(|turn| batch.put(TOOL_CALLS, &turn.order.job, &turn.calls.begin(&call)));
                (call.tool_name.clone(), subject(&call.tool_input), tools.screen(&call))
            }
            Question::CanUseTool { tool_name, input } => {
                (tool_name.clone(), subject(&input), tools.permit(&tool_name, input))
            }
            Question::McpMessage { message } => {
                let digest = mcp::digest(&message.params);
                let effect = turn.as_ref().map(|turn| {
                    (turn.order.job, (digest, turn.succeeded.get(&digest).copied().unwrap_or(0)))
                });
                let caller = Caller {
                    who: turn.map_or(Who::Guest, |turn| turn.order.who.clone()),
                    place: None,
                    effect,
                };
                let (answering, pid) =
                    (mcp::answer(&self.jobs.tools, message, &engine.who, caller), engine.process.pid);
                cx.expect(async move {
                    let (response, has_succeeded) = answering.await;
                    let (decision, success) =
                        (Decision::Mcp { response: response.into() }, has_succeeded.then_some(digest));
                    Ok(Event::Performed(Performed { pid, request_id, decision, success }))
                });
                return Ok(());
            }
            Question::Other => {
                let response =
                    ControlResponse::Error { request_id, error: "maestro does not support this".into() };
                engine.process.send(Input::ControlResponse { response });
                return Ok(());
            }
        };
        if let Some(turn) = turn.filter(|_| refusal.is_some()) {
            if let Who::Seat(seat) = &turn.order.who {
                let what = self.jobs.config.secrets().redact(&format!("{name} `{subject}`"));
                batch.append(SEAT_NEWS, &(seat.clone(), SeatNews::Refused(what)));
            }
            turn.calls.deny_latest();
            turn.dialogue.denied(name);
        }
        self.jobs.store.write(batch)?;
        engine.process.send(reply(request_id, decision));
        Ok(())
    }

    pub(super) fn deliver(&mut self, Performed { pid, request_id, decision, success }: Performed) {
        if let Some(engine) = self.engine.as_ref().filter(|engine| engine.process.pid == pid) {
            self.turn
                .as_mut()
                .zip(success)
                .into_iter()
                .for_each(|(turn, digest)| *turn.succeeded.entry(digest).or_default() += 1);
            engine.process.send(reply(request_id, decision));
        }
    }
}

fn reply(request_id: String, decision: Decision) -> Input {
    Input::ControlResponse { response: ControlResponse::Success { request_id, response: Some(decision) } }
}

/// What a call is about, for someone who is told of its refusal.
fn subject(input: &ToolInput) -> String {
    let named = ["command", "file_path", "path", "url"].iter().find_map(|field| input.get(*field)?.as_str());
    abridge(named.unwrap_or_default(), 300)
}
