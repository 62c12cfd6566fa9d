//! The batches of one dialect. A batch is served whole when it is made, and ends after the latency.

use std::collections::VecDeque;
use std::sync::Arc;

use axum::Json;
use axum::body::Bytes;
use axum::extract::{Path, Query, State};
use axum::response::{IntoResponse, Response};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::api::SimulatedModel;

/// Beyond either, the oldest batches are forgotten, as a provider's are after a month.
pub(super) const MAX_STORED_BYTES: usize = 1 << 30;
const MAX_BATCHES: usize = 100_000;

pub(super) type Shared = State<Arc<BatchList>>;

pub(super) struct BatchList {
    pub(super) model: Arc<SimulatedModel>,
    /// Newest first.
    batches: Mutex<VecDeque<Batch>>,
    not_found: fn() -> Response,
}

struct Batch {
    ends_at: Instant,
    open: Value,
    ended: Value,
    /// Empty where they are a file.
    results: Bytes,
}

impl Batch {
    fn view(&self) -> &Value {
        if Instant::now() < self.ends_at { &self.open } else { &self.ended }
    }
}

impl BatchList {
    pub(super) fn new(model: Arc<SimulatedModel>, not_found: fn() -> Response) -> Arc<Self> {
        Arc::new(Self { model, batches: Mutex::default(), not_found })
    }

    /// Adds a batch that looks like `ended`, except for the fields in which it differs `while_open`.
    pub(super) fn add(&self, ended: Value, while_open: &[(&str, Value)], results: Bytes) -> Response {
        let mut open = ended.clone();
        while_open.iter().for_each(|(field, value)| open[field] = value.clone());
        let mut batches = self.batches.lock();
        batches.push_front(Batch { ends_at: Instant::now() + self.model.settings.latency, open, ended, results });
        let response = Json(batches[0].view()).into_response();
        batches.truncate(MAX_BATCHES);
        let mut bytes = 0;
        batches.retain(|batch| {
            bytes += batch.results.len();
            bytes <= MAX_STORED_BYTES
        });
        response
    }

    fn with(&self, id: &str, answer: impl FnOnce(&mut Batch) -> Response) -> Response {
        self.batches.lock().iter_mut().find(|batch| batch.ended["id"] == id).map_or_else(self.not_found, answer)
    }

    pub(super) fn results(&self, id: &str, too_early: Response) -> Response {
        self.with(
            id,
            |batch| if Instant::now() < batch.ends_at { too_early } else { batch.results.clone().into_response() },
        )
    }
}

pub(super) fn new_id(kind: &str) -> String {
    format!("{kind}{:016x}", fastrand::u64(..))
}

#[derive(Deserialize)]
pub(super) struct Paging {
    #[serde(alias = "after_id")]
    after: Option<String>,
    limit: Option<usize>,
}

pub(super) async fn list(State(list): Shared, Query(paging): Query<Paging>) -> Json<Value> {
    let batches = list.batches.lock();
    let after = batches.iter().position(|batch| batch.ended["id"].as_str() == paging.after.as_deref());
    let mut rest = batches.iter().skip(after.map_or(0, |position| position + 1));
    let page: Vec<_> = rest.by_ref().take(paging.limit.unwrap_or(20).min(1000)).map(Batch::view).collect();
    let [first, last] = [page.first(), page.last()].map(|batch| batch.map(|batch| &batch["id"]));
    Json(json!({"object": "list", "first_id": first, "last_id": last, "has_more": rest.next().is_some(), "data": page}))
}

pub(super) async fn look(State(list): Shared, Path(id): Path<String>) -> Response {
    list.with(&id, |batch| Json(batch.view()).into_response())
}

pub(super) async fn cancel(State(list): Shared, Path(id): Path<String>) -> Response {
    list.with(&id, |batch| {
        if batch.view()["status"] == "in_progress" {
            batch.ended["status"] = "cancelled".into();
        }
        batch.ends_at = batch.ends_at.min(Instant::now());
        Json(batch.view()).into_response()
    })
}
