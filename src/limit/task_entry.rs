//! A task's entry in the scheduler, through which it gets its slot, its requests and its calls admitted.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll};

use tokio::sync::oneshot;
use tokio::time::Instant;

use super::{
    Admission, Answer, Arrival, Bill, Blame, BudgetNode, Demand, Dispatch, DispatchHistory, Failure, Hold, NotAdmitted,
    QueueKey, Refused, Release, Reservation, StopReason, Suspect, ToolHealth, Verdict,
};
use crate::usage::{Spend, Usage, Usd};

/// While it exists, money is set aside for a task that has started. Dropping it frees that and the slot.
#[derive(Debug)]
pub(crate) struct TaskEntry {
    admission: Arc<Admission>,
    number: u64,
    has_carried_control: AtomicBool,
}

impl TaskEntry {
    /// An entry behind those that were made earlier. `budget` is one that the task shares with others.
    pub(crate) fn new(admission: &Arc<Admission>, budget: Option<Arc<BudgetNode>>) -> Self {
        let number = admission.update(|scheduler, _| scheduler.add_task(budget));
        Self { admission: Arc::clone(admission), number, has_carried_control: AtomicBool::new(false) }
    }

    pub(crate) fn note_control_served(&self) {
        self.has_carried_control.store(true, Relaxed);
    }

    /// Whether a control request of this task has been served in this run. One of an earlier run says nothing about
    /// the credit that is left now.
    pub(crate) fn has_carried_control(&self) -> bool {
        self.has_carried_control.load(Relaxed)
    }

    /// Joins the queue for a slot at once. The future waits for it.
    pub(crate) fn take_slot(&self, arrival: Arrival) -> impl Future<Output = Result<(), StopReason>> + Unpin + use<> {
        let answer = self.admission.update(|scheduler, _| scheduler.request_slot(self.number, arrival));
        futures::FutureExt::map(answer, |answer| answer.unwrap_or(Err(StopReason::Internal)))
    }

    pub(crate) fn free_slot(&self) {
        self.admission.update(|scheduler, _| scheduler.free_slot(self.number));
    }

    /// Frees the slot of a task that waits for a batch with its journal still in memory.
    pub(crate) fn free_slot_but_not_memory(&self) {
        self.admission.update(|scheduler, _| scheduler.free_slot_but_not_memory(self.number));
    }

    /// The task's estimated size while it is live, in bytes.
    pub(crate) fn memory(&self) -> u64 {
        self.admission.read(|scheduler| scheduler.memory_of(self.number))
    }

    /// Frees the slot and the money of a task that has done nothing yet. It is then new again.
    pub(crate) fn return_to_unstarted(&self) {
        self.admission.update(|scheduler, _| scheduler.return_to_unstarted(self.number));
    }

    /// Lets another task have the slot for the length of `wait`.
    pub(crate) async fn without_slot<T>(&self, wait: impl Future<Output = T>) -> Result<T, StopReason> {
        self.admission.update(|scheduler, _| scheduler.give_back_slot(self.number));
        let output = self.admission.unless_stopped(wait).await?;
        self.take_slot(Arrival::Returning).await?;
        Ok(output)
    }

    /// Waits for another task's request, unless the runtime stops. No task waits for this one meanwhile.
    pub(crate) async fn follow<T>(&self, wait: impl Future<Output = T>) -> Result<T, StopReason> {
        self.admission.update(|scheduler, _| scheduler.set_following(self.number, true));
        let _following = Following(self);
        self.admission.unless_stopped(wait).await
    }

    pub(crate) async fn wait_out(&self, hold: Hold) -> Release {
        match self.without_slot(hold).await {
            Ok(release) => release.unwrap_or(Release::TryAgain),
            Err(reason) => Release::Stopped(reason),
        }
    }

    /// Counts a task that an earlier run started, with the replies that it had then.
    pub(crate) fn resume(&self, replies: u64, cost: Usd) {
        self.admission.update(|scheduler, _| scheduler.add_replies(self.number, replies, cost));
    }

    /// Settles a request that an earlier run left in a batch.
    pub(crate) fn settle_awaited(&self, budget: Option<&BudgetNode>, reserved: Spend, released: Usd, bill: Bill) {
        self.admission.update(|scheduler, _| scheduler.settle_awaited(self.number, budget, (reserved, released), bill));
    }

    /// Removes a task that has ended, and adds its cost to the forecast.
    pub(crate) fn end(&self) {
        self.admission.update(|scheduler, _| scheduler.remove_task(self.number, true));
    }

    /// Waits until the request may go to one of its models. There is one demand for each. Dropping the future leaves
    /// the queues.
    pub(crate) async fn admit_any(&self, demands: Vec<Demand>) -> Result<Reservation, NotAdmitted> {
        let (key, answers) =
            self.admission.update(|scheduler, now| scheduler.handle_request(self.number, demands, now))?;
        let mut queued = QueueGuard { admission: &self.admission, key, answers };
        let grant = std::future::poll_fn(|context| queued.poll_answer(context)).await?;
        Ok(Reservation::new(Arc::clone(&self.admission), grant))
    }

    /// Holds a call that has failed this often, if its tool is down.
    pub(crate) fn hold_call(&self, tool: &ToolHealth, failures: u32, is_idempotent: bool) -> Option<Hold> {
        if !tool.is_failing() {
            return None;
        }
        self.admission.update(|scheduler, now| scheduler.hold_call(tool.id, failures, is_idempotent, now))
    }

    /// Waits for a call's turn, if its tool has been answering 429.
    pub(crate) async fn pace_call(&self, tool: &ToolHealth) -> Result<(), StopReason> {
        if tool.is_failing()
            && let Some(turn) = self.admission.update(|scheduler, _| scheduler.pace_call(tool.id))
        {
            let _ = self.admission.unless_stopped(turn).await?;
        }
        Ok(())
    }

    /// The tool has answered 429.
    pub(crate) fn call_throttled(&self, tool: &ToolHealth, failure: Failure<'_>, dispatch: Dispatch) -> Refused {
        self.admission.update(|scheduler, now| scheduler.handle_call_rate_limit(tool.id, failure, dispatch, now))
    }

    pub(crate) fn begin_call(&self, tool: &ToolHealth) -> Dispatch {
        let now = Instant::now();
        Dispatch { number: tool.next_dispatch_number(), sent_at: now, task: self.number, task_began: now }
    }

    /// The tool has answered, even if with an error.
    pub(crate) fn call_answered(&self, tool: &ToolHealth, dispatch: Dispatch) {
        tool.record.note_answer(dispatch);
        if tool.is_failing() {
            self.admission.update(|scheduler, now| scheduler.handle_call_answer(tool.id, dispatch, now));
        }
    }

    /// The tool has answered with 401, 403 or 407.
    pub(crate) fn call_denied(&self, tool: &ToolHealth, dispatch: Dispatch) {
        self.admission.update(|scheduler, now| scheduler.handle_call_denial(tool.id, dispatch, now));
    }

    /// Waits, without a slot, for other calls to show whose fault a failed call is.
    pub(crate) async fn await_verdict(&self, tool: &ToolHealth, suspect: Suspect<'_>) -> Result<Verdict, StopReason> {
        let verdict = self.admission.update(|scheduler, now| scheduler.hold_suspect(tool.id, suspect, now));
        self.without_slot(verdict).await?.map_err(|_| StopReason::Internal)
    }

    pub(crate) fn call_failed(
        &self,
        tool: &ToolHealth,
        failure: Failure<'_>,
        dispatch: Dispatch,
        history: &mut DispatchHistory,
    ) -> Blame {
        self.admission.update(|scheduler, now| scheduler.handle_call_failure(tool.id, failure, dispatch, history, now))
    }
}

impl Drop for TaskEntry {
    fn drop(&mut self) {
        self.admission.update(|scheduler, _| scheduler.remove_task(self.number, false));
    }
}

/// Ends a [`TaskEntry::follow`], also one that is cancelled.
struct Following<'a>(&'a TaskEntry);

impl Drop for Following<'_> {
    fn drop(&mut self) {
        self.0.admission.update(|scheduler, _| scheduler.set_following(self.0.number, false));
    }
}

/// Takes a request out of the queues that have not answered it.
struct QueueGuard<'a> {
    admission: &'a Admission,
    key: QueueKey,
    answers: Vec<oneshot::Receiver<Answer>>,
}

impl QueueGuard<'_> {
    fn poll_answer(&mut self, context: &mut Context<'_>) -> Poll<Answer> {
        for position in (0..self.answers.len()).rev() {
            let Poll::Ready(answer) = Pin::new(&mut self.answers[position]).poll(context) else { continue };
            self.answers.swap_remove(position);
            // A queue drops the request without an answer when another has taken it.
            if let Ok(answer) = answer {
                return Poll::Ready(answer);
            }
        }
        if self.answers.is_empty() {
            Poll::Ready(Err(NotAdmitted::Stopped(StopReason::Internal)))
        } else {
            Poll::Pending
        }
    }
}

impl Drop for QueueGuard<'_> {
    fn drop(&mut self) {
        if self.answers.is_empty() {
            return;
        }
        // Answers are sent under the lock, so here the request is either still queued or answered.
        self.admission.update(|scheduler, _| {
            scheduler.withdraw_request(self.key);
            for answer in &mut self.answers {
                if let Ok(Ok(grant)) = answer.try_recv() {
                    scheduler.settle(&grant, Bill::Nothing, Some(Usage::default()));
                }
            }
        });
    }
}
