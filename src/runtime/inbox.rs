//! The messages to one task: decisions and its cancellation. Any of them wakes it if it is parked.
//!
//! The inbox is all that a parked task has besides its id, so it is kept small.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::AbortHandle;
use tokio_util::sync::CancellationToken;

use crate::agent::Decision;
use crate::limit::Admission;

/// Resumes a parked task.
type Resume = Box<dyn FnOnce() + Send>;

pub(super) struct Inbox {
    admission: Arc<Admission>,
    state: Mutex<State>,
}

struct State {
    phase: Phase,
    is_cancelled: bool,
    asked: Vec<AskedCall>,
}

enum Phase {
    /// Not yet running, about to run again, or over.
    Between,
    Live(Arc<WakeUps>),
    Parked(Resume),
}

/// A call that waits for a person, until it has taken its decision.
struct AskedCall {
    id: Arc<str>,
    decision: Option<Box<Decision>>,
    /// The task in which the approver considers it.
    approver: Option<AbortHandle>,
}

/// How the branches of a live task learn of its messages.
#[derive(Default)]
pub(crate) struct WakeUps {
    pub(super) cancel: CancellationToken,
    count: AtomicU32,
    arrived: Notify,
}

impl WakeUps {
    /// How many decisions have arrived since the task went live.
    pub(super) fn count(&self) -> u32 {
        self.count.load(SeqCst)
    }

    pub(super) async fn more_than(&self, seen: u32) {
        loop {
            let arrived = self.arrived.notified();
            if self.count() != seen {
                return;
            }
            arrived.await;
        }
    }
}

impl Inbox {
    pub(super) fn new(admission: Arc<Admission>) -> Self {
        Self { admission, state: Mutex::new(State { phase: Phase::Between, is_cancelled: false, asked: Vec::new() }) }
    }

    pub(super) fn go_live(&self) -> Arc<WakeUps> {
        let wake_ups = Arc::new(WakeUps::default());
        let mut state = self.state.lock();
        if state.is_cancelled {
            wake_ups.cancel.cancel();
        }
        state.phase = Phase::Live(Arc::clone(&wake_ups));
        wake_ups
    }

    /// Calls `resume` at the next message, or at once if more decisions have arrived than the `seen` ones.
    pub(super) fn park(&self, seen: u32, resume: Resume) {
        let mut state = self.state.lock();
        let has_news = matches!(&state.phase, Phase::Live(wake_ups) if wake_ups.count() != seen);
        let must_wake = has_news || state.is_cancelled || self.admission.stop_reason().is_some();
        state.phase = Phase::Parked(resume);
        drop(state);
        if must_wake {
            self.wake();
        }
    }

    /// Resumes the task, if it is parked.
    pub(super) fn wake(&self) {
        let mut state = self.state.lock();
        match std::mem::replace(&mut state.phase, Phase::Between) {
            Phase::Parked(resume) => {
                drop(state);
                resume();
            }
            other => state.phase = other,
        }
    }

    pub(super) fn cancel(&self) {
        let mut state = self.state.lock();
        state.is_cancelled = true;
        if let Phase::Live(wake_ups) = &state.phase {
            wake_ups.cancel.cancel();
        }
        drop(state);
        self.wake();
    }

    /// Cancels a task whose handle was dropped. After a stop it stays open instead, for a later run.
    pub(super) fn abandon(&self) {
        if self.admission.stop_reason().is_none() {
            self.cancel();
        }
    }

    pub(super) fn has_asked(&self, id: &str) -> bool {
        self.state.lock().asked.iter().any(|call| *call.id == *id)
    }

    pub(super) fn add_asked(&self, id: Arc<str>, approver: Option<AbortHandle>) {
        let asked = &mut self.state.lock().asked;
        if asked.is_empty() {
            asked.reserve_exact(1);
        }
        asked.push(AskedCall { id, decision: None, approver });
    }

    pub(super) fn deliver(&self, id: &str, decision: Decision) {
        let mut state = self.state.lock();
        if let Some(call) = state.asked.iter_mut().find(|call| *call.id == *id) {
            call.decision = Some(Box::new(decision));
        }
        if let Phase::Live(wake_ups) = &state.phase {
            wake_ups.count.fetch_add(1, SeqCst);
            wake_ups.arrived.notify_waiters();
        }
        drop(state);
        self.wake();
    }

    pub(super) fn take_decision(&self, id: &str) -> Option<Decision> {
        let asked = &mut self.state.lock().asked;
        let position = asked.iter().position(|call| *call.id == *id && call.decision.is_some())?;
        asked.swap_remove(position).decision.map(|decision| *decision)
    }

    /// Closes the inbox, and returns the ids of the calls that still wait for a person.
    pub(super) fn close(&self) -> Vec<Arc<str>> {
        let mut state = self.state.lock();
        state.phase = Phase::Between;
        for approver in state.asked.iter().filter_map(|call| call.approver.as_ref()) {
            approver.abort();
        }
        state.asked.drain(..).map(|call| call.id).collect()
    }
}
