//! How much text fits a result.
//!
//! A tool that says where to continue, or that it has found everything, ends its own data before the runtime would cut
//! it. Otherwise it would speak of text that the model never sees.

use serde_json::Value;

use crate::tool::Reader;

/// The characters that are left for text in a result's serialised data.
pub(super) struct Room(usize);

impl Room {
    /// `frame` is the data without its text, and with the longest values that its other fields can have.
    pub(super) fn beside(frame: &Value, reader: Reader) -> Self {
        match reader {
            Reader::Model { max_chars } => Self(max_chars.saturating_sub(frame.to_string().chars().count())),
            Reader::Step => Self(usize::MAX),
        }
    }

    /// The longest start of `text` that fits. It has at least one character, so that a reader always advances.
    pub(super) fn start_of<'a>(&self, text: &'a str) -> &'a str {
        let mut used = 0;
        for (position, character) in text.char_indices() {
            used += escaped_chars(character);
            if used > self.0 && position > 0 {
                return &text[..position];
            }
        }
        text
    }

    /// Takes the room for one string of a list, if there is enough.
    pub(super) fn take_item(&mut self, item: &str) -> bool {
        let needed = item.chars().map(escaped_chars).sum::<usize>() + r#""","#.len();
        let fits = needed <= self.0;
        if fits {
            self.0 -= needed;
        }
        fits
    }
}

/// The length of a character within a JSON string.
fn escaped_chars(character: char) -> usize {
    match character {
        '"' | '\\' | '\n' | '\r' | '\t' | '\u{8}' | '\u{c}' => 2,
        '\0'..='\u{1f}' => 6,
        _ => 1,
    }
}
