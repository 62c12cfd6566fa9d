//! The paired difference in one figure between two stores.

use serde::Serialize;

use super::statistics::{Family, Sample, is_zero_or_one, mean};

const EXAMPLES: usize = 5;
/// Means of repeats that differ by less differ only by rounding.
const TOLERANCE: f64 = 1e-13;

/// A score or the cost, in the stores `a` and `b`. The means are `None` if no row has the figure in both.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Difference {
    /// The mean in `a`.
    pub a: Option<f64>,
    /// The mean in `b`.
    pub b: Option<f64>,
    /// The mean of `b` minus `a`.
    pub difference: Option<f64>,
    /// The ends of its paired 95% interval, if there are enough rows for one.
    pub low: Option<f64>,
    /// See `low`.
    pub high: Option<f64>,
    /// The rows that went up from `a` to `b`.
    pub higher: u64,
    /// Those that went down.
    pub lower: u64,
    /// The ids of a few that went up.
    pub higher_examples: Vec<String>,
    /// The ids of a few that went down.
    pub lower_examples: Vec<String>,
    /// The paired rows that lack the figure in either store. They are left out.
    pub missing: u64,
    /// Whether every value is 0 or 1.
    pub is_rate: bool,
    /// If the interval holds zero: about how many rows in all would show a difference of this size.
    pub rows_to_settle: Option<u64>,
}

impl Difference {
    /// Whether the interval leaves out zero.
    pub fn is_clear(&self) -> bool {
        self.low.is_some_and(|low| low > 0.0) || self.high.is_some_and(|high| high < 0.0)
    }
}

#[derive(Clone, Default)]
pub(super) struct Pairs {
    a: Sample,
    b: Sample,
    differences: Sample,
    /// The values of both stores.
    values: u64,
    has_other_values: bool,
    higher: Movers,
    lower: Movers,
}

#[derive(Clone, Default)]
struct Movers {
    count: u64,
    examples: Vec<String>,
}

impl Movers {
    fn add(&mut self, row: &str) {
        self.count += 1;
        if self.examples.len() < EXAMPLES {
            self.examples.push(row.to_owned());
        }
    }
}

impl Pairs {
    /// Adds a row, with a value for each of its repeats.
    pub(super) fn add(&mut self, row: &str, in_a: &[f64], in_b: &[f64]) {
        let (Some(a), Some(b)) = (mean(in_a), mean(in_b)) else { return };
        self.a.add(a);
        self.b.add(b);
        self.differences.add(b - a);
        self.values += (in_a.len() + in_b.len()) as u64;
        self.has_other_values |= !in_a.iter().chain(in_b).copied().all(is_zero_or_one);
        if b - a > TOLERANCE {
            self.higher.add(row);
        } else if a - b > TOLERANCE {
            self.lower.add(row);
        }
    }

    /// Amounts are no rate, even if each is zero.
    pub(super) fn difference_in_money(self, paired_rows: u64, family: Family) -> Difference {
        Self { has_other_values: true, ..self }.difference(paired_rows, family)
    }

    pub(super) fn difference(self, paired_rows: u64, family: Family) -> Difference {
        let rows = self.differences.count;
        let is_rate = rows > 0 && !self.has_other_values;
        let interval = if is_rate {
            self.differences.rate_difference_interval(self.values as f64 / (2 * rows) as f64, family)
        } else {
            self.differences.interval(family)
        };
        let mut difference = Difference {
            a: self.a.mean(),
            b: self.b.mean(),
            difference: self.differences.mean(),
            low: interval.map(|interval| interval.low),
            high: interval.map(|interval| interval.high),
            higher: self.higher.count,
            lower: self.lower.count,
            higher_examples: self.higher.examples,
            lower_examples: self.lower.examples,
            missing: paired_rows - rows,
            is_rate,
            rows_to_settle: None,
        };
        if !difference.is_clear() {
            // A handful of rows can understate their own spread.
            difference.rows_to_settle = self.differences.rows_to_settle(family).map(|needed| needed.max(2 * rows));
        }
        difference
    }
}
