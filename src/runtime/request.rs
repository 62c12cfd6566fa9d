//! Gets one reply: the choice of model, admission, the attempt, and the one layer of retries.

use std::borrow::Cow;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::SemaphorePermit;
use tokio::time::Instant;

use super::billing::{Quote, quote};
use super::cast::{Chain, Performer, Route};
use super::driver::Scene;
use super::hooks::{self, Moment};
use super::thread::{Halt, Thread};
use crate::agent::{Conversation, Event, FailureKind, InputSize, TaskError, TaskLimits};
use crate::limit::{Demand, Failure, FailureClass, Refusal, Verdict, Wait, Witness};
use crate::model::{ClientState, ModelError, ModelErrorKind, Request, normalize_calls};
use crate::telemetry::ChatSpan;
use crate::transcript::{Message, Part, Reply, Stop};
use crate::usage::Spend;

/// No request waits longer than this for another to warm the cache.
const WARMUP_PATIENCE: Duration = Duration::from_secs(30);

/// A conversation's encoded messages, which hold for one model and one segment.
#[derive(Default)]
pub(super) struct Wire {
    client_state: ClientState,
    holds_for: Option<(Arc<str>, u32)>,
}

/// What one request has been through with one model.
#[derive(Clone, Copy, Default)]
struct Attempts {
    witness: Witness,
    retries_used: u32,
}

enum Outcome {
    /// The loop has a reply, or a refusal that it may be able to mend.
    Done,
    ChooseAgain,
    Failed(ModelError, Verdict),
}

impl Outcome {
    fn refused(refusal: Refusal) -> Result<Self, Halt> {
        match refusal {
            Refusal::ChooseAgain => Ok(Self::ChooseAgain),
            Refusal::Stopped(reason) => Err(reason.into()),
        }
    }
}

/// Ends when the conversation has something new for the loop to judge.
pub(super) async fn make(
    thread: &Thread,
    performer: &Performer,
    conversation: &mut Conversation,
    wire: &mut Wire,
    limits: TaskLimits,
) -> Result<(), Halt> {
    let scene = Scene { thread, performer, conversation };
    let chain = &performer.chains[first_choice(scene)];
    let mut messages = Cow::Borrowed(conversation.messages.as_slice());
    let hooks = &performer.compiled.agent.hooks;
    let vetoed =
        thread.journal().saving(pin!(hooks::run(hooks, scene.turn(), Moment::BeforeModel(&mut messages)))).await?;
    vetoed.map_err(|veto| TaskError::new(FailureKind::Refusal, veto))?;
    let rewritten = if let Cow::Owned(messages) = messages { Some(messages) } else { None };

    let mut call = Call {
        thread,
        performer,
        conversation,
        wire,
        limits,
        chain,
        rewritten,
        span: None,
        since: Instant::now(),
        waited_for: None,
    };
    let admission = &thread.shared().admission;
    let mut history: Vec<Attempts> = Vec::new();
    let (mut from, mut loan) = (0, None);
    let mut position = if chain.lanes.len() == 1 { 0 } else { admission.choose(&chain.lanes, from)? };
    loop {
        let mut attempts = history.get(position).copied().unwrap_or_default();
        attempts.witness.has_record = thread.stage.failed_before;
        match call.attempt(position, &mut attempts.witness).await? {
            Outcome::Done => return Ok(()),
            Outcome::ChooseAgain => {}
            Outcome::Failed(error, verdict) => {
                attempts.retries_used += u32::from(verdict.counts);
                history.resize(chain.lanes.len(), Attempts::default());
                history[position] = attempts;
                let max_retries = chain.routes[position].model.provider.max_retries.min(if error.is_ambiguous {
                    1
                } else {
                    u32::MAX
                });
                if attempts.witness.failures > 1 && loan.is_none() {
                    loan = thread.shared().permits.lend();
                }
                let has_next = from <= position && position + 1 < chain.lanes.len();
                if error.kind == ModelErrorKind::Rejected {
                    return Err(TaskError::new(FailureKind::Model, error.short_message()).into());
                } else if has_next && attempts.witness.failures > max_retries {
                    from = position + 1;
                } else if attempts.retries_used > max_retries {
                    let message = format!("{} (tried {} times)", error.short_message(), attempts.witness.failures);
                    return Err(TaskError::new(FailureKind::Model, message).into());
                } else if !verdict.delay.is_zero() {
                    call.waited_for = Some(Wait::Outage);
                    thread
                        .journal()
                        .saving(Box::pin(admission.unless_stopped(tokio::time::sleep(verdict.delay))))
                        .await??;
                }
            }
        }
        let next = admission.choose(&chain.lanes, from)?;
        if std::mem::replace(&mut position, next) != next {
            call.span = None;
        }
    }
}

/// The position of this turn's model among the agent's leading models.
fn first_choice(scene: Scene<'_>) -> usize {
    let (agent, chains) = (&scene.performer.compiled.agent, &scene.performer.chains);
    match &agent.router {
        _ if scene.conversation.is_escalated() && agent.escalation.is_some() => chains.len() - 1,
        Some((models, choose)) => {
            Some(choose(&scene.turn())).filter(|&chosen| chosen < models.len()).map_or(0, |chosen| chosen + 1)
        }
        None => 0,
    }
}

/// One logical request, over all its attempts.
struct Call<'a> {
    thread: &'a Thread,
    performer: &'a Performer,
    conversation: &'a mut Conversation,
    wire: &'a mut Wire,
    limits: TaskLimits,
    chain: &'a Chain,
    /// The messages as a hook left them, if it changed them.
    rewritten: Option<Vec<Message>>,
    span: Option<Box<ChatSpan>>,
    /// When the present wait or attempt began.
    since: Instant,
    waited_for: Option<Wait>,
}

impl<'a> Call<'a> {
    fn scene(&self) -> Scene<'_> {
        Scene { thread: self.thread, performer: self.performer, conversation: self.conversation }
    }

    fn record(&mut self, event: Event) {
        self.conversation.apply(&event);
        if let Some(span) = &mut self.span {
            span.take(&event);
        }
        self.thread.record(event);
    }

    /// The milliseconds since the last lap.
    fn lap(&mut self) -> u64 {
        let now = Instant::now();
        (now - std::mem::replace(&mut self.since, now)).as_millis() as u64
    }

    async fn attempt(&mut self, position: usize, witness: &mut Witness) -> Result<Outcome, Halt> {
        let (thread, route, compiled) = (self.thread, &self.chain.routes[position], &self.performer.compiled);
        let (model, journal) = (&route.model, thread.journal());
        // A task that has started never waits here: the one that warms may be waiting for its money.
        let has_started = !self.is_first_of_task() || witness.has_tried();
        let _warming =
            if has_started || route.warmup.is_closed() { None } else { Box::pin(self.warm_up(route)).await? };

        // Money comes from the task's own purse first, and then from the job's.
        let size = match &self.rewritten {
            None if compiled.agent.hooks.is_empty() => self.conversation.input_size(compiled, &model.name),
            // What the model last counted may have been a hook's rewriting.
            rewritten => InputSize::of(compiled, rewritten.as_deref().unwrap_or(&self.conversation.messages)),
        };
        let ask = |unspent| {
            quote(model, size, compiled.agent.max_output_tokens, unspent).map(|quote| (quote.worst_case, quote))
        };
        let (mut hold, quote) = match &thread.purse {
            Some(purse) => {
                let reserved =
                    journal.saving(Box::pin(thread.shared().admission.unless_stopped(purse.reserve(ask)))).await??;
                reserved.map(|(hold, quote)| (Some(hold), quote))?
            }
            None => (None, ask(Spend::UNLIMITED)?.1),
        };
        let mut permit =
            match journal.saving(pin!(thread.stage.seat.admit(self.demand(position, &quote, witness)))).await? {
                Ok(permit) => permit,
                Err(refusal) => return Outcome::refused(refusal),
            };

        // From here on the reservation counts as spent in every book, until it is settled.
        let mut charge = |cost| hold.iter_mut().for_each(|hold| hold.charge(cost));
        charge(quote.worst_case);
        let waited_for = permit.waited_for().or(self.waited_for.take());
        self.announce(route, &quote, waited_for);
        journal.save().await?;
        if thread.shared().store.is_some() && permit.has_lapsed() {
            permit = match Box::pin(permit.renew()).await {
                Ok(permit) => permit,
                Err(refusal) => {
                    charge(Spend::default());
                    self.withdraw(route, &quote);
                    return Outcome::refused(refusal);
                }
            };
            self.lap();
        }

        let time_left = self.scene().time_left();
        let timeout = time_left.map_or(model.provider.timeout, |left| left.min(model.provider.timeout));
        let replied = tokio::time::timeout(timeout, self.send(route, quote.max_output)).await;
        let (duration_ms, header_limits) = (self.lap(), std::mem::take(&mut self.wire.client_state.header_limits));
        let error = match replied {
            Ok(Ok(reply)) => {
                route.warmup.close();
                let cost = quote.settle(model, &reply, thread.shared());
                charge(cost.spend);
                // First, so that a slow hook holds no slot.
                permit.succeed(cost.spend.usd, reply.usage, header_limits);
                let reply = self.review(reply, &quote).await;
                self.record(cost.into_event(model, reply, duration_ms));
                return Ok(Outcome::Done);
            }
            Ok(Err(error)) => error,
            Err(_) => ModelError::broken(format!("no reply within {}", humantime::format_duration(timeout))),
        };

        let (kind, message) = (error.kind, error.short_message());
        let kept = if error.maybe_billed { quote.worst_case } else { Spend::default() };
        let is_out_of_time =
            time_left.is_some_and(|left| left == timeout && Duration::from_millis(duration_ms + 1) > left);
        // The task's own timeout says nothing about the model.
        let class = if is_out_of_time { FailureClass::Rejected } else { error.class() };
        charge(kept);
        let verdict = permit.fail(
            kept.usd,
            Failure { class, message: &message, retry_after: error.retry_after },
            header_limits,
            witness,
        );
        let released = quote.worst_case - kept;
        self.record(Event::RequestFailed { model: Arc::clone(&model.name), kind, message, released, duration_ms });
        match self.thread.timeout {
            Some(timeout) if is_out_of_time || self.conversation.running() >= timeout => {
                Err(TaskError::timed_out(timeout).into())
            }
            _ if matches!(kind, ModelErrorKind::ContextOverflow | ModelErrorKind::StaleReasoning) => Ok(Outcome::Done),
            _ => Ok(Outcome::Failed(error, verdict)),
        }
    }

    /// Returns a permit if this is the request that writes the shared prompt to the cache.
    async fn warm_up(&mut self, route: &'a Route) -> Result<Option<SemaphorePermit<'a>>, Halt> {
        let turn = tokio::time::timeout(WARMUP_PATIENCE, route.warmup.acquire());
        let permit = self.thread.journal().saving(pin!(self.thread.shared().admission.unless_stopped(turn))).await??;
        let permit = permit.ok().and_then(Result::ok);
        if permit.is_none() {
            self.waited_for = Some(Wait::CacheWarmup);
        }
        Ok(permit)
    }

    fn is_first_of_task(&self) -> bool {
        self.thread.stage.is_new && self.conversation.turns() == 0
    }

    fn demand(&self, position: usize, quote: &Quote, witness: &Witness) -> Demand {
        let likely_turns = if self.performer.compiled.callables.is_empty() { 1 } else { self.limits.max_turns };
        let whole_task = (quote.worst_case.usd * u64::from(likely_turns)).min(self.performer.compiled.agent.cap.usd);
        Demand {
            lane: self.chain.lanes[position],
            worst_case: quote.worst_case.usd,
            new_task: self.is_first_of_task().then_some(whole_task),
            likely_input: quote.size.likely,
            max_output: quote.max_output,
            has_fallback: self.chain.lanes.len() > 1,
            failures: witness.failures,
        }
    }

    /// Records the intent to send.
    fn announce(&mut self, route: &Route, quote: &Quote, waited_for: Option<Wait>) {
        if self.span.is_none() {
            self.span = ChatSpan::open(self.scene().span_context(), &route.model, &route.prefix, quote.max_output);
            if let Some(span) = self.span.as_mut().filter(|_| self.thread.shared().capture_content) {
                span.capture(&route.prefix, self.rewritten.as_deref().unwrap_or(&self.conversation.messages));
            }
        }
        let (model, unpriced, waited_ms) = (Arc::clone(&route.model.name), route.model.price.is_none(), self.lap());
        // Without an obstacle at admission, a wait can only have been for a parallel request's money.
        let waited_for =
            (waited_ms > 0).then_some(waited_for.or(self.thread.purse.as_ref().map(|_| Wait::Budget))).flatten();
        self.record(Event::Requested { model, reserved: quote.worst_case, unpriced, waited_ms, waited_for });
    }

    /// Records that a request which was announced never left.
    fn withdraw(&mut self, route: &Route, quote: &Quote) {
        let (model, kind) = (Arc::clone(&route.model.name), ModelErrorKind::NotSent);
        let (message, duration_ms) = ("its turn passed while the store stalled".to_owned(), self.lap());
        self.record(Event::RequestFailed { model, kind, message, released: quote.worst_case, duration_ms });
    }

    async fn send(&mut self, route: &Route, max_output_tokens: u64) -> Result<Reply, ModelError> {
        let (wire, segment) = (&mut *self.wire, self.conversation.segment);
        let is_current =
            wire.holds_for.as_ref().is_some_and(|(model, of)| *model == route.model.name && *of == segment);
        if !is_current || self.rewritten.is_some() {
            let holds_for = self.rewritten.is_none().then(|| (Arc::clone(&route.model.name), segment));
            *wire = Wire { client_state: ClientState::default(), holds_for };
        }
        let thread = self.thread;
        let on_text = move |text: &str| {
            if !text.is_empty() && thread.path.is_none() {
                thread.journal().observers().for_each(|observer| observer.on_text(&thread.journal().task, text));
            }
        };
        let request = Request {
            prefix: &route.prefix,
            messages: self.rewritten.as_deref().unwrap_or(&self.conversation.messages),
            max_output_tokens,
            is_first_turn: self.conversation.turns() == 0,
            on_text: &on_text,
            client_state: &mut wire.client_state,
        };
        route.model.client.complete(request).await
    }

    /// Lets the hooks see a reply, and mends its calls. Its usage stays what the provider said.
    async fn review(&self, mut reply: Reply, quote: &Quote) -> Reply {
        let usage = reply.usage;
        let hooks = &self.performer.compiled.agent.hooks;
        if let Err(veto) = hooks::run(hooks, self.scene().turn(), Moment::AfterModel(&mut reply)).await {
            (reply.parts, reply.stop) = (vec![Part::text(veto.to_string())], Stop::Refusal);
        }
        reply.usage = usage;
        normalize_calls(&mut reply, quote.max_output, |id| self.conversation.has_call_id(id));
        reply
    }
}
