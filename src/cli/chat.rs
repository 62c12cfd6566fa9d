//! `regie chat`.

use std::io::IsTerminal;
use std::sync::Arc;

use rustyline::DefaultEditor;
use rustyline::error::ReadlineError;

use super::args::ChatArgs;
use super::open_session::{MessageOutcome, OpenSession, print_result};
use super::reply_printer::ReplyPrinter;
use super::terminal::say;
use super::{Exit, Outcome, decide, setup};
use crate::job::{JobError, Result};
use crate::store::sqlite::with_suffix;
use crate::{FailureKind, TaskResult};

pub(super) async fn chat(args: ChatArgs) -> Outcome {
    let (mut job, exporters) = setup::prepare(args.job.load()?).await?;
    let is_interactive = std::io::stdin().is_terminal();
    if is_interactive {
        job = job.configure(|builder| builder.approver(decide::ask_at_terminal));
    }
    let store = args.store.or_else(|| args.session.is_some().then(|| with_suffix(&args.job.job, ".db")));
    let name = args.session.as_deref().unwrap_or("chat");
    let session = OpenSession::open(job, store.as_deref(), name, args.write_off).await?;
    if is_interactive {
        let agent = session.job.task_factory()?.name();
        say(format!("Talking to `{agent}`. Ctrl-C interrupts a reply, and Ctrl-D leaves."));
    }
    if session.job.task_factory()?.needs_several_fields() {
        say("The prompt template needs several fields, so messages are sent without it.");
    }
    let outcome = answer_messages(&session).await;
    session.close().await;
    exporters.shutdown().await;
    outcome
}

async fn answer_messages(session: &OpenSession) -> Outcome {
    let mut editor = DefaultEditor::new().map_err(JobError::new)?;
    let mut exit = Exit::Done;
    while let Some(text) = read_message(&mut editor)? {
        let printer = Arc::new(ReplyPrinter::default());
        let task = session.task_for(&text, session.new_task(&text)?).await?.observer(Arc::clone(&printer));
        let handle = session.runtime.submit(task).await;
        match session.wait_or_cancel(handle, ctrl_c()).await {
            MessageOutcome::Ended(result) if is_cancelled(&result) => {
                say(format!("\nInterrupted: {}.", result.error.map(|error| error.message).unwrap_or_default()));
            }
            MessageOutcome::Ended(result) => {
                let message_exit = print_result(&result, printer.is_mid_line());
                if message_exit != Exit::Done {
                    exit = message_exit;
                }
            }
            MessageOutcome::Parked(handle) if session.has_store() => return session.leave_parked(handle),
            MessageOutcome::Parked(_) => say("A call got no decision, so the message was cancelled."),
            MessageOutcome::Stopped => return Ok(Exit::WorkLeft),
        }
    }
    Ok(exit)
}

/// Never completes if the signal cannot be watched.
async fn ctrl_c() {
    if tokio::signal::ctrl_c().await.is_err() {
        std::future::pending().await
    }
}

fn is_cancelled(result: &TaskResult) -> bool {
    result.error.as_ref().is_some_and(|error| error.kind == FailureKind::Cancelled)
}

/// The next line that is not blank, or `None` at the end of input.
fn read_message(editor: &mut DefaultEditor) -> Result<Option<String>> {
    loop {
        match tokio::task::block_in_place(|| editor.readline("> ")) {
            Ok(text) if text.trim().is_empty() => {}
            Ok(text) => {
                let _ = editor.add_history_entry(&text);
                return Ok(Some(text));
            }
            Err(ReadlineError::Interrupted) => {}
            Err(ReadlineError::Eof) => return Ok(None),
            Err(error) => return Err(JobError::new(error)),
        }
    }
}
