//! Prometheus metrics. None is labelled by task or user.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use super::app::Shared;
use super::error::{ApiError, Problem};
use crate::agent::{CallFault, Event, Observer, Record, TaskResult};

type Counters = Family<[(&'static str, String); 2], Counter>;

pub(super) struct Metrics {
    tasks: Counters,
    requests: Counters,
    tokens: Counters,
    calls: Counters,
    task_seconds: Histogram,
    /// Completed and failed.
    ended: [AtomicU64; 2],
    since: Instant,
}

impl Default for Metrics {
    fn default() -> Self {
        let (tasks, requests, tokens, calls, ended) = Default::default();
        Self {
            tasks,
            requests,
            tokens,
            calls,
            task_seconds: Histogram::new(exponential_buckets(0.1, 2.0, 13)),
            ended,
            since: Instant::now(),
        }
    }
}

fn add(counters: &Counters, labels: [(&'static str, &str); 2], amount: u64) {
    counters.get_or_create(&labels.map(|(name, value)| (name, value.escape_default().collect()))).inc_by(amount);
}

impl Metrics {
    /// Completed tasks, failed tasks, and how many have ended each second.
    pub(super) fn ended(&self) -> (u64, u64, f64) {
        let [completed, failed] = self.ended.each_ref().map(|count| count.load(Relaxed));
        (completed, failed, (completed + failed) as f64 / self.since.elapsed().as_secs_f64().max(1.0))
    }
}

impl Observer for Metrics {
    fn on_record(&self, _: &str, _: usize, record: &Record) {
        match &record.event {
            Event::Replied { model, reply, .. } => {
                let usage = reply.usage.unwrap_or_default();
                add(&self.requests, [("model", model), ("outcome", "replied")], 1);
                add(&self.tokens, [("model", model), ("kind", "input")], usage.input_tokens);
                add(&self.tokens, [("model", model), ("kind", "output")], usage.output_tokens);
            }
            Event::RequestFailed { model, kind, .. } => {
                add(&self.requests, [("model", model), ("outcome", kind.as_str())], 1)
            }
            Event::CallEnded { tool, fault, .. } if *fault != Some(CallFault::UnknownTool) => {
                add(&self.calls, [("tool", tool), ("outcome", fault.map_or("success", CallFault::as_str))], 1);
            }
            _ => {}
        }
    }

    fn on_result(&self, agent: &str, result: &TaskResult) {
        let outcome = result.error.as_ref().map_or_else(|| "completed".to_owned(), |error| error.kind.to_string());
        add(&self.tasks, [("agent", agent), ("outcome", &outcome)], 1);
        self.task_seconds.observe(result.duration_ms as f64 / 1000.0);
        self.ended[usize::from(result.error.is_some())].fetch_add(1, Relaxed);
    }
}

/// Prometheus metrics, for an admin.
#[utoipa::path(get, path = "/metrics", responses(
    (status = 200, description = "OpenMetrics text", content_type = "application/openmetrics-text", body = String),
    (status = "4XX", description = "Not allowed", body = Problem),
))]
pub(super) async fn metrics(State(app): Shared, user: super::routes::Caller) -> Result<impl IntoResponse, ApiError> {
    if !user.is_admin {
        return Err(ApiError::new(axum::http::StatusCode::FORBIDDEN, "metrics need a user with `admin = true`"));
    }
    let service = app.service()?;
    let (metrics, stats) = (&service.metrics, service.runtime.stats());
    let mut registry = Registry::with_prefix("regie");
    registry.register("tasks", "Tasks that have ended", metrics.tasks.clone());
    registry.register("requests", "Attempts at a model's reply", metrics.requests.clone());
    registry.register("tokens", "Tokens", metrics.tokens.clone());
    registry.register("tool_calls", "Calls that have their result", metrics.calls.clone());
    registry.register("task_duration_seconds", "From a task's acceptance to its end", metrics.task_seconds.clone());
    for (name, help, value) in [
        ("open_tasks", "Tasks that are accepted and have not ended", stats.open as f64),
        ("live_tasks", "Tasks that hold a permit", stats.live as f64),
        ("parked_tasks", "Tasks that wait for a person", stats.parked as f64),
        ("requests_in_flight", "Model requests in flight", stats.in_flight as f64),
        ("waiting", "Requests and calls that wait for a limit", stats.waiting.values().sum::<usize>() as f64),
        ("actors", "Actors that are alive", stats.actors as f64),
        ("spent_usd", "What all tasks in the store have cost", stats.spent_usd.dollars()),
    ] {
        registry.register(name, help, ConstGauge::new(value));
    }
    let mut text = String::new();
    // Writing to a string cannot fail.
    let _ = prometheus_client::encoding::text::encode(&mut text, &registry);
    Ok(([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text))
}
