//! One run of a job over a task file: checked first, continued from its store, and put in order at the end.

mod executor;
mod files;
mod index;
mod run;
mod sink;

use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;

pub(crate) use self::executor::Executor;
use self::files::Files;
use self::index::{Index, Rules};
pub use self::run::{Ending, Running, Summary};
use self::sink::Sink;
use super::fingerprints::changes;
use super::task_factory::TaskFactory;
use super::{JobError, Output, PreparedJob, Tasks};
use crate::agent::FailureKind;
use crate::store::SqliteStore;
use crate::store::sqlite::{Archive, with_suffix};

// What a run notes in its store, for the next.
const FINGERPRINTS: &str = "job";
/// Set while a cluster may hold records that the store lacks.
pub(crate) const CLUSTER_NOTE: &str = "cluster";
const OUTPUT: &str = "output";

/// Which failed tasks run again, from their start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Retry {
    /// Every one.
    All,
    /// Those that failed for this cause.
    Kind(FailureKind),
}

/// The settings of one run. With a file as its output the store is that file's name plus `.db`,
/// and the same batch again continues the job.
#[derive(Debug)]
#[must_use]
pub struct Batch {
    tasks: Tasks,
    output: Output,
    store: Option<PathBuf>,
    rules: Rules,
    pub(crate) fresh: bool,
}

impl Batch {
    /// A run from these tasks to this output.
    pub fn new(tasks: Tasks, output: Output) -> Self {
        let store = output.path().map(|path| with_suffix(path, ".db"));
        Self { tasks, output, store, rules: Rules::default(), fresh: false }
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

    /// Runs these failed tasks again. It may be given more than once.
    pub fn retry(mut self, which: Retry) -> Self {
        self.rules.retry.push(which);
        self
    }

    /// Goes on although a row, model, prompt or tool declaration has changed. Ended tasks stay.
    pub fn accept_changes(mut self, accept: bool) -> Self {
        self.rules.accept_changes = accept;
        self
    }

    /// Starts over, and keeps the old output and store as `.bak`.
    pub fn fresh(mut self, fresh: bool) -> Self {
        self.fresh = fresh;
        self
    }

    #[cfg(feature = "cluster")]
    pub(crate) fn accepts_changes(&self) -> bool {
        self.rules.accept_changes
    }

    /// Checks the tasks, the output and the store, and starts the job's runtime.
    ///
    /// # Errors
    ///
    /// If any of them is not as it should be. Nothing has then been spent or lost.
    pub async fn start(self, job: PreparedJob) -> Result<Running, JobError> {
        self.start_on(job, async |mut job: PreparedJob, store| {
            if let Some(store) = store {
                job = job.with_store(store)?;
            }
            let runtime: Arc<dyn Executor> = Arc::new(job.start().await?);
            Ok((job, runtime))
        })
        .await
    }

    /// The same, with the tasks run by whatever `launch` starts.
    pub(crate) async fn start_on(
        self,
        job: PreparedJob,
        launch: impl AsyncFnOnce(PreparedJob, Option<SqliteStore>) -> Result<(PreparedJob, Arc<dyn Executor>), JobError>,
    ) -> Result<Running, JobError> {
        let Self { tasks, output, store, rules, fresh } = self;
        let task_factory = if tasks.is_prompt() { job.task_factory()?.lenient() } else { job.task_factory()?.clone() };
        let files = Files::new(tasks.path(), output.path(), store.as_deref())?;
        let (fingerprints, accept_changes) = (job.fingerprints(), rules.accept_changes);

        let (prints, output_name) = (fingerprints.clone(), files.output_name());
        let checked = blocking(move || {
            // An earlier run's store is held from here on, so what is read of it stays true.
            let earlier = files.earlier_store(fresh)?;
            let archive = earlier.as_ref().map(|store| Archive::open(store.path())).transpose()?;
            let has_past = archive.as_ref().map(Archive::is_empty).transpose()? == Some(false);
            let before =
                archive.as_ref().filter(|_| has_past).map(|archive| archive.note(FINGERPRINTS)).transpose()?.flatten();
            if let Some(changed) = before.and_then(|before| changes(&before, &prints)).filter(|_| !accept_changes) {
                return Err(index::changed(&format!("the job has changed since its last run: {changed}")));
            }
            let last_output = archive.as_ref().map(|archive| archive.note(OUTPUT)).transpose()?.flatten();
            files.protect_output(fresh || (has_past && files.belong_together(last_output)))?;
            let mut index = Index::new(task_factory, rules, archive.filter(|_| has_past), tasks.name())?;
            let stream = if tasks.is_stream() { Some(tasks) } else { index.take_file(tasks).map(|()| None)? };
            if fresh {
                files.set_aside()?;
            }
            let store = earlier.map_or_else(|| files.create_store(), |store| Ok(Some(store)))?;
            Ok((index, stream, store))
        });
        let (index, stream, store) = checked.await?;

        let books = Arc::new(Mutex::new(run::Books::default()));
        let (job, executor) =
            launch(job.configure(|builder| builder.observer(Arc::clone(&books))), store.clone()).await?;
        let index = Arc::new(Mutex::new(index));
        let opened = async {
            if let Some(store) = &store {
                store.set_note(FINGERPRINTS, &fingerprints).await?;
                if let Some(name) = &output_name {
                    store.set_note(OUTPUT, name).await?;
                }
            }
            let (index, path) = (Arc::clone(&index), store.as_ref().map(|store| store.path().to_owned()));
            blocking(move || Sink::open(output, index, path.map(Archive::open).transpose()?)).await
        };
        match opened.await {
            Ok(sink) => Ok(Running { job, executor, store, index, stream, sink, books }),
            Err(error) => {
                executor.shutdown().await;
                Err(error)
            }
        }
    }
}

pub(super) fn check_tasks(task_factory: &TaskFactory, tasks: Tasks) -> Result<u64, JobError> {
    let mut index = Index::new(task_factory.clone(), Rules::default(), None, tasks.name())?;
    index.take_file(tasks).map(|()| index.counts.total)
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, JobError> + Send + 'static,
) -> Result<T, JobError> {
    tokio::task::spawn_blocking(work).await.map_err(JobError::new)?
}
