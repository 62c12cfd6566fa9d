//! What every route that submits a task gives it: its prompt, its attachments, an id, and the caller's trace.

use std::sync::Arc;

use axum::http::HeaderMap;
use serde_json::Value;

use super::{ApiError, Result, Service};
use crate::agent::Start;
use crate::clock::unix_millis;
use crate::job::{TaskFactory, UserMessage};
use crate::runtime::Task;

const MAX_ATTACHMENTS: usize = 100;

/// A task for `agent` from a prompt or an object of fields. Each of `references` is a data URL or a path.
/// `opening` is how its session began.
pub(super) async fn new_task(
    service: &Arc<Service>,
    agent: Option<&str>,
    input: Value,
    references: Vec<String>,
    opening: Option<Start>,
) -> Result<Task> {
    if references.len() > MAX_ATTACHMENTS {
        return Err(ApiError::invalid(format!("a task may have {MAX_ATTACHMENTS} attachments")));
    }
    let task_factory = service.task_factory(agent)?;
    if references.is_empty() && !task_factory.opens_files() {
        return task_from(task_factory, input, false, opening.as_ref());
    }
    if !references.is_empty() && !task_factory.attaches() && service.is_workflow(task_factory) {
        let name = task_factory.name();
        return Err(ApiError::invalid(format!("the workflow `{name}` takes no attachments: no step has `attach`")));
    }
    let task_factory = task_factory.clone();
    let service = Arc::clone(service);
    let reading = crate::threads::blocking(move || {
        let mut task = task_from(&task_factory, input, !references.is_empty(), opening.as_ref())?;
        for reference in references {
            task = task.attach(service.job.attachment(&reference).map_err(ApiError::invalid)?);
        }
        Ok(task)
    });
    reading.await.map_err(ApiError::invalid)?
}

fn task_from(task_factory: &TaskFactory, input: Value, has_attachments: bool, opening: Option<&Start>) -> Result<Task> {
    match input {
        Value::String(text) if !text.trim().is_empty() => task_factory
            .task_for_message(&UserMessage { text: &text, has_attachments, opening })
            .map_err(ApiError::invalid),
        Value::Object(_) => task_factory.task(input).map_err(|why| ApiError::invalid(format!("`input`: {why}"))),
        _ => Err(ApiError::invalid("`input` must be a prompt, or an object of fields")),
    }
}

/// The time comes first, so that new ids share a page of the store's index and commits stay small.
pub(super) fn new_task_id() -> String {
    format!("{:012x}{:020x}", unix_millis(), fastrand::u128(..1 << 80))
}

/// Gives the task a key that was made from [`new_task_id`], so that the store is not asked for its journal.
pub(super) fn with_new_key(task: Task, key: &str) -> Task {
    task.id(key).known_to_be_new()
}

pub(super) fn with_traceparent(task: Task, headers: &HeaderMap) -> Task {
    match headers.get("traceparent").and_then(|value| value.to_str().ok()) {
        Some(traceparent) => task.traceparent(traceparent),
        None => task,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::agent::Past;

    #[test]
    fn a_task_with_a_new_key_is_not_looked_up() {
        assert_eq!(with_new_key(Task::new("Hello."), &new_task_id()).past, Past::None);
    }
}
