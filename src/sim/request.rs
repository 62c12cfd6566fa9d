//! A request, borrowed from its body. The history is only skimmed, since it is most of the bytes.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::{BYTES_PER_TOKEN, TOKENS_PER_FILE};

/// How a system message asks for JSON where a provider has no field for it. The schema is the next line.
const SCHEMA_REQUEST: &str = "Answer with one JSON value, and nothing else, that follows this JSON Schema:";

#[derive(Deserialize)]
pub(super) struct Request<'a> {
    #[serde(borrow)]
    pub(super) model: Cow<'a, str>,
    pub(super) service_tier: Option<String>,
    #[serde(borrow)]
    pub(super) messages: Vec<Message<'a>>,
    #[serde(borrow)]
    tools: Option<Vec<FunctionEntry<'a>>>,
    #[serde(borrow)]
    tool_choice: Option<&'a RawValue>,
    #[serde(borrow)]
    response_format: Option<&'a RawValue>,
    max_tokens: Option<u64>,
    max_completion_tokens: Option<u64>,
    stream: Option<bool>,
    stream_options: Option<StreamOptions>,
}

#[derive(Deserialize)]
struct StreamOptions {
    include_usage: Option<bool>,
}

#[derive(Deserialize)]
pub(super) struct Message<'a> {
    pub(super) role: Role,
    #[serde(borrow)]
    content: Option<&'a RawValue>,
    #[serde(borrow)]
    tool_calls: Option<&'a RawValue>,
}

/// One without text is a file.
#[derive(Deserialize)]
struct ContentPart<'a> {
    #[serde(borrow)]
    text: Option<&'a RawValue>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Role {
    #[serde(alias = "developer")]
    System,
    User,
    Assistant,
    Tool,
}

/// A tool or a call of one: both keep their name under `function`.
#[derive(Deserialize)]
pub(super) struct FunctionEntry<'a> {
    #[serde(borrow)]
    pub(super) function: Function<'a>,
}

#[derive(Deserialize)]
pub(super) struct Function<'a> {
    #[serde(borrow)]
    pub(super) name: Cow<'a, str>,
    #[serde(borrow)]
    description: Option<&'a RawValue>,
    #[serde(borrow)]
    parameters: Option<&'a RawValue>,
}

impl<'a> Request<'a> {
    /// The tools that may be called now.
    pub(super) fn callable(&self) -> &[FunctionEntry<'a>] {
        if raw(self.tool_choice) == r#""none""# { &[] } else { self.tools.as_deref().unwrap_or_default() }
    }

    pub(super) fn output_limit(&self) -> Option<u64> {
        self.max_completion_tokens.or(self.max_tokens)
    }

    pub(super) fn streams(&self) -> bool {
        self.stream == Some(true)
    }

    pub(super) fn streams_usage(&self) -> bool {
        self.stream_options.as_ref().is_some_and(|options| options.include_usage == Some(true))
    }

    pub(super) fn input_tokens(&self) -> u64 {
        let messages = self.messages.iter().map(|message| message.billed_bytes() + raw(message.tool_calls).len());
        let tools = self.tools.iter().flatten().map(|FunctionEntry { function }| {
            function.name.len() + raw(function.description).len() + raw(function.parameters).len()
        });
        (messages.chain(tools).sum::<usize>() + raw(self.response_format).len()).div_ceil(BYTES_PER_TOKEN) as u64
    }

    /// The schema that the answer must follow, if it must be JSON.
    pub(super) fn output_schema(&self) -> Option<Value> {
        // That is the agent's own schema. The one in `response_format` may be rewritten for a provider.
        if let Some(schema) = self.schema_in_system_message() {
            return Some(schema);
        }
        let mut format = parse(self.response_format);
        if let Some(schema) = format.pointer_mut("/json_schema/schema") {
            return Some(schema.take());
        }
        if format["type"] == "json_object" {
            return Some(json!({"type": "object"}));
        }
        None
    }

    fn schema_in_system_message(&self) -> Option<Value> {
        let system = self.messages.iter().take_while(|message| message.role == Role::System).last();
        let text = system.filter(|system| system.raw_content().contains(SCHEMA_REQUEST))?.text();
        serde_json::from_str(text.rsplit_once(SCHEMA_REQUEST)?.1).ok()
    }
}

impl<'a> Message<'a> {
    pub(super) fn raw_content(&self) -> &'a str {
        raw(self.content)
    }

    /// The bytes of its content, with a fixed number for each file.
    fn billed_bytes(&self) -> usize {
        let content = self.raw_content();
        if !content.starts_with('[') {
            return content.len();
        }
        let parts: Vec<ContentPart<'_>> = serde_json::from_str(content).unwrap_or_default();
        parts
            .iter()
            .map(|part| part.text.map_or(TOKENS_PER_FILE as usize * BYTES_PER_TOKEN, |text| text.get().len()))
            .sum()
    }

    pub(super) fn text(&self) -> String {
        match parse(self.content) {
            Value::String(text) => text,
            Value::Array(parts) => parts.iter().filter_map(|part| part["text"].as_str()).collect(),
            _ => String::new(),
        }
    }

    pub(super) fn calls(&self) -> Vec<FunctionEntry<'a>> {
        self.tool_calls.and_then(|calls| serde_json::from_str(calls.get()).ok()).unwrap_or_default()
    }
}

impl Function<'_> {
    pub(super) fn schema(&self) -> Value {
        let mut schema = match parse(self.parameters) {
            Value::Object(schema) => schema,
            _ => Default::default(),
        };
        schema.entry("type").or_insert("object".into());
        schema.into()
    }
}

fn raw(json: Option<&RawValue>) -> &str {
    json.map_or("", RawValue::get)
}

fn parse(json: Option<&RawValue>) -> Value {
    json.and_then(|json| serde_json::from_str(json.get()).ok()).unwrap_or_default()
}
