//! Questions about a store, and the few changes that are made from outside a run.

use std::path::{Path, PathBuf};

#[cfg(feature = "job")]
use rusqlite::OptionalExtension;
use rusqlite::{Connection, named_params};
use serde::Serialize;

use super::format::{self, Fault};
use crate::agent::{Approval, Decision, Record, TaskResult};
use crate::store::StoreError;
use crate::usage::Usd;

/// A view of a store's file, which a run may be writing at the same time. Its methods block, and
/// each fails if the file cannot be read or is damaged.
#[derive(Debug)]
pub struct Archive {
    connection: Connection,
    path: PathBuf,
}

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
        Self { state: Some(crate::agent::TaskState::Open.to_string()), ..Self::default() }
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
}

#[allow(clippy::missing_errors_doc, reason = "they all fail in the same way, which the type's docs give")]
impl Archive {
    /// Opens a store that exists.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, StoreError> {
        let path = path.as_ref().to_owned();
        Ok(Self { connection: format::open(&path, false).map_err(|fault| fault.about(&path))?, path })
    }

    pub(crate) fn read<T>(&self, query: impl FnOnce(&Connection) -> Result<T, Fault>) -> Result<T, StoreError> {
        query(&self.connection).map_err(|fault| fault.about(&self.path))
    }

    /// A task's journal, which is empty if the task is not known.
    pub fn records(&self, task: &str) -> Result<Vec<Record>, StoreError> {
        self.read(|db| format::load(db, task))
    }

    /// The tasks that pass `filter`.
    pub fn tasks(&self, filter: &TaskFilter) -> Result<Vec<TaskSummary>, StoreError> {
        const WAITING: &str = "EXISTS (SELECT 1 FROM approvals WHERE approvals.task = key AND decision IS NULL)";
        // Spelled out only when they apply, since SQLite uses no index for `?1 IS NULL OR ...`.
        let equal = |column: &str, value: &Option<String>| match value {
            Some(_) => format!("{column} = :{column}"),
            None => format!(":{column} IS NULL"),
        };
        let (id, session, owner) =
            (equal("id", &filter.id), equal("session", &filter.session), equal("owner", &filter.owner));
        let sql = format!(
            "SELECT key, id, agent, session, owner, started_at, {WAITING}, checksum, line FROM tasks LEFT JOIN results ON results.task = key
             WHERE key > :after AND {id} AND {session} AND {owner} AND state != 'deleted'
               AND CASE coalesce(:state, '') WHEN '' THEN 1 WHEN 'failed' THEN state NOT IN ('open', 'completed')
                   WHEN 'waiting' THEN state = 'open' AND {WAITING} ELSE state = :state END
               AND (:text IS NULL OR id LIKE :text ESCAPE '\\' OR line LIKE :text ESCAPE '\\')
             ORDER BY key LIMIT :limit"
        );
        let text = filter
            .text
            .as_ref()
            .map(|text| format!("%{}%", text.replace('\\', r"\\").replace('%', r"\%").replace('_', r"\_")));
        let values = named_params! {
            ":after": filter.after, ":id": filter.id, ":session": filter.session, ":owner": filter.owner,
            ":state": filter.state, ":text": text, ":limit": filter.limit.map_or(-1, i64::from),
        };
        self.read(|db| {
            let mut tasks = db.prepare_cached(&sql)?;
            let tasks = tasks.query_and_then(values, |row| {
                let has_ended = row.get::<_, Option<u32>>(7)?.is_some();
                Ok(TaskSummary {
                    cursor: row.get(0)?,
                    id: row.get(1)?,
                    agent: row.get(2)?,
                    session: row.get(3)?,
                    owner: row.get(4)?,
                    started_at: row.get(5)?,
                    waiting: row.get(6)?,
                    result: if has_ended { Some(serde_json::from_str(format::verified(row, 8)?)?) } else { None },
                })
            });
            tasks?.collect()
        })
    }

    /// The calls that wait for a person, oldest first: those of `owner`, or all.
    pub fn approvals(&self, owner: Option<&str>) -> Result<Vec<Approval>, StoreError> {
        self.read(|db| {
            let mut waiting = db.prepare_cached(
                "SELECT approval FROM approvals JOIN tasks ON key = task WHERE decision IS NULL AND (?1 IS NULL OR owner = ?1) ORDER BY approvals.rowid",
            )?;
            waiting.query_and_then([owner], |row| format::json(row, 0))?.collect()
        })
    }

    /// The call with this id, if it waits for a person.
    pub fn approval(&self, id: &str) -> Result<Option<Approval>, StoreError> {
        self.read(|db| {
            let mut waiting = db.prepare_cached("SELECT approval FROM approvals WHERE id = ? AND decision IS NULL")?;
            waiting.query_and_then([id], |row| format::json(row, 0))?.next().transpose()
        })
    }

    /// Decides a waiting call, for a live run or the next one. Returns whether it was waiting.
    pub fn decide(&self, id: &str, decision: &Decision) -> Result<bool, StoreError> {
        const DECIDE: &str = "UPDATE approvals SET decision = ? WHERE id = ? AND decision IS NULL";
        self.read(|db| Ok(db.execute(DECIDE, (serde_json::to_string(decision)?, id))? == 1))
    }

    /// The sessions of `owner`, or all, by name.
    pub fn sessions(&self, owner: Option<&str>) -> Result<Vec<Session>, StoreError> {
        self.read(|db| {
            let mut sessions = db.prepare_cached(
                "SELECT session, count(*), max(started_at), coalesce(sum((SELECT sum(charge) FROM journal WHERE task = key)), 0)
                 FROM tasks WHERE session IS NOT NULL AND (?1 IS NULL OR owner = ?1) GROUP BY session",
            )?;
            let sessions = sessions.query_and_then([owner], |row| {
                Ok(Session { name: row.get(0)?, tasks: row.get(1)?, last_at: row.get(2)?, cost_usd: Usd::from_picos(row.get(3)?) })
            });
            sessions?.collect()
        })
    }

    /// Erases all that was said in a session, and returns how many tasks it had. What they cost
    /// stays in the totals, so that budgets hold. If one of its tasks is open, nothing is erased and
    /// the answer is `None`, unless `even_open` says that no run holds the store.
    #[cfg(feature = "server")]
    pub(crate) fn delete_session(&self, name: &str, even_open: bool) -> Result<Option<usize>, StoreError> {
        const OF_SESSION: &str = "task IN (SELECT key FROM tasks WHERE session = ?1)";
        self.read(|db| {
            db.pragma_update(None, "secure_delete", true)?;
            let transaction = rusqlite::Transaction::new_unchecked(db, rusqlite::TransactionBehavior::Immediate)?;
            if !even_open && transaction.prepare("SELECT 1 FROM tasks WHERE session = ? AND state = 'open'")?.exists([name])? {
                return Ok(None);
            }
            transaction.execute(&format!("UPDATE journal SET records = '[]', checksum = ?2 WHERE {OF_SESSION}"), (name, format::checksum("[]")))?;
            transaction.execute(&format!("DELETE FROM results WHERE {OF_SESSION}"), [name])?;
            transaction.execute(&format!("DELETE FROM approvals WHERE {OF_SESSION}"), [name])?;
            // The ids are freed, so that one of them may be used again.
            let tasks = transaction.execute(
                "UPDATE tasks SET id = 'deleted:' || key || ':' || hex(randomblob(8)), session = NULL, state = 'deleted' WHERE session = ?",
                [name],
            )?;
            transaction.commit()?;
            Ok(Some(tasks))
        })
    }

    /// What `owner` has spent on tasks that started at or after `since`, in milliseconds since the Unix epoch.
    #[cfg(feature = "server")]
    pub(crate) fn spent_by(&self, owner: &str, since: u64) -> Result<Usd, StoreError> {
        const SPENT: &str =
            "SELECT coalesce(sum(charge), 0) FROM tasks JOIN journal ON task = key WHERE owner = ? AND started_at >= ?";
        self.read(|db| Ok(Usd::from_picos(db.query_row(SPENT, (owner, since), |row| row.get(0))?)))
    }
}

/// What a batch needs in order to continue.
#[cfg(feature = "job")]
impl Archive {
    /// A value that a run keeps beside the journals. One that this version cannot read is absent.
    pub(crate) fn note<T: serde::de::DeserializeOwned>(&self, name: &str) -> Result<Option<T>, StoreError> {
        self.read(|db| {
            let value: Option<String> =
                db.query_row("SELECT value FROM notes WHERE name = ?", [name], |row| row.get(0)).optional()?;
            Ok(value.and_then(|value| serde_json::from_str(&value).ok()))
        })
    }

    pub(crate) fn is_empty(&self) -> Result<bool, StoreError> {
        self.read(|db| Ok(db.query_row("SELECT NOT EXISTS (SELECT 1 FROM tasks)", [], |row| row.get(0))?))
    }

    /// Reads from one snapshot until the guard is dropped, which spares each lookup its locking.
    pub(crate) fn snapshot(&self) -> Result<rusqlite::Transaction<'_>, StoreError> {
        self.connection.unchecked_transaction().map_err(|error| Fault::from(error).about(&self.path))
    }

    /// A task's state, and the fingerprint of its input.
    pub(crate) fn standing(&self, task: &str) -> Result<Option<(String, i64)>, StoreError> {
        const STANDING: &str = "SELECT state, fingerprint FROM tasks WHERE id = ?";
        self.read(|db| Ok(db.prepare_cached(STANDING)?.query_row([task], |row| row.try_into()).optional()?))
    }

    pub(crate) fn accept_change(&self, task: &str, fingerprint: i64) -> Result<(), StoreError> {
        self.read(|db| {
            Ok(db
                .prepare_cached("UPDATE tasks SET fingerprint = ? WHERE id = ?")?
                .execute((fingerprint, task))
                .map(drop)?)
        })
    }

    pub(crate) fn result_line(&self, task: &str) -> Result<Option<String>, StoreError> {
        self.read(|db| {
            let mut line = db.prepare_cached(
                "SELECT checksum, line FROM results WHERE task = (SELECT key FROM tasks WHERE id = ?)",
            )?;
            line.query_and_then([task], |row| format::verified(row, 1).map(str::to_owned))?.next().transpose()
        })
    }

    pub(crate) fn count_ended(&self) -> Result<u64, StoreError> {
        self.read(|db| {
            Ok(db
                .query_row("SELECT count(*) FROM tasks WHERE state NOT IN ('open', 'deleted')", [], |row| row.get(0))?)
        })
    }
}
