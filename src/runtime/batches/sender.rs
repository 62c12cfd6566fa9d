//! Gathers and sends one model's batches, one after another, as the provider's queue has room.

use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;

use super::suspects::{Requester, Suspects};
use super::watcher::{BatchEnd, Watcher};
use super::{Batches, Waiter, store_failed};
use crate::clock::unix_millis;
use crate::limit::StopReason;
use crate::model::batch::{BatchRejection, HttpFailure, Intent, Member, Outcome};
use crate::model::{Model, ModelErrorKind};
use crate::retry::backoff;
use crate::store::batch_log::StoredBatch;

/// A batch is held in memory until it is sent. With its last member it stays below every provider's limit.
const FULL_AT_BYTES: usize = 32 << 20;
/// In times the provider's `gather`, so that a trickle of requests does not hold the first for hours.
const LONGEST_GATHERING: u32 = 60;
/// Whatever fills a provider's queue has expired by then.
const LONGEST_FULL_QUEUE: Duration = Duration::from_secs(25 * 3600);
/// Refused batches with none served in between, beyond which the job is at fault and not some of its rows. That is
/// six rounds of halving.
const MOST_REFUSED: u32 = 64;

pub(super) struct Joining {
    pub(super) member: Member,
    pub(super) requester: Requester,
    pub(super) waiter: Waiter,
}

pub(super) struct Sender {
    batches: Arc<Batches>,
    model: Model,
    inbox: mpsc::Receiver<Joining>,
    queue: watch::Sender<ProviderQueue>,
}

/// What the ends of batches have shown of the provider's queue.
struct ProviderQueue {
    /// The most requests for the next batch.
    size: usize,
    open_batches: usize,
    /// Whether one of the open batches has to end first.
    is_full: bool,
    /// The batches in a row that were not taken while none was open, and when the first was not.
    not_taken: Option<(u32, Instant)>,
    resume_at: Instant,
    /// The batches that were refused for what they held, since one was last served.
    refused: u32,
    suspects: Suspects,
}

impl ProviderQueue {
    fn handle_end(&mut self, end: &BatchEnd, requesters: Vec<Requester>, most: usize) {
        self.open_batches -= 1;
        self.is_full = false;
        match end {
            BatchEnd::Collected => {
                self.not_taken = None;
                self.refused = 0;
                self.size = most.min(self.size + self.size.div_ceil(4));
            }
            BatchEnd::Rejected => self.not_taken = None,
            BatchEnd::Refused { named, .. } => {
                self.refused += 1;
                self.is_full = self.refused > MOST_REFUSED && self.open_batches > 0;
                self.suspects.add_refused(requesters, named);
            }
            BatchEnd::QueueFull if self.open_batches > 0 => self.is_full = true,
            BatchEnd::QueueFull | BatchEnd::NotCreated(_) => {
                if matches!(end, BatchEnd::QueueFull) {
                    self.size = self.size.min(requesters.len().div_ceil(2));
                }
                let (count, _) = self.not_taken.get_or_insert((0, Instant::now()));
                *count += 1;
                self.resume_at = self.resume_at.max(Instant::now() + backoff(*count));
            }
        }
    }
}

impl Sender {
    pub(super) fn new(batches: Arc<Batches>, model: Model, inbox: mpsc::Receiver<Joining>) -> Self {
        let size = model.provider.batches.size;
        let queue = ProviderQueue {
            size,
            open_batches: 0,
            is_full: false,
            not_taken: None,
            resume_at: Instant::now(),
            refused: 0,
            suspects: Suspects::default(),
        };
        Self { batches, model, inbox, queue: watch::Sender::new(queue) }
    }

    pub(super) async fn run(mut self) {
        let batches = Arc::clone(&self.batches);
        while let Ok(Some(first)) = batches.admission.unless_stopped(self.inbox.recv()).await {
            let gathered = batches.admission.unless_stopped(batches.before_deadline(self.gather(first))).await;
            // Members that are dropped here are unserved. After the deadline they go again on the standard tier.
            let Ok(Some(gathered)) = gathered else { continue };
            // A stop does not cut the sending off, so that the batch's id is kept.
            let _sending = batches.sending.read().await;
            let mut groups = Vec::new();
            self.queue.send_modify(|queue| groups = queue.suspects.separate(gathered, |joining| &joining.requester));
            for mut group in groups {
                // Members whose task was cancelled are left out.
                group.retain(|joining| !joining.waiter.is_closed());
                let is_wanted =
                    !group.is_empty() && !batches.is_past_deadline() && batches.admission.stop_reason().is_none();
                if is_wanted && let Err(reason) = self.send(group).await {
                    batches.admission.stop(reason);
                }
            }
        }
    }

    async fn gather(&mut self, first: Joining) -> Vec<Joining> {
        let _ = self.queue.subscribe().wait_for(|queue| !queue.is_full).await;
        let resume_at = self.queue.borrow().resume_at;
        tokio::time::sleep_until(resume_at).await;

        let mut bytes = first.member.body.len();
        let mut gathered = vec![first];
        let since = Instant::now();
        let longest = self.model.provider.batches.gather.saturating_mul(LONGEST_GATHERING);
        while gathered.len() < self.queue.borrow().size && bytes < FULL_AT_BYTES && since.elapsed() < longest {
            let Ok(Some(next)) = tokio::time::timeout(self.model.provider.batches.gather, self.inbox.recv()).await
            else {
                break;
            };
            bytes += next.member.body.len();
            gathered.push(next);
        }
        self.batches.admission.until_resumed().await;
        gathered
    }

    async fn send(&self, gathered: Vec<Joining>) -> Result<(), StopReason> {
        let Some(client) = &self.model.batches else { return Ok(()) };
        let parts = |Joining { member, requester, waiter }| ((String::clone(&member.id), waiter), member, requester);
        let (waiters, members, requesters): (Vec<_>, Vec<Member>, Vec<_>) = gathered.into_iter().map(parts).collect();
        let uploaded = client.upload(&members).await;
        // The stop may be over by now, and another run may have taken the members as unserved.
        if self.batches.admission.stop_reason().is_some() {
            return Ok(());
        }
        let intent = Intent {
            label: client.new_label(),
            requests: members.len(),
            sent_at: unix_millis(),
            file: uploaded.as_ref().ok().cloned().flatten(),
        };
        let batch = StoredBatch { model: Arc::clone(&self.model.name), intent: intent.clone(), id: None };
        let ids = members.iter().map(|member| member.id.clone()).collect();
        self.batches.log.add_batch(&batch, ids).await.map_err(store_failed)?;
        let mut watcher = Watcher::new(&self.batches, self.model.clone(), batch, waiters);
        self.queue.send_modify(|queue| queue.open_batches += 1);

        let failure = match uploaded {
            Err(failure) => Some(failure),
            Ok(_) => match client.create(&intent, &members).await {
                Ok(id) => {
                    watcher.set_id(id).await?;
                    None
                }
                Err(failure) if may_have_created(&failure) => {
                    watcher.creation_failure = failure.error.short_message();
                    None
                }
                Err(failure) => Some(failure),
            },
        };
        let on_end = self.on_end(requesters);
        match failure {
            Some(failure) => {
                if let Some(wait) = failure.error.retry_after {
                    self.queue.send_modify(|queue| queue.resume_at = Instant::now() + wait.min(LONGEST_FULL_QUEUE));
                }
                on_end(close_uncreated(&watcher, failure).await?)?;
            }
            None => self.batches.spawn(async move { on_end(watcher.run().await?) }),
        }
        Ok(())
    }

    /// Takes in a batch's end, and stops the runtime if no batch has been taken for too long.
    fn on_end(&self, requesters: Vec<Requester>) -> impl FnOnce(BatchEnd) -> Result<(), StopReason> + use<> {
        let queue = self.queue.clone();
        let model = self.model.name.to_string();
        let most = self.model.provider.batches.size;
        let outage_timeout = self.batches.outage_timeout;
        move |end| {
            queue.send_modify(|queue| queue.handle_end(&end, requesters, most));
            let queue = queue.borrow();
            let (after, message) = match end {
                BatchEnd::Refused { message, .. } if queue.refused > MOST_REFUSED && queue.open_batches == 0 => {
                    return Err(StopReason::Provider { subject: model, message });
                }
                BatchEnd::Collected | BatchEnd::Rejected | BatchEnd::Refused { .. } => return Ok(()),
                BatchEnd::QueueFull => (LONGEST_FULL_QUEUE, "its queue of batches is full".to_owned()),
                BatchEnd::NotCreated(why) => (outage_timeout, why),
            };
            match queue.not_taken {
                Some((_, since)) if since.elapsed() > after => {
                    Err(StopReason::Outage { subject: model, after, message })
                }
                _ => Ok(()),
            }
        }
    }
}

/// A conflict may mean that a gateway has repeated the call, and that the first one succeeded.
fn may_have_created(failure: &HttpFailure) -> bool {
    let is_unclear = |status: StatusCode| !status.is_client_error() || status == StatusCode::CONFLICT;
    failure.error.maybe_billed || failure.status.is_some_and(is_unclear)
}

/// Closes a batch that the provider certainly does not have.
async fn close_uncreated(watcher: &Watcher, failure: HttpFailure) -> Result<BatchEnd, StopReason> {
    let is_too_large = failure.status == Some(StatusCode::PAYLOAD_TOO_LARGE) && watcher.batch.intent.requests > 1;
    let end = match failure.error.kind {
        _ if is_too_large || failure.error.lacks_capacity => BatchEnd::QueueFull,
        ModelErrorKind::RateLimited => BatchEnd::QueueFull,
        ModelErrorKind::Rejected | ModelErrorKind::Unusable | ModelErrorKind::ContextOverflow => {
            return watcher.handle_refusal(BatchRejection::at_creation(failure.error)).await;
        }
        _ => BatchEnd::NotCreated(failure.error.short_message()),
    };
    watcher.close(Outcome::Unserved, &[]).await.map(|()| end)
}
