//! Takes the money in doubt off every book that the store keeps.

use std::collections::BTreeMap;
use std::sync::Arc;

use rusqlite::{Connection, Transaction, TransactionBehavior};

use super::append::{EncodedAppend, OpenTasks, TotalsChange};
use super::archive::shelf::SHELVED;
use super::error::FileError;
use super::{CLUSTER_NOTE, batches, queries};
use crate::agent::{Event, Record, Spending, TaskResult, TaskState};
use crate::clock::unix_millis;
use crate::store::Append;
use crate::usage::Usd;

/// All or nothing. Returns the amount.
pub(super) fn write_off(db: &Connection) -> Result<Usd, FileError> {
    let transaction = Transaction::new_unchecked(db, TransactionBehavior::Immediate)?;
    if queries::note::<String>(db, CLUSTER_NOTE)?.is_some() {
        return Err(FileError::ClusterUnfinished);
    }
    let before = queries::spent(db)?;
    let mut change = TotalsChange::default();
    for task in tasks_that_may_have_doubt(db)? {
        // Its reservation is not in doubt: the batch will say what it cost.
        if batches::waits_for_batch(db, &task)? {
            continue;
        }
        if let Some(append) = written_off(&task, queries::journal(db, &task)?) {
            let append = EncodedAppend::new(append)?;
            if append.write(db, &mut OpenTasks::new())? {
                change.add(append.change);
            }
        }
    }
    change.add(write_off_erased(db)?);
    change.write(db)?;
    queries::raise_revision(db)?;
    let amount = before - queries::spent(db)? + batches::write_off_lost(db)?;
    transaction.commit()?;
    Ok(amount)
}

/// Spares reading the journals of the many tasks whose bill is known.
fn tasks_that_may_have_doubt(db: &Connection) -> Result<Vec<String>, FileError> {
    const TASKS: &str = r#"
        SELECT id FROM tasks LEFT JOIN results ON results.task = key
        WHERE state = ? OR instr(id, ?) = 1 OR instr(line, '"cost_estimated":true')"#;
    Ok(db.prepare(TASKS)?.query_map((TaskState::Open, SHELVED), |row| row.get(0))?.collect::<Result<_, _>>()?)
}

/// What to add to a journal so that it has nothing in doubt, unless that is so already.
fn written_off(task: &str, mut journal: Vec<Record>) -> Option<Append> {
    let mut by_model = BTreeMap::<Arc<str>, Spending>::new();
    for Record { event, .. } in &journal {
        if let Event::Requested { model, .. }
        | Event::Replied { model, .. }
        | Event::RequestFailed { model, .. }
        | Event::WrittenOff { model, .. } = event
        {
            by_model.entry(Arc::clone(model)).or_default().add(event);
        }
    }
    by_model.retain(|_, spending| spending.is_estimated());
    if by_model.is_empty() {
        return None;
    }
    let position = journal.len();
    for (model, spending) in by_model {
        let event = Event::WrittenOff { model, requests: spending.unsettled_requests, released: spending.unsettled };
        journal.push(Record { at: unix_millis(), thread: None, event });
    }
    // A shelved task has no result line until its row is back.
    let result = TaskResult::from_records(task, &journal).filter(|_| !task.starts_with(SHELVED)).map(Box::new);
    Some(Append { task: task.into(), position, records: journal.split_off(position), result })
}

/// An erased task has no journal to add to, so the charge of its first entry is lowered.
fn write_off_erased(db: &Connection) -> Result<TotalsChange, FileError> {
    let amount: i64 = db.query_row("SELECT coalesce(sum(amount), 0) FROM erased_doubt", [], |row| row.get(0))?;
    db.execute_batch(
        "UPDATE journal SET charge = charge - amount FROM erased_doubt
         WHERE journal.task = erased_doubt.task AND position = 0;
         DELETE FROM erased_doubt",
    )?;
    Ok(TotalsChange { spent: -amount, unsettled: -amount })
}
