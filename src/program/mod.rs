//! Other programs, for tools and key commands alike: where one is, and its processes once it runs.

mod search;
mod tree;

pub(crate) use self::search::locate;
pub(crate) use self::tree::ProcessTree;
