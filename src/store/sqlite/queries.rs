//! The totals of a store, and small queries that a [`SqliteStore`](super::SqliteStore) shares with an
//! [`Archive`](super::Archive).

use super::{Db, FileError};
use crate::agent::{Charge, Event, Record};
use crate::usage::Usd;

/// The status of a task as its result shows it. A task that is being run again is open in the `state` column, and
/// keeps its earlier result meanwhile.
macro_rules! shown_state {
    () => {
        "iif(state != 'open', state, coalesce((SELECT outcome FROM results WHERE results.task = key), state))"
    };
}
pub(super) use shown_state;

/// What records add to the store's totals, in picodollars.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct TotalsChange {
    pub(super) spent: i64,
    pub(super) unsettled: i64,
}

impl TotalsChange {
    pub(super) fn of(records: &[Record]) -> Self {
        let net = |charge: fn(&Event) -> Charge| Charge::net(records.iter().map(|record| charge(&record.event)));
        Self { spent: net(Event::charge), unsettled: net(Event::reservations) }
    }

    pub(super) fn add(&mut self, other: Self) {
        self.spent = self.spent.saturating_add(other.spent);
        self.unsettled = self.unsettled.saturating_add(other.unsettled);
    }

    pub(super) fn write(self, db: &Db) -> Result<(), FileError> {
        const UPDATE: &str = "UPDATE totals SET spent = max(0, spent + ?), unsettled = max(0, unsettled + ?)";
        if self == Self::default() { Ok(()) } else { db.run(UPDATE, [self.spent, self.unsettled]) }
    }
}

pub(super) fn spent(db: &Db) -> Result<Usd, FileError> {
    db.value("SELECT spent FROM totals", [])
}

pub(super) fn unsettled(db: &Db) -> Result<Usd, FileError> {
    db.value("SELECT unsettled FROM totals", [])
}

pub(super) fn revision(db: &Db) -> Result<u64, FileError> {
    db.value("SELECT revision FROM totals", [])
}

/// To be called with any change to a task that may have ended.
pub(super) fn raise_revision(db: &Db) -> Result<(), FileError> {
    db.run("UPDATE totals SET revision = revision + 1", [])
}

pub(super) fn count_waiting_tasks(db: &Db) -> Result<usize, FileError> {
    db.value("SELECT count(DISTINCT task) FROM approvals WHERE decision IS NULL", [])
}
