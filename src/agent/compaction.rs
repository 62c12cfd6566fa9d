//! Chooses where to cut a conversation that has grown too long.
//!
//! Every cut costs a cache miss, so it is made seldom and takes a lot.

use std::fmt::Write;

use super::conversation::BYTES_PER_TOKEN;
use super::definition::Strategy;
use super::{CompiledAgent, Conversation, Event};
use crate::transcript::Message;

/// The share of the room for messages that a cut leaves in use.
const KEPT_SHARE: f64 = 0.3;
/// A cut that frees less than this share of the limit would be needed again at once.
const WORTHWHILE_SHARE: f64 = 0.125;

/// The oldest messages, which are to leave the model's view.
#[derive(Debug)]
pub(crate) struct Compaction {
    messages: usize,
    /// Names the cut within its task, so that its summary is found again after a crash.
    pub(crate) name: String,
    /// Their text, if it is to be summarised.
    pub(crate) material: Option<String>,
}

impl Compaction {
    pub(crate) fn into_event(self, summary: Option<&str>) -> Event {
        let note = match summary {
            Some(summary) => format!("[Earlier messages were replaced by this summary.]\n{summary}"),
            None => "[Earlier messages were removed to save space.]".to_owned(),
        };
        Event::Compacted { messages: self.messages, note: note.into() }
    }
}

impl Conversation {
    /// The cut that the next request needs, if it needs one and one can be made.
    pub(super) fn compaction(&self, compiled: &CompiledAgent) -> Option<Compaction> {
        let turn = &self.task.turn;
        let likely = self.input_size(compiled, &compiled.agent.model.name).likely;
        let (limit, is_forced) = match compiled.context_limit() {
            _ if turn.overflow.is_some() && turn.overflows == 1 => (likely, true),
            Some(limit) if likely > limit && turn.compactions == 0 && turn.overflows == 0 => (limit, false),
            _ => return None,
        };
        let tokens_per_byte = likely as f64 / (compiled.fixed_bytes + self.size).max(1) as f64;
        let room = limit as f64 / tokens_per_byte.max(f64::EPSILON);
        let keep = (room - compiled.fixed_bytes as f64) * KEPT_SHARE;

        let messages = self.first_kept(keep)?;
        let dropped = || self.messages[..messages].iter().enumerate().filter(|&(at, _)| at != self.task.request_at);
        let freed: u64 = dropped().map(|(_, message)| message.token_bound()).sum();
        if freed == 0 || (!is_forced && (freed as f64) < room * WORTHWHILE_SHARE) {
            return None;
        }
        // The summary's own request has to fit too.
        let most_bytes = room.min((limit * BYTES_PER_TOKEN) as f64) * if is_forced { 0.5 } else { 0.8 };
        let material = (compiled.agent.context.strategy == Strategy::Summarize)
            .then(|| render(&self.messages[..messages], most_bytes as usize));
        Some(Compaction { messages, name: format!("summary#{}.{}", self.task.turns, turn.compactions), material })
    }

    /// The start of the oldest exchange from which the rest fits `keep` bytes. The last one always stays.
    fn first_kept(&self, keep: f64) -> Option<usize> {
        let (mut first, mut size) = (None, 0);
        for (position, message) in self.messages.iter().enumerate().rev() {
            size += message.token_bound();
            if first.is_some() && size as f64 > keep {
                break;
            }
            // Calls and their results stay together.
            if !matches!(message, Message::Results(_)) {
                first = Some(position);
            }
        }
        first
    }
}

/// The messages as plain text, without the middle if they are longer than `most_bytes`.
fn render(messages: &[Message], most_bytes: usize) -> String {
    let mut text = String::new();
    for message in messages {
        // Writing to a string cannot fail.
        let _ = match message {
            Message::User(said) => writeln!(text, "User: {said}"),
            Message::Results(results) => {
                results.iter().try_for_each(|result| writeln!(text, "Result: {}", result.as_str()))
            }
            Message::Assistant { reply, .. } => writeln!(text, "Assistant: {}", reply.text()).and_then(|()| {
                reply.calls().try_for_each(|call| writeln!(text, "Call: {} {}", call.name, call.arguments))
            }),
        };
    }
    if text.len() > most_bytes {
        let middle = text.floor_char_boundary(most_bytes / 2)..text.ceil_char_boundary(text.len() - most_bytes / 2);
        text.replace_range(middle, "\n[...]\n");
    }
    text
}
