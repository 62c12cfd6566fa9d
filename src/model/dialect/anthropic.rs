//! Anthropic Messages.

use std::borrow::Cow;
use std::ops::ControlFlow;

use http::{HeaderMap, HeaderValue};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::json::{Field, echo_of, parse, sendable_arguments, sendable_name, unexpected, usage};
use super::{Dialect, Json, Options, Reader, is_strict, may_go_on, native_schema, present, tools};
use crate::model::{ModelError, Request, RequestPrefix, ToolChoice};
use crate::transcript::{Echo, Part, Reply, Stop, ToolCall, ToolResult, ToolSpec};

pub(in crate::model) struct Anthropic;

impl Dialect for Anthropic {
    const PATH: &'static str = "/v1/messages";
    type Reader = MessageReader;

    fn add_headers(headers: &mut HeaderMap, prefix: &RequestPrefix) {
        // The current version refuses sampling parameters at any value.
        let samples = prefix.options.temperature.is_some()
            || ["temperature", "top_p", "top_k"].iter().any(|&key| prefix.options.extra_body.contains_key(key));
        headers.entry("anthropic-version").or_insert(HeaderValue::from_static(if samples {
            "2023-06-01"
        } else {
            "2026-10-21"
        }));
    }

    fn fields(prefix: &RequestPrefix, options: Options) -> Map<String, Value> {
        let mut declared = tools(prefix, declare);
        let mut system = prefix.system.as_ref().map(|text| json!([{"type": "text", "text": text}]));
        // Tools come before the system prompt, so one breakpoint at the end covers both.
        let last_static = system.as_mut().or(declared.as_mut()).and_then(|blocks| blocks.as_array_mut()?.last_mut());
        if let Some(block) = last_static.filter(|_| options.prompt_cache) {
            // A longer lifetime may not follow a shorter one.
            let own = prefix.options.extra_body.get("cache_control").cloned();
            block["cache_control"] = own.unwrap_or_else(|| json!({"type": "ephemeral"}));
        }
        let format = native_schema(prefix, options).filter(|schema| is_strict(schema));
        let output = present([
            ("effort", prefix.options.reasoning_effort.as_deref().map(Value::from)),
            ("format", format.map(|schema| json!({"type": "json_schema", "schema": schema}))),
        ]);
        present([
            ("model", Some(prefix.model_id.as_str().into())),
            ("stream", options.stream.then_some(true.into())),
            ("temperature", prefix.options.temperature.map(Value::from)),
            ("output_config", (!output.is_empty()).then(|| output.into())),
            ("tools", declared),
            ("system", system),
        ])
    }

    fn open_messages(out: &mut Json, _: &RequestPrefix, _: Options) {
        out.raw(r#""messages":["#);
    }

    fn user(out: &mut Json, text: &str) {
        out.raw(r#"{"role":"user","content":[{"type":"text","text":"#).value(text).raw("}]},");
    }

    fn assistant(out: &mut Json, reply: &Reply, echo: bool, _: Options) {
        let start = out.0.len();
        let first_block = out.raw(r#"{"role":"assistant","content":["#).0.len();
        for part in &reply.parts {
            match part {
                Part::Text { text, echo: fields } if !text.trim().is_empty() => {
                    out.raw(r#"{"type":"text","text":"#).value(text).echo(fields.as_ref().filter(|_| echo)).raw("},");
                }
                Part::Call(call) => {
                    out.raw(r#"{"type":"tool_use","id":"#)
                        .value(&call_id(call))
                        .raw(r#","name":"#)
                        .value(sendable_name(call));
                    out.raw(r#","input":"#)
                        .raw(sendable_arguments(call))
                        .echo(call.echo.as_ref().filter(|_| echo))
                        .raw("},");
                }
                Part::Opaque(block) if echo => drop(out.raw(block.as_json()).raw(",")),
                Part::Text { .. } | Part::Opaque(_) => {}
            }
        }
        if out.0.len() == first_block {
            out.0.truncate(start);
        } else {
            out.end_list("]},");
        }
    }

    fn results<'a>(out: &mut Json, results: impl Iterator<Item = (&'a ToolCall, &'a ToolResult)>) {
        out.raw(r#"{"role":"user","content":["#);
        for (call, result) in results {
            out.raw(r#"{"type":"tool_result","tool_use_id":"#)
                .value(&call_id(call))
                .raw(r#","content":"#)
                .value(result);
            out.raw(if result.is_success() { "}," } else { r#","is_error":true},"# });
        }
        out.end_list("]},");
    }

    fn turn_fields(out: &mut Json, request: &Request<'_>, options: Options) {
        out.raw(r#","max_tokens":"#).value(&request.max_output_tokens);
        // This breakpoint follows the last block by itself, so no earlier message has to change.
        if options.prompt_cache
            && may_go_on(request)
            && !request.prefix.options.extra_body.contains_key("cache_control")
        {
            out.raw(r#","cache_control":{"type":"ephemeral"}"#);
        }
        match request.tool_choice() {
            ToolChoice::Auto => out,
            ToolChoice::None => out.raw(r#","tool_choice":{"type":"none"}"#),
            ToolChoice::Required => out.raw(r#","tool_choice":{"type":"any"}"#),
            ToolChoice::Tool(name) => out.raw(r#","tool_choice":{"type":"tool","name":"#).value(name).raw("}"),
        };
    }
}

/// A combinator at the top of a schema is refused, so the model is told of it in words.
fn declare(tool: &ToolSpec) -> Value {
    let mut tool = tool.clone();
    for keyword in ["allOf", "anyOf", "oneOf"] {
        if let Some(rule) = tool.input_schema.as_object_mut().and_then(|schema| schema.shift_remove(keyword)) {
            tool.description += &format!("\nThe arguments must also match {}", json!({keyword: rule}));
        }
    }
    json!(tool)
}

/// Another provider's id may hold characters that Anthropic refuses.
fn call_id(call: &ToolCall) -> Cow<'_, str> {
    if call.id.chars().all(ToolSpec::allows) {
        return call.id.as_str().into();
    }
    let spelled = |c: char| if ToolSpec::allows(c) { c.to_string() } else { format!("_{:x}", u32::from(c)) };
    call.id.chars().map(spelled).collect::<String>().into()
}

/// A whole message, or any event of a stream.
#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Body<'a> {
    r#type: Field<'a>,
    error: Field<'a>,
    model: Field<'a>,
    content: Field<'a>,
    stop_reason: Field<'a>,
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
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Counts<'a> {
    input_tokens: Field<'a>,
    cache_read_input_tokens: Field<'a>,
    cache_creation_input_tokens: Field<'a>,
    output_tokens: Field<'a>,
}

/// A block that deltas may still add to.
struct OpenBlock {
    index: Option<u64>,
    /// Text or a call. Any other block is kept whole, in `fields`.
    known: Option<Part>,
    fields: Map<String, Value>,
    input: String,
}

#[derive(Default)]
pub(in crate::model) struct MessageReader {
    blocks: Vec<OpenBlock>,
    stop: Option<Stop>,
    /// Uncached input, cache reads, cache writes and output.
    counts: [Option<u64>; 4],
    model: Option<String>,
}

impl Reader for MessageReader {
    fn whole(text: &str) -> Result<Reply, ModelError> {
        let body: Body<'_> = parse(text)?;
        body.error.no_error()?;
        if body.content.json().is_none_or(|json| !json.starts_with('[')) && body.stop_reason.text().is_none() {
            return Err(unexpected("it has no content", text));
        }
        let mut reader = Self::default();
        reader.take_message(body);
        reader.finish()
    }

    fn event(&mut self, data: &str, on_text: &dyn Fn(&str)) -> Result<ControlFlow<()>, ModelError> {
        let event: Body<'_> = parse(data)?;
        event.error.no_error()?;
        match event.r#type.text().as_deref() {
            Some("message_start") => {
                self.take_message(event.message.parse().unwrap_or_default());
                // The count of output at the start is no count of the reply.
                self.counts[3] = None;
            }
            Some("content_block_start") => self.open(event.index.count(), event.content_block),
            Some("content_block_delta") => {
                self.extend(event.index.count(), &event.delta.parse().unwrap_or_default(), on_text)
            }
            Some("message_delta") => {
                self.close(event.delta.parse::<Block<'_>>().unwrap_or_default().stop_reason, event.usage)
            }
            Some("message_stop") => return Ok(ControlFlow::Break(())),
            _ => {}
        }
        Ok(ControlFlow::Continue(()))
    }

    fn is_complete(&self) -> bool {
        self.stop.is_some()
    }

    fn finish(self) -> Result<Reply, ModelError> {
        let [uncached, read, written, output] = self.counts;
        let input =
            uncached.map(|tokens| tokens.saturating_add(read.unwrap_or(0)).saturating_add(written.unwrap_or(0)));
        let parts = self.blocks.into_iter().map(OpenBlock::finish).collect();
        Ok(Reply {
            parts,
            stop: self.stop.unwrap_or_default(),
            usage: usage(input, output, read, written),
            model: self.model,
        })
    }
}

impl MessageReader {
    fn take_message(&mut self, message: Body<'_>) {
        self.model = message.model.text().map(String::from);
        for block in message.content.parse::<Vec<Field<'_>>>().unwrap_or_default() {
            self.open(None, block);
        }
        self.close(message.stop_reason, message.usage);
    }

    fn open(&mut self, index: Option<u64>, raw: Field<'_>) {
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

    fn extend(&mut self, index: Option<u64>, delta: &Block<'_>, on_text: &dyn Fn(&str)) {
        let position = self.blocks.iter().rposition(|block| index.is_none() || block.index == index);
        let Some(block) = position.or(self.blocks.len().checked_sub(1)).map(|position| &mut self.blocks[position])
        else {
            return;
        };
        if let (Some(Part::Text { text, .. }), Some(more)) = (&mut block.known, delta.text.text()) {
            on_text(&more);
            text.push_str(&more);
        }
        block.input.push_str(&delta.partial_json.text().unwrap_or_default());
        for (key, more) in [("thinking", delta.thinking.text()), ("signature", delta.signature.text())] {
            match (more, block.fields.get_mut(key)) {
                (Some(more), Some(Value::String(text))) => text.push_str(&more),
                (Some(more), _) => drop(block.fields.insert(key.to_owned(), more.into())),
                (None, _) => {}
            }
        }
        if let Some(citation) = delta.citation.parse()
            && let Value::Array(citations) = block.fields.entry("citations").or_insert(json!([]))
        {
            citations.push(citation);
        }
    }

    fn close(&mut self, reason: Field<'_>, usage: Field<'_>) {
        let counts: Counts<'_> = usage.parse().unwrap_or_default();
        let latest = [
            counts.input_tokens,
            counts.cache_read_input_tokens,
            counts.cache_creation_input_tokens,
            counts.output_tokens,
        ];
        // The counts are cumulative, and some servers fill the ones they do not repeat with zero.
        for (count, latest) in self.counts.iter_mut().zip(latest) {
            *count = latest.count().filter(|&latest| latest > 0 || count.is_none()).or(*count);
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
                self.fields.extend(serde_json::from_str(&self.input).map(|input| ("input".to_owned(), input)));
                Part::Opaque(Echo::new(self.fields))
            }
        }
    }
}
