//! Small helpers for text that people and models read.

use std::borrow::Cow;
use std::error::Error;

/// The first `chars` characters of `text`.
pub(crate) fn prefix(text: &str, chars: usize) -> &str {
    text.char_indices().nth(chars).map_or(text, |(end, _)| &text[..end])
}

/// `text`, trimmed and cut to `chars` characters, with an ellipsis if it went on.
pub(crate) fn excerpt(text: &str, chars: usize) -> Cow<'_, str> {
    let text = text.trim();
    match prefix(text, chars) {
        start if start.len() < text.len() => format!("{start}...").into(),
        whole => whole.into(),
    }
}

/// An error and its causes on one line.
pub(crate) fn with_causes(error: &(dyn Error + 'static)) -> String {
    let mut line = error.to_string();
    for cause in std::iter::successors(error.source(), |&cause| cause.source()) {
        let cause = cause.to_string();
        if !line.contains(&cause) {
            line = format!("{line}: {cause}");
        }
    }
    line
}

/// Names as a comma-separated list, or "none".
pub(crate) fn list<S: AsRef<str>>(names: impl IntoIterator<Item = S>) -> String {
    let names: Vec<String> = names.into_iter().map(|name| name.as_ref().to_owned()).collect();
    if names.is_empty() { "none".to_owned() } else { names.join(", ") }
}
