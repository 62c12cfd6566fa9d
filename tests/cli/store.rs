//! The store's file, and the commands that read it.

use std::fs;

use crate::support::*;

#[test]
fn report_and_show_explain_a_job() {
    let mut rig = Rig::new();
    rig.tasks(2).http_tool("work", "", |_| Answer::json("forty-two")).mock.script(|request| match request.prompt() {
        "task 1" => work(request, 1),
        _ => Reply::error(400, "invalid_request_error", "no even numbers"),
    });
    rig.run("", 1);
    let report = format!("report {STORE}");
    for text in [rig.regie(&report).exits(0).stdout, rig.json(&report).to_string()] {
        ["no even numbers", "work"].iter().for_each(|part| assert_contains(&text, part));
    }
    let show = format!("show {STORE} 1");
    for text in [rig.regie(&show).exits(0).stdout, rig.json(&show).to_string()] {
        ["work", "forty-two", "finished task 1"].iter().for_each(|part| assert_contains(&text, part));
    }
    assert_contains(rig.regie(&format!("show {STORE} nobody")).exits(2).stderr, "nobody");
}

#[test]
fn failed_calls_are_explained_although_their_tasks_complete() {
    let mut rig = Rig::new();
    rig.tasks(4).http_tool("work", "", |_| Answer::text(410, "offer expired")).mock.script(|request| work(request, 1));
    let summary = rig.start("--limit 3").exits(0).stderr;
    ["3 of 3 calls to `work` failed", "offer expired"].iter().for_each(|part| assert_contains(&summary, part));

    let report = format!("report {STORE}");
    assert_contains(rig.regie(&report).exits(0).stdout, "offer expired");
    let group = rig.json(&report)["tools"]["work"]["failures"][0].take();
    let mut examples: Vec<String> = serde_json::from_value(group["examples"].clone()).unwrap();
    examples.sort();
    assert_eq!((&group["kind"], &group["count"], examples.concat()), (&json!("error"), &json!(3), "123".to_owned()));
}

#[test]
fn a_killed_run_is_explained_with_its_lost_request_and_the_tasks_not_started() {
    let mut rig = Rig::new();
    rig.tasks(5).job("job.concurrency = 1").mock.script(|_| Reply::never());
    let report = format!("report {STORE}");
    rig.start("").until("a request", || rig.mock.requests().len() == 1 && rig.json(&report)["total"] == 5).kill();
    assert_contains(rig.regie(&report).exits(0).stdout, "5 not ended");

    rig.mock.script(|_| Reply::say("done"));
    rig.run("", 0);
    let lost = |task: &str| rig.regie(&format!("show {STORE} {task}")).exits(0).stdout.matches("a crash cut").count();
    assert_eq!([lost("1"), lost("2")], [1, 0]);
}

#[test]
fn a_message_is_stored_once_however_many_turns_follow() {
    let mut rig = Rig::new().with_work();
    rig.prompts([noise(100_000)]).agent("max_turns = 41").mock.script(|request| work(request, 40));
    rig.completes();
    let files = rig.files().into_iter().filter(|file| file.starts_with(STORE));
    let bytes: u64 = files.map(|file| fs::metadata(rig.path(&file)).unwrap().len()).sum();
    assert!((50_000..2_000_000).contains(&bytes), "the store has {bytes} bytes");
}

#[test]
fn a_store_from_a_later_version_is_refused_untouched() {
    let rig = Rig::new();
    rig.completes();
    // Through SQLite, which knows whether the header is in the file or still in its log.
    rusqlite::Connection::open(rig.path(STORE)).unwrap().pragma_update(None, "user_version", 9999).unwrap();
    let before = fs::read(rig.path(STORE)).unwrap();
    assert_contains(rig.is_refused(), "9999");
    rig.regie(&format!("report {STORE}")).exits(2);
    assert!(fs::read(rig.path(STORE)).unwrap() == before);
}

#[test]
fn a_file_that_is_no_store_is_refused_untouched() {
    let (rig, garbage) = (Rig::new(), noise(10_000));
    rig.write(STORE, &garbage);
    assert_contains(rig.is_refused(), STORE);
    rig.regie(&format!("report {STORE}")).exits(2);
    assert!(rig.read(STORE) == garbage);
}

#[test]
fn reading_a_missing_store_does_not_create_it() {
    each(["report typo.db", "show typo.db 1", "approvals typo.db", "sessions typo.db"], |command| {
        let rig = Rig::new();
        assert_contains(rig.regie(command).exits(2).stderr, "typo.db");
        assert!(!rig.path("typo.db").exists());
    });
}
