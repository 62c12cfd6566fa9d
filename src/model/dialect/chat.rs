//! OpenAI Chat Completions.

use std::ops::ControlFlow;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::chat_calls::{CallPiece, Calls};
use super::json::{Field, openai_usage, parse, sendable_arguments, sendable_name, unexpected};
use super::{Dialect, Json, Options, Reader, StandIn, is_strict, native_schema, present, tools};
use crate::model::{ModelError, Request, RequestPrefix, ToolChoice};
use crate::transcript::{Echo, Part, Reply, Stop, ToolCall, ToolResult};
use crate::usage::Usage;

pub(in crate::model) struct Chat;

impl Dialect for Chat {
    const PATH: &'static str = "/chat/completions";
    type Reader = ChatReader;

    fn fields(prefix: &RequestPrefix, options: Options) -> Map<String, Value> {
        let declared = tools(prefix, |tool| {
            let function = json!({"name": tool.name, "description": tool.description, "parameters": tool.input_schema});
            json!({"type": "function", "function": function})
        });
        // On many compatible servers a response format keeps the model from calling tools.
        let format = native_schema(prefix, options).filter(|_| prefix.tools.is_empty()).map(|schema| {
            json!({"type": "json_schema", "json_schema": {"name": "answer", "schema": schema, "strict": is_strict(schema)}})
        });
        present([
            ("model", Some(prefix.model_id.as_str().into())),
            ("stream", options.stream.then_some(true.into())),
            ("stream_options", options.stream.then(|| json!({"include_usage": true}))),
            ("temperature", prefix.options.temperature.map(Value::from)),
            ("reasoning_effort", prefix.options.reasoning_effort.as_deref().map(Value::from)),
            ("response_format", format),
            ("tools", declared),
        ])
    }

    fn open_messages(out: &mut Json, prefix: &RequestPrefix, _: Options) {
        out.raw(r#""messages":["#);
        if let Some(system) = &prefix.system {
            out.raw(r#"{"role":"system","content":"#).value(system).raw("},");
        }
    }

    fn user(out: &mut Json, text: &str) {
        out.raw(r#"{"role":"user","content":"#).value(text).raw("},");
    }

    fn assistant(out: &mut Json, reply: &Reply, echo: bool, options: Options) {
        let (text, has_calls) = (reply.text(), reply.calls().next().is_some());
        out.raw(r#"{"role":"assistant","content":"#).value(&Some(&text).filter(|text| !has_calls || !text.is_empty()));
        let reasoning =
            reply.parts.iter().find_map(|part| if let Part::Opaque(fields) = part { Some(fields) } else { None });
        match reasoning.filter(|_| echo) {
            None if options.stand_in == Some(StandIn::EmptyReasoning) => out.raw(r#","reasoning_content":"""#),
            reasoning => out.echo(reasoning),
        };
        let is_signed = echo && reply.calls().any(|call| call.echo.is_some());
        if has_calls {
            out.raw(r#","tool_calls":["#);
            for call in reply.calls() {
                out.raw(r#"{"id":"#)
                    .value(&call.id)
                    .raw(r#","type":"function","function":{"name":"#)
                    .value(sendable_name(call));
                out.raw(r#","arguments":"#).value(sendable_arguments(call)).raw("}");
                if !is_signed && options.stand_in == Some(StandIn::Signature) {
                    out.raw(r#","extra_content":{"google":{"thought_signature":"skip_thought_signature_validator"}}"#);
                }
                out.echo(call.echo.as_ref().filter(|_| echo)).raw("},");
            }
            out.end_list("]");
        }
        out.raw("},");
    }

    fn results<'a>(out: &mut Json, results: impl Iterator<Item = (&'a ToolCall, &'a ToolResult)>) {
        for (call, result) in results {
            out.raw(r#"{"role":"tool","tool_call_id":"#).value(&call.id).raw(r#","content":"#).value(result).raw("},");
        }
    }

    fn turn_fields(out: &mut Json, request: &Request<'_>, options: Options) {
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
    model: Option<String>,
}

impl Reader for ChatReader {
    fn whole(body: &str) -> Result<Reply, ModelError> {
        let mut reader = Self::default();
        if !reader.take(parse(body)?, false, &|_| ())? {
            return Err(unexpected("it has no message", body));
        }
        reader.finish()
    }

    fn event(&mut self, data: &str, on_text: &dyn Fn(&str)) -> Result<ControlFlow<()>, ModelError> {
        if data.trim() == "[DONE]" {
            let is_cut = self.stop.is_none() && self.calls.is_open();
            return if is_cut {
                Err(ModelError::broken("the stream ended within a call"))
            } else {
                Ok(ControlFlow::Break(()))
            };
        }
        self.take(parse(data)?, true, on_text).map(|_| ControlFlow::Continue(()))
    }

    fn is_complete(&self) -> bool {
        self.stop.is_some()
    }

    fn finish(self) -> Result<Reply, ModelError> {
        let reasoning = present([
            ("reasoning_content", self.reasoning.map(Value::from)),
            ("reasoning_details", (!self.reasoning_details.is_empty()).then(|| self.reasoning_details.into())),
        ]);
        let reasoning = (!reasoning.is_empty()).then(|| Part::Opaque(Echo::new(reasoning)));
        let text = (!self.text.is_empty()).then(|| Part::text(self.text));
        let parts = reasoning.into_iter().chain(text).chain(self.calls.finish().map(Part::Call)).collect();
        let stop = if self.refused { Stop::Refusal } else { self.stop.unwrap_or_default() };
        Ok(Reply { parts, stop, usage: self.usage, model: self.model })
    }
}

impl ChatReader {
    /// Returns whether there was a message.
    fn take(&mut self, completion: Completion<'_>, streamed: bool, on_text: &dyn Fn(&str)) -> Result<bool, ModelError> {
        completion.error.no_error()?;
        // Some servers repeat a running total in every chunk.
        self.usage = openai_usage(completion.usage).or(self.usage);
        if self.model.is_none() {
            self.model = completion.model.text().filter(|model| !model.is_empty()).map(String::from);
        }
        let Some(choice) = completion.choices.into_iter().flatten().next() else { return Ok(false) };
        choice.error.no_error()?;
        self.stop = match choice.finish_reason.text().map(|reason| reason.to_ascii_lowercase()).as_deref() {
            None | Some("" | "null") => self.stop.take(),
            Some("stop" | "tool_calls" | "function_call" | "end_turn" | "tool_use" | "eos") => {
                self.stop.take().or(Some(Stop::End))
            }
            Some("length" | "max_tokens") => Some(Stop::Length),
            Some("content_filter") => Some(Stop::Refusal),
            Some("model_length") => Some(Stop::ContextFull),
            Some(reason @ ("error" | "insufficient_system_resource" | "aborted")) => {
                return Err(ModelError::broken(format!("the reply broke off: {reason}")));
            }
            Some(other) => Some(Stop::Other(other.to_owned())),
        };
        let Some(delta) = choice.delta.filter(|_| streamed).or(choice.message) else { return Ok(false) };
        self.take_delta(delta, streamed, on_text);
        Ok(true)
    }

    fn take_delta(&mut self, delta: Delta<'_>, streamed: bool, on_text: &dyn Fn(&str)) {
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
        for detail in delta.reasoning_details.parse::<Vec<Value>>().unwrap_or_default() {
            if !(streamed && self.reasoning_details.last_mut().is_some_and(|last| join_detail(last, &detail))) {
                self.reasoning_details.push(detail);
            }
        }
        let legacy = delta.function_call.parse().filter(|_| delta.tool_calls.is_none()).map(CallPiece::legacy);
        for piece in delta.tool_calls.into_iter().flatten().chain(legacy) {
            self.calls.take(&piece, streamed);
        }
    }
}

/// OpenRouter streams one reasoning block in pieces, and its signature covers the whole text.
fn join_detail(block: &mut Value, piece: &Value) -> bool {
    let continues = block["type"] == piece["type"] && block["index"] == piece["index"] && piece.get("data").is_none();
    let (true, Some(block), Some(piece)) = (continues, block.as_object_mut(), piece.as_object()) else { return false };
    for (key, value) in piece.iter().filter(|(_, value)| !value.is_null() && *value != "") {
        match (block.get_mut(key), value) {
            (Some(Value::String(text)), Value::String(more)) if key == "text" || key == "summary" => {
                text.push_str(more)
            }
            _ => drop(block.insert(key.clone(), value.clone())),
        }
    }
    true
}
