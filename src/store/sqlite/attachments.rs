//! The contents of attachments, each kept once however many tasks have it.

use super::db::{Db, damaged};
use super::error::FileError;
use super::format::checksum;

pub(super) fn keep(db: &Db, task: &str, digest: &str, content: &[u8]) -> Result<(), FileError> {
    if !db.exists("SELECT 1 FROM attachments WHERE digest = ?", [digest])? {
        db.run("INSERT INTO attachments VALUES (?, ?, ?)", (digest, checksum(content), content))?;
    }
    db.run("INSERT OR IGNORE INTO attachment_uses VALUES (?, ?)", (digest, task))
}

pub(super) fn read(db: &Db, digest: &str) -> Result<Option<Vec<u8>>, FileError> {
    db.first("SELECT checksum, content FROM attachments WHERE digest = ?", [digest], |row| {
        let (sum, content): (u32, Vec<u8>) = row.try_into()?;
        if sum == checksum(&content) { Ok(content) } else { Err(damaged("an attachment does not match its checksum")) }
    })
}

/// Erases those that only the tasks of `session` have.
pub(super) fn erase_of_session(db: &Db, session: &str) -> Result<(), FileError> {
    const FORGET_USES: &str = "DELETE FROM attachment_uses WHERE task IN (SELECT id FROM tasks WHERE session = ?)";
    if db.execute(FORGET_USES, [session])? > 0 {
        db.execute("DELETE FROM attachments WHERE digest NOT IN (SELECT digest FROM attachment_uses)", [])?;
    }
    Ok(())
}
