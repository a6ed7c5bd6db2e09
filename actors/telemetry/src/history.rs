//! The traces that are still in the trace file.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::path::PathBuf;

use jiff::Timestamp;
use maestro_config::Home;
use maestro_protocols::observation::Observation;
use maestro_protocols::{Code, JobId, Problem};
use maestro_runtime::telemetry::rotating::Reader;
use serde::Serialize;

use crate::Span;

const LIST_REMEDY: &str = "`maestro trace` lists the recent ones";

pub(crate) fn file(home: &Home) -> PathBuf {
    home.logs().join("traces.jsonl")
}

/// Passes over a line that a full disk has torn, or that another version wrote.
pub(crate) fn parse(line: &str) -> Option<Observation> {
    serde_json::from_str(line).ok()
}

#[derive(Debug, Serialize)]
pub struct Timeline {
    pub id: String,
    pub start: Timestamp,
    pub end: Timestamp,
    /// Never empty. The root comes first, and the rest in the order in which they began.
    pub spans: Vec<Span>,
}

impl Timeline {
    fn new(id: String, mut newest_first: Vec<Span>) -> Self {
        // A step that a crash made the daemon record twice counts as it was last recorded.
        let mut seen = BTreeSet::new();
        newest_first.retain(|span| seen.insert(span.id.0));
        let mut spans = newest_first;
        spans.sort_by_key(|span| (span.parent.is_some(), span.start, span.end));
        let start = spans.iter().map(|span| span.start).min().unwrap_or_default();
        let end = spans.iter().map(|span| span.end).max().unwrap_or_default();
        Self { id, start, end, spans }
    }
}

/// The `limit` traces that began last, newest first.
pub fn recent(home: &Home, limit: usize) -> Result<Vec<Timeline>, Problem> {
    let (mut traces, mut whole) = (HashMap::<_, Vec<_>>::new(), BTreeSet::new());
    // A root is the first of its trace to be written, so on the way back it completes the trace.
    scan(home, "", |id, span| {
        if span.parent.is_none() {
            whole.insert(id.clone());
        }
        traces.entry(id).or_default().push(span);
        whole.len() < limit
    })?;
    if whole.len() >= limit {
        traces.retain(|id, _| whole.contains(id));
    }
    let mut timelines: Vec<_> = traces.into_iter().map(|(id, spans)| Timeline::new(id, spans)).collect();
    timelines.sort_by_key(|timeline| std::cmp::Reverse(timeline.start));
    timelines.truncate(limit);
    Ok(timelines)
}

pub fn by_prefix(home: &Home, prefix: &str) -> Result<Timeline, Problem> {
    let (prefix, mut traces) = (prefix.to_ascii_lowercase(), HashMap::<_, Vec<_>>::new());
    scan(home, &prefix, |id, span| {
        if id.starts_with(&prefix) {
            traces.entry(id).or_default().push(span);
        }
        traces.len() < 2
    })?;
    let mut traces = traces.into_iter();
    match (traces.next(), traces.next()) {
        (Some((id, spans)), None) => Ok(Timeline::new(id, spans)),
        (None, _) => {
            Err(Problem::new(Code::NotFound, format!("No trace begins with `{prefix}`"), LIST_REMEDY))
        }
        (Some(_), Some(_)) => Err(Problem::new(
            Code::Usage,
            format!("Several traces begin with `{prefix}`"),
            "Give more of the id",
        )),
    }
}

pub fn of_job(home: &Home, job: JobId) -> Result<Timeline, Problem> {
    let mut found = None;
    scan(home, &format!("\"job\":{job}"), |id, span| {
        found = (span.job() == Some(job)).then_some(id);
        found.is_none()
    })?;
    let missing = || Problem::new(Code::NotFound, format!("No trace of job {job} is kept"), LIST_REMEDY);
    by_prefix(home, &found.ok_or_else(missing)?)
}

/// Shows spans to `wants_more` with their trace's id, newest first, until it has had enough.
/// Only lines that hold `hint` are parsed, which is most of the work.
fn scan(home: &Home, hint: &str, mut wants_more: impl FnMut(String, Span) -> bool) -> Result<(), Problem> {
    let path = file(home);
    let unreadable = |error: io::Error| {
        Problem::new(
            Code::BadHome,
            format!("Cannot read {}: {error}", path.display()),
            "Check its permissions",
        )
    };
    for line in Reader::open(&path).map_err(unreadable)?.backwards() {
        let line = line.map_err(unreadable)?;
        if line.contains(hint)
            && let Some(observation) = parse(&line)
            && !wants_more(observation.trace.hex(), observation.into())
        {
            break;
        }
    }
    Ok(())
}
