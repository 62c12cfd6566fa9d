//! OpenAI Responses, with nothing stored at the provider.

use std::ops::ControlFlow;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::json::{Field, echo_of, parse, sendable_arguments, sendable_name, unexpected};
use super::{
    Dialect, DialectOptions, Json, Reader, ReportedUsage, declare_tools, present_fields, write_cache_options,
    write_result,
};
use crate::media::Contents;
use crate::model::{CacheMarks, Declarations, ModelError, Request, RequestPrefix, ToolChoice, classify};
use crate::transcript::{Billing, Echo, Part, Reply, Stop, ToolCall, ToolResult};

pub(in crate::model) struct Responses;

impl Dialect for Responses {
    const PATH: &'static str = "/responses";
    type Reader = ResponseReader;

    fn fields(prefix: &RequestPrefix, declared: &Declarations, options: &DialectOptions) -> Map<String, Value> {
        let tools = declare_tools(declared, |tool| {
            json!({
                "type": "function",
                "name": tool.name,
                "description": tool.description,
                "parameters": tool.input_schema,
                // The default would make every optional parameter required.
                "strict": false,
            })
        });
        let format = declared.format.as_ref().map(|format| {
            json!({"format": {"type": "json_schema", "name": "answer", "schema": format.schema, "strict": format.is_strict}})
        });
        // `instructions` cannot hold a breakpoint, so the system prompt then goes in a message.
        let instructions = if options.marks_with(CacheMarks::Breakpoint) { None } else { prefix.system.as_deref() };
        present_fields([
            ("model", Some(prefix.model_id.as_str().into())),
            ("store", Some(false.into())),
            ("stream", options.stream.then_some(true.into())),
            ("temperature", prefix.options.temperature.map(Value::from)),
            ("reasoning", prefix.options.reasoning_effort.as_ref().map(|effort| json!({"effort": effort}))),
            ("text", format),
            ("tools", tools),
            ("instructions", instructions.map(Value::from)),
        ])
    }

    fn open_messages(out: &mut Json, prefix: &RequestPrefix, options: &DialectOptions) {
        out.raw(r#""input":["#);
        if options.marks_with(CacheMarks::Breakpoint)
            && let Some(system) = &prefix.system
        {
            out.raw(r#"{"role":"developer","content":[{"type":"input_text","text":"#).value(system);
            out.raw(r#","prompt_cache_breakpoint":{"mode":"explicit"}}]},"#);
        }
    }

    fn user(out: &mut Json, text: &str) {
        out.raw(r#"{"role":"user","content":"#).value(text).raw("},");
    }

    fn assistant(out: &mut Json, reply: &Reply, with_echoes: bool, _: &DialectOptions) {
        for part in &reply.parts {
            match part {
                Part::Text { text, echo } => {
                    out.raw(r#"{"type":"message","role":"assistant","content":["#);
                    out.raw(r#"{"type":"output_text","annotations":[],"text":"#).value(text).raw("}]");
                    if with_echoes {
                        out.echo(echo.as_ref());
                    }
                    out.raw("},");
                }
                Part::Call(call) => {
                    out.raw(r#"{"type":"function_call","call_id":"#).value(&call.id);
                    out.raw(r#","name":"#).value(sendable_name(call));
                    out.raw(r#","arguments":"#).value(sendable_arguments(call));
                    if with_echoes {
                        out.echo(call.echo.as_ref());
                    }
                    out.raw("},");
                }
                Part::Opaque(item) if with_echoes => {
                    out.raw(item.as_json()).raw(",");
                }
                Part::Opaque(_) => {}
            }
        }
    }

    fn results<'a>(
        out: &mut Json,
        results: impl Iterator<Item = (&'a ToolCall, &'a ToolResult)>,
        contents: &Contents,
        options: &DialectOptions,
    ) {
        for (call, result) in results {
            out.raw(r#"{"type":"function_call_output","call_id":"#).value(&call.id);
            write_result(out.raw(r#","output":"#), options, result, contents);
            out.raw("},");
        }
    }

    fn turn_fields(out: &mut Json, request: &Request<'_>, tool_choice: &ToolChoice, options: &DialectOptions) {
        out.raw(r#","max_output_tokens":"#).value(&request.max_output_tokens);
        write_cache_options(out, request, options);
        match tool_choice {
            ToolChoice::Auto => out,
            ToolChoice::None => out.raw(r#","tool_choice":"none""#),
            ToolChoice::Required => out.raw(r#","tool_choice":"required""#),
            ToolChoice::Tool(name) => out.raw(r#","tool_choice":{"type":"function","name":"#).value(name).raw("}"),
        };
    }
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Event<'a> {
    r#type: Field<'a>,
    delta: Field<'a>,
    item: Field<'a>,
    response: Field<'a>,
    error: Field<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Response<'a> {
    status: Field<'a>,
    incomplete_details: Field<'a>,
    error: Field<'a>,
    model: Field<'a>,
    output: Option<Vec<Field<'a>>>,
    usage: Field<'a>,
    service_tier: Field<'a>,
}

impl Response<'_> {
    fn check_error(&self) -> Result<(), ModelError> {
        self.error.check_error().map_err(|error| {
            let has_items = self.output.as_ref().is_some_and(|items| !items.is_empty());
            error.after_output(has_items || ReportedUsage::of(self.usage).counts_tokens())
        })
    }
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Item<'a> {
    r#type: Field<'a>,
    id: Field<'a>,
    status: Field<'a>,
    phase: Field<'a>,
    content: Field<'a>,
    call_id: Field<'a>,
    name: Field<'a>,
    arguments: Field<'a>,
    encrypted_content: Field<'a>,
}

impl Item<'_> {
    fn is_commentary(&self) -> bool {
        self.phase.text().is_some_and(|phase| phase == "commentary")
    }
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Content<'a> {
    text: Field<'a>,
    refusal: Field<'a>,
}

#[derive(Default)]
pub(in crate::model) struct ResponseReader {
    reply: Reply,
    items: usize,
    has_output: bool,
    /// Whether the item that is being streamed is commentary.
    is_in_commentary: bool,
    /// The positions of the commentary among the reply's parts.
    commentary: Vec<usize>,
    /// Some reasoning came without its content. Later items then lose their ids, since an item that is sent back
    /// with its id must follow its reasoning.
    lost_reasoning: bool,
}

impl Reader for ResponseReader {
    fn whole(body: &str) -> Result<Reply, ModelError> {
        let response: Response<'_> = parse(body)?;
        response.check_error()?;
        if response.output.is_none() && response.status.text().is_none() {
            return Err(unexpected("it has no output", body));
        }
        let mut reader = Self::default();
        reader.read_response(response, None)?;
        reader.finish()
    }

    fn event(&mut self, data: &str, on_text: &dyn Fn(&str)) -> Result<ControlFlow<()>, ModelError> {
        let event: Event<'_> = parse(data)?;
        event.error.check_error()?;
        let kind = event.r#type.text().unwrap_or_default();
        self.has_output |= event.item.json().is_some() || event.delta.json().is_some();
        match kind.trim_start_matches("response.") {
            "output_item.added" => {
                self.is_in_commentary = event.item.parse::<Item<'_>>().is_some_and(|item| item.is_commentary());
            }
            "output_text.delta" if !self.is_in_commentary => on_text(&event.delta.text().unwrap_or_default()),
            // Only here is the encrypted reasoning whole.
            "output_item.done" => self.read_item(event.item),
            status @ ("completed" | "incomplete" | "failed") => {
                self.read_response(event.response.parse().unwrap_or_default(), Some(status))?;
                return Ok(ControlFlow::Break(()));
            }
            "error" => return Err(classify::from_body(&parse(data)?)),
            _ => {}
        }
        Ok(ControlFlow::Continue(()))
    }

    fn has_output(&self) -> bool {
        self.has_output
    }

    fn is_complete(&self) -> bool {
        false
    }

    fn finish(mut self) -> Result<Reply, ModelError> {
        // Beside calls, text is no answer anyway.
        if self.reply.stop == Stop::End && self.reply.calls().next().is_none() {
            for position in self.commentary {
                make_opaque(&mut self.reply.parts[position]);
            }
        }
        Ok(self.reply)
    }
}

/// Turns text into an item that goes back to the model, but is no part of the answer.
fn make_opaque(part: &mut Part) {
    let Part::Text { text, echo } = part else { return };
    let mut item: Map<String, Value> =
        echo.as_ref().and_then(|echo| serde_json::from_str(echo.as_json()).ok()).unwrap_or_default();
    item.insert("type".to_owned(), "message".into());
    item.insert("role".to_owned(), "assistant".into());
    item.insert("content".to_owned(), json!([{"type": "output_text", "annotations": [], "text": text}]));
    *part = Part::Opaque(Echo::new(item));
}

impl ResponseReader {
    fn read_item(&mut self, raw: Field<'_>) {
        let Some(item) = raw.parse::<Item<'_>>() else { return };
        self.items += 1;
        let id = if self.lost_reasoning { Field::default() } else { item.id };
        let part = match item.r#type.text().as_deref() {
            Some("message") => {
                let mut text = item.content.text().unwrap_or_default().into_owned();
                for content in item.content.parse::<Vec<Content<'_>>>().unwrap_or_default() {
                    if content.refusal.text().is_some() {
                        self.reply.stop = Stop::Refusal;
                    }
                    text.push_str(&content.text.text().or(content.refusal.text()).unwrap_or_default());
                }
                if item.is_commentary() {
                    self.commentary.push(self.reply.parts.len());
                }
                Part::Text { text, echo: echo_of([("id", id), ("status", item.status), ("phase", item.phase)]) }
            }
            Some("function_call") => {
                if item.status.text().as_deref() == Some("incomplete") {
                    self.reply.stop = Stop::Length;
                }
                let call =
                    ToolCall::new(item.call_id.text_or_json(), item.name.text_or_json(), item.arguments.text_or_json());
                Part::Call(ToolCall { echo: echo_of([("id", id)]), ..call })
            }
            Some("reasoning")
                if item.encrypted_content.text().is_none() && item.content.json().is_none_or(|json| json == "[]") =>
            {
                self.lost_reasoning = true;
                return;
            }
            _ => Part::Opaque(Echo::new(raw.parse().unwrap_or_default())),
        };
        self.reply.parts.push(part);
    }

    fn read_response(&mut self, response: Response<'_>, event_status: Option<&str>) -> Result<(), ModelError> {
        response.check_error()?;
        let output = response.output.unwrap_or_default();
        if output.len() > self.items {
            // The events did not deliver every item, so all are read from the response.
            *self = Self { has_output: true, ..Self::default() };
            for item in output {
                self.read_item(item);
            }
        }
        let details = response.incomplete_details.parse::<Value>().unwrap_or_default();
        match (response.status.text().as_deref().or(event_status), details["reason"].as_str()) {
            (_, Some("max_output_tokens")) => self.reply.stop = Stop::Length,
            (_, Some("content_filter")) => self.reply.stop = Stop::Refusal,
            (None | Some("completed"), _) => {}
            (Some(status @ ("failed" | "queued" | "in_progress")), _) => {
                return Err(ModelError::broken(format!("the response ended as {status}")));
            }
            (Some(status), reason) => self.reply.stop = Stop::Other(reason.unwrap_or(status).to_owned()),
        }
        let usage = ReportedUsage::of(response.usage);
        self.reply.usage = usage.openai_tokens();
        let tier = response.service_tier.text().map(String::from);
        let long_cache_write_tokens = usage.long_cache_write_tokens();
        self.reply.billing =
            Billing { reported_usd: usage.cost(), tier, long_cache_write_tokens, ..Billing::default() }.if_unusual();
        self.reply.model = response.model.text().map(String::from);
        Ok(())
    }
}
