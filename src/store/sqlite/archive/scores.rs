//! Reads the scores of ended tasks, and renews those that need no judge.

use std::sync::Arc;

use rusqlite::{Connection, Transaction, TransactionBehavior};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::Archive;
use super::edits::add_to_journal;
use crate::agent::{Event, Record, Scoring, TaskState};
use crate::store::StoreError;
use crate::store::sqlite::append::{keep_scores, write_scores};
use crate::store::sqlite::error::FileError;
use crate::store::sqlite::format::{self, checksum};
use crate::store::sqlite::{columns, lines, queries};
use crate::usage::Usd;

/// Bounds the log, and the work that a kill loses.
const TASKS_PER_COMMIT: usize = 20_000;

/// An ended task whose scores are out of date.
struct StaleTask {
    key: i64,
    journal_length: usize,
    /// Whether it is being run again, so that the scores are those of its earlier result.
    is_open: bool,
    id: String,
}

impl Archive {
    /// Visits the scores and the answer's cost of each ended task that has scores, in order of id. Those of another
    /// version are left out.
    pub(crate) fn for_each_scoring(
        &self,
        version: Option<i64>,
        mut visit: impl FnMut(&str, Scoring, Option<Usd>),
    ) -> Result<(), StoreError> {
        #[derive(Deserialize)]
        struct Line {
            answer_cost_usd: Option<Usd>,
        }

        const SCORES: &str = "
            SELECT id, scoring, checksum, line FROM tasks CROSS JOIN scores ON scores.task = key
            CROSS JOIN results ON results.task = key ORDER BY id";
        self.query(|db| {
            if !format::is_current(db)? || !db.prepare_cached("SELECT 1 FROM scores")?.exists([])? {
                return Ok(());
            }
            let mut select = db.prepare_cached(SCORES)?;
            let mut rows = select.query([])?;
            while let Some(row) = rows.next()? {
                let scoring: Scoring = columns::json(row, 1)?;
                if scoring.counts_under(version) {
                    let line: Line = serde_json::from_str(&lines::line(db, row, 3)?)?;
                    visit(columns::text(row, 0)?, scoring, line.answer_cost_usd);
                }
            }
            Ok(())
        })
    }

    pub(crate) fn has_scores_other_than(&self, version: i64) -> Result<bool, StoreError> {
        const OTHER: &str = "SELECT 1 FROM scores WHERE json_extract(scoring, '$.version') != ?";
        self.query(|db| Ok(format::is_current(db)? && db.prepare(OTHER)?.exists([version])?))
    }

    /// The scores of a task's result, if it has any.
    pub(crate) fn scoring(&self, task: &str) -> Result<Option<Scoring>, StoreError> {
        const SCORING: &str = "SELECT scoring FROM scores WHERE task = (SELECT key FROM tasks WHERE id = ?)";
        self.query(|db| {
            db.prepare_cached(SCORING)?.query_and_then([task], |row| columns::json(row, 0))?.next().transpose()
        })
    }

    /// Gives `score` the line of each ended task whose scores are not of `version`, and its journal if it
    /// `needs_journal`. It records what that returns.
    ///
    /// Only the holder of the store may call it, and only while no runtime uses the store.
    pub(crate) fn rescore(
        &self,
        version: i64,
        needs_journal: bool,
        mut score: impl FnMut(&str, &[Record]) -> Option<Scoring>,
    ) -> Result<(), StoreError> {
        self.query(|db| {
            let mut after = 0;
            loop {
                let transaction = Transaction::new_unchecked(db, TransactionBehavior::Immediate)?;
                let tasks = stale_tasks(db, version, after)?;
                let Some(last) = tasks.last() else { return Ok(()) };
                after = last.key;
                for task in &tasks {
                    rescore_task(db, task, needs_journal, &mut score)?;
                }
                queries::raise_revision(db)?;
                transaction.commit()?;
            }
        })
    }
}

/// A task whose judge was cut off has no version, and is left to the runtime.
fn stale_tasks(db: &Connection, version: i64, after: i64) -> Result<Vec<StaleTask>, FileError> {
    const STALE: &str = "
        SELECT key, (SELECT position + count FROM journal WHERE task = key ORDER BY position DESC LIMIT 1),
               state = ?3, id
        FROM tasks WHERE key > ?1 AND state != ?4 AND ?2 != iif(state != ?3, scored, (
            SELECT coalesce(json_extract(scoring, '$.version'), 0) FROM results LEFT JOIN scores USING (task)
            WHERE task = key))
        ORDER BY key LIMIT ?5";
    let mut select = db.prepare_cached(STALE)?;
    let parameters = (after, version, TaskState::Open, TaskState::Deleted, TASKS_PER_COMMIT);
    let tasks = select.query_map(parameters, |row| {
        Ok(StaleTask { key: row.get(0)?, journal_length: row.get(1)?, is_open: row.get(2)?, id: row.get(3)? })
    })?;
    Ok(tasks.collect::<Result<_, _>>()?)
}

fn rescore_task(
    db: &Connection,
    task: &StaleTask,
    needs_journal: bool,
    score: &mut impl FnMut(&str, &[Record]) -> Option<Scoring>,
) -> Result<(), FileError> {
    let mut select = db.prepare_cached("SELECT checksum, line FROM results WHERE task = ?")?;
    let mut rows = select.query([task.key])?;
    let Some(row) = rows.next()? else { return Ok(()) };
    let line = lines::line(db, row, 1)?.into_owned();
    let journal = if needs_journal { queries::journal_of_result(db, &task.id)? } else { Vec::new() };
    let Some(scoring) = score(&line, &journal) else { return Ok(()) };
    // Scores that wait for a judge are stale in every run until it is asked.
    if !task.is_open
        && journal.last().is_some_and(|last| matches!(&last.event, Event::Scored(same) if **same == scoring))
    {
        return Ok(());
    }
    let line = with_scores(&line, &scoring)?;
    drop(rows);

    db.prepare_cached("UPDATE results SET checksum = ?, line = ? WHERE task = ?")?.execute((
        checksum(&line),
        &line,
        task.key,
    ))?;
    if task.is_open {
        // A record would be taken for the scores of the new attempt.
        return write_scores(db, task.key, &scoring);
    }
    keep_scores(db, task.key, &scoring)?;
    add_to_journal(db, task.key, task.journal_length, Event::Scored(Arc::new(scoring)))
}

/// The scores are put into the text, which is several times faster than decoding and encoding the line.
fn with_scores(line: &str, scoring: &Scoring) -> serde_json::Result<String> {
    #[derive(Deserialize)]
    struct Line<'a> {
        #[serde(borrow)]
        error: &'a RawValue,
        #[serde(borrow)]
        scores: Option<&'a RawValue>,
    }

    let Line { error, scores } = serde_json::from_str(line)?;
    let end_of = |field: &RawValue| field.get().as_ptr().addr() - line.as_ptr().addr() + field.get().len();
    let before = &line[..end_of(error)];
    let after = &line[end_of(scores.unwrap_or(error))..];
    if scoring.scores.is_empty() {
        return Ok(format!("{before}{after}"));
    }
    Ok(format!("{before},\"scores\":{}{after}", serde_json::to_string(&scoring.scores)?))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn scores_are_added_replaced_and_removed_and_no_other_byte_changes() {
        let plain = r#"{"output":{"scores":1},"error":null,"model":"m","input":{"x":0.30000000000000004441}}"#;
        let scored = |value| {
            let scoring =
                Scoring { scores: [("a".to_owned(), json!(value))].into_iter().collect(), ..Scoring::default() };
            move |line: &str| with_scores(line, &scoring).unwrap()
        };
        let once = scored(1)(plain);
        assert_eq!(once, plain.replace("null,", r#"null,"scores":{"a":1},"#));
        assert_eq!(scored(0)(&once), once.replace(r#""a":1"#, r#""a":0"#));
        assert_eq!(with_scores(&once, &Scoring::default()).unwrap(), plain);
    }
}
