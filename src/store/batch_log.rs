//! What is kept of the providers' batches, beside the journals.
//!
//! A member is entered by its [`Batched`](crate::Event::Batched) record and removed by its
//! [`Collected`](crate::Event::Collected) one. In between it gets a batch, and then an outcome.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::Result;
use crate::model::batch::{Intent, Outcome};
use crate::usage::Usd;

/// A provider's batch that has been sent, and whose results have not been collected.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct OpenBatch {
    /// The model, as `provider/id`.
    pub model: Arc<str>,
    /// How many requests it holds.
    pub requests: usize,
    /// Milliseconds since the Unix epoch.
    pub sent_at: u64,
}

#[derive(Clone, Debug)]
pub(crate) struct StoredBatch {
    pub(crate) model: Arc<str>,
    pub(crate) intent: Intent,
    /// `None` until the provider is known to have it.
    pub(crate) id: Option<String>,
}

impl StoredBatch {
    pub(crate) fn summary(&self) -> OpenBatch {
        OpenBatch { model: Arc::clone(&self.model), requests: self.intent.requests, sent_at: self.intent.sent_at }
    }
}

#[derive(Debug, Default)]
pub(crate) struct StoredMember {
    /// The label of its batch.
    pub(crate) batch: Option<String>,
    pub(crate) outcome: Option<Outcome>,
    /// `None` if the store has no such member.
    pub(crate) reserved: Option<Usd>,
}

/// What an outcome of the named model costs, if that is known.
pub(crate) type CostOfOutcome = Arc<dyn Fn(&str, &Outcome) -> Option<Usd> + Send + Sync>;

#[async_trait]
pub(crate) trait BatchLog: Send + Sync {
    async fn open_batches(&self) -> Result<Vec<StoredBatch>>;

    /// The worst case of all members. Those of lost batches count too, since each run looks for those again.
    async fn reserved(&self) -> Result<Usd>;

    /// Before it is sent.
    async fn add_batch(&self, batch: &StoredBatch, members: Vec<String>) -> Result<()>;

    async fn set_id(&self, label: &str, id: &str) -> Result<()>;

    /// Whether the provider denies having it, which puts its money in doubt.
    async fn set_lost(&self, label: &str, is_lost: bool) -> Result<()>;

    /// Those that are not members of this batch are ignored.
    async fn set_outcomes(&self, label: &str, outcomes: Vec<(String, Outcome)>) -> Result<()>;

    /// Forgets a batch. Its members that have no outcome get `rest`.
    async fn close_batch(&self, label: &str, rest: Outcome) -> Result<()>;

    /// The members of a batch, and whether each has an outcome.
    async fn members(&self, label: &str) -> Result<HashMap<String, bool>>;

    /// By how much the reservation of each member of a batch exceeds the cost of its outcome.
    async fn surpluses(&self, label: &str, model: &Arc<str>, cost_of: &CostOfOutcome) -> Result<Vec<(String, Usd)>>;

    /// Writes off those surpluses, for all members that have an outcome, and bills the replies that no task waits for.
    /// No journal may be in use.
    async fn lower_unclaimed(&self, cost_of: &CostOfOutcome) -> Result<()>;

    async fn member(&self, id: &str) -> Result<StoredMember>;
}

/// The place where a store keeps batches. Only the embedded store has one, which a store that wraps it passes on.
#[derive(Clone)]
pub struct BatchStore(pub(crate) Arc<dyn BatchLog>);

crate::text::debug_only!(BatchStore);
