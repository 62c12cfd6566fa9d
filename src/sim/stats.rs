//! The simulated model's own count, against which a client's totals can be checked.

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

/// What a [`Simulator`](super::Simulator) has been asked and what it has billed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Stats {
    /// Requests for a completion: the sum of the next three.
    pub requests: u64,
    /// Requests that were accepted. Like a provider, it bills one even if the client leaves before the reply.
    pub served: u64,
    /// Requests that were answered 429.
    pub rate_limited: u64,
    /// Requests that were answered 500 or 503 by the error rate, or 400 for being malformed.
    pub failed: u64,
    /// Input tokens billed.
    pub input_tokens: u64,
    /// Output tokens billed.
    pub output_tokens: u64,
    /// The most requests that were being served at once.
    pub peak_in_flight: u64,
}

/// One lock over all counts, so that a reading is consistent.
#[derive(Debug, Default)]
pub(super) struct Counters(Mutex<Counts>);

#[derive(Debug, Default)]
struct Counts {
    stats: Stats,
    in_flight: u64,
}

impl Counters {
    pub(super) fn stats(&self) -> Stats {
        let stats = self.0.lock().stats;
        Stats { requests: stats.served + stats.rate_limited + stats.failed, ..stats }
    }

    pub(super) fn count_rate_limited(&self) {
        self.0.lock().stats.rate_limited += 1;
    }

    pub(super) fn count_failed(&self) {
        self.0.lock().stats.failed += 1;
    }

    /// Bills a request, which is in flight until the guard is dropped.
    pub(super) fn serve(&self, input_tokens: u64, output_tokens: u64) -> InFlight<'_> {
        let Counts { stats, in_flight } = &mut *self.0.lock();
        *in_flight += 1;
        stats.served += 1;
        stats.input_tokens += input_tokens;
        stats.output_tokens = stats.output_tokens.saturating_add(output_tokens);
        stats.peak_in_flight = stats.peak_in_flight.max(*in_flight);
        InFlight(self)
    }
}

pub(super) struct InFlight<'a>(&'a Counters);

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.0.0.lock().in_flight -= 1;
    }
}
