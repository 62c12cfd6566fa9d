//! The OpenAI-compatible door, where the model is an agent's name.
//!
//! The caller keeps the conversation and sends it whole. The agent's own system prompt, tools and
//! limits apply, so the request's tools and sampling settings are passed over.

use std::convert::Infallible;

use axum::Json;
use axum::extract::State;
use axum::http::{HeaderMap, HeaderValue, StatusCode};
use axum::response::sse::{self, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio_util::sync::DropGuard;
use utoipa::ToSchema;

use super::app::Shared;
use super::error::{ApiError, Problem};
use super::events::json_event;
use super::feed::{News, Reader};
use super::routes::Caller;
use super::tasks::{new_id, traced};
use crate::agent::{Escalation, Event, FailureKind, TaskResult};
use crate::job::TaskFactory;
use crate::limit::StopReason;
use crate::runtime::{Task, unix_millis};

#[derive(Deserialize, ToSchema)]
pub(super) struct ChatRequest {
    /// An agent or workflow.
    model: String,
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

impl ChatMessage {
    fn text(&self) -> Result<String, ApiError> {
        let texts: Option<Vec<_>> = match &self.content {
            None => Some(Vec::new()),
            Some(Value::Array(parts)) => parts.iter().map(|part| part["text"].as_str()).collect(),
            Some(content) => content.as_str().map(|text| vec![text]),
        };
        texts.map(|texts| texts.join("\n")).ok_or_else(|| ApiError::invalid("a message can hold only text"))
    }
}

/// The caller's system messages are said on the user's side, so they cannot replace the agent's.
fn task(task_factory: &TaskFactory, messages: &[ChatMessage]) -> Result<Task, ApiError> {
    let mut exchanges = vec![[String::new(), String::new()]];
    for message in messages.iter().filter(|message| message.role != "tool") {
        let side = usize::from(message.role == "assistant");
        if side == 0 && exchanges.last().is_some_and(|[_, answer]| !answer.is_empty()) {
            exchanges.push(Default::default());
        }
        let (last, text) = (exchanges.len() - 1, message.text()?);
        let said = &mut exchanges[last][side];
        *said = format!("{said}\n\n{text}").trim().to_owned();
    }
    let prompt = exchanges.pop().filter(|[prompt, answer]| !prompt.is_empty() && answer.is_empty());
    let [prompt, _] = prompt.ok_or_else(|| ApiError::invalid("the last message must be the user's"))?;
    // A greeting with nothing before it is dropped, since a conversation starts with the user.
    let earlier = exchanges.into_iter().filter(|[asked, _]| !asked.is_empty());
    Ok(earlier.fold(task_factory.message(&prompt), |task, [asked, answered]| task.after(asked, answered)))
}

fn answer_of(outcome: Result<TaskResult, StopReason>) -> Result<(String, Value), ApiError> {
    let result = outcome.map_err(ApiError::stopping)?;
    let answer = result.answer().map_err(|error| {
        let status = match error.kind {
            FailureKind::Budget => StatusCode::PAYMENT_REQUIRED,
            FailureKind::Context | FailureKind::BadTask => StatusCode::BAD_REQUEST,
            // No 5xx: clients would run, and pay for, the whole task again.
            _ => StatusCode::UNPROCESSABLE_ENTITY,
        };
        ApiError::new(status, format!("task {} failed, {error}", result.id))
    })?;
    let usage = result.usage;
    let details = json!({"cached_tokens": usage.cache_read_tokens});
    Ok((
        answer,
        json!({"prompt_tokens": usage.input_tokens, "completion_tokens": usage.output_tokens, "total_tokens": usage.total(), "prompt_tokens_details": details}),
    ))
}

/// OpenAI's Chat Completions. The task is cancelled if the caller leaves.
#[utoipa::path(post, path = "/v1/chat/completions", operation_id = "chat_completion", request_body = ChatRequest, responses(
    (status = 200, description = "A chat completion, or a stream of its chunks", content((Object = "application/json"), (String = "text/event-stream"))),
    (status = "4XX", description = "The request is not valid, or the task failed (402, 422)", body = Problem),
    (status = 503, description = "The server is stopping", body = Problem),
))]
pub(super) async fn complete(
    State(app): Shared,
    user: Caller,
    headers: HeaderMap,
    Json(request): Json<ChatRequest>,
) -> Result<Response, ApiError> {
    let (service, id) = (app.service()?, format!("chatcmpl-{}", new_id()));
    let task = traced(task(service.task_factory(Some(&request.model))?, &request.messages)?, &headers);
    let feed = service.submit(&user, user.key(&id), task).await?;
    let cancel_if_dropped = feed.cancel.clone().drop_guard();
    let mut head =
        json!({"id": id, "object": "chat.completion", "created": unix_millis() / 1000, "model": request.model});
    if request.stream != Some(true) {
        let (answer, usage) = match answer_of(feed.outcome().await) {
            Ok(answered) => answered,
            Err(error) => return Ok(([("x-should-retry", HeaderValue::from_static("false"))], error).into_response()),
        };
        head["choices"] =
            json!([{"index": 0, "message": {"role": "assistant", "content": answer}, "finish_reason": "stop"}]);
        head["usage"] = usage;
        return Ok(Json(head).into_response());
    }

    head["object"] = "chat.completion.chunk".into();
    // What may yet be repaired or replaced is held back until it is the answer.
    let is_final = |agent: &crate::Agent| {
        agent.options.output_schema.is_none()
            && agent.escalation.as_ref().is_none_or(|(_, triggers)| !triggers.contains(&Escalation::Answer))
    };
    let is_live = service.job.agents.iter().any(|agent| agent.name() == request.model && is_final(agent));
    let with_usage = request.stream_options.and_then(|options| options.include_usage) == Some(true);
    let chunks = Chunks {
        reader: feed.read_from(0),
        head,
        is_live,
        with_usage,
        sent: String::new(),
        owes_break: false,
        _cancel: cancel_if_dropped,
    };
    let opening = chunks.chunk(json!({"role": "assistant", "content": ""}), None);
    let rest = stream::unfold(Some(chunks), async |chunks| {
        let mut chunks = chunks?;
        let (events, is_last) = chunks.next().await;
        Some((stream::iter(events), (!is_last).then_some(chunks)))
    });
    let events = stream::iter([opening]).chain(rest.flatten()).map(Ok::<_, Infallible>);
    Ok(Sse::new(events).keep_alive(KeepAlive::default()).into_response())
}

/// Turns a task's feed into a stream's chunks.
struct Chunks {
    reader: Reader,
    head: Value,
    is_live: bool,
    with_usage: bool,
    /// What has gone out of the present reply.
    sent: String,
    /// Whether text of an earlier reply has gone out, from which the next is to be set apart.
    owes_break: bool,
    _cancel: DropGuard,
}

impl Chunks {
    fn chunk(&self, delta: Value, finish: Option<&str>) -> sse::Event {
        let mut chunk = self.head.clone();
        chunk["choices"] = json!([{"index": 0, "delta": delta, "finish_reason": finish}]);
        json_event(sse::Event::default(), &chunk)
    }

    fn say(&mut self, text: &str) -> Option<sse::Event> {
        let gap = if !text.is_empty() && std::mem::take(&mut self.owes_break) { "\n\n" } else { "" };
        self.sent.push_str(text);
        (!text.is_empty()).then(|| self.chunk(json!({"content": format!("{gap}{text}")}), None))
    }

    /// Says whatever of `whole` has not gone out.
    fn complete(&mut self, whole: &str) -> Option<sse::Event> {
        self.say(whole.strip_prefix(&self.sent).unwrap_or(whole))
    }

    /// The next events, and whether they are the last.
    async fn next(&mut self) -> (Vec<sse::Event>, bool) {
        let event = match self.reader.next().await {
            News::Text(text) if self.is_live => self.say(&text),
            News::Record(_, record) if self.is_live && record.thread.is_none() => match &record.event {
                Event::Replied { reply, .. } if reply.stop == crate::Stop::End => self.complete(&reply.text()),
                Event::Requested { .. } => {
                    self.owes_break |= !std::mem::take(&mut self.sent).is_empty();
                    None
                }
                _ => None,
            },
            News::Text(_) | News::Record(..) => None,
            News::Outcome(outcome) => return (self.close(outcome.map(|result| *result)), true),
        };
        (event.into_iter().collect(), false)
    }

    fn close(&mut self, outcome: Result<TaskResult, StopReason>) -> Vec<sse::Event> {
        let (answer, usage) = match answer_of(outcome) {
            Ok(answered) => answered,
            Err(error) => return vec![json_event(sse::Event::default(), &error.problem())],
        };
        let mut events: Vec<_> = self.complete(&answer).into_iter().collect();
        events.push(self.chunk(json!({}), Some("stop")));
        if self.with_usage {
            (self.head["choices"], self.head["usage"]) = (json!([]), usage);
            events.push(json_event(sse::Event::default(), &self.head));
        }
        events.push(sse::Event::default().data("[DONE]"));
        events
    }
}

/// OpenAI's list of models: the job's agents and workflows.
#[utoipa::path(get, path = "/v1/models", responses(
    (status = 200, description = "The list", body = Object),
    (status = "4XX", description = "Not allowed", body = Problem),
))]
pub(super) async fn models(State(app): Shared) -> Json<Value> {
    let names = app.service.iter().flat_map(|service| service.job.task_factories.keys());
    let models: Value =
        names.map(|name| json!({"id": name, "object": "model", "created": 0, "owned_by": "regie"})).collect();
    Json(json!({"object": "list", "data": models}))
}
