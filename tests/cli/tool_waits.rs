//! A tool that limits its rate, or fails only for some rows.

use std::time::{Duration, Instant};

use crate::support::*;

fn looking_up(tasks: usize, handler: impl FnMut(&Hit) -> Answer + Send + 'static) -> Rig {
    let mut rig = Rig::new();
    rig.tasks(tasks).http_tool("work", "idempotent = true", handler).mock.script(|request| work(request, 1));
    rig
}

fn number_of(hit: &Hit) -> usize {
    hit.arguments["task"].as_str().unwrap()["task ".len()..].parse().unwrap()
}

fn ids_with_failed_calls(rows: &[Row]) -> Vec<usize> {
    rows.iter().filter(|row| row["tool_errors"] != 0).map(|row| row.id().parse().unwrap()).collect()
}

#[test]
fn a_rate_limit_is_waited_out() {
    let mut served_at: Option<Instant> = None;
    let rig = looking_up(40, move |hit| {
        if served_at.is_some_and(|at| hit.at - at < Duration::from_millis(20)) {
            return Answer::text(429, "slow down");
        }
        served_at = Some(hit.at);
        Answer::echo(hit)
    });
    assert_eq!(ids_with_failed_calls(&rig.run("", 0)), [0; 0]);
}

#[test]
fn a_spell_of_429s_is_waited_out_by_one_task_at_a_time() {
    each([2, 4], |tasks| {
        let mut rig = looking_up(tasks, |hit| match hit.earlier {
            1..=13 => Answer::text(429, "slow down").header("retry-after", 0),
            _ => Answer::echo(hit),
        });
        assert_eq!(ids_with_failed_calls(&rig.job("job.concurrency = 1").run("", 0)), [0; 0]);
    });
}

#[test]
fn a_spell_of_503s_that_few_tasks_meet_is_waited_out() {
    each(cross([1, 8], [2..3, 2..12]), |(concurrency, spell)| {
        // The answers from before the spell come during it, and must not pass for a sign that it is over.
        let mut rig = looking_up(6, move |hit| {
            if spell.contains(&hit.earlier) { Answer::text(503, "down") } else { Answer::echo(hit).after_ms(800) }
        });
        let is_early = |request: &Request| request.turn() > 0 || ["task 1", "task 2"].contains(&request.prompt());
        rig.mock.script(move |request| work(request, 1).after_ms(if is_early(request) { 0 } else { 400 }));
        rig.job(&format!("job.concurrency = {concurrency}"));
        assert_eq!(ids_with_failed_calls(&rig.run("", 0)), [0; 0]);
    });
}

#[test]
fn a_tool_that_stays_down_for_the_last_rows_stops_each_run_and_spoils_none() {
    each(cross([429, 503], [1, 3]), |(status, left)| {
        let mut rig =
            looking_up(2 + left, move |hit| if hit.earlier < 2 { Answer::echo(hit) } else { Answer::text(status, "") });
        rig.job("[job]\nconcurrency = 1\noutage_timeout = '2s'");
        for _ in 0..2 {
            assert_eq!(rig.run("", 3).len(), 2);
        }
        rig.mock.endpoint("work", Answer::echo);
        let rows = rig.run("", 0);
        assert_eq!((rows.len(), ids_with_failed_calls(&rows)), (2 + left, vec![]));
    });
}

#[test]
fn a_call_that_fails_before_and_after_another_is_served_is_at_fault() {
    let mut rig = looking_up(4, |hit| if number_of(hit) == 2 { Answer::text(500, "no") } else { Answer::echo(hit) });
    assert_eq!(ids_with_failed_calls(&rig.job("job.concurrency = 1").run("", 0)), [2]);
}

#[test]
fn the_last_row_under_a_shared_rate_limit_waits_for_its_turn() {
    let mut rig = looking_up(3, |hit| match hit.earlier {
        0 | 7 | 30.. => Answer::echo(hit),
        _ => Answer::text(429, "slow down").header("retry-after", 0),
    });
    assert_eq!(ids_with_failed_calls(&rig.job("job.concurrency = 3").run("", 0)), [0; 0]);
}

#[test]
fn a_last_row_for_which_the_tool_breaks_finishes() {
    let mut rig = looking_up(4, |hit| if number_of(hit) == 4 { Answer::text(500, "no") } else { Answer::echo(hit) });
    assert_eq!(ids_with_failed_calls(&rig.job("job.concurrency = 1").run("", 0)), [4]);
}

#[test]
fn a_page_that_fails_alone_is_not_waited_for() {
    let mut rig = Rig::new();
    let page = format!("{}/tools/page", rig.mock.url);
    rig.tool("fetch", "builtin = 'fetch'\nallow = ['127.0.0.1']");
    rig.mock.endpoint("page", |_| Answer::text(503, "down"));
    rig.mock.script(in_turn([Reply::call("fetch", json!({"url": page}))]));
    assert_eq!((&rig.completes()["tool_errors"], rig.mock.hits("page").len()), (&json!(1), 1));
}

#[test]
fn a_call_that_always_gets_429_fails_in_the_end() {
    let rig = looking_up(3, |hit| match number_of(hit) {
        2 => Answer::text(429, "this record is locked").header("retry-after", 0),
        _ => Answer::echo(hit),
    });
    rig.mock.script(|request| work(request, 1).after_ms(if request.prompt() == "task 3" { 1000 } else { 0 }));
    assert_eq!(ids_with_failed_calls(&rig.run("", 0)), [2]);
}

#[test]
fn rows_that_always_fail_at_the_end_of_a_job_can_be_finished() {
    each([403, 500], |status| {
        let mut rig =
            looking_up(30, move |hit| if number_of(hit) > 5 { Answer::text(status, "no") } else { Answer::echo(hit) });
        rig.job("[job]\nconcurrency = 1\noutage_timeout = '1s'");
        assert_contains(rig.start("").exits(3).stderr, "wait_for_recovery = false");
        let rows = rig.job("tools.work.wait_for_recovery = false").run("", 0);
        assert_eq!(ids_with_failed_calls(&rows), Vec::from_iter(6..=30));
    });
}

#[test]
fn good_rows_behind_a_stretch_that_always_fails_get_their_calls() {
    let mut rig = looking_up(40, |hit| if number_of(hit) <= 30 { Answer::text(500, "no") } else { Answer::echo(hit) });
    rig.mock.script(|request| work(request, 1).after_ms(if request.prompt() == "task 40" { 2000 } else { 0 }));
    let rows = rig.job("job.outage_timeout = '20s'").run("", 0);
    assert_eq!(ids_with_failed_calls(&rows), Vec::from_iter(1..=30));
}

#[test]
fn a_tool_that_answers_only_429_stops_the_run_and_spoils_no_row() {
    let mut rig = looking_up(100, |_| Answer::text(429, "slow down"));
    rig.job("job.outage_timeout = '2s'\ntools.work.concurrency = 4");
    assert_eq!(rig.run("", 3), []);
}

#[test]
fn the_only_row_that_a_run_takes_waits_for_its_tool() {
    let mut rig = Rig::new();
    rig.tasks(2).job("job.outage_timeout = '1s'").mock.script(|request| work(request, 1));
    rig.http_tool("work", "idempotent = true", |_| Answer::text(503, "Down."));
    assert_eq!((rig.run("--limit 1", 3).len(), rig.mock.requests().len()), (0, 1));
}
