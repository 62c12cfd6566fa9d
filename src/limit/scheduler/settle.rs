//! Takes in how a request ended: its bill, and what it shows about its model.

use std::time::Duration;

use tokio::time::Instant;

use super::Scheduler;
use crate::limit::budget::{Bill, BudgetNode};
use crate::limit::declared_limits::{HeaderLimits, Lane, Load};
use crate::limit::failure::{AttemptHistory, Failure, FailureClass, Hint};
use crate::limit::health::Blame;
use crate::limit::request::Grant;
use crate::limit::retry_plan::Judgement;
use crate::retry::backoff;
use crate::usage::Usage;

impl Scheduler {
    /// Gives back all that a request held. Without a `counted` usage, the estimate of its tokens stands.
    pub(in crate::limit) fn settle(&mut self, grant: &Grant, bill: Bill, counted: Option<Usage>) {
        let route = grant.demand.route;
        let queue = &mut self.models[route.model];
        let provider = &mut self.providers[queue.provider].1;
        let load = match counted {
            Some(usage) => Load::counted(usage, grant.output_limit, &provider.limits),
            None => grant.load,
        };
        provider.release(grant.load, load, grant.rate_share);
        self.model_limits[queue.declared].1.release(grant.load, load, grant.rate_share);
        queue.in_flight -= 1;
        if queue.lane == Lane::Batch {
            self.slots.set_in_batch(grant.attempt.task, false);
        }
        self.request_memory.release(grant.demand.footprint.request);
        self.routes[route.route].1.in_flight -= 1;

        let mut freed = Vec::new();
        for node in BudgetNode::path(grant.demand.budget.as_deref(), &self.job) {
            node.balance().settle(grant.reserved, bill);
            if self.set_aside.contains_key(&node.id()) {
                freed.push(node.id());
            }
        }
        for node in freed {
            self.requeue_set_aside(node);
        }
    }

    pub(in crate::limit) fn release_request_memory(&mut self, bytes: u64) {
        self.request_memory.release(bytes);
    }

    pub(in crate::limit) fn handle_header_limits(&mut self, grant: &Grant, limits: HeaderLimits, now: Instant) {
        let queue = &self.models[grant.demand.route.model];
        self.model_limits[queue.declared].1.adopt(limits, &self.providers[queue.provider].1.limits, now);
    }

    pub(in crate::limit) fn handle_reply(&mut self, grant: &Grant, bill: Bill, usage: Option<Usage>, now: Instant) {
        let Grant { demand, attempt, .. } = grant;
        // A server that never reports usage costs every reply at its worst case, which has to be planned for.
        let cost = if let Bill::Known(cost) = bill { cost } else { grant.reserved };
        self.add_replies(attempt.task, 1, cost.usd);

        let queue = &mut self.models[demand.route.model];
        let was_down = queue.health.is_down();
        queue.learn_from_reply(demand, usage);
        queue.learnt.handle_success(now - attempt.sent_at < demand.timeout / 2);
        queue.health.handle_success(*attempt, now);
        self.routes[demand.route.route].1.handle_success(*attempt, queue.attempts);
        if was_down != queue.health.is_down() {
            self.handle_recovery();
        }
    }

    /// It is called before the request is [settled](Self::settle), so that still counts as in flight.
    pub(in crate::limit) fn handle_failure(
        &mut self,
        grant: &Grant,
        failure: Failure<'_>,
        history: &mut AttemptHistory,
        now: Instant,
    ) -> Judgement {
        let model = grant.demand.route.model;
        let was_down = self.models[model].health.is_down();
        let judgement = match failure.class {
            FailureClass::Unrelated => Judgement::Wait(Duration::ZERO),
            FailureClass::RateLimited => self.handle_rate_limit(grant, failure, now),
            FailureClass::Rejected(hint) => self.handle_rejection(grant, hint, failure.message, history, now),
            FailureClass::Overloaded | FailureClass::Unreachable | FailureClass::TimedOut | FailureClass::Failed => {
                self.handle_error(grant, failure, history, now)
            }
        };
        match (was_down, self.models[model].health.is_down()) {
            (false, true) => self.send_back_to_choose(),
            (true, false) => self.handle_recovery(),
            _ => {}
        }
        judgement
    }

    fn handle_rate_limit(&mut self, grant: &Grant, failure: Failure<'_>, now: Instant) -> Judgement {
        let queue = &mut self.models[grant.demand.route.model];
        if failure.retry_after.is_none() && queue.learnt.take_as_stray(grant.attempt.sent_at) {
            return Judgement::Wait(backoff(1));
        }
        queue.learnt.handle_rate_limit(grant.attempt.sent_at, failure.retry_after, now);
        queue.health.handle_rate_limit(failure, grant.attempt, now);
        Judgement::Wait(Duration::ZERO)
    }

    fn handle_error(
        &mut self,
        grant: &Grant,
        failure: Failure<'_>,
        history: &mut AttemptHistory,
        now: Instant,
    ) -> Judgement {
        let Grant { demand, attempt, .. } = grant;
        let queue = &mut self.models[demand.route.model];
        if let Some(wait) = failure.retry_after {
            queue.learnt.pause(wait, now);
        }
        // In an outage every request fails, however few there are.
        let is_overload = matches!(failure.class, FailureClass::Overloaded | FailureClass::TimedOut);
        if is_overload && !queue.health.is_down() {
            queue.learnt.handle_overload(attempt.sent_at, queue.in_flight, now);
        }
        // A server that queues has served only older requests in all the time that this one waited.
        let served_meanwhile = queue.successes - grant.successes_before;
        let was_queued = served_meanwhile > 0 && queue.health.newest_success() < Some(attempt.number);
        if failure.class == FailureClass::TimedOut && was_queued {
            queue.learnt.handle_queue_timeout(served_meanwhile);
        }

        let blame = queue.health.handle_failure(failure, *attempt, history, now);
        // In an outage the probes set the pace.
        let delay = if blame == Blame::Outage { Duration::ZERO } else { queue.retry_delay(history.failures) };
        Judgement::Failed { blame, delay }
    }

    fn handle_rejection(
        &mut self,
        grant: &Grant,
        hint: Hint,
        message: &str,
        history: &mut AttemptHistory,
        now: Instant,
    ) -> Judgement {
        let Grant { demand, attempt, .. } = grant;
        let queue = &mut self.models[demand.route.model];
        queue.health.handle_rejection(*attempt, now);
        let rejections = &mut self.routes[demand.route.route].1;
        let is_own_fault = rejections.blames_request(hint, history);
        if !is_own_fault {
            if rejections.is_from_before_recovery(*attempt) {
                history.first_rejection.get_or_insert(queue.attempts);
                return Judgement::Wait(Duration::ZERO);
            }
            rejections.add((hint, message), *attempt, queue.attempts, history);
        }

        let is_unusable = rejections.probe_at().is_some();
        // A server holds no request for more evidence, so a long streak has to be enough.
        let is_suspect = hint != Hint::Request || (self.settings.keeps_running && rejections.has_long_streak());
        // Another member is the same model on another account, and asking it costs nothing if the row is bad.
        if demand.has_other_member || (demand.has_fallback && (is_suspect || is_unusable)) {
            Judgement::UseFallback
        } else if is_own_fault || self.settings.keeps_running {
            // A wait decides between failing the task and stopping the job. A server never stops, so it fails now.
            Judgement::BadRequest
        } else if is_unusable || self.stopped.is_some() {
            Judgement::Wait(Duration::ZERO)
        } else {
            Judgement::Held(rejections.hold(hint, message))
        }
    }
}
