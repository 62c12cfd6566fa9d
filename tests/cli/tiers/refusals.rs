//! A provider refuses a whole batch.

use super::{INTERFACES, assert_each_paid_once, in_batches};
use crate::support::*;

#[test]
fn the_row_for_which_a_batch_is_refused_fails_alone() {
    each(cross(INTERFACES, [true, false]), |(dialect, is_named)| {
        let mut rig = in_batches(dialect, 20);
        rig.provider("batch_gather = '200ms'");
        rig.mock.batches().bad_text = Some("task 13");
        rig.mock.batches().names_bad_member = is_named;
        let failed: Vec<_> = rig.run("", 1).into_iter().filter(|row| row["status"] == "failed").collect();
        assert_eq!(failed.iter().map(Row::id).collect::<Vec<_>>(), ["13"]);
        assert_contains(&failed[0]["error"], "no such moon");
        assert_eq!(rig.mock.billed(), 19);
        assert_each_paid_once(&rig);
    });
}

#[test]
fn a_refusal_of_every_batch_stops_the_job_and_fails_no_row() {
    each(cross(INTERFACES, [true, false]), |(dialect, is_named)| {
        let mut rig = in_batches(dialect, 200);
        rig.provider("batch_gather = '200ms'");
        rig.mock.batches().bad_text = Some("task");
        rig.mock.batches().names_bad_member = is_named;
        assert_contains(rig.start("").exits(3).stderr, "no such moon");
        assert_eq!(rig.rows(), []);

        rig.mock.batches().bad_text = None;
        assert_eq!(rig.run("", 0).len(), 200);
    });
}
