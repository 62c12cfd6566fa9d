//! The tools that look through folders: `list_files` and `search_files`.

use std::collections::VecDeque;
use std::io;
use std::ops::ControlFlow;
use std::path::{Component, Path, PathBuf};
use std::time::Instant;

use cap_std::fs::FileType;
use regex::RegexBuilder;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::TIME_LIMIT;
use super::root::{Operation, Root};
use crate::text::{excerpt, prefix};
use crate::tool::resources::is_shortage;
use crate::tool::{CallContext, SetupError, Tool};

const MAX_VISITED: usize = 100_000;
const MAX_LISTED: usize = 1000;
const MAX_MATCHES: usize = 200;
/// Of a line, this much is searched and this much is shown.
const SEARCHED_CHARS: usize = 10_000;
const SHOWN_CHARS: usize = 200;
/// With the length of a line, this bounds the time between two looks at the clock.
const MAX_PATTERN_BYTES: usize = 1 << 20;

/// A tool that lists up to 1,000 entries of a folder, in `root` or the task's scratch folder.
///
/// # Errors
///
/// If `root` is not a folder.
pub fn list_files(name: impl Into<String>, root: Option<PathBuf>) -> Result<Tool, SetupError> {
    let description = "Lists the names in a folder. Those of folders end in `/`. \
        If `complete` is false there are more: list a folder further down.";
    Ok(ListFiles::tool(name.into(), description, root)?.idempotent(true))
}

/// A tool that finds up to 200 lines by regular expression, in `root` or the task's scratch folder.
///
/// # Errors
///
/// If `root` is not a folder.
pub fn search_files(name: impl Into<String>, root: Option<PathBuf>) -> Result<Tool, SetupError> {
    let description = "Searches the contents of text files and returns matching lines as `path:line: text`. \
        If `complete` is false there may be more: narrow the pattern or the path.";
    Ok(SearchFiles::tool(name.into(), description, root)?.idempotent(true))
}

#[derive(Deserialize, JsonSchema)]
struct ListFiles {
    /// The folder, relative to the working folder. Default: the working folder.
    path: Option<String>,
    /// Whether to list the folders within it too.
    #[serde(default)]
    recursive: bool,
}

impl Operation for ListFiles {
    fn path(&self) -> &str {
        self.path.as_deref().unwrap_or(".")
    }

    fn run(&self, root: &Root, path: &Path, _: &CallContext) -> io::Result<Value> {
        let mut entries = Vec::new();
        let walked = walk(root, path, self.recursive, Instant::now() + TIME_LIMIT, |path, kind| {
            if entries.len() == MAX_LISTED {
                return Ok(ControlFlow::Break(()));
            }
            entries.push(format!("{}{}", path.display(), if kind.is_dir() { "/" } else { "" }));
            Ok(ControlFlow::Continue(()))
        })?;
        entries.sort_unstable();
        Ok(json!({"complete": walked.is_continue(), "entries": entries}))
    }
}

#[derive(Deserialize, JsonSchema)]
struct SearchFiles {
    /// A regular expression, matched against each line. Start it with `(?i)` to ignore case.
    pattern: String,
    /// The file or folder to search, relative to the working folder. Default: the working folder.
    path: Option<String>,
}

impl Operation for SearchFiles {
    fn path(&self) -> &str {
        self.path.as_deref().unwrap_or(".")
    }

    fn run(&self, root: &Root, path: &Path, _: &CallContext) -> io::Result<Value> {
        let pattern =
            RegexBuilder::new(&self.pattern).size_limit(MAX_PATTERN_BYTES).build().map_err(io::Error::other)?;
        let deadline = Instant::now() + TIME_LIMIT;
        let mut matches = Vec::new();
        let mut search = |path: &Path, text: String| {
            for (number, line) in (1..).zip(text.lines()) {
                let is_match = pattern.is_match(prefix(line, SEARCHED_CHARS));
                if (is_match && matches.len() == MAX_MATCHES) || Instant::now() > deadline {
                    return ControlFlow::Break(());
                }
                if is_match {
                    matches.push(format!("{}:{number}: {}", path.display(), excerpt(line, SHOWN_CHARS)));
                }
            }
            ControlFlow::Continue(())
        };
        let searched = if root.dir.metadata(path)?.is_dir() {
            walk(root, path, true, deadline, |path, kind| {
                if !kind.is_file() {
                    return Ok(ControlFlow::Continue(()));
                }
                match root.read_text(path) {
                    Ok(text) => Ok(search(path, text)),
                    Err(error) if is_shortage(&error) => Err(error),
                    // Binary, huge and unreadable files are skipped.
                    Err(_) => Ok(ControlFlow::Continue(())),
                }
            })?
        } else {
            search(path, root.read_text(path)?)
        };
        Ok(json!({"complete": searched.is_continue(), "matches": matches}))
    }
}

/// Visits the entries below `start`, upper levels first and each folder in order. It enters no link
/// and no `.git`. `Break` means that it stopped early.
fn walk(
    root: &Root,
    start: &Path,
    recursive: bool,
    deadline: Instant,
    mut visit: impl FnMut(&Path, FileType) -> io::Result<ControlFlow<()>>,
) -> io::Result<ControlFlow<()>> {
    let mut visits_left = MAX_VISITED;
    let mut folders = VecDeque::from([start.to_owned()]);
    while let Some(folder) = folders.pop_front() {
        let entries = match root.dir.read_dir(&folder) {
            Ok(entries) => entries,
            Err(error) if folder == start || is_shortage(&error) => return Err(error),
            Err(_) => continue,
        };
        let entries = entries.take(visits_left).flatten();
        let mut entries: Vec<_> =
            entries.filter_map(|entry| Some((entry.file_name(), entry.file_type().ok()?))).collect();
        entries.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));
        visits_left -= entries.len();

        let folder: PathBuf = folder.components().filter(|part| *part != Component::CurDir).collect();
        for (name, kind) in entries {
            let path = folder.join(&name);
            if Instant::now() > deadline || visit(&path, kind)?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
            if recursive && kind.is_dir() && name != ".git" {
                folders.push_back(path);
            }
        }
        if visits_left == 0 || Instant::now() > deadline {
            return Ok(ControlFlow::Break(()));
        }
    }
    Ok(ControlFlow::Continue(()))
}
