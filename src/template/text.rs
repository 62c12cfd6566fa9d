//! The everyday filters of Jinja and methods of Python that the engine lacks.

use minijinja::value::{Kwargs, Rest, ValueKind, ValueOrKwargs, from_args};
use minijinja::{Environment, Error, ErrorKind, State, UndefinedBehavior, Value};
use minijinja_contrib::{filters, pycompat};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::TemplateError;

pub(super) fn add_to(environment: &mut Environment<'static>) {
    environment.set_unknown_method_callback(call_method);
    environment.add_filter("truncate", truncate);
    environment.add_filter("wordcount", wordcount);
    environment.add_filter("wordwrap", wordwrap);
    environment.add_filter("center", center);
    environment.add_filter("urlencode", urlencode);
    environment.add_filter("pluralize", filters::pluralize);
    environment.add_filter("striptags", |state: &State, value: &Value| text_of(state, value).map(filters::striptags));
    environment.add_filter("filesizeformat", |bytes: Option<f64>, is_binary: Option<bool>| match bytes {
        Some(bytes) => filters::filesizeformat(bytes, is_binary),
        None => String::new(),
    });
}

/// A value as a template shows it.
pub(super) fn display(value: &Value) -> String {
    match value.kind() {
        ValueKind::None | ValueKind::Undefined => String::new(),
        ValueKind::String => value.to_string(),
        _ => serde_json::to_string(value).unwrap_or_else(|_| value.to_string()),
    }
}

/// What a filter reads of its subject. A missing field is an error in a template, and empty in an expression.
pub(super) fn text_of(state: &State, value: &Value) -> Result<String, Error> {
    if value.is_undefined() && !allows_missing_fields(state) {
        return Err(ErrorKind::UndefinedError.into());
    }
    Ok(display(value))
}

pub(super) fn allows_missing_fields(state: &State) -> bool {
    matches!(state.undefined_behavior(), UndefinedBehavior::Chainable)
}

pub(super) fn invalid(why: impl Into<String>) -> Error {
    TemplateError::Invalid(why.into()).into()
}

/// Unlike the engine's own, it takes its settings by position too, as in `truncate(80, true)`.
fn truncate(state: &State, value: &Value, arguments: Rest<ValueOrKwargs>) -> Result<String, Error> {
    let arguments = arguments.into_values();
    let (length, cuts_words, end, leeway, named) =
        from_args::<(Option<usize>, Option<bool>, Option<String>, Option<usize>, Kwargs)>(&arguments)?;
    let length = length.or(named.get("length")?).unwrap_or(255);
    let cuts_words = cuts_words.or(named.get("killwords")?).unwrap_or(false);
    let end = end.or(named.get("end")?).unwrap_or_else(|| "...".to_owned());
    let leeway = leeway.or(named.get("leeway")?).unwrap_or(5);
    named.assert_all_used()?;

    let text = text_of(state, value)?;
    let Some(room) = length.checked_sub(end.chars().count()) else {
        return Err(invalid(format!("`truncate` cannot fit `{end}` into {length} characters")));
    };
    if text.chars().count() <= length.saturating_add(leeway) {
        return Ok(text);
    }
    let start = crate::text::prefix(&text, room);
    let kept = match start.rsplit_once(' ') {
        Some((whole_words, _)) if !cuts_words => whole_words,
        _ => start,
    };
    Ok(format!("{kept}{end}"))
}

fn wordcount(state: &State, value: &Value) -> Result<usize, Error> {
    let text = text_of(state, value)?;
    let words = text.split(|character: char| !character.is_alphanumeric() && character != '_');
    Ok(words.filter(|word| !word.is_empty()).count())
}

/// Breaks lines between words. A word that is longer than `width` stays whole.
fn wordwrap(state: &State, value: &Value, width: Option<usize>, named: Kwargs) -> Result<String, Error> {
    let width = width.or(named.get("width")?).unwrap_or(79);
    named.assert_all_used()?;
    let mut lines = Vec::new();
    for paragraph in text_of(state, value)?.lines() {
        let mut line = String::new();
        let mut length = 0;
        for word in paragraph.split_whitespace() {
            let word_length = word.chars().count();
            if length > 0 && length + 1 + word_length > width {
                lines.push(std::mem::take(&mut line));
                length = 0;
            } else if length > 0 {
                line.push(' ');
                length += 1;
            }
            line.push_str(word);
            length += word_length;
        }
        lines.push(line);
    }
    Ok(lines.join("\n"))
}

fn center(state: &State, value: &Value, width: Option<usize>, named: Kwargs) -> Result<String, Error> {
    let width = width.or(named.get("width")?).unwrap_or(80);
    named.assert_all_used()?;
    pad(state, &text_of(state, value)?, "center", width, ' ')
}

fn urlencode(state: &State, value: &Value) -> Result<String, Error> {
    const ENCODED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~').remove(b'/');
    let encode = |value: &Value| Ok::<_, Error>(utf8_percent_encode(&text_of(state, value)?, ENCODED).to_string());
    if value.kind() != ValueKind::Map {
        return encode(value);
    }
    let mut pairs = Vec::new();
    for key in value.try_iter()? {
        pairs.push(format!("{}={}", encode(&key)?, encode(&value.get_item(&key)?)?));
    }
    Ok(pairs.join("&"))
}

/// Pads as Python's `method` does.
fn pad(state: &State, text: &str, method: &str, width: usize, fill: char) -> Result<String, Error> {
    let missing = width.saturating_sub(text.chars().count());
    state.consume_fuel(missing as u64)?;
    let left = match method {
        "ljust" => 0,
        "center" if width % 2 == 1 => missing.div_ceil(2),
        "center" => missing / 2,
        _ => missing,
    };
    let fill = fill.to_string();
    Ok(format!("{}{text}{}", fill.repeat(left), fill.repeat(missing - left)))
}

/// Null has the methods of an empty text or an empty object. A number or a boolean has those of its text, as in a CSV.
fn call_method(state: &mut State, value: &Value, method: &str, arguments: &[Value]) -> Result<Value, Error> {
    let is_null = value.is_none() || (value.is_undefined() && allows_missing_fields(state));
    let subject = match method {
        "get" | "items" | "keys" | "values" if is_null => Value::from_pairs::<_, &str, Value>([]),
        _ if is_null || value.is_number() || value.kind() == ValueKind::Bool => Value::from(display(value)),
        _ => value.clone(),
    };
    match (pycompat::unknown_method_callback(state, &subject, method, arguments), subject.as_str()) {
        (Err(error), Some(text)) if error.kind() == ErrorKind::UnknownMethod => {
            call_text_method(state, text, method, arguments)
        }
        (outcome, _) => outcome,
    }
}

fn call_text_method(state: &State, text: &str, method: &str, arguments: &[Value]) -> Result<Value, Error> {
    match method {
        "casefold" => Ok(text.to_lowercase().into()),
        "center" | "ljust" | "rjust" => {
            let (width, fill): (usize, Option<char>) = from_args(arguments)?;
            Ok(pad(state, text, method, width, fill.unwrap_or(' '))?.into())
        }
        "zfill" => {
            let (width,): (usize,) = from_args(arguments)?;
            let (sign, digits) = if text.starts_with(['-', '+']) { text.split_at(1) } else { ("", text) };
            let digits = pad(state, digits, "rjust", width.saturating_sub(sign.len()), '0')?;
            Ok(format!("{sign}{digits}").into())
        }
        "removeprefix" => {
            let (prefix,): (&str,) = from_args(arguments)?;
            Ok(text.strip_prefix(prefix).unwrap_or(text).into())
        }
        "removesuffix" => {
            let (suffix,): (&str,) = from_args(arguments)?;
            Ok(text.strip_suffix(suffix).unwrap_or(text).into())
        }
        "partition" | "rpartition" => {
            let (separator,): (&str,) = from_args(arguments)?;
            let is_from_left = method == "partition";
            let halves = if is_from_left { text.split_once(separator) } else { text.rsplit_once(separator) };
            let parts = match halves {
                Some((before, after)) => [before, separator, after],
                None if is_from_left => [text, "", ""],
                None => ["", "", text],
            };
            Ok(parts.into_iter().map(Value::from).collect())
        }
        "rsplit" => {
            let (separator, most_splits): (&str, Option<usize>) = from_args(arguments)?;
            let most_parts = most_splits.unwrap_or(usize::MAX).saturating_add(1);
            let mut parts: Vec<Value> = text.rsplitn(most_parts, separator).map(Value::from).collect();
            parts.reverse();
            Ok(parts.into())
        }
        _ => Err(ErrorKind::UnknownMethod.into()),
    }
}
