//! Refuses a run whose job or rows have changed, and says what each way forward would take.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::agent::BASE;
use crate::job::error::{JobError, Result, WayForward};
use crate::store::Archive;
use crate::text::list;
use crate::usage::Usd;

const MAX_CHANGES_LISTED: usize = 8;

/// The rows that a change affects.
#[derive(Default)]
pub(super) struct Affected {
    rows: u64,
    /// What their answers cost, as far as that is known.
    cost: Usd,
    has_unknown_cost: bool,
}

impl Affected {
    /// Counts a task, which may be of the same row as one before it.
    pub(super) fn add(&mut self, is_new_row: bool, answer_cost: Option<Usd>) {
        self.rows += u64::from(is_new_row);
        self.cost += answer_cost.unwrap_or_default();
        self.has_unknown_cost |= answer_cost.is_none();
    }

    fn describe(&self) -> String {
        let rows = format!("That affects {} ended {}", self.rows, if self.rows == 1 { "row" } else { "rows" });
        match self.rows {
            0 => "No row that it affects has ended yet".to_owned(),
            _ if self.has_unknown_cost && self.cost == Usd::ZERO => rows,
            _ => format!("{rows}, which would cost about {} to answer again", self.cost),
        }
    }
}

/// `changes` are the parts that differ, by variant.
pub(super) fn changed_job(
    archive: &Archive,
    changes: &BTreeMap<Arc<str>, Vec<String>>,
    is_redo: bool,
) -> Result<JobError> {
    let has_variants = archive.manifest()?.naming().has_variants;
    let mut affected = BTreeMap::<&str, Affected>::new();
    archive.for_each_outcome(|key, _, answer_cost| {
        if let Some((name, _)) = changes.get_key_value(key.variant.as_deref().unwrap_or(BASE)) {
            affected.entry(name).or_default().add(key.repeat.is_none_or(|repeat| repeat.get() == 1), answer_cost);
        }
    })?;
    let describe = |(name, parts): (&Arc<str>, &Vec<String>)| {
        let subject = if has_variants { format!("the variant `{name}`") } else { "the job".to_owned() };
        let parts = list(parts.iter().take(MAX_CHANGES_LISTED));
        let affected = affected.get(&**name).unwrap_or(&Affected::default()).describe();
        format!("{subject} has changed since its last run: {parts}. {affected}.")
    };
    let names: Vec<_> = changes.keys().collect();
    let condition = match names[..] {
        _ if !has_variants => "true".to_owned(),
        [only] => format!("variant == \"{only}\""),
        _ => format!("variant in {}", serde_json::json!(names)),
    };
    let mut error = refusal(changes.iter().map(describe).collect::<Vec<_>>().join("\n"), condition, is_redo);
    if !is_redo && !has_variants {
        error.message += " To compare the two, choose a new output with -o, or make the change a variant.";
    }
    Ok(error)
}

/// `place` is the file and the line of the first changed row, whose task this is.
pub(super) fn changed_rows(place: &str, task: &str, affected: &Affected, is_redo: bool) -> JobError {
    let message = format!("{place}: the row of task `{task}` has changed since it ran. {}.", affected.describe());
    refusal(message, "changed".to_owned(), is_redo)
}

/// `condition` selects the rows that are affected.
fn refusal(message: String, condition: String, is_redo: bool) -> JobError {
    let way =
        |aim, options: &[&str]| WayForward { aim, options: options.iter().map(|&word| word.to_owned()).collect() };
    let ways = match is_redo {
        true => vec![way("redo the chosen rows as they and the job now are", &["--accept-changes"])],
        false => vec![
            way("answer those rows again", &["--accept-changes", "--redo", &condition]),
            way("keep their results and continue", &["--accept-changes"]),
            way("start over, and keep the old files as .bak", &["--fresh"]),
        ],
    };
    JobError { ways, ..JobError::new(message) }
}
