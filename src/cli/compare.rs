//! `regie compare`.

use std::path::Path;

use indicatif::HumanCount;

use super::Outcome;
use super::format::{count, figure};
use super::scores::points;
use super::terminal::{print, print_json};
use crate::Usd;
use crate::job::JobError;
use crate::report::{ComparedStore, Comparison, Difference};
use crate::store::Archive;
use crate::text::list;

/// How a figure is written.
#[derive(Clone, Copy)]
enum Unit {
    Percent,
    Number,
    Dollars,
}

pub(super) fn compare(a: &Path, b: &Path, json: bool) -> Outcome {
    if a.canonicalize().is_ok_and(|a| b.canonicalize().is_ok_and(|b| a == b)) {
        let why = "both sides are this one store, which has only its last run's results; give each run its own output";
        return Err(JobError::file(a, why));
    }
    let comparison = Comparison::of(&Archive::open(a)?, &Archive::open(b)?)?;
    if comparison.rows == 0 {
        let stores = format!("{} and {}", a.display(), b.display());
        let why = match different_inputs(&comparison) {
            Some(rows) => format!("no row of {stores} can be paired: {rows}"),
            None => format!("no row has ended in both {stores}; rows are paired by id"),
        };
        return Err(JobError::new(why));
    }
    if json { print_json(&comparison) } else { print(describe(&comparison, a, b)) }
}

fn describe(comparison: &Comparison, a: &Path, b: &Path) -> String {
    let mut lines = vec![side("a", a, &comparison.a), side("b", b, &comparison.b)];
    lines.push(match comparison.job_differences.as_slice() {
        [] => "The jobs are the same.".to_owned(),
        parts => format!("The jobs differ in {}.", list(parts)),
    });
    lines.push(format!("{} in both, paired by id.", count(comparison.rows, "row")));
    lines.extend(different_inputs(comparison).map(|rows| format!("Left out: {rows}.")));
    if comparison.edited_rows > 0 && !comparison.scores.is_empty() {
        lines.push(format!(
            "In {}, a field that no model read differs. If it is a label, run both jobs on the same file again, which \
             costs no answer.",
            count(comparison.edited_rows, "paired row")
        ));
    }
    for (name, score) in &comparison.scores {
        let unit = if score.is_rate { Unit::Percent } else { Unit::Number };
        lines.push(format!("\nScore {name}: {}", difference(score, unit)));
    }
    if comparison.scores.is_empty() {
        let equal = points(comparison.equal_outputs.unwrap_or_default());
        lines.push(format!("\nThere are no scores. {equal}% of the outputs are equal."));
        if !comparison.different_outputs.is_empty() {
            lines.push(format!("  Different, for example: {}", list(&comparison.different_outputs)));
        }
    }
    let cost = match comparison.cost_usd.a {
        Some(_) => difference(&comparison.cost_usd, Unit::Dollars),
        None => "unknown, since a model has no price or reported no usage".to_owned(),
    };
    lines.push(format!("\nCost of a row's answer: {cost}"));
    match (comparison.judge_cost_usd.a.map(Usd::new), comparison.judge_cost_usd.b.map(Usd::new)) {
        (Some(Usd::ZERO), Some(Usd::ZERO)) => {}
        (Some(a), Some(b)) => lines.push(format!("\nCost of a row's judges: {a} in a, {b} in b")),
        _ => lines.push("\nCost of a row's judges: unknown, since a judge has no price".to_owned()),
    }
    lines.join("\n")
}

fn different_inputs(comparison: &Comparison) -> Option<String> {
    (comparison.different_inputs > 0).then(|| {
        format!(
            "{} with the same id and a different input, such as {}. Rows without an `id` are named by their position",
            count(comparison.different_inputs, "row"),
            list(&comparison.different_input_examples)
        )
    })
}

fn side(label: &str, path: &Path, store: &ComparedStore) -> String {
    let mut line = format!("{label}: {}, on {}", path.display(), list(&store.models));
    if store.failed > 0 {
        line += &format!("; {} failed", count(store.failed, "task"));
    }
    if store.unpaired > 0 {
        line += &format!("; {} only here, and left out", count(store.unpaired, "row"));
    }
    line
}

fn difference(found: &Difference, unit: Unit) -> String {
    let (Some(a), Some(b), Some(change)) = (found.a, found.b, found.difference) else {
        return "no row has it in both stores".to_owned();
    };
    let mut means = format!("{} in a, {} in b", unit.level(a), unit.level(b));
    if matches!(unit, Unit::Dollars) && a > 0.0 {
        means += &format!(", which is {} times as much", figure(b / a));
    }
    let mut size = unit.change(change);
    if matches!(unit, Unit::Percent) {
        size += " points";
    }
    if let Some((low, high)) = found.low.zip(found.high) {
        size += &format!(" ({} to {})", unit.change(low), unit.change(high));
    }
    let verdict = if found.is_clear() {
        format!("b is {}: {size}.", if change > 0.0 { "higher" } else { "lower" })
    } else if let Some(rows) = found.rows_to_settle {
        format!("No clear difference: {size}. About {} would settle one of this size.", count(rows, "row"))
    } else {
        format!("No clear difference: {size}.")
    };
    let mut lines = vec![means, verdict];
    for (way, rows, examples) in
        [("Up", found.higher, &found.higher_examples), ("Down", found.lower, &found.lower_examples)]
    {
        if rows > 0 {
            lines.push(format!("{way} in {}, such as {}", count(rows, "row"), list(examples)));
        }
    }
    if found.missing > 0 {
        lines.push(format!("Left out, with no value in one store or both: {}", HumanCount(found.missing)));
    }
    lines.join("\n  ")
}

impl Unit {
    fn level(self, value: f64) -> String {
        match self {
            Self::Percent => format!("{}%", points(value)),
            Self::Number => figure(value),
            Self::Dollars => Usd::new(value).to_string(),
        }
    }

    fn change(self, value: f64) -> String {
        let sign = if value < 0.0 { "-" } else { "+" };
        format!("{sign}{}", self.level(value.abs()).trim_end_matches('%'))
    }
}
