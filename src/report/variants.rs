//! Scores and counts by variant, which are never averaged over variants.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use indexmap::IndexMap;
use serde::Serialize;

use super::{Projection, ScoreSummary, ScoreTotals};
use crate::agent::{Naming, Scoring, Status};
use crate::store::sqlite::Manifest;
use crate::store::{Archive, Result};
use crate::usage::Usd;

pub(super) type Summaries = BTreeMap<String, ScoreSummary>;

/// One variant's part of a [`Report`](super::Report).
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct VariantReport {
    /// Tasks that ended with an answer.
    pub completed: u64,
    /// Tasks that ended without one.
    pub failed: u64,
    /// By score.
    pub scores: BTreeMap<String, ScoreSummary>,
    /// All rows with this variant alone, if the last run took it and left rows.
    pub projection: Option<Projection>,
}

impl VariantReport {
    /// A store's own scores, and each of its variants.
    pub(crate) fn all_of(
        archive: &Archive,
        projections: &BTreeMap<Arc<str>, Projection>,
    ) -> Result<(Summaries, IndexMap<Arc<str>, Self>)> {
        let manifest = archive.manifest()?;
        let (scores, mut variants) = Scoreboard::of(archive)?.report(&manifest);
        if !variants.is_empty() {
            archive.for_each_outcome(|key, outcome| {
                key.variant
                    .and_then(|name| variants.get_mut(&name))
                    .into_iter()
                    .for_each(|variant| variant.add(outcome));
            })?;
        }
        variants
            .retain(|name, variant| variant.completed + variant.failed > 0 || manifest.chosen_variants.contains(name));
        variants.iter_mut().for_each(|(name, variant)| variant.projection = projections.get(name).cloned());
        Ok((scores, variants))
    }

    pub(super) fn add(&mut self, outcome: Status) {
        *if outcome == Status::Completed { &mut self.completed } else { &mut self.failed } += 1;
    }
}

/// The variant whose scores stand for those of a run or a store. With several or none, that is no variant.
pub(crate) fn only(chosen: &[Arc<str>]) -> Option<&Arc<str>> {
    if let [only] = chosen { Some(only) } else { None }
}

/// The scores of each variant. Tasks without one are under `None`.
#[derive(Clone, Debug)]
pub(crate) struct Scoreboard {
    naming: Naming,
    by_variant: BTreeMap<Option<Arc<str>>, ScoreTotals>,
}

impl Scoreboard {
    pub(crate) fn new(naming: Naming) -> Self {
        Self { naming, by_variant: BTreeMap::new() }
    }

    pub(crate) fn of(archive: &Archive) -> Result<Self> {
        let manifest = archive.manifest()?;
        let mut board = Self::new(manifest.naming());
        archive.for_each_scoring(manifest.scores_version, |task, scoring, cost| board.add(task, scoring, cost))?;
        Ok(board)
    }

    pub(super) fn add(&mut self, task: &str, scoring: Scoring, answer_cost: Option<Usd>) {
        let totals = self.of_task(task);
        totals.add_answer_cost(&scoring.scores, answer_cost);
        totals.add(task, scoring);
    }

    /// The totals that `task` belongs to.
    pub(crate) fn of_task(&mut self, task: &str) -> &mut ScoreTotals {
        let variant = self.naming.has_variants.then(|| self.naming.key_of(task).variant).flatten();
        self.by_variant.entry(variant).or_insert_with(|| ScoreTotals::new(self.naming.repeats))
    }

    pub(crate) fn means(&self, variant: Option<&Arc<str>>) -> BTreeMap<String, f64> {
        self.by_variant.get(&variant.cloned()).map(ScoreTotals::means).unwrap_or_default()
    }

    pub(crate) fn summaries(&self, variant: Option<&Arc<str>>) -> Summaries {
        self.by_variant.get(&variant.cloned()).cloned().map(ScoreTotals::summaries).unwrap_or_default()
    }

    pub(crate) fn score_names(&self) -> BTreeSet<String> {
        self.by_variant.values().flat_map(ScoreTotals::names).cloned().collect()
    }

    /// The scores of a store with this `manifest`, and its variants with nothing but theirs.
    pub(super) fn report(&self, manifest: &Manifest) -> (Summaries, IndexMap<Arc<str>, VariantReport>) {
        let of_variant = |name: Arc<str>| {
            let scores = self.summaries(Some(&name));
            (name, VariantReport { scores, ..VariantReport::default() })
        };
        let names = manifest.variant_names();
        (self.summaries(only(&names)), names.into_iter().map(of_variant).collect())
    }
}
