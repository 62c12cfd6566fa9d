//! Downloads the results of a batch that has ended, and tells whether all of them have come.
//!
//! A member without a line may have been served and billed. It counts as free only if the lines that did come hold
//! every reply that the provider has counted.

use std::collections::HashSet;

use super::{Watcher, store_failed};
use crate::limit::StopReason;
use crate::model::batch::{BatchClient, BatchResults, HttpFailure, Outcome};

/// The replies that are held before they are stored.
const BYTES_PER_COMMIT: usize = 2 << 20;
/// What a member's outcome counts for besides its reply.
const BYTES_PER_OUTCOME: usize = 1000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Download {
    Complete,
    /// Every member has a line, but the provider has counted more replies than can be read.
    Garbled,
    /// Some members have no line, and the provider's counts show that they were not served.
    LacksUnserved,
    /// Some members have no line, and may have been billed.
    Short,
    /// The provider denies having the results.
    Gone,
}

impl Watcher {
    pub(super) async fn download(&self, results: &BatchResults) -> Result<Download, StopReason> {
        let client = self.client()?;
        let mut replies = 0;
        for source in &results.sources {
            let Some(stored) = self.retrying(|| self.download_file(client, source)).await? else {
                return Ok(Download::Gone);
            };
            replies += stored?;
        }
        Ok(if self.members().await?.values().all(|&has_outcome| has_outcome) {
            if results.served.is_some_and(|served| replies < served) { Download::Garbled } else { Download::Complete }
        } else if results.served.is_some_and(|served| replies >= served) {
            Download::LacksUnserved
        } else {
            Download::Short
        })
    }

    /// Gives the number of replies in the file. The outer error is the provider's, and is worth another try.
    async fn download_file(
        &self,
        client: &BatchClient,
        source: &str,
    ) -> Result<Result<usize, StopReason>, HttpFailure> {
        let mut lines = client.download(source).await?;
        let mut replied = HashSet::new();
        loop {
            let mut outcomes = Vec::new();
            let mut bytes = 0;
            while bytes < BYTES_PER_COMMIT
                && let Some((member, outcome)) = lines.next().await?
            {
                if let Outcome::Reply(body) = &outcome {
                    bytes += body.len();
                    replied.insert(member.clone());
                }
                bytes += BYTES_PER_OUTCOME;
                outcomes.push((member, outcome));
            }
            if outcomes.is_empty() {
                return Ok(self.count_own(&replied).await);
            }
            if let Err(error) = self.batches.log.set_outcomes(self.label(), outcomes).await {
                return Ok(Err(store_failed(error)));
            }
        }
    }

    /// How many of these ids belong to this batch. An unknown one may be a member that the store has forgotten.
    async fn count_own(&self, ids: &HashSet<String>) -> Result<usize, StopReason> {
        let members = self.members().await?;
        let known = ids.iter().filter(|&id| members.contains_key(id)).count();
        let forgotten = self.batch.intent.requests.saturating_sub(members.len());
        Ok(known + forgotten.min(ids.len() - known))
    }
}
