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
        "bedrock" => "aws.bedrock",
        "vertex" => "gcp.vertex_ai",
        "xai" => "x_ai",
        other => other,
    }
}

#[test]
fn providers_have_the_names_of_the_conventions() {
    let names = ["bedrock", "vertex", "xai", "anthropic"].map(provider_name);
    assert_eq!(names, ["aws.bedrock", "gcp.vertex_ai", "x_ai", "anthropic"]);
}
