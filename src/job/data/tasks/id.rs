//! A task's id, from its fields.

use serde_json::{Number, Value};

pub(super) const DEFAULT_FIELD: &str = "id";
const MAX_ID_BYTES: usize = 512;
/// A float this large may have lost digits on its way into the file.
const MAX_FLOAT_ID: f64 = 1e15;

/// How the rows of one file get their ids.
pub(super) struct Ids<'a> {
    field: &'a str,
    text: IdText,
}

/// What an id that is text stands for.
#[derive(Clone, Copy)]
enum IdText {
    Exact,
    /// A cell of a CSV, whose outer whitespace does not count.
    Cell,
    /// The same, in a column of whole numbers. pandas writes them as `1.0` once one is missing.
    WholeNumber,
}

impl<'a> Ids<'a> {
    pub(super) fn new(field: Option<&'a str>) -> Self {
        Self { field: field.unwrap_or(DEFAULT_FIELD), text: IdText::Exact }
    }

    pub(super) fn field(&self) -> &'a str {
        self.field
    }

    /// Says that ids are cells without a type. The first ones show whether `1.0` is a number or, beside `1.1`, a name.
    pub(super) fn read_as_cells<'c>(&mut self, mut first_cells: impl Iterator<Item = &'c str>) {
        let are_whole = first_cells.all(|cell| cell.trim().is_empty() || whole_number(cell.trim()).is_some());
        self.text = if are_whole { IdText::WholeNumber } else { IdText::Cell };
    }

    pub(super) fn of(&self, fields: &Value) -> Result<Option<String>, String> {
        let field = self.field;
        let id = match &fields[field] {
            Value::Null => None,
            Value::String(id) => self.of_text(id)?,
            Value::Number(id) => Some(of_number(id)?),
            _ => return Err("its id is neither text nor a number".to_owned()),
        };
        if id.is_some() || field == DEFAULT_FIELD {
            return Ok(id);
        }
        match fields.get(field) {
            Some(_) => Err(format!("its id, `{field}`, is empty")),
            None => Err(format!("it has no field `{field}` for its id")),
        }
    }

    fn of_text(&self, text: &str) -> Result<Option<String>, String> {
        let id = match self.text {
            IdText::Exact => text,
            IdText::Cell => text.trim(),
            IdText::WholeNumber => whole_number(text.trim()).unwrap_or(text.trim()),
        };
        if id.len() > MAX_ID_BYTES {
            return Err(format!("its id is longer than {MAX_ID_BYTES} bytes"));
        }
        Ok(if id.trim().is_empty() { None } else { Some(id.to_owned()) })
    }
}

/// `7`, if the text is `7` or `7.0`.
fn whole_number(text: &str) -> Option<&str> {
    let number = text.strip_suffix(".0").unwrap_or(text);
    number.parse::<i64>().is_ok().then_some(number)
}

fn of_number(id: &Number) -> Result<String, String> {
    match id.as_f64() {
        Some(float) if id.is_f64() && float.abs() >= MAX_FLOAT_ID => {
            Err("its id is too large a number to keep exactly; write it as text".to_owned())
        }
        Some(float) if id.is_f64() && float.fract() == 0.0 => Ok((float as i64).to_string()),
        _ => Ok(id.to_string()),
    }
}
