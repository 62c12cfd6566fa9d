//! Turns the end of a dispatch into its event, and settles its reservation by that.

use std::fmt;
use std::sync::Arc;

use super::{Next, PendingRequest, SOCKET_WAIT};
use crate::agent::{Event, FailureKind, InputSize, TaskError, TaskState};
use crate::limit::{Failure, FailureClass, Hint, Reservation, RetryDecision, Wait};
use crate::model::{ModelError, ModelErrorKind, normalize_calls};
use crate::runtime::steps::billing::{self, ReplyCost, Terms};
use crate::runtime::steps::cut_prompt::Prompt;
use crate::runtime::steps::hooks::{self, HookPoint};
use crate::runtime::steps::outcome::{classify, is_cut_off, names_output_limit};
use crate::runtime::{Result, Route};
use crate::transcript::{Part, Reply, Stop};
use crate::usage::Spend;

impl PendingRequest<'_> {
    /// Returns the reply's event. It is settled before the hooks see it, so that a slow hook holds no money.
    pub(super) fn settle_reply(
        &mut self,
        route: &Route,
        reservation: Reservation,
        input: InputSize,
        reply: Reply,
    ) -> Event {
        route.warmup.close();
        if self.is_control {
            self.branch.task.entry.note_control_served();
        } else {
            self.left_out.handle_reply(&route.prefix, self.warn_of(route));
        }
        let terms = Terms {
            reserved: reservation.amount(),
            output_limit: reservation.output_limit(),
            is_lowered: reservation.is_lowered(),
            input,
        };
        let usage = reply.usage;
        let event = self.reply_event(route, self.setup_on(route), terms, reply);
        reservation.settle_reply(event.bill(), usage, std::mem::take(&mut self.encoded.client_state.header_limits));
        event
    }

    pub(super) fn reply_event(&mut self, route: &Route, setup: u64, terms: Terms, mut reply: Reply) -> Event {
        let limit = terms.output_limit;
        normalize_calls(&mut reply, limit, |id| self.conversation.has_call_id(id));
        if self.was_prompt_cut(route, &reply) {
            reply.stop = Stop::PromptCut;
        }
        let cost = ReplyCost::of(&reply, &route.model, terms.reserved.usd);
        billing::check_reply(&reply, &cost, &route.model, terms, self.warn_of(route));
        let event = Event::Replied {
            model: Arc::clone(&route.model.name),
            cut_off_at: (terms.is_lowered && is_cut_off(&reply, limit)).then_some(limit),
            reply: reply.into(),
            reserved: terms.reserved,
            cost_usd: cost.usd,
            cache_saving_usd: cost.cache_saving_usd,
            tier_saving_usd: cost.tier_saving_usd,
            duration_ms: self.take_elapsed_ms(),
            setup,
            reused: None,
        };
        if self.is_control {
            return event.only_its_bill();
        }
        self.note_new_reply(&event, limit);
        event
    }

    /// A warning's text is made only the first time, since every reply of a run may have the same cause.
    fn warn_of(&self, route: &Route) -> impl Fn(&'static str, fmt::Arguments<'_>) {
        |kind, text| self.branch.shared().warn_once(kind, &route.model.name, || text.to_string())
    }

    fn was_prompt_cut(&self, route: &Route, reply: &Reply) -> bool {
        let compiled = &self.wired.compiled;
        // Hooks may rewrite the messages of each request.
        let is_unchanged = compiled.agent.hooks.is_empty() && !self.is_control;
        let prompt = Prompt {
            system: route.prefix.system.as_deref().unwrap_or_default(),
            messages: self.messages(),
            counted_before: self.conversation.counted_before_results(compiled, &route.model).filter(|_| is_unchanged),
        };
        reply.usage.is_some_and(|usage| prompt.was_cut(usage, &route.model))
    }

    pub(super) fn failure_event(&mut self, route: &Route, reserved: Spend, error: &ModelError) -> Event {
        Event::RequestFailed {
            model: Arc::clone(&route.model.name),
            kind: error.kind,
            message: error.short_message(),
            released: if error.maybe_billed { Spend::default() } else { reserved },
            duration_ms: self.take_elapsed_ms(),
        }
    }

    pub(super) fn has_hooks_for(&self, event: &Event) -> bool {
        matches!(event, Event::Replied { .. }) && !self.is_control && !self.wired.compiled.agent.hooks.is_empty()
    }

    /// Lets the hooks see a reply. Its usage stays what the provider said.
    pub(super) async fn run_after_hooks(&self, event: &mut Event) {
        let agent = &self.wired.compiled.agent;
        if let Event::Replied { reply, .. } = event {
            let reply = Arc::make_mut(reply);
            let usage = reply.usage;
            if let Err(veto) = hooks::run(&agent.hooks, self.context().turn(), HookPoint::AfterModel(reply)).await {
                reply.parts = vec![Part::text(veto.to_string())];
                reply.stop = Stop::Refusal;
            }
            reply.usage = usage;
            normalize_calls(reply, agent.max_output_tokens, |id| self.conversation.has_call_id(id));
        }
    }

    pub(super) fn after_failure(
        &mut self,
        position: usize,
        reservation: Reservation,
        error: &ModelError,
    ) -> Result<Next> {
        let limit = reservation.output_limit();
        let is_lowered = reservation.is_lowered() && self.too_low.is_none();
        let route = &self.choices.routes[position];
        let mut class = classify(error, route.prefix.options.tier);
        if self.drops_refused_extra(route, error) {
            class = FailureClass::Unrelated;
        }
        if is_lowered && class == FailureClass::Rejected(Hint::Request) && names_output_limit(&error.message) {
            self.too_low = Some(limit);
            class = FailureClass::Unrelated;
        }
        if matches!(class, FailureClass::Rejected(_)) {
            self.plan.history(position).has_answer_to_lose = self.branch.journal().read(TaskState::had_answer);
        }
        let decision = self.settle_failure(position, reservation, error, class);
        if let Some(timeout) = self.branch.timeout.filter(|&timeout| self.conversation.running() >= timeout) {
            return Err(TaskError::timed_out(timeout).into());
        }
        let message = error.short_message();
        match (error.kind, decision) {
            (ModelErrorKind::ContextOverflow | ModelErrorKind::StaleReasoning, _) => Ok(Next::Done),
            (ModelErrorKind::NotSent, _) => Ok(Next::Sleep { delay: SOCKET_WAIT, frees_slot: false }),
            (_, RetryDecision::Retry { delay, .. }) if delay.is_zero() => Ok(Next::ChooseAgain),
            (_, RetryDecision::Retry { delay, frees_slot }) => Ok(Next::Sleep { delay, frees_slot }),
            (_, RetryDecision::Held(hold)) => Ok(Next::Hold(hold, Wait::Rejection)),
            (_, RetryDecision::GiveUp(1)) => Err(TaskError::new(FailureKind::Model, message).into()),
            (_, RetryDecision::GiveUp(dispatches)) => {
                Err(TaskError::new(FailureKind::Model, format!("{message} (tried {dispatches} times)")).into())
            }
        }
    }

    /// Returns whether the error names a part that Regie added, which the next dispatch leaves out.
    pub(super) fn drops_refused_extra(&mut self, route: &Route, error: &ModelError) -> bool {
        let messages = if self.is_control { &[][..] } else { &self.conversation.messages };
        self.left_out.handle_failure(&route.model, &route.prefix, messages, error)
    }

    pub(super) fn settle_failure(
        &mut self,
        position: usize,
        reservation: Reservation,
        error: &ModelError,
        class: FailureClass,
    ) -> RetryDecision {
        let route = &self.choices.routes[position];
        let event = self.failure_event(route, reservation.amount(), error);
        let message = error.short_message();
        let failure = Failure { class, message: &message, retry_after: error.retry_after };
        let header_limits = std::mem::take(&mut self.encoded.client_state.header_limits);
        let judgement = reservation.settle_failure(event.bill(), failure, header_limits, self.plan.history(position));
        self.record(event);
        self.last_failure = Some(message.into());
        self.plan.after_failure(position, judgement, route.model.provider.max_retries)
    }
}
