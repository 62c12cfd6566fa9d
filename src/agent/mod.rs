//! An agent's definition, the pure loop, its guardrails and its events.
//!
//! A task is a tree of *branches*: its own conversation, and one more for each sub-agent, summary, workflow step or
//! judge. Its [`TaskState`] follows from its [`Record`]s. A branch's [`Conversation`] follows from its own events, and
//! names the next [`Step`]. Nothing here does I/O, reads a clock or awaits, apart from the user's [`Hooks`].

mod answer_shape;
mod branch;
mod calls;
mod compaction;
mod compiled;
mod conversation;
mod definition;
mod event;
mod hooks;
mod observer;
mod record;
mod result;
mod scoring;
mod start;
mod step;
mod stuck;
mod task;
#[cfg(test)]
mod tests;

pub(crate) use self::answer_shape::answer_shape;
pub(crate) use self::branch::BranchKind;
pub use self::branch::BranchPath;
use self::calls::CallState;
pub(crate) use self::calls::{Action, PendingCall};
pub(crate) use self::compaction::Compaction;
pub(crate) use self::compiled::{Callable, Callables, CompiledAgent, Declaration, Target};
pub(crate) use self::conversation::{BYTES_PER_TOKEN, BatchedRequest, Conversation, InputSize};
pub(crate) use self::definition::Role;
pub use self::definition::{Agent, Context, Escalation, Turn};
pub use self::event::{Approval, CallFault, Charge, Decision, Event, Nudge, Reused};
pub use self::hooks::{Hooks, Veto};
pub use self::observer::Observer;
pub use self::record::Record;
pub use self::result::{FailureKind, ParseFailureKindError, TaskError, TaskResult};
pub use self::scoring::Scoring;
pub(crate) use self::start::Origin;
pub use self::start::{Edit, Start};
pub(crate) use self::step::{Step, TaskLimits};
pub(crate) use self::task::{
    BASE, Begin, BranchEnd, Duplicate, Liveness, Money, Naming, Next, Past, Pending, Repeats, Spending, TaskKey,
    TaskState, Underway, UnknownCall, Waiting,
};
pub use self::task::{Original, Status};
