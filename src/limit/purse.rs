//! The money and tokens of one task, sub-agent or user.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::usage::{Spend, Usd};

/// A hard cap that several tasks share, such as one user's spending for a day. Clones share it.
///
/// A task that is short of it lowers its output limit, and then fails as `budget`. The runtime's
/// own budget is different: reaching that stops the runtime, and its tasks can go on later.
#[derive(Clone, Debug)]
pub struct Budget(pub(crate) Arc<Purse>);

impl Budget {
    /// A budget of `cap`, of which `spent` is already gone.
    pub fn new(cap: Usd, spent: Usd) -> Self {
        Self::within(None, cap, spent)
    }

    /// A budget whose tasks are charged to `outer` too.
    pub(crate) fn within(outer: Option<&Self>, cap: Usd, spent: Usd) -> Self {
        let outer = outer.map(|outer| Arc::clone(&outer.0));
        Self(Purse::new(outer, Spend { usd: cap, ..Spend::UNLIMITED }, Spend { usd: spent, tokens: 0 }))
    }

    /// What is not yet spent.
    pub fn left(&self) -> Usd {
        self.0.cap.usd - self.0.books.lock().spent.usd
    }
}

/// A cap within its parent's cap. What it reserves or spends, every ancestor does too.
#[derive(Debug)]
pub(crate) struct Purse {
    parent: Option<Arc<Purse>>,
    cap: Spend,
    books: Mutex<Books>,
    /// Only the outermost purse's is used, since a settlement anywhere beneath it may free money.
    settled: Notify,
}

#[derive(Debug, Default)]
struct Books {
    spent: Spend,
    reserved: Spend,
}

impl Purse {
    /// What is already `spent` is not passed on, since the parent has counted it by itself.
    pub(crate) fn new(parent: Option<Arc<Purse>>, cap: Spend, spent: Spend) -> Arc<Self> {
        let books = Mutex::new(Books { spent, reserved: Spend::default() });
        Arc::new(Self { parent, cap, books, settled: Notify::new() })
    }

    fn chain(&self) -> impl Iterator<Item = &Purse> {
        std::iter::successors(Some(self), |purse| purse.parent.as_deref())
    }

    fn outermost(&self) -> &Purse {
        self.chain().last().unwrap_or(self)
    }

    /// Reserves what `plan` asks for, given what is unspent. It waits while the reservations of
    /// parallel requests are in the way, and asks `plan` again when they settle.
    pub(crate) async fn reserve<T, E>(
        &self,
        plan: impl Fn(Spend) -> Result<(Spend, T), E>,
    ) -> Result<(Hold<'_>, T), E> {
        loop {
            let settled = self.outermost().settled.notified();
            if let Some(reserved) = self.try_reserve(&plan)? {
                return Ok(reserved);
            }
            settled.await;
        }
    }

    fn try_reserve<T, E>(&self, plan: impl Fn(Spend) -> Result<(Spend, T), E>) -> Result<Option<(Hold<'_>, T)>, E> {
        // Locks are always taken from child to parent.
        let mut chain: Vec<_> = self.chain().map(|purse| (purse.cap, purse.books.lock())).collect();
        let least = |of: fn(&Books) -> Spend| {
            chain.iter().map(|(cap, books)| *cap - of(books)).fold(Spend::UNLIMITED, Spend::min)
        };
        let (unspent, free) = (least(|books| books.spent), least(|books| books.spent + books.reserved));
        let (amount, planned) = plan(unspent)?;
        if amount.min(free) != amount {
            return Ok(None);
        }
        for (_, books) in &mut chain {
            books.reserved = books.reserved + amount;
        }
        Ok(Some((Hold { purse: self, amount, cost: Spend::default() }, planned)))
    }
}

/// A reservation. Dropping it spends what it was last told to, which at first is nothing.
#[derive(Debug)]
pub(crate) struct Hold<'a> {
    purse: &'a Purse,
    amount: Spend,
    cost: Spend,
}

impl Hold<'_> {
    pub(crate) fn charge(&mut self, cost: Spend) {
        self.cost = cost;
    }
}

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        for purse in self.purse.chain() {
            let mut books = purse.books.lock();
            books.reserved = books.reserved - self.amount;
            books.spent = books.spent + self.cost;
        }
        self.purse.outermost().settled.notify_waiters();
    }
}
