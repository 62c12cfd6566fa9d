//! What a store adds up to: a fold over its journals, which can be continued as they grow.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use rusqlite::Connection;
use serde::Serialize;

use super::{FailureGroup, Latencies, ModelTotals, Progress, ToolTotals, UnknownOutcome};
use crate::agent::{CallFault, Charge, Event, Record, TaskResult};
use crate::limit::Wait;
use crate::store::Archive;
use crate::store::StoreError;
use crate::store::sqlite::format::{self, Fault};
use crate::usage::{Usage, Usd};

const MAX_TIMELINE_POINTS: usize = 240;

/// Totals, failures by cause, and latencies.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The tasks that the last run was given, if it had read them all.
    pub total: Option<u64>,
    /// Tasks that have started.
    pub tasks: u64,
    /// Tasks that ended with an answer.
    pub completed: u64,
    /// Tasks that ended without one.
    pub failed: u64,
    /// Calls that wait for a person.
    pub waiting_calls: u64,
    /// The tokens of all replies.
    pub usage: Usage,
    /// The cost of all tasks, ended or not. `None` if a model has no price.
    pub cost_usd: Option<Usd>,
    /// The budget of the last run.
    pub budget_usd: Option<Usd>,
    /// The part of the cost that is reservations, for requests in flight or whose bill is unknown.
    pub estimated_usd: Usd,
    /// What the providers' caches saved.
    pub cache_saving_usd: f64,
    /// By model, as `provider/id`.
    pub models: BTreeMap<Arc<str>, ModelTotals>,
    /// What the tasks cost, by `completed`, `open` or their kind of failure.
    pub cost_by_cause: BTreeMap<String, Usd>,
    /// The failures, largest group first.
    pub failures: Vec<FailureGroup>,
    /// By tool.
    pub tools: BTreeMap<Arc<str>, ToolTotals>,
    /// From each task's start to its end.
    pub task_latency: Latencies,
    /// Milliseconds that requests and calls waited, added up, by what for.
    pub waited_ms: BTreeMap<Wait, u64>,
    /// Calls that a crash or a cancellation interrupted, for a person to check.
    pub unknown_outcomes: Vec<UnknownOutcome>,
    /// Tasks ended and dollars spent in each stretch of time, by its start in milliseconds since the Unix epoch.
    pub(crate) timeline: BTreeMap<u64, (u64, Usd)>,
    /// The length of those stretches.
    pub(crate) timeline_step_ms: u64,
    /// How the run is going, if there is one right now.
    pub live: Option<Progress>,
    #[serde(skip)]
    fold: Fold,
}

type ThreadCall = (Option<Arc<str>>, u32);

#[derive(Clone, Debug, Default)]
struct Fold {
    /// The last row of the journal that is counted.
    row: i64,
    unpriced: bool,
    /// Of each task that has not ended.
    started_at: HashMap<i64, u64>,
    /// By task, the calls that have started and have no known outcome.
    running: HashMap<i64, Vec<ThreadCall>>,
}

impl Report {
    /// Adds what has been written since the last update. The first one reads the whole store.
    ///
    /// # Errors
    ///
    /// If the store cannot be read or is damaged.
    pub fn update(&mut self, archive: &Archive) -> Result<(), StoreError> {
        let last = archive.note::<Progress>(Progress::NOTE)?;
        self.budget_usd = last.as_ref().and_then(|progress| progress.budget_usd);
        self.total = last.as_ref().and_then(|progress| progress.total);
        self.live = last.filter(Progress::is_fresh);
        archive.read(|db| {
            let _snapshot = db.unchecked_transaction()?;
            let mut appends =
                db.prepare_cached(
                "SELECT journal.rowid, task, checksum, records, id FROM journal CROSS JOIN tasks ON key = task WHERE journal.rowid > ?",
            )?;
            let mut rows = appends.query([self.fold.row])?;
            while let Some(row) = rows.next()? {
                for record in serde_json::from_str::<Vec<Record>>(format::verified(row, 3)?)? {
                    self.add(row.get(1)?, &record);
                    ToolTotals::tally(&mut self.tools, &record.event, format::text(row, 4)?);
                }
                self.fold.row = row.get(0)?;
            }
            let spent = format::spent(db)?;
            self.cost_usd = (!self.fold.unpriced).then_some(spent);
            self.count_tasks(db)?;
            self.find_unknown_outcomes(db)
        })
    }

    fn add(&mut self, task: i64, record: &Record) {
        let Charge { added, released } = record.event.charge();
        let mut paid = Usd::ZERO;
        match &record.event {
            Event::Requested { model, unpriced, waited_ms, waited_for, .. } => {
                self.fold.unpriced |= unpriced;
                self.estimated_usd += added.usd;
                self.model(model, added.usd, released.usd).requests += 1;
                self.wait(*waited_for, *waited_ms);
            }
            Event::Replied { model, reply, cache_saving_usd, duration_ms, .. } => {
                let totals = self.model(model, added.usd, released.usd);
                totals.latency.add(*duration_ms);
                totals.usage += reply.usage.unwrap_or_default();
                self.usage += reply.usage.unwrap_or_default();
                self.estimated_usd -= if reply.usage.is_some() { released.usd } else { Usd::ZERO };
                self.cache_saving_usd += cache_saving_usd;
                paid = added.usd;
            }
            Event::RequestFailed { model, kind, .. } => {
                *self.model(model, added.usd, released.usd).errors.entry(*kind).or_default() += 1;
                self.estimated_usd -= released.usd;
            }
            Event::CallStarted { call } => {
                self.fold.running.entry(task).or_default().push((record.thread.clone(), *call))
            }
            Event::CallEnded { call, fault, waited_ms, .. } => {
                self.wait(Some(Wait::ToolLimit), *waited_ms);
                if let Some(running) =
                    self.fold.running.get_mut(&task).filter(|_| *fault != Some(CallFault::OutcomeUnknown))
                {
                    running.retain(|(thread, started)| (thread, started) != (&record.thread, call));
                    if running.is_empty() {
                        self.fold.running.remove(&task);
                    }
                }
            }
            _ => {}
        }
        if record.task_start().is_some() {
            self.fold.started_at.insert(task, record.at);
        }
        if let Some(started_at) = record.ends_task().then(|| self.fold.started_at.remove(&task)).flatten() {
            self.task_latency.add(record.at.saturating_sub(started_at));
        }
        if record.ends_task() || paid > Usd::ZERO {
            self.plot(record.at, record.ends_task().into(), paid);
        }
    }

    fn model(&mut self, name: &Arc<str>, added: Usd, released: Usd) -> &mut ModelTotals {
        let totals = self.models.entry(Arc::clone(name)).or_default();
        totals.cost_usd = totals.cost_usd + added - released;
        totals
    }

    fn wait(&mut self, wait: Option<Wait>, milliseconds: u64) {
        if let Some(wait) = wait.filter(|_| milliseconds > 0) {
            *self.waited_ms.entry(wait).or_default() += milliseconds;
        }
    }

    fn plot(&mut self, at: u64, tasks: u64, usd: Usd) {
        self.timeline_step_ms = self.timeline_step_ms.max(1000);
        let point = self.timeline.entry(at - at % self.timeline_step_ms).or_default();
        *point = (point.0 + tasks, point.1 + usd);
        if self.timeline.len() > MAX_TIMELINE_POINTS {
            self.timeline_step_ms *= 2;
            for (at, (tasks, usd)) in std::mem::take(&mut self.timeline) {
                self.plot(at, tasks, usd);
            }
        }
    }

    /// Counted afresh each time, since a retry changes a task's state.
    fn count_tasks(&mut self, db: &Connection) -> Result<(), Fault> {
        const COUNTS: &str = "SELECT count(*), coalesce(sum(state = 'completed'), 0), (SELECT count(*) FROM approvals WHERE decision IS NULL)
                              FROM tasks WHERE state != 'deleted'";
        (self.tasks, self.completed, self.waiting_calls) = db.query_row(COUNTS, [], |row| row.try_into())?;
        (self.failed, self.failures, self.cost_by_cause) = Default::default();

        let mut others = db.prepare_cached(
            "SELECT state, (SELECT sum(charge) FROM journal WHERE journal.task = key), checksum, line
             FROM tasks LEFT JOIN results ON results.task = key WHERE state != 'completed'",
        )?;
        let mut rows = others.query([])?;
        while let Some(row) = rows.next()? {
            *self.cost_by_cause.entry(row.get(0)?).or_default() += Usd::from_picos(row.get(1)?);
            if row.get::<_, Option<u32>>(2)?.is_some()
                && let TaskResult { id, error: Some(error), .. } = serde_json::from_str(format::verified(row, 3)?)?
            {
                self.failed += 1;
                FailureGroup::tally(&mut self.failures, error.kind, &error.message, &id);
            }
        }
        let rest = format::spent(db)? - self.cost_by_cause.values().copied().sum();
        self.cost_by_cause.insert("completed".to_owned(), rest);
        Ok(())
    }

    fn find_unknown_outcomes(&mut self, db: &Connection) -> Result<(), Fault> {
        self.unknown_outcomes.clear();
        let mut tasks: Vec<_> = self.fold.running.keys().collect();
        tasks.sort();
        for key in tasks {
            let id: String =
                db.prepare_cached("SELECT id FROM tasks WHERE key = ?")?.query_row([key], |row| row.get(0))?;
            if !id.starts_with("deleted:") {
                self.unknown_outcomes.extend(UnknownOutcome::all(&id, &format::load(db, &id)?, self.live.is_some()));
            }
        }
        Ok(())
    }
}
