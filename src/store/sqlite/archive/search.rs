//! Searches and sorts tasks, in one pass over the store.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::collections::{BTreeMap, BinaryHeap};
use std::str::FromStr;

use regex::{Regex, RegexBuilder};
use rusqlite::{Row, params_from_iter};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::tasks::{self, Conditions};
use super::{Archive, TaskFilter, TaskSummary};
use crate::store::sqlite::results::{self, line_columns};
use crate::store::sqlite::{Db, FileError, columns, journal};
use crate::store::{Result, StoreError};
use crate::usage::Usd;

/// The order of a list. The last three leave out the tasks that have not ended.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) enum TaskOrder {
    #[default]
    Oldest,
    Newest,
    /// By what was billed.
    MostExpensive,
    Slowest,
    /// By this score, lowest first.
    Score(String),
}

impl FromStr for TaskOrder {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match (text, text.strip_prefix("score:")) {
            ("oldest", _) => Ok(Self::Oldest),
            ("newest", _) => Ok(Self::Newest),
            ("cost", _) => Ok(Self::MostExpensive),
            ("time", _) => Ok(Self::Slowest),
            (_, Some(name)) => Ok(Self::Score(name.to_owned())),
            _ => Err("`sort` must be oldest, newest, cost, time or score:NAME"),
        }
    }
}

/// How the tasks that pass a [`TaskFilter`] are listed.
#[derive(Clone, Debug, Default)]
pub(crate) struct Listing {
    pub(crate) order: TaskOrder,
    pub(crate) offset: usize,
    pub(crate) only_with_failed_calls: bool,
    /// Whether to look at all tasks, and not to stop once the list is full.
    pub(crate) counts: bool,
    /// The id of a task that comes first, if it is among the matches.
    pub(crate) first: Option<String>,
}

#[derive(Default)]
pub(crate) struct TaskMatches {
    pub(crate) tasks: Vec<TaskSummary>,
    /// Complete only if the listing [counts](Listing::counts).
    #[cfg_attr(not(feature = "server"), expect(dead_code))]
    pub(crate) count: usize,
}

impl Archive {
    pub(crate) fn search(&self, filter: &TaskFilter, listing: &Listing) -> Result<TaskMatches> {
        let conditions = Conditions::of(filter);
        let text = filter.text.as_deref().map(SearchText::new).transpose()?;
        let search = Search { listing, text };
        let wanted = filter.limit.map_or(usize::MAX, |limit| listing.offset.saturating_add(limit as usize));
        self.query(|db| {
            let mut select = db.prepare_cached(&search.sql(&conditions))?;
            let mut rows = select.query(params_from_iter(&conditions.values))?;
            // The worst of the best so far is on top.
            let mut best = BinaryHeap::new();
            let mut count = 0;
            while let Some(row) = rows.next()? {
                let Some(rank) = search.rank(db, row)? else { continue };
                count += 1;
                if best.len() < wanted {
                    best.push(rank);
                } else if let Some(mut worst) = best.peek_mut().filter(|worst| rank < **worst) {
                    *worst = rank;
                }
                if count >= wanted && search.may_stop_early() {
                    break;
                }
            }
            let listed = best.into_sorted_vec().into_iter().skip(listing.offset);
            let tasks = listed.map(|rank| tasks::summary(db, rank.key)).collect::<Result<_, _>>()?;
            Ok(TaskMatches { tasks, count })
        })
    }
}

struct Search<'a> {
    listing: &'a Listing,
    text: Option<SearchText>,
}

/// What is searched and sorted of a result line.
#[derive(Deserialize)]
struct Line<'a> {
    #[serde(borrow)]
    input: Option<&'a RawValue>,
    #[serde(borrow)]
    output: Option<&'a RawValue>,
    #[serde(borrow)]
    error: Option<&'a RawValue>,
    #[serde(borrow)]
    scores: Option<&'a RawValue>,
    #[serde(default)]
    tool_errors: u32,
    cost_usd: Option<Usd>,
    cost_estimated: bool,
    duration_ms: u64,
}

impl Line<'_> {
    fn score(&self, name: &str) -> serde_json::Result<Option<f64>> {
        let Some(scores) = self.scores else { return Ok(None) };
        let scores: BTreeMap<Cow<'_, str>, Option<f64>> = serde_json::from_str(scores.get())?;
        Ok(scores.get(name).copied().flatten())
    }
}

impl Search<'_> {
    fn sorts_by_result(&self) -> bool {
        !matches!(self.listing.order, TaskOrder::Oldest | TaskOrder::Newest)
    }

    fn needs_result(&self) -> bool {
        self.sorts_by_result() || self.listing.only_with_failed_calls
    }

    fn may_stop_early(&self) -> bool {
        !self.sorts_by_result() && !self.listing.counts && self.listing.first.is_none()
    }

    fn sql(&self, conditions: &Conditions) -> String {
        let source = match self.needs_result() || self.text.is_some() {
            true => concat!(line_columns!(), " FROM tasks LEFT JOIN results ON results.task = key"),
            false => "NULL, NULL, NULL, NULL FROM tasks",
        };
        let direction = if self.listing.order == TaskOrder::Newest { "DESC" } else { "ASC" };
        format!("SELECT key, id, {source} WHERE {} ORDER BY key {direction}", conditions.clauses.join(" AND "))
    }

    /// `None` if the task does not match.
    fn rank(&self, db: &Db, row: &Row<'_>) -> Result<Option<Rank>, FileError> {
        let key = row.get(0)?;
        let id = columns::text(row, 1)?;
        let line = results::line(db, row, 2)?;
        let line = line.as_deref();
        let text = self.text.as_ref().filter(|text| !text.pattern.is_match(id));
        if text.zip(line).is_some_and(|(text, line)| !text.may_be_in(line)) {
            return Ok(None);
        }
        let line: Option<Line<'_>> = line.map(serde_json::from_str).transpose()?;
        if let Some(text) = text
            && !text.is_in_task(db, id, line.as_ref())?
        {
            return Ok(None);
        }
        let mut value = if self.listing.order == TaskOrder::Newest { -(key as f64) } else { key as f64 };
        if self.needs_result() {
            let Some(line) = line else { return Ok(None) };
            if self.listing.only_with_failed_calls && line.tool_errors == 0 {
                return Ok(None);
            }
            value = match &self.listing.order {
                TaskOrder::Oldest | TaskOrder::Newest => value,
                TaskOrder::MostExpensive => -tasks::billed(
                    db,
                    id,
                    line.cost_usd.unwrap_or_default(),
                    line.cost_estimated && line.cost_usd.is_some(),
                )?
                .dollars(),
                TaskOrder::Slowest => -(line.duration_ms as f64),
                TaskOrder::Score(name) => line.score(name)?.unwrap_or(f64::INFINITY),
            };
        }
        if self.listing.first.as_deref() == Some(id) {
            value = f64::NEG_INFINITY;
        }
        Ok(Some(Rank { value, key }))
    }
}

struct SearchText {
    pattern: Regex,
    /// Whether JSON spells it as it is, so that a line which lacks it need not be decoded.
    is_verbatim: bool,
}

impl SearchText {
    fn new(text: &str) -> Result<Self> {
        let pattern = RegexBuilder::new(&regex::escape(text)).case_insensitive(true).build();
        let is_verbatim = !text.contains(|c: char| matches!(c, '"' | '\\') || c.is_control());
        Ok(Self { pattern: pattern.map_err(|error| StoreError::failed(&error))?, is_verbatim })
    }

    fn may_be_in(&self, json: &str) -> bool {
        !self.is_verbatim || self.pattern.is_match(json)
    }

    fn is_in_task(&self, db: &Db, id: &str, line: Option<&Line<'_>>) -> Result<bool, FileError> {
        let Some(line) = line else {
            return Ok(journal::start(db, id)?.is_some_and(|start| self.is_in(&start.input)));
        };
        for part in [line.input, line.output, line.error].into_iter().flatten() {
            if self.may_be_in(part.get()) && self.is_in(&serde_json::from_str(part.get())?) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The names of fields are left out, since every row has them.
    fn is_in(&self, value: &Value) -> bool {
        match value {
            Value::Null => false,
            Value::String(text) => self.pattern.is_match(text),
            Value::Array(items) => items.iter().any(|item| self.is_in(item)),
            Value::Object(fields) => fields.values().any(|field| self.is_in(field)),
            Value::Bool(_) | Value::Number(_) => self.pattern.is_match(&value.to_string()),
        }
    }
}

/// A task's place in a list: the lowest value first, and among equals the oldest task.
struct Rank {
    value: f64,
    key: i64,
}

impl Ord for Rank {
    fn cmp(&self, other: &Self) -> Ordering {
        self.value.total_cmp(&other.value).then(self.key.cmp(&other.key))
    }
}

impl PartialOrd for Rank {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Rank {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Rank {}
