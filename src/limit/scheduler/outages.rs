//! What becomes of requests while their model is down or unusable: a fallback, a hold, or the end of the job.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use super::{Mode, NextPoll, Scheduler};
use crate::limit::rejections::ModelEvidence;
use crate::limit::{Demand, NotAdmitted, Release, RetryPlan, RouteId, StopReason, Wait};

/// How long a model that has never answered may refuse connections. Its address is most likely wrong.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const RELEASE_INTERVAL: Duration = Duration::from_millis(250);
/// After this many failures a request is a poor probe, and makes way for a fresh task.
const FAILURES_TO_HOLD: u32 = 2;

/// How good a choice a model is, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Prospect {
    /// It is up, or due for a probe.
    Ready,
    Down,
    NeverReached,
    Unusable,
}

impl Scheduler {
    /// The positions of the models that a request should queue for, best first: one, or the members of its
    /// pool that are up. If all are unusable, a job stops.
    pub(in crate::limit) fn choose(
        &mut self,
        choices: &[RouteId],
        plan: &RetryPlan,
        now: Instant,
    ) -> Result<Vec<usize>, StopReason> {
        let is_unusable = |choice: &RouteId| self.routes[choice.route].1.probe_at().is_some();
        if self.settings.mode == Mode::Job && choices.iter().all(is_unusable) {
            let model = self.models[choices[0].model].name();
            let route = &self.routes[choices[0].route].1;
            let variant = route.variant.as_ref().map(|name| format!("in the variant `{name}`, ")).unwrap_or_default();
            let message = variant + &route.last_message();
            return Err(self.stop(StopReason::Provider { subject: model, message }));
        }
        let rank = |position: usize| (self.prospect(choices[position], now), plan.has_left(position));
        let is_open = |position: &usize| rank(*position) == (Prospect::Ready, false);
        if let Some(own) = plan.own_member().filter(is_open) {
            return Ok(vec![own]);
        }
        let mut members: Vec<_> =
            (0..choices.len()).filter(|&position| plan.is_member(position)).filter(is_open).collect();
        if members.is_empty() {
            return Ok((0..choices.len()).min_by_key(|&position| rank(position)).into_iter().collect());
        }
        // Members without limits all have room, so the least busy goes first.
        members.sort_by_key(|&position| self.models[choices[position].model].in_flight);
        Ok(members)
    }

    fn prospect(&self, choice: RouteId, now: Instant) -> Prospect {
        let health = &self.models[choice.model].health;
        let is_to_come = |probe_at: Option<Instant>| probe_at.is_some_and(|at| at > now);
        if is_to_come(self.routes[choice.route].1.probe_at()) {
            Prospect::Unusable
        } else if !is_to_come(health.probe_at()) {
            Prospect::Ready
        } else if health.has_answered() {
            Prospect::Down
        } else {
            Prospect::NeverReached
        }
    }

    /// Keeps a request out of the queue of a model that cannot serve it.
    pub(super) fn check_model(&mut self, demand: &Demand, now: Instant) -> Result<(), NotAdmitted> {
        let queue = &mut self.models[demand.route.model];
        if queue.requests.is_empty() && queue.in_flight == 0 && queue.held.is_empty() {
            queue.health.forget_stale_streak(now);
        }
        // On a server the task gives up its slot while it waits, so that tasks of other models can run.
        let is_service = self.settings.mode == Mode::Service;
        let makes_way = is_service || demand.failures >= FAILURES_TO_HOLD;
        let is_held = match self.prospect(demand.route, now) {
            Prospect::Unusable if !is_service => return Err(NotAdmitted::ChooseAgain),
            Prospect::Down | Prospect::NeverReached => makes_way,
            // A request that fails slowly at several models always finds one due for a probe, and so would never wait.
            Prospect::Ready => demand.failures >= FAILURES_TO_HOLD && self.is_outage_overdue(demand, now),
            Prospect::Unusable => false,
        };
        if is_held {
            return Err(NotAdmitted::Held(self.models[demand.route.model].held.add(demand.failures), Wait::Outage));
        }
        Ok(())
    }

    /// Whether no model that could serve the request has served anything for the outage timeout.
    fn is_outage_overdue(&self, demand: &Demand, now: Instant) -> bool {
        let health = &self.models[demand.route.model].health;
        let Some(since) = health.failing_since().filter(|_| health.is_down()) else { return false };
        let served_at = self.last_success_at().filter(|_| demand.has_other_models);
        now - served_at.map_or(since, |at| at.max(since)) >= self.settings.outage_timeout
    }

    fn last_success_at(&self) -> Option<Instant> {
        self.models.iter().filter_map(|queue| queue.health.last_success_at()).max()
    }

    /// Sends back the queued requests that could do better than wait for their model.
    pub(super) fn send_back_to_choose(&mut self) {
        let is_service = self.settings.mode == Mode::Service;
        for queue in &mut self.models {
            let is_down = queue.health.is_down();
            let sent_back = queue.requests.extract_if(.., |_, request| {
                let demand = &request.demand;
                let is_unusable = self.routes[demand.route.route].1.probe_at().is_some();
                (is_unusable && !is_service) || (is_down && (is_service || demand.has_other_models))
            });
            for (_, request) in sent_back {
                let _ = request.answer.send(Err(NotAdmitted::ChooseAgain));
            }
        }
    }

    /// A model is up again. Requests that wait for another one may prefer it.
    pub(super) fn handle_recovery(&mut self) {
        self.send_back_to_choose();
        for queue in &mut self.models {
            queue.held.release_all(|_| Release::TryAgain);
        }
    }

    pub(super) fn poll_outages(&mut self, now: Instant, next: &mut NextPoll) {
        for model in 0..self.models.len() {
            self.poll_model_outage(model, now, next);
        }
        for tool in 0..self.tools.len() {
            self.poll_tool_outage(tool, now, next);
        }
        let is_any_task_live = self.slots.taken > 0;
        for route in 0..self.routes.len() {
            if !self.routes[route].1.has_streak() {
                continue;
            }
            let of_same_model = self.routes.iter().filter(|(model, _)| *model == self.routes[route].0);
            let evidence = ModelEvidence::of(of_same_model.map(|(_, rejections)| rejections));
            let rejections = &mut self.routes[route].1;
            let was_usable = rejections.probe_at().is_none();
            next.no_later_than(rejections.poll(evidence, is_any_task_live, now));
            if was_usable && rejections.probe_at().is_some() {
                self.send_back_to_choose();
            }
        }
    }

    fn poll_model_outage(&mut self, model: usize, now: Instant, next: &mut NextPoll) {
        let served_elsewhere_at = self.last_success_at();
        let queue = &mut self.models[model];
        let Some(mut since) = queue.health.failing_since() else { return };
        let serves_nothing = queue.health.is_down() || queue.learned.is_paused(now);
        if !serves_nothing || (queue.requests.is_empty() && queue.held.is_empty()) {
            return;
        }

        // Requests that have a fallback only probe this model, so the job continues for as long as the fallback serves
        // them.
        let are_probes =
            queue.held.is_empty() && queue.requests.values().all(|request| request.demand.has_other_models);
        let mut is_wrong_address = !queue.health.has_answered() && self.settings.mode == Mode::Job;
        if are_probes && let Some(served_at) = served_elsewhere_at.filter(|&at| at > since) {
            since = served_at;
            is_wrong_address = false;
        }
        let after = self.settings.outage_timeout;
        let deadline = since.checked_add(if is_wrong_address { CONNECT_TIMEOUT.min(after) } else { after });
        if deadline.is_some_and(|deadline| deadline <= now) {
            let model = queue.name();
            let message = queue.health.last_failure();
            if is_wrong_address {
                self.stop(StopReason::Provider { subject: model, message });
            } else if self.settings.mode == Mode::Service {
                // The last failure is left out, since it may quote another user's request.
                let message = format!("{model} has served no request for {}", humantime::format_duration(after));
                queue.held.release_all(|_| Release::GiveUp(message.clone()));
            } else {
                self.stop(StopReason::Outage { subject: model, after, message });
            }
            return;
        }
        next.no_later_than(deadline);

        // With no fresher request in the queue, a held one is the probe.
        if let Some(probe_at) = queue.health.probe_at()
            && queue.requests.is_empty()
        {
            if probe_at.max(queue.next_release_at) <= now {
                queue.held.release_lowest();
                queue.next_release_at = now + RELEASE_INTERVAL;
            }
            next.no_later_than(Some(probe_at.max(queue.next_release_at)));
        }
    }

    /// The models and tools that serve nothing, with the last failure of each.
    pub(super) fn unavailable(&self) -> BTreeMap<String, String> {
        let mut unavailable = BTreeMap::new();
        for (model, rejections) in self.routes.iter().filter(|(_, rejections)| rejections.looks_unusable()) {
            unavailable.insert(self.models[*model].name(), rejections.last_message());
        }
        for queue in self.models.iter().filter(|queue| queue.health.is_down()) {
            unavailable.insert(queue.name(), queue.health.last_failure());
        }
        for tool in self.tools.iter().filter(|tool| tool.health.is_down()) {
            unavailable.insert(tool.name.clone(), tool.health.last_failure());
        }
        unavailable
    }
}
