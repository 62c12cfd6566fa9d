//! What an admitted request holds until it is settled: money in each of its budgets, rates, and a place in flight.

use std::sync::Arc;

use super::{Admission, Bill, BudgetNode, DispatchHistory, Failure, Grant, HeaderLimits, Judgement, RouteId, Wait};
use crate::usage::{Spend, Usage};

/// If it is dropped unsettled, its bill is unknown.
#[derive(Debug)]
pub(crate) struct Reservation {
    admission: Arc<Admission>,
    grant: Box<Grant>,
    is_settled: bool,
    /// Set while the request has certainly not been sent, so that dropping it costs nothing.
    is_unsent: bool,
}

impl Reservation {
    pub(super) fn new(admission: Arc<Admission>, grant: Box<Grant>) -> Self {
        Self { admission, grant, is_settled: false, is_unsent: false }
    }

    pub(crate) fn route(&self) -> RouteId {
        self.grant.demand.route
    }

    /// The lowest budget that holds it, unless that is the job's.
    pub(crate) fn budget(&self) -> Option<&Arc<BudgetNode>> {
        self.grant.demand.budget.as_ref()
    }

    /// The limit that the request must be sent with.
    pub(crate) fn output_limit(&self) -> u64 {
        self.grant.output_limit
    }

    /// Whether a budget made that limit lower than the request's own.
    pub(crate) fn is_lowered(&self) -> bool {
        self.grant.output_limit < self.grant.demand.quote.max_output
    }

    /// The request's worst case at that limit.
    pub(crate) fn amount(&self) -> Spend {
        self.grant.reserved
    }

    /// What the request last waited for, if it had to.
    pub(crate) fn waited_for(&self) -> Option<Wait> {
        self.grant.waited_for
    }

    /// Whether the request must be sent with nothing of its row, to show whether the provider serves anyone.
    pub(crate) fn is_control(&self) -> bool {
        self.grant.is_control
    }

    /// A batch has taken the request, whose attachments have therefore left its task's memory.
    pub(crate) fn release_memory(&mut self) {
        let bytes = std::mem::take(&mut self.grant.demand.footprint.request);
        if bytes > 0 {
            self.admission.update(|scheduler, _| scheduler.release_request_memory(bytes));
        }
    }

    pub(crate) fn has_lapsed(&self) -> bool {
        self.grant.dispatch.sent_at.elapsed() > super::ADMISSION_LIFETIME
    }

    /// Settles a request that never left.
    pub(crate) fn cancel(mut self) {
        self.is_unsent = true;
    }

    /// Awaits what has to be done before the request can leave. If that fails or is dropped, the request is free.
    pub(crate) async fn prepare<T, E>(&mut self, work: impl Future<Output = Result<T, E>>) -> Result<T, E> {
        self.is_unsent = true;
        let prepared = work.await?;
        self.is_unsent = false;
        Ok(prepared)
    }

    /// Leaves a request in its batch, for a later run to settle.
    pub(crate) fn leave_in_batch(mut self) {
        self.is_settled = true;
        self.admission.update(|scheduler, _| {
            scheduler.settle(&self.grant, Bill::Unknown, None);
            scheduler.add_awaited(self.grant.reserved.usd);
        });
    }

    pub(crate) fn settle_reply(mut self, bill: Bill, usage: Option<Usage>, header_limits: HeaderLimits) {
        self.is_settled = true;
        self.admission.update(|scheduler, now| {
            scheduler.handle_reply(&self.grant, bill, usage, now);
            scheduler.settle(&self.grant, bill, usage);
            scheduler.handle_header_limits(&self.grant, header_limits, now);
        });
    }

    pub(crate) fn settle_failure(
        mut self,
        bill: Bill,
        failure: Failure<'_>,
        header_limits: HeaderLimits,
        history: &mut DispatchHistory,
    ) -> Judgement {
        self.is_settled = true;
        self.admission.update(|scheduler, now| {
            let judgement = scheduler.handle_failure(&self.grant, failure, history, now);
            scheduler.settle(&self.grant, bill, None);
            scheduler.handle_header_limits(&self.grant, header_limits, now);
            judgement
        })
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if !self.is_settled {
            let (bill, usage) =
                if self.is_unsent { (Bill::Nothing, Some(Usage::default())) } else { (Bill::Unknown, None) };
            self.admission.update(|scheduler, _| scheduler.settle(&self.grant, bill, usage));
        }
    }
}
