//! `regie show`.

use std::path::Path;

use serde_json::json;

use super::Outcome;
use super::format::{count, millis, task_totals, tokens, tool_result};
use super::terminal::{print, print_json};
use crate::job::JobError;
use crate::store::Archive;
use crate::text::excerpt;
use crate::{Decision, Event, Record, Reply, Stop, TaskResult, Usd};

/// `--json` has the whole of everything.
const MAX_RESULT_CHARS: usize = 2000;

pub(super) fn show(store: &Path, task: &str, json: bool) -> Outcome {
    let records = Archive::open(store)?.records(task)?;
    if records.is_empty() {
        return Err(JobError::file(store, format!("it holds no task `{task}`")));
    }
    let result = TaskResult::from_records(task, &records);
    if json {
        return print_json(&json!({"id": task, "result": result, "steps": records}));
    }
    let footer = match result {
        Some(result) => footer(&result),
        None => format!("Task {task} has not ended."),
    };
    print(format!("{}\n\n{footer}", timeline(&records)))
}

/// Each step with its time since the first, and its branch.
fn timeline(records: &[Record]) -> String {
    let mut steps = Vec::new();
    for (position, record) in records.iter().enumerate() {
        let Some(text) = describe(record, &records[position + 1..]) else { continue };
        let elapsed = format!("+{}", millis(record.at.saturating_sub(records[0].at)));
        let branch = record.thread.as_ref().map(|branch| format!("[{branch}] ")).unwrap_or_default();
        let indented = text.replace('\n', "\n             ");
        steps.push(format!("{elapsed:>9}  {branch}{indented}"));
    }
    steps.join("\n")
}

/// One step in words, or `None` if a later step says it all.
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
        Event::Requested { waited_ms, waited_for: Some(wait), .. } => {
            format!("waited {} for {wait}", millis(*waited_ms))
        }
        Event::Requested { waited_for: None, .. } => return None,
        Event::Replied { model, reply, cost_usd, duration_ms, .. } => {
            describe_reply(model, reply, *cost_usd, *duration_ms)
        }
        Event::RequestFailed { model, message, released, duration_ms, .. } => {
            let bill = if released.tokens == 0 { "its reservation counts as spent" } else { "not billed" };
            format!("{model} failed ({}, {bill}): {message}", millis(*duration_ms))
        }
        Event::WrittenOff { model, released, .. } => format!("{} in doubt for {model} was written off", released.usd),
        Event::CallStarted { .. } => return None,
        Event::CallEnded { tool, result, duration_ms, waited_ms, .. } => {
            let waited = if *waited_ms > 0 { format!(", after waiting {}", millis(*waited_ms)) } else { String::new() };
            let shown = tool_result(result);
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

fn describe_reply(model: &str, reply: &Reply, cost: Option<Usd>, duration_ms: u64) -> String {
    let mut facts = vec![millis(duration_ms)];
    facts.push(match &reply.usage {
        Some(usage) => tokens(usage),
        None => "no usage reported".to_owned(),
    });
    if let Some(cost) = cost {
        facts.push(cost.to_string());
    }
    if reply.stop != Stop::End {
        facts.push(format!("stopped: {}", json!(reply.stop)));
    }
    let mut lines = Vec::new();
    let text = reply.text();
    if !text.is_empty() {
        lines.push(text.into_owned());
    }
    for call in reply.calls() {
        lines.push(format!("call {} {}", call.name, call.arguments));
    }
    format!("{model} ({}):\n{}", facts.join(", "), lines.join("\n"))
}

/// A branch has one request at a time, so only its next step can settle one.
fn is_settled(request: &Record, later: &[Record]) -> bool {
    let next = later.iter().find(|next| next.thread == request.thread);
    next.is_some_and(|next| matches!(next.event, Event::Replied { .. } | Event::RequestFailed { .. }))
}

fn footer(result: &TaskResult) -> String {
    let trace = result.trace_id.as_ref().map(|id| format!("; trace {id}")).unwrap_or_default();
    format!("Task {} {}: {}{trace}", result.id, result.status(), task_totals(result))
}
