//! Turns the queued rows into tasks. Of those that would send the same, one runs, and the others take its outcome.

use std::collections::HashSet;
use std::sync::Arc;

use serde_json::Value;

use super::index::Index;
use super::planner::Plan;
use super::row::{CheckedRow, in_repeat};
use crate::agent::{BASE, Duplicate, Past, Start, Status, TaskKey, TaskResult, TaskState};
use crate::job::setup::TaskFactory;
use crate::job::{JobError, Result};
use crate::runtime::Task;
use crate::store::Archive;
use crate::store::sqlite::format::in_variant;
use crate::store::sqlite::row_index::{Leader, QueuedRow, Standing};

impl Index {
    /// Plans a task. Returns its place in the queue, unless it is not to be submitted.
    pub(super) fn plan_task(
        &mut self,
        row: &CheckedRow,
        key: &TaskKey,
        earlier_run: Option<&Archive>,
    ) -> Result<Option<QueuedRow>> {
        let id = key.id();
        let Plan { past, state, asks_again, .. } = self.planner.decide(row, &id, earlier_run)?;
        // A task that continues as it began, although its row has changed, answers another question.
        let twins =
            self.twins_of(row, key).filter(|_| state.is_some() || matches!(past, Some(Past::None | Past::Restart)));
        if let Some(twins) = twins {
            self.offer_leader(twins, &id, state.filter(|_| past != Some(Past::Restart)), past.is_some())?;
        }
        let Some(past) = past else { return Ok(None) };
        let rejoins_batch = match earlier_run {
            Some(archive) if past == Past::Continue && self.planner.rules.reuses_replies() => {
                archive.waits_for_batch(&id)?
            }
            _ => false,
        };
        let (id, fields) = (id.to_string(), row.source().to_string());
        Ok(Some(QueuedRow { id, past, fields, asks_again, twins, rejoins_batch }))
    }

    /// For a row that the run may not take, whose results may still serve its duplicates.
    pub(super) fn check_unchanged(&mut self, row: &CheckedRow, archive: &Archive) -> Result<()> {
        for key in row.keys(self.planner.rules.naming) {
            let state = self.planner.check_unchanged(row, &key.id(), archive)?;
            if let Some(twins) = self.twins_of(row, &key).filter(|_| state.is_some()) {
                self.offer_leader(twins, &key.id(), state, false)?;
            }
        }
        Ok(())
    }

    /// What a task has in common with those that would send the same, if the run has only one of them run.
    fn twins_of(&self, row: &CheckedRow, key: &TaskKey) -> Option<i64> {
        row.question_of_task(key).filter(|_| self.planner.rules.dedupes && row.problem.is_none())
    }

    /// Work that has been paid for leads before work that has not.
    fn offer_leader(&self, twins: i64, id: &str, stored: Option<Status>, is_queued: bool) -> Result<()> {
        let rank = match stored {
            Some(Status::Completed) => 0,
            Some(Status::Open) if is_queued => 1,
            Some(Status::Failed(_)) => 2,
            None => 3,
            Some(_) => return Ok(()),
        };
        Ok(self.rows.offer_leader(twins, id, rank, if is_queued { Standing::Queued } else { Standing::EndedBefore })?)
    }

    /// Has identical rows keep the samples that their stored tasks have, and gives the others the lowest that are free.
    /// By its position alone, a row that was inserted would get the reply of the one that it displaced.
    pub(super) fn keep_samples(&self, archive: &Archive) -> Result<()> {
        self.rows.for_each_repeated(|question, ids| {
            let stored_sample = |id: &String| {
                let key = self.planner.rules.naming.key_of(id);
                let asked = |start: &Start| Some(in_variant(start.origin?.question, start.variant.as_deref()));
                let is_same = |start: &Start| asked(start).map(|asked| in_repeat(asked, &key)) == Some(question);
                Ok(archive.current_start(id)?.filter(|start| is_same(start)).map(|start| start.sample))
            };
            let mut samples = ids.iter().map(stored_sample).collect::<Result<Vec<_>>>()?;
            // Tasks that ran without a cache all have the same, which only the first keeps.
            let mut taken = HashSet::new();
            samples.iter_mut().for_each(|sample| *sample = sample.filter(|&sample| taken.insert(sample)));
            let mut free = (0..).filter(|sample| !taken.contains(sample));
            for (id, sample) in ids.iter().zip(samples) {
                self.rows.set_earlier(question, id, sample.or_else(|| free.next()).unwrap_or_default())?;
            }
            Ok(())
        })
    }

    /// The next few queued tasks, or `None` once there are no more.
    pub(super) fn next_page(&mut self) -> Result<Option<Vec<Task>>> {
        let page = self.rows.next_page()?;
        if page.is_empty() { Ok(None) } else { self.tasks_of_page(page).map(Some) }
    }

    /// The next few tasks that have waited for the leader of these `twins`, or `None` if no more can go.
    pub(super) fn next_released(&mut self, twins: i64) -> Result<Option<Vec<Task>>> {
        if self.rows.leader(twins)?.is_none_or(|leader| leader.standing == Standing::Queued) {
            return Ok(None);
        }
        let page = self.rows.take_waiting(twins)?;
        if page.is_empty() { Ok(None) } else { self.tasks_of_page(page).map(Some) }
    }

    /// Leaves out the duplicates whose leader has yet to end, which wait in the index.
    pub(super) fn tasks_of_page(&self, page: Vec<QueuedRow>) -> Result<Vec<Task>> {
        let mut tasks = Vec::new();
        for row in page {
            let twins = row.twins.filter(|_| row.past != Past::Continue);
            let leader =
                twins.map(|twins| self.rows.leader(twins)).transpose()?.flatten().filter(|leader| leader.id != row.id);
            if leader.as_ref().is_some_and(|leader| leader.standing == Standing::Queued) {
                self.rows.add_waiting(&row)?;
                continue;
            }
            let mut task = self.task(&row)?;
            if let Some((twins, leader)) = twins.zip(leader).filter(|_| task.known_failure.is_none()) {
                task.duplicate = self.outcome_for(&task, &leader)?;
                if task.duplicate.is_none() {
                    self.rows.replace_leader(twins, &row.id)?;
                }
            }
            tasks.push(task);
        }
        Ok(tasks)
    }

    fn task(&self, row: &QueuedRow) -> Result<Task> {
        let fields: Value = serde_json::from_str(&row.fields).map_err(JobError::new)?;
        let key = self.planner.rules.naming.key_of(&row.id);
        let factory = self.factory_of(key.variant.as_deref().unwrap_or(BASE));
        // Of what has been checked, only a file can have gone bad since.
        let fields_if_bad = if factory.opens_files() { fields.clone() } else { Value::Null };
        let task = factory.task_of_row(fields).unwrap_or_else(|problem| factory.bad_task(fields_if_bad, problem));
        self.prepare(task, key, row)
    }

    pub(super) fn prepare(&self, mut task: Task, key: TaskKey, row: &QueuedRow) -> Result<Task> {
        let rules = &self.planner.rules;
        (task.key, task.past, task.rejoins_batch) = (key, row.past, row.rejoins_batch);
        // Identical rows are samples of their own, unless the user has asked for one answer to them all.
        if rules.has_cache && !rules.dedupes {
            task.start.sample = self.rows.earlier(&row.id)?;
        }
        Ok(self.planner.selection.mark(task, row.asks_again))
    }

    fn factory_of(&self, variant: &str) -> &Arc<TaskFactory> {
        self.factories.iter().find(|factory| *factory.variant_name() == *variant).unwrap_or(&self.factories[0])
    }

    /// What `task` takes over from a leader that has ended. `None` if that answered another question or for another job,
    /// or if `task` is to run again and the leader has not.
    fn outcome_for(&self, task: &Task, leader: &Leader) -> Result<Option<Duplicate>> {
        let Some(store) = &self.store else {
            let result =
                leader.line.as_deref().map(serde_json::from_str::<TaskResult>).transpose().map_err(JobError::new)?;
            return Ok(result.map(|result| Duplicate::of(result, &TaskState::default())));
        };
        let state = store.state(&leader.id)?;
        let (Some(start), Some(result)) = (state.start(), state.result(&self.planner.rules.naming.key_of(&leader.id)))
        else {
            return Ok(None);
        };
        let factory = self.factory_of(task.key.variant.as_deref().unwrap_or(BASE));
        let is_same = factory.question_of(&start) == task.start.origin.map(|origin| origin.question)
            && start.origin.and_then(|origin| origin.job).is_none_or(|job| Some(job) == factory.job);
        let is_recent = task.past != Past::Restart
            || leader.standing == Standing::EndedNow
            || self.planner.selection.is_renewed(&leader.id, start.nonce, result.error.is_some());
        Ok((is_same && is_recent).then(|| Duplicate::of(result, &state)))
    }
}
