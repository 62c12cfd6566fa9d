//! Which steps wait for which, and the order in which they become ready. Steps are known by position.

use std::collections::{BTreeMap, BTreeSet};

#[derive(Debug, Default)]
pub(super) struct Graph {
    /// Has every step as a key.
    needs: BTreeMap<usize, BTreeSet<usize>>,
    needed_by: BTreeMap<usize, BTreeSet<usize>>,
}

impl Graph {
    pub(super) fn add_step(&mut self, step: usize) {
        self.needs.entry(step).or_default();
    }

    pub(super) fn add_need(&mut self, step: usize, needed: usize) {
        self.needs.entry(step).or_default().insert(needed);
        self.needed_by.entry(needed).or_default().insert(step);
    }

    /// The steps that `step` waits for directly.
    pub(super) fn needs(&self, step: usize) -> impl Iterator<Item = usize> {
        self.needs.get(&step).into_iter().flatten().copied()
    }

    pub(super) fn schedule(&self) -> Schedule<'_> {
        let mut schedule = Schedule { graph: self, unmet_needs: BTreeMap::new(), ready: BTreeSet::new() };
        for (&step, needs) in &self.needs {
            if needs.is_empty() {
                schedule.ready.insert(step);
            } else {
                schedule.unmet_needs.insert(step, needs.len());
            }
        }
        schedule
    }

    /// Every step after those that it needs. The error is the steps of one cycle.
    pub(super) fn order(&self) -> Result<Vec<usize>, BTreeSet<usize>> {
        let mut schedule = self.schedule();
        let mut order = Vec::new();
        while let Some(step) = schedule.take_ready() {
            schedule.mark_ended(step);
            order.push(step);
        }
        if schedule.unmet_needs.is_empty() { Ok(order) } else { Err(schedule.find_cycle()) }
    }
}

/// One pass through a [`Graph`].
pub(super) struct Schedule<'a> {
    graph: &'a Graph,
    /// How many steps each step that is not ready still waits for.
    unmet_needs: BTreeMap<usize, usize>,
    ready: BTreeSet<usize>,
}

impl Schedule<'_> {
    pub(super) fn take_ready(&mut self) -> Option<usize> {
        self.ready.pop_first()
    }

    pub(super) fn mark_ended(&mut self, step: usize) {
        for &waiting in self.graph.needed_by.get(&step).into_iter().flatten() {
            let Some(unmet) = self.unmet_needs.get_mut(&waiting) else { continue };
            *unmet -= 1;
            if *unmet == 0 {
                self.unmet_needs.remove(&waiting);
                self.ready.insert(waiting);
            }
        }
    }

    /// Each step that never became ready waits for another such step, so following them leads round a cycle.
    fn find_cycle(&self) -> BTreeSet<usize> {
        let mut seen = BTreeSet::new();
        let mut cycle = BTreeSet::new();
        let mut next = self.unmet_needs.keys().next().copied();
        while let Some(step) = next
            && !cycle.contains(&step)
        {
            if !seen.insert(step) {
                cycle.insert(step);
            }
            next = self.graph.needs(step).find(|needed| self.unmet_needs.contains_key(needed));
        }
        cycle
    }
}

/// A set of steps at one bit each, since every step of a long chain has all those before it.
#[derive(Clone, Debug, Default)]
pub(super) struct StepSet(Vec<u64>);

impl StepSet {
    pub(super) fn contains(&self, step: usize) -> bool {
        self.0.get(step / 64).is_some_and(|word| word & (1 << (step % 64)) != 0)
    }

    pub(super) fn insert(&mut self, step: usize) {
        self.grow(step / 64 + 1);
        self.0[step / 64] |= 1 << (step % 64);
    }

    pub(super) fn insert_all(&mut self, other: &Self) {
        self.grow(other.0.len());
        for (word, other_word) in self.0.iter_mut().zip(&other.0) {
            *word |= other_word;
        }
    }

    fn grow(&mut self, words: usize) {
        if self.0.len() < words {
            self.0.resize(words, 0);
        }
    }
}
