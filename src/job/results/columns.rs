//! The columns of a table of results.

use indexmap::IndexSet;
use serde_json::{Map, Value};

/// Up to here a float holds every integer.
const MAX_EXACT_FLOAT: u64 = 1 << 53;

/// The columns after the input's, each with the JSON pointer to its value in a result.
pub(super) const RESULT_COLUMNS: &[(&str, &str, Kind)] = &[
    ("id", "/id", Kind::Text),
    ("status", "/status", Kind::Text),
    ("output", "/output", Kind::Unknown),
    ("error_kind", "/error/kind", Kind::Text),
    ("error_message", "/error/message", Kind::Text),
    ("model", "/model", Kind::Text),
    ("turns", "/turns", Kind::Integer),
    ("tool_calls", "/tool_calls", Kind::Integer),
    ("input_tokens", "/usage/input_tokens", Kind::Integer),
    ("output_tokens", "/usage/output_tokens", Kind::Integer),
    ("cache_read_tokens", "/usage/cache_read_tokens", Kind::Integer),
    ("cache_write_tokens", "/usage/cache_write_tokens", Kind::Integer),
    ("cost_usd", "/cost_usd", Kind::Float),
    ("cost_estimated", "/cost_estimated", Kind::Boolean),
    ("duration_ms", "/duration_ms", Kind::Integer),
    ("trace_id", "/trace_id", Kind::Text),
    // New columns go last, for scripts that read them by position.
    ("tool_errors", "/tool_errors", Kind::Integer),
];

/// What a table has a column for, besides the fields of every result.
#[derive(Clone, Copy)]
pub(in crate::job) struct Fields<'a> {
    pub(in crate::job) input: &'a IndexSet<String>,
    /// The properties of the output schema.
    pub(in crate::job) answer: &'a Map<String, Value>,
    pub(in crate::job) scores: &'a [&'a str],
}

pub(in crate::job) struct Column {
    pub(super) name: String,
    /// The JSON pointer to its value in a result.
    pointer: String,
    /// The narrowest type that holds what it is declared to, and all its values so far.
    pub(super) kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Unknown,
    Boolean,
    Integer,
    /// One of them is too long for a float.
    LongInteger,
    Float,
    /// Also lists, objects and mixed types, as JSON.
    Text,
}

impl Kind {
    fn of_value(value: &Value) -> Self {
        match value {
            Value::Null => Self::Unknown,
            Value::Bool(_) => Self::Boolean,
            Value::Number(number) => match number.as_i64() {
                Some(integer) if integer.unsigned_abs() <= MAX_EXACT_FLOAT => Self::Integer,
                Some(_) => Self::LongInteger,
                None if number.is_f64() => Self::Float,
                None => Self::Text,
            },
            _ => Self::Text,
        }
    }

    fn of_schema(schema: &Value) -> Self {
        let names = schema["type"].as_array().map_or(std::slice::from_ref(&schema["type"]), Vec::as_slice);
        let kinds = names.iter().map(|name| match name.as_str() {
            Some("boolean") => Self::Boolean,
            Some("integer") => Self::Integer,
            Some("number") => Self::Float,
            None | Some("null") => Self::Unknown,
            Some(_) => Self::Text,
        });
        kinds.fold(Self::Unknown, Self::with)
    }

    fn with(self, other: Self) -> Self {
        match (self, other) {
            (Self::Unknown, kind) | (kind, Self::Unknown) => kind,
            (Self::Integer, wider @ (Self::LongInteger | Self::Float)) => wider,
            (wider @ (Self::LongInteger | Self::Float), Self::Integer) => wider,
            _ if self == other => self,
            _ => Self::Text,
        }
    }
}

impl Column {
    pub(super) fn value<'a>(&self, result: &'a Value) -> &'a Value {
        result.pointer(&self.pointer).unwrap_or(&Value::Null)
    }

    pub(super) fn widen_for(&mut self, result: &Value) {
        self.kind = self.kind.with(Kind::of_value(self.value(result)));
    }

    fn of_field(name: String, object: &str, field: &str, kind: Kind) -> Self {
        Self { name, pointer: format!("/{object}/{}", field.replace('~', "~0").replace('/', "~1")), kind }
    }
}

/// The input's columns, and then the result's. If the input has an `id` column, it shows the result's id.
pub(super) fn columns(fields: Fields<'_>) -> Vec<Column> {
    let mut result_columns = Vec::new();
    for &(name, pointer, kind) in RESULT_COLUMNS {
        if name == "id" && fields.input.contains("id") {
            continue;
        }
        result_columns.push(Column { name: name.to_owned(), pointer: pointer.to_owned(), kind });
        if name == "output" {
            for (field, schema) in fields.answer {
                result_columns.push(Column::of_field(
                    format!("output.{field}"),
                    "output",
                    field,
                    Kind::of_schema(schema),
                ));
            }
        }
    }
    for score in fields.scores {
        result_columns.push(Column::of_field(format!("scores.{score}"), "scores", score, Kind::Float));
    }
    let mut columns = Vec::new();
    for field in fields.input {
        let is_name_taken = result_columns.iter().any(|column| column.name == *field);
        let name = if is_name_taken { format!("input.{field}") } else { field.clone() };
        columns.push(match field.as_str() {
            "id" => Column { name, pointer: "/id".to_owned(), kind: Kind::Text },
            _ => Column::of_field(name, "input", field, Kind::Unknown),
        });
    }
    columns.extend(result_columns);
    columns
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_column_has_the_narrowest_type_that_rounds_nothing() {
        let kind =
            |values: Value| values.as_array().unwrap().iter().map(Kind::of_value).fold(Kind::Unknown, Kind::with);
        assert_eq!(kind(json!([null, 1, 2])), Kind::Integer);
        assert_eq!(kind(json!([1, 2.5])), Kind::Float);
        assert_eq!(kind(json!([1, i64::MAX])), Kind::LongInteger);
        for mixed in [json!([2.5, i64::MAX]), json!([u64::MAX]), json!([true, 1]), json!([[1]])] {
            assert_eq!(kind(mixed), Kind::Text);
        }
        assert_eq!(Kind::of_schema(&json!({"type": ["number", "null"]})), Kind::Float);
    }
}
