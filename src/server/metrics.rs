//! The totals since the server started, and their Prometheus form. No metric is labelled by task or user.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::agent::{Observer, Record, TaskResult};
use crate::report::{EndedTasks, ToolTotals, Totals};
use crate::runtime::Stats;

pub(super) struct Metrics {
    totals: Mutex<Totals>,
    ended_by_agent: Mutex<BTreeMap<String, EndedTasks>>,
    task_seconds: Histogram,
}

impl Observer for Metrics {
    fn on_record(&self, task: &str, _: usize, record: &Record) {
        self.totals.lock().add_record(task, record);
    }

    fn on_result(&self, agent: &str, result: &TaskResult) {
        self.totals.lock().add_result(result);
        self.ended_by_agent.lock().entry(agent.to_owned()).or_default().add(result);
        self.task_seconds.observe(result.duration_ms as f64 / 1000.0);
    }
}

impl Metrics {
    pub(super) fn new() -> Self {
        let task_seconds = Histogram::new(exponential_buckets(0.1, 2.0, 13));
        Self { totals: Mutex::default(), ended_by_agent: Mutex::default(), task_seconds }
    }

    pub(super) fn ended_tasks(&self) -> EndedTasks {
        self.totals.lock().ended.clone()
    }

    pub(super) fn failed_calls(&self) -> u64 {
        self.totals.lock().failed_calls()
    }

    /// The metrics as OpenMetrics text.
    pub(super) fn encode(&self, stats: &Stats) -> String {
        let mut registry = Registry::with_prefix("regie");
        registry.register("tasks", "Tasks that have ended", task_counters(&self.ended_by_agent.lock()));
        {
            let totals = self.totals.lock();
            registry.register("requests", "Attempts at a model's reply", request_counters(&totals));
            registry.register("tokens", "Tokens", token_counters(&totals));
            registry.register("tool_calls", "Calls that have their result", call_counters(&totals));
        }
        registry.register("task_duration_seconds", "From a task's acceptance to its end", self.task_seconds.clone());
        for (name, help, value) in [
            ("open_tasks", "Tasks that are accepted and have not ended", stats.open as f64),
            ("live_tasks", "Tasks that hold a slot", stats.live as f64),
            ("parked_tasks", "Tasks that wait for a person", stats.parked as f64),
            ("requests_in_flight", "Model requests in flight", stats.in_flight as f64),
            ("waiting", "Requests and calls that wait for a limit", stats.waiting.values().sum::<usize>() as f64),
            ("actors", "Actors that are alive", stats.actors as f64),
            ("spent_usd", "What all tasks in the store have cost, billed or in doubt", stats.spent_usd.dollars()),
            ("billed_usd", "What the providers are known to have billed", stats.billed_usd().dollars()),
            ("in_doubt_usd", "The worst case of requests whose bill is unknown", stats.in_doubt_usd.dollars()),
            ("reserved_usd", "The worst case of the requests in flight", stats.reserved_usd.dollars()),
            ("concurrency", "The most live tasks", stats.concurrency as f64),
            ("paused", "1 during a pause", if stats.paused { 1.0 } else { 0.0 }),
            ("unavailable", "Models and tools that cannot be used", stats.unavailable.len() as f64),
        ] {
            registry.register(name, help, ConstGauge::new(value));
        }
        if let Some(cap) = stats.budget_usd {
            registry.register("budget_usd", "The job's budget", ConstGauge::new(cap.dollars()));
        }
        let mut text = String::new();
        // Writing to a string cannot fail.
        let _ = prometheus_client::encoding::text::encode(&mut text, &registry);
        text
    }
}

type Counters = Family<[(&'static str, String); 2], Counter>;

/// The encoder does not escape label values, so that is done here.
fn add(counters: &Counters, labels: [(&'static str, &str); 2], amount: u64) {
    counters.get_or_create(&labels.map(|(name, value)| (name, value.escape_default().collect()))).inc_by(amount);
}

fn task_counters(ended_by_agent: &BTreeMap<String, EndedTasks>) -> Counters {
    let counters = Counters::default();
    for (agent, ended) in ended_by_agent {
        for (state, &count) in &ended.by_state {
            add(&counters, [("agent", agent), ("outcome", &state.to_string())], count);
        }
    }
    counters
}

fn request_counters(totals: &Totals) -> Counters {
    let counters = Counters::default();
    for (name, model) in &totals.models {
        if model.replies() > 0 {
            add(&counters, [("model", name), ("outcome", "replied")], model.replies());
        }
        for (kind, &count) in &model.errors {
            add(&counters, [("model", name), ("outcome", kind.as_str())], count);
        }
    }
    counters
}

fn token_counters(totals: &Totals) -> Counters {
    let counters = Counters::default();
    for (name, model) in &totals.models {
        if model.replies() > 0 {
            add(&counters, [("model", name), ("kind", "input")], model.usage.input_tokens);
            add(&counters, [("model", name), ("kind", "output")], model.usage.output_tokens);
        }
    }
    counters
}

fn call_counters(totals: &Totals) -> Counters {
    let counters = Counters::default();
    for (name, tool) in &totals.tools {
        if &**name == ToolTotals::UNKNOWN {
            continue;
        }
        for (outcome, count) in tool.outcomes() {
            add(&counters, [("tool", name), ("outcome", outcome)], count);
        }
    }
    counters
}
