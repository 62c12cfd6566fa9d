//! `regie report`.

use std::fmt::Display;
use std::path::Path;

use indicatif::HumanCount;

use super::terminal::{count, millis, print, print_json};
use super::{Outcome, progress, summary};
use crate::Usd;
use crate::report::{FailureGroup, Latencies, Report};
use crate::store::Archive;

const BAR_WIDTH: u64 = 30;
/// `--json` has the rest.
const MESSAGES_PER_TOOL: usize = 5;

pub(super) fn report(store: &Path, json: bool) -> Outcome {
    let mut report = Report::default();
    report.update(&Archive::open(store)?)?;
    if json { print_json(&report) } else { print(describe(&report)) }
}

fn describe(report: &Report) -> String {
    let money = |usd: Usd| if report.cost_usd.is_some() { usd.to_string() } else { "-".to_owned() };
    let number = |number: u64| HumanCount(number).to_string();
    let percentiles = |latency: &Latencies| [50.0, 90.0, 99.0].map(|percent| millis(latency.percentile(percent)));

    let models = report.models.iter().map(|(name, model)| {
        let counts = [model.requests, model.errors.values().sum(), model.usage.input_tokens, model.usage.output_tokens]
            .map(number);
        [name.to_string()]
            .into_iter()
            .chain(counts)
            .chain([money(model.cost_usd)])
            .chain(percentiles(&model.latency))
            .collect()
    });
    let tools = report.tools.iter().map(|(name, tool)| {
        [name.to_string()]
            .into_iter()
            .chain([tool.calls, tool.errors, tool.timeouts].map(number))
            .chain(percentiles(&tool.latency))
            .collect()
    });
    let causes = report.cost_by_cause.iter().map(|(cause, usd)| vec![cause.clone(), money(*usd)]);
    let failures = report.failures.iter().map(|group| failure(group.kind, group));
    let failed_calls = report.tools.iter().flat_map(|(name, tool)| {
        let commonest = tool.failures.iter().take(MESSAGES_PER_TOOL);
        commonest.map(move |group| failure(format!("{name}, {}", group.kind.as_str()), group))
    });
    let unknown = report
        .unknown_outcomes
        .iter()
        .map(|call| format!("  task {}: {} {} (key {})", call.task, call.tool, call.arguments, call.idempotency_key));
    let in_models = report.models.values().map(|model| model.latency.total_ms()).sum();
    let in_tools = report.tools.values().map(|tool| tool.latency.total_ms()).sum();
    let waits = report.waited_ms.iter().map(|(wait, &ms)| (format!("waiting for {wait}"), ms));
    let time: Vec<_> =
        [("models".to_owned(), in_models), ("tools".to_owned(), in_tools)].into_iter().chain(waits).collect();
    let durations: Vec<_> = report
        .task_latency
        .buckets()
        .into_iter()
        .map(|(most, tasks)| (format!("up to {}", millis(most)), tasks))
        .collect();

    let sections = [
        totals(report),
        section("Running now", report.live.iter().map(|live| format!("  {}", progress::line(live)))),
        section("Failures", failures),
        section("Failed calls, which the model was told of", failed_calls),
        section("Calls whose outcome is unknown; check each of them", unknown),
        table(&["Model", "requests", "errors", "tokens in", "tokens out", "cost", "p50", "p90", "p99"], models),
        table(&["Tool", "calls", "errors", "timeouts", "p50", "p90", "p99"], tools),
        table(&["Cost by cause", ""], causes),
        section("Where the time went, added up over all tasks", bars(&time, millis)),
        section("Task durations", bars(&durations, number)),
    ];
    sections.into_iter().filter(|section| !section.is_empty()).collect::<Vec<_>>().join("\n\n")
}

fn failure<K>(label: impl Display, group: &FailureGroup<K>) -> String {
    let (count, message) = (HumanCount(group.count).to_string(), group.message.replace('\n', " "));
    format!("{count:>7} {label}: {message}\n        such as {}", group.examples.join(", "))
}

fn totals(report: &Report) -> String {
    let all = report.tasks.max(report.total.unwrap_or_default());
    let open = all.saturating_sub(report.completed + report.failed);
    let mut tasks = format!(
        "{}: {} completed, {} failed, {} not ended",
        count(all, "task"),
        HumanCount(report.completed),
        HumanCount(report.failed),
        HumanCount(open)
    );
    if report.waiting_calls > 0 {
        tasks = format!("{tasks}; {} waiting for a person", count(report.waiting_calls, "call"));
    }
    let mut cost = vec![
        report
            .cost_usd
            .map_or_else(|| "Cost: unknown, since a model has no price".to_owned(), |usd| format!("Cost: {usd}")),
    ];
    cost.extend(
        (report.estimated_usd > Usd::ZERO)
            .then(|| format!("{} of it stands for requests with an unknown bill", report.estimated_usd)),
    );
    cost.push(summary::tokens(&report.usage));
    cost.extend(summary::cache_saving(report.cache_saving_usd));
    format!("{tasks}\n{}", cost.join("; "))
}

/// Nothing, if there are no lines.
fn section(title: &str, lines: impl Iterator<Item = String>) -> String {
    let lines: Vec<_> = lines.collect();
    if lines.is_empty() { String::new() } else { format!("{title}\n{}", lines.join("\n")) }
}

/// The first column is set to the left, and the others to the right.
pub(super) fn table(header: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    let mut rows: Vec<Vec<String>> = rows.collect();
    rows.iter_mut().for_each(|row| row[0].insert_str(0, "  "));
    rows.insert(0, header.iter().map(|&name| name.to_owned()).collect());
    let widths: Vec<_> =
        (0..header.len()).map(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)).collect();
    let mut lines = rows.iter().map(|row| {
        let others = row.iter().zip(&widths).skip(1).map(|(cell, width)| format!("  {cell:>width$}"));
        format!("{:<1$}{2}", row[0], widths[0], others.collect::<String>()).trim_end().to_owned()
    });
    section(&lines.next().unwrap_or_default(), lines)
}

fn bars(values: &[(String, u64)], shown: impl Fn(u64) -> String) -> impl Iterator<Item = String> {
    let largest = values.iter().map(|&(_, value)| value).max().unwrap_or(0).max(1);
    let width = values.iter().map(|(label, _)| label.len()).max().unwrap_or(0);
    values.iter().map(move |(label, value)| {
        let bar = "█".repeat(value.saturating_mul(BAR_WIDTH).div_ceil(largest) as usize);
        format!("  {label:<width$}  {:>9}  {bar}", shown(*value))
    })
}
