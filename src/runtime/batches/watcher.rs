//! Follows one batch that is in the store: waits for its end, and gives each member its outcome.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use tokio::time::Instant;

use super::download::Download;
use super::search::Search;
use super::{Batches, Waiter, Watched, store_failed};
use crate::limit::StopReason;
use crate::model::batch::{BatchClient, BatchRejection, BatchState, HttpFailure, Outcome};
use crate::model::{Model, ModelError, ModelErrorKind};
use crate::retry::backoff;
use crate::store::batch_log::StoredBatch;

/// A new batch may take a moment to show, so its absence is believed only at this look.
pub(super) const LOOKS_BEFORE_ABSENT: u32 = 3;
/// Results that come short this often are not going to come whole.
const MOST_DOWNLOADS: u32 = 5;
/// Before a loss stops the run, so that the other batches that are lost with it are marked too.
const LOSS_PAUSE: Duration = Duration::from_secs(2);
/// After the deadline, the rest of the job waits for the cancelled batches.
const LONGEST_POLL_ONCE_CANCELLED: Duration = Duration::from_secs(5);

pub(super) enum BatchEnd {
    Collected,
    /// Each member has been given the provider's refusal.
    Rejected,
    /// The provider refused the batch for some of its members, and all are to be sent again.
    Refused {
        message: String,
        /// The indexes of the members that the refusal names, in ascending order.
        named: Vec<usize>,
    },
    QueueFull,
    NotCreated(String),
}

pub(super) struct Watcher {
    pub(super) batches: Arc<Batches>,
    pub(super) model: Model,
    pub(super) batch: StoredBatch,
    /// The members' ids in the order in which they were sent. Empty for a batch of an earlier run.
    sent: Vec<String>,
    /// What became of its creation, if that was not acknowledged.
    pub(super) creation_failure: String,
}

impl Watcher {
    pub(super) fn new(
        batches: &Arc<Batches>,
        model: Model,
        batch: StoredBatch,
        waiters: Vec<(String, Waiter)>,
    ) -> Self {
        let sent = waiters.iter().map(|(member, _)| member.clone()).collect();
        let watched = Watched { summary: batch.summary(), id: batch.id.clone(), waiters };
        batches.open.lock().insert(batch.intent.label.clone(), watched);
        Self { batches: Arc::clone(batches), model, batch, sent, creation_failure: String::new() }
    }

    pub(super) fn label(&self) -> &str {
        &self.batch.intent.label
    }

    pub(super) fn is_from_this_run(&self) -> bool {
        !self.sent.is_empty()
    }

    fn stop(&self, message: String) -> StopReason {
        StopReason::Provider { subject: self.model.name.to_string(), message }
    }

    pub(super) fn client(&self) -> Result<&BatchClient, StopReason> {
        self.model
            .batches
            .as_deref()
            .ok_or_else(|| self.stop("it has an open batch, and no way to reach it".to_owned()))
    }

    /// Whether each member has an outcome.
    pub(super) async fn members(&self) -> Result<HashMap<String, bool>, StopReason> {
        self.batches.log.members(self.label()).await.map_err(store_failed)
    }

    pub(super) async fn set_id(&mut self, id: String) -> Result<(), StopReason> {
        self.batches.log.set_id(self.label(), &id).await.map_err(store_failed)?;
        self.batches.open.lock().entry(self.label().to_owned()).and_modify(|watched| watched.id = Some(id.clone()));
        self.batch.id = Some(id);
        Ok(())
    }

    pub(super) async fn run(mut self) -> Result<BatchEnd, StopReason> {
        if let Some(id) = &self.batch.id {
            return self.follow(id).await;
        }
        match self.search().await? {
            Search::Found(id) => {
                self.set_id(id.clone()).await?;
                self.follow(&id).await
            }
            Search::NeverCreated => {
                self.close(Outcome::Unserved, &[]).await?;
                Ok(BatchEnd::NotCreated(self.creation_failure))
            }
            Search::Inconclusive(why) => {
                let what = format!("a batch whose creation was not acknowledged cannot be found, and {why}");
                self.handle_loss(&what, "Run again with the key that sent it").await
            }
        }
    }

    async fn follow(&self, id: &str) -> Result<BatchEnd, StopReason> {
        let client = self.client()?;
        let poll = self.model.provider.batches.poll;
        let mut is_cancelled = false;
        let mut is_first_look = true;
        let mut downloads = 0;
        while let Some(state) = self.retrying(|| client.state(id, &self.batch.intent)).await? {
            if std::mem::take(&mut is_first_look) {
                self.batches.log.set_lost(self.label(), false).await.map_err(store_failed)?;
            }
            let results = match state {
                BatchState::Open if self.batches.is_past_deadline() => {
                    // If it fails, it is tried again after the next look, which may show that the batch has ended.
                    is_cancelled = is_cancelled || client.cancel(id).await.is_ok();
                    tokio::time::sleep(poll.min(LONGEST_POLL_ONCE_CANCELLED)).await;
                    continue;
                }
                BatchState::Open => {
                    self.batches.before_deadline(tokio::time::sleep(poll)).await;
                    continue;
                }
                BatchState::QueueFull => return self.close(Outcome::Unserved, &[]).await.map(|()| BatchEnd::QueueFull),
                BatchState::Refused(refusal) => return self.handle_refusal(refusal).await,
                BatchState::Ended(results) => results,
            };
            downloads += 1;
            let rest = match self.download(&results).await? {
                Download::Gone => break,
                Download::Complete => Outcome::Unserved,
                Download::LacksUnserved if results.ended_early => Outcome::Unserved,
                _ if downloads < MOST_DOWNLOADS => {
                    // The state is read again too, since a provider may name its files late.
                    tokio::time::sleep(poll.max(backoff(downloads))).await;
                    continue;
                }
                // Those requests are in doubt, and go again.
                Download::Garbled => Outcome::Unserved,
                // As a failure it counts towards `max_retries`, so the request is not sent again for ever.
                Download::LacksUnserved => {
                    ModelError::new(ModelErrorKind::Failed, "its batch has no result for it").into()
                }
                Download::Short => {
                    let what = format!("the results of its batch `{id}` lack replies that may have been billed");
                    return self.handle_loss(&what, "Run the same command to download them again").await;
                }
            };
            return self.close(rest, &results.sources).await.map(|()| BatchEnd::Collected);
        }
        let what = format!("its batch `{id}` or the results cannot be found");
        self.handle_loss(&what, "Run again with the key of the account that sent it").await
    }

    /// A member gets the refusal only if that is about all members. Otherwise the good ones would fail with the bad.
    pub(super) async fn handle_refusal(&self, refusal: BatchRejection) -> Result<BatchEnd, StopReason> {
        let BatchRejection { error, mut by_member, is_about_file } = refusal;
        let is_about_account = error.kind == ModelErrorKind::Unusable && !error.is_ambiguous;
        if is_about_account || (self.batch.intent.requests == 1 && !is_about_file) {
            return self.close(error.into(), &[]).await.map(|()| BatchEnd::Rejected);
        }
        by_member.retain(|&index, _| index < self.sent.len());
        let end = if self.is_from_this_run() && by_member.len() == self.sent.len() {
            let outcomes = self.sent.iter().cloned().zip(by_member.into_values().map(Outcome::from)).collect();
            self.batches.log.set_outcomes(self.label(), outcomes).await.map_err(store_failed)?;
            BatchEnd::Rejected
        } else {
            BatchEnd::Refused { message: error.short_message(), named: by_member.into_keys().collect() }
        };
        self.close(Outcome::Unserved, &[]).await.map(|()| end)
    }

    /// Gives the members that have no outcome `rest`, and deletes the batch's files.
    pub(super) async fn close(&self, rest: Outcome, result_files: &[String]) -> Result<(), StopReason> {
        self.batches.log.close_batch(self.label(), rest).await.map_err(store_failed)?;
        if !self.is_from_this_run() {
            self.batches.release_surplus(self.label(), &self.model.name).await?;
        }
        // The files are deleted before the tasks continue, since the run ends with the last task.
        for file in self.batch.intent.file.iter().chain(result_files) {
            self.client()?.delete_file(file).await;
        }
        self.batches.open.lock().remove(self.label());
        Ok(())
    }

    /// Puts the money of the members without an outcome in doubt, lets the others continue, and stops the run.
    async fn handle_loss(&self, what: &str, remedy: &str) -> Result<BatchEnd, StopReason> {
        let members = self.members().await?;
        // Nothing is lost once every member has its outcome. The simulated model's batches end with its process.
        if members.values().all(|&has_outcome| has_outcome) || &*self.model.provider.name == "sim" {
            return self.close(Outcome::Unserved, &[]).await.map(|()| BatchEnd::Collected);
        }
        self.mark_lost(&members, what, remedy).await.map(|never| match never {})
    }

    async fn mark_lost(
        &self,
        members: &HashMap<String, bool>,
        what: &str,
        remedy: &str,
    ) -> Result<Infallible, StopReason> {
        self.batches.log.set_lost(self.label(), true).await.map_err(store_failed)?;
        if let Some(watched) = self.batches.open.lock().get_mut(self.label()) {
            watched.waiters.retain(|(member, _)| members.get(member) != Some(&true));
        }
        tokio::time::sleep(LOSS_PAUSE).await;
        self.batches.admission.await_no_more();
        Err(self.stop(format!(
            "{what}, so that money is in doubt. {remedy}, or add --write-off to send those requests again"
        )))
    }

    /// Repeats a call until it succeeds, for up to the outage timeout. `None` if what it asks for is not there.
    pub(super) async fn retrying<T, F>(&self, call: impl Fn() -> F) -> Result<Option<T>, StopReason>
    where
        F: Future<Output = Result<T, HttpFailure>>,
    {
        let since = Instant::now();
        let after = self.batches.outage_timeout;
        let mut failures = 0;
        loop {
            let HttpFailure { status, error, .. } = match call().await {
                Ok(answer) => return Ok(Some(answer)),
                Err(failure) => failure,
            };
            failures += 1;
            let is_absent = status == Some(StatusCode::NOT_FOUND);
            if failures >= LOOKS_BEFORE_ABSENT && is_absent {
                return Ok(None);
            }
            if failures >= LOOKS_BEFORE_ABSENT && error.kind == ModelErrorKind::Unusable {
                return Err(self.stop(error.short_message()));
            }
            if since.elapsed() > after {
                // A provider that is up, and whose answers are of no use, would otherwise hold the store for ever.
                if status.is_some_and(|status| status.is_success()) || error.kind == ModelErrorKind::Rejected {
                    let what = format!("the state of a batch cannot be read ({})", error.short_message());
                    match self.mark_lost(&self.members().await?, &what, "Run the same command to try again").await? {}
                }
                let model = self.model.name.to_string();
                return Err(StopReason::Outage { subject: model, after, message: error.short_message() });
            }
            tokio::time::sleep(backoff(failures).max(error.retry_after.unwrap_or_default().min(after))).await;
        }
    }
}
