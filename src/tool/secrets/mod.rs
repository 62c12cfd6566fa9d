//! What a tool was given and must not give away.
//!
//! A *secret* is a credential of [`SHORTEST_SECRET`] bytes or more, in one of the places that [`find`] knows. Secrets
//! are hidden in data and in errors. Any other variable, such as a tenant, is hidden in errors only.

mod document;
mod find;
mod job;
mod redactor;
#[cfg(test)]
mod tests;

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::percent_decode_str;
use serde_json::Value;

use self::document::Document;
pub(crate) use self::job::JobSecrets;
use self::redactor::Redactor;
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
    documents: Vec<Document>,
}

/// Learning them.
impl Secrets {
    /// The secrets among those variables of this process whose name is `wanted`, although the job does not name them.
    pub(crate) fn of_environment(wanted: impl Fn(&str) -> bool) -> Self {
        let mut secrets = Self::default();
        for (name, value) in std::env::vars_os() {
            if let (Some(name), Some(value)) = (name.to_str().filter(|name| wanted(name)), value.to_str()) {
                secrets.add_value(value, &label_of(name), find::is_credential(name, value));
            }
        }
        secrets
    }

    /// A variable of this process that the job names.
    pub(crate) fn add_job_variable(&mut self, name: &str) {
        self.add_value(&env::variable(name).unwrap_or_default(), &label_of(name), find::names_credential(name));
    }

    /// A variable of this process that holds a credential, whatever its name.
    pub(crate) fn add_credential_variable(&mut self, name: &str) {
        self.add_value(&env::variable(name).unwrap_or_default(), &label_of(name), true);
    }

    /// A variable that a tool is given. Errors hide it whatever its name, if it has `shortest` bytes.
    pub(super) fn add_variable(&mut self, name: &str, value: &str, shortest: usize) {
        let label = label_of(name);
        self.in_errors.add(value, &label, shortest);
        self.add_value(value, &label, find::names_credential(name));
    }

    /// A value that is bound to a function's parameter.
    pub(super) fn add_parameter(&mut self, name: &str, value: &str) {
        self.add_value(value, REDACTED, find::is_credential(name, value));
    }

    /// A program's arguments, as in `--token=X`, `--token X`, `-u user:X`, `Authorization: X` or a URL.
    pub(crate) fn add_arguments(&mut self, arguments: &[String]) {
        let mut option = "";
        for argument in arguments {
            self.add_argument(option, argument);
            if argument.contains(char::is_whitespace) {
                self.add_script(argument);
            }
            option = argument;
        }
    }

    /// Only options and URLs count, since the rest may be code in any language, or a sentence.
    fn add_script(&mut self, script: &str) {
        let mut option = "";
        for word in find::script_words(script) {
            if option.starts_with('-') || word.starts_with('-') || word.contains("://") {
                self.add_argument(option, word);
            }
            option = word;
        }
    }

    fn add_argument(&mut self, option: &str, argument: &str) {
        if let Some((user, password)) = find::login_argument(option, argument) {
            self.add_variables_as_secrets(password);
            self.add_login(user, password);
            // Some services take a key as the user, without a password.
            if password.is_empty() {
                self.add_parameter("key", user);
            }
        } else if let Some((name, value)) = find::header(argument) {
            self.add_header(name, value);
        } else if !argument.contains(char::is_whitespace) {
            let name = option.strip_prefix("--").filter(|name| !name.contains('=') && !argument.starts_with('-'));
            self.add_parameter(name.unwrap_or_default(), argument);
        }
    }

    /// A URL, which may hold `${VAR}` and placeholders.
    pub(crate) fn add_url(&mut self, template: &str) {
        let url = find::without_placeholders(template);
        let keys = find::parameters(&url).filter(|(name, _)| find::names_credential(name));
        for (_, password) in find::logins(&url).chain(keys) {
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

    /// A header that is sent to a provider. Gateways take their keys under any name, so the value decides.
    pub(crate) fn add_provider_header(&mut self, name: &str, template: &str) {
        self.add_header(name, template);
        for variable in env::variables_in(template) {
            let value = env::variable(&variable).unwrap_or_default();
            self.add_value(&value, &label_of(&variable), find::looks_like_key(&value));
        }
        for part in find::header_parts(&expand(template)).filter(|part| find::looks_like_key(part)) {
            self.add_secret(part, REDACTED);
        }
    }

    /// A value that may be a key although nothing says so.
    #[cfg(feature = "mcp")]
    pub(super) fn add_to_errors(&mut self, value: &str) {
        self.in_errors.add(value, REDACTED, SHORTEST_SECRET);
    }

    /// `value` itself if it `is_credential`, and in any case the credentials within it.
    fn add_value(&mut self, value: &str, label: &str, is_credential: bool) {
        if is_credential {
            self.add_secret(value, label);
            if let Some((_scheme, token)) = value.split_once(' ').filter(|(_, token)| !token.contains(' ')) {
                self.add_secret(token, label);
            }
        }
        if let Some(document) = Document::parse(value, label) {
            for credential in document.credentials(is_credential) {
                self.add_value(credential, label, true);
            }
            document.texts().for_each(|text| self.add_embedded(text));
            self.documents.extend(is_credential.then_some(document));
            return;
        }
        if let Some((name, value)) = find::header(value) {
            self.add_header(name, value);
        }
        self.add_embedded(value);
    }

    /// The credentials within a URL or a connection string.
    fn add_embedded(&mut self, text: &str) {
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy();
        for (user, password) in find::logins(text) {
            self.add_login(&decoded(user), &decoded(password));
        }
        for (name, value) in find::parameters(text) {
            if find::is_credential(name, &decoded(value)) {
                self.add_secret(&decoded(value), REDACTED);
            }
        }
    }

    fn add_login(&mut self, user: &str, password: &str) {
        self.add_secret(password, REDACTED);
        // An HTTP client sends a login in this form.
        self.add_secret(&BASE64_STANDARD.encode(format!("{user}:{password}")), REDACTED);
    }

    fn add_variables_as_secrets(&mut self, text: &str) {
        for name in env::variables_in(text) {
            self.add_credential_variable(&name);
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

    /// The same for an error that its tool may have cut, with `...` for a mark, without knowing these secrets.
    fn hide_in_cut(&self, text: String) -> String {
        self.hide(text).split("...").map(|piece| self.in_errors.trim_cut_values(piece)).collect::<Vec<_>>().join("...")
    }

    /// `data` without secrets in its strings, its numbers and the keys of its objects.
    pub(super) fn hide_in_data(&self, data: Value) -> Value {
        if self.in_data.is_empty() {
            return data;
        }
        if let Some(label) = self.documents.iter().find_map(|document| document.label_for(&data)) {
            return label.into();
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
