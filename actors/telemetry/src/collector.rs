//! The connection to a collector. It stands between the OTLP exporters and reqwest for two reasons:
//! they let the environment's headers override those of `.env`, and they do not say why a request failed.

use std::error::Error;
use std::sync::Arc;

use maestro_protocols::{Code, Problem};
use opentelemetry_http::{Bytes, HttpClient, HttpError, Request, Response};
use opentelemetry_otlp::{Protocol, RetryPolicy, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::error::OTelSdkResult;
use parking_lot::Mutex;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::{StatusCode, Url, redirect};

use crate::variables::Destination;

#[derive(Debug)]
pub struct Collector {
    client: reqwest::Client,
    url: Url,
    headers: HeaderMap,
    last_failure: Mutex<Option<Failure>>,
}

#[derive(Debug)]
pub struct Failure {
    pub problem: Problem,
    /// The collector objects to the batch itself, so sending it again would block all that follows.
    pub is_final: bool,
}

impl From<Problem> for Failure {
    fn from(problem: Problem) -> Self {
        Self { problem, is_final: false }
    }
}

impl Collector {
    pub fn new(destination: &Destination) -> Result<Arc<Self>, Problem> {
        let Destination { url, mut headers, timeout, .. } = destination.clone();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/x-protobuf"));
        // A redirect would take the headers to another host.
        let mut client = reqwest::Client::builder()
            .timeout(timeout)
            .redirect(redirect::Policy::none())
            .user_agent(concat!("maestro/", env!("CARGO_PKG_VERSION")));
        if url.scheme() == "http" {
            // Loading the system's certificates takes time and memory.
            client = client.tls_certs_only([]);
        }
        let client = client.build().map_err(Problem::internal)?;
        Ok(Arc::new(Self { client, url, headers, last_failure: Mutex::new(None) }))
    }

    /// Points an exporter here. Retries are left to the caller, which keeps no batch in memory for them.
    pub fn attach<B: WithExportConfig + WithHttpConfig>(self: &Arc<Self>, builder: B) -> B {
        builder
            .with_endpoint(self.url.as_str())
            .with_protocol(Protocol::HttpBinary)
            .with_retry_policy(RetryPolicy::disabled())
            .with_shared_http_client(self.clone())
    }

    /// Says what lay behind the outcome of an export.
    pub fn explain(&self, outcome: OTelSdkResult) -> Result<(), Failure> {
        let failure = self.last_failure.lock().take();
        outcome.map_err(|error| failure.unwrap_or_else(|| self.problem(&error).into()))
    }

    fn problem(&self, cause: &dyn std::fmt::Display) -> Problem {
        // The rest of the URL may hold a secret.
        let origin = self.url.origin().ascii_serialization();
        Problem::new(
            Code::Degraded,
            format!("Cannot export telemetry to {origin}: {cause}"),
            "Check the collector and the OTEL_* variables; `maestro trace` works without it",
        )
    }
}

#[async_trait::async_trait]
impl HttpClient for Collector {
    async fn send_bytes(&self, mut request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        *request.headers_mut() = self.headers.clone();
        let outcome = self.client.send_bytes(request).await;
        *self.last_failure.lock() = match &outcome {
            Ok(response) if response.status().is_success() => None,
            Ok(response) => Some(Failure {
                problem: self.problem(&format_args!("it answered {}", response.status())),
                is_final: matches!(
                    response.status(),
                    StatusCode::BAD_REQUEST | StatusCode::PAYLOAD_TOO_LARGE
                ),
            }),
            Err(error) => Some(self.problem(&root_cause(error.as_ref())).into()),
        };
        outcome
    }
}

fn root_cause<'a>(error: &'a (dyn Error + 'static)) -> &'a (dyn Error + 'static) {
    error.source().map_or(error, root_cause)
}
