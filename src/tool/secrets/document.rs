//! A value that is JSON, such as a service account's key. A tool's data holds it parsed, or only a field of it.

use std::fmt;

use serde_json::Value;

use super::{SHORTEST_SECRET, find};

#[derive(Clone)]
pub(super) struct Document {
    value: Value,
    label: String,
}

impl Document {
    /// `None` unless `text` is an object, a list or a quoted string.
    pub(super) fn parse(text: &str, label: &str) -> Option<Self> {
        if text.len() < SHORTEST_SECRET || !text.trim_start().starts_with(['{', '[', '"']) {
            return None;
        }
        Some(Self { value: crate::json::parse_data(text).ok()?, label: label.to_owned() })
    }

    /// What to show in place of `data`, if that is this document.
    pub(super) fn label_for(&self, data: &Value) -> Option<&str> {
        (self.value == *data).then_some(&self.label)
    }

    pub(super) fn texts(&self) -> impl Iterator<Item = &str> {
        fields("", &self.value).into_iter().map(|(_, text)| text)
    }

    /// The fields that are credentials. If none is named so and the whole `is_credential`, it is a list of keys.
    pub(super) fn credentials(&self, is_credential: bool) -> Vec<&str> {
        let named = fields("", &self.value).into_iter().filter(|(name, text)| find::is_credential(name, text));
        let named: Vec<_> = named.map(|(_, text)| text).collect();
        if named.is_empty() && is_credential { self.texts().collect() } else { named }
    }
}

/// Each string with the name of the field that holds it. The parser has bounded the depth.
fn fields<'a>(name: &'a str, value: &'a Value) -> Vec<(&'a str, &'a str)> {
    match value {
        Value::String(text) => vec![(name, text)],
        Value::Array(items) => items.iter().flat_map(|item| fields(name, item)).collect(),
        Value::Object(members) => members.iter().flat_map(|(name, member)| fields(name, member)).collect(),
        _ => Vec::new(),
    }
}

impl fmt::Debug for Document {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.label)
    }
}
