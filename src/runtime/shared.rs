//! What all tasks of one runtime share.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use parking_lot::Mutex;
use ractor::ActorRef;
use tokio::time::Instant;
use tokio_util::task::TaskTracker;

use super::approvals::Approvals;
use super::registry::Registry;
use super::reuse::Reuse;
use super::sessions::Sessions;
use super::{Batches, Scorer, SupervisorMessage};
use crate::agent::Observer;
use crate::limit::Admission;
use crate::store::Store;

pub(super) struct Shared {
    pub(super) registry: Registry,
    pub(super) reuse: Arc<Reuse>,
    pub(super) admission: Arc<Admission>,
    pub(super) agents: ActorRef<SupervisorMessage>,
    pub(super) store: Option<Arc<dyn Store>>,
    /// `None` unless the store can keep them.
    pub(super) batches: Option<Arc<Batches>>,
    /// After the deadline, all requests go on the standard tier.
    pub(super) deadline: Option<Instant>,
    /// Whether the run only cancels and collects the open batches.
    pub(super) cancels_batches: bool,
    pub(super) scorer: Option<Arc<dyn Scorer>>,
    pub(super) scratch_dir: Option<Arc<Path>>,
    pub(super) approvals: Arc<Approvals>,
    pub(super) sessions: Sessions,
    pub(super) observers: Vec<Arc<dyn Observer>>,
    /// Whether any observer wants the text of replies as it is written.
    pub(super) observes_text: bool,
    pub(super) capture_content: bool,
    pub(super) warned: Mutex<HashSet<(&'static str, Arc<str>)>>,
    /// A parked task may be woken from any thread.
    pub(super) tokio: tokio::runtime::Handle,
    pub(super) lifecycles: TaskTracker,
    /// Tasks that were submitted, and whose outcome has not been sent.
    pub(super) open_tasks: AtomicUsize,
    /// All that were submitted, and one more if the store holds earlier work or the job has other rows.
    pub(super) known_tasks: AtomicUsize,
    pub(super) parked_tasks: AtomicUsize,
    pub(super) actor_count: Arc<AtomicUsize>,
}

impl Shared {
    pub(super) fn is_past_deadline(&self) -> bool {
        self.deadline.is_some_and(|deadline| deadline <= Instant::now())
    }

    pub(super) fn warn_once(&self, kind: &'static str, model: &Arc<str>, message: impl FnOnce() -> String) {
        if self.warned.lock().insert((kind, Arc::clone(model))) {
            let message = message();
            for observer in &self.observers {
                observer.on_warning(&message);
            }
        }
    }
}
