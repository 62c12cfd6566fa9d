//! Anthropic's Message Batches. A batch is served whole when it is made, and ends after the latency.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, Path, Query, State};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use http::StatusCode;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::api::SimulatedModel;
use super::batches::new_id;
use super::{MARK, messages};

const ROOT: &str = "/v1/messages/batches";
const MAX_BATCH_BYTES: usize = 256 << 20;
/// Beyond either, the oldest batches are forgotten, as a provider's are after a month.
const MAX_STORED_BYTES: usize = 1 << 30;
const MAX_BATCHES: usize = 100_000;
const LIFETIME: Duration = Duration::from_secs(24 * 3600);

struct Workspace {
    model: Arc<SimulatedModel>,
    /// Newest first.
    batches: Mutex<VecDeque<Batch>>,
}

struct Batch {
    id: String,
    created_at: SystemTime,
    ends_at: Instant,
    succeeded: usize,
    errored: usize,
    results: Bytes,
}

impl Batch {
    fn has_ended(&self) -> bool {
        self.ends_at <= Instant::now()
    }

    fn view(&self) -> Value {
        let time = |at: SystemTime| humantime::format_rfc3339(at).to_string();
        let (status, processing, succeeded, errored) = if self.has_ended() {
            ("ended", 0, self.succeeded, self.errored)
        } else {
            ("in_progress", self.succeeded + self.errored, 0, 0)
        };
        json!({
            "id": self.id, "type": "message_batch", "processing_status": status,
            "created_at": time(self.created_at), "expires_at": time(self.created_at + LIFETIME),
            "request_counts": {"processing": processing, "succeeded": succeeded, "errored": errored, "canceled": 0, "expired": 0},
            "results_url": self.has_ended().then(|| format!("{ROOT}/{}/results", self.id)),
        })
    }
}

type Shared = State<Arc<Workspace>>;

pub(super) fn router(model: Arc<SimulatedModel>) -> Router {
    let routes = Router::new()
        .route("/", post(create).get(list).layer(DefaultBodyLimit::max(MAX_BATCH_BYTES)))
        .route("/{id}", get(look))
        .route("/{id}/cancel", post(cancel))
        .route("/{id}/results", get(results));
    Router::new().nest(ROOT, routes).with_state(Arc::new(Workspace { model, batches: Mutex::default() }))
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
async fn create(State(workspace): Shared, body: Bytes) -> Response {
    let new: NewBatch<'_> = match serde_json::from_slice(&body) {
        Ok(new) => new,
        Err(why) => return error(StatusCode::BAD_REQUEST, "invalid_request_error", &why.to_string()),
    };
    let mut results = String::new();
    let mut succeeded = 0;
    for Member { custom_id, params } in &new.requests {
        let result = serve(&workspace.model, params);
        succeeded += usize::from(result["type"] == "succeeded");
        results.push_str(&format!("{}\n", json!({"custom_id": custom_id, "result": result})));
    }
    let batch = Batch {
        id: new_id("msgbatch_"),
        created_at: SystemTime::now(),
        ends_at: Instant::now() + workspace.model.settings.latency,
        succeeded,
        errored: new.requests.len() - succeeded,
        results: results.into(),
    };
    let view = batch.view();
    let mut batches = workspace.batches.lock();
    batches.push_front(batch);
    batches.truncate(MAX_BATCHES);
    let mut bytes = 0;
    batches.retain(|batch| {
        bytes += batch.results.len();
        bytes <= MAX_STORED_BYTES
    });
    Json(view).into_response()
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

#[derive(Deserialize)]
struct Paging {
    after_id: Option<String>,
    limit: Option<usize>,
}

async fn list(State(workspace): Shared, Query(paging): Query<Paging>) -> Json<Value> {
    let batches = workspace.batches.lock();
    let after = batches.iter().position(|batch| Some(&batch.id) == paging.after_id.as_ref());
    let mut rest = batches.iter().skip(after.map_or(0, |position| position + 1));
    let page: Vec<_> = rest.by_ref().take(paging.limit.unwrap_or(20).min(1000)).map(Batch::view).collect();
    let id_of = |batch: Option<&Value>| batch.map(|batch| batch["id"].clone());
    let has_more = rest.next().is_some();
    Json(json!({"first_id": id_of(page.first()), "last_id": id_of(page.last()), "has_more": has_more, "data": page}))
}

fn with_batch(workspace: &Workspace, id: &str, answer: impl FnOnce(&mut Batch) -> Response) -> Response {
    match workspace.batches.lock().iter_mut().find(|batch| batch.id == id) {
        Some(batch) => answer(batch),
        None => error(StatusCode::NOT_FOUND, "not_found_error", "there is no such batch"),
    }
}

async fn look(State(workspace): Shared, Path(id): Path<String>) -> Response {
    with_batch(&workspace, &id, |batch| Json(batch.view()).into_response())
}

async fn cancel(State(workspace): Shared, Path(id): Path<String>) -> Response {
    with_batch(&workspace, &id, |batch| {
        batch.ends_at = batch.ends_at.min(Instant::now());
        Json(batch.view()).into_response()
    })
}

async fn results(State(workspace): Shared, Path(id): Path<String>) -> Response {
    with_batch(&workspace, &id, |batch| {
        if batch.has_ended() {
            batch.results.clone().into_response()
        } else {
            error(StatusCode::BAD_REQUEST, "invalid_request_error", "the batch has not ended")
        }
    })
}
