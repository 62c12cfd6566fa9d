//! What a run says when it is over.

use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use indicatif::HumanCount;

use super::format::{cache_saving, count, projection, time, tokens};
use super::scores;
use crate::job::{Ending, Running, Summary};
use crate::report::{FailureGroup, Progress};
use crate::store::Archive;
use crate::{FailureKind, StopReason, Usd};

/// What the summary needs from a [`Running`], copied before `finish` consumes it.
pub(super) struct RunDetails {
    output: Option<PathBuf>,
    store: Option<PathBuf>,
    /// What to say of simulated models.
    simulation: Option<&'static str>,
    /// Which tools a rehearsal did not run.
    stand_ins: Option<String>,
    /// What earlier runs were billed.
    billed_before: Usd,
}

impl RunDetails {
    pub(super) fn of(running: &Running) -> Self {
        Self {
            output: running.output_path().map(Path::to_owned),
            store: running.store_path().map(Path::to_owned),
            simulation: match running.job().simulated_models() {
                0 => None,
                all if all == running.job().models.len() => Some("simulated, so nothing was billed"),
                _ => Some("the part of `sim/` models is simulated, and the rest is real"),
            },
            stand_ins: running.job().rehearsal.as_ref().and_then(|rehearsal| rehearsal.notice()),
            billed_before: running.progress().stats.billed_usd(),
        }
    }
}

/// A run of one prompt that prints `only_answer` has no use for counts of tasks.
pub(super) fn describe(summary: &Summary, details: &RunDetails, only_answer: bool) -> String {
    let mut lines = Vec::from_iter((!only_answer).then(|| task_counts(summary)));
    lines.extend(failed_tasks(summary, only_answer));
    lines.extend(failed_calls(summary));
    lines.extend(details.stand_ins.as_ref().map(|notice| format!("Not run: {notice}")));
    lines.extend(scores::describe_all(&summary.scores, &summary.variants));
    lines.push(cost(summary, details));
    lines.extend(summary.projection.as_ref().filter(|_| summary.variants.is_empty()).map(projection));
    lines.extend(why_stopped(summary, details));
    if let Some(open) = super::format::open_batches(&summary.progress.stats.open_batches) {
        lines.push(format!("Left running: {open}. The same command collects them, and --cancel-batches cancels them."));
    }
    lines.extend(details.output.as_ref().map(|path| format!("Results: {}", path.display())));
    if summary.cut_cells > 0 {
        lines.push(format!(
            "Cells cut to a workbook's 32,767 characters: {}. A .jsonl, .csv or .parquet output holds them whole",
            summary.cut_cells
        ));
    }
    for path in &summary.output_backups {
        lines.push(format!("The results had been edited; that version is kept as {}", path.display()));
    }
    if let Some(path) = &details.store {
        let command = if summary.variants.len() > 1 { "compare" } else { "report" };
        lines.push(format!("Store: {0} (see `regie {command} {0}`)", path.display()));
    }
    lines.join("\n")
}

fn task_counts(summary: &Summary) -> String {
    let progress = &summary.progress;
    let left = match progress.left() {
        Some(left) if left > 0 => format!(", {} left", HumanCount(left)),
        _ => String::new(),
    };
    format!(
        "{} completed, {} failed{left}, in {}",
        HumanCount(progress.completed),
        HumanCount(progress.failed),
        time(summary.elapsed)
    )
}

/// A line for each kind, with its commonest message.
fn failed_tasks(summary: &Summary, only_answer: bool) -> Vec<String> {
    // The groups are sorted by size, so the first of a kind is its commonest.
    let mut kinds = IndexMap::new();
    for group in &summary.failures {
        let (tasks, _commonest) = kinds.entry(group.kind).or_insert((0, group));
        *tasks += group.count;
    }
    let was_stopped = matches!(summary.ending, Ending::Stopped(_));
    let mut lines = Vec::new();
    for (kind, (tasks, commonest)) in kinds {
        if was_stopped && kind == FailureKind::Cancelled {
            // Their message is the reason for the stop, which has a line of its own.
            if !only_answer {
                lines.push(format!("  {} {kind} by the stop", HumanCount(tasks)));
            }
        } else if only_answer {
            lines.push(format!("Failed ({kind}): {}", commonest.message));
        } else {
            lines.push(format!("  {} {kind}, such as {}", HumanCount(tasks), example(commonest)));
        }
    }
    lines
}

/// A model may answer although every call failed, so the count of tasks alone can mislead.
fn failed_calls(summary: &Summary) -> Vec<String> {
    let mut lines = Vec::new();
    for (name, tool) in &summary.tools {
        let Some(commonest) = tool.failures.first() else { continue };
        let failed = HumanCount(tool.errors);
        let calls = count(tool.calls, "call");
        lines.push(format!("{failed} of {calls} to `{name}` failed, such as in {}", example(commonest)));
    }
    lines
}

fn example<K>(group: &FailureGroup<K>) -> String {
    format!("task {}: {}", group.examples.first().map_or("", String::as_str), group.message.replace('\n', " "))
}

fn cost(summary: &Summary, details: &RunDetails) -> String {
    let stats = &summary.progress.stats;
    let billed = stats.billed_usd();
    let label = if details.simulation.is_some() { "" } else { " billed" };
    let mut parts = vec![if summary.progress.unpriced {
        "Cost: unknown, since a model has no price".to_owned()
    } else if details.billed_before == Usd::ZERO {
        format!("Cost: {billed}{label}")
    } else {
        format!("Cost: {}{label} in this run, {billed} in all", billed - details.billed_before)
    }];
    if stats.in_doubt_usd > Usd::ZERO {
        parts.push(format!("{} in doubt, the worst case of requests with an unknown bill", stats.in_doubt_usd));
    }
    if stats.reserved_usd > Usd::ZERO {
        parts.push(format!("{} reserved for requests in batches", stats.reserved_usd));
    }
    parts.push(tokens(&summary.usage));
    parts.extend(cache_saving(summary.cache_saving_usd));
    parts.extend(super::format::tier_saving(summary.tier_saving_usd));
    parts.extend(super::format::reuse(summary.reuse));
    parts.extend(details.simulation.map(str::to_owned));
    parts.join("; ")
}

fn why_stopped(summary: &Summary, details: &RunDetails) -> Option<String> {
    let progress = &summary.progress;
    let resume_hint = if details.store.is_some() { " Run the same command to resume." } else { "" };
    let cause = progress.stop_cause.as_deref()?;
    Some(match &summary.ending {
        Ending::Approvals => format!("Stopped: {}.{resume_hint}", left_for_approval(progress, details)),
        Ending::FailureRate(_) => format!("Stopped: {cause} (`max_failure_rate`).{resume_hint}"),
        Ending::Stopped(StopReason::Budget { cap, needed, .. }) => {
            let mut advice = budget_advice(*cap, *needed, progress);
            if progress.stats.in_doubt_usd > Usd::ZERO && details.store.is_some() {
                advice += &format!(
                    ". The {} in doubt counts against the budget too: check the provider's bill, and add --write-off",
                    progress.stats.in_doubt_usd
                );
            }
            format!("Stopped: {cause}. {advice}.{resume_hint}")
        }
        Ending::Stopped(StopReason::Requested) => format!("Stopped.{resume_hint}"),
        Ending::Refused(why) => format!("error: {why}"),
        _ => format!("Stopped: {}.{resume_hint}", cause.trim_end_matches('.')),
    })
}

/// Tasks that wait for a person keep their money, so others may not have been able to start.
fn left_for_approval(progress: &Progress, details: &RunDetails) -> String {
    let waiting = details.store.as_deref().and_then(waiting_tasks).or(progress.left()).unwrap_or_default();
    let mut text = format!("{} left waiting for approval", count(waiting, "task"));
    if progress.budget_usd.is_some() && progress.left().is_none_or(|left| left > waiting) {
        text += ". The other tasks wait for the money that is set aside for these, or for a higher --budget";
    }
    let store = details.store.as_deref().unwrap_or(Path::new("STORE")).display();
    format!("{text}. See `regie approvals {store}`, then `regie approve` or `regie deny`")
}

fn waiting_tasks(store: &Path) -> Option<u64> {
    Some(Archive::open(store).ok()?.count_waiting_tasks().ok()? as u64)
}

/// It goes by billed money alone, since money in doubt says nothing about what tasks cost.
fn budget_advice(cap: Usd, needed: Usd, progress: &Progress) -> String {
    let billed = progress.stats.billed_usd();
    let enough = progress.projected_usd.unwrap_or(billed) + needed;
    if enough <= cap && progress.stats.in_doubt_usd > Usd::ZERO {
        return format!("Only {billed} is known to be billed");
    }
    match progress.projected_usd {
        Some(total) => format!(
            "The rest is likely to need {} more, so raise --budget to about {}",
            total - billed,
            total.max(cap) + needed
        ),
        None if enough > cap => {
            format!("It needs at least {} more: raise --budget, or lower `max_output_tokens`", enough - cap)
        }
        None => "Raise --budget, or lower `max_output_tokens`".to_owned(),
    }
}
