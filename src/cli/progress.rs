//! Progress: a bar on a terminal, and elsewhere a plain line now and then.

use std::io::IsTerminal;
use std::time::{Duration, Instant};

use indicatif::{HumanCount, ProgressDrawTarget, ProgressStyle};

use super::decide;
use super::terminal::{BAR, clear_bar, say, time};
use crate::report::Progress;

const LINE_EVERY: Duration = Duration::from_secs(10);

pub(super) enum Display {
    Bar,
    Lines { last: Instant },
    Quiet,
}

impl Display {
    pub(super) fn new(wanted: bool) -> Self {
        if !wanted {
            return Self::Quiet;
        }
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
                let [counts, money] = lines(progress);
                BAR.set_prefix(counts);
                BAR.set_message(money);
            }
            Self::Lines { last } if last.elapsed() >= LINE_EVERY => {
                *last = Instant::now();
                say(line(progress));
            }
            _ => {}
        }
    }
}

impl Drop for Display {
    fn drop(&mut self) {
        clear_bar();
    }
}

pub(super) fn line(progress: &Progress) -> String {
    lines(progress).join(", ").trim_end_matches([',', ' ']).to_owned()
}

/// The counts, and then the money, the time and the waits. Each fits a narrow terminal.
fn lines(progress: &Progress) -> [String; 2] {
    let Progress { completed, failed, tasks_per_second: speed, stats, .. } = progress;
    let of_total = progress.total.map(|total| format!(" of {}", HumanCount(total))).unwrap_or_default();
    let counts = [
        format!("{}{of_total} done", HumanCount(completed + failed)),
        format!("{} failed", HumanCount(*failed)),
        format!("{} live", HumanCount(stats.live as u64)),
        format!("{speed:.*} tasks/s", usize::from(*speed < 100.0)),
    ];
    let mut parts = Vec::new();
    if !progress.unpriced {
        let of_budget = progress.budget_usd.map(|cap| format!(" of {cap}")).unwrap_or_default();
        let projected = progress.projected_usd.map(|total| format!(" (projected {total})")).unwrap_or_default();
        parts.push(format!("{}{of_budget}{projected}", stats.spent_usd));
    }
    let time_left = progress.left().and_then(|left| Duration::try_from_secs_f64(left as f64 / speed).ok());
    parts.extend(time_left.map(|left| format!("{} left", time(left))));
    parts.extend(stats.waiting.iter().map(|(wait, count)| format!("{count} waiting for {wait}")));
    parts.extend((stats.parked > 0).then(|| format!("{} waiting for a person", stats.parked)));
    [counts.join(", "), parts.join(", ")]
}
