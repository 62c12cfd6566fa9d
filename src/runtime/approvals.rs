//! The calls that wait for a person. It takes each decision to its task, whether that comes from the
//! approver, the handle or the store.

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;

use super::inbox::Inbox;
use crate::agent::{Approval, Decision};

pub(super) type Approver = dyn Fn(Approval) -> BoxFuture<'static, Option<Decision>> + Send + Sync;

pub(super) struct Approvals {
    approver: Option<Arc<Approver>>,
    /// By approval id. An entry goes with the first decision, so a second changes nothing.
    waiting: Mutex<BTreeMap<Arc<str>, Arc<Inbox>>>,
    before_approver: AtomicUsize,
}

impl Approvals {
    pub(super) fn new(approver: Option<Arc<Approver>>) -> Arc<Self> {
        Arc::new(Self { approver, waiting: Mutex::default(), before_approver: AtomicUsize::new(0) })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.waiting.lock().is_empty()
    }

    pub(super) fn before_approver(&self) -> usize {
        self.before_approver.load(Relaxed)
    }

    /// Has the decision on a call go to `inbox`. The approver is asked once, however often the task parks.
    pub(super) fn ask(self: &Arc<Self>, approval: &Approval, inbox: &Arc<Inbox>) {
        if inbox.has_asked(&approval.id) {
            return;
        }
        // Held until the inbox knows the call, so that no decision comes before that.
        let mut waiting = self.waiting.lock();
        let id: Arc<str> = approval.id.as_str().into();
        waiting.insert(Arc::clone(&id), Arc::clone(inbox));
        let approver = self
            .approver
            .clone()
            .map(|approver| tokio::spawn(ask_approver(AskGuard::new(self), approver, approval.clone())).abort_handle());
        inbox.add_asked(id, approver);
    }

    /// Returns whether a call was waiting for that id.
    pub(super) fn decide(&self, id: &str, decision: Decision) -> bool {
        let Some(inbox) = self.waiting.lock().remove(id) else { return false };
        inbox.deliver(id, decision);
        true
    }

    /// Forgets the calls of a task that is over.
    pub(super) fn withdraw(&self, inbox: &Inbox) {
        for id in inbox.close() {
            self.waiting.lock().remove(&id);
        }
    }

    /// Wakes every parked task, so that it sees that the runtime has stopped.
    pub(super) fn wake_all(&self) {
        let waiting = std::mem::take(&mut *self.waiting.lock());
        for inbox in waiting.into_values() {
            inbox.wake();
        }
    }
}

async fn ask_approver(guard: AskGuard, approver: Arc<Approver>, approval: Approval) {
    let id = approval.id.clone();
    let decision = match AssertUnwindSafe(async { approver(approval).await }).catch_unwind().await {
        Ok(Some(decision)) => decision,
        Ok(None) => return,
        Err(_) => Decision::Deny(Some("the approver crashed".to_owned())),
    };
    guard.0.decide(&id, decision);
}

/// Counts a call for as long as the approver is considering it.
struct AskGuard(Arc<Approvals>);

impl AskGuard {
    fn new(approvals: &Arc<Approvals>) -> Self {
        approvals.before_approver.fetch_add(1, Relaxed);
        Self(Arc::clone(approvals))
    }
}

impl Drop for AskGuard {
    fn drop(&mut self) {
        self.0.before_approver.fetch_sub(1, Relaxed);
    }
}
