//! The tasks `ID#1` to `ID#K` of one row.

use std::collections::BTreeMap;

use crate::store::{Archive, StoreError};

/// How often each row of a job is run. The default is once, under the row's own id.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Repeats(pub(crate) Option<u32>);

impl Repeats {
    /// The name under which a run keeps the highest number so far.
    pub(crate) const NOTE: &str = crate::store::sqlite::REPEATS_NOTE;

    pub(crate) fn of(archive: &Archive) -> Result<Self, StoreError> {
        Ok(Self(archive.note(Self::NOTE)?))
    }

    pub(crate) fn count(self) -> u32 {
        self.0.unwrap_or(1)
    }

    pub(crate) fn task_ids(self, row: &str) -> impl Iterator<Item = String> {
        (1..=self.count()).map(move |number| if self.0.is_some() { format!("{row}#{number}") } else { row.to_owned() })
    }

    pub(crate) fn row_of(self, task: &str) -> &str {
        crate::agent::row_of(task, self.0.is_some())
    }
}

/// Gathers something of each task until its row is whole. A row's tasks come close together, so few wait here.
#[derive(Clone, Debug)]
pub(super) struct RowGroups<T> {
    repeats: Repeats,
    partial: BTreeMap<String, Vec<T>>,
}

impl<T> RowGroups<T> {
    pub(super) fn new(repeats: Repeats) -> Self {
        Self { repeats, partial: BTreeMap::new() }
    }

    /// Gives the row's id and all its items, if this was the last.
    pub(super) fn add<'a>(&mut self, task: &'a str, item: T) -> Option<(&'a str, Vec<T>)> {
        let row = self.repeats.row_of(task);
        let mut items = self.partial.remove(row).unwrap_or_default();
        items.push(item);
        if items.len() >= self.repeats.count() as usize {
            return Some((row, items));
        }
        self.partial.insert(row.to_owned(), items);
        None
    }

    /// The rows of which only some tasks have ended.
    pub(super) fn take_partial(&mut self) -> BTreeMap<String, Vec<T>> {
        std::mem::take(&mut self.partial)
    }
}
