//! OpenAI's Files and Batch, for Chat Completions and Responses.

use http::{HeaderMap, Method};
use reqwest::multipart::{Form, Part};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::{
    BatchClient, BatchRejection, BatchResults, BatchState, Created, Found, HttpFailure, Intent, Member, Outcome,
};
use crate::model::{Json, ModelError, ModelErrorKind, classify};
use crate::net::below;

/// The key of a batch's label in its metadata.
const LABEL: &str = "regie";
const UNSERVED_CODES: &[&str] = &["batch_expired", "batch_cancelled"];

#[derive(Deserialize)]
struct Batch {
    #[serde(default)]
    id: String,
    status: String,
    input_file_id: Option<String>,
    #[serde(default)]
    request_counts: Value,
    #[serde(default)]
    metadata: Value,
    #[serde(default)]
    errors: Value,
    output_file_id: Option<String>,
    error_file_id: Option<String>,
}

pub(super) async fn upload(client: &BatchClient, members: &[Member]) -> Result<String, HttpFailure> {
    let mut lines = Json(Vec::new());
    for member in members {
        lines.raw(r#"{"custom_id":"#).value(&member.id);
        lines.raw(r#","method":"POST","url":"/v1"#).raw(client.path).raw(r#"","body":"#);
        // Arguments go back as the model wrote them, and a line break between their fields would end the line.
        lines.0.extend(member.body.iter().map(|&byte| if matches!(byte, b'\n' | b'\r') { b' ' } else { byte }));
        lines.raw("}\n");
    }
    // Azure refuses a file without a type.
    let file = Part::bytes(lines.0).file_name("requests.jsonl").mime_str("application/json");
    let form = Form::new()
        .text("purpose", "batch")
        .part("file", file.map_err(|error| client.endpoint.transport_error(error))?);
    let builder = client.endpoint.stream()?.client.post(below(&client.endpoint.url, ["files"]));
    let request = builder.headers(client.endpoint.headers.clone()).multipart(form).build();
    Ok(client.call::<Created>(request.map_err(|error| client.endpoint.transport_error(error))?).await?.id)
}

pub(super) async fn create(client: &BatchClient, intent: &Intent) -> Result<String, HttpFailure> {
    let body = json!({
        "input_file_id": intent.file,
        "endpoint": format!("/v1{}", client.path),
        "completion_window": "24h",
        "metadata": {LABEL: intent.label},
    });
    Ok(client.call::<Created>(client.post_json(client.batch_url(&[]), body.to_string())).await?.id)
}

/// By its label, or by its file if a gateway has dropped the label.
pub(super) async fn find(client: &BatchClient, intent: &Intent) -> Result<Found, HttpFailure> {
    let mut found = None;
    let visit = |batch: Batch| {
        if batch.metadata[LABEL] == intent.label || (intent.file.is_some() && batch.input_file_id == intent.file) {
            found = Some(batch.id);
            return None;
        }
        Some(batch.id)
    };
    let is_whole_list = client.list("after", visit).await?;
    Ok(found.map_or(Found::Perhaps { ids: Vec::new(), is_whole_list }, Found::Certainly))
}

pub(super) async fn state(client: &BatchClient, id: &str, intent: &Intent) -> Result<BatchState, HttpFailure> {
    let batch: Batch = client.call(client.request(Method::GET, client.batch_url(&[id]))).await?;
    let files = [batch.output_file_id, batch.error_file_id].into_iter().flatten();
    let sources: Vec<String> = files.filter(|id| !id.is_empty()).collect();
    let [total, completed, failed] =
        ["total", "completed", "failed"].map(|kind| batch.request_counts[kind].as_u64().map(|count| count as usize));
    let status = batch.status.to_lowercase();
    let adds_up = match status.as_str() {
        "failed" if sources.is_empty() && completed.unwrap_or(0) == 0 => return Ok(refusal(client, &batch.errors)),
        "completed" => completed.zip(failed).and_then(|(a, b)| a.checked_add(b)) == Some(intent.requests),
        // One that is cancelled during its validation has counted nothing.
        "expired" | "cancelled" | "failed" => {
            total == Some(intent.requests) || (total == Some(0) && sources.is_empty())
        }
        _ => return Ok(BatchState::Open),
    };
    let served = completed.filter(|_| adds_up);
    Ok(BatchState::Ended(BatchResults { sources, served, ended_early: status != "completed" }))
}

fn refusal(client: &BatchClient, errors: &Value) -> BatchState {
    let first = &errors["data"][0];
    if classify::from_body(first).lacks_capacity {
        return BatchState::QueueFull;
    }
    let rejection = |error: &Value| {
        let why = error["message"].as_str().unwrap_or("it gives no reason");
        client.endpoint.hide_secrets(ModelError::new(ModelErrorKind::Rejected, format!("the batch was refused: {why}")))
    };
    let of_member = |error: &Value| Some(((error["line"].as_u64()? as usize).checked_sub(1)?, rejection(error)));
    let by_member = errors["data"].as_array().into_iter().flatten().filter_map(of_member).collect();
    let is_about_file =
        first["line"].is_null() && first["param"].as_str().is_some_and(|name| name.ends_with("file_id"));
    BatchState::Refused(BatchRejection { error: rejection(first), by_member, is_about_file })
}

pub(super) fn read_line(line: &str) -> Option<(String, Outcome)> {
    #[derive(Deserialize)]
    struct Line<'a> {
        custom_id: String,
        #[serde(borrow)]
        response: Option<Response<'a>>,
        #[serde(default)]
        error: Value,
    }

    #[derive(Deserialize)]
    struct Response<'a> {
        status_code: u16,
        #[serde(borrow)]
        body: &'a RawValue,
    }

    let Line { custom_id, response, error } = serde_json::from_str(line).ok()?;
    let outcome = match response {
        Some(Response { status_code: 200..300, body }) => Outcome::Reply(body.get().to_owned()),
        Some(Response { status_code, body }) => {
            classify::from_status(status_code, &HeaderMap::new(), body.get()).into()
        }
        None if UNSERVED_CODES.iter().any(|&code| error["code"] == code) => Outcome::Unserved,
        None if error.is_null() => return None,
        None => Outcome::errored(&json!({"error": error})),
    };
    Some((custom_id, outcome))
}
