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
        // A batch may have been created just as the run stopped.
        let report = rig.json(&format!("report {STORE}"));
        assert_eq!(report["reserved_usd"] == 0.0, report["open_batches"] == json!([]), "{report}");

        rig.mock.batches().bad_text = None;
        assert_eq!(rig.run("", 0).len(), 200);
    });
}

#[test]
fn a_passing_refusal_of_a_batch_fails_no_row() {
    let full_queue = (true, json!({"code": "token_limit_exceeded", "message": "The queue is full."}));
    let unseen_file = (false, json!({"code": "invalid_request", "param": "file_id", "message": "No such file."}));
    each(cross([full_queue, unseen_file], [1, 6]), |((is_at_creation, error), tasks)| {
        let rig = in_batches(Dialect::Responses, tasks);
        rig.mock.batches().next_refusals = vec![(is_at_creation, error); 3];
        assert_eq!(rig.run("", 0).len(), tasks);
        assert_each_paid_once(&rig);
    });
}

#[test]
fn a_retired_or_forbidden_model_stops_the_job() {
    each([(404, "not_found_error"), (403, "permission_error")], |(status, kind)| {
        let rig = in_batches(Dialect::Messages, 40);
        rig.mock.script(move |_| Reply::error(status, kind, "model: small"));
        assert_contains(rig.start("").exits(3).stderr, "model: small");
        assert!(rig.rows().is_empty() && rig.mock.batches().all.len() <= 4);
    });
}

#[test]
fn a_batch_whose_state_cannot_be_read_can_be_written_off() {
    each(INTERFACES, |dialect| {
        let mut rig = in_batches(dialect, 3);
        rig.job("job.outage_timeout = '1s'");
        rig.mock.batches().has_other_shape = true;
        assert_contains(rig.start("").exits(3).stderr, "--write-off");
        assert_eq!(rig.run("--write-off --tier standard", 0).len(), 3);
    });
}

#[test]
fn results_that_cannot_be_read_are_downloaded_again_and_not_paid_for_again() {
    each(INTERFACES, |dialect| {
        let rig = in_batches(dialect, 3);
        rig.mock.batches().garbles_results = true;
        assert_contains(rig.start("").exits(3).stderr, "--write-off");
        rig.mock.batches().garbles_results = false;
        assert_eq!(rig.run("", 0).len(), 3);
        assert_each_paid_once(&rig);
    });
}
