//! The handle, the actors behind it, and the code that turns the loop's steps into I/O.
//!
//! ```text
//! Runtime::submit -- task slot --> lifecycle (one small future for each live task: load, park, finish)
//!                                      |
//!   root supervisor                    v
//!    |- agent supervisor ---- agent actor, one for each branch --> steps: request, calls
//!    `- tool supervisors ---- worker actors <---------------------------------------'
//! ```
//!
//! The modules are listed from the lowest up, and each imports only from those before it.

// Types that all the other modules use.
pub(crate) mod footprint;
mod halt;
mod inbox;
mod siblings;

mod flow;

mod scorer;

// What all tasks share.
mod actors;
mod approvals;

mod reuse;

mod registry;
mod sessions;
mod shared;

// One live task.
mod journal;

mod attachments;

mod batches;

mod batched_dispatch;
mod branch;

mod judges;
mod steps;

// A task from its submission to its result.
mod task;

mod open_task;

mod lifecycle;

// The runtime as a program sees it.
mod stats;

mod handle;

mod builder;

use self::actors::SupervisorMessage;
use self::batched_dispatch::BatchedDispatch;
use self::batches::Batches;
use self::branch::{Branch, ChildBranch};
pub use self::builder::RuntimeBuilder;
pub(crate) use self::flow::{Flow, FlowNeeds, StepRunner};
use self::halt::Result;
pub(crate) use self::halt::{Halt, WorstHalt};
pub use self::handle::Runtime;
use self::inbox::Inbox;
pub(crate) use self::inbox::WakeUps;
use self::journal::Journal;
pub use self::registry::BuildError;
pub(crate) use self::registry::Lineup;
use self::registry::Route;
pub(crate) use self::scorer::{JudgeRunner, Scorer, Verdicts};
use self::shared::Shared;
pub(crate) use self::siblings::{Attempted, Siblings};
pub use self::stats::Stats;
#[cfg(feature = "job")]
pub use self::steps::trial::ModelTrial;
#[cfg(feature = "job")]
pub(crate) use self::steps::trial::Trial;
pub(crate) use self::task::{OutcomeQueue, TaskOutcome};
pub use self::task::{Task, TaskHandle, Unfinished, Update, Updates};
