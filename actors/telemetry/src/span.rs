//! An observation as a span. Ids are worked out from the observation alone, so a tool finds its turn
//! although another process recorded it, and a span that is shipped twice is the same span.

use std::fmt;

use jiff::Timestamp;
use maestro_protocols::JobId;
use maestro_protocols::job::TurnOutcome;
use maestro_protocols::observation::{Observation, Step, Tokens, ToolOutcome};
use opentelemetry::KeyValue;
use serde::{Serialize, Serializer};
use serde_json::json;

use crate::names::{attribute, operation, value};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SpanId(pub u64);

impl SpanId {
    /// FNV-1a. The standard library's hasher may change between the binaries that share a trace.
    fn derived(root: Self, key: fmt::Arguments) -> Self {
        let mix = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        Self(key.to_string().bytes().fold(root.0, mix).max(1))
    }
}

impl Serialize for SpanId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{:016x}", self.0))
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Span {
    pub id: SpanId,
    pub parent: Option<SpanId>,
    pub name: String,
    pub start: Timestamp,
    pub end: Timestamp,
    pub step: Step,
}

impl From<Observation> for Span {
    fn from(Observation { trace, start, end, step }: Observation) -> Self {
        let root = SpanId(trace.root_span);
        let turn_id = |job, attempt| SpanId::derived(root, format_args!("turn {job} {attempt}"));
        let (id, parent) = match &step {
            Step::Receive { .. } | Step::Alert | Step::Wake { .. } | Step::Restart { .. } => (root, None),
            Step::Turn(turn) => (turn_id(turn.job, turn.attempt), Some(root)),
            Step::Tool(tool) => {
                let turn = turn_id(tool.job, tool.attempt);
                (SpanId::derived(turn, format_args!("{} {start}", tool.call_id)), Some(turn))
            }
            Step::Admission { job, decision, .. } => {
                (SpanId::derived(root, format_args!("{decision} {job} {end}")), Some(root))
            }
            Step::Delivery { to, attempt, .. } => {
                (SpanId::derived(root, format_args!("{to} {attempt} {end}")), Some(root))
            }
        };
        Self { id, parent, name: name(&step), start, end, step }
    }
}

impl Span {
    pub fn job(&self) -> Option<JobId> {
        match &self.step {
            Step::Admission { job, .. } => Some(*job),
            Step::Turn(turn) => Some(turn.job),
            Step::Tool(tool) => Some(tool.job),
            Step::Receive { .. }
            | Step::Alert
            | Step::Wake { .. }
            | Step::Delivery { .. }
            | Step::Restart { .. } => None,
        }
    }

    /// What went wrong, if anything did.
    pub fn failure(&self) -> Option<String> {
        match &self.step {
            Step::Delivery { error, .. } => error.clone(),
            Step::Restart { reason, .. } => Some(reason.clone()),
            step => error_type(step),
        }
    }

    pub(crate) fn attributes(&self) -> Vec<KeyValue> {
        let count = |key, count: u64| Some(KeyValue::new(key, i64::try_from(count).unwrap_or(i64::MAX)));
        let text = |key, text: Option<String>| text.map(|text| KeyValue::new(key, text));
        let particulars = match &self.step {
            Step::Receive { conversation, from } => vec![
                text(attribute::CONVERSATION, Some(conversation.to_string())),
                text(attribute::SENDER, Some(from.to_string())),
            ],
            Step::Admission { reason, .. } => vec![text(attribute::REASON, reason.clone())],
            Step::Turn(turn) => vec![
                count(attribute::ATTEMPT, turn.attempt.into()),
                text(attribute::SESSION, turn.session.map(|session| session.to_string())),
                count(attribute::INPUT_TOKENS, all_input(&turn.tokens)),
                count(attribute::OUTPUT_TOKENS, turn.tokens.output),
                count(attribute::CACHE_READ_TOKENS, turn.tokens.cache_read),
                count(attribute::CACHE_WRITE_TOKENS, turn.tokens.cache_write),
                Some(KeyValue::new(attribute::COST, turn.cost.0)),
                text(attribute::INPUT_MESSAGES, turn.prompt.as_deref().map(input_messages)),
                text(attribute::OUTPUT_MESSAGES, turn.reply.as_deref().map(output_messages)),
            ],
            Step::Tool(tool) => vec![
                text(attribute::TOOL_CALL, Some(tool.call_id.clone())),
                text(attribute::TOOL_ARGUMENTS, tool.arguments.clone()),
            ],
            Step::Delivery { to, attempt, .. } => vec![
                text(attribute::CONVERSATION, Some(to.to_string())),
                count(attribute::ATTEMPT, (*attempt).into()),
            ],
            Step::Restart { actor, .. } => vec![text(attribute::ACTOR, Some(actor.clone()))],
            Step::Alert | Step::Wake { .. } => vec![],
        };
        let job = self.job().and_then(|job| count(attribute::JOB, job.0));
        dimensions(&self.step).into_iter().chain(job).chain(particulars.into_iter().flatten()).collect()
    }
}

fn name(step: &Step) -> String {
    match step {
        Step::Receive { conversation, .. } => format!("{} {}", operation::RECEIVE, conversation.channel),
        Step::Alert => operation::ALERT.into(),
        Step::Wake { .. } => operation::WAKE.into(),
        Step::Admission { decision, .. } => format!("{} {decision}", operation::ADMISSION),
        Step::Turn(turn) => format!("{} {}", operation::INVOKE_AGENT, turn.agent),
        Step::Tool(tool) => format!("{} {}", operation::EXECUTE_TOOL, tool.name),
        Step::Delivery { to, .. } => format!("{} {}", operation::DELIVER, to.channel),
        Step::Restart { .. } => operation::RESTART.into(),
    }
}

/// The attributes that have few values, and so can divide a metric as well as describe a span.
pub fn dimensions(step: &Step) -> Vec<KeyValue> {
    let mut dimensions = match step {
        Step::Receive { conversation: address, .. } | Step::Delivery { to: address, .. } => {
            vec![KeyValue::new(attribute::CHANNEL, address.channel.to_string())]
        }
        Step::Admission { decision, .. } => vec![KeyValue::new(attribute::DECISION, decision.to_string())],
        Step::Turn(turn) => [
            KeyValue::new(attribute::OPERATION, operation::INVOKE_AGENT),
            KeyValue::new(attribute::PROVIDER, value::PROVIDER),
            KeyValue::new(attribute::AGENT, turn.agent.clone()),
        ]
        .into_iter()
        .chain(turn.model.clone().map(|model| KeyValue::new(attribute::MODEL, model)))
        .collect(),
        Step::Tool(tool) => vec![
            KeyValue::new(attribute::OPERATION, operation::EXECUTE_TOOL),
            KeyValue::new(attribute::TOOL, tool.name.clone()),
        ],
        Step::Alert | Step::Wake { .. } | Step::Restart { .. } => vec![],
    };
    dimensions.extend(error_type(step).map(|kind| KeyValue::new(attribute::ERROR_TYPE, kind)));
    dimensions
}

fn error_type(step: &Step) -> Option<String> {
    match step {
        Step::Turn(turn) if turn.outcome != TurnOutcome::Answered => Some(turn.outcome.to_string()),
        Step::Tool(tool) if tool.outcome != ToolOutcome::Done => Some(tool.outcome.to_string()),
        Step::Delivery { error: Some(_), .. } => Some(value::SEND_FAILED.into()),
        _ => None,
    }
}

/// The conventions count cached tokens as input, and Anthropic does not.
pub fn all_input(tokens: &Tokens) -> u64 {
    tokens.input.saturating_add(tokens.cache_read).saturating_add(tokens.cache_write)
}

fn input_messages(prompt: &str) -> String {
    json!([{ "role": "user", "parts": [{ "type": "text", "content": prompt }] }]).to_string()
}

fn output_messages(reply: &str) -> String {
    let parts = json!([{ "type": "text", "content": reply }]);
    json!([{ "role": "assistant", "parts": parts, "finish_reason": "stop" }]).to_string()
}
