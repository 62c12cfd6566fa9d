//! One run of a job over a task file: checked first, continued from its store, and put in order at the end.

mod audit;
mod backpressure;
mod bad_rows;
mod changes;
mod checks;
mod digest;
mod draft;
mod edits;
mod executor;
mod feed;
mod files;
mod index;
mod planner;
mod projection;
mod queue;
mod redo;
mod row;
mod row_list;
mod rules;
mod running;
mod selection;
mod sink;
mod stall;
mod summary;
mod tally;

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexSet;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use self::checks::{Checked, Checks};
use self::digest::Digest;
use self::edits::Edits;
pub(crate) use self::executor::Executor;
use self::executor::StopOnDrop;
use self::files::Files;
use self::index::Index;
use self::planner::Planner;
pub use self::redo::Redo;
use self::row::CheckedRow;
use self::rules::{Rules, Sample};
pub use self::running::Running;
pub use self::selection::Retry;
use self::selection::Selection;
use self::sink::Sink;
pub use self::summary::{Ending, Summary};
use self::tally::Tally;
use crate::agent::{Repeats, Scoring};
use crate::job::data::results::{Format, Output};
use crate::job::data::tasks::Tasks;
use crate::job::eval::Scores;
use crate::job::eval::requirement::Requirement;
use crate::job::eval::verdicts::score_from_journal;
use crate::job::setup::{FormerHashes, PreparedJob, TaskFactory, TaskSizes};
use crate::job::{JobError, Result};
use crate::report::{LastRun, Report, ScoreSummary, VariantReport};
use crate::runtime::Scorer;
use crate::store::sqlite::{Archive, Manifest, with_suffix};
use crate::store::{Identity, SqliteStore};
use crate::template::Shape;
use crate::usage::Usd;

/// The settings of one run. With a file as its output the store is that file's name plus `.db`,
/// and the same run again continues the job.
#[derive(Debug)]
#[must_use]
pub struct Batch {
    tasks: Tasks,
    output: Output,
    store: Option<PathBuf>,
    pub(crate) rules: Rules,
    /// A JSON Lines file that gets all results too, at the end.
    pub(crate) copy: Option<PathBuf>,
    /// A file that gets the ids of each row's tasks.
    pub(crate) row_list: Option<PathBuf>,
}

impl Batch {
    /// A run from these tasks to this output.
    pub fn new(tasks: Tasks, output: Output) -> Self {
        let store = output.path().map(|path| with_suffix(path, ".db"));
        Self { tasks, output, store, rules: Rules::default(), copy: None, row_list: None }
    }

    /// Keeps the store here instead, or keeps none.
    pub fn store(mut self, path: Option<PathBuf>) -> Self {
        self.store = path;
        self
    }

    /// Runs only the first rows.
    pub fn limit(mut self, rows: u64) -> Self {
        self.rules.limit = Some(rows);
        self
    }

    /// Runs only this many rows, chosen at random by their ids. With the same seed, a larger sample includes a
    /// smaller one.
    pub fn sample(mut self, rows: u64, seed: u64) -> Self {
        self.rules.sample = Some(Sample { rows, seed });
        self
    }

    /// Runs each row this many times, as the tasks `ID#1`, `ID#2` and so on.
    pub fn repeat(mut self, times: NonZeroU32) -> Self {
        self.rules.naming.repeats = Repeats(Some(times));
        self
    }

    /// Runs these ended rows again, and no others. Each keeps its result until its new attempt has ended. If the redo
    /// is cut off, the same run continues it and redoes no row twice.
    pub fn redo(mut self, which: Redo) -> Self {
        self.rules.rerun.redo = Some(which);
        self
    }

    /// Runs these failed tasks again. It may be given more than once. After a sample, it starts no other row.
    pub fn retry(mut self, which: Retry) -> Self {
        self.rules.rerun.retry.push(which);
        self
    }

    /// Continues although a row, model, prompt or tool declaration has changed. Ended tasks stay.
    pub fn accept_changes(mut self, accept: bool) -> Self {
        self.rules.rerun.accepts_changes = accept;
        self
    }

    /// Starts over, and keeps the old output and store as `.bak`.
    pub fn fresh(mut self, fresh: bool) -> Self {
        self.rules.rerun.starts_over = fresh;
        self
    }

    /// Stops counting the money that earlier runs left in doubt, as [`SqliteStore::write_off`] does.
    pub fn write_off(mut self, write_off: bool) -> Self {
        self.rules.write_off = write_off;
        self
    }

    /// Only cancels and collects the providers' open batches, and sends no request.
    pub fn cancel_batches(mut self, cancel: bool) -> Self {
        self.rules.cancels_batches = cancel;
        self
    }

    /// Checks the tasks, the output and the store, and starts the job's runtime.
    ///
    /// # Errors
    ///
    /// If any of them is not as it should be. Nothing has then been spent or lost.
    pub async fn start(self, mut job: PreparedJob) -> Result<Running> {
        job.open_cache().await?;
        self.start_on(job, async |mut job: PreparedJob, store| {
            if let Some(store) = store {
                job = blocking(move || job.with_checked_store(store)).await?;
            }
            let runtime: Arc<dyn Executor> = Arc::new(job.start().await?);
            Ok((job, runtime))
        })
        .await
    }

    /// The same, with the tasks run by whatever `launch` starts.
    pub(crate) async fn start_on(
        self,
        mut job: PreparedJob,
        launch: impl AsyncFnOnce(PreparedJob, Option<SqliteStore>) -> Result<(PreparedJob, Arc<dyn Executor>)>,
    ) -> Result<Running> {
        let Self { tasks, output, store, mut rules, copy, row_list } = self;
        let tasks = job.fit(tasks);
        rules.naming.has_variants = !job.chosen_variants.is_empty();
        (rules.dedupes, rules.has_cache) = (job.spec.file.job.dedupe, job.spec.cache().is_some());
        let Rules { cancels_batches, write_off, dedupes, .. } = rules;
        let runs = job.runs_over(&tasks)?;
        job.scores = job.scores.map(|scores| Arc::new(scores.for_tasks_in(&tasks.folder())));
        let identity = job.identity();
        let model_kinds = job.model_kinds();
        let grace = job.builder.grace;
        let checked = blocking({
            let output = output.path().map(PathBuf::from);
            let runs = runs.clone();
            let former_hashes = FormerHashes::of(&job);
            let scores = job.scores.clone();
            move || {
                let files = Files::new(tasks.path(), output.as_deref(), store.as_deref())?;
                Checks { tasks, files, runs, rules, former_hashes, scores, model_kinds }.run(row_list)
            }
        });
        let Checked { index, stream, store, output_name, output_backup, stale_simulated, has_job_changed } =
            checked.await?;
        let redo = index.planner.selection.redo.as_ref().map(|redo| redo.unfinished.clone());
        let (naming, chosen) = (index.planner.rules.naming, index.chosen_variants());
        let answer_shape = checks::answer_shape(&index.factories);
        let is_sampled = index.planner.rules.leaves_sample();
        job.builder.has_other_tasks = index.row_count > 1;
        let index = Arc::new(Mutex::new(index));
        let written_off = match &store {
            _ if !write_off => None,
            Some(store) => Some(store.write_off().await?),
            None => Some(Usd::ZERO),
        };

        if let Some(store) = &store {
            let (path, scores, chosen) = (store.path().to_owned(), job.scores.clone(), chosen.clone());
            let earlier_variants = blocking(move || {
                let archive = Archive::open(path)?;
                rescore(&archive, scores.as_deref())?;
                Ok(archive.manifest()?.variant_names())
            });
            let variants: IndexSet<_> = earlier_variants.await?.into_iter().chain(chosen).collect();
            job.builder.stored_variants = variants.into_iter().collect();
        }

        let totals = Tally::new(naming);
        let mut job = job.with_scores().configure(|builder| builder.observer_without_text(totals.clone()));
        job.builder.cancels_batches = cancels_batches;
        let (job, executor) = launch(job, store.clone()).await?;

        let opened = async {
            if let Some(store) = &store {
                let (kinds, path) = (job.model_kinds(), store.path().to_owned());
                blocking(move || kinds.record(&Archive::open(path)?, &stale_simulated)).await?;
                let output_name = output_name.clone();
                let scores_version = job.scores().map_or(0, Scorer::version);
                let record_start = move |manifest: &mut Manifest| {
                    // A file that is only written whole stays as the last run left it.
                    if output_name
                        .as_ref()
                        .is_some_and(|name| Format::of(Path::new(name)).is_ok_and(Format::can_append))
                    {
                        manifest.final_output = None;
                    }
                    manifest.output_name = output_name.or(manifest.output_name.take());
                    // The redo of another job must not pass for this one's.
                    manifest.redo = redo.or(manifest.redo.take().filter(|_| !has_job_changed));
                    for (factory, identity) in runs {
                        manifest.used_fields.get_or_insert_default().extend(factory.fields.iter().cloned());
                        manifest.reads_files |= factory.reads_files;
                        if naming.has_variants || !manifest.variants.is_empty() {
                            manifest.set_variant(factory.variant_name(), identity);
                        }
                    }
                    // A variant that this run leaves out may have other answers.
                    let has_others = manifest.variants.len() > chosen.len().max(1);
                    manifest.answer_shape = Some(if has_others { Shape::Any } else { answer_shape });
                    (manifest.job, manifest.chosen_variants) = (Some(identity), chosen);
                    manifest.has_duplicates |= dedupes;
                    manifest.scores_version = Some(scores_version);
                    manifest.repeats = manifest.repeats.max(naming.repeats);
                    manifest.is_after_sample = is_sampled;
                };
                store.set_status(&LastRun::default(), record_start).await?;
            }
            let path = store.as_ref().map(|store| store.path().to_owned());
            blocking(move || Sink::open(output, copy, index, path.map(Archive::open).transpose()?)).await
        };
        match opened.await {
            Ok(sink) => Ok(Running {
                _stop: StopOnDrop(Arc::clone(&executor)),
                run: running::Run::new(job, executor, store, totals, &sink),
                stream,
                sink,
                output_name,
                output_backup,
                written_off,
                grace,
                interrupted: CancellationToken::new(),
            }),
            Err(error) => {
                executor.shutdown().await;
                Err(error)
            }
        }
    }
}

/// Renews the scores of the ended tasks. It blocks.
fn rescore(archive: &Archive, scores: Option<&Scores>) -> Result<()> {
    match scores {
        Some(scores) if scores.need_journal() => archive.rescore(scores.version(), true, |line, state| {
            let result = serde_json::from_str(line).ok()?;
            Some(score_from_journal(scores, &result, state, &state.start()?.attachments, &Default::default()))
        })?,
        Some(scores) => {
            archive
                .rescore(scores.version(), false, |line, _| Some(scores.of_line(&serde_json::from_str(line).ok()?)))?;
        }
        None => archive.rescore(0, false, |_, _| Some(Scoring::default()))?,
    }
    Ok(())
}

impl PreparedJob {
    /// Its [runs](Self::runs), with factories that fit these `tasks`.
    fn runs_over(&self, tasks: &Tasks) -> Result<Vec<(Arc<TaskFactory>, Identity)>> {
        let fit = |(factory, identity): (TaskFactory, _)| {
            let factory = if tasks.is_prompt() { factory.lenient() } else { factory };
            (Arc::new(factory.for_tasks_in(&tasks.folder())), identity)
        };
        Ok(self.runs()?.into_iter().map(fit).collect())
    }

    /// Refuses a requirement that names something which the report of a run cannot have.
    pub(crate) fn check_requirement(&self, requirement: &Requirement) -> Result<()> {
        let names = self.scores().map(Scores::names).unwrap_or_default();
        let by_k = BTreeMap::from([(1, 0.0)]);
        let score = ScoreSummary { pass_at_k: by_k.clone(), pass_all_k: by_k, ..ScoreSummary::default() };
        let scores: BTreeMap<_, _> = names.into_iter().map(|name| (name.to_owned(), score.clone())).collect();
        let variant = VariantReport { scores: scores.clone(), ..VariantReport::default() };
        let mut report = Report::default();
        report.variants = self.chosen_variants.iter().map(|name| (Arc::clone(name), variant.clone())).collect();
        report.scores = if self.chosen_variants.len() > 1 { BTreeMap::new() } else { scores };
        let known_only_afterwards = ["models", "tools", "cost_by_cause", "waited_ms", "pass_at_k", "pass_all_k"];
        requirement.check_names(&serde_json::json!(report), &known_only_afterwards)
    }

    /// Checks every row in every variant, and queues none. Gives the sizes in each, and the start of the first
    /// task.
    pub(crate) fn measure_tasks(&self, tasks: Tasks) -> Result<(Vec<TaskSizes>, crate::agent::Start)> {
        let tasks = self.fit(tasks);
        let factories: Vec<_> = self.runs_over(&tasks)?.into_iter().map(|(factory, _)| factory).collect();
        let mut rules = Rules { limit: Some(0), dedupes: true, ..Rules::default() };
        rules.naming.has_variants = factories.len() > 1;
        let (selection, edits) = (Selection::new(&rules, None), Edits { scores: None, must_wait: false });
        let mut index = Index::new(factories, Planner::new(rules, tasks.name(), selection, edits), None)?;
        index.add_file(tasks)?;
        let first_task = index.factories[0].task(index.first_row.take()).map_err(JobError::new)?;
        Ok((index.sizes, first_task.start))
    }
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    crate::threads::blocking(work).await.map_err(JobError::new)?
}
