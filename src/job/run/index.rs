//! Reads the rows, and queues the tasks that are to run.
//!
//! Each row is checked, compared with the store and kept in a [`RowIndex`] as it is read. The run
//! then takes its tasks from there, so a file that changes meanwhile changes nothing.

use std::collections::BinaryHeap;
use std::ops::ControlFlow;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::Value;

use super::bad_rows::BadRows;
use super::edits::EditedTask;
use super::planner::Planner;
use super::row::{CheckedRow, for_each_row};
use super::row_list::RowList;
use crate::agent::{Start, TaskError};
use crate::job::data::decimal_marks::DecimalMarks;
use crate::job::data::results::InputFields;
use crate::job::data::tasks::{Row, Tasks};
use crate::job::setup::{TaskFactory, TaskSizes};
use crate::job::{JobError, Result};
use crate::runtime::Task;
use crate::store::Archive;
use crate::store::sqlite::row_index::{Candidate, QueuedRow, RowIndex};
use crate::store::sqlite::{RowKeys, Shelf};

const OUTSIDE_ANY_SAMPLE: i64 = i64::MAX;

pub(super) struct Index {
    pub(super) rows: RowIndex,
    pub(super) task_factory: TaskFactory,
    pub(super) planner: Planner,
    /// The store, if it holds an earlier run. It is shared, so that a snapshot of it does not borrow the index.
    earlier_run: Option<Arc<Mutex<Archive>>>,
    /// Whether that store has ids such as `7.0`, which the first release did not read as `7`.
    has_float_ids: bool,
    /// The rows that have been read.
    pub(super) row_count: u64,
    prompt_bytes: u64,
    /// The fields of a file's first row.
    pub(super) first_row: serde_json::Value,
    /// The lowest ranks so far, as many as the sample has rows.
    sampled_ranks: BinaryHeap<i64>,
    pub(super) columns: InputFields,
    /// Whether stored tasks have followed their rows to other ids, or have been shelved.
    pub(super) has_moved_tasks: bool,
    /// Set while a file is read for a host.
    pub(super) row_list: Option<RowList>,
}

#[doc(hidden)]
impl From<rusqlite::Error> for JobError {
    fn from(error: rusqlite::Error) -> Self {
        Self::new(format!("the temporary index of the tasks cannot be used: {error}"))
    }
}

impl Index {
    pub(super) fn new(task_factory: TaskFactory, planner: Planner, earlier_run: Option<Archive>) -> Result<Self> {
        let manifest = earlier_run.as_ref().map(Archive::manifest).transpose()?;
        Ok(Self {
            rows: RowIndex::new()?,
            task_factory,
            planner,
            has_float_ids: manifest.is_some_and(|manifest| manifest.has_float_ids),
            earlier_run: earlier_run.map(|archive| Arc::new(Mutex::new(archive))),
            row_count: 0,
            prompt_bytes: 0,
            first_row: serde_json::Value::Null,
            sampled_ranks: BinaryHeap::new(),
            columns: InputFields::default(),
            has_moved_tasks: false,
            row_list: None,
        })
    }

    pub(super) fn has_earlier_run(&self) -> bool {
        self.earlier_run.is_some()
    }

    pub(super) fn is_at_limit(&self) -> bool {
        self.planner.rules.limit.is_some_and(|limit| self.row_count >= limit)
    }

    pub(super) fn sizes(&self) -> TaskSizes {
        TaskSizes { tasks: self.row_count, bytes: self.prompt_bytes }
    }

    /// Checks a whole file, and queues its tasks. The store keeps the accepted changes only if every row passes.
    pub(super) fn add_file(&mut self, tasks: Tasks) -> Result<()> {
        let earlier_run = self.earlier_run.clone();
        let earlier_run = earlier_run.as_ref().map(|archive| archive.lock());
        let earlier_run = earlier_run.as_deref();
        // One that only reads could not write later, once another command, such as `approve`, has written.
        let snapshot = earlier_run.map(Archive::snapshot_to_write).transpose()?;

        let task_factory = self.task_factory.clone();
        let question_of = |start: &Start| task_factory.question_of(start);
        let follows_rows = earlier_run.filter(|_| self.planner.rules.follows_rows);
        let mut shelf =
            follows_rows.map(|archive| Shelf::open(archive, &question_of, tasks.name_of_id())).transpose()?;

        let mut bad_rows = BadRows::default();
        let mut unseen = task_factory.columns.clone();
        let mut marks = DecimalMarks::of(unseen.fields());
        let mut outcome = Ok(());
        let read = for_each_row(tasks, &task_factory, earlier_run.is_some(), |row| {
            if self.first_row.is_null() {
                self.first_row = row.source().clone();
            }
            marks.see(&row.fields);
            unseen.see(&row.fields);
            unseen.open(&row.fields, task_factory.root.as_ref());
            outcome = self.add_file_row(row, earlier_run, shelf.as_mut(), &mut bad_rows);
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
        if let Some(mut shelf) = shelf {
            self.plan_waiting_rows(&mut shelf, earlier_run)?;
            self.has_moved_tasks = shelf.close()?;
        }
        self.queue_sample(earlier_run)?;
        self.planner.finish()?;
        if let Some(snapshot) = snapshot {
            snapshot.commit()?;
        }
        Ok(())
    }

    fn add_file_row(
        &mut self,
        mut row: CheckedRow,
        earlier_run: Option<&Archive>,
        shelf: Option<&mut Shelf<'_>>,
        bad_rows: &mut BadRows,
    ) -> Result<()> {
        self.register(&mut row, earlier_run)?;
        if let Some(problem) = &row.problem {
            bad_rows.add(row.line, problem, &row.fields);
        }
        if !bad_rows.is_empty() {
            return Ok(());
        }
        if let (Some(shelf), Some(question)) = (shelf, row.question()) {
            let rules = &self.planner.rules;
            // A redo chooses rows by their old results, so a changed row keeps its task. Only an id tells such a row
            // from one that was inserted.
            let keeps_changed = rules.redo.is_some() && rules.accept_changes && row.has_own_id;
            let keys = RowKeys {
                number: row.number,
                fingerprint: row.fingerprint(),
                question,
                fields: &row.fields,
                keeps_changed,
            };
            let mut must_wait = false;
            for id in rules.repeats.ids(&row.id) {
                must_wait |= !shelf.claim(&id, keys)?;
            }
            if must_wait {
                return self.keep(&row, OUTSIDE_ANY_SAMPLE);
            }
        }
        self.plan(&row, earlier_run)
    }

    /// For the rows whose stored tasks could not be told until all had been read.
    fn plan_waiting_rows(&mut self, shelf: &mut Shelf<'_>, earlier_run: Option<&Archive>) -> Result<()> {
        shelf.match_waiting()?;
        let mut after = 0;
        while let Some(number) = shelf.next_waiting_row(after)?
            && let Some(row) = self.next_kept(number - 1, OUTSIDE_ANY_SAMPLE)?
        {
            after = number;
            if let Some(problem) = &row.problem {
                return Err(JobError::new(problem));
            }
            self.plan(&row, earlier_run)?;
        }
        Ok(())
    }

    /// Queues the row's tasks, or offers it to the sample.
    fn plan(&mut self, row: &CheckedRow, earlier_run: Option<&Archive>) -> Result<()> {
        let is_within_limit = self.planner.rules.limit.is_none_or(|limit| row.number <= limit);
        match self.planner.rules.sample {
            None if is_within_limit => return self.queue(row, earlier_run),
            Some(sample) if is_within_limit => self.offer_to_sample(row, sample.rank(&row.id), sample.rows)?,
            _ => {}
        }
        self.planner.check_unchanged(row, earlier_run)
    }

    /// Keeps the row if it is in the sample so far. Later rows may push it out.
    fn offer_to_sample(&mut self, row: &CheckedRow, rank: i64, sample_size: u64) -> Result<()> {
        self.sampled_ranks.push(rank);
        if self.sampled_ranks.len() as u64 > sample_size && self.sampled_ranks.pop() == Some(rank) {
            return Ok(());
        }
        self.keep(row, rank)
    }

    fn keep(&self, row: &CheckedRow, rank: i64) -> Result<()> {
        let fields = row.source().to_string();
        let candidate = Candidate { number: row.number, id: row.id.clone(), line: row.line, fields };
        Ok(self.rows.add_candidate(rank, &candidate)?)
    }

    fn queue_sample(&mut self, earlier_run: Option<&Archive>) -> Result<()> {
        let Some(&highest_rank) = self.sampled_ranks.peek() else { return Ok(()) };
        let mut after = 0;
        while let Some(row) = self.next_kept(after, highest_rank)? {
            after = row.number;
            if let Some(problem) = &row.problem {
                return Err(JobError::new(problem));
            }
            self.queue(&row, earlier_run)?;
        }
        Ok(())
    }

    fn next_kept(&self, after: u64, highest_rank: i64) -> Result<Option<CheckedRow>> {
        let Some(Candidate { number, id, line, fields }) = self.rows.next_candidate(after, highest_rank)? else {
            return Ok(None);
        };
        let fields = Ok(serde_json::from_str(&fields).map_err(JobError::new)?);
        Ok(Some(CheckedRow::new(number, Row { line, id: Ok(Some(id)), fields }, &self.task_factory)))
    }

    /// Follows the edits that had to wait for a cluster's run to end, if it has. Returns whether there may have been any.
    pub(super) fn follow_waiting_edits(&mut self, archive: &Archive) -> Result<bool> {
        if !self.planner.edits.must_wait || archive.manifest()?.unfinished_cluster_run.is_some() {
            return Ok(false);
        }
        self.planner.edits.must_wait = false;
        let snapshot = archive.snapshot_to_write()?;
        let mut after = 0;
        while let Some(row) = self.next_kept(after, OUTSIDE_ANY_SAMPLE)? {
            after = row.number;
            for id in self.planner.rules.repeats.ids(&row.id) {
                if let Some(stored) = archive.stored_task(&id)?.filter(|task| task.fingerprint != row.fingerprint()) {
                    // A row that has changed is left for the next run to refuse.
                    self.planner.edits.follow_unless_changed(&EditedTask { archive, id: &id, stored, row: &row })?;
                }
            }
        }
        snapshot.commit()?;
        Ok(true)
    }

    fn queue(&mut self, row: &CheckedRow, earlier_run: Option<&Archive>) -> Result<()> {
        for (position, id) in self.tasks_of(row) {
            if let Some(past) = self.planner.decide(row, &id, earlier_run)? {
                self.rows
                    .enqueue(position, &QueuedRow { id: id.to_string(), past, fields: row.source().to_string() })?;
            }
        }
        Ok(())
    }

    /// Adds one row of a stream, and gives those of its tasks that are to run. A bad row's tasks fail.
    pub(super) fn add_streamed_row(&mut self, row: Row) -> Result<Vec<Task>> {
        let earlier_run = self.earlier_run.clone();
        let earlier_run = earlier_run.as_ref().map(|archive| archive.lock());
        let mut row = CheckedRow::new(self.row_count + 1, row, &self.task_factory);
        self.register(&mut row, earlier_run.as_deref())?;
        let mut tasks = Vec::new();
        for (_, id) in self.tasks_of(&row) {
            let Some(past) = self.planner.decide(&row, &id, earlier_run.as_deref())? else { continue };
            let task = match &row.problem {
                Some(problem) => {
                    let error = TaskError::bad_task(format!("line {}: {problem}", row.line));
                    Task::new("").agent(self.task_factory.name()).input(row.fields.clone()).failing(error)
                }
                None => self.task(row.source().clone()),
            };
            tasks.push(self.planner.prepare(task, &id, past));
        }
        Ok(tasks)
    }

    /// The next few queued tasks. Empty once there are no more.
    pub(super) fn next_page(&mut self) -> Result<Vec<Task>> {
        let mut tasks = Vec::new();
        for row in self.rows.next_page()? {
            let fields = serde_json::from_str(&row.fields).map_err(JobError::new)?;
            tasks.push(self.planner.prepare(self.task(fields), &row.id, row.past));
        }
        Ok(tasks)
    }

    fn task(&self, fields: Value) -> Task {
        // Of what has been checked, only a file can have gone bad since.
        let fields_if_bad = if self.task_factory.opens_files() { fields.clone() } else { Value::Null };
        match self.task_factory.task_of_row(fields) {
            Ok(task) => task,
            Err(problem) => Task::new("").input(fields_if_bad).failing(TaskError::bad_task(problem)),
        }
    }

    /// The position in the index, counting from one, and the id of each of a row's tasks.
    fn tasks_of(&self, row: &CheckedRow) -> Vec<(u64, Arc<str>)> {
        let repeats = self.planner.rules.repeats;
        let first = (row.number - 1) * u64::from(repeats.count()) + 1;
        (first..).zip(repeats.ids(&row.id)).collect()
    }

    /// Counts the row, and gives it a unique id. A repeated one is its problem.
    fn register(&mut self, row: &mut CheckedRow, earlier_run: Option<&Archive>) -> Result<()> {
        self.row_count += 1;
        self.prompt_bytes += row.size;
        if self.has_float_ids
            && let Some(archive) = earlier_run
        {
            row.id = archive.id_as_stored(std::mem::take(&mut row.id))?;
        }
        while let Some(first_line) = self.insert(row)? {
            row.problem.get_or_insert(format!("the id `{}` is repeated; it is also on line {first_line}", row.id));
            row.id = format!("{}#{}", row.id, row.number);
        }
        self.columns.add(&row.fields);
        if self.planner.edits.must_wait && row.problem.is_none() {
            self.keep(row, OUTSIDE_ANY_SAMPLE)?;
        }
        if let Some(list) = &mut self.row_list {
            list.add(row, self.planner.rules.repeats.ids(&row.id))?;
        }
        Ok(())
    }

    /// If the row's id is taken, adds nothing and gives the line that has it.
    fn insert(&mut self, row: &CheckedRow) -> Result<Option<u64>> {
        for (position, id) in self.tasks_of(row) {
            if !self.rows.insert(position, &id, row.line, row.size)? {
                return Ok(Some(self.rows.line_of(&id)?));
            }
            self.planner.see(&row.id, &id);
        }
        Ok(None)
    }
}
