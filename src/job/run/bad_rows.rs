//! Gathers what is wrong with a task file, so that one message names it all.

use serde_json::Value;

use crate::job::{JobError, Result};
use crate::text::list;

const ROWS_IN_ERROR: usize = 5;
const FIELDS_IN_ERROR: usize = 20;

#[derive(Default)]
pub(super) struct BadRows {
    first: Vec<String>,
    count: u64,
}

impl BadRows {
    pub(super) fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub(super) fn add(&mut self, line: u64, problem: &str, fields: &Value) {
        self.count += 1;
        if self.first.len() == ROWS_IN_ERROR {
            return;
        }
        let mut message = format!("line {line}: {problem}");
        if self.first.is_empty()
            && problem.contains("no field")
            && let Some(fields) = fields.as_object()
        {
            message += &format!("; its fields are: {}", list(fields.keys().take(FIELDS_IN_ERROR)));
        }
        self.first.push(message);
    }

    /// Fails if there are any. `source` names the file.
    pub(super) fn check(&self, source: &str) -> Result<()> {
        let Some((first, others)) = self.first.split_first() else { return Ok(()) };
        let mut message = format!("{source}, {first}");
        if self.count > 1 {
            message += &format!("\n{} rows are bad in all. The next are:", self.count);
            for other in others {
                message += &format!("\n  {other}");
            }
        }
        Err(JobError::new(message))
    }
}
