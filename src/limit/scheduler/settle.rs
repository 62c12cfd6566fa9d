//! Takes in how a request ended: its bill, and what it shows about its model.

use std::time::Duration;

use tokio::time::Instant;

use super::{Mode, Scheduler};
use crate::limit::{
    Bill, Blame, BudgetNode, DispatchHistory, Failure, FailureClass, Grant, HeaderLimits, Hint, Judgement, Lane, Load,
};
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
            self.slots.set_in_batch(grant.dispatch.task, false);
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
        let Grant { demand, dispatch, .. } = grant;
        // A server that never reports usage costs every reply at its worst case, which has to be planned for.
        let cost = if let Bill::Known(cost) = bill { cost } else { grant.reserved };
        self.add_replies(dispatch.task, 1, cost.usd);

        let queue = &mut self.models[demand.route.model];
        let was_down = queue.health.is_down();
        queue.learn_from_reply(demand, usage);
        queue.learned.handle_success(now - dispatch.sent_at < demand.timeout / 2);
        queue.health.handle_success(*dispatch, now);
        self.routes[demand.route.route].1.handle_success(*dispatch, queue.dispatches);
        if was_down != queue.health.is_down() {
            self.handle_recovery();
        }
    }

    /// It is called before the request is [settled](Self::settle), so that still counts as in flight.
    pub(in crate::limit) fn handle_failure(
        &mut self,
        grant: &Grant,
        failure: Failure<'_>,
        history: &mut DispatchHistory,
        now: Instant,
    ) -> Judgement {
        let model = grant.demand.route.model;
        let was_down = self.models[model].health.is_down();
        let judgement = match failure.class {
            FailureClass::Unrelated => Judgement::Wait(Duration::ZERO),
            FailureClass::RateLimited => self.handle_rate_limit(grant, failure, now),
            FailureClass::NoCapacity => self.handle_no_capacity(grant, failure, history, now),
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
        if failure.retry_after.is_none() && queue.learned.take_as_stray(grant.dispatch.sent_at) {
            return Judgement::Wait(backoff(1));
        }
        queue.learned.handle_rate_limit(grant.dispatch.sent_at, failure.retry_after, now);
        queue.health.handle_rate_limit(failure, grant.dispatch, now);
        Judgement::Wait(Duration::ZERO)
    }

    /// Only this request waits. If nothing is served for long, it is an outage like any other.
    fn handle_no_capacity(
        &mut self,
        grant: &Grant,
        failure: Failure<'_>,
        history: &mut DispatchHistory,
        now: Instant,
    ) -> Judgement {
        let queue = &mut self.models[grant.demand.route.model];
        queue.learned.handle_unserved(grant.dispatch.sent_at);
        queue.health.handle_rate_limit(failure, grant.dispatch, now);
        history.times_shed = history.times_shed.saturating_add(1);
        // In an outage the probes set the pace.
        let own_wait = || failure.retry_after.unwrap_or_default().max(backoff(history.times_shed.into()));
        Judgement::Wait(if queue.health.is_down() { Duration::ZERO } else { own_wait() })
    }

    fn handle_error(
        &mut self,
        grant: &Grant,
        failure: Failure<'_>,
        history: &mut DispatchHistory,
        now: Instant,
    ) -> Judgement {
        let Grant { demand, dispatch, .. } = grant;
        let queue = &mut self.models[demand.route.model];
        if let Some(wait) = failure.retry_after {
            queue.learned.pause(wait, now);
        }
        // In an outage every request fails, however few there are.
        let is_overload = matches!(failure.class, FailureClass::Overloaded | FailureClass::TimedOut);
        if is_overload && !queue.health.is_down() {
            queue.learned.handle_overload(dispatch.sent_at, queue.in_flight, now);
        }
        // The request timed out in the server's queue, since only older requests were served while it waited.
        let served_meanwhile = queue.successes - grant.successes_before;
        let was_queued = served_meanwhile > 0 && queue.health.newest_success() < Some(dispatch.number);
        if failure.class == FailureClass::TimedOut && was_queued {
            queue.learned.handle_queue_timeout(served_meanwhile);
        }

        let blame = queue.health.handle_failure(failure, *dispatch, history, now);
        // In an outage the probes set the pace.
        let delay = if blame == Blame::Outage { Duration::ZERO } else { queue.retry_delay(history.failures) };
        Judgement::Failed { blame, delay }
    }

    fn handle_rejection(
        &mut self,
        grant: &Grant,
        hint: Hint,
        message: &str,
        history: &mut DispatchHistory,
        now: Instant,
    ) -> Judgement {
        let Grant { demand, dispatch, .. } = grant;
        let queue = &mut self.models[demand.route.model];
        queue.health.handle_rejection(*dispatch, now);
        let rejections = &mut self.routes[demand.route.route].1;
        let is_own_fault = rejections.blames_request(hint, history);
        if !is_own_fault {
            if rejections.is_from_before_recovery(*dispatch) {
                history.first_rejection.get_or_insert(queue.dispatches);
                return Judgement::Wait(Duration::ZERO);
            }
            rejections.add((hint, message), *dispatch, queue.dispatches, history);
        }

        let is_unusable = rejections.probe_at().is_some();
        // In a service no request waits for evidence, so a long streak of rejections is enough to use the fallback.
        let is_suspect = hint != Hint::Request || (self.settings.mode == Mode::Service && rejections.has_long_streak());
        // Another member is the same model on another account, and asking it costs nothing if the row is bad.
        if demand.has_other_member || (demand.has_fallback && (is_suspect || is_unusable)) {
            Judgement::UseFallback
        } else if is_own_fault || self.settings.mode == Mode::Service {
            // A job holds the request to learn whether the task should fail or the job stop. A service never stops, so
            // the task fails now.
            Judgement::BadRequest
        } else if is_unusable || self.stopped.is_some() {
            Judgement::Wait(Duration::ZERO)
        } else {
            Judgement::Held(rejections.hold(hint, message))
        }
    }
}
