//! Tells when only a person can move a run on.

use crate::limit::Wait;
use crate::runtime::Stats;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stall {
    /// Every task that is left is parked.
    AllParked,
    /// New tasks wait for money that is set aside for the parked ones.
    MoneyParked,
}

impl Stall {
    pub(super) fn of(stats: &Stats, all_submitted: bool) -> Option<Self> {
        if stats.paused || stats.parked == 0 || stats.asking > 0 {
            return None;
        }
        if all_submitted && stats.open == stats.parked {
            return Some(Self::AllParked);
        }
        let waits_for_money = stats.waiting.get(&Wait::Budget).is_some_and(|&count| count > 0);
        (stats.live == 0 && waits_for_money).then_some(Self::MoneyParked)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_stalls_only_if_nothing_but_a_decision_can_help() {
        let parked = Stats { open: 3, parked: 3, ..Stats::default() };
        assert_eq!(Stall::of(&parked, true), Some(Stall::AllParked));
        assert_eq!(Stall::of(&parked, false), None);
        assert_eq!(Stall::of(&Stats { paused: true, ..parked.clone() }, true), None);

        let short = Stats { waiting: [(Wait::Budget, 1)].into(), ..parked };
        assert_eq!(Stall::of(&short, false), Some(Stall::MoneyParked));
        for moving in [
            Stats { live: 1, ..short.clone() },
            Stats { asking: 1, ..short.clone() },
            Stats { parked: 0, ..short.clone() },
            Stats { paused: true, ..short },
        ] {
            assert_eq!(Stall::of(&moving, false), None, "{moving:?}");
        }
    }
}
