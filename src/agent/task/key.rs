//! A task's identity.

use std::num::NonZeroU32;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// The variant that is the job as it is written.
pub(crate) const BASE: &str = "base";

/// Which task this is. Its [id](Self::id) is what stores, results and people know it by.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct TaskKey {
    /// The id of its row, or for a task without one, whatever its submitter named it.
    pub(crate) row: Arc<str>,
    /// Set if its store has variants. A variant's name has no `@`.
    pub(crate) variant: Option<Arc<str>>,
    pub(crate) repeat: Option<NonZeroU32>,
}

impl TaskKey {
    pub(crate) fn new(row: &str) -> Self {
        Self { row: row.into(), variant: None, repeat: None }
    }

    /// `ROW`, followed by `@VARIANT` for a variant and by `#K` for a repeat.
    pub(crate) fn id(&self) -> Arc<str> {
        match (&self.variant, self.repeat) {
            (None, None) => Arc::clone(&self.row),
            (None, Some(repeat)) => format!("{}#{repeat}", self.row).into(),
            (Some(variant), None) => format!("{}@{variant}", self.row).into(),
            (Some(variant), Some(repeat)) => format!("{}@{variant}#{repeat}", self.row).into(),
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

    /// The tasks of one row in one variant.
    pub(crate) fn keys(self, row: &str, variant: Option<&Arc<str>>) -> impl Iterator<Item = TaskKey> + use<> {
        let first = TaskKey { variant: variant.cloned(), ..TaskKey::new(row) };
        (1..=self.count()).map(move |number| TaskKey { repeat: self.0.and(NonZeroU32::new(number)), ..first.clone() })
    }
}

/// What the ids of a store's tasks are made of. A row's own id may hold `@` or end in `#2`, so only this tells what
/// an id means.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Naming {
    pub(crate) repeats: Repeats,
    pub(crate) has_variants: bool,
}

impl Naming {
    pub(crate) fn key_of(self, id: &str) -> TaskKey {
        let repeated = self.repeats.0.and(id.rsplit_once('#'));
        let repeated = repeated.and_then(|(rest, number)| Some((rest, Some(number.parse().ok()?))));
        let (rest, repeat) = repeated.unwrap_or((id, None));
        match self.has_variants.then(|| rest.rsplit_once('@')).flatten() {
            Some((row, variant)) => TaskKey { row: row.into(), variant: Some(variant.into()), repeat },
            None => TaskKey { repeat, ..TaskKey::new(rest) },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_gives_its_key_back_whatever_the_row_is_called() {
        for row in ["7", "ann@example.org", "a#2", "a@base#1", "@", ""] {
            for variant in [None, Some(Arc::from("small"))] {
                for repeats in [Repeats(None), Repeats(NonZeroU32::new(2))] {
                    let naming = Naming { repeats, has_variants: variant.is_some() };
                    repeats.keys(row, variant.as_ref()).for_each(|key| assert_eq!(naming.key_of(&key.id()), key));
                }
            }
        }
    }
}
