//! A chat request, and the task that its messages make.

use serde::Deserialize;
use serde_json::Value;
use utoipa::ToSchema;

use crate::job::TaskFactory;
use crate::runtime::Task;
use crate::server::error::ApiError;

#[derive(Deserialize, ToSchema)]
pub(in crate::server::routes) struct ChatRequest {
    /// An agent or workflow.
    pub(super) model: String,
    messages: Vec<ChatMessage>,
    stream: Option<bool>,
    stream_options: Option<StreamOptions>,
}

#[derive(Deserialize, ToSchema)]
struct StreamOptions {
    include_usage: Option<bool>,
}

#[derive(Deserialize, ToSchema)]
struct ChatMessage {
    role: String,
    /// Text, or a list of text parts.
    content: Option<Value>,
}

/// What the user said, and what the assistant answered.
#[derive(Default)]
struct Exchange {
    user: String,
    assistant: String,
}

impl ChatRequest {
    pub(super) fn wants_stream(&self) -> bool {
        self.stream == Some(true)
    }

    pub(super) fn wants_usage_chunk(&self) -> bool {
        self.stream_options.as_ref().is_some_and(|options| options.include_usage == Some(true))
    }

    /// The caller's system messages count as the user's, so they cannot replace the agent's.
    pub(super) fn to_task(&self, task_factory: &TaskFactory) -> Result<Task, ApiError> {
        let mut earlier = Vec::new();
        let mut last = Exchange::default();
        for message in &self.messages {
            match message.role.as_str() {
                "tool" => {}
                "assistant" => add_paragraph(&mut last.assistant, &message.text()?),
                _ => {
                    if !last.assistant.is_empty() {
                        earlier.push(std::mem::take(&mut last));
                    }
                    add_paragraph(&mut last.user, &message.text()?);
                }
            }
        }
        if last.user.is_empty() || !last.assistant.is_empty() {
            return Err(ApiError::invalid("the last message must be the user's"));
        }

        let mut task = task_factory.message(&last.user);
        for exchange in earlier {
            // A greeting with nothing before it is dropped, since a conversation starts with the user.
            if !exchange.user.is_empty() {
                task = task.after(exchange.user, exchange.assistant);
            }
        }
        Ok(task)
    }
}

impl ChatMessage {
    fn text(&self) -> Result<String, ApiError> {
        let not_text = || ApiError::invalid("a message can hold only text");
        match &self.content {
            None => Ok(String::new()),
            Some(Value::String(text)) => Ok(text.clone()),
            Some(Value::Array(parts)) => {
                let texts: Option<Vec<_>> = parts.iter().map(|part| part["text"].as_str()).collect();
                Ok(texts.ok_or_else(not_text)?.join("\n"))
            }
            Some(_) => Err(not_text()),
        }
    }
}

fn add_paragraph(text: &mut String, paragraph: &str) {
    if text.is_empty() {
        text.push_str(paragraph.trim());
    } else if !paragraph.trim().is_empty() {
        text.push_str("\n\n");
        text.push_str(paragraph.trim_end());
    }
}
