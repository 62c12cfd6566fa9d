//! Messages in the shape that the conventions give them, for those who ask to see them in spans.

use serde_json::{Value, json};

use crate::text::excerpt;
use crate::transcript::{Message, Part, Reply};

/// Keeps one large result from making a span that no collector takes.
pub(super) const MAX_CHARS: usize = 16_000;
/// Every request repeats the history, so a span shows only its end.
const MAX_MESSAGES: usize = 20;

pub(super) fn system(text: &str) -> String {
    json!([text_part(text)]).to_string()
}

pub(super) fn input(messages: &[Message]) -> String {
    let first = messages.len().saturating_sub(MAX_MESSAGES);
    let shown: Value = (first..messages.len()).map(|position| message_at(messages, position)).collect();
    shown.to_string()
}

fn message_at(messages: &[Message], position: usize) -> Value {
    match &messages[position] {
        Message::User(text) => {
            let files = text.attachments().iter().map(|attachment| {
                let modality = if attachment.is_pdf() { "document" } else { "image" };
                json!({"type": "file", "modality": modality, "mime_type": attachment.media_type(), "file_id": attachment.name()})
            });
            json!({"role": "user", "parts": files.chain([text_part(text)]).collect::<Value>()})
        }
        Message::Assistant { reply, .. } => assistant(reply),
        Message::Results(results) => {
            let Some(Message::Assistant { reply, .. }) = messages[..position].last() else { return Value::Null };
            let parts = reply.calls().zip(results).map(|(call, result)| {
                json!({"type": "tool_call_response", "id": call.id, "response": excerpt(result.as_str(), MAX_CHARS)})
            });
            json!({"role": "tool", "parts": parts.collect::<Value>()})
        }
    }
}

pub(super) fn output(reply: &Reply) -> String {
    json!([assistant(reply)]).to_string()
}

fn assistant(reply: &Reply) -> Value {
    let parts = reply.parts.iter().filter_map(|part| match part {
        Part::Text { text, .. } => Some(text_part(text)),
        Part::Call(call) => {
            let arguments = excerpt(&call.arguments, MAX_CHARS);
            Some(json!({"type": "tool_call", "id": call.id, "name": call.name, "arguments": arguments}))
        }
        Part::Opaque(_) => None,
    });
    json!({"role": "assistant", "parts": parts.collect::<Value>()})
}

fn text_part(text: &str) -> Value {
    json!({"type": "text", "content": excerpt(text, MAX_CHARS)})
}
