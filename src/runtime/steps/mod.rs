//! Asks the loop for a branch's next step, takes it, and records what came of it.

mod billing;
mod calls;
mod context;
mod cut_prompt;
mod hooks;
mod media;
mod outcome;
mod request;
mod tool_dispatch;
#[cfg(feature = "job")]
pub(super) mod trial;

use futures::future::BoxFuture;

use self::context::StepContext;
use self::request::EncodedHistory;
use super::registry::{Caller, Entry, WiredAgent};
use super::{Branch, ChildBranch, Flow, Halt, Result};
use crate::agent::{BranchKind, Callables, Compaction, Conversation, Event, Start, Step, TaskError, TaskLimits};

/// Drives a branch from wherever its journal stands. `Ok` means that its end is recorded.
///
/// On cancellation the steps are dropped, and their guards settle reservations and end calls and children.
pub(super) fn drive(branch: &Branch) -> BoxFuture<'_, Result<()>> {
    Box::pin(async move {
        tokio::select! {
            biased;
            () = branch.cancel.cancelled() => Err(Halt::Cancelled),
            outcome = take_steps(branch) => outcome,
        }
    })
}

async fn take_steps(branch: &Branch) -> Result<()> {
    // After a restart, the children of the crashed actor may still be on their way out.
    branch.descendants_gone().await;
    if let Some(call) = &branch.start.call {
        let (callables, caller) = branch.team().tool_step(&call.name).map_err(TaskError::bad_task)?;
        return Box::pin(run_tool_step(branch, callables, caller)).await;
    }
    let mut wired = match branch.team().entry(&branch.start.agent).map_err(TaskError::bad_task)? {
        Entry::Agent(wired) => &**wired,
        Entry::Flow { flow, .. } => return run_flow(branch, &**flow).await,
    };
    let limits = TaskLimits { max_turns: wired.compiled.agent.max_turns, timeout: branch.timeout };
    let mut conversation = replay(branch);
    let mut encoded = EncodedHistory::default();
    while let Some(asker) = steps_until_request(branch, wired, &mut conversation, limits).await? {
        wired = asker;
        match request::request_reply(branch, wired, &mut conversation, &mut encoded, limits).await {
            Ok(()) => {}
            Err(Halt::Failed(error)) => {
                let event = conversation.ending(None, Some(error));
                conversation.apply(&event);
                branch.record(event);
            }
            Err(halt) => return Err(halt),
        }
    }
    Ok(())
}

/// Returns the agent whose model is to be asked next, or `None` once the branch has ended. The caller makes the
/// request, so that the future of a task which waits for a reply holds no [`Step`].
async fn steps_until_request<'a>(
    branch: &'a Branch,
    mut wired: &'a WiredAgent,
    conversation: &mut Conversation,
    limits: TaskLimits,
) -> Result<Option<&'a WiredAgent>> {
    loop {
        if let Some(agent) = conversation.agent.as_ref().filter(|&agent| *agent != wired.compiled.agent.name) {
            wired = branch.team().agent(agent).map_err(TaskError::bad_task)?;
        }
        let event = match conversation.next_step(&wired.compiled, limits) {
            Step::Record(event) => event,
            Step::Compact(compaction) => Box::pin(compact(branch, wired, compaction)).await?,
            Step::Request => return Ok(Some(wired)),
            Step::Calls(pending) => {
                let made = calls::run_calls(StepContext { branch, caller: &wired.caller, conversation }, pending).await;
                let Some(end) = after_calls(conversation, &wired.compiled.callables, made)? else { continue };
                end
            }
            Step::Done => return Ok(None),
        };
        conversation.apply(&event);
        branch.record(event);
    }
}

async fn run_tool_step(branch: &Branch, callables: &Callables, caller: &Caller) -> Result<()> {
    let conversation = &mut replay(branch);
    let end = loop {
        let made = match conversation.next_tool_step(callables) {
            Step::Calls(pending) => calls::run_calls(StepContext { branch, caller, conversation }, pending).await,
            Step::Record(end) => break end,
            _ => return Ok(()),
        };
        if let Some(end) = after_calls(conversation, callables, made)? {
            break end;
        }
    };
    branch.record(end);
    Ok(())
}

/// Takes in the calls that have `ended`. Returns the branch's end if a call has failed its task.
fn after_calls(
    conversation: &mut Conversation,
    callables: &Callables,
    (ended, outcome): (Vec<Event>, Result<()>),
) -> Result<Option<Event>> {
    ended.iter().for_each(|event| conversation.apply(event));
    match outcome {
        Ok(()) => Ok(None),
        // The task has failed, so its other calls no longer need a person's decision.
        Err(Halt::Parked) if conversation.fatal_call(callables).is_some() => Ok(None),
        Err(Halt::Failed(error)) => Ok(Some(conversation.ending(None, Some(error)))),
        Err(halt) => Err(halt),
    }
}

async fn run_flow(branch: &Branch, flow: &dyn Flow) -> Result<()> {
    if branch.end().is_some() {
        return Ok(());
    }
    let output = match &branch.start.input {
        serde_json::Value::Null => {
            flow.run(branch, &serde_json::json!({"prompt": branch.start.prompt}), &branch.start.documents).await?
        }
        input => flow.run(branch, input, &branch.start.documents).await?,
    };
    branch.record(Event::ended(Ok(output)));
    Ok(())
}

fn replay(branch: &Branch) -> Conversation {
    // Only the task's own branch continues its session.
    let earlier_tasks = if branch.path.is_none() { &*branch.task.history } else { &[] };
    branch.journal().read(|state| Conversation::replay_after(earlier_tasks, state.branch(branch.path.as_deref())))
}

/// If no summary can be had, the messages are dropped without one, and the task continues.
async fn compact(branch: &Branch, wired: &WiredAgent, compaction: Compaction) -> Result<Event> {
    let Some(material) = &compaction.material else { return Ok(compaction.into_event(None)) };
    let start = Start::conversation(&wired.compiled.summarizer_name(), material, Vec::new());
    let end = branch.run_child(ChildBranch::new(BranchKind::Summary, &compaction.name, start, &branch.span.0)).await?;
    let summary = end.outcome.unwrap_or_default();
    Ok(compaction.into_event(summary.as_str()))
}
