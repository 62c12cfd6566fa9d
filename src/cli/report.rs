//! `regie report`.

use std::fmt::Display;
use std::path::Path;

use indicatif::HumanCount;

use super::args::FigureArgs;
use super::format::{
    cache_saving, count, indent, millis, open_batches, projection, reuse, table, tier_saving, tokens, unbilled,
};
use super::terminal::{print, print_json};
use super::{Exit, Outcome, progress, require, scores};
use crate::agent::Status;
use crate::report::{FailureGroup, GroupReport, Latencies, Report};
use crate::store::sqlite::{Listing, TaskOrder};
use crate::store::{Archive, StoreError, TaskFilter, TaskSummary};
use crate::{TaskResult, Usd};

const TOP_ROWS: u32 = 3;
const BAR_WIDTH: u64 = 30;
/// `--json` has the rest.
const MESSAGES_PER_TOOL: usize = 5;

pub(super) fn report(store: &Path, args: &FigureArgs) -> Outcome {
    let requirements = require::parse(&args.require)?;
    let mut report = Report::default();
    let archive = Archive::open(store)?;
    report.update(&archive)?;
    args.by.iter().try_for_each(|field| report.split_by(&archive, field))?;
    if args.json {
        print_json(&report)?
    } else {
        print_text(&report, &archive, args.by.as_deref())?
    };
    require::check(&requirements, &report, Exit::Done)
}

/// `field` is what the report is split by.
fn print_text(report: &Report, archive: &Archive, field: Option<&str>) -> Outcome {
    let most_expensive = top_rows(archive, TaskOrder::MostExpensive, |task, result| {
        let billed = task.billed_usd?;
        let in_doubt = result.cost_usd? - billed;
        let note = if in_doubt > Usd::ZERO { format!("  (and {in_doubt} in doubt)") } else { String::new() };
        Some(format!("  {:>10}  {}{note}", billed.to_string(), result.id))
    })?;
    let slowest = top_rows(archive, TaskOrder::Slowest, |_, result| {
        Some(format!("  {:>10}  {}", millis(result.duration_ms), result.id))
    })?;
    print(describe(
        report,
        groups(report, field.unwrap_or_default()),
        section("Most expensive rows, as billed", most_expensive),
        section("Slowest rows", slowest),
    ))
}

/// The `line` of each of the first rows in this order that has one.
fn top_rows(
    archive: &Archive,
    order: TaskOrder,
    line: fn(&TaskSummary, &TaskResult) -> Option<String>,
) -> Result<Vec<String>, StoreError> {
    let filter = TaskFilter { limit: Some(TOP_ROWS), ..TaskFilter::default() };
    let tasks = archive.search(&filter, &Listing { order, ..Listing::default() })?.tasks;
    Ok(tasks.iter().filter_map(|task| line(task, task.result.as_ref()?)).collect())
}

fn describe(report: &Report, groups: String, most_expensive_rows: String, slowest_rows: String) -> String {
    let mut sections = vec![
        format!("{}\n{}", task_counts(report), total_cost(report)),
        scores::describe_all(&report.scores, &report.variants).join("\n"),
        groups,
        report.projection.as_ref().filter(|_| report.variants.is_empty()).map(projection).unwrap_or_default(),
        open_batches(&report.open_batches).unwrap_or_default(),
        report.live.as_ref().map(|live| format!("Running now\n  {}", progress::line(live))).unwrap_or_default(),
        section("Failures", report.failures.iter().map(|group| failure(group.kind, group)).collect()),
        failed_calls(report),
        unknown_outcomes(report),
        model_table(report),
        tool_table(report),
        cost_table(report),
        most_expensive_rows,
        slowest_rows,
        time_chart(report),
        duration_chart(report),
    ];
    sections.retain(|section| !section.is_empty());
    sections.join("\n\n")
}

fn groups(report: &Report, field: &str) -> String {
    let describe = |(value, group): (&String, &GroupReport)| {
        let counts = format!("{} completed, {} failed", HumanCount(group.completed), HumanCount(group.failed));
        let details =
            scores::describe_all(&group.scores, &group.variants).into_iter().map(|line| format!("\n  {line}"));
        format!("{field} = {}: {counts}{}", serde_json::json!(value), details.collect::<String>())
    };
    report.groups.iter().flatten().map(describe).collect::<Vec<_>>().join("\n")
}

fn task_counts(report: &Report) -> String {
    let all = report.tasks.max(report.total.unwrap_or_default());
    let open = all.saturating_sub(report.completed + report.failed);
    let mut line = format!(
        "{}: {} completed, {} failed, {} not ended",
        count(all, "task"),
        HumanCount(report.completed),
        HumanCount(report.failed),
        HumanCount(open)
    );
    if report.waiting_calls > 0 {
        line = format!("{line}; {} waiting for a person", count(report.waiting_calls, "call"));
    }
    if report.redoing > 0 {
        line = format!("{line}; {} with an earlier result and a new attempt under way", HumanCount(report.redoing));
    }
    if let Some(reason) = &report.stop_reason {
        line = format!("{line}\nStopped: {reason}");
    }
    line
}

fn total_cost(report: &Report) -> String {
    let mut parts = vec![match report.cost_usd {
        Some(_) if report.judge_billed_usd > Usd::ZERO => {
            format!("Cost: {} billed, of which {} for judges", report.billed_usd, report.judge_billed_usd)
        }
        Some(_) => format!("Cost: {} billed", report.billed_usd),
        None => "Cost: unknown, since a model has no price".to_owned(),
    }];
    parts.extend(unbilled(report.in_doubt_usd, report.reserved_usd));
    parts.push(tokens(&report.usage));
    parts.extend(cache_saving(report.cache_saving_usd));
    parts.extend(tier_saving(report.tier_saving_usd));
    parts.extend(reuse(report.reuse));
    if report.simulated {
        parts.push("simulated: `sim/` models cost no real money".to_owned());
    }
    parts.join("; ")
}

fn failed_calls(report: &Report) -> String {
    let mut lines = Vec::new();
    for (name, tool) in &report.tools {
        for group in tool.failures.iter().take(MESSAGES_PER_TOOL) {
            lines.push(failure(format!("{name}, {}", group.kind.as_str()), group));
        }
    }
    section("Failed calls", lines)
}

fn failure<K>(label: impl Display, group: &FailureGroup<K>) -> String {
    let message = group.message.replace('\n', " ");
    let mut lines = vec![format!("{:>7} {label}: {message}", number(group.count))];
    lines.push(format!("        such as {}", group.examples.join(", ")));
    if let Some(detail) = &group.detail {
        lines.push(indent(detail, "        | "));
    }
    lines.join("\n")
}

fn unknown_outcomes(report: &Report) -> String {
    let lines = report
        .unknown_outcomes
        .iter()
        .map(|call| format!("  task {}: {} {} (key {})", call.task, call.tool, call.arguments, call.idempotency_key));
    section("Calls whose outcome is unknown; check each of them", lines.collect())
}

fn model_table(report: &Report) -> String {
    let mut rows = Vec::new();
    for (name, model) in &report.models {
        let mut row = vec![
            name.to_string(),
            number(model.requests),
            number(model.errors.values().sum()),
            number(model.usage.input_tokens),
            number(model.usage.output_tokens),
            money(report, model.billed_usd),
        ];
        row.extend(percentiles(&model.latency));
        rows.push(row);
    }
    table(&["Model", "requests", "errors", "tokens in", "tokens out", "billed", "p50", "p90", "p99"], rows)
}

fn tool_table(report: &Report) -> String {
    let mut rows = Vec::new();
    for (name, tool) in &report.tools {
        let mut row = vec![name.to_string(), number(tool.calls), number(tool.errors), number(tool.timeouts)];
        row.extend(percentiles(&tool.latency));
        rows.push(row);
    }
    table(&["Tool", "calls", "errors", "timeouts", "p50", "p90", "p99"], rows)
}

fn cost_table(report: &Report) -> String {
    let label = |cause: &String| match cause.parse() {
        Ok(Status::Deleted) => match (report.erased_tasks > 0, report.has_shelved_tasks) {
            (true, true) => "erased sessions, and rows not in the last run",
            (true, false) => "erased sessions",
            (false, _) => "rows not in the last run",
        }
        .to_owned(),
        _ => cause.clone(),
    };
    let rows = report.cost_by_cause.iter().map(|(cause, &usd)| vec![label(cause), money(report, usd)]);
    let is_all_billed = report.in_doubt_usd + report.reserved_usd == Usd::ZERO;
    let title = if is_all_billed { "Cost by cause" } else { "Cost by cause, with what is not billed" };
    table(&[title, ""], rows.collect())
}

fn time_chart(report: &Report) -> String {
    let in_models = report.models.values().map(|model| model.latency.total_ms()).sum();
    let in_tools = report.tools.values().map(|tool| tool.latency.total_ms()).sum();
    let mut times = vec![("models".to_owned(), in_models), ("tools".to_owned(), in_tools)];
    for (wait, &ms) in &report.waited_ms {
        times.push((format!("waiting for {wait}"), ms));
    }
    section("Where the time went, added up over all tasks", bars(&times, millis))
}

fn duration_chart(report: &Report) -> String {
    let mut buckets = Vec::new();
    for (longest_ms, tasks) in report.task_latency.buckets() {
        buckets.push((format!("up to {}", millis(longest_ms)), tasks));
    }
    section("Task durations", bars(&buckets, number))
}

fn number(number: u64) -> String {
    HumanCount(number).to_string()
}

/// A dash if any model has no price, since the amount may then be too low.
fn money(report: &Report, usd: Usd) -> String {
    if report.cost_usd.is_some() { usd.to_string() } else { "-".to_owned() }
}

fn percentiles(latency: &Latencies) -> [String; 3] {
    [50.0, 90.0, 99.0].map(|percent| millis(latency.percentile(percent)))
}

/// Empty if there are no lines.
fn section(title: &str, lines: Vec<String>) -> String {
    if lines.is_empty() { String::new() } else { format!("{title}\n{}", lines.join("\n")) }
}

fn bars(values: &[(String, u64)], format_value: fn(u64) -> String) -> Vec<String> {
    let largest = values.iter().map(|&(_, value)| value).max().unwrap_or(0).max(1);
    let width = values.iter().map(|(label, _)| label.len()).max().unwrap_or(0);
    let mut lines = Vec::new();
    for (label, value) in values {
        let bar = "█".repeat(value.saturating_mul(BAR_WIDTH).div_ceil(largest) as usize);
        lines.push(format!("  {label:<width$}  {:>9}  {bar}", format_value(*value)));
    }
    lines
}
