//! pass@k and pass^k: the chances that at least one of k tries at a row is right, and that all are.

use std::collections::BTreeMap;

/// How many rows have each number of tries, and of right ones among those.
#[derive(Clone, Debug, Default)]
pub(super) struct Passes(BTreeMap<(u32, u32), u64>);

/// By k.
pub(super) type Chances = BTreeMap<u32, f64>;

impl Passes {
    pub(super) fn add_row(&mut self, tries: u32, right: u32) {
        *self.0.entry((tries, right)).or_default() += 1;
    }

    /// The unbiased estimates, over every choice of k of a row's tries. A row with fewer than k tries is left out for that
    /// k. Both are empty unless some row has several.
    pub(super) fn chances(&self) -> (Chances, Chances) {
        let most = self.0.keys().map(|&(tries, _)| tries).max().filter(|&most| most > 1).unwrap_or(0);
        let mut sums = vec![(0.0, 0.0, 0.0); most as usize];
        for (&(tries, right), &rows) in &self.0 {
            // Each is C(chosen, k) / C(tries, k), as a product that cannot overflow.
            let (mut none_right, mut all_right) = (1.0, 1.0);
            for (drawn, (any, all, count)) in (0..tries).zip(&mut sums) {
                let share = |chosen: u32| f64::from(chosen.saturating_sub(drawn)) / f64::from(tries - drawn);
                none_right *= share(tries - right);
                all_right *= share(right);
                *any += rows as f64 * (1.0 - none_right);
                *all += rows as f64 * all_right;
                *count += rows as f64;
            }
        }
        (1..).zip(sums).map(|(k, (any, all, rows))| ((k, any / rows), (k, all / rows))).unzip()
    }
}
