//! Numbers, times, costs and tables as text, the same in every command.

use std::time::Duration;

use indicatif::HumanCount;

use crate::report::{Projection, Reuse};
use crate::{TaskResult, ToolResult, Usage, Usd};

/// As in "1 task" and "2,000 tasks".
pub(super) fn count(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(number), if number == 1 { "" } else { "s" })
}

/// A time to two or three digits.
pub(super) fn time(duration: Duration) -> String {
    match duration.as_secs() {
        0 => format!("{} ms", duration.as_millis()),
        1..60 => format!("{:.1} s", duration.as_secs_f64()),
        seconds @ 60..3600 => format!("{}m {:02}s", seconds / 60, seconds % 60),
        seconds => format!("{}h {:02}m", seconds / 3600, seconds / 60 % 60),
    }
}

pub(super) fn millis(milliseconds: u64) -> String {
    time(Duration::from_millis(milliseconds))
}

pub(super) fn tokens(usage: &Usage) -> String {
    let cached = if usage.cache_read_tokens > 0 {
        format!(" ({} cached)", HumanCount(usage.cache_read_tokens))
    } else {
        String::new()
    };
    format!("{} tokens in{cached}, {} out", HumanCount(usage.input_tokens), HumanCount(usage.output_tokens))
}

pub(super) fn cache_saving(dollars: f64) -> Option<String> {
    let amount = Usd::new(dollars.abs());
    if amount == Usd::ZERO {
        None
    } else if dollars > 0.0 {
        Some(format!("caching saved {amount}"))
    } else {
        Some(format!("caching cost {amount} more than it saved"))
    }
}

/// The money that counts against a budget although it is not billed, as far as there is any.
pub(super) fn unbilled(in_doubt: Usd, reserved: Usd) -> Vec<String> {
    let parts = [(in_doubt, "in doubt"), (reserved, "reserved")].into_iter().filter(|&(usd, _)| usd > Usd::ZERO);
    parts.map(|(usd, kind)| format!("{usd} {kind}")).collect()
}

pub(super) fn projection(projection: &Projection) -> String {
    let Projection { rows, sampled_rows, cost_usd, low, high, seconds_left } = projection;
    let time_left = seconds_left.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    format!(
        "All {}: about {cost_usd} ({low} to {high}){}, judging by {}",
        count(*rows, "row"),
        time_left.map(|left| format!(" and {} more", time(left))).unwrap_or_default(),
        HumanCount(*sampled_rows)
    )
}

/// A number to three digits, without an exponent.
pub(super) fn figure(value: f64) -> String {
    let magnitude = if value == 0.0 { 0 } else { value.abs().log10().floor() as i32 };
    format!("{value:.*}", (2 - magnitude).clamp(0, 9) as usize)
}

pub(super) fn written_off(amount: Usd) -> String {
    if amount == Usd::ZERO {
        "No money was in doubt, so none was written off.".to_owned()
    } else {
        format!("Wrote off {amount} that was in doubt.")
    }
}

/// Each line of `text` after `margin`.
pub(super) fn indent(text: &str, margin: &str) -> String {
    text.trim_end().lines().map(|line| format!("{margin}{line}")).collect::<Vec<_>>().join("\n")
}

/// A task's cost, tokens, turns and time.
pub(super) fn task_totals(result: &TaskResult) -> String {
    let cost = match result.cost_usd {
        Some(cost) if result.cost_estimated => format!("{cost} at most"),
        Some(cost) => cost.to_string(),
        None => "cost unknown".to_owned(),
    };
    format!("{cost}, {}, {}, {}", tokens(&result.usage), count(result.turns.into(), "turn"), millis(result.duration_ms))
}

pub(super) fn tool_result(result: &ToolResult) -> String {
    match result.outcome() {
        Ok(data) => data.to_string(),
        Err(error) => format!("failed: {error}"),
    }
}

/// The first column is set to the left, and the others to the right. With no rows, it is empty.
pub(super) fn table(header: &[&str], mut rows: Vec<Vec<String>>) -> String {
    if rows.is_empty() {
        return String::new();
    }
    for row in &mut rows {
        row[0].insert_str(0, "  ");
    }
    rows.insert(0, header.iter().map(|&name| name.to_owned()).collect());
    let widths: Vec<_> =
        (0..header.len()).map(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)).collect();
    let lines: Vec<_> = rows.iter().map(|row| table_line(row, &widths)).collect();
    lines.join("\n")
}

fn table_line(row: &[String], widths: &[usize]) -> String {
    let mut line = format!("{:<width$}", row[0], width = widths[0]);
    for (cell, width) in row.iter().zip(widths).skip(1) {
        line.push_str(&format!("  {cell:>width$}"));
    }
    line.trim_end().to_owned()
}

pub(super) fn tier_saving(saving: Usd) -> Option<String> {
    (saving > Usd::ZERO).then(|| format!("the tier saved {saving}"))
}

/// What was not paid for, if there is anything.
pub(super) fn reuse(Reuse { replies, duplicates, saved_usd }: Reuse) -> Option<String> {
    let reused = format!("{} reused {}", HumanCount(replies), if replies == 1 { "reply" } else { "replies" });
    let parts =
        [(replies, reused), (duplicates, count(duplicates, "duplicate"))].into_iter().filter(|&(number, _)| number > 0);
    let what = parts.map(|(_, text)| text).reduce(|replies, duplicates| format!("{replies} and {duplicates}"))?;
    Some(if saved_usd > Usd::ZERO { format!("{what} saved {saved_usd}") } else { what })
}

/// They are oldest first.
pub(super) fn open_batches(batches: &[crate::store::OpenBatch]) -> Option<String> {
    let age = millis(crate::clock::unix_millis().saturating_sub(batches.first()?.sent_at));
    let requests = count(batches.iter().map(|batch| batch.requests as u64).sum(), "request");
    let noun = if batches.len() == 1 { "batch" } else { "batches" };
    Some(format!("{} open {noun} with {requests}, for up to {age}", batches.len()))
}
