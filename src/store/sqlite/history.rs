//! The journals of recent sessions, kept decoded, so that a message reads only what is new.

use std::collections::HashMap;

use super::{Db, FileError, journal, queries};
use crate::agent::Record;

/// Roughly the most that is kept, besides the latest session, which its task holds anyway.
const MAX_BYTES: usize = 32 << 20;

#[derive(Default)]
pub(super) struct HistoryCache {
    sessions: HashMap<String, CachedSession>,
    bytes: usize,
    /// The store's, when the sessions were read.
    revision: u64,
    /// Counts the uses.
    clock: u64,
}

#[derive(Default)]
struct CachedSession {
    /// The session's first tasks, in order.
    tasks: Vec<CachedTask>,
    bytes: usize,
    last_used: u64,
}

struct CachedTask {
    key: i64,
    id: String,
    /// `None` while the task is open, since its journal still grows.
    journal: Option<Vec<Record>>,
}

impl HistoryCache {
    /// The journals of the tasks before `task` in `session`.
    pub(super) fn history(&mut self, db: &Db, session: &str, task: &str) -> Result<Vec<Vec<Record>>, FileError> {
        let _snapshot = db.unchecked_transaction()?;
        let revision = queries::revision(db)?;
        if revision != self.revision {
            *self = Self { revision, ..Self::default() };
        }
        let mut cached = self.sessions.remove(session).unwrap_or_default();
        self.bytes -= cached.bytes;
        cached.list_new_tasks(db, session)?;
        let journals = cached.journals_before(db, task)?;
        if !journals.is_empty() {
            self.keep(session, cached);
        }
        Ok(journals)
    }

    fn keep(&mut self, name: &str, mut session: CachedSession) {
        if self.bytes > MAX_BYTES {
            self.forget_older_half();
        }
        self.clock += 1;
        session.last_used = self.clock;
        self.bytes += session.bytes;
        self.sessions.insert(name.to_owned(), session);
    }

    /// Many go at once, so that the sorting is rare.
    fn forget_older_half(&mut self) {
        let mut newest_first: Vec<_> = self.sessions.drain().collect();
        newest_first.sort_unstable_by_key(|(_, session)| std::cmp::Reverse(session.last_used));
        self.bytes = 0;
        for (name, session) in newest_first {
            if self.bytes + session.bytes <= MAX_BYTES / 2 {
                self.bytes += session.bytes;
                self.sessions.insert(name, session);
            }
        }
    }
}

impl CachedSession {
    fn list_new_tasks(&mut self, db: &Db, session: &str) -> Result<(), FileError> {
        const NEW_TASKS: &str =
            "SELECT key, id FROM tasks WHERE session = ? AND key > ? AND NOT is_set_aside ORDER BY key";
        let last_key = self.tasks.last().map_or(0, |task| task.key);
        db.all(NEW_TASKS, (session, last_key), |row| {
            let task = CachedTask { key: row.get(0)?, id: row.get(1)?, journal: None };
            self.bytes += size_of::<CachedTask>() + task.id.len();
            self.tasks.push(task);
            Ok(())
        })
    }

    fn journals_before(&mut self, db: &Db, task: &str) -> Result<Vec<Vec<Record>>, FileError> {
        let mut journals = Vec::with_capacity(self.tasks.len());
        for earlier in self.tasks.iter_mut().take_while(|earlier| earlier.id != task) {
            if let Some(journal) = &earlier.journal {
                journals.push(journal.clone());
                continue;
            }
            let state = journal::state(db, &earlier.id)?;
            let has_ended = state.has_ended();
            let journal = state.into_records();
            if has_ended {
                self.bytes += size_of_val(journal.as_slice()) + serde_json::to_vec(&journal)?.len();
                earlier.journal = Some(journal.clone());
            }
            journals.push(journal);
        }
        Ok(journals)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cache_is_bounded_and_keeps_the_latest_sessions() {
        let mut cache = HistoryCache::default();
        for number in 0..1000 {
            cache.keep(&number.to_string(), CachedSession { bytes: 1 << 20, ..CachedSession::default() });
            assert!(cache.bytes <= MAX_BYTES + (1 << 20));
        }
        assert_eq!(cache.bytes, cache.sessions.len() << 20);
        assert!((990..1000).all(|number| cache.sessions.contains_key(&number.to_string())));
    }
}
