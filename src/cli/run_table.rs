//! The runs of an experiment as one table, in plain text or Markdown.

use std::collections::BTreeSet;

use indicatif::HumanCount;

use super::format::{count, millis, table};
use super::scores::Unit;
use crate::report::{Experiment, RunFigures, RunScore};
use crate::text::list;

const MISSING: &str = "-";

/// The table, one more for each group, and what their marks mean. `field` is what the groups are by.
pub(super) fn describe(experiment: &Experiment, field: Option<&str>, is_markdown: bool) -> String {
    let render = |runs: &[RunFigures]| {
        let (header, rows) = cells(runs);
        if is_markdown {
            markdown(&header, &rows)
        } else {
            table(&header.iter().map(String::as_str).collect::<Vec<_>>(), rows)
        }
    };
    let text = |text: String| if is_markdown { escaped(&text) } else { text };
    let mut parts = vec![render(&experiment.runs)];
    for (value, group) in experiment.groups.iter().flatten() {
        let title = text(format!("{} = {}", field.unwrap_or_default(), serde_json::json!(value)));
        parts.push(format!("{title}\n{}{}", if is_markdown { "\n" } else { "" }, render(&group.runs)));
    }
    let notes = notes(experiment).into_iter().map(|note| if is_markdown { format!("- {}", text(note)) } else { note });
    parts.push(notes.collect::<Vec<_>>().join("\n"));
    parts.join("\n\n")
}

/// The text that a column has for a run, or for one of its scores.
type Cell<'a, T> = Box<dyn Fn(&T) -> Option<String> + 'a>;
/// With its heading.
type Column<'a> = (String, Cell<'a, RunFigures>);
type RunTest<'a> = &'a dyn Fn(&RunFigures) -> bool;

fn cells(runs: &[RunFigures]) -> (Vec<String>, Vec<Vec<String>>) {
    let mut columns: Vec<Column<'_>> = vec![
        ("Run".into(), Box::new(|run| Some(format!("{}{}", run.name, if run.unbeaten { " *" } else { "" })))),
        ("rows".into(), Box::new(|run| Some(HumanCount(run.rows).to_string()))),
    ];
    if runs.iter().any(|run| run.failed > 0) {
        columns.push(("failed".into(), Box::new(|run| Some(HumanCount(run.failed).to_string()))));
    }
    for name in runs.iter().flat_map(|run| run.scores.keys()).collect::<BTreeSet<_>>() {
        columns.extend(score_columns(runs, name));
    }
    let dollars = |usd: Option<f64>| usd.map(|usd| Unit::Dollars.level(usd));
    columns.push(("answer cost".into(), Box::new(move |run| dollars(run.answer_cost_usd))));
    columns.push(("judge cost".into(), Box::new(move |run| dollars(run.judge_cost_usd))));
    columns.push(("latency".into(), Box::new(|run| run.duration_ms.map(|duration| millis(duration.round() as u64)))));
    let row = |run| columns.iter().map(|(_, cell)| cell(run).unwrap_or_else(|| MISSING.to_owned())).collect();
    let rows = runs.iter().map(row).collect();
    (columns.into_iter().map(|(heading, _)| heading).collect(), rows)
}

fn score_columns<'a>(runs: &[RunFigures], name: &'a str) -> Vec<Column<'a>> {
    let all = || runs.iter().filter_map(|run| run.scores.get(name));
    let unit = if all().all(|score| score.is_rate || score.mean.is_none()) { Unit::Percent } else { Unit::Number };
    let column = |heading: String, cell: Cell<'a, RunScore>| -> Column<'a> {
        (heading, Box::new(move |run| cell(run.scores.get(name)?)))
    };
    let difference = move |score: &RunScore| {
        let Some(paired) = score.paired else { return Some("baseline".to_owned()) };
        let ends = paired.difference_low.zip(paired.difference_high);
        Some(format!("{}{}", if paired.is_clear { "! " } else { "" }, unit.change_within(paired.difference?, ends)))
    };
    let mut columns = vec![
        column(name.to_owned(), Box::new(move |score| Some(unit.level_within(score.mean?, score.low.zip(score.high))))),
        column("difference".to_owned(), Box::new(difference)),
    ];
    if let Some(&k) = all().filter_map(|score| score.pass_at_k.keys().last()).min() {
        columns.push(column(format!("pass@{k}"), Box::new(move |score| Some(unit.level(*score.pass_at_k.get(&k)?)))));
        columns.push(column(format!("pass^{k}"), Box::new(move |score| Some(unit.level(*score.pass_all_k.get(&k)?)))));
    }
    columns
}

fn notes(experiment: &Experiment) -> Vec<String> {
    let runs = &experiment.runs;
    let named = |has: RunTest<'_>| {
        Some(runs.iter().filter(|run| has(run)).map(|run| &run.name).collect::<Vec<_>>())
            .filter(|names| !names.is_empty())
            .map(list)
    };
    let mut notes = vec!["* No other run is as good in every score and in answer cost, and better in one.".to_owned()];
    if runs.iter().any(|run| !run.scores.is_empty()) {
        let comparisons = count(runs.len() as u64 - 1, "comparison");
        let groups = if experiment.groups.is_some() { ", and in a group for every group too" } else { "" };
        notes.push(format!(
            "! A clear difference from the baseline, at 95% after a correction for {comparisons}{groups}."
        ));
    }
    notes.push("Costs and latency are means for one answer. Brackets hold 95% intervals.".to_owned());
    let has_fewer = |run: &RunFigures| run.rows < runs[0].rows;
    let has_nulls = |run: &RunFigures| run.scores.values().any(|score| score.rows < run.rows);
    let cases: [(RunTest<'_>, &str); 6] = [
        (&has_fewer, "Measured on fewer rows than the baseline, so go by the differences"),
        (&has_nulls, "Some rows have no value for a score, and are left out of it"),
        (
            &|run| run.different_inputs > 0,
            "Some rows are left out, since the baseline has another input under their id",
        ),
        (
            &|run| run.edited_rows > 0,
            "Some rows differ from the baseline's in a field that no model read, such as a label",
        ),
        (
            &|run| run.cached_replies > Some(0.0),
            "Reused replies count at their price in the answer cost, but lower the latency",
        ),
        (
            &|run| run.rows > 0 && run.answer_cost_usd.is_none(),
            "No cost, since a model has no price or reported no usage",
        ),
    ];
    notes.extend(cases.into_iter().filter_map(|(has, note)| Some(format!("{note}: {}.", named(has)?))));
    notes
}

fn markdown(header: &[String], rows: &[Vec<String>]) -> String {
    let line =
        |cells: &[String]| format!("| {} |", cells.iter().map(|cell| escaped(cell)).collect::<Vec<_>>().join(" | "));
    let mut lines = vec![line(header), format!("|:---|{}", "---:|".repeat(header.len() - 1))];
    lines.extend(rows.iter().map(|row| line(row)));
    lines.join("\n")
}

/// Names and the values of fields stay text: no markup, link, mention or formula.
fn escaped(text: &str) -> String {
    let mut escaped = String::new();
    for c in text.chars() {
        match c {
            '\n' | '\r' => escaped.push(' '),
            '@' => escaped.push_str("@&#8203;"),
            c if "\\`*_[]<>|#~&$:".contains(c) => escaped.extend(['\\', c]),
            c => escaped.push(c),
        }
    }
    escaped
}
