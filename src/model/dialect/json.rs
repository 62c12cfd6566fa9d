//! JSON as the dialects need it: written straight into a buffer, and read liberally without a tree.

use std::borrow::Cow;
use std::fmt;

use serde::de::{IgnoredAny, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::model::{ModelError, classify};
use crate::text::excerpt;
use crate::transcript::{Echo, ToolCall, ToolSpec};
use crate::usage::{Usage, Usd};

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
    let parsed = serde_json::from_str::<&RawValue>(&call.arguments).map(RawValue::get);
    parsed.ok().filter(|json| json.starts_with('{')).unwrap_or("{}")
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
        if inner.contains('\\') {
            self.parse::<LossyString>().map(|text| Cow::Owned(text.0))
        } else {
            Some(inner.into())
        }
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

/// The first item of a list. A `Vec` would cost each event of a stream an allocation.
pub(super) struct First<T>(pub(super) Option<T>);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for First<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self(None))
    }
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for First<T> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self, A::Error> {
        let first = items.next_element()?;
        while items.next_element::<IgnoredAny>()?.is_some() {}
        Ok(Self(first))
    }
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
    if text.trim_start().starts_with('[') {
        // Gemini wraps its errors in a list.
        return Err(classify::from_body(&serde_json::from_str(text).unwrap_or_else(|_| text.into())));
    }
    serde_json::from_str(text).map_err(|error| unexpected(&error.to_string(), text))
}

pub(super) fn unexpected(why: &str, text: &str) -> ModelError {
    ModelError::broken(format!("the reply makes no sense ({why}): {}", excerpt(text, 200)))
}

/// Usage that can be believed: it has both counts, some input, and no more than any model takes.
pub(super) fn plausible_usage(
    input: Option<u64>,
    output: Option<u64>,
    read: Option<u64>,
    written: Option<u64>,
) -> Option<Usage> {
    const MAX_TOKENS: u64 = 100_000_000;
    let input_tokens = input.filter(|tokens| (1..MAX_TOKENS).contains(tokens))?;
    let output_tokens = output.filter(|&tokens| tokens < MAX_TOKENS)?;
    let cache_read_tokens = read.unwrap_or(0).min(input_tokens);
    let cache_write_tokens = written.unwrap_or(0).min(input_tokens - cache_read_tokens);
    Some(Usage { input_tokens, output_tokens, cache_read_tokens, cache_write_tokens })
}

/// Usage as both OpenAI dialects report it, with the cached tokens included in the input.
pub(super) fn openai_usage(field: Field<'_>) -> Option<Usage> {
    #[derive(Default, Deserialize)]
    #[serde(default, bound(deserialize = "'de: 'a"))]
    struct Counts<'a> {
        prompt_tokens: Field<'a>,
        input_tokens: Field<'a>,
        completion_tokens: Field<'a>,
        output_tokens: Field<'a>,
        total_tokens: Field<'a>,
        prompt_tokens_details: Field<'a>,
        input_tokens_details: Field<'a>,
        prompt_cache_hit_tokens: Field<'a>,
        num_cached_tokens: Field<'a>,
    }
    #[derive(Default, Deserialize)]
    #[serde(default, bound(deserialize = "'de: 'a"))]
    struct Details<'a> {
        cached_tokens: Field<'a>,
        cache_write_tokens: Field<'a>,
    }

    let counts: Counts<'_> = field.parse()?;
    let details: Details<'_> =
        counts.prompt_tokens_details.parse().or(counts.input_tokens_details.parse()).unwrap_or_default();
    let input = counts.prompt_tokens.count().or(counts.input_tokens.count());
    // Gemini leaves thinking out of the completion, but not out of the total or the bill.
    let rest_of_total = counts.total_tokens.count().zip(input).and_then(|(total, input)| total.checked_sub(input));
    let output =
        counts.completion_tokens.count().or(counts.output_tokens.count()).max(rest_of_total.filter(|&rest| rest > 0));
    let read =
        details.cached_tokens.count().or(counts.prompt_cache_hit_tokens.count()).or(counts.num_cached_tokens.count());
    plausible_usage(input, output, read, details.cache_write_tokens.count())
}

/// The cost that OpenRouter adds to usage. With the user's own key that is only its fee, and the provider's bill
/// comes on top.
pub(super) fn reported_cost(usage: Field<'_>) -> Option<Usd> {
    #[derive(Default, Deserialize)]
    #[serde(default, bound(deserialize = "'de: 'a"))]
    struct Costs<'a> {
        cost: Field<'a>,
        is_byok: Field<'a>,
        cost_details: Field<'a>,
    }

    let costs: Costs<'_> = usage.parse()?;
    let cost: Usd = costs.cost.parse()?;
    if costs.is_byok.parse() != Some(true) {
        return Some(cost);
    }
    let details: Value = costs.cost_details.parse()?;
    Some(cost + Usd::new(details["upstream_inference_cost"].as_f64()?))
}

/// Whether usage, in any dialect, counts some output. Beside an error the other counts may be missing.
pub(super) fn counts_output(usage: Field<'_>) -> bool {
    #[derive(Default, Deserialize)]
    #[serde(default, bound(deserialize = "'de: 'a"))]
    struct Counts<'a> {
        completion_tokens: Field<'a>,
        output_tokens: Field<'a>,
    }

    let counts: Counts<'_> = usage.parse().unwrap_or_default();
    counts.completion_tokens.count() > Some(0) || counts.output_tokens.count() > Some(0)
}

/// The fields that have a value, to be sent back.
pub(super) fn echo_of<const N: usize>(fields: [(&str, Field<'_>); N]) -> Option<Echo> {
    if fields.iter().all(|(_, field)| field.json().is_none()) {
        return None;
    }
    Some(Echo::new(super::present_fields(fields.map(|(key, field)| (key, field.parse())))))
}
