//! Decides which rows run, and how.
//!
//! Each row is checked, compared with the store and kept in a [`RowIndex`] as it is read. The run
//! then takes its tasks from there, so a file that changes meanwhile changes nothing.

use std::ops::ControlFlow;
use std::sync::Arc;

use indexmap::IndexSet;
use parking_lot::Mutex;
use serde_json::Value;

use super::Retry;
use crate::agent::{Event, FailureKind, TaskError, TaskState};
use crate::job::task_factory::TaskFactory;
use crate::job::tasks::{Row, id_of};
use crate::job::{JobError, Tasks};
use crate::runtime::Task;
use crate::store::Archive;
use crate::store::sqlite::StoredTask;
use crate::store::sqlite::format::fingerprint;
use crate::store::sqlite::row_index::{QueuedRow, RowIndex, RunMode};

/// Bounds the input's columns in a CSV output.
const MAX_COLUMNS: usize = 1000;
const FIELDS_IN_ERROR: usize = 20;

#[derive(Clone, Debug, Default)]
pub(super) struct Rules {
    pub(super) limit: Option<u64>,
    pub(super) retry: Vec<Retry>,
    pub(super) accept_changes: bool,
}

impl Rules {
    pub(super) fn retries(&self, kind: FailureKind) -> bool {
        self.retry.contains(&Retry::All) || self.retry.contains(&Retry::Kind(kind))
    }
}

/// Counts of the rows within the limit.
#[derive(Clone, Copy, Default)]
pub(super) struct Counts {
    /// `None` until every row has been read.
    pub(super) total: Option<u64>,
    pub(super) completed_before: u64,
    /// Those that are retried are left out.
    pub(super) failed_before: u64,
}

/// A row that has its place in the index.
struct CheckedRow {
    id: String,
    line: u64,
    fields: Value,
    /// Why it cannot run.
    problem: Option<String>,
}

pub(super) struct Index {
    pub(super) rows: RowIndex,
    pub(super) task_factory: TaskFactory,
    pub(super) rules: Rules,
    /// The store, if it holds an earlier run.
    earlier_run: Option<Archive>,
    /// The name of the task file, for errors.
    source: String,
    /// Of the last row that was read, counting from one.
    position: u64,
    /// The rows within the limit so far.
    within_limit: u64,
    /// Under a lock of their own, since the index's is held while files are read and written.
    pub(super) counts: Arc<Mutex<Counts>>,
    pub(super) columns: IndexSet<String>,
}

#[doc(hidden)]
impl From<rusqlite::Error> for JobError {
    fn from(error: rusqlite::Error) -> Self {
        Self::new(format!("the temporary index of the tasks cannot be used: {error}"))
    }
}

pub(super) fn changed_error(what: &str) -> JobError {
    JobError::new(format!("{what}. Use --accept-changes to keep the ended tasks and go on, or --fresh to start over"))
}

impl Index {
    pub(super) fn new(
        task_factory: TaskFactory,
        rules: Rules,
        earlier_run: Option<Archive>,
        source: String,
    ) -> Result<Self, JobError> {
        Ok(Self {
            rows: RowIndex::new()?,
            task_factory,
            rules,
            earlier_run,
            source,
            position: 0,
            within_limit: 0,
            counts: Arc::default(),
            columns: IndexSet::new(),
        })
    }

    pub(super) fn has_earlier_run(&self) -> bool {
        self.earlier_run.is_some()
    }

    pub(super) fn is_at_limit(&self) -> bool {
        self.rules.limit.is_some_and(|limit| self.position >= limit)
    }

    /// Whether every row has been read.
    pub(super) fn is_complete(&self) -> bool {
        self.counts.lock().total.is_some()
    }

    pub(super) fn mark_complete(&self) {
        self.counts.lock().total = Some(self.within_limit);
    }

    /// Checks a whole file, and queues the rows that are to run.
    pub(super) fn add_file(&mut self, tasks: Tasks) -> Result<(), JobError> {
        // Taken out, so that its snapshot does not borrow `self`.
        let earlier_run = self.earlier_run.take();
        let outcome = self.add_file_rows(tasks, earlier_run.as_ref());
        self.earlier_run = earlier_run;
        outcome?;
        if self.position == 0 {
            return Err(JobError::new(format!("{}: it holds no tasks", self.source)));
        }
        self.mark_complete();
        Ok(())
    }

    /// The store keeps the accepted changes only if every row passes.
    fn add_file_rows(&mut self, tasks: Tasks, earlier_run: Option<&Archive>) -> Result<(), JobError> {
        let snapshot = earlier_run.map(Archive::snapshot).transpose()?;
        let wanted_fields = self.task_factory.fields.clone();
        let mut outcome = Ok(());
        tasks.read(&wanted_fields, &mut |row| {
            outcome = self.add_file_row(row, earlier_run);
            if outcome.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
        outcome?;
        if let Some(snapshot) = snapshot {
            snapshot.commit()?;
        }
        Ok(())
    }

    fn add_file_row(&mut self, row: Row, earlier_run: Option<&Archive>) -> Result<(), JobError> {
        let row = self.register(row)?;
        if let Some(problem) = &row.problem {
            let mut message = format!("{}, line {}: {problem}", self.source, row.line);
            if problem.contains("no field")
                && let Some(fields) = row.fields.as_object()
            {
                message += &format!("; its fields are: {}", crate::text::list(fields.keys().take(FIELDS_IN_ERROR)));
            }
            return Err(JobError::new(message));
        }
        if let Some(mode) = self.decide(&row, earlier_run)? {
            self.rows.enqueue(self.position, &QueuedRow { id: row.id, mode, fields: row.fields.to_string() })?;
        }
        Ok(())
    }

    /// Adds one row of a stream, and gives its task if it is to run. A bad row becomes a task that fails.
    pub(super) fn add_streamed_row(&mut self, row: Row) -> Result<Option<Task>, JobError> {
        let row = self.register(row)?;
        let earlier_run = self.earlier_run.take();
        let mode = self.decide(&row, earlier_run.as_ref());
        self.earlier_run = earlier_run;
        let Some(mode) = mode? else { return Ok(None) };
        let task = match row.problem {
            Some(problem) => {
                let error = TaskError::bad_task(format!("line {}: {problem}", row.line));
                Task::new("").agent(self.task_factory.name()).input(row.fields).failing(error)
            }
            None => self.task(row.fields),
        };
        Ok(Some(with_mode(task.id(row.id), mode)))
    }

    /// The next few queued tasks. Empty once there are no more.
    pub(super) fn next_page(&mut self) -> Result<Vec<Task>, JobError> {
        let mut tasks = Vec::new();
        for row in self.rows.next_page()? {
            let fields = serde_json::from_str(&row.fields).map_err(JobError::new)?;
            tasks.push(with_mode(self.task(fields).id(row.id), row.mode));
        }
        Ok(tasks)
    }

    fn task(&self, fields: Value) -> Task {
        match self.task_factory.task(fields) {
            Ok(task) => task,
            Err(problem) => Task::new("").failing(TaskError::bad_task(problem)),
        }
    }

    /// Gives the row its position and a unique id, and finds what is wrong with it.
    fn register(&mut self, row: Row) -> Result<CheckedRow, JobError> {
        self.position += 1;
        let mut row = self.check(row);
        while !self.rows.insert(self.position, &row.id, row.line)? {
            if row.problem.is_none() {
                let first_line = self.rows.line_of(&row.id)?;
                row.problem = Some(format!("the id `{}` is repeated; it is also on line {first_line}", row.id));
            }
            row.id = format!("{}#{}", row.id, self.position);
        }
        self.add_columns(&row.fields);
        Ok(row)
    }

    /// A row without a usable id is named by its position.
    fn check(&self, row: Row) -> CheckedRow {
        let mut checked =
            CheckedRow { id: self.position.to_string(), line: row.line, fields: Value::Null, problem: None };
        match row.fields {
            Ok(fields) => checked.fields = fields,
            Err(problem) => return CheckedRow { problem: Some(problem), ..checked },
        }
        match id_of(&checked.fields) {
            Ok(Some(id)) => checked.id = id,
            Ok(None) => {}
            Err(problem) => return CheckedRow { problem: Some(problem), ..checked },
        }
        checked.problem = self.task_factory.check(&checked.fields).err();
        checked
    }

    fn add_columns(&mut self, fields: &Value) {
        let Some(fields) = fields.as_object() else { return };
        for column in fields.keys() {
            if self.columns.len() < MAX_COLUMNS && !self.columns.contains(column) {
                self.columns.insert(column.clone());
            }
        }
    }

    /// Counts the row, and says how it is to run, if at all.
    fn decide(&mut self, row: &CheckedRow, earlier_run: Option<&Archive>) -> Result<Option<RunMode>, JobError> {
        let stored = match earlier_run {
            Some(archive) => archive.stored_task(&row.id)?,
            None => None,
        };
        let is_changed = stored.is_some_and(|stored| stored.fingerprint != fingerprint(&row.fields));
        if is_changed && !self.rules.accept_changes {
            let CheckedRow { id, line, .. } = row;
            let what = format!("{}, line {line}: the row of task `{id}` has changed since it ran", self.source);
            return Err(changed_error(&what));
        }
        if self.rules.limit.is_some_and(|limit| self.position > limit) {
            return Ok(None);
        }
        let mut restarts_if_open = false;
        if is_changed && let Some(archive) = earlier_run {
            archive.set_fingerprint(&row.id, fingerprint(&row.fields))?;
            // A task that may have had an effect goes on as it began, so that the effect is not repeated.
            restarts_if_open = !has_started_a_call(archive, &row.id)?;
        }
        self.within_limit += 1;
        let Some(StoredTask { state, .. }) = stored else { return Ok(Some(RunMode::New)) };
        match state {
            TaskState::Open if restarts_if_open => return Ok(Some(RunMode::Restart)),
            TaskState::Open => return Ok(Some(RunMode::Continue)),
            TaskState::Failed(kind) if self.rules.retries(kind) => return Ok(Some(RunMode::Restart)),
            TaskState::Failed(_) | TaskState::Deleted => self.counts.lock().failed_before += 1,
            TaskState::Completed => self.counts.lock().completed_before += 1,
        }
        Ok(None)
    }
}

fn has_started_a_call(archive: &Archive, task: &str) -> Result<bool, JobError> {
    Ok(archive.records(task)?.iter().any(|record| matches!(record.event, Event::CallStarted { .. })))
}

fn with_mode(task: Task, mode: RunMode) -> Task {
    match mode {
        RunMode::New => task.known_to_be_new(),
        RunMode::Continue => task,
        RunMode::Restart => task.restart(),
    }
}
