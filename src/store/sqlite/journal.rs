//! The `journal` table: one compressed entry for each append.

use std::sync::Arc;

use rusqlite::Row;

use super::db::{Db, Packed, Packer, damaged};
use super::{FileError, TotalsChange};
use crate::agent::{Event, Record, Start, TaskState};
use crate::clock::unix_millis;

/// The bits of an entry's `marks`, by which a query finds it without reading any text.
pub(super) const HAS_INPUT: u8 = 1;
pub(super) const HAS_ANSWER: u8 = 2;
const HAS_REPLY: u8 = 4;

const MAX_DICTIONARY_BYTES: usize = 128 << 10;

/// Records that are ready to be added to a journal.
pub(super) struct Entry {
    pub(super) count: usize,
    pub(super) change: TotalsChange,
    marks: u8,
    text: Packed,
}

impl Entry {
    pub(super) fn new(records: &[Record], packer: &Packer) -> Result<Self, FileError> {
        let text = packer.pack(serde_json::to_vec(records)?)?;
        Ok(Self { count: records.len(), change: TotalsChange::of(records), marks: marks(records), text })
    }

    pub(super) fn insert(&self, db: &Db, key: i64, position: usize) -> Result<(), FileError> {
        let row = (key, position, self.count, self.marks, self.change.spent, self.text.checksum, &self.text.bytes);
        db.run("INSERT INTO journal VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", row)
    }
}

pub(super) fn marks(records: &[Record]) -> u8 {
    let mark = |record: &Record| match (&record.event, record.branch.is_none()) {
        (Event::Started(_) | Event::Edited(_), true) => HAS_INPUT,
        (Event::Ended { .. }, true) => HAS_ANSWER,
        (Event::Replied { .. }, true) => HAS_ANSWER | HAS_REPLY,
        (Event::Replied { .. }, false) => HAS_REPLY,
        _ => 0,
    };
    records.iter().fold(0, |marks, record| marks | mark(record))
}

/// Adds events to the journal of a task that no runtime is running. Returns their records.
pub(super) fn add(db: &Db, key: i64, events: impl IntoIterator<Item = Event>) -> Result<Vec<Record>, FileError> {
    const LENGTH: &str = "SELECT position + count FROM journal WHERE task = ? ORDER BY position DESC LIMIT 1";
    let records: Vec<_> = events.into_iter().map(|event| Record { at: unix_millis(), branch: None, event }).collect();
    let entry = Entry::new(&records, db.packer()?)?;
    entry.insert(db, key, db.value(LENGTH, [key])?)?;
    entry.change.write(db)?;
    Ok(records)
}

/// The records of the entry in `column`, whose checksum is in the column before it.
pub(super) fn records(db: &Db, row: &Row<'_>, column: usize) -> Result<Vec<Record>, FileError> {
    Ok(serde_json::from_str(&db.unpack(row, column)?)?)
}

/// A task's state, which is empty if the task is not known.
pub(super) fn state(db: &Db, task: &str) -> Result<TaskState, FileError> {
    const ENTRIES: &str = "SELECT position, checksum, records FROM journal WHERE task = (SELECT key FROM tasks WHERE id = ?) ORDER BY position";
    let mut entries = db.prepare_cached(ENTRIES)?;
    let mut rows = entries.query([task])?;
    let mut all = Vec::new();
    while let Some(row) = rows.next()? {
        if row.get::<_, usize>(0)? != all.len() {
            return Err(damaged(format!("the journal of task `{task}` has a gap")));
        }
        all.extend(records(db, row, 2)?);
    }
    Ok(all.into())
}

/// [`TaskState::start`], for which only a part of the journal is read.
pub(super) fn start(db: &Db, task: &str) -> Result<Option<Arc<Start>>, FileError> {
    const ENTRIES: &str = "
        SELECT checksum, records FROM journal WHERE task = (SELECT key FROM tasks WHERE id = ?) AND marks & ?
        ORDER BY position";
    Ok(TaskState::from(select_records(db, ENTRIES, (task, HAS_INPUT))?).start())
}

/// The last hundred or so entries with a reply.
pub(super) fn latest_records(db: &Db) -> Result<Vec<Record>, FileError> {
    const ENTRIES: &str = "
        SELECT checksum, records FROM journal WHERE entry > (SELECT max(entry) FROM journal) - 1000 AND marks & ?
        ORDER BY entry DESC LIMIT 100";
    select_records(db, ENTRIES, [HAS_REPLY])
}

fn select_records(db: &Db, sql: &str, parameters: impl rusqlite::Params) -> Result<Vec<Record>, FileError> {
    let entries: Vec<_> = db.all(sql, parameters, |row| records(db, row, 1))?;
    Ok(entries.into_iter().flatten().collect())
}

/// Makes the text of a task the store's dictionary, if there is none and the task has completed. A task of a session
/// is never taken, since its text must be erasable.
pub(super) fn offer_as_dictionary(db: &Db, key: i64) -> Result<(), FileError> {
    const IS_FIT: &str = "SELECT 1 FROM tasks WHERE key = ? AND state = 'completed' AND session IS NULL";
    const TEXTS: &str = "
        SELECT checksum, line FROM results WHERE task = ?1 UNION ALL SELECT checksum, records FROM journal WHERE task = ?1";
    if db.has_dictionary() || !db.exists(IS_FIT, [key])? {
        return Ok(());
    }
    let mut content = Vec::new();
    for text in db.prepare(TEXTS)?.query_and_then([key], |row| db.unpack(row, 1))? {
        content.extend(text.unwrap_or_default().bytes().take((MAX_DICTIONARY_BYTES - content.len()) / 2));
    }
    db.execute("INSERT INTO dictionary SELECT ? WHERE NOT EXISTS (SELECT 1 FROM dictionary)", [content])?;
    db.packer().map(drop)
}
