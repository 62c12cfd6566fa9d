//! Which attachments go to which model.
//!
//! Escalation, a fallback, a pool, a handoff or a session's next message can bring a conversation to another model,
//! so this is decided for each request. A tool's file is left out for a model that is not known to take it. A task's
//! own file is never left out, since an answer without it would be junk.

use std::borrow::Cow;

use super::context::StepContext;
use crate::agent::{Agent, TaskError};
use crate::media::{Attachment, MediaCount};
use crate::model::Model;
use crate::runtime::registry::ModelChoices;
use crate::text::list;
use crate::transcript::{Message, ToolResult};

/// The most attachments of one call. With more than this in a request, Anthropic takes only small images.
pub(super) const MAX_ATTACHMENTS: usize = 20;

/// Whether `model` is known to take a tool's attachment. One that it refused would fail the task.
pub(super) fn takes_from_tool(model: &Model, attachment: &Attachment) -> bool {
    model.missing_bound(attachment).is_none() && model.check_attachment(attachment).is_ok()
}

/// Tells the model of the attachments that it does not get.
pub(super) fn note_left_out<'a>(result: ToolResult, left_out: impl IntoIterator<Item = &'a Attachment>) -> ToolResult {
    let names = left_out.into_iter().take(MAX_ATTACHMENTS).map(Attachment::to_string);
    result.with_note(&format!("not shown, since this model cannot take it: {}", list(names)))
}

/// The messages without the tools' attachments that `model` is not known to take. `media` counts all attachments.
pub(super) fn shown_to<'a>(model: &Model, messages: &'a [Message], media: MediaCount) -> Cow<'a, [Message]> {
    let mut shown = Cow::Borrowed(messages);
    if media.is_zero() {
        return shown;
    }
    for (position, message) in messages.iter().enumerate() {
        if let Message::Results(results) = message
            && !message.attachments().all(|attachment| takes_from_tool(model, attachment))
        {
            shown.to_mut()[position] =
                Message::Results(results.iter().map(|result| result_for(model, result)).collect());
        }
    }
    shown
}

fn result_for(model: &Model, result: &ToolResult) -> ToolResult {
    let (taken, left_out): (Vec<_>, Vec<_>) =
        result.attachments().iter().cloned().partition(|attachment| takes_from_tool(model, attachment));
    if left_out.is_empty() { result.clone() } else { note_left_out(result.clone(), &left_out).with_attachments(&taken) }
}

impl<'a> StepContext<'a> {
    /// Fails if `model` may not be sent one of the user's attachments among `messages`.
    pub(super) fn check_own_attachments(self, model: &Model, messages: &[Message]) -> Result<(), TaskError> {
        let own = messages.iter().filter(|message| matches!(message, Message::User(_)));
        for attachment in own.flat_map(Message::attachments) {
            model.check_attachment(attachment).map_err(TaskError::bad_task)?;
            if let Err(why) = model.check_bound(attachment)
                && self.has_budget()
            {
                return Err(TaskError::bad_task(why));
            }
        }
        Ok(())
    }

    fn has_budget(self) -> bool {
        self.branch.budget.as_ref().is_some_and(|budget| budget.caps_money())
            || self.branch.shared().admission.snapshot().settings.budget.is_some()
    }

    /// How many of the routes a request may use. From the first fallback on that cannot take the user's attachments,
    /// none is used, so that the request waits out an outage instead of failing there.
    pub(super) fn usable_routes(self, choices: &ModelChoices) -> usize {
        if self.conversation.media.is_zero() {
            return choices.routes.len();
        }
        let messages = &self.conversation.messages;
        let fallbacks = choices.routes[choices.pool_size..].iter();
        choices.pool_size
            + fallbacks.take_while(|route| self.check_own_attachments(&route.model, messages).is_ok()).count()
    }

    /// Every model that can come to see the conversation in this task: the agent's, and those after any handoffs.
    pub(super) fn possible_models(self) -> Vec<&'a Model> {
        let team = self.branch.team();
        let mut agents = Vec::from_iter(team.agent(&self.caller.name).map(|wired| &wired.compiled.agent));
        let mut visited = 0;
        while let Some(&agent) = agents.get(visited) {
            visited += 1;
            for next in agent.handoffs.iter().filter_map(|name| team.agent(name).ok()) {
                if agents.iter().all(|known| known.name != next.compiled.agent.name) {
                    agents.push(&next.compiled.agent);
                }
            }
        }
        agents.into_iter().flat_map(Agent::models).collect()
    }
}
