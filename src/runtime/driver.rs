//! Asks the loop for its next step, takes it, and records what came of it.

use std::sync::Arc;
use std::time::Duration;

use super::cast::{Performer, Player};
use super::thread::{Child, Halt, Thread};
use super::{calls, request};
use crate::agent::{Bounds, Conversation, Cut, Event, FailureKind, Step, TaskError, Turn, current_attempt, outcome};
use crate::telemetry::Setting;

/// Drives a thread from wherever its journal stands. `Ok` means that its end is recorded.
pub(super) async fn drive(thread: &Arc<Thread>) -> Result<(), Halt> {
    // After a restart, the children of the crashed actor may still be on their way out.
    thread.descendants_gone().await;
    let bad_task = |why| TaskError::new(FailureKind::BadTask, why);
    let cast = &thread.shared().cast;
    let first = match cast.player(&thread.start.agent).map_err(bad_task)? {
        Player::Agent(performer) => performer,
        Player::Flow(..) if thread.journal().read(|records| outcome(current_attempt(records), None).is_some()) => {
            return Ok(());
        }
        Player::Flow(flow, _) => {
            let only_prompt = thread.start.input.is_null().then(|| serde_json::json!({"prompt": thread.start.prompt}));
            let output = flow.run(thread, only_prompt.as_ref().unwrap_or(&thread.start.input)).await?;
            thread.record(Event::ended(Ok(output)));
            return Ok(());
        }
    };
    let bounds = Bounds { max_turns: first.role.agent.max_turns, timeout: thread.timeout };
    let mut conversation = replay(thread);
    let mut performer = &**first;
    let mut wire = request::Wire::default();
    loop {
        if let Some(agent) = conversation.agent.as_ref().filter(|&agent| *agent != performer.role.agent.name) {
            performer = cast.performer(agent).map_err(bad_task)?;
        }
        let event = match conversation.next_step(&performer.role, bounds) {
            Step::Record(event) => event,
            Step::Compact(cut) => Box::pin(compact(thread, performer, cut)).await?,
            Step::Request => match request::make(thread, performer, &mut conversation, &mut wire, bounds).await {
                Ok(()) => continue,
                Err(Halt::Failed(error)) => conversation.ending(None, Some(error)),
                Err(halt) => return Err(halt),
            },
            Step::Calls(pending) => {
                let scene = Scene { thread, performer, conversation: &conversation };
                let (ended, halt) = calls::make(scene, pending).await;
                ended.iter().for_each(|event| conversation.apply(event));
                halt?;
                continue;
            }
            Step::Wait => return Err(Halt::Parked),
            Step::Done => return Ok(()),
        };
        conversation.apply(&event);
        thread.record(event);
    }
}

fn replay(thread: &Thread) -> Conversation {
    thread.journal().read(|records| {
        let earlier_tasks = thread.stage.history.iter().filter(|_| thread.path.is_none()).map(Vec::as_slice);
        let records = earlier_tasks.chain([records]).flat_map(current_attempt);
        Conversation::replay(records.filter(|record| record.thread == thread.path).map(|record| &record.event))
    })
}

/// If no summary can be had, the messages are dropped without one, and the task goes on.
async fn compact(thread: &Thread, performer: &Performer, cut: Cut) -> Result<Event, Halt> {
    let Some(material) = &cut.material else { return Ok(cut.into_event(None)) };
    let (summary, _) =
        thread.child(Child::new(&cut.name, &performer.role.summarizer_name(), material, &thread.span.0)).await?;
    Ok(cut.into_event(summary.as_ref().ok().and_then(|summary| summary.as_str())))
}

/// Who is in which conversation, for the length of one step.
#[derive(Clone, Copy)]
pub(super) struct Scene<'a> {
    pub(super) thread: &'a Thread,
    pub(super) performer: &'a Performer,
    pub(super) conversation: &'a Conversation,
}

impl<'a> Scene<'a> {
    pub(super) fn turn(self) -> Turn<'a> {
        Turn {
            task: &self.thread.journal().task,
            agent: &self.performer.role.agent.name,
            turns: self.conversation.turns(),
            messages: &self.conversation.messages,
        }
    }

    pub(super) fn setting(self) -> Setting<'a> {
        let session = self.thread.start.session.as_deref();
        Setting { parent: &self.thread.span.0, agent: &self.performer.role.agent.name, session }
    }

    /// The running time that the task has left, if it has a timeout.
    pub(super) fn time_left(self) -> Option<Duration> {
        self.thread.timeout.map(|timeout| timeout.saturating_sub(self.conversation.running()))
    }
}
