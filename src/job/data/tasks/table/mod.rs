//! Tables as people save them, as text or in a workbook: any spelling of the header, empty rows,
//! and a title above it.

mod header;
mod quoting;
mod records;
mod text;
mod workbook;

use std::borrow::Cow;
use std::ops::ControlFlow;

use serde_json::{Map, Value};

pub(super) use self::header::Wanted;
pub(super) use self::text::read as read_text;
pub(super) use self::workbook::read as read_workbook;
use super::Sink;
use crate::job::data::results::{CUT_MARK, formula};

/// How many rows are looked at to find the header.
const SAMPLE_ROWS: usize = 50;

/// One row of a table, before its cells have names.
struct Record {
    line: u64,
    cells: Vec<Cell>,
    /// Why it cannot be a task or the header. It can still be a title.
    problem: Option<String>,
}

struct Cell {
    value: Value,
    /// Whether it is text outside quotes, whose outer whitespace may be only padding.
    is_bare: bool,
}

impl Cell {
    fn text(&self) -> Cow<'_, str> {
        match &self.value {
            Value::Null => "".into(),
            Value::String(text) => text.into(),
            other => other.to_string().into(),
        }
    }

    fn is_filled(&self) -> bool {
        match &self.value {
            Value::Null => false,
            Value::String(text) => !text.trim_ascii().is_empty(),
            _ => true,
        }
    }

    fn is_padded(&self) -> bool {
        self.is_bare && self.value.as_str().is_some_and(|text| text.trim() != text)
    }
}

impl Record {
    fn count_filled(&self) -> usize {
        self.cells.iter().filter(|cell| cell.is_filled()).count()
    }

    fn is_blank(&self) -> bool {
        !self.cells.iter().any(Cell::is_filled)
    }

    fn texts(&self) -> Vec<String> {
        self.cells.iter().map(|cell| cell.text().into_owned()).collect()
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Medium {
    Text,
    /// A sheet stores no empty cells, and a cell beyond the header is not a sign of a stray separator.
    Sheet,
}

struct Header {
    /// The names as they are written.
    names: Vec<String>,
    columns: Vec<String>,
    spelling: Spelling,
}

/// How a table's cells differ from the text that they stand for.
#[derive(Clone, Copy, PartialEq)]
enum Spelling {
    Exact,
    /// A table that was typed with spaces around its separators shows that in its header.
    Padded,
    /// A CSV of results has an apostrophe before each formula.
    Escaped,
}

/// Turns records into rows.
struct Table<'a> {
    medium: Medium,
    wanted: Wanted<'a>,
    /// Records above this line are the title.
    header_line: u64,
    header: Option<Header>,
}

impl<'a> Table<'a> {
    /// `sample` is the first records that are not blank, and `names` stands in for a header.
    fn new(medium: Medium, sample: &[Record], names: Option<&[String]>, wanted: Wanted<'a>) -> Result<Self, String> {
        let Some(names) = names else {
            let header_line = header::find(sample, wanted).map_or(0, |position| sample[position].line);
            return Ok(Self { medium, wanted, header_line, header: None });
        };
        let header = Header { names: names.to_vec(), columns: wanted.columns(names)?, spelling: Spelling::Exact };
        Ok(Self { medium, wanted, header_line: 0, header: Some(header) })
    }

    fn push(&mut self, record: Record, sink: &mut Sink<'_>) -> ControlFlow<()> {
        let line = record.line;
        let skipped = match &self.header {
            _ if record.is_blank() => "an empty row is skipped",
            _ if line < self.header_line => "a row above the header is skipped as a title",
            None => return self.read_header(record, sink),
            Some(header) if header.is_repeated_by(&record) => "a row that repeats the header is skipped",
            Some(header) => {
                return sink.row(line, header.fields(record, self.medium).and_then(|fields| self.check_whole(fields)));
            }
        };
        sink.tally(skipped, format_args!("line {line}"));
        ControlFlow::Continue(())
    }

    /// Refuses a row of an earlier job's results if this job needs text that did not fit its cell.
    fn check_whole(&self, fields: Value) -> Result<Value, String> {
        let is_cut = |field: &&String| fields[*field].as_str().is_some_and(|text| text.ends_with(CUT_MARK));
        match self.wanted.fields.iter().find(is_cut) {
            Some(field) => Err(format!(
                "its `{field}` was cut to fit a workbook's cell; have the earlier job write .jsonl, .csv or .parquet"
            )),
            None => Ok(fields),
        }
    }

    fn read_header(&mut self, record: Record, sink: &mut Sink<'_>) -> ControlFlow<()> {
        let names = record.texts();
        let spelling = if self.medium == Medium::Text && formula::is_escaped_table(&names) {
            Spelling::Escaped
        } else if record.cells.iter().any(Cell::is_padded) {
            Spelling::Padded
        } else {
            Spelling::Exact
        };
        let columns = match record.problem {
            Some(problem) => Err(problem),
            None if spelling == Spelling::Escaped => {
                self.wanted.columns(&names.iter().map(|name| formula::unescape(name).to_owned()).collect::<Vec<_>>())
            }
            None => self.wanted.columns(&names),
        };
        match columns {
            Ok(columns) => {
                self.header = Some(Header { names, columns, spelling });
                ControlFlow::Continue(())
            }
            Err(problem) => {
                sink.last_row(record.line, problem);
                ControlFlow::Break(())
            }
        }
    }
}

impl Header {
    /// Files that were joined repeat their header, and perhaps their byte order mark.
    fn is_repeated_by(&self, record: &Record) -> bool {
        let is_same = |(cell, name): (&Cell, &String)| cell.text().trim_start_matches('\u{feff}') == name;
        self.names.len() > 1
            && record.cells.len() == self.names.len()
            && record.cells.iter().zip(&self.names).all(is_same)
    }

    fn fields(&self, record: Record, medium: Medium) -> Result<Value, String> {
        let Record { mut cells, problem, .. } = record;
        if let Some(problem) = problem {
            return Err(problem);
        }
        let width = self.columns.len();
        if medium == Medium::Text && cells.iter().skip(width).any(|cell| !cell.text().trim().is_empty()) {
            let count = cells.len();
            return Err(format!(
                "it has {count} cells and the header has {width}; put quotes around text that holds the separator"
            ));
        }
        if medium == Medium::Sheet && cells.len() < width {
            cells.resize_with(width, || Cell { value: Value::Null, is_bare: false });
        }
        let mut fields = Map::new();
        for (position, cell) in cells.into_iter().enumerate() {
            let name = match self.columns.get(position) {
                Some(column) if !column.is_empty() => column.clone(),
                _ if cell.text().trim().is_empty() => continue,
                _ => header::unused_name(format!("column_{}", position + 1), &self.columns),
            };
            let value = match self.spelling {
                Spelling::Padded if cell.is_padded() => cell.text().trim().into(),
                Spelling::Escaped => formula::unescape(&cell.text()).into(),
                _ => cell.value,
            };
            fields.insert(name, value);
        }
        Ok(fields.into())
    }
}
