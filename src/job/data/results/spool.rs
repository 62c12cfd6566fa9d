//! Holds result lines on disk until all have been seen, since only then is each column's type known.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Lines, Seek, Write};

use super::columns::Column;

pub(crate) struct Spool {
    columns: Vec<Column>,
    lines: BufWriter<File>,
}

impl Spool {
    pub(super) fn new(columns: Vec<Column>) -> io::Result<Self> {
        Ok(Self { columns, lines: BufWriter::new(tempfile::tempfile()?) })
    }

    pub(super) fn add(&mut self, line: &str) -> io::Result<()> {
        let result = serde_json::from_str(line)?;
        for column in &mut self.columns {
            column.widen_for(&result);
        }
        writeln!(self.lines, "{line}")
    }

    pub(super) fn into_lines(self) -> io::Result<(Vec<Column>, Lines<BufReader<File>>)> {
        let mut file = self.lines.into_inner()?;
        file.rewind()?;
        Ok((self.columns, BufReader::new(file).lines()))
    }
}
