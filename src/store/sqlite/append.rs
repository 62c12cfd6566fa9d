//! What one append writes: a row of the journal, and the tables that are derived from it.

use std::collections::HashMap;
use std::sync::Arc;

use rusqlite::{Connection, OptionalExtension};

use super::error::FileError;
use super::format::{checksum, row_fingerprint};
use super::queries;
use crate::agent::{Charge, Event, Record, Scoring, Start, TaskResult, TaskState};
use crate::store::Append;

/// Where a task's next append goes.
#[derive(Clone, Copy)]
pub(super) struct JournalEnd {
    key: i64,
    length: usize,
}

/// The ends of open tasks' journals by id, which spares each append a lookup.
pub(super) type OpenTasks = HashMap<Arc<str>, JournalEnd>;

/// What appends add to the store's totals, in picodollars.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct TotalsChange {
    pub(super) spent: i64,
    pub(super) unsettled: i64,
}

impl TotalsChange {
    pub(super) fn add(&mut self, other: Self) {
        self.spent = self.spent.saturating_add(other.spent);
        self.unsettled = self.unsettled.saturating_add(other.unsettled);
    }

    pub(super) fn write(self, db: &Connection) -> Result<(), FileError> {
        const UPDATE: &str = "UPDATE totals SET spent = max(0, spent + ?), unsettled = max(0, unsettled + ?)";
        if self != Self::default() {
            db.prepare_cached(UPDATE)?.execute([self.spent, self.unsettled])?;
        }
        Ok(())
    }
}

/// The reservations that the records make, less those that they settle, in picodollars.
pub(super) fn unsettled_change(records: &[Record]) -> i64 {
    let mut change = 0_i64;
    for record in records {
        let Charge { added, released } = record.event.charge();
        change = match &record.event {
            Event::Requested { .. } => change.saturating_add_unsigned(added.usd.picos()),
            // Without usage, the reservation goes on standing in for the bill.
            Event::Replied { reply, .. } if reply.usage.is_none() => change,
            _ => change.saturating_sub_unsigned(released.usd.picos()),
        };
    }
    change
}

pub(super) struct EncodedAppend {
    pub(super) task: Arc<str>,
    pub(super) change: TotalsChange,
    position: usize,
    count: usize,
    json: String,
    /// The few records that the other tables index.
    indexed: Vec<Record>,
    result: Option<EncodedResult>,
}

pub(super) struct EncodedResult {
    state: TaskState,
    line: String,
    has_scores: bool,
}

impl EncodedResult {
    pub(super) fn new(result: &TaskResult) -> serde_json::Result<Self> {
        let line = serde_json::to_string(result)?;
        Ok(Self { state: TaskState::of(result), line, has_scores: !result.scores.is_empty() })
    }

    pub(super) fn write(&self, db: &Connection, key: i64) -> Result<(), FileError> {
        db.prepare_cached("REPLACE INTO results VALUES (?, ?, ?)")?.execute((key, checksum(&self.line), &self.line))?;
        if !self.has_scores {
            // Any scores in the table are those of an earlier attempt.
            write_scores(db, key, &Scoring::default())?;
        }
        Ok(())
    }
}

impl EncodedAppend {
    pub(super) fn new(append: Append) -> serde_json::Result<Self> {
        let change = TotalsChange { spent: append.net_charge(), unsettled: unsettled_change(&append.records) };
        let count = append.records.len();
        let json = serde_json::to_string(&append.records)?;
        let result = append.result.as_deref().map(EncodedResult::new).transpose()?;
        let mut indexed = append.records;
        indexed.retain(|record| {
            record.task_start().is_some()
                || starts_judge(record)
                || matches!(record.event, Event::Asked { .. } | Event::Decided { .. } | Event::Scored(_))
                || matches!(record.event, Event::Batched { .. } | Event::Collected { .. })
        });
        Ok(Self { task: append.task, change, position: append.position, count, json, indexed, result })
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
        let row = (key, self.position, self.count, self.change.spent, checksum(&self.json), &self.json);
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
                Event::Started(_) if starts_judge(record) => {
                    db.prepare_cached("UPDATE tasks SET scored = NULL WHERE key = ?")?.execute([key])?;
                }
                Event::Scored(scoring) => {
                    if let Some(key) = key {
                        keep_scores(db, key, scoring)?;
                    }
                }
                Event::Started(start) => key = Some(start_task(db, key, &self.task, start, record.at)?),
                Event::Asked { approval, .. } => {
                    let row = (&approval.id, key, serde_json::to_string(approval)?);
                    db.prepare_cached("REPLACE INTO approvals VALUES (?, ?, ?, NULL)")?.execute(row)?;
                }
                Event::Decided { id, .. } => {
                    db.prepare_cached("DELETE FROM approvals WHERE id = ?")?.execute([id])?;
                }
                Event::Batched { member, reserved, .. } => {
                    let row = (member, key, reserved.usd.picos());
                    db.prepare_cached("REPLACE INTO batch_members VALUES (?, ?, ?, NULL, NULL)")?.execute(row)?;
                }
                Event::Collected { member, .. } => {
                    db.prepare_cached("DELETE FROM batch_members WHERE id = ?")?.execute([member])?;
                }
                _ => {}
            }
        }
        key.ok_or_else(|| FileError::Damaged(format!("the journal of task `{}` has no start", self.task)))
    }
}

fn starts_judge(record: &Record) -> bool {
    matches!(record.event, Event::Started(_)) && record.is_of_judge()
}

pub(super) fn keep_scores(db: &Connection, key: i64, scoring: &Scoring) -> Result<(), FileError> {
    db.prepare_cached("UPDATE tasks SET scored = ? WHERE key = ?")?.execute((scoring.version, key))?;
    write_scores(db, key, scoring)
}

pub(super) fn write_scores(db: &Connection, key: i64, scoring: &Scoring) -> Result<(), FileError> {
    if scoring.scores.is_empty() {
        db.prepare_cached("DELETE FROM scores WHERE task = ?")?.execute([key])?;
    } else {
        db.prepare_cached("REPLACE INTO scores VALUES (?, ?)")?.execute((key, serde_json::to_string(scoring)?))?;
    }
    Ok(())
}

fn find_end(db: &Connection, task: &str) -> Result<Option<JournalEnd>, FileError> {
    let mut select = db.prepare_cached(
        "SELECT key, (SELECT coalesce(max(position + count), 0) FROM journal WHERE task = key) FROM tasks WHERE id = ?",
    )?;
    Ok(select.query_row([task], |row| Ok(JournalEnd { key: row.get(0)?, length: row.get(1)? })).optional()?)
}

/// Returns the task's key. A task that starts over keeps its key, and loses its approvals. Its result and scores
/// stay until the new attempt replaces them.
fn start_task(db: &Connection, key: Option<i64>, task: &str, start: &Start, at: u64) -> Result<i64, FileError> {
    let fingerprint = row_fingerprint(&start.input, &start.attachments, start.origin);
    let row = (key, task, &start.agent, &start.session, &start.owner, fingerprint, at, TaskState::Open);
    db.prepare_cached("REPLACE INTO tasks VALUES (?, ?, ?, ?, ?, ?, ?, ?, 0)")?.execute(row)?;
    let Some(key) = key else { return Ok(db.last_insert_rowid()) };
    queries::raise_revision(db)?;
    // A member that was sent stays until its outcome has shown what it cost.
    db.prepare_cached("DELETE FROM batch_members WHERE task = ? AND batch IS NULL")?.execute([key])?;
    db.prepare_cached("DELETE FROM approvals WHERE task = ?")?.execute([key])?;
    Ok(key)
}

fn end_task(db: &Connection, key: i64, result: &EncodedResult) -> Result<(), FileError> {
    db.prepare_cached("UPDATE tasks SET state = ? WHERE key = ?")?.execute((result.state, key))?;
    result.write(db, key)?;
    db.prepare_cached("DELETE FROM approvals WHERE task = ?")?.execute([key])?;
    Ok(())
}
