//! Estimates the memory of tasks and requests, which the scheduler bounds.

use serde_json::Value;

use crate::agent::{BYTES_PER_TOKEN, InputSize, Start};
use crate::limit::Footprint;
use crate::media::Attachment;
use crate::transcript::Message;

/// A conversation's text is in the journal, in the encoded request, and for a moment in a write to the store.
const TEXT_COPIES: u64 = 3;
/// A row's fields are in the journal, and in a write to the store or a result.
const INPUT_COPIES: u64 = 2;
/// An attachment's content, its Base64 in the body, and the room that the body's buffer grew by.
const ATTACHMENT_COPIES: u64 = 3;

pub(crate) fn of_task(start: &Start) -> u64 {
    let text: usize = start.history.iter().chain([&start.prompt]).map(|turn| turn.len()).sum();
    let attachments: u64 = start.attachments.iter().map(Attachment::bytes).sum();
    text as u64 * TEXT_COPIES + of_value(&start.input) * INPUT_COPIES + attachments
}

pub(super) fn of_request(messages: &[Message], input: InputSize) -> Footprint {
    let attachments =
        if input.has_media { messages.iter().flat_map(Message::attachments).map(Attachment::bytes).sum() } else { 0 };
    Footprint { task: input.likely * BYTES_PER_TOKEN * TEXT_COPIES, request: attachments * ATTACHMENT_COPIES }
}

pub(crate) fn of_value(value: &Value) -> u64 {
    let contents = match value {
        Value::String(text) => text.len() as u64,
        Value::Array(items) => items.iter().map(of_value).sum(),
        Value::Object(fields) => fields.iter().map(|(key, value)| key.len() as u64 + of_value(value)).sum(),
        Value::Null | Value::Bool(_) | Value::Number(_) => 0,
    };
    size_of::<Value>() as u64 + contents
}
