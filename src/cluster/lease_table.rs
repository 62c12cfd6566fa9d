//! The table of what each worker has leased of the job's money and rates. It is one value in the
//! bucket, and is only ever changed by compare-and-set.
//!
//! No two clocks are compared. A worker stops using its share of the rates [`LEASE_TERM`] after it began
//! to renew it, and the others strike it off once they have seen no renewal for twice as long.

use std::collections::{BTreeMap, HashMap};
use std::num::NonZeroUsize;
use std::time::Duration;

use async_nats::jetstream::kv;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::Instant;

use super::connection::{read_value, with_retries};
use super::messages::encode;
use crate::runtime::Stats;
use crate::store::{Result, StoreError};
use crate::usage::Usd;

pub(super) const LEASE_TERM: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct LeaseTable {
    /// The job's budget.
    pub(super) cap: Option<Usd>,
    #[serde(default, skip_serializing_if = "WorkerControls::is_default")]
    pub(super) controls: WorkerControls,
    /// The manifest's digest. A coordinator that is started again may have changed the job.
    #[serde(rename = "terms")]
    pub(super) job_digest: u64,
    /// What earlier runs spent, what workers that left spent, and all that dead ones had leased.
    #[serde(rename = "gone")]
    pub(super) spent_or_lost: Usd,
    /// The workers, by name.
    pub(super) members: BTreeMap<String, Member>,
    /// Tells the workers to finish what is in flight and leave.
    pub(super) is_over: bool,
    /// Why the last worker that could not continue left.
    #[serde(rename = "complaint")]
    pub(super) last_error: Option<String>,
}

/// What `regie set` and `regie pause` have asked of every worker in this run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct WorkerControls {
    /// In place of the worker's own.
    pub(super) concurrency: Option<NonZeroUsize>,
    pub(super) paused: bool,
}

/// One worker's row.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Member {
    /// Rises with each renewal, which shows the others that the worker is alive.
    pub(super) renewals: u64,
    /// The money that it holds, spent or not.
    pub(super) leased: Usd,
    /// Its fraction of every rate.
    pub(super) share: f64,
    /// The money that it needs to continue, if it cannot and has nothing under way.
    pub(super) stalled_on: Option<Usd>,
    pub(super) stats: Stats,
}

impl WorkerControls {
    fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

impl LeaseTable {
    pub(super) fn key(epoch: &str) -> String {
        format!("pool.{epoch}")
    }

    /// The money that can still be leased.
    pub(super) fn free(&self) -> Usd {
        let leased: Usd = self.members.values().map(|member| member.leased).sum();
        self.cap.unwrap_or(Usd::MAX) - self.spent_or_lost - leased
    }

    /// The share of the rates for one more member: an equal one, as far as the others have given it up.
    pub(super) fn share_for_one_more(&self) -> f64 {
        let equal = 1.0 / (self.members.len() + 1) as f64;
        let taken: f64 = self.members.values().map(|member| member.share).sum();
        equal.min(1.0 - taken).max(0.0)
    }

    /// The least money that would let a worker continue, if every worker that has live tasks is stalled.
    /// A pause is no stall.
    pub(super) fn stalled_on(&self) -> Option<Usd> {
        let is_working = |member: &Member| member.stalled_on.is_none() && member.stats.live > 0;
        if self.controls.paused || self.members.values().any(is_working) {
            return None;
        }
        self.members.values().filter_map(|member| member.stalled_on).min()
    }

    /// The sum of what the workers last reported.
    pub(super) fn total_stats(&self) -> Stats {
        let mut total = Stats::default();
        for Member { stats, .. } in self.members.values() {
            total.live += stats.live;
            total.parked += stats.parked;
            total.in_flight += stats.in_flight;
            total.reserved_usd += stats.reserved_usd;
            total.concurrency = total.concurrency.saturating_add(stats.concurrency);
            total.unavailable.extend(stats.unavailable.clone());
            for (&wait, count) in &stats.waiting {
                *total.waiting.entry(wait).or_default() += count;
            }
        }
        total
    }
}

/// When one process first saw each member's latest renewal.
#[derive(Default)]
pub(super) struct RenewalTracker {
    last_renewals: HashMap<String, SeenRenewal>,
}

struct SeenRenewal {
    count: u64,
    at: Instant,
}

impl RenewalTracker {
    /// Removes the members that have not renewed for two terms. All that they had leased counts as lost,
    /// since nobody knows how much of it they spent.
    pub(super) fn remove_silent_workers(&mut self, table: &mut LeaseTable, now: Instant) {
        self.last_renewals
            .retain(|name, seen| table.members.get(name).is_some_and(|member| member.renewals == seen.count));
        table.members.retain(|name, member| {
            let seen =
                self.last_renewals.entry(name.clone()).or_insert(SeenRenewal { count: member.renewals, at: now });
            let is_silent = now - seen.at > 2 * LEASE_TERM;
            if is_silent {
                table.spent_or_lost += member.leased;
            }
            !is_silent
        });
    }
}

/// One process's access to the table in NATS.
pub(super) struct LeaseReader {
    bucket: kv::Store,
    key: String,
    tracker: RenewalTracker,
    controls: watch::Sender<WorkerControls>,
}

impl LeaseReader {
    pub(super) fn new(bucket: kv::Store, epoch: &str) -> Self {
        Self {
            bucket,
            key: LeaseTable::key(epoch),
            tracker: RenewalTracker::default(),
            controls: watch::Sender::default(),
        }
    }

    /// The controls in the table that this reader last read.
    pub(super) fn watch_controls(&self) -> watch::Receiver<WorkerControls> {
        self.controls.subscribe()
    }

    /// Writes the epoch's first table, unless an earlier coordinator has.
    pub(super) async fn create_if_missing(&self, table: &LeaseTable) -> Result<()> {
        with_retries(|| async {
            if read_value::<LeaseTable>(&self.bucket, &self.key).await?.is_none() {
                self.bucket.create(&self.key, encode(table)).await.map_err(|error| StoreError::failed(&error))?;
            }
            Ok::<_, StoreError>(())
        })
        .await
    }

    /// The table, without the members that have fallen silent, and its revision.
    pub(super) async fn read(&mut self) -> Result<(LeaseTable, u64)> {
        let Some((mut table, revision)) = read_value::<LeaseTable>(&self.bucket, &self.key).await? else {
            return Err(StoreError::Failed("the job is gone".to_owned()));
        };
        self.tracker.remove_silent_workers(&mut table, Instant::now());
        self.controls.send_replace(table.controls);
        Ok((table, revision))
    }

    /// Fails if anyone has written since `revision` was read.
    pub(super) async fn write(&self, table: &LeaseTable, revision: u64) -> Result<()> {
        self.bucket.update(&self.key, encode(table), revision).await.map_err(|error| StoreError::failed(&error))?;
        Ok(())
    }

    /// Reads, changes and writes the table, and starts again if someone else wrote first.
    pub(super) async fn update(&mut self, change: impl Fn(&mut LeaseTable)) -> Result<()> {
        // The lock is never contended. It lets each attempt's future borrow the reader mutably.
        let reader = tokio::sync::Mutex::new(self);
        with_retries(|| async {
            let mut reader = reader.lock().await;
            let (mut table, revision) = reader.read().await?;
            change(&mut table);
            reader.write(&table, revision).await
        })
        .await
    }
}
