//! What one append writes: a row of the journal, and the tables that are derived from it.

use std::collections::HashMap;
use std::sync::Arc;

use rusqlite::{Connection, OptionalExtension};

use super::error::FileError;
use super::format::{checksum, fingerprint};
use crate::agent::{Event, Record, Start, TaskState};
use crate::store::Append;

/// Where a task's next append goes.
#[derive(Clone, Copy)]
pub(super) struct JournalEnd {
    key: i64,
    length: usize,
}

/// The ends of open tasks' journals by id, which spares each append a lookup.
pub(super) type OpenTasks = HashMap<Arc<str>, JournalEnd>;

pub(super) struct EncodedAppend {
    pub(super) task: Arc<str>,
    /// In picodollars.
    pub(super) charge: i64,
    position: usize,
    count: usize,
    json: String,
    /// The few records that the other tables index.
    indexed: Vec<Record>,
    result: Option<EncodedResult>,
}

struct EncodedResult {
    state: TaskState,
    line: String,
}

impl EncodedAppend {
    pub(super) fn new(append: Append) -> serde_json::Result<Self> {
        let charge = append.net_charge();
        let count = append.records.len();
        let json = serde_json::to_string(&append.records)?;
        let result = match &append.result {
            Some(result) => Some(EncodedResult { state: TaskState::of(result), line: serde_json::to_string(result)? }),
            None => None,
        };
        let mut indexed = append.records;
        indexed.retain(|record| {
            record.task_start().is_some() || matches!(record.event, Event::Asked { .. } | Event::Decided { .. })
        });
        Ok(Self { task: append.task, charge, position: append.position, count, json, indexed, result })
    }

    /// Writes nothing and returns false, unless the append's position is the end of its journal.
    pub(super) fn write(&self, db: &Connection, open_tasks: &mut OpenTasks) -> Result<bool, FileError> {
        let end = match open_tasks.get(&self.task) {
            Some(&end) => Some(end),
            None => find_end(db, &self.task)?,
        };
        if end.map_or(0, |end| end.length) != self.position {
            return Ok(false);
        }
        let key = self.index_records(db, end.map(|end| end.key))?;
        let row = (key, self.position, self.count, self.charge, checksum(&self.json), &self.json);
        db.prepare_cached("INSERT INTO journal VALUES (?, ?, ?, ?, ?, ?)")?.execute(row)?;
        match &self.result {
            Some(result) => {
                open_tasks.remove(&self.task);
                end_task(db, key, result)?;
            }
            None => {
                open_tasks.insert(Arc::clone(&self.task), JournalEnd { key, length: self.position + self.count });
            }
        }
        Ok(true)
    }

    /// Returns the task's key. A new task has none until its start is indexed.
    fn index_records(&self, db: &Connection, mut key: Option<i64>) -> Result<i64, FileError> {
        for record in &self.indexed {
            match &record.event {
                Event::Started(start) => key = Some(start_task(db, key, &self.task, start, record.at)?),
                Event::Asked { approval, .. } => {
                    let row = (&approval.id, key, serde_json::to_string(approval)?);
                    db.prepare_cached("REPLACE INTO approvals VALUES (?, ?, ?, NULL)")?.execute(row)?;
                }
                Event::Decided { id, .. } => {
                    db.prepare_cached("DELETE FROM approvals WHERE id = ?")?.execute([id])?;
                }
                _ => {}
            }
        }
        key.ok_or_else(|| FileError::Damaged(format!("the journal of task `{}` has no start", self.task)))
    }
}

fn find_end(db: &Connection, task: &str) -> Result<Option<JournalEnd>, FileError> {
    let mut select = db.prepare_cached(
        "SELECT key, (SELECT coalesce(max(position + count), 0) FROM journal WHERE task = key) FROM tasks WHERE id = ?",
    )?;
    Ok(select.query_row([task], |row| Ok(JournalEnd { key: row.get(0)?, length: row.get(1)? })).optional()?)
}

/// Returns the task's key. A task that starts over keeps its key, and loses its result and its approvals.
fn start_task(db: &Connection, key: Option<i64>, task: &str, start: &Start, at: u64) -> Result<i64, FileError> {
    let row = (key, task, &start.agent, &start.session, &start.owner, fingerprint(&start.input), at, TaskState::Open);
    db.prepare_cached("REPLACE INTO tasks VALUES (?, ?, ?, ?, ?, ?, ?, ?)")?.execute(row)?;
    let Some(key) = key else { return Ok(db.last_insert_rowid()) };
    db.prepare_cached("DELETE FROM results WHERE task = ?")?.execute([key])?;
    db.prepare_cached("DELETE FROM approvals WHERE task = ?")?.execute([key])?;
    Ok(key)
}

fn end_task(db: &Connection, key: i64, result: &EncodedResult) -> Result<(), FileError> {
    db.prepare_cached("UPDATE tasks SET state = ? WHERE key = ?")?.execute((result.state, key))?;
    db.prepare_cached("REPLACE INTO results VALUES (?, ?, ?)")?.execute((key, checksum(&result.line), &result.line))?;
    db.prepare_cached("DELETE FROM approvals WHERE task = ?")?.execute([key])?;
    Ok(())
}
