//! Gives tasks their slots, of which there are `concurrency`.
//!
//! Tasks that have started go first. A new one also needs room in memory, its tools to be up, and its budgets to
//! cover it beside the started ones. It waits for that without a slot, so it holds nothing that they need.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use foldhash::HashMap;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::admit::RECHECK_INTERVAL;
use super::tools::ToolId;
use super::{NextPoll, Scheduler, Shortage};
use crate::limit::finishing::RemainingCosts;
use crate::limit::forecast::{CostGuess, Forecast};
use crate::limit::memory::MemoryAllowance;
use crate::limit::{BudgetNode, Lane, NodeId, Obstacle, RouteId, StopReason, Wait, WhenSpent};
use crate::usage::Usd;

/// What a new task is likely to use.
#[derive(Clone, Debug, Default)]
pub(crate) struct TaskNeeds {
    pub(crate) cost: CostGuess,
    pub(crate) tools: Arc<[ToolId]>,
    /// The route of its first request.
    pub(crate) route: Option<RouteId>,
    /// In bytes.
    pub(crate) memory: u64,
}

/// How a task asks for its slot.
#[derive(Clone, Debug)]
pub(crate) enum Arrival {
    New(TaskNeeds),
    /// Its journal has not been read yet. It counts as started, and asks again if it turns out to be new.
    Unread(TaskNeeds),
    /// It has started, or will spend nothing.
    Returning,
}

type SlotAnswer = oneshot::Sender<Result<(), StopReason>>;

#[derive(Debug)]
pub(super) struct TaskSlots {
    pub(super) taken: usize,
    /// Slots that tasks have given back for the length of a hold.
    pub(super) given_back: usize,
    /// Slots whose tasks wait for the request of another.
    pub(super) following: usize,
    /// Every open task, parked ones too, by its number.
    tasks: HashMap<u64, ScheduledTask>,
    returning: VecDeque<(u64, SlotAnswer)>,
    /// Tasks with the same tools, budget and model wait in one line, so that they hold up no others.
    lines: BTreeMap<LineKey, Line>,
    /// How many have started, by the position of their first model.
    started_by_model: HashMap<Option<usize>, usize>,
    /// The guessed cost of the newest task, by which a cluster's worker sizes its lease.
    pub(super) last_guess: CostGuess,
    memory: MemoryAllowance,
    /// Kept only under a cap.
    pub(super) remaining_costs: RemainingCosts,
}

type LineKey = (Arc<[ToolId]>, Option<NodeId>, Option<usize>);

#[derive(Debug, Default)]
struct Line {
    tasks: BTreeMap<u64, WaitingTask>,
    blocked_by: Option<Wait>,
}

#[derive(Debug)]
struct WaitingTask {
    /// `None` for a task that is not known to be new.
    cost: Option<CostGuess>,
    answer: SlotAnswer,
}

#[derive(Debug)]
struct ScheduledTask {
    /// The lowest budget that it shares with other tasks, unless that is the job's.
    budget: Option<Arc<BudgetNode>>,
    /// What its replies have cost.
    cost: Usd,
    replies: u64,
    /// In bytes, while it is live.
    memory: u64,
    /// Whether a request of its is in a batch, so that it is under way even without a slot.
    is_in_batch: bool,
    /// How many of its requests wait for an identical one. That may be a younger task's, which must not wait for it.
    following: u32,
    is_started: bool,
    guess: CostGuess,
    first_model: Option<usize>,
    /// Whether it has given back its money with its slot, and needs both again as a new task does.
    is_new_again: bool,
    slot: SlotState,
    /// Set while it is queued to get its slot back. Its other calls and branches that need the slot wait here, since a
    /// second place in the queue would wait for a second slot.
    also_waiting: Option<Vec<SlotAnswer>>,
}

impl ScheduledTask {
    fn follows_in_slot(&self) -> bool {
        self.following > 0 && self.slot == SlotState::Taken
    }

    fn has_spent_nothing(&self) -> bool {
        self.cost == Usd::ZERO && self.guess.request > Usd::ZERO
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum SlotState {
    None,
    Taken,
    GivenBack,
    /// It waits for a batch, and stays in memory meanwhile.
    OnlyMemory,
}

impl TaskSlots {
    pub(super) fn new(memory: u64) -> Self {
        Self {
            taken: 0,
            given_back: 0,
            following: 0,
            tasks: HashMap::default(),
            returning: VecDeque::new(),
            lines: BTreeMap::new(),
            started_by_model: HashMap::default(),
            last_guess: CostGuess::default(),
            memory: MemoryAllowance::new(memory),
            remaining_costs: RemainingCosts::default(),
        }
    }

    fn set_slot(&mut self, number: u64, slot: SlotState) {
        let Some(task) = self.tasks.get_mut(&number) else { return };
        match task.slot {
            SlotState::None => self.memory.take(task.memory),
            SlotState::Taken => self.taken -= 1,
            SlotState::GivenBack => self.given_back -= 1,
            SlotState::OnlyMemory => {}
        }
        match slot {
            SlotState::None => self.memory.release(task.memory),
            SlotState::Taken => self.taken += 1,
            SlotState::GivenBack => self.given_back += 1,
            SlotState::OnlyMemory => {}
        }
        self.following -= usize::from(task.follows_in_slot());
        task.slot = slot;
        self.following += usize::from(task.follows_in_slot());
        if slot != SlotState::Taken && !task.is_in_batch {
            self.remaining_costs.remove(number);
        }
    }

    /// Gives a task its slot, unless nothing of it waits for that any longer.
    fn grant(&mut self, task: u64, answer: SlotAnswer) -> bool {
        let others = self.tasks.get_mut(&task).and_then(|task| task.also_waiting.take()).unwrap_or_default();
        let answered = [answer].into_iter().chain(others).filter_map(|answer| answer.send(Ok(())).ok()).count();
        if answered > 0 {
            self.set_slot(task, SlotState::Taken);
        }
        answered > 0
    }

    pub(super) fn set_in_batch(&mut self, task: u64, is_in_batch: bool) {
        self.tasks.entry(task).and_modify(|task| task.is_in_batch = is_in_batch);
    }

    /// Whether a task has had no reply yet. When it is held, the money that is set aside for it is freed too.
    pub(super) fn has_spent_nothing(&self, task: u64) -> bool {
        self.tasks.get(&task).is_some_and(ScheduledTask::has_spent_nothing)
    }

    pub(super) fn has_started_tasks(&self) -> bool {
        self.started_by_model.values().any(|&tasks| tasks > 0)
    }

    /// Raises a task's estimated memory. That can keep new tasks from starting, but never stops this one.
    pub(super) fn raise_memory(&mut self, task: u64, bytes: u64) {
        let Some(task) = self.tasks.get_mut(&task).filter(|task| task.memory < bytes) else { return };
        if task.slot != SlotState::None {
            self.memory.release(task.memory);
            self.memory.take(bytes);
        }
        task.memory = bytes;
    }

    fn has_memory_for(&self, task: u64) -> bool {
        self.tasks.get(&task).is_none_or(|task| task.slot != SlotState::None || self.memory.has_room_for(task.memory))
    }

    /// The next task to get its slot back, if there is memory for it. With no slot taken, memory is ignored, since the
    /// tasks that hold it may be queued behind this one.
    fn next_returning(&self) -> Option<u64> {
        self.returning.front().map(|&(task, _)| task).filter(|&task| self.taken == 0 || self.has_memory_for(task))
    }

    /// How many new tasks wait in each line, and for what besides a slot.
    pub(super) fn waiting(&self) -> impl Iterator<Item = (Option<Wait>, usize)> {
        self.lines.values().map(|line| (line.blocked_by, line.tasks.len()))
    }

    pub(super) fn send_away(&mut self, reason: &StopReason) {
        let returning = self.returning.drain(..).map(|(_, answer)| answer);
        let new = std::mem::take(&mut self.lines).into_values().flat_map(|line| line.tasks.into_values());
        let others = self.tasks.values_mut().filter_map(|task| task.also_waiting.take()).flatten();
        for answer in returning.chain(new.map(|task| task.answer)).chain(others) {
            let _ = answer.send(Err(reason.clone()));
        }
    }
}

impl Scheduler {
    /// Returns the task's number. Lower numbers go first.
    pub(in crate::limit) fn add_task(&mut self, budget: Option<Arc<BudgetNode>>) -> u64 {
        self.arrivals += 1;
        self.slots.tasks.insert(
            self.arrivals,
            ScheduledTask {
                budget,
                cost: Usd::ZERO,
                replies: 0,
                memory: 0,
                is_in_batch: false,
                following: 0,
                is_started: false,
                guess: CostGuess::default(),
                first_model: None,
                is_new_again: false,
                slot: SlotState::None,
                also_waiting: None,
            },
        );
        self.arrivals
    }

    /// The task needs no more money or slot. If it `has_ended`, its cost is a sample of what a task costs.
    pub(in crate::limit) fn remove_task(&mut self, task: u64, has_ended: bool) {
        self.slots.set_slot(task, SlotState::None);
        self.unstart(task, has_ended);
        self.slots.tasks.remove(&task);
        self.slots.remaining_costs.remove(task);
        for line in self.slots.lines.values_mut() {
            line.tasks.remove(&task);
        }
    }

    /// Queues a task for its slot. A new task gives up any slot and money that it was given while unread.
    pub(in crate::limit) fn request_slot(
        &mut self,
        task: u64,
        arrival: Arrival,
    ) -> oneshot::Receiver<Result<(), StopReason>> {
        let (answer, receiver) = oneshot::channel();
        if let Some(reason) = &self.stopped {
            let _ = answer.send(Err(reason.clone()));
            return receiver;
        }
        if let Arrival::New(needs) | Arrival::Unread(needs) = &arrival {
            self.slots.raise_memory(task, needs.memory);
        }
        let Some(open) = self.slots.tasks.get_mut(&task) else { return receiver };
        let budget = open.budget.as_ref().map(|node| node.id());
        if let Arrival::New(needs) | Arrival::Unread(needs) = &arrival
            && !open.is_started
        {
            open.guess = needs.cost;
            open.first_model = needs.route.map(|route| route.model);
        }
        let model = open.first_model;
        let is_new_again = std::mem::take(&mut open.is_new_again) && !open.is_started;
        let (tools, cost) = match arrival {
            Arrival::Returning if open.slot == SlotState::Taken => {
                let _ = answer.send(Ok(()));
                return receiver;
            }
            Arrival::Returning if let Some(others) = &mut open.also_waiting => {
                others.retain(|other| !other.is_closed());
                others.push(answer);
                return receiver;
            }
            Arrival::Returning => {
                open.also_waiting = Some(Vec::new());
                if !is_new_again {
                    self.slots.returning.push_back((task, answer));
                    return receiver;
                }
                (Arc::default(), Some(open.guess))
            }
            Arrival::Unread(needs) => (needs.tools, None),
            Arrival::New(needs) => {
                self.return_to_unstarted(task);
                self.slots.last_guess = needs.cost;
                (needs.tools, Some(needs.cost))
            }
        };
        self.slots.lines.entry((tools, budget, model)).or_default().tasks.insert(task, WaitingTask { cost, answer });
        receiver
    }

    pub(in crate::limit) fn free_slot(&mut self, task: u64) {
        self.slots.set_slot(task, SlotState::None);
    }

    pub(in crate::limit) fn free_slot_but_not_memory(&mut self, task: u64) {
        self.slots.set_slot(task, SlotState::OnlyMemory);
    }

    pub(in crate::limit) fn memory_of(&self, task: u64) -> u64 {
        self.slots.tasks.get(&task).map_or(0, |task| task.memory)
    }

    pub(in crate::limit) fn return_to_unstarted(&mut self, task: u64) {
        self.slots.set_slot(task, SlotState::None);
        self.unstart(task, false);
    }

    /// Frees the slot of a task that stays live, and will ask for it again. If it has had no reply, its money is
    /// freed too: under a tight cap no other task could otherwise start, and show whose fault its failure is.
    pub(in crate::limit) fn give_back_slot(&mut self, task: u64) {
        self.slots.set_slot(task, SlotState::GivenBack);
        if let Some(open) = self.slots.tasks.get_mut(&task).filter(|open| open.has_spent_nothing()) {
            open.is_new_again = true;
            self.unstart(task, false);
        }
    }

    /// Counts replies of a task, which has thereby started.
    pub(in crate::limit) fn add_replies(&mut self, task: u64, replies: u64, cost: Usd) {
        self.start(task);
        if let Some(open) = self.slots.tasks.get_mut(&task) {
            open.cost += cost;
            open.replies += replies;
            update_forecasts(open, &self.job, |forecast| forecast.add_replies(replies, cost));
        }
        self.update_remaining_cost(task);
    }

    /// One of the task's requests begins or ceases to wait for an identical one.
    pub(in crate::limit) fn set_following(&mut self, task: u64, is_following: bool) {
        let Some(open) = self.slots.tasks.get_mut(&task) else { return };
        self.slots.following -= usize::from(open.follows_in_slot());
        open.following = if is_following { open.following + 1 } else { open.following - 1 };
        self.slots.following += usize::from(open.follows_in_slot());
        self.slots.remaining_costs.remove(task);
        self.update_remaining_cost(task);
    }

    fn update_remaining_cost(&mut self, task: u64) {
        if let Some(open) = self.slots.tasks.get(&task).filter(|open| open.following == 0) {
            let job = self.job.balance();
            // A round of batches takes long, so younger tasks wait only for one that has already cost much more than
            // usual.
            let is_waited_for = match (open.is_in_batch, &job.forecast) {
                (true, Some(forecast)) => forecast.is_outlier(open.cost),
                _ => open.slot == SlotState::Taken && open.cost > Usd::ZERO,
            };
            if is_waited_for && job.is_capped() {
                self.slots.remaining_costs.update(task, open.guess, open.replies, open.cost);
            }
        }
    }

    fn start(&mut self, task: u64) {
        if let Some(open) = self.slots.tasks.get_mut(&task).filter(|open| !open.is_started) {
            open.is_started = true;
            *self.slots.started_by_model.entry(open.first_model).or_default() += 1;
            update_forecasts(open, &self.job, |forecast| forecast.add_task(open.guess));
            // One branch has had a reply while another waited for money as a new task does. That wait would never end.
            if open.also_waiting.is_some() {
                let waiting = self.slots.lines.values_mut().find_map(|line| line.tasks.remove(&task));
                self.slots.returning.extend(waiting.map(|waiting| (task, waiting.answer)));
            }
        }
    }

    fn unstart(&mut self, task: u64, has_ended: bool) {
        if let Some(open) = self.slots.tasks.get_mut(&task).filter(|open| open.is_started) {
            open.is_started = false;
            self.slots.started_by_model.entry(open.first_model).and_modify(|tasks| *tasks -= 1);
            open.replies = 0;
            let cost = std::mem::take(&mut open.cost);
            update_forecasts(open, &self.job, |forecast| forecast.remove_task(open.guess, cost, has_ended));
        }
    }

    pub(super) fn poll_tasks(&mut self, now: Instant, next: &mut NextPoll) {
        while self.has_slot_for_started_task()
            && self.slots.next_returning().is_some()
            && let Some((task, answer)) = self.slots.returning.pop_front()
        {
            self.slots.grant(task, answer);
        }
        self.slots.lines.retain(|_, line| {
            line.blocked_by = None;
            !line.tasks.is_empty()
        });
        while self.slots.returning.is_empty()
            && self.has_slot_for_started_task()
            && let Some((task, key)) = self.oldest_unblocked_task()
        {
            match self.start_obstacle(task, &key, now) {
                None => self.start_from_line(task, &key, now),
                Some(obstacle) => {
                    next.no_later_than(obstacle.until);
                    if let Some(line) = self.slots.lines.get_mut(&key) {
                        line.blocked_by = Some(obstacle.wait);
                    }
                }
            }
        }
        if self.slots.lines.values().all(|line| line.blocked_by != Some(Wait::ToolOutage)) {
            for tool in &mut self.tools {
                tool.keeps_tasks_waiting = false;
            }
        }
    }

    fn has_free_slot(&self) -> bool {
        self.slots.taken < self.settings.concurrency
    }

    fn has_slot_for_started_task(&self) -> bool {
        self.has_free_slot() || self.slots.taken - self.settings.concurrency < self.lent_slots()
    }

    /// Whether a task that has started, or may have, waits for a slot and has the memory for it.
    pub(super) fn has_started_task_to_admit(&self) -> bool {
        let mut heads = self.slots.lines.values().filter_map(|line| line.tasks.first_key_value());
        let is_unread =
            |(&task, waiting): (&u64, &WaitingTask)| waiting.cost.is_none() && self.slots.has_memory_for(task);
        self.slots.next_returning().is_some() || (self.slots.returning.is_empty() && heads.any(is_unread))
    }

    fn oldest_unblocked_task(&self) -> Option<(u64, LineKey)> {
        let open = self.slots.lines.iter().filter(|(_, line)| line.blocked_by.is_none());
        let heads = open.filter_map(|(key, line)| Some((*line.tasks.first_key_value()?.0, key)));
        heads.min_by_key(|&(task, _)| task).map(|(task, key)| (task, key.clone()))
    }

    fn start_obstacle(&mut self, task: u64, key: &LineKey, now: Instant) -> Option<Obstacle> {
        if self.is_paused {
            return Some(Obstacle::new(Wait::Paused));
        }
        if !self.slots.has_memory_for(task) {
            return Some(Obstacle::new(Wait::Memory));
        }
        let cost = self.slots.lines.get(key)?.tasks.get(&task)?.cost?;
        // A slot is lent only to a task that has started.
        if !self.has_free_slot() {
            return Some(Obstacle::new(Wait::Budget));
        }
        self.tool_obstacle(&key.0, now).or_else(|| self.money_obstacle(task, cost, now))
    }

    fn money_obstacle(&mut self, task: u64, cost: CostGuess, now: Instant) -> Option<Obstacle> {
        let open = self.slots.tasks.get(&task)?;
        let budget = open.budget.as_deref();
        let is_first_of_model = self.slots.started_by_model.get(&open.first_model).is_none_or(|&tasks| tasks == 0);
        let batch_queue = open
            .first_model
            .map(|model| &self.models[model])
            .filter(|queue| queue.lane == Lane::Batch && self.deadline.is_none_or(|deadline| deadline > now));
        let mut job_shortage = None;
        for node in BudgetNode::path(budget, &self.job) {
            let balance = node.balance();
            let Some(forecast) = &balance.forecast else { continue };
            let needed = match batch_queue {
                Some(queue) if balance.when_spent == WhenSpent::StopJob => {
                    let needed = forecast.needed_to_start_in_batches(cost, queue.last_reserved);
                    self.batches.needed_for_a_round(needed, balance.left().usd)
                }
                _ => forecast.needed_to_start(cost),
            };
            let is_alone = forecast.started == 0;
            // With nobody to wait for, a task that cannot stop the job starts, and fails if the money runs out.
            let starts_anyway = is_alone && balance.when_spent == WhenSpent::FailTask;
            // Before any reply, each model gets one task, so that guessed costs cannot keep a model from being tried.
            let is_kept_by_guesses = is_first_of_model && !is_alone && forecast.replies == 0;
            if !balance.is_capped() || needed <= balance.left().usd || starts_anyway || is_kept_by_guesses {
                continue;
            }
            if node.id() != self.job.id() {
                return Some(Obstacle { wait: Wait::Budget, until: Some(now + RECHECK_INTERVAL) });
            }
            job_shortage = Some(Shortage { needed, is_final: is_alone });
        }
        self.handle_shortage(job_shortage?);
        Some(Obstacle::new(Wait::Budget))
    }

    fn start_from_line(&mut self, task: u64, key: &LineKey, now: Instant) {
        let Some(waiting) = self.slots.lines.get_mut(key).and_then(|line| line.tasks.remove(&task)) else { return };
        if !self.slots.grant(task, waiting.answer) {
            return;
        }
        self.start(task);
        if waiting.cost.is_some() {
            self.handle_task_start(&key.0, now);
        }
    }
}

fn update_forecasts(task: &ScheduledTask, job: &BudgetNode, update: impl Fn(&mut Forecast)) {
    for node in BudgetNode::path(task.budget.as_deref(), job) {
        if let Some(forecast) = &mut node.balance().forecast {
            update(forecast);
        }
    }
}
