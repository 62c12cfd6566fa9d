//! What an open task has done so far, for any number of readers.
//!
//! The task only ever appends here. Each reader keeps its own position, so a slow one holds up nobody
//! and misses nothing.

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::agent::{Observer, Record, TaskResult};
use crate::limit::StopReason;

#[derive(Default)]
pub(super) struct Feed {
    state: watch::Sender<State>,
    /// Cancels the task.
    pub(super) cancel: CancellationToken,
}

#[derive(Default)]
struct State {
    /// Whether the task's start is in the store.
    is_accepted: bool,
    /// The position of the first of `records`. Earlier ones are in the store only.
    first_position: usize,
    records: Vec<Record>,
    /// What the model has written of its present reply.
    text: String,
    outcome: Option<Result<TaskResult, StopReason>>,
}

impl Observer for Feed {
    fn on_record(&self, _: &str, position: usize, record: &Record) {
        self.state.send_modify(|state| {
            if state.records.is_empty() {
                state.first_position = position;
            }
            state.records.push(record.clone());
            state.text.clear();
        });
    }

    fn on_text(&self, _: &str, text: &str) {
        self.state.send_modify(|state| state.text.push_str(text));
    }
}

/// A task that started and ended while its feed was open.
pub(super) struct EndedTask {
    pub(super) agent: String,
    pub(super) session: Option<String>,
    pub(super) started_at: u64,
    pub(super) result: TaskResult,
}

impl Feed {
    pub(super) fn set_accepted(&self) {
        self.state.send_modify(|state| state.is_accepted = true);
    }

    pub(super) fn set_outcome(&self, outcome: Result<TaskResult, StopReason>) {
        self.state.send_modify(|state| state.outcome = Some(outcome));
    }

    pub(super) fn read_from(&self, position: usize) -> FeedReader {
        FeedReader { state: self.state.subscribe(), next_position: position, text_bytes_read: 0 }
    }

    /// Waits until the task would survive a crash.
    pub(super) async fn accepted(&self) -> Result<(), StopReason> {
        let mut receiver = self.state.subscribe();
        let Ok(state) = receiver.wait_for(|state| state.is_accepted || state.outcome.is_some()).await else {
            return Err(StopReason::Requested);
        };
        match &state.outcome {
            Some(Err(reason)) if !state.is_accepted => Err(reason.clone()),
            _ => Ok(()),
        }
    }

    /// Waits until the task ends, or the runtime stops.
    pub(super) async fn outcome(&self) -> Result<TaskResult, StopReason> {
        let mut receiver = self.state.subscribe();
        if let Ok(state) = receiver.wait_for(|state| state.outcome.is_some()).await
            && let Some(outcome) = &state.outcome
        {
            return outcome.clone();
        }
        Err(StopReason::Requested)
    }

    pub(super) fn ended_task(&self) -> Option<EndedTask> {
        let state = self.state.borrow();
        let Some(Ok(result)) = &state.outcome else { return None };
        let first = state.records.first()?;
        let start = first.task_start()?;
        Some(EndedTask {
            agent: start.agent.to_string(),
            session: start.session.clone(),
            started_at: first.at,
            result: result.clone(),
        })
    }
}

pub(super) enum FeedItem {
    /// With its position in the journal.
    Record(usize, Record),
    /// More of the reply that is being written.
    Text(String),
    /// The last item.
    Outcome(Result<Box<TaskResult>, StopReason>),
}

pub(super) struct FeedReader {
    state: watch::Receiver<State>,
    next_position: usize,
    text_bytes_read: usize,
}

impl FeedReader {
    pub(super) async fn next(&mut self) -> FeedItem {
        loop {
            if let Some(item) = self.try_next() {
                return item;
            }
            if self.state.changed().await.is_err() {
                return self.try_next().unwrap_or(FeedItem::Outcome(Err(StopReason::Requested)));
            }
        }
    }

    fn try_next(&mut self) -> Option<FeedItem> {
        let state = self.state.borrow_and_update();
        let position = self.next_position.max(state.first_position);
        if let Some(record) = state.records.get(position - state.first_position) {
            self.next_position = position + 1;
            self.text_bytes_read = 0;
            return Some(FeedItem::Record(position, record.clone()));
        }
        if let Some(text) = state.text.get(self.text_bytes_read..)
            && !text.is_empty()
        {
            self.text_bytes_read = state.text.len();
            return Some(FeedItem::Text(text.to_owned()));
        }
        let outcome = state.outcome.clone()?;
        Some(FeedItem::Outcome(outcome.map(Box::new)))
    }
}
