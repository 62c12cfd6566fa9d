//! The one definition of comparison, and of text in arithmetic.
//!
//! Every cell of a CSV is text, and an empty one stands for null. A value must compare the same whichever kind of file
//! it came from, so text is read as what it is compared with. The engine's operators cannot be changed, and so
//! [`rewrite`](super::rewrite) turns them into calls of these functions.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::sync::LazyLock;

use minijinja::value::{Rest, Serde, ValueKind};
use minijinja::{Environment, Error, ErrorKind, State, Value};
use regex::{Captures, Regex};

use super::number::{as_boolean, as_number, has_thousands, pattern};
use super::row::as_list;
use super::text::{allows_missing_fields, display, invalid};

/// Takes operands with operators between them. What makes no sense is false.
pub(super) const COMPARE: &str = "__compare";
/// The same for a score, where it is an error.
pub(super) const COMPARE_OR_FAIL: &str = "__compare_or_fail";
/// A filter for what a search has given. If that is nothing it gives NaN, which equals nothing, also after arithmetic.
pub(super) const FOUND: &str = "__found";
/// The same for a whole score, which is then 0.
pub(super) const FOUND_OR_ZERO: &str = "__found_or_zero";
/// The same for a search in a verdict, where finding nothing is an error.
pub(super) const GRADED: &str = "__graded";
/// A filter that reads text as a number if it spells one.
pub(super) const OPERAND: &str = "__operand";
/// The same for a condition, where an empty operand makes a comparison false.
pub(super) const OPERAND_OR_NAN: &str = "__operand_or_nan";
/// The same for a score, where it is an error.
pub(super) const OPERAND_OR_FAIL: &str = "__operand_or_fail";
/// A filter for a field that is used as true or false.
pub(super) const FLAG: &str = "__flag";

/// A filter for a cell that is used as a list.
pub(super) const LIST: &str = "__list";
/// The same for `join`, which would otherwise take a text for a list of its letters.
pub(super) const ITEMS: &str = "__items";

/// A filter that takes a key or a position, which may be the text of one.
pub(super) const ITEM: &str = "__item";
/// [`FLAG`] for a judge's verdict, in which `no` is false too. As a label, it is as much of a value as `yes`.
pub(super) const VERDICT_FLAG: &str = "__verdict_flag";

/// The engine's names for the operators as tests, which `select` and `selectattr` use.
const TESTS: [(&str, &[&str]); 7] = [
    ("==", &["==", "eq", "equalto"]),
    ("!=", &["!=", "ne"]),
    ("<", &["<", "lt", "lessthan"]),
    ("<=", &["<=", "le"]),
    (">", &[">", "gt", "greaterthan"]),
    (">=", &[">=", "ge"]),
    ("in", &["in"]),
];

pub(super) fn add_to(environment: &mut Environment<'static>) {
    environment.add_function(COMPARE, |state: &State, chain: Rest<Value>| {
        if !allows_missing_fields(state) && chain.iter().any(Value::is_undefined) {
            return Err(ErrorKind::UndefinedError.into());
        }
        all_hold(&chain, |left, operator, right| holds_in_condition(state, left, operator, right))
    });
    environment.add_function(COMPARE_OR_FAIL, |state: &State, chain: Rest<Value>| {
        all_hold(&chain, |left, operator, right| {
            holds(state, left, operator, right)?
                .ok_or_else(|| invalid(format!("`{operator}` cannot compare {} with {}", kind(left), kind(right))))
        })
    });
    for (operator, names) in TESTS {
        for &name in names {
            environment.add_test(name, move |state: &State, left: &Value, right: &Value| {
                holds_in_condition(state, left, operator, right)
            });
        }
    }
    environment.add_test("none", is_blank);
    environment.add_test("true", |value: &Value| is_equal(value, &true.into()));
    environment.add_test("false", |value: &Value| is_equal(value, &false.into()));

    environment.add_filter(FOUND, |value: &Value| if is_blank(value) { f64::NAN.into() } else { value.clone() });
    environment.add_filter(FOUND_OR_ZERO, |value: &Value| if is_blank(value) { 0.into() } else { value.clone() });
    environment.add_filter(GRADED, |value: &Value| {
        if is_blank(value) { Err(invalid("no grade is found in the verdict")) } else { Ok(value.clone()) }
    });
    environment.add_filter(OPERAND, operand);
    environment
        .add_filter(OPERAND_OR_NAN, |value: &Value| if is_blank(value) { f64::NAN.into() } else { operand(value) });
    environment.add_filter(OPERAND_OR_FAIL, |value: &Value| {
        if is_blank(value) { Err(invalid("an empty value is not a number")) } else { Ok(operand(value)) }
    });
    environment.add_filter(LIST, |value: &Value| as_list(value).unwrap_or_else(|| value.clone()));
    environment.add_filter(ITEMS, |value: &Value| match as_list(value) {
        Some(list) => list,
        None if value.as_str().is_some() => vec![value.clone()].into(),
        None => value.clone(),
    });
    environment.add_filter(ITEM, item);
    environment.add_filter(VERDICT_FLAG, |value: &Value| if as_flag(value) { value.clone() } else { false.into() });
    environment.add_filter("bool", |state: &State, value: &Value| {
        if value.is_undefined() && !allows_missing_fields(state) {
            Err(Error::from(ErrorKind::UndefinedError))
        } else {
            Ok(as_flag(value))
        }
    });
    environment.add_filter(FLAG, |value: &Value| match value.as_str().map(as_written_value) {
        Some(Some(written)) if !written.is_true() => written,
        _ => value.clone(),
    });
}

fn as_flag(value: &Value) -> bool {
    let read = value.as_str().and_then(|text| as_boolean(text).map(Value::from).or_else(|| as_written_value(text)));
    read.as_ref().unwrap_or(value).is_true()
}

fn item(subject: &Value, key: &Value) -> Result<Value, Error> {
    let found = subject
        .get_item(key)
        .or_else(|error| if subject.is_undefined() { Ok(Value::UNDEFINED) } else { Err(error) })?;
    let key = match subject.kind() {
        _ if !found.is_undefined() => None,
        ValueKind::Map => items(subject).find(|other| is_equal(other, key)),
        _ => as_number(&display(key)),
    };
    key.map_or(Ok(found), |key| subject.get_item(&key))
}

fn all_hold(chain: &[Value], holds: impl Fn(&Value, &str, &Value) -> Result<bool, Error>) -> Result<bool, Error> {
    for link in chain.windows(3).step_by(2) {
        if !holds(&link[0], link[1].as_str().unwrap_or_default(), &link[2])? {
            return Ok(false);
        }
    }
    Ok(true)
}

fn holds_in_condition(state: &State, left: &Value, operator: &str, right: &Value) -> Result<bool, Error> {
    Ok(!left.is_undefined() && !right.is_undefined() && holds(state, left, operator, right)? == Some(true))
}

/// `None` if the comparison makes no sense.
fn holds(state: &State, left: &Value, operator: &str, right: &Value) -> Result<Option<bool>, Error> {
    // A loop that compares long lists must run out of steps too.
    state.consume_fuel(left.as_object().and_then(|items| items.enumerator_len()).unwrap_or(0) as u64)?;
    let is_in_order: fn(Ordering) -> bool = match operator {
        // Most likely a field of the object was meant.
        "==" | "!=" if is_object_and_scalar(left, right) || is_object_and_scalar(right, left) => return Ok(None),
        "==" => return Ok(Some(is_equal(left, right))),
        "!=" => return Ok(Some(!is_equal(left, right))),
        "in" => return contains(state, right, left).map(Some),
        "not in" => return contains(state, right, left).map(|is_in| Some(!is_in)),
        _ if is_nan(left) || is_nan(right) => return Ok(Some(false)),
        "<" => Ordering::is_lt,
        "<=" => Ordering::is_le,
        ">" => Ordering::is_gt,
        _ => Ordering::is_ge,
    };
    Ok(order(left, right).map(is_in_order))
}

fn is_object_and_scalar(object: &Value, other: &Value) -> bool {
    let is_json = |text: &str| text.trim_start().starts_with('{');
    object.kind() == ValueKind::Map
        && other.as_object().is_none()
        && !is_blank(other)
        && !other.as_str().is_some_and(is_json)
}

pub(super) fn is_blank(value: &Value) -> bool {
    value.is_none() || value.is_undefined() || value.as_str() == Some("")
}

pub(super) fn is_nan(value: &Value) -> bool {
    value.is_number() && f64::try_from(value.clone()).is_ok_and(f64::is_nan)
}

fn operand(value: &Value) -> Value {
    value.as_str().and_then(as_number).unwrap_or_else(|| value.clone())
}

fn is_equal(left: &Value, right: &Value) -> bool {
    if is_blank(left) || is_blank(right) {
        return is_blank(left) && is_blank(right);
    }
    match (left.as_str(), right.as_str()) {
        (Some(left), Some(right)) => match (as_written_value(left), as_written_value(right)) {
            (Some(left), Some(right)) => left == right,
            (Some(flag), None) if flag.kind() == ValueKind::Bool => as_boolean(right) == Some(flag.is_true()),
            (None, Some(flag)) if flag.kind() == ValueKind::Bool => as_boolean(left) == Some(flag.is_true()),
            _ if is_written_float(left) || is_written_float(right) => as_number(left) == as_number(right),
            _ => plain_time(left) == plain_time(right),
        },
        (Some(text), None) => read_like(text, right).is_some_and(|left| is_equal(&left, right)),
        (None, Some(text)) => read_like(text, left).is_some_and(|right| is_equal(left, &right)),
        (None, None) if is_list(left) && is_list(right) => {
            let (left, right): (Vec<_>, Vec<_>) = (items(left).collect(), items(right).collect());
            left.len() == right.len() && left.iter().zip(&right).all(|(left, right)| is_equal(left, right))
        }
        (None, None) if left.kind() == ValueKind::Map && right.kind() == ValueKind::Map => {
            let field = |object: &Value, key: &Value| object.get_item(key).unwrap_or_default();
            items(left).chain(items(right)).all(|key| is_equal(&field(left, &key), &field(right, &key)))
        }
        (None, None) => !is_nan(left) && left == right,
    }
}

/// The boolean or whole number that a program may have saved as this text: `True`, `TRUE`, `18.0` or `4,750`. Two
/// texts are otherwise compared as they are, since `007` and `1.10` may be codes.
fn as_written_value(text: &str) -> Option<Value> {
    if let Some(word) = ["false", "true"].iter().position(|word| text.eq_ignore_ascii_case(word)) {
        return Some((word == 1).into());
    }
    let whole = text.strip_suffix(".0").unwrap_or(text);
    let digits = whole.strip_prefix('-').unwrap_or(whole);
    let is_plain = digits.bytes().all(|byte| byte.is_ascii_digit()) && (digits == "0" || !digits.starts_with('0'));
    let is_grouped = || digits.bytes().all(|byte| byte.is_ascii_digit() || byte == b',') && has_thousands(digits);
    if is_plain || is_grouped() { as_number(whole) } else { None }
}

/// Whether a text is a small or large float as Python saves it, such as `1e-05`.
fn is_written_float(text: &str) -> bool {
    static FLOAT: LazyLock<Regex> = LazyLock::new(|| pattern(r"^-?[1-9](?:\.[0-9]+)?e[-+][0-9]{2}$"));
    FLOAT.is_match(text)
}

/// One spelling of a date with a time, which a data frame also gives to a plain date. Other text stays as it is.
pub(super) fn plain_time(text: &str) -> Cow<'_, str> {
    static TIME: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r"^([0-9]{4}-[0-9]{2}-[0-9]{2})[T ](?:00:00:00|([0-9]{2}:[0-9]{2}:[0-9]{2}))(?:\.0+)?$")
    });
    TIME.replace(text, |parts: &Captures<'_>| match parts.get(2) {
        Some(time) => format!("{}T{}", &parts[1], time.as_str()),
        None => parts[1].to_owned(),
    })
}

/// `text` as the kind of value that `other` is.
fn read_like(text: &str, other: &Value) -> Option<Value> {
    match other.kind() {
        ValueKind::Bool => as_boolean(text).map(Value::from).or_else(|| as_number(text)),
        ValueKind::Number => as_number(text).or_else(|| as_written_value(text)),
        ValueKind::Seq | ValueKind::Iterable => as_list(&text.into()),
        _ => crate::json::parse_data(text).ok().filter(|json| !json.is_string()).map(|json| Serde(&json).into()),
    }
}

fn order(left: &Value, right: &Value) -> Option<Ordering> {
    let as_quantity = |value: &Value, other: &Value| {
        let typed = match value.as_str() {
            Some(text) if other.kind() == ValueKind::Bool => read_like(text, other)?,
            Some(text) => as_number(text).or_else(|| as_written_value(text))?,
            None => value.clone(),
        };
        if typed.kind() == ValueKind::Bool {
            Some(u8::from(typed.is_true()).into())
        } else {
            typed.is_number().then_some(typed)
        }
    };
    match (as_quantity(left, right), as_quantity(right, left)) {
        (Some(left), Some(right)) => Some(left.cmp(&right)),
        _ if is_blank(left) || is_blank(right) => None,
        // Such as two dates.
        (None, None) if let Some((left, right)) = left.as_str().zip(right.as_str()) => {
            Some(plain_time(left).cmp(&plain_time(right)))
        }
        _ if is_list(left) && is_list(right) => Some(left.cmp(right)),
        _ => None,
    }
}

fn contains(state: &State, container: &Value, item: &Value) -> Result<bool, Error> {
    if is_list(container) || container.kind() == ValueKind::Map {
        for candidate in items(container) {
            state.consume_fuel(1)?;
            if is_equal(&candidate, item) {
                return Ok(true);
            }
        }
        return Ok(false);
    }
    // Empty text is within every text, which would make every answer right where a label is lacking.
    if is_blank(item) || is_nan(item) {
        return Ok(false);
    }
    if item.as_str().is_none() && operand(container).is_number() {
        return Ok(is_equal(container, item));
    }
    let text = display(container);
    state.consume_fuel(text.len() as u64 / 64)?;
    let part = display(item);
    Ok(text.contains(&part)
        || match as_written_value(&part) {
            Some(flag) if flag.kind() == ValueKind::Bool => text.to_lowercase().contains(&display(&flag)),
            Some(whole) => text.contains(&display(&whole)),
            None => text.contains(&*plain_time(&part)),
        })
}

fn is_list(value: &Value) -> bool {
    matches!(value.kind(), ValueKind::Seq | ValueKind::Iterable)
}

/// The items of a list, or the keys of an object.
fn items(value: &Value) -> impl Iterator<Item = Value> {
    value.try_iter().into_iter().flatten()
}

/// A value's kind and not the value, so that a report can group the rows that have the same problem.
fn kind(value: &Value) -> &'static str {
    match value.kind() {
        _ if is_blank(value) => "an empty value",
        _ if operand(value).is_number() => "a number",
        ValueKind::String => "text that is not a number",
        ValueKind::Bool => "true or false",
        ValueKind::Map => "an object",
        _ => "a list",
    }
}
