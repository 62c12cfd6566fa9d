//! Reads a whole file before any task runs: its rows claim their stored tasks, and a sample is drawn.

use std::ops::ControlFlow;

use super::{Index, OUTSIDE_ANY_SAMPLE};
use crate::agent::Start;
use crate::job::data::decimal_marks::DecimalMarks;
use crate::job::data::tasks::{Row, Tasks};
use crate::job::eval::Unseen;
use crate::job::run::bad_rows::BadRows;
use crate::job::run::edits::EditedTask;
use crate::job::run::row::{CheckedRow, for_each_row};
use crate::job::run::row_list::RowList;
use crate::job::run::rules::Rules;
use crate::job::{JobError, Result};
use crate::store::Archive;
use crate::store::sqlite::format::in_variant;
use crate::store::sqlite::row_index::Candidate;
use crate::store::sqlite::{RowKeys, Shelf};

impl Index {
    /// Checks a whole file, and queues its tasks. The store keeps the accepted changes only if every row passes.
    pub(in crate::job::run) fn add_file(&mut self, tasks: Tasks) -> Result<()> {
        let earlier_run = self.earlier_run.clone();
        let earlier_run = earlier_run.as_ref().map(|archive| archive.lock());
        let earlier_run = earlier_run.as_deref();
        // One that only reads could not write later, once another command, such as `approve`, has written.
        let snapshot = earlier_run.map(Archive::snapshot_to_write).transpose()?;

        let factories = self.factories.clone();
        let question_of = |start: &Start| {
            let factory = factories.iter().find(|factory| factory.variant == start.variant)?;
            Some(in_variant(factory.question_of(start)?, start.variant.as_deref()))
        };
        let follows_rows = earlier_run.filter(|_| self.planner.rules.follows_rows);
        earlier_run.map(|archive| self.adopt_naming(archive, follows_rows.is_some())).transpose()?;
        let mut shelf =
            follows_rows.map(|archive| Shelf::open(archive, &question_of, tasks.name_of_id())).transpose()?;

        let mut bad_rows = BadRows::default();
        let mut unseen = Unseen::default();
        factories.iter().for_each(|factory| unseen.extend(factory.columns.clone()));
        unseen.extend(std::mem::take(&mut self.unseen));
        let mut marks = DecimalMarks::of(unseen.fields());
        let mut outcome = Ok(());
        let read = for_each_row(tasks, &factories, earlier_run.is_some(), |views| {
            let row = &views[0];
            if self.first_row.is_null() {
                self.first_row = row.source().clone();
            }
            marks.see(&row.fields);
            unseen.see(&row.fields);
            unseen.open(&row.fields, row.factory.root.as_ref());
            outcome = self.add_file_row(views, earlier_run, shelf.as_mut(), &mut bad_rows);
            if outcome.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        });
        bad_rows.check(&self.planner.source)?;
        read?;
        outcome?;
        self.row_list.take().map(RowList::finish).transpose()?;
        if self.row_count == 0 {
            return Err(JobError::new(format!("{}: it holds no tasks", self.planner.source)));
        }
        unseen.check()?;
        marks.check(&self.planner.source)?;
        if let Some((mut shelf, archive)) = shelf.zip(earlier_run) {
            self.plan_waiting_rows(&mut shelf, earlier_run)?;
            self.has_moved_tasks = shelf.close()?;
            if self.has_moved_tasks && archive.manifest()?.has_duplicates {
                archive.rename_originals()?;
            }
        }
        self.queue_sample(earlier_run)?;
        if self.planner.rules.dedupes {
            self.planner.counts.lock().duplicates = self.rows.put_duplicates_first()?;
        } else if let Some(archive) = earlier_run.filter(|_| self.planner.rules.has_cache) {
            self.keep_samples(archive)?;
        }
        self.planner.finish()?;
        if let Some(snapshot) = snapshot {
            snapshot.commit()?;
        }
        Ok(())
    }

    /// `views` are the row as each variant sees it, here and below.
    fn add_file_row(
        &mut self,
        mut views: Vec<CheckedRow>,
        earlier_run: Option<&Archive>,
        shelf: Option<&mut Shelf<'_>>,
        bad_rows: &mut BadRows,
    ) -> Result<()> {
        self.register(&mut views, earlier_run)?;
        if let Some((row, problem)) = views.iter().find_map(|row| Some((row, row.problem.as_ref()?))) {
            bad_rows.add(row.line, problem, &row.fields);
        }
        if !bad_rows.is_empty() {
            return Ok(());
        }
        if let Some(shelf) = shelf
            && !self.claim_stored_tasks(&views, shelf)?
        {
            return self.keep(&views[0], OUTSIDE_ANY_SAMPLE);
        }
        self.plan(&views, earlier_run)
    }

    /// Returns false if some of the row's stored tasks cannot be told until all rows have been read.
    fn claim_stored_tasks(&self, views: &[CheckedRow], shelf: &mut Shelf<'_>) -> Result<bool> {
        let Rules { rerun, naming, .. } = &self.planner.rules;
        let mut has_all = true;
        for row in views {
            let Some(question) = row.question_in_variant() else { continue };
            // A redo chooses rows by their old results, so a changed row keeps its task. Only an id tells such a row
            // from one that was inserted.
            let keeps_changed = rerun.redo.is_some() && rerun.accepts_changes && row.has_own_id;
            let keys = RowKeys {
                number: row.number,
                fingerprint: row.fingerprint(),
                question,
                fields: &row.fields,
                keeps_changed,
            };
            for id in row.ids(*naming) {
                has_all &= shelf.claim(&id, keys)?;
            }
        }
        Ok(has_all)
    }

    /// For the rows whose stored tasks could not be told until all had been read.
    fn plan_waiting_rows(&mut self, shelf: &mut Shelf<'_>, earlier_run: Option<&Archive>) -> Result<()> {
        shelf.match_waiting()?;
        let mut after = 0;
        while let Some(number) = shelf.next_waiting_row(after)?
            && let Some(views) = self.next_kept(number - 1, OUTSIDE_ANY_SAMPLE)?
        {
            after = number;
            check_still_good(&views)?;
            self.plan(&views, earlier_run)?;
        }
        Ok(())
    }

    /// Queues the row's tasks, or offers it to the sample.
    fn plan(&mut self, views: &[CheckedRow], earlier_run: Option<&Archive>) -> Result<()> {
        let row = &views[0];
        let is_within_limit = self.planner.rules.limit.is_none_or(|limit| row.number <= limit);
        match self.planner.rules.sample {
            None if is_within_limit => return self.queue(views, earlier_run),
            Some(sample) if is_within_limit => self.offer_to_sample(row, sample.rank(&row.id), sample.rows)?,
            _ => {}
        }
        let Some(archive) = earlier_run else { return Ok(()) };
        views.iter().try_for_each(|row| self.check_unchanged(row, archive))
    }

    /// Keeps the row if it is in the sample so far. Later rows may push it out.
    fn offer_to_sample(&mut self, row: &CheckedRow, rank: i64, sample_size: u64) -> Result<()> {
        self.sampled_ranks.push(rank);
        if self.sampled_ranks.len() as u64 > sample_size && self.sampled_ranks.pop() == Some(rank) {
            return Ok(());
        }
        self.keep(row, rank)
    }

    pub(super) fn keep(&self, row: &CheckedRow, rank: i64) -> Result<()> {
        let fields = row.source().to_string();
        let candidate = Candidate { number: row.number, id: row.id.clone(), line: row.line, fields };
        Ok(self.rows.add_candidate(rank, &candidate)?)
    }

    fn queue_sample(&mut self, earlier_run: Option<&Archive>) -> Result<()> {
        let Some(&highest_rank) = self.sampled_ranks.peek() else { return Ok(()) };
        // The rows of the sample would otherwise be counted twice.
        self.planner.refuse_changed_rows()?;
        let mut after = 0;
        while let Some(views) = self.next_kept(after, highest_rank)? {
            after = views[0].number;
            check_still_good(&views)?;
            self.queue(&views, earlier_run)?;
        }
        Ok(())
    }

    fn next_kept(&self, after: u64, highest_rank: i64) -> Result<Option<Vec<CheckedRow>>> {
        let Some(Candidate { number, id, line, fields }) = self.rows.next_candidate(after, highest_rank)? else {
            return Ok(None);
        };
        let fields = Ok(serde_json::from_str(&fields).map_err(JobError::new)?);
        Ok(Some(CheckedRow::in_each(number, Row { line, id: Ok(Some(id)), fields }, &self.factories)))
    }

    /// Follows the edits that had to wait for a cluster's run to end, if it has. Returns whether there may have been any.
    pub(in crate::job::run) fn follow_waiting_edits(&mut self, archive: &Archive) -> Result<bool> {
        if !self.planner.edits.must_wait || archive.manifest()?.unfinished_cluster_run.is_some() {
            return Ok(false);
        }
        self.planner.edits.must_wait = false;
        let snapshot = archive.snapshot_to_write()?;
        let mut after = 0;
        while let Some(views) = self.next_kept(after, OUTSIDE_ANY_SAMPLE)? {
            after = views[0].number;
            for (_, row, key) in self.tasks_of(&views) {
                let id = key.id();
                if let Some(stored) = archive.stored_task(&id)?.filter(|task| task.fingerprint != row.fingerprint()) {
                    // A row that has changed is left for the next run to refuse.
                    self.planner.edits.follow_unless_changed(&EditedTask { archive, id: &id, stored, row })?;
                }
            }
        }
        snapshot.commit()?;
        Ok(true)
    }
}

/// For a row that is read a second time, whose files may have gone since.
fn check_still_good(views: &[CheckedRow]) -> Result<()> {
    views.iter().find_map(|row| row.problem.as_ref()).map_or(Ok(()), |problem| Err(JobError::new(problem)))
}
