//! What every route that submits a task gives it: an id, and the caller's trace.

use axum::http::HeaderMap;

use crate::runtime::{Task, unix_millis};

/// The time comes first, so that new ids share a page of the store's index and commits stay small.
pub(super) fn new_task_id() -> String {
    format!("{:012x}{:020x}", unix_millis(), fastrand::u128(..1 << 80))
}

pub(super) fn with_traceparent(task: Task, headers: &HeaderMap) -> Task {
    match headers.get("traceparent").and_then(|value| value.to_str().ok()) {
        Some(traceparent) => task.traceparent(traceparent),
        None => task,
    }
}
