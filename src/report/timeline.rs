//! Tasks ended and dollars billed, over time. Money in doubt is left out, since it may be written off.

use std::collections::{BTreeMap, HashMap};

use serde::Serialize;

use crate::agent::Record;
use crate::store::sqlite::TaskNumber;
use crate::usage::Usd;

const MAX_POINTS: usize = 240;
const SHORTEST_STEP_MS: u64 = 1000;

#[derive(Clone, Debug, Default, Serialize)]
pub(super) struct Timeline {
    /// Tasks ended and dollars billed in each step, by its start in milliseconds since the Unix epoch.
    #[serde(rename = "timeline")]
    points: BTreeMap<u64, (u64, Usd)>,
    /// Zero until there is a point. It doubles whenever there are too many.
    #[serde(rename = "timeline_step_ms")]
    step_ms: u64,
    /// So that a task which is run again counts once.
    #[serde(skip)]
    ended_at: HashMap<TaskNumber, u64>,
}

impl Timeline {
    pub(super) fn add_record(&mut self, task: TaskNumber, record: &Record) {
        if record.task_start().is_some()
            && let Some(at) = self.ended_at.remove(&task)
            && let Some((ended, _)) = self.points.get_mut(&(at - at % self.step_ms))
        {
            *ended = ended.saturating_sub(1);
        }
        if record.ends_task() {
            self.ended_at.insert(task, record.at);
            self.add(record.at, 1, Usd::ZERO);
        } else if record.event.billed() > Usd::ZERO {
            self.add(record.at, 0, record.event.billed());
        }
    }

    fn add(&mut self, at: u64, tasks: u64, usd: Usd) {
        self.step_ms = self.step_ms.max(SHORTEST_STEP_MS);
        self.add_to_point(at, tasks, usd);
        while self.points.len() > MAX_POINTS {
            self.step_ms *= 2;
            for (at, (tasks, usd)) in std::mem::take(&mut self.points) {
                self.add_to_point(at, tasks, usd);
            }
        }
    }

    fn add_to_point(&mut self, at: u64, tasks: u64, usd: Usd) {
        let (ended, spent) = self.points.entry(at - at % self.step_ms).or_default();
        *ended += tasks;
        *spent += usd;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_run_gets_longer_steps_and_keeps_its_sums() {
        let mut timeline = Timeline::default();
        for minute in 0..1000 {
            timeline.add(minute * 60_000, 1, Usd::from_picos(3));
        }
        assert_eq!(timeline.step_ms, 256_000);
        assert_eq!(timeline.points.values().map(|point| point.0).sum::<u64>(), 1000);
        assert_eq!(timeline.points.values().map(|point| point.1).sum::<Usd>(), Usd::from_picos(3000));
    }
}
