//! Why a branch has no answer.

use crate::agent::TaskError;
use crate::limit::StopReason;

#[derive(Clone, Debug)]
pub(crate) enum Halt {
    Failed(TaskError),
    /// It can continue only after a wake-up, such as a person's decision or the end of a batch.
    Parked,
    /// Boxed, since a task's futures have room for a halt many times.
    Stopped(Box<StopReason>),
    Cancelled,
}

pub(crate) type Result<T, E = Halt> = std::result::Result<T, E>;

impl From<TaskError> for Halt {
    fn from(error: TaskError) -> Self {
        Self::Failed(error)
    }
}

impl From<StopReason> for Halt {
    fn from(reason: StopReason) -> Self {
        Self::Stopped(Box::new(reason))
    }
}

/// Why steps or calls that ran side by side did not all end: the most serious of their halts.
#[derive(Default)]
pub(crate) struct WorstHalt(Option<Halt>);

impl WorstHalt {
    pub(crate) fn add(&mut self, halt: Halt) {
        if self.0.as_ref().is_none_or(|worst| severity(&halt) > severity(worst)) {
            self.0 = Some(halt);
        }
    }

    pub(crate) fn into_result(self) -> Result<()> {
        match self.0 {
            Some(halt) => Err(halt),
            None => Ok(()),
        }
    }
}

/// A stop outranks a failure, since the failure will be found again when the task continues.
fn severity(halt: &Halt) -> u8 {
    match halt {
        Halt::Parked => 0,
        Halt::Failed(_) => 1,
        Halt::Stopped(_) | Halt::Cancelled => 2,
    }
}
