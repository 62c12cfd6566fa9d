//! Who may do what, and how much.

use std::convert::Infallible;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use governor::clock::Clock;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use indexmap::IndexMap;
use parking_lot::Mutex;
use secrecy::{ExposeSecret, SecretString};
use subtle::ConstantTimeEq;

use super::error::{ApiError, Result};
use crate::clock::unix_millis;
use crate::job::{JobError, UserTable};
use crate::limit::Budget;
use crate::store::Archive;
use crate::transcript::ToolSpec;
use crate::usage::Usd;

const MIN_TOKEN_LENGTH: usize = 16;
const DAY_MS: u64 = 24 * 3600 * 1000;

#[derive(Default)]
pub(super) struct Users {
    accounts: Vec<Account>,
}

struct Account {
    token: SecretString,
    user: Arc<User>,
}

#[derive(Default)]
pub(super) struct User {
    /// `None` for whoever reaches a server that has no tokens.
    pub(super) name: Option<String>,
    pub(super) is_admin: bool,
    pub(super) may_approve: bool,
    rate: Option<DefaultDirectRateLimiter>,
    /// The month's first, since the day's lies within it.
    caps: Mutex<Vec<SpendingCap>>,
}

/// What a user may spend each day, or each month.
struct SpendingCap {
    usd: Usd,
    /// From a time to the start of its day or month.
    start_of_period: fn(u64) -> u64,
    current: Option<Period>,
}

struct Period {
    start: u64,
    budget: Budget,
}

fn start_of_day(at: u64) -> u64 {
    at - at % DAY_MS
}

fn start_of_month(at: u64) -> u64 {
    let date = humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_millis(at)).to_string();
    let day_of_month: u64 = date[8..10].parse().unwrap_or(1);
    start_of_day(at) - (day_of_month - 1) * DAY_MS
}

/// A second's worth may come at once, since a caller cannot be expected to pace itself.
fn rate_limiter(interval: Duration) -> Option<DefaultDirectRateLimiter> {
    let per_second = interval.as_secs_f64().recip().round() as u32;
    let burst = NonZeroU32::new(per_second).unwrap_or(NonZeroU32::MIN);
    Some(RateLimiter::direct(Quota::with_period(interval)?.allow_burst(burst)))
}

impl Users {
    pub(super) fn new(tables: &IndexMap<String, UserTable>) -> Result<Self, JobError> {
        let mut users = Self::default();
        for (name, table) in tables {
            let invalid = |why: &str| JobError::new(format!("user `{name}`: {why}"));
            if !ToolSpec::is_valid_name(name) {
                return Err(invalid("a name is 1 to 64 letters, digits, `_` or `-`"));
            }
            let token = crate::env::variable(&table.token_env)
                .map_err(|_| invalid("the variable that `token_env` names is not set"))?;
            let token = token.trim();
            let is_taken = users.accounts.iter().any(|other| other.token.expose_secret() == token);
            if token.len() < MIN_TOKEN_LENGTH || is_taken {
                return Err(invalid("the token must have at least 16 characters, and be nobody else's"));
            }
            users.accounts.push(Account { token: token.into(), user: Arc::new(User::new(name, table)) });
        }
        Ok(users)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.accounts.is_empty()
    }

    /// On a server without users, everyone has every right.
    pub(super) fn by_token(&self, token: Option<&str>) -> Option<Arc<User>> {
        if self.is_empty() {
            return Some(Arc::new(User { is_admin: true, may_approve: true, ..User::default() }));
        }
        let token = token?.as_bytes();
        let account =
            self.accounts.iter().find(|account| account.token.expose_secret().as_bytes().ct_eq(token).into())?;
        Some(Arc::clone(&account.user))
    }

    pub(super) fn by_name(&self, name: &str) -> Option<&User> {
        self.iter().find(|user| user.name.as_deref() == Some(name))
    }

    pub(super) fn any_has_budget(&self) -> bool {
        self.iter().any(|user| !user.caps.lock().is_empty())
    }

    /// Charges each cap with what the store says was spent in its present period.
    pub(super) fn load_spending(&self, archive: &Archive) -> Result<(), JobError> {
        for user in self.iter() {
            let name = user.name.as_deref().unwrap_or_default();
            user.current_budget(|since| archive.spent_by(name, since))?;
        }
        Ok(())
    }

    fn iter(&self) -> impl Iterator<Item = &User> {
        self.accounts.iter().map(|account| &*account.user)
    }
}

impl User {
    fn new(name: &str, table: &UserTable) -> Self {
        let mut caps = Vec::new();
        if let Some(usd) = table.monthly_budget_usd {
            caps.push(SpendingCap { usd, start_of_period: start_of_month, current: None });
        }
        if let Some(usd) = table.daily_budget_usd {
            caps.push(SpendingCap { usd, start_of_period: start_of_day, current: None });
        }
        Self {
            name: Some(name.to_owned()),
            is_admin: table.admin,
            may_approve: table.approve,
            rate: table.rate.and_then(|rate| rate_limiter(rate.interval())),
            caps: Mutex::new(caps),
        }
    }

    /// The owner whose tasks the user may see, or `None` if they may see everyone's.
    pub(super) fn owner_filter(&self) -> Option<String> {
        if self.is_admin { None } else { self.name.clone() }
    }

    pub(super) fn check_rate(&self) -> Result<()> {
        let Some(rate) = &self.rate else { return Ok(()) };
        rate.check().map_err(|not_until| {
            let wait = not_until.wait_time_from(rate.clock().now());
            ApiError::busy("this token submits tasks faster than its rate", wait)
        })
    }

    /// The budget for a task that is accepted now, and is charged to this day and month.
    pub(super) fn budget(&self) -> Option<Budget> {
        // A period that begins while the server runs has no spending yet.
        let Ok(budget) = self.current_budget(|_| Ok::<_, Infallible>(Usd::ZERO));
        budget
    }

    /// The innermost of this month's and this day's budgets. A period that is not open
    /// yet is opened, with what `spent_since` its start.
    fn current_budget<E>(&self, spent_since: impl Fn(u64) -> Result<Usd, E>) -> Result<Option<Budget>, E> {
        let now = unix_millis();
        let mut innermost: Option<Budget> = None;
        for cap in self.caps.lock().iter_mut() {
            let start = (cap.start_of_period)(now);
            let period = match cap.current.take() {
                Some(period) if period.start >= start => period,
                _ => Period { start, budget: Budget::within(innermost.as_ref(), cap.usd, spent_since(start)?) },
            };
            innermost = Some(period.budget.clone());
            cap.current = Some(period);
        }
        Ok(innermost)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn periods_start_at_midnight_utc() {
        let at = |text| humantime::parse_rfc3339(text).unwrap().duration_since(UNIX_EPOCH).unwrap().as_millis() as u64;
        assert_eq!(start_of_day(at("2028-02-29T23:59:59Z")), at("2028-02-29T00:00:00Z"));
        assert_eq!(start_of_month(at("2028-02-29T23:59:59Z")), at("2028-02-01T00:00:00Z"));
    }
}
