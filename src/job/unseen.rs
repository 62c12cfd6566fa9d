//! Names that only the data can show to be misspelt: each must occur in some row.

use indexmap::IndexSet;
use serde_json::Value;

use super::error::{JobError, unknown};
use crate::store::Archive;
use crate::template::{Data, Fields, Read, Uses};

/// Bounds the names that are kept for a suggestion.
const MAX_NEIGHBOURS: usize = 100;

/// The names that no row has had so far.
#[derive(Clone, Debug, Default)]
pub(super) struct Unseen(Vec<Name>);

#[derive(Clone, Debug)]
struct Name {
    read: Read,
    /// The error, or how it starts.
    message: String,
    /// The names that rows have in its place, if the error is to suggest one.
    neighbours: Option<IndexSet<String>>,
}

impl Unseen {
    /// The fields that an expression over a result line needs of its `input`. An error starts with `subject`.
    pub(super) fn columns(uses: &Uses, subject: &str) -> Self {
        let mut unseen = Self::default();
        for read in uses.required().filter_map(|read| read.within("input")) {
            unseen.add_field_of("row", read, subject);
        }
        unseen
    }

    pub(super) fn add(&mut self, read: Read, message: String) {
        self.0.push(Name { read, message, neighbours: None });
    }

    pub(super) fn add_field_of(&mut self, owner: &str, read: Read, subject: &str) {
        let message = format!("{subject}: no {owner} has `{read}`");
        self.0.push(Name { read, message, neighbours: Some(IndexSet::new()) });
    }

    pub(super) fn extend(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    pub(super) fn see(&mut self, row: &Value) {
        if self.0.is_empty() {
            return;
        }
        let row = Data::row(row);
        self.0.retain_mut(|Name { read, neighbours, .. }| {
            let Some((found, parent)) = read.miss_in(&row) else { return false };
            if let Some(neighbours) = neighbours.as_mut().filter(|known| known.len() < MAX_NEIGHBOURS) {
                let start: String = read.names().take(found).map(|name| format!("{name}.")).collect();
                neighbours.extend(parent.names().iter().take(MAX_NEIGHBOURS).map(|name| format!("{start}{name}")));
            }
            true
        });
    }

    /// Fails if any is left.
    pub(super) fn check(&self) -> Result<(), JobError> {
        let Some(Name { read, message, neighbours }) = self.0.first() else { return Ok(()) };
        let Some(neighbours) = neighbours else { return Err(JobError::new(message)) };
        let unknown = unknown("field", &read.names().collect::<Vec<_>>().join("."), neighbours);
        Err(JobError::new(format!("{message}: {unknown} (if it may be absent, use `is defined` or `default`)")))
    }

    /// Fails unless each name is in some result line. It reads only as many lines as that takes.
    pub(super) fn check_results(self, archive: &Archive) -> Result<(), JobError> {
        self.check_in(archive, |line| line)
    }

    /// The same for the lines' `input`.
    pub(super) fn check_inputs(self, archive: &Archive) -> Result<(), JobError> {
        self.check_in(archive, |line| &line["input"])
    }

    fn check_in(mut self, archive: &Archive, part: fn(&Value) -> &Value) -> Result<(), JobError> {
        /// Why the reading ends early.
        enum End {
            AllSeen,
            Failed(JobError),
        }
        impl<E: Into<JobError>> From<E> for End {
            fn from(error: E) -> Self {
                Self::Failed(error.into())
            }
        }
        let read = archive.for_each_result(|_, line| {
            self.see(part(&serde_json::from_str(line).map_err(JobError::new)?));
            if self.0.is_empty() { Err(End::AllSeen) } else { Ok(()) }
        });
        if let Err(End::Failed(error)) = read { Err(error) } else { self.check() }
    }
}
