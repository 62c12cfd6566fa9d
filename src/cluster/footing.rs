//! Where a coordinator takes up: in the streams of its store's unfinished run, or in new ones.

use async_nats::jetstream::kv;
use serde::{Deserialize, Serialize};

use super::nats::{self, Nats, patiently};
use super::pool::Watch;
use super::wire::{MANIFEST, Manifest};
use crate::job::{CLUSTER_NOTE, JobError};
use crate::store::Archive;
use crate::store::{SqliteStore, StoreError};

const NOTE: &str = "cluster footing";

/// What the user has agreed to lose.
#[derive(Clone, Copy)]
pub(super) struct Licence {
    /// Another run of the same name.
    pub(super) to_replace: bool,
    /// Steps that NATS no longer has.
    pub(super) to_forget: bool,
}

/// The streams that a store last used, and how much of their journal it has.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Footing {
    pub(super) epoch: String,
    pub(super) copied: u64,
}

impl Footing {
    pub(super) async fn find(
        nats: &Nats,
        bucket: &kv::Store,
        store: &SqliteStore,
        licence: Licence,
    ) -> Result<Self, JobError> {
        let archive = Archive::open(store.path())?;
        let (last, is_unfinished) = (archive.note::<Self>(NOTE)?, archive.note::<String>(CLUSTER_NOTE)?.is_some());
        let found = patiently(|| nats::read::<Manifest>(bucket, MANIFEST)).await?.map(|(manifest, _)| manifest.epoch);
        let own = last.filter(|last| Some(&last.epoch) == found.as_ref());
        match (own, found) {
            (Some(own), _) if is_unfinished => return Ok(own),
            (None, Some(_)) if !licence.to_replace => {
                let hint = "give this one another `name` under [job], or use --fresh to replace that one";
                return Err(JobError::new(format!("another job named `{}` is on the cluster; {hint}", nats.name)));
            }
            (_, Some(epoch)) => {
                Watch::new(bucket.clone(), &epoch).change(|pool| pool.is_over = true).await?;
                nats.delete_streams(&epoch).await;
            }
            (_, None) if is_unfinished && !licence.to_forget => {
                let why = "its last run did not end, and this NATS does not have it; check --cluster. If the data \
                    is lost, --accept-changes goes on from the store, and steps that it lacks are done again";
                return Err(JobError::file(store.path(), why));
            }
            (_, None) => {}
        }
        let footing = Self { epoch: format!("{:012x}", fastrand::u64(..1 << 48)), copied: 0 };
        footing.save(store).await?;
        Ok(footing)
    }

    pub(super) async fn save(&self, store: &SqliteStore) -> Result<(), StoreError> {
        store.set_note(NOTE, self).await
    }
}
