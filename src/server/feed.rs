//! What an open task has done so far, for any number of readers.
//!
//! The task only ever appends here. Each reader keeps its own place, so a slow one holds up nobody
//! and misses nothing.

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::agent::{Observer, Record, TaskResult};
use crate::limit::StopReason;
use crate::store::sqlite::TaskSummary;

#[derive(Default)]
pub(super) struct Feed {
    pub(super) state: watch::Sender<State>,
    pub(super) cancel: CancellationToken,
}

#[derive(Default)]
pub(super) struct State {
    /// Whether the task's start is in the store.
    pub(super) is_accepted: bool,
    /// The position of the first of `records`. Earlier ones are in the store only.
    pub(super) first: usize,
    pub(super) records: Vec<Record>,
    /// What the model has written of its present reply.
    pub(super) text: String,
    pub(super) outcome: Option<Result<TaskResult, StopReason>>,
}

impl Observer for Feed {
    fn on_record(&self, _: &str, position: usize, record: &Record) {
        self.state.send_modify(|state| {
            if state.records.is_empty() {
                state.first = position;
            }
            state.records.push(record.clone());
            state.text.clear();
        });
    }

    fn on_text(&self, _: &str, text: &str) {
        self.state.send_modify(|state| state.text.push_str(text));
    }
}

/// Something that a reader has not seen.
pub(super) enum News {
    Record(usize, Record),
    Text(String),
    Outcome(Result<Box<TaskResult>, StopReason>),
}

pub(super) struct Reader {
    state: watch::Receiver<State>,
    next_record: usize,
    text_read: usize,
}

impl Feed {
    pub(super) fn read_from(&self, position: usize) -> Reader {
        Reader { state: self.state.subscribe(), next_record: position, text_read: 0 }
    }

    /// Waits until the task would survive a crash.
    pub(super) async fn accepted(&self) -> Result<(), StopReason> {
        let mut state = self.state.subscribe();
        let state = state
            .wait_for(|state| state.is_accepted || state.outcome.is_some())
            .await
            .map_err(|_| StopReason::Requested)?;
        state.outcome.clone().filter(|_| !state.is_accepted).map_or(Ok(()), |outcome| outcome.map(drop))
    }

    pub(super) async fn outcome(&self) -> Result<TaskResult, StopReason> {
        let mut state = self.state.subscribe();
        let state = state.wait_for(|state| state.outcome.is_some()).await;
        state.ok().and_then(|state| state.outcome.clone()).unwrap_or(Err(StopReason::Requested))
    }

    /// The task as the store has it, if it started and ended in this feed's sight.
    pub(super) fn ended_task(&self) -> Option<TaskSummary> {
        let state = self.state.borrow();
        let (first, result) = (state.records.first()?, state.outcome.as_ref()?.as_ref().ok()?);
        let start = first.task_start()?;
        Some(TaskSummary {
            cursor: 0,
            id: result.id.clone(),
            agent: start.agent.to_string(),
            session: start.session.clone(),
            owner: start.owner.clone(),
            started_at: first.at,
            waiting: false,
            result: Some(result.clone()),
        })
    }
}

impl Reader {
    /// The outcome is the last thing that it gives.
    pub(super) async fn next(&mut self) -> News {
        loop {
            if let Some(news) = self.look() {
                return news;
            }
            if self.state.changed().await.is_err() {
                return self.look().unwrap_or(News::Outcome(Err(StopReason::Requested)));
            }
        }
    }

    fn look(&mut self) -> Option<News> {
        let state = self.state.borrow_and_update();
        let position = self.next_record.max(state.first);
        if let Some(record) = state.records.get(position - state.first) {
            (self.next_record, self.text_read) = (position + 1, 0);
            return Some(News::Record(position, record.clone()));
        }
        if let Some(text) = state.text.get(self.text_read..).filter(|text| !text.is_empty()) {
            self.text_read = state.text.len();
            return Some(News::Text(text.to_owned()));
        }
        state.outcome.clone().map(|outcome| News::Outcome(outcome.map(Box::new)))
    }
}
