//! Tokens and money.

use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign, Mul, Sub, SubAssign};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

const PICOS_PER_DOLLAR: f64 = 1e12;

/// An amount of US dollars, held as whole picodollars so that sums are exact.
///
/// Arithmetic saturates, at zero and at about nine million dollars. In JSON and TOML an amount is
/// a number of dollars.
///
/// ```
/// use regie::Usd;
///
/// assert_eq!(Usd::new(0.1) + Usd::new(0.2), Usd::new(0.3));
/// assert_eq!(Usd::new(500.0).to_string(), "$500.00");
/// ```
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Usd(u64);

impl Usd {
    /// No money.
    pub const ZERO: Self = Self(0);
    /// The largest amount. It fits a signed 64-bit database column.
    pub const MAX: Self = Self(i64::MAX as u64);

    /// The amount nearest to `dollars`. A negative number or NaN gives zero.
    pub fn new(dollars: f64) -> Self {
        Self::from_picos((dollars * PICOS_PER_DOLLAR).round() as u64)
    }

    /// An exact number of picodollars.
    pub fn from_picos(picos: u64) -> Self {
        Self(picos).min(Self::MAX)
    }

    /// The amount in dollars.
    pub fn dollars(self) -> f64 {
        self.0 as f64 / PICOS_PER_DOLLAR
    }

    /// The exact amount in picodollars.
    pub fn picos(self) -> u64 {
        self.0
    }

    /// One of `count` equal shares. No shares count as one.
    pub(crate) fn per(self, count: u64) -> Self {
        Self(self.0 / count.max(1))
    }
}

impl Add for Usd {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self::from_picos(self.0.saturating_add(other.0))
    }
}

impl Sub for Usd {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl Mul<u64> for Usd {
    type Output = Self;

    fn mul(self, count: u64) -> Self {
        Self::from_picos(self.0.saturating_mul(count))
    }
}

impl AddAssign for Usd {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl SubAssign for Usd {
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}

impl Sum for Usd {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::ZERO, Add::add)
    }
}

impl fmt::Display for Usd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dollars = self.dollars();
        let digits = match dollars {
            1.0.. => 2,
            0.01.. => 4,
            _ => 6,
        };
        let text = format!("${dollars:.digits$}");
        let cents = text.len() - digits + 2;
        f.pad(&text[..text.trim_end_matches('0').len().max(cents)])
    }
}

impl fmt::Debug for Usd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "${}", self.dollars())
    }
}

impl Serialize for Usd {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_f64(self.dollars())
    }
}

impl<'de> Deserialize<'de> for Usd {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let dollars = f64::deserialize(deserializer)?;
        if dollars.is_finite() && dollars >= 0.0 {
            Ok(Self::new(dollars))
        } else {
            Err(de::Error::custom("expected an amount of dollars, zero or more"))
        }
    }
}

/// Tokens, as the provider counted them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Usage {
    /// All input, the cached tokens included.
    pub input_tokens: u64,
    /// All output, reasoning included.
    pub output_tokens: u64,
    /// The part of the input that was read from the provider's cache.
    pub cache_read_tokens: u64,
    /// The part of the input that was written to the provider's cache.
    pub cache_write_tokens: u64,
}

impl Usage {
    /// Usage with nothing cached.
    pub fn new(input_tokens: u64, output_tokens: u64) -> Self {
        Self { input_tokens, output_tokens, ..Self::default() }
    }

    /// Input and output together.
    pub fn total(&self) -> u64 {
        self.input_tokens.saturating_add(self.output_tokens)
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.input_tokens = self.input_tokens.saturating_add(other.input_tokens);
        self.output_tokens = self.output_tokens.saturating_add(other.output_tokens);
        self.cache_read_tokens = self.cache_read_tokens.saturating_add(other.cache_read_tokens);
        self.cache_write_tokens = self.cache_write_tokens.saturating_add(other.cache_write_tokens);
    }
}

/// What counts against a budget: money and tokens, either reserved or spent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Spend {
    /// Zero for a model without a price.
    pub usd: Usd,
    /// Input and output together.
    pub tokens: u64,
}

impl Spend {
    pub(crate) const UNLIMITED: Self = Self { usd: Usd::MAX, tokens: u64::MAX };

    pub(crate) fn min(self, other: Self) -> Self {
        Self { usd: self.usd.min(other.usd), tokens: self.tokens.min(other.tokens) }
    }
}

impl Add for Spend {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { usd: self.usd + other.usd, tokens: self.tokens.saturating_add(other.tokens) }
    }
}

impl Sub for Spend {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self { usd: self.usd - other.usd, tokens: self.tokens.saturating_sub(other.tokens) }
    }
}
