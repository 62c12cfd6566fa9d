//! Keeps simulated answers and real ones out of each other's stores.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::agent::Event;
use crate::job::models::is_simulated;
use crate::job::{JobError, PreparedJob};
use crate::report::Fingerprints;
use crate::store::Archive;
use crate::store::sqlite::JournalCursor;
use crate::store::sqlite::format::fingerprint;

/// Whether each of a job's agents is simulated. All models of one agent are of the same kind.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct ModelKinds(BTreeMap<String, bool>);

impl ModelKinds {
    /// The name under which a run keeps its job's.
    pub(super) const NOTE: &str = "simulated agents";

    pub(super) fn of(job: &PreparedJob) -> Self {
        Self(job.agents.iter().map(|agent| (agent.name().to_owned(), is_simulated(agent.model.name()))).collect())
    }

    fn has(&self, simulated: bool) -> bool {
        self.0.values().any(|&kind| kind == simulated)
    }

    /// Whether an agent has become `simulated` since `last`, or the job has lost its last agent of the other kind.
    fn has_turned(&self, last: &Self, simulated: bool) -> bool {
        let has_turned = |(name, &kind): (&String, &bool)| kind == simulated && last.0.get(name) == Some(&!simulated);
        self.0.iter().any(has_turned) || (last.has(!simulated) && !self.has(!simulated))
    }

    /// Refuses a job that would mix the two kinds in the store. `changed_from` is the last job, if it was another.
    /// It may read the whole store.
    pub(super) fn check_fit(&self, archive: &Archive, changed_from: Option<&Fingerprints>) -> Result<(), JobError> {
        let last = archive.note::<Self>(Self::NOTE)?;
        if last.as_ref().is_some_and(|last| last.0 == self.0) {
            return Ok(());
        }
        let replies = Replies::of(archive)?;
        let is_first_rehearsal = changed_from.is_some() && self.has(true) && replies.simulated.is_empty();
        let (turned_real, turned_simulated) = match &last {
            Some(last) => (
                self.has_turned(last, false) || (self.has(false) && !last.has(false)),
                self.has_turned(last, true) || is_first_rehearsal,
            ),
            // The store is from an earlier release. The first allowed mixing, so one that has already left its
            // rehearsal behind continues.
            None => {
                let last_parts = || changed_from.into_iter().flat_map(Fingerprints::values);
                let was_named = |model: &Arc<str>| last_parts().any(|&part| part == fingerprint(&json!(model)));
                let was_simulated = replies.has_simulated_backup || replies.simulated.iter().any(was_named);
                (was_simulated && self.has(false) && !(self.has(true) && replies.has_real), is_first_rehearsal)
            }
        };
        let why = if turned_real && !replies.simulated.is_empty() {
            "it holds simulated answers, and the job's model has changed to a real one"
        } else if turned_simulated && replies.has_real {
            "it holds real answers, and the job's model has changed to a simulated one"
        } else {
            return Ok(());
        };
        let advice = "The two are never mixed: choose another output, or use --fresh to keep the old files as .bak";
        Err(JobError::file(archive.path(), format!("{why}. {advice}")))
    }
}

/// Who has replied in a store.
#[derive(Default)]
struct Replies {
    simulated: BTreeSet<Arc<str>>,
    has_real: bool,
    /// Whether a simulated model took over from a real one, as a fallback or by escalation.
    has_simulated_backup: bool,
}

impl Replies {
    fn of(archive: &Archive) -> Result<Self, JobError> {
        let mut replies = Self::default();
        let mut asked_real = HashSet::new();
        archive.for_each_new_record(&mut JournalCursor::default(), |entry| {
            let branch = || (entry.key, entry.record.thread.clone());
            match &entry.record.event {
                Event::Requested { model, .. } if !is_simulated(model) => {
                    asked_real.insert(branch());
                }
                Event::Started(_) | Event::Ended { .. } => {
                    asked_real.remove(&branch());
                }
                Event::Replied { model, .. } if is_simulated(model) => {
                    replies.has_simulated_backup |= asked_real.contains(&branch());
                    replies.simulated.insert(Arc::clone(model));
                }
                Event::Replied { .. } => replies.has_real = true,
                _ => {}
            }
        })?;
        Ok(replies)
    }
}
