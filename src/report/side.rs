//! One of the runs that are compared: a store, or one of its variants.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::pairing::Paired;
use super::row_groups::RowGroups;
use crate::agent::{BASE, Naming};
use crate::store::{Archive, Identity, Result, StoreError};

/// What is compared of a result line.
#[derive(Default, Deserialize)]
pub(super) struct Line {
    id: String,
    pub(super) output: Value,
    pub(super) error: Option<serde::de::IgnoredAny>,
    #[serde(default)]
    pub(super) scores: BTreeMap<String, Option<f64>>,
    pub(super) model: Option<String>,
    pub(super) answer_cost_usd: Option<f64>,
    pub(super) judge_cost_usd: Option<f64>,
    cost_estimated: bool,
    #[serde(default)]
    pub(super) cached_replies: u32,
    pub(super) duration_ms: u64,
    input: Option<Box<RawValue>>,
}

impl Line {
    pub(super) fn task(&self) -> Paired<'_> {
        Paired { id: &self.id, input: self.input.as_deref().map_or("", RawValue::get) }
    }
}

/// The numbers that a row's repeats have for one score.
pub(super) fn values_of(lines: &[Line], score: &str) -> Vec<f64> {
    lines.iter().filter_map(|line| *line.scores.get(score)?).collect()
}

#[derive(Clone)]
pub(super) struct Side<'a> {
    pub(super) archive: &'a Archive,
    pub(super) variant: Option<Arc<str>>,
    naming: Naming,
    /// The version of the scores that count, if any task has another.
    scores_version: Option<i64>,
}

impl<'a> Side<'a> {
    /// One for each variant of the store that has a result, with `base` first. There is always at least one.
    pub(super) fn all_of(archive: &'a Archive) -> Result<Vec<Self>> {
        let manifest = archive.manifest()?;
        let scores_version = match manifest.scores_version {
            Some(version) if archive.has_scores_other_than(version)? => Some(version),
            _ => None,
        };
        let side = |variant| Self { archive, variant, naming: manifest.naming(), scores_version };
        let mut names = manifest.variant_names();
        if !names.is_empty() {
            let mut with_results = HashSet::new();
            archive.for_each_outcome(|key, _| with_results.extend(key.variant))?;
            names.retain(|name| with_results.contains(name));
        }
        Ok(if names.is_empty() { vec![side(None)] } else { names.into_iter().map(Some).map(side).collect() })
    }

    /// The one that stands for its store.
    pub(super) fn first_of(archive: &'a Archive) -> Result<Self> {
        Ok(Self::all_of(archive)?.swap_remove(0))
    }

    pub(super) fn identity(&self) -> Result<Identity> {
        let variant = self.variant.as_deref().unwrap_or(BASE);
        Ok(self.archive.manifest()?.identity_of(variant).cloned().unwrap_or_default())
    }

    /// Leaves out what a report does too: scores by an earlier definition, and money in doubt.
    pub(super) fn read(&self, task: &str, line: &str) -> Result<Line> {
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

    pub(super) fn read_row(&self, row: &str) -> Result<Vec<Line>> {
        let mut lines = Vec::new();
        for task in self.naming.repeats.keys(row, self.variant.as_ref()).map(|key| key.id()) {
            if let Some(line) = self.archive.result_line(&task)? {
                lines.push(self.read(&task, &line)?);
            }
        }
        Ok(lines)
    }

    /// The id that the `other` side has for one of this side's tasks. `None` if the task is of another variant.
    #[cfg(feature = "server")]
    pub(super) fn id_in(&self, other: &Self, task: &str) -> Option<Arc<str>> {
        let key = self.naming.key_of(task);
        (key.variant == self.variant).then(|| crate::agent::TaskKey { variant: other.variant.clone(), ..key }.id())
    }

    /// Visits the id and the lines of each row that has any.
    pub(super) fn for_each_row(&self, mut visit: impl FnMut(&str, &[Line]) -> Result<()>) -> Result<()> {
        let without_repeat = Naming { repeats: Default::default(), ..self.naming };
        let mut visit = |(stem, lines): (Arc<str>, Vec<Line>)| visit(&without_repeat.key_of(&stem).row, &lines);
        let mut rows = RowGroups::new(self.naming.repeats);
        self.archive.for_each_result(|task, line| {
            if self.naming.has_variants && self.naming.key_of(task).variant != self.variant {
                return Ok(());
            }
            rows.add(task, self.read(task, line)?).map_or(Ok(()), &mut visit)
        })?;
        rows.take_partial().into_iter().try_for_each(visit)
    }

    /// The rows that have a result.
    pub(super) fn count_rows(&self) -> Result<u64> {
        if self.naming == Naming::default() {
            return self.archive.count_ended();
        }
        let (mut groups, mut whole) = (RowGroups::new(self.naming.repeats), 0);
        self.archive.for_each_outcome(|key, _| {
            whole += u64::from(key.variant == self.variant && groups.add(&key.id(), ()).is_some());
        })?;
        Ok(whole + groups.take_partial().len() as u64)
    }
}
