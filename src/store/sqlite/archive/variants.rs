//! Takes a store from plain ids to those of variants.

use std::sync::Arc;

use super::Archive;
use super::shelf::restore;
use crate::agent::{BASE, Naming, Status, TaskKey};
use crate::store::Result;
use crate::store::sqlite::db::tuple;
use crate::store::sqlite::{manifest, queries};

impl Archive {
    /// Notes the variants of a run, and so whether ids are to have them. If they did not, the results so far are those
    /// of `base`. Only the holder of the store may call it.
    pub(crate) fn choose_variants(&self, chosen: &[Arc<str>]) -> Result<()> {
        self.update_manifest(|manifest| {
            if let Some(base) = manifest.identity_of(BASE).filter(|_| !chosen.is_empty()) {
                manifest.set_variant(BASE.into(), base.clone());
            }
            manifest.chosen_variants = chosen.to_vec();
        })
    }

    /// Renames each row's tasks from `ROW` to `ROW@base`, within a [snapshot](Self::snapshot).
    pub(crate) fn rename_to_base(&self) -> Result<()> {
        // The longest go first, since a row may be called what another is about to be.
        const LIST: &str = "
            CREATE TEMP TABLE plain AS SELECT key, id FROM tasks
            WHERE session IS NULL AND owner IS NULL AND state != ? ORDER BY length(id) DESC, key";
        self.query(|db| {
            let plain = Naming { has_variants: false, ..manifest::read(db)?.naming() };
            db.execute(LIST, [Status::Deleted])?;
            db.all::<_, ()>("SELECT key, id FROM plain ORDER BY rowid", [], |row| {
                let (key, id): (i64, String) = tuple(row)?;
                restore(db, key, &TaskKey { variant: Some(BASE.into()), ..plain.key_of(&id) }.id())
            })?;
            queries::raise_revision(db)?;
            manifest::update(db, |manifest| manifest.moves += 1)
        })
    }
}
