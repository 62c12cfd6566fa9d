//! Gathers what a projection needs from the index and the store, once a run is over.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::index::Index;
use crate::agent::{Agent, Event, Record, Role, Spending};
use crate::job::Result;
use crate::job::setup::PreparedJob;
use crate::limit::Wait;
use crate::report::{LastRun, Projection, RowCost, RowsLeft, Totals};
use crate::store::Archive;
use crate::usage::Usd;

/// The most rows whose journals are read. More would hardly narrow the interval.
const MAX_SAMPLED_ROWS: u64 = 10_000;

/// What bounds the speed of the rows that are left.
pub(super) struct Pace {
    concurrency: usize,
    /// The lowest rates that the job declares for the model of its first agent, per second.
    requests: Option<f64>,
    tokens: Option<f64>,
    /// The seconds that this run took for a task, if a provider's rate held it back.
    limited_task_time: Option<f64>,
}

impl Pace {
    /// One for each of the `chosen` variants, or else one for the job.
    pub(super) fn of_each(job: &PreparedJob, chosen: &[Arc<str>], totals: &Totals, elapsed: Duration) -> Vec<Self> {
        let of_variant = |name: Option<&Arc<str>>| {
            let variant = name.and_then(|name| job.variant(name));
            Self::of(job, variant.map_or(&job.agents, |variant| &variant.agents), totals, elapsed)
        };
        (0..chosen.len().max(1)).map(|position| of_variant(chosen.get(position))).collect()
    }

    fn of(job: &PreparedJob, agents: &[Agent], totals: &Totals, elapsed: Duration) -> Self {
        // A pool has the sum of its members' rates, which only its waits show.
        let model = agents.first().filter(|agent| agent.models_as(Role::Member).count() == 1).map(Agent::model);
        let limits = || model.into_iter().flat_map(|model| [model.limits, model.provider.limits]);
        let per_second = |per_minute: Option<u64>| per_minute.map(|rate| rate as f64 / 60.0);
        let was_limited = [Wait::RequestRate, Wait::TokenRate, Wait::RetryAfter]
            .iter()
            .any(|wait| totals.waited_ms.contains_key(wait));
        let ended = totals.ended.count();
        Self {
            concurrency: limits().filter_map(|limits| limits.max_in_flight).fold(job.concurrency(), usize::min),
            requests: per_second(limits().filter_map(|limits| limits.requests_per_minute).min()),
            tokens: per_second(limits().filter_map(|limits| limits.tokens_per_minute).min()),
            limited_task_time: (was_limited && ended > 0).then(|| elapsed.as_secs_f64() / ended as f64),
        }
    }

    fn seconds(&self, work: &Work, tasks_left: f64) -> f64 {
        let tasks = work.tasks as f64;
        let task_time = work.running.as_secs_f64() / tasks;
        let bounds = [
            Some(task_time / self.concurrency as f64),
            self.requests.map(|rate| work.requests as f64 / tasks / rate),
            self.tokens.map(|rate| work.tokens as f64 / tasks / rate),
            self.limited_task_time,
        ];
        (tasks_left * bounds.into_iter().flatten().fold(0.0, f64::max)).max(task_time)
    }
}

/// What the last attempts of the sampled tasks add up to.
#[derive(Default)]
struct Work {
    tasks: u64,
    requests: u64,
    tokens: u64,
    /// Without waits for limits.
    running: Duration,
    has_unknown_bills: bool,
    /// If so, `running` says too little of the time that a task takes.
    has_reused: bool,
}

impl Work {
    /// Returns the attempt's bill in dollars. A reused reply counts at its price, since the rows that are left may find none.
    fn add(&mut self, attempt: &[Record]) -> f64 {
        // The judges of earlier definitions of the scores will not be asked about the rows that are left.
        let is_scoring = |record: &Record| matches!(record.event, Event::Scored(_));
        let last_reply = attempt.iter().rposition(|record| matches!(record.event, Event::Replied { .. }));
        let scored_before = last_reply.and_then(|reply| attempt[..reply].iter().rposition(is_scoring));
        let superseded = match (attempt.iter().position(Record::ends_task), scored_before) {
            (Some(end), Some(scored)) => end + 1..scored,
            _ => 0..0,
        };
        let current = attempt.iter().enumerate().filter(|(position, _)| !superseded.contains(position));
        let current = current.map(|(_, record)| record);
        let spending = Spending::of(current.clone());
        let mut cost = spending.billed.usd;
        for record in current {
            if let Event::Replied { reply, reused: Some(reused), .. } = &record.event {
                cost += reused.cost_usd.unwrap_or_default();
                self.has_unknown_bills |= reused.cost_usd.is_none();
                self.requests += 1;
                self.tokens += reply.usage.map_or(0, |usage| usage.total());
                self.has_reused = true;
            }
        }
        self.tasks += 1;
        self.requests += spending.replies;
        self.tokens += spending.billed.tokens;
        let mut waited_ms = 0;
        for record in attempt {
            match &record.event {
                Event::Requested { waited_ms: waited, unpriced, .. } => {
                    waited_ms += waited;
                    self.has_unknown_bills |= unpriced;
                }
                Event::Replied { reply, .. } => self.has_unknown_bills |= reply.usage.is_none(),
                _ => {}
            }
        }
        if let Some(end) = attempt.iter().find(|record| record.ends_task()) {
            let span_ms = end.at.saturating_sub(attempt[0].at).saturating_sub(waited_ms);
            // The loop's own figure leaves out pauses and crashes too, but a workflow has none.
            let running_ms = match end.event {
                Event::Ended { running_ms, .. } if running_ms > 0 => running_ms,
                _ => span_ms,
            };
            self.running += Duration::from_millis(running_ms);
        }
        cost.dollars()
    }
}

/// What is gathered of one variant, or of a job without any.
#[derive(Default)]
struct Gathered {
    left: RowsLeft,
    work: Work,
    sample: Vec<RowCost>,
    /// Of the current row's tasks.
    bills: Vec<f64>,
    /// The rows that have run, without duplicates.
    ended_rows: u64,
}

impl Gathered {
    fn end_row(&mut self, size: u64, repeats: f64) {
        if !self.bills.is_empty() {
            let dollars = self.bills.iter().sum::<f64>() / self.bills.len() as f64 * repeats;
            self.sample.push(RowCost { size: size as f64, dollars });
            self.bills.clear();
        }
    }

    /// `None` if no row is left, too few have ended, or their bills are not known.
    fn projection(&self, rows: u64, billed: Usd, repeats: f64, pace: &Pace) -> Option<Projection> {
        let projection =
            Projection::new(rows, billed, &self.sample, self.left).filter(|_| !self.work.has_unknown_bills)?;
        let seconds_left = (!self.work.has_reused).then(|| pace.seconds(&self.work, self.left.count * repeats));
        Some(Projection { seconds_left, ..projection })
    }

    /// What the ended rows would have cost if the variant had run alone.
    fn cost_so_far(&self) -> Usd {
        let sampled: f64 = self.sample.iter().map(|row| row.dollars).sum();
        Usd::new(sampled / self.sample.len().max(1) as f64 * self.ended_rows as f64)
    }
}

/// A status with the projection of the job, or of each variant as if it ran alone. There is one of the
/// `paces` for each. It blocks.
pub(super) fn project(index: &Index, archive: &Archive, paces: &[Pace]) -> Result<LastRun> {
    let (rules, tasks_per_row) = (&index.planner.rules, index.tasks_per_row());
    let repeats = f64::from(rules.naming.repeats.count());
    let _snapshot = archive.snapshot()?;
    if !index.planner.is_finished() {
        return Ok(Default::default());
    }
    let stride = (archive.count_ended()? / u64::from(rules.naming.repeats.count())).div_ceil(MAX_SAMPLED_ROWS).max(1);

    let mut all: Vec<Gathered> = paces.iter().map(|_| Gathered::default()).collect();
    let mut position = 0;
    index.rows.for_each_task(|id, size| -> Result<()> {
        let is_last_repeat = tasks_per_row - position % tasks_per_row <= paces.len() as u64;
        let gathered = &mut all[position as usize % paces.len()];
        position += 1;
        if !archive.has_result(id)? {
            if !(rules.dedupes && index.rows.earlier(id)? > 0) {
                gathered.left.count += 1.0 / repeats;
                gathered.left.total_size += size as f64 / repeats;
            }
        } else if !gathered.ended_rows.is_multiple_of(stride) {
            gathered.ended_rows += u64::from(is_last_repeat);
        } else if let state = archive.state(id)?.up_to_result()
            && state.original().is_none()
        {
            gathered.bills.push(gathered.work.add(state.attempt()));
            gathered.ended_rows += u64::from(is_last_repeat);
        }
        if is_last_repeat {
            gathered.end_row(size, repeats);
        }
        Ok(())
    })?;
    if !rules.naming.has_variants {
        let projection = all[0].projection(index.row_count, archive.billed_for_ended()?, repeats, &paces[0]);
        return Ok(LastRun { projection, ..LastRun::default() });
    }
    let of_variant = |((name, gathered), pace): ((Arc<str>, &Gathered), _)| {
        Some((name, gathered.projection(index.row_count, gathered.cost_so_far(), repeats, pace)?))
    };
    let variants: BTreeMap<_, _> =
        index.chosen_variants().into_iter().zip(&all).zip(paces).filter_map(of_variant).collect();
    let projection = variants.values().next().filter(|_| paces.len() == 1).cloned();
    Ok(LastRun { progress: None, projection, variant_projections: variants })
}
