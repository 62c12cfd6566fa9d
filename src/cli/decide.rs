//! Approvals: `regie approvals`, `approve`, `deny` and `answer`, and the prompt during a run.

use std::io::Write;
use std::path::Path;

use tokio::sync::Mutex;

use super::format::count;
use super::terminal::{BAR, escape_controls, print, print_json, say};
use super::{Exit, Outcome};
use crate::job::{JobError, Result};
use crate::store::Archive;
use crate::{Approval, Decision};

/// Held while a question is open at the terminal, so that only one is asked at a time.
static PROMPT: Mutex<()> = Mutex::const_new(());

pub(super) fn describe(approval: &Approval) -> String {
    let Approval { id, task, tool, arguments, preview, question } = approval;
    let mut text = match question {
        Some(question) => format!("{id}  task {task} asks: {question}"),
        None => format!("{id}  task {task} wants to call {tool} {arguments}"),
    };
    for line in preview.as_deref().unwrap_or_default().lines() {
        text.push_str("\n    ");
        text.push_str(line);
    }
    text
}

pub(super) fn list(store: &Path, json: bool) -> Outcome {
    let waiting = Archive::open(store)?.approvals(None)?;
    if json {
        return print_json(&waiting);
    }
    if waiting.is_empty() {
        say("No call is waiting.");
        return Ok(Exit::Done);
    }
    print(waiting.iter().map(describe).collect::<Vec<_>>().join("\n"))
}

/// Decides all of the calls or none.
pub(super) fn decide(store: &Path, ids: &[String], decision: &Decision) -> Outcome {
    let archive = Archive::open(store)?;
    for id in ids {
        let Some(approval) = archive.approval(id)? else {
            let why = format!("no call with the id `{id}` is waiting; see `regie approvals {}`", store.display());
            return Err(JobError::new(why));
        };
        check_decision_fits(id, &approval, decision)?;
    }
    let mut decided = 0;
    for id in ids {
        decided += u64::from(archive.decide(id, decision)?);
    }
    say(format!("Decided {}. A live run picks that up, and otherwise the next one does.", count(decided, "call")));
    Ok(Exit::Done)
}

fn check_decision_fits(id: &str, approval: &Approval, decision: &Decision) -> Result<()> {
    let is_question = approval.question.is_some();
    match decision {
        Decision::Approve if is_question => {
            Err(JobError::new(format!("`{id}` is a question; use `regie answer` or `regie deny`")))
        }
        Decision::Answer(_) if !is_question => {
            Err(JobError::new(format!("`{id}` is not a question; use `regie approve` or `regie deny`")))
        }
        _ => Ok(()),
    }
}

pub(super) fn is_prompting() -> bool {
    PROMPT.try_lock().is_err()
}

/// Asks at the terminal. The end of input, or `later`, leaves the call waiting.
pub(super) async fn ask_at_terminal(approval: Approval) -> Option<Decision> {
    let guard = PROMPT.lock().await;
    let (sender, receiver) = tokio::sync::oneshot::channel();
    // The thread keeps the lock until it has its line, so that no line goes to the wrong call.
    std::thread::spawn(move || {
        let decision = BAR.suspend(|| read_decision(&approval));
        drop(guard);
        sender.send(decision)
    });
    receiver.await.ok().flatten()
}

fn read_decision(approval: &Approval) -> Option<Decision> {
    let hint = if approval.question.is_some() { "Answer: " } else { "Run it? yes, no [reason] or later: " };
    let _ = writeln!(std::io::stderr(), "\n{}", escape_controls(&describe(approval)));
    loop {
        let _ = write!(std::io::stderr(), "{hint}");
        let line = std::io::stdin().lines().next()?.ok()?;
        let (word, reason) = line.trim().split_once(' ').unwrap_or((line.trim(), ""));
        match word.to_lowercase().trim_end_matches([',', ':']) {
            "" => {}
            _ if approval.question.is_some() => return Some(Decision::Answer(line.trim().to_owned())),
            "y" | "yes" if reason.is_empty() => return Some(Decision::Approve),
            "n" | "no" if reason.is_empty() => return Some(Decision::Deny(None)),
            "n" | "no" => return Some(Decision::Deny(Some(reason.trim().to_owned()))),
            "l" | "later" => return None,
            _ => {}
        }
    }
}
