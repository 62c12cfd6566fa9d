//! Ready-made tools: a shell, files and web pages.
//!
//! The shell and the file tools work in a `root` folder. Without one they work in the task's
//! [scratch folder](super::CallContext::scratch_dir), so that tasks do not see each other's files.
//!
//! ```
//! use regie::tool::builtin;
//!
//! let read = builtin::read_file("read_file", Some("src".into()))?;
//! let fetch = builtin::fetch("fetch", vec!["docs.rs".into(), "*.rust-lang.org".into()])?;
//! # Ok::<(), regie::tool::SetupError>(())
//! ```

mod fetch;
mod files;
mod page;
mod room;
mod root;
mod search;
mod shell;
#[cfg(test)]
mod tests;

pub use self::fetch::fetch;
pub use self::files::{edit_file, read_file, write_file};
use self::room::Room;
pub use self::search::{list_files, search_files};
pub use self::shell::shell;

/// A thread cannot be stopped when its call times out, so blocking work watches the clock itself.
const TIME_LIMIT: std::time::Duration = std::time::Duration::from_secs(10);
