//! What a run says when it is over.

use std::path::{Path, PathBuf};

use indicatif::HumanCount;

use super::terminal::{count, time};
use crate::job::{Ending, Running, Summary};
use crate::text::excerpt;
use crate::{StopReason, Usage, Usd};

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
    for (kind, (number, id, message)) in &summary.failures {
        let message = excerpt(message, 300);
        lines.push(if is_single {
            format!("Failed ({kind}): {message}")
        } else {
            format!("  {} {kind}, such as task {id}: {message}", HumanCount(*number))
        });
    }
    lines.push(cost(summary, files));
    lines.extend(stop(summary, files));
    lines.extend(files.output.iter().map(|path| format!("Results: {}", path.display())));
    lines.extend(files.store.iter().map(|path| format!("Store: {0} (see `regie report {0}`)", path.display())));
    lines.join("\n")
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
