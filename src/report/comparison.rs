//! Two stores, compared row by row.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::difference::{Difference, Pairs};
use super::fingerprints::{FINGERPRINTS_NOTE, Fingerprints, SCORES_NOTE, changed_parts, is_optional_part};
use super::repeats::{Repeats, RowGroups};
use crate::store::{Archive, StoreError};

const MAX_MODELS: usize = 8;
const EXAMPLES: usize = 5;

/// How the results in a store `b` differ from those in a store `a`. Rows are paired by id, and a row's
/// repeats are averaged first.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Comparison {
    /// The rows that have ended in both.
    pub rows: u64,
    /// By score, for each that either store has.
    pub scores: BTreeMap<String, Difference>,
    /// The cost of a row.
    pub cost_usd: Difference,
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
    output: Value,
    error: Option<serde::de::IgnoredAny>,
    #[serde(default)]
    scores: BTreeMap<String, Option<f64>>,
    model: Option<String>,
    cost_usd: Option<f64>,
}

impl Comparison {
    /// Reads both stores, in memory that does not grow with them.
    ///
    /// # Errors
    ///
    /// If either cannot be read or is damaged.
    pub fn of(a: &Archive, b: &Archive) -> Result<Self, StoreError> {
        let _snapshots = [a.snapshot()?, b.snapshot()?];
        let mut fold = Fold { b_repeats: Repeats::of(b)?, ..Fold::default() };
        let mut rows_of_a = RowGroups::new(Repeats::of(a)?);
        a.for_each_result(|task, line| match rows_of_a.add(task, parse(line)?) {
            Some((row, lines)) => fold.add_row(row, &lines, b),
            None => Ok(()),
        })?;
        for (row, lines) in rows_of_a.take_partial() {
            fold.add_row(&row, &lines, b)?;
        }
        fold.b.unpaired = count_rows(b, fold.b_repeats)? - fold.rows;
        Ok(Self {
            rows: fold.rows,
            scores: fold.scores.into_iter().map(|(name, pairs)| (name, pairs.difference(fold.rows))).collect(),
            cost_usd: fold.costs.difference(fold.rows),
            equal_outputs: (fold.rows > 0).then(|| fold.equal_outputs / fold.rows as f64),
            different_outputs: fold.different_outputs,
            job_differences: job_differences(a, b)?,
            a: fold.a,
            b: fold.b,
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

/// Up to `limit` of the tasks whose output or scores differ, in order of id, after the first `offset`.
#[cfg(feature = "server")]
pub(crate) fn differing_tasks(
    a: &Archive,
    b: &Archive,
    offset: usize,
    limit: usize,
) -> Result<Vec<DifferingTask>, StoreError> {
    let whole = |line: &str| serde_json::from_str(line).map_err(|error| StoreError::failed(&error));
    let mut tasks = Vec::new();
    let mut skipped = 0;
    a.for_each_result(|id, line_a| {
        if tasks.len() == limit {
            return Ok(());
        }
        let Some(line_b) = b.result_line(id)? else { return Ok(()) };
        let in_a = parse(line_a)?;
        let in_b = parse(&line_b)?;
        if in_a.output == in_b.output && in_a.scores == in_b.scores {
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
    b_repeats: Repeats,
    rows: u64,
    scores: BTreeMap<String, Pairs>,
    costs: Pairs,
    equal_outputs: f64,
    different_outputs: Vec<String>,
    a: ComparedStore,
    b: ComparedStore,
}

impl Fold {
    fn add_row(&mut self, row: &str, in_a: &[Line], b: &Archive) -> Result<(), StoreError> {
        let mut in_b = Vec::new();
        for task in self.b_repeats.task_ids(row) {
            if let Some(line) = b.result_line(&task)? {
                in_b.push(parse(&line)?);
            }
        }
        if in_b.is_empty() {
            self.a.unpaired += 1;
            return Ok(());
        }
        self.rows += 1;
        self.a.add(in_a);
        self.b.add(&in_b);
        self.add_outputs(row, in_a, &in_b);

        let costs = |lines: &[Line]| -> Vec<f64> { lines.iter().filter_map(|line| line.cost_usd).collect() };
        self.costs.add(row, &costs(in_a), &costs(&in_b));
        for name in in_a.iter().chain(&in_b).flat_map(|line| line.scores.keys()) {
            if !self.scores.contains_key(name) {
                self.scores.insert(name.clone(), Pairs::default());
            }
        }
        for (name, pairs) in &mut self.scores {
            let scores =
                |lines: &[Line]| -> Vec<f64> { lines.iter().filter_map(|line| *line.scores.get(name)?).collect() };
            pairs.add(row, &scores(in_a), &scores(&in_b));
        }
        Ok(())
    }

    /// A failed task has no output, so it equals nothing.
    fn add_outputs(&mut self, row: &str, in_a: &[Line], in_b: &[Line]) {
        let pairs = in_a.len().min(in_b.len());
        let is_equal = |(a, b): &(&Line, &Line)| a.error.is_none() && b.error.is_none() && a.output == b.output;
        let equal = in_a.iter().zip(in_b).filter(is_equal).count();
        self.equal_outputs += equal as f64 / pairs as f64;
        if equal < pairs && self.different_outputs.len() < EXAMPLES {
            self.different_outputs.push(row.to_owned());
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

fn parse(line: &str) -> Result<Line, StoreError> {
    serde_json::from_str(line).map_err(|error| StoreError::failed(&error))
}

fn count_rows(archive: &Archive, repeats: Repeats) -> Result<u64, StoreError> {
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

fn job_differences(a: &Archive, b: &Archive) -> Result<Vec<String>, StoreError> {
    let job = |archive: &Archive| -> Result<Fingerprints, StoreError> {
        let mut parts: Fingerprints = archive.note(FINGERPRINTS_NOTE)?.unwrap_or_default();
        parts.insert("the definition of the scores".to_owned(), archive.note(SCORES_NOTE)?.unwrap_or_default());
        Ok(parts)
    };
    let (a, b) = (job(a)?, job(b)?);
    let is_known = |what: &&String| !is_optional_part(what) || (a.contains_key(*what) && b.contains_key(*what));
    Ok(changed_parts(&a, &b).into_iter().filter(is_known).cloned().collect())
}
