//! The apostrophe that keeps a spreadsheet from running a CSV's cell as a formula.

use std::borrow::Cow;

/// Columns of every table of results, which together no other table is likely to have.
const TELLING_COLUMNS: [&str; 3] = ["output", "error_kind", "error_message"];

pub(super) fn escape(text: &str) -> Cow<'_, str> {
    if needs_apostrophe(text) { format!("'{text}").into() } else { text.into() }
}

/// The text that [`escape`] was given.
pub(crate) fn unescape(cell: &str) -> &str {
    cell.strip_prefix('\'').filter(|text| needs_apostrophe(text)).unwrap_or(cell)
}

/// Whether a CSV with this header is one of results. In any other, an apostrophe is data.
pub(crate) fn is_escaped_table(header: &[String]) -> bool {
    TELLING_COLUMNS.iter().all(|column| header.iter().any(|name| name == column))
}

/// A formula needs one, and a plain number does not. So does text that only looks escaped, such as `'=1`, or it would
/// lose its own apostrophe when it is read back.
fn needs_apostrophe(text: &str) -> bool {
    let text = text.trim_start_matches('\'');
    let is_formula =
        text.starts_with(['\t', '\r']) || text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    let is_number = text.starts_with('-') && text.parse::<f64>().is_ok_and(f64::is_finite);
    is_formula && !is_number
}
