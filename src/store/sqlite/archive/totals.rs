//! Counts, sums and scans of the whole store.

use serde::{Deserialize, Serialize};

use super::Archive;
use crate::agent::{Money, Record, Status, TaskResult};
use crate::store::Result;
use crate::store::sqlite::db::tuple;
use crate::store::sqlite::queries::shown_state;
use crate::store::sqlite::results::{self, line_columns};
use crate::store::sqlite::{Holder, columns, journal, queries};
use crate::usage::Usd;

/// A task's number in the store. Unlike its id, it outlasts the erasure of its session.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct TaskNumber(pub(super) i64);

/// How far the appends of all tasks have been read. The default is before the first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct JournalCursor(pub(in crate::store::sqlite) i64);

/// A record, and where it was found.
pub(crate) struct JournalEntry<'a> {
    pub(crate) key: TaskNumber,
    pub(crate) task: &'a str,
    /// In the task's journal.
    pub(crate) position: usize,
    pub(crate) record: &'a Record,
}

pub(crate) struct TaskCounts {
    /// Deleted tasks are left out.
    pub(crate) started: u64,
    pub(crate) completed: u64,
    /// Tasks whose current attempt has not ended, whether or not they have an earlier result.
    pub(crate) open: u64,
}

/// A task that is open, has failed or is deleted.
pub(crate) struct UncompletedTask {
    pub(crate) state: Status,
    pub(crate) cost: Usd,
    pub(crate) result: Option<TaskResult>,
}

impl Archive {
    /// What all tasks have spent.
    pub(crate) fn spent(&self) -> Result<Usd> {
        self.query(queries::spent)
    }

    /// The same by its kinds. `in_flight` is the worst case of the requests of a live run, outside batches.
    pub(crate) fn money(&self, in_flight: Usd) -> Result<Money> {
        let (_, in_batches) = self.batches()?;
        self.query(|db| Ok(Money::split(queries::spent(db)?, queries::unsettled(db)?, in_flight + in_batches)))
    }

    /// The position of the first of a task's records that `holder` wrote.
    pub(crate) fn live_from(&self, task: TaskNumber, holder: Option<Holder>) -> Result<Option<usize>> {
        // The plus sign keeps the planner on the index of tasks.
        const FIRST: &str = "SELECT min(position) FROM journal WHERE task = ? AND +entry > ?";
        let Some(holder) = holder else { return Ok(None) };
        self.query(|db| db.value(FIRST, (task.0, holder.journal_end.0)))
    }

    /// What `owner` has spent on tasks that started at or after `since`, in milliseconds since the Unix epoch.
    pub(crate) fn spent_by(&self, owner: &str, since: u64) -> Result<Usd> {
        const SPENT: &str =
            "SELECT coalesce(sum(charge), 0) FROM tasks JOIN journal ON task = key WHERE owner = ? AND started_at >= ?";
        self.query(|db| db.value(SPENT, (owner, since)))
    }

    /// What the tasks that have ended are known to have been billed.
    pub(crate) fn billed_for_ended(&self) -> Result<Usd> {
        const OPEN: &str = "SELECT id FROM tasks WHERE state = ? AND key NOT IN (SELECT task FROM approvals)";
        const PARKED: &str = "SELECT coalesce(sum(charge), 0) FROM journal WHERE task IN (SELECT task FROM approvals)";
        self.query(|db| {
            // Parked tasks can be many, and rarely have money in doubt, so their journals are not read.
            let mut billed_for_open: Usd = db.value(PARKED, [])?;
            for task in db.prepare(OPEN)?.query_map([Status::Open], |row| row.get::<_, String>(0))? {
                billed_for_open += journal::state(db, &task?)?.spending().billed.usd;
            }
            Ok(queries::spent(db)? - queries::unsettled(db)? - billed_for_open)
        })
    }

    pub(crate) fn count_tasks(&self) -> Result<TaskCounts> {
        const COUNTS: &str = concat!(
            "SELECT count(*), coalesce(sum(",
            shown_state!(),
            " = ?), 0), coalesce(sum(state = ?), 0)
             FROM tasks WHERE state != ?"
        );
        let counts = self.query(|db| db.first(COUNTS, [Status::Completed, Status::Open, Status::Deleted], tuple))?;
        let (started, completed, open) = counts.unwrap_or_default();
        Ok(TaskCounts { started, completed, open })
    }

    pub(crate) fn count_erased(&self) -> Result<u64> {
        // By the index of ids, which an erased task's begins with this word.
        const COUNT: &str = "SELECT count(*) FROM tasks WHERE id GLOB 'deleted:*' AND state = ?";
        self.query(|db| db.value(COUNT, [Status::Deleted]))
    }

    /// Visits each record after `cursor`, in the order of writing, and moves the cursor on.
    pub(crate) fn for_each_new_record(
        &self,
        cursor: &mut JournalCursor,
        mut visit: impl FnMut(&JournalEntry<'_>),
    ) -> Result<()> {
        // CROSS JOIN keeps the journal as the outer loop, and so keeps its order.
        const APPENDS: &str = "
            SELECT entry, task, id, position, checksum, records FROM journal CROSS JOIN tasks ON key = task
            WHERE entry > ?";
        self.query(|db| {
            db.all(APPENDS, [cursor.0], |row| {
                let (key, task) = (TaskNumber(row.get(1)?), columns::text(row, 2)?);
                for (position, record) in (row.get(3)?..).zip(journal::records(db, row, 5)?) {
                    visit(&JournalEntry { key, task, position, record: &record });
                }
                *cursor = JournalCursor(row.get(0)?);
                Ok(())
            })
        })
    }

    /// Visits all records in the order of writing. A damaged entry is skipped, so that it locks no other task away.
    pub(crate) fn for_each_intact_record(&self, mut visit: impl FnMut(TaskNumber, Record)) -> Result<()> {
        self.query(|db| {
            db.all("SELECT task, checksum, records FROM journal ORDER BY entry", [], |row| {
                let key = TaskNumber(row.get(0)?);
                journal::records(db, row, 2).unwrap_or_default().into_iter().for_each(|record| visit(key, record));
                Ok(())
            })
        })
    }

    pub(crate) fn for_each_uncompleted(&self, mut visit: impl FnMut(UncompletedTask)) -> Result<()> {
        const TASKS: &str = concat!(
            "SELECT ",
            shown_state!(),
            " AS shown, (SELECT sum(charge) FROM journal WHERE journal.task = key), ",
            line_columns!(),
            " FROM tasks LEFT JOIN results ON results.task = key WHERE state != ?1 AND shown != ?1"
        );
        self.query(|db| {
            db.all(TASKS, [Status::Completed], |row| {
                visit(UncompletedTask { state: row.get(0)?, cost: row.get(1)?, result: results::result(db, row, 2)? });
                Ok(())
            })
        })
    }

    /// `None` if the task has been deleted.
    pub(crate) fn task_id(&self, key: TaskNumber) -> Result<Option<String>> {
        self.query(|db| db.optional("SELECT id FROM tasks WHERE key = ? AND state != ?", (key.0, Status::Deleted)))
    }
}
