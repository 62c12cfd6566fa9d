//! Where a coordinator starts: in the streams of its store's unfinished run, or in new ones.

use async_nats::jetstream::kv;
use serde::{Deserialize, Serialize};

use super::connection::{Connection, read_value, with_retries};
use super::lease_table::LeaseReader;
use super::messages::{MANIFEST_KEY, Manifest};
use crate::job::{CLUSTER_NOTE, JobError};
use crate::store::{Archive, SqliteStore, StoreError};

/// Released stores keep the checkpoint under this name.
const CHECKPOINT_NOTE: &str = "cluster footing";

/// The refusals that the user has overridden with a flag.
#[derive(Clone, Copy)]
pub(super) struct Overrides {
    /// Replace another run of the same name.
    pub(super) replace_other_run: bool,
    /// Go on although NATS has lost steps that the store lacks.
    pub(super) accept_lost_steps: bool,
}

/// The streams that a store last used, and how much of their journal it has.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Checkpoint {
    pub(super) epoch: String,
    /// The store has the journal stream at least up to this sequence.
    pub(super) copied: u64,
}

impl Checkpoint {
    /// The checkpoint of the store's unfinished run, if NATS still has that run. Otherwise a new epoch's.
    pub(super) async fn resume_or_create(
        connection: &Connection,
        bucket: &kv::Store,
        store: &SqliteStore,
        overrides: Overrides,
    ) -> Result<Self, JobError> {
        let archive = Archive::open(store.path())?;
        let saved = archive.note::<Self>(CHECKPOINT_NOTE)?;
        let is_unfinished = archive.note::<String>(CLUSTER_NOTE)?.is_some();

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
                is lost, --accept-changes goes on from the store, and steps that it lacks are done again";
            return Err(JobError::file(store.path(), why));
        }

        let checkpoint = Self { epoch: format!("{:012x}", fastrand::u64(..1 << 48)), copied: 0 };
        checkpoint.save(store).await?;
        Ok(checkpoint)
    }

    pub(super) async fn save(&self, store: &SqliteStore) -> Result<(), StoreError> {
        store.set_note(CHECKPOINT_NOTE, self).await
    }
}
