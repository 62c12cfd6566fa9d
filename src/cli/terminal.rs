//! Writing to the terminal. Text from models, tools and files is never let through as control codes.

use std::fmt::Display;
use std::io::{IsTerminal, Write};
use std::sync::LazyLock;
use std::time::Duration;

use indicatif::{HumanCount, ProgressBar};

use super::{Exit, Outcome};
use crate::Observer;
use crate::job::{JobError, SourceSpan};

/// Hidden until a run shows it. Every message goes through it, so that none is drawn over.
pub(super) static BAR: LazyLock<ProgressBar> = LazyLock::new(ProgressBar::hidden);

/// A prompt has the bar put away and locked, for as long as its person takes.
pub(super) fn above_the_bar<T>(write: impl FnOnce() -> T) -> T {
    if super::decide::is_prompting() { write() } else { BAR.suspend(write) }
}

/// Takes the bar off the screen for good.
pub(super) fn clear_bar() {
    if !super::decide::is_prompting() {
        BAR.finish_and_clear();
    }
}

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
    above_the_bar(|| drop(writeln!(std::io::stderr(), "{}", safe(&message.to_string()))));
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
            above_the_bar(|| out.write_all(safe(&String::from_utf8_lossy(bytes)).as_bytes()))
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
    say(format!("error: {error}"));
    let Some(SourceSpan { text, span, .. }) = &error.place else { return };
    let (before, after) = text.split_at(text.floor_char_boundary(span.start));
    let (start, end) = (before.rsplit('\n').next().unwrap_or_default(), after.lines().next().unwrap_or_default());
    let marks = "^".repeat(end.char_indices().take_while(|&(at, _)| at < span.len()).count().max(1));
    let line = without_secrets(&format!("{start}{end}")).replace('\t', " ");
    say(format!("\n    {line}\n    {}{marks}", " ".repeat(start.chars().count())));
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
