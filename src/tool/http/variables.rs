//! Keeps the values of `${VAR}` out of templates.

use std::collections::BTreeMap;

use secrecy::{ExposeSecret, SecretString};

use crate::env;
use crate::tool::{Secrets, SetupError};

/// Stands on both sides of a variable's name while a template is filled. No argument can forge
/// it, since both URLs and headers escape it.
const MARK: char = '\0';

/// The variables that a tool's templates name, as they were at setup.
#[derive(Clone, Debug, Default)]
pub(super) struct Variables {
    values: BTreeMap<String, SecretString>,
}

impl Variables {
    /// Reads the variables in `source`, adds them to `secrets`, and leaves marks in their places.
    pub(super) fn mark(&mut self, source: &str, secrets: &mut Secrets) -> Result<String, SetupError> {
        let marked = env::replace_variables(&source.replace(MARK, ""), |name| {
            let value = env::variable(name)?;
            secrets.add_variable(name, &value, 1);
            self.values.insert(name.to_owned(), value.into());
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
            } else if let Some(value) = self.values.get(piece) {
                filled.push_str(value.expose_secret());
            }
        }
        filled
    }
}
