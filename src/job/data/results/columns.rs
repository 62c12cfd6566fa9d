//! The columns of a table of results.

use std::collections::HashSet;
use std::io;

use indexmap::IndexSet;
use serde_json::{Map, Value};

/// A sheet's columns. The other formats have the same limit, since the names are held in memory.
const MAX_COLUMNS: usize = 16_384;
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
    ("tool_errors", "/tool_errors", Kind::Integer),
    // The scores stand here. New columns go last, for scripts that read them by position.
    ("row", "/row", Kind::Text),
    ("answer_cost_usd", "/answer_cost_usd", Kind::Float),
    ("judge_cost_usd", "/judge_cost_usd", Kind::Float),
    ("cached_replies", "/cached_replies", Kind::Integer),
    ("variant", "/variant", Kind::Text),
    ("duplicate_of", "/duplicate_of", Kind::Text),
];

/// The fields that the tasks have, in order of appearance.
#[derive(Clone, Default)]
pub(crate) struct InputFields {
    /// At most one more than a table holds.
    names: IndexSet<String>,
    /// Whether the tasks have their ids from another field, so that a field `id` is ordinary data.
    pub(crate) has_other_id_field: bool,
    /// Whether results may have a `variant`, and a `duplicate_of`.
    pub(crate) has_variants: bool,
    pub(crate) has_duplicates: bool,
}

impl InputFields {
    pub(crate) fn add(&mut self, input: &Value) {
        for name in input.as_object().into_iter().flat_map(Map::keys) {
            if self.names.len() <= MAX_COLUMNS && !self.names.contains(name) {
                self.names.insert(name.clone());
            }
        }
    }
}

/// What a table has a column for, besides the fields of every result.
#[derive(Clone, Copy)]
pub(crate) struct Fields<'a> {
    pub(crate) input: &'a InputFields,
    /// The properties of the output schema.
    pub(crate) answer: &'a Map<String, Value>,
    pub(crate) scores: &'a [&'a str],
}

pub(crate) struct Column {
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

/// The input's columns, and then the result's, each under a name of its own.
pub(super) fn columns(fields: Fields<'_>) -> io::Result<Vec<Column>> {
    let names = &fields.input.names;
    let mut results = result_columns(fields);
    // The column that gives the tasks their ids keeps its place, and shows the result's id.
    let id_place = names.get_index_of("id").filter(|_| !fields.input.has_other_id_field);
    let renamed = renamed_fields(names, &results);
    let mut columns = Vec::new();
    for (place, field) in names.iter().enumerate() {
        if Some(place) == id_place {
            columns.extend(results.extract_if(.., |column| column.name == "id"));
            continue;
        }
        let name = if renamed.contains(field.as_str()) { format!("input.{field}") } else { field.clone() };
        columns.push(Column::of_field(name, "input", field, Kind::Unknown));
    }
    columns.extend(results);
    if columns.len() > MAX_COLUMNS {
        return Err(io::Error::other(format!(
            "a table holds {MAX_COLUMNS} columns, and the tasks' fields and the results need more; write .jsonl instead"
        )));
    }
    Ok(columns)
}

fn result_columns(fields: Fields<'_>) -> Vec<Column> {
    let nested = |object: &str, field: &str, kind| Column::of_field(format!("{object}.{field}"), object, field, kind);
    let mut columns = Vec::new();
    let is_used = |name: &str| match name {
        "variant" => fields.input.has_variants,
        "duplicate_of" => fields.input.has_duplicates,
        _ => true,
    };
    for &(name, pointer, kind) in RESULT_COLUMNS.iter().filter(|(name, ..)| is_used(name)) {
        columns.push(Column { name: name.to_owned(), pointer: pointer.to_owned(), kind });
        match name {
            "output" => {
                columns.extend(
                    fields.answer.iter().map(|(field, schema)| nested("output", field, Kind::of_schema(schema))),
                );
            }
            "tool_errors" => columns.extend(fields.scores.iter().map(|score| nested("scores", score, Kind::Float))),
            _ => {}
        }
    }
    columns
}

/// The fields that go by `input.NAME`. One that had that name, from an earlier job, makes way in turn.
fn renamed_fields<'a>(names: &'a IndexSet<String>, results: &[Column]) -> HashSet<&'a str> {
    let mut renamed = HashSet::new();
    for column in results {
        let mut taken = names.get(&column.name);
        while let Some(name) = taken {
            renamed.insert(name.as_str());
            taken = names.get(&format!("input.{name}"));
        }
    }
    renamed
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
