//! Samples, repeats, and what a job is expected to cost.

use crate::scores::{answer_rightly, quiz};
use crate::support::*;

fn ids(rows: &[Row]) -> Vec<&str> {
    rows.iter().map(Row::id).collect()
}

#[test]
fn a_larger_sample_includes_a_smaller_one_whatever_the_order_of_the_rows() {
    let rig = quiz(200);
    let small = rig.run("--sample 10", 0);
    let reversed: Vec<_> = rig.read("tasks.jsonl").lines().rev().map(str::to_owned).collect();
    rig.write("tasks.jsonl", reversed.join("\n"));
    let large = rig.run("--sample 30", 0);
    assert!(small.len() == 10 && large.len() == 30 && small.iter().all(|row| large.contains(row)));
    assert_eq!(rig.mock.requests().len(), 30);
    assert!(rig.run("--sample 30 --seed 1", 0).len() > 45);
    assert_eq!((rig.run("--sample 5000", 0).len(), rig.mock.requests().len()), (200, 200));
    assert_contains(rig.regie("run job.toml - --sample 5").exits(2).stderr, "needs a file");
}

#[test]
fn a_sample_projects_the_whole_job_by_the_sizes_of_its_rows() {
    let mut rig = Rig::new();
    rig.prompts((1..=300).map(|n| "word ".repeat(n * n / 100 + 1))).provider("requests_per_minute = 60000");
    assert_contains(rig.start("--sample 30").exits(0).stderr, "All 300 rows: about $");
    let projection = rig.json(&format!("report {STORE}"))["projection"].take();
    assert_lacks(rig.start("").exits(0).stderr, "All 300");
    let [low, cost, high] = ["low", "cost_usd", "high"].map(|key| projection[key].as_f64().unwrap() / rig.mock.bill());
    assert!(0.97 < low && low <= cost && cost <= high && high < 1.03, "{projection}");
    assert!(projection["rows"] == 300 && projection["seconds_left"].as_f64() >= Some(0.27), "{projection}");
    assert_eq!(rig.json(&format!("report {STORE}"))["projection"], Value::Null);
}

#[test]
fn check_gives_a_range_that_holds_the_cost_and_sends_nothing() {
    let mut rig = Rig::new().with_work();
    rig.tasks(20).mock.script(|request| work(request, 2).output_tokens(100));
    let said = rig.regie("check job.toml tasks.jsonl").exits(0).stdout;
    assert_contains(&said, "tokens in the first requests");
    assert!(rig.mock.requests().is_empty());
    let range: Vec<f64> =
        said.split('$').skip(1).map(|rest| rest.split(' ').next().unwrap().parse().unwrap()).collect();
    rig.run("", 0);
    assert!(range[0] < rig.mock.bill() && rig.mock.bill() < range[1], "{range:?}");
}

#[test]
fn repeats_are_tasks_of_their_own_and_one_row_in_the_score() {
    let rig = quiz(20);
    answer_rightly(&rig, |n| n < 10);
    assert_eq!(ids(&rig.run("--repeat 2 --limit 2", 0)), ["q0#1", "q0#2", "q1#1", "q1#2"]);
    let summary = rig.start("--repeat 3").exits(0).stderr;
    assert_contains(summary, "50.0% (29.9 to 70.1) over 20 rows");
    assert_eq!((rig.rows().len(), rig.mock.requests().len()), (60, 60));
    assert_contains(rig.is_refused(), "--repeat 3");

    rig.write("ids.txt", "q0\nq1#2");
    rig.run("--repeat 3 --redo-ids ids.txt", 0);
    assert_eq!(rig.mock.requests().len(), 64);
    assert_contains(rig.regie("run job.toml tasks.jsonl --repeat 2").exits(0).stderr, "over 20 rows");
}
