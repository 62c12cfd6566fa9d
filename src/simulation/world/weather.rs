//! What goes wrong during one life of a process. The default is that nothing does.

use std::fmt;
use std::ops::Range;

use fastrand::Rng;

use super::wire::{EXTRA_FIELDS, Question};
use crate::simulation::{chance, pick};

#[derive(Clone, Debug, Default)]
pub(crate) struct Weather {
    pub(crate) kill_after_ms: Option<u64>,
    pub(super) kill_at_step: Option<u32>,
    /// Whether the process dies when it has made a batch, before it learns of that.
    pub(super) kills_at_creation: bool,
    pub(super) failing_commits: Range<u32>,
    pub(crate) clock_skew_ms: i64,
    /// Whose key the process has. An account does not see the batches of the other.
    pub(super) account: u8,
    /// Whether it does, as after a person has sorted out the keys.
    pub(super) sees_all_batches: bool,
    /// The shares of live requests, of calls about batches and of calls to tools that meet a fault of their own.
    pub(super) request_faults: u32,
    pub(super) batch_faults: u32,
    pub(super) tool_faults: u32,
    /// Whether every download of results is short, as through a bad proxy.
    pub(super) cuts_downloads: bool,
    pub(super) outages: Vec<Outage>,
    /// Fields of a request that every provider refuses, and that Regie can do without.
    pub(super) refused_fields: &'static [&'static str],
}

/// A time in which a host fails every call.
#[derive(Clone, Debug)]
pub(super) struct Outage {
    host: &'static str,
    /// Since the start of the process.
    during_ms: Range<u64>,
    kind: OutageKind,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum OutageKind {
    Unreachable,
    Status(u16),
    /// A 429 that says how long to wait.
    RetryAfter,
    /// An empty account, as a 400 in words that nobody knows.
    NoCredit,
}

impl Weather {
    pub(crate) fn generate(rng: &mut Rng) -> Self {
        let share = |rng: &mut Rng| pick(rng, &[0, 0, 5, 15, 40]);
        let first_failure = rng.u32(1..60);
        Self {
            kill_after_ms: chance(rng, 15).then(|| rng.u64(..6000)),
            kill_at_step: chance(rng, 30).then(|| rng.u32(1..250)),
            kills_at_creation: chance(rng, 20),
            failing_commits: first_failure
                ..first_failure + if chance(rng, 10) { pick(rng, &[1, 1_000_000]) } else { 0 },
            clock_skew_ms: pick(rng, &[0, 0, 0, -1_200_000, 1_200_000]),
            account: chance(rng, 25).into(),
            sees_all_batches: false,
            request_faults: share(rng),
            batch_faults: share(rng),
            tool_faults: share(rng),
            cuts_downloads: chance(rng, 8),
            outages: (0..pick(rng, &[0, 0, 1, 1, 2])).map(|_| Outage::generate(rng)).collect(),
            refused_fields: if chance(rng, 20) { &EXTRA_FIELDS[rng.usize(..EXTRA_FIELDS.len())..] } else { &[] },
        }
    }

    pub(crate) fn healthy(account: u8) -> Self {
        Self { account, sees_all_batches: true, ..Self::default() }
    }

    pub(super) fn outage(&self, host: &str, age_ms: u64) -> Option<OutageKind> {
        let applies = |outage: &&Outage| outage.host == host && outage.during_ms.contains(&age_ms);
        self.outages.iter().find(applies).map(|outage| outage.kind)
    }

    /// Why a request is refused, if it has a field that is.
    pub(super) fn refusal_of(&self, question: &Question) -> Option<String> {
        let field = self.refused_fields.iter().find(|field| question.extra_fields.contains(field))?;
        Some(format!("{field}: Extra inputs are not permitted"))
    }

    pub(super) fn has_had_two_outages(&self, host: &str, age_ms: u64) -> bool {
        self.outages.iter().filter(|outage| outage.host == host && outage.during_ms.start <= age_ms).count() > 1
    }

    pub(crate) fn has_endless_outage(&self) -> bool {
        self.outages.iter().any(|outage| outage.during_ms.end == u64::MAX)
    }

    pub(super) fn is_out_for_good(&self, host: &str, kind: OutageKind) -> bool {
        self.outages
            .iter()
            .any(|outage| (outage.host, outage.kind) == (host, kind) && outage.during_ms == (0..u64::MAX))
    }
}

impl Outage {
    fn generate(rng: &mut Rng) -> Self {
        use OutageKind::{NoCredit, RetryAfter, Status, Unreachable};
        let host = pick(rng, &["east", "east", "east", "west", "spare", "strong", "tools", "tools", "tools"]);
        let kind = match host {
            "tools" => pick(rng, &[Unreachable, Unreachable, Status(401), Status(401), Status(503), RetryAfter]),
            _ => pick(
                rng,
                &[
                    Unreachable,
                    RetryAfter,
                    NoCredit,
                    Status(401),
                    Status(402),
                    Status(429),
                    Status(500),
                    Status(503),
                    Status(529),
                ],
            ),
        };
        let from = if rng.bool() { 0 } else { rng.u64(..3000) };
        Self { host, kind, during_ms: from..if chance(rng, 35) { u64::MAX } else { from + rng.u64(200..9000) } }
    }
}

impl fmt::Display for Weather {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { request_faults, batch_faults, tool_faults, account, clock_skew_ms, .. } = self;
        write!(f, "faults {request_faults}/{batch_faults}/{tool_faults}%, account {account}, skew {clock_skew_ms} ms")?;
        if !self.refused_fields.is_empty() {
            write!(f, ", {:?} refused", self.refused_fields)?;
        }
        if self.cuts_downloads {
            write!(f, ", downloads cut")?;
        }
        if !self.failing_commits.is_empty() {
            write!(f, ", commits {:?} fail", self.failing_commits)?;
        }
        self.outages.iter().try_for_each(|Outage { host, during_ms, kind }| match during_ms.end {
            u64::MAX => write!(f, ", {host} {kind:?} from {} ms", during_ms.start),
            _ => write!(f, ", {host} {kind:?} in {during_ms:?} ms"),
        })
    }
}
