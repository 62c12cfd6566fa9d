//! Whether the quotes of a TSV enclose cells or are text. Spreadsheets and pandas write the first
//! kind, databases and most data sets the second, and one quote far down can be the only sign.

use std::io;

use super::Record;
use super::records::{Next, Records, Syntax};
use crate::job::data::tasks::{Sink, TaskFile};

/// What reading the table in one way shows.
#[derive(Default)]
struct Reading {
    /// Not counting the header.
    rows: u64,
    /// The width of the first row.
    width: usize,
    is_ragged: bool,
    has_enclosed_header: bool,
    first_enclosed_cell: Option<u64>,
    first_stray_quote: Option<u64>,
    /// The reading stops there.
    first_broken_quote: Option<u64>,
}

/// Whether the table has quoting. `header_line` is `None` if it has no header.
pub(super) fn detect(file: &TaskFile, header_line: Option<u64>, sink: &mut Sink<'_>) -> io::Result<bool> {
    let quoted = survey(file, header_line, true)?;
    if let Some(line) = quoted.first_broken_quote {
        warn_of_no_quoting(line, sink);
        return Ok(false);
    }
    let Some(enclosed_line) = quoted.first_enclosed_cell else { return Ok(true) };
    let plain = survey(file, header_line, false)?;
    let splits_rows = plain.is_ragged && (plain.rows != quoted.rows || !quoted.is_ragged);
    if splits_rows || quoted.has_enclosed_header {
        return Ok(true);
    }
    if let Some(line) = quoted.first_stray_quote {
        warn_of_no_quoting(line, sink);
        return Ok(false);
    }
    // Each line within some pair of quotes is a whole row, so either choice could be badly wrong.
    if plain.rows != quoted.rows && plain.width > 1 {
        return Err(io::Error::other(format!(
            "it can be read in two ways: as {} rows if quotes enclose cells, as on line {enclosed_line}, or as {} if \
             they are text; choose with --quoting csv or --quoting none",
            quoted.rows, plain.rows
        )));
    }
    sink.warn(&format!(
        "it can be read in two ways, and quotes are taken to enclose cells, as on line {enclosed_line}; \
         use --quoting none if they are text, or --quoting csv to confirm"
    ));
    Ok(true)
}

fn warn_of_no_quoting(line: u64, sink: &mut Sink<'_>) {
    sink.warn(&format!(
        "its quotes are read as text, since those on line {line} are not CSV quoting; \
         use --quoting none to confirm, or --quoting csv if they enclose cells"
    ));
}

fn survey(file: &TaskFile, header_line: Option<u64>, has_quoting: bool) -> io::Result<Reading> {
    let mut records = Records::new(file.text()?, Syntax { separator: b'\t', has_quoting });
    let mut reading = Reading::default();
    loop {
        let (record, quotes) = match records.read()? {
            Next::Record(record, _) if record.line < header_line.unwrap_or(0) || record.is_blank() => continue,
            Next::Record(record, quotes) if !quotes.close_too_early => (record, quotes),
            Next::Record(Record { line, .. }, _) | Next::Broken { line, .. } => {
                reading.first_broken_quote = Some(line);
                return Ok(reading);
            }
            Next::End => return Ok(reading),
        };
        if reading.width == 0 {
            reading.width = record.cells.len();
        }
        if Some(record.line) == header_line {
            reading.has_enclosed_header = quotes.enclose_cell;
        } else {
            reading.rows += 1;
        }
        reading.is_ragged |= record.cells.len() != reading.width;
        if quotes.enclose_cell {
            reading.first_enclosed_cell.get_or_insert(record.line);
        }
        if quotes.stand_in_bare_cell {
            reading.first_stray_quote.get_or_insert(record.line);
        }
    }
}
