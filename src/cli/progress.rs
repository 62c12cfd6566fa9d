//! Progress: a bar on a terminal, and elsewhere a plain line now and then.

use std::io::IsTerminal;
use std::time::{Duration, Instant};

use indicatif::{HumanCount, ProgressDrawTarget, ProgressStyle};

use super::decide;
use super::format::time;
use super::terminal::{BAR, clear_bar, say};
use crate::report::Progress;

const LINE_EVERY: Duration = Duration::from_secs(10);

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
                BAR.set_prefix(counts(progress));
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

/// The bar's two lines of text as one.
pub(super) fn line(progress: &Progress) -> String {
    let counts = counts(progress);
    let rest = cost_and_waits(progress);
    if rest.is_empty() { counts } else { format!("{counts}, {rest}") }
}

fn counts(progress: &Progress) -> String {
    let Progress { completed, failed, tasks_per_second: speed, stats, .. } = progress;
    let of_total = progress.total.map(|total| format!(" of {}", HumanCount(total))).unwrap_or_default();
    let decimals = if *speed < 100.0 { 1 } else { 0 };
    format!(
        "{}{of_total} done, {} failed, {} live, {speed:.decimals$} tasks/s",
        HumanCount(completed + failed),
        HumanCount(*failed),
        HumanCount(stats.live as u64)
    )
}

/// The money, the time left and the waits.
fn cost_and_waits(progress: &Progress) -> String {
    let stats = &progress.stats;
    let mut parts = Vec::new();
    if !progress.unpriced {
        let of_budget = progress.budget_usd.map(|cap| format!(" of {cap}")).unwrap_or_default();
        let projected = progress.projected_usd.map(|total| format!(" (projected {total})")).unwrap_or_default();
        parts.push(format!("{}{of_budget}{projected}", stats.spent_usd));
    }
    if let Some(tasks_left) = progress.left()
        && let Ok(time_left) = Duration::try_from_secs_f64(tasks_left as f64 / progress.tasks_per_second)
    {
        parts.push(format!("{} left", time(time_left)));
    }
    for (wait, count) in &stats.waiting {
        parts.push(format!("{count} waiting for {wait}"));
    }
    if stats.parked > 0 {
        parts.push(format!("{} waiting for a person", stats.parked));
    }
    parts.join(", ")
}
