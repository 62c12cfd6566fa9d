//! Tells whether two tasks with the same id, in two stores, were given the same row.

use std::borrow::Cow;
use std::collections::BTreeSet;

use serde_json::Value;

use crate::agent::Start;
use crate::media::Attachment;
use crate::store::{Archive, Result};

/// How the rows of two tasks differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Likeness {
    /// In no field that both have.
    Same,
    /// Only where neither job's models and tools look, as in a label.
    Edited,
    /// The tasks answered different questions.
    Different,
}

/// A task that has a result.
#[derive(Clone, Copy)]
pub(super) struct Paired<'a> {
    pub(super) id: &'a str,
    /// As the JSON of its result line.
    pub(super) input: &'a str,
}

pub(super) struct Pairing<'a> {
    stores: [&'a Archive; 2],
    /// For each store. `None` if an earlier release wrote it, so that any field may have been read.
    used_fields: [Option<BTreeSet<String>>; 2],
    /// If so, equal rows may have led to different contents.
    has_files: bool,
}

impl<'s> Pairing<'s> {
    pub(super) fn of(a: &'s Archive, b: &'s Archive) -> Result<Self> {
        let manifests = [a.manifest()?, b.manifest()?];
        let has_files = a.has_attachments()? || b.has_attachments()? || manifests.iter().any(|run| run.reads_files);
        Ok(Self { stores: [a, b], used_fields: manifests.map(|run| run.used_fields), has_files })
    }

    pub(super) fn likeness(&self, a: Paired<'_>, b: Paired<'_>) -> Result<Likeness> {
        // Reading the journals takes several times as long as all else in a comparison.
        if !self.has_files && a.input.starts_with('{') && a.input == b.input {
            return Ok(Likeness::Same);
        }
        let a = self.stores[0].start_of_result(a.id)?.unwrap_or_default();
        let b = self.stores[1].start_of_result(b.id)?.unwrap_or_default();
        Ok(if !self.ask_the_same(&a, &b) {
            Likeness::Different
        } else if shared_fields(&a, &b).all(|(_, a, b)| read_alike(a, b)) {
            Likeness::Same
        } else {
            Likeness::Edited
        })
    }

    fn ask_the_same(&self, a: &Start, b: &Start) -> bool {
        let has_same_files =
            a.attachments.iter().map(Attachment::digest).eq(b.attachments.iter().map(Attachment::digest));
        let has_same_prompt = !a.prompt.is_empty() && a.prompt == b.prompt;
        if a.origin.zip(b.origin).is_some_and(|(a, b)| a.asks_the_same_as(b)) || (has_same_prompt && has_same_files) {
            return true;
        }
        if has_replaced_file(a, b) {
            return false;
        }
        let compared: Vec<_> =
            shared_fields(a, b).filter(|(name, ..)| self.is_used(0, name) || self.is_used(1, name)).collect();
        let has_same_templates = a.origin.zip(b.origin).is_some_and(|(a, b)| a.templates == b.templates);
        if has_same_templates && compared.iter().all(|(_, a, b)| a == b) {
            // Something else has made another question: a field that only one row has, or a file that is read.
            return false;
        }
        if compared.is_empty() {
            // The files name their columns differently.
            let (in_a, in_b) = (self.used_values(0, a), self.used_values(1, b));
            return in_a.is_subset(&in_b) || in_b.is_subset(&in_a);
        }
        compared.into_iter().all(|(_, a, b)| read_alike(a, b))
    }

    fn is_used(&self, store: usize, field: &str) -> bool {
        self.used_fields[store].as_ref().is_none_or(|fields| fields.contains(field))
    }

    fn used_values<'a>(&self, store: usize, start: &'a Start) -> BTreeSet<Cow<'a, str>> {
        fields(start).filter(|(name, _)| self.is_used(store, name)).map(|(_, value)| as_text(value)).collect()
    }
}

fn has_replaced_file(a: &Start, b: &Start) -> bool {
    let is_replaced =
        |old: &Attachment| b.attachments.iter().any(|new| old.name() == new.name() && old.digest() != new.digest());
    let [read_by_a, read_by_b] = [a, b].map(|start| start.origin.and_then(|origin| origin.documents));
    a.attachments.iter().any(is_replaced) || read_by_a.zip(read_by_b).is_some_and(|(a, b)| a != b)
}

fn fields(start: &Start) -> impl Iterator<Item = (&String, &Value)> {
    start.input.as_object().into_iter().flatten()
}

/// The name and the two values of each field that both rows have.
fn shared_fields<'a>(a: &'a Start, b: &'a Start) -> impl Iterator<Item = (&'a String, &'a Value, &'a Value)> {
    fields(a).filter_map(|(name, in_a)| Some((name, in_a, b.input.get(name)?)))
}

fn read_alike(a: &Value, b: &Value) -> bool {
    a == b || as_text(a) == as_text(b)
}

/// As a cell of a CSV would have it, so that a file's format makes no difference.
pub(super) fn as_text(value: &Value) -> Cow<'_, str> {
    match value {
        Value::Null => "".into(),
        Value::String(text) => text.into(),
        other => other.to_string().into(),
    }
}
