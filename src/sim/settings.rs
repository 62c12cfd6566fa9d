//! How the simulated model behaves.

use std::time::Duration;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer};

use crate::limit::Rate;

const MAX_LATENCY: Duration = Duration::from_secs(24 * 3600);
const MAX_CALLS: u32 = 1024;

/// How a [`Simulator`](super::Simulator) behaves. Start from the default and set fields.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Settings {
    /// The time that each reply takes, written as in `"50ms"`. Default: 50 ms.
    #[serde(deserialize_with = "duration")]
    pub latency: Duration,
    /// Replies per task, the last being the answer. Without tools the first is. Default: 3.
    pub turns: u32,
    /// Tool calls in each turn before the answer. Default: 2.
    pub calls: u32,
    /// Bills this many tokens for each reply, instead of counting its bytes.
    pub output_tokens: Option<u64>,
    /// The share of requests, from 0 to 1, that fail with status 500 or 503. Default: 0.
    pub error_rate: f64,
    /// Answers 429 beyond this rate. Up to one second's worth of requests may come at once.
    pub rate_limit: Option<Rate>,
    /// Announces the rate limit in `x-ratelimit-*` headers, per minute, as OpenAI does. Default: true.
    pub rate_headers: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            latency: Duration::from_millis(50),
            turns: 3,
            calls: 2,
            output_tokens: None,
            error_rate: 0.0,
            rate_limit: None,
            rate_headers: true,
        }
    }
}

impl Settings {
    pub(super) fn validate(&self) -> Result<(), String> {
        let require =
            |holds: bool, rule: &str| if holds { Ok(()) } else { Err(format!("the simulated model's {rule}")) };
        require(self.latency <= MAX_LATENCY, "`latency` must be at most a day")?;
        require(self.turns > 0, "`turns` must be at least 1, since the answer is one")?;
        require(self.calls <= MAX_CALLS, &format!("`calls` must be at most {MAX_CALLS}"))?;
        require(self.output_tokens != Some(0), "`output_tokens` must be at least 1")?;
        require((0.0..=1.0).contains(&self.error_rate), "`error_rate` must be from 0 to 1, such as 0.05 for 5%")
    }
}

fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    humantime::parse_duration(&String::deserialize(deserializer)?)
        .map_err(|error| D::Error::custom(format!("expected a duration such as \"50ms\": {error}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_are_read_over_the_defaults() {
        let read = serde_json::from_str::<Settings>;
        let latency = Duration::from_secs(2);
        let rate_limit = Some(Rate::per_second(50.0));
        let expected = Settings { latency, rate_limit, ..Settings::default() };
        assert_eq!(read(r#"{"latency": "2s", "rate_limit": "50/s"}"#).unwrap(), expected);
        assert!(read(r#"{"latency": "soon"}"#).unwrap_err().to_string().contains("50ms"));
        assert!(read(r#"{"turn": 2}"#).is_err());
        assert!(read(r#"{"turns": 0}"#).unwrap().validate().is_err());
        assert!(Settings { error_rate: f64::NAN, ..Settings::default() }.validate().is_err());
    }
}
