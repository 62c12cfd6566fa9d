//! One process's part of a budget and of rates that several share. A lease sets the job's cap here, and
//! the share of every rate.

use tokio::time::Instant;

use super::Scheduler;
use crate::usage::Usd;

/// Less than this of a rate is rounding, and would take an hour to earn one request.
const LEAST_SHARE: f64 = 1e-3;

#[derive(Clone, Copy, Debug)]
pub(crate) struct LeaseTerms {
    /// Over all that this process has spent.
    pub(crate) cap: Usd,
    /// Its part of the money that nobody has leased.
    pub(crate) leasable: Usd,
    pub(crate) rate_share: f64,
    /// When the share of the rates ends, unless the lease is renewed.
    pub(crate) until: Instant,
}

/// The money that a process has used, and would use.
#[derive(Clone, Copy, Debug)]
pub(crate) struct BudgetNeed {
    pub(crate) spent: Usd,
    /// What its started work is expected to need.
    pub(crate) committed: Usd,
    /// What has to be unspent before its next request or task can go, or zero.
    pub(crate) short_of: Usd,
    /// Whether it is short, with nothing under way that could change that.
    pub(crate) is_stalled: bool,
}

impl Scheduler {
    /// The part of every rate that this process may use now.
    pub(in crate::limit) fn rate_share(&self, now: Instant) -> f64 {
        match self.lease {
            None => 1.0,
            Some(lease) if lease.until <= now || lease.rate_share < LEAST_SHARE => 0.0,
            Some(lease) => lease.rate_share,
        }
    }

    pub(in crate::limit) fn budget_need(&self) -> BudgetNeed {
        let job = self.job.balance();
        let expected = job.forecast.as_ref().map(|forecast| forecast.needed_by_started(self.slots.last_guess));
        BudgetNeed {
            spent: job.spent().usd,
            committed: job.reserved.usd.max(expected.unwrap_or_default()),
            short_of: self.shortage.map_or(Usd::ZERO, |shortage| shortage.needed),
            is_stalled: self.shortage.is_some_and(|shortage| shortage.is_final),
        }
    }

    /// Gives up whatever is beyond `cap` and `rate_share`, apart from money in use. Returns the cap that is left.
    pub(in crate::limit) fn lower_lease(&mut self, cap: Usd, rate_share: f64) -> Usd {
        if let Some(lease) = &mut self.lease {
            lease.rate_share = lease.rate_share.min(rate_share);
        }
        let mut job = self.job.balance();
        let in_use = job.spent().usd + job.reserved.usd;
        job.cap.usd = job.cap.usd.min(cap.max(in_use));
        job.cap.usd
    }

    /// Under a lease, a lack of money does not stop the runtime, since the next renewal may bring more.
    pub(in crate::limit) fn renew_lease(&mut self, terms: LeaseTerms) {
        self.lease = Some(terms);
        let mut job = self.job.balance();
        job.cap.usd = terms.cap;
        job.leasable = terms.leasable;
    }
}
