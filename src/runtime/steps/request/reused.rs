//! Answers a request with an earlier reply, before it is admitted, and keeps a new reply for later requests.

use std::pin::pin;
use std::sync::Arc;

use super::PendingRequest;
use crate::agent::{Event, Reused, TaskLimits};
use crate::limit::Arrival;
use crate::runtime::reuse::{Claim, TaskReuse, digest_of};
use crate::runtime::steps::outcome::is_cut_off;
use crate::runtime::{Halt, Result};
use crate::store::replies::{KeptReply, RequestKey};
use crate::transcript::Stop;
use crate::usage::{Spend, Usd};

/// What a request that may be reused keeps over its dispatches.
pub(super) struct Lookup<'a> {
    task: &'a TaskReuse,
    messages: RequestKey,
    /// Held while the request is on its way, so that identical ones wait for its reply.
    claim: Option<Claim>,
    /// The reply as the model gave it, until it is known whether to keep it.
    new_reply: Option<KeptReply>,
    limits: TaskLimits,
}

impl<'a> PendingRequest<'a> {
    /// To be called once the messages are as they will be sent.
    pub(super) fn begin_lookup(&mut self, limits: TaskLimits) {
        let reuse = self.branch.task.reuse.as_deref();
        let Some(task) = reuse.and_then(|reuse| reuse.of_branch(self.branch.path.as_ref())) else { return };
        let messages =
            digest_of(self.rewritten.as_deref().unwrap_or(&self.conversation.messages), self.branch.start.twin);
        let claim = task.take_claim(self.branch.path.as_ref());
        self.lookup = Some(Box::new(Lookup { task, messages, claim, new_reply: None, limits }));
    }

    /// A request that gives up its slot lets an identical one go, whose task may hold the money that it needs to return.
    pub(super) fn release_claim(&mut self) {
        self.lookup.iter_mut().for_each(|lookup| lookup.claim = None);
    }

    /// Has the task keep the claim on a request that it parks for.
    pub(super) fn leave_claim_if_parked<T>(&mut self, outcome: Result<T>) -> Result<T> {
        if let (Err(Halt::Parked), Some(lookup)) = (&outcome, &mut self.lookup)
            && let Some(claim) = lookup.claim.take().filter(|_| self.conversation.batched().is_some())
        {
            lookup.task.leave_claim(self.branch.path.clone(), claim);
        }
        outcome
    }

    /// Whether there may be a reply that the request has not looked for.
    pub(super) fn may_reuse(&self) -> bool {
        self.lookup.as_ref().is_some_and(|lookup| lookup.claim.is_none())
    }

    /// Records an earlier reply and returns true. If there is none, it claims the request.
    pub(super) async fn reuse_reply(&mut self) -> Result<bool> {
        let Some(&Lookup { task, messages, .. }) = self.lookup.as_deref() else { return Ok(false) };
        let (journal, entry) = (self.branch.journal(), &self.branch.task.entry);
        let members = &self.choices.routes[..self.choices.pool_size];
        let setups: Vec<_> = members.iter().map(|route| route.setup).collect();
        let (renewal, limit) = (self.branch.task.renewal, self.longest_possible_reply());
        // A reply above the agent's own limit is one that it could not have been given.
        let fits = |kept: &KeptReply| {
            setups.contains(&kept.setup)
                && (renewal == 0 || renewal == kept.renewal)
                && kept.reply.usage.is_none_or(|usage| usage.output_tokens <= limit)
        };

        let flight = task.flight(setups[0], messages, members[0].is_batched());
        let (mut claim, needs_slot) = match Claim::if_free(&flight) {
            Some(claim) => (claim, false),
            None => {
                // A batch may take a day, and its task needs a slot to take the reply.
                if members[0].is_batched() {
                    entry.free_slot_but_not_memory();
                }
                let turn = entry.follow(Claim::in_turn(flight));
                (journal.saving(pin!(turn)).await??, members[0].is_batched())
            }
        };
        let mut found = claim.reply.clone().filter(fits);
        if found.is_none() {
            let looked = journal.saving_if_slow(pin!(task.find(&setups, messages, fits))).await?;
            found = looked.map_err(|error| journal.failed(&error))?;
        }
        let is_found = found.is_some();
        match found {
            Some(kept) => {
                *claim.reply = Some(kept.clone());
                drop(claim);
                self.record_reused(kept).await;
            }
            None if let Some(lookup) = &mut self.lookup => lookup.claim = Some(claim),
            None => {}
        }
        if needs_slot {
            // After a stop the task continues without a slot, so that one whose answer has come still ends.
            let _ = entry.take_slot(Arrival::Returning).await;
        }
        Ok(is_found)
    }

    /// In tokens. Some models reason beyond their output limit.
    fn longest_possible_reply(&self) -> u64 {
        let beyond = self.choices.routes[0].model.capabilities().tokens_beyond_limit;
        self.wired.compiled.agent.max_output_tokens.saturating_add(beyond)
    }

    async fn record_reused(&mut self, KeptReply { model, setup, reply, cost_usd, .. }: KeptReply) {
        (self.span, self.is_control) = (None, false);
        let mut event = Event::Replied {
            model,
            reply,
            reserved: Spend::default(),
            cost_usd: Some(Usd::ZERO),
            cache_saving_usd: 0.0,
            tier_saving_usd: Usd::ZERO,
            cut_off_at: None,
            duration_ms: 0,
            setup,
            reused: Some(Reused { cost_usd }),
        };
        if self.has_hooks_for(&event) {
            self.run_after_hooks(&mut event).await;
        }
        self.record(event);
    }

    /// Notes a reply before any hook sees it, unless it was cut off at `output_limit` or its request is not known.
    pub(super) fn note_new_reply(&mut self, event: &Event, output_limit: u64) {
        if let (Some(lookup), Event::Replied { model, reply, setup: setup @ 1.., cut_off_at: None, .. }) =
            (&mut self.lookup, event)
            && matches!(reply.stop, Stop::End | Stop::Pause)
            && !is_cut_off(reply, output_limit)
        {
            let (model, reply, renewal) = (Arc::clone(model), Arc::clone(reply), self.branch.task.renewal);
            lookup.new_reply =
                Some(KeptReply { model, setup: *setup, reply, cost_usd: event.original_cost(), renewal });
        }
    }

    /// Keeps the reply that has just been recorded, unless it fails its branch.
    pub(super) async fn keep_new_reply(&mut self) -> Result<()> {
        let Some(lookup) = self.lookup.take_if(|lookup| lookup.new_reply.is_some()) else { return Ok(()) };
        let Lookup { task, messages, claim, new_reply, limits } = *lookup;
        let is_failure = self.conversation.is_failed_by_reply(&self.wired.compiled, limits);
        let Some(kept) = new_reply.filter(|_| !is_failure) else { return Ok(()) };
        let journal = self.branch.journal();
        // A cache that cannot be written stops the runtime. This task has its reply, and may still end.
        if let Err(error) = journal.saving_if_slow(pin!(task.keep(messages, &kept))).await? {
            journal.failed(&error);
        }
        if let Some(mut claim) = claim {
            *claim.reply = Some(kept);
        }
        Ok(())
    }
}
