//! A task's outcome as a chat completion, whole or in chunks.

use std::convert::Infallible;

use axum::Json;
use axum::http::{HeaderValue, StatusCode};
use axum::response::sse::{self, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, stream};
use serde_json::{Value, json};
use tokio_util::sync::DropGuard;

use crate::agent::{Event, FailureKind, TaskResult};
use crate::limit::StopReason;
use crate::server::error::{ApiError, Result};
use crate::server::feed::{FeedItem, FeedReader};
use crate::server::sse::json_event;
use crate::transcript::Stop;

pub(super) struct Answer {
    pub(super) text: String,
    /// In the shape of Chat Completions.
    pub(super) usage: Value,
}

impl Answer {
    pub(super) fn from_outcome(outcome: Result<TaskResult, StopReason>) -> Result<Self> {
        let result = outcome.map_err(ApiError::stopped)?;
        let text = result.answer().map_err(|error| {
            let status = match error.kind {
                FailureKind::Budget => StatusCode::PAYMENT_REQUIRED,
                FailureKind::Context | FailureKind::BadTask => StatusCode::BAD_REQUEST,
                // No 5xx: clients would run, and pay for, the whole task again.
                _ => StatusCode::UNPROCESSABLE_ENTITY,
            };
            ApiError::new(status, format!("task {} failed, {error}", result.id)).with_code(error.kind)
        })?;
        let usage = json!({
            "prompt_tokens": result.usage.input_tokens,
            "completion_tokens": result.usage.output_tokens,
            "total_tokens": result.usage.total(),
            "prompt_tokens_details": {"cached_tokens": result.usage.cache_read_tokens},
        });
        Ok(Self { text, usage })
    }
}

/// Fills in `completion`, which has its `id`, `object`, `created` and `model`.
pub(super) fn whole_response(mut completion: Value, outcome: Result<TaskResult, StopReason>) -> Response {
    match Answer::from_outcome(outcome) {
        Ok(Answer { text, usage }) => {
            let message = json!({"role": "assistant", "content": text});
            completion["choices"] = json!([{"index": 0, "message": message, "finish_reason": "stop"}]);
            completion["usage"] = usage;
            Json(completion).into_response()
        }
        Err(error) => final_error(error),
    }
}

/// An error that OpenAI's clients do not retry.
pub(super) fn final_error(error: ApiError) -> Response {
    ([("x-should-retry", HeaderValue::from_static("false"))], error).into_response()
}

/// Turns a task's feed into a stream of chunks.
pub(super) struct ChunkStream {
    reader: FeedReader,
    /// The fields that every chunk has.
    template: Value,
    options: ChunkOptions,
    /// What has gone out of the present reply.
    sent: String,
    /// Whether an earlier reply's text has gone out, so that a blank line must come before the next.
    needs_separator: bool,
    has_ended: bool,
    _cancel_on_drop: Option<DropGuard>,
}

pub(super) struct ChunkOptions {
    /// Whether text goes out as the model writes it, rather than once it is the answer.
    pub(super) is_live: bool,
    pub(super) with_usage: bool,
}

impl ChunkStream {
    pub(super) fn new(
        reader: FeedReader,
        template: Value,
        options: ChunkOptions,
        cancel_on_drop: Option<DropGuard>,
    ) -> Self {
        Self {
            reader,
            template,
            options,
            sent: String::new(),
            needs_separator: false,
            has_ended: false,
            _cancel_on_drop: cancel_on_drop,
        }
    }

    /// The events for the feed's next item, which may be none. `None` once the stream has ended.
    async fn next_events(&mut self) -> Option<Vec<sse::Event>> {
        if self.has_ended {
            return None;
        }
        let chunk = match self.reader.next().await {
            FeedItem::Outcome(outcome) => {
                self.has_ended = true;
                return Some(self.closing_events(outcome.map(|result| *result)));
            }
            _ if !self.options.is_live => None,
            FeedItem::Text(text) => self.text_chunk(&text),
            // Only the task's own branch speaks to the caller.
            FeedItem::Record(_, record) if record.branch.is_none() => self.handle_event(&record.event),
            FeedItem::Record(..) => None,
        };
        Some(Vec::from_iter(chunk))
    }

    fn handle_event(&mut self, event: &Event) -> Option<sse::Event> {
        match event {
            Event::Replied { reply, cut_off_at: None, .. } if reply.stop == Stop::End => self.rest_chunk(&reply.text()),
            Event::Requested { .. } if !self.sent.is_empty() => {
                self.sent.clear();
                self.needs_separator = true;
                None
            }
            _ => None,
        }
    }

    fn closing_events(&mut self, outcome: Result<TaskResult, StopReason>) -> Vec<sse::Event> {
        let answer = match Answer::from_outcome(outcome) {
            Ok(answer) => answer,
            Err(error) => return vec![json_event(sse::Event::default(), &error.problem())],
        };
        let mut events = Vec::from_iter(self.rest_chunk(&answer.text));
        events.push(self.chunk(json!({}), Some("stop")));
        if self.options.with_usage {
            let mut chunk = self.template.clone();
            chunk["choices"] = json!([]);
            chunk["usage"] = answer.usage;
            events.push(json_event(sse::Event::default(), &chunk));
        }
        events.push(sse::Event::default().data("[DONE]"));
        events
    }

    /// A chunk with whatever of the reply `whole` has not gone out.
    fn rest_chunk(&mut self, whole: &str) -> Option<sse::Event> {
        // Reasoning that a model wrote before its answer has gone out too, and is no part of `whole`.
        if self.sent.trim_end().ends_with(whole.trim_end()) {
            return None;
        }
        self.text_chunk(whole.strip_prefix(&self.sent).unwrap_or(whole))
    }

    fn text_chunk(&mut self, text: &str) -> Option<sse::Event> {
        if text.is_empty() {
            return None;
        }
        let separator = if self.needs_separator { "\n\n" } else { "" };
        self.needs_separator = false;
        self.sent.push_str(text);
        Some(self.chunk(json!({"content": format!("{separator}{text}")}), None))
    }

    fn chunk(&self, delta: Value, finish_reason: Option<&str>) -> sse::Event {
        let mut chunk = self.template.clone();
        chunk["choices"] = json!([{"index": 0, "delta": delta, "finish_reason": finish_reason}]);
        json_event(sse::Event::default(), &chunk)
    }
}

impl IntoResponse for ChunkStream {
    fn into_response(self) -> Response {
        let opening = self.chunk(json!({"role": "assistant", "content": ""}), None);
        let rest = stream::unfold(self, async |mut chunks| {
            let events = chunks.next_events().await?;
            Some((stream::iter(events), chunks))
        });
        let events = stream::iter([opening]).chain(rest.flatten()).map(Ok::<_, Infallible>);
        Sse::new(events).keep_alive(KeepAlive::default()).into_response()
    }
}
