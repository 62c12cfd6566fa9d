//! Two stores, compared row by row.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use super::difference::{Difference, Pairs};
use super::pairing::{Likeness, Paired, Pairing};
use super::row_groups::RowGroups;
use crate::agent::Repeats;
use crate::store::{Archive, Result, StoreError};

const MAX_MODELS: usize = 8;
const EXAMPLES: usize = 5;

/// How the results in a store `b` differ from those in a store `a`. Rows are paired if they have the same
/// id and ask the same, and a row's repeats are averaged first.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Comparison {
    /// The rows that are paired.
    pub rows: u64,
    /// The ids that have ended in both stores, but with different inputs. They are left out.
    pub different_inputs: u64,
    /// A few of those ids.
    pub different_input_examples: Vec<String>,
    /// The paired rows that differ in a field which no model or tool reads, such as a label. A score may read it.
    pub edited_rows: u64,
    /// By score, for each that either store has.
    pub scores: BTreeMap<String, Difference>,
    /// The cost of a row's answer, as in [`TaskResult::answer_cost_usd`](crate::TaskResult::answer_cost_usd).
    pub cost_usd: Difference,
    /// What a row's judges were billed.
    pub judge_cost_usd: Difference,
    /// The share of rows with equal outputs. `None` without rows.
    pub equal_outputs: Option<f64>,
    /// The ids of a few rows whose outputs differ.
    pub different_outputs: Vec<String>,
    /// The parts in which the jobs last differed, in words.
    pub job_differences: Vec<String>,
    /// The first store.
    pub a: ComparedStore,
    /// The second.
    pub b: ComparedStore,
}

/// One side of a [`Comparison`].
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct ComparedStore {
    /// The rows that have ended here and not in the other store. They are left out.
    pub unpaired: u64,
    /// The failed tasks of the paired rows. They count, with each score's `on_failure`.
    pub failed: u64,
    /// A few of the models that answered them.
    pub models: BTreeSet<String>,
}

/// What is compared of a result line.
#[derive(Deserialize)]
struct Line {
    id: String,
    output: Value,
    error: Option<serde::de::IgnoredAny>,
    #[serde(default)]
    scores: BTreeMap<String, Option<f64>>,
    model: Option<String>,
    answer_cost_usd: Option<f64>,
    judge_cost_usd: Option<f64>,
    cost_estimated: bool,
    input: Option<Box<RawValue>>,
}

impl Line {
    fn task(&self) -> Paired<'_> {
        Paired { id: &self.id, input: self.input.as_deref().map_or("", RawValue::get) }
    }
}

/// One of the two stores.
#[derive(Clone, Copy)]
struct Side<'a> {
    archive: &'a Archive,
    repeats: Repeats,
    /// The version of the scores that count, if any task has another.
    scores_version: Option<i64>,
}

impl<'a> Side<'a> {
    fn of(archive: &'a Archive) -> Result<Self> {
        let manifest = archive.manifest()?;
        let scores_version = match manifest.scores_version {
            Some(version) if archive.has_scores_other_than(version)? => Some(version),
            _ => None,
        };
        Ok(Self { archive, repeats: manifest.repeats, scores_version })
    }

    /// Leaves out what a report does too: scores by an earlier definition, and money in doubt.
    fn read(self, task: &str, line: &str) -> Result<Line> {
        let mut line: Line = serde_json::from_str(line).map_err(|error| StoreError::failed(&error))?;
        if self.scores_version.is_some()
            && self.archive.scoring(task)?.is_some_and(|scoring| !scoring.counts_under(self.scores_version))
        {
            line.scores.clear();
        }
        if line.cost_estimated {
            let judges = self.archive.state(task)?.up_to_result().judge_spending();
            line.judge_cost_usd = judges.cost().map(|_| judges.billed.usd.dollars());
        }
        Ok(line)
    }

    fn read_row(self, row: &str) -> Result<Vec<Line>> {
        let mut lines = Vec::new();
        for task in self.repeats.ids(row) {
            if let Some(line) = self.archive.result_line(&task)? {
                lines.push(self.read(&task, &line)?);
            }
        }
        Ok(lines)
    }
}

impl Comparison {
    /// Reads both stores, in memory that does not grow with them.
    ///
    /// # Errors
    ///
    /// If either cannot be read or is damaged.
    pub fn of(a: &Archive, b: &Archive) -> Result<Self> {
        let _snapshots = [a.snapshot()?, b.snapshot()?];
        let (side_a, side_b, pairing) = (Side::of(a)?, Side::of(b)?, Pairing::of(a, b)?);
        let mut fold = Fold::default();
        let mut add_row = |row: &str, in_a: &[Line]| fold.add_row(row, in_a, &side_b.read_row(row)?, &pairing);
        let mut rows_of_a = RowGroups::new(side_a.repeats);
        a.for_each_result(|task, line| match rows_of_a.add(task, side_a.read(task, line)?) {
            Some((row, lines)) => add_row(&row, &lines),
            None => Ok(()),
        })?;
        for (row, lines) in rows_of_a.take_partial() {
            add_row(&row, &lines)?;
        }
        let Fold { counts: mut comparison, scores, costs, judge_costs, equal_outputs } = fold;
        let rows = comparison.rows;
        comparison.b.unpaired = count_rows(b, side_b.repeats)?.saturating_sub(rows + comparison.different_inputs);
        Ok(Self {
            scores: scores.into_iter().map(|(name, pairs)| (name, pairs.difference(rows))).collect(),
            cost_usd: costs.difference_in_money(rows),
            judge_cost_usd: judge_costs.difference_in_money(rows),
            equal_outputs: (rows > 0).then(|| equal_outputs / rows as f64),
            job_differences: job_differences(a, b)?,
            ..comparison
        })
    }
}

/// A task's result line in each store.
#[cfg(feature = "server")]
#[derive(Serialize)]
pub(crate) struct DifferingTask {
    id: String,
    a: Value,
    b: Value,
}

/// Up to `limit` of the paired tasks whose output or scores differ, in order of id, after the first `offset`.
#[cfg(feature = "server")]
pub(crate) fn differing_tasks(a: &Archive, b: &Archive, offset: usize, limit: usize) -> Result<Vec<DifferingTask>> {
    let whole = |line: &str| serde_json::from_str(line).map_err(|error| StoreError::failed(&error));
    let (side_a, side_b, pairing) = (Side::of(a)?, Side::of(b)?, Pairing::of(a, b)?);
    let mut tasks = Vec::new();
    let mut skipped = 0;
    a.for_each_result(|id, line_a| {
        if tasks.len() == limit {
            return Ok(());
        }
        let Some(line_b) = b.result_line(id)? else { return Ok(()) };
        let in_a = side_a.read(id, line_a)?;
        let in_b = side_b.read(id, &line_b)?;
        let is_paired = pairing.likeness(in_a.task(), in_b.task())? != Likeness::Different;
        if !is_paired || (in_a.output == in_b.output && in_a.scores == in_b.scores) {
            return Ok(());
        }
        if skipped < offset {
            skipped += 1;
        } else {
            tasks.push(DifferingTask { id: id.to_owned(), a: whole(line_a)?, b: whole(&line_b)? });
        }
        Ok::<_, StoreError>(())
    })?;
    Ok(tasks)
}

#[derive(Default)]
struct Fold {
    /// With only its counts and examples so far.
    counts: Comparison,
    scores: BTreeMap<String, Pairs>,
    costs: Pairs,
    judge_costs: Pairs,
    equal_outputs: f64,
}

impl Fold {
    fn add_row(&mut self, row: &str, in_a: &[Line], in_b: &[Line], pairing: &Pairing<'_>) -> Result<()> {
        let (Some(first_a), Some(first_b)) = (in_a.first(), in_b.first()) else {
            self.counts.a.unpaired += 1;
            return Ok(());
        };
        // A redo may have given only some repeats a changed row.
        let pairs = in_a.iter().map(|a| (a, first_b)).chain(in_b[1..].iter().map(|b| (first_a, b)));
        let mut likeness = Likeness::Same;
        for (a, b) in pairs {
            likeness = likeness.max(pairing.likeness(a.task(), b.task())?);
        }
        match likeness {
            Likeness::Different => {
                self.counts.different_inputs += 1;
                if self.counts.different_input_examples.len() < EXAMPLES {
                    self.counts.different_input_examples.push(row.to_owned());
                }
                return Ok(());
            }
            Likeness::Edited => self.counts.edited_rows += 1,
            Likeness::Same => {}
        }
        self.add_pair(row, in_a, in_b);
        Ok(())
    }

    fn add_pair(&mut self, row: &str, in_a: &[Line], in_b: &[Line]) {
        self.counts.rows += 1;
        self.counts.a.add(in_a);
        self.counts.b.add(in_b);
        self.add_outputs(row, in_a, in_b);

        let costs = |lines: &[Line]| -> Vec<f64> { lines.iter().filter_map(|line| line.answer_cost_usd).collect() };
        self.costs.add(row, &costs(in_a), &costs(in_b));
        let costs = |lines: &[Line]| -> Vec<f64> { lines.iter().filter_map(|line| line.judge_cost_usd).collect() };
        self.judge_costs.add(row, &costs(in_a), &costs(in_b));
        for name in in_a.iter().chain(in_b).flat_map(|line| line.scores.keys()) {
            if !self.scores.contains_key(name) {
                self.scores.insert(name.clone(), Pairs::default());
            }
        }
        for (name, pairs) in &mut self.scores {
            let scores =
                |lines: &[Line]| -> Vec<f64> { lines.iter().filter_map(|line| *line.scores.get(name)?).collect() };
            pairs.add(row, &scores(in_a), &scores(in_b));
        }
    }

    /// A failed task has no output, so it equals nothing.
    fn add_outputs(&mut self, row: &str, in_a: &[Line], in_b: &[Line]) {
        let pairs = in_a.len().min(in_b.len());
        let is_equal = |(a, b): &(&Line, &Line)| a.error.is_none() && b.error.is_none() && a.output == b.output;
        let equal = in_a.iter().zip(in_b).filter(is_equal).count();
        self.equal_outputs += equal as f64 / pairs as f64;
        if equal < pairs && self.counts.different_outputs.len() < EXAMPLES {
            self.counts.different_outputs.push(row.to_owned());
        }
    }
}

impl ComparedStore {
    fn add(&mut self, lines: &[Line]) {
        for line in lines {
            self.failed += u64::from(line.error.is_some());
            if let Some(model) = &line.model
                && self.models.len() < MAX_MODELS
                && !self.models.contains(model)
            {
                self.models.insert(model.clone());
            }
        }
    }
}

fn count_rows(archive: &Archive, repeats: Repeats) -> Result<u64> {
    if repeats.0.is_none() {
        return archive.count_ended();
    }
    let mut groups = RowGroups::new(repeats);
    let mut whole = 0;
    archive.for_each_result(|task, _| {
        whole += u64::from(groups.add(task, ()).is_some());
        Ok::<_, StoreError>(())
    })?;
    Ok(whole + groups.take_partial().len() as u64)
}

fn job_differences(a: &Archive, b: &Archive) -> Result<Vec<String>> {
    let (a, b) = (a.manifest()?, b.manifest()?);
    let mut differences = a.job.unwrap_or_default().differences(&b.job.unwrap_or_default());
    if a.scores_version.unwrap_or(0) != b.scores_version.unwrap_or(0) {
        differences.insert("the definition of the scores, or the release that computed them".to_owned());
    }
    Ok(differences.into_iter().collect())
}
