//! Keeps rehearsed and real work out of each other's stores. Every use of a job with a store is checked here.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use serde_json::json;

use super::prepared::PreparedJob;
use crate::agent::{BranchPath, Event, Record};
use crate::job::spec::is_simulated;
use crate::job::{JobError, Result};
use crate::store::sqlite::format::fingerprint;
use crate::store::sqlite::{ModelKinds, TaskNumber};
use crate::store::{Archive, Identity};

/// What a job is about to do with a store.
#[derive(Clone, Copy)]
pub(crate) enum StoreUse<'a> {
    /// Continues a run over rows, whose results share one output. `changed_from` is the last job, if it was another.
    Rows { changed_from: Option<&'a Identity> },
    /// Runs tasks that only the store knows, as a server or a session does.
    Tasks,
}

/// How a job differs from the work in its store.
enum Mismatch {
    TurnedReal,
    TurnedSimulated,
}

impl PreparedJob {
    pub(crate) fn model_kinds(&self) -> ModelKinds {
        let agents = self.spec.file.agents.iter().filter(|&(name, _)| !self.spec.judges.contains(name));
        let is_simulated = |names: &[String]| names.first().is_some_and(|model| is_simulated(model));
        let declared: BTreeMap<_, _> =
            agents.map(|(name, table)| (name.clone(), is_simulated(table.model.names()))).collect();
        let mut used = declared.clone();
        used.retain(|name, _| self.spec.workers.contains(name));
        let has_stand_ins = self.rehearsal.as_ref().is_some_and(|rehearsal| rehearsal.notice().is_some());
        ModelKinds { used, declared, has_stand_ins }
    }
}

impl ModelKinds {
    /// Refuses a job that would mix rehearsed and real work. Otherwise, returns the simulated tasks that
    /// [`record`](Self::record) has to set aside. It may read the whole store.
    pub(crate) fn check_fit(&self, archive: &Archive, store_use: StoreUse<'_>) -> Result<Vec<TaskNumber>> {
        let last = archive.manifest()?.model_kinds;
        let is_same = |last: &Self| match store_use {
            StoreUse::Rows { .. } => last.used == self.used,
            StoreUse::Tasks => last.declared == self.declared,
        };
        if last.as_ref().is_some_and(|last| is_same(last) && last.has_stand_ins == self.has_stand_ins) {
            return Ok(Vec::new());
        }
        let last = last.as_ref();
        let work = Work::of(archive, self, last)?;
        let (mismatch, advice) = match store_use {
            StoreUse::Rows { changed_from } => (
                self.mismatch_of_rows(last, &work, changed_from),
                "choose another output, or use --fresh to keep the old files as .bak",
            ),
            StoreUse::Tasks => (
                self.mismatch_of_tasks(last, &work),
                "name another store with --store, or use the models that wrote this one",
            ),
        };
        let why = match mismatch.or_else(|| self.mismatch_of_tools(last?, &work, store_use)) {
            Some(Mismatch::TurnedReal) => "it holds simulated or rehearsed work, and the job has changed to a real one",
            Some(Mismatch::TurnedSimulated) => "it holds real work, and the job has changed to a simulated one",
            None if matches!(store_use, StoreUse::Tasks) => return Ok(work.stale_simulated.into_iter().collect()),
            None => return Ok(Vec::new()),
        };
        Err(JobError::file(archive.path(), format!("{why}. The two are never mixed: {advice}")))
    }

    /// Leaves what the next check compares with, and sets aside the tasks that this one returned.
    pub(crate) fn record(&self, archive: &Archive, stale_simulated: &[TaskNumber]) -> Result<()> {
        // The tasks come first, since the manifest lets later checks skip the search for them.
        archive.set_aside_as_simulated(stale_simulated)?;
        Ok(archive.update_manifest(|manifest| manifest.model_kinds = Some(self.clone()))?)
    }

    fn has(&self, simulated: bool) -> bool {
        self.used.values().any(|&kind| kind == simulated)
    }

    /// Whether an agent has become `simulated` since `last`, or the job has lost its last agent of the other kind.
    fn has_turned(&self, last: &Self, simulated: bool) -> bool {
        let has_turned =
            |(name, &kind): (&String, &bool)| kind == simulated && last.used.get(name) == Some(&!simulated);
        self.used.iter().any(has_turned) || (last.has(!simulated) && !self.has(!simulated))
    }

    /// Whether `agent` is simulated. A workflow, or an agent that is gone, is of the job's kind if that has only one.
    fn kind_of(&self, agent: &str) -> Option<bool> {
        self.declared.get(agent).copied().or_else(|| {
            let mut kinds = self.declared.values().copied();
            kinds.next().filter(|&first| kinds.all(|kind| kind == first))
        })
    }

    fn mismatch_of_rows(&self, last: Option<&Self>, work: &Work, changed_from: Option<&Identity>) -> Option<Mismatch> {
        let is_first_rehearsal = changed_from.is_some() && self.has(true) && work.simulated_models.is_empty();
        let (turned_real, turned_simulated) = match last {
            Some(last) => (
                self.has_turned(last, false) || (self.has(false) && !last.has(false)),
                self.has_turned(last, true) || is_first_rehearsal,
            ),
            // The store is from an earlier release. The first allowed mixing, so one that has already left its
            // rehearsal behind continues.
            None => {
                let last_parts = || changed_from.into_iter().flat_map(|job| &job.parts);
                let was_named = |model: &Arc<str>| last_parts().any(|(_, hash)| *hash == fingerprint(&json!(model)));
                let was_simulated = work.has_simulated_backup || work.simulated_models.iter().any(was_named);
                (was_simulated && self.has(false) && !(self.has(true) && work.has_real_reply), is_first_rehearsal)
            }
        };
        if turned_real && !work.simulated_models.is_empty() {
            return Some(Mismatch::TurnedReal);
        }
        (turned_simulated && work.has_real_reply).then_some(Mismatch::TurnedSimulated)
    }

    /// A store that already holds real answers is never closed to a real job. Its simulated tasks are set aside.
    fn mismatch_of_tasks(&self, last: Option<&Self>, work: &Work) -> Option<Mismatch> {
        // An earlier release recorded no kinds, and gave no stand-in results.
        let is_first_rehearsal = last.is_none() && self.has_stand_ins && work.simulated_models.is_empty();
        if work.has_stale_real || (is_first_rehearsal && work.has_results) {
            return Some(Mismatch::TurnedSimulated);
        }
        (!work.stale_simulated.is_empty() && !work.has_real_reply).then_some(Mismatch::TurnedReal)
    }

    /// Stand-in results also reach the real agents of a rehearsal, and workflows that ask no model.
    fn mismatch_of_tools(&self, last: &Self, work: &Work, store_use: StoreUse<'_>) -> Option<Mismatch> {
        let (with_real_tools, mismatch) = match (last.has_stand_ins, self.has_stand_ins) {
            (true, false) => (self, Mismatch::TurnedReal),
            (false, true) => (last, Mismatch::TurnedSimulated),
            _ => return None,
        };
        let is_all_simulated = with_real_tools.has(true) && !with_real_tools.has(false) && !work.has_real_reply;
        let holds_work = work.has_results || (work.has_open_task && matches!(store_use, StoreUse::Tasks));
        (holds_work && !is_all_simulated).then_some(mismatch)
    }
}

/// What a store holds of each kind.
#[derive(Default)]
struct Work {
    /// Those that have replied.
    simulated_models: BTreeSet<Arc<str>>,
    has_real_reply: bool,
    /// Whether a simulated model took over from a real one, as a fallback or by escalation.
    has_simulated_backup: bool,
    /// Whether any model has replied, or any call has ended.
    has_results: bool,
    has_open_task: bool,
    /// The tasks with simulated work of an agent that is now real.
    stale_simulated: BTreeSet<TaskNumber>,
    /// Whether any task has real work of an agent that is now simulated.
    has_stale_real: bool,
}

struct OpenBranch {
    agent: Arc<str>,
    /// Whether its last request went to a simulated model.
    asked_simulated: Option<bool>,
    has_asked_real: bool,
}

impl Work {
    fn of(archive: &Archive, now: &ModelKinds, last: Option<&ModelKinds>) -> Result<Self> {
        let mut work = Self::default();
        let mut open = HashMap::<(TaskNumber, Option<BranchPath>), OpenBranch>::new();
        archive.for_each_intact_record(|task, Record { branch, event, .. }| {
            let branch = (task, branch);
            match (event, open.get_mut(&branch)) {
                (Event::Started(start), _) => {
                    let agent = Arc::clone(&start.agent);
                    open.insert(branch, OpenBranch { agent, asked_simulated: None, has_asked_real: false });
                }
                (Event::Ended { .. }, _) => drop(open.remove(&branch)),
                (Event::CallEnded { .. }, _) => work.has_results = true,
                (Event::HandedOff { agent }, Some(branch)) => {
                    *branch = OpenBranch { agent, asked_simulated: None, has_asked_real: false };
                }
                (Event::Requested { model, .. }, Some(branch)) => {
                    branch.asked_simulated = Some(is_simulated(&model));
                    branch.has_asked_real |= !is_simulated(&model);
                }
                (Event::Replied { model, .. }, Some(branch)) => work.add_reply(task, branch, model, now),
                _ => {}
            }
        })?;

        // An open task is work even without a reply, since a server resumes it unasked.
        let open_tasks: HashSet<_> = open.keys().filter(|(_, path)| path.is_none()).map(|&(task, _)| task).collect();
        work.has_open_task = !open_tasks.is_empty();
        for ((task, _), branch) in open.iter().filter(|((task, _), _)| open_tasks.contains(task)) {
            if let Some(simulated) = branch.asked_simulated.or_else(|| last?.kind_of(&branch.agent)) {
                work.add_if_stale(*task, &branch.agent, simulated, now);
            }
        }
        Ok(work)
    }

    fn add_reply(&mut self, task: TaskNumber, branch: &OpenBranch, model: Arc<str>, now: &ModelKinds) {
        self.has_results = true;
        self.add_if_stale(task, &branch.agent, is_simulated(&model), now);
        if is_simulated(&model) {
            self.has_simulated_backup |= branch.has_asked_real;
            self.simulated_models.insert(model);
        } else {
            self.has_real_reply = true;
        }
    }

    fn add_if_stale(&mut self, task: TaskNumber, agent: &str, was_simulated: bool, now: &ModelKinds) {
        match (was_simulated, now.kind_of(agent)) {
            (true, Some(false)) => drop(self.stale_simulated.insert(task)),
            (false, Some(true)) => self.has_stale_real = true,
            _ => {}
        }
    }
}
