//! Scores as text, for the summary and the report.

use std::collections::BTreeMap;

use super::format::{count, figure};
use crate::report::ScoreSummary;

/// `--json` has the rest.
const PROBLEMS_PER_SCORE: usize = 3;

pub(super) fn describe(scores: &BTreeMap<String, ScoreSummary>) -> Vec<String> {
    let mut lines = Vec::new();
    for (name, score) in scores {
        let mut line = format!("Score {name}: {}", mean(score));
        if let Some(cost) = score.cost_per_correct_usd {
            line += &format!("; {cost} for each that is {name}");
        }
        if score.skipped > 0 {
            line += &format!("; `when` leaves out {}", count(score.skipped, "task"));
        }
        if score.unscored > 0 {
            line += &format!("; {} could not be scored", count(score.unscored, "task"));
        }
        lines.push(line);
        for problem in score.problems.iter().take(PROBLEMS_PER_SCORE) {
            let example = problem.examples.first().map_or("", String::as_str);
            lines.push(format!("  {}, such as task {example}: {}", problem.count, problem.message.replace('\n', " ")));
        }
    }
    lines
}

fn mean(score: &ScoreSummary) -> String {
    let Some(mean) = score.mean else { return "no value".to_owned() };
    let rows = count(score.rows, "row");
    match score.low.zip(score.high) {
        Some((low, high)) if score.correct.is_some() => {
            format!("{}% ({} to {}) over {rows}", points(mean), points(low), points(high))
        }
        Some((low, high)) => format!("{} ({} to {}) over {rows}", figure(mean), figure(low), figure(high)),
        None => format!("{} over {rows}", figure(mean)),
    }
}

/// A share in percentage points.
pub(super) fn points(share: f64) -> String {
    format!("{:.1}", share * 100.0)
}
