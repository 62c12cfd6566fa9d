//! CSV and TSV as people save them: any separator, any spelling of the header, empty rows, and a
//! title above it.

use std::collections::VecDeque;
use std::io::{self, Cursor, Read};

use csv::{ByteRecord, Reader, ReaderBuilder, StringRecord};
use serde_json::Map;

use super::{MAX_ROW_BYTES, NOT_UTF8, Row, TOO_LARGE, Visitor};

const SAMPLE_BYTES: u64 = 64 << 10;
const SAMPLE_ROWS: usize = 50;
/// Appended to the file. If it does not come out as a row of its own, a quote was left open.
const END: &[u8] = b"\0end\0";

/// Reads with the first of `separators` that fits best.
pub(super) fn read(
    mut text: impl Read,
    separators: &[u8],
    wanted: &[String],
    visit: &mut Visitor<'_>,
) -> io::Result<()> {
    let mut sample = Vec::new();
    text.by_ref().take(SAMPLE_BYTES).read_to_end(&mut sample)?;
    if sample.starts_with(b"PK\x03\x04") {
        return Err(io::Error::other("it is a spreadsheet's own format; save it as CSV"));
    }
    // Reversed, because `max_by_key` takes the last of equals.
    let layouts = separators.iter().rev().filter_map(|&separator| Layout::guess(&sample, separator, wanted));
    let Some(layout) = layouts.max_by_key(|layout| layout.score) else { return Ok(()) };
    let whole = Cursor::new(sample).chain(text).chain(b"\n".as_slice()).chain(END);
    read_rows(whole, &layout, wanted, visit)
}

struct Header {
    record: ByteRecord,
    columns: Vec<String>,
}

/// Stops at the first broken row, since the rows after it may be misread.
fn read_rows(text: impl Read, layout: &Layout, wanted: &[String], visit: &mut Visitor<'_>) -> io::Result<()> {
    let mut rows = reader(LineReader::new(text), layout.separator);
    let mut record = ByteRecord::new();
    let mut header: Option<Header> = None;
    let mut title_rows_left = layout.title_rows;
    loop {
        rows.get_mut().row_bytes = 0;
        let start = rows.position().byte();
        let outcome = rows.read_byte_record(&mut record);
        let line = rows.get_mut().line_of_row(start);
        let fields = match outcome {
            Err(error) if rows.get_ref().row_bytes <= MAX_ROW_BYTES => return Err(error.into()),
            Err(_) => Err(format!("{TOO_LARGE}, or a quote in it is never closed")),
            Ok(false) => return Ok(()),
            Ok(true) if record.as_slice() == END => return Ok(()),
            Ok(true) if record.as_slice().ends_with(END) => Err("a quote is never closed".to_owned()),
            Ok(true) if is_blank(&record) => continue,
            Ok(true) if title_rows_left > 0 => {
                title_rows_left -= 1;
                continue;
            }
            Ok(true) => match &header {
                None => match cells(&record).and_then(|names| columns(&names, wanted)) {
                    Ok(columns) => {
                        header = Some(Header { record: record.clone(), columns });
                        continue;
                    }
                    Err(why) => Err(why),
                },
                // Files that were joined repeat their header.
                Some(header) if record == header.record && record.len() > 1 => continue,
                Some(header) => cells(&record).and_then(|cells| fields(&header.columns, &cells)),
            },
        };
        let is_broken = fields.is_err();
        if visit(Row { line, fields }).is_break() || is_broken {
            return Ok(());
        }
    }
}

fn reader<R: Read>(text: R, separator: u8) -> Reader<R> {
    ReaderBuilder::new().delimiter(separator).has_headers(false).flexible(true).from_reader(text)
}

fn is_blank(record: &ByteRecord) -> bool {
    record.as_slice().trim_ascii().is_empty()
}

fn cells(record: &ByteRecord) -> Result<StringRecord, String> {
    StringRecord::from_byte_record(record.clone()).map_err(|_| NOT_UTF8.to_owned())
}

/// A name without its case, spaces and punctuation, so that `Order No.` is `order_no`.
fn normalize(name: &str) -> String {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

fn columns(header: &StringRecord, wanted: &[String]) -> Result<Vec<String>, String> {
    let mut columns: Vec<String> = Vec::new();
    for (position, name) in header.iter().map(str::trim).enumerate() {
        let mut fields = wanted.iter().map(String::as_str).chain(["id"]);
        // A similar spelling counts only if no column has the field's exact one.
        let field = fields.find(|&field| {
            field == name || (normalize(field) == normalize(name) && header.iter().all(|other| other.trim() != field))
        });
        columns.push(match field {
            Some(field) if columns.iter().any(|column| column == field) => {
                return Err(format!("two columns could be `{field}`; rename one"));
            }
            Some(field) => field.to_owned(),
            None if name.is_empty() => String::new(),
            None if columns.iter().any(|column| column == name) => format!("{name}_{}", position + 1),
            None => name.to_owned(),
        });
    }
    Ok(columns)
}

fn fields(columns: &[String], cells: &StringRecord) -> Result<serde_json::Value, String> {
    if cells.iter().skip(columns.len()).any(|cell| !cell.trim().is_empty()) {
        return Err(format!(
            "it has {} cells and the header has {}; put quotes around text that holds the separator",
            cells.len(),
            columns.len()
        ));
    }
    let mut fields = Map::new();
    for (position, (column, cell)) in columns.iter().zip(cells.iter().map(str::trim)).enumerate() {
        if !column.is_empty() {
            fields.insert(column.clone(), cell.into());
        } else if !cell.is_empty() {
            fields.insert(format!("column_{}", position + 1), cell.into());
        }
    }
    Ok(fields.into())
}

/// How a table would read with one separator.
struct Layout {
    separator: u8,
    /// How many rows that are not blank stand above the header.
    title_rows: usize,
    score: LayoutScore,
}

/// Compared field by field, in this order. The greater is the likelier.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct LayoutScore {
    wanted_columns: usize,
    filled_columns: usize,
    rows_fit_header: bool,
}

impl Layout {
    fn guess(sample: &[u8], separator: u8, wanted: &[String]) -> Option<Self> {
        let rows: Vec<_> = reader(sample, separator)
            .into_byte_records()
            .flatten()
            .filter(|row| !is_blank(row))
            .take(SAMPLE_ROWS)
            .collect();
        let title_rows = find_header(&rows, wanted)?;
        let header = &rows[title_rows];
        let score = LayoutScore {
            wanted_columns: count_wanted(header, wanted),
            filled_columns: count_filled(header),
            rows_fit_header: rows[title_rows..].iter().all(|row| row.len() <= header.len()),
        };
        Some(Self { separator, title_rows, score })
    }
}

/// The header is the first row that names the most wanted fields. If that leaves a choice, a row
/// with one cell filled is a title.
fn find_header(rows: &[ByteRecord], wanted: &[String]) -> Option<usize> {
    // Reversed, because `max_by_key` takes the last of equals.
    let (_, best) = rows.iter().enumerate().rev().max_by_key(|&(position, row)| {
        let wanted_columns = count_wanted(row, wanted);
        let is_as_wide_as_next = rows.get(position + 1).is_some_and(|next| next.len() == row.len());
        (wanted_columns, count_filled(row) > 1, wanted_columns > 0 && is_as_wide_as_next)
    })?;
    // The best row may be a repeat of the header.
    rows.iter().position(|row| row == best)
}

fn count_filled(row: &ByteRecord) -> usize {
    row.iter().filter(|cell| !cell.trim_ascii().is_empty()).count()
}

/// How many of the wanted fields, and `id`, the row names.
fn count_wanted(row: &ByteRecord, wanted: &[String]) -> usize {
    let names: Vec<_> = row.iter().map(|cell| normalize(&String::from_utf8_lossy(cell))).collect();
    wanted.iter().map(String::as_str).chain(["id"]).filter(|field| names.contains(&normalize(field))).count()
}

/// Bounds each row, and knows its line. The csv crate's own count is off after a blank line, and
/// by one throughout a file with CRLF.
struct LineReader<R> {
    text: R,
    row_bytes: usize,
    /// What has been read from `offset` on, which is on `line`.
    pending: VecDeque<u8>,
    offset: u64,
    line: u64,
}

impl<R> LineReader<R> {
    fn new(text: R) -> Self {
        Self { text, row_bytes: 0, pending: VecDeque::new(), offset: 0, line: 1 }
    }

    /// The line of the first text at or after the byte `start`.
    fn line_of_row(&mut self, start: u64) -> u64 {
        while let Some(byte) = self.pending.pop_front_if(|byte| self.offset < start || matches!(byte, b'\r' | b'\n')) {
            self.offset += 1;
            let is_bare_return = byte == b'\r' && self.pending.front() != Some(&b'\n');
            if byte == b'\n' || is_bare_return {
                self.line += 1;
            }
        }
        self.line
    }
}

impl<R: Read> Read for LineReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.text.read(buffer)?;
        self.pending.extend(&buffer[..count]);
        self.row_bytes += count;
        if self.row_bytes > MAX_ROW_BYTES { Err(io::Error::other(TOO_LARGE)) } else { Ok(count) }
    }
}
