//! Replies that are kept to be used again, and what they are found by.

use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::Result;
use crate::transcript::Reply;
use crate::usage::Usd;

/// The first half of a SHA-256 digest. Rows are untrusted text, so a weaker hash could be made to collide.
pub(crate) type RequestKey = [u8; 16];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct KeptReply {
    /// As `provider/id`.
    pub(crate) model: Arc<str>,
    /// As in [`Event::Replied`](crate::Event::Replied).
    pub(crate) setup: u64,
    pub(crate) reply: Arc<Reply>,
    /// `None` if the bill is not known.
    pub(crate) cost_usd: Option<Usd>,
    /// That of the attempt which asked, as in its [`Start`](crate::Start).
    pub(crate) renewal: u64,
}

/// Where a runtime keeps replies for other runs.
#[async_trait]
pub(crate) trait ReplyStore: Send + Sync + 'static {
    async fn get(&self, key: RequestKey) -> Result<Option<KeptReply>>;

    /// Replaces any reply with this key, and returns once it would survive `kill -9`.
    async fn put(&self, key: RequestKey, reply: &KeptReply) -> Result<()>;
}
