//! What a task's calls leave beside their data: files in its private folder, and attachments.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use tempfile::TempDir;
use tokio::runtime::{Handle, RuntimeFlavor};

use crate::media::Attachment;

/// The nonce of a call's branch, and its position among that branch's calls.
type CallId = (u64, u32);

/// Refuses the first call that needs a folder which is gone, so that the model does not take an empty one for its own.
#[derive(Debug, thiserror::Error)]
#[error(
    "this task's earlier files are gone, as happens when it moves to another machine. This call was not run; \
     make the files that you need again"
)]
pub(super) struct FilesLost;

#[derive(Debug)]
pub(crate) struct Scratch {
    /// If set, the folder is made in here and outlives the process, so that a resumed task finds its files again.
    persistent_root: Option<Arc<Path>>,
    nonce: u64,
    temporary: Mutex<Option<TempDir>>,
    /// Whether a call has asked for the folder, so that other tasks need not look at the disk.
    is_used: AtomicBool,
    /// Whether the next call that asks for it gets [`FilesLost`].
    is_lost: AtomicBool,
    /// Of the running calls. They are kept here so that a call without any allocates nothing.
    attachments: Mutex<Vec<(CallId, Attachment)>>,
}

impl Scratch {
    pub(crate) fn new(persistent_root: Option<Arc<Path>>, nonce: u64) -> Self {
        Self {
            persistent_root,
            nonce,
            temporary: Mutex::default(),
            is_used: AtomicBool::new(false),
            is_lost: AtomicBool::new(false),
            attachments: Mutex::default(),
        }
    }

    pub(super) fn add_attachment(&self, call: CallId, attachment: Attachment) {
        self.attachments.lock().push((call, attachment));
    }

    pub(crate) fn take_attachments(&self, call: CallId) -> Vec<Attachment> {
        self.attachments.lock().extract_if(.., |(of, _)| *of == call).map(|(_, attachment)| attachment).collect()
    }

    fn persistent_path(&self) -> Option<PathBuf> {
        self.persistent_root.as_ref().map(|root| root.join(format!("{:016x}", self.nonce)))
    }

    fn path(&self) -> Option<PathBuf> {
        self.persistent_path().or_else(|| self.temporary.lock().as_ref().map(|folder| folder.path().to_owned()))
    }

    pub(crate) fn holds_files(&self) -> bool {
        let has_entries = |path: PathBuf| path.read_dir().is_ok_and(|mut entries| entries.next().is_some());
        self.is_used.load(Ordering::Relaxed) && self.path().is_some_and(has_entries)
    }

    /// For a task whose journal says that its calls have left files.
    pub(crate) fn expect_files(&self) {
        self.is_lost.store(!self.exists(), Ordering::Relaxed);
    }

    pub(crate) fn exists(&self) -> bool {
        self.path().is_some_and(|path| path.exists())
    }

    /// The folder, for a call.
    pub(super) fn open(&self) -> io::Result<PathBuf> {
        let path = self.create()?;
        self.is_used.store(true, Ordering::Relaxed);
        if self.is_lost.swap(false, Ordering::Relaxed) { Err(io::Error::other(FilesLost)) } else { Ok(path) }
    }

    pub(crate) fn create(&self) -> io::Result<PathBuf> {
        if let Some(path) = self.persistent_path() {
            std::fs::create_dir_all(&path)?;
            return std::path::absolute(path);
        }
        let mut temporary = self.temporary.lock();
        let folder = match temporary.take() {
            Some(folder) => folder,
            None => tempfile::Builder::new().prefix("regie-").tempdir()?,
        };
        Ok(temporary.insert(folder).path().to_owned())
    }

    /// Removes the folder, also one that an earlier run left. It is gone when this returns, so the
    /// process may exit at once. Most tasks never made theirs, and pay only for one look-up.
    pub(crate) fn remove(&self) {
        let temporary = self.temporary.lock().take();
        if let Some(folder) = temporary {
            let _ = block_this_task(|| folder.close());
        }
        if let Some(path) = self.persistent_path()
            && path.exists()
        {
            let _ = block_this_task(|| std::fs::remove_dir_all(path));
        }
    }
}

impl Drop for Scratch {
    /// A task that was stopped or parked still has its temporary folder.
    fn drop(&mut self) {
        if let Some(folder) = self.temporary.get_mut().take()
            && let Ok(runtime) = Handle::try_current()
        {
            // A runtime that shuts down first drops the closure, which removes the folder too.
            runtime.spawn_blocking(move || folder.close());
        }
    }
}

/// Runs `work` while the thread's other tasks move to another thread, if the runtime can have one.
fn block_this_task<T>(work: impl FnOnce() -> T) -> T {
    match Handle::try_current() {
        Ok(runtime) if runtime.runtime_flavor() == RuntimeFlavor::MultiThread => tokio::task::block_in_place(work),
        _ => work(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(flavor = "multi_thread", worker_threads = 1)]
    async fn a_folder_is_removed_even_if_an_earlier_run_made_it() {
        let root = tempfile::tempdir().unwrap();
        let scratch = || Scratch::new(Some(root.path().into()), 7);
        let left_behind = scratch().create().unwrap();
        std::fs::write(left_behind.join("note"), "").unwrap();
        scratch().remove();
        assert!(!left_behind.exists());

        let temporary = Scratch::new(None, 7);
        let path = temporary.create().unwrap();
        temporary.remove();
        assert!(!path.exists());
    }
}
