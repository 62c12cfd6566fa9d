//! Chooses which messages to drop or summarise when a conversation has grown too long.
//!
//! Every compaction costs a cache miss, so it happens seldom and removes a lot.

use super::definition::Strategy;
use super::{BYTES_PER_TOKEN, CompiledAgent, Conversation, Event, Role};
use crate::transcript::Message;

/// The share of the room for messages that a compaction leaves in use.
const KEPT_SHARE: f64 = 0.3;
/// A compaction that frees less than this share of the limit would be needed again at once.
const WORTHWHILE_SHARE: f64 = 0.125;
/// The share of the limit that the text to summarise may take, since the summary's own request has to fit too.
const SUMMARY_INPUT_SHARE: f64 = 0.8;
/// The same after an overflow, when the real limit is only known to be below the last request.
const SUMMARY_INPUT_SHARE_AFTER_OVERFLOW: f64 = 0.5;

/// The oldest messages, which are to leave the model's view.
#[derive(Debug)]
pub(crate) struct Compaction {
    /// How many, as the journal counts them.
    messages: usize,
    /// Names the compaction within its task, so that its summary is found again after a crash.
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
    /// The compaction that the next request needs, if it needs one and one can be made.
    pub(super) fn compaction(&self, compiled: &CompiledAgent) -> Option<Compaction> {
        let turn = &self.task.turn;
        let stronger = compiled.agent.models_as(Role::Escalation).next().filter(|_| self.task.escalated);
        let model = stronger.unwrap_or(compiled.agent.model());
        let likely_tokens = self.input_size(compiled, model).likely;
        let is_after_overflow = turn.overflow.is_some() && turn.overflows == 1;
        let token_limit = if is_after_overflow {
            likely_tokens
        } else {
            let limit = compiled.context_limit(model)?;
            if likely_tokens <= limit || turn.compactions > 0 || turn.overflows > 0 {
                return None;
            }
            limit
        };
        let bytes = compiled.fixed_bytes + self.size + self.media.likely_tokens() * BYTES_PER_TOKEN;
        let tokens_per_byte = likely_tokens as f64 / bytes.max(1) as f64;
        let byte_limit = token_limit as f64 / tokens_per_byte.max(f64::EPSILON);
        let kept_bytes = (byte_limit - compiled.fixed_bytes as f64) * KEPT_SHARE;

        let first_kept = self.first_kept(kept_bytes)?;
        let freed = self.size_freed_before(first_kept);
        let is_worthwhile = freed as f64 >= byte_limit * WORTHWHILE_SHARE;
        if freed == 0 || !(is_after_overflow || is_worthwhile) {
            return None;
        }
        let material = match compiled.agent.context.strategy {
            Strategy::Window => None,
            Strategy::Summarize => {
                let share = if is_after_overflow { SUMMARY_INPUT_SHARE_AFTER_OVERFLOW } else { SUMMARY_INPUT_SHARE };
                let max_bytes = byte_limit.min((token_limit * BYTES_PER_TOKEN) as f64) * share;
                Some(render(&self.messages[..first_kept], max_bytes as usize))
            }
        };
        let name = format!("summary#{}.{}", self.task.turns, turn.compactions);
        Some(Compaction { messages: self.with_left_out(first_kept), name, material })
    }

    /// The size of the messages before `first_kept`, without the task's own request, which stays.
    fn size_freed_before(&self, first_kept: usize) -> u64 {
        let mut freed = 0;
        for (position, message) in self.messages[..first_kept].iter().enumerate() {
            if position != self.task.request_position {
                freed += size_as_text(message);
            }
        }
        freed
    }

    /// The start of the oldest exchange from which the rest fits `kept_bytes`. The last exchange always stays.
    fn first_kept(&self, kept_bytes: f64) -> Option<usize> {
        let mut first = None;
        let mut size = 0;
        for (position, message) in self.messages.iter().enumerate().rev() {
            size += size_as_text(message);
            if first.is_some() && size as f64 > kept_bytes {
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

/// The bytes of a message, with its attachments counted as the text that would take as many tokens.
fn size_as_text(message: &Message) -> u64 {
    message.token_bound() + message.media().likely_tokens() * BYTES_PER_TOKEN
}

/// The messages as plain text, without the middle if they are longer than `max_bytes`.
fn render(messages: &[Message], max_bytes: usize) -> String {
    let mut text = String::new();
    for message in messages {
        match message {
            Message::User(prompt) => text.push_str(&format!("User: {prompt}\n")),
            Message::Results(results) => {
                for result in results {
                    text.push_str(&format!("Result: {}\n", result.as_str()));
                }
            }
            Message::Assistant { reply, .. } => {
                text.push_str(&format!("Assistant: {}\n", reply.text()));
                for call in reply.calls() {
                    text.push_str(&format!("Call: {} {}\n", call.name, call.arguments));
                }
            }
        }
        for attachment in message.attachments() {
            text.push_str(&format!("Attached, and not shown here: {attachment}\n"));
        }
    }
    if text.len() > max_bytes {
        let head_end = text.floor_char_boundary(max_bytes / 2);
        let tail_start = text.ceil_char_boundary(text.len() - max_bytes / 2);
        text.replace_range(head_end..tail_start, "\n[...]\n");
    }
    text
}
