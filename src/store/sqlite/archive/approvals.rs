//! The calls that wait for a person, and their decisions.

use super::{Archive, MessageId};
use crate::agent::{Approval, Decision};
use crate::store::Result;
use crate::store::sqlite::format::checksum;
use crate::store::sqlite::{Db, FileError, columns, queries};

/// A call that waits for a person, with its place in the list and the owner of its task.
pub(crate) struct WaitingCall {
    pub(crate) cursor: i64,
    pub(crate) owner: Option<String>,
    pub(crate) approval: Approval,
}

/// A session's message that answered a question, and so has no task of its own to show that its id is used.
pub(crate) struct NamedAnswer {
    /// The task that asked.
    pub(crate) task: String,
    /// Of the answer.
    checksum: u32,
}

impl NamedAnswer {
    pub(crate) fn says(&self, text: &str) -> bool {
        self.checksum == checksum(text)
    }
}

fn named_answer(db: &Db, session: &str, id: &str) -> Result<Option<NamedAnswer>, FileError> {
    const ANSWER: &str = "SELECT task, checksum FROM answers WHERE session = ? AND id = ?";
    db.first(ANSWER, [session, id], |row| Ok(NamedAnswer { task: row.get(0)?, checksum: row.get(1)? }))
}

/// Erases what is kept of the answers that a session was sent, and returns their ids.
pub(super) fn forget_answers(db: &Db, session: &str) -> Result<Vec<MessageId>, FileError> {
    const FORGET: &str =
        "DELETE FROM answers WHERE session = ? RETURNING (SELECT owner FROM tasks WHERE tasks.id = task), id";
    db.all(FORGET, [session], |row| {
        Ok(MessageId { owner: row.get(0)?, session: Some(session.into()), id: row.get(1)? })
    })
}

fn decide(db: &Db, id: &str, decision: &Decision) -> Result<bool, FileError> {
    const DECIDE: &str = "UPDATE approvals SET decision = ? WHERE id = ? AND decision IS NULL";
    Ok(db.execute(DECIDE, (serde_json::to_string(decision)?, id))? == 1)
}

impl Archive {
    /// The calls that wait for a person, oldest first: those of `owner`, or all.
    pub fn approvals(&self, owner: Option<&str>) -> Result<Vec<Approval>> {
        let waiting = self.waiting_calls(owner, 0, usize::MAX, |_| true)?;
        Ok(waiting.into_iter().map(|call| call.approval).collect())
    }

    /// Up to `limit` of those, from `after` a cursor on, that are wanted.
    pub(crate) fn waiting_calls(
        &self,
        owner: Option<&str>,
        after: i64,
        limit: usize,
        mut is_wanted: impl FnMut(&WaitingCall) -> bool,
    ) -> Result<Vec<WaitingCall>> {
        const WAITING: &str = "
            SELECT approvals.rowid, owner, approval FROM approvals JOIN tasks ON key = task
            WHERE decision IS NULL AND (?1 IS NULL OR owner = ?1) AND approvals.rowid > ?2 ORDER BY approvals.rowid";
        self.query(|db| {
            let mut select = db.prepare_cached(WAITING)?;
            let calls = select.query_and_then((owner, after), |row| {
                Ok(WaitingCall { cursor: row.get(0)?, owner: row.get(1)?, approval: columns::json(row, 2)? })
            })?;
            calls.filter(|call| call.as_ref().map_or(true, &mut is_wanted)).take(limit).collect()
        })
    }

    pub(crate) fn count_waiting_tasks(&self) -> Result<usize> {
        self.query(queries::count_waiting_tasks)
    }

    /// The call with this id, if it waits for a person.
    pub fn approval(&self, id: &str) -> Result<Option<Approval>> {
        self.approval_of(None, id)
    }

    /// The same, among the calls of `owner`, or all.
    pub(crate) fn approval_of(&self, owner: Option<&str>, id: &str) -> Result<Option<Approval>> {
        const WAITING: &str = "
            SELECT approval FROM approvals JOIN tasks ON key = task
            WHERE approvals.id = ?2 AND decision IS NULL AND (?1 IS NULL OR owner = ?1)";
        self.query(|db| db.first(WAITING, (owner, id), |row| columns::json(row, 0)))
    }

    /// Decides a waiting call, for a live run or the next one. Returns whether it was waiting.
    pub fn decide(&self, id: &str, decision: &Decision) -> Result<bool> {
        self.query(|db| decide(db, id, decision))
    }

    /// The oldest waiting question of a task.
    pub(crate) fn question(&self, task: &str) -> Result<Option<Approval>> {
        const WAITING: &str = "
            SELECT approval FROM approvals JOIN tasks ON key = task
            WHERE tasks.id = ? AND decision IS NULL ORDER BY approvals.rowid";
        let waiting: Vec<Approval> =
            self.query(|db| db.all(WAITING, [task], |row| columns::json::<Approval>(row, 0)))?;
        Ok(waiting.into_iter().find(|call| call.question.is_some()))
    }

    /// Answers a task's waiting question. Returns whether it had one.
    pub(crate) fn answer(&self, task: &str, answer: String) -> Result<bool> {
        match self.question(task)? {
            Some(question) => self.decide(&question.id, &Decision::Answer(answer)),
            None => Ok(false),
        }
    }

    /// The answer that `session` was sent under `id`, if any.
    pub(crate) fn named_answer(&self, session: &str, id: &str) -> Result<Option<NamedAnswer>> {
        self.query(|db| named_answer(db, session, id))
    }

    /// Answers `question` with the session's message `id`, unless that message has answered one already.
    /// Returns the answer that has this id, or `None` if there is none and the question no longer waits.
    pub(crate) fn answer_once(
        &self,
        session: &str,
        id: &str,
        question: &Approval,
        text: &str,
    ) -> Result<Option<NamedAnswer>> {
        self.query(|db| {
            db.atomically(|| {
                if named_answer(db, session, id)?.is_none()
                    && decide(db, &question.id, &Decision::Answer(text.to_owned()))?
                {
                    db.run("INSERT INTO answers VALUES (?, ?, ?, ?)", (session, id, &question.task, checksum(text)))?;
                }
                named_answer(db, session, id)
            })
        })
    }

    /// How many calls of `owner` wait, or of all.
    pub(crate) fn count_waiting_calls(&self, owner: Option<&str>) -> Result<u64> {
        const COUNT: &str = "
            SELECT count(*) FROM approvals
            WHERE decision IS NULL AND (?1 IS NULL OR (SELECT owner FROM tasks WHERE key = task) = ?1)";
        self.query(|db| db.value(COUNT, [owner]))
    }
}
