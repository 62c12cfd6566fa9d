//! What a run says when it is over.

use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use indicatif::HumanCount;

use super::terminal::{count, time};
use crate::job::{Ending, Running, Summary};
use crate::report::FailureGroup;
use crate::{FailureKind, StopReason, Usage, Usd};

/// What is still needed of a run once it has been consumed.
pub(super) struct Files {
    output: Option<PathBuf>,
    store: Option<PathBuf>,
    is_simulated: bool,
}

impl Files {
    pub(super) fn of(running: &Running) -> Self {
        let (output, store) = (running.output_path().map(Path::to_owned), running.store_path().map(Path::to_owned));
        Self { output, store, is_simulated: running.job.is_simulated() }
    }
}

pub(super) fn tokens(usage: &Usage) -> String {
    let cached = if usage.cache_read_tokens > 0 {
        format!(" ({} cached)", HumanCount(usage.cache_read_tokens))
    } else {
        String::new()
    };
    format!("{} tokens in{cached}, {} out", HumanCount(usage.input_tokens), HumanCount(usage.output_tokens))
}

pub(super) fn cache_saving(dollars: f64) -> Option<String> {
    let amount = Usd::new(dollars.abs());
    (amount > Usd::ZERO).then(|| {
        if dollars > 0.0 {
            format!("caching saved {amount}")
        } else {
            format!("caching cost {amount} more than it saved")
        }
    })
}

pub(super) fn describe(summary: &Summary, files: &Files, is_single: bool) -> String {
    let progress = &summary.progress;
    let mut lines = Vec::new();
    if !is_single {
        let left = progress
            .left()
            .filter(|&left| left > 0)
            .map(|left| format!(", {} left", HumanCount(left)))
            .unwrap_or_default();
        lines.push(format!(
            "{} completed, {} failed{left}, in {}",
            HumanCount(progress.completed),
            HumanCount(progress.failed),
            time(summary.elapsed)
        ));
    }
    lines.extend(failed_tasks(summary, is_single));
    lines.extend(failed_calls(summary));
    lines.push(cost(summary, files));
    lines.extend(stop(summary, files));
    lines.extend(files.output.iter().map(|path| format!("Results: {}", path.display())));
    lines.extend(files.store.iter().map(|path| format!("Store: {0} (see `regie report {0}`)", path.display())));
    lines.join("\n")
}

/// A line for each kind, with its commonest message.
fn failed_tasks(summary: &Summary, is_single: bool) -> impl Iterator<Item = String> {
    let mut kinds = IndexMap::new();
    for group in &summary.failures {
        kinds.entry(group.kind).or_insert((0, group)).0 += group.count;
    }
    // Their message is the stop's, which has a line of its own.
    let were_stopped = matches!(summary.ending, Ending::Stopped(_));
    kinds.into_iter().filter_map(move |(kind, (tasks, commonest))| {
        match were_stopped && kind == FailureKind::Cancelled {
            true => (!is_single).then(|| format!("  {} {kind} by the stop", HumanCount(tasks))),
            false if is_single => Some(format!("Failed ({kind}): {}", commonest.message)),
            false => Some(format!("  {} {kind}, such as {}", HumanCount(tasks), example(commonest))),
        }
    })
}

/// A model may answer although every call failed, so the count of tasks alone can mislead.
fn failed_calls(summary: &Summary) -> impl Iterator<Item = String> {
    summary.tools.iter().filter_map(|(name, tool)| {
        let (failed, calls) = (HumanCount(tool.errors), count(tool.calls, "call"));
        Some(format!("{failed} of {calls} to `{name}` failed, such as in {}", example(tool.failures.first()?)))
    })
}

fn example<K>(group: &FailureGroup<K>) -> String {
    format!("task {}: {}", group.examples.first().map_or("", String::as_str), group.message.replace('\n', " "))
}

fn cost(summary: &Summary, files: &Files) -> String {
    let total = summary.progress.stats.spent_usd;
    let mut parts = vec![match summary.spent_usd {
        _ if summary.progress.unpriced => "Cost: unknown, since a model has no price".to_owned(),
        spent if spent == total => format!("Cost: {spent}"),
        spent => format!("Cost: {spent} in this run, {total} in all"),
    }];
    parts.push(tokens(&summary.usage));
    parts.extend(cache_saving(summary.cache_saving_usd));
    parts.extend(summary.cost_estimated.then(|| "requests with an unknown bill count at their worst case".to_owned()));
    parts.extend(files.is_simulated.then(|| "simulated, so nothing was billed".to_owned()));
    parts.join("; ")
}

fn stop(summary: &Summary, files: &Files) -> Option<String> {
    let progress = &summary.progress;
    let go_on = if files.store.is_some() { " The same command goes on from here." } else { "" };
    Some(match &summary.ending {
        Ending::Finished => return None,
        Ending::Approvals => {
            let store = files.store.as_deref().unwrap_or(Path::new("STORE")).display();
            let waiting = count(progress.left().unwrap_or_default(), "task");
            format!(
                "Stopped: {waiting} left waiting for approval. See `regie approvals {store}`, then `regie approve` or `regie deny`.{go_on}"
            )
        }
        Ending::FailureRate(most) => {
            format!("Stopped: more than {:.0}% of the tasks failed (`max_failure_rate`).{go_on}", most * 100.0)
        }
        Ending::Stopped(reason @ StopReason::Budget { cap, needed, spent }) => {
            let more = match progress.projected_usd {
                Some(total) => format!(
                    "The rest is likely to need {} more, so raise --budget to about {}",
                    total - *spent,
                    total.max(*cap) + *needed
                ),
                None => format!(
                    "It needs at least {} more: raise --budget, or lower `max_output_tokens`",
                    *spent + *needed - *cap
                ),
            };
            format!("Stopped: {reason}. {more}.{go_on}")
        }
        Ending::Stopped(StopReason::Requested) => format!("Stopped.{go_on}"),
        Ending::Stopped(reason) => format!("Stopped: {}.{go_on}", reason.to_string().trim_end_matches('.')),
        Ending::Refused(why) => format!("error: {why}"),
        Ending::Broken(why) => format!("Stopped: {why}.{go_on}"),
    })
}
