//! Matches tasks to rows by their content, so that a row keeps its answer wherever it moves in the input. A row that
//! has been edited is matched by its question and then by its other fields, but only after all rows have been read, so
//! that it takes no task from a row that fits it better.
//!
//! A task that no row claims is *shelved*: it loses its id and its result line, and only its cost stays in view. It
//! keeps its journal, from which both come back once its row does.

use serde_json::Value;

use super::Archive;
use super::cells::{Cells, SharedNames};
use crate::agent::{Start, Status};
use crate::store::Result;
use crate::store::sqlite::db::{Db, tuple};
use crate::store::sqlite::{FileError, journal, manifest, queries, results};

/// A task's id while no row has it. Its key follows, and then its last id.
pub(in crate::store::sqlite) const SHELVED: &str = "\u{1f}shelved:";

/// One pass over the rows, within a [snapshot](Archive::snapshot).
pub(crate) struct Shelf<'a> {
    archive: &'a Archive,
    /// Gives the [question](RowKeys::question) of a stored task.
    question_of: &'a dyn Fn(&Start) -> Option<i64>,
    id_field: String,
    /// Whether the questions have been read, which waits for the first row that needs them.
    has_questions: bool,
    has_moved_tasks: bool,
}

/// What a row is recognised by.
#[derive(Clone, Copy)]
pub(crate) struct RowKeys<'a> {
    pub(crate) number: u64,
    /// Of the whole row.
    pub(crate) fingerprint: i64,
    /// Of what models and tools get from it.
    pub(crate) question: i64,
    pub(crate) fields: &'a Value,
    /// Whether it keeps the task of its id, even if that has another question.
    pub(crate) keeps_changed: bool,
}

/// A task id of a row that no stored task equals.
struct Waiting {
    id: String,
    question: i64,
    cells: Cells,
    has_own_id: bool,
    keeps_changed: bool,
}

impl Archive {
    pub(crate) fn has_shelved_tasks(&self) -> Result<bool> {
        const SHELVED_TASK: &str = "SELECT 1 FROM tasks WHERE id > ?1 AND id < ?1 || ':'";
        self.query(|db| db.exists(SHELVED_TASK, [SHELVED]))
    }
}

impl super::JournalEntry<'_> {
    pub(crate) fn is_shelved(&self) -> bool {
        self.task.starts_with(SHELVED)
    }
}

impl<'a> Shelf<'a> {
    pub(crate) fn open(
        archive: &'a Archive,
        question_of: &'a dyn Fn(&Start) -> Option<i64>,
        id_field: &str,
    ) -> Result<Self> {
        const CREATE: &str = "
            CREATE TEMP TABLE unclaimed (fingerprint INTEGER, key INTEGER, PRIMARY KEY (fingerprint, key)) WITHOUT ROWID;
            CREATE TEMP TABLE questions
                (key INTEGER PRIMARY KEY, question INTEGER, id TEXT, cells BLOB, has_own_id INTEGER, shared INTEGER);
            CREATE INDEX temp.by_id ON questions (question, id);
            CREATE TEMP TABLE waiting
                (id TEXT, question INTEGER, cells BLOB, has_own_id INTEGER, keeps_changed INTEGER, is_matched INTEGER);
            CREATE TEMP TABLE waiting_rows (number INTEGER PRIMARY KEY)";
        // Erased tasks, and those of a server or a chat, belong to no row.
        const FILL: &str = "
            INSERT INTO unclaimed SELECT fingerprint, key FROM tasks
            WHERE session IS NULL AND owner IS NULL AND (state != ? OR instr(id, ?) = 1)";
        archive.query(|db| {
            db.execute_batch(CREATE)?;
            Ok(db.execute(FILL, (Status::Deleted, SHELVED))?)
        })?;
        Ok(Self { archive, question_of, id_field: id_field.to_owned(), has_questions: false, has_moved_tasks: false })
    }

    /// Gives `id` to a task of this very row, or else to none. Returns false if the row has to wait for
    /// [`match_waiting`](Self::match_waiting) instead.
    pub(crate) fn claim(&mut self, id: &str, row: RowKeys<'_>) -> Result<bool> {
        const SAME_ROW: &str = "SELECT key FROM unclaimed WHERE fingerprint = ? ORDER BY key LIMIT 1";
        const SAME_QUESTION: &str = "SELECT 1 FROM questions WHERE question = ?";
        let archive = self.archive;
        archive.query(|db| {
            let holder = holder(db, id)?;
            let found = match holder {
                Some((key, held)) if held == row.fingerprint => Some(key),
                _ => db.optional(SAME_ROW, [row.fingerprint])?,
            };
            if found.is_none() {
                if !self.has_questions {
                    self.read_questions(db)?;
                }
                if (row.keeps_changed && holder.is_some()) || db.exists(SAME_QUESTION, [row.question])? {
                    let (cells, has_own_id) = Cells::of(row.fields, &self.id_field);
                    let waiting = (id, row.question, cells.as_bytes(), has_own_id, row.keeps_changed);
                    db.run("INSERT INTO waiting VALUES (?, ?, ?, ?, ?, 0)", waiting)?;
                    db.run("REPLACE INTO waiting_rows VALUES (?)", [row.number])?;
                    return Ok(false);
                }
            }
            self.give(db, id, holder.map(|(key, _)| key), found)?;
            Ok(true)
        })
    }

    /// Gives each id that waits to the closest task with its question, or else to none. Rows that agree with a task
    /// in all the fields that both have go first.
    pub(crate) fn match_waiting(&mut self) -> Result<()> {
        const WAITING: &str =
            "SELECT rowid, id, question, cells, has_own_id, keeps_changed FROM waiting WHERE NOT is_matched";
        let archive = self.archive;
        archive.query(|db| {
            let shared = index_shared_fields(db)?;
            for agreeing_in in [Some(&shared), None] {
                let mut select = db.prepare(WAITING)?;
                let mut rows = select.query([])?;
                while let Some(row) = rows.next()? {
                    let (rowid, id, question, cells, has_own_id, keeps_changed): (i64, _, _, _, _, _) =
                        row.try_into()?;
                    let row = Waiting { id, question, cells, has_own_id, keeps_changed };
                    let found = closest(db, &row, agreeing_in)?;
                    if found.is_some() || agreeing_in.is_none() {
                        let holder = holder(db, &row.id)?.map(|(key, _)| key);
                        self.give(db, &row.id, holder, found.or(holder.filter(|_| row.keeps_changed)))?;
                        db.run("UPDATE waiting SET is_matched = 1 WHERE rowid = ?", [rowid])?;
                    }
                }
            }
            Ok(())
        })
    }

    /// The number of the first row after this one that had to wait.
    pub(crate) fn next_waiting_row(&self, after: u64) -> Result<Option<u64>> {
        const NEXT: &str = "SELECT min(number) FROM waiting_rows WHERE number > ?";
        self.archive.query(|db| db.value(NEXT, [after]))
    }

    /// Takes `id` from its `holder`, and gives it to the task that was `found`.
    fn give(&mut self, db: &Db, id: &str, holder: Option<i64>, found: Option<i64>) -> Result<(), FileError> {
        if let Some(key) = found {
            self.mark_claimed(db, key)?;
        }
        if found != holder {
            self.has_moved_tasks = true;
            holder.map(|key| shelve(db, key)).transpose()?;
            found.map(|key| restore(db, key, id)).transpose()?;
        }
        Ok(())
    }

    fn read_questions(&mut self, db: &Db) -> Result<(), FileError> {
        let mut insert = db.prepare("INSERT INTO questions VALUES (?, ?, ?, ?, ?, NULL)")?;
        let mut unclaimed = db.prepare("SELECT key, id FROM unclaimed CROSS JOIN tasks USING (key)")?;
        for task in unclaimed.query_map([], |row| <(i64, String)>::try_from(row))? {
            let (key, id) = task?;
            let Some(start) = journal::start(db, &id)? else { continue };
            let last_id = id.strip_prefix(SHELVED).and_then(|rest| rest.split_once(':')).map_or(&*id, |(_, id)| id);
            let (cells, has_own_id) = Cells::of(&start.input, &self.id_field);
            insert.execute((key, (self.question_of)(&start), last_id, cells.as_bytes(), has_own_id))?;
        }
        self.has_questions = true;
        Ok(())
    }

    fn mark_claimed(&self, db: &Db, key: i64) -> Result<(), FileError> {
        const CLAIM: &str =
            "DELETE FROM unclaimed WHERE fingerprint = (SELECT fingerprint FROM tasks WHERE key = ?1) AND key = ?1";
        db.run(CLAIM, [key])?;
        if self.has_questions {
            db.run("DELETE FROM questions WHERE key = ?", [key])?;
        }
        Ok(())
    }

    /// Shelves the tasks that no row has claimed. Returns whether any task has changed its id in this pass.
    pub(crate) fn close(self) -> Result<bool> {
        const NEXT: &str = "
            SELECT unclaimed.fingerprint, key FROM unclaimed CROSS JOIN tasks USING (key)
            WHERE (unclaimed.fingerprint, unclaimed.key) > (?, ?) AND state != ? ORDER BY 1, 2 LIMIT 1";
        self.archive.query(|db| {
            let mut has_moved_tasks = self.has_moved_tasks;
            let mut after = (i64::MIN, 0_i64);
            while let Some(next) = db.first(NEXT, (after.0, after.1, Status::Deleted), tuple)? {
                after = next;
                shelve(db, after.1)?;
                has_moved_tasks = true;
            }
            if has_moved_tasks {
                queries::raise_revision(db)?;
                manifest::update(db, |manifest| manifest.moves += 1)?;
            }
            Ok(has_moved_tasks)
        })
    }
}

/// The key and the fingerprint of the task that has this id.
fn holder(db: &Db, id: &str) -> Result<Option<(i64, i64)>, FileError> {
    db.first("SELECT key, fingerprint FROM tasks WHERE id = ?", [id], tuple)
}

/// Indexes the tasks that rows wait for, by the fields that all those tasks and rows have.
fn index_shared_fields(db: &Db) -> Result<SharedNames, FileError> {
    db.execute("DELETE FROM questions WHERE question IS NULL OR question NOT IN (SELECT question FROM waiting)", [])?;
    let mut shared = SharedNames::default();
    let mut all = db.prepare("SELECT cells FROM questions UNION ALL SELECT cells FROM waiting")?;
    for cells in all.query_map([], |row| row.get(0))? {
        shared.add(&cells?);
    }
    let mut update = db.prepare("UPDATE questions SET shared = ? WHERE key = ?")?;
    for task in db.prepare("SELECT key, cells FROM questions")?.query_map([], |row| <(i64, Cells)>::try_from(row))? {
        let (key, cells) = task?;
        update.execute((shared.values_in(&cells), key))?;
    }
    db.execute("CREATE INDEX temp.by_shared ON questions (question, shared)", [])?;
    Ok(shared)
}

/// The key of the unclaimed task with the row's question that is closest to it. With `agreeing_in`, no field may
/// differ. Only a few tasks are looked at, since any number of rows may have one question.
fn closest(db: &Db, row: &Waiting, agreeing_in: Option<&SharedNames>) -> Result<Option<i64>, FileError> {
    const AGREEING: &str = "
        SELECT key, id, cells, has_own_id FROM questions WHERE question = ?1 AND id = ?2 UNION ALL
        SELECT key, id, cells, has_own_id FROM questions WHERE question = ?1 AND shared = ?3 LIMIT 32";
    const ANY: &str = "
        SELECT key, id, cells, has_own_id FROM questions WHERE question = ?1 AND id = ?2 UNION ALL
        SELECT key, id, cells, has_own_id FROM questions WHERE question = ?1 LIMIT 32";
    let mut select = db.prepare_cached(if agreeing_in.is_some() { AGREEING } else { ANY })?;
    let mut tasks = match agreeing_in {
        Some(names) => select.query((row.question, &row.id, names.values_in(&row.cells)))?,
        None => select.query((row.question, &row.id))?,
    };
    let mut fitting = Vec::new();
    while let Some(task) = tasks.next()? {
        let (key, id, cells, has_own_id): (i64, String, Cells, bool) = task.try_into()?;
        let (distance, has_other_id) = (row.cells.distance(&cells), id != row.id);
        // Another id of its own and another value make another row, whose tools have yet to run.
        let may_differ = agreeing_in.is_none() && !(has_other_id && has_own_id && row.has_own_id);
        if may_differ || distance.differing == 0 {
            fitting.push((distance, has_other_id, key));
        }
    }
    Ok(fitting.into_iter().min().map(|(.., key)| key))
}

fn shelve(db: &Db, key: i64) -> Result<(), FileError> {
    db.run("UPDATE tasks SET id = ? || key || ':' || id, state = ? WHERE key = ?", (SHELVED, Status::Deleted, key))?;
    db.run("DELETE FROM results WHERE task = ?", [key])
}

/// Gives a task the id, and derives its state, result and scores from its journal.
pub(super) fn restore(db: &Db, key: i64, id: &str) -> Result<(), FileError> {
    const APPROVALS: &str = "UPDATE approvals SET approval = json_set(approval, '$.task', ?) WHERE task = ?";
    db.run("UPDATE tasks SET id = ? WHERE key = ?", (id, key))?;
    db.run(APPROVALS, (id, key))?;
    let state = journal::state(db, id)?;
    // One whose judge was cut off before its result was stored has ended all the same.
    let status = state
        .end(None)
        .map_or(Status::Open, |end| end.outcome.map_or_else(|error| Status::Failed(error.kind), |_| Status::Completed));
    db.run("UPDATE tasks SET state = ? WHERE key = ?", (status, key))?;
    results::renew(db, key, id, &state.up_to_result())
}
