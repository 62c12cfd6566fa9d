//! The loop: from the state of a conversation to its next step, with every guardrail on the way.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::{
    CallState, Callables, Compaction, CompiledAgent, Conversation, Escalation, Event, FailureKind, Nudge, PendingCall,
    Target, TaskError,
};
use crate::json::ExactError;
use crate::schema::Schema;
use crate::text::excerpt;
use crate::transcript::{Message, Reply, Stop};

const MAX_REPAIRS: u32 = 2;
const FAILING_TURNS_TO_ESCALATE: u32 = 2;

/// What a driver does next.
#[derive(Debug)]
pub(crate) enum Step<'a> {
    /// Record this, which the loop has decided by itself.
    Record(Event),
    /// Shorten the conversation.
    Compact(Compaction),
    /// Ask the model.
    Request,
    /// Handle these calls, all at once.
    Calls(Vec<PendingCall<'a>>),
    Done,
}

/// The limits of the whole task, which stay the same when it is handed to another agent.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TaskLimits {
    pub(crate) max_turns: u32,
    pub(crate) timeout: Option<Duration>,
}

impl Conversation {
    /// `compiled` is the agent that has the conversation now.
    pub(crate) fn next_step<'a>(&'a self, compiled: &'a CompiledAgent, limits: TaskLimits) -> Step<'a> {
        let task = &self.task;
        if task.ended {
            return Step::Done;
        }
        // It is paid for, whatever has changed since it was sent.
        if self.batched().is_some() {
            return Step::Request;
        }
        if let Some(error) = self.fatal_call(&compiled.callables) {
            return self.finish(None, Some(error));
        }
        if let Some(reply) = &task.reply {
            return self.after_reply(reply, compiled, limits);
        }
        if let Some(step) = self.after_results(compiled) {
            return step;
        }
        self.prepare_request(compiled, limits)
    }

    /// Whether the reply that has just come fails the branch.
    pub(crate) fn is_failed_by_reply(&self, compiled: &CompiledAgent, limits: TaskLimits) -> bool {
        let next = self.task.reply.as_ref().map(|reply| self.after_reply(reply, compiled, limits));
        matches!(next, None | Some(Step::Record(Event::Ended { error: Some(_), .. })))
    }

    /// The event that ends the branch. With neither an output nor an error, the last reply is the answer.
    pub(crate) fn ending(&self, output: Option<Value>, error: Option<TaskError>) -> Event {
        Event::Ended { output: output.map(Box::new), error, running_ms: self.task.running.as_millis() as u64 }
    }

    fn finish(&self, output: Option<Value>, error: Option<TaskError>) -> Step<'static> {
        Step::Record(self.ending(output, error))
    }

    fn fail(&self, kind: FailureKind, message: impl std::fmt::Display) -> Step<'static> {
        self.finish(None, Some(TaskError::new(kind, message)))
    }

    fn escalation(&self, compiled: &CompiledAgent, trigger: Escalation) -> Option<Step<'static>> {
        if self.task.escalated || !compiled.agent.escalates_on.contains(&trigger) {
            return None;
        }
        Some(Step::Record(Event::Escalated { trigger }))
    }

    /// Every stop reason has its action, and only a whole reply is a success.
    fn after_reply<'a>(&'a self, reply: &'a Reply, compiled: &'a CompiledAgent, limits: TaskLimits) -> Step<'a> {
        let has_turns_left = self.task.turns < limits.max_turns;
        match &reply.stop {
            Stop::Length => self.fail(FailureKind::Truncated, truncation_message(reply, compiled)),
            Stop::ContextFull => self.fail(FailureKind::Context, "the context window filled up during the reply"),
            Stop::PromptCut => self.fail(FailureKind::Context, cut_prompt_message(reply)),
            Stop::Refusal => {
                self.fail(FailureKind::Refusal, excerpt(&format!("the reply is a refusal. {}", reply.text()), 300))
            }
            Stop::Other(reason) => {
                self.fail(FailureKind::Model, format!("the model stopped for an unknown reason: {reason}"))
            }
            Stop::SchemaFailed => self.repair("the provider could not hold it to the schema", compiled, has_turns_left),
            Stop::End | Stop::Pause if !self.task.calls.is_empty() => {
                if !has_turns_left {
                    return self.out_of_turns(limits);
                }
                Step::Calls(self.pending_calls(&compiled.callables))
            }
            Stop::Pause => self.prepare_request(compiled, limits),
            Stop::End => self.after_answer(&reply.text(), compiled, has_turns_left),
        }
    }

    fn after_answer(&self, text: &str, compiled: &CompiledAgent, has_turns_left: bool) -> Step<'static> {
        if text.trim().is_empty() {
            if self.task.was_empty || !has_turns_left {
                return self.fail(FailureKind::Model, "the model's reply was empty");
            }
            return nudge(Nudge::Empty, "Your reply was empty. Call a tool, or give your answer.");
        }
        if has_turns_left && let Some(step) = self.escalation(compiled, Escalation::Answer) {
            return step;
        }
        let Some(schema) = &compiled.output else { return self.finish(None, None) };
        match read_answer(text, schema) {
            Ok(value) => self.finish(Some(value), None),
            Err(why) => self.repair(&why, compiled, has_turns_left),
        }
    }

    fn repair(&self, why: &str, compiled: &CompiledAgent, has_turns_left: bool) -> Step<'static> {
        if !has_turns_left || self.task.repairs >= MAX_REPAIRS {
            return self.fail(FailureKind::OutputInvalid, format!("the answer breaks `output_schema`: {why}"));
        }
        if let Some(step) = self.escalation(compiled, Escalation::OutputInvalid) {
            return step;
        }
        nudge(Nudge::Repair, &format!("Your answer breaks the schema: {why}. Reply with the corrected JSON alone."))
    }

    /// What the results of the last turn call for, if anything.
    fn after_results(&self, compiled: &CompiledAgent) -> Option<Step<'static>> {
        let [.., Message::Assistant { reply, .. }, Message::Results(results)] = self.messages.as_slice() else {
            return None;
        };
        let handoff =
            reply.calls().zip(results).find_map(|(call, result)| match &compiled.callables.get(&call.name)?.target {
                Target::Handoff(agent) if result.is_success() => Some(Arc::clone(agent)),
                _ => None,
            });
        if let Some(agent) = handoff
            && !self.task.turn.handed_off
        {
            return Some(Step::Record(Event::HandedOff { agent }));
        }
        if self.task.failing_turns >= FAILING_TURNS_TO_ESCALATE
            && let Some(step) = self.escalation(compiled, Escalation::ToolErrors)
        {
            return Some(step);
        }
        self.check_stuck(compiled)
    }

    /// Escalates, warns or fails if the model keeps making the same calls.
    fn check_stuck(&self, compiled: &CompiledAgent) -> Option<Step<'static>> {
        let repeats = self.task.same_turns.count;
        let limit = compiled.agent.stuck_after.max(2);
        if compiled.agent.stuck_after == 0 || repeats < limit || self.task.turn.warned {
            return None;
        }
        if let Some(step) = self.escalation(compiled, Escalation::Stuck) {
            return Some(step);
        }
        let what = format!("the same calls got the same results {repeats} turns in a row");
        if repeats > limit {
            return Some(self.fail(FailureKind::Stuck, format!("{what}, despite a warning")));
        }
        Some(nudge(Nudge::Stuck, &format!("You are stuck: {what}. Try something else, or answer with what you have.")))
    }

    fn prepare_request(&self, compiled: &CompiledAgent, limits: TaskLimits) -> Step<'static> {
        let task = &self.task;
        if task.turns == 0
            && let Some(Message::User(prompt)) = self.messages.get(task.request_position)
            && prompt.trim().is_empty()
            && prompt.attachments().is_empty()
        {
            return self.fail(FailureKind::BadTask, "the prompt is empty");
        }
        if let Some(message) = &task.turn.refused {
            return self.fail(FailureKind::Model, message);
        }
        if let Some(timeout) = limits.timeout
            && task.running >= timeout
        {
            return self.finish(None, Some(TaskError::timed_out(timeout)));
        }
        let compaction = self.compaction(compiled);
        if let Some(message) = &task.turn.overflow
            && compaction.is_none()
        {
            return self.fail(FailureKind::Context, message);
        }
        if task.turns >= limits.max_turns {
            return self.out_of_turns(limits);
        }
        match compaction {
            Some(compaction) => Step::Compact(compaction),
            None => Step::Request,
        }
    }

    fn out_of_turns(&self, limits: TaskLimits) -> Step<'static> {
        self.fail(FailureKind::MaxTurns, format!("no answer within `max_turns` = {}", limits.max_turns))
    }

    /// For a branch that makes one call, and asks no model.
    pub(crate) fn next_tool_step<'a>(&'a self, callables: &'a Callables) -> Step<'a> {
        match (self.task.calls.first(), self.fatal_call(callables)) {
            _ if self.task.ended => Step::Done,
            (_, Some(error)) => self.finish(None, Some(error)),
            (Some(CallState::Ended(result)), None) => match result.outcome() {
                Ok(data) => self.finish(Some(data), None),
                Err(message) => self.fail(FailureKind::Step, message),
            },
            _ => Step::Calls(self.pending_calls(callables)),
        }
    }
}

#[cfg(feature = "job")]
impl CompiledAgent {
    /// What a first reply holds, or what the loop would find wrong with it.
    pub(crate) fn check_first_reply(&self, reply: &Reply) -> Result<String, String> {
        let text = reply.text();
        match (&reply.stop, reply.calls().next(), &self.output) {
            (Stop::Length, ..) => Err(format!("{}, which fails a task", truncation_message(reply, self))),
            (Stop::PromptCut, ..) => Err(cut_prompt_message(reply)),
            (Stop::Refusal, ..) => Err("the reply is a refusal, which fails a task".to_owned()),
            (Stop::End | Stop::Pause, Some(call), _) => match self.callables.get(&call.name) {
                Some(callable) => Ok(format!("a call of `{}`, which was not run", callable.name)),
                None => Err(format!("the model called `{}`, which is not a tool", excerpt(&call.name, 100))),
            },
            (Stop::End, ..) if text.trim().is_empty() => Err("the reply is empty".to_owned()),
            (Stop::End, None, Some(schema)) => match read_answer(&text, schema) {
                Ok(_) => Ok("an answer that follows the schema".to_owned()),
                Err(why) => Err(format!("the answer breaks `output_schema`, and a run would ask again: {why}")),
            },
            (Stop::End | Stop::Pause, ..) => Ok("an answer".to_owned()),
            (Stop::ContextFull | Stop::SchemaFailed | Stop::Other(_), ..) => Err("the reply ended early".to_owned()),
        }
    }
}

impl TaskError {
    pub(crate) fn timed_out(timeout: Duration) -> Self {
        Self::new(FailureKind::Timeout, format!("no answer within `timeout` = {}", humantime::format_duration(timeout)))
    }
}

fn nudge(cause: Nudge, text: &str) -> Step<'static> {
    Step::Record(Event::Nudged { cause, text: text.into() })
}

fn truncation_message(reply: &Reply, compiled: &CompiledAgent) -> String {
    let limit = compiled.agent.max_output_tokens;
    if reply.usage.is_some_and(|usage| usage.output_tokens < limit) {
        format!("the reply was cut off below `max_output_tokens` = {limit}, by the task's budget or the provider")
    } else {
        format!("the reply was cut off at `max_output_tokens` = {limit}")
    }
}

fn cut_prompt_message(reply: &Reply) -> String {
    let tokens = reply.usage.map_or(0, |usage| usage.input_tokens);
    format!(
        "the server cut the prompt short, and read only {tokens} tokens of it. Raise its context window (for Ollama, \
         `OLLAMA_CONTEXT_LENGTH`), and set the model's `context_window` to the same number"
    )
}

/// The answer as JSON, or how it breaks the schema.
fn read_answer(text: &str, schema: &Schema) -> Result<Value, String> {
    let value = crate::json::parse_exact(unfenced(text)).map_err(|error| match error {
        ExactError::Invalid(error) => format!("it is not JSON ({error})"),
        too_long => too_long.to_string(),
    })?;
    schema.check_written(&value, unfenced(text)).map(|()| value)
}

/// Models put JSON into a Markdown fence even when told not to.
fn unfenced(text: &str) -> &str {
    let fenced = text.trim().strip_prefix("```").and_then(|rest| rest.strip_suffix("```"));
    let Some(inner) = fenced else { return text };
    inner.strip_prefix("json").or(inner.strip_prefix("JSON")).unwrap_or(inner)
}
