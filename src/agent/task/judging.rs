//! What a task's journal says of its judges and scores.
//!
//! Judges are branches that start after the task's own end, and the scores are recorded after them.

use super::TaskState;
use crate::agent::{BranchPath, Event, Scoring};

impl TaskState {
    fn scorings(&self) -> impl DoubleEndedIterator<Item = &Scoring> {
        self.after_end().iter().filter_map(|record| match &record.event {
            Event::Scored(scoring) => Some(&**scoring),
            _ => None,
        })
    }

    /// The latest scores, unless the row has been edited since.
    pub(crate) fn current_scoring(&self) -> Option<&Scoring> {
        let is_news = |event: &&Event| matches!(event, Event::Scored(_) | Event::Edited(_));
        let latest = self.after_end().iter().map(|record| &record.event).rfind(is_news)?;
        if let Event::Scored(scoring) = latest { Some(scoring) } else { None }
    }

    /// Whether no judge was cut off, and the scores are of `version`. Without a version, any scores will do, or none.
    pub(super) fn is_scored(&self, version: Option<i64>) -> bool {
        match self.after_end().iter().map(|record| &record.event).rfind(|event| !event.is_correction()) {
            Some(Event::Scored(scoring)) => version.is_none_or(|version| version == scoring.version),
            Some(_) => false,
            None => version.is_none(),
        }
    }

    /// The next run asks such a judge again.
    pub(crate) fn has_failed_judge(&self) -> bool {
        self.scorings().next_back().is_some_and(Scoring::has_failed_judge)
    }

    /// Whether the task has ended, has its scores, and has no judge to ask again.
    pub(super) fn needs_nothing(&self, version: Option<i64>) -> bool {
        self.has_ended() && self.is_scored(version) && !(version.is_some() && self.has_failed_judge())
    }

    /// The hash that this judge's scripts had when the task was first scored with one.
    pub(crate) fn first_code(&self, judge: i64) -> Option<i64> {
        self.scorings().flat_map(|scoring| &scoring.code).find(|&&(of, _)| of == judge).map(|&(_, code)| code)
    }

    /// Whether the judge's branch `name` failed, and the task has been scored since.
    pub(crate) fn failed_before_scoring(&self, name: &str) -> bool {
        let records = self.after_end().iter();
        let mut since_failure =
            records.skip_while(|record| record.event.failure().is_none() || record.branch.as_deref() != Some(name));
        since_failure.any(|record| matches!(record.event, Event::Scored(_)))
    }

    /// The branch that last asked a judge's `question`. After a failure it is asked in a numbered one.
    pub(crate) fn last_asking(&self, question: &str) -> Option<&BranchPath> {
        self.after_end()
            .iter()
            .rev()
            .filter_map(|record| record.branch.as_ref())
            .find(|path| path.step() == Some(question))
    }
}
