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

use super::root::{Operation, Root};
use super::{Room, TIME_LIMIT};
use crate::text::{excerpt, prefix};
use crate::tool::resources::is_shortage;
use crate::tool::{CallContext, MAX_OUTPUT_BYTES, Reader, SetupError, Tool};

const MAX_VISITED: usize = 100_000;
const MAX_LISTED: usize = 1000;
const MAX_MATCHES: usize = 200;
/// For a model, this much of a line is searched and this much is shown.
const SEARCHED_CHARS: usize = 10_000;
const SHOWN_CHARS: usize = 200;
/// With the length of a line, this bounds the time between two looks at the clock.
const MAX_PATTERN_BYTES: usize = 1 << 20;

/// A tool that lists the entries of a folder, in `root` or the task's scratch folder. A model gets up to 1,000.
///
/// # Errors
///
/// If `root` is not a folder.
pub fn list_files(name: impl Into<String>, root: Option<PathBuf>) -> Result<Tool, SetupError> {
    let description = "Lists the names in a folder. Those of folders end in `/`. \
        If `complete` is false there are more: list a folder further down.";
    Ok(ListFiles::tool(name.into(), description, root)?.idempotent(true))
}

/// A tool that finds lines by regular expression, in `root` or the task's scratch folder. A model gets up to 200.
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

    fn run(&self, root: &Root, path: &Path, call: &CallContext) -> io::Result<Value> {
        let mut found = Found::new("entries", MAX_LISTED, call.reader);
        let walked = walk(root, path, self.recursive, Instant::now() + TIME_LIMIT, |path, kind| {
            Ok(found.add(format!("{}{}", shown(path), if kind.is_dir() { "/" } else { "" })))
        })?;
        found.items.sort_unstable();
        found.into_data(walked)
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

    fn run(&self, root: &Root, path: &Path, call: &CallContext) -> io::Result<Value> {
        let pattern =
            RegexBuilder::new(&self.pattern).size_limit(MAX_PATTERN_BYTES).build().map_err(io::Error::other)?;
        let deadline = Instant::now() + TIME_LIMIT;
        let (searched_chars, shown_chars) = match call.reader {
            Reader::Model { .. } => (SEARCHED_CHARS, SHOWN_CHARS),
            Reader::Step => (usize::MAX, usize::MAX),
        };
        let search = |found: &mut Found, path: &Path, text: String| {
            for (number, line) in (1..).zip(text.lines()) {
                if Instant::now() > deadline {
                    return ControlFlow::Break(());
                }
                let searched = prefix(line, searched_chars);
                if pattern.is_match(searched) {
                    let line = call.hide_secrets(line.to_owned());
                    found.add(format!("{}:{number}: {}", shown(path), excerpt(&line, shown_chars)))?;
                } else if searched.len() < line.len() {
                    found.gap = Some(format!("line {number} of `{}` is too long to search", shown(path)));
                }
            }
            ControlFlow::Continue(())
        };
        let mut found = Found::new("matches", MAX_MATCHES, call.reader);
        let searched = if root.dir.metadata(path)?.is_dir() {
            walk(root, path, true, deadline, |path, kind| {
                if !kind.is_file() {
                    return Ok(ControlFlow::Continue(()));
                }
                match root.read_text(path) {
                    Ok(text) => return Ok(search(&mut found, path, text)),
                    Err(error) if is_shortage(&error) => return Err(error),
                    Err(error) if error.kind() == io::ErrorKind::FileTooLarge && root.starts_as_text(path)? => {
                        found.gap = Some(format!("`{}` cannot be searched: {error}", shown(path)));
                    }
                    // Binary and unreadable files are skipped.
                    Err(_) => {}
                }
                Ok(ControlFlow::Continue(()))
            })?
        } else {
            search(&mut found, path, root.read_text(path)?)
        };
        found.into_data(searched)
    }
}

/// With `/` on Windows too, which takes either, so that a model is shown one form.
fn shown(path: &Path) -> String {
    path.to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/")
}

/// The entries or matches so far, as many as the reader can take.
struct Found {
    key: &'static str,
    items: Vec<String>,
    bytes: usize,
    max_items: usize,
    room: Room,
    reader: Reader,
    /// Why something may be missing.
    gap: Option<String>,
}

impl Found {
    fn new(key: &'static str, max_for_model: usize, reader: Reader) -> Self {
        let max_items = if reader == Reader::Step { usize::MAX } else { max_for_model };
        let room = Room::beside(&json!({"complete": false, key: []}), reader);
        Self { key, items: Vec::new(), bytes: 0, max_items, room, reader, gap: None }
    }

    fn add(&mut self, item: String) -> ControlFlow<()> {
        self.bytes += item.len();
        if self.bytes > MAX_OUTPUT_BYTES {
            self.gap = Some(format!("the {} are larger than {} MiB", self.key, MAX_OUTPUT_BYTES >> 20));
            return ControlFlow::Break(());
        }
        if self.items.len() == self.max_items || !self.room.take_item(&item) {
            return ControlFlow::Break(());
        }
        self.items.push(item);
        ControlFlow::Continue(())
    }

    /// A model is told that there may be more. A step would pass the part on as the whole, so it fails.
    fn into_data(self, walked: ControlFlow<()>) -> io::Result<Value> {
        let is_complete = walked.is_continue() && self.gap.is_none();
        if !is_complete && self.reader == Reader::Step {
            let seconds = TIME_LIMIT.as_secs();
            let too_much = || format!("it has more than {MAX_VISITED} entries, or takes more than {seconds} seconds");
            return Err(io::Error::other(format!("{}; narrow the path", self.gap.unwrap_or_else(too_much))));
        }
        Ok(json!({"complete": is_complete, self.key: self.items}))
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
