//! Two stores, compared row by row.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::difference::{Difference, Pairs};
use super::pairing::{Likeness, Pairing};
use super::side::{Line, Side, values_of};
use super::statistics::Family;
use crate::store::{Archive, Result};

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

impl Comparison {
    /// Reads both stores, in memory that does not grow with them. Of a store with variants it takes the first, and an
    /// [`Experiment`](super::Experiment) takes them all.
    ///
    /// # Errors
    ///
    /// If either cannot be read or is damaged.
    pub fn of(a: &Archive, b: &Archive) -> Result<Self> {
        let _snapshots = [a.snapshot()?, b.snapshot()?];
        let (side_a, side_b, pairing) = (Side::first_of(a)?, Side::first_of(b)?, Pairing::of(a, b)?);
        let mut fold = Fold::default();
        side_a.for_each_row(|row, in_a| {
            let in_b = side_b.read_row(row)?;
            fold.add_row(row, in_a, &in_b, likeness(in_a, &in_b, &pairing)?);
            Ok(())
        })?;
        fold.finish(Family::ONE).with_context(&side_a, &side_b)
    }

    /// Adds what the pairs of rows do not show.
    pub(super) fn with_context(mut self, a: &Side<'_>, b: &Side<'_>) -> Result<Self> {
        self.b.unpaired = b.count_rows()?.saturating_sub(self.rows + self.different_inputs);
        let mut differences = a.identity()?.differences(&b.identity()?);
        let version = |side: &Side<'_>| side.archive.manifest().map(|manifest| manifest.scores_version.unwrap_or(0));
        if version(a)? != version(b)? {
            differences.insert("the definition of the scores, or the release that computed them".to_owned());
        }
        Ok(Self { job_differences: differences.into_iter().collect(), ..self })
    }
}

/// A task's result line in each store.
#[cfg(feature = "server")]
#[derive(Serialize)]
pub(crate) struct DifferingTask {
    id: String,
    a: serde_json::Value,
    b: serde_json::Value,
}

/// Up to `limit` of the paired tasks whose output or scores differ, in order of id, after the first `offset`.
#[cfg(feature = "server")]
pub(crate) fn differing_tasks(a: &Archive, b: &Archive, offset: usize, limit: usize) -> Result<Vec<DifferingTask>> {
    use crate::store::StoreError;

    let whole = |line: &str| serde_json::from_str(line).map_err(|error| StoreError::failed(&error));
    let (side_a, side_b, pairing) = (Side::first_of(a)?, Side::first_of(b)?, Pairing::of(a, b)?);
    let mut tasks = Vec::new();
    let mut skipped = 0;
    a.for_each_result(|id, line_a| {
        if tasks.len() == limit {
            return Ok(());
        }
        let Some(id_in_b) = side_a.id_in(&side_b, id) else { return Ok(()) };
        let Some(line_b) = b.result_line(&id_in_b)? else { return Ok(()) };
        let in_a = side_a.read(id, line_a)?;
        let in_b = side_b.read(&id_in_b, &line_b)?;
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

/// How the two runs' rows of one id differ. `None` if the second lacks it.
pub(super) fn likeness(in_a: &[Line], in_b: &[Line], pairing: &Pairing<'_>) -> Result<Option<Likeness>> {
    let (Some(first_a), Some(first_b)) = (in_a.first(), in_b.first()) else { return Ok(None) };
    // A redo may have given only some repeats a changed row.
    let mut pairs = in_a.iter().map(|a| (a, first_b)).chain(in_b[1..].iter().map(|b| (first_a, b)));
    pairs.try_fold(Likeness::Same, |worst, (a, b)| Ok(worst.max(pairing.likeness(a.task(), b.task())?))).map(Some)
}

/// The comparison so far.
#[derive(Clone, Default)]
pub(super) struct Fold {
    /// With only its counts and examples so far.
    counts: Comparison,
    scores: BTreeMap<String, Pairs>,
    costs: Pairs,
    judge_costs: Pairs,
    equal_outputs: f64,
}

impl Fold {
    /// Returns whether the row is paired.
    pub(super) fn add_row(&mut self, row: &str, in_a: &[Line], in_b: &[Line], likeness: Option<Likeness>) -> bool {
        match likeness {
            None => self.counts.a.unpaired += 1,
            Some(Likeness::Different) => {
                self.counts.different_inputs += 1;
                if self.counts.different_input_examples.len() < EXAMPLES {
                    self.counts.different_input_examples.push(row.to_owned());
                }
            }
            Some(likeness) => {
                self.counts.edited_rows += u64::from(likeness == Likeness::Edited);
                self.add_pair(row, in_a, in_b);
                return true;
            }
        }
        false
    }

    pub(super) fn finish(self, family: Family) -> Comparison {
        let Self { counts, scores, costs, judge_costs, equal_outputs } = self;
        let rows = counts.rows;
        Comparison {
            scores: scores.into_iter().map(|(name, pairs)| (name, pairs.difference(rows, family))).collect(),
            cost_usd: costs.difference_in_money(rows, family),
            judge_cost_usd: judge_costs.difference_in_money(rows, family),
            equal_outputs: (rows > 0).then(|| equal_outputs / rows as f64),
            ..counts
        }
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
            pairs.add(row, &values_of(in_a, name), &values_of(in_b, name));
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
