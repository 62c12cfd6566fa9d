//! Calls or workflow steps that run side by side. One that is parked is tried again at each wake-up, so that
//! an approved call does not wait for its slow siblings.

use std::collections::VecDeque;

use futures::StreamExt;
use futures::future::{Join, Ready, join, ready};
use futures::stream::FuturesUnordered;

use super::inbox::WakeUps;

/// Whether a call or step is done, or has parked.
pub(crate) enum Attempted<Member, Output> {
    Done(Output),
    Parked(Member),
}

pub(crate) struct Siblings<'a, Member, Start, Running: Future> {
    wake_ups: &'a WakeUps,
    start: Start,
    at_once: usize,
    waiting: VecDeque<Member>,
    /// Each running member has the count of wake-ups at its start, by which it is known whether it missed one.
    running: FuturesUnordered<Join<Ready<u32>, Running>>,
    parked: Vec<(u32, Member)>,
    is_closed: bool,
}

impl<'a, Member, Output, Start, Running> Siblings<'a, Member, Start, Running>
where
    Start: Fn(Member) -> Running,
    Running: Future<Output = Attempted<Member, Output>>,
{
    pub(crate) fn new(wake_ups: &'a WakeUps, at_once: usize, start: Start) -> Self {
        Self {
            wake_ups,
            start,
            at_once,
            waiting: VecDeque::new(),
            running: FuturesUnordered::new(),
            parked: Vec::new(),
            is_closed: false,
        }
    }

    pub(crate) fn add(&mut self, member: Member) {
        if self.has_room() {
            self.running.push(join(ready(self.wake_ups.count()), (self.start)(member)));
        } else {
            self.waiting.push_back(member);
        }
    }

    fn has_room(&self) -> bool {
        !self.is_closed && self.running.len() < self.at_once
    }

    /// Starts no more members. Those that are running continue.
    pub(crate) fn close(&mut self) {
        self.is_closed = true;
    }

    pub(crate) fn has_parked(&self) -> bool {
        !self.parked.is_empty()
    }

    /// The output of the next member to be done, or `None` once none is running.
    pub(crate) async fn next(&mut self) -> Option<Output> {
        loop {
            let count = self.wake_ups.count();
            let woken = self.parked.extract_if(.., |(seen, _)| *seen != count);
            self.waiting.extend(woken.map(|(_, member)| member));
            while self.has_room()
                && let Some(member) = self.waiting.pop_front()
            {
                self.add(member);
            }

            let (seen, attempted) = if self.parked.is_empty() {
                self.running.next().await?
            } else {
                tokio::select! {
                    biased;
                    attempted = self.running.next() => attempted?,
                    () = self.wake_ups.more_than(count) => continue,
                }
            };
            match attempted {
                Attempted::Done(output) => return Some(output),
                Attempted::Parked(member) => self.parked.push((seen, member)),
            }
        }
    }
}
