//! A live run or server is paused, resumed, given other limits, or loses its terminal.

use std::time::Duration;

use rustix::process::Signal;
use tokio::signal::unix::{SignalKind, signal};

use crate::support::*;

/// `set`, `pause` and `resume` take effect within this time.
const TAKES_EFFECT: Duration = Duration::from_secs(2);

#[track_caller]
fn steer(rig: &Rig, verb: &str, options: &str) {
    rig.regie(&format!("{verb} {STORE} {options}")).exits(0);
}

#[test]
fn a_paused_run_sends_nothing_until_it_is_resumed() {
    let mut rig = Rig::new().with_work();
    // The tasks go on for as long as this script stands.
    rig.tasks(2).agent("max_turns = 2000").mock.script(|request| work(request, usize::MAX).after_ms(50));
    let mut run = rig.start("").until("some requests", || rig.mock.billed() >= 4);
    steer(&rig, "pause", "");
    rig.mock.wait_for_quiet(TAKES_EFFECT);
    assert!(!run.has_exited());

    rig.mock.script(|_| Reply::say("done"));
    steer(&rig, "resume", "");
    run.exits(0);
    // What was in flight at the pause was not lost.
    for row in rig.rows() {
        row.assert_costs(rig.mock.bill_for(row.prompt()));
    }
}

#[test]
fn a_run_takes_a_new_budget_and_concurrency_which_the_next_run_forgets() {
    let mut rig = Rig::new();
    // A task costs a cent, so the job's own cap covers half of them.
    rig.tasks(20).job("job = { budget_usd = 0.1, concurrency = 1 }").agent("max_output_tokens = 100");
    let crowd = Gate::after(4);
    rig.mock.script(move |_| Reply::say("done").output_tokens(100).behind(&crowd));
    let run = rig.start("").until("a request", || rig.mock.billed() == 1);
    steer(&rig, "set", "--budget 10 --concurrency 4");
    run.exits(0);
    assert_eq!(rig.mock.requests().iter().map(|request| request.in_flight).max(), Some(4));

    assert_eq!((rig.tasks(21).run("", 3).len(), rig.mock.billed()), (20, 20));
}

#[test]
fn a_lowered_budget_stops_a_run() {
    let mut rig = Rig::new().with_work();
    rig.job("job.budget_usd = 1000").agent("max_turns = 2000\nmax_output_tokens = 100");
    rig.mock.script(|request| work(request, usize::MAX).output_tokens(100).after_ms(50));
    let run = rig.start("").until("some requests", || rig.mock.billed() >= 2);
    steer(&rig, "set", "--budget 0.01");
    assert_contains(run.exits(3).stderr, "budget");
    assert_eq!(rig.rows(), []);
}

#[test]
fn a_lowered_budget_holds_until_the_job_is_given_a_new_one() {
    each([("--budget 9", 10), ("", 11)], |(new_option, new_in_file)| {
        let mut rig = Rig::new();
        rig.tasks(2).job("job = { budget_usd = 10, concurrency = 1 }").mock.script(|_| Reply::never());
        let run = rig.start("--budget 8").until("a request", || rig.mock.requests().len() == 1);
        steer(&rig, "set", "--budget 0.001");
        run.kill();
        rig.mock.script(|_| Reply::say("done"));
        for same in ["--budget 8", "", "--budget 8"] {
            assert_contains(rig.start(same).exits(3).stderr, "set during an earlier run");
        }
        assert_eq!(rig.mock.requests().len(), 1);
        assert_contains(rig.json(&format!("report {STORE}"))["stop_reason"].as_str().unwrap(), "budget");
        assert_eq!(rig.job(&format!("job.budget_usd = {new_in_file}")).run(new_option, 0).len(), 2);
    });
}

#[test]
fn a_restarted_server_keeps_a_lowered_budget_until_it_is_set_again() {
    let mut rig = Rig::new();
    let server = rig.job("job.budget_usd = 10").serve("");
    steer(&rig, "set", "--budget 0.001");
    drop(server);
    let server = rig.serve("");
    assert_eq!(server.run(json!({"input": "hello"})).kind(), "budget");
    steer(&rig, "set", "--budget 10");
    drop(server);
    assert_eq!(rig.serve("").run(json!({"input": "hello"})).output(), "done");
}

#[test]
fn a_signal_ends_a_run_whose_output_nobody_reads() {
    each(["", "2>&1"], |standard_error| {
        let mut rig = Rig::new();
        rig.tasks(40).job("job.grace = '1s'").mock.script(|_| Reply::say("a".repeat(20_000)));
        // Opened for reading too, so that it has a reader, which never reads.
        let command = format!("run job.toml tasks.jsonl --store {STORE} 1<>pipe {standard_error}");
        let mut run = rig.regie_with("mkfifo pipe", &command, "").until("all requests", || rig.mock.billed() == 40);
        run.signal(Signal::TERM);
        run.exits(143);
    });
}

#[test]
fn a_paused_server_accepts_tasks_and_runs_them_once_it_is_resumed() {
    let mut rig = Rig::new().with_work();
    rig.agent("max_turns = 2000").mock.script(|request| work(request, usize::MAX).after_ms(50));
    let server = rig.serve("");
    server.submit(json!({"id": "early", "input": "early"}));
    wait_until("some requests", || rig.mock.billed() >= 2);
    steer(&rig, "pause", "");
    rig.mock.wait_for_quiet(TAKES_EFFECT);

    let sent = rig.mock.requests().len();
    rig.mock.script(|_| Reply::say("done"));
    server.submit(json!({"id": "late", "input": "late"}));
    rig.mock.wait_for_quiet(Duration::from_millis(300));
    assert_eq!(rig.mock.requests().len(), sent);

    steer(&rig, "resume", "");
    for id in ["early", "late"] {
        assert_eq!(server.result(id).output(), "done");
    }
}

#[test]
fn a_server_takes_a_new_budget_and_concurrency() {
    let mut rig = Rig::new();
    rig.job("job = { budget_usd = 0.001, concurrency = 1 }").agent("max_output_tokens = 100");
    let server = rig.serve("");
    let run = || server.run(json!({"input": "hello"}));
    assert_eq!(run().kind(), "budget");
    steer(&rig, "set", "--budget 10");
    wait_until("a task that the cap covers", || run()["status"] == "completed");

    let crowd = Gate::after(3);
    rig.mock.script(move |_| Reply::say("done").behind(&crowd));
    let ids = ["one", "two", "three"];
    for id in ids {
        server.submit(json!({"id": id, "input": id}));
    }
    steer(&rig, "set", "--concurrency 3");
    for id in ids {
        assert_eq!(server.result(id).output(), "done");
    }
}

#[test]
fn steering_needs_a_live_run_and_leaves_nothing_for_the_next() {
    let assert_refused = |rig: &Rig| {
        for line in [format!("pause {STORE}"), format!("set {STORE} --budget 0.001"), format!("resume {STORE}")] {
            assert_contains(rig.regie(&line).exits(2).stderr, STORE);
        }
    };
    let rig = Rig::new();
    assert_refused(&rig);
    assert!(!rig.path(STORE).exists());

    rig.mock.script(at_first(Reply::never()));
    let run = rig.start("").until("the request", || rig.mock.billed() == 1);
    steer(&rig, "pause", "");
    run.kill();
    assert_refused(&rig);

    rig.completes();
    assert_refused(&rig);
}

#[test]
fn set_needs_a_setting_and_a_budget_needs_a_price() {
    let mut rig = Rig::new();
    rig.agent("model = 'mock/unlisted'").mock.script(|_| Reply::never());
    let _run = rig.start("").until("the request", || rig.mock.billed() == 1);
    assert_contains(rig.regie(&format!("set {STORE}")).exits(2).stderr, "--concurrency");
    assert_contains(rig.regie(&format!("set {STORE} --budget 5")).exits(2).stderr, "mock/unlisted");
}

#[test]
fn a_request_is_shown_as_reserved_then_in_doubt_then_written_off() {
    let rig = Rig::new();
    rig.mock.script(at_first(Reply::never()));
    let report = || rig.regie(&format!("report {STORE}")).exits(0).stdout;
    let show = || rig.regie(&format!("show {STORE} 1")).exits(0).stdout;
    let run = rig.start("").until("the request", || rig.mock.billed() == 1);
    wait_until("a live report", || report().contains(" reserved"));
    assert_lacks(report(), "in doubt");
    assert_contains(show(), " reserved");
    assert_lacks(show(), "in doubt");

    run.kill();
    assert_contains(rig.start("").exits(0).stderr, "in doubt");
    assert_contains(report(), "in doubt");
    assert_contains(show(), "a crash cut the request off");

    assert_contains(rig.start("--write-off").exits(0).stderr, "Wrote off $");
    assert_lacks(report(), "in doubt");
    assert_contains(show(), "was written off");
}

#[test]
fn a_budget_that_doubt_has_used_up_gets_the_advice_to_write_it_off() {
    let mut rig = Rig::new();
    // The cap covers one worst case of five cents, but not two.
    rig.job("job.budget_usd = 0.06").agent("max_output_tokens = 500").mock.script(at_first(Reply::never()));
    rig.start("").until("the request", || rig.mock.billed() == 1).kill();
    let log = rig.start("").exits(3).stderr;
    assert_contains(&log, "--write-off");
    assert_lacks(&log, "raise --budget");
    rig.run("--write-off", 0);
}

#[test]
fn a_budget_that_slows_a_run_is_named_once() {
    let mut rig = Rig::new();
    // The cap covers few worst cases of five cents at a time, and all the real bills.
    rig.tasks(10).job("job.budget_usd = 0.2").agent("max_output_tokens = 500");
    let gate = Gate::closed();
    rig.mock.script(in_turn([Reply::say("done").behind(&gate)]));
    let run = rig.start("").until("a request", || rig.mock.billed() > 0);
    std::thread::sleep(Duration::from_secs(7));
    gate.open();
    let log = run.exits(0).stderr;
    assert_eq!(log.matches(&format!("regie set {STORE} --budget")).count(), 1, "{log}");
}

/// Under `nohup` this process ignores SIGHUP, and its children would too. A handler is not inherited.
fn stop_ignoring_hangups() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let _context = runtime.enter();
    // The handler outlives the listener.
    let _listener = signal(SignalKind::hangup()).unwrap();
}

/// Starts a job of ten tasks after these shell commands, sends it SIGHUP in mid-request, and expects this exit.
#[track_caller]
fn hang_up(setup: &str, code: i32) -> Rig {
    let mut rig = Rig::new();
    let gate = Gate::closed();
    rig.tasks(10).job("job.concurrency = 2").mock.script(in_turn([Reply::say("done").behind(&gate).after_ms(300)]));
    let run = rig.regie_with(setup, &format!("run job.toml tasks.jsonl -o {OUTPUT}"), "");
    let mut run = run.until("a request", || rig.mock.billed() > 0);
    run.signal(Signal::HUP);
    gate.open();
    run.exits(code);
    rig
}

#[test]
fn a_closed_terminal_stops_a_run_and_loses_no_request() {
    stop_ignoring_hangups();
    let rig = hang_up("", 129);
    assert!(rig.rows().len() < 10);
    rig.mock.script(|_| Reply::say("done"));
    let rows = rig.run("", 0);
    assert_eq!((rows.len(), rig.mock.billed()), (10, 10));
    for row in rows {
        row.assert_costs(rig.mock.bill_for(row.prompt()));
    }
}

#[test]
fn a_repeated_hangup_is_no_second_signal() {
    stop_ignoring_hangups();
    let rig = Rig::new();
    let gate = Gate::closed();
    rig.mock.script(in_turn([Reply::say("done").behind(&gate)]));
    let mut run = rig.start("").until("the request", || rig.mock.billed() == 1);
    for _ in 0..2 {
        run.signal(Signal::HUP);
        std::thread::sleep(Duration::from_millis(300));
    }
    assert!(!run.has_exited());
    gate.open();
    run.exits(129);
    assert_eq!(rig.rows().len(), 1);
}

#[test]
fn a_closed_terminal_is_ignored_under_nohup() {
    assert_eq!(hang_up("trap '' HUP", 0).rows().len(), 10);
}

#[test]
fn a_closed_terminal_stops_a_server() {
    stop_ignoring_hangups();
    let rig = Rig::new();
    let mut server = rig.serve("");
    assert_eq!(server.get("/healthz").status, 200);
    server.process.signal(Signal::HUP);
    server.process.exits(129);
}
