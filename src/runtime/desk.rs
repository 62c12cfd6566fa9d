//! Where parked tasks wait for decisions, whether from the approver, the handle or the store.

use std::collections::{HashMap, HashSet};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::JoinSet;

use crate::agent::{Approval, Decision};

pub(super) type Approver = dyn Fn(Approval) -> BoxFuture<'static, Option<Decision>> + Send + Sync;

#[derive(Clone)]
pub(super) struct Desk {
    approver: Option<Arc<Approver>>,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// By approval id. An entry goes with the first decision, so a second changes nothing.
    waiting: HashMap<String, Arc<Inbox>>,
    parked: usize,
    asking: usize,
}

/// One task's decisions. Its lock is only ever taken under the desk's.
#[derive(Default)]
struct Inbox {
    contents: Mutex<Contents>,
    arrived: Notify,
}

#[derive(Default)]
struct Contents {
    decisions: Vec<(String, Decision)>,
    is_parked: bool,
}

impl Desk {
    pub(super) fn new(approver: Option<Arc<Approver>>) -> Self {
        Self { approver, state: Arc::default() }
    }

    pub(super) fn visit(&self) -> Visit {
        Visit { desk: self.clone(), inbox: Arc::default(), known: HashSet::new(), askers: JoinSet::new() }
    }

    /// Parked tasks, and calls before the approver.
    pub(super) fn counts(&self) -> (usize, usize) {
        let state = self.state.lock();
        (state.parked, state.asking)
    }

    /// The task stops counting as parked here, so nobody sees it as idle on its way back.
    pub(super) fn deliver(&self, id: &str, decision: Decision) -> bool {
        let mut state = self.state.lock();
        let Some((id, inbox)) = state.waiting.remove_entry(id) else { return false };
        let mut contents = inbox.contents.lock();
        contents.decisions.push((id, decision));
        state.parked -= usize::from(std::mem::take(&mut contents.is_parked));
        inbox.arrived.notify_one();
        true
    }
}

/// One task's dealings with the desk. It lasts over all the times that the task parks, so that the
/// approver is asked about each call once.
pub(super) struct Visit {
    desk: Desk,
    inbox: Arc<Inbox>,
    known: HashSet<String>,
    askers: JoinSet<()>,
}

impl Visit {
    /// Waits until at least one of the `open` calls is decided.
    pub(super) async fn wait(&mut self, open: impl Iterator<Item = &Arc<Approval>>) -> Vec<(String, Decision)> {
        for approval in open.filter(|approval| self.known.insert(approval.id.clone())) {
            self.desk.state.lock().waiting.insert(approval.id.clone(), Arc::clone(&self.inbox));
            if let Some(approver) = self.desk.approver.clone() {
                let (asking, approval) = (Asking::new(&self.desk), Approval::clone(approval));
                self.askers.spawn(async move {
                    let id = approval.id.clone();
                    let decided = AssertUnwindSafe(async { approver(approval).await }).catch_unwind().await;
                    if let Some(decision) =
                        decided.unwrap_or_else(|_| Some(Decision::Deny(Some("the approver crashed".to_owned()))))
                    {
                        asking.0.deliver(&id, decision);
                    }
                    drop(asking);
                });
            }
        }
        loop {
            {
                let mut state = self.desk.state.lock();
                let mut contents = self.inbox.contents.lock();
                if !contents.decisions.is_empty() {
                    return std::mem::take(&mut contents.decisions);
                }
                state.parked += usize::from(!std::mem::replace(&mut contents.is_parked, true));
            }
            self.inbox.arrived.notified().await;
        }
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        let mut state = self.desk.state.lock();
        self.known.iter().for_each(|id| drop(state.waiting.remove(id)));
        state.parked -= usize::from(self.inbox.contents.lock().is_parked);
    }
}

/// Counts one call before the approver.
struct Asking(Desk);

impl Asking {
    fn new(desk: &Desk) -> Self {
        desk.state.lock().asking += 1;
        Self(desk.clone())
    }
}

impl Drop for Asking {
    fn drop(&mut self) {
        self.0.state.lock().asking -= 1;
    }
}
