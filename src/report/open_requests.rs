//! Requests that have left and have not ended, but for those in batches.

use std::collections::HashMap;
use std::sync::Arc;

use crate::agent::Event;
use crate::store::sqlite::{Holder, JournalCursor, JournalEntry, TaskKey};
use crate::usage::Usd;

/// By task and branch, since a branch has one request at a time.
#[derive(Clone, Debug, Default)]
pub(super) struct OpenRequests(HashMap<TaskKey, HashMap<Option<Arc<str>>, OpenRequest>>);

#[derive(Clone, Debug)]
struct OpenRequest {
    reserved: Usd,
    written_at: JournalCursor,
}

impl OpenRequests {
    pub(super) fn add(&mut self, entry: &JournalEntry<'_>) {
        let record = entry.record;
        if record.task_start().is_some() || record.ends_task() || matches!(record.event, Event::WrittenOff { .. }) {
            self.0.remove(&entry.key);
            return;
        }
        match record.event {
            Event::Requested { reserved, .. } => {
                let request = OpenRequest { reserved: reserved.usd, written_at: entry.cursor };
                self.0.entry(entry.key).or_default().insert(record.thread.clone(), request);
            }
            Event::Replied { .. } | Event::RequestFailed { .. } | Event::Batched { .. } | Event::Ended { .. } => {
                let Some(requests) = self.0.get_mut(&entry.key) else { return };
                requests.remove(&record.thread);
                if requests.is_empty() {
                    self.0.remove(&entry.key);
                }
            }
            _ => {}
        }
    }

    /// The worst case of those that `holder` has sent. The others were lost with an earlier run.
    pub(super) fn reserved_by(&self, holder: &Holder) -> Usd {
        let requests = self.0.values().flat_map(HashMap::values);
        requests.filter(|request| holder.wrote(request.written_at)).map(|request| request.reserved).sum()
    }
}
