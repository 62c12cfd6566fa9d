//! The run itself: feeds tasks in, passes results on, and decides when it is over.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::ControlFlow;
use std::path::Path;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::{Instant, MissedTickBehavior};

use super::index::Index;
use super::sink::Sink;
use super::{Executor, blocking};
use crate::agent::{Event, Observer, Record, TaskResult};
use crate::job::{JobError, PreparedJob, Tasks};
use crate::limit::StopReason;
use crate::report::{FailureGroup, Progress, ToolTotals};
use crate::runtime::{Task, Unfinished, results_first, unix_millis};
use crate::store::SqliteStore;
use crate::usage::{Usage, Usd};

const TICK: Duration = Duration::from_millis(100);
const TICKS_PER_NOTE: u64 = 10;
/// Fewer tasks than this say little about the rate of failure.
const SAMPLE_FOR_FAILURE_RATE: u64 = 20;

/// A batch that has passed its checks. No task starts until [`finish`](Self::finish) is awaited.
#[must_use]
pub struct Running {
    pub(crate) job: PreparedJob,
    pub(super) executor: Arc<dyn Executor>,
    pub(super) store: Option<SqliteStore>,
    pub(super) index: Arc<Mutex<Index>>,
    pub(super) stream: Option<Tasks>,
    pub(super) sink: Sink,
    pub(super) books: Arc<Mutex<Books>>,
}

/// Why a run is over.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Ending {
    /// Every task has ended.
    Finished,
    /// Only calls that wait for a person are left.
    Approvals,
    /// More than the job's `max_failure_rate` of this run's tasks have failed.
    FailureRate(f64),
    /// The runtime stopped.
    Stopped(StopReason),
    /// A stream of tasks was refused before any of them ran.
    Refused(String),
    /// The tasks cannot be read, or the output cannot be written.
    Broken(String),
}

/// How a run went.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Summary {
    /// Why it is over.
    pub ending: Ending,
    /// Where the job stands.
    pub progress: Progress,
    /// This run's failed tasks, largest group first.
    pub failures: Vec<FailureGroup>,
    /// This run's calls, by tool. A task can complete although its calls failed.
    pub tools: BTreeMap<Arc<str>, ToolTotals>,
    /// This run's tokens.
    pub usage: Usage,
    /// What this run spent, which is part of the job's total.
    pub spent_usd: Usd,
    /// Whether a reservation stands in for the bill of one of this run's results.
    pub cost_estimated: bool,
    /// What the providers' caches saved in this run. Negative if they cost more than they saved.
    pub cache_saving_usd: f64,
    /// How long it took.
    pub elapsed: Duration,
}

/// What this run's replies and calls add up to.
#[derive(Default)]
pub(super) struct Books {
    usage: Usage,
    cache_saving_usd: f64,
    tools: BTreeMap<Arc<str>, ToolTotals>,
}

impl Observer for Mutex<Books> {
    fn on_record(&self, task: &str, _: usize, record: &Record) {
        match &record.event {
            Event::Replied { reply, cache_saving_usd, .. } => {
                let mut books = self.lock();
                books.usage += reply.usage.unwrap_or_default();
                books.cache_saving_usd += cache_saving_usd;
            }
            Event::CallEnded { .. } => ToolTotals::tally(&mut self.lock().tools, &record.event, task),
            _ => {}
        }
    }
}

/// The tasks that have ended in this run.
#[derive(Default)]
struct Ended {
    completed: u64,
    failed: u64,
    cost: Usd,
    is_estimated: bool,
    is_unpriced: bool,
    failures: Vec<FailureGroup>,
}

impl Ended {
    fn add(&mut self, result: &TaskResult) {
        self.cost += result.cost_usd.unwrap_or_default();
        self.is_unpriced |= result.cost_usd.is_none();
        self.is_estimated |= result.cost_estimated;
        let Some(error) = &result.error else { return self.completed += 1 };
        self.failed += 1;
        FailureGroup::tally(&mut self.failures, error.kind, &error.message, &result.id);
    }

    fn count(&self) -> u64 {
        self.completed + self.failed
    }
}

impl Running {
    /// The output, if it is a file.
    pub fn output_path(&self) -> Option<&Path> {
        self.sink.path.as_deref()
    }

    /// The store, if there is one.
    pub fn store_path(&self) -> Option<&Path> {
        self.store.as_ref().map(SqliteStore::path)
    }

    /// Where the job stands before this run.
    pub fn progress(&self) -> Progress {
        progress(&self.job, &*self.executor, &self.index, &Ended::default(), Duration::ZERO)
    }

    /// A function that stops the run, as a signal should: what is in flight finishes and is saved.
    pub fn stopper(&self) -> impl Fn() + Send + Sync + use<> {
        let executor = Arc::clone(&self.executor);
        move || executor.stop()
    }

    /// Runs the tasks, and calls `on_progress` ten times a second.
    pub async fn finish(self, mut on_progress: impl FnMut(&Progress)) -> Summary {
        let Self { job, executor, store, index, stream, sink, books } = self;
        let (started, spent_before) = (Instant::now(), executor.stats().spent_usd);
        let (results, to_write) = mpsc::channel(1024);
        let written = tokio::spawn(blocking(move || sink.drain(to_write)));
        let (ending, has_begun, is_fed) = (Mutex::new(None), Mutex::new(false), Mutex::new(false));
        let end = |why: Ending| {
            if executor.stop_reason().is_none() {
                ending.lock().get_or_insert(why);
            }
            executor.stop();
        };

        let submitted = stream::unfold(feed(&index, stream), async |mut tasks| {
            let next = loop {
                // Standard input may stay silent for ever, so the wait for it is looked up from.
                match tokio::time::timeout(TICK, tasks.recv()).await {
                    _ if executor.stop_reason().is_some() => return None,
                    Ok(next) => break next,
                    Err(_) => {}
                }
            };
            match next {
                Some(Ok(task)) => {
                    *has_begun.lock() = true;
                    return Some((executor.submit(task).await, tasks));
                }
                Some(Err(error)) if !*has_begun.lock() => end(Ending::Refused(error.to_string())),
                Some(Err(error)) => end(Ending::Broken(error.to_string())),
                None => *is_fed.lock() = true,
            }
            None
        });

        let mut outcomes = pin!(results_first(submitted));
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut ended, mut unfinished, mut tick) = (Ended::default(), None, 0);
        let only_approvals = || {
            let stats = executor.stats();
            *is_fed.lock() && stats.open > 0 && stats.open == stats.parked && stats.asking == 0
        };
        loop {
            let outcome = tokio::select! {
                outcome = outcomes.next() => outcome,
                _ = ticks.tick() => {
                    let progress = progress(&job, &*executor, &index, &ended, started.elapsed());
                    on_progress(&progress);
                    if let Some(store) = store.clone().filter(|_| tick % TICKS_PER_NOTE == 0) {
                        // A store that cannot be written says so through the tasks.
                        tokio::spawn(async move { store.set_note(Progress::NOTE, &progress).await });
                    }
                    tick += 1;
                    if only_approvals() {
                        executor.collect_decisions().await;
                        only_approvals().then(|| end(Ending::Approvals));
                    }
                    continue;
                }
            };
            let result = match outcome {
                None => break,
                Some(Ok(result)) => result,
                Some(Err(Unfinished { reason, so_far })) => {
                    unfinished.get_or_insert(reason);
                    // With no store to go on from, what a task has cost must show in the results.
                    let Some(result) = so_far.filter(|_| store.is_none()) else { continue };
                    *result
                }
            };
            ended.add(&result);
            let rate = ended.failed as f64 / ended.count() as f64;
            if let Some(most) = job
                .job
                .file
                .job
                .max_failure_rate
                .filter(|&most| ended.count() >= SAMPLE_FOR_FAILURE_RATE && rate > most)
            {
                end(Ending::FailureRate(most));
            }
            if results.send(result).await.is_err() {
                executor.stop();
            }
        }

        let cut_short = unfinished.or_else(|| executor.stop_reason().filter(|_| !*is_fed.lock()));
        executor.shutdown().await;
        drop(results);
        let written = written.await.map_err(JobError::new).flatten();
        let progress = Progress { at: 0, ..progress(&job, &*executor, &index, &ended, started.elapsed()) };
        if let Some(store) = &store {
            let _ = store.set_note(Progress::NOTE, &progress).await;
            store.close().await;
        }
        let ending = match (written, cut_short) {
            (Err(error), _) => Ending::Broken(error.to_string()),
            (Ok(()), Some(reason)) => ending.lock().take().unwrap_or(Ending::Stopped(reason)),
            (Ok(()), None) => Ending::Finished,
        };
        let Books { usage, cache_saving_usd, tools } = std::mem::take(&mut *books.lock());
        let (spent_usd, elapsed) = (progress.stats.spent_usd - spent_before, started.elapsed());
        Summary {
            ending,
            progress,
            failures: ended.failures,
            tools,
            usage,
            spent_usd,
            cost_estimated: ended.is_estimated,
            cache_saving_usd,
            elapsed,
        }
    }
}

fn progress(
    job: &PreparedJob,
    executor: &dyn Executor,
    index: &Mutex<Index>,
    ended: &Ended,
    elapsed: Duration,
) -> Progress {
    let (earlier, is_complete) = {
        let index = index.lock();
        (index.counts, index.is_complete)
    };
    let mut progress = Progress {
        at: unix_millis(),
        total: is_complete.then_some(earlier.total),
        completed: earlier.completed + ended.completed,
        failed: earlier.failed + ended.failed,
        tasks_per_second: ended.count() as f64 / elapsed.as_secs_f64().max(1e-3),
        budget_usd: job.budget(),
        projected_usd: None,
        unpriced: job.is_unpriced() || ended.is_unpriced,
        stats: executor.stats(),
    };
    let (spent, all_ended) = (progress.stats.spent_usd, progress.completed + progress.failed);
    let each = if ended.count() > 0 { ended.cost.per(ended.count()) } else { spent.per(all_ended) };
    let left = progress.left().filter(|_| all_ended > 0 && !progress.unpriced);
    // Live tasks are taken to be half paid for.
    progress.projected_usd =
        left.map(|left| spent + each * left - each * (progress.stats.live as u64).min(left).div_euclid(2));
    progress
}

/// Reads tasks on a thread of its own, which is left behind if its input never ends.
fn feed(index: &Arc<Mutex<Index>>, stream: Option<Tasks>) -> mpsc::Receiver<Result<Task, JobError>> {
    let (sender, receiver) = mpsc::channel(256);
    let index = Arc::clone(index);
    std::thread::spawn(move || {
        let send = |task| sender.blocking_send(task).is_ok();
        let Some(stream) = stream else {
            loop {
                let page = index.lock().next_page();
                let is_more = match page {
                    Ok(tasks) => !tasks.is_empty() && tasks.into_iter().all(|task| send(Ok(task))),
                    Err(error) => {
                        send(Err(error));
                        false
                    }
                };
                if !is_more {
                    return;
                }
            }
        };
        let read = stream.read(&[], &mut |row| {
            let task = index.lock().take_streamed(row).transpose();
            let goes_on = task.is_none_or(&send) && !index.lock().is_at_limit();
            if goes_on { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        });
        match read {
            Ok(()) => index.lock().is_complete = !sender.is_closed(),
            Err(error) => {
                send(Err(error));
            }
        }
    });
    receiver
}

impl fmt::Debug for Running {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Running").field("job", &self.job).field("output", &self.output_path()).finish_non_exhaustive()
    }
}
