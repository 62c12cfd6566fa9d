//! A folder or a glob, in which each file is a task.

use std::io;
use std::path::{Path, PathBuf};

use globset::{GlobBuilder, GlobMatcher};
use serde_json::{Value, json};
use walkdir::{DirEntry, WalkDir};

use super::Sink;

/// A name that exists is never taken for a pattern.
pub(super) fn is_folder_or_glob(path: &Path) -> bool {
    path.is_dir() || (has_wildcard(path) && !path.exists())
}

/// A folder itself, or what stands before a glob's first wildcard.
pub(super) fn top_of(path: &Path) -> &Path {
    path.ancestors().find(|folder| folder.is_dir() || !has_wildcard(folder)).unwrap_or(Path::new(""))
}

fn has_wildcard(path: impl AsRef<Path>) -> bool {
    path.as_ref().to_string_lossy().contains(['*', '?', '[', '{'])
}

pub(super) fn read(path: &Path, sink: &mut Sink<'_>) -> io::Result<()> {
    let selection = Selection::new(path)?;
    let walk = WalkDir::new(&selection.folder).min_depth(1).max_depth(selection.max_depth);
    let mut entries = walk.follow_links(true).sort_by_file_name().into_iter();
    let mut position = 0;
    while let Some(entry) = entries.next() {
        let entry = match entry {
            Ok(entry) => entry,
            Err(error) if error.path().is_some_and(|path| selection.can_ignore(path)) => continue,
            Err(error) => return Err(io::Error::other(error)),
        };
        let below = selection.below(entry.path());
        let is_folder = entry.file_type().is_dir();
        if !is_folder && !selection.matches(below) {
            continue;
        }
        if is_hidden(entry.path()) && !selection.takes_hidden {
            sink.tally("a name that starts with a dot is skipped", below.display());
            if is_folder {
                entries.skip_current_dir();
            }
        } else if entry.file_type().is_file() {
            position += 1;
            if sink.row(position, fields(&entry, below)).is_break() {
                break;
            }
        } else if !is_folder {
            sink.tally("what is not a regular file is skipped", below.display());
        }
    }
    if position == 0 && selection.pattern.is_some() {
        return Err(io::Error::other("no file matches it"));
    }
    Ok(())
}

fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}

fn fields(entry: &DirEntry, below: &Path) -> Result<Value, String> {
    match (below.to_str(), entry.file_name().to_str()) {
        (Some(path), Some(name)) => Ok(json!({"path": path.replace(std::path::MAIN_SEPARATOR, "/"), "name": name})),
        _ => Err(format!("the name of {} is not UTF-8; rename it", below.display())),
    }
}

/// The files below a folder that are tasks.
struct Selection {
    folder: PathBuf,
    pattern: Option<GlobMatcher>,
    max_depth: usize,
    takes_hidden: bool,
}

impl Selection {
    fn new(path: &Path) -> io::Result<Self> {
        if path.is_dir() {
            return Ok(Self { folder: path.to_owned(), pattern: None, max_depth: usize::MAX, takes_hidden: false });
        }
        let folder = top_of(path);
        let rest = path.strip_prefix(folder).unwrap_or(path);
        let pattern = rest.to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/");
        let glob = GlobBuilder::new(&pattern).literal_separator(true).build().map_err(io::Error::other)?;
        Ok(Self {
            folder: if folder.as_os_str().is_empty() { ".".into() } else { folder.to_owned() },
            pattern: Some(glob.compile_matcher()),
            max_depth: if pattern.contains("**") { usize::MAX } else { rest.components().count() },
            takes_hidden: rest.ancestors().any(is_hidden),
        })
    }

    fn below<'p>(&self, path: &'p Path) -> &'p Path {
        path.strip_prefix(&self.folder).unwrap_or(path)
    }

    fn matches(&self, below: &Path) -> bool {
        self.pattern.as_ref().is_none_or(|pattern| pattern.is_match(below))
    }

    /// Whether something that cannot be read, such as a broken link, would not have held a task anyway.
    fn can_ignore(&self, path: &Path) -> bool {
        let is_unwanted_link = path.is_symlink() && !path.is_dir() && !self.matches(self.below(path));
        path != self.folder && (is_unwanted_link || (is_hidden(path) && !self.takes_hidden))
    }
}
