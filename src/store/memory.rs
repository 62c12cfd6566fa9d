//! A store that lasts as long as the process.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;

use super::{Append, Result, Store, StoreError};
use crate::agent::Record;
use crate::usage::Usd;

/// A store in memory, for tests and for sessions that need not outlive the process. It forgets
/// nothing, and its clones share their contents.
#[derive(Clone, Debug, Default)]
pub struct MemoryStore(Arc<Mutex<Contents>>);

#[derive(Debug, Default)]
struct Contents {
    journals: HashMap<Arc<str>, Vec<Record>>,
    sessions: HashMap<String, Vec<Arc<str>>>,
    attachments: HashMap<String, Vec<u8>>,
    spent_picos: i64,
}

#[async_trait]
impl Store for MemoryStore {
    async fn append(&self, append: Append) -> Result<()> {
        let mut contents = self.0.lock();
        if contents.journals.get(&append.task).map_or(0, Vec::len) != append.position {
            return Err(StoreError::Conflict(append.task.to_string()));
        }
        if append.position == 0
            && let Some(start) = append.records.first().and_then(Record::task_start)
            && let Some(session) = &start.session
        {
            contents.sessions.entry(session.clone()).or_default().push(Arc::clone(&append.task));
        }
        contents.spent_picos += append.net_charge();
        contents.journals.entry(append.task).or_default().extend(append.records);
        Ok(())
    }

    async fn load(&self, task: &str) -> Result<Vec<Record>> {
        Ok(self.0.lock().journals.get(task).cloned().unwrap_or_default())
    }

    async fn spent(&self) -> Result<Usd> {
        Ok(Usd::from_picos(self.0.lock().spent_picos.try_into().unwrap_or(0)))
    }

    async fn history(&self, session: &str, task: &str) -> Result<Vec<Vec<Record>>> {
        let contents = self.0.lock();
        let earlier = contents.sessions.get(session).into_iter().flatten().take_while(|id| ***id != *task);
        Ok(earlier.map(|id| contents.journals[id].clone()).collect())
    }

    async fn keep_attachment(&self, _: &str, digest: &str, content: &[u8]) -> Result<()> {
        self.0.lock().attachments.entry(digest.to_owned()).or_insert_with(|| content.to_vec());
        Ok(())
    }

    async fn attachment(&self, _: &str, digest: &str) -> Result<Option<Vec<u8>>> {
        Ok(self.0.lock().attachments.get(digest).cloned())
    }
}
