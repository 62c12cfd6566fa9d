//! `regie show`.

use std::path::Path;

use serde_json::{Value, json};

use super::Outcome;
use super::format::{count, indent, millis, task_totals, tokens, tool_result, unbilled};
use super::terminal::{print, print_json};
use crate::agent::{Decision, Event, Pending, TaskResult};
use crate::job::JobError;
use crate::limit::Bill;
use crate::report::{Step, TaskSteps};
use crate::store::Archive;
use crate::text::excerpt;
use crate::transcript::{Reply, Stop};
use crate::usage::Usd;

/// `--json` has the whole of everything.
const MAX_RESULT_CHARS: usize = 2000;

pub(super) fn show(store: &Path, task: &str, json: bool) -> Outcome {
    let archive = Archive::open(store)?;
    let TaskSteps { steps, money } = TaskSteps::of(&archive, task)?;
    if steps.is_empty() {
        return Err(JobError::file(store, format!("it holds no task `{task}`")));
    }
    let result = archive.result(task)?;
    if json {
        return print_json(
            &json!({"id": task, "result": result, "steps": numbered_by_attempt(&steps), "money": money}),
        );
    }
    let footer = match &result {
        Some(result) if archive.state(task)?.has_ended() => footer(result),
        Some(earlier) => format!("The last attempt has not ended, so the earlier result stands.\n{}", footer(earlier)),
        None => format!("Task {task} has not ended."),
    };
    let mut lines = vec![timeline(&steps), String::new(), footer];
    let unbilled = unbilled(money.in_doubt, money.reserved);
    if !unbilled.is_empty() {
        lines.push(format!("{} billed, {}", money.billed, unbilled.join(", ")));
    }
    print(lines.join("\n"))
}

/// Each step with its `attempt`, counting from one.
fn numbered_by_attempt(steps: &[Step]) -> Vec<Value> {
    let mut attempt = 0;
    let numbered = |step: &Step| {
        attempt += u32::from(step.record.task_start().is_some());
        let mut step = json!(step);
        step["attempt"] = attempt.into();
        step
    };
    steps.iter().map(numbered).collect()
}

/// Each step with its time since the first, and its branch.
fn timeline(steps: &[Step]) -> String {
    let mut lines = Vec::new();
    for Step { record, pending, .. } in steps {
        let Some(mut text) = describe(&record.event, *pending) else { continue };
        let elapsed = format!("+{}", millis(record.at.saturating_sub(steps[0].record.at)));
        let branch = record.branch.as_ref().map(|branch| format!("[{branch}] ")).unwrap_or_default();
        for attachment in record.event.attachments() {
            text += &format!("\nattached: {attachment}");
        }
        let indented = text.replace('\n', "\n             ");
        lines.push(format!("{elapsed:>9}  {branch}{indented}"));
    }
    lines.join("\n")
}

/// One step in words, or `None` if a later step says it all.
fn describe(event: &Event, pending: Option<Pending>) -> Option<String> {
    Some(match event {
        Event::Started(start) => match &start.call {
            Some(call) => format!("call {} {}", call.name, call.arguments),
            None if start.prompt.is_empty() => format!("{} starts with {}", start.agent, start.input),
            None => format!("user, to {}:\n{}", start.agent, start.prompt),
        },
        Event::Traced { traceparent } => format!("trace {}", traceparent.split('-').nth(1)?),
        Event::Requested { model, reserved, waited_ms, waited_for, .. } => match pending {
            None => format!("waited {} for {}", millis(*waited_ms), (*waited_for)?),
            Some(Pending::InFlight | Pending::InBatch) => {
                format!("{model} is being asked, with {} reserved", reserved.usd)
            }
            Some(Pending::Lost) => {
                format!("{model} was asked, and no reply is recorded; that left {} in doubt", reserved.usd)
            }
        },
        Event::Duplicated(original) => match original.row.as_str() {
            "" => "the row that ran in its place is no longer among the rows".to_owned(),
            row => format!("the row is a duplicate, and takes the outcome of row {row}"),
        },
        Event::Replied { model, reply, cost_usd, cut_off_at, duration_ms, reused, .. } => {
            let text = describe_reply(model, reply, *cost_usd, *duration_ms);
            match cut_off_at {
                _ if reused.is_some() => format!("{text}\n(reused, so no request was sent)"),
                Some(Event::NO_TURN) => {
                    format!("{text}\n(a control request or an interrupted hook, so only its cost counts)")
                }
                Some(limit) => format!("{text}\n(cut off at {} to fit the budget, so void)", count(*limit, "token")),
                None => text,
            }
        }
        Event::RequestFailed { model, message, duration_ms, .. } => {
            let bill = if matches!(event.bill(), Bill::Unknown) { "its bill is in doubt" } else { "not billed" };
            format!("{model} failed ({}, {bill}): {message}", millis(*duration_ms))
        }
        Event::Batched { model, member, .. } => format!("the request to {model} went into a batch, as {member}"),
        Event::Collected { .. } => return None,
        Event::Unclaimed { model, cost_usd, .. } => {
            format!("a reply of {model} in a batch was no longer needed, and was billed {cost_usd}")
        }
        Event::WrittenOff { model, requests: 0, released } => {
            format!("the batch of {model} has ended, and {} of the reservation was released", released.usd)
        }
        Event::WrittenOff { model, requests, released, .. } => {
            format!("{} in doubt for {} to {model} was written off", released.usd, count((*requests).into(), "request"))
        }
        Event::CallStarted { call, .. } if pending == Some(Pending::Lost) => {
            format!("call {} of that reply started, and has no result; its outcome is unknown", call + 1)
        }
        Event::CallStarted { .. } => return None,
        Event::CallEnded { tool, result, outcome_unknown, detail, duration_ms, waited_ms, .. } => {
            let mut facts = vec![millis(*duration_ms)];
            if *waited_ms > 0 {
                facts.push(format!("after waiting {}", millis(*waited_ms)));
            }
            if *outcome_unknown {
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
    let mut facts = vec![millis(duration_ms), reply.usage.as_ref().map_or("no usage reported".to_owned(), tokens)];
    facts.extend(cost.map(|cost| cost.to_string()));
    if reply.stop != Stop::End {
        facts.push(format!("stopped: {}", json!(reply.stop)));
    }
    let mut lines = Vec::from_iter(Some(reply.text().into_owned()).filter(|text| !text.is_empty()));
    lines.extend(reply.calls().map(|call| format!("call {} {}", call.name, call.arguments)));
    format!("{model} ({}):\n{}", facts.join(", "), lines.join("\n"))
}

fn footer(result: &TaskResult) -> String {
    let trace = result.trace_id.as_ref().map(|id| format!("; trace {id}")).unwrap_or_default();
    let answer = match result.answer_cost_usd {
        Some(cost) if Some(cost) != result.cost_usd => format!("; the answer alone cost {cost}"),
        _ => String::new(),
    };
    format!("Task {} {}: {}{answer}{trace}", result.id, result.status(), task_totals(result))
}
