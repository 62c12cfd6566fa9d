//! The engine's settings, and the filters and functions that it is given.

use std::sync::LazyLock;

use minijinja::value::{Rest, ValueKind, ValueOrKwargs};
use minijinja::{AutoEscape, Environment, Error, State, UndefinedBehavior, Value};

use super::{TemplateError, compare, documents, scoring, text};

/// Starts the name under which a function is known to the engine.
pub(super) const FUNCTION_PREFIX: &str = "__function_";
/// A filter for the parts that `~` joins.
pub(super) const EMPTY_IF_NULL: &str = "__empty_if_null";
/// A filter that fails if its subject is missing. It takes the field's name.
pub(super) const REQUIRED: &str = "__required";
/// Bounds the work of one rendering, so that a loop over a model's data cannot run away.
const FUEL: u64 = 10_000_000;

/// The engine's filters that would spell null as `None`. They get empty text instead.
const TEXT_FILTERS: [&str; 16] = [
    "capitalize",
    "count",
    "e",
    "escape",
    "format",
    "indent",
    "length",
    "lines",
    "lower",
    "replace",
    "safe",
    "split",
    "string",
    "title",
    "trim",
    "upper",
];
/// Those that would fail on null. They give null instead.
const VALUE_FILTERS: [&str; 6] = ["abs", "dictsort", "first", "items", "last", "round"];

/// A missing field is an error.
pub(super) static FOR_TEMPLATES: LazyLock<Environment<'static>> =
    LazyLock::new(|| extended(UndefinedBehavior::SemiStrict));
/// A missing field is left to the expression.
pub(super) static FOR_EXPRESSIONS: LazyLock<Environment<'static>> =
    LazyLock::new(|| extended(UndefinedBehavior::Chainable));

pub(super) fn is_function(name: &str) -> bool {
    FOR_TEMPLATES.globals().any(|(global, _)| global.strip_prefix(FUNCTION_PREFIX) == Some(name))
}

pub(super) fn is_filter(name: &str) -> bool {
    FOR_TEMPLATES.empty_state().perform_test("filter", &[name.into()]).unwrap_or(false)
}

pub(super) fn is_test(name: &str) -> bool {
    FOR_TEMPLATES.empty_state().perform_test("test", &[name.into()]).unwrap_or(false)
}

fn plain(undefined: UndefinedBehavior) -> Environment<'static> {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(undefined);
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    environment.set_fuel(Some(FUEL));
    environment
}

fn extended(undefined: UndefinedBehavior) -> Environment<'static> {
    let mut environment = plain(undefined);
    for name in TEXT_FILTERS.into_iter().chain(VALUE_FILTERS).chain(["join", "int"]) {
        let builtins = plain(undefined);
        environment.add_filter(name, move |state: &State, arguments: Rest<ValueOrKwargs>| {
            apply_builtin(&builtins, state, name, arguments.into_values())
        });
    }
    text::add_to(&mut environment);
    scoring::add_to(&mut environment);
    compare::add_to(&mut environment);
    documents::add_to(&mut environment);
    environment.add_filter(EMPTY_IF_NULL, |value: &Value| empty_if_null(value.clone()));
    environment.add_filter(REQUIRED, |value: &Value, path: String| -> Result<Value, Error> {
        if value.is_undefined() { Err(TemplateError::Missing(path).into()) } else { Ok(value.clone()) }
    });

    let functions: Vec<_> = environment.globals().map(|(name, function)| (name.to_owned(), function)).collect();
    for (name, function) in functions {
        environment.remove_global(&name);
        environment.add_global(format!("{FUNCTION_PREFIX}{name}"), function);
    }
    environment
}

/// Applies one of the engine's own filters so that null stays empty and no integer is rounded.
fn apply_builtin(
    builtins: &Environment<'static>,
    state: &State,
    name: &str,
    mut arguments: Vec<Value>,
) -> Result<Value, Error> {
    let subject = arguments.first().cloned().unwrap_or_default();
    match name {
        "format" | "replace" => arguments = arguments.into_iter().map(empty_if_null).collect(),
        "int" if is_too_long_for_an_integer(&subject) || compare::is_nan(&subject) => return Ok(subject),
        "join" if matches!(subject.kind(), ValueKind::Seq | ValueKind::Iterable) => {
            let mut items = Vec::new();
            for item in subject.try_iter()? {
                state.consume_fuel(1)?;
                items.push(empty_if_null(item));
            }
            arguments[0] = items.into();
        }
        _ if subject.is_none() && VALUE_FILTERS.contains(&name) => return Ok(subject),
        _ if subject.is_none() && TEXT_FILTERS.contains(&name) => arguments[0] = "".into(),
        _ => {}
    }
    let mut builtin_state = builtins.empty_state();
    let value = builtin_state.apply_filter(name, &arguments)?;
    if let Some((consumed, _)) = builtin_state.fuel_levels() {
        state.consume_fuel(consumed)?;
    }
    Ok(value)
}

fn empty_if_null(value: Value) -> Value {
    if value.is_none() { "".into() } else { value }
}

fn is_too_long_for_an_integer(value: &Value) -> bool {
    use std::num::IntErrorKind::{NegOverflow, PosOverflow};
    let Some(text) = value.as_str() else { return false };
    let is_all_digits = text.trim_start_matches('-').bytes().all(|byte| byte.is_ascii_digit());
    is_all_digits && text.parse::<i128>().is_err_and(|error| matches!(error.kind(), PosOverflow | NegOverflow))
}
