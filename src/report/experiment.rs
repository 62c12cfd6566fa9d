//! Any number of variants or stores, each beside a baseline.

use std::collections::BTreeMap;

use serde::Serialize;

use super::Difference;
use super::comparison::{Comparison, Fold, likeness};
use super::groups::Groups;
use super::pairing::{Likeness, Pairing};
use super::scores::OneScore;
use super::side::{Line, Side, values_of};
use super::statistics::{Family, Sample, mean};
use crate::store::{Archive, Result, StoreError};

/// Several runs over the same rows. Each is measured on the rows that it shares with the baseline, and the baseline on
/// those that it shares with any.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Experiment {
    /// The details of the second run beside the first, if there are just these two.
    #[serde(flatten)]
    pub pair: Option<Comparison>,
    /// The baseline comes first.
    pub runs: Vec<RunFigures>,
    /// The same for the rows with each value of a field, if one was given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub groups: Option<BTreeMap<String, Self>>,
}

/// One run of an [`Experiment`]. A figure is the mean for a row, whose repeats are averaged first.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct RunFigures {
    /// Its variant, its store, or both as `STORE@VARIANT`.
    pub name: String,
    /// The rows that it is measured on.
    pub rows: u64,
    /// Their failed tasks, which count with each score's `on_failure`.
    pub failed: u64,
    /// The rows that are left out, since the baseline has another input under their id.
    pub different_inputs: u64,
    /// The rows that differ from the baseline's in a field which no model reads, such as a label.
    pub edited_rows: u64,
    /// `None` if no row's cost is known.
    pub answer_cost_usd: Option<f64>,
    /// What its judges were billed.
    pub judge_cost_usd: Option<f64>,
    /// From a task's start to its end.
    pub duration_ms: Option<f64>,
    /// Replies that were reused. They count at their price, but take no time.
    pub cached_replies: Option<f64>,
    /// By score.
    pub scores: BTreeMap<String, RunScore>,
    /// Whether no other run is at least as good in every score and in the answer's cost, and better in one. Higher
    /// scores are taken to be better.
    pub unbeaten: bool,
}

/// One score of a [`RunFigures`].
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct RunScore {
    /// `None` if no row has a number.
    pub mean: Option<f64>,
    /// The ends of the mean's 95% interval.
    pub low: Option<f64>,
    /// See `low`.
    pub high: Option<f64>,
    /// The rows that have a number.
    pub rows: u64,
    /// Whether every value is 0 or 1.
    pub is_rate: bool,
    /// `None` for the baseline.
    #[serde(flatten)]
    pub paired: Option<PairedDifference>,
    /// As in [`ScoreSummary`](super::ScoreSummary).
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub pass_at_k: BTreeMap<u32, f64>,
    /// As in [`ScoreSummary`](super::ScoreSummary).
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub pass_all_k: BTreeMap<u32, f64>,
}

/// A run's score minus the baseline's.
#[derive(Clone, Copy, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct PairedDifference {
    /// The mean over the rows that have the score in both.
    pub difference: Option<f64>,
    /// The ends of its interval. Those of one score hold together with 95% confidence, over all runs and all groups.
    pub difference_low: Option<f64>,
    /// See `difference_low`.
    pub difference_high: Option<f64>,
    /// Whether the interval leaves out zero.
    pub is_clear: bool,
}

impl Experiment {
    /// Compares the variants of one store, or any number of stores and their variants. `by` is a field of the rows to
    /// split by. Its memory does not grow with the stores.
    ///
    /// # Errors
    ///
    /// If a store cannot be read, there are fewer than two runs, or `by` is in no row or has over 1,000 values.
    pub fn of(stores: &[Archive], by: Option<&str>) -> Result<Self> {
        let _snapshots = stores.iter().map(Archive::snapshot).collect::<Result<Vec<_>>>()?;
        let sides = stores.iter().map(Side::all_of).collect::<Result<Vec<_>>>()?.concat();
        let Some((baseline, others @ [_, ..])) = sides.split_first() else {
            let why = "there is only one run to compare; name a second store, or run with --variants or --vary";
            return Err(StoreError::Failed(why.to_owned()));
        };
        let pairings =
            others.iter().map(|side| Pairing::of(baseline.archive, side.archive)).collect::<Result<Vec<_>>>()?;
        let (mut all, mut groups) = (Table::new(others.len()), by.map(Groups::by));
        baseline.for_each_row(|row, own| {
            let mut paired = Vec::with_capacity(others.len());
            for (side, pairing) in others.iter().zip(&pairings) {
                let lines = side.read_row(row)?;
                paired.push((likeness(own, &lines, pairing)?, lines));
            }
            if all.add_row(row, own, &paired)
                && let Some(groups) = &mut groups
            {
                let input = serde_json::from_str(own[0].task().input).unwrap_or_default();
                groups.of(&input, || Table::new(others.len()))?.add_row(row, own, &paired);
            }
            Ok(())
        })?;

        let names: Vec<_> = sides.iter().map(|side| name_of(side, stores.len() > 1)).collect();
        let (runs, mut pairs) = all.finish(&names, Family(others.len()));
        let pair = pairs.pop().filter(|_| others.len() == 1).map(|pair| pair.with_context(baseline, &others[0]));
        let groups = groups.map(Groups::finish).transpose()?.map(|groups| {
            let family = Family(others.len() * groups.len());
            let finish = |table: Table| Self { runs: table.finish(&names, family).0, ..Self::default() };
            groups.into_iter().map(|(value, table)| (value, finish(table))).collect()
        });
        Ok(Self { pair: pair.transpose()?, runs, groups })
    }
}

fn name_of(side: &Side<'_>, has_several_stores: bool) -> String {
    let store = side.archive.path().display();
    match &side.variant {
        Some(variant) if has_several_stores => format!("{store}@{variant}"),
        Some(variant) => variant.to_string(),
        None => store.to_string(),
    }
}

/// The experiment so far, over all rows or those of one group.
pub(super) struct Table {
    baseline: Sums,
    others: Vec<(Sums, Fold)>,
}

impl Table {
    pub(super) fn new(others: usize) -> Self {
        Self { baseline: Sums::default(), others: vec![Default::default(); others] }
    }

    /// Returns whether any run shares the row with the baseline.
    pub(super) fn add_row(&mut self, row: &str, own: &[Line], others: &[(Option<Likeness>, Vec<Line>)]) -> bool {
        let mut is_shared = false;
        for ((sums, fold), (likeness, lines)) in self.others.iter_mut().zip(others) {
            if fold.add_row(row, own, lines, *likeness) {
                sums.add_row(lines);
                is_shared = true;
            }
        }
        if is_shared {
            self.baseline.add_row(own);
        }
        is_shared
    }

    pub(super) fn finish(self, names: &[String], family: Family) -> (Vec<RunFigures>, Vec<Comparison>) {
        let (mut runs, mut pairs) = (vec![self.baseline.figures(&names[0], None)], Vec::new());
        for ((sums, fold), name) in self.others.into_iter().zip(&names[1..]) {
            let pair = fold.finish(family);
            runs.push(sums.figures(name, Some(&pair)));
            pairs.push(pair);
        }
        mark_unbeaten(&mut runs, &pairs);
        (runs, pairs)
    }
}

/// Runs are placed by their paired differences from the baseline, since each may have other rows.
fn mark_unbeaten(runs: &mut [RunFigures], pairs: &[Comparison]) {
    const ROUNDING: f64 = 1e-12;
    let scores: Vec<_> =
        runs[0].scores.iter().filter(|(_, score)| score.mean.is_some()).map(|(name, _)| name).collect();
    let gains = |pair: &Comparison| -> Option<Vec<f64>> {
        let in_scores = scores.iter().map(|&name| pair.scores.get(name)?.difference);
        in_scores.chain([pair.cost_usd.difference.map(|more| -more)]).collect()
    };
    let own = runs[0].answer_cost_usd.map(|_| vec![0.0; scores.len() + 1]);
    let places: Vec<_> = [own].into_iter().chain(pairs.iter().map(gains)).collect();
    let beats = |one: &[f64], other: &[f64]| {
        let leads = || one.iter().zip(other).map(|(one, other)| one - other);
        leads().all(|lead| lead > -ROUNDING) && leads().any(|lead| lead > ROUNDING)
    };
    for (run, place) in runs.iter_mut().zip(&places) {
        run.unbeaten = place.as_ref().is_some_and(|own| !places.iter().flatten().any(|other| beats(other, own)));
    }
}

/// What the rows of one run add up to.
#[derive(Clone, Default)]
struct Sums {
    rows: u64,
    failed: u64,
    /// The answer's cost, the judges' cost, the duration and the reused replies.
    means: [Sample; 4],
    scores: BTreeMap<String, OneScore>,
}

impl Sums {
    fn add_row(&mut self, lines: &[Line]) {
        const FIGURES: [fn(&Line) -> Option<f64>; 4] = [
            |line| line.answer_cost_usd,
            |line| line.judge_cost_usd,
            |line| Some(line.duration_ms as f64),
            |line| Some(line.cached_replies.into()),
        ];
        self.rows += 1;
        self.failed += lines.iter().filter(|line| line.error.is_some()).count() as u64;
        for (sample, figure) in self.means.iter_mut().zip(FIGURES) {
            mean(&lines.iter().filter_map(figure).collect::<Vec<_>>()).into_iter().for_each(|mean| sample.add(mean));
        }
        for name in lines.iter().flat_map(|line| line.scores.keys()) {
            if !self.scores.contains_key(name) {
                self.scores.insert(name.clone(), OneScore::default());
            }
        }
        self.scores.iter_mut().for_each(|(name, score)| score.add_row(&values_of(lines, name)));
    }

    /// `pair` is its comparison with the baseline, unless it is that.
    fn figures(self, name: &str, pair: Option<&Comparison>) -> RunFigures {
        let paired = |found: &Difference| PairedDifference {
            difference: found.difference,
            difference_low: found.low,
            difference_high: found.high,
            is_clear: found.is_clear(),
        };
        let score = |(name, score): (String, OneScore)| {
            let super::ScoreSummary { mean, low, high, rows, correct, pass_at_k, pass_all_k, .. } = score.summary();
            let paired = pair.map(|pair| pair.scores.get(&name).map(paired).unwrap_or_default());
            (name, RunScore { mean, low, high, rows, is_rate: correct.is_some(), paired, pass_at_k, pass_all_k })
        };
        let [answer_cost_usd, judge_cost_usd, duration_ms, cached_replies] = self.means.map(|sample| sample.mean());
        RunFigures {
            name: name.to_owned(),
            rows: self.rows,
            failed: self.failed,
            different_inputs: pair.map_or(0, |pair| pair.different_inputs),
            edited_rows: pair.map_or(0, |pair| pair.edited_rows),
            answer_cost_usd,
            judge_cost_usd,
            duration_ms,
            cached_replies,
            scores: self.scores.into_iter().map(score).collect(),
            unbeaten: false,
        }
    }
}
