//! The tasks `ID#1` to `ID#K` of one row.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::agent::{Naming, Repeats};

/// Gathers something of each task until its row is whole. A row's tasks come close together, so few wait here.
#[derive(Clone, Debug)]
pub(super) struct RowGroups<T> {
    repeats: Repeats,
    partial: BTreeMap<Arc<str>, Vec<T>>,
}

impl<T> RowGroups<T> {
    pub(super) fn new(repeats: Repeats) -> Self {
        Self { repeats, partial: BTreeMap::new() }
    }

    /// Gives the id that the row's tasks start with and all its items, if this was the last.
    pub(super) fn add(&mut self, task: &str, item: T) -> Option<(Arc<str>, Vec<T>)> {
        let row = Naming { repeats: self.repeats, has_variants: false }.key_of(task).row;
        let mut items = self.partial.remove(&row).unwrap_or_default();
        items.push(item);
        if items.len() >= self.repeats.count() as usize {
            return Some((row, items));
        }
        self.partial.insert(row, items);
        None
    }

    /// The rows of which only some tasks have ended.
    pub(super) fn take_partial(&mut self) -> BTreeMap<Arc<str>, Vec<T>> {
        std::mem::take(&mut self.partial)
    }
}
