//! The run itself: submits tasks, passes results on, and decides when it is over.

mod closing;

use std::convert::Infallible;
use std::fmt;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::planner::Counts;
use super::sink::{Sink, WrittenFile};
use super::stall::Stall;
use super::{Digest, Ending, Executor, Index, StopOnDrop, Summary, Tally, backpressure, feed};
use crate::agent::TaskResult;
use crate::job::data::tasks::Tasks;
use crate::job::setup::PreparedJob;
use crate::job::{JobError, Result};
use crate::limit::{Control, ControlError, StopReason};
use crate::report::{LastRun, Progress, only};
use crate::runtime::{OutcomeQueue, Task, TaskOutcome, Unfinished, footprint};
use crate::store::sqlite::FinalOutput;
use crate::store::{Archive, SqliteStore};
use crate::threads;
use crate::usage::Usd;

const TICK: Duration = Duration::from_millis(100);
const TICKS_PER_STATUS: u64 = 10;
/// Fewer tasks than this say little about the rate of failure.
const SAMPLE_FOR_FAILURE_RATE: u64 = 20;
const RESULTS_QUEUE: usize = 1024;
/// How long a stream gets to take the last results of a run that was stopped.
const LAST_WRITE: Duration = Duration::from_secs(1);

/// A run that has passed its checks. No task starts until [`finish`](Self::finish) is awaited.
///
/// Dropping it, or that future, stops the run and leaves its tasks open for the next. Requests in
/// flight are then lost, so [`stopper`](Self::stopper) is the cheaper way.
#[must_use]
pub struct Running {
    pub(super) _stop: StopOnDrop,
    pub(super) run: Run,
    /// The tasks, if they are read as the run goes. Those of a file are in the index already.
    pub(super) stream: Option<Tasks>,
    pub(super) sink: Sink,
    pub(super) output_name: Option<String>,
    pub(super) output_backup: Option<PathBuf>,
    /// What was written off before this run, if that was asked for.
    pub(crate) written_off: Option<Usd>,
    pub(super) grace: Duration,
    /// Cancelled by the [`stopper`](Self::stopper).
    pub(super) interrupted: CancellationToken,
}

impl Running {
    pub(crate) fn job(&self) -> &PreparedJob {
        &self.run.job
    }

    /// The output, if it is a file.
    pub fn output_path(&self) -> Option<&Path> {
        self.sink.path.as_deref()
    }

    /// The store, if there is one.
    pub fn store_path(&self) -> Option<&Path> {
        self.run.store.as_ref().map(SqliteStore::path)
    }

    /// The ended tasks that this run only takes to a judge.
    pub(crate) fn to_judge(&self) -> u64 {
        self.run.counts.lock().to_judge
    }

    /// Where the job stands before this run.
    pub fn progress(&self) -> Progress {
        self.run.progress()
    }

    /// A function that stops the run, as a signal should: what is in flight finishes and is saved.
    /// An output stream that nobody reads is given up within the job's `grace`.
    pub fn stopper(&self) -> impl Fn() + Send + Sync + use<> {
        // Weak, so that it does not keep the store of a dropped run locked.
        let executor = Arc::downgrade(&self.run.executor);
        let interrupted = self.interrupted.clone();
        move || {
            interrupted.cancel();
            if let Some(executor) = executor.upgrade() {
                executor.stop();
            }
        }
    }

    /// A function that changes the run's budget or concurrency, or pauses or resumes it. A lowered budget
    /// is written to the store for later runs, which blocks briefly.
    pub fn controller(&self) -> impl Fn(Control) -> Result<(), ControlError> + Send + Sync + use<> {
        let executor = Arc::downgrade(&self.run.executor);
        let store = self.store_path().map(Path::to_owned);
        move |control| {
            executor.upgrade().ok_or(ControlError::Stopped)?.control(control)?;
            if let (Control::Budget(cap), Some(store)) = (control, &store) {
                // An error is ignored, since a store that cannot be written also stops the tasks.
                let _ = Archive::open(store)
                    .and_then(|archive| archive.update_manifest(|manifest| manifest.budget.set(cap)));
            }
            Ok(())
        }
    }

    /// Runs the tasks, and calls `on_progress` ten times a second.
    pub async fn finish(self, mut on_progress: impl FnMut(&Progress)) -> Summary {
        let Self { _stop, mut run, stream, sink, output_name, output_backup, grace, interrupted, .. } = self;
        let is_stream = sink.path.is_none();
        run.started = Instant::now();
        let (results, to_write) = mpsc::channel(RESULTS_QUEUE);
        let store = run.store.clone();
        let writer = threads::spawn("regie-output", async move {
            // Keeps the next run away from the output, should this one be dropped.
            let _store = store;
            sink.drain(to_write).await
        });
        let writer = async {
            writer.map_err(JobError::new)?.await.map_err(|_| JobError::new("the writer of the output panicked"))?
        };
        let cancels_batches = run.index.lock().planner.rules.cancels_batches;
        let tasks;
        (tasks, run.duplicates) = feed::spawn(Arc::clone(&run.index), stream);

        let run_to_end = async {
            let cut_short = run.run_tasks(tasks, &results, &mut on_progress).await;
            // A batch whose tasks are gone is cancelled too.
            while cancels_batches
                && run.executor.stop_reason().is_none()
                && !run.executor.stats().open_batches.is_empty()
            {
                tokio::time::sleep(TICK).await;
            }
            run.executor.shutdown().await;
            // The writer finishes once its channel is closed. Only now are the costs of unclaimed replies in the store.
            drop(results);
            cut_short
        };
        let run_and_write = async {
            let cut_short = tokio::select! {
                biased;
                cut_short = run_to_end => cut_short,
                never = run.serve_controls() => match never {},
            };
            let written = run.output_given_up.run_until_cancelled(writer).await;
            (
                cut_short,
                written.ok_or_else(|| JobError::new("the output was not being read, and lacks the last results")),
            )
        };
        let (cut_short, written) = tokio::select! {
            biased;
            outcome = run_and_write => outcome,
            never = run.give_up_output(&interrupted, grace), if is_stream => match never {},
        };
        let mut output_backups = Vec::from_iter(output_backup);
        let mut cut_cells = 0;
        let ending = match written.flatten() {
            Ok(file) => {
                if let Some(WrittenFile { digest, backups, cut_cells: cut }) = file {
                    run.note_output(FinalOutput { name: output_name, digest }).await;
                    output_backups.extend(backups);
                    cut_cells = cut;
                }
                run.ending(cut_short)
            }
            Err(error) => Ending::Broken(error.to_string()),
        };
        Summary { cut_cells, ..run.close(ending, output_backups).await }
    }
}

impl fmt::Debug for Running {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Running").field("job", self.job()).field("output", &self.output_path()).finish_non_exhaustive()
    }
}

/// A run in progress. Submitting and collecting continue at once, so both share it.
pub(super) struct Run {
    job: PreparedJob,
    executor: Arc<dyn Executor>,
    store: Option<SqliteStore>,
    index: Arc<Mutex<Index>>,
    counts: Arc<Mutex<Counts>>,
    totals: Tally,
    /// Of what has been appended to the output.
    output: Digest,
    started: Instant,
    spent_before: Usd,
    /// Why the run stopped its executor, if it did so before anything else.
    own_ending: Mutex<Option<Ending>>,
    /// Cancelled once the run no longer waits for its output to take results.
    output_given_up: CancellationToken,
    any_submitted: AtomicBool,
    all_submitted: AtomicBool,
    duplicates: Option<feed::Duplicates>,
    /// Whether the last wait for a task brought none.
    is_starved: AtomicBool,
    /// Empty unless ids have variants.
    chosen_variants: Vec<Arc<str>>,
}

impl Run {
    pub(super) fn new(
        job: PreparedJob,
        executor: Arc<dyn Executor>,
        store: Option<SqliteStore>,
        totals: Tally,
        sink: &Sink,
    ) -> Self {
        Self {
            started: Instant::now(),
            spent_before: executor.stats().spent_usd,
            job,
            executor,
            store,
            totals,
            index: Arc::clone(&sink.index),
            counts: Arc::clone(&sink.counts),
            output: sink.digest.clone(),
            own_ending: Mutex::new(None),
            output_given_up: CancellationToken::new(),
            any_submitted: AtomicBool::new(false),
            all_submitted: AtomicBool::new(false),
            duplicates: None,
            is_starved: AtomicBool::new(false),
            chosen_variants: sink.index.lock().chosen_variants(),
        }
    }

    /// Runs until every submitted task has an outcome. If tasks are left, returns why the executor stopped.
    async fn run_tasks(
        &self,
        tasks: feed::Receiver,
        results: &mpsc::Sender<TaskResult>,
        on_progress: &mut impl FnMut(&Progress),
    ) -> Option<StopReason> {
        let (queue, mut outcomes) = mpsc::unbounded_channel();
        let mut submit_all = pin!(self.submit_all(tasks, queue).fuse());
        let mut stall = None;
        let mut ticks = tokio::time::interval(TICK);
        let mut tick = 0;
        let mut cut_short = None;
        loop {
            tokio::select! {
                // Outcomes come before new tasks, so that a slow writer holds those back.
                biased;
                _ = ticks.tick() => {
                    self.report_progress(tick, on_progress);
                    tick += 1;
                    stall = self.stop_if_stalled(stall).await;
                    ticks.reset();
                }
                outcome = outcomes.recv() => match outcome.map(TaskOutcome::into_result) {
                    Some(Ok(result)) => {
                        self.duplicates.iter().for_each(|duplicates| duplicates.tell(&result));
                        self.handle_result(result, results).await;
                    }
                    Some(Err(Unfinished { reason, so_far })) => {
                        cut_short.get_or_insert(reason);
                        // With no store to continue from, what a task has cost must show in the results.
                        if self.store.is_none() && let Some(result) = so_far {
                            self.handle_result(*result, results).await;
                        }
                    }
                    None => break,
                },
                () = &mut submit_all => {}
            }
        }
        if cut_short.is_none() && !self.all_submitted.load(Relaxed) {
            return self.executor.stop_reason();
        }
        cut_short
    }

    /// Submits each task once there is room for it.
    async fn submit_all(&self, mut tasks: feed::Receiver, outcomes: OutcomeQueue) {
        while let Some(task) = self.next_task(&mut tasks).await {
            self.any_submitted.store(true, Relaxed);
            self.executor.submit_to(task, outcomes.clone()).await;
        }
    }

    async fn next_task(&self, tasks: &mut feed::Receiver) -> Option<Task> {
        let next = loop {
            // Standard input may stay silent for ever, so the wait is broken to check for a stop.
            let received = tokio::time::timeout(TICK, tasks.recv()).await;
            if self.executor.stop_reason().is_some() {
                return None;
            }
            self.is_starved.store(received.is_err(), Relaxed);
            if let Ok(next) = received {
                break next;
            }
        };
        match next {
            Some(Ok(task)) => return Some(task),
            Some(Err(error)) if self.any_submitted.load(Relaxed) => self.stop(Ending::Broken(error.to_string())),
            Some(Err(error)) => self.stop(Ending::Refused(error.to_string())),
            None => self.all_submitted.store(true, Relaxed),
        }
        None
    }

    async fn handle_result(&self, result: TaskResult, results: &mpsc::Sender<TaskResult>) {
        self.totals.add_result(&result);
        if let Some(max_rate) = self.job.spec.file.job.max_failure_rate
            && self.failure_rate_exceeds(max_rate)
        {
            self.stop(Ending::FailureRate(max_rate));
        }
        let bytes = footprint::of_value(&result.input) + footprint::of_value(&result.output);
        // The writer has failed. Its error becomes the run's ending.
        if let Some(Err(_)) = self.output_given_up.run_until_cancelled(backpressure::send(results, result, bytes)).await
        {
            self.executor.stop();
        }
    }

    fn failure_rate_exceeds(&self, max_rate: f64) -> bool {
        let totals = &self.totals.lock().totals;
        let count = totals.ended.count();
        count >= SAMPLE_FOR_FAILURE_RATE && totals.ended.failed() as f64 / count as f64 > max_rate
    }

    fn report_progress(&self, tick: u64, on_progress: &mut impl FnMut(&Progress)) {
        let progress = self.progress();
        on_progress(&progress);
        if tick.is_multiple_of(TICKS_PER_STATUS)
            && let Some(store) = self.store.clone()
        {
            let written = self.output.so_far();
            // An error is ignored, since a store that cannot be written also stops the tasks.
            let status = LastRun { progress: Some(progress), ..LastRun::default() };
            tokio::spawn(async move {
                store.set_status(&status, move |manifest| manifest.written_output = Some(written)).await
            });
        }
    }

    /// This run's progress, with the tasks that ended in earlier runs added.
    fn progress(&self) -> Progress {
        // Read before the totals are locked, since every task needs that lock.
        let stats = self.executor.stats();
        let rows = self.counts.lock().clone();

        let sums = self.totals.lock();
        let totals = &sums.totals;
        let unpriced = self.job.is_unpriced() || totals.ended.is_unpriced;
        let mut progress = Progress::new(&totals.ended, self.started.elapsed(), self.job.budget(), unpriced, stats);
        progress.total = rows.total;
        progress.completed += rows.completed_before;
        progress.failed += rows.failed_before;
        progress.failed_calls = totals.failed_calls();
        progress.scores = sums.scores.means(only(&self.chosen_variants));
        for name in &self.chosen_variants {
            let (mut variant, now) = (rows.variants.get(name).cloned().unwrap_or_default(), sums.variants.get(&**name));
            variant.completed += now.map_or(0, |now| now.completed);
            variant.failed += now.map_or(0, |now| now.failed);
            variant.scores = sums.scores.means(Some(name));
            progress.variants.insert(Arc::clone(name), variant);
        }
        progress.projected_usd = progress.projection(&totals.ended, rows.duplicates);
        progress
    }

    async fn serve_controls(&self) -> Infallible {
        match &self.store {
            Some(store) => store.serve_controls(|control| self.executor.control(control)).await,
            None => std::future::pending().await,
        }
    }

    /// Bounds the wait for a stream's reader after an interrupt. The reader gets most of the grace, and in any case a
    /// moment after the last task has stopped.
    async fn give_up_output(&self, interrupted: &CancellationToken, grace: Duration) -> Infallible {
        interrupted.cancelled().await;
        tokio::join!(tokio::time::sleep(grace.saturating_sub(2 * LAST_WRITE)), self.executor.shutdown());
        tokio::time::sleep(LAST_WRITE).await;
        self.output_given_up.cancel();
        std::future::pending().await
    }

    /// Stops the run if only a person can move it on. `last` is what the look before this one found.
    async fn stop_if_stalled(&self, last: Option<Stall>) -> Option<Stall> {
        self.stall()?;
        // A decision may be in the store already, and would let its task continue.
        self.executor.collect_decisions().await;
        let stall = self.stall()?;
        // Money that was just freed takes a moment to reach a new task, and so does an outcome to reach its duplicates.
        // Such a wait has to be seen twice.
        if (stall == Stall::AllParked && self.all_submitted.load(Relaxed)) || last == Some(stall) {
            self.stop(Ending::Approvals);
        }
        Some(stall)
    }

    fn stall(&self) -> Option<Stall> {
        let only_duplicates_wait =
            self.duplicates.as_ref().is_some_and(feed::Duplicates::are_last) && self.is_starved.load(Relaxed);
        Stall::of(&self.executor.stats(), self.all_submitted.load(Relaxed) || only_duplicates_wait)
    }

    fn stop(&self, ending: Ending) {
        if self.executor.stop_reason().is_none() {
            self.own_ending.lock().get_or_insert(ending);
        }
        self.executor.stop();
    }

    fn ending(&self, cut_short: Option<StopReason>) -> Ending {
        match cut_short {
            Some(reason) => self.own_ending.lock().take().unwrap_or(Ending::Stopped(reason)),
            None => Ending::Finished,
        }
    }

    async fn note_output(&self, output: FinalOutput) {
        if let Some(store) = &self.store {
            // If this fails, the next run compares the output line by line.
            let _ = store.update_manifest(|manifest| manifest.final_output = Some(output)).await;
        }
    }
}
