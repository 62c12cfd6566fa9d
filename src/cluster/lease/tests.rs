//! The lease arithmetic, on a table in memory.

use std::time::Duration;

use serde_json::json;

use super::*;
use crate::cluster::lease_table::RenewalTracker;

fn usd(dollars: u32) -> Usd {
    Usd::new(dollars.into())
}

fn table_with_cap(dollars: u32) -> LeaseTable {
    LeaseTable { cap: Some(usd(dollars)), ..LeaseTable::default() }
}

/// A worker, with the part of a ledger that a lease sees.
struct Worker {
    state: LeaseState,
    tracker: RenewalTracker,
    own_cap: Usd,
    reserved: Usd,
    need: BudgetNeed,
}

/// How a renewal's write goes.
#[derive(Clone, Copy, PartialEq)]
enum Write {
    Acknowledged,
    Refused,
    /// The table takes it, and the worker does not hear so.
    Unacknowledged,
}

impl Worker {
    fn new(name: impl ToString, committed: u32) -> Self {
        Self {
            state: LeaseState::new(name.to_string()),
            tracker: RenewalTracker::default(),
            own_cap: Usd::ZERO,
            reserved: Usd::ZERO,
            need: BudgetNeed { spent: Usd::ZERO, committed: usd(committed), short_of: Usd::ZERO, is_stalled: false },
        }
    }

    fn renew(&mut self, table: &mut LeaseTable) {
        self.try_renew(table, Instant::now(), Write::Acknowledged);
    }

    /// The steps of `Lease::renew`.
    fn try_renew(&mut self, stored: &mut LeaseTable, now: Instant, write: Write) {
        let mut table = stored.clone();
        self.tracker.remove_silent_workers(&mut table, now);
        let target = self.state.begin_renewal(&mut table, &self.need);
        let in_use = self.need.spent + self.reserved;
        self.own_cap = self.own_cap.min(own_cap(&table, target.cap_to_keep).max(in_use));
        let cap = self.state.add_row(&mut table, &target, self.own_cap, Stats::default());
        if write == Write::Acknowledged {
            self.state.confirm_renewal(cap, &target);
            self.own_cap = own_cap(&table, cap);
        }
        if write != Write::Refused {
            *stored = table;
        }
    }
}

/// Has an observer watch the table for so long that all its members are struck off.
fn strike_off_all(table: &mut LeaseTable) {
    let mut tracker = RenewalTracker::default();
    let now = Instant::now();
    tracker.remove_silent_workers(table, now);
    tracker.remove_silent_workers(table, now + 3 * LEASE_TERM);
}

#[test]
fn a_new_worker_gets_its_share_once_the_others_have_given_it_up() {
    let mut table = table_with_cap(100);
    let mut first = Worker::new("first", 0);
    let mut second = Worker::new("second", 0);
    let shares = |table: &LeaseTable| Vec::from_iter(table.members.values().map(|member| member.share));

    first.renew(&mut table);
    second.renew(&mut table);
    assert_eq!(shares(&table), [1.0, 0.0]);
    first.renew(&mut table);
    assert_eq!(shares(&table), [0.5, 0.0]);
    second.renew(&mut table);
    assert_eq!(shares(&table), [0.5, 0.5]);
}

#[test]
fn a_worker_leases_its_need_and_a_bounded_amount_to_spare() {
    let leased = |cap| {
        let mut table = table_with_cap(cap);
        Worker::new("a", 8).renew(&mut table);
        table.members["a"].leased
    };
    assert_eq!(leased(100), usd(10), "a quarter to spare");
    assert_eq!(leased(10), usd(9), "half of what is left to spare");
    assert_eq!(leased(5), usd(5), "all that there is");
}

#[test]
fn a_worker_leases_ahead_for_two_renewals_of_spending() {
    let mut table = table_with_cap(100);
    let mut worker = Worker::new("a", 8);
    worker.renew(&mut table);
    worker.need.spent = usd(3);
    worker.renew(&mut table);
    assert_eq!(worker.own_cap, usd(3 + 8 + 2 + 2 * 3));
    worker.renew(&mut table);
    assert_eq!(worker.own_cap, usd(3 + 8 + 2));
}

#[test]
fn a_stalled_worker_gives_back_what_is_too_little_for_it() {
    let mut table = table_with_cap(10);
    let mut worker = Worker::new("a", 8);
    worker.renew(&mut table);
    worker.need.spent = usd(4);
    worker.need.short_of = usd(7);
    worker.need.is_stalled = true;
    worker.renew(&mut table);
    assert_eq!(table.free(), usd(6));
    assert_eq!(table.stalled_on(), Some(usd(7)));

    let working = Member { stats: Stats { live: 1, ..Stats::default() }, ..Member::default() };
    table.members.insert("b".to_owned(), working);
    assert_eq!(table.stalled_on(), None);
}

#[test]
fn a_job_without_a_budget_holds_no_worker_back() {
    let mut table = LeaseTable::default();
    let mut worker = Worker::new("a", 8);
    worker.renew(&mut table);
    assert_eq!(worker.own_cap, Usd::MAX);
    assert_eq!(table.members["a"].leased, usd(10));
}

#[test]
fn only_a_member_that_is_silent_for_two_terms_is_struck_off() {
    let mut table = table_with_cap(100);
    let mut alive = Worker::new("alive", 4);
    alive.renew(&mut table);
    Worker::new("silent", 8).renew(&mut table);

    let mut tracker = RenewalTracker::default();
    let start = Instant::now();
    tracker.remove_silent_workers(&mut table, start);
    tracker.remove_silent_workers(&mut table, start + 2 * LEASE_TERM);
    assert_eq!(table.members.len(), 2);

    alive.try_renew(&mut table, start, Write::Acknowledged);
    tracker.remove_silent_workers(&mut table, start + 2 * LEASE_TERM + Duration::from_millis(1));
    assert_eq!(Vec::from_iter(table.members.keys()), ["alive"]);
    assert_eq!(table.spent_or_lost, usd(10));
}

#[test]
fn a_worker_that_was_taken_for_dead_is_not_charged_twice() {
    let mut table = table_with_cap(100);
    let mut worker = Worker::new("a", 8);
    worker.renew(&mut table);
    strike_off_all(&mut table);

    worker.need.committed = usd(16);
    worker.renew(&mut table);
    assert_eq!(worker.own_cap, usd(20));
    assert_eq!(table.spent_or_lost, usd(10));
    assert_eq!(table.members["a"].leased, usd(10));

    worker.state.leave(&mut table, usd(13), None);
    assert_eq!(table.spent_or_lost, usd(13));
}

#[test]
fn leaving_frees_what_was_not_spent_unless_it_was_counted_as_lost() {
    let mut table = table_with_cap(100);
    let mut worker = Worker::new("a", 8);
    worker.renew(&mut table);
    let mut struck_off = table.clone();
    strike_off_all(&mut struck_off);

    worker.state.leave(&mut table, usd(3), None);
    assert_eq!(table.free(), usd(97));
    worker.state.leave(&mut struck_off, usd(3), None);
    assert_eq!(struck_off.free(), usd(90));
}

#[test]
fn the_last_error_stays_until_a_worker_joins() {
    let mut table = table_with_cap(100);
    Worker::new("a", 0).state.leave(&mut table, Usd::ZERO, Some("the key is refused"));
    Worker::new("b", 0).state.leave(&mut table, Usd::ZERO, None);
    assert_eq!(table.last_error.as_deref(), Some("the key is refused"));
    Worker::new("c", 0).renew(&mut table);
    assert_eq!(table.last_error, None);
}

#[test]
fn the_table_keeps_its_released_field_names() {
    let released = json!({"cap": 5.0, "terms": 7, "gone": 2.0, "members": {}, "is_over": true, "complaint": "no"});
    let table: LeaseTable = serde_json::from_value(released.clone()).unwrap();
    assert_eq!(serde_json::to_value(table).unwrap(), released);
}

/// Workers spend, freeze, die and leave, and their writes are lost, in a random order.
#[test]
fn leases_never_add_up_to_more_than_the_cap() {
    let cap = usd(100);
    for seed in 0..200 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut table = table_with_cap(100);
        let mut workers = Vec::from_iter((0..4).map(|name| Worker::new(name, 0)));
        let mut spent_by_former_workers = Usd::ZERO;
        let mut now = Instant::now();

        for step in 0..300 {
            let worker = &mut workers[rng.usize(..4)];
            match rng.u32(..40) {
                0 => now += 3 * LEASE_TERM,
                event @ (1 | 2) => {
                    let dies = event == 1;
                    if !dies {
                        worker.tracker.remove_silent_workers(&mut table, now);
                        worker.state.leave(&mut table, worker.need.spent, None);
                    }
                    spent_by_former_workers += worker.need.spent;
                    *worker = Worker::new(format!("joined at {step}"), 0);
                }
                3..18 => {
                    let mut up_to = |most: Usd| Usd::from_picos(rng.u64(..=most.picos()));
                    worker.need.spent += up_to(worker.reserved.per(4));
                    worker.reserved = up_to(worker.own_cap - worker.need.spent);
                    worker.need.committed = worker.reserved + up_to(usd(10));
                    worker.need.short_of = if rng.bool() { usd(rng.u32(1..30)) } else { Usd::ZERO };
                    worker.need.is_stalled = worker.need.short_of > Usd::ZERO && rng.bool();
                }
                18..22 => worker.try_renew(&mut table, now, Write::Refused),
                22..26 => worker.try_renew(&mut table, now, Write::Unacknowledged),
                _ => worker.try_renew(&mut table, now, Write::Acknowledged),
            }

            let in_table = table.spent_or_lost + table.members.values().map(|member| member.leased).sum();
            let spendable = spent_by_former_workers + workers.iter().map(|worker| worker.own_cap).sum();
            let shares: f64 = table.members.values().map(|member| member.share).sum();
            assert!(in_table <= cap, "seed {seed}, step {step}: the table holds {in_table}");
            assert!(spendable <= in_table, "seed {seed}, step {step}: {spendable} can be spent of {in_table}");
            assert!(shares <= 1.0 + 1e-9, "seed {seed}, step {step}: the shares add up to {shares}");
        }
    }
}
