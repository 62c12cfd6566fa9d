//! Looks for a batch whose creation was not acknowledged.
//!
//! Its requests are sent again only if the account that it was sent to lists all its batches, and this one is not among
//! them. No clock decides that, since this machine's may be wrong.

use std::collections::HashSet;
use std::time::Duration;

use super::watcher::{LOOKS_BEFORE_ABSENT, Watcher};
use crate::limit::StopReason;
use crate::model::batch::{BatchState, Found};

const SHORTEST_PAUSE: Duration = Duration::from_secs(1);

pub(super) enum Search {
    Found(String),
    NeverCreated,
    /// It may exist. The text says why that is not known.
    Inconclusive(&'static str),
}

/// What a listed batch of the right size turns out to be.
enum Identity {
    This,
    Another,
    StillOpen,
    Unreadable,
}

impl Watcher {
    pub(super) async fn search(&self) -> Result<Search, StopReason> {
        let client = self.client()?;
        let is_same_account = self.is_from_this_run() || client.has_signed(&self.batch.intent);
        let mut doubt = (!is_same_account).then_some("it was sent with another key");
        let mut seen = HashSet::new();
        let mut candidates = Vec::new();
        for look in 1.. {
            // Batches that appear after these looks are other people's, and could keep coming for ever.
            if look <= LOOKS_BEFORE_ABSENT {
                match self.retrying(|| client.find(&self.batch.intent)).await? {
                    Some(Found::Certainly(id)) => return Ok(Search::Found(id)),
                    Some(Found::Perhaps { ids, is_whole_list }) => {
                        candidates.extend(ids.into_iter().filter(|id| seen.insert(id.clone())));
                        doubt = doubt.or((!is_whole_list).then_some("the list of batches is too long to search"));
                    }
                    None => return Ok(Search::Inconclusive("the provider does not list its batches")),
                }
            }
            // They may be other people's, so they are only read, and never cancelled.
            for id in std::mem::take(&mut candidates) {
                match self.identify(&id).await? {
                    Identity::This => return Ok(Search::Found(id)),
                    Identity::Another => {}
                    Identity::StillOpen => candidates.push(id),
                    Identity::Unreadable => doubt = Some("a batch of its size has results that cannot be read"),
                }
            }
            if look >= LOOKS_BEFORE_ABSENT && candidates.is_empty() {
                break;
            }
            tokio::time::sleep(self.model.provider.batches.poll.max(SHORTEST_PAUSE)).await;
        }
        Ok(doubt.map_or(Search::NeverCreated, Search::Inconclusive))
    }

    /// By the ids in its results.
    async fn identify(&self, id: &str) -> Result<Identity, StopReason> {
        if self.batches.open.lock().values().any(|watched| watched.id.as_deref() == Some(id)) {
            return Ok(Identity::Another);
        }
        let client = self.client()?;
        if let Some(BatchState::Open) = self.retrying(|| client.state(id, &self.batch.intent)).await? {
            return Ok(Identity::StillOpen);
        }
        let members = self.members().await?;
        if members.is_empty() {
            return Ok(Identity::Another);
        }
        // The store forgets a member whose task was cancelled, so this many unknown ids do not rule the batch out.
        let forgotten = self.batch.intent.requests.saturating_sub(members.len());
        let read = || async {
            let mut lines = client.download(id).await?;
            for _ in 0..=forgotten {
                match lines.next().await? {
                    Some((member, _)) if members.contains_key(&member) => return Ok(Identity::This),
                    Some(_) => {}
                    None => return Ok(Identity::Unreadable),
                }
            }
            Ok(Identity::Another)
        };
        Ok(self.retrying(read).await?.unwrap_or(Identity::Unreadable))
    }
}
