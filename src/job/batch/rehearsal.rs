//! Keeps simulated answers and real ones out of each other's stores.

use std::collections::BTreeSet;

use serde_json::json;

use crate::agent::{Agent, Event};
use crate::job::models::is_simulated;
use crate::job::{JobError, PreparedJob};
use crate::report::Fingerprints;
use crate::store::Archive;
use crate::store::sqlite::JournalCursor;
use crate::store::sqlite::format::fingerprint;

/// The kinds of model that a job's agents use.
#[derive(Clone, Copy)]
pub(super) struct ModelKinds {
    simulated: bool,
    real: bool,
}

impl ModelKinds {
    pub(super) fn of(job: &PreparedJob) -> Self {
        let models = || job.agents.iter().flat_map(Agent::members);
        Self {
            simulated: models().any(|model| is_simulated(&model.name)),
            real: models().any(|model| !is_simulated(&model.name)),
        }
    }

    /// Refuses a change from the `last_job` that would mix the two kinds. It reads the whole store.
    pub(super) fn check_fit(self, archive: &Archive, last_job: &Fingerprints) -> Result<(), JobError> {
        let mut simulated = BTreeSet::new();
        let mut has_real = false;
        archive.for_each_new_record(&mut JournalCursor::default(), |entry| match &entry.record.event {
            Event::Replied { model, .. } if is_simulated(model) => {
                simulated.insert(model.clone());
            }
            Event::Replied { .. } => has_real = true,
            _ => {}
        })?;
        // The first release allowed mixing. A store that has already left its rehearsal behind goes on.
        let last_was_simulated =
            simulated.iter().any(|model| last_job.values().any(|&part| part == fingerprint(&json!(model))));
        let stays_mixed = self.simulated && has_real;
        let why = if last_was_simulated && self.real && !stays_mixed {
            "it holds simulated answers, and the job's model has changed to a real one"
        } else if self.simulated && has_real && simulated.is_empty() {
            "it holds real answers, and the job's model has changed to a simulated one"
        } else {
            return Ok(());
        };
        let advice = "The two are never mixed: choose another output, or use --fresh to keep the old files as .bak";
        Err(JobError::file(archive.path(), format!("{why}. {advice}")))
    }
}
