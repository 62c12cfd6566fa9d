//! Finds the requests for which a provider refuses a whole batch, so that they fail alone.
//!
//! The members of a refused batch are sent again in three: those that the refusal names, and two halves of the rest.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use crate::agent::BranchPath;

/// The task and the branch that made a request. Unlike a member's id, it is the same when the request is sent again.
pub(in crate::runtime) type Requester = (Arc<str>, Option<BranchPath>);

#[derive(Default)]
pub(super) struct Suspects {
    groups: HashMap<Requester, u64>,
    last_group: u64,
}

impl Suspects {
    /// `named` are indexes into `requesters`, in ascending order.
    pub(super) fn add_refused(&mut self, requesters: Vec<Requester>, named: &[usize]) {
        let first_half = requesters.len().saturating_sub(named.len()).div_ceil(2);
        let mut unnamed = 0;
        for (index, requester) in requesters.into_iter().enumerate() {
            let group = if named.binary_search(&index).is_ok() {
                1
            } else {
                unnamed += 1;
                if unnamed <= first_half { 2 } else { 3 }
            };
            self.groups.insert(requester, self.last_group + group);
        }
        self.last_group += 3;
    }

    /// Divides requests into the batches to send. Those that were never refused stay together.
    pub(super) fn separate<T>(&mut self, requests: Vec<T>, requester: impl Fn(&T) -> &Requester) -> Vec<Vec<T>> {
        let mut batches = BTreeMap::<_, Vec<_>>::new();
        for request in requests {
            batches.entry(self.groups.remove(requester(&request))).or_default().push(request);
        }
        batches.into_values().collect()
    }
}
