//! Reads result lines. Those of earlier releases gain the newer fields from their journals.

use std::borrow::Cow;

use rusqlite::types::ValueRef;
use rusqlite::{Connection, Row};

use super::error::FileError;
use super::{REPEATS_NOTE, columns, queries};
use crate::agent::{JudgeSpending, Record, TaskResult, answer_cost, row_of};

/// The verified line in `column`, with every field of this release.
pub(super) fn line<'a>(db: &Connection, row: &'a Row<'_>, column: usize) -> Result<Cow<'a, str>, FileError> {
    let line = columns::verified(row, column)?;
    if has_row(line) {
        return Ok(line.into());
    }
    let mut result: TaskResult = serde_json::from_str(line)?;
    result.row = row_id(db, &result.id)?;
    // The costs stay unknown if the journal is damaged, which must not lock the answer away.
    if let Ok(journal) = queries::journal_of_result(db, &result.id) {
        result.answer_cost_usd = answer_cost(&journal);
        result.judge_cost_usd = JudgeSpending::of(&journal).cost();
    }
    Ok(serde_json::to_string(&result)?.into())
}

/// The same as a result, or `None` where an outer join found none.
pub(super) fn result(db: &Connection, row: &Row<'_>, column: usize) -> Result<Option<TaskResult>, FileError> {
    if row.get_ref(column)? == ValueRef::Null {
        return Ok(None);
    }
    Ok(Some(serde_json::from_str(&line(db, row, column)?)?))
}

/// The line of a task's last attempt that ended.
pub(super) fn of_task(db: &Connection, task: &str) -> Result<Option<String>, FileError> {
    let mut select =
        db.prepare_cached("SELECT checksum, line FROM results WHERE task = (SELECT key FROM tasks WHERE id = ?)")?;
    select.query_and_then([task], |row| line(db, row, 1).map(Cow::into_owned))?.next().transpose()
}

/// The result that `journal` gives, if its last attempt has ended.
pub(super) fn from_journal(db: &Connection, task: &str, journal: &[Record]) -> Result<Option<TaskResult>, FileError> {
    let Some(result) = TaskResult::from_records(task, journal) else { return Ok(None) };
    Ok(Some(TaskResult { row: row_id(db, task)?, ..result }))
}

/// The store is asked, since the journals of earlier releases do not say whether they are repeats.
fn row_id(db: &Connection, task: &str) -> Result<String, FileError> {
    Ok(row_of(task, queries::note::<u32>(db, REPEATS_NOTE)?.is_some()).to_owned())
}

/// Only the id comes before `row`, and its quotes are escaped. An earlier release's result that a cluster passes on
/// has an empty one.
fn has_row(line: &str) -> bool {
    line.split_once(r#","status":"#)
        .is_some_and(|(start, _)| start.contains(r#","row":""#) && !start.ends_with(r#","row":"""#))
}
