//! Matches tasks to rows by their content, so that a row keeps its answer wherever it moves in the input. A row that
//! has been edited is matched by its question.
//!
//! A task that no row claims is *shelved*: it loses its id and its result line, and only its cost stays in view. It
//! keeps its journal, from which both come back once its row does.

use rusqlite::{Connection, OptionalExtension};

use super::Archive;
use crate::agent::{Record, Scoring, Start, TaskState};
use crate::store::StoreError;
use crate::store::sqlite::append::{EncodedResult, write_scores};
use crate::store::sqlite::error::FileError;
use crate::store::sqlite::{lines, queries};

/// A task's id while no row has it. Its key follows, and then its last id.
pub(in crate::store::sqlite) const SHELVED: &str = "\u{1f}shelved:";

/// One pass over the rows, within a [snapshot](Archive::snapshot).
pub(crate) struct Shelf<'a> {
    archive: &'a Archive,
    /// Gives the [question](RowKeys::question) of a stored task.
    question_of: &'a dyn Fn(&Start) -> Option<i64>,
    /// Whether the questions have been read, which waits for the first row that needs them.
    has_questions: bool,
    has_moved_tasks: bool,
}

/// What a row is recognised by.
#[derive(Clone, Copy)]
pub(crate) struct RowKeys {
    /// Of the whole row.
    pub(crate) fingerprint: i64,
    /// Of what models and tools get from it.
    pub(crate) question: i64,
    /// If set, a task with the same question is this row's only if it had the same id.
    pub(crate) has_own_id: bool,
}

impl Archive {
    pub(crate) fn has_shelved_tasks(&self) -> Result<bool, StoreError> {
        const SHELVED_TASK: &str = "SELECT 1 FROM tasks WHERE id > ?1 AND id < ?1 || ':'";
        self.query(|db| Ok(db.prepare(SHELVED_TASK)?.exists([SHELVED])?))
    }
}

impl<'a> Shelf<'a> {
    pub(crate) fn open(
        archive: &'a Archive,
        question_of: &'a dyn Fn(&Start) -> Option<i64>,
    ) -> Result<Self, StoreError> {
        const CREATE: &str = "
            CREATE TEMP TABLE unclaimed (fingerprint INTEGER, key INTEGER, PRIMARY KEY (fingerprint, key)) WITHOUT ROWID";
        // Erased tasks, and those of a server or a chat, belong to no row.
        const FILL: &str = "
            INSERT INTO unclaimed SELECT fingerprint, key FROM tasks
            WHERE session IS NULL AND owner IS NULL AND (state != ? OR instr(id, ?) = 1)";
        archive.query(|db| {
            db.execute(CREATE, [])?;
            Ok(db.execute(FILL, (TaskState::Deleted, SHELVED))?)
        })?;
        Ok(Self { archive, question_of, has_questions: false, has_moved_tasks: false })
    }

    /// Gives `id` to a task of this row. If there is none, no task has the id afterwards, unless `keeps_changed` lets
    /// the task of a changed row stay.
    pub(crate) fn claim(&mut self, id: &str, row: RowKeys, keeps_changed: bool) -> Result<(), StoreError> {
        const HOLDER: &str = "SELECT key, fingerprint FROM tasks WHERE id = ?";
        let archive = self.archive;
        archive.query(|db| {
            let holder: Option<(i64, i64)> =
                db.prepare_cached(HOLDER)?.query_row([id], |row| row.try_into()).optional()?;
            let found = match holder {
                Some((key, held)) if held == row.fingerprint => Some(key),
                _ => self.find(db, id, row)?,
            };
            let holder = holder.map(|(key, _)| key);
            let found = found.or(holder.filter(|_| keeps_changed));
            if let Some(key) = found {
                self.mark_claimed(db, key)?;
            }
            if found != holder {
                self.has_moved_tasks = true;
                holder.map(|key| shelve(db, key)).transpose()?;
                found.map(|key| restore(db, key, id)).transpose()?;
            }
            Ok(())
        })
    }

    /// The key of the unclaimed task that fits the row best.
    fn find(&mut self, db: &Connection, id: &str, row: RowKeys) -> Result<Option<i64>, FileError> {
        const SAME_ROW: &str = "SELECT key FROM unclaimed WHERE fingerprint = ? ORDER BY key LIMIT 1";
        const SAME_ID: &str = "SELECT key FROM questions WHERE question = ? AND id = ? LIMIT 1";
        const ANY_ID: &str = "SELECT key FROM questions WHERE question = ? LIMIT 1";
        let key = |row: &rusqlite::Row<'_>| row.get(0);
        if let Some(key) = db.prepare_cached(SAME_ROW)?.query_row([row.fingerprint], key).optional()? {
            return Ok(Some(key));
        }
        if !self.has_questions {
            self.read_questions(db)?;
        }
        match db.prepare_cached(SAME_ID)?.query_row((row.question, id), key).optional()? {
            None if !row.has_own_id => Ok(db.prepare_cached(ANY_ID)?.query_row([row.question], key).optional()?),
            found => Ok(found),
        }
    }

    fn read_questions(&mut self, db: &Connection) -> Result<(), FileError> {
        const CREATE: &str = "
            CREATE TEMP TABLE questions (key INTEGER PRIMARY KEY, question INTEGER, id TEXT);
            CREATE INDEX temp.by_question ON questions (question, id)";
        db.execute_batch(CREATE)?;
        let mut insert = db.prepare("INSERT INTO questions VALUES (?, ?, ?)")?;
        let mut unclaimed = db.prepare("SELECT key, id FROM unclaimed CROSS JOIN tasks USING (key)")?;
        for task in unclaimed.query_map([], |row| <(i64, String)>::try_from(row))? {
            let (key, id) = task?;
            let question = queries::current_start(db, &id)?.and_then(|start| (self.question_of)(&start));
            let last_id = id.strip_prefix(SHELVED).and_then(|rest| rest.split_once(':')).map_or(&*id, |(_, id)| id);
            insert.execute((key, question, last_id))?;
        }
        self.has_questions = true;
        Ok(())
    }

    fn mark_claimed(&self, db: &Connection, key: i64) -> Result<(), FileError> {
        const CLAIM: &str =
            "DELETE FROM unclaimed WHERE fingerprint = (SELECT fingerprint FROM tasks WHERE key = ?1) AND key = ?1";
        db.prepare_cached(CLAIM)?.execute([key])?;
        if self.has_questions {
            db.prepare_cached("DELETE FROM questions WHERE key = ?")?.execute([key])?;
        }
        Ok(())
    }

    /// Shelves the tasks that no row has claimed. Returns whether any task has changed its id in this pass.
    pub(crate) fn close(self) -> Result<bool, StoreError> {
        const NEXT: &str = "
            SELECT unclaimed.fingerprint, key FROM unclaimed CROSS JOIN tasks USING (key)
            WHERE (unclaimed.fingerprint, unclaimed.key) > (?, ?) AND state != ? ORDER BY 1, 2 LIMIT 1";
        self.archive.query(|db| {
            let mut has_moved_tasks = self.has_moved_tasks;
            let mut after = (i64::MIN, 0_i64);
            while let Some(next) = db
                .prepare_cached(NEXT)?
                .query_row((after.0, after.1, TaskState::Deleted), |row| row.try_into())
                .optional()?
            {
                after = next;
                shelve(db, after.1)?;
                has_moved_tasks = true;
            }
            if has_moved_tasks {
                queries::raise_revision(db)?;
            }
            Ok(has_moved_tasks)
        })
    }
}

fn shelve(db: &Connection, key: i64) -> Result<(), FileError> {
    db.prepare_cached("UPDATE tasks SET id = ? || key || ':' || id, state = ? WHERE key = ?")?.execute((
        SHELVED,
        TaskState::Deleted,
        key,
    ))?;
    db.prepare_cached("DELETE FROM results WHERE task = ?")?.execute([key])?;
    write_scores(db, key, &Scoring::default())
}

/// Gives a task the id, and derives its state, result and scores from its journal.
fn restore(db: &Connection, key: i64, id: &str) -> Result<(), FileError> {
    const APPROVALS: &str = "UPDATE approvals SET approval = json_set(approval, '$.task', ?) WHERE task = ?";
    db.prepare_cached("UPDATE tasks SET id = ? WHERE key = ?")?.execute((id, key))?;
    db.prepare_cached(APPROVALS)?.execute((id, key))?;
    let journal = queries::journal(db, id)?;
    let (state, records) = match lines::from_journal(db, id, &journal)? {
        Some(result) => (TaskState::of(&result), journal.as_slice()),
        None => (TaskState::Open, Record::before_current_attempt(&journal)),
    };
    db.prepare_cached("UPDATE tasks SET state = ? WHERE key = ?")?.execute((state, key))?;
    if let Some(result) = lines::from_journal(db, id, records)? {
        EncodedResult::new(&result)?.write(db, key)?;
    }
    match Scoring::latest(records) {
        Some(scoring) => write_scores(db, key, scoring),
        None => Ok(()),
    }
}
