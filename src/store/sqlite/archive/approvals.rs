//! The calls that wait for a person, and their decisions.

use super::Archive;
use crate::agent::{Approval, Decision};
use crate::store::StoreError;
use crate::store::sqlite::{columns, queries};

impl Archive {
    /// The calls that wait for a person, oldest first: those of `owner`, or all.
    pub fn approvals(&self, owner: Option<&str>) -> Result<Vec<Approval>, StoreError> {
        self.query(|db| {
            let mut waiting = db.prepare_cached(
                "SELECT approval FROM approvals JOIN tasks ON key = task
                 WHERE decision IS NULL AND (?1 IS NULL OR owner = ?1) ORDER BY approvals.rowid",
            )?;
            waiting.query_and_then([owner], |row| columns::json(row, 0))?.collect()
        })
    }

    pub(crate) fn count_waiting_tasks(&self) -> Result<usize, StoreError> {
        self.query(queries::count_waiting_tasks)
    }

    /// The call with this id, if it waits for a person.
    pub fn approval(&self, id: &str) -> Result<Option<Approval>, StoreError> {
        self.query(|db| {
            let mut waiting = db.prepare_cached("SELECT approval FROM approvals WHERE id = ? AND decision IS NULL")?;
            waiting.query_and_then([id], |row| columns::json(row, 0))?.next().transpose()
        })
    }

    /// Decides a waiting call, for a live run or the next one. Returns whether it was waiting.
    pub fn decide(&self, id: &str, decision: &Decision) -> Result<bool, StoreError> {
        const DECIDE: &str = "UPDATE approvals SET decision = ? WHERE id = ? AND decision IS NULL";
        self.query(|db| Ok(db.execute(DECIDE, (serde_json::to_string(decision)?, id))? == 1))
    }

    /// Answers a task's waiting question. Returns whether it had one.
    #[cfg(feature = "server")]
    pub(crate) fn answer(&self, task: &str, answer: String) -> Result<bool, StoreError> {
        const WAITING: &str = "
            SELECT approval FROM approvals JOIN tasks ON key = task
            WHERE tasks.id = ? AND decision IS NULL ORDER BY approvals.rowid";
        let waiting: Vec<Approval> = self
            .query(|db| db.prepare_cached(WAITING)?.query_and_then([task], |row| columns::json(row, 0))?.collect())?;
        match waiting.iter().find(|call| call.question.is_some()) {
            Some(question) => self.decide(&question.id, &Decision::Answer(answer)),
            None => Ok(false),
        }
    }

    pub(crate) fn count_waiting_calls(&self) -> Result<u64, StoreError> {
        const COUNT: &str = "SELECT count(*) FROM approvals WHERE decision IS NULL";
        self.query(|db| Ok(db.query_row(COUNT, [], |row| row.get(0))?))
    }
}
