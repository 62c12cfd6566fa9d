//! Reads typed values from a row, and verifies those that have a checksum.

use rusqlite::types::{Assign, FromSql, FromSqlError, FromSqlResult, ValueRef};
use rusqlite::{Row, ToSql};
use serde::de::DeserializeOwned;

use super::db::damaged;
use super::error::FileError;
use super::format::checksum;
use crate::agent::Status;
use crate::usage::Usd;

pub(super) fn text<'a>(row: &'a Row<'_>, column: usize) -> Result<&'a str, FileError> {
    row.get_ref(column)?.as_str().map_err(damaged)
}

pub(super) fn json<T: DeserializeOwned>(row: &Row<'_>, column: usize) -> Result<T, FileError> {
    Ok(serde_json::from_str(text(row, column)?)?)
}

/// The text in `column`, unless that is null, checked against the checksum in the column before it.
pub(super) fn verified<'a>(row: &'a Row<'_>, column: usize) -> Result<Option<&'a str>, FileError> {
    let text = row.get_ref(column)?.as_str_or_null().map_err(damaged)?;
    if row.get::<_, Option<u32>>(column - 1)? != text.map(checksum) {
        return Err(damaged("an entry does not match its checksum"));
    }
    Ok(text)
}

impl FromSql for Usd {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        u64::column_result(value).map(Self::from_picos)
    }
}

impl ToSql for Status {
    fn to_sql(&self, parameter: Assign) -> rusqlite::Result<()> {
        self.to_string().into_sql(parameter)
    }
}

impl FromSql for Status {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        value.as_str()?.parse().map_err(|error| FromSqlError::Other(Box::new(error)))
    }
}
