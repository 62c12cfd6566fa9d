//! One permit for each live task. Mailboxes are unbounded, so a permit comes before every send.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Enough that a fresh task is found even if the next rows are bad ones too.
const MAX_LOANS: usize = 3;

pub(super) struct Permits {
    concurrency: usize,
    free: Arc<Semaphore>,
    loans: Arc<Semaphore>,
}

/// Room for one task beyond the concurrency, until it is dropped and that task has ended.
pub(super) struct Loan(Option<(Arc<Semaphore>, OwnedSemaphorePermit)>);

impl Permits {
    pub(super) fn new(concurrency: usize) -> Self {
        let concurrency = concurrency.min(Semaphore::MAX_PERMITS - MAX_LOANS);
        Self { concurrency, free: Arc::new(Semaphore::new(concurrency)), loans: Arc::new(Semaphore::new(MAX_LOANS)) }
    }

    pub(super) async fn acquire(&self) -> OwnedSemaphorePermit {
        Arc::clone(&self.free).acquire_owned().await.expect("the semaphore is never closed")
    }

    /// If every live task keeps failing, only a fresh one can show whether they or the model are at fault.
    pub(super) fn lend(&self) -> Option<Loan> {
        let loan = Arc::clone(&self.loans).try_acquire_owned().ok().filter(|_| self.free.available_permits() == 0)?;
        self.free.add_permits(1);
        Some(Loan(Some((Arc::clone(&self.free), loan))))
    }

    pub(super) fn taken(&self) -> usize {
        (self.concurrency + MAX_LOANS).saturating_sub(self.loans.available_permits() + self.free.available_permits())
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        if let (Some((free, loan)), Ok(runtime)) = (self.0.take(), tokio::runtime::Handle::try_current()) {
            runtime.spawn(async move {
                free.acquire().await.into_iter().for_each(tokio::sync::SemaphorePermit::forget);
                drop(loan);
            });
        }
    }
}
