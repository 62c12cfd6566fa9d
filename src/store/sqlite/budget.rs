//! Keeps a budget that was lowered during a run, for the runs after it.

use rusqlite::Connection;
use serde::{Deserialize, Serialize};

use super::error::FileError;
use super::{Archive, queries};
use crate::store::StoreError;
use crate::usage::Usd;

const NOTE: &str = "budget";

/// The budget that a run is started with.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct StatedBudget {
    pub(crate) in_file: Option<Usd>,
    /// From `--budget` or the library. It takes the place of the file's.
    pub(crate) given: Option<Usd>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct BudgetNote {
    /// The last value that each source had.
    stated: StatedBudget,
    /// What the last run started with, before it was lowered.
    cap: Option<Usd>,
    lowered: Option<Usd>,
}

impl BudgetNote {
    /// A new value from either source ends a lowering. Leaving a source out does not, since that would raise the cap
    /// without anyone naming an amount.
    fn start_run(self, now: StatedBudget) -> Self {
        let stated =
            StatedBudget { in_file: now.in_file.or(self.stated.in_file), given: now.given.or(self.stated.given) };
        match self.lowered {
            Some(_) if stated == self.stated => Self { cap: now.given.or(now.in_file), ..self },
            _ => Self { stated: now, cap: now.given.or(now.in_file), lowered: None },
        }
    }

    fn if_lower(self, amount: Usd) -> Option<Usd> {
        self.cap.is_none_or(|cap| amount < cap).then_some(amount)
    }
}

impl Archive {
    /// Notes the budget of the run that holds the store, and returns the lower one that still holds, if any.
    pub(crate) fn note_stated_budget(&self, stated: StatedBudget) -> Result<Option<Usd>, StoreError> {
        let note = self.query(|db| update(db, |note| note.start_run(stated)))?;
        Ok(note.lowered.and_then(|lowered| note.if_lower(lowered)))
    }

    pub(crate) fn note_set_budget(&self, cap: Usd) -> Result<(), StoreError> {
        self.query(|db| note_set_budget(db, cap))
    }
}

/// To be called once a run has been given a new budget. A raise lasts only as long as that run.
pub(super) fn note_set_budget(db: &Connection, cap: Usd) -> Result<(), FileError> {
    update(db, |note| BudgetNote { lowered: note.if_lower(cap), ..note }).map(drop)
}

fn update(db: &Connection, change: impl FnOnce(BudgetNote) -> BudgetNote) -> Result<BudgetNote, FileError> {
    let before = queries::note(db, NOTE)?.unwrap_or_default();
    let after = change(before);
    if after != before {
        queries::set_note(db, NOTE, &serde_json::to_string(&after)?)?;
    }
    Ok(after)
}
