//! The tokens and money of some events.

use super::{Charge, Event, Record};
use crate::usage::{Spend, Usage, Usd};

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Spending {
    pub(crate) usage: Usage,
    /// All that counts against a cap.
    pub(crate) spent: Spend,
    /// The part of it that is reservations: of requests in flight, and of those whose bill is unknown.
    pub(crate) unsettled: Spend,
    /// How many such requests there are.
    pub(crate) unsettled_requests: u32,
    /// Replies whose bill is known.
    pub(crate) replies: u64,
    /// Whether any request went to a model without a price.
    unpriced: bool,
}

impl Spending {
    pub(crate) fn of<'a>(records: impl IntoIterator<Item = &'a Record>) -> Self {
        let mut spending = Self::default();
        for record in records {
            spending.add(&record.event);
        }
        spending
    }

    pub(crate) fn add(&mut self, event: &Event) {
        let Charge { added, mut released } = event.charge();
        if let Event::WrittenOff { .. } = event {
            // A write-off covers every attempt of its task, and the events so far may be those of the last one only.
            released = released.min(self.unsettled);
        }
        self.spent = self.spent + added - released;
        match event {
            Event::Requested { reserved, unpriced, .. } => {
                self.unsettled = self.unsettled + *reserved;
                self.unsettled_requests += 1;
                self.unpriced |= unpriced;
            }
            Event::Replied { reply, .. } => {
                if let Some(usage) = reply.usage {
                    self.usage += usage;
                    self.replies += 1;
                    self.settle(1, released);
                }
            }
            Event::RequestFailed { .. } if released != Spend::default() => self.settle(1, released),
            Event::WrittenOff { requests, .. } => self.settle(*requests, released),
            _ => {}
        }
    }

    fn settle(&mut self, requests: u32, reservations: Spend) {
        self.unsettled = self.unsettled - reservations;
        self.unsettled_requests = self.unsettled_requests.saturating_sub(requests);
    }

    /// What the providers are known to have billed.
    pub(crate) fn billed(&self) -> Spend {
        self.spent - self.unsettled
    }

    pub(crate) fn cost(&self) -> Option<Usd> {
        (!self.unpriced).then_some(self.spent.usd)
    }

    pub(crate) fn is_estimated(&self) -> bool {
        self.unsettled_requests > 0
    }
}
