//! A dispatch that goes in a provider's batch, and may end in another run than it began in.
//!
//! A task whose own branch waits for a batch parks. A branch beneath that one waits with its task live.

use std::sync::Arc;
use std::time::Duration;

use super::{Next, PendingRequest};
use crate::agent::{BatchedRequest, Event, FailureKind, TaskError};
use crate::limit::{Arrival, Reservation};
use crate::media::Contents;
use crate::model::batch::{BatchClient, Outcome};
use crate::model::{ClientState, ModelError, Request};
use crate::runtime::batched_dispatch::{Admitted, BatchedDispatch};
use crate::runtime::steps::billing::{Terms, check_batches_pay};
use crate::runtime::{Batches, Branch, Halt, Result, Route};
use crate::transcript::Reply;
use crate::usage::Spend;

/// How long a task that has taken its outcome waits for a slot, before it parks until it gets one.
const SLOT_PATIENCE: Duration = Duration::from_millis(200);

impl<'a> PendingRequest<'a> {
    fn parks(&self) -> bool {
        self.branch.path.is_none()
    }

    fn batches_of(&self, route: &'a Route) -> Option<(&'a Arc<Batches>, &'a BatchClient)> {
        self.branch.shared().batches.as_ref().zip(route.model.batches.as_deref())
    }

    /// Adds the request to the next batch. Its `Requested` has been recorded.
    pub(super) async fn send_in_batch(
        &mut self,
        position: usize,
        reservation: Reservation,
        contents: Contents,
    ) -> Result<Next> {
        let branch = self.branch;
        let route = &self.choices.routes[position];
        let no_batches = || TaskError::new(FailureKind::Model, "the runtime was started without its batches");
        let (batches, client) = self.batches_of(route).ok_or_else(no_batches)?;
        let id = format!("r{:032x}", fastrand::u128(..));
        let batched = BatchedRequest {
            model: Arc::clone(&route.model.name),
            member: id.as_str().into(),
            reserved: reservation.amount(),
            setup: self.setup_on(route),
            lowered_to: if self.is_control {
                Some(Event::NO_TURN)
            } else {
                reservation.is_lowered().then_some(reservation.output_limit())
            },
        };
        let left_out = self.left_out.for_dispatch(&route.prefix);
        let request = Request {
            prefix: &route.prefix,
            messages: &self.messages_for(route),
            contents: &contents,
            max_output_tokens: reservation.output_limit(),
            is_first_turn: self.conversation.turns() == 0,
            left_out,
            listener: None,
            client_state: &mut ClientState::default(),
        };
        let member = client.encode(id, request);
        drop(contents);

        let BatchedRequest { model, member: id, reserved, lowered_to, setup } = batched.clone();
        self.record(Event::Batched { model, member: id, reserved, lowered_to, setup });
        let admitted = Admitted {
            reservation,
            plan: self.plan.clone(),
            leading: self.leading,
            position,
            input: self.input_size(route),
            too_low: self.too_low,
            left_out: self.left_out,
        };
        let mut dispatch = DispatchGuard::new(branch, BatchedDispatch::new(batched, Some(admitted)));
        branch.journal().save().await?;
        let requester = (Arc::clone(&branch.journal().task), branch.path.clone());
        dispatch.get().ticket = batches.join(&route.model, member, requester, self.parks()).await?;
        if let Some(admitted) = &mut dispatch.get().admitted {
            admitted.reservation.release_memory();
        }
        self.collect(route, dispatch).await
    }

    /// Continues with a request that was in a batch when its task parked, or when an earlier run ended.
    pub(super) async fn rejoin_batch(&mut self, dispatch: Box<BatchedDispatch>) -> Result<Next> {
        let mut dispatch = DispatchGuard::new(self.branch, dispatch);
        let BatchedDispatch { request, admitted, ticket, collector, .. } = dispatch.get();
        let mut routes = self.wired.choices.iter().flat_map(|choices| &choices.routes);
        let route = match admitted {
            Some(admitted) => self.choices.routes.get(admitted.position),
            None => routes.find(|route| route.model.name == request.model),
        };
        let Some((route, (batches, _))) = route.and_then(|route| Some((route, self.batches_of(route)?))) else {
            // Without its model or its store, the guard puts it in doubt.
            self.conversation.apply(&Event::Collected { member: Arc::clone(&request.member), waited_ms: 0 });
            return Ok(Next::Done);
        };
        let was_parked = collector.is_some();
        if !was_parked {
            *ticket = batches.rejoin(&request.member, self.parks()).await?;
        }
        self.collect(route, dispatch).await
    }

    /// Waits for the dispatch's outcome, and records it.
    async fn collect(&mut self, route: &'a Route, mut dispatch: DispatchGuard<'_>) -> Result<Next> {
        let branch = self.branch;
        let Some((batches, client)) = self.batches_of(route) else { return Ok(Next::Done) };
        if !dispatch.get().ticket.is_done() {
            if self.parks() {
                *branch.task.batched.lock() = Some(dispatch.dismiss());
                return Err(Halt::Parked);
            }
            branch.task.entry.free_slot_but_not_memory();
            branch.shared().admission.unless_stopped(dispatch.get().ticket.until_done()).await?;
        }
        let (outcome, reserved) = batches.outcome(&dispatch.get().request.member).await?;
        // The store lowers the reservation of an outcome that has had to wait for its task.
        if let Some(reserved) = reserved {
            dispatch.get().request.reserved.usd = reserved;
        }

        let is_unserved = matches!(outcome, Outcome::Unserved);
        let answer = client.decode(&route.prefix, outcome);
        let waited_ms = dispatch.get().since.elapsed().as_millis() as u64;
        self.take_elapsed_ms();
        let next = self.settle_batched(route, dispatch.get(), answer).await;
        let BatchedDispatch { request, collector, .. } = *dispatch.dismiss();
        self.record(Event::Collected { member: request.member, waited_ms });
        self.span = None;
        self.keep_new_reply().await?;

        // The loop asks again for a request that no batch has served.
        let next = if is_unserved { Ok(Next::Done) } else { next };
        let slot = branch.task.entry.take_slot(Arrival::Returning);
        // After a stop the task continues without a slot, so that one whose answer has come still ends.
        if self.parks() && matches!(next, Ok(Next::Done)) {
            if tokio::time::timeout(SLOT_PATIENCE, slot).await.is_err() {
                return Err(Halt::Parked);
            }
        } else {
            drop(collector);
            let _ = slot.await;
        }
        next
    }

    /// Records the outcome. If a request of an earlier run has failed, the loop asks again with a new retry plan.
    async fn settle_batched(
        &mut self,
        route: &Route,
        dispatch: &mut BatchedDispatch,
        answer: Result<Reply, ModelError>,
    ) -> Result<Next> {
        // The job may have changed since an earlier run sent the request, so its setup is not the route's.
        let BatchedRequest { reserved, lowered_to, setup, .. } = dispatch.request;
        self.is_control = lowered_to == Some(Event::NO_TURN);
        let lowered_to = lowered_to.filter(|_| !self.is_control);
        let mut event = match (dispatch.admitted.take(), answer) {
            (Some(admitted), Ok(reply)) => {
                self.open_span_late(route, admitted.reservation.output_limit());
                self.left_out = admitted.left_out;
                self.settle_reply(route, admitted.reservation, admitted.input, reply)
            }
            (Some(Admitted { reservation, plan, position, too_low, left_out, .. }), Err(error)) => {
                self.open_span_late(route, reservation.output_limit());
                self.plan = plan;
                self.too_low = too_low;
                self.left_out = left_out;
                self.position = Some(position);
                return self.after_failure(position, reservation, &error);
            }
            (None, answer) => {
                let input = self.input_size(route);
                let own_limit = || route.quote(input, self.wired.compiled.agent.max_output_tokens).max_output;
                let output_limit = lowered_to.unwrap_or_else(own_limit);
                self.open_span_late(route, output_limit);
                // A reply that went unclaimed for a while has had its reservation settled and its cost billed.
                let billed = self.branch.journal().read(|state| state.unclaimed_cost(&dispatch.request.member));
                let allowed = Spend { usd: billed.unwrap_or(reserved.usd), ..reserved };
                let terms = Terms { reserved: allowed, output_limit, is_lowered: lowered_to.is_some(), input };
                let reserved = if billed.is_some() { Spend::default() } else { reserved };
                let event = match answer {
                    Ok(reply) if billed.is_some() => self.reply_event(route, setup, terms, reply).without_its_money(),
                    Ok(reply) => self.reply_event(route, setup, terms, reply),
                    Err(error) => {
                        self.drops_refused_extra(route, &error);
                        self.failure_event(route, reserved, &error)
                    }
                };
                let batches = self.branch.shared().batches.as_ref();
                let released =
                    batches.map(|batches| batches.take_released(&dispatch.request.member)).unwrap_or_default();
                self.branch.task.entry.settle_awaited(self.branch.budget.as_deref(), reserved, released, event.bill());
                event
            }
        };
        if self.has_hooks_for(&event) {
            dispatch.paid = Some(event.clone().only_its_bill());
            self.run_after_hooks(&mut event).await;
        }
        self.record(event);
        check_batches_pay(&self.conversation.messages, &route.model, self.branch.shared());
        Ok(Next::Done)
    }

    /// The span is opened only with the outcome, since a parked task keeps none.
    fn open_span_late(&mut self, route: &Route, output_limit: u64) {
        self.open_span(route, output_limit);
        let Some(span) = &mut self.span else { return };
        self.branch.journal().read(|state| {
            let mut events = state.branch(self.branch.path.as_deref());
            if let Some(intent) = events.rfind(|event| matches!(event, Event::Requested { .. })) {
                span.take(intent);
            }
        });
    }
}

/// [Abandons](BatchedDispatch::abandon) a dispatch that is dropped before its outcome is recorded.
struct DispatchGuard<'a> {
    branch: &'a Branch,
    dispatch: Option<Box<BatchedDispatch>>,
}

impl<'a> DispatchGuard<'a> {
    fn new(branch: &'a Branch, dispatch: Box<BatchedDispatch>) -> Self {
        Self { branch, dispatch: Some(dispatch) }
    }

    fn get(&mut self) -> &mut BatchedDispatch {
        self.dispatch.as_mut().expect("only the end of the guard takes it")
    }

    fn dismiss(mut self) -> Box<BatchedDispatch> {
        self.dispatch.take().expect("only the end of the guard takes it")
    }
}

impl Drop for DispatchGuard<'_> {
    fn drop(&mut self) {
        if let Some(dispatch) = self.dispatch.take() {
            dispatch.abandon(self.branch.journal(), self.branch.path.as_ref());
        }
    }
}
