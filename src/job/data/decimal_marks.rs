//! Refuses a column of numbers that expressions would misread. Alone, `4.750` is 4.75 and `1,234` is 1234, but beside
//! `2,5` they are most likely the reverse.

use serde_json::Value;

use crate::job::{JobError, Result};
use crate::template::Marks;
use crate::text::name_key;

/// The columns that have held nothing but numbers as text so far.
pub(crate) struct DecimalMarks(Vec<Column>);

struct Column {
    name: String,
    with_decimal_comma: Option<String>,
    ambiguous: Option<String>,
}

impl DecimalMarks {
    pub(crate) fn of<'a>(columns: impl Iterator<Item = &'a str>) -> Self {
        Self(columns.map(|name| Column { name: name.to_owned(), with_decimal_comma: None, ambiguous: None }).collect())
    }

    pub(crate) fn see(&mut self, row: &Value) {
        self.0.retain_mut(|column| {
            let similar = || row.as_object()?.iter().find(|(name, _)| name_key(name) == name_key(&column.name));
            let text = match row.get(&column.name).or_else(|| similar().map(|(_, cell)| cell)) {
                Some(Value::String(text)) if !text.is_empty() => text,
                None | Some(Value::Null | Value::String(_)) => return true,
                Some(_) => return false,
            };
            let example = match Marks::of(text) {
                None => return false,
                Some(Marks::Clear) => return true,
                Some(Marks::DecimalComma) => &mut column.with_decimal_comma,
                Some(Marks::Ambiguous) => &mut column.ambiguous,
            };
            example.get_or_insert_with(|| text.clone());
            true
        });
    }

    pub(crate) fn check(&self, source: &str) -> Result<()> {
        for column in &self.0 {
            if let Column { name, with_decimal_comma: Some(comma), ambiguous: Some(ambiguous) } = column {
                return Err(JobError::new(format!(
                    "{source}: the column `{name}` has decimal commas, as in `{comma}`, so the mark in `{ambiguous}` may \
                     stand before decimals or between thousands; save it with decimal points and without thousands"
                )));
            }
        }
        Ok(())
    }
}
