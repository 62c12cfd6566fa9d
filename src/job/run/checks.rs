//! What is checked before a run starts, so that a mistake costs no money and no results.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use super::audit::{Finding, audit};
use super::changes::{Change, changed_job};
use super::files::{Files, back_up};
use super::redo::ActiveRedo;
use super::row_list::RowList;
use super::rules::Rules;
use super::selection::Selection;
use super::{Edits, Index, Planner};
use crate::job::data::tasks::Tasks;
use crate::job::eval::Scores;
use crate::job::setup::{FormerHashes, StoreUse, TaskFactory};
use crate::job::{JobError, Result};
use crate::runtime::Scorer;
use crate::store::sqlite::{Manifest, ModelKinds, TaskNumber, follow_links};
use crate::store::{Archive, Identity, SqliteStore};
use crate::template::Shape;

pub(super) struct Checks {
    pub(super) tasks: Tasks,
    pub(super) files: Files,
    /// For each variant that the run takes.
    pub(super) runs: Vec<(Arc<TaskFactory>, Identity)>,
    pub(super) rules: Rules,
    pub(super) former_hashes: FormerHashes,
    pub(super) scores: Option<Arc<Scores>>,
    pub(super) model_kinds: ModelKinds,
}

pub(super) struct Checked {
    pub(super) index: Index,
    /// The tasks, if they can only be read as the run goes.
    pub(super) stream: Option<Tasks>,
    pub(super) store: Option<SqliteStore>,
    /// The output as the store knows it.
    pub(super) output_name: Option<String>,
    /// Where the output was copied to, if it had been edited.
    pub(super) output_backup: Option<PathBuf>,
    /// The simulated tasks of a server or a session that are to be set aside.
    pub(super) stale_simulated: Vec<TaskNumber>,
    pub(super) has_job_changed: bool,
}

impl Checks {
    /// Checks the job, the output and the rows. Only then is a file set aside or a store created. It blocks.
    pub(super) fn run(mut self, row_list: Option<PathBuf>) -> Result<Checked> {
        if self.rules.sample.is_some() && self.tasks.is_stream() {
            return Err(JobError::new("a sample needs a file of tasks, since a stream has no known end"));
        }
        let fresh = self.rules.rerun.starts_over;
        // An existing store is held from here on, so what is read of it stays true.
        let existing_store = self.files.existing_store(fresh)?;
        let (manifest, earlier_run) = existing_store.as_ref().map(read_store).transpose()?.unwrap_or_default();
        let (mut changed_variants, mut stale_simulated) = (Vec::new(), Vec::new());
        if let Some(archive) = &earlier_run {
            match &manifest.job {
                Some(_) => changed_variants = self.check_change_of_job(archive, &manifest)?,
                // Only a server or a session has used the store so far.
                None => stale_simulated = self.model_kinds.check_fit(archive, StoreUse::Tasks)?,
            }
            self.rules.is_after_sample = manifest.is_after_sample;
            // Any other run would pay again for the rows of shelved tasks.
            self.rules.follows_rows |= archive.has_shelved_tasks()?;
            self.check_repeats(archive, &manifest)?;
            self.follow_naming(archive, &manifest)?;
            self.check_scores_may_change(archive, &manifest)?;
        }
        // Results may be replaced only if they are being set aside, or their store can rebuild them.
        let can_rebuild_output = earlier_run.is_some() && self.files.output_belongs_to_store(manifest.output_name);
        if !fresh && !can_rebuild_output {
            self.files.check_output_holds_no_results()?;
        }
        let is_output_edited = match &earlier_run {
            Some(archive) => self.compare_output(archive)? == Finding::Edited,
            None => false,
        };

        let has_job_changed = !changed_variants.is_empty();
        let factories: Vec<_> = self.runs.into_iter().map(|(factory, _)| factory).collect();
        let unfinished = manifest.redo.filter(|_| !has_job_changed);
        let shape = answer_shape(&factories);
        let begin = |redo| ActiveRedo::begin(redo, unfinished, self.scores.clone(), &shape, earlier_run.as_ref());
        let redo = self.rules.rerun.redo.as_ref().map(begin).transpose()?;
        let unseen = redo.as_ref().map(ActiveRedo::columns).unwrap_or_default();
        let edits = Edits { scores: self.scores, must_wait: manifest.unfinished_cluster_run.is_some() };
        let selection = Selection::new(&self.rules, redo);
        let mut planner = Planner::new(self.rules, self.tasks.name(), selection, edits);
        planner.changed_variants = changed_variants;
        let mut index = Index::new(factories, planner, earlier_run)?;
        index.unseen = unseen;
        index.columns.has_other_id_field = self.tasks.has_other_id_field();
        index.columns.has_variants = index.planner.rules.naming.has_variants;
        index.columns.has_duplicates = index.planner.rules.dedupes || manifest.has_duplicates;
        let stream = if self.tasks.is_stream() {
            index.prepare_for_stream()?;
            Some(self.tasks)
        } else {
            index.row_list = row_list.map(|path| RowList::create(path, &index)).transpose()?;
            index.add_file(self.tasks)?;
            None
        };

        if fresh {
            self.files.check_no_batch_is_open()?;
            self.files.set_aside()?;
        }
        let output_backup = match &self.files.output {
            Some(output) if is_output_edited => Some(back_up(output)?),
            _ => None,
        };
        if index.has_moved_tasks
            && let Some(output) = self.files.output.as_deref().map(follow_links).filter(|output| output.exists())
        {
            // Its ids are no longer the store's, so it must not outlast a crash before it is rewritten.
            std::fs::remove_file(&output).map_err(|error| JobError::file(&output, error))?;
        }
        let store = if existing_store.is_some() { existing_store } else { self.files.create_store()? };
        let source_of_outcomes = store.as_ref().filter(|_| index.planner.rules.dedupes);
        index.store = source_of_outcomes.map(|store| Archive::open(store.path())).transpose()?;
        let output_name = self.files.output_name();
        Ok(Checked { index, stream, store, output_name, output_backup, stale_simulated, has_job_changed })
    }

    /// Returns the variants that are not as the store has recorded them, which needs consent.
    fn check_change_of_job(&self, archive: &Archive, manifest: &Manifest) -> Result<Vec<Arc<str>>> {
        let mut changes = BTreeMap::new();
        for (factory, identity) in &self.runs {
            let Some(recorded) = manifest.identity_of(&factory.variant_name()) else { continue };
            let parts = Vec::from_iter(self.former_hashes.renew(recorded.clone(), identity).differences(identity));
            changes.extend(Change::of(parts, factory).map(|change| (factory.variant_name(), change)));
        }
        let changed_from = manifest.job.as_ref().filter(|_| !changes.is_empty());
        self.model_kinds.check_fit(archive, StoreUse::Rows { changed_from })?;
        if !changes.is_empty() && !self.rules.rerun.accepts_changes {
            return Err(changed_job(archive, &changes, &self.rules)?);
        }
        Ok(changes.into_keys().collect())
    }

    /// Once a store has variants, the job as it is written is its variant `base`, unless the others are shelved.
    fn follow_naming(&mut self, archive: &Archive, manifest: &Manifest) -> Result<()> {
        let has_shelf = self.rules.follows_rows && !self.tasks.is_stream();
        let had_variants = manifest.naming().has_variants;
        self.rules.naming.has_variants |= had_variants && !has_shelf;
        if self.rules.naming.has_variants != had_variants && manifest.unfinished_cluster_run.is_some() {
            let why = "its last run was on a cluster and did not end; finish it before you add variants";
            return Err(JobError::file(archive.path(), why));
        }
        Ok(())
    }

    /// Repeats have ids of their own, so a run with them and one without would each pay for every row.
    fn check_repeats(&self, archive: &Archive, manifest: &Manifest) -> Result<()> {
        let why = match (manifest.repeats.0, self.rules.naming.repeats.0) {
            (Some(before), None) => format!("its rows were run with --repeat {before}; give that again"),
            (None, Some(_)) => "its rows were run without --repeat; leave that out".to_owned(),
            _ => return Ok(()),
        };
        Err(JobError::file(archive.path(), format!("{why}, or choose another output")))
    }

    /// Workers may be adding to any journal, so no other process can.
    fn check_scores_may_change(&self, archive: &Archive, manifest: &Manifest) -> Result<()> {
        let versions = self.scores.as_ref().map_or([0, 0], |scores| [scores.version(), scores.former_version]);
        let has_changed = !versions.contains(&manifest.scores_version.unwrap_or(0));
        if has_changed && manifest.unfinished_cluster_run.is_some() {
            let why = "its last run was on a cluster and did not end; finish it before you change the scores";
            return Err(JobError::file(archive.path(), why));
        }
        Ok(())
    }

    /// Fails if the store is behind the output.
    fn compare_output(&self, archive: &Archive) -> Result<Finding> {
        let Some(output) = &self.files.output else { return Ok(Finding::Intact) };
        match audit(output, self.files.output_name().as_deref(), archive)? {
            Finding::StoreIsBehind(task) => {
                let why = format!(
                    "it has a result of task `{task}` that the store {} lacks, so continuing would repeat work. \
                     Restore the whole store, with its -wal file if it had one. Or move the output away to run \
                     such tasks again, or use --fresh to start over",
                    archive.path().display()
                );
                Err(JobError::file(output, why))
            }
            finding => Ok(finding),
        }
    }
}

/// The store's manifest, and a view of the store if it holds any task.
fn read_store(store: &SqliteStore) -> Result<(Manifest, Option<Archive>)> {
    let archive = Archive::open(store.path())?;
    archive.check_whole()?;
    Ok((archive.manifest()?, (!archive.is_empty()?).then_some(archive)))
}

/// What the answers of all these variants have.
pub(super) fn answer_shape(factories: &[Arc<TaskFactory>]) -> Shape {
    let first = &factories[0].answer_shape;
    if factories.iter().all(|factory| factory.answer_shape == *first) { first.clone() } else { Shape::Any }
}
