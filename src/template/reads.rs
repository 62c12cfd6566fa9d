//! What a template or an expression reads of its data.

use std::fmt::{self, Display};

use super::data::{Data, Fields};

/// One use of a field, as in `output.items[0].name`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Read {
    /// Never empty, and the first is a name.
    pub(crate) path: Vec<Step>,
    /// Whether the source allows for its absence, with `default`, `is defined` or a default in `.get()`, or in a template
    /// with a condition.
    pub(crate) is_optional: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Step {
    Name(String),
    /// A position in a list, or a key that is computed.
    Item,
}

impl Read {
    /// The names of its path, up to the first item.
    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.path.iter().map_while(|step| if let Step::Name(name) = step { Some(name.as_str()) } else { None })
    }

    /// The top-level field.
    pub(crate) fn field(&self) -> &str {
        self.names().next().unwrap_or_default()
    }

    /// If `data` lacks one of its [`names`](Self::names): how many it has, and the part that lacks the next. A null is
    /// not lacking.
    pub(crate) fn miss_in(&self, data: &Data) -> Option<(usize, Data)> {
        self.names().enumerate().try_fold(data.clone(), |part, (found, name)| part.get(name).ok_or((found, part))).err()
    }

    /// The same read of the data's `field`, if it is within that.
    pub(crate) fn within(&self, field: &str) -> Option<Self> {
        let is_within = self.field() == field && self.names().nth(1).is_some();
        is_within.then(|| Self { path: self.path[1..].to_vec(), is_optional: self.is_optional })
    }
}

impl Display for Read {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, step) in self.path.iter().enumerate() {
            match step {
                Step::Name(name) if position == 0 => write!(f, "{name}")?,
                Step::Name(name) => write!(f, ".{name}")?,
                Step::Item => write!(f, "[]")?,
            }
        }
        Ok(())
    }
}

/// What can be said of an expression's value without its data.
#[derive(Clone, Debug)]
pub(crate) enum Outline {
    Unknown,
    Text,
    Field(Read),
    Object(Vec<(String, Outline)>),
    Either(Vec<Outline>),
}
