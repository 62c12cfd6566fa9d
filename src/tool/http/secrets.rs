//! Keeps the values of `${VAR}` out of templates, errors and results.

use std::collections::BTreeMap;

use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;

use crate::env;
use crate::tool::SetupError;
use crate::tool::redactor::Redactor;

/// Stands on both sides of a variable's name while a template is filled. No argument can forge
/// it, since both URLs and headers escape it.
const MARK: char = '\0';
/// A shorter value, such as a version or a port, is no key and would match innocent data.
const SHORTEST_HIDDEN_IN_DATA: usize = 8;
/// A header with one of these in its name carries a key.
const KEY_HEADER_WORDS: [&str; 6] = ["auth", "cookie", "key", "password", "secret", "token"];

/// The variables that a tool's templates name, as they were at setup.
#[derive(Clone, Debug, Default)]
pub(super) struct Secrets {
    values: BTreeMap<String, SecretString>,
    in_errors: Redactor,
    in_data: Redactor,
}

impl Secrets {
    /// Reads the variables in `source`, and leaves marks in their places.
    pub(super) fn mark(&mut self, source: &str) -> Result<String, SetupError> {
        let marked = env::replace_variables(&source.replace(MARK, ""), |name| {
            let value = env::variable(name)?;
            let label = format!("${{{name}}}");
            self.in_errors.add(&value, &label, 1);
            self.in_data.add(&value, &label, SHORTEST_HIDDEN_IN_DATA);
            self.values.insert(name.to_owned(), value.into());
            Ok(format!("{MARK}{name}{MARK}"))
        });
        marked.map_err(SetupError)
    }

    /// Keeps a key that is written out in a header, and not taken from a variable, out of errors too.
    pub(super) fn note_header(&mut self, name: &str, marked: &str) {
        if !KEY_HEADER_WORDS.iter().any(|word| name.contains(word)) {
            return;
        }
        for word in marked.split_whitespace().filter(|word| !word.contains([MARK, '{', '}'])) {
            self.in_errors.add(word, "[redacted]", SHORTEST_HIDDEN_IN_DATA);
        }
    }

    /// Puts the values where the marks are.
    pub(super) fn fill(&self, marked: &str) -> String {
        let mut filled = String::new();
        // Marks come in pairs, so every second piece is a variable's name.
        for (position, piece) in marked.split(MARK).enumerate() {
            if position % 2 == 0 {
                filled.push_str(piece);
            } else if let Some(value) = self.values.get(piece) {
                filled.push_str(value.expose_secret());
            }
        }
        filled
    }

    /// `message` with `${VAR}` wherever a server or a library repeated a value.
    pub(super) fn hide(&self, message: String) -> String {
        self.in_errors.hide(message)
    }

    /// The same for the strings in `data`.
    pub(super) fn hide_in(&self, data: &mut Value) {
        if self.in_data.is_empty() {
            return;
        }
        match data {
            Value::String(text) => *text = self.in_data.hide(std::mem::take(text)),
            Value::Array(items) => {
                for item in items {
                    self.hide_in(item);
                }
            }
            Value::Object(fields) => {
                for field in fields.values_mut() {
                    self.hide_in(field);
                }
            }
            _ => {}
        }
    }
}
