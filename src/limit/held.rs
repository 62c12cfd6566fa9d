//! Requests and calls that wait for evidence, with their task's slot given back.
//!
//! The evidence can only come from other tasks, which need the slot.

use tokio::sync::oneshot;

use super::StopReason;

/// How a hold ends.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Release {
    TryAgain,
    /// The task fails, for this reason.
    GiveUp(String),
    Stopped(StopReason),
}

/// Resolves when a held request or call is released.
pub(crate) type Hold = oneshot::Receiver<Release>;

/// A list of held requests or calls. The owner uses each one's `Note` to choose which to release, and how.
#[derive(Debug)]
pub(super) struct Held<Note> {
    waiters: Vec<(Note, oneshot::Sender<Release>)>,
}

impl<Note> Held<Note> {
    pub(super) fn new() -> Self {
        Self { waiters: Vec::new() }
    }

    pub(super) fn add(&mut self, note: Note) -> Hold {
        let (sender, hold) = oneshot::channel();
        self.waiters.push((note, sender));
        hold
    }

    /// The notes of those who still wait. A cancelled task only drops its receiver.
    pub(super) fn notes(&self) -> impl Iterator<Item = &Note> {
        self.waiters.iter().filter(|(_, sender)| !sender.is_closed()).map(|(note, _)| note)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.notes().next().is_none()
    }

    pub(super) fn release_all(&mut self, release: impl Fn(Note) -> Release) {
        for (note, sender) in self.waiters.drain(..) {
            let _ = sender.send(release(note));
        }
    }

    /// Lets the waiter with the lowest note try again. Among equals that is the newest, which is the least likely to
    /// belong to the same stretch of bad rows as those that failed.
    pub(super) fn release_lowest(&mut self)
    where
        Note: Ord,
    {
        self.waiters.retain(|(_, sender)| !sender.is_closed());
        let lowest = (0..self.waiters.len()).rev().min_by_key(|&position| &self.waiters[position].0);
        if let Some(position) = lowest {
            let (_, sender) = self.waiters.remove(position);
            let _ = sender.send(Release::TryAgain);
        }
    }
}
