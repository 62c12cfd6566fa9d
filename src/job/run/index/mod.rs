//! Reads the rows, and queues the tasks that are to run.
//!
//! Each row is checked, compared with the store and kept in a [`RowIndex`] as it is read. The run
//! then takes its tasks from there, so a file that changes meanwhile changes nothing.

mod file;

use std::collections::BinaryHeap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Map, Value};

use super::edits::OtherVariants;
use super::planner::Planner;
use super::row::CheckedRow;
use super::row_list::RowList;
use super::rules::Rules;
use crate::agent::TaskKey;
use crate::job::data::results::InputFields;
use crate::job::data::tasks::Row;
use crate::job::eval::Unseen;
use crate::job::setup::{TaskFactory, TaskSizes};
use crate::job::{JobError, Result};
use crate::runtime::Task;
use crate::store::Archive;
use crate::store::sqlite::row_index::RowIndex;

const OUTSIDE_ANY_SAMPLE: i64 = i64::MAX;

pub(super) struct Index {
    pub(super) rows: RowIndex,
    /// One for each variant that the run takes, and never none.
    pub(super) factories: Vec<Arc<TaskFactory>>,
    pub(super) planner: Planner,
    /// The store, if it holds an earlier run. It is shared, so that a snapshot of it does not borrow the index.
    earlier_run: Option<Arc<Mutex<Archive>>>,
    /// The store, from which duplicates take their outcomes. It is set once there is one, if the run has any use for it.
    pub(super) store: Option<Archive>,
    /// Whether that store has ids such as `7.0`, which the first release did not read as `7`.
    has_float_ids: bool,
    /// The rows that have been read.
    pub(super) row_count: u64,
    /// The same as each variant sees them.
    pub(super) sizes: Vec<TaskSizes>,
    /// The variants that have tasks in the store, and that the run does not take.
    other_variants: Option<OtherVariants>,
    /// Fields that some row must have, besides those that the factories need.
    pub(super) unseen: Unseen,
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
    pub(super) fn new(
        factories: Vec<Arc<TaskFactory>>,
        planner: Planner,
        earlier_run: Option<Archive>,
    ) -> Result<Self> {
        let manifest = earlier_run.as_ref().map(Archive::manifest).transpose()?;
        Ok(Self {
            rows: RowIndex::new()?,
            sizes: vec![TaskSizes::default(); factories.len()],
            other_variants: manifest
                .as_ref()
                .and_then(|manifest| OtherVariants::of(manifest, &factories, &planner.rules)),
            factories,
            store: None,
            planner,
            has_float_ids: manifest.is_some_and(|manifest| manifest.has_float_ids),
            earlier_run: earlier_run.map(|archive| Arc::new(Mutex::new(archive))),
            row_count: 0,
            unseen: Unseen::default(),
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

    pub(super) fn tasks_per_row(&self) -> u64 {
        self.factories.len() as u64 * u64::from(self.planner.rules.naming.repeats.count())
    }

    /// The properties of the output schemas.
    pub(super) fn answer_fields(&self) -> Map<String, Value> {
        let mut fields = Map::new();
        for (name, schema) in self.factories.iter().flat_map(|factory| &factory.answer_fields) {
            // Where variants disagree, the values decide the type.
            fields
                .entry(name)
                .and_modify(|known| {
                    if known != schema {
                        *known = Value::Null
                    }
                })
                .or_insert(schema.clone());
        }
        fields
    }

    /// Has the ids of an earlier run's tasks follow this run's naming. With a shelf, that moves them.
    fn adopt_naming(&self, archive: &Archive, has_shelf: bool) -> Result<()> {
        let (had_variants, has_variants) =
            (archive.manifest()?.naming().has_variants, self.planner.rules.naming.has_variants);
        if had_variants == has_variants {
            return Ok(());
        }
        archive.choose_variants(&self.chosen_variants())?;
        if !has_shelf {
            archive.rename_to_base()?;
        }
        Ok(())
    }

    pub(super) fn prepare_for_stream(&self) -> Result<()> {
        let Some(archive) = self.earlier_run.clone() else { return Ok(()) };
        let archive = archive.lock();
        let snapshot = archive.snapshot_to_write()?;
        self.adopt_naming(&archive, false)?;
        Ok(snapshot.commit()?)
    }

    /// Empty unless ids have variants.
    pub(super) fn chosen_variants(&self) -> Vec<Arc<str>> {
        let named = self.factories.iter().filter(|_| self.planner.rules.naming.has_variants);
        named.map(|factory| factory.variant_name()).collect()
    }

    fn queue(&mut self, views: &[CheckedRow], earlier_run: Option<&Archive>) -> Result<()> {
        for (position, row, key) in self.tasks_of(views) {
            if let Some(queued) = self.plan_task(row, &key, earlier_run)? {
                self.rows.enqueue(position, &queued)?;
            }
        }
        Ok(())
    }

    /// Adds one row of a stream, and gives those of its tasks that are to run. A bad row's tasks fail.
    pub(super) fn add_streamed_row(&mut self, row: Row) -> Result<Vec<Task>> {
        let earlier_run = self.earlier_run.clone();
        let earlier_run = earlier_run.as_ref().map(|archive| archive.lock());
        let mut views = CheckedRow::in_each(self.row_count + 1, row, &self.factories);
        self.register(&mut views, earlier_run.as_deref())?;
        let mut tasks = Vec::new();
        for (_, row, key) in self.tasks_of(&views) {
            let Some(queued) = self.plan_task(row, &key, earlier_run.as_deref())? else { continue };
            match &row.problem {
                Some(problem) => {
                    let task = row.factory.bad_task(row.fields.clone(), format!("line {}: {problem}", row.line));
                    tasks.push(self.prepare(task, key, &queued)?);
                }
                None => tasks.extend(self.tasks_of_page(vec![queued])?),
            }
        }
        self.planner.refuse_changed_rows()?;
        Ok(tasks)
    }

    /// The position in the index, counting from one, and the key of each of a row's tasks. The variants of one repeat
    /// follow each other, so that they run together.
    fn tasks_of<'a>(&self, views: &'a [CheckedRow]) -> impl Iterator<Item = (u64, &'a CheckedRow, TaskKey)> + use<'a> {
        let naming = self.planner.rules.naming;
        let first = (views[0].number - 1) * self.tasks_per_row() + 1;
        let of_repeat = move |key: TaskKey| {
            let variant = move |row: &CheckedRow| naming.has_variants.then(|| row.factory.variant_name());
            views.iter().map(move |row| (row, TaskKey { variant: variant(row), ..key.clone() }))
        };
        (first..).zip(views[0].keys(naming).flat_map(of_repeat)).map(|(position, (row, key))| (position, row, key))
    }

    /// Counts the row, and gives it a unique id. A repeated one is its problem.
    fn register(&mut self, views: &mut [CheckedRow], earlier_run: Option<&Archive>) -> Result<()> {
        self.row_count += 1;
        if self.has_float_ids
            && let Some(archive) = earlier_run
        {
            let id = archive.id_as_stored(views[0].id.clone(), self.planner.rules.naming)?;
            views.iter_mut().for_each(|row| row.id.clone_from(&id));
        }
        while let Some(first_line) = self.insert(views)? {
            for row in &mut *views {
                row.problem.get_or_insert(format!("the id `{}` is repeated; it is also on line {first_line}", row.id));
                row.id = format!("{}#{}", row.id, row.number);
            }
        }
        self.count_duplicates(views)?;
        let row = &views[0];
        self.columns.add(&row.fields);
        if let Some((others, archive)) = self.other_variants.as_ref().zip(earlier_run) {
            archive.atomically(|| self.planner.edits.follow_in(others, archive, row, self.planner.rules.naming))?;
        }
        if self.planner.edits.must_wait && row.problem.is_none() {
            self.keep(row, OUTSIDE_ANY_SAMPLE)?;
        }
        let ids = self.tasks_of(views).map(|(.., key)| key.id());
        self.row_list.as_mut().map(|list| list.add(row, ids)).transpose()?;
        Ok(())
    }

    /// Notes how many earlier rows ask the same, if anything depends on that.
    fn count_duplicates(&mut self, views: &[CheckedRow]) -> Result<()> {
        let Rules { has_cache, dedupes, naming, .. } = self.planner.rules;
        for (row, sizes) in views.iter().zip(&mut self.sizes) {
            sizes.tasks += 1;
            sizes.bytes += row.size;
            let mut is_duplicate = false;
            for key in (has_cache || dedupes).then(|| row.keys(naming)).into_iter().flatten() {
                let Some(question) = row.question_of_task(&key) else { break };
                is_duplicate = self.rows.count_question(question, &key.id())? > 0;
            }
            if is_duplicate {
                sizes.duplicates += 1;
                sizes.duplicate_bytes += row.size;
            }
        }
        Ok(())
    }

    /// If the row's id is taken, adds nothing and gives the line that has it.
    fn insert(&mut self, views: &[CheckedRow]) -> Result<Option<u64>> {
        for (position, row, key) in self.tasks_of(views) {
            let id = key.id();
            if !self.rows.insert(position, &id, row.line, row.size)? {
                return Ok(Some(self.rows.line_of(&id)?));
            }
            self.planner.see(&row.id, &id);
        }
        Ok(None)
    }
}
