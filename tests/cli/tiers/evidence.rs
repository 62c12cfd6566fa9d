//! A request in a batch is sent again only if the provider has shown that it was not served.

use std::time::Duration;

use axum::http::StatusCode;

use super::{INTERFACES, assert_each_paid_once, bill, in_batches};
use crate::support::*;

fn one_batch_of_six(dialect: Dialect) -> Rig {
    let mut rig = in_batches(dialect, 6);
    rig.provider("batch_size = 6\nbatch_gather = '1h'");
    rig
}

#[track_caller]
fn assert_books_cover_the_bill(rig: &Rig) {
    let report = rig.json(&format!("report {STORE}"));
    assert!(report["estimated_usd"].as_f64() > Some(0.0) && report["cost_usd"].as_f64() >= Some(bill(rig)), "{report}");
    assert_eq!(rig.mock.batches().all.len(), 1);
}

#[test]
fn a_download_that_is_empty_or_cut_is_made_again() {
    each(cross(INTERFACES, [0, 700]), |(dialect, bytes)| {
        let rig = one_batch_of_six(dialect);
        rig.mock.batches().short_downloads = (2, bytes);
        assert_eq!(rig.run("", 0).len(), 6);
        assert_eq!(rig.mock.batches().all.len(), 1);
        assert_each_paid_once(&rig);
    });
}

#[test]
fn results_that_stay_short_are_in_doubt_until_a_later_run_gets_them() {
    each(INTERFACES, |dialect| {
        let rig = one_batch_of_six(dialect);
        rig.mock.batches().short_downloads = (usize::MAX, 1000);
        assert_contains(rig.start("").exits(3).stderr, "may have been billed");
        assert!((1..6).contains(&rig.rows().len()), "the replies that did come are used");
        assert_books_cover_the_bill(&rig);

        rig.mock.batches().short_downloads = (0, 0);
        assert_eq!(rig.run("", 0).len(), 6);
        assert_each_paid_once(&rig);
    });
}

#[test]
fn an_unacknowledged_batch_is_found_whatever_the_clocks_say() {
    each(cross(INTERFACES, [20 * 60, 400 * 24 * 3600]), |(dialect, lag)| {
        let rig = one_batch_of_six(dialect);
        rig.mock.batches().clock_lag = Duration::from_secs(lag);
        rig.mock.batches().lost_acknowledgement = Some(StatusCode::GATEWAY_TIMEOUT);
        rig.run("", 0);
        assert_eq!(rig.mock.batches().all.len(), 1);
        assert_each_paid_once(&rig);
    });
}

#[test]
fn an_unacknowledged_batch_is_not_sent_again_under_another_key() {
    each(INTERFACES, |dialect| {
        let mut rig = one_batch_of_six(dialect);
        rig.mock.batches().denies = true;
        rig.mock.batches().lost_acknowledgement = Some(StatusCode::GATEWAY_TIMEOUT);
        rig.start("").until("the batch", || rig.mock.batches().members() == 6).kill();

        rig.env("MOCK_KEY", "sk-of-another-account");
        assert_contains(rig.start("").exits(3).stderr, "another key");
        assert_books_cover_the_bill(&rig);

        rig.mock.batches().denies = false;
        assert_eq!(rig.env("MOCK_KEY", KEY).run("", 0).len(), 6);
        assert_each_paid_once(&rig);
    });
}
