//! The rows that ask the same: how many there are, which of them runs, and which wait for it.

use rusqlite::{OptionalExtension, Result};

use super::{PAGE_BYTES, PAGE_ROWS, QueuedRow, RowIndex, STAGE};

pub(super) const SCHEMA: &str = "
    CREATE TABLE questions (question INTEGER PRIMARY KEY, earlier INTEGER NOT NULL, first TEXT);
    CREATE TABLE repeated (id TEXT PRIMARY KEY, earlier INTEGER NOT NULL, question INTEGER) WITHOUT ROWID;
    CREATE INDEX repeated_by_question ON repeated (question, earlier);
    CREATE TABLE leaders (twins INTEGER PRIMARY KEY, id TEXT UNIQUE, rank INTEGER, standing INTEGER, line TEXT);
    CREATE TABLE waiting (number INTEGER PRIMARY KEY, id TEXT, past INTEGER, fields TEXT, asks_again INTEGER, twins INTEGER);
    CREATE INDEX waiting_by_twins ON waiting (twins)";

/// The one of several tasks that would send the same whose outcome the others take.
pub(crate) struct Leader {
    pub(crate) id: String,
    pub(crate) standing: Standing,
    /// Its result, if there is no store.
    pub(crate) line: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr)]
#[repr(u8)]
pub(crate) enum Standing {
    Queued,
    EndedBefore,
    EndedNow,
}

impl RowIndex {
    /// Counts a task with this question, and returns how many came before it.
    pub(crate) fn count_question(&self, question: i64, id: &str) -> Result<u32> {
        const COUNT: &str =
            "INSERT INTO questions VALUES (?, 0, ?) ON CONFLICT DO UPDATE SET earlier = earlier + 1 RETURNING earlier";
        let earlier = self.db.prepare_cached(COUNT)?.query_row((question, id), |row| row.get(0))?;
        if earlier > 0 {
            self.set_earlier(question, id, earlier)?;
        }
        Ok(earlier)
    }

    /// Notes that `earlier` tasks with the question of this one go before it.
    pub(crate) fn set_earlier(&self, question: i64, id: &str, earlier: u32) -> Result<()> {
        self.db.prepare_cached("REPLACE INTO repeated VALUES (?, ?, ?)")?.execute((id, earlier, question)).map(drop)
    }

    /// Visits each question that several tasks have, with their ids in input order.
    pub(crate) fn for_each_repeated<E: From<rusqlite::Error>>(
        &self,
        mut visit: impl FnMut(i64, Vec<String>) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut questions = self.db.prepare("SELECT question, first FROM questions WHERE earlier > 0")?;
        let mut later = self.db.prepare("SELECT id FROM repeated WHERE question = ? ORDER BY earlier")?;
        for found in questions.query_map([], |row| row.try_into())? {
            let (question, first) = found?;
            let ids = [Ok(first)].into_iter().chain(later.query_map([question], |row| row.get(0))?);
            visit(question, ids.collect::<Result<_>>()?)?;
        }
        Ok(())
    }

    pub(crate) fn earlier(&self, id: &str) -> Result<u32> {
        let mut select = self.db.prepare_cached("SELECT earlier FROM repeated WHERE id = ?")?;
        Ok(select.query_row([id], |row| row.get(0)).optional()?.unwrap_or(0))
    }

    /// Makes the task the leader of its `twins`, unless they have another of the same or a lower `rank`.
    pub(crate) fn offer_leader(&self, twins: i64, id: &str, rank: i8, standing: Standing) -> Result<()> {
        const OFFER: &str = "
            INSERT INTO leaders VALUES (?1, ?2, ?3, ?4, NULL)
            ON CONFLICT (twins) DO UPDATE SET (id, rank, standing, line) = (?2, ?3, ?4, NULL) WHERE ?3 < rank OR id = ?2";
        self.db.prepare_cached(OFFER)?.execute((twins, id, rank, standing as u8)).map(drop)
    }

    /// Makes a task that is about to run the leader of its `twins`.
    pub(crate) fn replace_leader(&self, twins: i64, id: &str) -> Result<()> {
        let mut replace = self.db.prepare_cached("REPLACE INTO leaders VALUES (?, ?, -1, ?, NULL)")?;
        replace.execute((twins, id, Standing::Queued as u8)).map(drop)
    }

    pub(crate) fn leader(&self, twins: i64) -> Result<Option<Leader>> {
        let read = |row: &rusqlite::Row<'_>| {
            let (id, standing, line) = row.try_into()?;
            Ok(Leader { id, standing: Standing::from_repr(standing).unwrap_or(Standing::Queued), line })
        };
        let mut select = self.db.prepare_cached("SELECT id, standing, line FROM leaders WHERE twins = ?")?;
        select.query_row([twins], read).optional()
    }

    /// Notes that a task has ended. Returns its twins, if it is their leader.
    pub(crate) fn end_leader(&self, id: &str, line: Option<&str>) -> Result<Option<i64>> {
        const END: &str = "UPDATE leaders SET standing = ?, line = ? WHERE id = ? RETURNING twins";
        self.db.prepare_cached(END)?.query_row((Standing::EndedNow as u8, line, id), |row| row.get(0)).optional()
    }

    /// Moves the queued duplicates before the new tasks, which may have to wait for money. Returns how many there are.
    pub(crate) fn put_duplicates_first(&self) -> Result<u64> {
        const ADVANCE: &str = "
            UPDATE queue SET turn = turn - ?1
            WHERE turn >= 2 * ?1 AND id != (SELECT id FROM leaders WHERE leaders.twins = queue.twins)";
        Ok(self.db.execute(ADVANCE, [STAGE])? as u64)
    }

    pub(crate) fn add_waiting(&self, row: &QueuedRow) -> Result<()> {
        const ADD: &str =
            "INSERT INTO waiting VALUES ((SELECT coalesce(max(number), ?) + 1 FROM waiting), ?, ?, ?, ?, ?)";
        let mut insert = self.db.prepare_cached(ADD)?;
        insert.execute((STAGE, &row.id, row.past as u8, &row.fields, row.asks_again, row.twins)).map(drop)
    }

    pub(crate) fn has_waiting(&self) -> Result<bool> {
        self.db.prepare_cached("SELECT 1 FROM waiting")?.exists([])
    }

    /// Removes the first few that wait among these `twins`.
    pub(crate) fn take_waiting(&self, twins: i64) -> Result<Vec<QueuedRow>> {
        const FIRST: &str =
            "DELETE FROM waiting WHERE number = (SELECT min(number) FROM waiting WHERE twins = ?) RETURNING *";
        let (mut page, mut bytes) = (Vec::new(), 0);
        while page.len() < PAGE_ROWS
            && bytes < PAGE_BYTES
            && let Some(row) = self.db.prepare_cached(FIRST)?.query_row([twins], QueuedRow::read).optional()?
        {
            bytes += row.fields.len();
            page.push(row);
        }
        Ok(page)
    }
}
