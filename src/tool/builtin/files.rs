//! The tools that work on one file: `read_file`, `write_file` and `edit_file`.

use std::fs::{File, TryLockError};
use std::io::{self, Seek, Write};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use cap_std::fs::OpenOptions;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::root::{Operation, Root, as_text, check_size, read_bounded};
use super::{Room, TIME_LIMIT};
use crate::media::{Attachment, is_media};
use crate::text::{decode, prefix};
use crate::tool::{CallContext, Reader, SetupError, Tool};

/// About what fits a result of the default size, at 40 characters a line.
const DEFAULT_LINES: usize = 200;

/// A tool that reads lines of a text file of at most 8 MiB, in `root` or the task's scratch folder. An image or
/// a PDF is attached to its result.
///
/// # Errors
///
/// If `root` is not a folder.
pub fn read_file(name: impl Into<String>, root: Option<PathBuf>) -> Result<Tool, SetupError> {
    let description = "Reads lines of a text file. If the file goes on, `next_line` says where to continue.";
    Ok(ReadFile::tool(name.into(), description, root)?.idempotent(true))
}

/// A tool that creates or replaces a file of at most 8 MiB, in `root` or the task's scratch folder.
///
/// # Errors
///
/// If `root` is not a folder.
pub fn write_file(name: impl Into<String>, root: Option<PathBuf>) -> Result<Tool, SetupError> {
    let description = "Creates a text file, and any missing folders above it. An existing file is replaced whole.";
    WriteFile::tool(name.into(), description, root)
}

/// A tool that replaces a piece of text in a file, in `root` or the task's scratch folder.
///
/// # Errors
///
/// If `root` is not a folder.
pub fn edit_file(name: impl Into<String>, root: Option<PathBuf>) -> Result<Tool, SetupError> {
    let description = "Changes part of an existing text file by replacing an exact piece of its text. Read it first.";
    EditFile::tool(name.into(), description, root)
}

#[derive(Deserialize, JsonSchema)]
struct ReadFile {
    /// The file, relative to the working folder.
    path: String,
    /// The first line to read, counted from 1. Default: 1.
    start_line: Option<NonZeroUsize>,
    /// The most lines to read. Default: 200.
    max_lines: Option<NonZeroUsize>,
    /// To continue within a very long line, the `next_char` of the last result.
    start_char: Option<usize>,
}

impl Operation for ReadFile {
    fn path(&self) -> &str {
        &self.path
    }

    fn run(&self, root: &Root, path: &Path, call: &CallContext) -> io::Result<Value> {
        let file = root.open(path, OpenOptions::new().read(true))?;
        // Windows enforces locks, so a read during another call's edit would fail.
        let bytes = read_bounded(&if cfg!(windows) { locked(file, File::try_lock_shared)? } else { file })?;
        if is_media(&bytes) {
            let attachment = Attachment::from_bytes(bytes).map_err(io::Error::other)?;
            let data = json!({"attached": attachment.media_type(), "bytes": attachment.bytes()});
            call.attach(attachment);
            return Ok(data);
        }
        // A model can read around a stray byte, but a step would pass its replacement on as data.
        let text = match decode(&bytes) {
            Err(error) if call.reader == Reader::Step => return Err(io::Error::other(error)),
            decoded => decoded.or_else(|_| as_text(&bytes))?,
        };
        Ok(self.page(&call.hide_secrets(text), call.reader))
    }
}

impl ReadFile {
    /// As many whole lines as are wanted and fit, or else the part of one line that fits.
    fn page(&self, text: &str, reader: Reader) -> Value {
        let start = self.start_line.map_or(1, NonZeroUsize::get);
        let default_count = if reader == Reader::Step { usize::MAX } else { DEFAULT_LINES };
        let count = self.max_lines.map_or(default_count, NonZeroUsize::get);
        let lines: String = text.split_inclusive('\n').skip(start - 1).take(count).collect();
        let skipped = prefix(lines.split('\n').next().unwrap_or_default(), self.start_char.unwrap_or(0));
        let wanted = &lines[skipped.len()..];

        // The place to continue comes last, so that no later cut can leave it standing beside less text.
        let total = text.lines().count();
        let frame = json!({"total_lines": total, "content": "", "next_line": u32::MAX, "next_char": u32::MAX});
        let mut content = Room::beside(&frame, reader).start_of(wanted);
        if content.len() < wanted.len() {
            let Some(line_end) = content.rfind('\n') else {
                let next_char = skipped.chars().count() + content.chars().count();
                return json!({"total_lines": total, "content": content, "next_line": start, "next_char": next_char});
            };
            content = &content[..=line_end];
        }
        let next = Some(start + content.matches('\n').count()).filter(|&next| next <= total && content.ends_with('\n'));
        json!({"total_lines": total, "content": content, "next_line": next})
    }
}

#[derive(Deserialize, JsonSchema)]
struct WriteFile {
    /// The file, relative to the working folder.
    path: String,
    /// All of its new text.
    content: String,
}

impl Operation for WriteFile {
    fn path(&self) -> &str {
        &self.path
    }

    fn run(&self, root: &Root, path: &Path, _: &CallContext) -> io::Result<Value> {
        check_size(self.content.len())?;
        if let Some(folder) = path.parent()
            && !folder.as_os_str().is_empty()
        {
            root.dir.create_dir_all(folder)?;
        }
        let file = locked(root.open(path, OpenOptions::new().write(true).create(true))?, File::try_lock)?;
        overwrite(file, &self.content)?;
        Ok(json!({"bytes_written": self.content.len()}))
    }
}

#[derive(Deserialize, JsonSchema)]
struct EditFile {
    /// The file, relative to the working folder.
    path: String,
    /// The text to replace, exactly as it is in the file. It must occur once, unless `replace_all` is set.
    old_text: String,
    /// The text to put in its place.
    new_text: String,
    /// Whether to replace every occurrence.
    #[serde(default)]
    replace_all: bool,
}

impl Operation for EditFile {
    fn path(&self) -> &str {
        &self.path
    }

    fn run(&self, root: &Root, path: &Path, _: &CallContext) -> io::Result<Value> {
        let Self { old_text, new_text, .. } = self;
        if old_text.is_empty() {
            return Err(io::Error::other("`old_text` is empty"));
        }
        let file = locked(root.open(path, OpenOptions::new().read(true).write(true))?, File::try_lock)?;
        // Replacing bytes that are not UTF-8, as reading does, would damage the rest of the file.
        let text = String::from_utf8(read_bounded(&file)?).map_err(|_| io::Error::other("it is not UTF-8 text"))?;
        let found = text.matches(old_text).count();
        if found == 0 {
            return Err(io::Error::other("`old_text` does not occur; copy it exactly, with its spaces and line ends"));
        }
        if found > 1 && !self.replace_all {
            let advice = "add the text around it, or set `replace_all`";
            return Err(io::Error::other(format!("`old_text` occurs {found} times; {advice}")));
        }
        let kept_bytes = text.len() - found * old_text.len();
        let added_bytes = found.saturating_mul(new_text.len());
        check_size(kept_bytes.saturating_add(added_bytes))?;
        overwrite(file, &text.replace(old_text, new_text))?;
        Ok(json!({"replaced": found}))
    }
}

/// A turn's calls run at once, and two edits of one file must not undo each other. The lock is
/// polled, since a shell command could hold it for ever.
fn locked(file: File, try_lock: fn(&File) -> Result<(), TryLockError>) -> io::Result<File> {
    let deadline = Instant::now() + TIME_LIMIT;
    // Any other error means a file system without locks.
    while let Err(TryLockError::WouldBlock) = try_lock(&file) {
        if Instant::now() > deadline {
            return Err(io::Error::other("another process keeps it locked"));
        }
        std::thread::sleep(Duration::from_millis(2));
    }
    Ok(file)
}

/// Writes in place, so that the file keeps its mode, its owner and its links.
fn overwrite(mut file: File, text: &str) -> io::Result<()> {
    file.rewind()?;
    let written = file.write_all(text.as_bytes()).and_then(|()| file.set_len(text.len() as u64));
    // Only the text is kept, so that this is never taken for a call that did not start.
    written.map_err(|error| io::Error::other(format!("it may be partly written: {error}")))
}
