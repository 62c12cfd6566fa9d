//! Scores as text, for the summary, the report and comparisons.

use std::collections::BTreeMap;
use std::sync::Arc;

use indexmap::IndexMap;
use indicatif::HumanCount;

use super::format::{count, figure, projection};
use crate::Usd;
use crate::report::{ScoreSummary, VariantReport};

/// `--json` has the rest.
const PROBLEMS_PER_SCORE: usize = 3;

fn describe(scores: &BTreeMap<String, ScoreSummary>) -> Vec<String> {
    let mut lines = Vec::new();
    for (name, score) in scores {
        let mut line = format!("Score {name}: {}", mean(score));
        if let Some(((k, any), (_, all))) = score.pass_at_k.last_key_value().zip(score.pass_all_k.last_key_value()) {
            line += &format!("; pass@{k} {}%, pass^{k} {}%", points(*any), points(*all));
        }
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

/// Each variant's counts, scores and projection, or without variants the `scores`.
pub(super) fn describe_all(
    scores: &BTreeMap<String, ScoreSummary>,
    variants: &IndexMap<Arc<str>, VariantReport>,
) -> Vec<String> {
    let mut lines = if variants.is_empty() { describe(scores) } else { Vec::new() };
    for (name, variant) in variants {
        lines.push(format!(
            "Variant {name}: {} completed, {} failed",
            HumanCount(variant.completed),
            HumanCount(variant.failed)
        ));
        let details = describe(&variant.scores).into_iter().chain(variant.projection.as_ref().map(projection));
        lines.extend(details.map(|line| format!("  {line}")));
    }
    lines
}

fn mean(score: &ScoreSummary) -> String {
    let Some(mean) = score.mean else { return "no value".to_owned() };
    let unit = if score.correct.is_some() { Unit::Percent } else { Unit::Number };
    format!("{} over {}", unit.level_within(mean, score.low.zip(score.high)), count(score.rows, "row"))
}

/// A share in percentage points.
pub(super) fn points(share: f64) -> String {
    format!("{:.1}", share * 100.0)
}

/// How a figure is written.
#[derive(Clone, Copy)]
pub(super) enum Unit {
    Percent,
    Number,
    Dollars,
}

impl Unit {
    pub(super) fn level(self, value: f64) -> String {
        match self {
            Self::Percent => format!("{}%", points(value)),
            Self::Number => figure(value),
            Self::Dollars => Usd::new(value).to_string(),
        }
    }

    pub(super) fn change(self, value: f64) -> String {
        let sign = if value < 0.0 { "-" } else { "+" };
        format!("{sign}{}", self.level(value.abs()).trim_end_matches('%'))
    }

    /// With the ends of its interval, if it has one.
    pub(super) fn level_within(self, value: f64, ends: Option<(f64, f64)>) -> String {
        let end = |end| self.level(end).trim_end_matches('%').to_owned();
        self.level(value) + &ends.map(|(low, high)| format!(" ({} to {})", end(low), end(high))).unwrap_or_default()
    }

    pub(super) fn change_within(self, value: f64, ends: Option<(f64, f64)>) -> String {
        let ends = ends.map(|(low, high)| format!(" ({} to {})", self.change(low), self.change(high)));
        self.change(value) + &ends.unwrap_or_default()
    }
}
