//! Means with their 95% intervals. Each observation is one row, with its repeats averaged.

use statrs::distribution::{ContinuousCDF, Normal, StudentsT};

/// The normal distribution's 97.5% point.
const Z: f64 = 1.959_963_984_540_054;
/// The chance that an interval misses, on each of its sides.
const TAIL: f64 = 0.025;
/// Its 80% point: a comparison of the advised size finds the difference four times in five.
const Z_OF_POWER: f64 = 0.841_621_233_572_914;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Interval {
    pub(super) low: f64,
    pub(super) high: f64,
}

/// The mean and the spread of some numbers, by Welford's method.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Sample {
    pub(super) count: u64,
    sum: f64,
    running_mean: f64,
    squared_deviations: f64,
}

impl Sample {
    pub(super) fn add(&mut self, value: f64) {
        self.count += 1;
        self.sum += value;
        let deviation = value - self.running_mean;
        self.running_mean += deviation / self.count as f64;
        self.squared_deviations += deviation * (value - self.running_mean);
    }

    pub(super) fn mean(&self) -> Option<f64> {
        (self.count > 0).then(|| self.sum / self.count as f64)
    }

    fn variance(&self) -> Option<f64> {
        (self.count > 1).then(|| self.squared_deviations / (self.count - 1) as f64)
    }

    /// Student's interval. One observation gives none.
    pub(super) fn interval(&self, family: Family) -> Option<Interval> {
        let mean = self.mean()?;
        let margin = family.t_quantile(self.count - 1) * (self.variance()? / self.count as f64).sqrt();
        Some(Interval { low: mean - margin, high: mean + margin })
    }

    /// Wilson's interval, for rows that are each the mean of some zeros and ones, `trials` in all.
    ///
    /// Repeats of a row count for as much as the spread of the rows shows that they are worth: nothing if they
    /// always agree, and at most as much as separate rows.
    pub(super) fn rate_interval(&self, trials: u64) -> Option<Interval> {
        let rate = self.mean()?;
        let rows = self.count as f64;
        let mut worth = rows;
        if self.squared_deviations > 0.0 {
            worth = (rate * (1.0 - rate) * rows * rows / self.squared_deviations).clamp(rows, trials as f64);
        }
        let shrink = 1.0 + Z * Z / worth;
        let centre = (rate + Z * Z / (2.0 * worth)) / shrink;
        let margin = Z * (rate * (1.0 - rate) / worth + Z * Z / (4.0 * worth * worth)).sqrt() / shrink;
        Some(Interval { low: (centre - margin).clamp(0.0, rate), high: (centre + margin).clamp(rate, 1.0) })
    }

    /// Agresti and Min's interval, for paired differences of rates. It adds half a row of each outcome, so that
    /// a few rows which all agree are not taken for proof. With repeats, such a row moves by one of `repeats`.
    pub(super) fn rate_difference_interval(&self, repeats: f64, family: Family) -> Option<Interval> {
        let squares = self.squared_deviations + self.sum * self.mean()? + 1.0 / repeats;
        let rows = self.count as f64 + 2.0;
        let centre = self.sum / rows;
        // A correction reaches far into the tail, where the normal curve is too thin for few rows.
        let quantile = if family.0 > 1 { family.t_quantile(self.count.max(2) - 1) } else { Z };
        let margin = quantile * (squares - self.sum * centre).sqrt() / rows;
        Some(Interval { low: (centre - margin).max(-1.0), high: (centre + margin).min(1.0) })
    }

    /// How many rows it would take to show that a mean like this one is not zero.
    pub(super) fn rows_to_settle(&self, family: Family) -> Option<u64> {
        let mean = self.mean().filter(|mean| mean.abs() > 1e-12)?;
        Some(((family.z() + Z_OF_POWER).powi(2) * self.variance()? / (mean * mean)).ceil() as u64)
    }
}

/// How many intervals have to hold together with 95% confidence. Each gets an equal share of the risk, by Bonferroni.
#[derive(Clone, Copy, Debug)]
pub(super) struct Family(pub(super) usize);

impl Family {
    pub(super) const ONE: Self = Self(1);

    fn level(self) -> f64 {
        1.0 - TAIL / self.0.max(1) as f64
    }

    fn z(self) -> f64 {
        if self.0 <= 1 { Z } else { Normal::standard().inverse_cdf(self.level()) }
    }

    pub(super) fn t_quantile(self, degrees_of_freedom: u64) -> f64 {
        // Beyond this it is within 0.03% of the normal one, and the library's search loses digits.
        const AS_GOOD_AS_NORMAL: u64 = 20_000;
        match StudentsT::new(0.0, 1.0, degrees_of_freedom as f64) {
            Ok(distribution) if degrees_of_freedom < AS_GOOD_AS_NORMAL => distribution.inverse_cdf(self.level()),
            _ => self.z(),
        }
    }
}

pub(super) fn mean(values: &[f64]) -> Option<f64> {
    (!values.is_empty()).then(|| values.iter().sum::<f64>() / values.len() as f64)
}

pub(super) fn is_zero_or_one(value: f64) -> bool {
    value == 0.0 || value == 1.0
}
