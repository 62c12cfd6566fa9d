//! Takes money that will not be billed off every book that the store keeps.

use std::sync::Arc;

use rusqlite::Row;

use super::archive::shelf::SHELVED;
use super::db::{Db, tuple};
use super::{FileError, TotalsChange, batches, columns, journal, manifest, queries, results};
use crate::agent::{Event, Record, Status, TaskState};
use crate::store::batch_log::CostOfOutcome;
use crate::usage::{Spend, Usd};

/// Writes some money off, all or nothing, and returns the amount.
pub(super) type WriteOff = Box<dyn FnOnce(&Db) -> Result<Usd, FileError> + Send>;

/// Writes off all that is in doubt.
pub(super) fn write_off(db: &Db) -> Result<Usd, FileError> {
    // The journals of the many tasks whose bill is known are not read. A batch will settle what it holds.
    const TASKS: &str = "
        SELECT key, id FROM tasks LEFT JOIN results ON results.task = key
        WHERE (state = ? OR scored IS NULL OR instr(id, ?) = 1 OR is_estimated) AND key NOT IN (
            SELECT task FROM batch_members JOIN tasks ON key = task WHERE outcome IS NULL OR state = ?1 OR scored IS NULL)";
    db.atomically(|| {
        if manifest::read(db)?.unfinished_cluster_run.is_some() {
            return Err(FileError::ClusterUnfinished);
        }
        let before = queries::spent(db)? + batches::write_off_lost(db)?;
        for (key, id) in db.all::<(i64, String), Vec<_>>(TASKS, (Status::Open, SHELVED), tuple)? {
            let state = journal::state(db, &id)?;
            add(db, (key, &id), state.write_offs(), state)?;
            // A judge's reply that nobody took is kept, in case its question comes back.
            db.run("UPDATE batch_members SET reserved = 0 WHERE task = ?", [key])?;
        }
        write_off_erased(db)?;
        Ok(before - queries::spent(db)?)
    })
}

/// Lowers the reservation of each batch member that has an outcome to what that costs.
pub(super) fn write_off_surpluses(db: &Db, cost_of: &CostOfOutcome) -> Result<Usd, FileError> {
    const MEMBERS: &str = "
        SELECT batch_members.id, key, tasks.id FROM batch_members CROSS JOIN tasks ON key = task WHERE outcome IS NOT NULL";
    const MEMBER: &str = "SELECT reserved, outcome FROM batch_members WHERE id = ?";
    let members: Vec<(String, i64, String)> = db.all(MEMBERS, [], tuple)?;
    if members.is_empty() {
        return Ok(Usd::ZERO);
    }
    let transaction = db.begin_writing()?;
    let mut amount = Usd::ZERO;
    for (id, key, task) in members {
        let state = journal::state(db, &task)?;
        let model_in = |records: &[Record]| {
            records.iter().find_map(|record| match &record.event {
                Event::Batched { model, member, .. } if **member == id => Some(Arc::clone(model)),
                _ => None,
            })
        };
        let Some(model) = model_in(state.records()) else { continue };
        let read = |row: &Row<'_>| Ok::<_, FileError>((Usd::from_picos(row.get(0)?), columns::json(row, 1)?));
        let (reserved, outcome) = db.query_row_and_then(MEMBER, [&id], read)?;
        if model_in(state.attempt()).is_none() {
            // Its task has started over, and will never ask for it.
            db.execute("DELETE FROM batch_members WHERE id = ?", [&id])?;
        }
        let Some(cost) = cost_of(&model, &outcome).filter(|&cost| cost < reserved) else { continue };
        let released = Spend { usd: reserved - cost, tokens: 0 };
        add(db, (key, &task), vec![Event::WrittenOff { model, requests: 0, released }], state)?;
        db.execute("UPDATE batch_members SET reserved = ? WHERE id = ?", (cost.picos(), &id))?;
        amount += released.usd;
    }
    transaction.commit()?;
    Ok(amount)
}

/// Adds `events` to the journal of a task with this `state`, and renews its result.
fn add(db: &Db, (key, id): (i64, &str), events: Vec<Event>, mut state: TaskState) -> Result<(), FileError> {
    if events.is_empty() {
        return Ok(());
    }
    journal::add(db, key, events)?.into_iter().for_each(|record| state.apply(record));
    // A shelved task has no result until its row is back, and one that was being judged has none yet.
    if db.exists("SELECT 1 FROM results WHERE task = ?", [key])? {
        results::renew(db, key, id, &state)?;
    }
    queries::raise_revision(db)
}

/// An erased task has no journal to add to, so the charge of its first entry is lowered.
fn write_off_erased(db: &Db) -> Result<(), FileError> {
    let amount: i64 = db.value("SELECT coalesce(sum(amount), 0) FROM erased_doubt", [])?;
    db.execute_batch(
        "UPDATE journal SET charge = charge - amount FROM erased_doubt
         WHERE journal.task = erased_doubt.task AND position = 0;
         DELETE FROM erased_doubt",
    )?;
    TotalsChange { spent: -amount, unsettled: -amount }.write(db)
}
