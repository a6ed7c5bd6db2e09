//! Sends the trace file to a collector. A cursor beside the file says how much the collector has taken.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use maestro_protocols::observation::{Observation, Step};
use maestro_protocols::{Problem, Trace};
use maestro_runtime::telemetry::rotating::{Position, Reader};
use opentelemetry::InstrumentationScope;
use opentelemetry::trace::{SpanContext, SpanKind, Status, TraceFlags, TraceState};
use opentelemetry_sdk::trace::{SpanData, SpanEvents, SpanExporter, SpanLinks};

use crate::collector::{Collector, Failure};
use crate::exporter::{Export, Plan};
use crate::privacy::Privacy;
use crate::variables::Destination;
use crate::{Span, history, names};

/// In bytes of the trace file: some hundreds of spans.
const BATCH_LIMIT: usize = 128 << 10;

pub struct Shipper {
    collector: Arc<Collector>,
    exporter: opentelemetry_otlp::SpanExporter,
    trace_file: PathBuf,
    cursor_file: PathBuf,
    cursor: Position,
    sampled_share: f64,
    privacy: Privacy,
}

impl Shipper {
    pub fn new(plan: &Plan, destination: &Destination, sampled_share: f64) -> Result<Self, Problem> {
        let collector = Collector::new(destination)?;
        let builder = collector.attach(opentelemetry_otlp::SpanExporter::builder().with_http());
        let mut exporter = builder.build().map_err(Problem::internal)?;
        exporter.set_resource(&plan.resource);
        let trace_file = history::file(&plan.home);
        let cursor_file = trace_file.with_extension("cursor");
        let cursor = fs::read(&cursor_file).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        let (cursor, privacy) = (cursor.unwrap_or_default(), plan.privacy.clone());
        Ok(Self { collector, exporter, trace_file, cursor_file, cursor, sampled_share, privacy })
    }

    fn spans(&self, lines: &[String]) -> Vec<SpanData> {
        let observations = lines.iter().filter_map(|line| history::parse(line));
        let sampled = observations.filter(|observation| is_sampled(observation.trace, self.sampled_share));
        sampled
            .map(|mut observation| {
                // The file may hold content from a time when the owner wanted it kept.
                self.privacy.apply(&mut observation.step);
                span_data(observation)
            })
            .collect()
    }

    /// If the cursor cannot be saved, the next daemon sends some spans again.
    fn advance(&mut self, position: Position) {
        if std::mem::replace(&mut self.cursor, position) != position {
            let draft = self.cursor_file.with_added_extension("new");
            let saved = fs::write(&draft, serde_json::to_vec(&position).unwrap_or_default());
            let _ = saved.and_then(|()| fs::rename(draft, &self.cursor_file));
        }
    }
}

impl Export for Shipper {
    async fn export(&mut self) -> Result<(), Failure> {
        loop {
            let batch = Reader::open(&self.trace_file).and_then(|file| file.after(self.cursor, BATCH_LIMIT));
            let batch = batch.map_err(|error| {
                Problem::internal(format_args!("Cannot read {}: {error}", self.trace_file.display()))
            })?;
            let spans = self.spans(&batch.lines);
            let outcome = match spans.is_empty() {
                true => Ok(()),
                false => self.collector.explain(self.exporter.export(spans).await),
            };
            if outcome.as_ref().err().is_none_or(|failure| failure.is_final) {
                self.advance(batch.next);
            }
            if outcome.is_err() || !batch.is_full {
                return outcome;
            }
            tokio::task::yield_now().await;
        }
    }
}

/// Goes by the id, so that every daemon decides alike. Only its last 56 bits are sure to be random.
fn is_sampled(trace: Trace, share: f64) -> bool {
    const RANGE: u128 = 1 << 56;
    trace.id % RANGE < (share * RANGE as f64) as u128
}

fn span_data(observation: Observation) -> SpanData {
    let (trace, span) = (observation.trace.id.into(), Span::from(observation));
    SpanData {
        span_context: SpanContext::new(trace, span.id.0.into(), TraceFlags::SAMPLED, false, TraceState::NONE),
        parent_span_id: span.parent.map_or(0, |parent| parent.0).into(),
        parent_span_is_remote: false,
        span_kind: match span.step {
            Step::Receive { .. } | Step::Wake { .. } => SpanKind::Consumer,
            Step::Turn(_) | Step::Delivery { .. } => SpanKind::Client,
            Step::Alert | Step::Admission { .. } | Step::Tool(_) | Step::Restart { .. } => SpanKind::Internal,
        },
        start_time: span.start.try_into().unwrap_or(UNIX_EPOCH),
        end_time: span.end.try_into().unwrap_or(UNIX_EPOCH),
        attributes: span.attributes(),
        dropped_attributes_count: 0,
        events: SpanEvents::default(),
        links: SpanLinks::default(),
        status: span.failure().map_or(Status::Unset, Status::error),
        instrumentation_scope: InstrumentationScope::builder(names::SCOPE).build(),
        name: span.name.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sampled_share_of_real_ids_is_as_asked() {
        let sampled = |share| (0..10_000).filter(|_| is_sampled(Trace::begin(), share)).count();
        assert_eq!((sampled(0.0), sampled(1.0)), (0, 10_000));
        assert!((2200..2800).contains(&sampled(0.25)));
    }
}
