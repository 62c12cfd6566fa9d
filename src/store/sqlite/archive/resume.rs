//! What a run needs in order to continue an earlier one.

use std::sync::Arc;

use foldhash::HashMap;
use rusqlite::Row;

use super::Archive;
use crate::agent::{BASE, Naming, Start, Status, TaskKey};
use crate::store::Result;
use crate::store::sqlite::queries::shown_state;
use crate::store::sqlite::{FileError, journal, results};

const TASKS_READ_AHEAD: u32 = 1024;

/// What the store knows of a task without reading its journal.
#[derive(Clone, Copy, Debug)]
pub(crate) struct StoredTask {
    pub(crate) state: Status,
    /// Of its row, as a run last saw and accepted it.
    pub(crate) fingerprint: i64,
    /// The version of its scores. `None` if a judge was cut off.
    pub(crate) scored: Option<i64>,
    pub(super) key: i64,
}

impl StoredTask {
    fn from_row(row: &Row<'_>) -> Result<Self, FileError> {
        Ok(Self { state: row.get(0)?, fingerprint: row.get(1)?, scored: row.get(2)?, key: row.get(3)? })
    }
}

/// Looks up each task of a file once, before it runs. They were mostly stored in that order too, so a task that is
/// searched for brings the next ones along, which costs far less than a search for each.
#[derive(Default)]
pub(crate) struct ReadAhead {
    tasks: HashMap<String, StoredTask>,
    /// No task is read ahead twice, which bounds the waste if the file has another order.
    last_key: i64,
}

impl ReadAhead {
    pub(crate) fn take(&mut self, archive: &Archive, task: &str) -> Result<Option<StoredTask>> {
        if let Some(stored) = self.tasks.remove(task) {
            return Ok(Some(stored));
        }
        let stored = archive.stored_task(task)?;
        if let Some(stored) = stored.filter(|stored| stored.key > self.last_key) {
            self.read_after(archive, stored.key)?;
        }
        Ok(stored)
    }

    fn read_after(&mut self, archive: &Archive, key: i64) -> Result<()> {
        const NEXT: &str = "SELECT state, fingerprint, scored, key, id FROM tasks WHERE key > ? ORDER BY key LIMIT ?";
        self.tasks = archive.query(|db| {
            db.all(NEXT, (key, TASKS_READ_AHEAD), |row| Ok((row.get::<_, String>(4)?, StoredTask::from_row(row)?)))
        })?;
        self.last_key = self.tasks.values().map(|stored| stored.key).fold(key, i64::max);
        Ok(())
    }
}

impl Archive {
    pub(crate) fn is_empty(&self) -> Result<bool> {
        self.query(|db| db.value("SELECT NOT EXISTS (SELECT 1 FROM tasks)", []))
    }

    /// Looks for the damage that no checksum shows: a lookup that would miss a task, or a wrong total.
    pub(crate) fn check_whole(&self) -> Result<()> {
        const FAULTS: &str = "
            SELECT * FROM pragma_integrity_check('tasks') UNION SELECT * FROM pragma_integrity_check('results')
            UNION SELECT 'a result has no task' FROM results WHERE task NOT IN (SELECT key FROM tasks)
            UNION SELECT 'its total is wrong' FROM totals WHERE spent != (SELECT coalesce(sum(charge), 0) FROM journal)";
        self.query(|db| db.check(FAULTS))
    }

    pub(crate) fn stored_task(&self, task: &str) -> Result<Option<StoredTask>> {
        const TASK: &str = "SELECT state, fingerprint, scored, key FROM tasks WHERE id = ?";
        self.query(|db| db.first(TASK, [task], StoredTask::from_row))
    }

    /// `7.0` for `7`, if that is the only one of the two that the store has.
    pub(crate) fn id_as_stored(&self, id: String, naming: Naming) -> Result<String> {
        let as_float = format!("{id}.0");
        let variant = naming.has_variants.then(|| BASE.into());
        let is_stored = |row: &str| self.stored_task(&TaskKey { variant: variant.clone(), ..TaskKey::new(row) }.id());
        let is_renamed = id.parse::<i64>().is_ok() && is_stored(&id)?.is_none() && is_stored(&as_float)?.is_some();
        Ok(if is_renamed { as_float } else { id })
    }

    pub(crate) fn set_fingerprint(&self, task: &str, fingerprint: i64) -> Result<()> {
        self.query(|db| db.run("UPDATE tasks SET fingerprint = ? WHERE id = ?", (fingerprint, task)))
    }

    /// The result of a task's last attempt that ended, as JSON.
    pub(crate) fn result_line(&self, task: &str) -> Result<Option<String>> {
        self.query(|db| results::line_of(db, task))
    }

    pub(crate) fn has_result(&self, task: &str) -> Result<bool> {
        const RESULT: &str = "SELECT 1 FROM results WHERE task = (SELECT key FROM tasks WHERE id = ?)";
        self.query(|db| db.exists(RESULT, [task]))
    }

    /// How a task's last attempt started, with its row as it was last edited.
    pub(crate) fn current_start(&self, task: &str) -> Result<Option<Arc<Start>>> {
        self.query(|db| journal::start(db, task))
    }

    /// The same for the attempt that its result is from.
    pub(crate) fn start_of_result(&self, task: &str) -> Result<Option<Arc<Start>>> {
        match self.stored_task(task)? {
            Some(stored) if stored.state == Status::Open => Ok(self.state(task)?.up_to_result().start()),
            _ => self.current_start(task),
        }
    }

    /// The tasks that have a result.
    pub(crate) fn count_ended(&self) -> Result<u64> {
        const COUNT: &str = concat!("SELECT count(*) FROM tasks WHERE ", shown_state!(), " NOT IN (?, ?)");
        self.query(|db| db.value(COUNT, [Status::Open, Status::Deleted]))
    }
}
