//! A job in batches is cut off after every write, with the provider's next step both taken and not.
//!
//! The job runs once, while a reader keeps SQLite from folding its log. Cut after any commit, that log is the store
//! as a crash at that moment leaves it.

use std::fs;

use super::{INTERFACES, assert_each_paid_once, bill, in_batches};
use crate::support::*;

/// Each of the three tasks costs $0.10, so this pays for two.
const CAP: f64 = 0.25;
const AT_ONCE: usize = 8;

fn job(dialect: Dialect) -> Rig {
    let mut rig = in_batches(dialect, 3);
    rig.agent("max_output_tokens = 1000\nmax_turns = 2").provider("batch_gather = '50ms'\nbatch_poll = '20ms'");
    rig.job(&format!("job.budget_usd = {CAP}\ntools.work.idempotent = true"));
    rig.mock.script(|request| work(request, 1).output_tokens(1000));
    rig
}

/// The length of a write-ahead log after each of its commits.
fn commit_ends(log: &[u8]) -> Vec<usize> {
    const HEADER: usize = 32;
    const FRAME_HEADER: usize = 24;
    let frame = FRAME_HEADER + u32::from_be_bytes(log[8..12].try_into().unwrap()) as usize;
    let frames = log[HEADER..].chunks_exact(frame).enumerate();
    frames.filter(|(_, frame)| frame[4..8] != [0; 4]).map(|(number, _)| HEADER + (number + 1) * frame).collect()
}

#[test]
fn a_crash_after_any_write_pays_for_nothing_twice_and_keeps_the_cap() {
    for dialect in INTERFACES {
        let whole = job(dialect);
        let log_name = format!("{STORE}-wal");
        let store = regie::store::SqliteStore::open(whole.path(STORE)).unwrap();
        tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(store.close());
        let empty = fs::read(whole.path(STORE)).unwrap();
        let reader = rusqlite::Connection::open(whole.path(STORE)).unwrap();
        reader.execute_batch("BEGIN").unwrap();
        reader.query_row("SELECT count(*) FROM tasks", [], |_| Ok(())).unwrap();
        whole.mock.batches().watched = Some(whole.path(&log_name));
        assert_eq!(whole.run("", 3).len(), 2);

        let log = fs::read(whole.path(&log_name)).unwrap();
        let mut history = vec![(0, Account::default())];
        history.append(&mut whole.mock.batches().history);
        let ends = commit_ends(&log);
        let commits_within = |length: u64| ends.partition_point(|&end| end as u64 <= length);
        // The provider stands at a step from the last commit before it, up to the last before its next step.
        let mut crashes = Vec::new();
        for (step, (length, _)) in history.iter().enumerate() {
            let last = history.get(step + 1).map_or(ends.len(), |(next, _)| commits_within(*next));
            crashes.extend((commits_within(*length).max(1)..=last).map(|commits| (commits, step)));
        }
        assert!(history.len() > 4 && crashes.len() > ends.len(), "{crashes:?}");

        for some in crashes.chunks(AT_ONCE) {
            each(some, |&(commits, step)| {
                let rig = job(dialect);
                rig.write(STORE, &empty);
                rig.write(&log_name, &log[..ends[commits - 1]]);
                rig.mock.restore(history[step].1.clone());
                let rows = rig.run("", 3);
                assert!(rows.len() == 2 && rows.iter().all(|row| row["turns"] == 2), "{rows:?}");
                assert!(bill(&rig) <= CAP);
                assert_each_paid_once(&rig);
            });
        }
    }
}
