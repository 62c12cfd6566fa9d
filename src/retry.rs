//! How long to wait before trying again.

use std::time::{Duration, SystemTime};

use http::HeaderMap;

/// No header is believed beyond this.
const LONGEST_WAIT: Duration = Duration::from_secs(24 * 3600);

/// The wait after `failures` failures in a row: from half a second, doubling up to eight, as the
/// providers' SDKs do. Jitter keeps those that failed together from coming back together.
pub(crate) fn backoff(failures: u32) -> Duration {
    let ceiling = 0.5 * f64::from(1 << failures.saturating_sub(1).min(4));
    Duration::from_secs_f64(ceiling * (0.5 + 0.5 * fastrand::f64()))
}

/// The wait that a response asks for, in milliseconds, in seconds or as a date.
pub(crate) fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = |name: &str| Some(headers.get(name)?.to_str().ok()?.trim());
    let wait = match text("retry-after-ms").and_then(|millis| parse_wait(millis, 1000.0)) {
        Some(wait) => wait,
        None => {
            let text = text("retry-after")?;
            parse_wait(text, 1.0).or_else(|| time_until(text))?
        }
    };
    Some(wait.min(LONGEST_WAIT))
}

fn parse_wait(number: &str, units_per_second: f64) -> Option<Duration> {
    let units: f64 = number.parse().ok()?;
    Duration::try_from_secs_f64(units / units_per_second).ok()
}

/// Zero for a date that has passed.
fn time_until(http_date: &str) -> Option<Duration> {
    let date = httpdate::parse_http_date(http_date).ok()?;
    Some(date.duration_since(SystemTime::now()).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn asked(name: &'static str, value: &str) -> Option<Duration> {
        retry_after(&HeaderMap::from_iter([(http::HeaderName::from_static(name), value.parse().unwrap())]))
    }

    #[test]
    fn every_spelling_of_retry_after_is_read() {
        assert_eq!(asked("retry-after", "1.5"), Some(Duration::from_millis(1500)));
        assert_eq!(asked("retry-after-ms", "250"), Some(Duration::from_millis(250)));
        assert_eq!(asked("retry-after", "Sun, 06 Nov 1994 08:49:37 GMT"), Some(Duration::ZERO));
        assert_eq!(asked("retry-after", "1e12"), Some(LONGEST_WAIT));
        assert_eq!(asked("retry-after", "-3"), None);
        assert_eq!(asked("retry-after", "soon"), None);
    }
}
