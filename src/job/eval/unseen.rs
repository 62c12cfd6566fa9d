//! Names that only the data can show to be misspelt: each must occur in some row.

use indexmap::IndexSet;
use serde_json::{Value, json};

use crate::job::error::{JobError, Result, unknown};
use crate::media::{self, AttachRoot, Documents, FileLog};
use crate::store::{Archive, StoreError};
use crate::template::{Data, Fields, FileUse, Read, Uses};

/// Bounds the names that are kept for a suggestion.
const MAX_NEIGHBOURS: usize = 100;

/// The names that no row has had so far, and the files that could be read for none.
#[derive(Clone, Debug, Default)]
pub(crate) struct Unseen {
    names: Vec<Name>,
    files: Vec<File>,
}

/// A call of `read` over a result line.
#[derive(Clone, Debug)]
struct File {
    call: FileUse,
    subject: String,
    /// Why it failed for the last row.
    failure: Option<String>,
}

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
    pub(crate) fn columns(uses: &Uses, subject: &str) -> Self {
        let mut unseen = Self::default();
        for read in uses.required().filter_map(|read| read.within("input")) {
            unseen.add_field_of("row", read, subject);
        }
        let file = |call: &FileUse| File { call: call.clone(), subject: subject.to_owned(), failure: None };
        unseen.files = uses.files.iter().filter(|call| call.is_certain).map(file).collect();
        unseen
    }

    pub(crate) fn add(&mut self, read: Read, message: String) {
        self.names.push(Name { read, message, neighbours: None });
    }

    pub(crate) fn add_field_of(&mut self, owner: &str, read: Read, subject: &str) {
        let message = format!("{subject}: no {owner} has `{read}`");
        self.names.push(Name { read, message, neighbours: Some(IndexSet::new()) });
    }

    pub(crate) fn extend(&mut self, other: Self) {
        self.names.extend(other.names);
        self.files.extend(other.files);
    }

    /// The top-level fields.
    pub(crate) fn fields(&self) -> impl Iterator<Item = &str> {
        self.names.iter().map(|name| name.read.field())
    }

    pub(crate) fn see(&mut self, row: &Value) {
        if self.names.is_empty() {
            return;
        }
        let row = Data::row(row);
        self.names.retain_mut(|Name { read, neighbours, .. }| {
            let Some((found, parent)) = read.miss_in(&row) else { return false };
            if let Some(neighbours) = neighbours.as_mut().filter(|known| known.len() < MAX_NEIGHBOURS) {
                let start: String = read.names().take(found).map(|name| format!("{name}.")).collect();
                neighbours.extend(parent.names().iter().take(MAX_NEIGHBOURS).map(|name| format!("{start}{name}")));
            }
            true
        });
    }

    /// Tries the files that are left for this row. It blocks.
    pub(crate) fn open(&mut self, row: &Value, root: Option<&AttachRoot>) {
        self.files.retain_mut(|file| {
            let log = FileLog::new(media::files(Documents::new(), root.cloned()));
            file.call.fetch(&Data::line(&json!({"input": row})).with_files(log.files()));
            file.failure = log.take_failure();
            file.failure.is_some()
        });
    }

    /// Fails if any is left.
    pub(crate) fn check(&self) -> Result<()> {
        if let Some(File { subject, failure: Some(why), .. }) = self.files.first() {
            return Err(JobError::new(format!("{subject}: {why}")));
        }
        let Some(Name { read, message, neighbours }) = self.names.first() else { return Ok(()) };
        let Some(neighbours) = neighbours else { return Err(JobError::new(message)) };
        let unknown = unknown("field", &read.names().collect::<Vec<_>>().join("."), neighbours);
        Err(JobError::new(format!("{message}: {unknown} (if it may be absent, use `is defined` or `default`)")))
    }

    /// Fails unless each name is in some result line. It reads only as many lines as that takes.
    pub(crate) fn check_results(self, archive: &Archive) -> Result<()> {
        self.check_in(archive, |line| line)
    }

    /// The same for the lines' `input`.
    pub(crate) fn check_inputs(self, archive: &Archive) -> Result<()> {
        self.check_in(archive, |line| &line["input"])
    }

    fn check_in(mut self, archive: &Archive, part: fn(&Value) -> &Value) -> Result<()> {
        // An error of `None` only ends the reading.
        let read = archive.for_each_result::<Option<StoreError>>(|_, line| {
            self.see(part(&serde_json::from_str(line).map_err(|error| StoreError::failed(&error))?));
            if self.names.is_empty() { Err(None) } else { Ok(()) }
        });
        if let Err(Some(error)) = read { Err(error.into()) } else { self.check() }
    }
}
