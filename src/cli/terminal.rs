//! Writing to the terminal. Text from models, tools and files is never let through as control codes.

use std::fmt::Display;
use std::io::{IsTerminal, Write};
use std::sync::LazyLock;

use indicatif::ProgressBar;

use super::{Exit, Outcome};
use crate::Observer;
use crate::job::{JobError, SourceSpan};

/// Hidden until a run shows it. Every message goes through it, so that none is drawn over.
pub(super) static BAR: LazyLock<ProgressBar> = LazyLock::new(ProgressBar::hidden);

/// Hides the bar while it writes. An open prompt has hidden the bar already, and holds its lock.
fn above_the_bar<T>(write: impl FnOnce() -> T) -> T {
    if super::decide::is_prompting() { write() } else { BAR.suspend(write) }
}

/// Takes the bar off the screen for good.
pub(super) fn clear_bar() {
    if !super::decide::is_prompting() {
        BAR.finish_and_clear();
    }
}

/// Replaces what could move the cursor, recolour the screen or reorder what a person approves.
pub(super) fn escape_controls(text: &str) -> String {
    let is_unsafe = |c: char| {
        (c.is_control() && c != '\n' && c != '\t') || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    let mut shown = String::with_capacity(text.len());
    for c in text.replace("\r\n", "\n").chars() {
        if is_unsafe(c) { shown.extend(c.escape_unicode()) } else { shown.push(c) }
    }
    shown
}

/// Writes a line to standard error. A failure is ignored, since there is nowhere else to report it.
pub(super) fn say(message: impl Display) {
    let line = escape_controls(&message.to_string());
    let _ = above_the_bar(|| writeln!(std::io::stderr(), "{line}"));
}

pub(super) fn warn(message: impl Display) {
    say(format!("warning: {message}"));
}

/// Writes a command's whole output. A reader that has left, as `head` does, is no error.
pub(super) fn print(output: impl Display) -> Outcome {
    match writeln!(std::io::stdout(), "{}", escape_controls(output.to_string().trim_end())) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => {
            Err(JobError::new(format!("standard output cannot be written: {error}")))
        }
        _ => Ok(Exit::Done),
    }
}

pub(super) fn print_json(value: &impl serde::Serialize) -> Outcome {
    let json = serde_json::to_string_pretty(value).map_err(JobError::new)?;
    let _ = writeln!(std::io::stdout(), "{json}");
    Ok(Exit::Done)
}

/// Standard output for a model's words: exact into a pipe, and with control codes escaped on a screen.
pub(super) struct AnswerWriter;

impl Write for AnswerWriter {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        let mut out = std::io::stdout();
        if out.is_terminal() {
            let text = escape_controls(&String::from_utf8_lossy(bytes));
            above_the_bar(|| out.write_all(text.as_bytes()))?;
        } else {
            out.write_all(bytes)?;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        std::io::stdout().flush()
    }
}

/// `command` is what the user typed, if it may be repeated to them.
pub(super) fn show_error(error: &JobError, command: &[String]) {
    say(format!("error: {}", error.with_ways_after(command)));
    if let Some(span) = &error.span {
        say(underlined_line(span));
    }
}

/// The line of the job file on which the span starts, with carets under the span.
fn underlined_line(span: &SourceSpan) -> String {
    let (before, after) = span.text.split_at(span.text.floor_char_boundary(span.range.start));
    let line_before = before.rsplit('\n').next().unwrap_or_default();
    let line_after = after.lines().next().unwrap_or_default();
    let line = without_secrets(&format!("{line_before}{line_after}")).replace('\t', " ");
    let indent = " ".repeat(line_before.chars().count());
    let span_chars = line_after.char_indices().take_while(|&(offset, _)| offset < span.range.len()).count();
    format!("\n    {line}\n    {indent}{}", "^".repeat(span_chars.max(1)))
}

/// A faulty line may hold a key that was pasted into the file.
fn without_secrets(line: &str) -> String {
    let lower = line.to_lowercase();
    let is_risky =
        ["key", "token", "secret", "password", "authorization", "://"].iter().any(|word| lower.contains(word));
    let hide = |word: &str| {
        let is_secret =
            is_risky && word.len() > 12 && word.contains(|c: char| c.is_ascii_digit()) && !word.contains("${");
        if is_secret { word.replace(char::is_alphanumeric, "*") } else { word.to_owned() }
    };
    line.split_inclusive(['"', '\'', ' ', '=']).map(hide).collect()
}

/// Shows the runtime's warnings.
pub(super) struct WarningPrinter;

impl Observer for WarningPrinter {
    fn on_warning(&self, message: &str) {
        warn(message);
    }
}
