//! What a task's journal holds of the row that the task was made from.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Event, Record, Start};
use crate::media::Attachment;

/// Hashes by which a later run tells whether a row still asks the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Origin {
    /// Of the templates that made the task from its row.
    pub(crate) templates: i64,
    /// Of all that models and tools get from the row.
    pub(crate) question: i64,
    /// Of the text files that were read for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) documents: Option<i64>,
}

/// A task's row after an edit that no model or tool would see, such as a corrected label.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Edit {
    /// The row's fields.
    pub input: Value,
    /// The same contents as before, under the names that the row now gives them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attachments: Vec<Attachment>,
    /// As in [`Start`], where earlier releases did not record it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_repeat: bool,
}

impl Start {
    /// How the last attempt in `records` started, with its row as it was last edited.
    pub(crate) fn current(records: &[Record]) -> Option<Arc<Self>> {
        let mut last_edit = None;
        for record in records.iter().rev().filter(|record| record.thread.is_none()) {
            match (&record.event, last_edit) {
                (Event::Edited(edit), None) => last_edit = Some(edit),
                (Event::Started(start), None) => return Some(Arc::clone(start)),
                (Event::Started(start), Some(edit)) => {
                    let Edit { input, attachments, is_repeat } = Edit::clone(edit);
                    return Some(Arc::new(Self { input, attachments, is_repeat, ..Self::clone(start) }));
                }
                _ => {}
            }
        }
        None
    }
}

/// The id of the row that `task` belongs to. A repeat's id is `ROW#K`.
pub(crate) fn row_of(task: &str, is_repeat: bool) -> &str {
    match task.rsplit_once('#') {
        Some((row, _)) if is_repeat => row,
        _ => task,
    }
}
