//! What the scores of a job's rows add up to.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use serde::Serialize;
use serde_json::{Map, Value};

use super::FailureGroup;
use super::passes::Passes;
use super::row_groups::RowGroups;
use super::statistics::{Family, Sample, is_zero_or_one, mean};
use crate::agent::{Repeats, Scoring};
use crate::usage::Usd;

/// One score over all rows. A row's repeats are averaged first, and a failed task has the score's `on_failure`.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct ScoreSummary {
    /// `None` if no row has a number.
    pub mean: Option<f64>,
    /// The ends of the mean's 95% interval, if there are enough rows for one.
    pub low: Option<f64>,
    /// See `low`.
    pub high: Option<f64>,
    /// The rows that have a number.
    pub rows: u64,
    /// The tasks that scored 1, if every score is 0 or 1. The interval is then Wilson's.
    pub correct: Option<u64>,
    /// What the answers of the scored tasks cost, for each that is correct. `None` if a cost is not known.
    pub cost_per_correct_usd: Option<Usd>,
    /// With repeats and a score of 0 and 1: by k, the chance that at least one of k tries at a row is right.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub pass_at_k: BTreeMap<u32, f64>,
    /// The chance that all k are.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub pass_all_k: BTreeMap<u32, f64>,
    /// The tasks for which the score's `when` is false. They are left out of the mean.
    pub skipped: u64,
    /// The other tasks whose score is null. They are left out too.
    pub unscored: u64,
    /// Why they are null, largest group first.
    pub problems: Vec<FailureGroup<()>>,
}

/// The fold from which the summaries of one variant come.
#[derive(Clone, Debug)]
pub(crate) struct ScoreTotals {
    rows: RowGroups<Map<String, Value>>,
    by_name: IndexMap<String, OneScore>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct OneScore {
    passes: Passes,
    rows: Sample,
    tasks: u64,
    ones: u64,
    has_other_values: bool,
    /// Of the tasks that have a number.
    answer_cost: Usd,
    has_unknown_cost: bool,
    skipped: u64,
    unscored: u64,
    problems: Vec<FailureGroup<()>>,
}

impl ScoreTotals {
    pub(crate) fn new(repeats: Repeats) -> Self {
        Self { rows: RowGroups::new(repeats), by_name: IndexMap::new() }
    }

    pub(crate) fn add(&mut self, task: &str, scoring: Scoring) {
        for (name, value) in &scoring.scores {
            if !self.by_name.contains_key(name) {
                self.by_name.insert(name.clone(), OneScore::default());
            }
            let score = &mut self.by_name[name];
            if let Some(problem) = scoring.problems.get(name) {
                score.unscored += 1;
                FailureGroup::tally(&mut score.problems, (), problem, None, task);
            } else if value.is_null() {
                score.skipped += 1;
            }
        }
        if let Some((_, tasks)) = self.rows.add(task, scoring.scores) {
            self.add_row(&tasks);
        }
    }

    /// Counts the cost of a task's answer towards each of its `scores` that is a number.
    pub(crate) fn add_answer_cost(&mut self, scores: &Map<String, Value>, cost: Option<Usd>) {
        for (name, _) in scores.iter().filter(|(_, value)| value.is_number()) {
            let score = self.by_name.entry(name.clone()).or_default();
            score.answer_cost += cost.unwrap_or_default();
            score.has_unknown_cost |= cost.is_none();
        }
    }

    fn add_row(&mut self, tasks: &[Map<String, Value>]) {
        for (name, score) in &mut self.by_name {
            let values: Vec<f64> = tasks.iter().filter_map(|scores| scores.get(name)?.as_f64()).collect();
            score.add_row(&values);
        }
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &String> {
        self.by_name.keys()
    }

    /// The mean of each score over the rows that are whole.
    pub(crate) fn means(&self) -> BTreeMap<String, f64> {
        self.by_name.iter().filter_map(|(name, score)| Some((name.clone(), score.rows.mean()?))).collect()
    }

    pub(crate) fn summaries(mut self) -> BTreeMap<String, ScoreSummary> {
        for tasks in self.rows.take_partial().into_values() {
            self.add_row(&tasks);
        }
        self.by_name.into_iter().map(|(name, score)| (name, score.summary())).collect()
    }
}

impl OneScore {
    /// `values` are those of the row's repeats.
    pub(super) fn add_row(&mut self, values: &[f64]) {
        let Some(mean) = mean(values) else { return };
        let ones = values.iter().filter(|&&value| value == 1.0).count() as u32;
        self.rows.add(mean);
        self.tasks += values.len() as u64;
        self.ones += u64::from(ones);
        self.has_other_values |= !values.iter().copied().all(is_zero_or_one);
        self.passes.add_row(values.len() as u32, ones);
    }

    pub(super) fn summary(self) -> ScoreSummary {
        let is_rate = self.tasks > 0 && !self.has_other_values;
        let (pass_at_k, pass_all_k) = if is_rate { self.passes.chances() } else { Default::default() };
        let interval = if is_rate { self.rows.rate_interval(self.tasks) } else { self.rows.interval(Family::ONE) };
        ScoreSummary {
            mean: self.rows.mean(),
            low: interval.map(|interval| interval.low),
            high: interval.map(|interval| interval.high),
            rows: self.rows.count,
            correct: is_rate.then_some(self.ones),
            cost_per_correct_usd: (is_rate && self.ones > 0 && !self.has_unknown_cost)
                .then(|| self.answer_cost.per(self.ones)),
            pass_at_k,
            pass_all_k,
            skipped: self.skipped,
            unscored: self.unscored,
            problems: self.problems,
        }
    }
}
