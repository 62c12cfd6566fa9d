//! A task's money: billed, in doubt and reserved, by attempt and by purpose.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;

use super::{Liveness, TaskState};
use crate::agent::{Charge, Event, Record};
use crate::limit::Bill;
use crate::usage::{Spend, Usage, Usd};

/// The three kinds of money. All of them count against a cap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub(crate) struct Money {
    pub(crate) billed: Usd,
    pub(crate) in_doubt: Usd,
    pub(crate) reserved: Usd,
}

impl Money {
    /// Of all that is `spent`, a part is `unsettled`. What is not `reserved` of that part will never be settled.
    pub(crate) fn split(spent: Usd, unsettled: Usd, reserved: Usd) -> Self {
        let reserved = reserved.min(unsettled);
        Self { billed: spent - unsettled, in_doubt: unsettled - reserved, reserved }
    }
}

/// The tokens and money of some events, of one task or of many.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Spending {
    pub(crate) usage: Usage,
    /// What the providers are known to have billed.
    pub(crate) billed: Spend,
    /// The reservations of requests under way, and of those whose bill is unknown.
    pub(crate) unsettled: Spend,
    unsettled_requests: u32,
    /// Replies whose bill is known.
    pub(crate) replies: u64,
    /// Whether any request went to a model without a price.
    unpriced: bool,
}

impl Spending {
    /// An unclaimed reply counts only where its request does, and not in the later attempt that has its record.
    pub(crate) fn of<'a>(records: impl IntoIterator<Item = &'a Record>) -> Self {
        let (mut spending, mut members) = (Self::default(), Vec::new());
        for Record { event, .. } in records {
            match event {
                Event::Batched { member, .. } => members.push(member),
                Event::Unclaimed { member, .. } if !members.contains(&member) => {}
                event => spending.add(event),
            }
        }
        spending
    }

    /// The part of what `records` spent that went to judges.
    pub(super) fn of_judges(records: &[Record]) -> Self {
        let mut judges = Self::default();
        let mut is_judge_in_batch = false;
        for record in records {
            match &record.event {
                Event::Batched { .. } => is_judge_in_batch = record.is_of_judge(),
                // A write-off names no branch. It covers all of the task's doubt, or else the last batched request.
                Event::WrittenOff { requests: 0, .. } if is_judge_in_batch => judges.add(&record.event),
                Event::WrittenOff { requests: 1.., .. } => {
                    (judges.unsettled, judges.unsettled_requests) = (Spend::default(), 0)
                }
                event if record.charges_judges() => judges.add(event),
                _ => {}
            }
        }
        judges
    }

    pub(crate) fn add(&mut self, event: &Event) {
        let Charge { added, released } = event.reservations();
        self.unsettled = self.unsettled + added - released;
        let settled_requests = match event {
            Event::Requested { unpriced, .. } => {
                self.unsettled_requests += 1;
                self.unpriced |= unpriced;
                0
            }
            Event::WrittenOff { requests, .. } => *requests,
            _ => (released != Spend::default()).into(),
        };
        self.unsettled_requests = self.unsettled_requests.saturating_sub(settled_requests);
        let Bill::Known(cost) = event.bill() else { return };
        self.billed = self.billed + cost;
        if let Event::Replied { reply, .. } = event {
            self.usage += reply.usage.unwrap_or_default();
            self.replies += 1;
        }
    }

    /// All that counts against a cap.
    pub(crate) fn spent(&self) -> Spend {
        self.billed + self.unsettled
    }

    /// With the money that is not settled. `None` if a model has no price.
    pub(crate) fn cost(&self) -> Option<Usd> {
        (!self.unpriced).then_some(self.spent().usd)
    }

    pub(crate) fn is_estimated(&self) -> bool {
        self.unsettled_requests > 0
    }
}

impl TaskState {
    /// Of all attempts and judges.
    pub(crate) fn spending(&self) -> Spending {
        Spending::of(&self.records)
    }

    /// Of a branch and those beneath it, in the current attempt.
    pub(crate) fn spending_of(&self, path: Option<&str>) -> Spending {
        Spending::of(self.subtree(path))
    }

    /// Of the judges of all attempts.
    pub(crate) fn judge_spending(&self) -> Spending {
        Spending::of_judges(&self.records)
    }

    pub(crate) fn money(&self, liveness: &Liveness) -> Money {
        let spending = self.spending();
        let reserved = self.underway().reserved(liveness.live_from) + liveness.in_batches.values().copied().sum();
        Money::split(spending.spent().usd, spending.unsettled.usd, reserved)
    }

    /// What the current attempt's replies were billed, when they were first given, without those of judges. `None` if
    /// that is not known: a model has no price, or the provider reported no usage for a reply that the answer rests on.
    pub(crate) fn answer_cost(&self) -> Option<Usd> {
        let spending = Spending::of(self.own_work());
        let mut cost = (!spending.unpriced).then_some(spending.billed.usd)?;
        for Record { event, .. } in self.own_work() {
            match event {
                Event::Duplicated(original) => return original.answer_cost_usd,
                Event::Replied { reused: Some(reused), .. } => cost += reused.cost_usd?,
                Event::Replied { reply, cut_off_at: None, .. } if reply.usage.is_none() => return None,
                _ => {}
            }
        }
        Some(cost)
    }

    /// The cost of the reply to this member of a batch, if it has been billed as unclaimed.
    pub(crate) fn unclaimed_cost(&self, id: &str) -> Option<Usd> {
        self.records.iter().find_map(|record| match &record.event {
            Event::Unclaimed { member, cost_usd, .. } if **member == *id => Some(*cost_usd),
            _ => None,
        })
    }

    /// The event that bills the reply to this member of a batch, which still has `reserved`.
    pub(crate) fn bill_unclaimed(&self, id: &str, reserved: Usd, cost_usd: Usd) -> Option<Event> {
        let mut records = self.records.iter();
        let request =
            records.find(|record| matches!(&record.event, Event::Batched { member, .. } if **member == *id))?;
        let Event::Batched { model, member, reserved: worst_case, .. } = &request.event else { return None };
        let is_written_off = records.any(|record| matches!(record.event, Event::WrittenOff { requests: 1.., .. }));
        Some(Event::Unclaimed {
            model: Arc::clone(model),
            member: Arc::clone(member),
            released: if is_written_off { Spend::default() } else { Spend { usd: reserved, ..*worst_case } },
            cost_usd,
            of_judge: request.is_of_judge(),
        })
    }

    /// The events after which the task has nothing in doubt: one for each model.
    pub(crate) fn write_offs(&self) -> Vec<Event> {
        let mut by_model = BTreeMap::<&Arc<str>, Spending>::new();
        for Record { event, .. } in &self.records {
            event.model().into_iter().for_each(|model| by_model.entry(model).or_default().add(event));
        }
        let write_off = |(model, spending): (&Arc<str>, Spending)| Event::WrittenOff {
            model: Arc::clone(model),
            requests: spending.unsettled_requests,
            released: spending.unsettled,
        };
        by_model.into_iter().filter(|(_, spending)| spending.is_estimated()).map(write_off).collect()
    }
}
