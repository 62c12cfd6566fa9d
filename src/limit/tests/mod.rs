//! The scheduler through its admission, on tokio's paused clock and with no server.

mod cap_property;
mod faults;
mod finishing;
mod memory;
mod money;
mod pools;
mod rates;
mod tools;

use std::pin::pin;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::join_all;
use tokio::time::{Instant, sleep};

use super::retry_plan::Judgement;
use super::*;
use crate::usage::{Spend, Usage, Usd};

const OUTAGE_TIMEOUT: Duration = Duration::from_secs(600);
const SETTINGS: Settings =
    Settings { budget: None, concurrency: 100, memory: 1 << 30, outage_timeout: OUTAGE_TIMEOUT, mode: Mode::Job };

/// One provider with two models, and one tool.
struct Rig {
    admission: Arc<Admission>,
    routes: [RouteId; 2],
    tool: Arc<ToolHealth>,
    began: Instant,
}

impl Rig {
    fn new(settings: Settings, limits: Limits) -> Self {
        Self::after_restart(settings, limits, Usd::ZERO)
    }

    fn after_restart(settings: Settings, limits: Limits, spent: Usd) -> Self {
        let mut scheduler = Scheduler::new(settings);
        scheduler.set_spent(spent, Usd::ZERO);
        let add_route = |model: &str| scheduler.add_route((&"p".into(), limits), (&model.into(), Limits::default()));
        let routes = ["p/a", "p/b"].map(add_route);
        let tool = scheduler.add_tool("the tool".to_owned());
        Self { admission: Admission::start(scheduler), routes, tool, began: Instant::now() }
    }

    fn plain() -> Self {
        Self::new(SETTINGS, Limits::default())
    }

    fn capped(dollars: u64) -> Self {
        Self::new(Settings { budget: Some(usd(dollars)), ..SETTINGS }, Limits::default())
    }

    fn entry(&self) -> TaskEntry {
        TaskEntry::new(&self.admission, None)
    }

    /// A request whose input costs `dollars`, whose output is free, and that has 2,000 tokens by estimate.
    fn demand(&self, dollars: u64) -> Demand {
        Demand {
            route: self.routes[0],
            budget: None,
            quote: Quote {
                input_tokens: 0,
                input_usd: usd(dollars),
                usd_per_output_token: Usd::ZERO,
                max_output: 1000,
            },
            likely_input: 1000,
            footprint: Footprint::default(),
            longest_reply: None,
            too_low: None,
            timeout: Duration::from_secs(600),
            task_began: Instant::now() + Duration::from_nanos(1),
            has_other_models: false,
            has_fallback: false,
            has_other_member: false,
            failures: 0,
        }
    }

    async fn admit(&self, entry: &TaskEntry) -> Reservation {
        entry.admit(self.demand(0)).await.unwrap()
    }

    /// The choice among the first `models` for a request that has not failed.
    fn choose(&self, models: usize) -> Result<Vec<usize>, StopReason> {
        self.admission.choose(&self.routes[..models], &RetryPlan::new(models, DispatchHistory::default()))
    }

    fn millis(&self) -> u128 {
        self.began.elapsed().as_millis()
    }
}

impl TaskEntry {
    async fn admit(&self, demand: Demand) -> Result<Reservation, NotAdmitted> {
        self.admit_any(vec![demand]).await
    }
}

fn usd(dollars: u64) -> Usd {
    Usd::new(1.0) * dollars
}

fn dollars(amount: u64) -> Spend {
    Spend { usd: usd(amount), tokens: 0 }
}

/// A new task that is guessed to cost this much.
fn new_task(dollars: u64) -> Arrival {
    let cost = CostGuess { request: usd(dollars), requests: 1, cap: None };
    Arrival::New(TaskNeeds { cost, ..TaskNeeds::default() })
}

fn succeed(reservation: Reservation, cost: u64) {
    reservation.settle_reply(Bill::Known(dollars(cost)), None, HeaderLimits::default());
}

fn failure(class: FailureClass) -> Failure<'static> {
    Failure { class, message: "no", retry_after: None }
}

fn fail(reservation: Reservation, class: FailureClass, history: &mut DispatchHistory) -> Judgement {
    reservation.settle_failure(Bill::Nothing, failure(class), HeaderLimits::default(), history)
}

fn fail_once(reservation: Reservation, class: FailureClass) -> Judgement {
    fail(reservation, class, &mut DispatchHistory::default())
}

fn is_pending(future: impl Future) -> bool {
    future.now_or_never().is_none()
}
