//! Where a coordinator starts: in the streams of its store's unfinished run, or in new ones.

use async_nats::jetstream::kv;

use super::connection::{Connection, read_value, with_retries};
use super::{LeaseReader, MANIFEST_KEY, Manifest};
use crate::job::JobError;
use crate::store::sqlite::Checkpoint;
use crate::store::{Archive, Result, SqliteStore};

/// The refusals that the user has overridden with a flag.
#[derive(Clone, Copy)]
pub(super) struct Overrides {
    /// Replace another run of the same name.
    pub(super) replace_other_run: bool,
    /// Continue although NATS has lost steps that the store lacks.
    pub(super) accept_lost_steps: bool,
}

impl Checkpoint {
    /// The checkpoint of the store's unfinished run, if NATS still has that run. Otherwise a new epoch's.
    pub(super) async fn resume_or_create(
        connection: &Connection,
        bucket: &kv::Store,
        store: &SqliteStore,
        overrides: Overrides,
    ) -> Result<Self, JobError> {
        let stored = Archive::open(store.path())?.manifest()?;
        let (saved, is_unfinished) = (stored.cluster_checkpoint, stored.unfinished_cluster_run.is_some());

        if let Some((manifest, _)) = with_retries(|| read_value::<Manifest>(bucket, MANIFEST_KEY)).await? {
            match saved.filter(|saved| saved.epoch == manifest.epoch) {
                Some(own) if is_unfinished => return Ok(own),
                None if !overrides.replace_other_run => {
                    let name = &connection.job_name;
                    let hint = "give this one another `name` under [job], or use --fresh to replace that one";
                    return Err(JobError::new(format!("another job named `{name}` is on the cluster; {hint}")));
                }
                _ => {}
            }
            LeaseReader::new(bucket.clone(), &manifest.epoch).update(|table| table.is_over = true).await?;
            connection.delete_streams(&manifest.epoch).await;
        } else if is_unfinished && !overrides.accept_lost_steps {
            let why = "its last run did not end, and this NATS does not have it; check --cluster. If the data \
                is lost, --accept-changes continues from the store, and steps that it lacks are done again";
            return Err(JobError::file(store.path(), why));
        }

        let checkpoint = Self { epoch: format!("{:012x}", fastrand::u64(..1 << 48)), copied: 0 };
        checkpoint.save(store).await?;
        Ok(checkpoint)
    }

    pub(super) async fn save(&self, store: &SqliteStore) -> Result<()> {
        let checkpoint = self.clone();
        store.update_manifest(|manifest| manifest.cluster_checkpoint = Some(checkpoint)).await
    }
}
