//! Lists and erases sessions.

use serde::Serialize;

use super::{Archive, MessageId, approvals};
use crate::agent::Status;
use crate::store::Result;
use crate::store::sqlite::db::{Db, tuple};
use crate::store::sqlite::{FileError, attachments, journal, queries};
use crate::usage::Usd;

/// A conversation that the store keeps.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Session {
    /// Its name.
    pub name: String,
    /// The messages that it has been sent.
    pub tasks: u64,
    /// When the last of them started, in milliseconds since the Unix epoch.
    pub last_at: u64,
    /// What they have cost.
    pub cost_usd: Usd,
    /// Whose its first task is.
    #[serde(skip)]
    pub(crate) owner: Option<String>,
}

impl Archive {
    /// The sessions of `owner`, or all, by name.
    pub fn sessions(&self, owner: Option<&str>) -> Result<Vec<Session>> {
        const SESSIONS: &str = "
            SELECT session, count(*), max(started_at),
                   coalesce(sum((SELECT sum(charge) FROM journal WHERE task = key)), 0),
                   (SELECT owner FROM tasks AS first WHERE first.session = tasks.session ORDER BY first.key LIMIT 1)
            FROM tasks WHERE session IS NOT NULL AND (?1 IS NULL OR owner = ?1) GROUP BY session";
        let session = |row: &rusqlite::Row<'_>| {
            let (name, tasks, last_at, cost_usd, owner) = row.try_into()?;
            Ok(Session { name, tasks, last_at, cost_usd, owner })
        };
        self.query(|db| db.all(SESSIONS, [owner], session))
    }

    /// Erases all that was said in a session, and returns how many tasks it had. What they cost
    /// stays in the totals, so that budgets hold, and their ids stay used.
    ///
    /// If one of its tasks is open, nothing is erased and the answer is `None`. A caller who knows
    /// that no run holds the store may override that with `even_open`.
    pub(crate) fn delete_session(&self, name: &str, even_open: bool) -> Result<Option<usize>> {
        self.query(|db| {
            let transaction = db.begin_writing()?;
            if !even_open && db.exists("SELECT 1 FROM tasks WHERE session = ? AND state = ?", (name, Status::Open))? {
                return Ok(None);
            }
            let tasks = erase(db, name)?;
            transaction.commit()?;
            // The log holds earlier versions of the pages. This waits for other readers, up to the busy timeout.
            db.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")?;
            Ok(Some(tasks))
        })
    }
}

/// Notes what the session's tasks have in doubt, so that it can still be written off.
fn keep_doubt(db: &Db, session: &str) -> Result<(), FileError> {
    for (key, id) in db.all::<(i64, String), Vec<_>>("SELECT key, id FROM tasks WHERE session = ?", [session], tuple)? {
        // Damage must not keep a session from being erased.
        let Ok(state) = journal::state(db, &id) else { continue };
        let doubt = state.spending().unsettled.usd;
        if doubt > Usd::ZERO {
            db.execute("INSERT INTO erased_doubt VALUES (?, ?)", (key, doubt.picos()))?;
        }
    }
    Ok(())
}

/// Returns how many tasks the session had.
fn erase(db: &Db, session: &str) -> Result<usize, FileError> {
    const OF_SESSION: &str = "task IN (SELECT key FROM tasks WHERE session = ?1)";
    const MARK_DELETED: &str = "
        UPDATE tasks SET id = 'deleted:' || key || ':' || hex(randomblob(8)), session = NULL, state = ?
        WHERE session = ?";
    keep_doubt(db, session)?;
    attachments::erase_of_session(db, session)?;
    let of_task = |row: &rusqlite::Row<'_>| Ok(MessageId { owner: row.get(0)?, session: None, id: row.get(1)? });
    let tasks: Vec<_> = db.all("SELECT owner, id FROM tasks WHERE session = ?", [session], of_task)?;
    for message in approvals::forget_answers(db, session)?.into_iter().chain(tasks) {
        message.keep_as_erased(db)?;
    }
    queries::raise_revision(db)?;
    let empty = db.packer()?.pack("[]")?;
    let empty_journals = format!("UPDATE journal SET marks = 0, checksum = ?2, records = ?3 WHERE {OF_SESSION}");
    db.execute(&empty_journals, (session, empty.checksum, empty.bytes))?;
    for table in ["results", "approvals", "batch_members"] {
        db.execute(&format!("DELETE FROM {table} WHERE {OF_SESSION}"), [session])?;
    }
    Ok(db.execute(MARK_DELETED, (Status::Deleted, session))?)
}
