//! Traces and metrics, named by OpenTelemetry's GenAI conventions as of late 2026.
//!
//! The runtime opens [`tracing`] spans with the target `regie`, which cost next to nothing while
//! no subscriber wants them. With the `otel` feature, [`Telemetry`] exports them over OTLP.
//!
//! The public types of the `otel` feature follow upstream's versions of the OpenTelemetry crates:
//! when Regie moves to a newer one, code that passes it their types, such as a `Meter`, must move too.

#[cfg(feature = "otel")]
mod export;
#[cfg(feature = "otel")]
mod metrics;

mod content;
mod propagation;
mod spans;
#[cfg(feature = "otel")]
mod transport;

#[cfg(feature = "otel")]
pub use self::export::{Telemetry, TelemetryError};
#[cfg(feature = "otel")]
pub use self::metrics::Metrics;
pub(crate) use self::propagation::traceparent;
pub(crate) use self::spans::{AgentSpan, ChatSpan, Parent, SpanContext, ToolSpan};

/// The provider's name in the conventions, where that differs from ours.
fn provider_name(provider: &str) -> &str {
    match provider {
        "gemini" => "gcp.gemini",
        "azure" => "azure.ai.openai",
        other => other,
    }
}
