//! What is checked before a run starts, so that a mistake costs no money and no results.

use std::path::PathBuf;
use std::sync::Arc;

use super::audit::{Finding, audit};
use super::files::{Files, back_up};
use super::redo::ActiveRedo;
use super::row_list::RowList;
use super::rules::{Rules, changed_job_error};
use super::{Edits, Index, Planner};
use crate::job::data::tasks::Tasks;
use crate::job::eval::Scores;
use crate::job::setup::{FormerHashes, StoreUse, TaskFactory};
use crate::job::{JobError, Result};
use crate::runtime::Scorer;
use crate::store::sqlite::{Manifest, ModelKinds, TaskNumber, follow_links};
use crate::store::{Archive, Identity, SqliteStore};
use crate::text::list;

const MAX_CHANGES_LISTED: usize = 8;

pub(super) struct Checks {
    pub(super) tasks: Tasks,
    pub(super) files: Files,
    pub(super) task_factory: TaskFactory,
    pub(super) rules: Rules,
    pub(super) identity: Identity,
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
        let fresh = self.rules.fresh;
        // An existing store is held from here on, so what is read of it stays true.
        let existing_store = self.files.existing_store(fresh)?;
        let (manifest, earlier_run) = existing_store.as_ref().map(read_store).transpose()?.unwrap_or_default();
        let (mut has_job_changed, mut stale_simulated) = (false, Vec::new());
        if let Some(archive) = &earlier_run {
            match &manifest.job {
                Some(recorded) => has_job_changed = self.check_change_of_job(archive, recorded)?,
                // Only a server or a session has used the store so far.
                None => stale_simulated = self.model_kinds.check_fit(archive, StoreUse::Tasks)?,
            }
            self.rules.is_after_sample = manifest.is_after_sample;
            // Any other run would pay again for the rows of shelved tasks.
            self.rules.follows_rows |= archive.has_shelved_tasks()?;
            self.check_repeats(archive, &manifest)?;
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

        let unfinished = manifest.redo.filter(|_| !has_job_changed);
        let begin = |redo| {
            ActiveRedo::begin(redo, unfinished, self.scores.clone(), self.task_factory.clone(), earlier_run.as_ref())
        };
        let redo = self.rules.redo.as_ref().map(begin).transpose()?;
        self.task_factory.columns.extend(redo.as_ref().map(ActiveRedo::columns).unwrap_or_default());
        let edits = Edits {
            task_factory: self.task_factory.clone(),
            scores: self.scores,
            must_wait: manifest.unfinished_cluster_run.is_some(),
        };
        let planner = Planner::new(self.rules, self.tasks.name(), redo, edits);
        let mut index = Index::new(self.task_factory, planner, earlier_run)?;
        index.columns.has_other_id_field = self.tasks.has_other_id_field();
        let stream = if self.tasks.is_stream() {
            Some(self.tasks)
        } else {
            index.row_list =
                row_list.map(|path| RowList::create(path, &index.task_factory, &index.planner)).transpose()?;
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
        let output_name = self.files.output_name();
        Ok(Checked { index, stream, store, output_name, output_backup, stale_simulated, has_job_changed })
    }

    /// Returns whether the job is another than the one that the store has `recorded`, which needs consent.
    fn check_change_of_job(&self, archive: &Archive, recorded: &Identity) -> Result<bool> {
        let changes = self.former_hashes.renew(recorded.clone(), &self.identity).differences(&self.identity);
        let has_changed = !changes.is_empty();
        self.model_kinds.check_fit(archive, StoreUse::Rows { changed_from: has_changed.then_some(recorded) })?;
        if has_changed && !self.rules.accept_changes {
            return Err(changed_job_error(&list(changes.iter().take(MAX_CHANGES_LISTED)), self.rules.redo.is_some()));
        }
        Ok(has_changed)
    }

    /// Repeats have ids of their own, so a run with them and one without would each pay for every row.
    fn check_repeats(&self, archive: &Archive, manifest: &Manifest) -> Result<()> {
        let why = match (manifest.repeats.0, self.rules.repeats.0) {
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
