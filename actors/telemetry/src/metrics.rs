//! Totals since the daemon started. Each export holds them all, so a failed one loses nothing.

use std::sync::{Arc, Weak};
use std::time::Duration;

use maestro_protocols::Problem;
use maestro_protocols::observation::{Decision, Observation, Step, Tokens};
use opentelemetry::KeyValue;
use opentelemetry::metrics::{Counter, Histogram, MeterProvider};
use opentelemetry_otlp::MetricExporter;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::metrics::data::ResourceMetrics;
use opentelemetry_sdk::metrics::exporter::PushMetricExporter;
use opentelemetry_sdk::metrics::reader::MetricReader;
use opentelemetry_sdk::metrics::{InstrumentKind, ManualReader, Pipeline, SdkMeterProvider, Temporality};

use crate::collector::{Collector, Failure};
use crate::exporter::Export;
use crate::names::{self, attribute, metric, value};
use crate::span::{all_input, dimensions};
use crate::variables::Destination;

pub struct Metrics {
    reader: SharedReader,
    /// The instruments stop when it is dropped.
    _provider: SdkMeterProvider,
    turn_duration: Histogram<f64>,
    tool_duration: Histogram<f64>,
    admission_wait: Histogram<f64>,
    token_usage: Histogram<u64>,
    cost: Counter<f64>,
    messages: Counter<u64>,
    decisions: Counter<u64>,
    deliveries: Counter<u64>,
    restarts: Counter<u64>,
    alerts: Counter<u64>,
}

impl Metrics {
    pub fn new(resource: Resource) -> Self {
        let reader = SharedReader::default();
        let provider =
            SdkMeterProvider::builder().with_resource(resource).with_reader(reader.clone()).build();
        let meter = provider.meter(names::SCOPE);
        // The conventions' buckets, with those for time carried on to the length of a long turn.
        let second_buckets = || (0..19).map(|power| 0.01 * 2f64.powi(power)).collect();
        let token_buckets = (0..14).map(|power| 4f64.powi(power)).collect();
        let seconds =
            |name| meter.f64_histogram(name).with_unit("s").with_boundaries(second_buckets()).build();
        let counter = |name| meter.u64_counter(name).build();
        Self {
            turn_duration: seconds(metric::TURN_DURATION),
            tool_duration: seconds(metric::TOOL_DURATION),
            admission_wait: seconds(metric::ADMISSION_WAIT),
            token_usage: (meter.u64_histogram(metric::TOKEN_USAGE).with_unit("{token}"))
                .with_boundaries(token_buckets)
                .build(),
            cost: meter.f64_counter(metric::COST).with_unit("{USD}").build(),
            messages: counter(metric::MESSAGES),
            decisions: counter(metric::DECISIONS),
            deliveries: counter(metric::DELIVERIES),
            restarts: counter(metric::RESTARTS),
            alerts: counter(metric::ALERTS),
            reader,
            _provider: provider,
        }
    }

    pub fn count(&self, Observation { start, end, step, .. }: &Observation) {
        let (seconds, dimensions) = (end.duration_since(*start).as_secs_f64(), dimensions(step));
        match step {
            Step::Receive { .. } => self.messages.add(1, &dimensions),
            Step::Wake { .. } => {}
            Step::Alert => self.alerts.add(1, &dimensions),
            Step::Admission { decision, .. } => {
                self.decisions.add(1, &dimensions);
                if *decision == Decision::Admit {
                    self.admission_wait.record(seconds, &[]);
                }
            }
            Step::Turn(turn) => {
                self.turn_duration.record(seconds, &dimensions);
                self.cost.add(turn.cost.0, &dimensions);
                self.count_tokens(&turn.tokens, &dimensions);
            }
            Step::Tool(_) => self.tool_duration.record(seconds, &dimensions),
            Step::Delivery { .. } => self.deliveries.add(1, &dimensions),
            Step::Restart { actor, .. } => {
                self.restarts.add(1, &[KeyValue::new(attribute::ACTOR, actor.clone())]);
            }
        }
    }

    fn count_tokens(&self, tokens: &Tokens, dimensions: &[KeyValue]) {
        // A turn that was cut short reports none, which is not to say that it used none.
        if *tokens != Tokens::default() {
            for (kind, count) in [(value::INPUT, all_input(tokens)), (value::OUTPUT, tokens.output)] {
                let kind = [KeyValue::new(attribute::TOKEN_TYPE, kind)];
                self.token_usage.record(count, &[dimensions, &kind].concat());
            }
        }
    }
}

pub struct Publisher {
    collector: Arc<Collector>,
    exporter: MetricExporter,
    reader: SharedReader,
}

impl Publisher {
    pub fn new(destination: &Destination, metrics: &Metrics) -> Result<Self, Problem> {
        let collector = Collector::new(destination)?;
        let exporter = collector.attach(MetricExporter::builder().with_http()).build();
        Ok(Self { collector, exporter: exporter.map_err(Problem::internal)?, reader: metrics.reader.clone() })
    }
}

impl Export for Publisher {
    async fn export(&mut self) -> Result<(), Failure> {
        let mut totals = ResourceMetrics::default();
        self.reader.collect(&mut totals).map_err(Problem::internal)?;
        if totals.scope_metrics().next().is_none() {
            return Ok(());
        }
        self.collector.explain(self.exporter.export(&totals).await)
    }
}

/// The provider takes its reader by value, and we need it too.
#[derive(Clone, Debug, Default)]
struct SharedReader(Arc<ManualReader>);

impl MetricReader for SharedReader {
    fn register_pipeline(&self, pipeline: Weak<Pipeline>) {
        self.0.register_pipeline(pipeline);
    }

    fn collect(&self, totals: &mut ResourceMetrics) -> OTelSdkResult {
        self.0.collect(totals)
    }

    fn force_flush(&self) -> OTelSdkResult {
        self.0.force_flush()
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        self.0.shutdown_with_timeout(timeout)
    }

    fn temporality(&self, kind: InstrumentKind) -> Temporality {
        self.0.temporality(kind)
    }
}
