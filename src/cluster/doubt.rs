//! Tells a cluster's money in doubt from the money that is reserved.
//!
//! The coordinator's store knows only their sum, and the workers say what they have reserved. Both arrive a
//! little late, so their difference jumps about. Its recent minimum is steady, and is soon exact at rest.

use std::collections::VecDeque;

use crate::usage::Usd;

/// Two seconds of the coordinator's ticks.
const SAMPLES: usize = 20;

#[derive(Default)]
pub(super) struct DoubtEstimate {
    recent: VecDeque<Usd>,
}

impl DoubtEstimate {
    /// The part of the store's `unsettled` money that is in doubt, given what the workers have `reserved`.
    pub(super) fn update(&mut self, unsettled: Usd, reserved: Usd) -> Usd {
        if self.recent.len() == SAMPLES {
            self.recent.pop_front();
        }
        self.recent.push_back(unsettled - reserved);
        self.recent.iter().copied().min().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_late_report_is_no_doubt_but_a_lost_request_is() {
        let mut estimate = DoubtEstimate::default();
        let mut update = |unsettled, reserved| estimate.update(Usd::new(unsettled), Usd::new(reserved));
        for (unsettled, reserved) in [(0.0, 0.0), (4.0, 0.0), (3.0, 4.0), (5.0, 3.0), (5.0, 5.0)] {
            assert_eq!(update(unsettled, reserved), Usd::ZERO);
        }
        for _ in 1..SAMPLES {
            update(5.0, 3.0);
        }
        assert_eq!(update(5.0, 3.0), Usd::new(2.0));
    }
}
