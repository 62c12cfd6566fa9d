//! Keeps a run from overwriting what it did not write.

use std::path::{Path, PathBuf};

use crate::job::data::results::Format;
use crate::job::{JobError, Result};
use crate::store::sqlite::{follow_links, with_suffix};
use crate::store::{Archive, SqliteStore};
use crate::usage::Usd;

/// In bytes. A longer output is taken to hold results without being read.
const LONGEST_HEADER: u64 = 1 << 20;
/// What the CSV header of every release has.
const HEADER_COLUMNS: &str = ",cost_usd,cost_estimated,duration_ms,trace_id";

pub(super) struct Files {
    pub(super) output: Option<PathBuf>,
    store: Option<PathBuf>,
}

impl Files {
    pub(super) fn new(tasks: Option<&Path>, output: Option<&Path>, store: Option<&Path>) -> Result<Self> {
        if let Some(output) = output {
            Format::of(output)?;
        }
        let paths: Vec<_> = [tasks, output, store].into_iter().flatten().collect();
        for (position, path) in paths.iter().enumerate() {
            if paths[..position].iter().any(|other| resolved(other) == resolved(path)) {
                return Err(JobError::file(path, "the tasks, the output and the store must be three different files"));
            }
        }
        for path in output.into_iter().chain(store) {
            let lacks_folder = path.parent().is_some_and(|folder| !folder.as_os_str().is_empty() && !folder.is_dir());
            if path.is_dir() || lacks_folder {
                return Err(JobError::file(path, "it is a folder, or its folder does not exist"));
            }
        }
        Ok(Self { output: output.map(Path::to_owned), store: store.map(Path::to_owned) })
    }

    /// Opens the store, if it exists and is to be continued.
    pub(super) fn existing_store(&self, fresh: bool) -> Result<Option<SqliteStore>> {
        // Another run may be writing the same output with its default store, also where a link leads.
        if let Some(output) = &self.output {
            SqliteStore::check_free(&with_suffix(output, ".db"))?;
            SqliteStore::check_free(&with_suffix(&follow_links(output), ".db"))?;
        }
        match &self.store {
            Some(path) if !fresh && path.exists() => Ok(Some(SqliteStore::open(path)?)),
            _ => Ok(None),
        }
    }

    /// A store that cannot be read may still be set aside.
    pub(super) fn check_no_batch_is_open(&self) -> Result<()> {
        let Some(path) = &self.store else { return Ok(()) };
        match Archive::open(path).and_then(|archive| archive.batches()) {
            Ok((open, reserved)) if !open.is_empty() && reserved > Usd::ZERO => Err(JobError::file(
                path,
                "it has open batches, which would run on and be billed; use --cancel-batches first",
            )),
            _ => Ok(()),
        }
    }

    fn default_store(&self) -> Option<PathBuf> {
        self.output.as_ref().map(|output| with_suffix(output, ".db"))
    }

    pub(super) fn create_store(&self) -> Result<Option<SqliteStore>> {
        Ok(self.store.as_ref().map(SqliteStore::open).transpose()?)
    }

    /// The output as seen from the store's folder, so that the two can be moved together.
    pub(super) fn output_name(&self) -> Option<String> {
        let output = resolved(self.output.as_ref()?)?;
        let store = resolved(self.store.as_ref()?)?;
        Some(output.strip_prefix(store.parent()?).unwrap_or(&output).to_string_lossy().into_owned())
    }

    /// Whether the output is the store's own, given the name of the last one that the store wrote.
    pub(super) fn output_belongs_to_store(&self, last_output: Option<String>) -> bool {
        self.store == self.default_store() || last_output.is_some_and(|name| self.output_name() == Some(name))
    }

    pub(super) fn check_output_holds_no_results(&self) -> Result<()> {
        match &self.output {
            Some(path) if holds_results(path) => Err(JobError::file(
                path,
                "it exists, and there is no store to continue it from; choose another name, or use --fresh to keep it as .bak",
            )),
            _ => Ok(()),
        }
    }

    /// Renames the old files. No earlier backup is overwritten.
    pub(super) fn set_aside(&self) -> Result<()> {
        let files: Vec<_> = self.output.iter().chain(&self.store).map(PathBuf::as_path).collect();
        let suffix = free_backup_suffix(&files);
        if let Some(path) = self.store.as_ref().filter(|path| path.exists()) {
            SqliteStore::set_aside(path, &with_suffix(path, &suffix))?;
        }
        if let Some(path) = self.output.as_ref().filter(|path| path.exists()) {
            std::fs::rename(path, with_suffix(path, &suffix)).map_err(|error| JobError::file(path, error))?;
        }
        Ok(())
    }
}

/// Copies an output that someone has changed, and returns the copy.
pub(super) fn back_up(output: &Path) -> Result<PathBuf> {
    let backup = with_suffix(output, &free_backup_suffix(&[output]));
    let failed = |error| JobError::file(output, format!("it has been edited, and cannot be backed up: {error}"));
    std::fs::copy(output, &backup).map_err(failed)?;
    Ok(backup)
}

/// The first of `.bak`, `.2.bak` and so on that none of the files has been given.
fn free_backup_suffix(files: &[&Path]) -> String {
    let mut suffix = ".bak".to_owned();
    let mut number = 1;
    while files.iter().any(|path| with_suffix(path, &suffix).symlink_metadata().is_ok()) {
        number += 1;
        suffix = format!(".{number}.bak");
    }
    suffix
}

/// The canonical form of a path, whether or not the file exists yet.
fn resolved(path: &Path) -> Option<PathBuf> {
    let path = std::path::absolute(follow_links(path)).ok()?;
    if let Ok(canonical) = path.canonicalize() {
        return Some(canonical);
    }
    if let Some(name) = path.file_name()
        && let Some(folder) = path.parent()
        && let Ok(folder) = folder.canonicalize()
    {
        return Some(folder.join(name));
    }
    Some(path)
}

/// A run that ended no task leaves an empty file, or a CSV with only our header.
fn holds_results(path: &Path) -> bool {
    let Ok(metadata) = path.metadata() else { return false };
    match metadata.len() {
        0 => false,
        1..=LONGEST_HEADER => !is_bare_header(path),
        _ => true,
    }
}

fn is_bare_header(path: &Path) -> bool {
    let Ok(text) = std::fs::read_to_string(path) else { return false };
    text.lines().count() == 1 && text.ends_with('\n') && text.contains(HEADER_COLUMNS)
}
