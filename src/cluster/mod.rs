//! One job over several machines, on NATS JetStream.
//!
//! ```text
//! coordinator --tasks--> work queue --> workers --records--> journal stream --> coordinator's store
//!      `------------- key-value bucket: the job, decisions, leases -------------'
//! ```
//!
//! NATS does the queueing, redelivery, replication and compare-and-set. The coordinator's store
//! ends up with everything, so the streams are deleted whenever a run ends in good order. One set of
//! streams is an *epoch*.

mod checkpoint;
mod connection;
mod coordinator;
mod doubt;
mod journal_copier;
mod lease;
mod lease_table;
mod messages;
mod nats_store;
mod worker;

use std::fmt;
use std::sync::Arc;

use self::checkpoint::Overrides;
use self::connection::Connection;
use self::coordinator::Coordinator;
use self::lease_table::LeaseReader;
use self::messages::{MANIFEST_KEY, Manifest};
pub use self::worker::Departure;
use crate::job::{Batch, Executor, JobError, PreparedJob, Running};
use crate::model::Tier;
use crate::store::SqliteStore;
use crate::store::batch_log::BatchLog;
use crate::usage::Usd;

/// A connection to NATS, for one job.
///
/// Credentials come from the URL, or from the file that `NATS_CREDS` names. For TLS use a `tls://`
/// URL, with `NATS_CA` for a private authority, and `NATS_CERT` and `NATS_KEY` for a client certificate.
pub struct Cluster(Arc<Connection>);

impl Cluster {
    /// Connects to one of `urls`, which are separated by commas.
    ///
    /// # Errors
    ///
    /// If no server can be reached, or it refuses the credentials.
    pub async fn connect(urls: &str, job: &PreparedJob) -> Result<Self, JobError> {
        if job.team().iter().any(|agent| agent.tier == Tier::Batch) {
            return Err(JobError::new(
                "the batch tier does not run on a cluster; one process can keep its batches full",
            ));
        }
        Ok(Self(Arc::new(Connection::connect(urls, &job.spec.name()).await?)))
    }

    /// Starts a batch whose tasks the workers run. It needs a store.
    ///
    /// # Errors
    ///
    /// As [`Batch::start`], or if another job of the same name is on the cluster.
    pub async fn coordinate(self, batch: Batch, job: PreparedJob) -> Result<Running, JobError> {
        let overrides = Overrides {
            replace_other_run: batch.rules.rerun.starts_over,
            accept_lost_steps: batch.rules.rerun.accepts_changes,
        };
        let launch = async |mut job: PreparedJob, store: Option<SqliteStore>| {
            let store =
                store.ok_or_else(|| JobError::new("a run on a cluster needs a store; use -o FILE or --store FILE"))?;
            if store.reserved().await? > Usd::ZERO {
                return Err(JobError::new("the store has open batches; collect or cancel them without --cluster"));
            }
            let coordinator: Arc<dyn Executor> = Coordinator::start(self.0, &mut job, store, overrides).await?;
            Ok((job, coordinator))
        };
        batch.start_on(job, launch).await
    }

    /// Waits for the job to be handed out, and runs its tasks until it is over or `shutdown` completes.
    ///
    /// # Errors
    ///
    /// If `job` differs from the coordinator's, naming the difference.
    pub async fn work(self, job: PreparedJob, shutdown: impl Future<Output = ()>) -> Result<Departure, JobError> {
        worker::work(self.0, job, shutdown).await
    }
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Cluster").field(&self.0.job_name).finish()
    }
}
