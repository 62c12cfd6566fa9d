//! Results as a Parquet file.

use std::io::{self, Write};
use std::sync::Arc;

use parquet::basic::{Compression, LogicalType, Repetition, Type as PhysicalType};
use parquet::column::writer::ColumnWriter;
use parquet::data_type::ByteArray;
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::Type;
use serde_json::Value;

use super::columns::{Column, Kind};
use super::spool::Spool;

/// Of result lines. Decoded, a group takes about ten times as much.
const GROUP_BYTES: usize = 4 << 20;

pub(super) fn write(spool: Spool, out: impl Write + Send) -> io::Result<()> {
    let (columns, lines) = spool.into_lines()?;
    let fields = columns.iter().map(field).collect::<Result<_, _>>()?;
    let schema = Type::group_type_builder("results").with_fields(fields).build()?;
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
    let mut file = SerializedFileWriter::new(out, Arc::new(schema), Arc::new(properties))?;

    let mut group = Vec::new();
    let mut bytes = 0;
    for line in lines {
        let line = line?;
        group.push(serde_json::from_str(&line)?);
        bytes += line.len();
        if bytes >= GROUP_BYTES {
            write_group(&mut file, &columns, &std::mem::take(&mut group))?;
            bytes = 0;
        }
    }
    if !group.is_empty() {
        write_group(&mut file, &columns, &group)?;
    }
    file.into_inner()?.flush()
}

fn field(column: &Column) -> Result<Arc<Type>, ParquetError> {
    let (physical, logical) = match column.kind {
        Kind::Boolean => (PhysicalType::BOOLEAN, None),
        Kind::Integer | Kind::LongInteger => (PhysicalType::INT64, None),
        Kind::Float => (PhysicalType::DOUBLE, None),
        Kind::Text | Kind::Unknown => (PhysicalType::BYTE_ARRAY, Some(LogicalType::String)),
    };
    let field = Type::primitive_type_builder(&column.name, physical).with_repetition(Repetition::OPTIONAL);
    field.with_logical_type(logical).build().map(Arc::new)
}

fn write_group<W: Write + Send>(
    file: &mut SerializedFileWriter<W>,
    columns: &[Column],
    results: &[Value],
) -> Result<(), ParquetError> {
    let mut group = file.next_row_group()?;
    for column in columns {
        let Some(mut writer) = group.next_column()? else { break };
        let is_present: Vec<i16> = results.iter().map(|result| (!column.value(result).is_null()).into()).collect();
        let levels = Some(is_present.as_slice());
        let values = results.iter().map(|result| column.value(result)).filter(|value| !value.is_null());
        match writer.untyped() {
            ColumnWriter::BoolColumnWriter(writer) => {
                writer.write_batch(&values.filter_map(Value::as_bool).collect::<Vec<_>>(), levels, None)
            }
            ColumnWriter::Int64ColumnWriter(writer) => {
                writer.write_batch(&values.filter_map(Value::as_i64).collect::<Vec<_>>(), levels, None)
            }
            ColumnWriter::DoubleColumnWriter(writer) => {
                writer.write_batch(&values.filter_map(Value::as_f64).collect::<Vec<_>>(), levels, None)
            }
            ColumnWriter::ByteArrayColumnWriter(writer) => {
                writer.write_batch(&values.map(text).collect::<Vec<_>>(), levels, None)
            }
            _ => Err(ParquetError::General(format!("the column `{}` has a type that is never chosen", column.name))),
        }?;
        writer.close()?;
    }
    group.close()?;
    Ok(())
}

fn text(value: &Value) -> ByteArray {
    match value {
        Value::String(text) => text.as_str().into(),
        other => other.to_string().into_bytes().into(),
    }
}
