//! The contents of attachments, each kept once however many tasks have it.

use rusqlite::{Connection, OptionalExtension};

use super::error::FileError;
use super::format;

pub(super) fn keep(db: &Connection, task: &str, digest: &str, content: &[u8]) -> Result<(), FileError> {
    if !db.prepare_cached("SELECT 1 FROM attachments WHERE digest = ?")?.exists([digest])? {
        db.prepare_cached("INSERT INTO attachments VALUES (?, ?, ?)")?.execute((digest, checksum(content), content))?;
    }
    db.prepare_cached("INSERT OR IGNORE INTO attachment_uses VALUES (?, ?)")?.execute((digest, task))?;
    Ok(())
}

pub(super) fn read(db: &Connection, digest: &str) -> Result<Option<Vec<u8>>, FileError> {
    if !format::is_current(db)? {
        return Ok(None);
    }
    let mut select = db.prepare_cached("SELECT checksum, content FROM attachments WHERE digest = ?")?;
    let stored: Option<(u32, Vec<u8>)> = select.query_row([digest], |row| row.try_into()).optional()?;
    match stored {
        Some((sum, content)) if sum != checksum(&content) => {
            Err(FileError::Damaged("an attachment does not match its checksum".to_owned()))
        }
        stored => Ok(stored.map(|(_, content)| content)),
    }
}

/// Erases those that only the tasks of `session` have.
pub(super) fn erase_of_session(db: &Connection, session: &str) -> Result<(), FileError> {
    const FORGET_USES: &str = "DELETE FROM attachment_uses WHERE task IN (SELECT id FROM tasks WHERE session = ?)";
    if db.execute(FORGET_USES, [session])? > 0 {
        db.execute("DELETE FROM attachments WHERE digest NOT IN (SELECT digest FROM attachment_uses)", [])?;
    }
    Ok(())
}

fn checksum(content: &[u8]) -> u32 {
    xxhash_rust::xxh3::xxh3_64(content) as u32
}
