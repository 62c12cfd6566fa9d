//! The state of one branch: a fold over its events. A restarted actor, a resumed job and the next
//! message of a session all get theirs the same way.

use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Duration;

use super::stuck::SameTurns;
use super::{CallFault, CallState, CompiledAgent, Escalation, Event, FailureKind, Nudge, Start, TaskState};
use crate::media::MediaCount;
use crate::model::{Model, ModelErrorKind};
use crate::transcript::{Message, Reply, Stop, ToolCall, ToolResult, UserInput};
use crate::usage::Spend;

pub(crate) const BYTES_PER_TOKEN: u64 = 4;
/// What a provider may add to a request that it has counted before.
const TURN_OVERHEAD_TOKENS: u64 = 32;

#[derive(Debug, Default)]
pub(crate) struct Conversation {
    /// The agent that the task was given to, whose limits hold throughout.
    pub(crate) first_agent: Option<Arc<str>>,
    /// The agent that has the conversation now.
    pub(crate) agent: Option<Arc<str>>,
    /// What the model is shown.
    pub(crate) messages: Vec<Message>,
    /// Changes whenever a message that was sent before is no longer as it was.
    pub(crate) segment: u32,
    /// The sum of the messages' token bounds.
    pub(super) size: u64,
    /// The attachments among them.
    pub(crate) media: MediaCount,
    counted: Option<TokenCount>,
    /// The hashes of the ids of all calls that have been among the messages. A collision only gets a call a new id.
    call_ids: BTreeSet<u64>,
    /// The most output tokens of any reply.
    longest_reply: Option<u64>,
    /// For each message that was left out because its task never ran, how many of `messages` come before it.
    left_out: Vec<usize>,
    pub(super) task: CurrentTask,
}

/// What starts afresh with each task of a session.
#[derive(Debug, Default)]
pub(super) struct CurrentTask {
    pub(super) nonce: u64,
    /// Where the task's own request stands among the messages.
    pub(super) request_position: usize,
    /// Set for a branch that makes this one call, and has no messages.
    pub(super) step_call: Option<Box<ToolCall>>,
    /// The task's requests, without those that are known not to have reached a model.
    sent_requests: u32,
    /// Who had the session before the task asked for another agent.
    agents_before: Option<Box<Agents>>,
    pub(super) turns: u32,
    /// The calls of earlier turns.
    pub(super) earlier_calls: u32,
    pub(super) running: Duration,
    /// The reply that has not yet been dealt with, and how each of its calls stands.
    pub(super) reply: Option<Arc<Reply>>,
    pub(super) calls: Vec<CallState>,
    longest_call: Duration,
    pub(super) same_turns: SameTurns,
    pub(super) failing_turns: u32,
    pub(super) was_empty: bool,
    pub(super) repairs: u32,
    pub(super) escalated: bool,
    pub(super) turn: TurnState,
    pub(super) ended: bool,
}

#[derive(Debug)]
struct Agents {
    first: Arc<str>,
    current: Arc<str>,
}

/// What has happened on the way to the next reply.
#[derive(Debug, Default)]
pub(super) struct TurnState {
    pub(super) warned: bool,
    pub(super) handed_off: bool,
    pub(super) compactions: u32,
    /// The provider's words, if it said that the input is too long and nothing was compacted since.
    pub(super) overflow: Option<String>,
    pub(super) overflows: u32,
    /// The provider's words, if it refused reasoning and there was none left to drop.
    pub(super) refused: Option<String>,
    /// The calls of the last reply whose tool failed.
    pub(super) failed_calls: Vec<(Arc<str>, ToolResult)>,
    /// The started calls that a person had approved, as they were before their start.
    approved_calls: Vec<(u32, CallState)>,
    /// The lowered output limit at which the last reply was cut off.
    cut_off_at: Option<u64>,
    was_rejected: bool,
    has_carried_control: bool,
    batched: Option<Box<BatchedRequest>>,
}

/// A request that is in a provider's batch, as its [`Event::Batched`] has it.
#[derive(Clone, Debug)]
pub(crate) struct BatchedRequest {
    pub(crate) model: Arc<str>,
    pub(crate) member: Arc<str>,
    pub(crate) reserved: Spend,
    pub(crate) lowered_to: Option<u64>,
    pub(crate) setup: u64,
}

/// What a model counted for the last request.
#[derive(Debug)]
struct TokenCount {
    model: Arc<str>,
    tokens: u64,
    /// The conversation's size and attachments then.
    size: u64,
    media: MediaCount,
    /// Whether the system prompt and the tools are known to be the same as then.
    is_current: bool,
}

/// The input of the next request, in tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct InputSize {
    pub(crate) at_most: u64,
    pub(crate) likely: u64,
    /// If so, `likely` is only a rough guess.
    pub(crate) has_media: bool,
}

impl InputSize {
    /// For messages that no model has counted.
    pub(crate) fn of(compiled: &CompiledAgent, messages: &[Message], model: &Model) -> Self {
        let media = MediaCount::of(messages.iter().flat_map(Message::attachments));
        Self::uncounted(compiled, messages.iter().map(Message::token_bound).sum()).with_media(media, model)
    }

    pub(crate) fn with_media(self, media: MediaCount, model: &Model) -> Self {
        let bound = model.media_token_bound(media);
        Self {
            at_most: self.at_most.saturating_add(bound),
            likely: self.likely.saturating_add(media.likely_tokens().min(bound)),
            has_media: self.has_media || !media.is_zero(),
        }
    }

    /// For messages whose token bounds add up to `size`.
    pub(crate) fn uncounted(compiled: &CompiledAgent, size: u64) -> Self {
        let likely = (compiled.fixed_bytes + size) / BYTES_PER_TOKEN;
        Self { at_most: compiled.fixed_token_bound + size, likely, has_media: false }
    }
}

impl Conversation {
    pub(crate) fn replay<'a>(events: impl IntoIterator<Item = &'a Event>) -> Self {
        Self::replay_after(&[], events)
    }

    /// Replays a task's own `events` after the journals of the `earlier_tasks` of its session.
    pub(crate) fn replay_after<'a>(earlier_tasks: &[TaskState], events: impl IntoIterator<Item = &'a Event>) -> Self {
        let mut conversation = Self::default();
        for record in earlier_tasks.iter().flat_map(TaskState::attempt) {
            match record.event {
                _ if record.branch.is_none() => conversation.apply(&record.event),
                Event::CallStarted { .. } => conversation.mark_delegation_as_started(record),
                _ => {}
            }
        }
        for event in events {
            conversation.apply(event);
        }
        // The agent may have been changed since these events.
        if let Some(counted) = &mut conversation.counted {
            counted.is_current = false;
        }
        conversation
    }

    pub(crate) fn apply(&mut self, event: &Event) {
        match event {
            Event::Started(start) => self.start(start),
            Event::Replied { model, reply, cut_off_at, duration_ms, .. } => {
                self.task.turn.batched = None;
                self.task.running += Duration::from_millis(*duration_ms);
                self.longest_reply = self.longest_reply.max(reply.usage.map(|usage| usage.output_tokens));
                match cut_off_at {
                    Some(Event::NO_TURN) => self.task.turn.has_carried_control = self.task.turn.was_rejected,
                    Some(_) => self.task.turn.cut_off_at = *cut_off_at,
                    None => self.apply_reply(model, reply),
                }
            }
            Event::RequestFailed { kind, message, duration_ms, .. } => self.apply_failure(*kind, message, *duration_ms),
            Event::CallStarted { call, withdrawn: false } => self.start_call(*call),
            Event::CallStarted { call, withdrawn: true } => self.withdraw_call(*call),
            Event::Asked { call, approval } => self.update_call(*call, |_| CallState::Asked(Arc::clone(approval))),
            Event::Decided { call, decision, .. } => self.update_call(*call, |state| state.decide(decision)),
            Event::CallEnded { call, tool, result, fault, duration_ms, .. } => {
                if fault.is_some_and(CallFault::is_of_tool) {
                    self.task.turn.failed_calls.push((Arc::clone(tool), result.clone()));
                }
                self.task.longest_call = self.task.longest_call.max(Duration::from_millis(*duration_ms));
                self.update_call(*call, |_| CallState::Ended(result.clone()));
                if self.task.calls.iter().all(|state| matches!(state, CallState::Ended(_))) {
                    self.close_turn();
                }
            }
            Event::Nudged { cause, text } => {
                self.task.reply = None;
                self.task.was_empty = *cause == Nudge::Empty;
                match cause {
                    Nudge::Repair => self.task.repairs += 1,
                    Nudge::Stuck => self.task.turn.warned = true,
                    Nudge::Empty => {}
                }
                self.push(Message::User(Arc::clone(text).into()));
            }
            Event::Compacted { messages, note } => self.compact(*messages, note),
            Event::Escalated { trigger } => self.escalate(*trigger),
            Event::HandedOff { agent } => {
                self.agent = Some(Arc::clone(agent));
                self.task.turn.handed_off = true;
                self.task.escalated = false;
                self.start_segment();
            }
            Event::Ended { error, .. } => self.end(error.as_ref().map(|error| error.kind)),
            Event::Batched { model, member, reserved, lowered_to, setup } => {
                self.task.turn.batched = Some(Box::new(BatchedRequest {
                    model: Arc::clone(model),
                    member: Arc::clone(member),
                    reserved: *reserved,
                    lowered_to: *lowered_to,
                    setup: *setup,
                }));
            }
            Event::Collected { .. } => self.task.turn.batched = None,
            Event::Requested { .. } => self.task.sent_requests += 1,
            Event::Traced { .. }
            | Event::WrittenOff { .. }
            | Event::Unclaimed { .. }
            | Event::Duplicated(_)
            | Event::Scored(_)
            | Event::Edited(_) => {}
        }
    }

    fn push(&mut self, message: Message) {
        if let Message::Assistant { reply, .. } = &message {
            self.call_ids.extend(reply.calls().map(|call| hash_of(&call.id)));
        }
        self.size += message.token_bound();
        self.media += message.media();
        self.messages.push(message);
    }

    fn pop(&mut self) {
        if let Some(message) = self.messages.pop() {
            self.size -= message.token_bound();
            self.media = self.media - message.media();
        }
    }

    fn start(&mut self, start: &Start) {
        self.close_turn();
        // A session stays with the agent that it was handed to, unless another is asked for.
        let mut agents_before = None;
        if self.first_agent.as_ref() != Some(&start.agent) {
            let first = self.first_agent.replace(Arc::clone(&start.agent));
            let current = self.agent.replace(Arc::clone(&start.agent));
            agents_before = first.zip(current).map(|(first, current)| Box::new(Agents { first, current }));
            self.start_segment();
        }
        for (position, text) in start.history.iter().enumerate().filter(|(_, text)| !text.trim().is_empty()) {
            self.push(match position % 2 {
                0 => Message::User(Arc::clone(text).into()),
                _ => Message::Assistant { reply: Reply::answer(&**text).into(), echo_to: None },
            });
        }
        let request_position = self.messages.len();
        self.task = CurrentTask { nonce: start.nonce, request_position, agents_before, ..CurrentTask::default() };
        match &start.call {
            Some(call) => (self.task.step_call, self.task.calls) = (Some(call.clone()), vec![CallState::Open]),
            None => self.push(Message::User(UserInput::new(Arc::clone(&start.prompt), &start.attachments))),
        }
    }

    fn apply_reply(&mut self, model: &Arc<str>, reply: &Arc<Reply>) {
        self.task.turns += 1;
        if reply.stop == Stop::ContextFull {
            self.apply_overflow("the context window filled up during the reply");
            return;
        }
        self.task.turn = TurnState::default();
        if let Some(usage) = reply.usage.filter(|_| reply.stop != Stop::PromptCut) {
            self.counted = Some(TokenCount {
                model: Arc::clone(model),
                tokens: usage.input_tokens,
                size: self.size,
                media: self.media,
                is_current: true,
            });
        }
        // What was cut off, refused or empty never goes back to a model.
        let calls = reply.calls().count();
        let joins_history = match reply.stop {
            Stop::Pause => true,
            Stop::End => calls > 0 || !reply.text().trim().is_empty(),
            _ => false,
        };
        if joins_history {
            self.push(Message::Assistant { reply: Arc::clone(reply), echo_to: Some(Arc::clone(model)) });
            self.task.calls.resize(calls, CallState::Open);
            self.task.was_empty = false;
        }
        self.task.reply = Some(Arc::clone(reply));
    }

    fn apply_failure(&mut self, kind: ModelErrorKind, message: &str, duration_ms: u64) {
        self.task.turn.batched = None;
        // No model worked on these requests: they are part of waiting for a limit or an outage.
        use ModelErrorKind::{NotSent, Overloaded, RateLimited, Unreachable};
        if matches!(kind, RateLimited | Overloaded | Unreachable | NotSent) {
            self.task.sent_requests = self.task.sent_requests.saturating_sub(1);
        } else {
            self.task.running += Duration::from_millis(duration_ms);
        }
        let has_echoes = |message: &Message| matches!(message, Message::Assistant { echo_to: Some(_), .. });
        match kind {
            ModelErrorKind::Rejected | ModelErrorKind::Unusable => self.task.turn.was_rejected = true,
            ModelErrorKind::ContextOverflow => self.apply_overflow(message),
            ModelErrorKind::StaleReasoning if self.messages.iter().any(has_echoes) => self.start_segment(),
            ModelErrorKind::StaleReasoning => self.task.turn.refused = Some(message.to_owned()),
            _ => {}
        }
    }

    fn apply_overflow(&mut self, message: &str) {
        self.task.reply = None;
        self.task.turn.overflow = Some(message.to_owned());
        self.task.turn.overflows += 1;
    }

    fn start_call(&mut self, call: u32) {
        let Some(state) = self.task.calls.get_mut(call as usize) else { return };
        if let decided @ CallState::Decided(..) = std::mem::replace(state, CallState::Started) {
            self.task.turn.approved_calls.push((call, decided));
        }
    }

    /// The call is again as it was before its start, with its approval if it had one.
    fn withdraw_call(&mut self, call: u32) {
        let approved = self.task.turn.approved_calls.extract_if(.., |(started, _)| *started == call).last();
        self.update_call(call, |state| match state {
            CallState::Started => approved.map_or(CallState::Open, |(_, decided)| decided),
            other => other,
        });
    }

    fn update_call(&mut self, call: u32, update: impl FnOnce(CallState) -> CallState) {
        if let Some(state) = self.task.calls.get_mut(call as usize) {
            *state = update(std::mem::replace(state, CallState::Open));
        }
    }

    /// Gives every call of the last reply its one result, in order, even if it never got one.
    fn close_turn(&mut self) {
        self.task.running += std::mem::take(&mut self.task.longest_call);
        let Some(reply) = self.task.reply.take() else { return };
        if self.task.calls.is_empty() {
            return;
        }
        let results: Vec<_> = self.task.calls.drain(..).map(CallState::into_result).collect();
        let task = &mut self.task;
        task.earlier_calls += results.len() as u32;
        task.failing_turns = if results.iter().any(ToolResult::is_success) { 0 } else { task.failing_turns + 1 };
        task.same_turns.add_turn(&reply, &results);
        self.push(Message::Results(results));
    }

    /// What an [`Event::Compacted`] records for the first `count` messages. That number includes the messages that
    /// were left out among them, as it does in the stores of releases that still sent those.
    pub(super) fn with_left_out(&self, count: usize) -> usize {
        count + self.left_out.iter().filter(|&&before| before < count).count()
    }

    fn compact(&mut self, recorded_count: usize, note: &Arc<str>) {
        let left_out =
            self.left_out.iter().enumerate().filter(|&(rank, before)| before + rank < recorded_count).count();
        let count = (recorded_count - left_out).min(self.messages.len());
        let kept = self.messages.split_off(count);
        let dropped = std::mem::take(&mut self.messages);
        // The task's own request always stays. If it was among the dropped, it goes before the note.
        match dropped.get(self.task.request_position) {
            Some(request) => {
                self.messages.push(request.clone());
                self.task.request_position = 0;
            }
            None => self.task.request_position = self.task.request_position - dropped.len() + 1,
        }
        self.messages.push(Message::User(Arc::clone(note).into()));
        self.left_out.drain(..left_out);
        for before in &mut self.left_out {
            *before = before.saturating_sub(count) + self.messages.len();
        }
        self.messages.extend(kept);
        self.size = self.messages.iter().map(Message::token_bound).sum();
        self.media = MediaCount::of(self.messages.iter().flat_map(Message::attachments));
        self.task.turn.overflow = None;
        self.task.turn.compactions += 1;
        self.start_segment();
    }

    fn escalate(&mut self, trigger: Escalation) {
        self.task.escalated = true;
        self.task.same_turns = SameTurns::default();
        // The stronger model answers in place of the weaker, whose answer was never sent.
        if matches!(trigger, Escalation::Answer | Escalation::OutputInvalid) {
            let weak_reply = self.task.reply.take();
            if weak_reply.is_some_and(|reply| reply.stop == Stop::End) {
                self.pop();
            }
        }
    }

    fn end(&mut self, failure: Option<FailureKind>) {
        self.task.ended = true;
        // A request that was refused as it stood would be refused in every later task of a session.
        let refused = matches!(
            failure,
            Some(FailureKind::Context | FailureKind::Model | FailureKind::Refusal | FailureKind::BadTask)
        );
        let never_ran = failure.is_some() && self.task.sent_requests == 0 && self.task.turns == 0;
        if !(refused || never_ran) || self.task.request_position + 1 != self.messages.len() {
            return;
        }
        self.pop();
        self.counted = None;
        // A message that was cancelled before it ran must not be acted on with the next one.
        if !refused {
            self.left_out.push(self.messages.len());
            if let Some(agents) = self.task.agents_before.take() {
                self.first_agent = Some(agents.first);
                self.agent = Some(agents.current);
            }
        }
    }

    /// Marks the history as changed. Reasoning is signed for the history before it, so none is sent back any more.
    fn start_segment(&mut self) {
        self.segment += 1;
        self.counted = None;
        for message in &mut self.messages {
            if let Message::Assistant { echo_to, .. } = message {
                *echo_to = None;
            }
        }
    }

    /// At most what `model` has counted, one token for each new byte, its bound for new attachments, and its overhead.
    pub(crate) fn input_size(&self, compiled: &CompiledAgent, model: &Model) -> InputSize {
        let uncounted = InputSize::uncounted(compiled, self.size).with_media(self.media, model);
        let Some(counted) = &self.counted else { return uncounted };
        let new_bytes = self.size.saturating_sub(counted.size);
        let from_count = InputSize {
            at_most: counted.tokens.saturating_add(new_bytes),
            likely: counted.tokens.saturating_add(new_bytes / BYTES_PER_TOKEN),
            has_media: uncounted.has_media,
        };
        let from_count = from_count.with_media(self.media - counted.media, model);
        let at_most = if counted.is_current && counted.model == model.name {
            from_count.at_most.saturating_add(TURN_OVERHEAD_TOKENS)
        } else {
            uncounted.at_most.max(from_count.at_most)
        };
        InputSize { at_most, ..from_count }
    }

    /// The least that `model` will count again of the last request, if only a reply and its calls' results have been
    /// added since.
    pub(crate) fn counted_before_results(&self, compiled: &CompiledAgent, model: &Model) -> Option<u64> {
        let counted = self.counted.as_ref().filter(|counted| counted.is_current && counted.model == model.name)?;
        let only_adds_text = self.media.is_zero() && matches!(self.messages.last(), Some(Message::Results(_)));
        // Some chat templates declare the tools only while the user's message is the last.
        only_adds_text.then_some(counted.tokens.saturating_sub(compiled.fixed_bytes / 2))
    }

    pub(crate) fn has_call_id(&self, id: &str) -> bool {
        self.call_ids.contains(&hash_of(id))
    }

    pub(crate) fn turns(&self) -> u32 {
        self.task.turns
    }

    pub(crate) fn longest_reply(&self) -> Option<u64> {
        self.longest_reply
    }

    pub(crate) fn cut_off_at(&self) -> Option<u64> {
        self.task.turn.cut_off_at
    }

    /// Whether the request for the next reply has been rejected before.
    pub(crate) fn was_rejected(&self) -> bool {
        self.task.turn.was_rejected
    }

    /// Whether a control request that went in its place has been served since.
    pub(crate) fn has_carried_control(&self) -> bool {
        self.task.turn.has_carried_control
    }

    /// The request for the next reply, if it waits in a batch.
    pub(crate) fn batched(&self) -> Option<&BatchedRequest> {
        self.task.turn.batched.as_deref()
    }

    pub(crate) fn nonce(&self) -> u64 {
        self.task.nonce
    }

    pub(crate) fn running(&self) -> Duration {
        self.task.running
    }

    pub(crate) fn is_escalated(&self) -> bool {
        self.task.escalated
    }
}

fn hash_of(id: &str) -> u64 {
    foldhash::quality::FixedState::default().hash_one(id)
}
