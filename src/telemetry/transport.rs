//! How a signal reaches its collector: the protocol and the certificates that the `OTEL_*` variables give.

use std::fmt::Display;
use std::time::Duration;

use opentelemetry_otlp::tonic_types::transport::{Certificate, ClientTlsConfig, Identity};
use opentelemetry_otlp::{MetricExporter, Protocol, SpanExporter, WithExportConfig, WithHttpConfig, WithTonicConfig};
use tokio::runtime::{EnterGuard, Runtime};

use super::export::TelemetryError;
use crate::env::setting;

const DEFAULT_TIMEOUT_MS: u64 = 10_000;

pub(super) fn variable(name: &str) -> Option<String> {
    setting(name).map(|value| value.to_lowercase())
}

fn failed(error: impl Display) -> TelemetryError {
    TelemetryError(error.to_string())
}

pub(super) struct Transport {
    protocol: Protocol,
    uses_tls: bool,
    timeout: Duration,
    /// All in PEM.
    authority: Option<Vec<u8>>,
    client_certificate_and_key: Option<(Vec<u8>, Vec<u8>)>,
}

impl Transport {
    /// For `TRACES` or `METRICS`, if that signal is to be exported.
    pub(super) fn of(signal: &str) -> Result<Option<Self>, TelemetryError> {
        let option = |name: &str| {
            setting(&format!("OTEL_EXPORTER_OTLP_{signal}_{name}"))
                .or_else(|| setting(&format!("OTEL_EXPORTER_OTLP_{name}")))
        };
        let is_wanted = match variable(&format!("OTEL_{signal}_EXPORTER")) {
            Some(names) => names.split(',').any(|name| name.trim() == "otlp"),
            None => option("ENDPOINT").is_some(),
        };
        if !is_wanted || variable("OTEL_SDK_DISABLED").as_deref() == Some("true") {
            return Ok(None);
        }
        let protocol = match option("PROTOCOL").map(|name| name.to_lowercase()).as_deref() {
            None | Some("http/protobuf") => Protocol::HttpBinary,
            Some("http/json") => Protocol::HttpJson,
            Some("grpc") => Protocol::Grpc,
            Some(other) => {
                return Err(failed(format!(
                    "OTEL_EXPORTER_OTLP_PROTOCOL is `{other}`; use grpc, http/protobuf or http/json"
                )));
            }
        };
        let file = |name: &str| {
            let Some(path) = option(name) else { return Ok(None) };
            let unusable = |why: &dyn Display| failed(format!("OTEL_EXPORTER_OTLP_{name}: {path}: {why}"));
            let pem = std::fs::read_to_string(&path).map_err(|error| unusable(&error))?;
            if name.ends_with("CERTIFICATE") && !pem.contains("BEGIN CERTIFICATE") {
                return Err(unusable(&"it holds no certificate in PEM"));
            }
            Ok(Some(pem.into_bytes()))
        };
        let client_certificate_and_key = match (file("CLIENT_CERTIFICATE")?, file("CLIENT_KEY")?) {
            (Some(certificate), Some(key)) => Some((certificate, key)),
            (None, None) => None,
            _ => return Err(failed("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE and _CLIENT_KEY are needed together")),
        };
        let timeout_ms = option("TIMEOUT").and_then(|text| text.parse().ok()).unwrap_or(DEFAULT_TIMEOUT_MS);
        Ok(Some(Self {
            protocol,
            uses_tls: option("ENDPOINT").is_some_and(|url| url.to_lowercase().starts_with("https:")),
            timeout: Duration::from_millis(timeout_ms),
            authority: file("CERTIFICATE")?,
            client_certificate_and_key,
        }))
    }

    pub(super) fn span_exporter(&self, thread: &mut GrpcThread) -> Result<SpanExporter, TelemetryError> {
        if self.protocol == Protocol::Grpc {
            let _on_thread = thread.enter()?;
            return self.for_grpc(SpanExporter::builder().with_tonic()).build().map_err(failed);
        }
        self.for_http(SpanExporter::builder().with_http())?.build().map_err(failed)
    }

    pub(super) fn metric_exporter(&self, thread: &mut GrpcThread) -> Result<MetricExporter, TelemetryError> {
        if self.protocol == Protocol::Grpc {
            let _on_thread = thread.enter()?;
            return self.for_grpc(MetricExporter::builder().with_tonic()).build().map_err(failed);
        }
        self.for_http(MetricExporter::builder().with_http())?.build().map_err(failed)
    }

    fn for_grpc<B: WithTonicConfig>(&self, builder: B) -> B {
        if !self.uses_tls {
            return builder;
        }
        let mut tls = match &self.authority {
            Some(authority) => ClientTlsConfig::new().ca_certificate(Certificate::from_pem(authority)),
            None => ClientTlsConfig::new().with_enabled_roots(),
        };
        if let Some((certificate, key)) = &self.client_certificate_and_key {
            tls = tls.identity(Identity::from_pem(certificate, key));
        }
        builder.with_tls_config(tls)
    }

    fn for_http<B: WithHttpConfig + WithExportConfig>(&self, builder: B) -> Result<B, TelemetryError> {
        let builder = builder.with_protocol(self.protocol);
        if self.authority.is_none() && self.client_certificate_and_key.is_none() {
            return Ok(builder);
        }
        let mut client = reqwest::blocking::Client::builder().timeout(self.timeout);
        if let Some(authority) = &self.authority {
            client = client.tls_certs_only(reqwest::Certificate::from_pem_bundle(authority).map_err(failed)?);
        }
        if let Some((certificate, key)) = &self.client_certificate_and_key {
            let pem = [certificate.as_slice(), b"\n", key].concat();
            client = client.identity(reqwest::Identity::from_pem(&pem).map_err(failed)?);
        }
        // A blocking client may not be built on an async thread.
        let built = std::thread::spawn(|| client.build()).join().map_err(|_| failed("its client cannot be built"))?;
        Ok(builder.with_http_client(built.map_err(failed)?))
    }
}

/// Carries the gRPC connections, so that they take no time from agents and outlast the caller's runtime.
#[derive(Debug, Default)]
pub(super) struct GrpcThread(Option<Runtime>);

impl GrpcThread {
    fn enter(&mut self) -> Result<EnterGuard<'_>, TelemetryError> {
        let runtime = match self.0.take() {
            Some(runtime) => runtime,
            None => {
                tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().map_err(failed)?
            }
        };
        Ok(self.0.insert(runtime).enter())
    }
}

impl Drop for GrpcThread {
    fn drop(&mut self) {
        // A plain drop would panic on an async thread.
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}
