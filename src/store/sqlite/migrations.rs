//! The steps from each format to the next. They all run in one transaction.

use rusqlite::{Connection, OptionalExtension};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::append::unsettled_change;
use super::columns;
use super::error::FileError;
use super::format::checksum;
use crate::agent::Event;

type Migration = fn(&Connection) -> Result<(), FileError>;

/// Migration `n` takes a file from format `n` to `n + 1`. Add to the list, and never change a released one.
pub(super) const MIGRATIONS: &[Migration] = &[create_v1, upgrade_to_v2];

fn create_v1(db: &Connection) -> Result<(), FileError> {
    Ok(db.execute_batch(include_str!("v1.sql"))?)
}

fn upgrade_to_v2(db: &Connection) -> Result<(), FileError> {
    db.execute_batch(include_str!("v2.sql"))?;
    let mut unsettled = 0_i64;
    let mut tasks = db.prepare("SELECT key FROM tasks")?;
    for key in tasks.query_map([], |row| row.get(0))? {
        let key = key?;
        let sums = JournalSums::read(db, key)?;
        unsettled = unsettled.saturating_add(sums.unsettled.max(0));
        add_tool_errors(db, key, sums.tool_errors)?;
    }
    db.execute("UPDATE totals SET unsettled = ?", [unsettled])?;
    Ok(())
}

#[derive(Default)]
struct JournalSums {
    /// In picodollars.
    unsettled: i64,
    /// Of the last attempt.
    tool_errors: u32,
}

impl JournalSums {
    fn read(db: &Connection, key: i64) -> Result<Self, FileError> {
        let mut sums = Self::default();
        let mut appends =
            db.prepare_cached("SELECT checksum, records FROM journal WHERE task = ? ORDER BY position")?;
        let mut rows = appends.query([key])?;
        while let Some(row) = rows.next()? {
            // A damaged entry is an error for whoever reads it. It must not lock the other tasks away.
            let Ok(records) = columns::records(row, 1) else { continue };
            sums.unsettled = sums.unsettled.saturating_add(unsettled_change(&records));
            for record in &records {
                if record.task_start().is_some() {
                    sums.tool_errors = 0;
                } else if matches!(record.event, Event::CallEnded { fault: Some(_), .. }) {
                    sums.tool_errors += 1;
                }
            }
        }
        Ok(sums)
    }
}

fn add_tool_errors(db: &Connection, key: i64, tool_errors: u32) -> Result<(), FileError> {
    let mut select = db.prepare_cached("SELECT checksum, line FROM results WHERE task = ?")?;
    let renewed = select.query_row([key], |row| {
        // A damaged line stays as it is, so that it does not gain a good checksum.
        Ok(columns::verified(row, 1).ok().and_then(|line| with_tool_errors(line, tool_errors)))
    });
    if let Some(line) = renewed.optional()?.flatten() {
        let mut update = db.prepare_cached("UPDATE results SET checksum = ?, line = ? WHERE task = ?")?;
        update.execute((checksum(&line), &line, key))?;
    }
    Ok(())
}

/// The field is put into the text, since decoding and encoding a line could change the last digit of its numbers.
fn with_tool_errors(line: &str, tool_errors: u32) -> Option<String> {
    #[derive(Deserialize)]
    struct Line<'a> {
        #[serde(borrow)]
        tool_calls: &'a RawValue,
    }

    let tool_calls = serde_json::from_str::<Line<'_>>(line).ok()?.tool_calls.get();
    let end = tool_calls.as_ptr().addr() - line.as_ptr().addr() + tool_calls.len();
    let (before, after) = line.split_at(end);
    Some(format!("{before},\"tool_errors\":{tool_errors}{after}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_gains_its_field_and_keeps_every_other_byte() {
        let line = r#"{"output":{"tool_calls":1},"tool_calls":12,"input":{"x":0.30000000000000004441}}"#;
        let expected = line.replace(":12,", r#":12,"tool_errors":3,"#);
        assert_eq!(with_tool_errors(line, 3), Some(expected));
    }
}
