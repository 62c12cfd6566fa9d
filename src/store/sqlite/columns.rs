//! Reads typed values from a row, and verifies those that have a checksum.

use rusqlite::types::{Assign, FromSql, FromSqlError, FromSqlResult, ValueRef};
use rusqlite::{Row, ToSql};
use serde::de::DeserializeOwned;

use super::error::FileError;
use super::format::checksum;
use crate::agent::{Record, TaskState};

pub(super) fn text<'a>(row: &'a Row<'_>, column: usize) -> Result<&'a str, FileError> {
    row.get_ref(column)?.as_str().map_err(|error| FileError::Damaged(error.to_string()))
}

pub(super) fn json<T: DeserializeOwned>(row: &Row<'_>, column: usize) -> Result<T, FileError> {
    Ok(serde_json::from_str(text(row, column)?)?)
}

/// The text in `column`, checked against the checksum in the column before it.
pub(super) fn verified<'a>(row: &'a Row<'_>, column: usize) -> Result<&'a str, FileError> {
    let text = text(row, column)?;
    if row.get::<_, u32>(column - 1)? != checksum(text) {
        return Err(FileError::Damaged("an entry does not match its checksum".to_owned()));
    }
    Ok(text)
}

/// The verified records of one append.
pub(super) fn records(row: &Row<'_>, column: usize) -> Result<Vec<Record>, FileError> {
    Ok(serde_json::from_str(verified(row, column)?)?)
}

impl ToSql for TaskState {
    fn to_sql(&self, parameter: Assign) -> rusqlite::Result<()> {
        self.to_string().into_sql(parameter)
    }
}

impl FromSql for TaskState {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        value.as_str()?.parse().map_err(|error| FromSqlError::Other(Box::new(error)))
    }
}
