//! The money of outcomes that no task has taken, as when their rows were edited, removed or left out of the run.
//!
//! Each would hold its worst case for as long as that lasts. It is lowered to the cost of its reply: in the scheduler
//! as soon as its batch is downloaded, and in the store at the start and the end of a run, when no journal is in use.
//! There a reply that its task no longer waits for also becomes billed.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Batches, store_failed};
use crate::limit::StopReason;
use crate::model::Model;
use crate::store::batch_log::CostOfOutcome;
use crate::usage::Usd;

/// Prices the outcomes of these models.
pub(in crate::runtime) fn cost_of_outcome<'a>(models: impl IntoIterator<Item = &'a Model>) -> CostOfOutcome {
    let by_name: HashMap<_, _> = models.into_iter().map(|model| (Arc::clone(&model.name), model.clone())).collect();
    Arc::new(move |model, outcome| by_name.get(model)?.cost_in_batch(outcome))
}

impl Batches {
    /// For a batch of an earlier run that has just been closed, before any of its tasks continues.
    pub(super) async fn release_surplus(&self, label: &str, model: &Arc<str>) -> Result<(), StopReason> {
        let surpluses = self.log.surpluses(label, model, &self.cost_of_outcome).await.map_err(store_failed)?;
        self.admission.release_awaited(surpluses.iter().map(|&(_, surplus)| surplus).sum());
        self.released.lock().extend(surpluses);
        Ok(())
    }

    /// What the scheduler has given back of a member's reservation ahead of its task.
    pub(in crate::runtime) fn take_released(&self, member: &str) -> Usd {
        self.released.lock().remove(member).unwrap_or_default()
    }

    /// To be called once no task is live. If it fails, the next run does it.
    pub(in crate::runtime) async fn lower_unclaimed(&self) {
        let _ = self.log.lower_unclaimed(&self.cost_of_outcome).await;
    }
}
