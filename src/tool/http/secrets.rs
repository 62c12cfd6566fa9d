//! Keeps the values of `${VAR}` out of templates, errors and results.

use std::collections::BTreeMap;

use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;

use crate::env;
use crate::tool::SetupError;

/// Stands on both sides of a variable's name while a template is filled. No argument can forge
/// it, since both URLs and headers escape it.
const MARK: char = '\0';
/// A shorter value, such as a version or a port, is no key and would match innocent data.
const SHORTEST_HIDDEN_IN_DATA: usize = 8;

/// The variables that a tool's templates name, as they were at setup.
#[derive(Clone, Debug, Default)]
pub(super) struct Secrets(BTreeMap<String, SecretString>);

impl Secrets {
    /// Reads the variables in `source`, and leaves marks in their places.
    pub(super) fn mark(&mut self, source: &str) -> Result<String, SetupError> {
        let marked = env::replace_variables(&source.replace(MARK, ""), |name| {
            self.0.insert(name.to_owned(), env::variable(name)?.into());
            Ok(format!("{MARK}{name}{MARK}"))
        });
        marked.map_err(SetupError)
    }

    /// Puts the values where the marks are.
    pub(super) fn fill(&self, marked: &str) -> String {
        let mut filled = String::new();
        // Marks come in pairs, so every second piece is a variable's name.
        for (position, piece) in marked.split(MARK).enumerate() {
            if position % 2 == 0 {
                filled.push_str(piece);
            } else if let Some(value) = self.0.get(piece) {
                filled.push_str(value.expose_secret());
            }
        }
        filled
    }

    /// `message` with `${VAR}` wherever a server or a library repeated a value.
    pub(super) fn hide(&self, mut message: String) -> String {
        self.replace(&mut message, 1);
        message
    }

    /// The same for the strings in `data`.
    pub(super) fn hide_in(&self, data: &mut Value) {
        if self.0.is_empty() {
            return;
        }
        match data {
            Value::String(text) => self.replace(text, SHORTEST_HIDDEN_IN_DATA),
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

    fn replace(&self, text: &mut String, shortest: usize) {
        for (name, value) in self.0.iter().filter(|(_, value)| value.expose_secret().len() >= shortest) {
            for spelling in [value.expose_secret(), &super::escape_in_url(value.expose_secret())] {
                if text.contains(spelling) {
                    *text = text.replace(spelling, &format!("${{{name}}}"));
                }
            }
        }
    }
}
