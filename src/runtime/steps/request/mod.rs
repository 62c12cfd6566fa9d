//! Gets one reply. It sends, records and waits, and leaves the decisions to the scheduler and the
//! [`RetryPlan`].
//!
//! Each dispatch is quoted, admitted with a [`Reservation`], recorded, sent, and settled by the event that ends it.

mod batched;
mod reused;
mod settle;
mod text;

use std::borrow::Cow;
use std::pin::pin;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use tokio::sync::SemaphorePermit;
use tokio::time::Instant;

use self::reused::Lookup;
use self::text::DispatchText;
use super::hooks::{self, HookPoint};
use super::{StepContext, media};
use crate::agent::{BranchPath, Conversation, Event, FailureKind, InputSize, Role, TaskError, TaskLimits};
use crate::limit::{
    Demand, DispatchHistory, FailureClass, Hold, NotAdmitted, Release, Reservation, RetryPlan, RouteId, StopReason,
    Wait,
};
use crate::media::Contents;
use crate::model::{ClientState, LeftOut, ModelError, ModelErrorKind, Request, Tier};
use crate::runtime::registry::{ModelChoices, Route, WiredAgent};
use crate::runtime::{BatchedDispatch, Branch, Result, footprint};
use crate::telemetry::ChatSpan;
use crate::transcript::{Message, Reply};

/// No request waits longer than this for another to warm the cache.
const WARMUP_TIMEOUT: Duration = Duration::from_secs(30);
/// The pause after this process lacked a socket for a request.
const SOCKET_WAIT: Duration = Duration::from_millis(100);

/// All that a [control request](Reservation::is_control) holds besides the system prompt and the tools.
static CONTROL_MESSAGES: LazyLock<[Message; 1]> = LazyLock::new(|| [Message::User("Say OK.".into())]);

/// A conversation's encoded messages, which hold for one model and one segment.
#[derive(Default)]
pub(super) struct EncodedHistory {
    client_state: ClientState,
    holds_for: Option<(Arc<str>, u32)>,
}

/// Returns once a reply or a failure is recorded for the loop, or the loop has to ask again.
pub(super) async fn request_reply(
    branch: &Branch,
    wired: &WiredAgent,
    conversation: &mut Conversation,
    encoded: &mut EncodedHistory,
    limits: TaskLimits,
) -> Result<()> {
    let in_batch = conversation.batched().map(|request| {
        let parked = if branch.path.is_none() { branch.task.batched.lock().take() } else { None };
        parked.unwrap_or_else(|| BatchedDispatch::new(request.clone(), None))
    });
    let mut request = PendingRequest::new(branch, wired, conversation, encoded, in_batch.as_deref());
    let mut next = Next::ChooseAgain;
    if let Some(dispatch) = in_batch {
        request.begin_lookup(limits);
        let rejoined = Box::pin(request.rejoin_batch(dispatch)).await;
        next = request.leave_claim_if_parked(rejoined)?;
        if matches!(next, Next::Done) {
            return Ok(());
        }
    }
    if branch.shared().cancels_batches {
        return Err(StopReason::BatchesCancelled.into());
    }
    request.rewritten = run_before_hooks(request.context()).await?;
    request.begin_lookup(limits);
    loop {
        match next {
            Next::Done => return Ok(()),
            // The loop asks again, and gets the standard tier.
            _ if request.is_too_late_for_tier() => return Ok(()),
            Next::ChooseAgain => {}
            Next::Sleep { delay, frees_slot } => Box::pin(request.sleep(delay, frees_slot)).await?,
            Next::Hold(hold, wait) => Box::pin(request.wait_out(hold, wait)).await?,
        }
        if request.may_reuse() && Box::pin(request.reuse_reply()).await? {
            return Ok(());
        }
        let dispatched = request.dispatch().await;
        next = request.leave_claim_if_parked(dispatched)?;
    }
}

/// The index into [`WiredAgent::choices`] for this turn.
fn leading_model(wired: &WiredAgent, context: StepContext<'_>) -> usize {
    let agent = &wired.compiled.agent;
    if context.conversation.is_escalated() && agent.models_as(Role::Escalation).next().is_some() {
        return wired.choices.len() - 1;
    }
    let Some(choose) = &agent.router else { return 0 };
    let chosen = choose(&context.turn());
    if chosen < agent.models_as(Role::Routed).count() { chosen + 1 } else { 0 }
}

/// Returns the messages as the hooks left them, if they changed them.
async fn run_before_hooks(context: StepContext<'_>) -> Result<Option<Vec<Message>>> {
    let mut messages = Cow::Borrowed(context.conversation.messages.as_slice());
    let point = HookPoint::BeforeModel(&mut messages);
    let hooks = &context.caller.hooks;
    let allowed = context.branch.journal().saving(pin!(hooks::run(hooks, context.turn(), point))).await?;
    allowed.map_err(|veto| TaskError::new(FailureKind::Refusal, veto))?;
    Ok(match messages {
        Cow::Owned(messages) => Some(messages),
        Cow::Borrowed(_) => None,
    })
}

/// What follows a dispatch.
enum Next {
    /// The loop has a reply, or a failure that it may be able to fix.
    Done,
    ChooseAgain,
    Sleep {
        delay: Duration,
        frees_slot: bool,
    },
    Hold(Hold, Wait),
}

/// One request, over all its dispatches.
struct PendingRequest<'a> {
    branch: &'a Branch,
    wired: &'a WiredAgent,
    conversation: &'a mut Conversation,
    encoded: &'a mut EncodedHistory,
    /// The index of `choices` in [`WiredAgent::choices`].
    leading: usize,
    choices: &'a ModelChoices,
    ids: &'a [RouteId],
    plan: RetryPlan,
    /// The messages as a hook left them, if it changed them.
    rewritten: Option<Vec<Message>>,
    /// An output limit at which it was cut off or rejected.
    too_low: Option<u64>,
    left_out: LeftOut,
    span: Option<Box<ChatSpan>>,
    /// The index into `choices.routes` of the model that was last asked.
    position: Option<usize>,
    /// When the present wait or dispatch began.
    since: Instant,
    waited_for: Option<Wait>,
    was_requeued: bool,
    /// Whether the present dispatch is a control request, and not the conversation's own.
    is_control: bool,
    /// The provider's message for this request's last failure.
    last_failure: Option<Box<str>>,
    /// `None` if the task reuses no replies.
    lookup: Option<Box<Lookup<'a>>>,
}

impl<'a> PendingRequest<'a> {
    fn new(
        branch: &'a Branch,
        wired: &'a WiredAgent,
        conversation: &'a mut Conversation,
        encoded: &'a mut EncodedHistory,
        in_batch: Option<&BatchedDispatch>,
    ) -> Self {
        let context = StepContext { branch, caller: &wired.caller, conversation };
        let admitted = in_batch.and_then(|dispatch| dispatch.admitted.as_ref());
        let leading = admitted.map_or_else(|| leading_model(wired, context), |admitted| admitted.leading);
        let mut choices = &wired.choices[leading];
        if admitted.is_some() || !branch.shared().is_past_deadline() {
            choices = choices.cheapest();
        }
        let mut untried = DispatchHistory::new(branch.task.failed_before, conversation.was_rejected());
        untried.has_carried_control = conversation.has_carried_control() && branch.task.entry.has_carried_control();
        untried.is_judging = branch.path.as_ref().is_some_and(BranchPath::is_judging);
        let last_member = choices.last_member(&conversation.messages);
        let usable = context.usable_routes(choices);
        Self {
            branch,
            wired,
            leading,
            choices,
            ids: &choices.ids(conversation.turns())[..usable],
            plan: RetryPlan::new(usable, untried).with_pool(choices.pool_size, last_member),
            too_low: conversation.cut_off_at(),
            conversation,
            encoded,
            rewritten: None,
            left_out: LeftOut::default(),
            span: None,
            position: None,
            since: Instant::now(),
            waited_for: None,
            was_requeued: false,
            is_control: false,
            last_failure: None,
            lookup: None,
        }
    }

    fn context(&self) -> StepContext<'_> {
        StepContext { branch: self.branch, caller: &self.wired.caller, conversation: self.conversation }
    }

    fn record(&mut self, event: Event) {
        self.conversation.apply(&event);
        if let Some(span) = &mut self.span {
            span.take(&event);
        }
        self.branch.record(event);
    }

    /// The milliseconds since this was last called.
    fn take_elapsed_ms(&mut self) -> u64 {
        let now = Instant::now();
        let elapsed = now - self.since;
        self.since = now;
        elapsed.as_millis() as u64
    }

    fn is_too_late_for_tier(&self) -> bool {
        self.choices.routes[0].prefix.options.tier != Tier::Standard && self.branch.shared().is_past_deadline()
    }

    /// The positions of the models to queue for.
    fn choose(&self) -> Result<Vec<usize>> {
        Ok(self.branch.shared().admission.choose(self.ids, &self.plan)?)
    }

    async fn sleep(&mut self, delay: Duration, frees_slot: bool) -> Result<()> {
        self.waited_for = Some(Wait::Outage);
        let journal = self.branch.journal();
        let sleep = tokio::time::sleep(delay);
        if frees_slot {
            self.release_claim();
            journal.saving(pin!(self.branch.task.entry.without_slot(sleep))).await??;
        } else {
            journal.saving(pin!(self.branch.shared().admission.unless_stopped(sleep))).await??;
        }
        Ok(())
    }

    async fn wait_out(&mut self, hold: Hold, wait: Wait) -> Result<()> {
        self.waited_for = Some(wait);
        self.release_claim();
        match self.branch.journal().saving(pin!(self.branch.task.entry.wait_out(hold))).await? {
            Release::TryAgain => Ok(()),
            Release::GiveUp(mut message) => {
                if let (Wait::Outage, Some(failure)) = (wait, &self.last_failure) {
                    message = format!("{message}; the last failure: {failure}");
                }
                Err(TaskError { is_outage: wait == Wait::Outage, ..TaskError::new(FailureKind::Model, message) }.into())
            }
            Release::Stopped(reason) => Err(reason.into()),
        }
    }

    async fn dispatch(&mut self) -> Result<Next> {
        let branch = self.branch;
        self.is_control = false;
        let (demands, _warming) = self.demands().await?;
        let mut reservation = match branch.journal().saving(pin!(branch.task.entry.admit_any(demands))).await? {
            Ok(reservation) => reservation,
            Err(NotAdmitted::ChooseAgain) => return Ok(Next::ChooseAgain),
            Err(NotAdmitted::Held(hold, wait)) => return Ok(Next::Hold(hold, wait)),
            Err(NotAdmitted::OverBudget(message)) => return Err(TaskError::new(FailureKind::Budget, message).into()),
            Err(NotAdmitted::Stopped(reason)) => return Err(reason.into()),
        };
        self.is_control = reservation.is_control();
        let position = self.ids.iter().position(|&id| id == reservation.route()).unwrap_or(0);
        if self.position.replace(position) != Some(position) {
            self.span = None;
            self.left_out = LeftOut::default();
        }
        let route = &self.choices.routes[position];
        let contents = reservation.prepare(self.read_attachments()).await?;
        if route.is_batched() {
            self.record_intent(route, &reservation);
            return Box::pin(self.send_in_batch(position, reservation, contents)).await;
        }
        self.open_span(route, reservation.output_limit());
        self.record_intent(route, &reservation);
        let mut unanswered = InterruptGuard { branch, route, paid: None };
        branch.journal().save().await?;
        // Requests that a slow store has held up queue again, so that they do not all leave at once. Each does so only
        // once, or a store that is always slow would let none leave.
        if branch.shared().store.is_some() && reservation.has_lapsed() && !self.was_requeued {
            self.was_requeued = true;
            unanswered.dismiss();
            self.record_unsent(route, reservation);
            return Ok(Next::ChooseAgain);
        }

        let timeout = self.context().time_left().unwrap_or(Duration::MAX).min(route.model.provider.timeout);
        let mut event =
            match tokio::time::timeout(timeout, self.send(route, &contents, reservation.output_limit())).await {
                Ok(Ok(reply)) => self.settle_reply(route, reservation, self.input_size(route), reply),
                Ok(Err(error)) => {
                    unanswered.dismiss();
                    return self.after_failure(position, reservation, &error);
                }
                Err(_) => {
                    unanswered.dismiss();
                    return self.after_timeout(position, reservation, timeout);
                }
            };
        if self.has_hooks_for(&event) {
            unanswered.paid = Some(Box::new(event.clone().only_its_bill()));
            Box::pin(self.run_after_hooks(&mut event)).await;
        }
        unanswered.dismiss();
        self.record(event);
        if self.lookup.is_some() {
            Box::pin(self.keep_new_reply()).await?;
        }
        Ok(Next::Done)
    }

    fn after_timeout(&mut self, position: usize, reservation: Reservation, timeout: Duration) -> Result<Next> {
        let error = ModelError::timed_out(format!("no reply within {}", humantime::format_duration(timeout)));
        match self.branch.timeout {
            // The task's own timeout says nothing about the model.
            Some(own) if timeout < self.choices.routes[position].model.provider.timeout => {
                self.settle_failure(position, reservation, &error, FailureClass::Unrelated);
                Err(TaskError::timed_out(own).into())
            }
            _ => self.after_failure(position, reservation, &error),
        }
    }

    /// What the dispatch would take of each model that it may go to, and any permit to [warm its cache](Self::warm_up).
    async fn demands(&mut self) -> Result<(Vec<Demand>, Option<SemaphorePermit<'a>>)> {
        let positions = self.choose()?;
        let warming = match positions[..] {
            [only] if self.may_wait_for_cache(only) => Box::pin(self.warm_up(&self.choices.routes[only])).await?,
            _ => None,
        };
        let demands = positions.into_iter().map(|position| self.demand(position)).collect::<Result<_, _>>()?;
        Ok((demands, warming))
    }

    /// Only a first dispatch at a first request waits for another to write the cache.
    fn may_wait_for_cache(&self, position: usize) -> bool {
        self.conversation.turns() == 0 && self.plan.is_untried() && !self.choices.routes[position].warmup.is_closed()
    }

    /// Returns a permit if this is the request that writes the shared prompt to the cache.
    async fn warm_up(&mut self, route: &'a Route) -> Result<Option<SemaphorePermit<'a>>> {
        let turn = tokio::time::timeout(WARMUP_TIMEOUT, route.warmup.acquire());
        let turn = self.branch.journal().saving(pin!(self.branch.shared().admission.unless_stopped(turn))).await??;
        let Ok(Ok(permit)) = turn else {
            self.waited_for = Some(Wait::CacheWarmup);
            return Ok(None);
        };
        Ok(Some(permit))
    }

    /// The setup that a reply on `route` is known by. Zero in a batch if hooks may have rewritten the messages, since
    /// those are gone when the reply comes.
    fn setup_on(&self, route: &Route) -> u64 {
        let is_unknown = route.is_batched() && !self.wired.compiled.agent.hooks.is_empty();
        if is_unknown { 0 } else { route.setup }
    }

    fn messages(&self) -> &[Message] {
        if self.is_control {
            return &*CONTROL_MESSAGES;
        }
        self.rewritten.as_deref().unwrap_or(&self.conversation.messages)
    }

    /// The messages as they are sent on `route`.
    fn messages_for(&self, route: &Route) -> Cow<'_, [Message]> {
        media::shown_to(&route.model, self.messages(), self.conversation.media)
    }

    async fn read_attachments(&self) -> Result<Contents> {
        if self.conversation.media.is_zero() {
            return Ok(Contents::new());
        }
        Box::pin(self.branch.journal().read_attachments(self.messages())).await
    }

    fn input_size(&self, route: &Route) -> InputSize {
        let compiled = &self.wired.compiled;
        let messages = self.messages_for(route);
        if compiled.agent.hooks.is_empty() && !self.is_control && matches!(messages, Cow::Borrowed(_)) {
            self.conversation.input_size(compiled, &route.model)
        } else {
            // What the model last counted may have been a hook's rewriting, or have had other attachments.
            InputSize::of(compiled, &messages, &route.model)
        }
    }

    fn demand(&self, position: usize) -> Result<Demand, TaskError> {
        let input = self.input_size(&self.choices.routes[position]);
        let model = &self.choices.routes[position].model;
        let budget = self.branch.budget.clone();
        if model.price.is_none() && budget.as_ref().is_some_and(|budget| budget.caps_money()) {
            let message = format!("the task has a budget, and {} has no price", model.name);
            return Err(TaskError::new(FailureKind::Budget, message));
        }
        if input.has_media {
            self.context().check_own_attachments(model, self.messages())?;
        }
        Ok(Demand {
            route: self.ids[position],
            budget,
            quote: self.choices.routes[position].quote(input, self.wired.compiled.agent.max_output_tokens),
            likely_input: input.likely,
            footprint: footprint::of_request(self.messages(), input),
            longest_reply: self.conversation.longest_reply(),
            too_low: self.too_low,
            timeout: model.provider.timeout,
            task_began: self.branch.task.began,
            has_other_models: self.ids.len() > 1,
            has_fallback: self.plan.has_fallback_after(position),
            has_other_member: self.plan.has_member_after(position),
            failures: self.plan.failures(position),
        })
    }

    /// The dispatches on one model share a span.
    fn open_span(&mut self, route: &Route, output_limit: u64) {
        if self.span.is_some() {
            return;
        }
        let mut span = ChatSpan::open(self.context().span_context(), &route.model, &route.prefix, output_limit);
        if let Some(span) = &mut span
            && self.branch.shared().capture_content
        {
            span.capture(&route.prefix, &self.messages_for(route));
        }
        self.span = span;
    }

    fn record_intent(&mut self, route: &Route, reservation: &Reservation) {
        let waited_ms = self.take_elapsed_ms();
        let waited_for = reservation.waited_for().or(self.waited_for.take());
        self.record(Event::Requested {
            model: Arc::clone(&route.model.name),
            reserved: reservation.amount(),
            unpriced: route.model.price.is_none(),
            waited_ms,
            waited_for: if waited_ms > 0 { waited_for } else { None },
        });
    }

    /// Records that a request whose intent was recorded never left.
    fn record_unsent(&mut self, route: &Route, reservation: Reservation) {
        let event = Event::RequestFailed {
            model: Arc::clone(&route.model.name),
            kind: ModelErrorKind::NotSent,
            message: "its turn passed while the store stalled".to_owned(),
            released: reservation.amount(),
            duration_ms: self.take_elapsed_ms(),
        };
        reservation.cancel();
        self.record(event);
    }

    async fn send(&mut self, route: &Route, contents: &Contents, max_output_tokens: u64) -> Result<Reply, ModelError> {
        let segment = self.conversation.segment;
        let is_current =
            self.encoded.holds_for.as_ref().is_some_and(|(model, of)| *model == route.model.name && *of == segment);
        let other_messages = if self.is_control { Some(&CONTROL_MESSAGES[..]) } else { self.rewritten.as_deref() };
        if other_messages.is_some() {
            *self.encoded = EncodedHistory::default();
        } else if !is_current {
            let holds_for = Some((Arc::clone(&route.model.name), segment));
            *self.encoded = EncodedHistory { client_state: ClientState::default(), holds_for };
        }
        let text = DispatchText::of(self.branch).filter(|_| !self.is_control);
        let listener = text.as_ref().map(DispatchText::listener);
        let messages = other_messages.unwrap_or(&self.conversation.messages);
        let request = Request {
            prefix: &route.prefix,
            messages: &media::shown_to(&route.model, messages, self.conversation.media),
            contents,
            max_output_tokens,
            is_first_turn: self.conversation.turns() == 0,
            left_out: self.left_out.for_dispatch(&route.prefix),
            listener: listener.as_ref(),
            client_state: &mut self.encoded.client_state,
        };
        route.model.client.complete(request).await
    }
}

/// Records the end of a request that is dropped between its intent and its outcome, so that the journal has the same
/// money as the scheduler.
struct InterruptGuard<'a> {
    branch: &'a Branch,
    route: &'a Route,
    /// Set once the reply has been settled, while the hooks look at it. Until then the money is in doubt.
    paid: Option<Box<Event>>,
}

impl InterruptGuard<'_> {
    fn dismiss(mut self) {
        self.paid = None;
        std::mem::forget(self);
    }
}

impl Drop for InterruptGuard<'_> {
    fn drop(&mut self) {
        let interrupted = || Event::interrupted(Arc::clone(&self.route.model.name), "the request was given up");
        self.branch.record(self.paid.take().map_or_else(interrupted, |paid| *paid));
    }
}
