//! Batches with a cache, and with variants.

use rustix::process::Signal;

use super::{INTERFACES, assert_each_paid_once, bill, in_batches, leave_open};
use crate::support::*;

#[test]
fn a_reply_from_a_batch_is_cached_for_any_tier() {
    each(INTERFACES, |dialect| {
        let mut rig = in_batches(dialect, 3);
        rig.job("job.cache = 'replies.db'").mock.script(|request| work(request, 1));
        leave_open(&rig, 3, Signal::KILL);
        rig.mock.batches().holds = false;
        rig.run("", 0);
        for tier in ["batch", "standard"] {
            let rows = rig.run(&format!("--fresh --tier {tier}"), 0);
            assert_dollars(rows.iter().map(|row| row["answer_cost_usd"].as_f64().unwrap()).sum(), bill(&rig));
        }
        assert_eq!(rig.mock.requests().len(), 6);
    });
}

#[test]
fn variants_share_a_member_of_a_batch_across_a_kill() {
    each(INTERFACES, |dialect| {
        let mut rig = in_batches(dialect, 3);
        rig.job("variants.short.agents.main.max_turns = 5").mock.script(|request| work(request, 1));
        rig.mock.batches().holds = true;
        let options = "--variants all --concurrency 1";
        rig.start(options).until("the batch", || rig.mock.batches().members() == 3).kill();
        rig.mock.batches().holds = false;
        assert_eq!(rig.run(options, 0).len(), 6);
        assert_each_paid_once(&rig);
    });
}
