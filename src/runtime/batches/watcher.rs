//! Follows one batch that is in the store: finds it if need be, waits for its end, and keeps its outcomes.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use tokio::time::Instant;

use super::ticket::Waiter;
use super::{Batches, Watched, store_failed};
use crate::limit::StopReason;
use crate::model::batch::{BatchClient, BatchState, Found, HttpFailure, Outcome};
use crate::model::{Model, ModelErrorKind};
use crate::retry::backoff;
use crate::store::batch_log::StoredBatch;

/// A new batch may take a moment to show, so its absence is believed only at this look.
const LOOKS_BEFORE_ABSENT: u32 = 3;
/// Before a loss stops the run, so that the other batches that are lost with it are marked too.
const LOSS_PAUSE: Duration = Duration::from_secs(2);
const SHORTEST_SEARCH_PAUSE: Duration = Duration::from_secs(1);
/// After the deadline, the rest of the job waits for the cancelled batches.
const LONGEST_POLL_ONCE_CANCELLED: Duration = Duration::from_secs(5);
/// The replies that are held before they are stored.
const BYTES_PER_COMMIT: usize = 2 << 20;
/// What a member's outcome counts for besides its reply.
const BYTES_PER_OUTCOME: usize = 1000;

pub(super) enum BatchEnd {
    Collected,
    QueueFull,
    NotCreated(String),
}

pub(super) struct Watcher {
    batches: Arc<Batches>,
    model: Model,
    batch: StoredBatch,
    /// What became of its creation, if that was not acknowledged.
    pub(super) creation_failure: String,
}

impl Watcher {
    pub(super) fn new(batches: &Arc<Batches>, model: Model, batch: StoredBatch, waiters: Vec<Waiter>) -> Self {
        let watched = Watched { summary: batch.summary(), id: batch.id.clone(), waiters };
        batches.open.lock().insert(batch.intent.label.clone(), watched);
        Self { batches: Arc::clone(batches), model, batch, creation_failure: String::new() }
    }

    fn label(&self) -> &str {
        &self.batch.intent.label
    }

    fn stop(&self, message: String) -> StopReason {
        StopReason::Provider { model: self.model.name.to_string(), message }
    }

    fn client(&self) -> Result<&BatchClient, StopReason> {
        self.model
            .batches
            .as_deref()
            .ok_or_else(|| self.stop("it has an open batch, and no way to reach it".to_owned()))
    }

    pub(super) async fn set_id(&mut self, id: String) -> Result<(), StopReason> {
        self.batches.log.set_id(self.label(), &id).await.map_err(store_failed)?;
        self.batches.open.lock().entry(self.label().to_owned()).and_modify(|watched| watched.id = Some(id.clone()));
        self.batch.id = Some(id);
        Ok(())
    }

    pub(super) async fn run(mut self) -> Result<BatchEnd, StopReason> {
        if self.batch.id.is_none()
            && let Some(id) = self.find().await?
        {
            self.set_id(id).await?;
        }
        let Some(id) = &self.batch.id else {
            self.close(Outcome::Unserved, &[]).await?;
            return Ok(BatchEnd::NotCreated(self.creation_failure));
        };
        let client = self.client()?;
        let mut is_cancelled = false;
        let mut is_first_look = true;
        loop {
            let Some(state) = self.retrying(|| client.state(id)).await? else { return self.handle_loss(id).await };
            if std::mem::take(&mut is_first_look) {
                self.batches.log.set_lost(self.label(), false).await.map_err(store_failed)?;
            }
            match state {
                BatchState::Open => {}
                BatchState::Ended(sources) => return self.collect(id, &sources).await,
                BatchState::QueueFull => return self.close(Outcome::Unserved, &[]).await.map(|()| BatchEnd::QueueFull),
                BatchState::Refused(error) => return self.close(error.into(), &[]).await.map(|()| BatchEnd::Collected),
            }
            let poll = self.model.provider.batches.poll;
            if self.batches.is_past_deadline() {
                // If it fails, it is tried again after the next look, which may show that the batch has ended.
                is_cancelled = is_cancelled || client.cancel(id).await.is_ok();
                tokio::time::sleep(poll.min(LONGEST_POLL_ONCE_CANCELLED)).await;
            } else {
                self.batches.before_deadline(tokio::time::sleep(poll)).await;
            }
        }
    }

    /// The id of a batch whose creation was not acknowledged, or `None` if it was never made.
    async fn find(&self) -> Result<Option<String>, StopReason> {
        let client = self.client()?;
        let mut others = HashSet::new();
        let mut empty_looks = 0;
        while empty_looks < LOOKS_BEFORE_ABSENT {
            let found = self.retrying(|| client.find(&self.batch.intent)).await?;
            let mut candidates = match found.ok_or_else(|| self.stop("its batches cannot be listed".to_owned()))? {
                Found::Certainly(id) => return Ok(Some(id)),
                Found::Perhaps(ids) => ids,
            };
            others.extend(self.batches.open.lock().values().filter_map(|watched| watched.id.clone()));
            candidates.retain(|id| !others.contains(id));
            empty_looks += u32::from(candidates.is_empty());
            // They may be other people's, so they are only read, and never cancelled.
            for id in candidates {
                match self.is_this_batch(&id).await? {
                    Some(true) => return Ok(Some(id)),
                    Some(false) => drop(others.insert(id)),
                    None => {}
                }
            }
            tokio::time::sleep(self.model.provider.batches.poll.max(SHORTEST_SEARCH_PAUSE)).await;
        }
        Ok(None)
    }

    /// By the ids of its members. `None` until it has ended.
    async fn is_this_batch(&self, id: &str) -> Result<Option<bool>, StopReason> {
        let client = self.client()?;
        if let Some(BatchState::Open) = self.retrying(|| client.state(id)).await? {
            return Ok(None);
        }
        let member_ids = || async {
            let mut lines = client.download(id).await?;
            let mut ids = Vec::new();
            while let Some((member, _)) = lines.next().await?.filter(|_| ids.len() < self.batch.intent.requests) {
                ids.push(member);
            }
            Ok(ids)
        };
        // The first need not tell, since a member whose task was cancelled is forgotten.
        for member in self.retrying(member_ids).await?.unwrap_or_default() {
            if let Some(label) = self.batches.log.member(&member).await.map_err(store_failed)?.batch {
                return Ok(Some(label == self.label()));
            }
        }
        Ok(Some(false))
    }

    async fn collect(&self, id: &str, sources: &[String]) -> Result<BatchEnd, StopReason> {
        for source in sources {
            let Some(stored) = self.retrying(|| self.download(source)).await? else {
                return self.handle_loss(id).await;
            };
            stored?;
        }
        self.close(Outcome::Unserved, sources).await?;
        Ok(BatchEnd::Collected)
    }

    /// The outer error is the provider's, and is worth another try.
    async fn download(&self, source: &str) -> Result<Result<(), StopReason>, HttpFailure> {
        let Some(client) = &self.model.batches else { return Ok(Ok(())) };
        let mut lines = client.download(source).await?;
        loop {
            let mut outcomes = Vec::new();
            let mut bytes = 0;
            while bytes < BYTES_PER_COMMIT
                && let Some((member, outcome)) = lines.next().await?
            {
                bytes += BYTES_PER_OUTCOME + if let Outcome::Reply(body) = &outcome { body.len() } else { 0 };
                outcomes.push((member, outcome));
            }
            if outcomes.is_empty() {
                return Ok(Ok(()));
            }
            if let Err(error) = self.batches.log.set_outcomes(self.label(), outcomes).await {
                return Ok(Err(store_failed(error)));
            }
        }
    }

    /// Gives the members that have no outcome `rest`, and deletes the batch's files.
    pub(super) async fn close(&self, rest: Outcome, result_files: &[String]) -> Result<(), StopReason> {
        self.batches.log.close_batch(self.label(), rest).await.map_err(store_failed)?;
        // Before its tasks go on, since the run ends with the last of them.
        for file in self.batch.intent.file.iter().chain(result_files) {
            self.client()?.delete_file(file).await;
        }
        self.batches.open.lock().remove(self.label());
        Ok(())
    }

    async fn handle_loss(&self, id: &str) -> Result<BatchEnd, StopReason> {
        // The simulated model's batches go with its process, and cost nothing.
        if &*self.model.provider.name == "sim" {
            return self.close(Outcome::Unserved, &[]).await.map(|()| BatchEnd::Collected);
        }
        self.batches.log.set_lost(self.label(), true).await.map_err(store_failed)?;
        tokio::time::sleep(LOSS_PAUSE).await;
        self.batches.admission.await_no_more();
        Err(self.stop(format!(
            "its batch `{id}` or the results cannot be found, so that money is in doubt. Go on with the key of the \
             account that sent it, or add --write-off to send its requests again"
        )))
    }

    /// Repeats a call until it succeeds, for up to the outage timeout. `None` if what it asks for is not there.
    async fn retrying<T, F>(&self, call: impl Fn() -> F) -> Result<Option<T>, StopReason>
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
                let model = self.model.name.to_string();
                return Err(StopReason::Outage { model, after, message: error.short_message() });
            }
            tokio::time::sleep(backoff(failures).max(error.retry_after.unwrap_or_default().min(after))).await;
        }
    }
}
