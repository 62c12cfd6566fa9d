//! `regie compare`.

use std::collections::HashSet;
use std::path::PathBuf;

use indicatif::HumanCount;

use super::args::FigureArgs;
use super::format::{count, figure};
use super::scores::{Unit, points};
use super::terminal::{print, print_json};
use super::{Exit, Outcome, require, run_table};
use crate::Usd;
use crate::job::{JobError, Result};
use crate::report::{ComparedStore, Comparison, Difference, Experiment};
use crate::store::Archive;
use crate::text::list;

pub(super) fn compare(stores: &[PathBuf], args: &FigureArgs, is_markdown: bool) -> Outcome {
    let requirements = require::parse(&args.require)?;
    check_distinct(stores)?;
    let archives = stores.iter().map(Archive::open).collect::<Result<Vec<_>, _>>()?;
    let experiment = Experiment::of(&archives, args.by.as_deref())?;
    let names: Vec<_> = experiment.runs.iter().map(|run| run.name.as_str()).collect();
    if experiment.runs[0].rows == 0 {
        let runs = format!("{} and {}", names[0], names[1..].join(" or "));
        let why = match experiment.pair.as_ref().and_then(different_inputs) {
            Some(rows) => format!("no row of {runs} can be paired: {rows}"),
            None => format!("no row has ended in both {runs} with the same input; rows are paired by id"),
        };
        return Err(JobError::new(why));
    }
    let table = || run_table::describe(&experiment, args.by.as_deref(), is_markdown);
    match &experiment.pair {
        _ if args.json => print_json(&experiment)?,
        Some(pair) if !is_markdown => print(format!("{}\n\n{}", table(), describe(pair, names[0], names[1])))?,
        _ => print(table())?,
    };
    require::check(&requirements, &experiment, Exit::Done)
}

fn check_distinct(stores: &[PathBuf]) -> Result<()> {
    let mut seen = HashSet::new();
    match stores.iter().find(|store| store.canonicalize().is_ok_and(|file| !seen.insert(file))) {
        Some(store) => Err(JobError::file(
            store,
            "both sides are this one store, which has only its last run's results; give each run its own output, or \
             make it a variant",
        )),
        None => Ok(()),
    }
}

/// What the table leaves out of two runs.
fn describe(comparison: &Comparison, a: &str, b: &str) -> String {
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

fn side(label: &str, name: &str, store: &ComparedStore) -> String {
    let mut line = format!("{label}: {name}, on {}", list(&store.models));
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
