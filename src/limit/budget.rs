//! The tree of budgets: job, user, task and sub-agent.
//!
//! Only the scheduler changes a balance. A node still has a lock of its own, because a [`Budget`] can be
//! read at any time, and can be shared by several runtimes.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::{Mutex, MutexGuard};

use super::forecast::Forecast;
use crate::usage::{Spend, Usd};

/// The requests in flight reserve at most a quarter of a shared budget's money, since a kill puts all of that in doubt.
const STAKE_DIVISOR: u64 = 4;

/// A hard cap that several tasks share, such as one user's spending for a day. Clones share it.
///
/// A new task waits while the money left is needed by those that have started. A task that is short of it
/// lowers its output limit, and then fails as `budget`. The runtime's own budget is different: reaching
/// that stops the runtime, and its tasks can continue later.
#[derive(Clone, Debug)]
pub struct Budget(pub(crate) Arc<BudgetNode>);

impl Budget {
    /// A budget of `cap`, of which `spent` is already gone.
    pub fn new(cap: Usd, spent: Usd) -> Self {
        Self::within(None, cap, spent)
    }

    /// A budget whose tasks are charged to `outer` too.
    pub(crate) fn within(outer: Option<&Self>, cap: Usd, spent: Usd) -> Self {
        let mut balance = Balance::shared(Some(cap), WhenSpent::FailTask);
        balance.billed.usd = spent;
        Self(BudgetNode::new(outer.map(|outer| Arc::clone(&outer.0)), balance))
    }

    /// What is not yet spent.
    pub fn left(&self) -> Usd {
        self.0.balance().left().usd
    }
}

/// A cap within its parent's cap. What it reserves or spends, every ancestor does too.
///
/// The job's node is the root of every path. It is nobody's `parent`, since a [`Budget`] is made before
/// its runtime is known.
#[derive(Debug)]
pub(crate) struct BudgetNode {
    id: NodeId,
    parent: Option<Arc<BudgetNode>>,
    balance: Mutex<Balance>,
}

/// Tells nodes apart, and orders them by age.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct NodeId(u64);

impl BudgetNode {
    pub(super) fn new(parent: Option<Arc<Self>>, balance: Balance) -> Arc<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Arc::new(Self { id: NodeId(NEXT_ID.fetch_add(1, Relaxed)), parent, balance: Mutex::new(balance) })
    }

    /// The node of one task or sub-agent. What is already `spent` is not passed on, since the ancestors
    /// have counted it.
    pub(crate) fn for_branch(parent: Option<Arc<Self>>, cap: Spend, spent: Spend) -> Arc<Self> {
        Self::new(parent, Balance { cap, billed: spent, forecast: None, ..Balance::shared(None, WhenSpent::FailTask) })
    }

    pub(super) fn id(&self) -> NodeId {
        self.id
    }

    /// Whoever holds several of these locks takes them from child to parent.
    pub(super) fn balance(&self) -> MutexGuard<'_, Balance> {
        self.balance.lock()
    }

    /// The nodes from `first` upwards, and then the `job`'s.
    pub(super) fn path<'a>(first: Option<&'a Self>, job: &'a Self) -> impl Iterator<Item = &'a Self> {
        std::iter::successors(first, |node| node.parent.as_deref()).chain([job])
    }

    /// Whether this node or an ancestor caps money, and not only tokens.
    pub(crate) fn caps_money(&self) -> bool {
        self.balance().cap.usd < Usd::MAX || self.parent.as_ref().is_some_and(|parent| parent.caps_money())
    }
}

/// What happens when a budget cannot pay for a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum WhenSpent {
    StopJob,
    FailTask,
}

/// What takes the place of a reservation once its request is over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Bill {
    /// The provider did not charge for it.
    Nothing,
    Known(Spend),
    /// The whole reservation counts as spent.
    Unknown,
}

#[derive(Debug)]
pub(super) struct Balance {
    pub(super) cap: Spend,
    pub(super) when_spent: WhenSpent,
    pub(super) billed: Spend,
    pub(super) in_doubt: Spend,
    pub(super) reserved: Spend,
    pub(super) in_flight: usize,
    /// Money beyond the cap that a lease could still add to it. Requests are sized as if it had.
    pub(super) leasable: Usd,
    /// Kept by a node that several tasks share.
    pub(super) forecast: Option<Forecast>,
}

impl Balance {
    pub(super) fn shared(cap: Option<Usd>, when_spent: WhenSpent) -> Self {
        Self {
            cap: Spend { usd: cap.unwrap_or(Usd::MAX), ..Spend::UNLIMITED },
            when_spent,
            billed: Spend::default(),
            in_doubt: Spend::default(),
            reserved: Spend::default(),
            in_flight: 0,
            leasable: Usd::ZERO,
            forecast: Some(Forecast::default()),
        }
    }

    pub(super) fn is_capped(&self) -> bool {
        self.cap != Spend::UNLIMITED
    }

    pub(super) fn is_shared(&self) -> bool {
        self.forecast.is_some()
    }

    pub(super) fn spent(&self) -> Spend {
        self.billed + self.in_doubt
    }

    /// What is not spent, whether or not it is reserved.
    pub(super) fn left(&self) -> Spend {
        self.cap - self.spent()
    }

    /// What is left, or would be with a larger lease.
    pub(super) fn within_reach(&self) -> Spend {
        self.left() + Spend { usd: self.leasable, tokens: 0 }
    }

    /// Whether the cap covers `amount` beside the reservations in flight.
    pub(super) fn covers(&self, amount: Spend) -> bool {
        let all = self.reserved + amount;
        !self.is_capped() || all.min(self.left()) == all
    }

    /// Whether `amount` would put too much of the budget in flight at once. One request may always go.
    pub(super) fn is_too_much_at_stake(&self, amount: Spend) -> bool {
        let most = self.within_reach().usd.per(STAKE_DIVISOR);
        self.is_shared() && self.is_capped() && self.reserved.usd > Usd::ZERO && self.reserved.usd + amount.usd > most
    }

    pub(super) fn reserve(&mut self, amount: Spend) {
        self.reserved = self.reserved + amount;
        self.in_flight += 1;
    }

    pub(super) fn settle(&mut self, amount: Spend, bill: Bill) {
        self.reserved = self.reserved - amount;
        self.in_flight -= 1;
        match bill {
            Bill::Nothing => {}
            Bill::Known(cost) => self.billed = self.billed + cost,
            Bill::Unknown => self.in_doubt = self.in_doubt + amount,
        }
    }
}
