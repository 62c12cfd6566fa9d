//! Takes money that will not be billed off every book that the store keeps.

use std::collections::BTreeMap;
use std::sync::Arc;

use rusqlite::{Connection, Transaction, TransactionBehavior};

use super::append::{EncodedAppend, OpenTasks, TotalsChange};
use super::archive::shelf::SHELVED;
use super::error::FileError;
use super::{CLUSTER_NOTE, batches, columns, lines, queries};
use crate::agent::{Event, Record, Spending, TaskState, current_attempt};
use crate::clock::unix_millis;
use crate::store::Append;
use crate::store::batch_log::CostOfOutcome;
use crate::usage::{Spend, Usd};

/// Writes some money off, all or nothing, and returns the amount.
pub(super) type WriteOff = Box<dyn FnOnce(&Connection) -> Result<Usd, FileError> + Send>;

/// Writes off all that is in doubt.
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
        let journal = queries::journal(db, &task)?;
        let events = doubt_written_off(&journal);
        change.add(append(db, &task, journal, events)?);
    }
    change.add(write_off_erased(db)?);
    change.write(db)?;
    queries::raise_revision(db)?;
    let amount = before - queries::spent(db)? + batches::write_off_lost(db)?;
    transaction.commit()?;
    Ok(amount)
}

/// Lowers the reservation of each batch member that has an outcome to what that costs.
pub(super) fn write_off_surpluses(db: &Connection, cost_of: &CostOfOutcome) -> Result<Usd, FileError> {
    const MEMBERS: &str = "
        SELECT batch_members.id, tasks.id FROM batch_members CROSS JOIN tasks ON key = task WHERE outcome IS NOT NULL";
    const MEMBER: &str = "SELECT reserved, outcome FROM batch_members WHERE id = ?";
    let members: Vec<(String, String)> =
        db.prepare(MEMBERS)?.query_map([], |row| row.try_into())?.collect::<Result<_, _>>()?;
    if members.is_empty() {
        return Ok(Usd::ZERO);
    }
    let transaction = Transaction::new_unchecked(db, TransactionBehavior::Immediate)?;
    let mut amount = Usd::ZERO;
    for (id, task) in members {
        let journal = queries::journal(db, &task)?;
        let model_in = |records: &[Record]| {
            records.iter().find_map(|record| match &record.event {
                Event::Batched { model, member, .. } if **member == id => Some(Arc::clone(model)),
                _ => None,
            })
        };
        let Some(model) = model_in(&journal) else { continue };
        let read = |row: &rusqlite::Row<'_>| Ok::<_, FileError>((Usd::from_picos(row.get(0)?), columns::json(row, 1)?));
        let (reserved, outcome) = db.query_row_and_then(MEMBER, [&id], read)?;
        if model_in(current_attempt(&journal)).is_none() {
            // Its task has started over, and will never ask for it.
            db.execute("DELETE FROM batch_members WHERE id = ?", [&id])?;
        }
        let Some(cost) = cost_of(&model, &outcome).filter(|&cost| cost < reserved) else { continue };
        let released = Spend { usd: reserved - cost, tokens: 0 };
        append(db, &task, journal, vec![Event::WrittenOff { model, requests: 0, released }])?.write(db)?;
        db.execute("UPDATE batch_members SET reserved = ? WHERE id = ?", (cost.picos(), &id))?;
        amount += released.usd;
    }
    if amount > Usd::ZERO {
        queries::raise_revision(db)?;
    }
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

/// What to add to a journal so that it has nothing in doubt.
fn doubt_written_off(journal: &[Record]) -> Vec<Event> {
    let mut by_model = BTreeMap::<Arc<str>, Spending>::new();
    for Record { event, .. } in journal {
        if let Event::Requested { model, .. }
        | Event::Replied { model, .. }
        | Event::RequestFailed { model, .. }
        | Event::WrittenOff { model, .. } = event
        {
            by_model.entry(Arc::clone(model)).or_default().add(event);
        }
    }
    by_model.retain(|_, spending| spending.is_estimated());
    let event = |(model, spending): (_, Spending)| Event::WrittenOff {
        model,
        requests: spending.unsettled_requests,
        released: spending.unsettled,
    };
    by_model.into_iter().map(event).collect()
}

/// Adds `events` to a task's whole `journal`, and renews its result.
fn append(
    db: &Connection,
    task: &str,
    mut journal: Vec<Record>,
    events: Vec<Event>,
) -> Result<TotalsChange, FileError> {
    if events.is_empty() {
        return Ok(TotalsChange::default());
    }
    let position = journal.len();
    journal.extend(events.into_iter().map(|event| Record { at: unix_millis(), thread: None, event }));
    // A shelved task has no result line until its row is back.
    let result = lines::from_journal(db, task, &journal)?.filter(|_| !task.starts_with(SHELVED)).map(Box::new);
    let append =
        EncodedAppend::new(Append { task: task.into(), position, records: journal.split_off(position), result })?;
    Ok(if append.write(db, &mut OpenTasks::new())? { append.change } else { TotalsChange::default() })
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
