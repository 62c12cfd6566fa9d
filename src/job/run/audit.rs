//! Compares an output with its store, before the store is trusted to replace it.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind};
use std::ops::ControlFlow;
use std::path::Path;

use serde::Deserialize;
use serde_json::Value;

use super::digest::Digest;
use crate::agent::{BASE, Naming, Record, TaskKey, TaskState};
use crate::job::data::results::{Format, formula, is_cell_of};
use crate::job::data::tasks::Tasks;
use crate::job::{JobError, Result};
use crate::store::Archive;
use crate::usage::Usage;

/// The fields that a write-off changes.
const COST_FIELDS: [&str; 3] = ["cost_usd", "cost_estimated", "judge_cost_usd"];

/// Ordered from the least serious.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Finding {
    /// The store can rebuild all that the output holds.
    Intact,
    Edited,
    /// The output shows work on this task that the store lacks.
    StoreIsBehind(String),
}

/// `name` is the output's, as the store knows it. It blocks.
pub(super) fn audit(output: &Path, name: Option<&str>, archive: &Archive) -> Result<Finding> {
    let unreadable = |error| JobError::file(output, error);
    let file = match File::open(output) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Finding::Intact),
        file => file.map_err(unreadable)?,
    };
    let _snapshot = archive.snapshot()?;
    let manifest = archive.manifest()?;
    let mut audit = Audit { output, archive, naming: manifest.naming(), known_bytes: 0, finding: Finding::Intact };
    match manifest.final_output {
        Some(last) if last.digest == Digest::of_file(output).map_err(unreadable)? => return Ok(Finding::Intact),
        // Only this shows that lines were removed or sorted.
        Some(last) if last.name.as_deref() == name => audit.finding = Finding::Edited,
        _ => {}
    }
    if let Some(start) = manifest.written_output
        && Digest::file_starts_with(output, start).map_err(unreadable)?
    {
        audit.known_bytes = start.length;
    }
    match Format::of(output)? {
        Format::Csv => audit.read_table(file)?,
        Format::Parquet | Format::Workbook => audit.read_typed_table()?,
        Format::JsonLines | Format::Answers => audit.read_lines(file)?,
    }
    Ok(audit.finding)
}

/// What a line or a row of the output says about its task.
#[derive(Deserialize)]
struct Claim {
    id: String,
    status: String,
    #[serde(default)]
    usage: Usage,
}

struct Audit<'a> {
    output: &'a Path,
    archive: &'a Archive,
    naming: Naming,
    /// The length of a start that is known to be the store's. It may end within a line.
    known_bytes: u64,
    /// The most serious so far.
    finding: Finding,
}

impl Audit<'_> {
    fn read_lines(&mut self, file: File) -> Result<()> {
        let mut file = BufReader::with_capacity(128 << 10, file);
        let mut line = Vec::new();
        let mut end = 0;
        while file.read_until(b'\n', &mut line).map_err(|error| self.unreadable(error))? > 0 {
            end += line.len() as u64;
            if end <= self.known_bytes {
                line.clear();
                continue;
            }
            match serde_json::from_slice(&line) {
                Ok(claim) => self.compare(&claim, |stored| is_line_of(line.trim_ascii_end(), stored))?,
                // A crash may have torn the last line.
                Err(error) if error.is_eof() && !line.ends_with(b"\n") => {}
                Err(_) => self.note(Finding::Edited),
            }
            line.clear();
        }
        Ok(())
    }

    fn read_table(&mut self, file: File) -> Result<()> {
        let mut table = csv::ReaderBuilder::new().flexible(true).from_reader(file);
        let header = table.byte_headers().map_err(|error| self.unreadable(error.into()))?;
        let header = csv::StringRecord::from_byte_record_lossy(header.clone());
        let mut rows = table.into_byte_records().peekable();
        while let Some(row) = rows.next() {
            let next_start = rows.peek().and_then(|next| next.as_ref().ok()?.position());
            if next_start.is_some_and(|start| start.byte() <= self.known_bytes) {
                continue;
            }
            let row = csv::StringRecord::from_byte_record_lossy(row.map_err(|error| self.unreadable(error.into()))?);
            // A crash may have torn the last row.
            if row.len() < header.len() && rows.peek().is_none() {
                break;
            }
            let row = TableRow { header: &header, row: &row };
            match self.claim_of(&row)? {
                Some(claim) => self.compare(&claim, |stored| row.shows(stored))?,
                None => self.note(Finding::Edited),
            }
        }
        Ok(())
    }

    /// Such a file is written whole, so one that is not as it was left has been edited, or is another store's.
    fn read_typed_table(&mut self) -> Result<()> {
        self.note(Finding::Edited);
        let mut outcome = Ok(());
        // One that cannot be read claims nothing.
        let _ = Tasks::file(self.output).read(&[], &mut |row| {
            let (Ok(fields), Ok(Some(id))) = (row.fields, row.id) else { return ControlFlow::Continue(()) };
            let tokens = |column: &str| fields[column].as_u64().unwrap_or(0);
            let usage = Usage::new(tokens("input_tokens"), tokens("output_tokens"));
            let status = fields["status"].as_str().unwrap_or_default().to_owned();
            outcome = self.compare(&Claim { id, status, usage }, |_| false);
            if outcome.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        });
        outcome
    }

    fn claim_of(&self, row: &TableRow<'_>) -> Result<Option<Claim>> {
        let (Some(id), Some(status)) = (row.cell("id"), row.cell("status")) else { return Ok(None) };
        let tokens = |column| row.cell(column).and_then(|cell| cell.parse().ok()).unwrap_or(0);
        let usage = Usage::new(tokens("input_tokens"), tokens("output_tokens"));
        Ok(Some(Claim { id: formula::unescape(id).to_owned(), status: status.to_owned(), usage }))
    }

    fn compare(&mut self, claim: &Claim, matches: impl Fn(&str) -> bool) -> Result<()> {
        let stored = self.archive.result_line(&claim.id)?;
        if stored.as_deref().is_some_and(&matches) {
            return Ok(());
        }
        if !matches!(&*claim.status, "completed" | "failed") {
            self.note(Finding::Edited);
            return Ok(());
        }
        // A task's tokens only ever grow, since they include its earlier attempts.
        let (key, journal) = self.task_of(&claim.id)?;
        let known = journal.spending().usage;
        let has_more_tokens =
            claim.usage.input_tokens > known.input_tokens || claim.usage.output_tokens > known.output_tokens;
        if has_more_tokens || !journal.records().iter().any(Record::ends_task) {
            self.note(Finding::StoreIsBehind(claim.id.clone()));
        } else if !earlier_lines(key, journal).any(|line| matches(&line)) {
            self.note(Finding::Edited);
        }
        Ok(())
    }

    /// A run that gave the store variants may have ended before it rewrote the output, which then has plain ids.
    fn task_of(&self, id: &str) -> Result<(TaskKey, TaskState)> {
        let journal = self.archive.state(id)?;
        if !self.naming.has_variants || !journal.records().is_empty() {
            return Ok((self.archive.key_of(id)?, journal));
        }
        let plain = Naming { has_variants: false, ..self.naming }.key_of(id);
        let journal = self.archive.state(&TaskKey { variant: Some(BASE.into()), ..plain.clone() }.id())?;
        Ok((plain, journal))
    }

    fn note(&mut self, finding: Finding) {
        if finding > self.finding {
            self.finding = finding;
        }
    }

    fn unreadable(&self, error: io::Error) -> JobError {
        JobError::file(self.output, error)
    }
}

/// Each result line that a task has had. A kill can leave the output with one that the store has since replaced.
fn earlier_lines(key: TaskKey, journal: TaskState) -> impl Iterator<Item = String> {
    let mut so_far = TaskState::default();
    journal.into_records().into_iter().filter_map(move |record| {
        let gives_result = record.ends_task() || !record.event.is_step();
        so_far.apply(record);
        serde_json::to_string(&gives_result.then(|| so_far.result(&key))??).ok()
    })
}

/// Whether `line` is the `stored` one, as it was before any migration or write-off.
fn is_line_of(line: &[u8], stored: &str) -> bool {
    if line == stored.as_bytes() {
        return true;
    }
    let (Ok(Value::Object(mut line)), Ok(Value::Object(mut stored))) =
        (serde_json::from_slice(line), serde_json::from_str(stored))
    else {
        return false;
    };
    // A later release may have added fields.
    stored.retain(|field, _| line.contains_key(field));
    if line.get("cost_estimated") == Some(&Value::Bool(true)) {
        for field in COST_FIELDS {
            line.remove(field);
            stored.remove(field);
        }
    }
    line == stored
}

struct TableRow<'a> {
    header: &'a csv::StringRecord,
    row: &'a csv::StringRecord,
}

impl TableRow<'_> {
    fn cell(&self, column: &str) -> Option<&str> {
        self.row.get(self.header.iter().position(|name| name == column)?)
    }

    /// Whether every cell is from the `stored` line, as it was before any write-off.
    fn shows(&self, stored: &str) -> bool {
        let Ok(result) = serde_json::from_str(stored) else { return false };
        let was_estimated = self.cell("cost_estimated") == Some("true");
        let mut cells = self.header.iter().zip(self.row);
        self.row.len() == self.header.len()
            && cells.all(|(column, text)| {
                (was_estimated && COST_FIELDS.contains(&column)) || is_cell_of(&result, column, text)
            })
    }
}
