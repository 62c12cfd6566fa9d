//! Sends a person's messages to one session, for `regie chat` and `regie run --session`.

use std::convert::Infallible;
use std::io::Write;
use std::path::Path;
use std::pin::pin;
use std::time::Duration;

use tokio_util::task::AbortOnDropHandle;

use super::format::{task_totals, written_off};
use super::terminal::{AnswerWriter, say};
use super::{Exit, Outcome, decide};
use crate::job::{JobError, PreparedJob, Result, UserMessage, session_opening};
use crate::store::sqlite::{Archive, TaskFilter};
use crate::store::{MemoryStore, SqliteStore};
use crate::{Record, Runtime, Task, TaskError, TaskHandle, TaskResult};

/// How often to look whether the task has parked.
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// A runtime that serves one session.
pub(super) struct OpenSession {
    pub(super) job: PreparedJob,
    pub(super) runtime: Runtime,
    store: Option<SqliteStore>,
    name: String,
    /// Answers `regie set`, `pause` and `resume`.
    _controls: Option<AbortOnDropHandle<Infallible>>,
}

/// What became of the task for one message.
pub(super) enum MessageOutcome {
    Ended(Box<TaskResult>),
    /// It waits for a person. Dropping the handle cancels it.
    Parked(TaskHandle),
    Stopped,
}

impl OpenSession {
    pub(super) async fn open(job: PreparedJob, store: Option<&Path>, name: &str, write_off: bool) -> Result<Self> {
        // Refuses a job that does not say which agent gets the messages, before a store is created.
        job.task_factory()?;
        let store = store.map(SqliteStore::open).transpose()?;
        if write_off && let Some(store) = &store {
            say(written_off(store.write_off().await?));
        }
        let mut job = match store.clone() {
            Some(store) => job.with_store(store)?,
            None => job.configure(|builder| builder.store(MemoryStore::default())),
        };
        let runtime = job.start().await?;
        let controls = store.clone().map(|store| spawn_controls(store, runtime.clone()));
        Ok(Self { job, runtime, store, name: name.to_owned(), _controls: controls })
    }

    pub(super) fn has_store(&self) -> bool {
        self.store.is_some()
    }

    /// The task for a message that is to fill the agent's template.
    pub(super) fn new_task(&self, text: &str) -> Result<Task> {
        let task_factory = self.job.task_factory()?;
        let opening = match self.store.as_ref().filter(|_| task_factory.has_own_fields()) {
            Some(store) => session_opening(&Archive::open(store.path())?, &self.name)?,
            None => None,
        };
        let message = UserMessage { text, has_attachments: false, opening: opening.as_ref() };
        task_factory.task_for_message(&message).map_err(JobError::new)
    }

    /// Puts the `task` for a message into the session. If an earlier task was left open, the same text
    /// continues it and other text answers its question. If it has no question, other text cancels it.
    pub(super) async fn task_for(&self, text: &str, task: Task) -> Result<Task> {
        let task = task.session(&self.name);
        let Some(store) = &self.store else { return Ok(task) };
        let archive = Archive::open(store.path())?;
        let filter = TaskFilter { session: Some(self.name.clone()), ..TaskFilter::open() };
        for open in archive.tasks(&filter)? {
            let records = archive.records(&open.id)?;
            let start = records.first().and_then(Record::task_start);
            let is_repeat = start.is_some_and(|start| start.input["prompt"] == text);
            let cause = if archive.is_set_aside(&open.id)? {
                TaskError::set_aside()
            } else if is_repeat || archive.answer(&open.id, text.to_owned())? {
                return Ok(task.id(&open.id));
            } else {
                TaskError::cancelled()
            };
            let cancellation = Task::new("").id(&open.id).failing(cause);
            let cancelled = self.runtime.run(cancellation).await.map_err(JobError::new)?;
            if let Some(error) = cancelled.error {
                say(format!("An earlier message was still open: {}", error.message));
            }
        }
        Ok(task)
    }

    /// Waits until the task ends, or needs a decision that this process is not asking for.
    pub(super) async fn wait_for(&self, handle: TaskHandle) -> MessageOutcome {
        self.wait_or_cancel(handle, std::future::pending()).await
    }

    /// The same, but the task is cancelled once `interrupt` completes.
    pub(super) async fn wait_or_cancel(
        &self,
        mut handle: TaskHandle,
        interrupt: impl Future<Output = ()>,
    ) -> MessageOutcome {
        let mut interrupt = pin!(interrupt);
        loop {
            let polled = tokio::select! {
                polled = tokio::time::timeout(POLL_INTERVAL, &mut handle) => polled,
                () = &mut interrupt => {
                    handle.cancel();
                    Ok((&mut handle).await)
                }
            };
            match polled {
                Ok(Ok(result)) => return MessageOutcome::Ended(Box::new(result)),
                Ok(Err(unfinished)) => {
                    say(format!("Stopped: {unfinished}"));
                    return MessageOutcome::Stopped;
                }
                Err(_still_running) => {}
            }
            if self.is_parked_without_prompt() {
                // Another process may have stored a decision.
                self.runtime.collect_decisions().await;
                if self.is_parked_without_prompt() {
                    return MessageOutcome::Parked(handle);
                }
            }
        }
    }

    fn is_parked_without_prompt(&self) -> bool {
        let stats = self.runtime.stats();
        stats.parked > 0 && stats.asking == 0
    }

    /// Says what a parked task waits for, and leaves it in the store.
    pub(super) fn leave_parked(&self, handle: TaskHandle) -> Outcome {
        let Some(store) = &self.store else { return Ok(Exit::WorkLeft) };
        for call in Archive::open(store.path())?.approvals(None)?.iter().filter(|call| call.task == handle.id()) {
            say(decide::describe(call));
        }
        say(
            "Answer a question with the session's next message. After `regie approve` or `regie deny`, send the same message again.",
        );
        handle.detach();
        Ok(Exit::WorkLeft)
    }

    pub(super) async fn close(self) {
        self.runtime.shutdown().await;
        if let Some(store) = self.store {
            store.close().await;
        }
    }
}

fn spawn_controls(store: SqliteStore, runtime: Runtime) -> AbortOnDropHandle<Infallible> {
    AbortOnDropHandle::new(tokio::spawn(async move { store.serve_controls(|control| runtime.control(control)).await }))
}

/// Prints the answer or the failure, and the totals. A streamed answer lacks only its newline.
pub(super) fn print_result(result: &TaskResult, was_streamed: bool) -> Exit {
    match result.answer() {
        Ok(answer) => {
            let unprinted = if was_streamed { "" } else { answer.trim_end() };
            let _ = writeln!(AnswerWriter, "{unprinted}");
        }
        Err(error) => say(format!("Failed ({}): {}", error.kind, error.message)),
    }
    say(format!("({})", task_totals(result)));
    if result.error.is_none() { Exit::Done } else { Exit::SomeFailed }
}
