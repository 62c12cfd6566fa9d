//! Spans, as an OTLP collector receives them.

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::{KeyValue, any_value};
use opentelemetry_proto::tonic::trace::v1::status::StatusCode;
use prost::Message;
use serde_json::Value;

/// Ids are in hex, as in results and in `traceparent`.
#[derive(Debug)]
pub struct Span {
    pub name: String,
    pub trace: String,
    pub id: String,
    pub parent: String,
    pub failed: bool,
    /// An object of the attributes that are strings or numbers.
    pub attributes: Value,
}

pub(super) fn decode(export: &[u8]) -> Vec<Span> {
    let resources = ExportTraceServiceRequest::decode(export).expect("an export is protobuf").resource_spans;
    let spans = resources.into_iter().flat_map(|resource| resource.scope_spans).flat_map(|scope| scope.spans);
    spans
        .map(|span| Span {
            name: span.name,
            trace: hex(&span.trace_id),
            id: hex(&span.span_id),
            parent: hex(&span.parent_span_id),
            failed: span.status.is_some_and(|status| status.code() == StatusCode::Error),
            attributes: span.attributes.into_iter().filter_map(attribute).collect(),
        })
        .collect()
}

fn attribute(pair: KeyValue) -> Option<(String, Value)> {
    let value = match pair.value?.value? {
        any_value::Value::StringValue(text) => text.into(),
        any_value::Value::IntValue(number) => number.into(),
        any_value::Value::DoubleValue(number) => number.into(),
        _ => return None,
    };
    Some((pair.key, value))
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
