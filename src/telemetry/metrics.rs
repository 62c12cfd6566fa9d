//! The GenAI metrics, taken from a runtime's events. None is labelled by task.

use std::sync::Arc;

use opentelemetry::KeyValue;
use opentelemetry::metrics::{Counter, Histogram, Meter};

use super::provider_name;
use crate::agent::{CallFault, Event, Observer, Record, TaskResult};

/// An [`Observer`] that records durations, tokens and cost.
#[derive(Debug)]
pub struct Metrics {
    inference_duration: Histogram<f64>,
    input_tokens: Counter<u64>,
    output_tokens: Counter<u64>,
    cache_read_tokens: Counter<u64>,
    cache_write_tokens: Counter<u64>,
    cost: Counter<f64>,
    tool_duration: Histogram<f64>,
    agent_duration: Histogram<f64>,
}

impl Metrics {
    /// Creates the instruments on `meter`.
    pub fn new(meter: &Meter) -> Self {
        let histogram = |name: &'static str, first: f64, buckets: i32| {
            let boundaries = (0..buckets).map(|doublings| first * 2_f64.powi(doublings)).collect();
            meter.f64_histogram(name).with_unit("s").with_boundaries(boundaries).build()
        };
        let tokens =
            |kind| meter.u64_counter(format!("gen_ai.client.inference.usage.{kind}")).with_unit("{token}").build();
        Self {
            inference_duration: histogram("gen_ai.client.inference.duration", 0.01, 14),
            input_tokens: tokens("input_tokens"),
            output_tokens: tokens("output_tokens"),
            cache_read_tokens: tokens("cache_read.input_tokens"),
            cache_write_tokens: tokens("cache_write.input_tokens"),
            cost: meter.f64_counter("regie.cost").with_unit("USD").build(),
            tool_duration: histogram("gen_ai.execute_tool.duration", 0.01, 14),
            agent_duration: histogram("gen_ai.invoke_agent.duration", 0.1, 13),
        }
    }
}

fn seconds(milliseconds: u64) -> f64 {
    milliseconds as f64 / 1000.0
}

fn chat_attributes(model: &str) -> Vec<KeyValue> {
    let (provider, id) = model.split_once('/').unwrap_or_default();
    vec![
        KeyValue::new("gen_ai.operation.name", "chat"),
        KeyValue::new("gen_ai.provider.name", provider_name(provider).to_owned()),
        KeyValue::new("gen_ai.request.model", id.to_owned()),
    ]
}

impl Observer for Metrics {
    fn on_record(&self, _: &str, _: usize, record: &Record) {
        match &record.event {
            Event::Replied { model, reply, cost_usd, duration_ms, reused: None, .. } => {
                let mut attributes = chat_attributes(model);
                self.inference_duration.record(seconds(*duration_ms), &attributes);
                self.cost.add(cost_usd.unwrap_or_default().dollars(), &attributes);
                attributes.push(KeyValue::new("gen_ai.token.modality", "text"));
                let usage = reply.usage.unwrap_or_default();
                for (counter, count) in [
                    (&self.input_tokens, usage.input_tokens),
                    (&self.output_tokens, usage.output_tokens),
                    (&self.cache_read_tokens, usage.cache_read_tokens),
                    (&self.cache_write_tokens, usage.cache_write_tokens),
                ] {
                    if count > 0 {
                        counter.add(count, &attributes);
                    }
                }
            }
            Event::RequestFailed { model, kind, duration_ms, .. } => {
                let mut attributes = chat_attributes(model);
                attributes.push(KeyValue::new("error.type", kind.as_str()));
                self.inference_duration.record(seconds(*duration_ms), &attributes);
            }
            // Tool names that a model made up would give the label unboundedly many values.
            Event::CallEnded { tool, fault, duration_ms, .. } if *fault != Some(CallFault::UnknownTool) => {
                let mut attributes = vec![KeyValue::new("gen_ai.tool.name", Arc::clone(tool))];
                if let Some(fault) = fault {
                    attributes.push(KeyValue::new("error.type", fault.as_str()));
                }
                self.tool_duration.record(seconds(*duration_ms), &attributes);
            }
            _ => {}
        }
    }

    fn on_result(&self, agent: &str, result: &TaskResult) {
        let mut attributes = vec![
            KeyValue::new("gen_ai.operation.name", "invoke_agent"),
            KeyValue::new("gen_ai.agent.name", agent.to_owned()),
        ];
        if let Some(error) = &result.error {
            attributes.push(KeyValue::new("error.type", error.kind.to_string()));
        }
        self.agent_duration.record(seconds(result.duration_ms), &attributes);
    }
}
