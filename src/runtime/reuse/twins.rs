//! Tells the branches of a task apart that begin with the same request, such as three votes on one question.

use std::collections::HashMap;
use std::hash::BuildHasher;

use crate::agent::{Start, TaskState};

/// How many branches have started, by a hash of their first request. A collision only keeps a reply from being reused.
#[derive(Default)]
pub(in crate::runtime) struct Twins {
    counts: HashMap<u64, u32>,
    /// How many of the attempt's records they cover.
    counted: usize,
}

impl Twins {
    /// The [`twin`](Start::twin) of a branch that is about to start. `setup_of` gives the setup of a branch's agent.
    pub(in crate::runtime) fn count(
        &mut self,
        state: &TaskState,
        new: &Start,
        setup_of: impl Fn(&Start) -> u64,
    ) -> u32 {
        let hash = |start: &Start| {
            let files: Vec<_> = start.attachments.iter().map(|file| file.digest()).collect();
            foldhash::quality::FixedState::default().hash_one((setup_of(start), &start.prompt, files))
        };
        for record in &state.attempt()[self.counted..] {
            if let crate::agent::Event::Started(start) = &record.event {
                *self.counts.entry(hash(start)).or_default() += 1;
            }
        }
        self.counted = state.attempt().len();
        self.counts.get(&hash(new)).copied().unwrap_or(0)
    }
}
