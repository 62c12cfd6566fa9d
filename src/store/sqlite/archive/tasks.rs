//! Lists of tasks.

use rusqlite::{Row, ToSql};
use serde::Serialize;

use super::Archive;
use super::search::{Listing, TaskMatches};
use crate::agent::{Status, TaskResult};
use crate::store::sqlite::queries::shown_state;
use crate::store::sqlite::results::{self, line_columns};
use crate::store::sqlite::{Db, FileError, JournalCursor, journal};
use crate::store::{Result, StateFilter};
use crate::usage::Usd;

const IS_WAITING: &str = "EXISTS (SELECT 1 FROM approvals WHERE approvals.task = key AND decision IS NULL)";

/// Which tasks to list. They come in the order in which they first started.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct TaskFilter {
    /// Only the task with this id.
    pub id: Option<String>,
    /// Only the tasks in this state.
    pub state: Option<StateFilter>,
    /// Text that the id, the input, the output or the error holds, in any case.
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
        Self { state: Some(StateFilter::Is(Status::Open)), ..Self::default() }
    }
}

/// A task in a list.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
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
    /// Set once it has ended. While it is being run again, this is its earlier result.
    pub result: Option<TaskResult>,
    /// The part of the result's cost that is not in doubt.
    #[serde(skip)]
    pub(crate) billed_usd: Option<Usd>,
    /// The last append of an open task, if it has done more than start.
    #[serde(skip)]
    pub(crate) last_step: Option<JournalCursor>,
}

impl Archive {
    /// The tasks that pass `filter`.
    pub fn tasks(&self, filter: &TaskFilter) -> Result<Vec<TaskSummary>> {
        self.search(filter, &Listing::default()).map(|TaskMatches { tasks, .. }| tasks)
    }
}

pub(super) fn summary(db: &Db, key: i64) -> Result<TaskSummary, FileError> {
    const LAST_STEP: &str = "SELECT max(rowid) FROM journal WHERE journal.task = key AND position + count > 1";
    let sql = format!(
        "SELECT key, id, agent, session, owner, started_at, {IS_WAITING}, {},
                iif(line IS NULL, ({LAST_STEP}), NULL)
         FROM tasks LEFT JOIN results ON results.task = key WHERE key = ?",
        line_columns!()
    );
    db.prepare_cached(&sql)?.query_row([key], |row| Ok(read_summary(db, row)))?
}

/// The parts of a `WHERE`. Only those that apply are written, since SQLite uses no index for `? IS NULL OR ...`.
#[derive(Default)]
pub(super) struct Conditions {
    pub(super) clauses: Vec<&'static str>,
    /// One for each `?` in the clauses, in order.
    pub(super) values: Vec<Box<dyn ToSql>>,
}

impl Conditions {
    pub(super) fn of(filter: &TaskFilter) -> Self {
        let mut conditions = Self::default();
        conditions.add("key > ?", filter.after);
        conditions.add("state != ?", Status::Deleted);
        if let Some(id) = &filter.id {
            conditions.add("id = ?", id.clone());
        }
        if let Some(session) = &filter.session {
            conditions.add("session = ?", session.clone());
        }
        if let Some(owner) = &filter.owner {
            conditions.add("owner = ?", owner.clone());
        }
        if let Some(state) = filter.state {
            conditions.add_state(state);
        }
        conditions
    }

    fn add(&mut self, clause: &'static str, value: impl ToSql + 'static) {
        self.clauses.push(clause);
        self.values.push(Box::new(value));
    }

    fn add_state(&mut self, state: StateFilter) {
        match state {
            StateFilter::Is(Status::Open) => self.add("state = ?", Status::Open),
            StateFilter::Is(state) => self.add(concat!(shown_state!(), " = ?"), state),
            StateFilter::Waiting => {
                self.add("state = ?", Status::Open);
                self.clauses.push(IS_WAITING);
            }
            StateFilter::Failed => {
                self.add(concat!(shown_state!(), " != ?"), Status::Open);
                self.add(concat!(shown_state!(), " != ?"), Status::Completed);
            }
        }
    }
}

/// What a task with this cost was billed. Only its journal says how much of an estimate is in doubt.
pub(super) fn billed(db: &Db, task: &str, cost: Usd, is_estimated: bool) -> Result<Usd, FileError> {
    Ok(if is_estimated { journal::state(db, task)?.up_to_result().spending().billed.usd } else { cost })
}

fn read_summary(db: &Db, row: &Row<'_>) -> Result<TaskSummary, FileError> {
    let result = results::result(db, row, 7)?;
    let billed_usd = match &result {
        Some(TaskResult { id, cost_usd: Some(cost), cost_estimated, .. }) => {
            Some(billed(db, id, *cost, *cost_estimated)?)
        }
        _ => None,
    };
    Ok(TaskSummary {
        cursor: row.get(0)?,
        id: row.get(1)?,
        agent: row.get(2)?,
        session: row.get(3)?,
        owner: row.get(4)?,
        started_at: row.get(5)?,
        waiting: row.get(6)?,
        result,
        billed_usd,
        last_step: row.get::<_, Option<i64>>(11)?.map(JournalCursor),
    })
}
