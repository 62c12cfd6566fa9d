//! What a tool was given and must not give away.
//!
//! A *secret* is a credential of [`SHORTEST_SECRET`] bytes or more, in one of the places that [`find`] knows. Secrets
//! are hidden in data and in errors. Any other variable, such as a tenant, is hidden in errors only.

mod find;
mod redactor;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::percent_decode_str;
use serde_json::Value;

use self::redactor::Redactor;
use super::{CallContext, Tool, ToolError, ToolHandler};
use crate::env;

/// A shorter value would match innocent data.
const SHORTEST_SECRET: usize = 8;
/// A shorter value, such as `1` or `true`, is a setting, and hiding it would garble a stack trace.
pub(super) const SHORTEST_VARIABLE: usize = 5;
/// Stands for a secret that has no variable's name.
const REDACTED: &str = "[redacted]";

#[derive(Clone, Debug, Default)]
pub(crate) struct Secrets {
    in_data: Redactor,
    in_errors: Redactor,
}

/// Learning them.
impl Secrets {
    /// The secrets among those variables of this process whose name is `wanted`.
    pub(crate) fn of_environment(wanted: impl Fn(&str) -> bool) -> Self {
        let mut secrets = Self::default();
        for (name, value) in std::env::vars_os() {
            if let (Some(name), Some(value)) = (name.to_str().filter(|name| wanted(name)), value.to_str()) {
                secrets.add_named(name, value, &label_of(name));
            }
        }
        secrets
    }

    /// A variable that a tool is given. Errors hide it whatever its name, if it has `shortest` bytes.
    pub(super) fn add_variable(&mut self, name: &str, value: &str, shortest: usize) {
        let label = label_of(name);
        self.in_errors.add(value, &label, shortest);
        self.add_named(name, value, &label);
    }

    /// A value that is bound to a function's parameter.
    pub(super) fn add_parameter(&mut self, name: &str, value: &str) {
        self.add_named(name, value, REDACTED);
    }

    /// A program's arguments, as in `--token=X`, `--token X`, `Authorization: X` or a URL.
    pub(super) fn add_arguments(&mut self, arguments: &[String]) {
        let is_word = |text: &str| !text.contains(char::is_whitespace);
        let mut option = "";
        for argument in arguments {
            // Any other argument with spaces is a script or a sentence.
            if let Some((name, value)) = argument.split_once(": ").filter(|(name, _)| is_word(name)) {
                self.add_header(name, value);
            } else if is_word(argument) && !argument.starts_with('-') {
                self.add_parameter(option, argument);
            } else if is_word(argument) {
                self.add_parameter("", argument);
            }
            option = argument.strip_prefix("--").filter(|name| !name.contains('=')).unwrap_or_default();
        }
    }

    /// A URL, which may hold `${VAR}` and placeholders.
    pub(crate) fn add_url(&mut self, template: &str) {
        let url = find::without_placeholders(template);
        for password in find::logins(&url).map(|(_, password)| password).chain(find::credential_parameters(&url)) {
            self.add_variables_as_secrets(password);
        }
        self.add_embedded(&expand(&url));
    }

    /// A header, whose value may hold `${VAR}` and placeholders.
    pub(crate) fn add_header(&mut self, name: &str, template: &str) {
        if find::names_credential(name) {
            let value = find::without_placeholders(template);
            self.add_variables_as_secrets(&value);
            for part in find::header_parts(&expand(&value)) {
                self.add_secret(part, REDACTED);
            }
        }
    }

    /// A value that may be a key although nothing says so.
    #[cfg(feature = "mcp")]
    pub(super) fn add_to_errors(&mut self, value: &str) {
        self.in_errors.add(value, REDACTED, SHORTEST_SECRET);
    }

    fn add_named(&mut self, name: &str, value: &str, label: &str) {
        if find::names_credential(name) {
            self.add_secret(value, label);
            if let Some((_scheme, token)) = value.split_once(' ').filter(|(_, token)| !token.contains(' ')) {
                self.add_secret(token, label);
            }
        }
        self.add_embedded(value);
    }

    /// The credentials within a URL or a connection string.
    fn add_embedded(&mut self, text: &str) {
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy();
        for (user, password) in find::logins(text) {
            self.add_secret(&decoded(password), REDACTED);
            // An HTTP client sends a login in this form.
            self.add_secret(&BASE64_STANDARD.encode(format!("{}:{}", decoded(user), decoded(password))), REDACTED);
        }
        for value in find::credential_parameters(text) {
            self.add_secret(&decoded(value), REDACTED);
        }
    }

    fn add_variables_as_secrets(&mut self, text: &str) {
        for name in env::variables_in(text) {
            self.add_secret(&env::variable(&name).unwrap_or_default(), &label_of(&name));
        }
    }

    fn add_secret(&mut self, value: &str, label: &str) {
        self.in_data.add(value, label, SHORTEST_SECRET);
        self.in_errors.add(value, label, SHORTEST_SECRET);
    }
}

/// Hiding them. Text must pass through here before it is cut, so that no part of a secret is left.
impl Secrets {
    /// For an error's message or detail.
    pub(super) fn hide(&self, text: String) -> String {
        self.in_errors.replace(&text).unwrap_or(text)
    }

    /// The same for a piece of a stream, which may start or end in the middle of a secret.
    pub(super) fn hide_in_piece(&self, piece: &[u8]) -> String {
        let text = self.hide(String::from_utf8_lossy(piece).into_owned());
        // The cut may have split a character.
        self.in_errors.trim_cut_values(text.trim_matches(char::REPLACEMENT_CHARACTER)).trim().to_owned()
    }

    /// `data` without secrets in its strings, its numbers and the keys of its objects.
    pub(super) fn hide_in_data(&self, data: Value) -> Value {
        if self.in_data.is_empty() {
            return data;
        }
        let hide = |text: String| self.in_data.replace(&text).unwrap_or(text);
        match data {
            Value::String(text) => hide(text).into(),
            Value::Number(number) => self.in_data.replace(&number.to_string()).map_or(number.into(), Value::String),
            Value::Array(items) => items.into_iter().map(|item| self.hide_in_data(item)).collect(),
            Value::Object(fields) => {
                Value::Object(fields.into_iter().map(|(key, value)| (hide(key), self.hide_in_data(value))).collect())
            }
            Value::Null | Value::Bool(_) => data,
        }
    }
}

/// A job may declare a tool that it does not use, so a variable that is not set counts as empty.
fn expand(template: &str) -> String {
    env::replace_variables(template, |name| Ok(env::variable(name).unwrap_or_default())).unwrap_or_default()
}

fn label_of(variable: &str) -> String {
    format!("${{{variable}}}")
}

impl Tool {
    /// Also hides `secrets`, which it was not given but may come across, as in a file.
    pub(crate) fn hiding(self, secrets: &Arc<Secrets>) -> Self {
        if secrets.in_data.is_empty() {
            return self;
        }
        let handler = Arc::new(Hiding { handler: self.handler, secrets: Arc::clone(secrets) });
        Self { handler, text_handler: None, ..self }
    }
}

struct Hiding {
    handler: Arc<dyn ToolHandler>,
    secrets: Arc<Secrets>,
}

#[async_trait]
impl ToolHandler for Hiding {
    async fn call(&self, arguments: Value, context: CallContext) -> Result<Value, ToolError> {
        match self.handler.call(arguments, context).await {
            Ok(data) => Ok(self.secrets.hide_in_data(data)),
            Err(error) => Err(ToolError {
                message: self.secrets.hide(error.message),
                detail: error.detail.map(|detail| self.secrets.hide(detail.to_string()).into()),
                ..error
            }),
        }
    }

    async fn close(&self) {
        self.handler.close().await;
    }
}
