//! Translations between the transcript and one wire format each. They do nothing else.

mod anthropic;
mod chat;
mod chat_calls;
mod chat_completion;
mod chat_reasoning;
#[cfg(test)]
mod fuzz_tests;
mod in_place;
mod json;
mod parts;
mod responses;
#[cfg(test)]
mod tests;
mod usage;

use std::ops::ControlFlow;

use http::HeaderMap;
use serde_json::{Map, Value};

pub(super) use self::anthropic::Anthropic;
pub(super) use self::chat::Chat;
pub(super) use self::json::Json;
pub(super) use self::parts::Files;
pub(super) use self::responses::Responses;
use self::usage::ReportedUsage;
use super::{Api, CacheMarks, Capabilities, Cloud, Declarations, ModelError, Request, RequestPrefix, Tier, ToolChoice};
use crate::media::Contents;
use crate::transcript::{Reply, ToolCall, ToolResult, ToolSpec};

/// What shapes the requests to one model at its provider. An agent's settings are in
/// [`ModelOptions`](super::ModelOptions).
#[derive(Clone, Debug)]
pub(super) struct DialectOptions {
    pub(super) api: Api,
    /// The provider's name in the table of capabilities.
    pub(super) vendor: Option<&'static str>,
    pub(super) cloud: Option<Cloud>,
    pub(super) stream: bool,
    pub(super) prompt_cache: bool,
    pub(super) supports: Capabilities,
}

impl DialectOptions {
    /// Whether the prompt that all tasks share ends with a mark of this kind.
    pub(super) fn marks_with(&self, kind: CacheMarks) -> bool {
        self.prompt_cache && self.supports.cache_marks == kind
    }
}

/// How requests are written. Each method that writes a message ends it with a comma.
pub(super) trait Dialect: Send + Sync + 'static {
    const PATH: &'static str;
    type Reader: Reader;

    fn add_headers(_headers: &mut HeaderMap, _prefix: &RequestPrefix, _options: &DialectOptions) {}

    /// The fields that are the same in every request.
    fn fields(prefix: &RequestPrefix, declared: &Declarations, options: &DialectOptions) -> Map<String, Value>;

    /// The key of the list of messages, its bracket, and whatever comes first in it.
    fn open_messages(out: &mut Json, prefix: &RequestPrefix, options: &DialectOptions);

    fn user(out: &mut Json, text: &str);

    fn user_with_files(out: &mut Json, text: &str, files: Files<'_>, options: &DialectOptions) {
        out.raw(r#"{"role":"user","content":"#).parts(options, files, text).raw("},");
    }

    /// `with_echoes` sends the provider's own fields, such as reasoning, back to it.
    fn assistant(out: &mut Json, reply: &Reply, with_echoes: bool, options: &DialectOptions);

    fn results<'a>(
        out: &mut Json,
        results: impl Iterator<Item = (&'a ToolCall, &'a ToolResult)>,
        contents: &Contents,
        options: &DialectOptions,
    );

    /// The fields that may change from turn to turn, each after a comma.
    fn turn_fields(out: &mut Json, request: &Request<'_>, tool_choice: &ToolChoice, options: &DialectOptions);
}

/// How replies are read: whole, or event by event.
pub(super) trait Reader: Default + Send + 'static {
    fn whole(body: &str) -> Result<Reply, ModelError>;

    /// Takes the data of one event, and breaks after the last.
    fn event(&mut self, data: &str, on_text: &dyn Fn(&str)) -> Result<ControlFlow<()>, ModelError>;

    /// Whether the model has written anything, or the provider has counted any token.
    fn has_output(&self) -> bool;

    /// Whether the reply is whole even if the stream ends here, without its last event.
    fn is_complete(&self) -> bool;

    fn finish(self) -> Result<Reply, ModelError>;
}

/// A result as text, or as a list of parts if it has attachments.
fn write_result(out: &mut Json, options: &DialectOptions, result: &ToolResult, contents: &Contents) {
    match result.attachments() {
        [] => out.json_as_string(result.as_str()),
        attachments => out.parts(options, Files { attachments, contents }, result.as_str()),
    };
}

/// The fields that have a value.
fn present_fields<const N: usize>(fields: [(&str, Option<Value>); N]) -> Map<String, Value> {
    fields.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))).collect()
}

/// The tools in a dialect's shape, or `None` without any, since providers refuse an empty list.
fn declare_tools(declared: &Declarations, declare: impl Fn(&ToolSpec) -> Value) -> Option<Value> {
    if declared.tools.is_empty() {
        return None;
    }
    Some(declared.tools.iter().map(declare).collect())
}

/// Anthropic puts this breakpoint after the last block, so no earlier message has to change.
fn write_moving_cache_mark(out: &mut Json, request: &Request<'_>, options: &DialectOptions) {
    let agent = &request.prefix.options;
    let is_taken = options.marks_with(CacheMarks::CacheControl) && options.supports.moving_cache_mark;
    // In batches the next turn seldom comes while the entry lives, so writing it would only cost.
    let may_be_read = may_have_later_turn(request) && agent.tier != Tier::Batch;
    if is_taken && may_be_read && !agent.extra_body.contains_key("cache_control") {
        out.raw(r#","cache_control":{"type":"ephemeral"}"#);
    }
}

/// Turns off the breakpoint that OpenAI puts after the last message, where no later turn would read it.
fn write_cache_options(out: &mut Json, request: &Request<'_>, options: &DialectOptions) {
    let is_worth_caching = options.prompt_cache && may_have_later_turn(request);
    let is_set_by_agent = request.prefix.options.extra_body.contains_key("prompt_cache_options");
    if options.supports.cache_marks == CacheMarks::Breakpoint && !is_worth_caching && !is_set_by_agent {
        out.raw(r#","prompt_cache_options":{"mode":"explicit"}"#);
    }
}

/// Whether a later turn may send these messages again. If not, caching them adds a quarter to their cost for nothing.
fn may_have_later_turn(request: &Request<'_>) -> bool {
    request.messages.len() > 1 || !request.prefix.tools.is_empty()
}
