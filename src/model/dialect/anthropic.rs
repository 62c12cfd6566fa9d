//! Anthropic Messages.

use std::borrow::Cow;
use std::ops::ControlFlow;

use http::{HeaderMap, HeaderValue};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::json::{Field, echo_of, parse, sendable_arguments, sendable_name, unexpected};
use super::usage::{ReportedUsage, plausible_usage};
use super::{
    Dialect, DialectOptions, Json, Reader, declare_tools, present_fields, write_moving_cache_mark, write_result,
};
use crate::media::Contents;
use crate::model::{CacheMarks, Cloud, Declarations, ModelError, Request, RequestPrefix, ToolChoice};
use crate::transcript::{Billing, Echo, Part, Reply, Stop, ToolCall, ToolResult, ToolSpec};

/// Anthropic does not bill a refusal before any output if it has one of these categories, or none.
const FREE_REFUSAL_CATEGORIES: &[&str] = &["cyber", "cryptanalysis", "general_harms"];

pub(in crate::model) struct Anthropic;

impl Anthropic {
    pub(super) const CURRENT_VERSION: &str = "2026-10-21";

    pub(in crate::model) fn newest_version(options: &DialectOptions) -> &'static str {
        if options.supports.current_api_version { Self::CURRENT_VERSION } else { Self::earlier_version(options) }
    }

    fn earlier_version(options: &DialectOptions) -> &'static str {
        if options.cloud == Some(Cloud::Vertex) { "vertex-2023-10-16" } else { "2023-06-01" }
    }

    pub(in crate::model) fn version(prefix: &RequestPrefix, options: &DialectOptions) -> &'static str {
        // The current version refuses sampling parameters at any value.
        let sets_sampling = prefix.options.temperature.is_some()
            || ["temperature", "top_p", "top_k"].iter().any(|&key| prefix.options.extra_body.contains_key(key));
        if sets_sampling { Self::earlier_version(options) } else { Self::newest_version(options) }
    }
}

impl Dialect for Anthropic {
    const PATH: &'static str = "/v1/messages";
    type Reader = MessageReader;

    fn add_headers(headers: &mut HeaderMap, prefix: &RequestPrefix, options: &DialectOptions) {
        if options.cloud != Some(Cloud::Vertex) {
            headers.entry("anthropic-version").or_insert(HeaderValue::from_static(Self::version(prefix, options)));
        }
    }

    fn fields(prefix: &RequestPrefix, declared: &Declarations, options: &DialectOptions) -> Map<String, Value> {
        let mut tools = declare_tools(declared, |tool| json!(tool));
        let mut system = prefix.system.as_ref().map(|text| json!([{"type": "text", "text": text}]));
        // Tools come before the system prompt, so one breakpoint at the end covers both.
        let last_static = system.as_mut().or(tools.as_mut()).and_then(|blocks| blocks.as_array_mut()?.last_mut());
        if options.marks_with(CacheMarks::CacheControl)
            && let Some(block) = last_static
        {
            block["cache_control"] = prefix.options.cache_mark();
        }
        let format = declared.format.as_ref().map(|format| json!({"type": "json_schema", "schema": format.schema}));
        let output = present_fields([
            ("effort", prefix.options.reasoning_effort.as_deref().map(Value::from)),
            ("format", format),
        ]);
        // At Vertex the address names the model, and the body the version.
        let first = match options.cloud {
            Some(Cloud::Vertex) => ("anthropic_version", Some(Self::version(prefix, options).into())),
            _ => ("model", Some(prefix.model_id.as_str().into())),
        };
        present_fields([
            first,
            ("stream", options.stream.then_some(true.into())),
            ("temperature", prefix.options.temperature.map(Value::from)),
            ("output_config", (!output.is_empty()).then(|| output.into())),
            ("tools", tools),
            ("system", system),
        ])
    }

    fn open_messages(out: &mut Json, _: &RequestPrefix, _: &DialectOptions) {
        out.raw(r#""messages":["#);
    }

    fn user(out: &mut Json, text: &str) {
        out.raw(r#"{"role":"user","content":[{"type":"text","text":"#).value(text).raw("}]},");
    }

    fn assistant(out: &mut Json, reply: &Reply, with_echoes: bool, _: &DialectOptions) {
        let start = out.0.len();
        out.raw(r#"{"role":"assistant","content":["#);
        let first_block = out.0.len();
        for part in &reply.parts {
            match part {
                Part::Text { text, echo } if !text.trim().is_empty() => {
                    out.raw(r#"{"type":"text","text":"#).value(text);
                    if with_echoes {
                        out.echo(echo.as_ref());
                    }
                    out.raw("},");
                }
                Part::Call(call) => {
                    out.raw(r#"{"type":"tool_use","id":"#).value(&call_id(call));
                    out.raw(r#","name":"#).value(sendable_name(call));
                    out.raw(r#","input":"#).raw(sendable_arguments(call));
                    if with_echoes {
                        out.echo(call.echo.as_ref());
                    }
                    out.raw("},");
                }
                Part::Opaque(block) if with_echoes => {
                    out.raw(block.as_json()).raw(",");
                }
                Part::Text { .. } | Part::Opaque(_) => {}
            }
        }
        if out.0.len() == first_block {
            // A message without content is refused, so it is left out.
            out.0.truncate(start);
        } else {
            out.end_list("]},");
        }
    }

    fn results<'a>(
        out: &mut Json,
        results: impl Iterator<Item = (&'a ToolCall, &'a ToolResult)>,
        contents: &Contents,
        options: &DialectOptions,
    ) {
        out.raw(r#"{"role":"user","content":["#);
        for (call, result) in results {
            out.raw(r#"{"type":"tool_result","tool_use_id":"#).value(&call_id(call));
            write_result(out.raw(r#","content":"#), options, result, contents);
            out.raw(if result.is_success() { "}," } else { r#","is_error":true},"# });
        }
        out.end_list("]},");
    }

    fn turn_fields(out: &mut Json, request: &Request<'_>, tool_choice: &ToolChoice, options: &DialectOptions) {
        out.raw(r#","max_tokens":"#).value(&request.max_output_tokens);
        write_moving_cache_mark(out, request, options);
        match tool_choice {
            ToolChoice::Auto => out,
            ToolChoice::None => out.raw(r#","tool_choice":{"type":"none"}"#),
            ToolChoice::Required => out.raw(r#","tool_choice":{"type":"any"}"#),
            ToolChoice::Tool(name) => out.raw(r#","tool_choice":{"type":"tool","name":"#).value(name).raw("}"),
        };
    }
}

/// Another provider's id may hold characters that Anthropic refuses.
fn call_id(call: &ToolCall) -> Cow<'_, str> {
    if call.id.chars().all(ToolSpec::allows) {
        return call.id.as_str().into();
    }
    let escaped = |c: char| if ToolSpec::allows(c) { c.to_string() } else { format!("_{:x}", u32::from(c)) };
    call.id.chars().map(escaped).collect::<String>().into()
}

/// A whole message, or any event of a stream.
#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct MessageOrEvent<'a> {
    r#type: Field<'a>,
    error: Field<'a>,
    model: Field<'a>,
    content: Field<'a>,
    stop_reason: Field<'a>,
    stop_details: Field<'a>,
    usage: Field<'a>,
    message: Field<'a>,
    index: Field<'a>,
    content_block: Field<'a>,
    delta: Field<'a>,
}

/// A content block, or a delta.
#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Block<'a> {
    r#type: Field<'a>,
    text: Field<'a>,
    citations: Field<'a>,
    id: Field<'a>,
    name: Field<'a>,
    input: Field<'a>,
    caller: Field<'a>,
    partial_json: Field<'a>,
    thinking: Field<'a>,
    signature: Field<'a>,
    citation: Field<'a>,
    stop_reason: Field<'a>,
    stop_details: Field<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Counts<'a> {
    input_tokens: Field<'a>,
    cache_read_input_tokens: Field<'a>,
    cache_creation_input_tokens: Field<'a>,
    cache_creation: Field<'a>,
    output_tokens: Field<'a>,
    iterations: Field<'a>,
    service_tier: Field<'a>,
    speed: Field<'a>,
    inference_geo: Field<'a>,
}

#[derive(Deserialize)]
struct CacheWrites {
    ephemeral_1h_input_tokens: u64,
}

/// A block that deltas may still add to.
struct OpenBlock {
    index: Option<u64>,
    /// Text or a call. Any other block is kept whole, in `fields`.
    known: Option<Part>,
    fields: Map<String, Value>,
    input: String,
}

/// The latest token counts that a reply has stated.
#[derive(Default)]
struct Tokens {
    uncached_input: Option<u64>,
    cache_read: Option<u64>,
    cache_write: Option<u64>,
    output: Option<u64>,
}

impl Tokens {
    fn sum<'a>(iterations: &[Counts<'a>]) -> Self {
        let sum = |field: fn(&Counts<'a>) -> Field<'a>| {
            iterations.iter().filter_map(|counts| field(counts).count()).reduce(u64::saturating_add)
        };
        Self {
            uncached_input: sum(|counts| counts.input_tokens),
            cache_read: sum(|counts| counts.cache_read_input_tokens),
            cache_write: sum(|counts| counts.cache_creation_input_tokens),
            output: sum(|counts| counts.output_tokens),
        }
    }
}

#[derive(Default)]
pub(in crate::model) struct MessageReader {
    blocks: Vec<OpenBlock>,
    stop: Option<Stop>,
    /// Whether a refusal is of a category that is billed even without output.
    has_billed_category: bool,
    tokens: Tokens,
    billing: Billing,
    model: Option<String>,
}

impl Reader for MessageReader {
    fn whole(text: &str) -> Result<Reply, ModelError> {
        let body: MessageOrEvent<'_> = parse(text)?;
        let mut reader = Self::default();
        reader.read_message(&body);
        body.error.check_error().map_err(|error| error.after_output(reader.has_output()))?;
        if body.content.json().is_none_or(|json| !json.starts_with('[')) && body.stop_reason.text().is_none() {
            return Err(unexpected("it has no content", text));
        }
        reader.finish()
    }

    fn event(&mut self, data: &str, on_text: &dyn Fn(&str)) -> Result<ControlFlow<()>, ModelError> {
        let event: MessageOrEvent<'_> = parse(data)?;
        event
            .error
            .check_error()
            .map_err(|error| error.after_output(ReportedUsage::of(event.usage).counts_tokens()))?;
        match event.r#type.text().as_deref() {
            Some("message_start") => {
                self.read_message(&event.message.parse().unwrap_or_default());
                // The output count at the start is only a placeholder.
                self.tokens.output = None;
            }
            Some("content_block_start") => self.start_block(event.index.count(), event.content_block),
            Some("content_block_delta") => {
                self.extend_block(event.index.count(), &event.delta.parse().unwrap_or_default(), on_text)
            }
            Some("message_delta") => {
                let delta: Block<'_> = event.delta.parse().unwrap_or_default();
                self.read_usage(event.usage);
                self.read_stop(delta.stop_reason, delta.stop_details);
            }
            Some("message_stop") => return Ok(ControlFlow::Break(())),
            _ => {}
        }
        Ok(ControlFlow::Continue(()))
    }

    fn has_output(&self) -> bool {
        let Tokens { uncached_input, cache_read, cache_write, output } = self.tokens;
        !self.blocks.is_empty()
            || [uncached_input, cache_read, cache_write, output].iter().any(|&count| count > Some(0))
    }

    fn is_complete(&self) -> bool {
        self.stop.is_some()
    }

    fn finish(mut self) -> Result<Reply, ModelError> {
        let Tokens { uncached_input, cache_read, cache_write, output } = self.tokens;
        let cached = cache_read.unwrap_or(0).saturating_add(cache_write.unwrap_or(0));
        let input = uncached_input.map(|uncached| uncached.saturating_add(cached));
        let has_no_output = self.blocks.is_empty() && output.unwrap_or(0) == 0;
        self.billing.is_free_refusal = self.stop == Some(Stop::Refusal) && has_no_output && !self.has_billed_category;
        let parts = self.blocks.into_iter().map(OpenBlock::finish).collect();
        Ok(Reply {
            parts,
            stop: self.stop.unwrap_or_default(),
            usage: plausible_usage(input, output, cache_read, cache_write),
            model: self.model,
            billing: self.billing.if_unusual(),
        })
    }
}

impl MessageReader {
    fn read_message(&mut self, message: &MessageOrEvent<'_>) {
        self.model = message.model.text().map(String::from);
        for block in message.content.parse::<Vec<Field<'_>>>().unwrap_or_default() {
            self.start_block(None, block);
        }
        self.read_usage(message.usage);
        self.read_stop(message.stop_reason, message.stop_details);
    }

    fn start_block(&mut self, index: Option<u64>, raw: Field<'_>) {
        let Some(block) = raw.parse::<Block<'_>>() else { return };
        let known = match block.r#type.text().as_deref() {
            Some("text") => {
                let echo = echo_of([("citations", block.citations)]);
                Some(Part::Text { text: block.text.text().unwrap_or_default().into(), echo })
            }
            Some("tool_use") => {
                let call =
                    ToolCall::new(block.id.text_or_json(), block.name.text_or_json(), block.input.text_or_json());
                Some(Part::Call(ToolCall { echo: echo_of([("caller", block.caller)]), ..call }))
            }
            _ => None,
        };
        let fields = if known.is_none() { raw.parse().unwrap_or_default() } else { Map::new() };
        self.blocks.push(OpenBlock { index, known, fields, input: String::new() });
    }

    fn extend_block(&mut self, index: Option<u64>, delta: &Block<'_>, on_text: &dyn Fn(&str)) {
        let position = self.blocks.iter().rposition(|block| index.is_none() || block.index == index);
        let block = match position {
            Some(position) => self.blocks.get_mut(position),
            None => self.blocks.last_mut(),
        };
        let Some(block) = block else { return };
        if let Some(Part::Text { text, .. }) = &mut block.known
            && let Some(more) = delta.text.text()
        {
            on_text(&more);
            text.push_str(&more);
        }
        block.input.push_str(&delta.partial_json.text().unwrap_or_default());
        for (key, more) in [("thinking", delta.thinking.text()), ("signature", delta.signature.text())] {
            let Some(more) = more else { continue };
            if let Some(Value::String(text)) = block.fields.get_mut(key) {
                text.push_str(&more);
            } else {
                block.fields.insert(key.to_owned(), more.into());
            }
        }
        if let Some(citation) = delta.citation.parse()
            && let Value::Array(citations) = block.fields.entry("citations").or_insert(json!([]))
        {
            citations.push(citation);
        }
    }

    fn read_usage(&mut self, usage: Field<'_>) {
        let counts: Counts<'_> = usage.parse().unwrap_or_default();
        update_count(&mut self.tokens.uncached_input, counts.input_tokens);
        update_count(&mut self.tokens.cache_read, counts.cache_read_input_tokens);
        update_count(&mut self.tokens.cache_write, counts.cache_creation_input_tokens);
        update_count(&mut self.tokens.output, counts.output_tokens);
        if let Some(CacheWrites { ephemeral_1h_input_tokens: tokens @ 1.. }) = counts.cache_creation.parse() {
            self.billing.long_cache_write_tokens = Some(tokens);
        }
        // The counts above leave out what the server spent on compaction.
        if let Some(iterations) = counts.iterations.parse::<Vec<Counts<'_>>>().filter(|all| !all.is_empty()) {
            self.tokens = Tokens::sum(&iterations);
        }
        // Anthropic's priority tier is capacity that was paid for in advance, so it is not a more expensive one.
        let tier = counts.speed.text().filter(|speed| speed == "fast").or(counts.service_tier.text());
        if let Some(tier) = tier.filter(|tier| tier != "priority") {
            self.billing.tier = Some(tier.into_owned());
        }
        if let Some(region) = counts.inference_geo.text() {
            self.billing.region = Some(region.into_owned());
        }
    }

    fn read_stop(&mut self, reason: Field<'_>, details: Field<'_>) {
        if let Some(category) = details.parse::<Value>().as_ref().and_then(|details| details["category"].as_str()) {
            self.has_billed_category = !FREE_REFUSAL_CATEGORIES.contains(&category);
        }
        self.stop = match reason.text().as_deref() {
            None | Some("") => self.stop.take(),
            Some("end_turn" | "stop_sequence" | "tool_use") => Some(Stop::End),
            Some("max_tokens") => Some(Stop::Length),
            Some("pause_turn") => Some(Stop::Pause),
            Some("refusal") => Some(Stop::Refusal),
            Some("model_context_window_exceeded") => Some(Stop::ContextFull),
            Some("schema_enforcement_failed") => Some(Stop::SchemaFailed),
            Some(other) => Some(Stop::Other(other.to_owned())),
        };
    }
}

/// Counts are cumulative. Some servers send zero for those that they do not repeat, so zero replaces no count.
fn update_count(count: &mut Option<u64>, latest: Field<'_>) {
    if let Some(latest) = latest.count()
        && (latest > 0 || count.is_none())
    {
        *count = Some(latest);
    }
}

impl OpenBlock {
    fn finish(mut self) -> Part {
        match self.known {
            Some(Part::Call(call)) if !self.input.trim().is_empty() => {
                Part::Call(ToolCall { arguments: self.input, ..call })
            }
            Some(Part::Text { text, .. }) if !self.fields.is_empty() => {
                Part::Text { text, echo: Some(Echo::new(self.fields)) }
            }
            Some(part) => part,
            None => {
                if let Ok(input) = serde_json::from_str(&self.input) {
                    self.fields.insert("input".to_owned(), input);
                }
                Part::Opaque(Echo::new(self.fields))
            }
        }
    }
}
