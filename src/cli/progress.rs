//! Progress: a bar on a terminal, and elsewhere a plain line now and then.

use std::io::IsTerminal;
use std::time::{Duration, Instant};

use indicatif::{HumanCount, ProgressDrawTarget, ProgressStyle};

use super::decide;
use super::format::{count, figure, time, unbilled};
use super::terminal::{BAR, clear_bar, escape_controls, say};
use crate::Stats;
use crate::report::Progress;
use crate::text::excerpt;

const LINE_EVERY: Duration = Duration::from_secs(10);
const MAX_REASON_CHARS: usize = 160;

pub(super) enum ProgressDisplay {
    Bar,
    Lines { last: Instant },
    Quiet,
}

impl ProgressDisplay {
    pub(super) fn for_stderr() -> Self {
        if !std::io::stderr().is_terminal() {
            return Self::Lines { last: Instant::now() };
        }
        let style = ProgressStyle::with_template("{wide_bar:.cyan/blue} {percent:>3}%\n{prefix}\n{wide_msg}")
            .expect("the template is valid");
        BAR.set_style(style.progress_chars("━╸─"));
        BAR.set_draw_target(ProgressDrawTarget::stderr());
        Self::Bar
    }

    pub(super) fn show(&mut self, progress: &Progress) {
        match self {
            Self::Bar if !decide::is_prompting() => {
                BAR.set_length(progress.total.unwrap_or(u64::MAX));
                BAR.set_position(progress.completed + progress.failed);
                let mut lines = vec![counts(progress)];
                lines.extend(variants(progress));
                lines.extend(unavailable(&progress.stats));
                BAR.set_prefix(escape_controls(&lines.join("\n")));
                BAR.set_message(cost_and_waits(progress));
            }
            Self::Lines { last } if last.elapsed() >= LINE_EVERY => {
                *last = Instant::now();
                say(line(progress));
            }
            _ => {}
        }
    }
}

impl Drop for ProgressDisplay {
    fn drop(&mut self) {
        clear_bar();
    }
}

/// The bar's lines of text as one.
pub(super) fn line(progress: &Progress) -> String {
    let counts = counts(progress);
    let rest = cost_and_waits(progress);
    let mut parts = vec![if rest.is_empty() { counts } else { format!("{counts}, {rest}") }];
    parts.extend(variants(progress));
    parts.extend(unavailable(&progress.stats));
    parts.join("; ")
}

fn counts(progress: &Progress) -> String {
    let Progress { completed, failed, failed_calls, tasks_per_second: speed, stats, .. } = progress;
    let of_total = progress.total.map(|total| format!(" of {}", HumanCount(total))).unwrap_or_default();
    let mut parts = Vec::new();
    if stats.paused {
        parts.push("paused".to_owned());
    }
    parts.push(format!("{}{of_total} done", HumanCount(completed + failed)));
    parts.push(format!("{} failed", HumanCount(*failed)));
    if *failed_calls > 0 {
        parts.push(count(*failed_calls, "failed call"));
    }
    for (name, &mean) in &progress.scores {
        parts.push(format!("{name} {}", figure(mean)));
    }
    parts.push(format!("{} live", HumanCount(stats.live as u64)));
    let decimals = if *speed < 100.0 { 1 } else { 0 };
    parts.push(format!("{speed:.decimals$} tasks/s"));
    parts.join(", ")
}

/// A line for each variant, if there are several.
fn variants(progress: &Progress) -> impl Iterator<Item = String> {
    progress.variants.iter().filter(|_| progress.variants.len() > 1).map(|(name, variant)| {
        let (done, total) = (HumanCount(variant.completed + variant.failed), HumanCount(variant.total));
        let scores: String = variant.scores.iter().map(|(name, &mean)| format!(", {name} {}", figure(mean))).collect();
        format!("{name}: {done} of {total} done, {} failed{scores}", HumanCount(variant.failed))
    })
}

/// The money, the time left and the waits.
fn cost_and_waits(progress: &Progress) -> String {
    let stats = &progress.stats;
    let mut parts = Vec::new();
    if !progress.unpriced {
        let of_budget = progress.budget_usd.map(|cap| format!(" of {cap}")).unwrap_or_default();
        let projected = progress.projected_usd.map(|total| format!(" (projected {total})")).unwrap_or_default();
        parts.push(format!("{}{of_budget} billed{projected}", stats.billed_usd()));
        parts.extend(unbilled(stats.in_doubt_usd, stats.reserved_usd));
    }
    if !stats.paused
        && let Some(tasks_left) = progress.left()
        && let Ok(time_left) = Duration::try_from_secs_f64(tasks_left as f64 / progress.tasks_per_second)
    {
        parts.push(format!("{} left", time(time_left)));
    }
    for (wait, count) in &stats.waiting {
        parts.push(format!("{count} waiting for {wait}"));
    }
    parts.extend(super::format::open_batches(&stats.open_batches));
    if stats.parked > 0 {
        parts.push(format!("{} waiting for a person", stats.parked));
    }
    parts.join(", ")
}

/// A line for each model and tool that cannot be used.
fn unavailable(stats: &Stats) -> Vec<String> {
    let mut lines = Vec::new();
    for (name, reason) in &stats.unavailable {
        lines.push(format!("{name} is unavailable: {}", excerpt(reason, MAX_REASON_CHARS).replace('\n', " ")));
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Usd;

    #[test]
    fn the_line_keeps_the_money_apart_and_says_what_holds_the_run_up() {
        let stats = Stats {
            spent_usd: Usd::new(5.0),
            in_doubt_usd: Usd::new(2.0),
            reserved_usd: Usd::new(1.0),
            paused: true,
            unavailable: [("lookup".to_owned(), "status 503:\nback soon".to_owned())].into(),
            ..Stats::default()
        };
        let progress =
            Progress { completed: 4, failed_calls: 7, budget_usd: Some(Usd::new(9.0)), stats, ..Progress::default() };
        assert_eq!(
            line(&progress),
            "paused, 4 done, 0 failed, 7 failed calls, 0 live, 0.0 tasks/s, $3.00 of $9.00 billed, $2.00 in doubt, \
             $1.00 reserved; lookup is unavailable: status 503: back soon"
        );
    }
}
