//! Approvals: `regie approvals`, `approve`, `deny` and `answer`, and the prompt during a run.

use std::io::Write;
use std::path::Path;

use tokio::sync::Mutex;

use super::terminal::{BAR, count, print, print_json, safe, say};
use super::{Exit, Outcome};
use crate::job::JobError;
use crate::store::Archive;
use crate::{Approval, Decision};

/// One question at a time.
static PROMPT: Mutex<()> = Mutex::const_new(());

pub(super) fn describe(approval: &Approval) -> String {
    let Approval { id, task, tool, arguments, preview, question } = approval;
    let what = question
        .as_ref()
        .map_or_else(|| format!("wants to call {tool} {arguments}"), |question| format!("asks: {question}"));
    let preview = preview.iter().flat_map(|preview| preview.lines()).map(|line| format!("\n    {line}"));
    format!("{id}  task {task} {what}{}", preview.collect::<String>())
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
        let not_waiting = || {
            JobError::new(format!("no call with the id `{id}` is waiting; see `regie approvals {}`", store.display()))
        };
        match (archive.approval(id)?.ok_or_else(not_waiting)?.question, decision) {
            (Some(_), Decision::Approve) => {
                return Err(JobError::new(format!("`{id}` is a question; use `regie answer` or `regie deny`")));
            }
            (None, Decision::Answer(_)) => {
                return Err(JobError::new(format!("`{id}` is not a question; use `regie approve` or `regie deny`")));
            }
            _ => {}
        }
    }
    let decided = ids.iter().map(|id| archive.decide(id, decision).map(u64::from)).sum::<Result<u64, _>>()?;
    say(format!("Decided {}. A live run picks that up, and otherwise the next one does.", count(decided, "call")));
    Ok(Exit::Done)
}

pub(super) fn is_prompting() -> bool {
    PROMPT.try_lock().is_err()
}

/// Asks at the terminal. The end of input, or `later`, leaves the call waiting.
pub(super) async fn at_the_prompt(approval: Approval) -> Option<Decision> {
    let turn = PROMPT.lock().await;
    let (answer, answered) = tokio::sync::oneshot::channel();
    // The thread keeps the turn until it has its line, so that no line goes to the wrong call.
    std::thread::spawn(move || {
        let decision = BAR.suspend(|| ask(&approval));
        drop(turn);
        answer.send(decision)
    });
    answered.await.ok().flatten()
}

fn ask(approval: &Approval) -> Option<Decision> {
    let hint = if approval.question.is_some() { "Answer: " } else { "Run it? yes, no [reason] or later: " };
    let _ = writeln!(std::io::stderr(), "\n{}", safe(&describe(approval)));
    loop {
        let _ = write!(std::io::stderr(), "{hint}");
        let line = std::io::stdin().lines().next()?.ok()?;
        let (word, reason) = line.trim().split_once(' ').unwrap_or((line.trim(), ""));
        match word.to_lowercase().trim_end_matches([',', ':']) {
            "" => {}
            _ if approval.question.is_some() => return Some(Decision::Answer(line.trim().to_owned())),
            "y" | "yes" if reason.is_empty() => return Some(Decision::Approve),
            "n" | "no" => {
                return Some(Decision::Deny(Some(reason.trim().to_owned()).filter(|reason| !reason.is_empty())));
            }
            "l" | "later" => return None,
            _ => {}
        }
    }
}
