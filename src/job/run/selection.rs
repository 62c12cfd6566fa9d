//! What a run does with earlier work. `--retry`, `--redo`, `--redo-ids`, `--accept-changes` and `--fresh` all come to
//! one [`Selection`], which says of each task whether it runs.

use super::redo::{ActiveRedo, Redo};
use super::row::CheckedRow;
use super::rules::Rules;
use crate::agent::{FailureKind, Naming, Status};
use crate::job::Result;
use crate::runtime::Task;
use crate::store::Archive;
use crate::store::sqlite::StoredTask;

/// Which failed tasks run again, from their start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Retry {
    /// Every one.
    All,
    /// Those that failed for this cause.
    Kind(FailureKind),
}

/// What the user has asked for.
#[derive(Clone, Debug, Default)]
pub(crate) struct Rerun {
    pub(super) retry: Vec<Retry>,
    pub(super) redo: Option<Redo>,
    pub(crate) accepts_changes: bool,
    /// Whether the store is set aside, so that every task is new.
    pub(crate) starts_over: bool,
}

/// The same, made ready to be asked about the tasks of one store.
pub(super) struct Selection {
    retry: Vec<Retry>,
    pub(super) redo: Option<ActiveRedo>,
    takes_new: bool,
    naming: Naming,
    /// Marks the attempts of this selection that ask again, which may share replies among themselves.
    renewal: u64,
}

/// What a selection makes of a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Choice {
    /// It is not taken. An ended task keeps its result.
    Leave,
    /// It starts or continues.
    Run,
    Restart,
}

impl Selection {
    pub(super) fn new(rules: &Rules, redo: Option<ActiveRedo>) -> Self {
        Self {
            retry: rules.rerun.retry.clone(),
            takes_new: !rules.retries_sample(),
            naming: rules.naming,
            renewal: redo.as_ref().map_or_else(|| fastrand::u64(..), |redo| redo.unfinished.seed) | 1,
            redo,
        }
    }

    /// `stored` is `None` for a task that has never run.
    pub(super) fn choose(
        &self,
        archive: &Archive,
        task: &str,
        stored: Option<StoredTask>,
        row: &CheckedRow,
    ) -> Result<Choice> {
        let (is_taken, choice) = match (stored, &self.redo) {
            (None, None) => (self.takes_new, Choice::Run),
            (None, Some(redo)) => (redo.starts(archive, task, row, self.naming)?, Choice::Run),
            (Some(StoredTask { state: Status::Open, .. }), None) => (true, Choice::Run),
            (Some(open @ StoredTask { state: Status::Open, .. }), Some(redo)) => {
                (redo.continues(archive, task, open, row)?, Choice::Run)
            }
            (Some(StoredTask { state: Status::Failed(kind), .. }), _) if self.retries(kind) => (true, Choice::Restart),
            (Some(ended), Some(redo)) => (redo.selects(archive, task, ended, row)?, Choice::Restart),
            (Some(_), None) => (false, Choice::Leave),
        };
        Ok(if is_taken { choice } else { Choice::Leave })
    }

    fn retries(&self, kind: FailureKind) -> bool {
        self.retry.contains(&Retry::All) || self.retry.contains(&Retry::Kind(kind))
    }

    /// Marks a task that is about to be submitted as this selection's.
    pub(super) fn mark(&self, mut task: Task, asks_again: bool) -> Task {
        task.start.renewal = if asks_again { self.renewal } else { 0 };
        match self.redo.as_ref().map(|redo| redo.nonce(&task.key.id())) {
            Some(nonce) => task.nonce(nonce),
            None => task,
        }
    }

    /// Whether the attempt of `task` with this nonce, which an earlier run ended, may stand in for one that restarts.
    pub(super) fn is_renewed(&self, task: &str, nonce: u64, has_failed: bool) -> bool {
        self.redo.as_ref().map_or(!has_failed, |redo| redo.nonce(task) == nonce)
    }
}
