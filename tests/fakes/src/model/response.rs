//! The Messages API's answers: errors, whole messages and event streams.

use std::{convert::Infallible, time::Duration};

use axum::{
    Json,
    body::Body,
    http::{HeaderName, HeaderValue, StatusCode, header::CONTENT_TYPE},
    response::{AppendHeaders, IntoResponse, Response},
};
use futures::{StreamExt, stream};
use maestro_rehearsal::script::{self, Reply, Step, Tokens};
use serde_json::{Value, json};
use uuid::Uuid;

pub fn error(code: u16, message: &str) -> Response {
    let kind = match code {
        400 => "invalid_request_error",
        401 => "authentication_error",
        403 => "permission_error",
        404 => "not_found_error",
        429 => "rate_limit_error",
        529 => "overloaded_error",
        _ => "api_error",
    };
    let status = StatusCode::from_u16(code).expect("an HTTP status");
    (status, Json(json!({ "type": "error", "error": { "type": kind, "message": message } }))).into_response()
}

pub fn with_headers(response: Response, headers: &[(String, String)]) -> Response {
    let legal = |(name, value): &(String, String)| {
        Some((HeaderName::try_from(name).ok()?, HeaderValue::try_from(value).ok()?))
    };
    match headers.iter().map(legal).collect::<Option<Vec<_>>>() {
        Some(headers) => (AppendHeaders(headers), response).into_response(),
        None => error(400, "malformed directive; HTTP does not allow that header"),
    }
}

pub fn whole(model: &str, step: &Step) -> Response {
    let content = match &step.reply {
        Reply::Text(text) => text_block(text),
        Reply::Tool { name, input } => tool_block(name, json!(input)),
    };
    Json(message(model, &[content], Some(stop_reason(&step.reply)), step.delivery.tokens)).into_response()
}

/// A `cut` stream ends after its first delta.
pub fn stream(model: &str, step: &Step, cut: bool) -> Response {
    let (empty_block, deltas) = match &step.reply {
        Reply::Text(text) => {
            let deltas = script::words(text).map(|word| json!({ "type": "text_delta", "text": word }));
            (text_block(""), deltas.collect())
        }
        Reply::Tool { name, input } => {
            let delta = json!({ "type": "input_json_delta", "partial_json": json!(input).to_string() });
            (tool_block(name, json!({})), vec![delta])
        }
    };
    let tokens = step.delivery.tokens;
    let opening = event("message_start", json!({ "message": message(model, &[], None, tokens.at_start()) }))
        + &event("content_block_start", json!({ "index": 0, "content_block": empty_block }));
    let stop = json!({ "delta": { "stop_reason": stop_reason(&step.reply) }, "usage": usage(tokens) });
    let closing = event("content_block_stop", json!({ "index": 0 }))
        + &event("message_delta", stop)
        + &event("message_stop", json!({}));

    let mut chunks: Vec<_> = deltas
        .iter()
        .map(|delta| event("content_block_delta", json!({ "index": 0, "delta": delta })))
        .collect();
    if cut {
        chunks.truncate(1);
    }
    chunks.push(if cut { String::new() } else { closing });
    let first = opening + &chunks.remove(0);
    let drip = step.delivery.drip;
    let rest = stream::iter(chunks).then(move |chunk| async move {
        pause(drip).await;
        chunk
    });
    let body = Body::from_stream(stream::iter([first]).chain(rest).map(Ok::<_, Infallible>));
    ([(CONTENT_TYPE, "text/event-stream")], body).into_response()
}

/// Even a zero sleep waits for the timer's next tick, which would show in benchmarks.
pub async fn pause(duration: Duration) {
    if !duration.is_zero() {
        tokio::time::sleep(duration).await;
    }
}

fn event(kind: &str, mut data: Value) -> String {
    data["type"] = kind.into();
    format!("event: {kind}\ndata: {data}\n\n")
}

fn message(model: &str, content: &[Value], stop_reason: Option<&str>, tokens: Tokens) -> Value {
    json!({
        "id": format!("msg_{}", Uuid::new_v4().simple()),
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": content,
        "stop_reason": stop_reason,
        "usage": usage(tokens),
    })
}

fn text_block(text: &str) -> Value {
    json!({ "type": "text", "text": text })
}

fn tool_block(name: &str, input: Value) -> Value {
    json!({ "type": "tool_use", "id": format!("toolu_{}", Uuid::new_v4().simple()), "name": name, "input": input })
}

fn usage(tokens: Tokens) -> Value {
    json!({ "input_tokens": tokens.input, "output_tokens": tokens.output })
}

fn stop_reason(reply: &Reply) -> &'static str {
    match reply {
        Reply::Text(_) => "end_turn",
        Reply::Tool { .. } => "tool_use",
    }
}
