//! What one append writes: an entry of the journal, and the tables that are derived from it.

use std::collections::HashMap;
use std::sync::Arc;

use super::db::{Db, Packer, damaged};
use super::format::row_fingerprint;
use super::journal::{self, Entry};
use super::results::{self, ResultRow};
use super::{FileError, queries};
use crate::agent::{Event, Record, Scoring, Start, Status};
use crate::store::Append;

/// Where a task's next append goes.
#[derive(Clone, Copy)]
pub(super) struct JournalEnd {
    key: i64,
    length: usize,
    may_have_approvals: bool,
}

/// The ends of open tasks' journals by id, which spares each append a lookup.
pub(super) type OpenTasks = HashMap<Arc<str>, JournalEnd>;

/// An append with all the work done that the one writing thread need not do.
pub(super) struct EncodedAppend {
    pub(super) task: Arc<str>,
    pub(super) entry: Entry,
    position: usize,
    attempt: Option<NewAttempt>,
    /// The few records that the other tables index.
    indexed: Vec<Record>,
    starts_judge: bool,
    result: Option<ResultRow>,
    /// A worker of an earlier release sent the result, which lacks newer fields.
    is_result_outdated: bool,
    scoring: Option<Arc<Scoring>>,
}

struct NewAttempt {
    start: Arc<Start>,
    at: u64,
    fingerprint: i64,
}

impl EncodedAppend {
    pub(super) fn new(append: Append, packer: &Packer) -> Result<Self, FileError> {
        let mut encoded = Self {
            task: append.task,
            entry: Entry::new(&append.records, packer)?,
            position: append.position,
            attempt: None,
            indexed: Vec::new(),
            starts_judge: false,
            result: append.result.as_deref().map(ResultRow::new).transpose()?,
            is_result_outdated: append.result.is_some_and(|result| result.row.is_empty()),
            scoring: None,
        };
        for record in append.records {
            match record.event {
                Event::Started(start) if record.branch.is_none() => {
                    let fingerprint =
                        row_fingerprint(&start.input, &start.attachments, start.origin, start.variant.as_deref());
                    encoded.attempt = Some(NewAttempt { start, at: record.at, fingerprint });
                }
                Event::Started(_) => encoded.starts_judge |= record.is_of_judge(),
                Event::Scored(scoring) => encoded.scoring = Some(scoring),
                Event::Asked { .. } | Event::Decided { .. } | Event::Batched { .. } | Event::Collected { .. } => {
                    encoded.indexed.push(record);
                }
                _ => {}
            }
        }
        Ok(encoded)
    }

    pub(super) fn has_result(&self) -> bool {
        self.result.is_some()
    }

    /// Returns the task's key. It writes nothing and returns `None`, unless its position is the end of the journal.
    pub(super) fn write(&self, db: &Db, open_tasks: &mut OpenTasks) -> Result<Option<i64>, FileError> {
        let end = match open_tasks.remove(&self.task) {
            _ if self.position == 0 => self.add_task(db)?,
            Some(end) => Some(end),
            None => find_end(db, &self.task)?,
        };
        let Some(mut end) = end.filter(|end| end.length == self.position) else { return Ok(None) };
        let key = end.key;
        if let Some(attempt) = self.attempt.as_ref().filter(|_| self.position > 0) {
            attempt.restart(db, key)?;
        }
        end.may_have_approvals |= self.index_records(db, key)?;
        self.entry.insert(db, key, self.position)?;
        let Some(result) = &self.result else {
            if self.starts_judge {
                db.run("UPDATE tasks SET scored = NULL WHERE key = ?", [key])?;
            }
            open_tasks.insert(Arc::clone(&self.task), JournalEnd { length: self.position + self.entry.count, ..end });
            return Ok(Some(key));
        };
        let scored = self.scoring.as_ref().map_or(0, |scoring| scoring.version);
        db.run("UPDATE tasks SET state = ?, scored = ? WHERE key = ?", (result.outcome, scored, key))?;
        if self.is_result_outdated {
            results::renew(db, key, &self.task, &journal::state(db, &self.task)?)?;
        } else {
            result.write(db, key, self.scoring.as_deref())?;
        }
        if end.may_have_approvals {
            db.run("DELETE FROM approvals WHERE task = ?", [key])?;
        }
        Ok(Some(key))
    }

    /// `None` if the store has the task already.
    fn add_task(&self, db: &Db) -> Result<Option<JournalEnd>, FileError> {
        const INSERT: &str = "
            INSERT INTO tasks (id, agent, session, owner, fingerprint, started_at, state) VALUES (?, ?, ?, ?, ?, ?, ?)
            ON CONFLICT DO NOTHING";
        let Some(NewAttempt { start, at, fingerprint }) = &self.attempt else {
            return find_end(db, &self.task)?
                .map(Some)
                .ok_or_else(|| damaged(format!("task `{}` has no start", self.task)));
        };
        let row = (&self.task, &start.agent, &start.session, &start.owner, fingerprint, at, Status::Open);
        let is_new = db.prepare_cached(INSERT)?.execute(row)? == 1;
        Ok(is_new.then(|| JournalEnd { key: db.last_insert_rowid(), length: 0, may_have_approvals: false }))
    }

    /// Returns whether a call has begun to wait for a person.
    fn index_records(&self, db: &Db, key: i64) -> Result<bool, FileError> {
        for record in &self.indexed {
            match &record.event {
                Event::Asked { approval, .. } => {
                    let row = (&approval.id, key, serde_json::to_string(approval)?);
                    db.run("REPLACE INTO approvals VALUES (?, ?, ?, NULL)", row)?;
                }
                Event::Decided { id, .. } => db.run("DELETE FROM approvals WHERE id = ?", [id])?,
                Event::Batched { member, reserved, .. } => {
                    db.run(
                        "REPLACE INTO batch_members VALUES (?, ?, ?, NULL, NULL)",
                        (member, key, reserved.usd.picos()),
                    )?;
                }
                Event::Collected { member, .. } => db.run("DELETE FROM batch_members WHERE id = ?", [member])?,
                _ => {}
            }
        }
        Ok(self.indexed.iter().any(|record| matches!(record.event, Event::Asked { .. })))
    }
}

impl NewAttempt {
    /// A task that starts over loses its approvals. Its result stays until the new attempt replaces it.
    fn restart(&self, db: &Db, key: i64) -> Result<(), FileError> {
        const UPDATE: &str = "
            UPDATE tasks SET (agent, session, owner, fingerprint, started_at, state, scored) = (?, ?, ?, ?, ?, ?, 0)
            WHERE key = ?";
        let Self { start, at, fingerprint } = self;
        db.run(UPDATE, (&start.agent, &start.session, &start.owner, fingerprint, at, Status::Open, key))?;
        // A member that was sent stays until its outcome has shown what it cost.
        db.run("DELETE FROM batch_members WHERE task = ? AND batch IS NULL", [key])?;
        db.run("DELETE FROM approvals WHERE task = ?", [key])?;
        queries::raise_revision(db)
    }
}

fn find_end(db: &Db, task: &str) -> Result<Option<JournalEnd>, FileError> {
    const END: &str = "
        SELECT key, position + count FROM tasks CROSS JOIN journal ON task = key WHERE id = ? ORDER BY position DESC LIMIT 1";
    db.first(END, [task], |row| Ok(JournalEnd { key: row.get(0)?, length: row.get(1)?, may_have_approvals: true }))
}
