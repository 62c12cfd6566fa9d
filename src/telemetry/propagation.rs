//! What only OpenTelemetry can do with a span: W3C trace context, and attributes that are named at run time.

#[cfg(not(feature = "otel"))]
pub(crate) use self::disabled::traceparent;
#[cfg(not(feature = "otel"))]
pub(super) use self::disabled::{is_dropped, set_number, set_parent};
#[cfg(feature = "otel")]
pub(crate) use self::otel::traceparent;
#[cfg(feature = "otel")]
pub(super) use self::otel::{is_dropped, set_number, set_parent};

#[cfg(feature = "otel")]
mod otel {
    use std::collections::HashMap;

    use opentelemetry::propagation::TextMapPropagator;
    use opentelemetry::trace::TraceContextExt;
    use opentelemetry_sdk::propagation::TraceContextPropagator;
    use tracing::Span;
    use tracing_opentelemetry::OpenTelemetrySpanExt;

    /// A `traceparent` that is not valid is ignored, and the span starts a trace of its own.
    pub(crate) fn set_parent(span: &Span, traceparent: &str) {
        let carrier = HashMap::from([("traceparent".to_owned(), traceparent.to_owned())]);
        let _ = span.set_parent(TraceContextPropagator::new().extract(&carrier));
    }

    pub(crate) fn set_number(span: &Span, name: String, value: f64) {
        span.set_attribute(name, value);
    }

    /// Whether the sampler has decided against the span.
    pub(crate) fn is_dropped(span: &Span) -> bool {
        let context = span.context();
        let span = context.span();
        span.span_context().is_valid() && !span.span_context().is_sampled()
    }

    pub(crate) fn traceparent(span: &Span) -> Option<String> {
        if span.is_none() {
            return None;
        }
        let context = span.context();
        let span = context.span();
        let ids = span.span_context();
        if !ids.is_valid() {
            return None;
        }
        Some(format!("00-{}-{}-{:02x}", ids.trace_id(), ids.span_id(), ids.trace_flags()))
    }
}

#[cfg(not(feature = "otel"))]
mod disabled {
    use tracing::Span;

    pub(crate) fn set_parent(_: &Span, _: &str) {}

    pub(crate) fn set_number(_: &Span, _: String, _: f64) {}

    pub(crate) fn is_dropped(_: &Span) -> bool {
        false
    }

    pub(crate) fn traceparent(_: &Span) -> Option<String> {
        None
    }
}
