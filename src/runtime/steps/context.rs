//! The branch, the agent and the conversation of one step.

use std::time::Duration;

use crate::agent::{Conversation, Turn};
use crate::runtime::branch::Branch;
use crate::runtime::registry::Caller;
use crate::telemetry::SpanContext;

#[derive(Clone, Copy)]
pub(super) struct StepContext<'a> {
    pub(super) branch: &'a Branch,
    pub(super) caller: &'a Caller,
    pub(super) conversation: &'a Conversation,
}

impl<'a> StepContext<'a> {
    pub(super) fn turn(self) -> Turn<'a> {
        Turn {
            task: &self.branch.journal().task,
            agent: &self.caller.name,
            turns: self.conversation.turns(),
            messages: &self.conversation.messages,
        }
    }

    pub(super) fn span_context(self) -> SpanContext<'a> {
        let session = self.branch.start.session.as_deref();
        SpanContext { parent: &self.branch.span.0, agent: &self.caller.name, session }
    }

    /// The running time that the task has left, if it has a timeout.
    pub(super) fn time_left(self) -> Option<Duration> {
        self.branch.timeout.map(|timeout| timeout.saturating_sub(self.conversation.running()))
    }
}
