//! Results as an Excel workbook. Text is written as text, so it is never a formula.

use std::io::{self, Write};

use rust_xlsxwriter::{Format, Workbook, Worksheet, XlsxError};
use serde_json::Value;

use super::spool::Spool;

/// A sheet's rows, less the header.
pub(crate) const MAX_RESULTS: u64 = (1 << 20) - 1;
/// In UTF-16 code units, as Excel counts.
const MAX_CELL_LENGTH: usize = 32_767;
pub(crate) const CUT_MARK: &str = " [cut to fit a cell; `regie show` has the whole]";
/// Excel keeps fifteen digits of a number.
const MAX_NUMBER: u64 = 999_999_999_999_999;

/// Returns how many cells were cut.
pub(super) fn write(spool: Spool, out: impl Write + Send) -> io::Result<u64> {
    let (columns, lines) = spool.into_lines()?;
    let mut workbook = Workbook::new();
    let sheet = workbook.add_worksheet_with_constant_memory().map_err(io::Error::other)?;
    sheet.set_name("Results").and_then(|sheet| sheet.set_freeze_panes(1, 0)).map_err(io::Error::other)?;
    let mut cut_cells = 0;
    let bold = Format::new().set_bold();
    for (position, column) in (0..).zip(&columns) {
        sheet
            .write_string_with_format(0, position, fitted(&column.name, &mut cut_cells), &bold)
            .map_err(io::Error::other)?;
    }
    for (row, line) in (1..).zip(lines) {
        let result = serde_json::from_str(&line?)?;
        for (position, column) in (0..).zip(&columns) {
            write_cell(sheet, row, position, column.value(&result), &mut cut_cells).map_err(io::Error::other)?;
        }
    }
    workbook.save_to_writer(out).map_err(io::Error::other)?;
    Ok(cut_cells)
}

fn write_cell(
    sheet: &mut Worksheet,
    row: u32,
    column: u16,
    value: &Value,
    cut_cells: &mut u64,
) -> Result<(), XlsxError> {
    let is_exact = value.is_f64() || value.as_i64().is_some_and(|integer| integer.unsigned_abs() <= MAX_NUMBER);
    match value {
        Value::Null => return Ok(()),
        Value::Bool(value) => sheet.write_boolean(row, column, *value),
        Value::Number(number) if is_exact => sheet.write_number(row, column, number.as_f64().unwrap_or_default()),
        Value::String(text) => sheet.write_string(row, column, fitted(text, cut_cells)),
        other => sheet.write_string(row, column, fitted(&other.to_string(), cut_cells)),
    }?;
    Ok(())
}

fn fitted(text: &str, cut_cells: &mut u64) -> String {
    if text.len() <= MAX_CELL_LENGTH || text.encode_utf16().count() <= MAX_CELL_LENGTH {
        return text.to_owned();
    }
    *cut_cells += 1;
    let mut length = CUT_MARK.len();
    let fits = |character: &char| {
        length += character.len_utf16();
        length <= MAX_CELL_LENGTH
    };
    text.chars().take_while(fits).chain(CUT_MARK.chars()).collect()
}
