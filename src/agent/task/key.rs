//! A task's identity.

use std::num::NonZeroU32;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// Which task this is. Its [id](Self::id) is what stores, results and people know it by.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct TaskKey {
    /// The id of its row, or for a task without one, whatever its submitter named it.
    pub(crate) row: Arc<str>,
    pub(crate) repeat: Option<NonZeroU32>,
}

impl TaskKey {
    pub(crate) fn new(row: &str) -> Self {
        Self { row: row.into(), repeat: None }
    }

    /// `ROW`, or `ROW#K` for a repeat.
    pub(crate) fn id(&self) -> Arc<str> {
        match self.repeat {
            Some(repeat) => format!("{}#{repeat}", self.row).into(),
            None => Arc::clone(&self.row),
        }
    }
}

/// How often each row of a job is run. The default is once, under the row's own id.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Repeats(pub(crate) Option<NonZeroU32>);

impl Repeats {
    pub(crate) fn count(self) -> u32 {
        self.0.map_or(1, NonZeroU32::get)
    }

    /// The tasks of one row.
    pub(crate) fn keys(self, row: &str) -> impl Iterator<Item = TaskKey> + use<> {
        let row: Arc<str> = row.into();
        (1..=self.count())
            .map(move |number| TaskKey { row: Arc::clone(&row), repeat: self.0.and(NonZeroU32::new(number)) })
    }

    pub(crate) fn ids(self, row: &str) -> impl Iterator<Item = Arc<str>> + use<> {
        self.keys(row).map(|key| key.id())
    }

    /// The key of a stored task. A row's own id may end in `#2`, so only the job's repeats tell what that means.
    pub(crate) fn key_of(self, id: &str) -> TaskKey {
        let repeated = self.0.and(id.rsplit_once('#')).and_then(|(row, number)| Some((row, number.parse().ok()?)));
        repeated.map_or_else(|| TaskKey::new(id), |(row, repeat)| TaskKey { row: row.into(), repeat: Some(repeat) })
    }
}
