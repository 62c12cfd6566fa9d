//! What one run adds up to while it goes.

use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use crate::agent::{Event, Observer, Record, Repeats, Scoring, TaskResult};
use crate::report::{ScoreTotals, Totals};

/// It sees the records as an observer. The run adds the results, since observers do not see those of unfinished tasks.
#[derive(Clone)]
pub(super) struct Tally(Arc<Mutex<Sums>>);

pub(super) struct Sums {
    pub(super) totals: Totals,
    pub(super) scores: ScoreTotals,
}

impl Tally {
    pub(super) fn new(repeats: Repeats) -> Self {
        let sums = Sums { totals: Totals::default(), scores: ScoreTotals::new(repeats) };
        Self(Arc::new(Mutex::new(sums)))
    }

    pub(super) fn add_result(&self, result: &TaskResult) {
        let mut sums = self.lock();
        sums.totals.add_result(result);
        sums.scores.add_answer_cost(&result.scores, result.answer_cost_usd);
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
            sums.scores.add(task, Scoring::clone(scoring));
        }
    }
}
