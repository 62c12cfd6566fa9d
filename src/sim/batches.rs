//! OpenAI's Files and Batch.

use std::collections::HashMap;
use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, FromRequest, Multipart, Path, Request, State};
use axum::response::{IntoResponse, Response};
use axum::routing::{delete, get, post};
use axum::{Json, Router};
use http::StatusCode;
use http::request::Parts;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::api::{SimulatedModel, error};
use super::batch_list::{BatchList, MAX_STORED_BYTES, cancel, list, look, new_id};
use crate::clock::unix_millis;

const MAX_FILE_BYTES: usize = 200 << 20;

struct Account {
    files: Mutex<HashMap<String, Bytes>>,
    batches: Arc<BatchList>,
}

type Shared = State<Arc<Account>>;

pub(super) fn router(model: Arc<SimulatedModel>) -> Router {
    let batches = BatchList::new(model, not_found);
    Router::new()
        .route("/v1/files", post(upload).layer(DefaultBodyLimit::max(MAX_FILE_BYTES)))
        .route("/v1/files/{id}", delete(delete_file))
        .route("/v1/files/{id}/content", get(download))
        .route("/v1/batches", post(create))
        .with_state(Arc::new(Account { files: Mutex::default(), batches: Arc::clone(&batches) }))
        .route("/v1/batches", get(list))
        .route("/v1/batches/{id}", get(look))
        .route("/v1/batches/{id}/cancel", post(cancel))
        .with_state(batches)
}

fn not_found() -> Response {
    error(StatusCode::NOT_FOUND, "not_found", "there is no such file or batch")
}

async fn upload(State(account): Shared, head: Parts, body: Bytes) -> Response {
    // The body is read first, since the form's parser fails if all of it arrives between two of its looks.
    let mut form = match Multipart::from_request(Request::from_parts(head, body.into()), &()).await {
        Ok(form) => form,
        Err(rejection) => return rejection.into_response(),
    };
    while let Ok(Some(field)) = form.next_field().await {
        let Some(name) = field.file_name().map(str::to_owned) else { continue };
        let Ok(content) = field.bytes().await else { break };
        let mut files = account.files.lock();
        if files.values().map(Bytes::len).sum::<usize>() > MAX_STORED_BYTES {
            return error(StatusCode::TOO_MANY_REQUESTS, "rate_limit_exceeded", "too many files are kept");
        }
        let id = new_id("file-");
        let view = json!({
            "id": id, "object": "file", "bytes": content.len(), "created_at": unix_millis() / 1000, "filename": name,
            "purpose": "batch", "status": "processed",
        });
        files.insert(id, content);
        return Json(view).into_response();
    }
    error(StatusCode::BAD_REQUEST, "invalid_request_error", "the form has no whole file")
}

async fn download(State(account): Shared, Path(id): Path<String>) -> Response {
    account.files.lock().get(&id).cloned().map_or_else(not_found, IntoResponse::into_response)
}

async fn delete_file(State(account): Shared, Path(id): Path<String>) -> Response {
    match account.files.lock().remove(&id) {
        Some(_) => Json(json!({"id": id, "object": "file", "deleted": true})).into_response(),
        None => not_found(),
    }
}

#[derive(Deserialize)]
struct NewBatch {
    input_file_id: String,
    endpoint: String,
    metadata: Option<Value>,
}

#[derive(Deserialize)]
struct InputLine<'a> {
    custom_id: String,
    #[serde(borrow)]
    body: &'a RawValue,
}

async fn create(State(account): Shared, Json(new): Json<NewBatch>) -> Response {
    let Some(input) = account.files.lock().get(&new.input_file_id).cloned() else { return not_found() };
    let lines: Vec<InputLine<'_>> = match serde_json::Deserializer::from_slice(&input).into_iter().collect() {
        Ok(lines) => lines,
        Err(why) => return error(StatusCode::BAD_REQUEST, "invalid_request_error", &why.to_string()),
    };
    // Nothing here awaits, so a caller who leaves cannot cause a bill without a batch.
    let mut output = String::new();
    let mut failed = 0;
    for line in &lines {
        let (status, body) = account.batches.model.serve_in_batch(line.body.get());
        failed += usize::from(!status.is_success());
        let id = Value::from(line.custom_id.as_str());
        let response = format!(r#"{{"status_code":{},"request_id":{id},"body":{body}}}"#, status.as_u16());
        output.push_str(&format!("{{\"id\":{id},\"custom_id\":{id},\"response\":{response},\"error\":null}}\n"));
    }
    let id = new_id("batch_");
    let output_file = new_id("file-");
    let ended = json!({
        "id": id, "object": "batch", "endpoint": new.endpoint, "input_file_id": new.input_file_id,
        "completion_window": "24h", "metadata": new.metadata, "created_at": unix_millis() / 1000,
        "status": "completed", "output_file_id": output_file,
        "request_counts": {"total": lines.len(), "completed": lines.len() - failed, "failed": failed},
    });
    account.files.lock().insert(output_file, output.into());
    account.batches.add(ended, &[("status", "in_progress".into()), ("output_file_id", Value::Null)], Bytes::new())
}
