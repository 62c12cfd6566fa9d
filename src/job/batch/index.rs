//! The rows of one run, in a temporary database, so that memory does not grow with the file.
//!
//! Each row is checked, compared with the store and kept here as it is read. The run then takes
//! its tasks from here, so a file that changes meanwhile changes nothing.

use std::ops::ControlFlow;

use indexmap::IndexSet;
use rusqlite::{Connection, OptionalExtension};
use serde_json::Value;

use super::Retry;
use crate::job::task_factory::TaskFactory;
use crate::job::tasks::{Row, id_of};
use crate::job::{JobError, Tasks};
use crate::runtime::Task;
use crate::store::Archive;
use crate::store::sqlite::format::fingerprint;

const SCHEMA: &str = "
    PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -8000;
    CREATE TABLE rows (position INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, line INTEGER NOT NULL);
    CREATE TABLE pending (turn INTEGER PRIMARY KEY, id TEXT NOT NULL, past INTEGER NOT NULL, fields TEXT NOT NULL);
    CREATE TABLE results (id TEXT PRIMARY KEY, line TEXT NOT NULL);
    BEGIN";
/// Added to the turn of a task that has not started, since started tasks go first.
const AFTER_STARTED: u64 = 1 << 48;
/// Bounds the input's columns in a CSV output.
const MAX_COLUMNS: usize = 1000;
const PAGE_BYTES: usize = 1 << 20;

#[derive(Clone, Debug, Default)]
pub(super) struct Rules {
    pub(super) limit: Option<u64>,
    pub(super) retry: Vec<Retry>,
    pub(super) accept_changes: bool,
}

/// The rows within the limit, and those of them that had ended before this run and stay so.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Counts {
    pub(super) total: u64,
    pub(super) completed: u64,
    pub(super) failed: u64,
}

/// What the store holds of a row that is to run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Past {
    Nothing,
    Continue,
    Restart,
}

pub(super) struct Index {
    db: Connection,
    pub(super) task_factory: TaskFactory,
    rules: Rules,
    /// The store, if it holds an earlier run.
    earlier: Option<Archive>,
    source: String,
    position: u64,
    last_turn: u64,
    pub(super) counts: Counts,
    /// Whether every row has been read.
    pub(super) is_complete: bool,
    pub(super) columns: IndexSet<String>,
}

#[doc(hidden)]
impl From<rusqlite::Error> for JobError {
    fn from(error: rusqlite::Error) -> Self {
        Self::new(format!("the temporary index of the tasks cannot be used: {error}"))
    }
}

pub(super) fn changed(what: &str) -> JobError {
    JobError::new(format!("{what}. Use --accept-changes to keep the ended tasks and go on, or --fresh to start over"))
}

impl Index {
    pub(super) fn new(
        task_factory: TaskFactory,
        rules: Rules,
        earlier: Option<Archive>,
        source: String,
    ) -> Result<Self, JobError> {
        // An empty name is a file that SQLite unlinks at once, so no crash leaves it behind.
        let db = Connection::open("")?;
        db.execute_batch(SCHEMA)?;
        let (counts, columns) = Default::default();
        Ok(Self {
            db,
            task_factory,
            rules,
            earlier,
            source,
            position: 0,
            last_turn: 0,
            counts,
            is_complete: false,
            columns,
        })
    }

    pub(super) fn has_past(&self) -> bool {
        self.earlier.is_some()
    }

    /// Checks a whole file, and queues the rows that are to run.
    pub(super) fn take_file(&mut self, tasks: Tasks) -> Result<(), JobError> {
        let earlier = self.earlier.take();
        let snapshot = earlier.as_ref().map(Archive::snapshot).transpose()?;
        let mut outcome = Ok(());
        tasks.read(&self.task_factory.fields.clone(), &mut |row| {
            outcome = self.take_file_row(row, earlier.as_ref());
            if outcome.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
        if let Some(snapshot) = snapshot.filter(|_| outcome.is_ok()) {
            snapshot.commit()?;
        }
        (self.earlier, self.is_complete) = (earlier, true);
        if outcome.is_ok() && self.position == 0 {
            return Err(JobError::new(format!("{}: it holds no tasks", self.source)));
        }
        outcome
    }

    fn take_file_row(&mut self, row: Row, earlier: Option<&Archive>) -> Result<(), JobError> {
        let (id, flaw) = self.register(&row)?;
        let fields = row.fields.unwrap_or_default();
        if let Some(flaw) = flaw {
            let has = fields
                .as_object()
                .filter(|_| flaw.contains("no field"))
                .map(|fields| format!("; its fields are: {}", crate::text::list(fields.keys().take(20))));
            return Err(JobError::new(format!(
                "{}, line {}: {flaw}{}",
                self.source,
                row.line,
                has.unwrap_or_default()
            )));
        }
        if let Some(past) = self.compare(&id, &fields, row.line, earlier)? {
            let turn = self.position + if past == Past::Continue { 0 } else { AFTER_STARTED };
            self.db.prepare_cached("INSERT INTO pending VALUES (?, ?, ?, ?)")?.execute((
                turn,
                id,
                past as u8,
                fields.to_string(),
            ))?;
        }
        Ok(())
    }

    /// Takes one row of a stream, and gives its task if it is to run.
    pub(super) fn take_streamed(&mut self, row: Row) -> Result<Option<Task>, JobError> {
        let (id, flaw) = self.register(&row)?;
        let (fields, earlier) = (row.fields.unwrap_or_default(), self.earlier.take());
        let past = self.compare(&id, &fields, row.line, earlier.as_ref());
        self.earlier = earlier;
        let flaw = flaw.map(|flaw| format!("line {}: {flaw}", row.line));
        Ok(past?.map(|past| self.task(&id, fields, past, flaw)))
    }

    pub(super) fn is_at_limit(&self) -> bool {
        self.rules.limit.is_some_and(|limit| self.position >= limit)
    }

    /// Gives the row its place and an id of its own, and says what is wrong with it.
    fn register(&mut self, row: &Row) -> Result<(String, Option<String>), JobError> {
        self.position += 1;
        let named = row.fields.as_ref().map_err(String::clone).and_then(id_of);
        let mut flaw = named
            .clone()
            .and_then(|_| row.fields.as_ref().map_or(Ok(()), |fields| self.task_factory.check(fields).map(drop)))
            .err();
        let mut id = named.ok().flatten().unwrap_or_else(|| self.position.to_string());
        let mut insert = self.db.prepare_cached("INSERT OR IGNORE INTO rows VALUES (?, ?, ?)")?;
        while insert.execute((self.position, &id, row.line))? == 0 {
            let first: u64 = self.db.query_row("SELECT line FROM rows WHERE id = ?", [&id], |row| row.get(0))?;
            flaw.get_or_insert_with(|| format!("the id `{id}` is repeated; it is also on line {first}"));
            id = format!("{id}#{}", self.position);
        }
        for column in row.fields.iter().filter_map(Value::as_object).flat_map(|fields| fields.keys()) {
            if self.columns.len() < MAX_COLUMNS && !self.columns.contains(column) {
                self.columns.insert(column.clone());
            }
        }
        Ok((id, flaw))
    }

    /// Counts the row, and says how it is to run, if at all.
    fn compare(
        &mut self,
        id: &str,
        fields: &Value,
        line: u64,
        earlier: Option<&Archive>,
    ) -> Result<Option<Past>, JobError> {
        let standing = earlier.map(|archive| archive.standing(id)).transpose()?.flatten();
        let is_changed = standing.as_ref().is_some_and(|&(_, before)| before != fingerprint(fields));
        if is_changed && !self.rules.accept_changes {
            return Err(changed(&format!(
                "{}, line {line}: the row of task `{id}` has changed since it ran",
                self.source
            )));
        }
        if self.rules.limit.is_some_and(|limit| self.position > limit) {
            return Ok(None);
        }
        let mut is_outdated = false;
        if let Some(archive) = earlier.filter(|_| is_changed) {
            archive.accept_change(id, fingerprint(fields))?;
            // A task that may have had an effect goes on as it began, so that the effect is not repeated.
            is_outdated =
                !archive.records(id)?.iter().any(|record| matches!(record.event, crate::Event::CallStarted { .. }));
        }
        self.counts.total += 1;
        let is_retried = |state: &str| {
            self.rules.retry.iter().any(|retry| match retry {
                Retry::All => true,
                Retry::Kind(kind) => state.parse() == Ok(*kind),
            })
        };
        Ok(match standing.as_ref().map(|(state, _)| state.as_str()) {
            None => Some(Past::Nothing),
            Some("open") => Some(if is_outdated { Past::Restart } else { Past::Continue }),
            Some("completed") => {
                self.counts.completed += 1;
                None
            }
            Some(state) if is_retried(state) => Some(Past::Restart),
            Some(_) => {
                self.counts.failed += 1;
                None
            }
        })
    }

    fn task(&self, id: &str, fields: Value, past: Past, flaw: Option<String>) -> Task {
        let task = match flaw {
            Some(why) => {
                Task::new("").agent(self.task_factory.name()).input(fields).failing(crate::TaskError::bad_task(why))
            }
            None => self
                .task_factory
                .task(fields)
                .unwrap_or_else(|why| Task::new("").failing(crate::TaskError::bad_task(why))),
        };
        match past {
            Past::Nothing => task.id(id).known_to_be_new(),
            Past::Continue => task.id(id),
            Past::Restart => task.id(id).restart(),
        }
    }

    /// The next few queued tasks.
    pub(super) fn next_page(&mut self) -> Result<Vec<Task>, JobError> {
        let mut pending = self
            .db
            .prepare_cached("SELECT turn, id, past, fields FROM pending WHERE turn > ? ORDER BY turn LIMIT 256")?;
        let (mut rows, mut page, mut bytes) = (pending.query([self.last_turn])?, Vec::new(), 0);
        while let Some(row) = rows.next()?.filter(|_| bytes < PAGE_BYTES) {
            let (turn, id, past, fields): (u64, String, usize, String) = row.try_into()?;
            let past = [Past::Nothing, Past::Continue, Past::Restart][past];
            page.push(self.task(&id, serde_json::from_str(&fields).map_err(JobError::new)?, past, None));
            (self.last_turn, bytes) = (turn, bytes + fields.len());
        }
        Ok(page)
    }

    /// Keeps a result for a run that has no store.
    pub(super) fn keep_result(&self, id: &str, line: &str) -> Result<(), JobError> {
        Ok(self.db.prepare_cached("REPLACE INTO results VALUES (?, ?)")?.execute((id, line)).map(drop)?)
    }

    pub(super) fn result_line(&self, id: &str) -> Result<Option<String>, JobError> {
        Ok(self
            .db
            .prepare_cached("SELECT line FROM results WHERE id = ?")?
            .query_row([id], |row| row.get(0))
            .optional()?)
    }

    pub(super) fn has(&self, id: &str) -> Result<bool, JobError> {
        Ok(self.db.prepare_cached("SELECT 1 FROM rows WHERE id = ?")?.exists([id])?)
    }

    /// Whether the task of a row is not about to start over.
    pub(super) fn is_settled(&self, id: &str) -> Result<bool, JobError> {
        const QUEUED: &str = "SELECT 1 FROM rows JOIN pending ON turn = position + ? WHERE rows.id = ?";
        Ok(!self.db.prepare_cached(QUEUED)?.exists((AFTER_STARTED, id))?)
    }

    /// Visits the ids in input order.
    pub(super) fn for_each_id(&self, mut visit: impl FnMut(&str) -> Result<(), JobError>) -> Result<(), JobError> {
        let mut ids = self.db.prepare("SELECT id FROM rows ORDER BY position")?;
        ids.query_map([], |row| row.get::<_, String>(0))?.try_for_each(|id| visit(&id?))
    }
}
