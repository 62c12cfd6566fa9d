//! Finds a table's header, and names its columns.

use super::{Cell, Record};
use crate::text::name_key;

/// How many rows as full as the header can stand directly above it, if it names only one wanted field.
const MAX_FULL_TITLE_ROWS: usize = 2;

/// The fields that the job uses.
#[derive(Clone, Copy)]
pub(in crate::job::data::tasks) struct Wanted<'a> {
    pub(in crate::job::data::tasks) fields: &'a [String],
    pub(in crate::job::data::tasks) id: &'a str,
}

impl Wanted<'_> {
    fn with_id(&self) -> impl Iterator<Item = &str> {
        self.fields.iter().map(String::as_str).chain([self.id])
    }

    /// The field for each name of a header, which is empty where the name is.
    pub(in crate::job::data::tasks) fn columns(&self, names: &[String]) -> Result<Vec<String>, String> {
        let names: Vec<String> = names.iter().map(|name| name.trim().to_owned()).collect();
        let mut columns: Vec<String> = Vec::new();
        for (position, name) in names.iter().enumerate() {
            // A similar spelling counts only if no column has the field's exact one.
            let field = self.with_id().find(|&field| {
                field == name || (name_key(field) == name_key(name) && names.iter().all(|other| other != field))
            });
            columns.push(match field {
                Some(field) if columns.iter().any(|column| column == field) => {
                    return Err(format!("two columns could be `{field}`; rename one"));
                }
                Some(field) => field.to_owned(),
                None if name.is_empty() => String::new(),
                None if columns.contains(name) => unused_name(format!("{name}_{}", position + 1), &columns),
                None => name.clone(),
            });
        }
        Ok(columns)
    }

    /// How many of the fields, and the id, the row names.
    pub(super) fn count_with_id(&self, row: &Record) -> usize {
        count_named(row, self.with_id())
    }

    fn count(&self, row: &Record) -> usize {
        count_named(row, self.fields.iter().map(String::as_str))
    }
}

fn count_named<'f>(row: &Record, fields: impl Iterator<Item = &'f str>) -> usize {
    let names: Vec<_> = row.cells.iter().map(|cell| name_key(&cell.text())).collect();
    fields.filter(|field| names.contains(&name_key(field))).count()
}

/// Lengthens a made-up name until it would overwrite no column.
pub(super) fn unused_name(mut name: String, columns: &[String]) -> String {
    while columns.contains(&name) {
        name.push('_');
    }
    name
}

/// What the search needs to know of a row.
struct Summary {
    line: u64,
    width: usize,
    filled: usize,
    first_filled: Option<usize>,
    wanted: usize,
    wanted_with_id: usize,
}

/// The position of the header among rows that are not blank. Of the rows with only a title above
/// them, it is the first that names the most wanted fields, and then one that fills several cells.
pub(super) fn find(records: &[Record], wanted: Wanted<'_>) -> Option<usize> {
    let summarize = |record: &Record| Summary {
        line: record.line,
        width: record.cells.len(),
        filled: record.count_filled(),
        first_filled: record.cells.iter().position(Cell::is_filled),
        wanted: wanted.count(record),
        wanted_with_id: wanted.count_with_id(record),
    };
    let rows: Vec<_> = records.iter().map(summarize).collect();
    // Reversed, because `max_by_key` takes the last of equals.
    (0..rows.len()).rev().filter(|&position| has_only_title_above(&rows, position)).max_by_key(|&position| {
        let row = &rows[position];
        let is_as_wide_as_next = rows.get(position + 1).is_some_and(|next| next.width == row.width);
        (row.wanted_with_id, row.filled > 1, row.wanted_with_id > 0 && is_as_wide_as_next)
    })
}

/// A row of data can hold a field's name by chance, so what stands above it must not look like a table.
fn has_only_title_above(rows: &[Summary], position: usize) -> bool {
    let Some(previous) = rows[..position].last() else { return true };
    let row = &rows[position];
    let below = &rows[position + 1..];
    let follows_gap = row.line > previous.line + 1;
    // In a table of one column, a line of text may hold a separator by chance.
    let starts_wide_table = row.filled > 1 && below.iter().filter(|row| row.width > 1).count() * 2 > below.len();
    let is_sure = row.wanted > 0 && (follows_gap || row.wanted_with_id > 1 || position <= MAX_FULL_TITLE_ROWS);
    rows[..position].iter().all(|above| {
        // A header may leave its first column unnamed, as pandas does for its index.
        let starts_as_title = follows_gap || above.first_filled <= row.first_filled;
        let is_caption = above.filled == 1 && starts_as_title && starts_wide_table;
        let is_as_good = above.wanted > 0 && above.wanted >= row.wanted;
        let is_narrower = above.filled < row.filled && row.wanted_with_id > above.wanted_with_id;
        if is_as_good { is_caption && row.wanted > 0 } else { is_caption || is_narrower || is_sure }
    })
}
