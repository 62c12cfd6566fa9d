//! Refuses a run whose job or rows have changed, and says what each way forward would take.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::rules::Rules;
use crate::agent::{BASE, TaskResult};
use crate::job::error::{JobError, Result, WayForward};
use crate::job::setup::TaskFactory;
use crate::model::Price;
use crate::store::{Archive, Part};
use crate::text::list;
use crate::usage::Usd;

const MAX_CHANGES_LISTED: usize = 8;

/// The rows that a change affects.
#[derive(Default)]
pub(super) struct Affected {
    rows: u64,
    /// What their answers and judges cost, as far as that is known.
    cost: Usd,
    has_unknown_cost: bool,
}

impl Affected {
    /// Counts a task, which may be of the same row as one before it. A `new_price` applies to the tokens of its answer.
    pub(super) fn add(&mut self, is_new_row: bool, result: &TaskResult, new_price: Option<Price>) {
        let answer_cost = match (new_price, result.answer_cost_usd.zip(result.cost_usd)) {
            _ if result.duplicate_of.is_some() => Some(Usd::ZERO),
            // The tokens are also those of judges and earlier attempts.
            (Some(price), Some((answer, all))) if all > Usd::ZERO => {
                Some(Usd::new(price.of(&result.usage).dollars() * answer.dollars() / all.dollars()))
            }
            _ => result.answer_cost_usd,
        };
        self.rows += u64::from(is_new_row);
        self.cost += answer_cost.unwrap_or_default() + result.judge_cost_usd.unwrap_or_default();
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

/// How a variant differs from its last run.
pub(super) struct Change {
    parts: Vec<String>,
    /// Set if its agent has another model.
    new_price: Option<Price>,
}

impl Change {
    pub(super) fn of(parts: Vec<String>, factory: &TaskFactory) -> Option<Self> {
        let model = Part::Agent { name: factory.name.clone(), key: "model".to_owned() };
        let new_price = factory.price.filter(|_| parts.contains(&model.to_string()));
        (!parts.is_empty()).then_some(Self { parts, new_price })
    }
}

pub(super) fn changed_job(archive: &Archive, changes: &BTreeMap<Arc<str>, Change>, rules: &Rules) -> Result<JobError> {
    let (naming, is_redo) = (archive.manifest()?.naming(), rules.rerun.redo.is_some());
    let has_variants = rules.naming.has_variants || (naming.has_variants && !rules.follows_rows);
    let mut affected = BTreeMap::<&str, Affected>::new();
    archive.for_each_stored_result(|task, line| {
        let key = naming.key_of(task);
        if let Some((name, change)) = changes.get_key_value(key.variant.as_deref().unwrap_or(BASE)) {
            let result = serde_json::from_str(line).map_err(JobError::new)?;
            affected.entry(name).or_default().add(
                key.repeat.is_none_or(|repeat| repeat.get() == 1),
                &result,
                change.new_price,
            );
        }
        Ok::<_, JobError>(())
    })?;
    let has_shelved = archive.has_shelved_tasks()?;
    let describe = |(name, Change { parts, .. }): (&Arc<str>, &Change)| {
        let subject = if has_variants { format!("the variant `{name}`") } else { "the job".to_owned() };
        let parts = list(parts.iter().take(MAX_CHANGES_LISTED));
        let affected = match affected.get(&**name) {
            None if has_shelved => "That affects the results that are kept from earlier calls".to_owned(),
            found => found.unwrap_or(&Affected::default()).describe(),
        };
        format!("{subject} has changed since its last run: {parts}. {affected}.")
    };
    let names: Vec<_> = changes.keys().collect();
    // `--accept-changes` also accepts the rows that have changed, which the other variants must then answer too.
    let condition = match names[..] {
        _ if !has_variants => "true".to_owned(),
        [only] => format!("variant == \"{only}\" or changed"),
        _ => format!("variant in {} or changed", serde_json::json!(names)),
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
    let again = match condition.ends_with("changed") {
        true => "answer those rows again, and any others that are new or changed",
        false => "answer those rows again",
    };
    let ways = match is_redo {
        true => vec![way("redo the chosen rows as they and the job now are", &["--accept-changes"])],
        false => vec![
            way(again, &["--accept-changes", "--redo", &condition]),
            way("keep their results and continue", &["--accept-changes"]),
            way("start over, and keep the old files as .bak", &["--fresh"]),
        ],
    };
    JobError { ways, ..JobError::new(message) }
}
