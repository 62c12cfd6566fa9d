//! Parquet files, read a few rows at a time.
//!
//! The parquet crate's own row reader panics on some types and cuts some timestamps, and its arrow
//! reader would double the build. So rows are put together here, from its column readers.

mod arrow;
mod column;
mod pandas;
mod schema;
mod value;

use std::fmt::Display;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};

use parquet::file::metadata::ParquetMetaData;
use parquet::file::reader::{FileReader, SerializedFileReader};
use serde_json::{Map, Value};

use self::column::Column;
use self::pandas::RangeIndex;
use self::schema::{Node, Shape};
use self::value::Meaning;
use super::file::{UnpackLimit, VALUE_BYTES};
use super::{MAX_ROW_BYTES, Sink, TOO_LARGE, TaskFile, Wanted};

/// Few, since each may hold an image.
const BATCH_ROWS: u64 = 32;

pub(super) fn read(file: &TaskFile, wanted: &[String], sink: &mut Sink<'_>) -> io::Result<()> {
    let bytes = file.bytes()?;
    let reader = guard(|| SerializedFileReader::new(bytes))?;
    check_size(reader.metadata(), file.unpack_limit())?;
    let schema = reader.metadata().file_metadata().schema_descr();
    let mut fields = schema::fields(schema.root_schema())?;
    let pandas_note: Value =
        serde_json::from_str(note(reader.metadata(), pandas::KEY).unwrap_or_default()).unwrap_or_default();
    let mut meanings = vec![Meaning::AsTyped; schema.num_columns()];
    pandas::mark_types(&pandas_note, &fields, &mut meanings);
    if let Some(note) = note(reader.metadata(), arrow::KEY) {
        arrow::mark_durations(note, &fields, &mut meanings)?;
    }
    let mut ranges = pandas::ranges(&pandas_note, &fields, reader.metadata().file_metadata().num_rows(), sink);
    name_fields(&mut fields, &mut ranges, Wanted { fields: wanted, id: sink.ids.field() })?;

    // The values are counted too, since any number of rows can point to one long text.
    let mut limit = file.unpack_limit();
    let mut position = 0;
    for group in 0..reader.num_row_groups() {
        let group = guard(|| reader.get_row_group(group))?;
        let mut columns = Vec::new();
        for (index, descriptor) in schema.columns().iter().enumerate() {
            columns.push(Column::new(descriptor.clone(), guard(|| group.get_column_reader(index))?));
        }
        let rows = u64::try_from(group.metadata().num_rows()).map_err(unreadable)?;
        for index in 0..rows {
            if index % BATCH_ROWS == 0 {
                for column in &mut columns {
                    column.read_batch(BATCH_ROWS.min(rows - index) as usize)?;
                }
            }
            let mut row = RowBuilder { columns: &mut columns, meanings: &meanings, bytes: 0, problem: None };
            let mut value = row.object(&fields)?;
            for range in &ranges {
                value[&range.name] = range.label(position);
            }
            limit.count(row.bytes as u64)?;
            position += 1;
            if row.bytes > MAX_ROW_BYTES {
                sink.last_row(position, TOO_LARGE);
                return Ok(());
            }
            if sink.row(position, row.problem.map_or(Ok(value), Err)).is_break() {
                return Ok(());
            }
        }
    }
    Ok(())
}

/// What the writer added to the file under this key.
fn note<'a>(metadata: &'a ParquetMetaData, key: &str) -> Option<&'a str> {
    metadata.file_metadata().key_value_metadata()?.iter().find(|note| note.key == key)?.value.as_deref()
}

fn unreadable(why: impl Display) -> io::Error {
    io::Error::other(format!("it cannot be read as a Parquet file: {why}"))
}

/// Calls the parquet crate, whose decoders can panic on a damaged file.
fn guard<T>(call: impl FnOnce() -> parquet::errors::Result<T>) -> io::Result<T> {
    match catch_unwind(AssertUnwindSafe(call)) {
        Ok(outcome) => outcome.map_err(unreadable),
        Err(_) => Err(unreadable("it is damaged")),
    }
}

/// Refuses a file by its footer, before a page is unpacked.
fn check_size(metadata: &ParquetMetaData, mut limit: UnpackLimit) -> io::Result<()> {
    for chunk in metadata.row_groups().iter().flat_map(|group| group.columns()) {
        let values = chunk.num_values().unsigned_abs().saturating_mul(VALUE_BYTES as u64);
        limit.count(chunk.uncompressed_size().unsigned_abs().max(values))?;
    }
    Ok(())
}

fn name_fields(fields: &mut [(String, Node)], ranges: &mut [RangeIndex], wanted: Wanted<'_>) -> io::Result<()> {
    let names: Vec<_> =
        fields.iter_mut().map(|(name, _)| name).chain(ranges.iter_mut().map(|range| &mut range.name)).collect();
    let written: Vec<_> = names.iter().map(|name| name.to_string()).collect();
    for (name, column) in names.into_iter().zip(wanted.columns(&written).map_err(io::Error::other)?) {
        *name = column;
    }
    Ok(())
}

/// Takes one row's values from the columns. Once the row is too large, its lists are cut short.
struct RowBuilder<'a> {
    columns: &'a mut [Column],
    meanings: &'a [Meaning],
    bytes: usize,
    problem: Option<String>,
}

impl RowBuilder<'_> {
    fn object(&mut self, fields: &[(String, Node)]) -> io::Result<Value> {
        let mut object = Map::with_capacity(fields.len());
        for (name, node) in fields {
            object.insert(name.clone(), self.value(node)?);
        }
        Ok(object.into())
    }

    fn value(&mut self, node: &Node) -> io::Result<Value> {
        match &node.shape {
            Shape::Leaf => self.leaf(node.columns.start),
            Shape::Struct(fields) => self.object(fields),
            Shape::Optional { definition, inner } => {
                if self.skip_if_absent(node, *definition)? {
                    Ok(Value::Null)
                } else {
                    self.value(inner)
                }
            }
            Shape::List { definition, repetition, element } => {
                let mut elements = Vec::new();
                let mut has_more = !self.skip_if_absent(node, *definition)?;
                while has_more && self.bytes <= MAX_ROW_BYTES {
                    elements.push(self.value(element)?);
                    has_more = self.columns[node.columns.start].repetition() >= *repetition;
                }
                Ok(elements.into())
            }
            Shape::Map(entries) => Ok(entries_to_object(self.value(entries)?)),
        }
    }

    /// What is null or empty still takes one place in each of its columns.
    fn skip_if_absent(&mut self, node: &Node, definition: i16) -> io::Result<bool> {
        let is_absent = self.columns[node.columns.start].definition()? < definition;
        if is_absent {
            self.bytes += VALUE_BYTES;
            for column in &mut self.columns[node.columns.clone()] {
                column.skip();
            }
        }
        Ok(is_absent)
    }

    fn leaf(&mut self, index: usize) -> io::Result<Value> {
        let column = &mut self.columns[index];
        let stored = column.take()?;
        self.bytes += VALUE_BYTES + stored.length();
        if self.bytes > MAX_ROW_BYTES {
            return Ok(Value::Null);
        }
        match value::convert(stored, &column.descriptor, self.meanings[index]) {
            Ok(value) => Ok(value),
            Err(why) => {
                self.problem = Some(format!("its column `{}` {why}", column.descriptor.path().string()));
                Ok(Value::Null)
            }
        }
    }
}

/// Turns a list of `{key, value}` into an object. A key that is not text is written as JSON.
fn entries_to_object(entries: Value) -> Value {
    let Value::Array(entries) = entries else { return entries };
    let mut object = Map::new();
    for entry in entries {
        let Value::Object(entry) = entry else { continue };
        let mut parts = entry.into_values();
        let key = match parts.next().unwrap_or_default() {
            Value::String(key) => key,
            key => key.to_string(),
        };
        object.insert(key, parts.next().unwrap_or_default());
    }
    object.into()
}
