//! Passes the text of one attempt to its task's observers, as it is written.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::model::TextListener;
use crate::runtime::branch::Branch;
use crate::runtime::journal::Journal;

/// A stream's reader may outlast its attempt by a moment. Once this is dropped, nobody hears of it any more.
pub(super) struct AttemptText(Arc<Observers>);

struct Observers(Mutex<Option<Arc<Journal>>>);

impl AttemptText {
    /// `None` if nobody would hear it. Only the task's own branch is streamed.
    pub(super) fn of(branch: &Branch) -> Option<Self> {
        let is_heard = branch.path.is_none() && branch.journal().is_text_observed();
        is_heard.then(|| Self(Arc::new(Observers(Mutex::new(Some(Arc::clone(&branch.task.journal)))))))
    }

    pub(super) fn listener(&self) -> Arc<dyn TextListener> {
        Arc::<Observers>::clone(&self.0)
    }
}

impl Drop for AttemptText {
    fn drop(&mut self) {
        self.0.0.lock().take();
    }
}

impl TextListener for Observers {
    fn hear(&self, text: &str) {
        if !text.is_empty()
            && let Some(journal) = &*self.0.lock()
        {
            for observer in journal.observers() {
                observer.on_text(&journal.task, text);
            }
        }
    }
}
