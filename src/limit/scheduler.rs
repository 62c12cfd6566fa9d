//! Decides which waiting request goes next. It has no lock, timer or I/O: the time is passed in.
//!
//! Each model is a *lane* with a queue, ordered by the age of the task, with tasks that have not
//! started last. A request takes its money, its rates and its slot together or not at all. The
//! head of a queue keeps those behind it waiting, so a large request cannot be starved.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::Instant;

use super::gate::{Gate, HeaderLimits, Load};
use super::health::{Failure, FailureClass, Health, Sender, Verdict, Witness};
use super::ledger::{Ledger, Shortage};
use super::throttle::Throttle;
use super::{Limits, StopReason, Wait};
use crate::usage::{Usage, Usd};

/// A model's place in the scheduler.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct LaneId(usize);

/// What one request needs.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Demand {
    pub(crate) lane: LaneId,
    pub(crate) worst_case: Usd,
    /// For the first request of a task, the most that the whole task could plausibly cost.
    pub(crate) new_task: Option<Usd>,
    pub(crate) likely_input: u64,
    pub(crate) max_output: u64,
    /// Whether it would rather choose a model again than wait for one that is down.
    pub(crate) has_fallback: bool,
    /// Its failed attempts so far. The request with the fewest probes a model that is down.
    pub(crate) failures: u32,
}

/// Why a request was sent away.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Refusal {
    Stopped(StopReason),
    /// The health of a model has changed.
    ChooseAgain,
}

/// An admitted request, until it is released.
#[derive(Clone, Copy, Debug)]
pub(super) struct Grant {
    pub(super) demand: Demand,
    pub(super) place: Place,
    /// The order in which requests were let go.
    pub(super) ticket: u64,
    pub(super) at: Instant,
    pub(super) waited_for: Option<Wait>,
    load: Load,
    share: f64,
}

/// A request's place in its queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place {
    is_new: bool,
    pub(super) task: u64,
    arrival: u64,
}

pub(super) type Answer = Result<Grant, Refusal>;

#[derive(Debug)]
struct Lane {
    model: Arc<str>,
    provider: usize,
    gate: Gate,
    throttle: Throttle,
    health: Health,
    queue: BTreeMap<Place, (Demand, oneshot::Sender<Answer>)>,
    blocked_by: Option<Wait>,
    /// Running means, from which the next request's tokens are estimated.
    input_per_estimate: f64,
    mean_output: Option<f64>,
}

#[derive(Debug)]
pub(crate) struct Scheduler {
    pub(super) ledger: Ledger,
    pub(super) stopped: Option<StopReason>,
    /// The part of every rate that this process may use, and until when.
    pub(super) share: (f64, Option<Instant>),
    /// Whether a shortage of money may be mended from outside, by a higher cap.
    pub(super) cap_may_rise: bool,
    /// Why the first request that waits for money does.
    pub(super) shortage: Option<Shortage>,
    providers: Vec<(Arc<str>, Gate)>,
    lanes: Vec<Lane>,
    outage_timeout: Duration,
    arrivals: u64,
    tickets: u64,
}

impl Scheduler {
    pub(crate) fn new(cap: Option<Usd>, spent: Usd, outage_timeout: Duration) -> Self {
        Self {
            ledger: Ledger::new(cap, spent),
            stopped: None,
            share: (1.0, None),
            cap_may_rise: false,
            shortage: None,
            providers: Vec::new(),
            lanes: Vec::new(),
            outage_timeout,
            arrivals: 0,
            tickets: 0,
        }
    }

    /// The lane of `model`, added if it is new. Models of one name share a lane, and providers a gate.
    pub(crate) fn lane(&mut self, provider: (&Arc<str>, Limits), model: (&Arc<str>, Limits)) -> LaneId {
        if let Some(index) = self.lanes.iter().position(|lane| lane.model == *model.0) {
            return LaneId(index);
        }
        let now = Instant::now();
        let known = self.providers.iter().position(|(name, _)| name == provider.0);
        let index = known.unwrap_or_else(|| {
            self.providers.push((Arc::clone(provider.0), Gate::new(provider.1, now)));
            self.providers.len() - 1
        });
        self.lanes.push(Lane {
            model: Arc::clone(model.0),
            provider: index,
            gate: Gate::new(model.1, now),
            throttle: Throttle::new(provider.1.slow_start),
            health: Health::new(self.outage_timeout),
            queue: BTreeMap::new(),
            blocked_by: None,
            input_per_estimate: 1.0,
            mean_output: None,
        });
        LaneId(self.lanes.len() - 1)
    }

    /// The position of the model to try among `choices`, starting at `from` and wrapping round:
    /// the first that is up or due for a probe, else the last that may come back.
    pub(super) fn choose(&mut self, choices: &[LaneId], from: usize, now: Instant) -> Result<usize, StopReason> {
        let health = |&position: &usize| &self.lanes[choices[position].0].health;
        let mut order = (from..choices.len()).chain(0..from);
        if order.clone().all(|position| health(&position).is_dead()) {
            let lane = &self.lanes[choices[0].0];
            let reason = StopReason::Provider { model: lane.model.to_string(), message: lane.health.last_failure() };
            return Err(self.stop(reason));
        }
        let up = order.clone().find(|position| health(position).probe_at().is_none_or(|at| at <= now));
        Ok(up.or_else(|| order.rfind(|position| !health(position).is_dead())).unwrap_or(from))
    }

    /// Answers at once if nobody waits and nothing is in the way.
    pub(super) fn try_admit(&mut self, task: u64, mut demand: Demand, now: Instant) -> Result<Answer, (Place, Demand)> {
        if let Some(reason) = &self.stopped {
            return Ok(Err(Refusal::Stopped(reason.clone())));
        }
        demand.new_task.take_if(|_| self.ledger.has_started(task));
        self.arrivals += 1;
        let place = Place { is_new: demand.new_task.is_some(), task, arrival: self.arrivals };
        let lane = &mut self.lanes[demand.lane.0];
        if lane.queue.is_empty() && lane.gate.in_flight == 0 {
            lane.health.forget_stale_trouble(now);
        }
        if lane.health.is_dead() && lane.health.probe_at().is_some_and(|at| at > now) {
            return Ok(Err(Refusal::ChooseAgain));
        }
        let is_clear = self.lanes.iter().all(|lane| lane.queue.is_empty())
            && self.obstacle(demand.lane, now).is_none()
            && self.ledger.shortage(demand.worst_case, demand.new_task).is_none();
        if is_clear { Ok(Ok(self.grant(place, demand, None, now))) } else { Err((place, demand)) }
    }

    pub(super) fn enqueue(&mut self, place: Place, demand: Demand) -> oneshot::Receiver<Answer> {
        let (sender, receiver) = oneshot::channel();
        self.lanes[demand.lane.0].queue.insert(place, (demand, sender));
        receiver
    }

    pub(super) fn withdraw(&mut self, place: Place, lane: LaneId) {
        let queue = &mut self.lanes[lane.0].queue;
        queue.remove(&place).or_else(|| queue.remove(&Place { is_new: false, ..place }));
    }

    /// Admits whatever can go, and says when time alone will next allow more.
    pub(super) fn poll_queues(&mut self, now: Instant) -> Option<Instant> {
        self.shortage = None;
        let mut wake_at = None;
        let mut blocked = Vec::new();
        while let Some((place, demand)) = self.first_in_line(&blocked) {
            let obstacle = self.obstacle(demand.lane, now);
            let (place, demand) =
                obstacle.is_none().then(|| self.probe(demand.lane)).flatten().unwrap_or((place, demand));
            let (wait, until) = match obstacle {
                Some(obstacle) => obstacle,
                None if self.shortage.is_none() && self.has_money(&demand) => {
                    self.admit_head(place, demand, now);
                    continue;
                }
                None => (Wait::Budget, None),
            };
            let gives_up_at = self.check_outage(demand.lane, now);
            wake_at = [wake_at, until, gives_up_at].into_iter().flatten().min();
            self.lanes[demand.lane.0].blocked_by = Some(wait);
            blocked.push(demand.lane);
        }
        wake_at
    }

    fn first_in_line(&self, blocked: &[LaneId]) -> Option<(Place, Demand)> {
        let heads = self.lanes.iter().filter_map(|lane| lane.queue.first_key_value());
        let heads = heads.map(|(&place, &(demand, _))| (place, demand));
        heads.filter(|(_, demand)| !blocked.contains(&demand.lane)).min_by_key(|&(place, _)| place)
    }

    /// The oldest request may be a bad one, which would fail every probe of a model that is well again.
    fn probe(&self, lane: LaneId) -> Option<(Place, Demand)> {
        let lane = &self.lanes[lane.0];
        lane.health.probe_at()?;
        let waiting = lane.queue.iter().map(|(&place, &(demand, _))| (place, demand));
        let affordable =
            waiting.filter(|(_, demand)| self.ledger.shortage(demand.worst_case, demand.new_task).is_none());
        affordable.min_by_key(|(_, demand)| demand.failures)
    }

    fn obstacle(&mut self, lane: LaneId, now: Instant) -> Option<(Wait, Option<Instant>)> {
        if self.share.0 == 0.0 || self.share.1.is_some_and(|until| until <= now) {
            return Some((Wait::RequestRate, None));
        }
        let lane = &mut self.lanes[lane.0];
        let outage = lane.health.probe_at().filter(|&at| at > now).map(|at| (Wait::Outage, Some(at)));
        outage
            .or_else(|| lane.throttle.obstacle(lane.gate.in_flight, now))
            .or_else(|| lane.gate.obstacle(now))
            .or_else(|| self.providers[lane.provider].1.obstacle(now))
    }

    /// Stops the job if the money is short and nothing under way can change that.
    fn has_money(&mut self, demand: &Demand) -> bool {
        let Some(shortage) = self.ledger.shortage(demand.worst_case, demand.new_task) else { return true };
        self.shortage = Some(shortage);
        if !shortage.may_pass && !self.cap_may_rise {
            let (cap, spent) = (self.ledger.cap.unwrap_or_default(), self.ledger.spent);
            self.stop(StopReason::Budget { cap, spent, needed: shortage.needed });
        }
        false
    }

    /// Stops the job if requests have waited on a model that is down for too long, else says when it would.
    fn check_outage(&mut self, lane: LaneId, now: Instant) -> Option<Instant> {
        let lane = &self.lanes[lane.0];
        let since = lane.health.down_since(lane.throttle.is_held(now))?;
        let deadline = since.checked_add(self.outage_timeout)?;
        if deadline > now {
            return Some(deadline);
        }
        let (model, message) = (lane.model.to_string(), lane.health.last_failure());
        self.stop(StopReason::Outage { model, after: self.outage_timeout, message });
        None
    }

    fn admit_head(&mut self, place: Place, demand: Demand, now: Instant) {
        let lane = &mut self.lanes[demand.lane.0];
        let Some((_, sender)) = lane.queue.remove(&place) else { return };
        let waited_for = lane.blocked_by;
        // A waiter withdraws before it drops its receiver, so the grant always arrives.
        let _ = sender.send(Ok(self.grant(place, demand, waited_for, now)));
        if place.is_new {
            self.promote(place.task);
        }
        if self.lanes[demand.lane.0].health.probe_at().is_some() {
            // That was the probe. The others need not wait for its outcome.
            self.send_back_to_choose();
        }
    }

    /// Moves a task's other first requests, as of parallel steps, up among the started ones.
    fn promote(&mut self, task: u64) {
        let of_task = Place { is_new: true, task, arrival: 0 }..=Place { is_new: true, task, arrival: u64::MAX };
        for lane in &mut self.lanes {
            let waiting: Vec<_> = lane.queue.extract_if(of_task.clone(), |_, _| true).collect();
            for (place, (demand, sender)) in waiting {
                lane.queue.insert(Place { is_new: false, ..place }, (Demand { new_task: None, ..demand }, sender));
            }
        }
    }

    fn grant(&mut self, place: Place, demand: Demand, waited_for: Option<Wait>, now: Instant) -> Grant {
        let lane = &mut self.lanes[demand.lane.0];
        let provider = &mut self.providers[lane.provider].1;
        let input = demand.likely_input as f64 * lane.input_per_estimate;
        let output = lane.mean_output.unwrap_or(1024.0).min(demand.max_output as f64);
        let load = load_of(&provider.declared, &demand, input, input, output);
        let share = self.share.0;
        provider.take(load, share, now);
        lane.gate.take(load, share, now);
        lane.throttle.take(now);
        lane.health.take(now);
        self.ledger.reserve(place.task, demand.worst_case);
        self.tickets += 1;
        Grant { demand, place, ticket: self.tickets, at: now, waited_for, load, share }
    }

    /// Gives back the slot and settles the money. Without a count, the estimate of tokens stands.
    pub(super) fn release(&mut self, grant: &Grant, cost: Usd, counted: Option<Usage>) {
        let lane = &mut self.lanes[grant.demand.lane.0];
        let provider = &mut self.providers[lane.provider].1;
        let load = counted.map_or(grant.load, |usage| {
            let (input, output) = (usage.input_tokens as f64, usage.output_tokens as f64);
            load_of(&provider.declared, &grant.demand, input, input - usage.cache_read_tokens as f64, output)
        });
        provider.release(grant.load, load, grant.share);
        lane.gate.release(grant.load, load, grant.share);
        self.ledger.settle(grant.place.task, grant.demand.worst_case, cost);
    }

    pub(super) fn handle_success(&mut self, grant: &Grant, usage: Option<Usage>, now: Instant) {
        let lane = &mut self.lanes[grant.demand.lane.0];
        if let Some(usage) = usage {
            let blend = |mean: f64, sample: f64| mean + (sample - mean) * 0.2;
            let ratio = usage.input_tokens as f64 / grant.demand.likely_input.max(1) as f64;
            lane.input_per_estimate = blend(lane.input_per_estimate, ratio.min(8.0));
            let output = usage.output_tokens as f64;
            lane.mean_output = Some(lane.mean_output.map_or(output, |mean| blend(mean, output)));
        }
        let was_down = lane.health.probe_at().is_some();
        lane.throttle.handle_success();
        lane.health.handle_success(grant.place.task, grant.ticket, now);
        if was_down {
            self.send_back_to_choose();
        }
    }

    pub(super) fn handle_failure(
        &mut self,
        grant: &Grant,
        failure: Failure<'_>,
        task_began: Instant,
        witness: &mut Witness,
        now: Instant,
    ) -> Verdict {
        let lane = &mut self.lanes[grant.demand.lane.0];
        let Failure { class, retry_after, .. } = failure;
        match (class, retry_after) {
            (FailureClass::RateLimited, _) => lane.throttle.handle_rate_limit(grant.at, retry_after, now),
            (FailureClass::Overloaded | FailureClass::Failed, Some(wait)) => lane.throttle.hold(wait, now),
            _ => {}
        }
        // In an outage every request fails, however few there are.
        if class == FailureClass::Overloaded && lane.health.down_since(false).is_none() {
            lane.throttle.handle_overload(grant.at, lane.gate.in_flight, now);
        }
        witness.first_ticket.get_or_insert(grant.ticket);
        let before = (lane.health.probe_at().is_some(), lane.health.is_dead());
        let sender = Sender { task: grant.place.task, task_began, is_alone: lane.gate.in_flight == 1 };
        let verdict = lane.health.handle_failure(failure, sender, witness, now);
        if before != (lane.health.probe_at().is_some(), lane.health.is_dead()) {
            self.send_back_to_choose();
        }
        verdict
    }

    pub(super) fn learn(&mut self, lane: LaneId, header_limits: HeaderLimits, now: Instant) {
        let lane = &mut self.lanes[lane.0];
        lane.gate.learn(header_limits, &self.providers[lane.provider].1.declared, now);
    }

    /// Has the requests that wait for a model that is down look for another.
    fn send_back_to_choose(&mut self) {
        for lane in self.lanes.iter_mut().filter(|lane| lane.health.probe_at().is_some()) {
            let is_dead = lane.health.is_dead();
            for (_, (_, sender)) in lane.queue.extract_if(.., |_, (demand, _)| is_dead || demand.has_fallback) {
                let _ = sender.send(Err(Refusal::ChooseAgain));
            }
        }
    }

    /// Sends every waiter away. Returns the first reason given, which is the one that stands.
    pub(super) fn stop(&mut self, reason: StopReason) -> StopReason {
        let reason = self.stopped.get_or_insert(reason).clone();
        for (_, sender) in self.lanes.iter_mut().flat_map(|lane| std::mem::take(&mut lane.queue).into_values()) {
            let _ = sender.send(Err(Refusal::Stopped(reason.clone())));
        }
        reason
    }

    pub(super) fn in_flight(&self) -> usize {
        self.lanes.iter().map(|lane| lane.gate.in_flight).sum()
    }

    /// How many requests wait, and for what.
    pub(super) fn waiting(&self) -> impl Iterator<Item = (Wait, usize)> {
        self.lanes
            .iter()
            .filter(|lane| !lane.queue.is_empty())
            .filter_map(|lane| Some((lane.blocked_by?, lane.queue.len())))
    }
}

fn load_of(provider: &Limits, demand: &Demand, input: f64, fresh_input: f64, output: f64) -> Load {
    let tokens = if provider.counts_output_limit { input.max(demand.max_output as f64) } else { input + output };
    Load { tokens, fresh_input, output }
}
