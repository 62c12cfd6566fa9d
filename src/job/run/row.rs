//! What can be found out about a row by itself, without the other rows or the store.

use std::cell::OnceCell;
use std::ops::ControlFlow;
use std::sync::{Arc, mpsc};

use serde_json::Value;

use crate::agent::{Naming, Origin, Start, TaskKey};
use crate::job::Result;
use crate::job::data::tasks::{Row, Tasks};
use crate::job::setup::{CheckedTask, TaskFactory};
use crate::media::Attachment;
use crate::store::sqlite::format::{in_variant, row_fingerprint};

/// Rows change threads in pages, since a wake-up takes longer than a row.
const PAGE_BYTES: usize = 256 << 10;

/// A row as one variant of the job sees it.
pub(super) struct CheckedRow {
    pub(super) factory: Arc<TaskFactory>,
    /// Counting from one.
    pub(super) number: u64,
    /// A row without a usable id is named by its number.
    pub(super) id: String,
    pub(super) has_own_id: bool,
    pub(super) line: u64,
    /// As its result will have them.
    pub(super) fields: Value,
    /// As the file has them, if that differs: with the bytes of attachments.
    source_fields: Option<Value>,
    pub(super) attachments: Vec<Attachment>,
    /// `None` if the row has a problem.
    origin: Option<Origin>,
    /// Of its prompt.
    pub(super) size: u64,
    pub(super) problem: Option<String>,
    /// Only a row that the store knows needs one.
    fingerprint: OnceCell<i64>,
}

impl CheckedRow {
    /// The row as each of the `factories` sees it.
    pub(super) fn in_each(number: u64, row: Row, factories: &[Arc<TaskFactory>]) -> Vec<Self> {
        let rows = std::iter::repeat_n(row, factories.len());
        rows.zip(factories).map(|(row, factory)| Self::new(number, row, factory)).collect()
    }

    fn new(number: u64, row: Row, factory: &Arc<TaskFactory>) -> Self {
        let mut checked = Self {
            factory: Arc::clone(factory),
            number,
            id: number.to_string(),
            has_own_id: false,
            line: row.line,
            fields: Value::Null,
            source_fields: None,
            attachments: Vec::new(),
            origin: None,
            size: 0,
            problem: None,
            fingerprint: OnceCell::new(),
        };
        checked.problem = checked.fill(row).err();
        checked
    }

    fn fill(&mut self, row: Row) -> Result<(), String> {
        self.fields = row.fields?;
        if let Some(id) = row.id? {
            self.id = id;
            self.has_own_id = true;
        }
        self.source_fields = self.factory.attaches().then(|| self.fields.clone());
        let checked = self.factory.check(&mut self.fields).map_err(|why| match &self.factory.variant {
            Some(variant) => format!("in variant `{variant}`, {why}"),
            None => why,
        });
        let CheckedTask { size, attachments, origin } = checked?;
        (self.size, self.attachments, self.origin) = (size, attachments, Some(origin));
        Ok(())
    }

    /// Its tasks.
    pub(super) fn keys(&self, naming: Naming) -> impl Iterator<Item = TaskKey> + use<> {
        naming.repeats.keys(&self.id, naming.has_variants.then(|| self.factory.variant_name()).as_ref())
    }

    pub(super) fn ids(&self, naming: Naming) -> impl Iterator<Item = Arc<str>> + use<> {
        self.keys(naming).map(|key| key.id())
    }

    /// The fields from which its task is made.
    pub(super) fn source(&self) -> &Value {
        self.source_fields.as_ref().unwrap_or(&self.fields)
    }

    pub(super) fn fingerprint(&self) -> i64 {
        *self.fingerprint.get_or_init(|| {
            row_fingerprint(&self.fields, &self.attachments, self.origin, self.factory.variant.as_deref())
        })
    }

    /// A hash of what models and tools would get from it.
    pub(super) fn question(&self) -> Option<i64> {
        self.origin.map(|origin| origin.question)
    }

    /// The same, and another in each variant.
    pub(super) fn question_in_variant(&self) -> Option<i64> {
        Some(in_variant(self.question()?, self.factory.variant.as_deref()))
    }

    /// The same, and another for each repeat.
    pub(super) fn question_of_task(&self, key: &TaskKey) -> Option<i64> {
        Some(in_repeat(self.question_in_variant()?, key))
    }

    /// Whether a model or a tool would get something else than it did in the attempt with this `start`.
    pub(super) fn has_changed_since(&self, start: &Start) -> bool {
        self.factory.question_with(start, &self.fields) != self.question()
    }
}

pub(super) fn in_repeat(question: i64, key: &TaskKey) -> i64 {
    question.wrapping_add(key.repeat.map_or(0, |repeat| repeat.get().into()))
}

/// Visits each row of a file, as each variant sees it, until `visit` breaks. Another thread reads and checks ahead, and takes the rows'
/// fingerprints if they will be needed, since that is as much work as the visits are.
pub(super) fn for_each_row(
    tasks: Tasks,
    factories: &[Arc<TaskFactory>],
    needs_fingerprints: bool,
    visit: impl FnMut(Vec<CheckedRow>) -> ControlFlow<()>,
) -> Result<()> {
    let (sender, pages) = mpsc::sync_channel(1);
    let read = move || {
        let (mut number, mut page, mut page_bytes) = (0, Vec::new(), 0);
        let fields: Vec<_> = factories.iter().flat_map(|factory| factory.fields.iter().cloned()).collect();
        let outcome = tasks.read(&fields, &mut |row| {
            number += 1;
            let views = CheckedRow::in_each(number, row, factories);
            for view in &views {
                if needs_fingerprints {
                    view.fingerprint();
                }
                page_bytes += size_of::<CheckedRow>() + bytes_in(view.source());
            }
            page.push(views);
            if page_bytes < PAGE_BYTES {
                return ControlFlow::Continue(());
            }
            page_bytes = 0;
            if sender.send(std::mem::take(&mut page)).is_ok() {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            }
        });
        let _ = sender.send(page);
        outcome
    };
    std::thread::scope(|scope| {
        let reader = scope.spawn(read);
        // The receiver is dropped here, which ends the reader after a break.
        let _ = pages.into_iter().flatten().try_for_each(visit);
        reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

/// Roughly, in memory.
fn bytes_in(value: &Value) -> usize {
    let within = match value {
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(bytes_in).sum(),
        Value::Object(members) => members.iter().map(|(key, value)| key.len() + bytes_in(value)).sum(),
        _ => 0,
    };
    size_of::<Value>() + within
}
