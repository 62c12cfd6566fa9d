//! A worker's lease of money and of a share of the rates. It is renewed a few times a second, so
//! that no request costs a round trip for them.
//!
//! A worker gives something up before it writes the table, and uses what it gains only after. So the
//! table never shows less than is in use, whatever write is lost.
//!
//! [`LeaseState`] does the arithmetic, with no I/O. [`Lease`] carries it to NATS and to the runtime.

#[cfg(test)]
mod tests;

use tokio::time::Instant;

use super::lease_table::{LEASE_TERM, LeaseReader, LeaseTable, Member};
use crate::limit::{BudgetNeed, LeaseTerms};
use crate::runtime::{Runtime, Stats};
use crate::store::Result;
use crate::usage::Usd;

pub(super) struct Lease {
    reader: LeaseReader,
    state: LeaseState,
    /// The digest of the manifest that the worker has agreed to.
    job_digest: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum JobStatus {
    Running,
    /// The run has ended, or is now another job than the one that this worker agreed to.
    Over,
}

impl Lease {
    /// A lease of nothing: the runtime sends no request until the first renewal.
    pub(super) fn new(reader: LeaseReader, job_digest: u64, runtime: &Runtime) -> Self {
        let nothing = LeaseTerms { cap: Usd::ZERO, leasable: Usd::ZERO, rate_share: 0.0, until: Instant::now() };
        runtime.admission().renew_lease(nothing);
        let state = LeaseState::new(format!("{:016x}", fastrand::u64(..)));
        Self { reader, state, job_digest }
    }

    pub(super) async fn renew(&mut self, runtime: &Runtime) -> Result<JobStatus> {
        let admission = runtime.admission();
        let stats = runtime.stats();
        let began = Instant::now();
        let (mut table, revision) = self.reader.read().await?;
        let target = self.state.begin_renewal(&mut table, &admission.budget_need());
        let kept = admission.lower_lease(own_cap(&table, target.cap_to_keep), target.share);
        let cap = self.state.add_row(&mut table, &target, kept, stats);
        self.reader.write(&table, revision).await?;

        self.state.confirm_renewal(cap, &target);
        admission.renew_lease(LeaseTerms {
            cap: own_cap(&table, cap),
            leasable: table.free().per(table.members.len() as u64),
            rate_share: target.share,
            until: began + LEASE_TERM,
        });
        let is_over = table.is_over || table.job_digest != self.job_digest;
        Ok(if is_over { JobStatus::Over } else { JobStatus::Running })
    }

    /// Gives back all that was not spent. The runtime must have shut down.
    pub(super) async fn end(mut self, spent: Usd, error: Option<String>) {
        let leave = |table: &mut LeaseTable| self.state.leave(table, spent, error.as_deref());
        // If this fails, the others soon take the worker for dead.
        let _ = tokio::time::timeout(LEASE_TERM, self.reader.update(leave)).await;
    }
}

/// In a job without a budget nothing waits for money. It is leased all the same, in case a later
/// coordinator sets one.
fn own_cap(table: &LeaseTable, cap: Usd) -> Usd {
    if table.cap.is_some() { cap } else { Usd::MAX }
}

/// What a worker knows of its own lease. Amounts count from the worker's start, as its scheduler does.
struct LeaseState {
    name: String,
    renewals: u64,
    /// The cap of the worker's own scheduler.
    cap: Usd,
    /// The part of the cap that the table counted as lost when the worker was taken for dead. The worker
    /// may still spend it, so its row shows only the rest.
    counted_as_lost: Usd,
    spent_at_last_renewal: Usd,
}

/// What one renewal aims for.
struct Target {
    wanted_cap: Usd,
    /// The scheduler gives up what is beyond this. Money that was written off cannot be given back.
    cap_to_keep: Usd,
    share: f64,
    stalled_on: Option<Usd>,
    spent: Usd,
}

impl LeaseState {
    fn new(name: String) -> Self {
        Self { name, renewals: 0, cap: Usd::ZERO, counted_as_lost: Usd::ZERO, spent_at_last_renewal: Usd::ZERO }
    }

    /// Takes the worker's row out of the table, and works out what to ask of what the others leave.
    fn begin_renewal(&mut self, table: &mut LeaseTable, need: &BudgetNeed) -> Target {
        if table.members.remove(&self.name).is_none() {
            // The worker is new, or was struck off.
            self.counted_as_lost = self.cap;
            table.last_error = None;
        }
        let available = self.counted_as_lost + table.free();
        let mut stalled_on = None;
        let wanted_cap = if need.is_stalled && need.spent + need.short_of > available {
            // What is left is too little for this worker, but may be enough for another.
            stalled_on = Some(need.short_of);
            need.spent
        } else {
            self.wanted_cap(need, available, table.members.len() as u64 + 1)
        };
        Target {
            wanted_cap,
            cap_to_keep: wanted_cap.max(self.counted_as_lost),
            share: table.share_for_one_more(),
            stalled_on,
            spent: need.spent,
        }
    }

    /// What the started work needs and some to spare, within `available`.
    fn wanted_cap(&self, need: &BudgetNeed, available: Usd, workers: u64) -> Usd {
        let needed = need.spent + need.committed.max(need.short_of);
        let room_to_grow = need.short_of.max(need.committed.per(4));
        let next_two_renewals = (need.spent - self.spent_at_last_renewal) * 2;
        // Spare money is lost if this worker dies, so it takes at most half of an equal part of what is left.
        let most_spare = (available - needed).per(2 * workers);
        let spare = (room_to_grow + next_two_renewals).min(most_spare);
        (needed + spare).min(available)
    }

    /// Puts the worker's row back, given the cap that its scheduler `kept`. Returns the cap that the worker
    /// has once the table is written.
    fn add_row(&mut self, table: &mut LeaseTable, target: &Target, kept: Usd, stats: Stats) -> Usd {
        if table.cap.is_some() {
            self.cap = kept;
        }
        self.renewals += 1;
        let cap = target.wanted_cap.max(self.cap);
        let row = Member {
            renewals: self.renewals,
            leased: cap - self.counted_as_lost,
            share: target.share,
            stalled_on: target.stalled_on,
            stats,
        };
        table.members.insert(self.name.clone(), row);
        cap
    }

    /// The table has been written.
    fn confirm_renewal(&mut self, cap: Usd, target: &Target) {
        self.cap = cap;
        self.spent_at_last_renewal = target.spent;
    }

    /// Removes the worker's row, which frees what it did not spend.
    fn leave(&self, table: &mut LeaseTable, spent: Usd, error: Option<&str>) {
        // If it was struck off, its whole lease is counted already.
        if table.members.remove(&self.name).is_some() {
            table.spent_or_lost += spent - self.counted_as_lost;
        }
        if let Some(error) = error {
            table.last_error = Some(error.to_owned());
        }
    }
}
