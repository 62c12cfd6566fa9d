//! Admits requests. One takes the money of all its budgets, its rates and a place in flight, or nothing.
//!
//! The first request of a queue keeps those behind it waiting, so a large one cannot be starved.

use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::Instant;

use super::{Mode, NextPoll, Scheduler, Shortage};
use crate::limit::model_queue::{ModelQueue, QueueKey, QueuedRequest};
use crate::limit::output_limit::LimitRules;
use crate::limit::{
    Answer, Balance, BudgetNode, Demand, Dispatch, Grant, Lane, NodeId, NotAdmitted, Obstacle, Release, Wait, WhenSpent,
};
use crate::usage::Spend;

/// How often a shared budget is checked again. Another runtime may free its money without telling this one.
pub(super) const RECHECK_INTERVAL: Duration = Duration::from_millis(200);

/// Whether the budgets can pay for a request.
enum Funding {
    Reserved {
        output_limit: u64,
        amount: Spend,
    },
    /// It has to wait for other requests that spend from this user's or task's budget.
    WaitFor(NodeId),
    /// It has to wait for other requests that spend from the job's budget.
    JobIsShort(Shortage),
    /// A budget cannot pay for it, even once the requests in flight have been settled.
    JobCannotPay(Shortage),
    TaskFails(String),
}

impl Scheduler {
    /// Queues a request for each of its models, unless it is refused at once. The next [`poll`](Self::poll)
    /// admits it if it can go.
    pub(in crate::limit) fn handle_request(
        &mut self,
        task: u64,
        demands: Vec<Demand>,
        now: Instant,
    ) -> Result<(QueueKey, Vec<oneshot::Receiver<Answer>>), NotAdmitted> {
        if let Some(reason) = &self.stopped {
            return Err(NotAdmitted::Stopped(reason.clone()));
        }
        for demand in &demands {
            self.check_model(demand, now)?;
        }
        self.arrivals += 1;
        self.slots.raise_memory(task, demands.first().map_or(0, |demand| demand.footprint.task));
        let key = QueueKey { task, arrival: self.arrivals, preference: 0 };
        let mut answers = Vec::with_capacity(demands.len());
        for (preference, demand) in demands.into_iter().enumerate() {
            let (answer, receiver) = oneshot::channel();
            let queue = &mut self.models[demand.route.model];
            if queue.requests.is_empty() {
                queue.blocked_by = None;
            }
            queue.requests.insert(QueueKey { preference, ..key }, QueuedRequest { demand, answer, waited_for: None });
            answers.push(receiver);
        }
        Ok((key, answers))
    }

    /// Takes a request out of every queue that it stands in.
    pub(in crate::limit) fn withdraw_request(&mut self, key: QueueKey) {
        let keys = key.in_any_queue();
        for queue in &mut self.models {
            queue.requests.extract_if(keys.clone(), |_, _| true).for_each(drop);
        }
        self.set_aside.retain(|_, requests| {
            requests.retain(|(key, _)| !keys.contains(key));
            !requests.is_empty()
        });
    }

    /// At the deadline, sends back the requests that wait for a cheaper tier, to go on the standard one.
    pub(super) fn poll_deadline(&mut self, now: Instant, next: &mut NextPoll) {
        if self.deadline.is_none_or(|deadline| deadline > now) {
            return next.no_later_than(self.deadline);
        }
        for queue in self.models.iter_mut().filter(|queue| queue.lane != Lane::Standard) {
            for request in std::mem::take(&mut queue.requests).into_values() {
                let _ = request.answer.send(Err(NotAdmitted::ChooseAgain));
            }
            queue.held.release_all(|_| Release::TryAgain);
        }
    }

    pub(super) fn poll_requests(&mut self, now: Instant, next: &mut NextPoll) {
        if !self.set_aside.is_empty() && self.next_recheck_at <= now {
            self.next_recheck_at = now + RECHECK_INTERVAL;
            self.requeue_all_set_aside();
        }
        let mut blocked = Vec::new();
        while let Some(model) = self.model_with_oldest_request(&blocked) {
            if let Err(obstacle) = self.admit_next(model, now) {
                self.models[model].blocked_by = Some(obstacle.wait);
                next.no_later_than(obstacle.until);
                blocked.push(model);
            }
        }
        if !self.set_aside.is_empty() {
            next.no_later_than(Some(self.next_recheck_at));
        }
    }

    fn model_with_oldest_request(&self, blocked: &[usize]) -> Option<usize> {
        let open = self.models.iter().enumerate().filter(|(model, _)| !blocked.contains(model));
        let heads = open.filter_map(|(model, queue)| Some((*queue.requests.first_key_value()?.0, model)));
        heads.min().map(|(_, model)| model)
    }

    /// Takes one request out of the model's queue, or says why none can leave it.
    fn admit_next(&mut self, model: usize, now: Instant) -> Result<(), Obstacle> {
        if let Some(obstacle) = self.obstacle(model, now) {
            return Err(obstacle);
        }
        let queue = &self.models[model];
        let Some(key) = queue.next_request() else { return Ok(()) };
        let demand = &queue.requests[&key].demand;
        if self.settings.mode == Mode::Job && self.routes[demand.route.route].1.has_sent_enough() {
            return Err(Obstacle::new(Wait::Rejection));
        }
        // An older request for another model waits for the job's money.
        if self.shortage.is_some() {
            return Err(Obstacle::new(Wait::Budget));
        }
        if self.waits_for_older_tasks(key.task, queue) {
            self.holds_back_younger = true;
            return Err(Obstacle::new(Wait::Budget));
        }
        if !self.request_memory.has_room_for(demand.footprint.request) {
            return Err(Obstacle::new(Wait::Memory));
        }

        let quote = demand.quote;
        match self.fund(demand) {
            Funding::JobCannotPay(_) if let Some(hold) = self.hold_if_oversized(key.task, quote) => {
                let request = self.take_request(model, key);
                self.withdraw_request(key);
                let _ = request.answer.send(Err(NotAdmitted::Held(hold, Wait::Budget)));
            }
            Funding::JobIsShort(shortage) | Funding::JobCannotPay(shortage) => {
                self.handle_shortage(shortage);
                return Err(Obstacle::new(Wait::Budget));
            }
            Funding::WaitFor(node) => {
                let request = QueuedRequest { waited_for: Some(Wait::Budget), ..self.take_request(model, key) };
                self.set_aside.entry(node).or_default().push((key, request));
            }
            Funding::TaskFails(message) => {
                let _ = self.take_request(model, key).answer.send(Err(NotAdmitted::OverBudget(message)));
            }
            Funding::Reserved { output_limit, amount } => {
                let request = self.take_request(model, key);
                if request.demand.has_other_models {
                    self.withdraw_request(key);
                }
                self.grant(key.task, request, output_limit, amount, now);
            }
        }
        Ok(())
    }

    /// A probe does not wait for older tasks, since they may be waiting for the outage to end.
    fn waits_for_older_tasks(&self, task: u64, queue: &ModelQueue) -> bool {
        let lets_continue = || self.slots.remaining_costs.lets_continue(task, self.job.balance().within_reach().usd);
        !queue.health.is_down() && !lets_continue()
    }

    fn take_request(&mut self, model: usize, key: QueueKey) -> QueuedRequest {
        self.models[model].requests.remove(&key).expect("the key was just read from this queue")
    }

    fn obstacle(&mut self, model: usize, now: Instant) -> Option<Obstacle> {
        if self.is_paused {
            return Some(Obstacle::new(Wait::Paused));
        }
        if self.rate_share(now) == 0.0 {
            return Some(Obstacle::new(Wait::RequestRate));
        }
        let queue = &mut self.models[model];
        // Extra slots do not raise the number of tasks that may have a request in flight.
        let concurrency = self.settings.concurrency;
        if self.slots.taken > concurrency && queue.lane != Lane::Batch && queue.in_flight >= concurrency {
            return Some(Obstacle::new(Wait::InFlight));
        }
        queue
            .obstacle(now)
            .or_else(|| self.model_limits[queue.declared].1.obstacle(now))
            .or_else(|| self.providers[queue.provider].1.obstacle(now))
    }

    /// Reserves the request's worst case in every budget on its path, or in none.
    fn fund(&self, demand: &Demand) -> Funding {
        let rules = self.limit_rules(demand);
        let path = BudgetNode::path(demand.budget.as_deref(), &self.job);
        let mut path: Vec<_> = path.map(|node| (node.id(), node.balance())).collect();

        let mut output_limit = demand.quote.max_output;
        for (_, balance) in &path {
            let Some(limit) = rules.limit_within(balance) else {
                // On a cluster the cap here is only a lease, so it says nothing about how near the job is to its end.
                return cannot_pay(&rules, balance, self.lease.is_none());
            };
            output_limit = output_limit.min(limit);
        }
        let amount = demand.quote.worst_case(output_limit);
        // The bound on money in flight does not apply to batches, since a kill puts none of theirs in doubt.
        let is_at_stake = self.models[demand.route.model].lane != Lane::Batch;
        for (node, balance) in &path {
            let has_room = balance.covers(amount) && !(is_at_stake && balance.is_too_much_at_stake(amount));
            if *node == self.job.id() && !has_room {
                let needed = balance.reserved.usd + amount.usd;
                return Funding::JobIsShort(Shortage { needed, is_final: balance.in_flight == 0 });
            }
            if !has_room || self.set_aside.contains_key(node) {
                return Funding::WaitFor(*node);
            }
        }
        for (_, balance) in &mut path {
            balance.reserve(amount);
        }
        Funding::Reserved { output_limit, amount }
    }

    fn limit_rules(&self, demand: &Demand) -> LimitRules {
        let queue = &self.models[demand.route.model];
        LimitRules {
            quote: demand.quote,
            longest_reply: queue.longest_reply().max(demand.longest_reply),
            mean_reply: queue.mean_reply.map(|mean| mean as u64),
            too_low: demand.too_low,
            is_likely_to_fail: demand.failures > 0 || queue.health.is_down(),
            // A task that waits for a batch has no slot, but has its reservation.
            live_tasks: (self.slots.taken + if queue.lane == Lane::Batch { queue.in_flight } else { 0 }) as u64,
        }
    }

    fn grant(&mut self, task: u64, request: QueuedRequest, output_limit: u64, reserved: Spend, now: Instant) {
        let QueuedRequest { demand, answer, waited_for } = request;
        let rate_share = self.rate_share(now);
        let queue = &mut self.models[demand.route.model];
        let provider = &mut self.providers[queue.provider].1;
        let load = queue.estimate(&demand, output_limit, &provider.limits);
        provider.take(load, rate_share, now);
        self.model_limits[queue.declared].1.take(load, rate_share, now);
        self.request_memory.take(demand.footprint.request);
        queue.in_flight += 1;
        if queue.lane == Lane::Batch {
            self.slots.set_in_batch(task, true);
        }
        queue.last_reserved = reserved.usd;
        queue.learned.handle_send(now);
        queue.dispatches += 1;
        queue.health.handle_send(queue.dispatches, now);
        let rejections = &mut self.routes[demand.route.route].1;
        let is_control = rejections.handle_send(now);

        let is_probe = queue.health.is_down() || rejections.probe_at().is_some();
        let grant = Grant {
            dispatch: Dispatch { number: queue.dispatches, sent_at: now, task, task_began: demand.task_began },
            demand,
            output_limit,
            reserved,
            waited_for: waited_for.or(queue.blocked_by),
            load,
            rate_share,
            successes_before: queue.successes,
            is_control,
        };
        // A waiter withdraws before it drops its receiver, so the grant always arrives.
        let _ = answer.send(Ok(Box::new(grant)));
        if is_probe {
            self.send_back_to_choose();
        }
    }

    pub(super) fn requeue_set_aside(&mut self, node: NodeId) {
        for (key, request) in self.set_aside.remove(&node).unwrap_or_default() {
            self.models[request.demand.route.model].requests.insert(key, request);
        }
    }

    pub(super) fn requeue_all_set_aside(&mut self) {
        while let Some((&node, _)) = self.set_aside.first_key_value() {
            self.requeue_set_aside(node);
        }
    }
}

/// Handles a request that a budget cannot pay for even at its lowest output limit.
fn cannot_pay(rules: &LimitRules, balance: &Balance, is_whole_cap: bool) -> Funding {
    let needed = rules.quote.worst_case(rules.least(balance));
    let left = balance.left();
    if balance.when_spent == WhenSpent::StopJob {
        // Other rows have been paid for, so this one is at fault, and must not keep the rest from running.
        if is_whole_cap && rules.mean_reply.is_some() && rules.quote.input_usd > balance.cap.usd {
            let (input, cap) = (rules.quote.input_usd, balance.cap.usd);
            return Funding::TaskFails(format!(
                "its input alone may cost {input}, and the job's whole budget is {cap}"
            ));
        }
        // A reply may yet show that a lower limit will do.
        return Funding::JobCannotPay(Shortage { needed: needed.usd, is_final: balance.in_flight == 0 });
    }
    Funding::TaskFails(if needed.usd > left.usd {
        format!(
            "{} is left of the budget that the task spends from, and its next request needs up to {}",
            left.usd, needed.usd
        )
    } else {
        format!("{} of `max_total_tokens` are left, and the next request needs up to {}", left.tokens, needed.tokens)
    })
}
