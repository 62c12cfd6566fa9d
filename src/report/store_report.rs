//! What a store adds up to. It is read once, and then only as it grows.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use indexmap::IndexMap;
use serde::Serialize;

use super::timeline::Timeline;
use super::underway::UnsettledTasks;
use super::{
    EndedTasks, FailureGroup, GroupReport, LastRun, Latencies, ModelTotals, Progress, Projection, Reuse, ScoreSummary,
    ToolTotals, Totals, UnknownOutcome, VariantReport,
};
use crate::agent::Status;
use crate::limit::Wait;
use crate::store::sqlite::{JournalCursor, JournalEntry, TaskNumber};
use crate::store::{Archive, OpenBatch, Result};
use crate::usage::{Usage, Usd};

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
    /// Those of the completed and failed tasks that are being run again, and keep their earlier result meanwhile.
    pub redoing: u64,
    /// Why the last run stopped with work left. `None` if it finished, or is still going.
    pub stop_reason: Option<String>,
    /// Calls that wait for a person.
    pub waiting_calls: u64,
    /// The tokens of all replies.
    pub usage: Usage,
    /// The cost of all tasks, ended or not: billed, in doubt and reserved. `None` if a model has no price.
    pub cost_usd: Option<Usd>,
    /// The budget of the last run.
    pub budget_usd: Option<Usd>,
    /// The part of the cost that the providers are known to have billed.
    pub billed_usd: Usd,
    /// The part of that which went to judges.
    pub judge_billed_usd: Usd,
    /// The part of the cost that is in doubt: the worst case of requests whose bill is unknown.
    #[serde(rename = "estimated_usd")]
    pub in_doubt_usd: Usd,
    /// The part that is the worst case of a live run's requests in flight, and of those in batches.
    pub reserved_usd: Usd,
    /// Whether any request went to a `sim/` model, whose cost nobody bills.
    pub simulated: bool,
    /// What the providers' caches saved.
    pub cache_saving_usd: f64,
    /// What batches and flex saved.
    pub tier_saving_usd: Usd,
    /// What was not paid for, since it had been answered before.
    pub reuse: Reuse,
    /// The providers' batches that have yet to be collected.
    pub open_batches: Vec<OpenBatch>,
    /// By score. With variants they are those of the one that the last run took, and empty if it took several.
    pub scores: BTreeMap<String, ScoreSummary>,
    /// Each variant, with `base` first.
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    pub variants: IndexMap<Arc<str>, VariantReport>,
    /// By the values of a field, once the report has been [split](Self::split_by).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub groups: Option<BTreeMap<String, GroupReport>>,
    /// The whole job, if its last run left rows.
    pub projection: Option<Projection>,
    /// By model, as `provider/id`.
    pub models: BTreeMap<Arc<str>, ModelTotals>,
    /// What the tasks cost, by `completed`, `open` or their kind of failure. `deleted` is for erased sessions, and for
    /// rows that the last `regie.run` without an output was not given.
    pub cost_by_cause: BTreeMap<String, Usd>,
    /// The failures, largest group first.
    pub failures: Vec<FailureGroup>,
    /// By tool.
    pub tools: BTreeMap<Arc<str>, ToolTotals>,
    /// From the start of each task's last ended attempt to its end.
    pub task_latency: Latencies,
    /// Milliseconds that requests and calls waited, added up, by what for.
    pub waited_ms: BTreeMap<Wait, u64>,
    /// Calls that may or may not have had their effect, for a person to check.
    pub unknown_outcomes: Vec<UnknownOutcome>,
    #[serde(flatten)]
    timeline: Timeline,
    /// How the run is going, if there is one right now.
    pub live: Option<Progress>,
    /// Where the last run stood when it last said so.
    #[serde(skip)]
    pub(crate) last_progress: Option<Progress>,
    #[serde(skip)]
    cursor: JournalCursor,
    #[serde(skip)]
    pub(crate) erased_tasks: u64,
    #[serde(skip)]
    pub(crate) has_shelved_tasks: bool,
    #[serde(skip)]
    moves: u64,
    #[serde(skip)]
    totals: Totals,
    /// When each open task started.
    #[serde(skip)]
    started_at: HashMap<TaskNumber, u64>,
    /// What `task_latency` is to have of each task, in milliseconds.
    #[serde(skip)]
    durations: HashMap<TaskNumber, u64>,
    #[serde(skip)]
    unsettled: UnsettledTasks,
}

impl Report {
    /// Adds what has been written since the last update. The first one reads the whole store.
    ///
    /// # Errors
    ///
    /// If the store cannot be read or is damaged.
    pub fn update(&mut self, archive: &Archive) -> Result<()> {
        let holder = archive.holder()?;
        let _snapshot = archive.snapshot()?;
        let (erased_tasks, moves) = (archive.count_erased()?, archive.manifest()?.moves);
        if (erased_tasks, moves) != (self.erased_tasks, self.moves) {
            // What was read may quote or count them.
            *self = Self { erased_tasks, moves, ..Self::default() };
        }
        let LastRun { progress: last, projection, variant_projections } = archive.status()?;
        self.last_progress.clone_from(&last);
        self.budget_usd = last.as_ref().and_then(|progress| progress.budget_usd);
        self.total = last.as_ref().and_then(|progress| progress.total);
        self.live = match (last, holder) {
            (Some(progress), Some(holder)) if progress.at > 0 && progress.at >= holder.since => Some(progress),
            _ => None,
        };

        self.projection = projection;
        let read_before = self.cursor;
        if read_before == JournalCursor::default() {
            archive.check_whole()?;
        }
        self.add_new_records(archive)?;
        if self.cursor != read_before {
            (self.scores, self.variants) = VariantReport::all_of(archive, &variant_projections)?;
        }
        self.variants
            .iter_mut()
            .for_each(|(name, variant)| variant.projection = variant_projections.get(name).cloned());
        self.copy_totals();
        // The store's own sum, since the records of an erased session are gone and their cost is not.
        let spent = archive.spent()?;
        let is_priced = self.totals.spending.cost().is_some();
        self.cost_usd = is_priced.then_some(spent);
        let in_flight;
        (in_flight, self.unknown_outcomes) = self.unsettled.sum_up(archive, holder)?;
        (self.open_batches, _) = archive.batches()?;
        let money = archive.money(in_flight)?;
        (self.billed_usd, self.in_doubt_usd, self.reserved_usd) = (money.billed, money.in_doubt, money.reserved);
        self.count_tasks(archive, spent)?;
        self.stop_reason = if holder.is_some() { None } else { self.why_stopped() };
        Ok(())
    }

    /// Sets `groups` to the scores for each value of this field of the rows. It reads every result.
    ///
    /// # Errors
    ///
    /// If the store cannot be read, no row has the field, or it has more than 1,000 values.
    pub fn split_by(&mut self, archive: &Archive, field: &str) -> Result<()> {
        self.groups = Some(GroupReport::all_of(archive, field)?);
        Ok(())
    }

    /// For a store that no run holds.
    fn why_stopped(&self) -> Option<String> {
        let last = self.last_progress.as_ref();
        if let Some(cause) = last.and_then(|last| last.stop_cause.clone()) {
            return Some(cause);
        }
        let has_open_tasks = self.redoing > 0 || self.tasks > self.completed + self.failed;
        // A server, and a run that is still reading its tasks, have no total.
        let has_work_left = last.and_then(Progress::left).map_or(has_open_tasks, |left| left > 0);
        let was_cut_off = last.is_some_and(|last| last.at > 0);
        let reason =
            if was_cut_off { "the run was cut off, as by a kill or a crash" } else { "the run ended with tasks open" };
        has_work_left.then(|| reason.to_owned())
    }

    fn add_new_records(&mut self, archive: &Archive) -> Result<()> {
        let mut cursor = self.cursor;
        let outcome = archive.for_each_new_record(&mut cursor, |entry| self.add_entry(entry));
        // Kept after an error too, so that no record is counted twice.
        self.cursor = cursor;
        // A histogram cannot forget the earlier attempt of a task.
        if self.task_latency.count() != self.durations.len() as u64 {
            self.task_latency = Latencies::default();
            self.durations.values().for_each(|&duration| self.task_latency.add(duration));
        }
        outcome
    }

    fn add_entry(&mut self, entry: &JournalEntry<'_>) {
        let JournalEntry { key, task, record, .. } = *entry;
        self.totals.add_record(task, record);
        if record.charges_judges() {
            self.judge_billed_usd += record.event.billed();
        }
        self.unsettled.add(entry);
        if entry.is_shelved() && record.ends_task() {
            self.started_at.remove(&key);
            return;
        }
        self.timeline.add_record(key, record);
        if record.task_start().is_some() {
            self.started_at.insert(key, record.at);
        }
        if record.ends_task()
            && let Some(started_at) = self.started_at.remove(&key)
        {
            let duration = record.at.saturating_sub(started_at);
            self.durations.insert(key, duration);
            self.task_latency.add(duration);
        }
    }

    fn copy_totals(&mut self) {
        self.usage = self.totals.spending.usage;
        self.simulated = self.totals.models.keys().any(|model| model.starts_with("sim/"));
        self.cache_saving_usd = self.totals.cache_saving_usd;
        self.tier_saving_usd = self.totals.tier_saving_usd;
        self.reuse = self.totals.reuse;
        self.models.clone_from(&self.totals.models);
        self.tools.clone_from(&self.totals.tools);
        self.waited_ms.clone_from(&self.totals.waited_ms);
    }

    /// Counts afresh each time, since a retry changes a task's state.
    fn count_tasks(&mut self, archive: &Archive, spent: Usd) -> Result<()> {
        let counts = archive.count_tasks()?;
        self.tasks = counts.started;
        self.completed = counts.completed;
        self.has_shelved_tasks = archive.has_shelved_tasks()?;
        self.waiting_calls = archive.count_waiting_calls(None)?;

        // Completed tasks are the many, so they are not read. Their cost is what the others leave.
        let mut failed = EndedTasks::default();
        let mut costs = BTreeMap::<Status, Usd>::new();
        archive.for_each_uncompleted(|task| {
            *costs.entry(task.state).or_default() += task.cost;
            if let Some(result) = &task.result {
                failed.add(result);
            }
        })?;
        let uncompleted_cost: Usd = costs.values().copied().sum();
        costs.insert(Status::Completed, spent - uncompleted_cost);

        self.cost_by_cause = costs.into_iter().map(|(state, cost)| (state.to_string(), cost)).collect();
        self.failed = failed.failed();
        self.failures = failed.failures;
        self.redoing = (self.completed + self.failed + counts.open).saturating_sub(self.tasks);
        Ok(())
    }
}
