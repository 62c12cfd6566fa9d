//! What a store's runs have been, as far as later runs and other commands depend on it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::db::{Db, damaged};
use super::{Archive, FileError, JournalCursor, SqliteStore, columns, lock};
use crate::agent::{BASE, Naming, Repeats};
use crate::clock::unix_millis;
use crate::store::{BudgetHistory, Identity, Result, StoreError};
use crate::template::Shape;

/// A store has one. If it cannot be read the store is damaged, since a check that rests on it would otherwise lapse.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Manifest {
    /// `None` until a run over rows has used the store.
    pub(crate) job: Option<Identity>,
    /// Each variant that has been run, in the order of their first runs. Once there is any, `base` is judged by this too.
    pub(crate) variants: Vec<(Arc<str>, Identity)>,
    /// The variants of the last run. Empty unless the tasks have them in their ids.
    pub(crate) chosen_variants: Vec<Arc<str>>,
    /// Whether any run has let rows stand in for their duplicates.
    pub(crate) has_duplicates: bool,
    pub(crate) model_kinds: Option<ModelKinds>,
    /// A hash of the scores' definitions, which are no part of the job. Zero stands for none.
    pub(crate) scores_version: Option<i64>,
    /// The highest number so far.
    pub(crate) repeats: Repeats,
    /// Whether the runs so far have taken only samples.
    pub(crate) is_after_sample: bool,
    pub(crate) redo: Option<UnfinishedRedo>,
    /// The fields that templates have read. `None` if that is not known, so that it may be any.
    pub(crate) used_fields: Option<BTreeSet<String>>,
    /// Whether a template has called `read`.
    pub(crate) reads_files: bool,
    pub(crate) answer_shape: Option<Shape>,
    /// The last run's output, as seen from the store's folder.
    pub(crate) output_name: Option<String>,
    /// `None` if the last run was killed.
    pub(crate) final_output: Option<FinalOutput>,
    /// Renewed during a run, so that after a kill only the lines beyond it are compared with the store.
    pub(crate) written_output: Option<WrittenStart>,
    pub(crate) budget: BudgetHistory,
    /// The epoch of a run on a cluster, for as long as that may hold records which the store lacks.
    pub(crate) unfinished_cluster_run: Option<String>,
    pub(crate) cluster_checkpoint: Option<Checkpoint>,
    /// Whether tasks have ids such as `7.0`, as format 1 gave to the row that is now read as `7`.
    pub(crate) has_float_ids: bool,
    /// Rises whenever tasks are shelved or get other ids.
    pub(crate) moves: u64,
    holder: Holder,
}

impl Manifest {
    pub(crate) fn naming(&self) -> Naming {
        Naming { repeats: self.repeats, has_variants: !self.chosen_variants.is_empty() }
    }

    /// The variants that tasks may be named after, with `base` first.
    pub(crate) fn variant_names(&self) -> Vec<Arc<str>> {
        let named = self.variants.iter().filter(|_| self.naming().has_variants);
        let mut names: Vec<_> = named.map(|(name, _)| Arc::clone(name)).collect();
        names.sort_by_key(|name| &**name != BASE);
        names
    }

    /// What a variant was when it was last run, if it ever was.
    pub(crate) fn identity_of(&self, variant: &str) -> Option<&Identity> {
        let named = self.variants.iter().find(|(name, _)| **name == *variant).map(|(_, identity)| identity);
        named.or(self.job.as_ref().filter(|_| self.variants.is_empty() && variant == BASE))
    }

    pub(crate) fn set_variant(&mut self, name: Arc<str>, identity: Identity) {
        match self.variants.iter_mut().find(|(known, _)| *known == name) {
            Some((_, known)) => *known = identity,
            None => self.variants.push((name, identity)),
        }
    }
}

/// Which parts of a job are simulated. All models of one agent are of the same kind.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ModelKinds {
    /// Whether each agent in use is simulated.
    pub(crate) used: BTreeMap<String, bool>,
    /// The same with the file's other agents, since a chat with one agent and a server of all share a store.
    pub(crate) declared: BTreeMap<String, bool>,
    /// Whether any tool gets a stand-in result.
    pub(crate) has_stand_ins: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct UnfinishedRedo {
    /// A hash of `salt` and the selection. With another selection, a new redo begins.
    pub(crate) command: i64,
    /// Null, except for a redo that format 2 began, which hashed its job too.
    #[serde(default)]
    pub(crate) salt: Value,
    pub(crate) seed: u64,
}

/// The output as a run left it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct FinalOutput {
    pub(crate) name: Option<String>,
    pub(crate) digest: u64,
}

/// The start of an output, as a run wrote it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct WrittenStart {
    pub(crate) length: u64,
    pub(crate) digest: u64,
}

/// The streams of a cluster that the store last used, and how much of their journal it has.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Checkpoint {
    pub(crate) epoch: String,
    /// The store has the journal stream at least up to this sequence.
    pub(crate) copied: u64,
}

/// When the run that holds a store took it, which tells its records from those of a run that was killed.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Holder {
    /// Milliseconds since the Unix epoch.
    pub(crate) since: u64,
    /// The last entry of earlier runs.
    pub(super) journal_end: JournalCursor,
}

impl Holder {
    /// Notes that a new run holds the store, and drops the controls that were meant for an earlier one.
    pub(super) fn take_over(db: &Db) -> Result<(), FileError> {
        db.atomically(|| {
            let journal_end = JournalCursor(db.value("SELECT coalesce(max(entry), 0) FROM journal", [])?);
            db.execute("DELETE FROM controls", [])?;
            update(db, |manifest| manifest.holder = Self { since: unix_millis(), journal_end })
        })
    }

    /// Whether this run wrote the entry at `cursor`.
    pub(crate) fn wrote(&self, cursor: JournalCursor) -> bool {
        cursor > self.journal_end
    }
}

pub(super) fn read(db: &Db) -> Result<Manifest, FileError> {
    let manifest = serde_json::from_str(&db.value::<String>("SELECT manifest FROM run", [])?);
    manifest.map_err(|error| damaged(format!("its manifest cannot be read: {error}")))
}

pub(super) fn update<T>(db: &Db, change: impl FnOnce(&mut Manifest) -> T) -> Result<T, FileError> {
    db.atomically(|| {
        let mut manifest = read(db)?;
        let outcome = change(&mut manifest);
        db.run("UPDATE run SET manifest = ?1 WHERE manifest != ?1", [serde_json::to_string(&manifest)?])?;
        Ok(outcome)
    })
}

impl Archive {
    pub(crate) fn manifest(&self) -> Result<Manifest> {
        self.query(read)
    }

    /// Only the holder of the store may call it.
    pub(crate) fn update_manifest<T>(&self, change: impl FnOnce(&mut Manifest) -> T) -> Result<T> {
        self.query(|db| update(db, change))
    }

    /// What the last run said of its progress. It is only shown, so one that cannot be read is the default.
    pub(crate) fn status<T: DeserializeOwned + Default>(&self) -> Result<T> {
        let status = self.query(|db| db.first("SELECT status FROM run", [], |row| Ok(columns::json(row, 0).ok())))?;
        Ok(status.flatten().unwrap_or_default())
    }

    /// The run that holds the store, if one does.
    pub(crate) fn holder(&self) -> Result<Option<Holder>> {
        self.query(|db| lock::is_held(&self.path)?.then(|| Ok(read(db)?.holder)).transpose())
    }
}

impl SqliteStore {
    pub(crate) async fn update_manifest(&self, change: impl FnOnce(&mut Manifest) + Send + 'static) -> Result<()> {
        self.write(|db| update(db, change)).await
    }

    /// Sets the [status](Archive::status), and makes a `change` to the manifest in the same commit.
    pub(crate) async fn set_status(
        &self,
        status: &impl Serialize,
        change: impl FnOnce(&mut Manifest) + Send + 'static,
    ) -> Result<()> {
        let json = serde_json::to_string(status).map_err(|error| StoreError::failed(&error))?;
        self.write(move |db| db.run("UPDATE run SET status = ?", [json]).and_then(|()| update(db, change))).await
    }
}
