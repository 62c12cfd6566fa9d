//! Messages, replies and calls.

use std::borrow::Cow;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Billing, ToolResult, UserInput};
use crate::media::{Attachment, MediaCount};
use crate::usage::Usage;

/// An upper bound on the tokens that a provider adds around one message or call.
const FRAMING_TOKENS: u64 = 16;

/// One entry of a conversation. Cloning it copies no text.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Message {
    /// What the user said, or the runtime on the user's side.
    User(UserInput),
    /// What a model said.
    #[non_exhaustive]
    Assistant {
        /// The reply.
        reply: Arc<Reply>,
        /// The model, as `provider/id`, to which the reply's [`Echo`]es go back. No other model
        /// sees them, and none does once the history before them has changed.
        echo_to: Option<Arc<str>>,
    },
    /// One result for each call of the message before, in the same order.
    Results(Vec<ToolResult>),
}

impl Message {
    /// The user's attachments, or those of the results.
    pub fn attachments(&self) -> impl Iterator<Item = &Attachment> {
        let (own, results): (&[Attachment], &[ToolResult]) = match self {
            Self::User(input) => (input.attachments(), &[]),
            Self::Results(results) => (&[], results),
            Self::Assistant { .. } => (&[], &[]),
        };
        own.iter().chain(results.iter().flat_map(ToolResult::attachments))
    }

    pub(crate) fn media(&self) -> MediaCount {
        MediaCount::of(self.attachments())
    }

    /// A true upper bound on the tokens that the message's text adds to a request: one for each byte.
    pub(crate) fn token_bound(&self) -> u64 {
        let framed = |bytes: usize| bytes as u64 + FRAMING_TOKENS;
        match self {
            Self::User(input) => framed(input.len()) + FRAMING_TOKENS * input.attachments().len() as u64,
            Self::Results(results) => {
                // In Chat Completions, a result's attachments follow in a message of their own.
                let framing = |result: &ToolResult| 8 * FRAMING_TOKENS * result.attachments().len() as u64;
                results.iter().map(|result| framed(result.as_str().len()) + framing(result)).sum()
            }
            Self::Assistant { reply, .. } => {
                let visible: u64 = reply.parts.iter().map(|part| framed(part.bytes())).sum();
                // Encrypted reasoning can stand for more tokens than it has bytes.
                let has_reasoning = reply.parts.iter().any(|part| matches!(part, Part::Opaque(_)));
                let hidden = match reply.usage {
                    Some(usage) if has_reasoning => usage.output_tokens,
                    _ => 0,
                };
                visible.max(hidden)
            }
        }
    }
}

/// A model's reply.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Reply {
    /// Text, calls and reasoning, in the model's order.
    pub parts: Vec<Part>,
    /// Why the model stopped.
    #[serde(default, skip_serializing_if = "Stop::is_end")]
    pub stop: Stop,
    /// The provider's count. Without one, the request's reservation stands in for its bill.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
    /// The model that the provider says answered.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) billing: Option<Box<Billing>>,
}

impl Reply {
    /// A reply that answers with `text`.
    pub fn answer(text: impl Into<String>) -> Self {
        Self { parts: vec![Part::text(text)], ..Self::default() }
    }

    /// A reply that calls one tool.
    pub fn call(tool: impl Into<String>, arguments: Value) -> Self {
        Self::default().and_call(tool, arguments)
    }

    /// Adds a call, to run in parallel with the others. The runtime gives it an id.
    #[must_use]
    pub fn and_call(mut self, tool: impl Into<String>, arguments: Value) -> Self {
        self.parts.push(Part::Call(ToolCall::new("", tool, arguments.to_string())));
        self
    }

    /// Sets the provider's count.
    #[must_use]
    pub fn with_usage(mut self, usage: Usage) -> Self {
        self.usage = Some(usage);
        self
    }

    /// Sets why the model stopped.
    #[must_use]
    pub fn with_stop(mut self, stop: Stop) -> Self {
        self.stop = stop;
        self
    }

    /// All text of the reply.
    pub fn text(&self) -> Cow<'_, str> {
        let mut texts = self.parts.iter().filter_map(|part| match part {
            Part::Text { text, .. } => Some(text.as_str()),
            _ => None,
        });
        let mut all = Cow::Borrowed(texts.next().unwrap_or_default());
        for text in texts {
            all += text;
        }
        all
    }

    /// The calls, in order.
    pub fn calls(&self) -> impl Iterator<Item = &ToolCall> {
        self.parts.iter().filter_map(|part| match part {
            Part::Call(call) => Some(call),
            _ => None,
        })
    }
}

/// A piece of a reply.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Part {
    /// Text for the user.
    #[non_exhaustive]
    Text {
        /// The text.
        text: String,
        /// The provider's own fields beside it.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        echo: Option<Echo>,
    },
    /// A request to run a tool.
    Call(ToolCall),
    /// Reasoning, or anything else that only its provider understands.
    Opaque(Echo),
}

impl Part {
    /// Plain text.
    pub fn text(text: impl Into<String>) -> Self {
        Self::Text { text: text.into(), echo: None }
    }

    fn bytes(&self) -> usize {
        let echoed = |echo: &Option<Echo>| echo.as_ref().map_or(0, |echo| echo.0.len());
        match self {
            Self::Text { text, echo } => text.len() + echoed(echo),
            // The id and the name are sent again with the result.
            Self::Call(call) => 2 * (call.id.len() + call.name.len()) + call.arguments.len() + echoed(&call.echo),
            Self::Opaque(echo) => echo.0.len(),
        }
    }
}

/// A JSON object of a provider's own, such as signed reasoning, that must go back to it unchanged.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Echo(Box<str>);

impl Echo {
    /// Keeps these fields.
    pub fn new(fields: serde_json::Map<String, Value>) -> Self {
        Self(Value::Object(fields).to_string().into())
    }

    /// The object as JSON text.
    pub fn as_json(&self) -> &str {
        &self.0
    }

    /// The object's members without its braces, to be spliced into another object.
    pub(crate) fn members(&self) -> &str {
        self.0.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')).unwrap_or_default()
    }
}

/// A model's request to run a tool.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ToolCall {
    /// Unique within the conversation. The runtime replaces one that is empty or repeated.
    pub id: String,
    /// The tool that the model named, which may not exist.
    pub name: String,
    /// The arguments as the model wrote them, which may not be JSON.
    pub arguments: String,
    /// The provider's own fields beside the call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub echo: Option<Echo>,
}

impl ToolCall {
    /// A call with `arguments` as JSON text.
    pub fn new(id: impl Into<String>, name: impl Into<String>, arguments: impl Into<String>) -> Self {
        Self { id: id.into(), name: name.into(), arguments: arguments.into(), echo: None }
    }
}

/// Why a model stopped.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Stop {
    /// It has answered, or it waits for the results of its calls.
    #[default]
    End,
    /// It hit the output limit. Its calls are not run.
    Length,
    /// It paused, and continues when asked again.
    Pause,
    /// It declined, or a filter cut it off.
    Refusal,
    /// The context window filled up while it wrote.
    ContextFull,
    /// The server dropped a part of the prompt, as its count of tokens shows, so the reply is to something else.
    PromptCut,
    /// The provider could not hold it to the output schema.
    SchemaFailed,
    /// A reason that Regie does not know, in the provider's words.
    Other(String),
}

impl Stop {
    fn is_end(&self) -> bool {
        *self == Self::End
    }
}
