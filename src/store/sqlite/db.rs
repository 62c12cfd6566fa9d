//! A connection to a store's file, and the compression of the text in it.
//!
//! Each piece of text is compressed alone, so that it can be read or erased alone. What tasks have in common, such as
//! field names and the prompt's template, is in one dictionary: the text of the store's first completed task.

use std::cell::RefCell;
use std::fmt;
use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use rusqlite::types::FromSql;
use rusqlite::{Connection, Params, Row};
use zstd::zstd_safe::{self, CCtx, CDict, DCtx, DDict};

use super::error::FileError;
use super::format::checksum;

/// Higher levels save a few percent, and take longer than the rest of a write.
const LEVEL: i32 = 1;
/// SQLite stores no longer value, so a header that claims more is damaged.
const MAX_TEXT_BYTES: u64 = 1 << 30;

thread_local! {
    static COMPRESSOR: RefCell<CCtx<'static>> = RefCell::new(CCtx::create());
    static DECOMPRESSOR: RefCell<DCtx<'static>> = RefCell::new(DCtx::create());
}

/// Compresses text for one store, on any thread. Clones share the dictionary once there is one.
#[derive(Clone, Default)]
pub(super) struct Packer(Arc<OnceLock<(CDict<'static>, DDict<'static>)>>);

/// Compressed text, and the checksum of what it was.
pub(super) struct Packed {
    pub(super) checksum: u32,
    pub(super) bytes: Vec<u8>,
}

impl Packer {
    pub(super) fn pack(&self, text: impl AsRef<[u8]>) -> Result<Packed, FileError> {
        let text = text.as_ref();
        let mut bytes = Vec::with_capacity(zstd_safe::compress_bound(text.len()));
        let packed = COMPRESSOR.with_borrow_mut(|context| match self.0.get() {
            Some((dictionary, _)) => context.compress_using_cdict(&mut bytes, text, dictionary),
            None => context.compress(&mut bytes, text, LEVEL),
        });
        packed.map_err(|code| std::io::Error::other(zstd_safe::get_error_name(code)))?;
        Ok(Packed { checksum: checksum(text), bytes })
    }
}

crate::text::debug_only!(Packer);

#[derive(Debug)]
pub(super) struct Db {
    connection: Connection,
    packer: Packer,
    /// Holds the file, if that is a copy. It is declared last, so that it is deleted after the connection has closed.
    pub(super) temporary_folder: Option<tempfile::TempDir>,
}

impl Deref for Db {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.connection
    }
}

impl Db {
    pub(super) fn new(connection: Connection) -> Self {
        Self { connection, packer: Packer::default(), temporary_folder: None }
    }

    #[cfg(all(test, feature = "server"))]
    pub(super) fn into_connection(self) -> Connection {
        self.connection
    }

    /// With the store's dictionary, if it has one by now.
    pub(super) fn packer(&self) -> Result<&Packer, FileError> {
        if !self.has_dictionary()
            && let Some(content) = self.optional::<Vec<u8>>("SELECT content FROM dictionary", [])?
        {
            let loaded = CDict::try_create(&content, LEVEL).zip(DDict::try_create(&content));
            let _ = self.packer.0.set(loaded.ok_or_else(|| damaged("its dictionary cannot be read"))?);
        }
        Ok(&self.packer)
    }

    pub(super) fn has_dictionary(&self) -> bool {
        self.packer.0.get().is_some()
    }

    /// The text in `column`, checked against the checksum in the column before it.
    pub(super) fn unpack(&self, row: &Row<'_>, column: usize) -> Result<String, FileError> {
        let unreadable = || damaged("an entry does not match its checksum");
        let bytes = row.get_ref(column)?.as_blob().map_err(|_| unreadable())?;
        let length = zstd_safe::get_frame_content_size(bytes).ok().flatten().filter(|&length| length <= MAX_TEXT_BYTES);
        let mut text = Vec::with_capacity(length.ok_or_else(unreadable)? as usize);
        // What was compressed before there was a dictionary reads the same with one.
        let dictionary = self.packer()?.0.get();
        let unpacked = DECOMPRESSOR.with_borrow_mut(|context| match dictionary {
            Some((_, dictionary)) => context.decompress_using_ddict(&mut text, bytes, dictionary),
            None => context.decompress(&mut text, bytes),
        });
        if unpacked.is_err() || row.get::<_, u32>(column - 1)? != checksum(&text) {
            return Err(unreadable());
        }
        String::from_utf8(text).map_err(|_| unreadable())
    }

    pub(super) fn run(&self, sql: &str, values: impl Params) -> Result<(), FileError> {
        Ok(self.prepare_cached(sql)?.execute(values).map(drop)?)
    }

    pub(super) fn exists(&self, sql: &str, values: impl Params) -> Result<bool, FileError> {
        Ok(self.prepare_cached(sql)?.exists(values)?)
    }

    /// The one value of a query that always has a row.
    pub(super) fn value<T: FromSql>(&self, sql: &str, values: impl Params) -> Result<T, FileError> {
        Ok(self.prepare_cached(sql)?.query_row(values, |row| row.get(0))?)
    }

    pub(super) fn optional<T: FromSql>(&self, sql: &str, values: impl Params) -> Result<Option<T>, FileError> {
        self.first(sql, values, |row| Ok(row.get(0)?))
    }

    pub(super) fn first<T>(
        &self,
        sql: &str,
        values: impl Params,
        read: impl ReadRow<T>,
    ) -> Result<Option<T>, FileError> {
        self.prepare_cached(sql)?.query_and_then(values, read)?.next().transpose()
    }

    /// Collects what `read` makes of each row. If that is `()`, it only visits them.
    pub(super) fn all<T, C>(&self, sql: &str, values: impl Params, read: impl ReadRow<T>) -> Result<C, FileError>
    where
        C: FromIterator<T>,
    {
        self.prepare_cached(sql)?.query_and_then(values, read)?.collect()
    }

    /// Fails if the query gives any text but `ok`, as SQLite's own checks do for damage.
    pub(super) fn check(&self, sql: &str) -> Result<(), FileError> {
        self.optional(&format!("{sql} EXCEPT SELECT 'ok'"), [])?.map_or(Ok(()), |why| Err(FileError::Damaged(why)))
    }

    /// Makes `changes` all or none, within the open transaction if there is one.
    pub(super) fn atomically<T>(&self, changes: impl FnOnce() -> Result<T, FileError>) -> Result<T, FileError> {
        let transaction = self.is_autocommit().then(|| self.begin_writing()).transpose()?;
        let outcome = changes()?;
        transaction.map(rusqlite::Transaction::commit).transpose()?;
        Ok(outcome)
    }

    /// Takes the write lock at once. A transaction that began by reading would fail if another process wrote meanwhile.
    pub(super) fn begin_writing(&self) -> rusqlite::Result<rusqlite::Transaction<'_>> {
        rusqlite::Transaction::new_unchecked(self, rusqlite::TransactionBehavior::Immediate)
    }
}

pub(super) trait ReadRow<T>: FnMut(&Row<'_>) -> Result<T, FileError> {}
impl<T, F: FnMut(&Row<'_>) -> Result<T, FileError>> ReadRow<T> for F {}

/// Reads a row as a tuple.
pub(super) fn tuple<T: for<'a> TryFrom<&'a Row<'a>, Error = rusqlite::Error>>(row: &Row<'_>) -> Result<T, FileError> {
    Ok(row.try_into()?)
}

pub(super) fn damaged(why: impl fmt::Display) -> FileError {
    FileError::Damaged(why.to_string())
}
