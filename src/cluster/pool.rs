//! The job's money and rates, which workers lease shares of. It is one value in the bucket, and
//! is only ever changed by compare-and-set.
//!
//! No two clocks are compared. A worker stops using its share of the rates [`TERM`] after it began
//! to renew it, and the others strike it off once they have seen no renewal for twice as long.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use async_nats::jetstream::kv;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::nats;
use super::wire::encode;
use crate::runtime::Stats;
use crate::store::StoreError;
use crate::usage::Usd;

pub(super) const TERM: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Pool {
    pub(super) cap: Option<Usd>,
    /// The manifest's digest. A coordinator that is started again may have changed the job.
    pub(super) terms: u64,
    /// What earlier runs spent, what workers that left spent, and all that dead ones had leased.
    pub(super) gone: Usd,
    pub(super) members: BTreeMap<String, Member>,
    /// Tells the workers to finish what is in flight and leave.
    pub(super) is_over: bool,
    /// Why the last worker that could not go on left.
    pub(super) complaint: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Member {
    pub(super) renewals: u64,
    /// Spent or not.
    pub(super) leased: Usd,
    /// Of every rate.
    pub(super) share: f64,
    /// What it needs to go on, if it cannot and has nothing under way.
    pub(super) stalled_on: Option<Usd>,
    pub(super) stats: Stats,
}

impl Pool {
    pub(super) fn key(epoch: &str) -> String {
        format!("pool.{epoch}")
    }

    /// What is neither gone nor leased.
    pub(super) fn free(&self) -> Usd {
        self.cap.unwrap_or(Usd::MAX) - self.gone - self.members.values().map(|member| member.leased).sum()
    }
}

/// One process's view of the pool.
pub(super) struct Watch {
    bucket: kv::Store,
    key: String,
    /// Each member's count of renewals, and since when it has stood there.
    seen: HashMap<String, (u64, Instant)>,
}

impl Watch {
    pub(super) fn new(bucket: kv::Store, epoch: &str) -> Self {
        Self { bucket, key: Pool::key(epoch), seen: HashMap::new() }
    }

    /// The pool, without the members that have fallen silent, and its revision.
    pub(super) async fn read(&mut self) -> Result<(Pool, u64), StoreError> {
        let (mut pool, revision): (Pool, _) =
            nats::read(&self.bucket, &self.key).await?.ok_or(StoreError::Failed("the job is gone".to_owned()))?;
        let now = Instant::now();
        self.seen
            .retain(|name, (renewals, _)| pool.members.get(name).is_some_and(|member| member.renewals == *renewals));
        pool.members.retain(|name, member| {
            let is_silent = now - self.seen.entry(name.clone()).or_insert((member.renewals, now)).1 > 2 * TERM;
            pool.gone += if is_silent { member.leased } else { Usd::ZERO };
            !is_silent
        });
        Ok((pool, revision))
    }

    /// Fails if anyone has written since `revision` was read.
    pub(super) async fn write(&self, pool: &Pool, revision: u64) -> Result<(), StoreError> {
        self.bucket
            .update(&self.key, encode(pool), revision)
            .await
            .map(drop)
            .map_err(|error| StoreError::failed(&error))
    }

    /// Makes a change, however often it has to try.
    pub(super) async fn change(&mut self, change: impl Fn(&mut Pool)) -> Result<(), StoreError> {
        let this = tokio::sync::Mutex::new(self);
        nats::patiently(|| async {
            let mut this = this.lock().await;
            let (mut pool, revision) = this.read().await?;
            change(&mut pool);
            this.write(&pool, revision).await
        })
        .await
    }
}
