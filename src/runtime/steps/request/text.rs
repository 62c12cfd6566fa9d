//! Passes the text of one dispatch to its task's observers, as it is written.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::model::TextListener;
use crate::runtime::{Branch, Journal};

/// Stops passing text on when it is dropped, since a stream's reader may outlast its dispatch by a moment.
pub(super) struct DispatchText(Arc<Observers>);

struct Observers(Mutex<Option<Arc<Journal>>>);

impl DispatchText {
    /// `None` if nobody would hear it. Only the task's own branch is streamed.
    pub(super) fn of(branch: &Branch) -> Option<Self> {
        let is_heard = branch.path.is_none() && branch.journal().is_text_observed();
        is_heard.then(|| Self(Arc::new(Observers(Mutex::new(Some(Arc::clone(&branch.task.journal)))))))
    }

    pub(super) fn listener(&self) -> Arc<dyn TextListener> {
        Arc::<Observers>::clone(&self.0)
    }
}

impl Drop for DispatchText {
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
