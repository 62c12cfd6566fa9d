//! One column of a row group, with its values and their levels for a few rows.

use std::collections::VecDeque;
use std::io;

use parquet::column::reader::{ColumnReader, ColumnReaderImpl};
use parquet::data_type::{ByteArray, DataType, Int96};
use parquet::schema::types::ColumnDescPtr;

use super::{guard, unreadable};

/// A value as it is stored, before its column's type gives it a meaning.
pub(super) enum Stored {
    Bool(bool),
    Int32(i32),
    Int64(i64),
    Int96(Int96),
    Float(f32),
    Double(f64),
    Bytes(ByteArray),
}

impl Stored {
    /// How many bytes it holds, if their number varies.
    pub(super) fn length(&self) -> usize {
        if let Self::Bytes(bytes) = self { bytes.len() } else { 0 }
    }
}

pub(super) struct Column {
    pub(super) descriptor: ColumnDescPtr,
    reader: ColumnReader,
    batch: Batch,
}

/// Whole rows. A kind of level is empty if it is always 0.
#[derive(Default)]
struct Batch {
    definitions: Vec<i16>,
    repetitions: Vec<i16>,
    /// The place of the next value or null among the levels.
    place: usize,
    /// Without the nulls.
    values: VecDeque<Stored>,
}

impl Column {
    pub(super) fn new(descriptor: ColumnDescPtr, reader: ColumnReader) -> Self {
        Self { descriptor, reader, batch: Batch::default() }
    }

    pub(super) fn read_batch(&mut self, rows: usize) -> io::Result<()> {
        self.batch = match &mut self.reader {
            ColumnReader::BoolColumnReader(reader) => read(reader, rows, Stored::Bool),
            ColumnReader::Int32ColumnReader(reader) => read(reader, rows, Stored::Int32),
            ColumnReader::Int64ColumnReader(reader) => read(reader, rows, Stored::Int64),
            ColumnReader::Int96ColumnReader(reader) => read(reader, rows, Stored::Int96),
            ColumnReader::FloatColumnReader(reader) => read(reader, rows, Stored::Float),
            ColumnReader::DoubleColumnReader(reader) => read(reader, rows, Stored::Double),
            ColumnReader::ByteArrayColumnReader(reader) => read(reader, rows, Stored::Bytes),
            ColumnReader::FixedLenByteArrayColumnReader(reader) => {
                read(reader, rows, |bytes| Stored::Bytes(bytes.into()))
            }
        }?;
        Ok(())
    }

    pub(super) fn definition(&self) -> io::Result<i16> {
        self.batch.definitions.get(self.batch.place).copied().ok_or_else(|| self.too_short())
    }

    /// 0 where a row starts, which it does after the batch's last value.
    pub(super) fn repetition(&self) -> i16 {
        self.batch.repetitions.get(self.batch.place).copied().unwrap_or(0)
    }

    /// Passes a null.
    pub(super) fn skip(&mut self) {
        self.batch.place += 1;
    }

    pub(super) fn take(&mut self) -> io::Result<Stored> {
        self.batch.place += 1;
        self.batch.values.pop_front().ok_or_else(|| self.too_short())
    }

    fn too_short(&self) -> io::Error {
        unreadable(format!("its column `{}` has too few values", self.descriptor.path().string()))
    }
}

fn read<T: DataType>(reader: &mut ColumnReaderImpl<T>, rows: usize, wrap: fn(T::T) -> Stored) -> io::Result<Batch> {
    let mut batch = Batch::default();
    let mut values = Vec::new();
    guard(|| reader.read_records(rows, Some(&mut batch.definitions), Some(&mut batch.repetitions), &mut values))?;
    batch.values = values.into_iter().map(wrap).collect();
    Ok(batch)
}
