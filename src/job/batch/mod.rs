//! One run of a job over a task file: checked first, continued from its store, and put in order at the end.

mod audit;
mod checks;
mod digest;
mod executor;
mod feed;
mod files;
mod index;
mod rehearsal;
mod run;
mod sink;
mod stall;
mod summary;

use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;

use self::audit::FinalOutput;
use self::checks::{Checked, Checks};
pub(crate) use self::executor::Executor;
use self::executor::StopOnDrop;
use self::files::Files;
use self::index::{Index, Rules};
use self::rehearsal::ModelKinds;
use self::run::RecordCounter;
pub use self::run::Running;
use self::sink::Sink;
pub use self::summary::{Ending, Summary};
use super::fingerprints::Fingerprints;
use super::task_factory::TaskFactory;
use super::{JobError, Output, PreparedJob, Tasks};
use crate::agent::FailureKind;
use crate::report::Totals;
use crate::store::SqliteStore;
pub(crate) use crate::store::sqlite::CLUSTER_NOTE;
use crate::store::sqlite::{Archive, with_suffix};
use crate::usage::Usd;

// The names of the notes that a run leaves in its store for the next.
const FINGERPRINTS_NOTE: &str = "job";
const OUTPUT_NOTE: &str = "output";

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
    write_off: bool,
}

impl Batch {
    /// A run from these tasks to this output.
    pub fn new(tasks: Tasks, output: Output) -> Self {
        let store = output.path().map(|path| with_suffix(path, ".db"));
        Self { tasks, output, store, rules: Rules::default(), fresh: false, write_off: false }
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

    /// Stops counting the money that earlier runs left in doubt, as [`SqliteStore::write_off`] does.
    pub fn write_off(mut self, write_off: bool) -> Self {
        self.write_off = write_off;
        self
    }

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
                job = blocking(move || job.with_store(store)).await?;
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
        let Self { tasks, output, store, rules, fresh, write_off } = self;
        let task_factory = if tasks.is_prompt() { job.task_factory()?.lenient() } else { job.task_factory()?.clone() };
        let fingerprints = job.fingerprints();
        let checked = blocking({
            let output = output.path().map(PathBuf::from);
            let fingerprints = fingerprints.clone();
            let model_kinds = ModelKinds::of(&job);
            move || {
                let files = Files::new(tasks.path(), output.as_deref(), store.as_deref())?;
                Checks { tasks, files, task_factory, rules, fingerprints, model_kinds, fresh }.run()
            }
        });
        let Checked { index, stream, store, output_name, output_backup } = checked.await?;
        let counts = Arc::clone(&index.counts);
        let index = Arc::new(Mutex::new(index));
        let written_off = match &store {
            _ if !write_off => None,
            Some(store) => Some(store.write_off().await?),
            None => Some(Usd::ZERO),
        };

        let totals = Arc::new(Mutex::new(Totals::default()));
        let job = job.configure(|builder| builder.observer(RecordCounter(Arc::clone(&totals))));
        let (job, executor) = launch(job, store.clone()).await?;

        let opened = async {
            if let Some(store) = &store {
                write_notes(store, &fingerprints, output_name.as_deref()).await?;
            }
            open_sink(output, Arc::clone(&index), store.as_ref()).await
        };
        match opened.await {
            Ok(sink) => Ok(Running {
                executor: StopOnDrop(executor),
                job,
                store,
                index,
                counts,
                stream,
                sink,
                totals,
                output_name,
                output_backup,
                written_off,
            }),
            Err(error) => {
                executor.shutdown().await;
                Err(error)
            }
        }
    }
}

/// Leaves what the next run's checks compare with.
async fn write_notes(
    store: &SqliteStore,
    fingerprints: &Fingerprints,
    output_name: Option<&str>,
) -> Result<(), JobError> {
    store.set_note(FINGERPRINTS_NOTE, fingerprints).await?;
    if let Some(name) = output_name {
        store.set_note(OUTPUT_NOTE, &name).await?;
        store.set_note(FinalOutput::NOTE, &None::<FinalOutput>).await?;
    }
    Ok(())
}

async fn open_sink(output: Output, index: Arc<Mutex<Index>>, store: Option<&SqliteStore>) -> Result<Sink, JobError> {
    let store_path = store.map(|store| store.path().to_owned());
    blocking(move || {
        let archive = store_path.map(Archive::open).transpose()?;
        Sink::open(output, index, archive)
    })
    .await
}

/// Checks every row, and returns how many there are.
pub(super) fn check_tasks(task_factory: &TaskFactory, tasks: Tasks) -> Result<u64, JobError> {
    let mut index = Index::new(task_factory.clone(), Rules::default(), None, tasks.name())?;
    index.add_file(tasks)?;
    let counts = *index.counts.lock();
    Ok(counts.total.unwrap_or(0))
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, JobError> + Send + 'static,
) -> Result<T, JobError> {
    tokio::task::spawn_blocking(work).await.map_err(JobError::new)?
}
