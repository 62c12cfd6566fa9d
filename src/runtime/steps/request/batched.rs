//! An attempt that goes in a provider's batch, and may end in another run than it began in.

use std::sync::Arc;

use super::{Next, PendingRequest};
use crate::agent::{Event, FailureKind, TaskError};
use crate::limit::{Arrival, Reservation};
use crate::media::Contents;
use crate::model::batch::{BatchClient, Outcome};
use crate::model::{ClientState, Request, normalize_calls};
use crate::runtime::batches::Batches;
use crate::runtime::branch::Branch;
use crate::runtime::halt::Halt;
use crate::runtime::registry::Route;
use crate::runtime::steps::billing::{ReplyCost, check_batches_pay};
use crate::runtime::steps::outcome::is_cut_off;
use crate::usage::Spend;

#[derive(Clone)]
pub(super) struct BatchedRequest {
    model: Arc<str>,
    member: Arc<str>,
    reserved: Spend,
}

/// The request that the branch's last record left in a batch.
pub(super) fn left_in_batch(branch: &Branch) -> Option<BatchedRequest> {
    branch.journal().read(|records| {
        let own = records.attempt().iter().rev().filter(|record| record.thread == branch.path);
        let mut steps = own.filter(|record| !matches!(record.event, Event::Traced { .. } | Event::WrittenOff { .. }));
        let Event::Batched { model, member, reserved } = steps.next()?.event.clone() else { return None };
        Some(BatchedRequest { model, member, reserved })
    })
}

impl<'a> PendingRequest<'a> {
    fn batches_of(&self, route: &'a Route) -> Option<(&'a Arc<Batches>, &'a BatchClient)> {
        self.branch.shared().batches.as_ref().zip(route.model.batches.as_deref())
    }

    /// Its intent has been recorded.
    pub(super) async fn send_in_batch(
        &mut self,
        position: usize,
        reservation: Reservation<'_>,
        contents: Contents,
    ) -> Result<Next, Halt> {
        let branch = self.branch;
        let route = &self.choices.routes[position];
        let no_batches = || TaskError::new(FailureKind::Model, "the runtime was started without its batches");
        let (batches, client) = self.batches_of(route).ok_or_else(no_batches)?;
        let id = format!("r{:032x}", fastrand::u128(..));
        let batched = BatchedRequest {
            model: Arc::clone(&route.model.name),
            member: id.as_str().into(),
            reserved: reservation.amount(),
        };
        let request = Request {
            prefix: &route.prefix,
            messages: self.messages(),
            contents: &contents,
            max_output_tokens: reservation.output_limit(),
            is_first_turn: self.conversation.turns() == 0,
            on_text: &|_| {},
            // Nothing encoded is kept, since very many tasks may wait for very long.
            client_state: &mut ClientState::default(),
        };
        let member = client.encode(id, request);
        drop(contents);

        let BatchedRequest { model, member: id, reserved } = batched.clone();
        self.record(Event::Batched { model, member: id, reserved });
        let mut unanswered = MemberGuard { branch, request: Some(batched.clone()), reservation: Some(reservation) };
        branch.journal().save().await?;
        let ticket = batches.join(&route.model, member).await?;
        branch.task.entry.free_slot();
        let outcome = batches.outcome(&batched.member, Some(ticket)).await?;

        let waited_ms = self.take_elapsed_ms();
        let is_unserved = matches!(outcome, Outcome::Unserved);
        let Some(reservation) = unanswered.reservation.take() else { return Ok(Next::ChooseAgain) };
        let next = match client.decode(&route.prefix, outcome) {
            Ok(reply) => {
                let event = self.settle_reply(route, reservation, reply);
                let event = self.run_after_hooks(event).await;
                self.record(event);
                check_batches_pay(&self.conversation.messages, &route.model, branch.shared());
                Ok(Next::Done)
            }
            Err(error) => self.after_failure(position, reservation, &error),
        };
        unanswered.request = None;
        self.finish(batched, waited_ms).await;
        if is_unserved { Ok(Next::ChooseAgain) } else { next }
    }

    /// Waits for the outcome of a request of an earlier run. After a failure the loop asks again.
    pub(super) async fn collect_left(&mut self, left: BatchedRequest) -> Result<(), Halt> {
        let branch = self.branch;
        let mut unanswered = MemberGuard { branch, request: Some(left.clone()), reservation: None };
        let mut routes = self.wired.choices.iter().flat_map(|choices| &choices.routes);
        // Without its model or its store, the guard puts it in doubt.
        let Some(route) = routes.find(|route| route.model.name == left.model) else { return Ok(()) };
        let Some((batches, client)) = self.batches_of(route) else { return Ok(()) };
        branch.task.entry.free_slot();
        let outcome = batches.outcome(&left.member, None).await?;

        let BatchedRequest { model, reserved, .. } = left.clone();
        let event = match client.decode(&route.prefix, outcome) {
            Ok(mut reply) => {
                // A reservation's tokens are the bound of the input and the output limit.
                let own_limit = self.wired.compiled.agent.max_output_tokens;
                let used = reply.usage.map_or(own_limit, |usage| usage.output_tokens);
                let limit = reserved
                    .tokens
                    .saturating_sub(self.input_size(route).at_most)
                    .clamp(used.min(own_limit), own_limit);
                normalize_calls(&mut reply, limit, |id| self.conversation.has_call_id(id));
                let cost = ReplyCost::of(&reply, &route.model, reserved.usd);
                Event::Replied {
                    model,
                    cut_off_at: (limit < own_limit && is_cut_off(&reply, limit)).then_some(limit),
                    reply: reply.into(),
                    reserved,
                    cost_usd: cost.usd,
                    cache_saving_usd: cost.cache_saving_usd,
                    tier_saving_usd: cost.tier_saving_usd,
                    duration_ms: 0,
                }
            }
            Err(error) => {
                let released = if error.maybe_billed { Spend::default() } else { reserved };
                Event::RequestFailed {
                    model,
                    kind: error.kind,
                    message: error.short_message(),
                    released,
                    duration_ms: 0,
                }
            }
        };
        let event = self.run_after_hooks(event).await;
        branch.task.entry.settle_awaited(branch.budget.as_deref(), reserved, event.bill());
        self.record(event);
        unanswered.request = None;
        let waited_ms = self.take_elapsed_ms();
        self.finish(left, waited_ms).await;
        Ok(())
    }

    /// Follows the record of the outcome.
    async fn finish(&mut self, request: BatchedRequest, waited_ms: u64) {
        self.record(Event::Collected { member: request.member, waited_ms });
        // After a stop the task goes on without a slot, so that one whose answer has come still ends.
        let _ = self.branch.task.entry.take_slot(Arrival::Returning).await;
    }
}

/// At a stop, leaves a request in its batch for the next run. Dropped otherwise, it gives the request up, and
/// its money is in doubt.
struct MemberGuard<'a, 'r> {
    branch: &'a Branch,
    /// `None` once its outcome is recorded.
    request: Option<BatchedRequest>,
    reservation: Option<Reservation<'r>>,
}

impl Drop for MemberGuard<'_, '_> {
    fn drop(&mut self) {
        let Some(BatchedRequest { model, member, .. }) = self.request.take() else { return };
        if self.branch.shared().admission.stop_reason().is_none() {
            self.branch.record(Event::interrupted(model, "the request was given up in its batch"));
            self.branch.record(Event::Collected { member, waited_ms: 0 });
        } else if let Some(reservation) = self.reservation.take() {
            reservation.leave_in_batch();
        }
    }
}
