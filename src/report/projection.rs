//! What a whole job is likely to cost, judged by the rows that have ended.

use serde::{Deserialize, Serialize};

use super::statistics::Family;
use crate::usage::Usd;

/// With fewer rows, a line through their sizes would follow their noise.
const ROWS_FOR_A_SLOPE: usize = 10;

/// The cost and time of a whole job, of which some rows have not run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Projection {
    /// All rows, ended or not.
    pub rows: u64,
    /// The ended rows that it is judged by.
    pub sampled_rows: u64,
    /// The likely cost of all rows. Money in doubt is left out.
    pub cost_usd: Usd,
    /// The ends of the cost's 95% interval.
    pub low: Usd,
    /// See `low`.
    pub high: Usd,
    /// How long the rows that are left are likely to take.
    pub seconds_left: Option<f64>,
}

/// A row that has ended.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RowCost {
    /// The bytes of its prompt.
    pub(crate) size: f64,
    pub(crate) dollars: f64,
}

/// The rows that have not.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct RowsLeft {
    pub(crate) count: f64,
    pub(crate) total_size: f64,
}

impl Projection {
    /// It fits the cost of the `sample` to its sizes, and prices the rows that are `left` by theirs. `billed` is
    /// what the ended rows cost. It takes two rows to say anything.
    pub(crate) fn new(rows: u64, billed: Usd, sample: &[RowCost], left: RowsLeft) -> Option<Self> {
        if sample.len() < 2 || left.count <= 0.0 {
            return None;
        }
        let line = Line::through(sample);
        let count = sample.len() as f64;
        let size_left = left.total_size / left.count;
        let estimate = line.at(size_left).max(0.0) * left.count;

        // The estimate is a weighted sum of the sample's costs, so its error has the moments of their residuals.
        let degrees_of_freedom = sample.len() - if line.slope == 0.0 { 1 } else { 2 };
        let mut variance = 0.0;
        let mut third_moment = 0.0;
        for row in sample {
            let residual = (row.dollars - line.at(row.size)) * (count / degrees_of_freedom as f64).sqrt();
            let error = left.count * line.weight(row.size, size_left, count) * residual;
            // The second term is the spread of the rows that are left around the line.
            variance += error * error + left.count / count * residual * residual;
            third_moment += error.powi(3);
        }
        let deviation = variance.sqrt();
        let skewness = if deviation > 0.0 { third_moment / deviation.powi(3) } else { 0.0 };
        let quantile = Family::ONE.t_quantile(degrees_of_freedom as u64);
        let end = |quantile| billed + Usd::new((estimate - deviation * skewed(quantile, skewness)).max(0.0));
        Some(Self {
            rows,
            sampled_rows: sample.len() as u64,
            cost_usd: billed + Usd::new(estimate),
            low: end(quantile),
            high: end(-quantile),
            seconds_left: None,
        })
    }
}

/// Hall's correction of a quantile. A sample tends to miss the rare expensive rows, so the interval reaches further up.
fn skewed(quantile: f64, skewness: f64) -> f64 {
    if skewness.abs() < 1e-6 {
        return quantile;
    }
    3.0 / skewness * ((1.0 + skewness * (quantile - skewness / 6.0)).cbrt() - 1.0)
}

/// Cost by size, fitted by least squares. It is flat unless larger rows cost more.
struct Line {
    mean_size: f64,
    mean_dollars: f64,
    /// The sum of the sizes' squared deviations.
    size_spread: f64,
    slope: f64,
}

impl Line {
    fn through(sample: &[RowCost]) -> Self {
        let count = sample.len() as f64;
        let mean_size = sample.iter().map(|row| row.size).sum::<f64>() / count;
        let mean_dollars = sample.iter().map(|row| row.dollars).sum::<f64>() / count;
        let size_spread: f64 = sample.iter().map(|row| (row.size - mean_size).powi(2)).sum();
        let shared_spread: f64 = sample.iter().map(|row| (row.size - mean_size) * (row.dollars - mean_dollars)).sum();
        let has_slope = sample.len() >= ROWS_FOR_A_SLOPE && size_spread > 1e-6 && shared_spread > 0.0;
        Self { mean_size, mean_dollars, size_spread, slope: if has_slope { shared_spread / size_spread } else { 0.0 } }
    }

    fn at(&self, size: f64) -> f64 {
        self.mean_dollars + self.slope * (size - self.mean_size)
    }

    /// How much a sampled row of `size`, one of `count`, moves the line at `target`.
    fn weight(&self, size: f64, target: f64, count: f64) -> f64 {
        if self.slope == 0.0 {
            return 1.0 / count;
        }
        1.0 / count + (size - self.mean_size) * (target - self.mean_size) / self.size_spread
    }
}
