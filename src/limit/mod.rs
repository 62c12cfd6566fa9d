//! Budgets, rates, task slots, and the health of models and tools.
//!
//! One [`Scheduler`] owns all of them, and does no I/O. [`Admission`] puts it behind a lock and a timer. A
//! task gets a [`TaskEntry`] there, and through that its slot and a [`Reservation`] for each request.

mod admission;
mod budget;
mod control;
mod declared_limits;
mod failure;
mod finishing;
mod forecast;
mod health;
mod held;
mod learned_limits;
mod memory;
mod model_queue;
mod obstacle;
mod output_limit;
mod rejections;
mod request;
mod reservation;
mod retry_plan;
mod scheduler;
mod stop;
mod task_entry;
#[cfg(test)]
mod tests;
mod tool_evidence;
mod tool_pacer;
mod tool_throttle;

use std::time::Duration;

pub(crate) use self::admission::Admission;
pub use self::budget::Budget;
use self::budget::{Balance, NodeId, WhenSpent};
pub(crate) use self::budget::{Bill, BudgetNode};
pub use self::control::{Control, ControlError};
use self::declared_limits::Load;
pub(crate) use self::declared_limits::{HeaderLimits, Lane, Limits};
pub(crate) use self::failure::{Dispatch, DispatchHistory, Failure, FailureClass, Hint};
pub(crate) use self::forecast::CostGuess;
pub(crate) use self::health::Blame;
use self::held::Held;
pub(crate) use self::held::{Hold, Release};
pub(crate) use self::memory::Footprint;
use self::model_queue::QueueKey;
use self::obstacle::Obstacle;
pub use self::obstacle::Wait;
pub(crate) use self::output_limit::Quote;
use self::request::{Answer, Grant};
pub(crate) use self::request::{Demand, NotAdmitted, RouteId};
pub(crate) use self::reservation::Reservation;
use self::retry_plan::Judgement;
pub(crate) use self::retry_plan::{RetryDecision, RetryPlan};
pub(crate) use self::scheduler::{
    Arrival, BudgetNeed, LeaseTerms, Mode, Scheduler, Settings, TaskNeeds, ToolHealth, ToolId,
};
pub use self::stop::StopReason;
pub(crate) use self::task_entry::TaskEntry;
pub(crate) use self::tool_evidence::{Suspect, Symptom, Verdict};
pub(crate) use self::tool_pacer::ToolPacer;
pub use self::tool_pacer::{ParseRateError, Rate};
pub(crate) use self::tool_throttle::Refused;

/// How far a pace may catch up after a late timer. tokio's timers tick in milliseconds, so with no
/// slack a rate of 2,000 a second would be halved.
const TIMER_SLACK: Duration = Duration::from_millis(10);

/// A request or call that has not left this long after its rate allowed it is paced again. Otherwise all that
/// were allowed while a store stalled would leave at once.
pub(crate) const ADMISSION_LIFETIME: Duration = Duration::from_millis(500);
