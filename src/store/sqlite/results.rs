//! The `results` table, from which a results file is rebuilt without replaying any journal.
//!
//! A stored line has gaps for what the store holds elsewhere: the scores, and an input or an answer that is long. Each
//! gap is enclosed in a control character, which JSON text cannot contain. One for the scores is empty, and the others
//! say where in the journal their text is.

use std::fmt::Write;
use std::ops::Range;

use rusqlite::Row;
use rusqlite::types::ValueRef;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::db::{Db, damaged};
use super::format::checksum;
use super::journal::{HAS_ANSWER, HAS_INPUT};
use super::{FileError, columns, manifest};
use crate::agent::{Scoring, Status, TaskResult, TaskState};
use crate::usage::Usd;

const GAP: char = '\u{1}';
/// A shorter text takes little more room than a reference to it, and is read faster.
const SHORTEST_REFERENCED: usize = 64;

/// The columns that [`line`] reads.
macro_rules! line_columns {
    () => {
        "scoring_checksum, scoring, results.checksum, line"
    };
}
pub(super) use line_columns;

/// A result that is ready to be stored.
pub(super) struct ResultRow {
    pub(super) outcome: Status,
    is_estimated: bool,
    answer_cost: Option<Usd>,
    line: String,
    output: Range<usize>,
    scores: Range<usize>,
    input: Range<usize>,
}

impl ResultRow {
    pub(super) fn new(result: &TaskResult) -> Result<Self, FileError> {
        Self::with_line(result, serde_json::to_string(result)?)
    }

    /// `line` is the result's JSON, with the fields in their usual order.
    pub(super) fn with_line(result: &TaskResult, line: String) -> Result<Self, FileError> {
        #[derive(Deserialize)]
        struct Parts<'a> {
            #[serde(borrow)]
            output: &'a RawValue,
            error: &'a RawValue,
            scores: Option<&'a RawValue>,
            input: &'a RawValue,
        }
        let Parts { output, error, scores, input } = serde_json::from_str(&line)?;
        let range = |part: &RawValue| {
            let start = part.get().as_ptr().addr() - line.as_ptr().addr();
            start..start + part.get().len()
        };
        Ok(Self {
            outcome: Status::of(result),
            is_estimated: result.cost_estimated,
            answer_cost: result.answer_cost_usd,
            output: range(output),
            scores: range(error).end..range(scores.unwrap_or(error)).end,
            input: range(input),
            line,
        })
    }

    /// The task's journal must have been written first.
    pub(super) fn write(&self, db: &Db, key: i64, scoring: Option<&Scoring>) -> Result<(), FileError> {
        let mut stored = String::new();
        let mut copied = 0;
        for (range, mark) in [(&self.output, Some(HAS_ANSWER)), (&self.scores, None), (&self.input, Some(HAS_INPUT))] {
            let Some(gap) =
                mark.map_or(Ok(Some(String::new())), |mark| find(db, key, mark, &self.line[range.clone()]))?
            else {
                continue;
            };
            let _ = write!(stored, "{}{GAP}{gap}{GAP}", &self.line[copied..range.start]);
            copied = range.end;
        }
        let line = db.packer()?.pack(stored + &self.line[copied..])?;
        let (scoring_checksum, scoring) = encode(scoring)?;
        let answer_cost = self.answer_cost.map(Usd::picos);
        let row =
            (key, self.outcome, self.is_estimated, answer_cost, scoring_checksum, scoring, line.checksum, line.bytes);
        db.run("REPLACE INTO results VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)
    }
}

/// Where one of the task's last entries with `mark` has `text`: the entry, the offset and the length.
fn find(db: &Db, key: i64, mark: u8, text: &str) -> Result<Option<String>, FileError> {
    const ENTRIES: &str =
        "SELECT entry, checksum, records FROM journal WHERE task = ? AND marks & ? ORDER BY position DESC LIMIT 2";
    if text.len() < SHORTEST_REFERENCED {
        return Ok(None);
    }
    let mut select = db.prepare_cached(ENTRIES)?;
    let mut rows = select.query((key, mark))?;
    while let Some(row) = rows.next()? {
        // A damaged entry must not lock the result away.
        if let Some(offset) = memchr::memmem::find(db.unpack(row, 2).unwrap_or_default().as_bytes(), text.as_bytes()) {
            return Ok(Some(format!("{},{offset},{}", row.get::<_, i64>(0)?, text.len())));
        }
    }
    Ok(None)
}

fn referenced(db: &Db, gap: &str) -> Result<String, FileError> {
    let broken = || damaged("a result refers to text that its journal lacks");
    let mut numbers = gap.split(',').map(|number| number.parse::<usize>().ok());
    let [Some(Some(entry)), Some(Some(offset)), Some(Some(length))] = [(); 3].map(|()| numbers.next()) else {
        return Err(broken());
    };
    let text = db.first("SELECT checksum, records FROM journal WHERE entry = ?", [entry], |row| db.unpack(row, 1))?;
    text.and_then(|text| text.get(offset..offset + length).map(str::to_owned)).ok_or_else(broken)
}

fn encode(scoring: Option<&Scoring>) -> Result<(Option<u32>, Option<String>), FileError> {
    let json = scoring.filter(|scoring| !scoring.scores.is_empty()).map(serde_json::to_string).transpose()?;
    Ok((json.as_ref().map(checksum), json))
}

/// Replaces the scores of a task's result.
pub(super) fn set_scoring(db: &Db, key: i64, scoring: &Scoring) -> Result<(), FileError> {
    let (checksum, json) = encode(Some(scoring))?;
    db.run("UPDATE results SET scoring_checksum = ?, scoring = ? WHERE task = ?", (checksum, json, key))
}

/// Stores the result that `state` gives, if it has ended.
pub(super) fn renew(db: &Db, key: i64, id: &str, state: &TaskState) -> Result<(), FileError> {
    let Some(result) = state.result(&manifest::read(db)?.naming().key_of(id)) else { return Ok(()) };
    ResultRow::new(&result)?.write(db, key, state.current_scoring())
}

/// The whole line, from the [`line_columns`] that start at `first`. `None` where an outer join found no result.
pub(super) fn line(db: &Db, row: &Row<'_>, first: usize) -> Result<Option<String>, FileError> {
    #[derive(Deserialize)]
    struct Scores<'a> {
        #[serde(borrow)]
        scores: &'a RawValue,
    }
    if row.get_ref(first + 3)? == ValueRef::Null {
        return Ok(None);
    }
    let stored = db.unpack(row, first + 3)?;
    let mut line = String::with_capacity(stored.len() * 2);
    for (number, piece) in stored.split(GAP).enumerate() {
        if number % 2 == 0 {
            line += piece;
        } else if !piece.is_empty() {
            line += &referenced(db, piece)?;
        } else if let Some(scoring) = columns::verified(row, first + 1)? {
            line.extend([",\"scores\":", serde_json::from_str::<Scores<'_>>(scoring)?.scores.get()]);
        }
    }
    Ok(Some(line))
}

/// The same as a result.
pub(super) fn result(db: &Db, row: &Row<'_>, first: usize) -> Result<Option<TaskResult>, FileError> {
    Ok(line(db, row, first)?.as_deref().map(serde_json::from_str).transpose()?)
}

/// The line of a task's last attempt that ended.
pub(super) fn line_of(db: &Db, task: &str) -> Result<Option<String>, FileError> {
    const LINE: &str =
        concat!("SELECT ", line_columns!(), " FROM results WHERE task = (SELECT key FROM tasks WHERE id = ?)");
    Ok(db.first(LINE, [task], |row| line(db, row, 0))?.flatten())
}
