//! Admission under a lease: one process's part of limits that several share.

use tokio::time::Instant;

use super::Admission;
use crate::usage::Usd;

/// Less than this of a rate is rounding, and would take an hour to earn one request.
const LEAST_SHARE: f64 = 1e-3;

/// The money that a process has used, and would use.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Appetite {
    pub(crate) spent: Usd,
    /// What its started work is expected to need.
    pub(crate) committed: Usd,
    /// What has to be unspent before its next request can go, or zero.
    pub(crate) short_of: Usd,
    /// Whether it is short, with nothing under way that could change that.
    pub(crate) is_stalled: bool,
}

impl Admission {
    pub(crate) fn appetite(&self) -> Appetite {
        self.update(|scheduler, _| Appetite {
            spent: scheduler.ledger.spent,
            committed: scheduler.ledger.committed(),
            short_of: scheduler.shortage.map_or(Usd::ZERO, |shortage| shortage.needed + scheduler.ledger.reserved),
            is_stalled: scheduler.shortage.is_some_and(|shortage| !shortage.may_pass),
        })
    }

    /// Gives up whatever is beyond `cap` and `share`, apart from money in use. Returns the cap that is left.
    pub(crate) fn lower_lease(&self, cap: Usd, share: f64) -> Usd {
        self.update(|scheduler, _| {
            let ledger = &mut scheduler.ledger;
            ledger.cap = ledger.cap.map(|before| before.min(cap.max(ledger.spent + ledger.reserved)));
            scheduler.share.0 = usable(scheduler.share.0.min(share));
            ledger.cap.unwrap_or_default()
        })
    }

    /// From here on a shortage of money is a wait, since the next renewal may mend it.
    pub(crate) fn renew_lease(&self, cap: Usd, share: f64, until: Instant) {
        self.update(|scheduler, _| {
            scheduler.ledger.cap = scheduler.ledger.cap.and(Some(cap));
            scheduler.cap_may_rise = true;
            scheduler.share = (usable(share), Some(until));
        });
    }
}

fn usable(share: f64) -> f64 {
    if share < LEAST_SHARE { 0.0 } else { share }
}
