//! Sessions: `regie chat`, `regie run --session` and `regie sessions`.

use std::io::{IsTerminal, Write};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, UNIX_EPOCH};

use rustyline::DefaultEditor;
use rustyline::error::ReadlineError;

use super::args::ChatArgs;
use super::setup::{Signals, Tracing};
use super::terminal::{Answers, count, print, print_json, say};
use super::{Exit, Outcome, decide, report, show};
use crate::job::{JobError, PreparedJob};
use crate::store::sqlite::{Archive, TaskFilter, with_suffix};
use crate::store::{MemoryStore, SqliteStore};
use crate::text::excerpt;
use crate::{Decision, Event, Observer, Record, Runtime, Task, TaskHandle, TaskResult};

const POLL: Duration = Duration::from_millis(50);

/// A runtime that is open on one session.
struct Conversation {
    job: PreparedJob,
    runtime: Runtime,
    store: Option<SqliteStore>,
    session: String,
}

/// How a message fared.
enum Reply {
    Ended(Box<TaskResult>),
    /// It waits for a person, and is still running.
    Parked(TaskHandle),
    Stopped,
}

impl Conversation {
    async fn open(job: PreparedJob, store: Option<&Path>, session: &str) -> Result<Self, JobError> {
        job.task_factory()?;
        let store = store.map(SqliteStore::open).transpose()?;
        let mut job = match store.clone() {
            Some(store) => job.with_store(store)?,
            None => job.configure(|builder| builder.store(MemoryStore::default())),
        };
        Ok(Self { runtime: job.start().await?, job, store, session: session.to_owned() })
    }

    /// The task for what a person says. If the last one was left open, the same words continue it
    /// and other words answer its question. Failing both it is cancelled.
    async fn task_for(&self, text: &str) -> Result<Task, JobError> {
        let task = self.job.task_factory()?.message(text).session(&self.session);
        let Some(store) = &self.store else { return Ok(task) };
        let archive = Archive::open(store.path())?;
        let filter =
            TaskFilter { session: Some(self.session.clone()), state: Some("open".to_owned()), ..TaskFilter::default() };
        for open in archive.tasks(&filter)? {
            let records = archive.records(&open.id)?;
            let is_same =
                records.first().and_then(Record::task_start).is_some_and(|start| start.input["prompt"] == text);
            let question =
                archive.approvals(None)?.into_iter().find(|call| call.task == open.id && call.question.is_some());
            if let Some(question) = question.as_ref().filter(|_| !is_same) {
                archive.decide(&question.id, &Decision::Answer(text.to_owned()))?;
            }
            if is_same || question.is_some() {
                return Ok(task.id(&open.id));
            }
            self.runtime
                .run(Task::new("").id(&open.id).failing(crate::TaskError::cancelled()))
                .await
                .map_err(JobError::new)?;
        }
        Ok(task)
    }

    async fn follow(&self, mut handle: TaskHandle) -> Reply {
        let is_stuck = || matches!(self.runtime.stats(), stats if stats.parked > 0 && stats.asking == 0);
        loop {
            match tokio::time::timeout(POLL, &mut handle).await {
                Ok(Ok(result)) => return Reply::Ended(Box::new(result)),
                Ok(Err(unfinished)) => {
                    say(format!("Stopped: {unfinished}"));
                    return Reply::Stopped;
                }
                Err(_) if is_stuck() => {
                    self.runtime.collect_decisions().await;
                    if is_stuck() {
                        return Reply::Parked(handle);
                    }
                }
                Err(_) => {}
            }
        }
    }

    /// Says what a parked task waits for, and leaves it in the store.
    fn leave_parked(&self, handle: TaskHandle) -> Result<Exit, JobError> {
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

    async fn close(self) {
        self.runtime.shutdown().await;
        if let Some(store) = self.store {
            store.close().await;
        }
    }
}

fn report_result(result: &TaskResult, was_streamed: bool) -> Exit {
    match result.answer() {
        Ok(_) if was_streamed => drop(writeln!(Answers)),
        Ok(answer) => drop(writeln!(Answers, "{}", answer.trim_end())),
        Err(error) => say(format!("Failed ({}): {}", error.kind, error.message)),
    }
    say(format!("({})", show::books(result)));
    if result.error.is_none() { Exit::Done } else { Exit::SomeFailed }
}

pub(super) async fn one_message(job: PreparedJob, store: &Path, session: &str, text: &str) -> Outcome {
    let conversation = Conversation::open(job, Some(store), session).await?;
    let runtime = conversation.runtime.clone();
    let signals = Signals::watch()?;
    signals.on_first(move || runtime.stop());
    let handle = conversation.runtime.submit(conversation.task_for(text).await?).await;
    let exit = match conversation.follow(handle).await {
        Reply::Ended(result) => report_result(&result, false),
        Reply::Parked(handle) => conversation.leave_parked(handle)?,
        Reply::Stopped => Exit::WorkLeft,
    };
    conversation.close().await;
    Ok(signals.exit_or(exit))
}

pub(super) async fn chat(args: ChatArgs) -> Outcome {
    let (mut job, tracing) = Tracing::prepare(&args.job, |job| job).await?;
    let is_interactive = std::io::stdin().is_terminal();
    if is_interactive {
        job = job.configure(|builder| builder.approver(decide::at_the_prompt));
    }
    let store = args.store.clone().or_else(|| args.session.as_ref().map(|_| with_suffix(&args.job.job, ".db")));
    let conversation = Conversation::open(job, store.as_deref(), args.session.as_deref().unwrap_or("chat")).await?;
    if is_interactive {
        say(format!(
            "Talking to `{}`. Ctrl-C interrupts a reply, and Ctrl-D leaves.",
            conversation.job.task_factory()?.name()
        ));
    }
    let outcome = converse(&conversation).await;
    conversation.close().await;
    tracing.finish().await;
    outcome
}

async fn converse(conversation: &Conversation) -> Outcome {
    let mut editor = DefaultEditor::new().map_err(JobError::new)?;
    let mut exit = Exit::Done;
    loop {
        let text = match tokio::task::block_in_place(|| editor.readline("> ")) {
            Ok(text) if text.trim().is_empty() => continue,
            Ok(text) => text,
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => return Ok(exit),
            Err(error) => return Err(JobError::new(error)),
        };
        let _ = editor.add_history_entry(&text);
        let screen = Arc::new(Screen::default());
        let handle =
            conversation.runtime.submit(conversation.task_for(&text).await?.observer(Arc::clone(&screen))).await;
        tokio::select! {
            reply = conversation.follow(handle) => match reply {
                Reply::Ended(result) => exit = Some(report_result(&result, screen.is_mid_line.load(Relaxed))).filter(|&now| now != Exit::Done).unwrap_or(exit),
                Reply::Parked(handle) if conversation.store.is_some() => return conversation.leave_parked(handle),
                Reply::Parked(_) => say("A call got no decision, so the message was cancelled."),
                Reply::Stopped => return Ok(Exit::WorkLeft),
            },
            // The handle is dropped, which cancels the task. The session's next one waits for that.
            Ok(()) = tokio::signal::ctrl_c() => say("\nInterrupted."),
        }
    }
}

/// Streams the answer to a terminal, and shows the calls.
#[derive(Default)]
struct Screen {
    is_mid_line: AtomicBool,
}

impl Observer for Screen {
    fn on_text(&self, _: &str, text: &str) {
        if std::io::stdout().is_terminal() {
            self.is_mid_line.store(true, Relaxed);
            let _ = write!(Answers, "{text}").and_then(|()| Answers.flush());
        }
    }

    fn on_record(&self, _: &str, _: usize, record: &Record) {
        let notes: Vec<_> = match &record.event {
            Event::Replied { reply, .. } => {
                reply.calls().map(|call| format!("-> {} {}", call.name, excerpt(&call.arguments, 200))).collect()
            }
            Event::CallEnded { tool, result, .. } => {
                let shown = result.outcome().map_or_else(|error| format!("failed: {error}"), |data| data.to_string());
                vec![format!("<- {tool} {}", excerpt(&shown, 200))]
            }
            Event::RequestFailed { message, .. } => vec![format!("the request failed: {}", excerpt(message, 200))],
            Event::Nudged { text, .. } => vec![excerpt(text, 200).into_owned()],
            Event::Escalated { .. } => vec!["asking the stronger model".to_owned()],
            Event::HandedOff { agent } => vec![format!("now talking to `{agent}`")],
            _ => Vec::new(),
        };
        for note in notes {
            if self.is_mid_line.swap(false, Relaxed) {
                let _ = writeln!(Answers);
            }
            say(format!("  {note}"));
        }
    }
}

pub(super) async fn sessions(store: &Path, json: bool, delete: Option<&str>) -> Outcome {
    let archive = Archive::open(store)?;
    if let Some(name) = delete {
        // Held, so that no run is in the middle of the session.
        let held = SqliteStore::open(store)?;
        let deleted = archive.delete_session(name, true)?.unwrap_or(0);
        drop(archive);
        held.close().await;
        if deleted == 0 {
            return Err(JobError::file(store, format!("it holds no session `{name}`")));
        }
        say(format!("Deleted the session `{name}` and its {}.", count(deleted as u64, "message")));
        return Ok(Exit::Done);
    }
    let sessions = archive.sessions(None)?;
    if json {
        return print_json(&sessions);
    }
    let rows = sessions.iter().map(|session| {
        let last = humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_millis(session.last_at));
        vec![session.name.clone(), session.tasks.to_string(), session.cost_usd.to_string(), last.to_string()]
    });
    print(
        Some(report::table(&["Session", "messages", "cost", "last message"], rows))
            .filter(|table| !table.is_empty())
            .unwrap_or("No sessions.".into()),
    )
}
