//! The job's budget, where a store remembers a lower one.

use std::path::Path;

use super::{JobError, PreparedJob};
use crate::store::Archive;
use crate::store::sqlite::StatedBudget;

impl PreparedJob {
    /// Takes up a budget that was lowered during an earlier run on `store`, unless the job has been given a new one.
    pub(crate) fn keep_lowered_budget(&mut self, store: &Path) -> Result<(), JobError> {
        let table = &mut self.job.file.job;
        let stated = match table.replaced_budget {
            Some(in_file) => StatedBudget { in_file, given: table.budget_usd },
            None => StatedBudget { in_file: table.budget_usd, given: None },
        };
        let Some(lowered) = Archive::open(store)?.note_stated_budget(stated)? else { return Ok(()) };
        table.budget_usd = Some(lowered);
        self.builder.budget = Some(lowered);
        let warning = format!(
            "the budget is {lowered}, as it was set during an earlier run; to change it, use `regie set` or give \
             --budget a new value"
        );
        for observer in &self.builder.observers {
            observer.on_warning(&warning);
        }
        Ok(())
    }
}
