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
use crate::transcript::{Reply, ToolCall, ToolResult, ToolSpec};

/// A provider's settings that show in its requests. An agent's are in [`ModelOptions`](super::ModelOptions).
#[derive(Clone, Copy, Debug)]
pub(super) struct DialectOptions {
    pub(super) stream: bool,
    pub(super) prompt_cache: bool,
    pub(super) native_output: bool,
    pub(super) max_completion_tokens: bool,
    /// Whether the model caches a shared prefix only if its end is marked. For Responses only.
    pub(super) cache_breakpoints: bool,
    pub(super) reasoning_placeholder: Option<ReasoningPlaceholder>,
}

/// What a server demands in an assistant message that lacks its own reasoning.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ReasoningPlaceholder {
    Signature,
    EmptyReasoning,
}

impl ReasoningPlaceholder {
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

    fn add_headers(_headers: &mut HeaderMap, _prefix: &RequestPrefix) {}

    /// The fields that are the same in every request.
    fn fields(prefix: &RequestPrefix, options: DialectOptions) -> Map<String, Value>;

    /// The key of the list of messages, its bracket, and whatever comes first in it.
    fn open_messages(out: &mut Json, prefix: &RequestPrefix, options: DialectOptions);

    fn user(out: &mut Json, text: &str);

    /// `with_echoes` sends the provider's own fields, such as reasoning, back to it.
    fn assistant(out: &mut Json, reply: &Reply, with_echoes: bool, options: DialectOptions);

    fn results<'a>(out: &mut Json, results: impl Iterator<Item = (&'a ToolCall, &'a ToolResult)>);

    /// The fields that may change from turn to turn, each after a comma.
    fn turn_fields(out: &mut Json, request: &Request<'_>, options: DialectOptions);
}

/// How replies are read: whole, or event by event.
pub(super) trait Reader: Default + Send {
    fn whole(body: &str) -> Result<Reply, ModelError>;

    /// Takes the data of one event, and breaks after the last.
    fn event(&mut self, data: &str, on_text: &dyn Fn(&str)) -> Result<ControlFlow<()>, ModelError>;

    /// Whether the model has written anything, or the provider has counted any output.
    fn has_output(&self) -> bool;

    /// Whether the reply is whole even if the stream ends here, without its last event.
    fn is_complete(&self) -> bool;

    fn finish(self) -> Result<Reply, ModelError>;
}

/// The fields that have a value.
fn present_fields<const N: usize>(fields: [(&str, Option<Value>); N]) -> Map<String, Value> {
    fields.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))).collect()
}

/// The tools in a dialect's shape, or `None` without any, since providers refuse an empty list.
fn declare_tools(prefix: &RequestPrefix, declare: impl Fn(&ToolSpec) -> Value) -> Option<Value> {
    if prefix.tools.is_empty() {
        return None;
    }
    Some(prefix.tools.iter().map(declare).collect())
}

/// Whether every provider's strict mode accepts the schema: closed objects whose properties are
/// all required, a type for everything, few unions, and no bounds or references.
fn is_strict(schema: &Value) -> bool {
    const MAX_UNIONS: usize = 16;
    unions_if_strict(schema).is_some_and(|unions| unions <= MAX_UNIONS)
}

/// The number of unions in a schema, or `None` if it breaks another rule of strict mode.
fn unions_if_strict(schema: &Value) -> Option<usize> {
    let keywords = schema.as_object()?;
    let is_required =
        |name: &String| schema["required"].as_array().is_some_and(|names| names.iter().any(|n| n == name));
    let is_object = schema["type"] == "object" || keywords.contains_key("properties");
    let is_union = schema["type"].is_array() || keywords.contains_key("anyOf");
    let is_typed = if is_union { !keywords.contains_key("enum") } else { schema["type"].is_string() };
    let is_open_object = is_object && schema["additionalProperties"] != false;
    if !is_typed || is_open_object {
        return None;
    }
    let mut unions = if is_union { 1 } else { 0 };
    for (keyword, value) in keywords {
        unions += match (keyword.as_str(), value) {
            ("properties", Value::Object(properties)) if properties.keys().all(is_required) => {
                properties.values().map(unions_if_strict).sum::<Option<usize>>()?
            }
            ("anyOf", Value::Array(choices)) => choices.iter().map(unions_if_strict).sum::<Option<usize>>()?,
            ("items", items) => unions_if_strict(items)?,
            ("type" | "required" | "additionalProperties" | "enum" | "const" | "description" | "title", _) => 0,
            _ => return None,
        };
    }
    Some(unions)
}

/// Whether a later turn may send these messages again. If not, caching them adds a quarter to their cost for nothing.
fn may_have_later_turn(request: &Request<'_>) -> bool {
    request.messages.len() > 1 || !request.prefix.tools.is_empty()
}

/// The output schema, if the provider is to enforce it. Providers accept only the schema of an object.
fn native_schema(prefix: &RequestPrefix, options: DialectOptions) -> Option<&Value> {
    if !options.native_output {
        return None;
    }
    prefix.options.output_schema.as_ref().filter(|schema| schema["type"] == "object")
}
