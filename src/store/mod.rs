//! The journal: an append-only list of [`Record`]s for each task.
//!
//! With a store, a runtime survives `kill -9`. A task that is submitted again under the same id
//! continues from its last step, and one that has ended gives its result again.

pub(crate) mod batch_log;
#[cfg(feature = "sqlite")]
mod budget_history;
#[cfg(feature = "sqlite")]
mod identity;
mod memory;
pub(crate) mod replies;
#[cfg(feature = "sqlite")]
pub(crate) mod sqlite;
mod state_filter;

use std::error::Error;

use async_trait::async_trait;

pub use self::batch_log::{BatchStore, OpenBatch};
#[cfg(feature = "sqlite")]
pub(crate) use self::budget_history::{BudgetHistory, StatedBudget};
#[cfg(feature = "sqlite")]
pub(crate) use self::identity::{Identity, Part};
pub use self::memory::MemoryStore;
#[cfg(feature = "sqlite")]
pub use self::sqlite::{Archive, Cache, CacheSize, Session, SqliteStore, TaskFilter, TaskSummary};
pub use self::state_filter::StateFilter;
use crate::agent::{Charge, Decision, Record, TaskResult};
use crate::usage::Usd;

/// Where journals are kept. Implement it to use a database of your own: records are serde types,
/// and [`MemoryStore`]'s source shows all that is needed.
#[async_trait]
pub trait Store: Send + Sync + 'static {
    /// Adds records to a task's journal, all or none, and returns once they would survive a crash.
    ///
    /// It must fail with [`StoreError::Conflict`] unless the journal holds exactly
    /// [`position`](Append::position) records. That keeps two runners from acting on one task.
    async fn append(&self, append: Append) -> Result<()>;

    /// A task's journal, which is empty if the task is not known.
    async fn load(&self, task: &str) -> Result<Vec<Record>>;

    /// What all tasks have spent: the sum of their events' [charges](crate::Event::charge).
    async fn spent(&self) -> Result<Usd>;

    /// The part of [`spent`](Self::spent) that is reservations whose bill no record gives. It only tells
    /// people what is known from what is not, and no cap depends on it.
    async fn in_doubt(&self) -> Result<Usd> {
        Ok(Usd::ZERO)
    }

    /// Some of the records that were appended last, of any tasks. Their replies show a new run how far it may lower
    /// output limits to fit a budget. Without them its first request needs the money for its whole limit.
    async fn latest_records(&self) -> Result<Vec<Record>> {
        Ok(Vec::new())
    }

    /// The journals of the tasks that came before `task` in its [session](crate::Start::session), oldest first.
    async fn history(&self, session: &str, task: &str) -> Result<Vec<Vec<Record>>>;

    /// Decisions made from outside the runtime that no journal has recorded yet, by approval id.
    async fn decisions(&self) -> Result<Vec<(String, Decision)>> {
        Ok(Vec::new())
    }

    /// Keeps the content of an attachment of `task` under its [digest](crate::Attachment::digest), and returns
    /// once it would survive a crash. A store that does not implement this stops a runtime that needs it.
    async fn keep_attachment(&self, _task: &str, _digest: &str, _content: &[u8]) -> Result<()> {
        Err(StoreError::Failed("the store does not implement `keep_attachment`".to_owned()))
    }

    /// The content that was kept under `digest`, for `task` or for an earlier task of its session.
    async fn attachment(&self, _task: &str, _digest: &str) -> Result<Option<Vec<u8>>> {
        Ok(None)
    }

    /// Where batches are kept. Without that, no agent can use the batch tier.
    fn batches(&self) -> Option<BatchStore> {
        None
    }
}

/// Records to add to one task's journal.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Append {
    /// The task's id.
    pub task: std::sync::Arc<str>,
    /// How many records the journal holds before these.
    pub position: usize,
    /// The records.
    pub records: Vec<Record>,
    /// The task's result, if these records end it. It follows from the journal, and is here for
    /// stores that keep an index.
    pub result: Option<Box<TaskResult>>,
}

impl Append {
    /// As a runtime would make it, for the tests of a store. Records can be read from their JSON.
    pub fn for_test(task: &str, position: usize, records: Vec<Record>) -> Self {
        Self { task: task.into(), position, records, result: None }
    }

    /// What the records add to the store's total, in picodollars. Negative when a reservation is settled.
    pub fn net_charge(&self) -> i64 {
        Charge::net(self.records.iter().map(|record| record.event.charge()))
    }
}

pub(crate) type Result<T, E = StoreError> = std::result::Result<T, E>;

/// A store that cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    /// Someone else has written to this task's journal. The task stops, and the runtime continues.
    #[error("task `{0}` is being run by someone else")]
    Conflict(String),
    /// Anything else, such as a full disk or damage. The runtime stops.
    #[error("{0}")]
    Failed(String),
}

impl StoreError {
    /// A failure of the database behind a store.
    pub fn failed(error: &(dyn Error + 'static)) -> Self {
        Self::Failed(crate::text::with_causes(error))
    }
}
