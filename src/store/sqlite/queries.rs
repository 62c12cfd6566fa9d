//! The queries of a [`SqliteStore`](super::SqliteStore). An [`Archive`](super::Archive) shares some of them.

use rusqlite::Connection;

use super::columns;
use super::error::FileError;
use crate::agent::{Decision, Record};
use crate::usage::Usd;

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

pub(super) fn spent(db: &Connection) -> Result<Usd, FileError> {
    Ok(Usd::from_picos(db.query_row("SELECT spent FROM totals", [], |row| row.get(0))?))
}

/// The journals of the tasks before `task` in `session`.
pub(super) fn history(db: &Connection, session: &str, task: &str) -> Result<Vec<Vec<Record>>, FileError> {
    let mut select = db.prepare_cached("SELECT id FROM tasks WHERE session = ? ORDER BY key")?;
    let ids = select.query_map([session], |row| row.get(0))?.collect::<Result<Vec<String>, _>>()?;
    ids.iter().take_while(|&id| id != task).map(|id| journal(db, id)).collect()
}

pub(super) fn decisions(db: &Connection) -> Result<Vec<(String, Decision)>, FileError> {
    let mut decided = db.prepare_cached("SELECT id, decision FROM approvals WHERE decision IS NOT NULL")?;
    decided.query_and_then([], |row| Ok((row.get(0)?, columns::json(row, 1)?)))?.collect()
}

pub(super) fn count_waiting_tasks(db: &Connection) -> Result<usize, FileError> {
    Ok(db.query_row("SELECT count(DISTINCT task) FROM approvals WHERE decision IS NULL", [], |row| row.get(0))?)
}
