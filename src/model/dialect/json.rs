//! JSON as the dialects need it: written straight into a buffer, and read liberally without a tree.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use serde::de::{DeserializeSeed, IgnoredAny, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::model::{ModelError, classify};
use crate::text::excerpt;
use crate::transcript::{Echo, ToolCall, ToolSpec};

/// JSON text under construction.
pub(in crate::model) struct Json(pub(in crate::model) Vec<u8>);

impl Json {
    /// Appends text that is JSON already.
    pub(in crate::model) fn raw(&mut self, json: &str) -> &mut Self {
        self.0.extend_from_slice(json.as_bytes());
        self
    }

    pub(in crate::model) fn value(&mut self, value: &(impl Serialize + ?Sized)) -> &mut Self {
        serde_json::to_writer(&mut self.0, value).expect("strings and numbers serialise");
        self
    }

    /// Appends a string that holds JSON, such as a tool's result. Compact JSON has no control characters, so only two
    /// bytes need an escape. In a long text, a search for those is several times faster than serde's look at each byte.
    pub(super) fn json_as_string(&mut self, json: &str) -> &mut Self {
        if json.len() < 256 || json.bytes().fold(u8::MAX, u8::min) < b' ' {
            return self.value(json);
        }
        self.raw("\"");
        let mut start = 0;
        for special in memchr::memchr2_iter(b'"', b'\\', json.as_bytes()) {
            self.raw(&json[start..special]).raw("\\");
            start = special;
        }
        self.raw(&json[start..]).raw("\"")
    }

    /// Appends the provider's own fields to the object that is open.
    pub(super) fn echo(&mut self, echo: Option<&Echo>) -> &mut Self {
        match echo.map(Echo::members) {
            None | Some("") => self,
            Some(members) => self.raw(",").raw(members),
        }
    }

    /// Ends a list whose items each end with a comma.
    pub(in crate::model) fn end_list(&mut self, closing: &str) -> &mut Self {
        self.0.pop_if(|last| *last == b',');
        self.raw(closing)
    }
}

/// A call's arguments as they may stand in the history, where servers refuse all but an object.
pub(super) fn sendable_arguments(call: &ToolCall) -> &str {
    let json = call.arguments.trim_ascii();
    if json.starts_with('{') && serde_json::from_str::<IgnoredAny>(json).is_ok() { json } else { "{}" }
}

/// A call's name as it may stand in the history. The result tells the model what it really wrote.
pub(super) fn sendable_name(call: &ToolCall) -> &str {
    if ToolSpec::is_valid_name(&call.name) { &call.name } else { "invalid_name" }
}

/// A field of any type, or none. Servers send null, odd types or nothing at all, and each reads as absent.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(transparent)]
pub(super) struct Field<'a>(#[serde(borrow)] Option<&'a RawValue>);

impl<'a> Field<'a> {
    pub(super) fn json(self) -> Option<&'a str> {
        self.0.map(RawValue::get)
    }

    pub(super) fn parse<T: Deserialize<'a>>(self) -> Option<T> {
        serde_json::from_str(self.json()?).ok()
    }

    pub(super) fn text(self) -> Option<Cow<'a, str>> {
        let inner = self.json()?.strip_prefix('"')?.strip_suffix('"')?;
        if !inner.contains('\\') {
            return Some(inner.into());
        }
        unescape_common(inner).or_else(|| Some(self.parse::<LossyString>()?.0)).map(Cow::Owned)
    }

    /// A string's text or any other value's JSON, as for arguments that come as an object.
    pub(super) fn text_or_json(self) -> Cow<'a, str> {
        self.text().or(self.json().map(Cow::Borrowed)).unwrap_or_default()
    }

    /// A whole number, also if it is written as `12.0` or `"12"`.
    pub(super) fn count(self) -> Option<u64> {
        let digits = self.json()?.trim_matches('"');
        if let Ok(count) = digits.parse() {
            return Some(count);
        }
        let count: f64 = digits.parse().ok()?;
        if count >= 0.0 { Some(count as u64) } else { None }
    }

    /// Fails if the field holds an error.
    pub(super) fn check_error(self) -> Result<(), ModelError> {
        let Some(error) = self.parse::<Value>() else { return Ok(()) };
        let is_empty = match &error {
            Value::Bool(is_error) => !is_error,
            Value::String(message) => message.is_empty(),
            Value::Object(fields) => fields.values().all(Value::is_null),
            _ => false,
        };
        if is_empty { Ok(()) } else { Err(classify::from_body(&error)) }
    }
}

/// A string's text, if it has only the escapes that nearly all have. serde would take four allocations for it.
fn unescape_common(escaped: &str) -> Option<String> {
    let mut text = Vec::with_capacity(escaped.len());
    let mut bytes = escaped.bytes();
    while let Some(byte) = bytes.next() {
        text.push(match byte {
            b'\\' => match bytes.next()? {
                b'n' => b'\n',
                itself @ (b'"' | b'\\') => itself,
                _ => return None,
            },
            plain => plain,
        });
    }
    String::from_utf8(text).ok()
}

/// A string that may hold half of a surrogate pair, as when a server splits an emoji between two
/// deltas. serde_json allows that only in bytes.
struct LossyString(String);

impl<'de> Deserialize<'de> for LossyString {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Lossy;
        impl Visitor<'_> for Lossy {
            type Value = LossyString;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a string")
            }

            fn visit_bytes<E>(self, bytes: &[u8]) -> Result<LossyString, E> {
                // The strict check comes first because it is faster.
                match str::from_utf8(bytes) {
                    Ok(text) => Ok(LossyString(text.to_owned())),
                    Err(_) => Ok(LossyString(String::from_utf8_lossy(bytes).into_owned())),
                }
            }
        }
        deserializer.deserialize_bytes(Lossy)
    }
}

/// Reads a body or an event.
pub(super) fn parse<'a, T: Deserialize<'a>>(text: &'a str) -> Result<T, ModelError> {
    parse_with(text, PhantomData)
}

pub(super) fn parse_with<'a, S: DeserializeSeed<'a>>(text: &'a str, seed: S) -> Result<S::Value, ModelError> {
    if text.trim_start().starts_with('[') {
        // Gemini wraps its errors in a list.
        return Err(classify::from_body(&serde_json::from_str(text).unwrap_or_else(|_| text.into())));
    }
    let mut json = serde_json::Deserializer::from_str(text);
    let value = seed.deserialize(&mut json).and_then(|value| json.end().map(|()| value));
    value.map_err(|error| unexpected(&error.to_string(), text))
}

pub(super) fn unexpected(why: &str, text: &str) -> ModelError {
    ModelError::broken(format!("the reply makes no sense ({why}): {}", excerpt(text, 200)))
}

/// The fields that have a value, to be sent back.
pub(super) fn echo_of<const N: usize>(fields: [(&str, Field<'_>); N]) -> Option<Echo> {
    if fields.iter().all(|(_, field)| field.json().is_none()) {
        return None;
    }
    Some(Echo::new(super::present_fields(fields.map(|(key, field)| (key, field.parse())))))
}
