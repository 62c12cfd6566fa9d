//! Carries a [`Control`] from any process to the run that holds the store, and its answer back.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use super::db::{Db, tuple};
use super::{Archive, FileError, SqliteStore, lock, manifest};
use crate::clock::unix_millis;
use crate::limit::{Control, ControlError};
use crate::store::Result;

const HOLDER_POLL: Duration = Duration::from_millis(200);
const SENDER_POLL: Duration = Duration::from_millis(25);
/// A control that is older is not applied, so one whose sender was killed has no late effect.
const LIFETIME: Duration = Duration::from_secs(8);
/// Longer, so that a control which is taken up at the last moment is still answered.
const LONGEST_WAIT: Duration = Duration::from_secs(10);

impl Archive {
    /// Changes the run that holds the store, and returns once it has. It waits up to ten seconds. A lowered
    /// budget also holds for later runs, until it is set again or the job is given a new one.
    ///
    /// # Errors
    ///
    /// If no run is live, or the run refuses or does not answer. Nothing is then left for a later run.
    pub fn control(&self, control: Control) -> Result<()> {
        self.query(|db| {
            if !lock::is_held(&self.path)? {
                return Err(FileError::NotLive);
            }
            let row = (serde_json::to_string(&control)?, unix_millis() + LIFETIME.as_millis() as u64);
            db.execute("INSERT INTO controls (control, expires_at) VALUES (?, ?)", row)?;
            let id = db.last_insert_rowid();
            let outcome = self.wait_for_answer(db, id);
            // If this fails, the row expires.
            let _ = db.execute("DELETE FROM controls WHERE id = ?", [id]);
            outcome
        })
    }

    fn wait_for_answer(&self, db: &Db, id: i64) -> Result<(), FileError> {
        let deadline = Instant::now() + LONGEST_WAIT;
        while Instant::now() < deadline {
            std::thread::sleep(SENDER_POLL);
            // Asked first, so that the answer of a run which then ended is not missed.
            let is_live = lock::is_held(&self.path)?;
            match db.first("SELECT answered, refusal FROM controls WHERE id = ?", [id], tuple)? {
                Some((true, None)) => return Ok(()),
                Some((true, Some(refusal))) => return Err(FileError::Refused(refusal)),
                Some((false, _)) if is_live => {}
                // The run has ended, and the next may have cleared the table.
                _ => return Err(FileError::NotLive),
            }
        }
        Err(FileError::NoAnswer)
    }
}

impl SqliteStore {
    /// Applies and answers the controls of other processes, for as long as it is polled.
    pub(crate) async fn serve_controls(&self, apply: impl Fn(Control) -> Result<(), ControlError>) -> Infallible {
        loop {
            // Errors are ignored: the sender gives up, and a store that has failed stops the tasks.
            for (id, control) in self.read(|reader| pending(&reader.db)).await.unwrap_or_default() {
                let refusal = match control {
                    Some(control) => apply(control).err().map(|error| error.to_string()),
                    None => Some("its version of Regie does not know this change".to_owned()),
                };
                let record = move |db: &Db| {
                    if let (Some(Control::Budget(cap)), None) = (control, &refusal) {
                        manifest::update(db, |manifest| manifest.budget.set(cap))?;
                    }
                    db.run("UPDATE controls SET answered = TRUE, refusal = ? WHERE id = ?", (refusal, id))
                };
                let _ = self.write(record).await;
            }
            tokio::time::sleep(HOLDER_POLL).await;
        }
    }
}

/// Each control with its id. It is `None` if this version cannot read it.
fn pending(db: &Db) -> Result<Vec<(i64, Option<Control>)>, FileError> {
    const PENDING: &str = "SELECT id, control FROM controls WHERE NOT answered AND expires_at > ? ORDER BY id";
    db.all(PENDING, [unix_millis()], |row| Ok((row.get(0)?, super::columns::json(row, 1).ok())))
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use parking_lot::Mutex;
    use rusqlite::Connection;

    use super::*;
    use crate::usage::Usd;

    async fn send(path: &Path, control: Control) -> Result<()> {
        let archive = Archive::open(path).unwrap();
        tokio::task::spawn_blocking(move || archive.control(control)).await.unwrap()
    }

    fn count_rows(path: &Path) -> u64 {
        Connection::open(path).unwrap().query_row("SELECT count(*) FROM controls", [], |row| row.get(0)).unwrap()
    }

    #[tokio::test]
    async fn the_holder_applies_or_refuses_each_control_once() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("store.db");
        let store = SqliteStore::open(&path).unwrap();
        let seen = Mutex::new(Vec::new());
        let apply = |control| {
            seen.lock().push(control);
            if control == Control::Pause { Ok(()) } else { Err(ControlError::Unpriced("local/qwen".to_owned())) }
        };
        let budget = Control::Budget(Usd::new(2.5));
        let sending = async {
            send(&path, Control::Pause).await.unwrap();
            assert!(send(&path, budget).await.unwrap_err().to_string().contains("price of local/qwen"));
        };
        tokio::select! {
            never = store.serve_controls(apply) => match never {},
            () = sending => {}
        }
        assert_eq!(*seen.lock(), [Control::Pause, budget]);
        assert_eq!(count_rows(&path), 0);
    }

    #[tokio::test]
    async fn a_control_fails_when_its_run_ends_first() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("store.db");
        let store = SqliteStore::open(&path).unwrap();
        let close_once_queued = async {
            while count_rows(&path) == 0 {
                tokio::time::sleep(SENDER_POLL).await;
            }
            store.close().await;
        };
        let (sent, ()) = tokio::join!(send(&path, Control::Pause), close_once_queued);
        assert!(sent.unwrap_err().to_string().contains("store.db has no live run"));
        assert_eq!(count_rows(&path), 0);
    }
}
