//! What is kept in memory of a request in a provider's batch. It outlasts its task's actor and journal.

use std::sync::Arc;

use tokio::sync::OwnedSemaphorePermit;
use tokio::time::Instant;

use super::batches::Ticket;
use super::journal::Journal;
use crate::agent::{BatchedRequest, BranchPath, Event, InputSize};
use crate::limit::{BudgetNode, Reservation, RetryPlan};
use crate::model::LeftOut;

pub(super) struct BatchedDispatch {
    pub(super) request: BatchedRequest,
    pub(super) ticket: Ticket,
    /// When this run began to wait for it.
    pub(super) since: Instant,
    /// `None` if an earlier run sent it.
    pub(super) admitted: Option<Admitted>,
    /// Held while a task that was parked takes its outcome.
    pub(super) collector: Option<OwnedSemaphorePermit>,
    /// The bill of its reply, once that has been settled and while the hooks look at it.
    pub(super) paid: Option<Event>,
}

/// What it takes to settle the dispatch, and to continue with its request after a failure.
pub(super) struct Admitted {
    pub(super) reservation: Reservation,
    pub(super) plan: RetryPlan,
    /// Index into `WiredAgent::choices`.
    pub(super) leading: usize,
    /// Index into that entry's `routes`.
    pub(super) position: usize,
    pub(super) input: InputSize,
    pub(super) too_low: Option<u64>,
    pub(super) left_out: LeftOut,
}

impl BatchedDispatch {
    pub(super) fn new(request: BatchedRequest, admitted: Option<Admitted>) -> Box<Self> {
        Box::new(Self {
            request,
            ticket: Ticket::default(),
            since: Instant::now(),
            admitted,
            collector: None,
            paid: None,
        })
    }

    /// The budget that holds its reservation.
    pub(super) fn budget(&self) -> Option<Arc<BudgetNode>> {
        self.admitted.as_ref()?.reservation.budget().cloned()
    }

    /// Leaves the request for the next run to collect.
    pub(super) fn leave_in_batch(self) {
        if let Some(admitted) = self.admitted {
            admitted.reservation.leave_in_batch();
        }
    }

    /// Gives the request up, which puts its money in doubt unless its bill is known. After a stop it is left in its batch instead.
    pub(super) fn abandon(self, journal: &Journal, branch: Option<&BranchPath>) {
        if journal.shared.admission.stop_reason().is_some() {
            return self.leave_in_batch();
        }
        let BatchedRequest { model, member, .. } = self.request;
        journal.record(
            branch,
            self.paid.unwrap_or_else(|| Event::interrupted(model, "the request was given up in its batch")),
        );
        journal.record(branch, Event::Collected { member, waited_ms: 0 });
    }
}
