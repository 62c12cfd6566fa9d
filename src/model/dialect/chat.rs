//! OpenAI Chat Completions.

use std::ops::ControlFlow;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::chat_calls::{CallPiece, Calls};
use super::json::{Field, counts_output, openai_usage, parse, sendable_arguments, sendable_name, unexpected};
use super::{
    Dialect, DialectOptions, Json, Reader, ReasoningPlaceholder, declare_tools, is_strict, native_schema,
    present_fields,
};
use crate::model::{ModelError, ModelErrorKind, Request, RequestPrefix, ToolChoice};
use crate::transcript::{Echo, Part, Reply, Stop, ToolCall, ToolResult};
use crate::usage::Usage;

pub(in crate::model) struct Chat;

impl Dialect for Chat {
    const PATH: &'static str = "/chat/completions";
    type Reader = ChatReader;

    fn fields(prefix: &RequestPrefix, options: DialectOptions) -> Map<String, Value> {
        let declared = declare_tools(prefix, |tool| {
            let function = json!({"name": tool.name, "description": tool.description, "parameters": tool.input_schema});
            json!({"type": "function", "function": function})
        });
        let format = match native_schema(prefix, options) {
            // On many compatible servers a response format keeps the model from calling tools.
            Some(schema) if prefix.tools.is_empty() => {
                let format = json!({"name": "answer", "schema": schema, "strict": is_strict(schema)});
                Some(json!({"type": "json_schema", "json_schema": format}))
            }
            _ => None,
        };
        present_fields([
            ("model", Some(prefix.model_id.as_str().into())),
            ("stream", options.stream.then_some(true.into())),
            ("stream_options", options.stream.then(|| json!({"include_usage": true}))),
            ("temperature", prefix.options.temperature.map(Value::from)),
            ("reasoning_effort", prefix.options.reasoning_effort.as_deref().map(Value::from)),
            ("response_format", format),
            ("tools", declared),
        ])
    }

    fn open_messages(out: &mut Json, prefix: &RequestPrefix, _: DialectOptions) {
        out.raw(r#""messages":["#);
        if let Some(system) = &prefix.system {
            out.raw(r#"{"role":"system","content":"#).value(system).raw("},");
        }
    }

    fn user(out: &mut Json, text: &str) {
        out.raw(r#"{"role":"user","content":"#).value(text).raw("},");
    }

    fn assistant(out: &mut Json, reply: &Reply, with_echoes: bool, options: DialectOptions) {
        let text = reply.text();
        let has_calls = reply.calls().next().is_some();
        out.raw(r#"{"role":"assistant","content":"#);
        if has_calls && text.is_empty() {
            out.raw("null");
        } else {
            out.value(&text);
        }
        let reasoning = reply.parts.iter().find_map(|part| match part {
            Part::Opaque(fields) => Some(fields),
            _ => None,
        });
        if with_echoes && reasoning.is_some() {
            out.echo(reasoning);
        } else if options.reasoning_placeholder == Some(ReasoningPlaceholder::EmptyReasoning) {
            out.raw(r#","reasoning_content":"""#);
        }
        if has_calls {
            write_calls(out, reply, with_echoes, options);
        }
        out.raw("},");
    }

    fn results<'a>(out: &mut Json, results: impl Iterator<Item = (&'a ToolCall, &'a ToolResult)>) {
        for (call, result) in results {
            out.raw(r#"{"role":"tool","tool_call_id":"#).value(&call.id).raw(r#","content":"#).value(result).raw("},");
        }
    }

    fn turn_fields(out: &mut Json, request: &Request<'_>, options: DialectOptions) {
        let limit = if options.max_completion_tokens { r#","max_completion_tokens":"# } else { r#","max_tokens":"# };
        out.raw(limit).value(&request.max_output_tokens);
        match request.tool_choice() {
            ToolChoice::Auto => out,
            ToolChoice::None => out.raw(r#","tool_choice":"none""#),
            ToolChoice::Required => out.raw(r#","tool_choice":"required""#),
            ToolChoice::Tool(name) => {
                out.raw(r#","tool_choice":{"type":"function","function":{"name":"#).value(name).raw("}}")
            }
        };
    }
}

fn write_calls(out: &mut Json, reply: &Reply, with_echoes: bool, options: DialectOptions) {
    let is_signed = with_echoes && reply.calls().any(|call| call.echo.is_some());
    out.raw(r#","tool_calls":["#);
    for call in reply.calls() {
        out.raw(r#"{"id":"#).value(&call.id);
        out.raw(r#","type":"function","function":{"name":"#).value(sendable_name(call));
        out.raw(r#","arguments":"#).value(sendable_arguments(call)).raw("}");
        if !is_signed && options.reasoning_placeholder == Some(ReasoningPlaceholder::Signature) {
            out.raw(r#","extra_content":{"google":{"thought_signature":"skip_thought_signature_validator"}}"#);
        }
        if with_echoes {
            out.echo(call.echo.as_ref());
        }
        out.raw("},");
    }
    out.end_list("]");
}

/// A whole reply or one chunk of a stream.
#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Completion<'a> {
    choices: Option<Vec<Choice<'a>>>,
    usage: Field<'a>,
    model: Field<'a>,
    error: Field<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Choice<'a> {
    message: Option<Delta<'a>>,
    delta: Option<Delta<'a>>,
    finish_reason: Field<'a>,
    error: Field<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Delta<'a> {
    content: Field<'a>,
    refusal: Field<'a>,
    tool_calls: Option<Vec<CallPiece<'a>>>,
    function_call: Field<'a>,
    reasoning: Field<'a>,
    reasoning_content: Field<'a>,
    reasoning_details: Field<'a>,
}

#[derive(Default)]
pub(in crate::model) struct ChatReader {
    text: String,
    refused: bool,
    calls: Calls,
    reasoning: Option<String>,
    reasoning_details: Vec<Value>,
    stop: Option<Stop>,
    usage: Option<Usage>,
    counted_output: bool,
    model: Option<String>,
}

impl Reader for ChatReader {
    fn whole(body: &str) -> Result<Reply, ModelError> {
        let mut reader = Self::default();
        let has_message = reader
            .read_completion(parse(body)?, false, &|_| ())
            .map_err(|error| error.after_output(reader.has_output()))?;
        if !has_message {
            return Err(unexpected("it has no message", body));
        }
        reader.finish()
    }

    fn event(&mut self, data: &str, on_text: &dyn Fn(&str)) -> Result<ControlFlow<()>, ModelError> {
        if data.trim() == "[DONE]" {
            if self.stop.is_none() && self.calls.awaits_arguments() {
                return Err(ModelError::broken("the stream ended within a call"));
            }
            return Ok(ControlFlow::Break(()));
        }
        self.read_completion(parse(data)?, true, on_text)?;
        Ok(ControlFlow::Continue(()))
    }

    fn has_output(&self) -> bool {
        self.counted_output
            || !self.text.is_empty()
            || !self.calls.is_empty()
            || !self.reasoning_details.is_empty()
            || self.reasoning.as_ref().is_some_and(|reasoning| !reasoning.is_empty())
    }

    fn is_complete(&self) -> bool {
        self.stop.is_some()
    }

    fn finish(self) -> Result<Reply, ModelError> {
        let mut reasoning = Map::new();
        if let Some(content) = self.reasoning {
            reasoning.insert("reasoning_content".to_owned(), content.into());
        }
        if !self.reasoning_details.is_empty() {
            reasoning.insert("reasoning_details".to_owned(), self.reasoning_details.into());
        }
        let mut parts = Vec::new();
        if !reasoning.is_empty() {
            parts.push(Part::Opaque(Echo::new(reasoning)));
        }
        if !self.text.is_empty() {
            parts.push(Part::text(self.text));
        }
        parts.extend(self.calls.finish().map(Part::Call));
        let stop = if self.refused { Stop::Refusal } else { self.stop.unwrap_or_default() };
        Ok(Reply { parts, stop, usage: self.usage, model: self.model })
    }
}

impl ChatReader {
    /// Returns whether there was a message.
    fn read_completion(
        &mut self,
        completion: Completion<'_>,
        streamed: bool,
        on_text: &dyn Fn(&str),
    ) -> Result<bool, ModelError> {
        // Some servers repeat a running total in every chunk.
        self.usage = openai_usage(completion.usage).or(self.usage);
        self.counted_output |= counts_output(completion.usage);
        if self.model.is_none() {
            self.model = completion.model.text().filter(|model| !model.is_empty()).map(String::from);
        }
        let choice = completion.choices.into_iter().flatten().next().unwrap_or_default();
        let delta = if streamed { choice.delta.or(choice.message) } else { choice.message };
        let has_message = delta.is_some();
        if let Some(delta) = delta {
            self.read_delta(delta, streamed, on_text);
        }
        // Errors come last, since the output beside one decides what it costs.
        completion.error.check_error()?;
        choice.error.check_error()?;
        self.read_finish_reason(choice.finish_reason)?;
        Ok(has_message)
    }

    fn read_finish_reason(&mut self, reason: Field<'_>) -> Result<(), ModelError> {
        self.stop = match reason.text().map(|reason| reason.to_ascii_lowercase()).as_deref() {
            None | Some("" | "null") => self.stop.take(),
            Some("stop" | "tool_calls" | "function_call" | "end_turn" | "tool_use" | "eos") => {
                self.stop.take().or(Some(Stop::End))
            }
            Some("length" | "max_tokens") => Some(Stop::Length),
            Some("content_filter") => Some(Stop::Refusal),
            Some("model_length") => Some(Stop::ContextFull),
            Some(reason @ "insufficient_system_resource") => {
                return Err(ModelError::new(ModelErrorKind::Overloaded, format!("the reply broke off: {reason}")));
            }
            Some(reason @ ("error" | "aborted")) => {
                return Err(ModelError::broken(format!("the reply broke off: {reason}")));
            }
            Some(other) => Some(Stop::Other(other.to_owned())),
        };
        Ok(())
    }

    fn read_delta(&mut self, delta: Delta<'_>, streamed: bool, on_text: &dyn Fn(&str)) {
        let start = self.text.len();
        match delta.content.text() {
            Some(text) => self.text.push_str(&text),
            None => {
                let parts = delta.content.parse::<Vec<Value>>().unwrap_or_default();
                self.text.extend(
                    parts.iter().filter(|part| part["type"] == "text").filter_map(|part| part["text"].as_str()),
                );
            }
        }
        if let Some(refusal) = delta.refusal.text().filter(|refusal| !refusal.is_empty()) {
            self.refused = true;
            self.text.push_str(&refusal);
        }
        on_text(&self.text[start..]);
        if let Some(reasoning) = delta.reasoning_content.text() {
            self.reasoning.get_or_insert_default().push_str(&reasoning);
        }
        self.counted_output |= delta.reasoning.text().is_some_and(|reasoning| !reasoning.is_empty());
        for detail in delta.reasoning_details.parse::<Vec<Value>>().unwrap_or_default() {
            match self.reasoning_details.last_mut() {
                Some(last) if streamed && continues_detail(last, &detail) => join_detail(last, &detail),
                _ => self.reasoning_details.push(detail),
            }
        }
        if let Some(pieces) = delta.tool_calls {
            for piece in &pieces {
                self.calls.add(piece, streamed);
            }
        } else if let Some(function) = delta.function_call.parse() {
            self.calls.add(&CallPiece::legacy(function), streamed);
        }
    }
}

fn continues_detail(block: &Value, piece: &Value) -> bool {
    block.is_object()
        && piece.is_object()
        && block["type"] == piece["type"]
        && block["index"] == piece["index"]
        && piece.get("data").is_none()
}

/// OpenRouter streams one reasoning block in pieces, and its signature covers the whole text.
fn join_detail(block: &mut Value, piece: &Value) {
    let (Value::Object(block), Value::Object(piece)) = (block, piece) else { return };
    for (key, value) in piece.iter().filter(|(_, value)| !value.is_null() && *value != "") {
        match (block.get_mut(key), value) {
            (Some(Value::String(text)), Value::String(more)) if key == "text" || key == "summary" => {
                text.push_str(more)
            }
            _ => {
                block.insert(key.clone(), value.clone());
            }
        }
    }
}
