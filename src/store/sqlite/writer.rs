//! The thread that writes. Whatever queued up during one commit goes into the next, so the cost
//! of reaching the disk is shared by all live tasks.

use std::collections::HashMap;
use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rusqlite::{Connection, OptionalExtension, TransactionBehavior};
use tokio::sync::{mpsc, oneshot};

use super::QUEUE;
use super::format::{Fault, checksum, fingerprint};
use crate::agent::{Event, Record};
use crate::store::{Append, StoreError};

/// Bounds the cache of open tasks, of which there can be any number parked.
const CACHED_TASKS: usize = 100_000;

/// A commit costs much the same however little it holds, so the busier the store is, the longer
/// it lets writes gather. While commits are small it keeps up anyway, and a pause only adds latency.
const SMALL_COMMIT: usize = 16;
const GATHERING_PER_WRITE: Duration = Duration::from_micros(100);
const LONGEST_GATHERING: Duration = Duration::from_millis(4);

pub(super) enum Order {
    Write(Write, Reply),
    Query(Box<dyn FnOnce(&Connection) + Send>),
    Close(oneshot::Sender<()>),
}

type Reply = oneshot::Sender<Result<(), StoreError>>;

/// An append, encoded.
pub(super) struct Write {
    task: Arc<str>,
    position: usize,
    count: usize,
    charge: i64,
    json: String,
    /// The few records that the other tables index.
    indexed: Vec<Record>,
    /// The task's new state and its line.
    result: Option<(String, String)>,
}

impl Write {
    pub(super) fn encode(append: Append) -> serde_json::Result<Self> {
        let (charge, json, count) =
            (append.net_charge(), serde_json::to_string(&append.records)?, append.records.len());
        let result = append.result.map(|result| {
            let state = result.error.as_ref().map_or_else(|| "completed".to_owned(), |error| error.kind.to_string());
            serde_json::to_string(&result).map(|line| (state, line))
        });
        let mut indexed = append.records;
        indexed.retain(|record| {
            record.task_start().is_some() || matches!(record.event, Event::Asked { .. } | Event::Decided { .. })
        });
        Ok(Self {
            task: append.task,
            position: append.position,
            count,
            charge,
            json,
            indexed,
            result: result.transpose()?,
        })
    }
}

/// Each open task's key and the length of its journal.
type OpenTasks = HashMap<Arc<str>, (i64, usize)>;

pub(super) struct Writer {
    connection: Connection,
    path: Arc<Path>,
    open_tasks: OpenTasks,
    /// Declared last, so that it is freed after the connection has closed.
    _lock: File,
}

impl Writer {
    pub(super) fn new(connection: Connection, path: Arc<Path>, lock: File) -> Self {
        Self { connection, path, open_tasks: HashMap::new(), _lock: lock }
    }

    pub(super) fn run(mut self, mut inbox: mpsc::Receiver<Order>) {
        let (mut orders, mut writes, mut closers) = (Vec::new(), Vec::new(), Vec::new());
        while closers.is_empty() && inbox.blocking_recv_many(&mut orders, QUEUE) > 0 {
            for order in orders.drain(..) {
                match order {
                    Order::Write(write, reply) => writes.push((write, reply)),
                    Order::Query(query) => query(&self.connection),
                    Order::Close(closed) => closers.push(closed),
                }
            }
            let pause = (GATHERING_PER_WRITE * writes.len().saturating_sub(SMALL_COMMIT) as u32).min(LONGEST_GATHERING);
            self.flush(&mut writes);
            std::thread::sleep(pause);
        }
        drop(self);
        drop(closers);
    }

    fn flush(&mut self, writes: &mut Vec<(Write, Reply)>) {
        if writes.is_empty() {
            return;
        }
        let committed = self.commit(writes.iter().map(|(write, _)| write)).map_err(|fault| fault.about(&self.path));
        if committed.is_err() || self.open_tasks.len() > CACHED_TASKS {
            self.open_tasks.clear();
        }
        for (position, (write, reply)) in writes.drain(..).enumerate() {
            let _ = reply.send(match &committed {
                Ok(accepted) if accepted[position] => Ok(()),
                Ok(_) => Err(StoreError::Conflict(write.task.to_string())),
                Err(error) => Err(error.clone()),
            });
        }
    }

    /// Says of each write whether it was at the end of its journal.
    fn commit<'a>(&mut self, writes: impl Iterator<Item = &'a Write>) -> Result<Vec<bool>, Fault> {
        let transaction = self.connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let (mut accepted, mut charge) = (Vec::new(), 0_i64);
        for write in writes {
            let is_accepted = append(&transaction, &mut self.open_tasks, write)?;
            charge = charge.saturating_add(if is_accepted { write.charge } else { 0 });
            accepted.push(is_accepted);
        }
        if charge != 0 {
            transaction.prepare_cached("UPDATE totals SET spent = max(0, spent + ?)")?.execute([charge])?;
        }
        transaction.commit()?;
        Ok(accepted)
    }
}

fn append(db: &Connection, open_tasks: &mut OpenTasks, write: &Write) -> Result<bool, Fault> {
    let known = match open_tasks.get(&write.task) {
        Some(&known) => Some(known),
        None => db
            .prepare_cached("SELECT key, (SELECT coalesce(max(position + count), 0) FROM journal WHERE task = key) FROM tasks WHERE id = ?")?
            .query_row([&write.task], |row| row.try_into())
            .optional()?,
    };
    if known.map_or(0, |(_, length)| length) != write.position {
        return Ok(false);
    }
    let mut key = known.map(|(key, _)| key);
    for record in &write.indexed {
        key = index(db, &write.task, key, record)?;
    }
    let key = key.ok_or_else(|| Fault::Damaged(format!("the journal of task `{}` has no start", write.task)))?;
    let row = (key, write.position, write.count, write.charge, checksum(&write.json), &write.json);
    db.prepare_cached("INSERT INTO journal VALUES (?, ?, ?, ?, ?, ?)")?.execute(row)?;

    let Some((state, line)) = &write.result else {
        open_tasks.insert(Arc::clone(&write.task), (key, write.position + write.count));
        return Ok(true);
    };
    open_tasks.remove(&write.task);
    db.prepare_cached("UPDATE tasks SET state = ? WHERE key = ?")?.execute((state, key))?;
    db.prepare_cached("REPLACE INTO results VALUES (?, ?, ?)")?.execute((key, checksum(line), line))?;
    db.prepare_cached("DELETE FROM approvals WHERE task = ?")?.execute([key])?;
    Ok(true)
}

/// Returns the task's key, which its first start gives it.
fn index(db: &Connection, task: &str, key: Option<i64>, record: &Record) -> Result<Option<i64>, Fault> {
    match &record.event {
        Event::Started(start) => {
            let row = (key, task, &start.agent, &start.session, &start.owner, fingerprint(&start.input), record.at);
            db.prepare_cached("REPLACE INTO tasks VALUES (?, ?, ?, ?, ?, ?, ?, 'open')")?.execute(row)?;
            let Some(key) = key else { return Ok(Some(db.last_insert_rowid())) };
            db.prepare_cached("DELETE FROM results WHERE task = ?")?.execute([key])?;
            db.prepare_cached("DELETE FROM approvals WHERE task = ?")?.execute([key])?
        }
        Event::Asked { approval, .. } => db
            .prepare_cached("REPLACE INTO approvals VALUES (?, ?, ?, NULL)")?
            .execute((&approval.id, key, serde_json::to_string(approval)?))?,
        Event::Decided { id, .. } => db.prepare_cached("DELETE FROM approvals WHERE id = ?")?.execute([id])?,
        _ => 0,
    };
    Ok(key)
}
