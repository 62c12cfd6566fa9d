//! The queries of a [`SqliteStore`](super::SqliteStore). An [`Archive`](super::Archive) shares some of them.

use std::sync::Arc;

use rusqlite::{Connection, OptionalExtension};
use serde::de::DeserializeOwned;

use super::columns;
use super::error::FileError;
use crate::agent::{Decision, Event, Record, Start, current_attempt};
use crate::usage::Usd;

/// The state of a task as its result shows it. A task that is being run again is open in the `state` column, and
/// keeps its earlier result meanwhile.
macro_rules! shown_state {
    () => {
        "iif(state != 'open', state, coalesce(
            (SELECT coalesce(json_extract(line, '$.error.kind'), 'completed') FROM results WHERE results.task = key),
            state))"
    };
}
pub(super) use shown_state;

pub(super) fn journal(db: &Connection, task: &str) -> Result<Vec<Record>, FileError> {
    let mut appends = db.prepare_cached(
        "SELECT position, checksum, records FROM journal
         WHERE task = (SELECT key FROM tasks WHERE id = ?) ORDER BY position",
    )?;
    let mut rows = appends.query([task])?;
    let mut records = Vec::new();
    while let Some(row) = rows.next()? {
        if row.get::<_, usize>(0)? != records.len() {
            return Err(FileError::Damaged(format!("the journal of task `{task}` has a gap")));
        }
        records.extend(columns::records(row, 2)?);
    }
    Ok(records)
}

/// A task's journal up to the end of the attempt that its result is from.
pub(super) fn journal_of_result(db: &Connection, task: &str) -> Result<Vec<Record>, FileError> {
    let mut records = journal(db, task)?;
    records.truncate(up_to_result(&records).len());
    Ok(records)
}

fn up_to_result(journal: &[Record]) -> &[Record] {
    if current_attempt(journal).iter().any(Record::ends_task) {
        journal
    } else {
        Record::before_current_attempt(journal)
    }
}

/// [`Start::current`] of a task's journal, of which it decodes only a part.
pub(super) fn current_start(db: &Connection, task: &str) -> Result<Option<Arc<Start>>, FileError> {
    const APPENDS: &str = r#"
        SELECT checksum, records FROM journal WHERE task = (SELECT key FROM tasks WHERE id = ?)
        AND (position = 0 OR instr(records, '"type":"started"') OR instr(records, '"type":"edited"'))
        ORDER BY position"#;
    let mut select = db.prepare_cached(APPENDS)?;
    let mut rows = select.query([task])?;
    let mut records = Vec::new();
    while let Some(row) = rows.next()? {
        records.extend(columns::records(row, 1)?);
    }
    Ok(Start::current(&records))
}

/// The last hundred or so replies.
pub(super) fn latest_records(db: &Connection) -> Result<Vec<Record>, FileError> {
    const APPENDS: &str = r#"
        SELECT position, checksum, records FROM journal
        WHERE rowid > (SELECT max(rowid) FROM journal) - 1000 AND instr(records, '"type":"replied"')
        ORDER BY rowid DESC LIMIT 100"#;
    let mut select = db.prepare(APPENDS)?;
    let mut rows = select.query([])?;
    let mut replies = Vec::new();
    while let Some(row) = rows.next()? {
        replies.extend(
            columns::records(row, 2)?.into_iter().filter(|record| matches!(record.event, Event::Replied { .. })),
        );
    }
    Ok(replies)
}

pub(super) fn spent(db: &Connection) -> Result<Usd, FileError> {
    Ok(Usd::from_picos(db.query_row("SELECT spent FROM totals", [], |row| row.get(0))?))
}

pub(super) fn unsettled(db: &Connection) -> Result<Usd, FileError> {
    Ok(Usd::from_picos(db.query_row("SELECT unsettled FROM totals", [], |row| row.get(0))?))
}

pub(super) fn revision(db: &Connection) -> Result<u64, FileError> {
    Ok(db.prepare_cached("SELECT revision FROM totals")?.query_row([], |row| row.get(0))?)
}

/// To be called with any change to a task that may have ended.
pub(super) fn raise_revision(db: &Connection) -> Result<(), FileError> {
    db.prepare_cached("UPDATE totals SET revision = revision + 1")?.execute([])?;
    Ok(())
}

/// A note that this version cannot read is absent.
pub(super) fn note<T: DeserializeOwned>(db: &Connection, name: &str) -> Result<Option<T>, FileError> {
    let value: Option<String> =
        db.query_row("SELECT value FROM notes WHERE name = ?", [name], |row| row.get(0)).optional()?;
    Ok(value.and_then(|value| serde_json::from_str(&value).ok()))
}

pub(super) fn set_note(db: &Connection, name: &str, json: &str) -> Result<(), FileError> {
    db.execute("REPLACE INTO notes VALUES (?, ?)", (name, json))?;
    Ok(())
}

pub(super) fn decisions(db: &Connection) -> Result<Vec<(String, Decision)>, FileError> {
    let mut decided = db.prepare_cached("SELECT id, decision FROM approvals WHERE decision IS NOT NULL")?;
    decided.query_and_then([], |row| Ok((row.get(0)?, columns::json(row, 1)?)))?.collect()
}

pub(super) fn count_waiting_tasks(db: &Connection) -> Result<usize, FileError> {
    Ok(db.query_row("SELECT count(DISTINCT task) FROM approvals WHERE decision IS NULL", [], |row| row.get(0))?)
}
