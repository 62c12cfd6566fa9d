//! Asks the loop for a branch's next step, takes it, and records what came of it.

mod billing;
mod calls;
mod context;
mod cut_prompt;
mod hooks;
mod media;
mod outcome;
mod request;
mod tool_attempts;

use futures::future::BoxFuture;

use self::context::StepContext;
use self::request::EncodedHistory;
use super::branch::{Branch, ChildBranch};
use super::flow::Flow;
use super::halt::Halt;
use super::registry::{Entry, WiredAgent};
use crate::agent::{Compaction, Conversation, Event, Step, TaskError, TaskLimits};

/// Drives a branch from wherever its journal stands. `Ok` means that its end is recorded.
///
/// On cancellation the steps are dropped, and their guards settle reservations and end calls and children.
pub(super) fn drive(branch: &Branch) -> BoxFuture<'_, Result<(), Halt>> {
    Box::pin(async move {
        tokio::select! {
            biased;
            () = branch.cancel.cancelled() => Err(Halt::Cancelled),
            outcome = take_steps(branch) => outcome,
        }
    })
}

async fn take_steps(branch: &Branch) -> Result<(), Halt> {
    // After a restart, the children of the crashed actor may still be on their way out.
    branch.descendants_gone().await;
    let mut wired = match branch.shared().registry.entry(&branch.start.agent).map_err(TaskError::bad_task)? {
        Entry::Agent(wired) => &**wired,
        Entry::Flow { flow, .. } => return run_flow(branch, &**flow).await,
    };
    let max_turns = wired.compiled.agent.max_turns;
    let mut conversation = replay(branch);
    let mut encoded = EncodedHistory::default();
    while let Some(asker) = steps_until_request(branch, wired, &mut conversation, max_turns).await? {
        wired = asker;
        match request::request_reply(branch, wired, &mut conversation, &mut encoded).await {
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

/// Gives the agent whose model is to be asked next, or `None` once the branch has ended. Requests are left to the
/// caller, so that a task which waits for one keeps no room for a [`Step`].
async fn steps_until_request<'a>(
    branch: &'a Branch,
    mut wired: &'a WiredAgent,
    conversation: &mut Conversation,
    max_turns: u32,
) -> Result<Option<&'a WiredAgent>, Halt> {
    loop {
        if let Some(agent) = conversation.agent.as_ref().filter(|&agent| *agent != wired.compiled.agent.name) {
            wired = branch.shared().registry.agent(agent).map_err(TaskError::bad_task)?;
        }
        let event = match conversation.next_step(&wired.compiled, TaskLimits { max_turns, timeout: branch.timeout }) {
            Step::Record(event) => event,
            Step::Compact(compaction) => Box::pin(compact(branch, wired, compaction)).await?,
            Step::Request => return Ok(Some(wired)),
            Step::Calls(pending) => {
                let context = StepContext { branch, wired, conversation };
                let (ended, outcome) = calls::run_calls(context, pending).await;
                for event in &ended {
                    conversation.apply(event);
                }
                match outcome {
                    Ok(()) => continue,
                    // Nobody need decide the other calls of a task that has failed.
                    Err(Halt::Parked) if conversation.fatal_call(&wired.compiled).is_some() => continue,
                    Err(Halt::Failed(error)) => conversation.ending(None, Some(error)),
                    Err(halt) => return Err(halt),
                }
            }
            Step::Done => return Ok(None),
        };
        conversation.apply(&event);
        branch.record(event);
    }
}

async fn run_flow(branch: &Branch, flow: &dyn Flow) -> Result<(), Halt> {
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
    branch.journal().read(|records| Conversation::replay_after(earlier_tasks, records.branch(branch.path.as_deref())))
}

/// If no summary can be had, the messages are dropped without one, and the task goes on.
async fn compact(branch: &Branch, wired: &WiredAgent, compaction: Compaction) -> Result<Event, Halt> {
    let Some(material) = &compaction.material else { return Ok(compaction.into_event(None)) };
    let summarizer = wired.compiled.summarizer_name();
    let end = branch.run_child(ChildBranch::new(&compaction.name, &summarizer, material, &branch.span.0)).await?;
    let summary = end.outcome.unwrap_or_default();
    Ok(compaction.into_event(summary.as_str()))
}
