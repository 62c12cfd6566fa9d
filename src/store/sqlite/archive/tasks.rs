//! Lists of tasks.

use rusqlite::{Row, ToSql};
use serde::Serialize;

use super::Archive;
use crate::agent::{TaskResult, TaskState};
use crate::store::sqlite::columns;
use crate::store::sqlite::error::FileError;
use crate::store::{StateFilter, StoreError};

const IS_WAITING: &str = "EXISTS (SELECT 1 FROM approvals WHERE approvals.task = key AND decision IS NULL)";

/// Which tasks to list. They come in the order in which they first started.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct TaskFilter {
    /// Only the task with this id.
    pub id: Option<String>,
    /// `open`, `waiting`, `completed`, `failed`, or one kind of failure.
    pub state: Option<String>,
    /// Text that the id or the result holds, in any ASCII case.
    pub text: Option<String>,
    /// Only the tasks of this session.
    pub session: Option<String>,
    /// Only the tasks of this owner.
    pub owner: Option<String>,
    /// Only tasks after the one with this [`cursor`](TaskSummary::cursor).
    pub after: i64,
    /// At most this many.
    pub limit: Option<u32>,
}

impl TaskFilter {
    /// The tasks that have started and have not ended.
    pub(crate) fn open() -> Self {
        Self { state: Some(TaskState::Open.to_string()), ..Self::default() }
    }
}

/// A task in a list.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct TaskSummary {
    /// Its place in the store.
    pub cursor: i64,
    /// Its id.
    pub id: String,
    /// Its agent or workflow.
    pub agent: String,
    /// Its session.
    pub session: Option<String>,
    /// Whose it is.
    pub owner: Option<String>,
    /// Milliseconds since the Unix epoch.
    pub started_at: u64,
    /// Whether one of its calls waits for a person.
    pub waiting: bool,
    /// Set once it has ended.
    pub result: Option<TaskResult>,
}

impl Archive {
    /// The tasks that pass `filter`.
    pub fn tasks(&self, filter: &TaskFilter) -> Result<Vec<TaskSummary>, StoreError> {
        let Some(Conditions { clauses, values }) = Conditions::of(filter) else { return Ok(Vec::new()) };
        let sql = format!(
            "SELECT key, id, agent, session, owner, started_at, {IS_WAITING}, checksum, line
             FROM tasks LEFT JOIN results ON results.task = key
             WHERE {} ORDER BY key LIMIT ?",
            clauses.join(" AND ")
        );
        // To SQLite, a negative limit is none.
        let limit = filter.limit.map_or(-1, i64::from);
        let mut parameters: Vec<&dyn ToSql> = values.iter().map(|value| &**value).collect();
        parameters.push(&limit);
        self.query(|db| db.prepare_cached(&sql)?.query_and_then(parameters.as_slice(), read_summary)?.collect())
    }
}

/// The parts of a `WHERE`. Only those that apply are written, since SQLite uses no index for `? IS NULL OR ...`.
#[derive(Default)]
struct Conditions {
    clauses: Vec<&'static str>,
    /// One for each `?` in the clauses, in order.
    values: Vec<Box<dyn ToSql>>,
}

impl Conditions {
    /// `None` if the filter names an unknown state, which no task has.
    fn of(filter: &TaskFilter) -> Option<Self> {
        let mut conditions = Self::default();
        conditions.add("key > ?", filter.after);
        conditions.add("state != ?", TaskState::Deleted);
        if let Some(id) = &filter.id {
            conditions.add("id = ?", id.clone());
        }
        if let Some(session) = &filter.session {
            conditions.add("session = ?", session.clone());
        }
        if let Some(owner) = &filter.owner {
            conditions.add("owner = ?", owner.clone());
        }
        if let Some(state) = &filter.state
            && !state.is_empty()
        {
            conditions.add_state(state.parse().ok()?);
        }
        if let Some(text) = &filter.text {
            conditions.add_text(text);
        }
        Some(conditions)
    }

    fn add(&mut self, clause: &'static str, value: impl ToSql + 'static) {
        self.clauses.push(clause);
        self.values.push(Box::new(value));
    }

    fn add_state(&mut self, state: StateFilter) {
        match state {
            StateFilter::Is(state) => self.add("state = ?", state),
            StateFilter::Waiting => {
                self.add("state = ?", TaskState::Open);
                self.clauses.push(IS_WAITING);
            }
            StateFilter::Failed => {
                self.add("state != ?", TaskState::Open);
                self.add("state != ?", TaskState::Completed);
            }
        }
    }

    fn add_text(&mut self, text: &str) {
        let escaped = text.replace('\\', r"\\").replace('%', r"\%").replace('_', r"\_");
        let pattern = format!("%{escaped}%");
        self.clauses.push(r"(id LIKE ? ESCAPE '\' OR line LIKE ? ESCAPE '\')");
        self.values.push(Box::new(pattern.clone()));
        self.values.push(Box::new(pattern));
    }
}

fn read_summary(row: &Row<'_>) -> Result<TaskSummary, FileError> {
    Ok(TaskSummary {
        cursor: row.get(0)?,
        id: row.get(1)?,
        agent: row.get(2)?,
        session: row.get(3)?,
        owner: row.get(4)?,
        started_at: row.get(5)?,
        waiting: row.get(6)?,
        result: columns::result(row, 8)?,
    })
}
