//! `regie show`.

use std::path::Path;

use serde_json::{Value, json};

use super::Outcome;
use super::format::{count, indent, millis, task_totals, tokens, tool_result, unbilled};
use super::terminal::{print, print_json};
use crate::agent::Spending;
use crate::job::JobError;
use crate::store::Archive;
use crate::text::excerpt;
use crate::{CallFault, Decision, Event, Record, Reply, Stop, TaskResult, Usd};

/// `--json` has the whole of everything.
const MAX_RESULT_CHARS: usize = 2000;

pub(super) fn show(store: &Path, task: &str, json: bool) -> Outcome {
    let archive = Archive::open(store)?;
    let records = archive.records(task)?;
    if records.is_empty() {
        return Err(JobError::file(store, format!("it holds no task `{task}`")));
    }
    let result = archive.result_from(task, &records)?;
    let earlier_result = if result.is_none() { archive.result(task)? } else { None };
    if json {
        return print_json(
            &json!({"id": task, "result": result.or(earlier_result), "steps": numbered_by_attempt(&records)}),
        );
    }
    let live_since = if result.is_none() { archive.holder()?.map(|holder| holder.since) } else { None };
    let footer = match (&result, &earlier_result) {
        (Some(result), _) => footer(result),
        (None, Some(earlier)) => {
            format!("The last attempt has not ended, so the earlier result stands.\n{}", footer(earlier))
        }
        (None, None) => format!("Task {task} has not ended."),
    };
    let mut lines = vec![timeline(&records, live_since), String::new(), footer];
    if let Some(money) = money(&records, live_since) {
        lines.push(money);
    }
    print(lines.join("\n"))
}

/// Each record with its `attempt`, counting from one.
fn numbered_by_attempt(records: &[Record]) -> Vec<Value> {
    let mut attempt = 0;
    let mut steps = Vec::new();
    for record in records {
        attempt += u32::from(record.task_start().is_some());
        let mut step = json!(record);
        step["attempt"] = attempt.into();
        steps.push(step);
    }
    steps
}

/// The three figures, unless all is billed.
fn money(records: &[Record], live_since: Option<u64>) -> Option<String> {
    let spending = Spending::of(records);
    let mut reserved = Usd::ZERO;
    for (position, record) in records.iter().enumerate() {
        if let Event::Requested { reserved: worst_case, .. } = &record.event
            && request_state(record, &records[position + 1..], live_since) == RequestState::InFlight
        {
            reserved += worst_case.usd;
        }
    }
    let unbilled = unbilled(spending.unsettled.usd - reserved, reserved);
    if unbilled.is_empty() {
        return None;
    }
    Some(format!("{} billed, {}", spending.billed().usd, unbilled.join(", ")))
}

/// Each step with its time since the first, and its branch.
fn timeline(records: &[Record], live_since: Option<u64>) -> String {
    let mut steps = Vec::new();
    for (position, record) in records.iter().enumerate() {
        let Some(mut text) = describe(record, &records[position + 1..], live_since) else { continue };
        let elapsed = format!("+{}", millis(record.at.saturating_sub(records[0].at)));
        let branch = record.thread.as_ref().map(|branch| format!("[{branch}] ")).unwrap_or_default();
        for attachment in record.event.attachments() {
            text += &format!("\nattached: {attachment}");
        }
        let indented = text.replace('\n', "\n             ");
        steps.push(format!("{elapsed:>9}  {branch}{indented}"));
    }
    steps.join("\n")
}

/// One step in words, or `None` if a later step says it all.
fn describe(record: &Record, later: &[Record], live_since: Option<u64>) -> Option<String> {
    Some(match &record.event {
        Event::Started(start) => match &start.call {
            Some(call) => format!("call {} {}", call.name, call.arguments),
            None if start.prompt.is_empty() => format!("{} starts with {}", start.agent, start.input),
            None => format!("user, to {}:\n{}", start.agent, start.prompt),
        },
        Event::Traced { traceparent } => format!("trace {}", traceparent.split('-').nth(1)?),
        Event::Requested { model, reserved, waited_ms, waited_for, .. } => {
            match request_state(record, later, live_since) {
                RequestState::Ended => format!("waited {} for {}", millis(*waited_ms), (*waited_for)?),
                RequestState::InFlight => format!("{model} is being asked, with {} reserved", reserved.usd),
                RequestState::Interrupted => {
                    format!("{model} was asked, and no reply is recorded; that left {} in doubt", reserved.usd)
                }
            }
        }
        Event::Replied { model, reply, cost_usd, cut_off_at, duration_ms, .. } => {
            let text = describe_reply(model, reply, *cost_usd, *duration_ms);
            match cut_off_at {
                Some(Event::NO_TURN) => {
                    format!("{text}\n(a control request or an interrupted hook, so only its cost counts)")
                }
                Some(limit) => format!("{text}\n(cut off at {} to fit the budget, so void)", count(*limit, "token")),
                None => text,
            }
        }
        Event::RequestFailed { model, message, released, duration_ms, .. } => {
            let bill = if released.tokens == 0 { "its bill is in doubt" } else { "not billed" };
            format!("{model} failed ({}, {bill}): {message}", millis(*duration_ms))
        }
        Event::Batched { model, member, .. } => format!("the request to {model} went into a batch, as {member}"),
        Event::Collected { .. } => return None,
        Event::WrittenOff { model, requests: 0, released } => {
            format!("the batch of {model} has ended, and {} of the reservation was released", released.usd)
        }
        Event::WrittenOff { model, requests, released, .. } => {
            format!("{} in doubt for {} to {model} was written off", released.usd, count((*requests).into(), "request"))
        }
        Event::CallStarted { call, withdrawn: false }
            if !is_from_live_run(record, live_since) && !has_result(record, *call, later) =>
        {
            format!("call {} of that reply started, and has no result; its outcome is unknown", call + 1)
        }
        Event::CallStarted { .. } => return None,
        Event::CallEnded { tool, result, fault, outcome_unknown, detail, duration_ms, waited_ms, .. } => {
            let mut facts = vec![millis(*duration_ms)];
            if *waited_ms > 0 {
                facts.push(format!("after waiting {}", millis(*waited_ms)));
            }
            // Released stores have only the fault.
            if *outcome_unknown || *fault == Some(CallFault::OutcomeUnknown) {
                facts.push("outcome unknown".to_owned());
            }
            let text = format!("{tool} ({}): {}", facts.join(", "), excerpt(&tool_result(result), MAX_RESULT_CHARS));
            match detail {
                Some(detail) => format!("{text}\n{}", indent(detail, "| ")),
                None => text,
            }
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
        Event::Edited(edit) => format!("the row is now {}", excerpt(&edit.input.to_string(), MAX_RESULT_CHARS)),
        Event::Scored(scoring) => {
            let mut lines = vec![format!("scored {}", json!(scoring.scores))];
            lines.extend(scoring.problems.iter().map(|(name, problem)| format!("{name}: {problem}")));
            lines.join("\n")
        }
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

#[derive(Clone, Copy, PartialEq)]
enum RequestState {
    /// Its reply or its failure is recorded.
    Ended,
    InFlight,
    Interrupted,
}

/// A branch has one request at a time, so only its next step can end one.
fn request_state(request: &Record, later: &[Record], live_since: Option<u64>) -> RequestState {
    let mut steps = later.iter().filter(|next| !matches!(next.event, Event::Edited(_)));
    let next = steps.find(|next| next.thread == request.thread || next.task_start().is_some());
    match next.map(|next| &next.event) {
        Some(Event::Replied { .. } | Event::RequestFailed { .. } | Event::Batched { .. }) => RequestState::Ended,
        None if is_from_live_run(request, live_since) => RequestState::InFlight,
        _ => RequestState::Interrupted,
    }
}

/// `live_since` is when the run began that may be working on the task now.
fn is_from_live_run(record: &Record, live_since: Option<u64>) -> bool {
    live_since.is_some_and(|since| record.at >= since)
}

fn has_result(started: &Record, position: u32, later: &[Record]) -> bool {
    let same_attempt = later.iter().take_while(|next| next.task_start().is_none());
    let mut same_branch = same_attempt.filter(|next| next.thread == started.thread);
    same_branch.any(|next| matches!(next.event, Event::CallEnded { call, .. } | Event::CallStarted { call, withdrawn: true } if call == position))
}

fn footer(result: &TaskResult) -> String {
    let trace = result.trace_id.as_ref().map(|id| format!("; trace {id}")).unwrap_or_default();
    let answer = match result.answer_cost_usd {
        Some(cost) if Some(cost) != result.cost_usd => format!("; the answer alone cost {cost}"),
        _ => String::new(),
    };
    format!("Task {} {}: {}{answer}{trace}", result.id, result.status(), task_totals(result))
}
