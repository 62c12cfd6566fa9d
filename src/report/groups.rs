//! Splits rows by the value of one of their fields.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::pairing::as_text;
use super::{ScoreSummary, Scoreboard, VariantReport};
use crate::agent::Status;
use crate::store::{Archive, Result, StoreError};
use crate::template::{Data, Fields};
use crate::text::list;
use crate::usage::Usd;

const MAX_GROUPS: usize = 1000;
const FIELDS_IN_ERROR: usize = 20;

/// Something for each value of a field. Rows that lack the field go under the empty text.
pub(super) struct Groups<'a, T> {
    field: &'a str,
    by_value: BTreeMap<String, T>,
    /// The fields that rows have, until one has been seen with `field`.
    other_fields: Option<BTreeSet<String>>,
}

impl<'a, T> Groups<'a, T> {
    /// The field may be written as in a condition, after `input.`.
    pub(super) fn by(field: &'a str) -> Self {
        Self { field, by_value: BTreeMap::new(), other_fields: Some(BTreeSet::new()) }
    }

    /// The group of the row with these fields, which is `new` if it is the first.
    pub(super) fn of(&mut self, input: &Value, new: impl FnOnce() -> T) -> Result<&mut T> {
        let row = Data::row(input);
        let by_path = |path: &str| path.split('.').try_fold(row.clone(), |part, name| part.get(name));
        let found =
            row.get(self.field).or_else(|| by_path(self.field)).or_else(|| by_path(self.field.strip_prefix("input.")?));
        match (&found, &mut self.other_fields) {
            (None, Some(others)) if others.len() < FIELDS_IN_ERROR => others.extend(row.names()),
            (Some(_), others) => *others = None,
            _ => {}
        }
        let value = found.and_then(|value| value.to_json().ok()).unwrap_or_default();
        let value = as_text(&value).into_owned();
        if self.by_value.len() == MAX_GROUPS && !self.by_value.contains_key(&value) {
            let why = format!("`{}` has more than {MAX_GROUPS} values; split by a field that has fewer", self.field);
            return Err(StoreError::Failed(why));
        }
        Ok(self.by_value.entry(value).or_insert_with(new))
    }

    /// Fails if there are rows, and none has the field.
    pub(super) fn finish(self) -> Result<BTreeMap<String, T>> {
        match self.other_fields.filter(|_| !self.by_value.is_empty()) {
            Some(others) => Err(StoreError::Failed(format!(
                "no row has the field `{}`; they have: {}",
                self.field,
                list(others.iter().take(FIELDS_IN_ERROR))
            ))),
            None => Ok(self.by_value),
        }
    }
}

/// The part of a [`Report`](super::Report) for the rows with one value of a field.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct GroupReport {
    /// Tasks that ended with an answer.
    pub completed: u64,
    /// Tasks that ended without one.
    pub failed: u64,
    /// As in the report.
    pub scores: BTreeMap<String, ScoreSummary>,
    /// As in the report, without projections.
    #[serde(skip_serializing_if = "IndexMap::is_empty")]
    pub variants: IndexMap<Arc<str>, VariantReport>,
}

impl GroupReport {
    pub(super) fn all_of(archive: &Archive, field: &str) -> Result<BTreeMap<String, Self>> {
        #[derive(Deserialize)]
        struct Line {
            variant: Option<Arc<str>>,
            error: Option<crate::agent::TaskError>,
            answer_cost_usd: Option<Usd>,
            input: Value,
        }
        let _snapshot = archive.snapshot()?;
        let manifest = archive.manifest()?;
        let mut groups = Groups::<(Scoreboard, BTreeMap<_, VariantReport>)>::by(field);
        archive.for_each_result(|task, line| {
            let line: Line = serde_json::from_str(line).map_err(|error| StoreError::failed(&error))?;
            let (board, counts) = groups.of(&line.input, || (Scoreboard::new(manifest.naming()), BTreeMap::new()))?;
            counts
                .entry(line.variant)
                .or_default()
                .add(line.error.map_or(Status::Completed, |error| Status::Failed(error.kind)));
            if let Some(scoring) =
                archive.scoring(task)?.filter(|scoring| scoring.counts_under(manifest.scores_version))
            {
                board.add(task, scoring, line.answer_cost_usd);
            }
            Ok::<_, StoreError>(())
        })?;
        let report = |(board, counts): (Scoreboard, BTreeMap<Option<Arc<str>>, VariantReport>)| {
            let (scores, mut variants) = board.report(&manifest);
            variants.retain(|name, variant| {
                let Some(count) = counts.get(&Some(Arc::clone(name))) else { return false };
                (variant.completed, variant.failed) = (count.completed, count.failed);
                true
            });
            let sum = |part: fn(&VariantReport) -> u64| counts.values().map(part).sum();
            Self { completed: sum(|count| count.completed), failed: sum(|count| count.failed), scores, variants }
        };
        Ok(groups.finish()?.into_iter().map(|(value, group)| (value, report(group))).collect())
    }
}
