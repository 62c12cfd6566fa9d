//! A worker's side of the pool: it renews its money and its share of the rates a few times a
//! second, so that no request costs a round trip for them.
//!
//! What is given up is given up here first, and what is gained is used only once the pool says so.
//! So the pool never shows less than is in use, whatever write is lost.

use tokio::time::Instant;

use super::pool::{Member, Pool, TERM, Watch};
use crate::limit::{Admission, Appetite};
use crate::runtime::Stats;
use crate::store::StoreError;
use crate::usage::Usd;

pub(super) struct Lease {
    watch: Watch,
    name: String,
    /// The digest of the manifest that the worker has agreed to.
    terms: u64,
    renewals: u64,
    /// The cap of the worker's own ledger.
    cap: Usd,
    /// The part of the cap that the pool wrote off while it took this worker for dead.
    written_off: Usd,
    last_spent: Usd,
}

impl Lease {
    pub(super) fn new(watch: Watch, terms: u64) -> Self {
        let name = format!("{:016x}", fastrand::u64(..));
        Self { watch, name, terms, renewals: 0, cap: Usd::ZERO, written_off: Usd::ZERO, last_spent: Usd::ZERO }
    }

    /// Returns whether the job, as this worker knows it, is over.
    pub(super) async fn renew(&mut self, admission: &Admission, stats: Stats) -> Result<bool, StoreError> {
        let began = Instant::now();
        let (mut pool, revision) = self.watch.read().await?;
        let before = pool.members.remove(&self.name);
        if before.is_none() {
            self.written_off = self.cap;
            pool.complaint = None;
        }
        let others: f64 = pool.members.values().map(|member| member.share).sum();
        let share = (1.0 / (pool.members.len() + 1) as f64).min(1.0 - others).max(0.0);

        let appetite = admission.appetite();
        let (wanted, stalled_on) = self.wanted(&appetite, &pool);
        // Without a cap nothing waits for money. The books are kept in case a later coordinator sets one.
        let is_capped = pool.cap.is_some();
        let usable = |cap| if is_capped { cap } else { Usd::MAX };
        let kept = admission.lower_lease(usable(wanted.max(self.written_off)), share);
        if is_capped {
            self.cap = kept;
        }
        let cap = wanted.max(self.cap);
        self.renewals += 1;
        pool.members.insert(
            self.name.clone(),
            Member { renewals: self.renewals, leased: cap - self.written_off, share, stalled_on, stats },
        );
        self.watch.write(&pool, revision).await?;

        (self.cap, self.last_spent) = (cap, appetite.spent);
        admission.renew_lease(usable(cap), share, began + TERM);
        Ok(pool.is_over || pool.terms != self.terms)
    }

    /// The cap to ask for, and what is lacking if the worker cannot go on at all. `pool` is without this worker.
    fn wanted(&self, appetite: &Appetite, pool: &Pool) -> (Usd, Option<Usd>) {
        let most = self.written_off + pool.free();
        let needed = appetite.spent + appetite.committed.max(appetite.short_of);
        if appetite.is_stalled && appetite.spent + appetite.short_of > most {
            // Too little is of no use here, and with it another worker may have enough.
            return (appetite.spent, Some(appetite.short_of));
        }
        // Room to double, and for the next two renewals' spending, but never more than a fair part
        // of what is left: it is lost if this worker dies.
        let spare = appetite.short_of.max(appetite.committed.per(4)) + (appetite.spent - self.last_spent) * 2;
        let fair = (most - needed).per(2 * (pool.members.len() as u64 + 1));
        ((needed + spare.min(fair)).min(most), None)
    }

    /// Gives back all that was not spent. The runtime must have shut down.
    pub(super) async fn end(mut self, spent: Usd, complaint: Option<String>) {
        let leave = |pool: &mut Pool| {
            if pool.members.remove(&self.name).is_some() {
                pool.gone += spent - self.written_off;
            }
            pool.complaint = complaint.clone().or(pool.complaint.take());
        };
        // If this fails, the others soon take the worker for dead.
        let _ = tokio::time::timeout(TERM, self.watch.change(leave)).await;
    }
}
