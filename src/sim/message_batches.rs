//! Anthropic's Message Batches.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, Path, State};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use http::StatusCode;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::api::SimulatedModel;
use super::batch_list::{BatchList, Shared, cancel, list, look, new_id};
use super::{MARK, messages};

const ROOT: &str = "/v1/messages/batches";
const MAX_BATCH_BYTES: usize = 256 << 20;
const LIFETIME: Duration = Duration::from_secs(24 * 3600);

pub(super) fn router(model: Arc<SimulatedModel>) -> Router {
    let routes = Router::new()
        .route("/", post(create).get(list).layer(DefaultBodyLimit::max(MAX_BATCH_BYTES)))
        .route("/{id}", get(look))
        .route("/{id}/cancel", post(cancel))
        .route("/{id}/results", get(results));
    let not_found = || error(StatusCode::NOT_FOUND, "not_found_error", "there is no such batch");
    Router::new().nest(ROOT, routes).with_state(BatchList::new(model, not_found))
}

fn error_body(kind: &str, message: &Value) -> Value {
    json!({"type": "error", "error": {"type": kind, "message": message}})
}

fn error(status: StatusCode, kind: &str, message: &str) -> Response {
    (status, Json(error_body(kind, &format!("{MARK} {message}").into()))).into_response()
}

#[derive(Deserialize)]
struct NewBatch<'a> {
    #[serde(borrow)]
    requests: Vec<Member<'a>>,
}

#[derive(Deserialize)]
struct Member<'a> {
    custom_id: String,
    #[serde(borrow)]
    params: &'a RawValue,
}

/// Nothing here awaits, so a caller who leaves cannot cause a bill without a batch.
async fn create(State(batches): Shared, body: Bytes) -> Response {
    let new: NewBatch<'_> = match serde_json::from_slice(&body) {
        Ok(new) => new,
        Err(why) => return error(StatusCode::BAD_REQUEST, "invalid_request_error", &why.to_string()),
    };
    let mut results = String::new();
    let mut succeeded = 0;
    for Member { custom_id, params } in &new.requests {
        let result = serve(&batches.model, params);
        succeeded += usize::from(result["type"] == "succeeded");
        results.push_str(&format!("{}\n", json!({"custom_id": custom_id, "result": result})));
    }
    let (id, total) = (new_id("msgbatch_"), new.requests.len());
    let in_future = |after| humantime::format_rfc3339(SystemTime::now() + after).to_string();
    let counts =
        |open, good, bad| json!({"processing": open, "succeeded": good, "errored": bad, "canceled": 0, "expired": 0});
    let ended = json!({
        "id": id, "type": "message_batch", "processing_status": "ended", "results_url": format!("{ROOT}/{id}/results"),
        "created_at": in_future(Duration::ZERO), "expires_at": in_future(LIFETIME),
        "request_counts": counts(0, succeeded, total - succeeded),
    });
    let open = [
        ("processing_status", "in_progress".into()),
        ("results_url", Value::Null),
        ("request_counts", counts(total, 0, 0)),
    ];
    batches.add(ended, &open, results.into())
}

fn serve(model: &SimulatedModel, params: &RawValue) -> Value {
    let request = messages::to_chat(&serde_json::from_str(params.get()).unwrap_or_default());
    let (status, body) = model.serve_in_batch(&request.to_string());
    let body: Value = serde_json::from_str(&body).unwrap_or_default();
    if status.is_success() {
        return json!({"type": "succeeded", "message": messages::from_chat(&body)});
    }
    let kind = if status.is_client_error() { "invalid_request_error" } else { "api_error" };
    json!({"type": "errored", "error": error_body(kind, &body["error"]["message"])})
}

async fn results(State(batches): Shared, Path(id): Path<String>) -> Response {
    batches.results(&id, error(StatusCode::BAD_REQUEST, "invalid_request_error", "the batch has not ended"))
}
