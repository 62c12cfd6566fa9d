//! Who may do what, and how much.
//!
//! A user's task ids and session names are kept as `USER/NAME`, so that no user can see or collide
//! with another's. An admin's are kept as they are, so an admin can name anyone's.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use governor::clock::Clock;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use indexmap::IndexMap;
use parking_lot::Mutex;
use secrecy::{ExposeSecret, SecretString};
use subtle::ConstantTimeEq;

use super::error::ApiError;
use crate::job::{JobError, UserTable};
use crate::limit::Budget;
use crate::runtime::unix_millis;
use crate::store::Archive;
use crate::transcript::ToolSpec;
use crate::usage::Usd;

const SHORTEST_TOKEN: usize = 16;
const DAY_MS: u64 = 24 * 3600 * 1000;

#[derive(Default)]
pub(super) struct Users(Vec<(SecretString, Arc<User>)>);

#[derive(Default)]
pub(super) struct User {
    /// `None` for whoever reaches a server that has no tokens.
    pub(super) name: Option<String>,
    pub(super) is_admin: bool,
    pub(super) may_approve: bool,
    rate: Option<DefaultDirectRateLimiter>,
    /// The month's first, since the day's lies within it.
    caps: Mutex<Vec<Cap>>,
}

/// From a time to the start of its day or month.
type StartOf = fn(u64) -> u64;

struct Cap {
    usd: Usd,
    start_of: StartOf,
    period: Option<(u64, Budget)>,
}

fn start_of_day(at: u64) -> u64 {
    at - at % DAY_MS
}

fn start_of_month(at: u64) -> u64 {
    let date = humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_millis(at)).to_string();
    start_of_day(at) - (date[8..10].parse().unwrap_or(1) - 1) * DAY_MS
}

impl Users {
    pub(super) fn new(tables: &IndexMap<String, UserTable>) -> Result<Self, JobError> {
        let mut users = Self::default();
        for (name, table) in tables {
            let invalid = |why: &str| JobError::new(format!("user `{name}`: {why}"));
            if !ToolSpec::is_valid_name(name) {
                return Err(invalid("a name is 1 to 64 letters, digits, `_` or `-`"));
            }
            let token = std::env::var(&table.token_env)
                .map_err(|_| invalid("the variable that `token_env` names is not set"))?;
            if token.trim().len() < SHORTEST_TOKEN
                || users.0.iter().any(|(other, _)| other.expose_secret() == token.trim())
            {
                return Err(invalid("the token must have at least 16 characters, and be nobody else's"));
            }
            // A second's worth may come at once, since a caller cannot be expected to pace itself.
            let quota = |interval: Duration| {
                let burst = NonZeroU32::new(interval.as_secs_f64().recip().round() as u32).unwrap_or(NonZeroU32::MIN);
                Some(Quota::with_period(interval)?.allow_burst(burst))
            };
            let caps: [(_, StartOf); 2] =
                [(table.monthly_budget_usd, start_of_month), (table.daily_budget_usd, start_of_day)];
            let user = User {
                name: Some(name.clone()),
                is_admin: table.admin,
                may_approve: table.approve,
                rate: table.rate.and_then(|rate| quota(rate.interval())).map(RateLimiter::direct),
                caps: Mutex::new(
                    caps.into_iter()
                        .filter_map(|(usd, start_of)| Some(Cap { usd: usd?, start_of, period: None }))
                        .collect(),
                ),
            };
            users.0.push((token.trim().into(), Arc::new(user)));
        }
        Ok(users)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn find(&self, token: Option<&str>) -> Option<Arc<User>> {
        if self.is_empty() {
            return Some(Arc::new(User { is_admin: true, may_approve: true, ..User::default() }));
        }
        let token = token?.as_bytes();
        self.0
            .iter()
            .find(|(known, _)| known.expose_secret().as_bytes().ct_eq(token).into())
            .map(|(_, user)| Arc::clone(user))
    }

    pub(super) fn named(&self, name: &str) -> Option<&User> {
        self.0.iter().map(|(_, user)| &**user).find(|user| user.name.as_deref() == Some(name))
    }

    pub(super) fn any_capped(&self) -> bool {
        self.0.iter().any(|(_, user)| !user.caps.lock().is_empty())
    }

    /// Charges each cap with what the store says was spent in its present period.
    pub(super) fn recall_spending(&self, archive: &Archive, job: Option<&Budget>) -> Result<(), JobError> {
        for (_, user) in &self.0 {
            user.open_periods(job, |since| archive.spent_by(user.name.as_deref().unwrap_or_default(), since))?;
        }
        Ok(())
    }
}

impl User {
    /// The user's name, unless they may see everyone's tasks.
    pub(super) fn confined_to(&self) -> Option<&str> {
        self.name.as_deref().filter(|_| !self.is_admin)
    }

    /// The store's name for one of the user's tasks or sessions.
    pub(super) fn key(&self, name: &str) -> String {
        self.confined_to().map_or_else(|| name.to_owned(), |user| format!("{user}/{name}"))
    }

    /// The user's name for a key.
    pub(super) fn shown(&self, key: &str) -> String {
        self.confined_to().and_then(|user| key.strip_prefix(user)?.strip_prefix('/')).unwrap_or(key).to_owned()
    }

    pub(super) fn check_rate(&self) -> Result<(), ApiError> {
        let Some(rate) = &self.rate else { return Ok(()) };
        rate.check().map_err(|not_until| {
            ApiError::busy(
                "this token submits tasks faster than its rate",
                not_until.wait_time_from(rate.clock().now()),
            )
        })
    }

    /// The budget for a task that is accepted now, and is charged to this day and month.
    pub(super) fn budget(&self, job: Option<&Budget>) -> Option<Budget> {
        let Ok(budget) = self.open_periods(job, |_| Ok::<_, std::convert::Infallible>(Usd::ZERO));
        budget
    }

    fn open_periods<E>(
        &self,
        job: Option<&Budget>,
        spent_since: impl Fn(u64) -> Result<Usd, E>,
    ) -> Result<Option<Budget>, E> {
        let (now, mut outer) = (unix_millis(), job.cloned());
        for cap in self.caps.lock().iter_mut() {
            let start = (cap.start_of)(now);
            let budget = match cap.period.take().filter(|(since, _)| *since >= start) {
                Some(period) => period,
                None => (start, Budget::within(outer.as_ref(), cap.usd, spent_since(start)?)),
            };
            outer = Some(cap.period.insert(budget).1.clone());
        }
        Ok(outer)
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
