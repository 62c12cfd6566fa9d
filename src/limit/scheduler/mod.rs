//! Decides which task starts and which request goes next. It has no timer or I/O: the time is passed in.
//!
//! It owns the budgets, the task slots, the rates and what is known of each model's and tool's health. Methods
//! named `handle_` take in what has happened, and [`Scheduler::poll`] answers whoever can now continue.

mod admit;
mod batches;
mod lease;
mod outages;
mod oversized;
mod settle;
mod tasks;
mod tools;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use self::batches::BatchMoney;
pub(crate) use self::lease::{BudgetNeed, LeaseTerms};
use self::oversized::OversizedRows;
use self::tasks::TaskSlots;
pub(crate) use self::tasks::{Arrival, TaskNeeds};
use self::tools::ToolState;
pub(crate) use self::tools::{ToolHealth, ToolId};
use super::declared_limits::{DeclaredLimits, Lane, Limits};
use super::memory::MemoryAllowance;
use super::model_queue::{ModelQueue, QueueKey, QueuedRequest};
use super::rejections::Rejections;
use super::{Balance, BudgetNode, Control, NodeId, NotAdmitted, Release, RouteId, StopReason, Wait, WhenSpent};
use crate::usage::Usd;

/// What follows when the budget is used up, or a model or a tool cannot be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    /// The runtime stops, and a later run continues its tasks.
    Job,
    /// The tasks that need them fail, and the others continue.
    Service,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Settings {
    pub(crate) budget: Option<Usd>,
    pub(crate) concurrency: usize,
    /// In bytes. Half is for the live tasks, and half for the attachments of their requests.
    pub(crate) memory: u64,
    pub(crate) outage_timeout: Duration,
    pub(crate) mode: Mode,
}

#[derive(Debug)]
pub(crate) struct Scheduler {
    settings: Settings,
    job: Arc<BudgetNode>,
    slots: TaskSlots,
    request_memory: MemoryAllowance,
    providers: NamedLimits,
    model_limits: NamedLimits,
    models: Vec<ModelQueue>,
    /// Each route's rejections, and the index of its model.
    routes: Vec<(usize, Rejections)>,
    tools: Vec<ToolState>,
    /// Requests that wait for a budget below the job's. They are out of their model's queue, so that one
    /// task or user holds up no other.
    set_aside: BTreeMap<NodeId, Vec<(QueueKey, QueuedRequest)>>,
    next_recheck_at: Instant,
    lease: Option<LeaseTerms>,
    /// Set while a request or a new task waits for the job's money.
    shortage: Option<Shortage>,
    /// Set while a request waits for older tasks to finish.
    holds_back_younger: bool,
    oversized: OversizedRows,
    batches: BatchMoney,
    /// After the deadline, only the standard tier takes requests.
    deadline: Option<Instant>,
    is_paused: bool,
    stopped: Option<StopReason>,
    arrivals: u64,
}

/// By the name of the provider or model, and whether they are for its batches.
type NamedLimits = Vec<((Arc<str>, bool), DeclaredLimits)>;

/// The index of `name`'s limits, which are added if it has none yet.
fn limits_index(all: &mut NamedLimits, (name, limits): (&Arc<str>, Limits), now: Instant) -> usize {
    let key = (Arc::clone(name), limits.lane == Lane::Batch);
    all.iter().position(|(known, _)| *known == key).unwrap_or_else(|| {
        all.push((key, DeclaredLimits::new(limits, now)));
        all.len() - 1
    })
}

#[derive(Clone, Copy, Debug)]
struct Shortage {
    /// The money that would have to be left for the request or task to start.
    needed: Usd,
    /// Whether nothing is under way that could free it.
    is_final: bool,
}

/// The money and the queues at one moment.
#[derive(Debug)]
pub(crate) struct Snapshot {
    pub(crate) settings: Settings,
    pub(crate) spent: Usd,
    pub(crate) in_doubt: Usd,
    pub(crate) reserved: Usd,
    pub(crate) live: usize,
    pub(crate) held: usize,
    pub(crate) in_flight: usize,
    pub(crate) is_paused: bool,
    pub(crate) waiting: BTreeMap<Wait, usize>,
    pub(crate) unavailable: BTreeMap<String, String>,
}

/// The earliest time at which something that waits can continue by itself.
#[derive(Default)]
struct NextPoll(Option<Instant>);

impl NextPoll {
    fn no_later_than(&mut self, at: Option<Instant>) {
        self.0 = self.0.into_iter().chain(at).min();
    }
}

impl Scheduler {
    pub(crate) fn new(settings: Settings) -> Self {
        let when_spent = if settings.mode == Mode::Service { WhenSpent::FailTask } else { WhenSpent::StopJob };
        Self {
            settings,
            job: BudgetNode::new(None, Balance::shared(settings.budget, when_spent)),
            slots: TaskSlots::new(settings.memory / 2),
            request_memory: MemoryAllowance::new(settings.memory / 2),
            providers: Vec::new(),
            model_limits: Vec::new(),
            models: Vec::new(),
            routes: Vec::new(),
            tools: Vec::new(),
            set_aside: BTreeMap::new(),
            next_recheck_at: Instant::now(),
            lease: None,
            shortage: None,
            batches: BatchMoney::new(settings.budget.unwrap_or(Usd::MAX)),
            holds_back_younger: false,
            oversized: OversizedRows::new(),
            deadline: None,
            is_paused: false,
            stopped: None,
            arrivals: 0,
        }
    }

    /// Counts what earlier runs have spent, of which a part is `in_doubt`.
    pub(crate) fn set_spent(&mut self, spent: Usd, in_doubt: Usd) {
        let mut job = self.job.balance();
        job.in_doubt.usd = in_doubt.min(spent);
        job.billed.usd = spent - in_doubt;
        self.batches.handle_new_money(job.left().usd);
    }

    pub(crate) fn add_earlier_reply(&mut self, model: &str, output_tokens: u64) {
        for queue in self.models.iter_mut().filter(|queue| *queue.model == *model) {
            queue.add_earlier_reply(output_tokens);
        }
    }

    pub(crate) fn set_deadline(&mut self, deadline: Option<Instant>) {
        self.deadline = deadline;
    }

    /// Adds a route to `model`. Models of one name and lane share their queue, and providers of one name their limits.
    pub(crate) fn add_route(&mut self, provider: (&Arc<str>, Limits), model: (&Arc<str>, Limits)) -> RouteId {
        let model = match self.models.iter().position(|queue| queue.model == *model.0 && queue.lane == model.1.lane) {
            Some(position) => position,
            None => self.add_model(provider, model),
        };
        self.routes.push((model, Rejections::new()));
        RouteId { model, route: self.routes.len() - 1 }
    }

    /// Gives a variant the routes that have none yet.
    pub(crate) fn assign_routes(&mut self, variant: &Arc<str>) {
        self.routes.iter_mut().for_each(|(_, route)| _ = route.variant.get_or_insert_with(|| Arc::clone(variant)));
    }

    fn add_model(&mut self, provider: (&Arc<str>, Limits), model: (&Arc<str>, Limits)) -> usize {
        let now = Instant::now();
        let declared = limits_index(&mut self.model_limits, model, now);
        let provider = (limits_index(&mut self.providers, provider, now), provider.1);
        let lane = model.1.lane;
        self.models.push(ModelQueue::new((model.0, lane), declared, provider, self.settings.outage_timeout, now));
        self.models.len() - 1
    }

    /// Admits every task, request and call that can continue. Returns when it has to be polled again, if nothing
    /// happens before.
    pub(super) fn poll(&mut self, now: Instant) -> Option<Instant> {
        let mut next = NextPoll::default();
        self.shortage = None;
        self.holds_back_younger = false;
        if self.stopped.is_some() {
            return None;
        }
        self.poll_deadline(now, &mut next);
        self.poll_requests(now, &mut next);
        self.poll_tasks(now, &mut next);
        // Last, since what it decides depends on whether anything else could start.
        if !self.is_paused {
            self.poll_outages(now, &mut next);
            self.poll_oversized(now, &mut next);
        }
        next.0
    }

    pub(super) fn handle_control(&mut self, control: Control, now: Instant) {
        match control {
            Control::Budget(cap) => {
                self.settings.budget = Some(cap);
                let mut job = self.job.balance();
                job.cap.usd = cap;
                self.oversized.handle_new_money();
                self.batches.handle_new_money(job.left().usd);
            }
            Control::Concurrency(tasks) => self.settings.concurrency = tasks.get(),
            Control::Pause => self.is_paused = true,
            Control::Resume if self.is_paused => {
                self.is_paused = false;
                let models = self.models.iter_mut().map(|queue| &mut queue.health);
                for health in models.chain(self.tools.iter_mut().map(|tool| &mut tool.health)) {
                    health.handle_resume(now);
                }
            }
            Control::Resume => {}
        }
    }

    pub(super) fn is_paused(&self) -> bool {
        self.is_paused
    }

    pub(super) fn stop_reason(&self) -> Option<&StopReason> {
        self.stopped.as_ref()
    }

    /// Fails every waiting task and request with the stop's reason. Returns the first reason that was given.
    pub(super) fn stop(&mut self, reason: StopReason) -> StopReason {
        let reason = self.stopped.get_or_insert(reason).clone();
        let release = Release::Stopped(reason.clone());
        self.requeue_all_set_aside();
        for queue in &mut self.models {
            for request in std::mem::take(&mut queue.requests).into_values() {
                let _ = request.answer.send(Err(NotAdmitted::Stopped(reason.clone())));
            }
            queue.held.release_all(|_| release.clone());
        }
        for (_, rejections) in &mut self.routes {
            rejections.release_all(&release);
        }
        for tool in &mut self.tools {
            tool.held.release_all(|_| release.clone());
        }
        self.oversized.held.release_all(|()| release.clone());
        self.slots.send_away(&reason);
        reason
    }

    /// The job is short of money. It stops if nothing under way, and no lease, can change that.
    fn handle_shortage(&mut self, shortage: Shortage) {
        self.shortage.get_or_insert(shortage);
        if shortage.is_final && self.lease.is_none() && !self.has_outcomes_to_claim() {
            let spent = self.job.balance().spent().usd;
            let cap = self.settings.budget.unwrap_or_default();
            self.stop(StopReason::Budget { cap, spent, needed: shortage.needed });
        }
    }

    pub(super) fn snapshot(&self) -> Snapshot {
        let mut waiting = BTreeMap::new();
        let mut count = |wait: Option<Wait>, waiters: usize| {
            if let (Some(wait), 1..) = (wait, waiters) {
                *waiting.entry(wait).or_default() += waiters;
            }
        };
        for queue in &self.models {
            count(queue.blocked_by, queue.requests.keys().filter(|key| key.preference == 0).count());
            count(Some(Wait::Outage), queue.held.notes().count());
        }
        for (_, rejections) in &self.routes {
            count(Some(Wait::Rejection), rejections.held_count());
        }
        for tool in &self.tools {
            count(Some(Wait::ToolOutage), tool.held.notes().count());
            count(Some(Wait::ToolLimit), tool.throttled_calls());
        }
        for (wait, tasks) in self.slots.waiting() {
            count(wait, tasks);
        }
        count(Some(Wait::Budget), self.oversized.held.notes().count());
        count(Some(Wait::Budget), self.set_aside.values().map(Vec::len).sum());

        let job = self.job.balance();
        let awaited = self.awaited().min(job.in_doubt.usd);
        Snapshot {
            settings: self.settings,
            spent: job.spent().usd - awaited,
            in_doubt: job.in_doubt.usd - awaited,
            reserved: job.reserved.usd + awaited,
            live: self.slots.taken,
            held: self.slots.given_back,
            in_flight: job.in_flight,
            is_paused: self.is_paused,
            waiting,
            unavailable: self.unavailable(),
        }
    }
}
