//! Moves the journals, results and notes of formats 1 and 2 into the tables of format 3.
//!
//! Text is carried over as it is, since decoding and encoding it could change the last digit of a number. A damaged
//! entry or line stays damaged, and locks no other task away.

use std::collections::HashMap;

use rusqlite::Row;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use crate::agent::{Record, Scoring, TaskKey, TaskResult, TaskState};
use crate::store::sqlite::{Db, FileError, Manifest, ResultRow, TotalsChange, columns, journal};

/// The name of each note, and its field in the manifest.
const NOTES: [(&str, &str); 15] = [
    ("simulated agents", "model_kinds"),
    ("scores", "scores_version"),
    ("repeats", "repeats"),
    ("sampled", "is_after_sample"),
    ("redo", "redo"),
    ("used fields", "used_fields"),
    ("reads files", "reads_files"),
    ("answer shape", "answer_shape"),
    ("output", "output_name"),
    ("final output", "final_output"),
    ("written output", "written_output"),
    ("budget", "budget"),
    ("cluster", "unfinished_cluster_run"),
    ("cluster footing", "cluster_checkpoint"),
    ("moves of tasks", "moves"),
];

pub(super) fn move_contents(db: &Db, from: usize) -> Result<(), FileError> {
    let manifest = manifest_from_notes(db)?;
    let status = json!({"progress": note(db, "progress")?, "projection": note(db, "projection")?});
    db.execute("INSERT INTO run VALUES (?, ?)", (serde_json::to_string(&manifest)?, status.to_string()))?;
    let mut unsettled = 0_i64;
    for task in db.prepare("SELECT key, id FROM tasks")?.query_map([], |row| <(i64, String)>::try_from(row))? {
        let (key, id) = task?;
        let (records, is_whole) = move_journal(db, key)?;
        unsettled = unsettled.saturating_add(TotalsChange::of(&records).unsettled.max(0));
        move_result(db, key, &manifest.naming().key_of(&id), is_whole.then(|| records.into()))?;
        journal::offer_as_dictionary(db, key)?;
    }
    // Format 1 did not keep this sum.
    if from == 1 {
        db.execute("UPDATE totals SET unsettled = ?", [unsettled])?;
    }
    Ok(db.execute_batch("DROP TABLE old_journal; DROP TABLE old_results; DROP TABLE scores; DROP TABLE notes")?)
}

/// A note that could not be read counted as absent.
fn note(db: &Db, name: &str) -> Result<Value, FileError> {
    let note = db.first("SELECT value FROM notes WHERE name = ?", [name], |row| Ok(columns::json(row, 0).ok()))?;
    Ok(note.flatten().unwrap_or_default())
}

fn manifest_from_notes(db: &Db) -> Result<Manifest, FileError> {
    let mut fields = Map::new();
    for (name, field) in NOTES {
        let value = note(db, name)?;
        if serde_json::from_value::<Manifest>(json!({field: value})).is_ok() {
            fields.insert(field.to_owned(), value);
        }
    }
    let mut manifest: Manifest = serde_json::from_value(fields.into())?;
    let job = note(db, "job")?;
    manifest.job = serde_json::from_value(job.clone()).ok().map(super::identity::from_phrases);
    manifest.redo.iter_mut().for_each(|redo| redo.salt = job.clone());
    manifest.has_float_ids = db.exists("SELECT 1 FROM tasks WHERE id LIKE '%.0'", [])?;
    Ok(manifest)
}

/// Returns the records that can be read, and whether those are all.
fn move_journal(db: &Db, key: i64) -> Result<(Vec<Record>, bool), FileError> {
    const MOVE: &str = "INSERT INTO journal SELECT rowid, task, position, count, ?, charge, checksum, ? FROM old_journal WHERE rowid = ?";
    let mut select =
        db.prepare_cached("SELECT rowid, checksum, records FROM old_journal WHERE task = ? ORDER BY position")?;
    let mut rows = select.query([key])?;
    let (mut all, mut is_whole) = (Vec::new(), true);
    while let Some(row) = rows.next()? {
        let records: Option<Vec<Record>> = intact_text(row, 2).and_then(|text| serde_json::from_str(text).ok());
        let marks = records.as_deref().map_or(u8::MAX, journal::marks);
        let text = db.packer()?.pack(row.get_ref(2)?.as_bytes().unwrap_or_default())?;
        db.run(MOVE, (marks, text.bytes, row.get::<_, i64>(0)?))?;
        is_whole &= records.is_some();
        all.extend(records.into_iter().flatten());
    }
    Ok((all, is_whole))
}

fn intact_text<'a>(row: &'a Row<'_>, column: usize) -> Option<&'a str> {
    columns::verified(row, column).ok().flatten()
}

/// A line gains the fields that its release lacked. One that is damaged is made anew from the journal.
fn move_result(db: &Db, key: i64, task: &TaskKey, state: Option<TaskState>) -> Result<(), FileError> {
    const RESULT: &str = "SELECT checksum, line, scoring FROM old_results LEFT JOIN scores USING (task) WHERE task = ?";
    let mut select = db.prepare_cached(RESULT)?;
    let mut rows = select.query([key])?;
    let Some(row) = rows.next()? else { return Ok(()) };
    let scoring: Option<Scoring> = columns::json(row, 2).ok();
    let derived = state.and_then(|state| state.up_to_result().result(task));
    let old: Option<HashMap<&str, &RawValue>> = intact_text(row, 1).and_then(|line| serde_json::from_str(line).ok());
    if old.is_none() && derived.is_none() {
        const DAMAGED: &str =
            "INSERT INTO results SELECT key, state, 0, NULL, NULL, NULL, 0, x'' FROM tasks WHERE key = ?";
        return Ok(db.execute(DAMAGED, [key]).map(drop)?);
    }
    let unknown =
        || TaskResult { answer_cost_usd: None, judge_cost_usd: None, ..TaskResult::blank(task, Ok(Value::Null)) };
    // The scores have a column of their own.
    let newer = json!(TaskResult { scores: Map::new(), ..derived.unwrap_or_else(unknown) });
    let field = |(name, value): (&String, &Value)| match old.as_ref().and_then(|old| old.get(name.as_str())) {
        Some(text) => format!("\"{name}\":{text}"),
        None => format!("\"{name}\":{value}"),
    };
    let line = format!("{{{}}}", newer.as_object().into_iter().flatten().map(field).collect::<Vec<_>>().join(","));
    ResultRow::with_line(&serde_json::from_str(&line)?, line)?.write(db, key, scoring.as_ref())
}
