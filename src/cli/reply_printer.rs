//! Shows a chat's reply while it is made.

use std::io::{IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::format::tool_result;
use super::terminal::{AnswerWriter, say};
use crate::text::excerpt;
use crate::{Event, Observer, Record};

const MAX_NOTE_CHARS: usize = 200;

/// Streams the answer to a terminal, and shows the calls.
#[derive(Default)]
pub(super) struct ReplyPrinter {
    is_mid_line: AtomicBool,
}

impl ReplyPrinter {
    /// Whether the last thing printed was streamed text, which has no newline after it yet.
    pub(super) fn is_mid_line(&self) -> bool {
        self.is_mid_line.load(Relaxed)
    }
}

impl Observer for ReplyPrinter {
    fn on_text(&self, _: &str, text: &str) {
        if std::io::stdout().is_terminal() {
            self.is_mid_line.store(true, Relaxed);
            let _ = write!(AnswerWriter, "{text}").and_then(|()| AnswerWriter.flush());
        }
    }

    fn on_record(&self, _: &str, _: usize, record: &Record) {
        for note in notes(&record.event) {
            if self.is_mid_line.swap(false, Relaxed) {
                let _ = writeln!(AnswerWriter);
            }
            say(format!("  {note}"));
        }
    }
}

fn notes(event: &Event) -> Vec<String> {
    match event {
        Event::Replied { cut_off_at: Some(1..), .. } => {
            vec!["the reply was cut off to fit the budget, and is asked for again".to_owned()]
        }
        Event::Replied { reply, .. } => {
            reply.calls().map(|call| format!("-> {} {}", call.name, excerpt(&call.arguments, MAX_NOTE_CHARS))).collect()
        }
        Event::CallEnded { tool, result, .. } => {
            vec![format!("<- {tool} {}", excerpt(&tool_result(result), MAX_NOTE_CHARS))]
        }
        Event::RequestFailed { message, .. } => {
            vec![format!("the request failed: {}", excerpt(message, MAX_NOTE_CHARS))]
        }
        Event::Nudged { text, .. } => vec![excerpt(text, MAX_NOTE_CHARS).into_owned()],
        Event::Escalated { .. } => vec!["asking the stronger model".to_owned()],
        Event::HandedOff { agent } => vec![format!("now talking to `{agent}`")],
        _ => Vec::new(),
    }
}
