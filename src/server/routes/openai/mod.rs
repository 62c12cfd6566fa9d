//! The OpenAI-compatible routes, where the model is an agent's name.
//!
//! The caller keeps the conversation and sends it whole. The agent's own system prompt, tools and
//! limits apply, so the request's tools and sampling settings are ignored.

mod request;
mod response;
mod responses_api;
mod started;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::HeaderMap;
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use self::request::ChatRequest;
use self::response::{Answer, ChunkOptions, ChunkStream, whole_response};
use self::responses_api::ResponsesRequest;
use self::started::Started;
use crate::agent::{Agent, Escalation};
use crate::server::idempotency::{IdPrefix, Keyed};
use crate::server::{ApiError, AppState, Caller, Problem, Result};

/// OpenAI's Chat Completions. Without an `Idempotency-Key`, the task is cancelled if the caller leaves.
#[utoipa::path(post, path = "/v1/chat/completions", operation_id = "chat_completion", request_body = ChatRequest,
    params(("Idempotency-Key" = Option<String>, Header, description = "A repeat with this key runs once")),
    responses(
    (status = 200, description = "A chat completion, or a stream of its chunks", content((Object = "application/json"), (String = "text/event-stream"))),
    (status = "4XX", description = "The request is not valid, its key was used for another (422), or the task failed (402, 422)", body = Problem),
    (status = 503, description = "The server is stopping", body = Problem),
))]
pub(super) async fn complete(
    State(app): AppState,
    user: Caller,
    headers: HeaderMap,
    Keyed(request, key): Keyed<ChatRequest>,
) -> Result<Response> {
    let service = app.service()?;
    let Started { id, created, feed, cancel_on_drop } =
        Started::by(&request, &app, &user, &headers, key, IdPrefix::Chat).await?;

    let object = if request.wants_stream() { "chat.completion.chunk" } else { "chat.completion" };
    let template = json!({"id": id, "object": object, "created": created, "model": request.model});
    if !request.wants_stream() {
        return Ok(whole_response(template, feed.outcome().await));
    }
    let options = ChunkOptions {
        is_live: service.job.agents.iter().any(|agent| agent.name() == request.model && first_answer_is_final(agent)),
        with_usage: request.wants_usage_chunk(),
    };
    Ok(ChunkStream::new(feed.read_from(0), template, options, cancel_on_drop).into_response())
}

/// OpenAI's Responses. Without an `Idempotency-Key`, the task is cancelled if the caller leaves.
#[utoipa::path(post, path = "/v1/responses", operation_id = "create_response", request_body = ResponsesRequest,
    params(("Idempotency-Key" = Option<String>, Header, description = "A repeat with this key runs once")),
    responses(
    (status = 200, description = "A response, or a stream of its events", content((Object = "application/json"), (String = "text/event-stream"))),
    (status = "4XX", description = "The request is not valid, its key was used for another (422), or the task failed (402, 422)", body = Problem),
    (status = 503, description = "The server is stopping", body = Problem),
))]
pub(super) async fn respond(
    State(app): AppState,
    user: Caller,
    headers: HeaderMap,
    Keyed(request, key): Keyed<ResponsesRequest>,
) -> Result<Response> {
    let request = request.into_chat()?;
    let Started { id, created, feed, cancel_on_drop } =
        Started::by(&request, &app, &user, &headers, key, IdPrefix::Response).await?;
    let response = responses_api::in_progress(&id, created, &request.model);
    let answer = async move {
        let outcome = feed.outcome().await;
        drop(cancel_on_drop);
        Answer::from_outcome(outcome)
    };
    if request.wants_stream() {
        return Ok(responses_api::streamed(response, answer));
    }
    Ok(responses_api::whole(response, answer.await))
}

/// An answer that may yet be repaired or replaced cannot be streamed as it is written.
fn first_answer_is_final(agent: &Agent) -> bool {
    let may_escalate = agent.escalates_on.contains(&Escalation::Answer);
    agent.options.output_schema.is_none() && !may_escalate
}

/// OpenAI's list of models: the job's agents and workflows.
#[utoipa::path(get, path = "/v1/models", responses(
    (status = 200, description = "The list", body = Object),
    (status = "4XX", description = "Not allowed", body = Problem),
))]
pub(super) async fn models(State(app): AppState) -> Json<Value> {
    let models: Value = app.agent_names().iter().map(|name| describe(name)).collect();
    Json(json!({"object": "list", "data": models}))
}

/// One of them.
#[utoipa::path(get, path = "/v1/models/{id}", params(("id" = String, Path)), responses(
    (status = 200, description = "The model", body = Object),
    (status = "4XX", description = "There is no such agent or workflow", body = Problem),
))]
pub(super) async fn model(State(app): AppState, Path(id): Path<String>) -> Result<Json<Value>> {
    if app.agent_names().contains(&id) { Ok(Json(describe(&id))) } else { Err(ApiError::not_found("agent", &id)) }
}

fn describe(name: &str) -> Value {
    json!({"id": name, "object": "model", "created": 0, "owned_by": "regie"})
}
