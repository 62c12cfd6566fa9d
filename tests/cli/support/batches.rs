//! The providers' batch routes. A batch is served, and billed, at the first look after it may end.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use futures::FutureExt;
use serde_json::{Value, json};

use super::provider::Provider;
use super::{Dialect, Request};

#[derive(Default)]
pub struct Batches {
    pub all: Vec<Batch>,
    /// Keeps batches open until they are cancelled.
    pub holds: bool,
    /// If set, the first batch serves only this many of its members, as one that expires or is cancelled does.
    pub first_serves: Option<usize>,
    /// What the next creation is answered with, although its batch is made.
    pub lost_acknowledgement: Option<StatusCode>,
    /// The most requests that may be in open batches.
    pub queue: Option<usize>,
    /// Denies having any batch, as another account would.
    pub denies: bool,
    /// How far the provider's clock is behind.
    pub clock_lag: Duration,
    /// How many of the next downloads are cut, and to how many bytes.
    pub short_downloads: (usize, usize),
    /// A batch is refused whole if a request holds this text.
    pub bad_text: Option<&'static str>,
    /// Whether that refusal says which request it is.
    pub names_bad_member: bool,
    /// Errors for the next batches of OpenAI's kind, and whether each comes at the creation and not in the state.
    pub next_refusals: Vec<(bool, Value)>,
    /// Whether a batch is shown as xAI shows one.
    pub has_other_shape: bool,
    /// Whether the lines of the results name their members, and say nothing else that can be read.
    pub garbles_results: bool,
    pub files: HashMap<String, String>,
    uploads: usize,
    /// If set, each change of the account is added to `history`, with the length that this file then has.
    pub watched: Option<PathBuf>,
    pub history: Vec<(u64, Account)>,
}

/// What the provider has at one moment.
#[derive(Clone, Default)]
pub struct Account {
    batches: Vec<Batch>,
    files: HashMap<String, String>,
    uploads: usize,
    served: Vec<Arc<Request>>,
}

#[derive(Clone)]
pub struct Batch {
    pub is_cancelled: bool,
    dialect: Dialect,
    headers: HeaderMap,
    metadata: Value,
    members: Vec<(Value, Value)>,
    /// The error for which it failed its validation.
    refusal: Option<Value>,
    succeeded: usize,
    /// Lines, once it has ended.
    results: Option<String>,
}

impl Batches {
    /// Adds someone else's batch of this size, which has ended.
    pub fn add_foreign(&mut self, dialect: Dialect, size: usize) {
        let members: Vec<_> = (0..size).map(|n| (json!(format!("other-{n}")), Value::Null)).collect();
        let results = members.iter().map(|(id, _)| line(dialect, id, None)).collect();
        self.all.push(Batch { results: Some(results), ..Batch::new(dialect, HeaderMap::new(), Value::Null, members) });
    }

    pub fn members(&self) -> usize {
        self.all.iter().map(|batch| batch.members.len()).sum()
    }

    pub(super) fn restore(&mut self, provider: &mut Provider, account: Account) {
        (self.all, self.files, self.uploads) = (account.batches, account.files, account.uploads);
        provider.requests = account.served;
    }

    /// `None` if the path is none of these routes.
    pub(super) fn route(&mut self, provider: &mut Provider, http: &Parts, body: &[u8]) -> Option<Response> {
        let before = (self.all.len(), self.files.len(), provider.requests.len());
        let response = self.answer(provider, http, body);
        if let Some(watched) = &self.watched
            && before != (self.all.len(), self.files.len(), provider.requests.len())
        {
            let (batches, files, served) = (self.all.clone(), self.files.clone(), provider.requests.clone());
            let account = Account { batches, files, uploads: self.uploads, served };
            self.history.push((watched.metadata().unwrap().len(), account));
        }
        response
    }

    fn answer(&mut self, provider: &mut Provider, http: &Parts, body: &[u8]) -> Option<Response> {
        let path = http.uri.path().replace("/v1/messages/batches", "/v1/batches");
        let segments: Vec<_> = path.split('/').skip(2).collect();
        let body = String::from_utf8_lossy(body);
        let answer = match (http.method.as_str(), &segments[..]) {
            ("POST", ["files"]) => {
                assert!(body.to_lowercase().contains("\r\ncontent-type: "), "Azure refuses a file without a type");
                let lines: Vec<_> = body.lines().filter(|line| line.starts_with('{')).collect();
                self.uploads += 1;
                self.files.insert(format!("input-{}", self.uploads), lines.join("\n"));
                json!({"id": format!("input-{}", self.uploads)})
            }
            ("DELETE", ["files", id]) => json!({"deleted": self.files.remove(*id).is_some()}),
            ("POST", ["batches"]) => return Some(self.create(&http.headers, serde_json::from_str(&body).unwrap())),
            ("GET", ["batches"]) if self.denies => json!({"data": []}),
            ("GET", ["batches"]) => json!({"data": (0..self.all.len()).rev().map(|n| self.view(n)).collect::<Value>()}),
            (_, ["batches", ..]) if self.denies => return Some(StatusCode::NOT_FOUND.into_response()),
            ("GET", ["batches", id]) => {
                self.end_if_due(id.parse().unwrap(), provider);
                self.view(id.parse().unwrap())
            }
            ("POST", ["batches", id, "cancel"]) => {
                self.all[id.parse::<usize>().unwrap()].is_cancelled = true;
                self.view(id.parse().unwrap())
            }
            ("GET", ["batches", id, "results"] | ["files", id, "content"]) => {
                let mut results = self.all[id.parse::<usize>().unwrap()].results.clone().unwrap();
                if self.garbles_results {
                    results =
                        results.replace(r#""result":"#, r#""outcome":"#).replace(r#""response":"#, r#""outcome":"#);
                }
                if let (left @ 1.., bytes) = &mut self.short_downloads {
                    *left -= 1;
                    results.truncate(*bytes);
                }
                return Some(results.into_response());
            }
            _ => return None,
        };
        Some(axum::Json(answer).into_response())
    }

    fn create(&mut self, headers: &HeaderMap, body: Value) -> Response {
        let (dialect, members): (_, Vec<_>) = match body["requests"].as_array() {
            Some(requests) => (
                Dialect::Messages,
                requests.iter().map(|one| (one["custom_id"].clone(), one["params"].clone())).collect(),
            ),
            None => {
                let lines = self.files[body["input_file_id"].as_str().unwrap()].lines();
                let lines = lines.map(|line| serde_json::from_str::<Value>(line).unwrap());
                let members = lines.map(|one| (one["custom_id"].clone(), one["body"].clone())).collect();
                (Dialect::at(body["endpoint"].as_str().unwrap()).unwrap(), members)
            }
        };
        let open = self.all.iter().filter(|batch| batch.results.is_none() && batch.refusal.is_none());
        let queued: usize = open.map(|batch| batch.members.len()).sum();
        let is_refused = self.queue.is_some_and(|most| queued + members.len() > most);
        if is_refused && dialect == Dialect::Messages {
            return StatusCode::TOO_MANY_REQUESTS.into_response();
        }
        let is_bad =
            |(_, request): &(Value, Value)| self.bad_text.is_some_and(|text| request.to_string().contains(text));
        let bad_member = members.iter().position(is_bad);
        let named = bad_member.filter(|_| self.names_bad_member);
        if bad_member.is_some() && dialect == Dialect::Messages {
            let path = named.map(|index| format!("requests.{index}.params: ")).unwrap_or_default();
            let error = json!({"error": {"type": "invalid_request_error", "message": format!("{path}no such moon")}});
            return (StatusCode::BAD_REQUEST, axum::Json(error)).into_response();
        }
        let refusal = match (bad_member, self.next_refusals.pop()) {
            (_, Some((true, error))) => {
                return (StatusCode::BAD_REQUEST, axum::Json(json!({"error": error}))).into_response();
            }
            (_, Some((false, error))) => Some(error),
            (Some(_), None) => Some(json!({"message": "no such moon", "line": named.map(|index| index + 1)})),
            (None, None) => is_refused.then(|| json!({"code": "token_limit_exceeded"})),
        };
        self.all.push(Batch { refusal, ..Batch::new(dialect, headers.clone(), body["metadata"].clone(), members) });
        match self.lost_acknowledgement.take() {
            Some(status) => status.into_response(),
            None => axum::Json(self.view(self.all.len() - 1)).into_response(),
        }
    }

    fn end_if_due(&mut self, number: usize, provider: &mut Provider) {
        let batch = &mut self.all[number];
        if batch.results.is_some() || batch.refusal.is_some() || (self.holds && !batch.is_cancelled) {
            return;
        }
        let served = self.first_serves.take().unwrap_or(usize::MAX);
        let mut results = String::new();
        for (position, (id, request)) in batch.members.iter().enumerate() {
            let response = (position < served).then(|| {
                assert_ne!(request["stream"], true);
                let (_, response) =
                    provider.serve(batch.dialect, &batch.headers, request.to_string().as_bytes(), 1).unwrap();
                let status = response.status().as_u16();
                let body = axum::body::to_bytes(response.into_body(), usize::MAX).now_or_never().unwrap().unwrap();
                (status, serde_json::from_slice(&body).unwrap())
            });
            batch.succeeded += usize::from(matches!(response, Some((200, _))));
            // Results come in any order.
            results.insert_str(0, &line(batch.dialect, id, response));
        }
        batch.results = Some(results);
    }

    fn view(&self, number: usize) -> Value {
        let batch = &self.all[number];
        let has_ended = batch.results.is_some();
        let id = number.to_string();
        let rest = batch.members.len() - batch.succeeded;
        if self.has_other_shape {
            return json!({"batch_id": id, "state": {"num_pending": rest}});
        }
        if batch.dialect == Dialect::Messages {
            return json!({
                "id": id, "processing_status": if has_ended { "ended" } else { "in_progress" },
                "created_at": humantime::format_rfc3339(SystemTime::now() - self.clock_lag).to_string(),
                "request_counts": {"succeeded": batch.succeeded, (if has_ended { "errored" } else { "processing" }): rest},
            });
        }
        if let Some(error) = &batch.refusal {
            return json!({"id": id, "status": "failed", "errors": {"data": [error]}});
        }
        let status = if has_ended { "completed" } else { "in_progress" };
        json!({
            "id": id, "status": status, "metadata": batch.metadata, "output_file_id": has_ended.then_some(&id),
            // Some servers write this for no file.
            "error_file_id": "",
            "created_at": (SystemTime::UNIX_EPOCH.elapsed().unwrap() - self.clock_lag).as_secs(),
            "request_counts": {"total": batch.members.len(), "completed": batch.succeeded, "failed": rest},
        })
    }
}

impl Batch {
    fn new(dialect: Dialect, headers: HeaderMap, metadata: Value, members: Vec<(Value, Value)>) -> Self {
        Self { is_cancelled: false, dialect, headers, metadata, members, refusal: None, succeeded: 0, results: None }
    }
}

fn line(dialect: Dialect, id: &Value, response: Option<(u16, Value)>) -> String {
    let line = match (dialect, response) {
        (Dialect::Messages, Some((200, message))) => {
            json!({"custom_id": id, "result": {"type": "succeeded", "message": message}})
        }
        (Dialect::Messages, Some((_, error))) => {
            json!({"custom_id": id, "result": {"type": "errored", "error": error}})
        }
        (Dialect::Messages, None) => json!({"custom_id": id, "result": {"type": "expired"}}),
        (_, Some((status, body))) => json!({"custom_id": id, "response": {"status_code": status, "body": body}}),
        (_, None) => json!({"custom_id": id, "response": null, "error": {"code": "batch_expired"}}),
    };
    format!("{line}\n")
}
