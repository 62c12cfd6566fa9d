//! A task's money by what it was for.

use std::collections::BTreeMap;

use super::{Event, Record, Spending, current_attempt};
use crate::usage::Usd;

/// What the last attempt's replies were billed, without those of judges. `None` if that is not known: a model has no
/// price, or the provider reported no usage for a reply that the answer rests on.
pub(crate) fn answer_cost(journal: &[Record]) -> Option<Usd> {
    let mut billed = Usd::ZERO;
    for record in current_attempt(journal).iter().filter(|record| !record.is_of_judge()) {
        match &record.event {
            Event::Requested { unpriced: true, .. } => return None,
            Event::Replied { reply, cost_usd, .. } if reply.usage.is_some() => billed += (*cost_usd)?,
            Event::Replied { cut_off_at: None, .. } => return None,
            _ => {}
        }
    }
    Some(billed)
}

/// What the judges of all attempts have spent, for each of their models.
pub(crate) struct JudgeSpending<'a>(BTreeMap<&'a str, Spending>);

impl<'a> JudgeSpending<'a> {
    pub(crate) fn of(journal: &'a [Record]) -> Self {
        let mut by_model = BTreeMap::<&str, Spending>::new();
        let mut is_judge_in_batch = false;
        for record in journal {
            match &record.event {
                Event::Requested { model, .. } | Event::Replied { model, .. } | Event::RequestFailed { model, .. }
                    if record.is_of_judge() =>
                {
                    by_model.entry(model).or_default().add(&record.event);
                }
                Event::Batched { .. } => is_judge_in_batch = record.is_of_judge(),
                // A write-off names no branch. It covers all of a model's doubt, or else the last batched request.
                Event::WrittenOff { model, requests, .. } if *requests > 0 || is_judge_in_batch => {
                    by_model.entry(model).and_modify(|spending| spending.add(&record.event));
                }
                _ => {}
            }
        }
        Self(by_model)
    }

    /// With money in doubt. `None` if a judge has no price.
    pub(crate) fn cost(&self) -> Option<Usd> {
        self.0.values().map(Spending::cost).sum()
    }

    /// The same without money in doubt.
    pub(crate) fn billed(&self) -> Option<Usd> {
        self.0.values().map(|spending| spending.cost().map(|_| spending.billed().usd)).sum()
    }
}
