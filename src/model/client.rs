//! The trait behind a model, and the request that it gets.

use std::fmt;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::body::{EncodedMessages, EncodedPrefix};
use super::{Extras, ExtrasSeen, ModelError, Tier};
use crate::limit::HeaderLimits;
use crate::media::{Attachment, Contents};
use crate::transcript::{Message, Reply, ToolSpec};

/// Sends one request once. The runtime adds admission, the timeout, retries and prices.
#[async_trait]
pub trait ModelClient: Send + Sync + 'static {
    /// Answers the request, within its [output limit](Request::max_output_tokens).
    async fn complete(&self, request: Request<'_>) -> Result<Reply, ModelError>;

    /// Whether it passes on the attachments of [`Message::User`] and of tools' results. If not, a task with
    /// an attachment fails before any request, and the model is told that a tool's was left out.
    fn takes_attachments(&self) -> bool {
        false
    }
}

/// Whether a model must, may or may not call a tool.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum ToolChoice {
    /// The model decides.
    #[default]
    Auto,
    /// It may call no tool.
    None,
    /// It must call some tool in its first turn.
    Required,
    /// It must call this tool in its first turn.
    #[serde(untagged)]
    Tool(String),
}

/// An agent's settings that are passed on to the model.
#[derive(Clone, Debug, Default)]
pub(crate) struct ModelOptions {
    pub(crate) tool_choice: ToolChoice,
    pub(crate) temperature: Option<f64>,
    pub(crate) reasoning_effort: Option<String>,
    pub(crate) output_schema: Option<Value>,
    pub(crate) extra_body: Map<String, Value>,
    pub(crate) tier: Tier,
    /// Whether what all tasks share is cached for an hour.
    pub(crate) caches_long: bool,
}

impl ModelOptions {
    /// Anthropic's mark for the end of what all tasks share. The agent's own setting is used if it has one, since a
    /// longer cache lifetime may not follow a shorter one.
    pub(super) fn cache_mark(&self) -> Value {
        match self.extra_body.get("cache_control") {
            Some(mark) => mark.clone(),
            None if self.caches_long => json!({"type": "ephemeral", "ttl": "1h"}),
            None => json!({"type": "ephemeral"}),
        }
    }

    pub(super) fn asks_for_long_cache(&self) -> bool {
        self.extra_body.get("cache_control").map_or(self.caches_long, |mark| mark["ttl"] == "1h")
            || self.extra_body.get("prompt_cache_options").is_some_and(|options| options["ttl"] == "12h")
    }
}

/// The part of a request that is the same for every turn and task of one agent on one model.
#[derive(Debug)]
pub(crate) struct RequestPrefix {
    /// As `provider/id`.
    pub(crate) model: Arc<str>,
    pub(crate) model_id: String,
    pub(crate) system: Option<String>,
    pub(crate) tools: Vec<ToolSpec>,
    pub(crate) options: ModelOptions,
    /// The start of the request's body, encoded once and shared.
    pub(crate) encoded: OnceLock<EncodedPrefix>,
    pub(crate) extras: ExtrasSeen,
}

/// What a client keeps from one request of a conversation to the next.
#[derive(Debug, Default)]
pub(crate) struct ClientState {
    pub(super) history: EncodedMessages,
    /// The limits that the last response stated.
    pub(crate) header_limits: HeaderLimits,
}

/// Takes a reply's text as it is written.
pub(crate) trait TextListener: Send + Sync {
    fn hear(&self, text: &str);
}

/// What a model is asked.
pub struct Request<'a> {
    pub(crate) prefix: &'a RequestPrefix,
    pub(crate) messages: &'a [Message],
    pub(crate) contents: &'a Contents,
    pub(crate) max_output_tokens: u64,
    pub(crate) is_first_turn: bool,
    /// What the provider has refused of the parts that Regie adds.
    pub(crate) left_out: Extras,
    pub(crate) listener: Option<&'a Arc<dyn TextListener>>,
    pub(crate) client_state: &'a mut ClientState,
}

impl<'a> Request<'a> {
    /// The same request for a shorter while, so that a client can pass it on more than once.
    pub fn reborrow(&mut self) -> Request<'_> {
        Request { client_state: &mut *self.client_state, ..*self }
    }

    /// The model's id, without its provider.
    pub fn model(&self) -> &'a str {
        &self.prefix.model_id
    }

    /// The system prompt, with the output schema if there is one.
    pub fn system(&self) -> Option<&'a str> {
        self.prefix.system.as_deref()
    }

    /// The tools on offer.
    pub fn tools(&self) -> &'a [ToolSpec] {
        &self.prefix.tools
    }

    /// The conversation so far.
    pub fn messages(&self) -> &'a [Message] {
        self.messages
    }

    /// The content of an attachment among the messages.
    pub fn content(&self, attachment: &Attachment) -> Option<&'a [u8]> {
        self.contents.get(attachment.digest()).map(|content| &**content)
    }

    /// The most that the reply may hold. Budgets rely on it.
    pub fn max_output_tokens(&self) -> u64 {
        self.max_output_tokens
    }

    /// The choice that holds for this turn. A forced call holds for the first only, or the model
    /// could never answer.
    pub fn tool_choice(&self) -> &'a ToolChoice {
        match &self.prefix.options.tool_choice {
            _ if self.prefix.tools.is_empty() => &ToolChoice::Auto,
            ToolChoice::Required | ToolChoice::Tool(_) if !self.is_first_turn => &ToolChoice::Auto,
            choice => choice,
        }
    }

    /// The agent's sampling temperature, if it has set one.
    pub fn temperature(&self) -> Option<f64> {
        self.prefix.options.temperature
    }

    /// How hard the model should think, in the provider's own words.
    pub fn reasoning_effort(&self) -> Option<&'a str> {
        self.prefix.options.reasoning_effort.as_deref()
    }

    /// The agent's further fields for the request's body.
    pub fn extra_body(&self) -> &'a Map<String, Value> {
        &self.prefix.options.extra_body
    }

    /// Passes a piece of the reply's text to the task's subscribers as it is written.
    pub fn stream_text(&self, text: &str) {
        if let Some(listener) = self.listener {
            listener.hear(text);
        }
    }
}

impl fmt::Debug for Request<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request")
            .field("model", &self.prefix.model)
            .field("messages", &self.messages)
            .finish_non_exhaustive()
    }
}
