//! The lock that lets one run at a time hold a store, and tells others whether a run is live.
//!
//! It is on a file of its own: closing any other descriptor of the database would drop SQLite's
//! locks on it. The system frees it however the process ends. A run takes it exclusively. Others
//! only ever share it, so a starting run can tell them from a run, and waits for them.

use std::fs::{File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::{FileError, with_suffix};

/// How long a run waits for those who share the lock. The slowest is a migration of a large store.
const LONGEST_WAIT: Duration = Duration::from_secs(300);
const RETRY_AFTER: Duration = Duration::from_millis(2);
/// As many as Linux follows.
const MAX_LINKS: usize = 40;

/// Frees the lock when it is dropped.
pub(super) struct Lock(Option<File>);

impl Lock {
    /// Takes the store for a run.
    pub(super) fn exclusive(store: &Path) -> Result<Self, FileError> {
        // Windows enforces locks, so a file that another run may hold is not truncated.
        let file = File::options().write(true).create(true).truncate(false).open(lock_file(store))?;
        let deadline = Instant::now() + LONGEST_WAIT;
        while !succeeded(file.try_lock())? {
            if !succeeded(file.try_lock_shared())? || Instant::now() > deadline {
                return Err(FileError::Held);
            }
            file.unlock()?;
            std::thread::sleep(RETRY_AFTER);
        }
        Ok(Self(Some(file)))
    }

    /// Keeps runs waiting, or gives `None` if one holds the store. It creates no file.
    pub(super) fn shared(store: &Path) -> io::Result<Option<Self>> {
        let file = match File::open(lock_file(store)) {
            Ok(file) => file,
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Some(Self(None))),
            Err(error) => return Err(error),
        };
        if succeeded(file.try_lock_shared())? { Ok(Some(Self(Some(file)))) } else { Ok(None) }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough, since a child that is being started has a copy of the descriptor.
        if let Some(file) = &self.0 {
            let _ = file.unlock();
        }
    }
}

/// Whether a run holds the store now.
pub(super) fn is_held(store: &Path) -> io::Result<bool> {
    Ok(Lock::shared(store)?.is_none())
}

/// The file that `path` leads to, whether or not it exists yet.
pub(crate) fn follow_links(path: &Path) -> PathBuf {
    let mut path = path.to_owned();
    for _ in 0..MAX_LINKS {
        let Ok(target) = path.read_link() else { break };
        path = path.parent().unwrap_or(Path::new("")).join(target);
    }
    path
}

/// Each hard link would have its own lock and its own log, and SQLite would damage the file.
#[cfg(unix)]
pub(super) fn check_has_one_name(store: &Path) -> Result<(), FileError> {
    if store.metadata().is_ok_and(|file| file.is_file() && std::os::unix::fs::MetadataExt::nlink(&file) > 1) {
        return Err(FileError::HardLinked);
    }
    Ok(())
}

fn lock_file(store: &Path) -> PathBuf {
    with_suffix(&follow_links(store), "-lock")
}

fn succeeded(attempt: Result<(), TryLockError>) -> io::Result<bool> {
    match attempt {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_waits_for_a_probe_and_is_refused_by_a_run() {
        let folder = tempfile::tempdir().unwrap();
        let store = folder.path().join("store.db");
        assert!(!is_held(&store).unwrap());
        assert_eq!(folder.path().read_dir().unwrap().count(), 0);
        drop(Lock::exclusive(&store).unwrap());

        let probe = Lock::shared(&store).unwrap().unwrap();
        let run = std::thread::scope(|scope| {
            let starting = scope.spawn(|| Lock::exclusive(&store));
            std::thread::sleep(Duration::from_millis(50));
            assert!(!starting.is_finished());
            drop(probe);
            starting.join().unwrap().unwrap()
        });
        assert!(is_held(&store).unwrap());
        assert!(matches!(Lock::exclusive(&store), Err(FileError::Held)));
        drop(run);
        assert!(!is_held(&store).unwrap());
    }
}
