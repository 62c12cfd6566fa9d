//! Reads the scores of ended tasks, and renews those that need no judge.

use std::sync::Arc;

use rusqlite::Row;

use super::Archive;
use crate::agent::{Event, Scoring, Status, TaskState};
use crate::store::Result;
use crate::store::sqlite::db::{Db, tuple};
use crate::store::sqlite::{FileError, columns, journal, queries, results};
use crate::usage::Usd;

/// Bounds the log, and the work that a kill loses.
const TASKS_PER_COMMIT: usize = 20_000;

impl Archive {
    /// Visits the scores and the answer's cost of each ended task that has scores, in order of id. Those of another
    /// version are left out.
    pub(crate) fn for_each_scoring(
        &self,
        version: Option<i64>,
        mut visit: impl FnMut(&str, Scoring, Option<Usd>),
    ) -> Result<()> {
        const SCORES: &str = "
            SELECT scoring_checksum, scoring, id, answer_cost FROM tasks CROSS JOIN results ON task = key
            WHERE scoring IS NOT NULL ORDER BY id";
        self.query(|db| {
            if !db.exists("SELECT 1 FROM results WHERE scoring IS NOT NULL", [])? {
                return Ok(());
            }
            db.all(SCORES, [], |row| {
                if let Some(scoring) = read_scoring(row)?.filter(|scoring| scoring.counts_under(version)) {
                    visit(columns::text(row, 2)?, scoring, row.get(3)?);
                }
                Ok(())
            })
        })
    }

    pub(crate) fn has_scores_other_than(&self, version: i64) -> Result<bool> {
        self.query(|db| db.exists("SELECT 1 FROM results WHERE scoring ->> 'version' != ?", [version]))
    }

    /// The scores of a task's result, if it has any.
    pub(crate) fn scoring(&self, task: &str) -> Result<Option<Scoring>> {
        const SCORING: &str =
            "SELECT scoring_checksum, scoring FROM results WHERE task = (SELECT key FROM tasks WHERE id = ?)";
        Ok(self.query(|db| db.first(SCORING, [task], read_scoring))?.flatten())
    }

    /// Gives `score` the line of each ended task whose scores are not of `version`, and its state if it
    /// `needs_journal`. It records what that returns. A task whose judge was cut off is left to the runtime.
    ///
    /// Only the holder of the store may call it, and only while no runtime uses the store.
    pub(crate) fn rescore(
        &self,
        version: i64,
        needs_journal: bool,
        mut score: impl FnMut(&str, &TaskState) -> Option<Scoring>,
    ) -> Result<()> {
        const STALE: &str = "
            SELECT key, id, state = ?3 FROM tasks WHERE key > ?1 AND state != ?4
            AND ?2 != iif(state != ?3, scored, (SELECT coalesce(scoring ->> 'version', 0) FROM results WHERE task = key))
            ORDER BY key LIMIT ?5";
        self.query(|db| {
            let mut after = 0;
            loop {
                let transaction = db.begin_writing()?;
                let parameters = (after, version, Status::Open, Status::Deleted, TASKS_PER_COMMIT);
                let tasks: Vec<(i64, String, bool)> = db.all(STALE, parameters, tuple)?;
                let Some(&(last, ..)) = tasks.last() else { return Ok(()) };
                after = last;
                for (key, id, is_open) in tasks {
                    let Some(line) = results::line_of(db, &id)? else { continue };
                    let state =
                        if needs_journal { journal::state(db, &id)?.up_to_result() } else { TaskState::default() };
                    // Scores that wait for a judge are stale in every run until it is asked.
                    if let Some(scoring) =
                        score(&line, &state).filter(|new| is_open || state.current_scoring() != Some(new))
                    {
                        set_scores(db, key, scoring, is_open)?;
                    }
                }
                queries::raise_revision(db)?;
                transaction.commit()?;
            }
        })
    }
}

fn read_scoring(row: &Row<'_>) -> Result<Option<Scoring>, FileError> {
    Ok(columns::verified(row, 1)?.map(serde_json::from_str).transpose()?)
}

/// The journal of a task that `is_under_way` gets no record, which would be taken for the scores of its new attempt,
/// or for the end of a judge that was cut off.
pub(super) fn set_scores(db: &Db, key: i64, scoring: Scoring, is_under_way: bool) -> Result<(), FileError> {
    results::set_scoring(db, key, &scoring)?;
    if !is_under_way {
        db.run("UPDATE tasks SET scored = ? WHERE key = ?", (scoring.version, key))?;
        journal::add(db, key, [Event::Scored(Arc::new(scoring))])?;
    }
    Ok(())
}
