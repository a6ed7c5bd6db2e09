//! The standard `OTEL_*` variables. The SDK would read them itself, but not from the home's `.env`.

use std::time::Duration;

use maestro_protocols::{Code, Problem};
use opentelemetry::KeyValue;
use opentelemetry_sdk::Resource;
use percent_encoding::percent_decode_str;
use reqwest::Url;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};

use crate::names::{attribute, value};

const DEFAULT_ENDPOINT: &str = "http://localhost:4318";
const PROTOCOL: &str = "http/protobuf";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Signal {
    Traces,
    Metrics,
}

/// Where and how often one signal is sent.
#[derive(Clone)]
pub struct Destination {
    pub url: Url,
    pub headers: HeaderMap,
    pub timeout: Duration,
    pub interval: Duration,
}

pub struct Variables<'a>(pub &'a dyn Fn(&str) -> Option<String>);

/// No problem quotes a value, since it may be a secret.
struct Variable {
    name: String,
    value: String,
}

impl Variables<'_> {
    pub fn captures_content(&self) -> bool {
        self.is_true("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT")
    }

    /// `None` unless an endpoint or an exporter is named.
    pub fn destination(&self, signal: Signal) -> Option<Result<Destination, Problem>> {
        let (word, interval, default_interval) = match signal {
            Signal::Traces => ("TRACES", "OTEL_BSP_SCHEDULE_DELAY", 5),
            Signal::Metrics => ("METRICS", "OTEL_METRIC_EXPORT_INTERVAL", 60),
        };
        let own = |option| self.get(&format!("OTEL_EXPORTER_OTLP_{word}_{option}"));
        let option = |option| own(option).or_else(|| self.get(&format!("OTEL_EXPORTER_OTLP_{option}")));
        match self.get(&format!("OTEL_{word}_EXPORTER")) {
            _ if self.is_true("OTEL_SDK_DISABLED") => return None,
            None if option("ENDPOINT").is_none() => return None,
            Some(exporter) if exporter.is("none") => return None,
            Some(exporter) if !exporter.lists("otlp") => {
                return Some(Err(exporter.must_be("`otlp` or `none`")));
            }
            _ => {}
        }
        if let Some(protocol) = option("PROTOCOL").filter(|protocol| !protocol.is(PROTOCOL)) {
            return Some(Err(
                protocol.must_be(&format!("`{PROTOCOL}`, the only protocol that maestro speaks"))
            ));
        }
        let endpoint = own("ENDPOINT").unwrap_or_else(|| {
            let default = || Variable { name: String::new(), value: DEFAULT_ENDPOINT.into() };
            let Variable { name, value } = option("ENDPOINT").unwrap_or_else(default);
            Variable { name, value: format!("{}/v1/{}", value.trim_end_matches('/'), word.to_lowercase()) }
        });
        Some(endpoint.url().and_then(|url| {
            Ok(Destination {
                url,
                headers: option("HEADERS").map_or_else(|| Ok(HeaderMap::new()), |list| list.headers())?,
                timeout: option("TIMEOUT").map_or(Ok(Duration::from_secs(10)), |time| time.duration())?,
                interval: self
                    .get(interval)
                    .map_or(Ok(Duration::from_secs(default_interval)), |time| time.duration())?,
            })
        }))
    }

    /// The share of traces to export. Every trace begins here, so a parent has no say.
    pub fn sampled_share(&self) -> Result<f64, Problem> {
        let Some(sampler) = self.get("OTEL_TRACES_SAMPLER") else { return Ok(1.0) };
        let kind = sampler.value.to_ascii_lowercase();
        match (kind.trim_start_matches("parentbased_"), self.get("OTEL_TRACES_SAMPLER_ARG")) {
            ("always_on", _) | ("traceidratio", None) => Ok(1.0),
            ("always_off", _) => Ok(0.0),
            ("traceidratio", Some(share)) => (share.value.parse().ok())
                .filter(|share| (0.0..=1.0).contains(share))
                .ok_or_else(|| share.must_be("a number from 0 to 1")),
            _ => Err(sampler.must_be("`always_on`, `always_off` or `traceidratio`")),
        }
    }

    pub fn resource(&self, agent: &str) -> Resource {
        let defaults = [
            KeyValue::new(attribute::SERVICE_NAME, value::SERVICE),
            KeyValue::new(attribute::SERVICE_VERSION, env!("CARGO_PKG_VERSION")),
            KeyValue::new(attribute::SERVICE_INSTANCE, agent.to_owned()),
        ];
        let list = self.get("OTEL_RESOURCE_ATTRIBUTES");
        let given =
            list.iter().flat_map(Variable::pairs).flatten().map(|(key, text)| KeyValue::new(key, text));
        let name =
            self.get("OTEL_SERVICE_NAME").map(|name| KeyValue::new(attribute::SERVICE_NAME, name.value));
        Resource::builder_empty().with_attributes(defaults.into_iter().chain(given).chain(name)).build()
    }

    fn get(&self, name: &str) -> Option<Variable> {
        (self.0)(name).map(|value| Variable { name: name.into(), value })
    }

    fn is_true(&self, name: &str) -> bool {
        self.get(name).is_some_and(|variable| variable.is("true"))
    }
}

impl Variable {
    fn is(&self, word: &str) -> bool {
        self.value.eq_ignore_ascii_case(word)
    }

    fn lists(&self, word: &str) -> bool {
        self.value.split(',').any(|item| item.trim().eq_ignore_ascii_case(word))
    }

    fn url(&self) -> Result<Url, Problem> {
        let url = Url::parse(&self.value).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        url.ok_or_else(|| self.must_be("an http or https URL"))
    }

    fn duration(&self) -> Result<Duration, Problem> {
        let milliseconds = self.value.parse::<u32>().ok().filter(|&count| count > 0);
        (milliseconds.map(|count| Duration::from_millis(count.into())))
            .ok_or_else(|| self.must_be("a positive number of milliseconds"))
    }

    /// Reads `a=1,b=two%20words`, with `None` for an item that is no pair.
    fn pairs(&self) -> impl Iterator<Item = Option<(String, String)>> {
        self.value.split(',').filter(|item| !item.trim().is_empty()).map(|item| {
            let (key, value) = item.split_once('=')?;
            Some((key.trim().into(), percent_decode_str(value.trim()).decode_utf8_lossy().into()))
        })
    }

    fn headers(&self) -> Result<HeaderMap, Problem> {
        let header = |(name, value): (String, String)| {
            let mut value = HeaderValue::try_from(value).ok()?;
            value.set_sensitive(true);
            Some((HeaderName::try_from(name).ok()?, value))
        };
        let headers: Option<_> = self.pairs().map(|pair| header(pair?)).collect();
        headers.ok_or_else(|| self.must_be("a list of the form `name=value,name=value`"))
    }

    fn must_be(&self, expected: &str) -> Problem {
        let message = format!("Telemetry is not exported: {} must be {expected}", self.name);
        Problem::new(Code::BadConfig, message, "Correct it in .env, and restart maestro")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `settings` is `NAME=value` pairs between spaces, in which `*` stands for `OTEL_EXPORTER_OTLP`.
    fn with<T>(settings: &str, read: impl FnOnce(&Variables) -> T) -> T {
        let settings = settings.replace('*', "OTEL_EXPORTER_OTLP");
        read(&Variables(&|name| {
            settings.split(' ').find_map(|pair| Some(pair.strip_prefix(name)?.strip_prefix('=')?.to_owned()))
        }))
    }

    fn outcome(settings: &str, signal: Signal) -> String {
        match with(settings, |variables| variables.destination(signal)) {
            None => "off".into(),
            Some(Ok(destination)) => destination.url.into(),
            Some(Err(problem)) => {
                problem.message.split(' ').nth(4).unwrap().replace("OTEL_EXPORTER_OTLP", "*")
            }
        }
    }

    #[test]
    fn each_signal_is_off_or_has_a_url_or_names_the_wrong_variable() {
        for (settings, traces, metrics) in [
            ("OTEL_SERVICE_NAME=a *_PROTOCOL=grpc", "off", "off"),
            ("*_ENDPOINT=https://c/otlp/", "https://c/otlp/v1/traces", "https://c/otlp/v1/metrics"),
            ("*_TRACES_ENDPOINT=http://c/t", "http://c/t", "off"),
            ("*_ENDPOINT=http://c *_METRICS_ENDPOINT=http://m/", "http://c/v1/traces", "http://m/"),
            ("*_ENDPOINT=http://c OTEL_SDK_DISABLED=TRUE", "off", "off"),
            ("*_ENDPOINT=http://c OTEL_TRACES_EXPORTER=none", "off", "http://c/v1/metrics"),
            ("OTEL_TRACES_EXPORTER=console,otlp", "http://localhost:4318/v1/traces", "off"),
            ("OTEL_METRICS_EXPORTER=prometheus", "off", "OTEL_METRICS_EXPORTER"),
            ("*_ENDPOINT=http://c *_TRACES_PROTOCOL=grpc", "*_TRACES_PROTOCOL", "http://c/v1/metrics"),
            ("*_ENDPOINT=c:4318", "*_ENDPOINT", "*_ENDPOINT"),
            ("*_ENDPOINT=http://c *_TRACES_HEADERS=key *_TIMEOUT=5s", "*_TRACES_HEADERS", "*_TIMEOUT"),
        ] {
            let found = [Signal::Traces, Signal::Metrics].map(|signal| outcome(settings, signal));
            assert_eq!(found, [traces, metrics], "{settings}");
        }
    }

    #[test]
    fn samplers_become_a_share() {
        for (sampler, share) in [
            ("parentbased_always_on", Some(1.0)),
            ("always_off", Some(0.0)),
            ("parentbased_traceidratio OTEL_TRACES_SAMPLER_ARG=0.25", Some(0.25)),
            ("traceidratio OTEL_TRACES_SAMPLER_ARG=7", None),
            ("jaeger_remote", None),
        ] {
            let found =
                with(&format!("OTEL_TRACES_SAMPLER={sampler}"), |variables| variables.sampled_share());
            assert_eq!(found.ok(), share, "{sampler}");
        }
    }
}
