//! One task's journal, as `regie show` and the page show it.

use serde::Serialize;

use crate::agent::{Money, Pending, Record};
use crate::store::{Archive, Result};

#[derive(Serialize)]
pub(crate) struct TaskSteps {
    pub(crate) steps: Vec<Step>,
    /// Of all attempts.
    pub(crate) money: Money,
}

#[derive(Serialize)]
pub(crate) struct Step {
    #[serde(flatten)]
    pub(crate) record: Record,
    /// Set for a request or a call that has no outcome.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) pending: Option<Pending>,
}

impl TaskSteps {
    pub(crate) fn of(archive: &Archive, task: &str) -> Result<Self> {
        let _snapshot = archive.snapshot()?;
        let (state, liveness) = (archive.state(task)?, archive.liveness(task)?);
        let (money, mut pending) = (state.money(&liveness), state.pending(&liveness));
        let step = |(position, record)| Step { record, pending: pending.remove(&position) };
        Ok(Self { steps: state.into_records().into_iter().enumerate().map(step).collect(), money })
    }
}
