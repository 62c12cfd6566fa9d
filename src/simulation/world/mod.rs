//! All that is outside Regie: providers, the tools' service, the disk and the clock.
//!
//! It keeps its own bill and its own list of effects, and uses none of Regie's code for either. What it sees of a
//! broken promise, it notes as a [violation](World::violation).

mod batches;
mod bill;
mod history;
mod live;
mod model;
mod tools;
mod weather;
mod wire;

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use fastrand::Rng;
use http::{HeaderMap, HeaderName, Method};
use reqwest::Url;
use serde_json::Value;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

pub(super) use self::bill::{Caps, Serving};
use self::history::History;
pub(super) use self::model::Subject;
pub(super) use self::tools::Effect;
pub(super) use self::weather::Weather;
use super::plan::Plan;

/// One in the morning, so that a whole simulation falls into one day of a user's budget.
const START_MS: u64 = 1_800_000_000_000 / 86_400_000 * 86_400_000 + 3_600_000;
/// A request's first try, and the default of `max_retries`.
const TRIES: usize = 7;
/// Every key and token starts with this.
const SECRET: &str = "sk-secret-";

pub(super) struct World {
    pub(super) plan: Plan,
    rng: Rng,
    pub(super) history: History,
    pub(super) violation: Option<String>,
    pub(super) weather: Weather,
    pub(super) process: Process,
    /// When the current process started, or else the time now.
    clock_ms: u64,
    next_serial: u64,
    pub(super) servings: Vec<Serving>,
    batches: batches::Batches,
    pub(super) effects: Vec<Effect>,
    /// Whether anything has happened that may leave a bill unknown.
    pub(super) has_cause_for_doubt: bool,
    /// The subjects that have met a fault of their own, which may fail their task.
    pub(super) unlucky: BTreeSet<u32>,
    pub(super) consent: Consent,
}

/// What the person has asked for or agreed to.
#[derive(Default)]
pub(super) struct Consent {
    pub(super) caps: Caps,
    /// By subject, how many attempts may be paid for. The default is one.
    pub(super) attempts: BTreeMap<u32, u32>,
    /// The subjects whose variants may not run together: a redo or a retry has chosen them, or a sample a duplicate.
    pub(super) run_again: BTreeSet<u32>,
    pub(super) approved_orders: BTreeSet<String>,
    /// The subjects that the current run may work on, if not all.
    pub(super) subjects: Option<BTreeSet<u32>>,
    /// The messages that were cancelled before they ran, or erased.
    pub(super) withdrawn: BTreeSet<u32>,
    /// Those whose erasure has been asked for, whatever came of that.
    pub(super) maybe_erased: BTreeSet<u32>,
}

#[derive(Default)]
pub(super) struct Process {
    started: Option<Instant>,
    /// Cancelled from the kill or the exit until the runtime is dropped.
    dead: CancellationToken,
    /// Commits, requests and responses so far.
    steps: u32,
    commits: u32,
    pub(super) has_disk_failed: bool,
    /// Whom its workers' requests were about.
    pub(super) subjects: BTreeSet<u32>,
    /// By host, the subject of each request that got a 500 in an outage.
    met_errors: BTreeMap<String, Vec<u32>>,
    pub(super) tokens_in_spans: u64,
    /// Only for the message about a run that hangs.
    pub(super) last_stats: crate::Stats,
}

pub(super) struct Call {
    pub(super) method: Method,
    pub(super) url: Url,
    pub(super) headers: HeaderMap,
    pub(super) body: Bytes,
}

pub(super) struct Answer {
    pub(super) delay_ms: u64,
    pub(super) delivery: Delivery,
    pub(super) status: u16,
    pub(super) headers: Vec<(HeaderName, &'static str)>,
    pub(super) body: String,
    /// The serving that has reached Regie once this has.
    serving: Option<usize>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Delivery {
    Whole,
    Refused,
    /// The connection breaks before the response.
    Dropped,
    BrokenAfter(usize),
}

impl Answer {
    fn new(status: u16, body: String) -> Self {
        let headers = vec![(http::header::CONTENT_TYPE, "application/json")];
        Self { delay_ms: 20, delivery: Delivery::Whole, status, headers, body, serving: None }
    }

    fn json(body: &Value) -> Self {
        Self::new(200, body.to_string())
    }

    fn lost(delivery: Delivery) -> Self {
        Self { delivery, ..Self::new(200, String::new()) }
    }
}

impl Call {
    fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    fn key(&self) -> &str {
        self.headers
            .get("x-api-key")
            .map_or(self.header("authorization").trim_start_matches("Bearer "), |key| key.to_str().unwrap())
    }

    fn host(&self) -> &str {
        self.url.host_str().unwrap().trim_end_matches(".localhost")
    }
}

impl World {
    pub(super) fn new(plan: Plan, rng: Rng) -> Self {
        Self {
            plan,
            rng,
            history: History::default(),
            violation: None,
            weather: Weather::default(),
            process: Process::default(),
            clock_ms: START_MS,
            next_serial: 1,
            servings: Vec::new(),
            batches: batches::Batches::default(),
            effects: Vec::new(),
            has_cause_for_doubt: false,
            unlucky: BTreeSet::new(),
            consent: Consent::default(),
        }
    }

    pub(super) fn now(&self) -> u64 {
        self.clock_ms + self.age_ms()
    }

    fn age_ms(&self) -> u64 {
        self.process.started.map_or(0, |started| started.elapsed().as_millis() as u64)
    }

    pub(super) fn wait(&mut self, milliseconds: u64) {
        self.clock_ms += milliseconds;
        self.finish_due_batches();
    }

    /// Adds what the person did, or how a run ended, to the history.
    pub(super) fn tell(&mut self, what: String) {
        self.history.add(self.now() - START_MS, true, what);
    }

    fn log(&mut self, what: String) {
        self.history.add(self.now() - START_MS, false, what);
    }

    fn violate(&mut self, what: String) {
        if self.violation.is_none() {
            self.tell(format!("BROKEN: {what}"));
            self.history.is_closed = true;
            self.violation = Some(what);
        }
    }

    pub(super) fn forbid_secrets(&mut self, place: &str, text: &str) {
        if let Some(start) = text.find(SECRET) {
            self.violate(format!("a secret is in {place}: {}", crate::text::prefix(&text[start..], 60)));
        }
    }

    pub(super) fn variable(&self, name: &str) -> Option<String> {
        let account = if name == "MODEL_KEY" { self.weather.account } else { 0 };
        (name.ends_with("_KEY") || name.starts_with("TOKEN_")).then(|| format!("{SECRET}{name}-000{account}"))
    }

    fn serial(&mut self) -> u64 {
        self.next_serial += 1;
        self.next_serial
    }

    /// The token is cancelled by a kill.
    pub(super) fn start_process(&mut self, weather: Weather) -> CancellationToken {
        self.tell(format!("  {weather}"));
        (self.weather, self.process) = (weather, Process { started: Some(Instant::now()), ..Process::default() });
        self.process.dead.clone()
    }

    pub(super) fn end_process(&mut self, was_killed: bool) {
        if was_killed {
            self.tell("  killed".to_owned());
            self.forget_last_deliveries();
        }
        // Nothing tells an outage from a bad row if one task has used up its tries before another meets it.
        let is_lone = |met: &&Vec<u32>| met.iter().take(TRIES).all(|&subject| subject == met[0]);
        self.unlucky.extend(self.process.met_errors.values().filter(is_lone).filter_map(|met| met.first()));
        self.process.dead.cancel();
        self.clock_ms = self.now();
        self.process.started = None;
    }

    /// From here on, commits are the person's.
    pub(super) fn bury_process(&mut self) {
        self.process.dead = CancellationToken::new();
        self.finish_due_batches();
    }

    pub(super) fn is_process_alive(&self) -> bool {
        !self.process.dead.is_cancelled()
    }

    /// Whether the process lives, and all that it has written is on the disk.
    pub(super) fn is_process_sound(&self) -> bool {
        self.is_process_alive() && !self.process.has_disk_failed
    }

    /// Counts a step, after which the process may be dead.
    fn step(&mut self) {
        self.process.steps += 1;
        if self.weather.kill_at_step == Some(self.process.steps) {
            self.process.dead.cancel();
        }
    }

    pub(super) fn allows_commit(&mut self) -> bool {
        if self.process.started.is_none() {
            return !self.process.dead.is_cancelled();
        }
        self.step();
        self.process.commits += 1;
        let fails = self.weather.failing_commits.contains(&self.process.commits);
        if fails && !self.process.has_disk_failed {
            self.process.has_disk_failed = true;
            self.log("a commit fails".to_owned());
            self.forget_last_deliveries();
        }
        let is_allowed = !fails && !self.process.dead.is_cancelled();
        self.step();
        is_allowed
    }

    /// `None` if the process is dead.
    pub(super) fn handle(&mut self, call: &Call) -> Option<Answer> {
        self.step();
        if self.process.dead.is_cancelled() {
            return None;
        }
        self.finish_due_batches();
        let answer = match call.url.path() {
            _ if call.host() == "tools" => self.handle_tool(call),
            "/v1/messages" | "/v1/chat/completions" => self.handle_live(call),
            _ => self.handle_batch_route(call),
        };
        self.step();
        Some(answer)
    }

    pub(super) fn deliver(&mut self, answer: &Answer) {
        self.step();
        if let Some(serving) = answer.serving.filter(|_| self.is_process_sound()) {
            self.servings[serving].received_at = Some(self.now());
        }
    }
}
