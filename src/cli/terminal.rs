//! Writing to the terminal. Text from models, tools and files is never let through as control codes.

use std::fmt::Display;
use std::io::{IsTerminal, Write};
use std::sync::LazyLock;
use std::time::Duration;

use indicatif::{HumanCount, ProgressBar};
use miette::{GraphicalReportHandler, LabeledSpan, MietteDiagnostic, NamedSource};

use super::{Exit, Outcome};
use crate::Observer;
use crate::job::JobError;

/// Hidden until a run shows it. Every message goes through it, so that none is drawn over.
pub(super) static BAR: LazyLock<ProgressBar> = LazyLock::new(ProgressBar::hidden);

/// Replaces what could move the cursor, recolour the screen or reorder what a person approves.
pub(super) fn safe(text: &str) -> String {
    let is_unsafe = |c: char| {
        (c.is_control() && c != '\n' && c != '\t') || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    let mut shown = String::with_capacity(text.len());
    for c in text.replace("\r\n", "\n").chars() {
        if is_unsafe(c) { shown.extend(c.escape_unicode()) } else { shown.push(c) }
    }
    shown
}

/// Writes a line to standard error. With nobody reading, there is nobody to tell.
pub(super) fn say(message: impl Display) {
    BAR.suspend(|| drop(writeln!(std::io::stderr(), "{}", safe(&message.to_string()))));
}

/// Writes a command's whole output. A reader that has left, as `head` does, is no error.
pub(super) fn print(output: impl Display) -> Outcome {
    match writeln!(std::io::stdout(), "{}", safe(output.to_string().trim_end())) {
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

/// Standard output for a model's words: exact into a pipe, and [safe] on a screen.
pub(super) struct Answers;

impl Write for Answers {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        let mut out = std::io::stdout();
        let written = if out.is_terminal() {
            BAR.suspend(|| out.write_all(safe(&String::from_utf8_lossy(bytes)).as_bytes()))
        } else {
            out.write_all(bytes)
        };
        written.map(|()| bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        std::io::stdout().flush()
    }
}

pub(super) fn show_error(error: &JobError) {
    let Some(place) = &error.place else { return say(format!("error: {error}")) };
    let diagnostic = MietteDiagnostic::new(safe(&error.message)).with_label(LabeledSpan::underline(place.span.clone()));
    let report = miette::Report::new(diagnostic)
        .with_source_code(NamedSource::new(place.path.display().to_string(), place.text.to_string()));
    let mut shown = String::new();
    // Only the line itself, since its neighbours may hold something secret.
    let _ =
        GraphicalReportHandler::new().with_wrap_lines(false).with_context_lines(0).render_report(&mut shown, &*report);
    let _ = write!(std::io::stderr(), "error: {}", shown.trim_start().trim_start_matches(['x', '×', ' ']));
}

/// Shows the runtime's warnings.
pub(super) struct Warnings;

impl Observer for Warnings {
    fn on_warning(&self, message: &str) {
        say(format!("warning: {message}"));
    }
}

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
