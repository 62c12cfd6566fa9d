//! Keeps a run from overwriting what it did not write.

use std::path::{Path, PathBuf};

use crate::job::JobError;
use crate::job::results::Format;
use crate::store::SqliteStore;
use crate::store::sqlite::with_suffix;

pub(super) struct Files {
    output: Option<PathBuf>,
    store: Option<PathBuf>,
}

impl Files {
    pub(super) fn new(tasks: Option<&Path>, output: Option<&Path>, store: Option<&Path>) -> Result<Self, JobError> {
        output.map(Format::of).transpose()?;
        let paths: Vec<_> = [tasks, output, store].into_iter().flatten().collect();
        for (position, path) in paths.iter().enumerate() {
            if paths[..position].iter().any(|other| resolved(other) == resolved(path)) {
                return Err(JobError::file(path, "the tasks, the output and the store must be three different files"));
            }
        }
        for path in output.into_iter().chain(store) {
            if path.is_dir() || path.parent().is_some_and(|folder| !folder.as_os_str().is_empty() && !folder.is_dir()) {
                return Err(JobError::file(path, "it is a folder, or its folder does not exist"));
            }
        }
        Ok(Self { output: output.map(Path::to_owned), store: store.map(Path::to_owned) })
    }

    pub(super) fn earlier_store(&self, fresh: bool) -> Result<Option<SqliteStore>, JobError> {
        // Another run may be writing the same output with its own store.
        let usual = self.output.as_ref().map(|output| with_suffix(output, ".db"));
        usual
            .filter(|usual| usual.exists() && Some(usual) != self.store.as_ref())
            .as_deref()
            .map(SqliteStore::check_free)
            .transpose()?;
        Ok(self.store.as_ref().filter(|path| !fresh && path.exists()).map(SqliteStore::open).transpose()?)
    }

    pub(super) fn create_store(&self) -> Result<Option<SqliteStore>, JobError> {
        Ok(self.store.as_ref().map(SqliteStore::open).transpose()?)
    }

    /// The output as seen from the store's folder, so that the two can be moved together.
    pub(super) fn output_name(&self) -> Option<String> {
        let (output, store) = (resolved(self.output.as_ref()?)?, resolved(self.store.as_ref()?)?);
        Some(output.strip_prefix(store.parent()?).unwrap_or(&output).to_string_lossy().into_owned())
    }

    /// Whether the output is the store's own, given the name of the last one that the store wrote.
    pub(super) fn belong_together(&self, last_output: Option<String>) -> bool {
        self.output.as_ref().is_none_or(|output| {
            self.store == Some(with_suffix(output, ".db"))
                || last_output.is_some_and(|name| self.output_name() == Some(name))
        })
    }

    /// An output may be replaced only if its store can rebuild it, or it is being set aside.
    pub(super) fn protect_output(&self, is_safe: bool) -> Result<(), JobError> {
        match &self.output {
            Some(path) if !is_safe && holds_results(path) => Err(JobError::file(
                path,
                "it exists, and there is no store to continue it from; choose another name, or use --fresh to keep it as .bak",
            )),
            _ => Ok(()),
        }
    }

    /// Renames the old files. No earlier backup is overwritten.
    pub(super) fn set_aside(&self) -> Result<(), JobError> {
        let is_free =
            |suffix: &String| self.output.iter().chain(&self.store).all(|path| !with_suffix(path, suffix).exists());
        let suffix = (1..)
            .map(|number| if number == 1 { ".bak".to_owned() } else { format!(".{number}.bak") })
            .find(is_free)
            .unwrap_or_default();
        if let Some(path) = self.store.as_ref().filter(|path| path.exists()) {
            SqliteStore::set_aside(path, &with_suffix(path, &suffix))?;
        }
        if let Some(path) = self.output.as_ref().filter(|path| path.exists()) {
            std::fs::rename(path, with_suffix(path, &suffix)).map_err(|error| JobError::file(path, error))?;
        }
        Ok(())
    }
}

/// The one spelling of a path, whether or not the file exists yet.
fn resolved(path: &Path) -> Option<PathBuf> {
    let path = std::path::absolute(path).ok()?;
    path.canonicalize()
        .ok()
        .or_else(|| Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?)))
        .or(Some(path))
}

/// A run that ended no task leaves an empty file, or a CSV with only our header.
fn holds_results(path: &Path) -> bool {
    let is_bare_header = || {
        std::fs::read_to_string(path)
            .is_ok_and(|text| text.lines().count() == 1 && text.ends_with(",duration_ms,trace_id\n"))
    };
    path.metadata().is_ok_and(|file| file.len() > 0 && (file.len() > 1 << 20 || !is_bare_header()))
}
