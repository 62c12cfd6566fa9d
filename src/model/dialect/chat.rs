//! OpenAI Chat Completions.

use std::collections::HashMap;
use std::ops::ControlFlow;

use serde_json::{Map, Value, json};

use super::chat_calls::{CallPiece, Calls};
use super::chat_completion::{Completion, Delta};
use super::chat_reasoning::{Reasoning, THINKING_CHUNK};
use super::in_place::Place;
use super::json::{Field, parse_with, sendable_arguments, sendable_name, unexpected};
use super::{
    Dialect, DialectOptions, Files, Json, Reader, ReportedUsage, declare_tools, present_fields, write_cache_options,
    write_moving_cache_mark,
};
use crate::media::Contents;
use crate::model::{
    CacheMarks, Declarations, ModelError, ModelErrorKind, ReasoningPlaceholder, Request, RequestPrefix, ToolChoice,
};
use crate::transcript::{Billing, Part, Reply, Stop, ToolCall, ToolResult};
use crate::usage::Usage;

pub(in crate::model) struct Chat;

impl Dialect for Chat {
    const PATH: &'static str = "/chat/completions";
    type Reader = ChatReader;

    fn fields(prefix: &RequestPrefix, declared: &Declarations, options: &DialectOptions) -> Map<String, Value> {
        let tools = declare_tools(declared, |tool| {
            let function = json!({"name": tool.name, "description": tool.description, "parameters": tool.input_schema});
            json!({"type": "function", "function": function})
        });
        let format = declared.format.as_ref().map(|format| {
            let schema = json!({"name": "answer", "schema": format.schema, "strict": format.is_strict});
            json!({"type": "json_schema", "json_schema": schema})
        });
        let asks_for_usage = options.stream && options.supports.stream_usage;
        present_fields([
            ("model", Some(prefix.model_id.as_str().into())),
            ("stream", options.stream.then_some(true.into())),
            ("stream_options", asks_for_usage.then(|| json!({"include_usage": true}))),
            ("temperature", prefix.options.temperature.map(Value::from)),
            ("reasoning_effort", prefix.options.reasoning_effort.as_deref().map(Value::from)),
            ("response_format", format),
            ("tools", tools),
        ])
    }

    fn open_messages(out: &mut Json, prefix: &RequestPrefix, options: &DialectOptions) {
        out.raw(r#""messages":["#);
        let Some(system) = &prefix.system else { return };
        out.raw(r#"{"role":"system","content":"#);
        if options.marks_with(CacheMarks::CacheControl) {
            out.value(&json!([{"type": "text", "text": system, "cache_control": prefix.options.cache_mark()}]));
        } else if options.marks_with(CacheMarks::Breakpoint) {
            out.value(&json!([{"type": "text", "text": system, "prompt_cache_breakpoint": {"mode": "explicit"}}]));
        } else {
            out.value(system);
        }
        out.raw("},");
    }

    fn user(out: &mut Json, text: &str) {
        out.raw(r#"{"role":"user","content":"#).value(text).raw("},");
    }

    fn assistant(out: &mut Json, reply: &Reply, with_echoes: bool, options: &DialectOptions) {
        let text = reply.text();
        let has_calls = reply.calls().next().is_some();
        let own_reasoning = |is_chunk: bool| {
            if !with_echoes {
                return None;
            }
            reply.parts.iter().find_map(|part| match part {
                Part::Opaque(echo) if echo.as_json().starts_with(THINKING_CHUNK) == is_chunk => Some(echo),
                _ => None,
            })
        };
        out.raw(r#"{"role":"assistant","content":"#);
        if let Some(chunk) = own_reasoning(true) {
            out.raw("[").raw(chunk.as_json());
            if !text.is_empty() {
                out.raw(r#",{"type":"text","text":"#).value(&text).raw("}");
            }
            out.raw("]");
        } else if has_calls && text.is_empty() {
            out.raw("null");
        } else {
            out.value(&text);
        }
        if let Some(fields) = own_reasoning(false) {
            out.echo(Some(fields));
        } else if options.supports.reasoning_placeholder == ReasoningPlaceholder::EmptyReasoning {
            out.raw(r#","reasoning_content":"""#);
        }
        if has_calls {
            write_calls(out, reply, with_echoes, options);
        }
        out.raw("},");
    }

    fn results<'a>(
        out: &mut Json,
        results: impl Iterator<Item = (&'a ToolCall, &'a ToolResult)>,
        contents: &Contents,
        options: &DialectOptions,
    ) {
        let mut attachments = Vec::new();
        for (call, result) in results {
            attachments.extend_from_slice(result.attachments());
            out.raw(r#"{"role":"tool","tool_call_id":"#).value(&call.id).raw(r#","content":"#);
            out.json_as_string(result.as_str()).raw("},");
        }
        // A tool's message holds only text.
        if !attachments.is_empty() {
            let files = Files { attachments: &attachments, contents };
            let text = "These came with the results above, in their order.";
            out.raw(r#"{"role":"user","content":"#).parts(options, files, text).raw("},");
        }
    }

    fn turn_fields(out: &mut Json, request: &Request<'_>, tool_choice: &ToolChoice, options: &DialectOptions) {
        let limit =
            if options.supports.max_completion_tokens { r#","max_completion_tokens":"# } else { r#","max_tokens":"# };
        out.raw(limit).value(&request.max_output_tokens);
        write_moving_cache_mark(out, request, options);
        write_cache_options(out, request, options);
        match tool_choice {
            ToolChoice::Auto => out,
            ToolChoice::None => out.raw(r#","tool_choice":"none""#),
            ToolChoice::Required => out.raw(r#","tool_choice":"required""#),
            ToolChoice::Tool(name) => {
                out.raw(r#","tool_choice":{"type":"function","function":{"name":"#).value(name).raw("}}")
            }
        };
    }
}

fn write_calls(out: &mut Json, reply: &Reply, with_echoes: bool, options: &DialectOptions) {
    let is_signed = with_echoes && reply.calls().any(|call| call.echo.is_some());
    out.raw(r#","tool_calls":["#);
    for call in reply.calls() {
        out.raw(r#"{"id":"#).value(&call.id);
        out.raw(r#","type":"function","function":{"name":"#).value(sendable_name(call));
        out.raw(r#","arguments":"#).value(sendable_arguments(call)).raw("}");
        if !is_signed && options.supports.reasoning_placeholder == ReasoningPlaceholder::Signature {
            out.raw(r#","extra_content":{"google":{"thought_signature":"skip_thought_signature_validator"}}"#);
        }
        if with_echoes {
            out.echo(call.echo.as_ref());
        }
        out.raw("},");
    }
    out.end_list("]");
}

/// What most events touch comes first.
#[derive(Default)]
#[repr(C)]
pub(in crate::model) struct ChatReader {
    text: String,
    model: Option<String>,
    refused: bool,
    calls: Calls,
    had_malformed_call: bool,
    reasoning: Reasoning,
    stop: Option<Stop>,
    usage: Option<Usage>,
    counted_tokens: bool,
    billing: Billing,
}

impl Reader for ChatReader {
    fn whole(body: &str) -> Result<Reply, ModelError> {
        let mut reader = Self::default();
        let has_message =
            reader.read_completion(body, false, &|_| ()).map_err(|error| error.after_output(reader.has_output()))?;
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
        self.read_completion(data, true, on_text)?;
        Ok(ControlFlow::Continue(()))
    }

    fn has_output(&self) -> bool {
        self.counted_tokens || !self.text.is_empty() || !self.calls.is_empty() || !self.reasoning.is_empty()
    }

    fn is_complete(&self) -> bool {
        self.stop.is_some()
    }

    fn finish(self) -> Result<Reply, ModelError> {
        let mut parts = self.reasoning.into_parts();
        if !self.text.is_empty() {
            parts.push(Part::text(self.text));
        }
        let lost_its_call = self.had_malformed_call && self.calls.is_empty();
        parts.extend(self.calls.finish().map(Part::Call));
        if lost_its_call {
            // The loop answers this as it does any bad call, and so the model learns of it and tries again.
            parts.push(Part::Call(ToolCall::new("", "malformed_call", "{}")));
        }
        let stop = if self.refused { Stop::Refusal } else { self.stop.unwrap_or_default() };
        Ok(Reply { parts, stop, usage: self.usage, model: self.model, billing: self.billing.if_unusual() })
    }
}

impl ChatReader {
    /// Returns whether there was a message.
    fn read_completion(&mut self, json: &str, streamed: bool, on_text: &dyn Fn(&str)) -> Result<bool, ModelError> {
        let mut completion: Option<Completion<'_>> = None;
        parse_with(json, Place(&mut completion))?;
        let Some(completion) = &completion else { return Ok(false) };
        if let Some(groq) = completion.x_groq.parse::<HashMap<&str, Field<'_>>>() {
            self.read_usage(groq.get("usage").copied().unwrap_or_default());
        }
        self.read_usage(completion.usage);
        // Every chunk names the tier.
        if let Some(tier) = completion.service_tier.text()
            && self.billing.tier.as_deref() != Some(&*tier)
        {
            self.billing.tier = Some(tier.into_owned());
        }
        if self.model.is_none() {
            self.model = completion.model.text().filter(|model| !model.is_empty()).map(String::from);
        }
        let Some(choice) = &completion.choice else {
            return completion.error.check_error().map(|()| false);
        };
        let delta = choice.delta.as_ref().filter(|_| streamed).or(choice.message.as_ref());
        if let Some(delta) = delta {
            self.read_delta(delta, streamed, on_text);
        }
        // Errors come last, since the output beside one decides what it costs.
        completion.error.check_error()?;
        choice.error.check_error()?;
        self.read_finish_reason(choice.finish_reason)?;
        Ok(delta.is_some())
    }

    /// Some servers repeat a running total in every chunk, so the latest holds.
    fn read_usage(&mut self, usage: Field<'_>) {
        if usage.json().is_none() {
            return;
        }
        let usage = ReportedUsage::of(usage);
        self.usage = usage.openai_tokens().or(self.usage);
        self.billing.reported_usd = usage.cost().or(self.billing.reported_usd);
        self.counted_tokens |= usage.counts_tokens();
    }

    fn read_finish_reason(&mut self, reason: Field<'_>) -> Result<(), ModelError> {
        let Some(reason) = reason.text() else { return Ok(()) };
        self.stop = match reason.to_ascii_lowercase().as_str() {
            "" | "null" => self.stop.take(),
            "stop" | "tool_calls" | "function_call" | "end_turn" | "tool_use" | "eos" => {
                self.stop.take().or(Some(Stop::End))
            }
            "length" | "max_tokens" => Some(Stop::Length),
            "content_filter" => Some(Stop::Refusal),
            "model_length" => Some(Stop::ContextFull),
            reason @ "insufficient_system_resource" => {
                return Err(ModelError::new(ModelErrorKind::Overloaded, format!("the reply broke off: {reason}"))
                    .maybe_billed());
            }
            reason @ ("error" | "aborted") => {
                return Err(ModelError::broken(format!("the reply broke off: {reason}")));
            }
            // Gemini says only this of a call that it could not read.
            reason if reason.contains("malformed_function_call") => {
                self.had_malformed_call = true;
                Some(Stop::End)
            }
            other => Some(Stop::Other(other.to_owned())),
        };
        Ok(())
    }

    fn read_delta(&mut self, delta: &Delta<'_>, streamed: bool, on_text: &dyn Fn(&str)) {
        let mut add_text = |more: &str| {
            self.text.push_str(more);
            on_text(more);
        };
        match delta.content.text() {
            Some(text) => add_text(&text),
            None => {
                for chunk in delta.content.parse::<Vec<Value>>().unwrap_or_default() {
                    match chunk["type"].as_str() {
                        Some("text") => add_text(chunk["text"].as_str().unwrap_or_default()),
                        Some("thinking") => self.reasoning.add_chunk(&chunk),
                        _ => {}
                    }
                }
            }
        }
        if let Some(refusal) = delta.refusal.text().filter(|refusal| !refusal.is_empty()) {
            self.refused = true;
            add_text(&refusal);
        }
        self.reasoning.add_text("reasoning_content", delta.reasoning_content);
        self.reasoning.add_text("reasoning", delta.reasoning);
        self.reasoning.add_details(delta.reasoning_details, streamed);
        if let Some(pieces) = &delta.tool_calls {
            for piece in pieces {
                self.calls.add(piece, streamed);
            }
        } else if let Some(function) = delta.function_call.parse() {
            self.calls.add(&CallPiece::legacy(function), streamed);
        }
    }
}
