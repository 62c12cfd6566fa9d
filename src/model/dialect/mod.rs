//! Translations between the transcript and one wire format each. They do nothing else.

mod anthropic;
mod chat;
mod chat_calls;
mod json;
mod responses;
#[cfg(test)]
mod tests;

use std::ops::ControlFlow;

use http::HeaderMap;
use serde_json::{Map, Value};

pub(super) use self::anthropic::Anthropic;
pub(super) use self::chat::Chat;
pub(super) use self::json::Json;
pub(super) use self::responses::Responses;
use super::{ModelError, Request, RequestPrefix};
use crate::transcript::{Reply, ToolCall, ToolResult};

/// A provider's settings that show in its requests.
#[derive(Clone, Copy, Debug)]
pub(super) struct Options {
    pub(super) stream: bool,
    pub(super) prompt_cache: bool,
    pub(super) native_output: bool,
    pub(super) max_completion_tokens: bool,
    /// Whether Responses can, and must, be told where a shared prefix ends.
    pub(super) cache_breakpoints: bool,
    pub(super) stand_in: Option<StandIn>,
}

/// What a server wants in place of its own reasoning, when calls are sent without that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum StandIn {
    Signature,
    EmptyReasoning,
}

impl StandIn {
    pub(super) fn for_host(host: &str) -> Option<Self> {
        match host {
            "generativelanguage.googleapis.com" => Some(Self::Signature),
            "api.deepseek.com" => Some(Self::EmptyReasoning),
            _ => None,
        }
    }
}

/// How requests are written. Each method that writes a message ends it with a comma.
pub(super) trait Dialect: Send + Sync + 'static {
    const PATH: &'static str;
    type Reader: Reader;

    fn add_headers(_headers: &mut HeaderMap, _brief: &RequestPrefix) {}

    /// The fields that are the same in every request.
    fn fields(prefix: &RequestPrefix, options: Options) -> Map<String, Value>;

    /// The key of the list of messages, its bracket, and whatever comes first in it.
    fn open_messages(out: &mut Json, prefix: &RequestPrefix, options: Options);

    fn user(out: &mut Json, text: &str);

    /// With `echo`, the provider's own fields go back to it.
    fn assistant(out: &mut Json, reply: &Reply, echo: bool, options: Options);

    fn results<'a>(out: &mut Json, results: impl Iterator<Item = (&'a ToolCall, &'a ToolResult)>);

    /// The fields that may change from turn to turn, each after a comma.
    fn turn_fields(out: &mut Json, request: &Request<'_>, options: Options);
}

/// How replies are read: whole, or event by event.
pub(super) trait Reader: Default + Send {
    fn whole(body: &str) -> Result<Reply, ModelError>;

    /// Takes the data of one event, and breaks after the last.
    fn event(&mut self, data: &str, on_text: &dyn Fn(&str)) -> Result<ControlFlow<()>, ModelError>;

    /// Whether the reply is whole even if the stream ends here, without its last event.
    fn is_complete(&self) -> bool;

    fn finish(self) -> Result<Reply, ModelError>;
}

/// The fields that have a value.
fn present<const N: usize>(fields: [(&str, Option<Value>); N]) -> Map<String, Value> {
    fields.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))).collect()
}

/// The brief's tools in a dialect's shape. An empty list is refused, so then there is none.
fn tools(prefix: &RequestPrefix, declare: impl Fn(&crate::transcript::ToolSpec) -> Value) -> Option<Value> {
    (!prefix.tools.is_empty()).then(|| prefix.tools.iter().map(declare).collect())
}

/// Whether every provider's strict mode accepts the schema: closed objects whose properties are
/// all required, a type for everything, few unions, and no bounds or references.
fn is_strict(schema: &Value) -> bool {
    const MOST_UNIONS: usize = 16;
    unions_if_strict(schema).is_some_and(|unions| unions <= MOST_UNIONS)
}

fn unions_if_strict(schema: &Value) -> Option<usize> {
    let keywords = schema.as_object()?;
    let is_required =
        |name: &String| schema["required"].as_array().is_some_and(|names| names.iter().any(|n| n == name));
    let is_object = schema["type"] == "object" || keywords.contains_key("properties");
    let is_union = schema["type"].is_array() || keywords.contains_key("anyOf");
    let is_typed = if is_union { !keywords.contains_key("enum") } else { schema["type"].is_string() };
    let within = keywords.iter().map(|(keyword, value)| match (keyword.as_str(), value) {
        ("properties", Value::Object(all)) if all.keys().all(is_required) => all.values().map(unions_if_strict).sum(),
        ("anyOf", Value::Array(choices)) => choices.iter().map(unions_if_strict).sum(),
        ("items", items) => unions_if_strict(items),
        ("type" | "required" | "additionalProperties" | "enum" | "const" | "description" | "title", _) => Some(0),
        _ => None,
    });
    let within: usize = within.sum::<Option<_>>()?;
    (is_typed && (!is_object || schema["additionalProperties"] == false)).then_some(within + usize::from(is_union))
}

/// Whether a request's own messages will be read again. If not, caching them only costs a quarter more.
fn may_go_on(request: &Request<'_>) -> bool {
    request.messages.len() > 1 || !request.prefix.tools.is_empty()
}

/// The output schema, if the provider should and can be given it: they all want an object.
fn native_schema(prefix: &RequestPrefix, options: Options) -> Option<&Value> {
    prefix.options.output_schema.as_ref().filter(|schema| options.native_output && schema["type"] == "object")
}
