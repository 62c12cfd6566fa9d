//! `regie show`.

use std::path::Path;

use serde_json::json;

use super::terminal::{count, millis, print, print_json};
use super::{Outcome, summary};
use crate::job::JobError;
use crate::store::Archive;
use crate::text::excerpt;
use crate::{Decision, Event, Record, Stop, TaskResult};

/// `--json` has the whole of everything.
const MAX_RESULT_CHARS: usize = 2000;

pub(super) fn show(store: &Path, task: &str, json: bool) -> Outcome {
    let records = Archive::open(store)?.records(task)?;
    let Some(first) = records.first() else { return Err(JobError::file(store, format!("it holds no task `{task}`"))) };
    let result = TaskResult::from_records(task, &records);
    if json {
        return print_json(&json!({"id": task, "result": result, "steps": records}));
    }
    let steps = records.iter().enumerate().filter_map(|(position, record)| {
        let thread = record.thread.as_ref().map(|thread| format!("[{thread}] ")).unwrap_or_default();
        let text = describe(record, &records[position + 1..])?.replace('\n', "\n             ");
        Some(format!("{:>9}  {thread}{text}", format!("+{}", millis(record.at.saturating_sub(first.at)))))
    });
    let footer = result.map_or_else(|| format!("Task {task} has not ended."), |result| footer(&result));
    print(format!("{}\n\n{footer}", steps.collect::<Vec<_>>().join("\n")))
}

/// One step in words, unless it says nothing that the next does not.
fn describe(record: &Record, later: &[Record]) -> Option<String> {
    Some(match &record.event {
        Event::Started(start) => match &start.call {
            Some(call) => format!("call {} {}", call.name, call.arguments),
            None if start.prompt.is_empty() => format!("{} starts with {}", start.agent, start.input),
            None => format!("user, to {}:\n{}", start.agent, start.prompt),
        },
        Event::Traced { traceparent } => format!("trace {}", traceparent.split('-').nth(1)?),
        Event::Requested { model, reserved, .. } if !is_settled(record, later) => {
            format!("{model} was asked, and no reply is recorded; its reservation of {} counts as spent", reserved.usd)
        }
        Event::Requested { waited_ms, waited_for, .. } => {
            format!("waited {} for {}", millis(*waited_ms), (*waited_for)?)
        }
        Event::Replied { model, reply, cost_usd, duration_ms, .. } => {
            let mut facts = vec![
                millis(*duration_ms),
                reply.usage.as_ref().map_or_else(|| "no usage reported".to_owned(), summary::tokens),
            ];
            facts.extend(cost_usd.map(|cost| cost.to_string()));
            facts.extend((reply.stop != Stop::End).then(|| format!("stopped: {}", json!(reply.stop))));
            let text = Some(reply.text().into_owned()).filter(|text| !text.is_empty());
            let said =
                text.into_iter().chain(reply.calls().map(|call| format!("call {} {}", call.name, call.arguments)));
            format!("{model} ({}):\n{}", facts.join(", "), said.collect::<Vec<_>>().join("\n"))
        }
        Event::RequestFailed { model, message, released, duration_ms, .. } => {
            let bill = if released.tokens == 0 { "its reservation counts as spent" } else { "not billed" };
            format!("{model} failed ({}, {bill}): {message}", millis(*duration_ms))
        }
        Event::CallStarted { .. } => return None,
        Event::CallEnded { tool, result, duration_ms, waited_ms, .. } => {
            let waited = if *waited_ms > 0 { format!(", after waiting {}", millis(*waited_ms)) } else { String::new() };
            let shown = result.outcome().map_or_else(|error| format!("failed: {error}"), |data| data.to_string());
            format!("{tool} ({}{waited}): {}", millis(*duration_ms), excerpt(&shown, MAX_RESULT_CHARS))
        }
        Event::Asked { approval, .. } => format!("{} waits for a person, as {}", approval.tool, approval.id),
        Event::Decided { id, decision, .. } => match decision {
            Decision::Approve => format!("{id} was approved"),
            Decision::Deny(_) => format!("{id} was denied"),
            Decision::Answer(_) => format!("{id} was answered"),
        },
        Event::Nudged { text, .. } => format!("runtime: {text}"),
        Event::Compacted { messages, note } => format!("compacted {}:\n{note}", count(*messages as u64, "message")),
        Event::Escalated { trigger } => format!("escalated, on {}", json!(trigger)),
        Event::HandedOff { agent } => format!("handed to {agent}"),
        Event::Ended { error: Some(error), .. } => format!("failed, {error}"),
        Event::Ended { output: Some(output), .. } => format!("completed with {output}"),
        Event::Ended { .. } => "completed".to_owned(),
    })
}

/// A thread has one request at a time, so only its next step can settle one.
fn is_settled(request: &Record, later: &[Record]) -> bool {
    let next = later.iter().find(|next| next.thread == request.thread);
    next.is_some_and(|next| matches!(next.event, Event::Replied { .. } | Event::RequestFailed { .. }))
}

pub(super) fn books(result: &TaskResult) -> String {
    let cost = result.cost_usd.map_or_else(
        || "cost unknown".to_owned(),
        |cost| format!("{cost}{}", if result.cost_estimated { " at most" } else { "" }),
    );
    format!(
        "{cost}, {}, {}, {}",
        summary::tokens(&result.usage),
        count(result.turns.into(), "turn"),
        millis(result.duration_ms)
    )
}

fn footer(result: &TaskResult) -> String {
    let trace = result.trace_id.as_ref().map(|id| format!("; trace {id}")).unwrap_or_default();
    format!("Task {} {}: {}{trace}", result.id, result.status(), books(result))
}
