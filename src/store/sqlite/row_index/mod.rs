//! The rows of a task file, in a temporary database, so that memory does not grow with the file.

mod duplicates;

use rusqlite::types::{FromSql, FromSqlError, FromSqlResult, ValueRef};
use rusqlite::{Connection, OptionalExtension, Result};

pub(crate) use self::duplicates::{Leader, Standing};
use crate::agent::Past;

/// Nothing here outlives the process, so it is all one transaction that is never committed.
const SCHEMA: &str = "
    PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -4000;
    CREATE TABLE rows (position INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, line INTEGER NOT NULL, size INTEGER);
    CREATE TABLE candidates (number INTEGER PRIMARY KEY, rank INTEGER, id TEXT, line INTEGER, fields TEXT);
    CREATE TABLE queue (turn INTEGER PRIMARY KEY, id TEXT, past INTEGER, fields TEXT, asks_again INTEGER, twins INTEGER);
    CREATE TABLE results (id TEXT PRIMARY KEY, line TEXT NOT NULL);
    BEGIN";
/// A task's turn is its position, plus this much for each stage that goes before its own.
const STAGE: u64 = 1 << 48;
const PAGE_ROWS: usize = 256;
const PAGE_BYTES: usize = 1 << 20;

impl FromSql for Past {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        match value.as_i64()? {
            0 => Ok(Self::None),
            1 => Ok(Self::Continue),
            2 => Ok(Self::Restart),
            other => Err(FromSqlError::OutOfRange(other)),
        }
    }
}

pub(crate) struct QueuedRow {
    pub(crate) id: String,
    pub(crate) past: Past,
    /// As JSON.
    pub(crate) fields: String,
    /// Whether it is to reuse no earlier reply.
    pub(crate) asks_again: bool,
    /// What it has in common with the tasks that would send the same, if only one of them is to run.
    pub(crate) twins: Option<i64>,
    /// Whether it waits for a batch whose replies other tasks may share.
    pub(crate) rejoins_batch: bool,
}

impl QueuedRow {
    /// From the columns of the queue.
    fn read(row: &rusqlite::Row<'_>) -> Result<Self> {
        let (turn, id, past, fields, asks_again, twins): (u64, _, _, _, _, _) = row.try_into()?;
        Ok(Self { id, past, fields, asks_again, twins, rejoins_batch: turn < STAGE })
    }
}

/// A row that is looked at again: it may be in a sample, or its edits can only be followed after the run.
pub(crate) struct Candidate {
    pub(crate) number: u64,
    pub(crate) id: String,
    pub(crate) line: u64,
    /// As JSON.
    pub(crate) fields: String,
}

/// Every row's id, a queue of the rows that are to run, and results.
pub(crate) struct RowIndex {
    db: Connection,
    /// Of the last row that was taken from the queue.
    last_turn: u64,
}

impl RowIndex {
    pub(crate) fn new() -> Result<Self> {
        // An empty name is a file that SQLite unlinks at once, so no crash leaves it behind.
        let db = Connection::open("")?;
        db.execute_batch(SCHEMA)?;
        db.execute_batch(duplicates::SCHEMA)?;
        Ok(Self { db, last_turn: 0 })
    }

    /// Adds a task, with the `size` of its prompt. Returns false, and adds nothing, if its id is taken.
    pub(crate) fn insert(&self, position: u64, id: &str, line: u64, size: u64) -> Result<bool> {
        let mut insert = self.db.prepare_cached("INSERT OR IGNORE INTO rows VALUES (?, ?, ?, ?)")?;
        Ok(insert.execute((position, id, line, size))? == 1)
    }

    /// The line of the task file that a known row is on.
    pub(crate) fn line_of(&self, id: &str) -> Result<u64> {
        self.db.query_row("SELECT line FROM rows WHERE id = ?", [id], |row| row.get(0))
    }

    pub(crate) fn contains(&self, id: &str) -> Result<bool> {
        self.db.prepare_cached("SELECT 1 FROM rows WHERE id = ?")?.exists([id])
    }

    /// Visits the id and the size of each task, in input order.
    pub(crate) fn for_each_task<E: From<rusqlite::Error>>(
        &self,
        mut visit: impl FnMut(&str, u64) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut select = self.db.prepare("SELECT id, size FROM rows ORDER BY position")?;
        for task in select.query_map([], |row| Ok((row.get::<_, String>(0)?, row.get(1)?)))? {
            let (id, size) = task?;
            visit(&id, size)?;
        }
        Ok(())
    }

    pub(crate) fn add_candidate(&self, rank: i64, row: &Candidate) -> Result<()> {
        let mut insert = self.db.prepare_cached("REPLACE INTO candidates VALUES (?, ?, ?, ?, ?)")?;
        insert.execute((row.number, rank, &row.id, row.line, &row.fields))?;
        Ok(())
    }

    /// The first candidate after the row with the number `after` whose rank is at most `highest_rank`.
    pub(crate) fn next_candidate(&self, after: u64, highest_rank: i64) -> Result<Option<Candidate>> {
        const NEXT: &str = "
            SELECT number, id, line, fields FROM candidates WHERE number > ? AND rank <= ?
            ORDER BY number LIMIT 1";
        let read = |row: &rusqlite::Row<'_>| {
            let (number, id, line, fields) = row.try_into()?;
            Ok(Candidate { number, id, line, fields })
        };
        self.db.prepare_cached(NEXT)?.query_row((after, highest_rank), read).optional()
    }

    /// Queues the row at `position`, which counts from one. Rows that continue go first, and before them those that
    /// rejoin a batch.
    pub(crate) fn enqueue(&self, position: u64, row: &QueuedRow) -> Result<()> {
        let stage = match row.past {
            Past::Continue => u64::from(!row.rejoins_batch),
            Past::None | Past::Restart => 2,
        };
        let mut insert = self.db.prepare_cached("INSERT INTO queue VALUES (?, ?, ?, ?, ?, ?)")?;
        insert.execute((position + stage * STAGE, &row.id, row.past as u8, &row.fields, row.asks_again, row.twins))?;
        Ok(())
    }

    pub(crate) fn has_queued(&self) -> Result<bool> {
        self.db.prepare("SELECT 1 FROM queue")?.exists([])
    }

    pub(crate) fn is_queued(&self, id: &str) -> Result<bool> {
        const QUEUED: &str = "SELECT 1 FROM rows CROSS JOIN queue ON turn IN (position, position + ?1, position + 2 * ?1) WHERE rows.id = ?2";
        self.db.prepare_cached(QUEUED)?.exists((STAGE, id))
    }

    /// The turn and the id of the first queued task after the turn `after` for which no result has been kept.
    pub(crate) fn next_queued_without_result(&self, after: u64) -> Result<Option<(u64, String)>> {
        const NEXT: &str =
            "SELECT turn, id FROM queue WHERE turn > ? AND id NOT IN (SELECT id FROM results) ORDER BY turn LIMIT 1";
        self.db.prepare_cached(NEXT)?.query_row([after], |row| row.try_into()).optional()
    }

    /// The next few rows of the queue. Empty at its end.
    pub(crate) fn next_page(&mut self) -> Result<Vec<QueuedRow>> {
        const PAGE: &str = "SELECT * FROM queue WHERE turn > ? ORDER BY turn LIMIT ?";
        let mut select = self.db.prepare_cached(PAGE)?;
        let mut rows = select.query((self.last_turn, PAGE_ROWS))?;
        let mut page = Vec::new();
        let mut bytes = 0;
        while bytes < PAGE_BYTES
            && let Some(row) = rows.next()?
        {
            let queued = QueuedRow::read(row)?;
            self.last_turn = row.get(0)?;
            bytes += queued.fields.len();
            page.push(queued);
        }
        Ok(page)
    }

    /// Keeps a result of this run.
    pub(crate) fn keep_result(&self, id: &str, line: &str) -> Result<()> {
        self.db.prepare_cached("REPLACE INTO results VALUES (?, ?)")?.execute((id, line))?;
        Ok(())
    }

    pub(crate) fn result_line(&self, id: &str) -> Result<Option<String>> {
        self.db.prepare_cached("SELECT line FROM results WHERE id = ?")?.query_row([id], |row| row.get(0)).optional()
    }
}
