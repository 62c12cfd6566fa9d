//! Asks the loop for its next step, takes it, and records what came of it.

use std::sync::Arc;
use std::time::Duration;

use super::cast::{Performer, Player};
use super::thread::{Child, Halt, Thread};
use super::{calls, request};
use crate::agent::{
    Compaction, Conversation, Event, FailureKind, Step, TaskError, TaskLimits, Turn, current_attempt, outcome,
};
use crate::telemetry::SpanContext;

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
    let limits = TaskLimits { max_turns: first.compiled.agent.max_turns, timeout: thread.timeout };
    let mut conversation = replay(thread);
    let mut performer = &**first;
    let mut wire = request::Wire::default();
    loop {
        if let Some(agent) = conversation.agent.as_ref().filter(|&agent| *agent != performer.compiled.agent.name) {
            performer = cast.performer(agent).map_err(bad_task)?;
        }
        let event = match conversation.next_step(&performer.compiled, limits) {
            Step::Record(event) => event,
            Step::Compact(compaction) => Box::pin(compact(thread, performer, compaction)).await?,
            Step::Request => match request::make(thread, performer, &mut conversation, &mut wire, limits).await {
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
async fn compact(thread: &Thread, performer: &Performer, compaction: Compaction) -> Result<Event, Halt> {
    let Some(material) = &compaction.material else { return Ok(compaction.into_event(None)) };
    let (summary, _) = thread
        .child(Child::new(&compaction.name, &performer.compiled.summarizer_name(), material, &thread.span.0))
        .await?;
    Ok(compaction.into_event(summary.as_ref().ok().and_then(|summary| summary.as_str())))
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
            agent: &self.performer.compiled.agent.name,
            turns: self.conversation.turns(),
            messages: &self.conversation.messages,
        }
    }

    pub(super) fn span_context(self) -> SpanContext<'a> {
        let session = self.thread.start.session.as_deref();
        SpanContext { parent: &self.thread.span.0, agent: &self.performer.compiled.agent.name, session }
    }

    /// The running time that the task has left, if it has a timeout.
    pub(super) fn time_left(self) -> Option<Duration> {
        self.thread.timeout.map(|timeout| timeout.saturating_sub(self.conversation.running()))
    }
}
