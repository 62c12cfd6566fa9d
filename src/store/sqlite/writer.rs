//! The thread that writes. Whatever queued up during one commit goes into the next, so the cost
//! of reaching the disk is shared by all live tasks.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};

use super::append::{EncodedAppend, OpenTasks};
use super::write_off::WriteOff;
use super::{Db, FileError, Lock, QUEUE, TotalsChange, journal};
use crate::store::{Result, StoreError};
use crate::usage::Usd;

/// Bounds the cache of open tasks, since any number of them can be parked.
const CACHED_TASKS: usize = 20_000;

/// After a commit of up to this many appends the writer is keeping up, so a pause would only add latency.
const SMALL_COMMIT: usize = 16;
const PAUSE_PER_APPEND: Duration = Duration::from_micros(100);
const LONGEST_PAUSE: Duration = Duration::from_millis(4);

pub(super) enum Command {
    Append(Box<EncodedAppend>, Reply),
    /// A change other than an append.
    Write(Box<dyn FnOnce(&Db) + Send>),
    /// Appends to journals behind their tasks' backs, so what the writer remembers of their ends is dropped first.
    WriteOff(WriteOff, oneshot::Sender<Result<Usd, FileError>>),
    /// The sender is dropped once the file is free.
    Close(oneshot::Sender<()>),
}

type Reply = oneshot::Sender<Result<()>>;

pub(super) struct Writer {
    db: Db,
    path: Arc<Path>,
    open_tasks: OpenTasks,
    scratch_dir: Arc<Path>,
    /// Declared last, so that it is freed after the connection has closed.
    _lock: Lock,
}

impl Writer {
    pub(super) fn new(db: Db, path: Arc<Path>, scratch_dir: Arc<Path>, lock: Lock) -> Self {
        Self { db, path, open_tasks: OpenTasks::new(), scratch_dir, _lock: lock }
    }

    pub(super) async fn run(mut self, mut inbox: mpsc::Receiver<Command>) {
        let mut commands = Vec::new();
        let mut appends = Vec::new();
        let mut closers = Vec::new();
        while closers.is_empty() && inbox.recv_many(&mut commands, QUEUE).await > 0 {
            for command in commands.drain(..) {
                match command {
                    Command::Append(append, reply) => appends.push((*append, reply)),
                    Command::Write(write) => write(&self.db),
                    Command::WriteOff(write_off, reply) => {
                        self.flush(&mut appends);
                        self.open_tasks.clear();
                        let _ = reply.send(write_off(&self.db));
                    }
                    Command::Close(closed) => closers.push(closed),
                }
            }
            let pause = pause_after(appends.len());
            self.flush(&mut appends);
            if !pause.is_zero() {
                crate::threads::sleep(pause).await;
            }
        }
        if !closers.is_empty() {
            // This fails, as it should, if an open task has files there.
            let _ = std::fs::remove_dir(&self.scratch_dir);
        }
        // In this order, so that the file is free when `close` returns.
        drop(self);
        drop(closers);
    }

    /// Commits the appends, and answers each.
    fn flush(&mut self, appends: &mut Vec<(EncodedAppend, Reply)>) {
        if appends.is_empty() {
            return;
        }
        let committed = self.commit(appends).map_err(|error| error.about(&self.path));
        // After a failed commit, the cache holds lengths that the file does not.
        if committed.is_err() || self.open_tasks.len() > CACHED_TASKS {
            self.open_tasks.clear();
        }
        for (position, (append, reply)) in appends.drain(..).enumerate() {
            let outcome = match &committed {
                Ok(keys) if let Some(key) = keys[position] => {
                    if append.has_result() {
                        // Without a dictionary the store is only larger.
                        let _ = journal::offer_as_dictionary(&self.db, key);
                    }
                    Ok(())
                }
                Ok(_) => Err(StoreError::Conflict(append.task.to_string())),
                Err(error) => Err(error.clone()),
            };
            let _ = reply.send(outcome);
        }
    }

    /// Returns the key of each append's task, or `None` if the append was refused.
    fn commit(&mut self, appends: &[(EncodedAppend, Reply)]) -> Result<Vec<Option<i64>>, FileError> {
        self.db.atomically(|| {
            let mut keys = Vec::with_capacity(appends.len());
            let mut change = TotalsChange::default();
            for (append, _) in appends {
                let key = append.write(&self.db, &mut self.open_tasks)?;
                if key.is_some() {
                    change.add(append.entry.change);
                }
                keys.push(key);
            }
            change.write(&self.db)?;
            Ok(keys)
        })
    }
}

/// A commit costs much the same however little it holds, so a busier store lets appends gather for longer.
fn pause_after(appends: usize) -> Duration {
    let beyond_small = appends.saturating_sub(SMALL_COMMIT) as u32;
    (PAUSE_PER_APPEND * beyond_small).min(LONGEST_PAUSE)
}
