//! Gathers what a projection needs from the index and the store, once a run is over.

use std::time::Duration;

use super::index::Index;
use crate::agent::{Agent, Event, Record, Role, Spending};
use crate::job::Result;
use crate::job::setup::PreparedJob;
use crate::limit::Wait;
use crate::report::{Projection, RowCost, RowsLeft, Totals};
use crate::store::Archive;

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
    pub(super) fn of(job: &PreparedJob, totals: &Totals, elapsed: Duration) -> Self {
        // A pool has the sum of its members' rates, which only its waits show.
        let model = job.agents.first().filter(|agent| agent.models_as(Role::Member).count() == 1).map(Agent::model);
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
}

impl Work {
    /// Returns the attempt's bill in dollars.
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
        let spending = Spending::of(current.map(|(_, record)| record));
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
        spending.billed.usd.dollars()
    }
}

/// `None` if no row is left, too few have ended, or their bills are not known. It blocks.
pub(super) fn project(index: &Index, archive: &Archive, pace: &Pace) -> Result<Option<Projection>> {
    let repeats = index.planner.rules.repeats;
    let tasks_per_row = u64::from(repeats.count());
    let counts = *index.planner.counts.lock();
    let _snapshot = archive.snapshot()?;
    let stride = (archive.count_ended()? / tasks_per_row).div_ceil(MAX_SAMPLED_ROWS).max(1);
    if counts.total.is_none() {
        return Ok(None);
    }

    let mut left = RowsLeft::default();
    let mut work = Work::default();
    let mut sample = Vec::new();
    let mut row_bills = Vec::new();
    let mut position = 0;
    let mut ended_rows = 0;
    index.rows.for_each_task(|id, size| -> Result<()> {
        let has_ended = archive.has_result(id)?;
        if !has_ended {
            left.count += 1.0 / tasks_per_row as f64;
            left.total_size += size as f64 / tasks_per_row as f64;
        } else if ended_rows % stride == 0 {
            row_bills.push(work.add(archive.state(id)?.up_to_result().attempt()));
        }
        position += 1;
        if position % tasks_per_row == 0 {
            ended_rows += u64::from(has_ended);
            if !row_bills.is_empty() {
                let dollars = row_bills.iter().sum::<f64>() / row_bills.len() as f64 * tasks_per_row as f64;
                sample.push(RowCost { size: size as f64, dollars });
                row_bills.clear();
            }
        }
        Ok(())
    })?;
    if work.has_unknown_bills {
        return Ok(None);
    }
    let projection = Projection::new(index.row_count, archive.billed_for_ended()?, &sample, left);
    let seconds_left = Some(pace.seconds(&work, left.count * tasks_per_row as f64));
    Ok(projection.map(|projection| Projection { seconds_left, ..projection }))
}
