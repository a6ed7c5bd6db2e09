//! Traces and metrics. Every observation goes to a file, which `maestro trace` reads and from which
//! spans are shipped to a collector. So a crash loses no span, and no collector can slow the daemon.

mod collector;
mod exporter;
pub mod history;
mod metrics;
mod names;
mod privacy;
mod shipper;
mod span;
mod variables;

use std::sync::Arc;

use maestro_config::Config;
use maestro_runtime::supervision::ChildSpec;
use maestro_runtime::telemetry::{self, rotating};
use secrecy::ExposeSecret;
use tokio::sync::watch;

pub use span::{Span, SpanId};

use crate::exporter::{Exporter, Plan};
use crate::metrics::Metrics;
use crate::privacy::Privacy;
use crate::variables::{Signal, Variables};

/// Starts recording, and returns the exporter if the `OTEL_*` variables ask for one.
pub fn start(config: &Config) -> anyhow::Result<Option<ChildSpec>> {
    let secrets = config.secrets();
    let variables = Variables(&|name| secrets.get(name).map(|value| value.expose_secret().trim().to_owned()));
    let privacy = Privacy { config: config.clone(), keeps_content: variables.captures_content() };
    let file = rotating::Writer::new(history::file(&config.home));
    let traces = variables.destination(Signal::Traces);
    let metrics = variables.destination(Signal::Metrics);

    let plan = (traces.is_some() || metrics.is_some()).then(|| {
        let resource = variables.resource(&config.settings().agent.name);
        Arc::new(Plan {
            traces: traces.map(|destination| Ok((destination?, variables.sampled_share()?))),
            metrics: metrics.map(|destination| Ok((destination?, Arc::new(Metrics::new(resource.clone()))))),
            resource,
            home: config.home.clone(),
            privacy: privacy.clone(),
            news: watch::Sender::new(()),
        })
    });
    let exporter = plan.clone().map(Exporter::spec);

    telemetry::set_recorder(move |mut observation| {
        privacy.apply(&mut observation.step);
        if let Ok(mut line) = serde_json::to_vec(&observation) {
            line.push(b'\n');
            // On a full disk the step goes untraced, which is better than holding up the work.
            let _ = file.append(&line);
        }
        if let Some(plan) = &plan {
            plan.notice(&observation);
        }
    });
    Ok(exporter)
}
