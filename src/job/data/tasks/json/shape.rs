//! What a file that is one JSON object holds: a task, a list of tasks, or a table in another shape.

use std::io::{self, BufRead};

use serde_json::{Map, Value};

use super::scanner::{Piece, Scanner};

pub(super) const SAVE_AS_LIST: &str =
    "save it as a list with an object for each task, as pandas does with to_json(orient=\"records\")";

/// A member of the file's object that is a list of tasks, as in `{"data": [...]}`.
pub(super) struct TaskList {
    pub(super) name: String,
    /// How many members stand before it.
    pub(super) position: usize,
}

/// The lists whose first element has more of the `wanted` fields than the object itself.
pub(super) fn find_task_lists(text: impl BufRead, wanted: &[String]) -> io::Result<Vec<TaskList>> {
    /// More than are worth naming in a message.
    const MAX_LISTS: usize = 10;

    let mut scanner = Scanner::new(text);
    let mut lists = Vec::new();
    let mut own_fields = 0;
    scanner.accept(b'{')?;
    for position in 0.. {
        let Some(Value::String(name)) = parse(&scanner.value()?) else { break };
        scanner.accept(b':')?;
        if wanted.contains(&name) {
            own_fields += 1;
        }
        let element_fields = match first_element(&mut scanner)? {
            Some(Value::Object(fields)) => wanted.iter().filter(|&field| fields.contains_key(field)).count(),
            _ => 0,
        };
        if element_fields > 0 && lists.len() < MAX_LISTS {
            lists.push((element_fields, TaskList { name, position }));
        }
        if !scanner.accept(b',')? {
            break;
        }
    }
    Ok(lists.into_iter().filter(|(fields, _)| *fields > own_fields).map(|(_, list)| list).collect())
}

/// Passes the next value, and gives its first element if it is a list.
fn first_element(scanner: &mut Scanner<impl BufRead>) -> io::Result<Option<Value>> {
    if !scanner.accept(b'[')? {
        scanner.value()?;
        return Ok(None);
    }
    let first = scanner.value()?;
    while scanner.accept(b',')? {
        scanner.value()?;
    }
    scanner.accept(b']')?;
    Ok(parse(&first))
}

pub(super) fn parse(piece: &Piece) -> Option<Value> {
    crate::json::parse_data(piece.text.as_ref()?).ok()
}

pub(super) enum Shape {
    Task,
    /// It may be one task, or a table that is stored by column.
    TaskOrTable,
    Table,
}

pub(super) fn classify(object: &Map<String, Value>, wanted: &[String]) -> Shape {
    let Some(first) = object.values().next() else { return Shape::Task };
    let lacks_fields = !wanted.is_empty() && !wanted.iter().any(|field| object.contains_key(field));
    let is_keyed_rows = object.values().all(Value::is_object);
    let is_header_and_rows = ["columns", "data"].iter().all(|&name| object.get(name).is_some_and(Value::is_array));
    if lacks_fields && (is_keyed_rows || is_header_and_rows) {
        return Shape::Table;
    }
    match first {
        Value::Object(cells) if !cells.is_empty() && object.values().all(|column| has_keys_of(column, cells)) => {
            if cells.keys().all(|key| key.parse::<u64>().is_ok()) {
                Shape::Table
            } else {
                Shape::TaskOrTable
            }
        }
        Value::Array(cells) if object.values().all(|column| column.as_array().map(Vec::len) == Some(cells.len())) => {
            Shape::TaskOrTable
        }
        _ => Shape::Task,
    }
}

fn has_keys_of(column: &Value, cells: &Map<String, Value>) -> bool {
    column.as_object().is_some_and(|column| column.keys().eq(cells.keys()))
}
