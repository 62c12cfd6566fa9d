//! OpenAI's Responses API: a request is read as a chat request, and the answer is one message.

use std::convert::Infallible;

use axum::Json;
use axum::response::sse::{self, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::request::ChatRequest;
use super::response::{Answer, final_error};
use crate::server::error::{ApiError, Result};
use crate::server::sse::json_event;

#[derive(Deserialize, ToSchema)]
pub(in crate::server::routes) struct ResponsesRequest {
    /// An agent or workflow.
    model: String,
    /// Text, or a list of messages.
    input: Value,
    instructions: Option<String>,
    stream: Option<bool>,
    /// A `format` of JSON needs an agent whose output schema has the fields that are asked for.
    text: Option<Value>,
    /// Refused: the caller sends the whole conversation.
    previous_response_id: Option<String>,
    /// Refused likewise.
    conversation: Option<Value>,
    /// Refused: there are no stored prompts.
    prompt: Option<Value>,
}

impl ResponsesRequest {
    pub(super) fn into_chat(self) -> Result<ChatRequest> {
        if self.previous_response_id.is_some() || self.conversation.is_some() {
            return Err(ApiError::invalid("earlier responses cannot be named: send the whole conversation as `input`"));
        }
        if self.prompt.is_some() {
            return Err(ApiError::invalid("a stored `prompt` cannot be named: send its text as `input`"));
        }
        let mut messages = vec![json!({"role": "system", "content": self.instructions})];
        match self.input {
            Value::Array(items) => {
                for item in items {
                    messages.extend(as_message(item)?);
                }
            }
            text => messages.push(json!({"role": "user", "content": text})),
        }
        let text = self.text.unwrap_or_default();
        let format = text.get("format").map(|format| json!({"type": format["type"], "json_schema": format}));
        let chat = json!({"model": self.model, "messages": messages, "stream": self.stream, "response_format": format});
        serde_json::from_value(chat).map_err(|error| ApiError::invalid(format!("`input` is not valid: {error}")))
    }
}

/// An item of the input as a chat message. Reasoning is of use only to the model that wrote it.
fn as_message(item: Value) -> Result<Option<Value>> {
    if item.get("role").is_some() {
        return Ok(Some(item));
    }
    match item["type"].as_str() {
        Some("reasoning") => Ok(None),
        Some("function_call") => Ok(Some(json!({"role": "assistant", "tool_calls": [{"function": item}]}))),
        Some("function_call_output") => Ok(Some(json!({"role": "tool", "content": item["output"]}))),
        _ => Err(ApiError::invalid("`input` can hold only messages, reasoning, and function calls and their output")),
    }
}

pub(super) fn in_progress(id: &str, created: u64, model: &str) -> Value {
    json!({
        "id": id,
        "object": "response",
        "created_at": created,
        "model": model,
        "status": "in_progress",
        "output": [],
        "tools": [],
        "tool_choice": "auto",
        "parallel_tool_calls": true,
    })
}

fn completed(mut response: Value, answer: &Answer) -> Value {
    let message_id = response["id"].as_str().unwrap_or_default().replacen("resp", "msg", 1);
    let part = json!({"type": "output_text", "text": answer.text, "annotations": []});
    response["status"] = json!("completed");
    response["output"] =
        json!([{"type": "message", "id": message_id, "role": "assistant", "status": "completed", "content": [part]}]);
    response["usage"] = json!({
        "input_tokens": answer.usage["prompt_tokens"],
        "output_tokens": answer.usage["completion_tokens"],
        "total_tokens": answer.usage["total_tokens"],
        "input_tokens_details": answer.usage["prompt_tokens_details"],
        "output_tokens_details": {"reasoning_tokens": 0},
    });
    response
}

pub(super) fn whole(response: Value, answer: Result<Answer>) -> Response {
    match answer {
        Ok(answer) => Json(completed(response, &answer)).into_response(),
        Err(error) => final_error(error),
    }
}

/// The stream opens at once, and has the text in one piece when the task has ended.
pub(super) fn streamed(response: Value, answer: impl Future<Output = Result<Answer>> + Send + 'static) -> Response {
    let opening = json!({"type": "response.created", "response": response});
    let rest = stream::once(async move { stream::iter(closing_events(response, answer.await)) }).flatten();
    let events = stream::iter([opening]).chain(rest).enumerate().map(numbered);
    Sse::new(events).keep_alive(KeepAlive::default()).into_response()
}

fn numbered((number, mut event): (usize, Value)) -> Result<sse::Event, Infallible> {
    event["sequence_number"] = json!(number);
    let named = sse::Event::default().event(event["type"].as_str().unwrap_or_default());
    Ok(json_event(named, &event))
}

fn closing_events(mut response: Value, answer: Result<Answer>) -> Vec<Value> {
    let answer = match answer {
        Ok(answer) => answer,
        Err(error) => {
            let mut problem = json!(error.problem());
            response["status"] = json!("failed");
            response["error"] = problem["error"].take();
            return vec![json!({"type": "response.failed", "response": response})];
        }
    };
    let response = completed(response, &answer);
    let message = &response["output"][0];
    let part = &message["content"][0];
    let empty_message =
        json!({"type": "message", "id": message["id"], "role": "assistant", "status": "in_progress", "content": []});
    let empty_part = json!({"type": "output_text", "text": "", "annotations": []});
    let of_part = |kind: &str, key: &str, value: &Value| {
        let mut event = json!({"type": kind, "item_id": message["id"], "output_index": 0, "content_index": 0});
        event[key] = value.clone();
        event
    };
    vec![
        json!({"type": "response.output_item.added", "output_index": 0, "item": empty_message}),
        of_part("response.content_part.added", "part", &empty_part),
        of_part("response.output_text.delta", "delta", &part["text"]),
        of_part("response.output_text.done", "text", &part["text"]),
        of_part("response.content_part.done", "part", part),
        json!({"type": "response.output_item.done", "output_index": 0, "item": message}),
        json!({"type": "response.completed", "response": response}),
    ]
}
