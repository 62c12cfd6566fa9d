//! What one run adds up to while it goes.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use crate::agent::{Event, Naming, Observer, Record, Scoring, TaskResult};
use crate::report::{Scoreboard, Totals, VariantProgress};

/// It sees the records as an observer. The run adds the results, since observers do not see those of unfinished tasks.
#[derive(Clone)]
pub(super) struct Tally(Arc<Mutex<Sums>>);

pub(super) struct Sums {
    pub(super) totals: Totals,
    pub(super) scores: Scoreboard,
    /// Only the tasks that have ended.
    pub(super) variants: BTreeMap<String, VariantProgress>,
}

impl Tally {
    pub(super) fn new(naming: Naming) -> Self {
        let sums = Sums { totals: Totals::default(), scores: Scoreboard::new(naming), variants: BTreeMap::new() };
        Self(Arc::new(Mutex::new(sums)))
    }

    pub(super) fn add_result(&self, result: &TaskResult) {
        let mut sums = self.lock();
        sums.totals.add_result(result);
        sums.scores.of_task(&result.id).add_answer_cost(&result.scores, result.answer_cost_usd);
        if let Some(variant) = &result.variant {
            sums.variants.entry(variant.clone()).or_default().add(result.error.is_none());
        }
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, Sums> {
        self.0.lock()
    }
}

impl Observer for Tally {
    fn on_record(&self, task: &str, _: usize, record: &Record) {
        let mut sums = self.lock();
        sums.totals.add_record(task, record);
        if let Event::Scored(scoring) = &record.event {
            sums.scores.of_task(task).add(task, Scoring::clone(scoring));
        }
    }
}
