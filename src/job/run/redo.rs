//! Running ended rows again, so that a redo which is cut off continues and redoes no row twice.
//!
//! A redo has a seed, which the store keeps until it has finished. Every task that starts during the redo takes
//! its nonce from the seed, so its journal shows that it has had its turn, whichever process started it.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::{Value, json};

use super::row::CheckedRow;
use crate::agent::{Naming, Scoring, Status, TaskKey, TaskResult, TaskState};
use crate::job::eval::verdicts::score_from_journal;
use crate::job::eval::{Condition, Scores, Unseen};
use crate::job::{JobError, Result};
use crate::runtime::Scorer;
use crate::store::Archive;
use crate::store::sqlite::format::fingerprint;
use crate::store::sqlite::{StoredTask, UnfinishedRedo};
use crate::template::Shape;
use crate::text::list;

const IDS_IN_ERROR: usize = 10;

/// Which ended rows run again, from their start, with the job and the row as they now are. No other row runs.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Redo {
    /// Those whose result line meets this Jinja expression. It also has `changed`: whether the row is new, or
    /// a model or a tool would get something else from it than when it ran.
    Where(String),
    /// Those with these ids. The id of a row stands for all its repeats and variants.
    Ids(BTreeSet<String>),
}

pub(super) struct ActiveRedo {
    pub(super) unfinished: UnfinishedRedo,
    is_continued: bool,
    chooser: Chooser,
    scores: Option<Arc<Scores>>,
}

enum Chooser {
    Where(Condition),
    Ids { all: BTreeSet<String>, unseen: BTreeSet<String> },
}

impl ActiveRedo {
    /// It continues the `earlier` redo of the same job, if that chose the same rows.
    pub(super) fn begin(
        redo: &Redo,
        earlier: Option<UnfinishedRedo>,
        scores: Option<Arc<Scores>>,
        answer_shape: &Shape,
        earlier_run: Option<&Archive>,
    ) -> Result<Self> {
        let Some(archive) = earlier_run else {
            return Err(JobError::new("there is nothing to redo: name the output or the store of an earlier run"));
        };
        let (chooser, chosen) = match redo {
            Redo::Where(source) => {
                let names = scores.as_ref().map(|scores| scores.names()).unwrap_or_default();
                (Chooser::Where(Condition::new(source, Some(answer_shape), &names, archive)?), json!(source))
            }
            Redo::Ids(ids) => (Chooser::Ids { all: ids.clone(), unseen: ids.clone() }, json!(ids)),
        };
        let command = |salt: &Value| fingerprint(&json!([salt, chosen]));
        let earlier = earlier.filter(|earlier| earlier.command == command(&earlier.salt));
        let is_continued = earlier.is_some();
        let new = || UnfinishedRedo { command: command(&Value::Null), salt: Value::Null, seed: fastrand::u64(..) };
        Ok(Self { unfinished: earlier.unwrap_or_else(new), is_continued, chooser, scores })
    }

    /// The fields that some row must have.
    pub(super) fn columns(&self) -> Unseen {
        if let Chooser::Where(condition) = &self.chooser { condition.columns() } else { Unseen::default() }
    }

    pub(super) fn nonce(&self, task: &str) -> u64 {
        xxhash_rust::xxh3::xxh3_64_with_seed(task.as_bytes(), self.unfinished.seed)
    }

    /// Notes that the tasks have this id.
    pub(super) fn see(&mut self, id: &str) {
        if let Chooser::Ids { unseen, .. } = &mut self.chooser {
            unseen.remove(id);
        }
    }

    /// Fails if an id that was asked for has not been seen.
    pub(super) fn check_all_seen(&self, source: &str) -> Result<()> {
        match &self.chooser {
            Chooser::Ids { unseen, .. } if !unseen.is_empty() => Err(JobError::new(format!(
                "{source} lacks {} of the ids to redo: {}",
                unseen.len(),
                list(unseen.iter().take(IDS_IN_ERROR))
            ))),
            _ => Ok(()),
        }
    }

    /// Whether an ended task of `row` is to run again.
    pub(super) fn selects(&self, archive: &Archive, task: &str, stored: StoredTask, row: &CheckedRow) -> Result<bool> {
        Ok(self.matches(archive, task, stored, row)? && !self.has_had_its_turn(archive, task)?)
    }

    /// Whether an open task of `row` is to continue: this redo started it, or chooses it.
    pub(super) fn continues(
        &self,
        archive: &Archive,
        task: &str,
        stored: StoredTask,
        row: &CheckedRow,
    ) -> Result<bool> {
        Ok(self.has_had_its_turn(archive, task)? || self.matches(archive, task, stored, row)?)
    }

    /// Whether a task of `row` that has never run is to start, which it does only if its row counts as `changed`.
    pub(super) fn starts(&self, archive: &Archive, task: &str, row: &CheckedRow, naming: Naming) -> Result<bool> {
        if !self.matches_as_new(task, row) {
            return Ok(false);
        }
        // A higher number of repeats adds tasks to a row that is not new.
        match row.ids(naming).next() {
            Some(first) if *first != *task && archive.has_result(&first)? => {
                Ok(self.has_had_its_turn(archive, &first)? || self.has_changed(archive, &first, row)?)
            }
            _ => Ok(true),
        }
    }

    fn matches(&self, archive: &Archive, task: &str, stored: StoredTask, row: &CheckedRow) -> Result<bool> {
        let condition = match &self.chooser {
            Chooser::Ids { all, .. } => return Ok(all.contains(task) || all.contains(&row.id)),
            Chooser::Where(condition) => condition,
        };
        let Some(line) = archive.result_line(task)? else { return Ok(self.matches_as_new(task, row)) };
        let mut line: Value = serde_json::from_str(&line).map_err(JobError::new)?;
        if condition.reads("scores") {
            let version = match stored.state {
                Status::Open => archive.scoring(task)?.map(|scoring| scoring.version),
                _ => stored.scored,
            };
            if let Some(scores) = self.scores.as_ref().filter(|scores| version != Some(scores.version())) {
                let scoring = Self::renewed_scores(archive, task, row, scores)?;
                if scoring.version != scores.version()
                    && scoring.problems.keys().any(|name| condition.reads_score(name))
                {
                    let why = "the condition uses scores that a judge has yet to give; run once without --redo first";
                    return Err(JobError::new(why));
                }
                line["scores"] = scoring.scores.into();
            }
        }
        let changed = condition.reads("changed") && self.has_changed(archive, task, row)?;
        condition.holds(line, changed).map_err(JobError::new)
    }

    /// Whether a condition on `changed` holds for a task without a result. One that needs the result does not.
    fn matches_as_new(&self, task: &str, row: &CheckedRow) -> bool {
        let Chooser::Where(condition) = &self.chooser else { return false };
        if !condition.reads("changed") {
            return false;
        }
        let mut line = json!(TaskResult::blank(&TaskKey::new(&row.id), Ok(Value::Null)));
        line["id"] = task.into();
        line["variant"] = json!(row.factory.variant_name());
        line["status"] = Value::Null;
        line["input"] = row.fields.clone();
        let names = self.scores.as_ref().map(|scores| scores.names()).unwrap_or_default();
        line["scores"] = names.into_iter().map(|name| (name, Value::Null)).collect();
        condition.holds(line, true).unwrap_or(false)
    }

    /// A condition sees the scores as the job now defines them.
    fn renewed_scores(archive: &Archive, task: &str, row: &CheckedRow, scores: &Scores) -> Result<Scoring> {
        let Some(result) = archive.result(task)? else { return Ok(Scoring::default()) };
        let journal = if scores.need_journal() { archive.state(task)?.up_to_result() } else { TaskState::default() };
        let is_waiting = archive.scoring(task)?.is_some_and(|scoring| scoring.version == 0);
        let mut last_values = result.scores.clone();
        last_values.retain(|_, value| !(is_waiting && value.is_null()));
        Ok(score_from_journal(scores, &result, &journal, &row.attachments, &last_values))
    }

    fn has_had_its_turn(&self, archive: &Archive, task: &str) -> Result<bool> {
        if !self.is_continued {
            return Ok(false);
        }
        Ok(archive.current_start(task)?.is_some_and(|start| start.nonce == self.nonce(task)))
    }

    /// The journal is asked, since the store's index takes a change in once it is accepted.
    fn has_changed(&self, archive: &Archive, task: &str, row: &CheckedRow) -> Result<bool> {
        Ok(archive.start_of_result(task)?.is_some_and(|start| row.has_changed_since(&start)))
    }
}
