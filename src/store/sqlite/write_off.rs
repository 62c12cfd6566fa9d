//! Corrects every book that the store keeps: takes off money that will not be billed, and bills unclaimed replies.

use std::sync::Arc;

use rusqlite::Row;

use super::archive::shelf::SHELVED;
use super::db::{Db, tuple};
use super::{FileError, TotalsChange, batches, columns, journal, manifest, queries, results};
use crate::agent::{Event, Record, Status, TaskState};
use crate::model::batch::Outcome;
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
            // An outcome that nobody took is kept: its task may come back for it, and a run bills a reply that it can price.
            db.run("UPDATE batch_members SET reserved = 0 WHERE task = ?", [key])?;
        }
        write_off_erased(db)?;
        Ok(before - queries::spent(db)?)
    })
}

/// Brings each batch member that has an outcome down to what that costs. A reply that its task no longer waits for is
/// billed, so that no write-off takes it. Returns by how much the reservations exceeded the costs.
pub(super) fn settle_unclaimed(db: &Db, cost_of: &CostOfOutcome) -> Result<Usd, FileError> {
    const MEMBER: &str = "SELECT reserved, outcome FROM batch_members WHERE id = ?";
    // No batch is being gathered between runs, so a member that is in none was never sent.
    const UNSENT: &str = "WHERE batch IS NULL AND outcome IS NULL";
    if db.exists(&format!("SELECT 1 FROM batch_members {UNSENT}"), [])? {
        db.run(
            &format!("UPDATE batch_members SET outcome = ? {UNSENT}"),
            [serde_json::to_string(&Outcome::Unserved)?],
        )?;
    }
    let members = format!(
        "SELECT batch_members.id, key, tasks.id, {} FROM batch_members CROSS JOIN tasks ON key = task
         WHERE outcome IS NOT NULL",
        batches::TASK_WAITS
    );
    let members: Vec<(String, i64, String, bool)> = db.all(&members, [], tuple)?;
    if members.is_empty() {
        return Ok(Usd::ZERO);
    }
    let transaction = db.begin_writing()?;
    let mut amount = Usd::ZERO;
    for (id, key, task, task_waits) in members {
        let state = journal::state(db, &task)?;
        let request_in = |records: &[Record]| {
            records.iter().find_map(|record| match &record.event {
                Event::Batched { model, member, reserved, .. } if **member == id => {
                    Some((Arc::clone(model), reserved.usd))
                }
                _ => None,
            })
        };
        let Some((model, worst_case)) = request_in(state.records()) else { continue };
        let read = |row: &Row<'_>| Ok::<_, FileError>((Usd::from_picos(row.get(0)?), columns::json(row, 1)?));
        let (reserved, outcome) = db.query_row_and_then(MEMBER, [&id], read)?;
        let has_started_over = request_in(state.attempt()).is_none();
        if has_started_over {
            // Its task will never ask for it.
            db.execute("DELETE FROM batch_members WHERE id = ?", [&id])?;
        }
        // The model may have left the job since an earlier run lowered the reservation to the cost.
        let lowered = (Usd::ZERO < reserved && reserved < worst_case).then_some(reserved);
        let Some(cost) = cost_of(&model, &outcome).or(lowered).filter(|_| state.unclaimed_cost(&id).is_none()) else {
            continue;
        };
        let (event, left) = if matches!(outcome, Outcome::Reply(_)) && (has_started_over || !task_waits) {
            (state.bill_unclaimed(&id, reserved, cost), Usd::ZERO)
        } else if cost < reserved {
            (Some(Event::WrittenOff { model, requests: 0, released: Spend { usd: reserved - cost, tokens: 0 } }), cost)
        } else {
            continue;
        };
        add(db, (key, &task), event.into_iter().collect(), state)?;
        db.execute("UPDATE batch_members SET reserved = ? WHERE id = ?", (left.picos(), &id))?;
        amount += reserved - cost;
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
