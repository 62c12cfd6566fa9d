//! What an open task has done so far, for any number of readers.
//!
//! The task only ever appends here. Each reader keeps its own position, so a slow one holds up nobody
//! and misses nothing. A task may wait days for a person, so its records are then left to the store, where
//! a reader that is behind finds them.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::agent::{Event, Observer, Record, Spending, TaskResult};
use crate::limit::StopReason;
use crate::store::{SqliteStore, Store, StoreError, TaskSummary};

/// How soon a reader looks again for a record that is on its way to the store.
const STORE_POLL: Duration = Duration::from_millis(50);

pub(super) struct Feed {
    store: SqliteStore,
    /// The task's id in the store.
    key: String,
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
    /// The calls that have asked a person since the feed opened, and have no decision.
    undecided_calls: usize,
    /// What the model has written of its present reply.
    text: String,
    outcome: Option<Result<TaskResult, StopReason>>,
}

impl State {
    fn add_record(&mut self, position: usize, record: &Record) {
        match record.event {
            Event::Asked { .. } => self.undecided_calls += 1,
            Event::Decided { .. } => self.undecided_calls = self.undecided_calls.saturating_sub(1),
            _ => {}
        }
        if self.undecided_calls > 0 {
            self.first_position = position + 1;
            self.records = Vec::new();
            self.text = String::new();
            return;
        }
        if self.records.is_empty() {
            self.first_position = position;
        }
        self.records.push(record.clone());
        self.text.clear();
    }
}

impl Observer for Feed {
    fn on_record(&self, _: &str, position: usize, record: &Record) {
        self.state.send_modify(|state| state.add_record(position, record));
    }

    fn on_text(&self, _: &str, text: &str) {
        self.state.send_modify(|state| state.text.push_str(text));
    }
}

impl Feed {
    pub(super) fn new(store: SqliteStore, key: String) -> Self {
        Self { store, key, state: watch::Sender::default(), cancel: CancellationToken::new() }
    }

    pub(super) fn set_accepted(&self) {
        self.state.send_modify(|state| state.is_accepted = true);
    }

    pub(super) fn set_outcome(&self, outcome: Result<TaskResult, StopReason>) {
        self.state.send_modify(|state| state.outcome = Some(outcome));
    }

    pub(super) fn read_from(&self, position: usize) -> FeedReader {
        FeedReader {
            store: self.store.clone(),
            key: self.key.clone(),
            state: self.state.subscribe(),
            next_position: position,
            loaded: VecDeque::new(),
            text_bytes_read: 0,
        }
    }

    /// Waits until the task would survive a crash.
    pub(super) async fn accepted(&self) -> Result<(), StopReason> {
        let mut receiver = self.state.subscribe();
        let Ok(state) = receiver.wait_for(|state| state.is_accepted || state.outcome.is_some()).await else {
            return Err(StopReason::Internal);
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
        Err(StopReason::Internal)
    }

    /// The task as the store would list it, if it has ended and the feed holds all its records.
    pub(super) fn ended_task(&self) -> Option<TaskSummary> {
        let state = self.state.borrow();
        let Some(Ok(result)) = &state.outcome else { return None };
        let first = state.records.first()?;
        let start = first.task_start()?;
        Some(TaskSummary {
            id: result.id.clone(),
            agent: start.agent.to_string(),
            session: start.session.clone(),
            owner: start.owner.clone(),
            started_at: first.at,
            result: Some(result.clone()),
            billed_usd: result.cost_usd.map(|_| Spending::of(&state.records).billed.usd),
            ..TaskSummary::default()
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
    store: SqliteStore,
    key: String,
    state: watch::Receiver<State>,
    next_position: usize,
    /// Records from the store, starting at `next_position`.
    loaded: VecDeque<Record>,
    text_bytes_read: usize,
}

impl FeedReader {
    pub(super) async fn next(&mut self) -> FeedItem {
        let mut is_closed = false;
        loop {
            if let Some(item) = self.try_next() {
                return item;
            }
            if self.is_behind() {
                if let Err(error) = self.load_missed().await {
                    return FeedItem::Outcome(Err(StopReason::Store(error.to_string())));
                }
            } else if is_closed {
                return FeedItem::Outcome(Err(StopReason::Internal));
            } else {
                is_closed = self.state.changed().await.is_err();
            }
        }
    }

    /// Whether the next record is no longer in the feed.
    fn is_behind(&self) -> bool {
        self.next_position < self.state.borrow().first_position
    }

    /// Loads those of the missed records that the store has by now.
    async fn load_missed(&mut self) -> Result<(), StoreError> {
        let is_over = self.state.borrow().outcome.is_some() || self.state.has_changed().is_err();
        let first_kept = self.state.borrow().first_position;
        let records = self.store.load(&self.key).await?;
        self.loaded = records.into_iter().take(first_kept).skip(self.next_position).collect();
        if self.loaded.is_empty() && is_over {
            // They were never written, or their session has been erased.
            self.next_position = first_kept;
        } else if self.loaded.is_empty() {
            tokio::time::sleep(STORE_POLL).await;
        }
        Ok(())
    }

    fn try_next(&mut self) -> Option<FeedItem> {
        let state = self.state.borrow_and_update();
        let position = self.next_position;
        let record = match self.loaded.pop_front() {
            Some(record) => Some(record),
            None => state.records.get(position.checked_sub(state.first_position)?).cloned(),
        };
        if let Some(record) = record {
            self.next_position = position + 1;
            self.text_bytes_read = 0;
            return Some(FeedItem::Record(position, record));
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
