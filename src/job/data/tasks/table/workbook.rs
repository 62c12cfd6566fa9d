//! One sheet of an xlsx workbook, read cell by cell.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufReader, Read};

use calamine::{DataRef, ExcelDateTime, Reader, SheetType, SheetVisible, Xlsx, XlsxCellReader};
use chrono::{NaiveDate, NaiveTime};
use serde_json::Value;

use super::{Cell, Medium, Record, SAMPLE_ROWS, Table, Wanted};
use crate::job::data::tasks::file::{UnpackLimit, VALUE_BYTES};
use crate::job::data::tasks::{MAX_ROW_BYTES, Options, Sink, TOO_LARGE, TaskFile, time};

/// Excel's own limit.
const MAX_COLUMNS: usize = 16_384;
/// The text that the sheets share, and the styles, are held in memory.
const MAX_SHARED_BYTES: u64 = 256 << 20;
/// A workbook's numbers are floats, which hold every integer below this.
const EXACT_INTEGERS: f64 = (1u64 << 53) as f64;
const MILLISECONDS_IN_DAY: f64 = 86_400_000.0;

type Workbook = Xlsx<BufReader<File>>;

pub(in crate::job::data::tasks) fn read(
    file: &TaskFile,
    options: &Options,
    wanted: &[String],
    sink: &mut Sink<'_>,
) -> io::Result<()> {
    check_size(file)?;
    let mut workbook = Workbook::new(BufReader::new(file.bytes()?)).map_err(unreadable)?;
    let name = choose_sheet(&workbook, options.sheet.as_deref(), sink)?;
    let cells = workbook.worksheet_cells_reader(&name).map_err(unreadable)?;
    let mut sheet = Sheet { cells, row: None, row_bytes: 0, has_ended: false, limit: file.unpack_limit() };

    let mut sample = Vec::new();
    while sample.len() < SAMPLE_ROWS
        && let Some(record) = sheet.next_record(sink)?
    {
        if !record.is_blank() {
            sample.push(record);
        }
    }
    let wanted = Wanted { fields: wanted, id: sink.ids.field() };
    let mut table = Table::new(Medium::Sheet, &sample, options.columns.as_deref(), wanted).map_err(io::Error::other)?;
    for record in sample {
        if table.push(record, sink).is_break() {
            return Ok(());
        }
    }
    while let Some(record) = sheet.next_record(sink)? {
        if table.push(record, sink).is_break() {
            break;
        }
    }
    Ok(())
}

fn unreadable(why: impl Display) -> io::Error {
    io::Error::other(format!("it cannot be read as an .xlsx workbook, and may be damaged or have a password: {why}"))
}

/// Unpacks each part once, since the sizes that an archive states need not be true.
fn check_size(file: &TaskFile) -> io::Result<()> {
    let mut archive = zip::ZipArchive::new(BufReader::new(file.bytes()?)).map_err(unreadable)?;
    let mut limit = file.unpack_limit();
    for index in 0..archive.len() {
        let part = archive.by_index(index).map_err(unreadable)?;
        let name = part.name().map_err(unreadable)?.to_ascii_lowercase();
        let size = io::copy(&mut part.take(limit.left().saturating_add(1)), &mut io::sink()).map_err(unreadable)?;
        limit.count(size)?;
        if size > MAX_SHARED_BYTES && (name.ends_with("sharedstrings.xml") || name.ends_with("styles.xml")) {
            return Err(io::Error::other(format!(
                "its text or its styles unpack to more than {} MiB, which is the limit; save it as CSV",
                MAX_SHARED_BYTES >> 20
            )));
        }
    }
    Ok(())
}

fn choose_sheet(workbook: &Workbook, name: Option<&str>, sink: &mut Sink<'_>) -> io::Result<String> {
    let sheets = workbook.sheets_metadata().iter().filter(|sheet| sheet.typ == SheetType::WorkSheet);
    if let Some(name) = name {
        // Excel does not tell names apart by their case.
        return match sheets.clone().find(|sheet| sheet.name.to_lowercase() == name.to_lowercase()) {
            Some(sheet) => Ok(sheet.name.clone()),
            None => {
                let names = crate::text::list(sheets.map(|sheet| &sheet.name));
                Err(io::Error::other(format!("it has no sheet `{name}`; its sheets are: {names}")))
            }
        };
    }
    let visible: Vec<_> =
        sheets.filter(|sheet| sheet.visible == SheetVisible::Visible).map(|sheet| &sheet.name).collect();
    let Some((&first, others)) = visible.split_first() else {
        return Err(io::Error::other("it has no sheet that is not hidden; name one with --sheet"));
    };
    if !others.is_empty() {
        let others = crate::text::list(others);
        sink.warn(&format!("only its sheet `{first}` is read; --sheet chooses another: {others}"));
    }
    Ok(first.clone())
}

struct Sheet<'a> {
    cells: XlsxCellReader<'a, BufReader<File>>,
    /// The row that the last cell belongs to.
    row: Option<Record>,
    row_bytes: usize,
    has_ended: bool,
    /// Counts the values, since any number of cells can point to one long text.
    limit: UnpackLimit,
}

impl Sheet<'_> {
    /// The next row that has a value.
    fn next_record(&mut self, sink: &mut Sink<'_>) -> io::Result<Option<Record>> {
        while !self.has_ended {
            let Some(cell) = self.cells.next_cell_with_formula_metadata().map_err(unreadable)? else {
                self.has_ended = true;
                break;
            };
            let line = u64::from(cell.pos.0) + 1;
            if cell.formula.is_some() && cell.value == DataRef::Empty {
                let what = "a formula without a saved result is null; open the workbook in a spreadsheet and save it";
                sink.tally(what, format_args!("row {line}"));
            }
            if cell.value == DataRef::Empty {
                continue;
            }
            let finished = self.row.take_if(|row| row.line != line);
            self.add_cell(line, cell.pos.1 as usize, convert(cell.value, line, sink))?;
            if finished.is_some() {
                return Ok(finished);
            }
        }
        Ok(self.row.take())
    }

    fn add_cell(&mut self, line: u64, column: usize, value: Value) -> io::Result<()> {
        if column >= MAX_COLUMNS {
            return Err(unreadable(format!("row {line} has more than {MAX_COLUMNS} columns")));
        }
        if self.row.is_none() {
            self.row_bytes = 0;
        }
        let row = self.row.get_or_insert_with(|| Record { line, cells: Vec::new(), problem: None });
        let new_cells = (column + 1).saturating_sub(row.cells.len());
        let bytes = new_cells * VALUE_BYTES + value.as_str().map_or(0, str::len);
        self.limit.count(bytes as u64)?;
        self.row_bytes += bytes;
        row.cells.extend((0..new_cells).map(|_| Cell { value: Value::Null, is_bare: false }));
        if self.row_bytes > MAX_ROW_BYTES {
            row.problem = Some(TOO_LARGE.to_owned());
            // Something must stand in the cell, or the row could pass for an empty one.
            row.cells[column].value = true.into();
        } else {
            row.cells[column].value = value;
        }
        Ok(())
    }
}

fn convert(value: DataRef<'_>, line: u64, sink: &mut Sink<'_>) -> Value {
    match value {
        DataRef::Empty => Value::Null,
        DataRef::Bool(value) => value.into(),
        DataRef::Int(number) => number.into(),
        DataRef::Float(number) if number.abs() >= EXACT_INTEGERS => {
            let what = "a number is too long for a workbook to keep every digit; store it as text";
            sink.tally(what, format_args!("row {line}"));
            number.into()
        }
        DataRef::Float(number) if number.fract() == 0.0 => (number as i64).into(),
        DataRef::Float(number) => number.into(),
        DataRef::SharedString(text) => text.into(),
        DataRef::String(text) | DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => text.into(),
        DataRef::DateTime(moment) => match iso_8601(&moment) {
            Some(text) => text.into(),
            None => {
                sink.tally("a date that no calendar has is read as its number", format_args!("row {line}"));
                moment.as_f64().into()
            }
        },
        DataRef::Error(_) => {
            sink.tally("a cell with an error, such as #N/A, is null", format_args!("row {line}"));
            Value::Null
        }
    }
}

/// A workbook counts days for all of these: less than one is a time, and a whole number is a date.
fn iso_8601(moment: &ExcelDateTime) -> Option<String> {
    /// The day after 9999-12-31.
    const END_OF_CALENDAR: f64 = 2_958_466.0;

    let days = moment.as_f64();
    if moment.is_duration() {
        return Some(time::duration(0, 0, i128::from((days * MILLISECONDS_IN_DAY).round() as i64) * 1_000_000));
    }
    if !(0.0..END_OF_CALENDAR).contains(&days) {
        return None;
    }
    let (year, month, day, hour, minute, second, milli) = moment.to_ymd_hms_milli();
    let time = NaiveTime::from_hms_milli_opt(hour.into(), minute.into(), second.into(), milli.into())?;
    if days < 1.0 {
        return Some(time.to_string());
    }
    let date = NaiveDate::from_ymd_opt(year.into(), month.into(), day.into())?;
    Some(if time == NaiveTime::MIN { date.to_string() } else { time::timestamp(date.and_time(time)) })
}
