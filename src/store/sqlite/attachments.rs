//! The contents of attachments, each kept once however many tasks have it.

use rusqlite::OptionalExtension;

use super::db::Db;
use super::error::FileError;
use super::format::checksum;

pub(super) fn keep(db: &Db, task: &str, digest: &str, content: &[u8]) -> Result<(), FileError> {
    if !db.prepare_cached("SELECT 1 FROM attachments WHERE digest = ?")?.exists([digest])? {
        db.prepare_cached("INSERT INTO attachments VALUES (?, ?, ?)")?.execute((digest, checksum(content), content))?;
    }
    db.prepare_cached("INSERT OR IGNORE INTO attachment_uses VALUES (?, ?)")?.execute((digest, task))?;
    Ok(())
}

pub(super) fn read(db: &Db, digest: &str) -> Result<Option<Vec<u8>>, FileError> {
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
pub(super) fn erase_of_session(db: &Db, session: &str) -> Result<(), FileError> {
    const FORGET_USES: &str = "DELETE FROM attachment_uses WHERE task IN (SELECT id FROM tasks WHERE session = ?)";
    if db.execute(FORGET_USES, [session])? > 0 {
        db.execute("DELETE FROM attachments WHERE digest NOT IN (SELECT digest FROM attachment_uses)", [])?;
    }
    Ok(())
}
