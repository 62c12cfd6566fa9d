//! The tables of the providers' batches and their members.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;

use super::db::{Db, tuple};
use super::write_off::settle_unclaimed;
use super::{Archive, FileError, SqliteStore, columns};
use crate::model::batch::{Intent, Outcome};
use crate::store::batch_log::{BatchLog, CostOfOutcome, StoredBatch, StoredMember};
use crate::store::{OpenBatch, Result};
use crate::usage::Usd;

/// A task that is over will not ask for its members.
pub(super) const TASK_WAITS: &str = "(state = 'open' OR scored IS NULL)";

/// The members that their tasks wait for: those of lost batches or of the others, by the one parameter.
fn awaited() -> String {
    format!(
        "FROM batch_members JOIN tasks ON key = task WHERE {TASK_WAITS}
         AND coalesce(outcome IS NULL AND batch IN (SELECT label FROM batches WHERE is_lost), FALSE) = ?"
    )
}

#[async_trait]
impl BatchLog for SqliteStore {
    async fn open_batches(&self) -> Result<Vec<StoredBatch>> {
        self.read(|reader| open_batches(&reader.db)).await
    }

    async fn reserved(&self) -> Result<Usd> {
        self.read(|reader| Ok(reserved(&reader.db, false)? + reserved(&reader.db, true)?)).await
    }

    async fn add_batch(&self, batch: &StoredBatch, members: Vec<String>) -> Result<()> {
        let StoredBatch { model, intent, .. } = batch.clone();
        self.write(move |db| {
            let row = (&intent.label, model, intent.requests, intent.sent_at, intent.file);
            db.execute("INSERT INTO batches VALUES (?, ?, ?, ?, ?, NULL, FALSE)", row)?;
            members
                .iter()
                .try_for_each(|id| db.run("UPDATE batch_members SET batch = ? WHERE id = ?", (&intent.label, id)))
        })
        .await
    }

    async fn set_id(&self, label: &str, id: &str) -> Result<()> {
        let row = (id.to_owned(), label.to_owned());
        self.write(move |db| db.run("UPDATE batches SET provider_id = ? WHERE label = ?", row)).await
    }

    async fn set_lost(&self, label: &str, is_lost: bool) -> Result<()> {
        let row = (is_lost, label.to_owned());
        self.write(move |db| db.run("UPDATE batches SET is_lost = ? WHERE label = ?", row)).await
    }

    async fn set_outcomes(&self, label: &str, outcomes: Vec<(String, Outcome)>) -> Result<()> {
        let label = label.to_owned();
        self.write(move |db| {
            // A reply has been paid for, so no later line about its member replaces it.
            const UPDATE: &str = r#"UPDATE batch_members SET outcome = ?
                WHERE id = ? AND batch = ? AND (outcome IS NULL OR outcome NOT LIKE '{"reply":%')"#;
            outcomes.iter().try_for_each(|(id, outcome)| db.run(UPDATE, (serde_json::to_string(outcome)?, id, &label)))
        })
        .await
    }

    async fn close_batch(&self, label: &str, rest: Outcome) -> Result<()> {
        let label = label.to_owned();
        self.write(move |db| close_batch(db, &label, &rest)).await
    }

    async fn members(&self, label: &str) -> Result<HashMap<String, bool>> {
        const MEMBERS: &str = "SELECT id, outcome IS NOT NULL FROM batch_members WHERE batch = ?";
        let label = label.to_owned();
        self.read(move |reader| reader.db.all(MEMBERS, [label], tuple::<(String, bool)>)).await
    }

    async fn surpluses(&self, label: &str, model: &Arc<str>, cost_of: &CostOfOutcome) -> Result<Vec<(String, Usd)>> {
        const MEMBERS: &str = "SELECT id, reserved, outcome FROM batch_members WHERE batch = ? AND outcome IS NOT NULL";
        let (label, model, cost_of) = (label.to_owned(), Arc::clone(model), Arc::clone(cost_of));
        let surplus = move |row: &rusqlite::Row<'_>| {
            let cost = cost_of(&model, &columns::json(row, 2)?).unwrap_or(Usd::MAX);
            Ok((row.get(0)?, row.get::<_, Usd>(1)? - cost))
        };
        self.read(move |reader| reader.db.all(MEMBERS, [label], surplus)).await
    }

    async fn lower_unclaimed(&self, cost_of: &CostOfOutcome) -> Result<()> {
        let cost_of = Arc::clone(cost_of);
        self.write_off_by(Box::new(move |db| settle_unclaimed(db, &cost_of))).await.map(drop)
    }

    async fn member(&self, id: &str) -> Result<StoredMember> {
        const MEMBER: &str = "SELECT batch, outcome, reserved FROM batch_members WHERE id = ?";
        let id = id.to_owned();
        let member = |row: &rusqlite::Row<'_>| {
            let (batch, outcome, reserved): (_, Option<String>, _) = row.try_into()?;
            Ok(StoredMember { batch, outcome: outcome.as_deref().map(serde_json::from_str).transpose()?, reserved })
        };
        Ok(self.read(move |reader| reader.db.first(MEMBER, [id], member)).await?.unwrap_or_default())
    }
}

impl Archive {
    /// The open batches, and the worst case of the requests that wait for a batch's result.
    pub(crate) fn batches(&self) -> Result<(Vec<OpenBatch>, Usd)> {
        self.query(|db| Ok((open_batches(db)?.iter().map(StoredBatch::summary).collect(), reserved(db, false)?)))
    }

    pub(crate) fn waits_for_batch(&self, task: &str) -> Result<bool> {
        const MEMBERS: &str = "SELECT 1 FROM batch_members WHERE task = (SELECT key FROM tasks WHERE id = ?)";
        self.query(|db| db.exists(MEMBERS, [task]))
    }
}

/// The members of one task that a batch is going to settle, with what is reserved for each.
pub(super) fn awaited_members(db: &Db, task: &str) -> Result<HashMap<String, Usd>, FileError> {
    db.all(
        &format!("SELECT batch_members.id, reserved {} AND tasks.id = ?", awaited()),
        (false, task),
        tuple::<(String, Usd)>,
    )
}

fn open_batches(db: &Db) -> Result<Vec<StoredBatch>, FileError> {
    db.all("SELECT label, requests, sent_at, file, model, provider_id FROM batches ORDER BY rowid", [], |row| {
        let intent = Intent { label: row.get(0)?, requests: row.get(1)?, sent_at: row.get(2)?, file: row.get(3)? };
        Ok(StoredBatch { intent, model: columns::text(row, 4)?.into(), id: row.get(5)? })
    })
}

fn reserved(db: &Db, is_lost: bool) -> Result<Usd, FileError> {
    db.value(&format!("SELECT coalesce(sum(reserved), 0) {}", awaited()), [is_lost])
}

fn close_batch(db: &Db, label: &str, rest: &Outcome) -> Result<(), FileError> {
    const REST: &str = "UPDATE batch_members SET outcome = ? WHERE batch = ? AND outcome IS NULL";
    db.execute(REST, (serde_json::to_string(rest)?, label))?;
    db.run("DELETE FROM batches WHERE label = ?", [label])
}

/// Takes the lost batches as never served. Returns the money that their tasks will give back as they continue.
pub(super) fn write_off_lost(db: &Db) -> Result<Usd, FileError> {
    let amount = reserved(db, true)?;
    while let Some(label) = db.optional::<String>("SELECT label FROM batches WHERE is_lost", [])? {
        close_batch(db, &label, &Outcome::Unserved)?;
    }
    Ok(amount)
}
