//! How long things took.

use hdrhistogram::Histogram;
use serde::Serialize;
use serde::ser::SerializeStruct;

/// A distribution of milliseconds, to two digits.
#[derive(Clone, Debug)]
pub struct Latencies {
    histogram: Histogram<u64>,
    total_ms: u64,
}

impl Default for Latencies {
    fn default() -> Self {
        Self { histogram: Histogram::new(2).expect("two digits are allowed"), total_ms: 0 }
    }
}

impl Latencies {
    pub(super) fn add(&mut self, milliseconds: u64) {
        let _ = self.histogram.record(milliseconds);
        self.total_ms = self.total_ms.saturating_add(milliseconds);
    }

    pub(super) fn count(&self) -> u64 {
        self.histogram.len()
    }

    /// The sum.
    pub fn total_ms(&self) -> u64 {
        self.total_ms
    }

    /// The value that `percent` of all stay within.
    pub fn percentile(&self, percent: f64) -> u64 {
        self.histogram.value_at_percentile(percent)
    }

    /// Buckets that double in width: each one's upper end and its count, from the first that has any.
    pub(crate) fn buckets(&self) -> Vec<(u64, u64)> {
        let buckets =
            self.histogram.iter_log(1, 2.0).map(|step| (step.value_iterated_to(), step.count_since_last_iteration()));
        buckets.skip_while(|&(_, count)| count == 0).collect()
    }
}

impl Serialize for Latencies {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = serializer.serialize_struct("Latencies", 6)?;
        for (name, percent) in [("p50_ms", 50.0), ("p90_ms", 90.0), ("p99_ms", 99.0), ("max_ms", 100.0)] {
            fields.serialize_field(name, &self.percentile(percent))?;
        }
        fields.serialize_field("total_ms", &self.total_ms)?;
        fields.serialize_field("buckets", &self.buckets())?;
        fields.end()
    }
}
