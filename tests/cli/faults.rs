//! Whose fault a refusal is: one row's, the job's, or nobody's.

use crate::support::*;

fn rejection(message: &str) -> Reply {
    Reply::error(400, "invalid_request_error", message)
}

fn failed_prompts(rows: &[Row]) -> Vec<&str> {
    rows.iter().filter(|row| row["status"] == "failed").map(Row::prompt).collect()
}

/// A stream with status 200 that turns the request away before any output, and bills nothing.
fn refusal_in_a_stream(dialect: Dialect) -> Reply {
    let events = match dialect {
        Dialect::Messages => {
            vec![json!({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}})]
        }
        Dialect::Chat => vec![json!({"error": {"code": 429, "message": "Rate limit exceeded"}, "choices": []})],
        Dialect::Responses => {
            let error = json!({"code": "rate_limit_exceeded", "message": "Please try again in 0.2s."});
            vec![
                json!({"type": "response.created", "response": {"status": "in_progress"}}),
                json!({"type": "response.failed", "response": {"status": "failed", "usage": null, "error": error}}),
            ]
        }
    };
    Reply::say("unsent").usage(Usage::default()).tamper(move |frames| frames.clone_from(&events))
}

#[test]
fn a_refusal_inside_a_stream_is_free_before_any_output() {
    each(Dialect::ALL, |dialect| {
        let mut rig = Rig::on(dialect);
        rig.tasks(10).mock.script(move |request| match (request.prompt(), request.attempt) {
            ("task 3" | "task 8", 0) => refusal_in_a_stream(dialect),
            _ => Reply::say("done"),
        });
        for row in rig.run("", 0) {
            row.assert_costs(rig.mock.bill_for(row.prompt()));
        }
        assert_eq!((rig.mock.requests().len(), rig.mock.billed()), (12, 10));
    });
}

#[test]
fn a_refusal_inside_a_stream_is_in_doubt_after_some_output() {
    let rig = Rig::new();
    let error = json!({"error": {"code": 429, "message": "Rate limit exceeded"}, "choices": []});
    // The error takes the place of the finish reason, the usage and `[DONE]`.
    rig.mock.script(at_first(Reply::say("Once upon a time").tamper(move |frames| {
        frames.truncate(frames.len() - 3);
        frames.push(error.clone());
    })));
    let row = rig.completes();
    assert_eq!(row["cost_estimated"], true);
    row.assert_covers(rig.mock.bill());
}

#[test]
fn an_error_that_quotes_its_row_fails_that_row_alone() {
    const ODD: &str = "The T-800 is not a valid model number";
    each([0, 15], |position| {
        let mut prompts: Vec<_> = (1..30).map(|n| format!("task {n}")).collect();
        prompts.insert(position, ODD.to_owned());
        let mut rig = Rig::new();
        rig.prompts(prompts).job("job.concurrency = 4").mock.script(|request| match request.prompt() {
            ODD => rejection(&format!("Cannot take: {ODD}")),
            _ => Reply::say("done"),
        });
        let rows = rig.run("", 1);
        assert_eq!((rows.len(), failed_prompts(&rows)), (30, vec![ODD]));
        assert_eq!(rows[position].kind(), "model");
    });
}

#[test]
fn a_rejection_of_every_request_stops_the_job_and_uses_up_no_row() {
    let mut rig = Rig::new();
    rig.tasks(150).job("job.concurrency = 10").mock.script(|_| rejection("This engine has no such degree of effort."));
    assert_contains(rig.start("").exits(3).stderr, "no such degree of effort");
    assert_eq!(rig.rows(), []);
    assert!(rig.mock.requests().len() <= 75, "it took {} requests", rig.mock.requests().len());

    rig.mock.script(|_| Reply::say("done"));
    assert_eq!(rig.run("", 0).len(), 150);
}

#[test]
fn a_stretch_of_bad_rows_does_not_stop_a_job_that_works() {
    let prompts: Vec<_> =
        (0..100).map(|n| if (20..70).contains(&n) { format!("bad {n}") } else { format!("fine {n}") }).collect();
    let mut rig = Rig::new();
    rig.prompts(&prompts).job("job.concurrency = 4").mock.script(|request| {
        if request.prompt().starts_with("bad") { rejection("This content is not allowed.") } else { Reply::say("done") }
    });
    let rows = rig.run("", 1);
    assert_eq!(rows.len(), 100);
    assert_eq!(failed_prompts(&rows), prompts[20..70]);
}

/// Serves this many requests, and rejects the rest in words that say nothing of the account.
fn with_credit(requests: usize) -> impl FnMut(&Request) -> Reply + Send {
    let mut credit = 0..requests;
    move |request| match request.model == "large" || credit.next().is_some() {
        true => Reply::say("done"),
        false => rejection("Not today."),
    }
}

#[test]
fn credit_that_runs_out_as_a_400_fails_no_row_however_often_the_job_is_run() {
    each([("standard", 100), ("standard", 4), ("batch", 100)], |(tier, concurrency)| {
        let mut rig = Rig::new();
        rig.tasks(90).job(&format!("job.concurrency = {concurrency}\nmodels.'mock/small'.tiers.batch = 0.5"));
        rig.agent(&format!("tier = '{tier}'")).provider("batch_poll = '20ms'\nbatch_gather = '300ms'");
        rig.mock.script(with_credit(30));
        for _ in 0..3 {
            assert_contains(rig.start("").exits(3).stderr, "Not today.");
            assert_eq!((rig.rows().len(), failed_prompts(&rig.rows())), (30, vec![]));
        }
        rig.mock.script(|_| Reply::say("done"));
        assert_eq!((rig.run("", 0).len(), rig.mock.billed()), (90, 90));
    });
}

#[test]
fn rows_that_were_rejected_while_the_credit_was_out_complete_once_it_is_back() {
    let mut rig = Rig::new();
    let mut requests = 0..;
    rig.tasks(100).job("job.concurrency = 4").mock.script(move |_| match requests.next() {
        Some(20..70) => rejection("Not today."),
        _ => Reply::say("done"),
    });
    assert_eq!(rig.run("", 0).len(), 100);
}

#[test]
fn rows_that_were_overtaken_as_the_credit_ran_out_do_not_fail() {
    let (mut rig, all_are_sent) = (Rig::new(), Gate::after(5));
    rig.tasks(5).mock.script(move |request| match request.prompt() {
        "Say OK." => rejection("Not today."),
        "task 1" | "task 2" => rejection("Not today.").behind(&all_are_sent),
        _ => Reply::say("done").behind(&all_are_sent),
    });
    let rows = rig.run("", 3);
    assert_eq!((rows.len(), failed_prompts(&rows)), (3, vec![]));
}

#[test]
fn a_last_row_that_the_fallback_forbids_too_fails_after_few_control_requests() {
    let mut rig = Rig::new();
    rig.model("spare", "large", Dialect::Chat).agent("fallback = ['spare/large']").job("job.concurrency = 1");
    rig.prompts(["fine", "fine too", "bad"]).mock.script(|request| match request.prompt() {
        "bad" => Reply::error(403, "permission_error", "This content is not allowed."),
        _ => Reply::say("done"),
    });
    assert_eq!(failed_prompts(&rig.run("", 1)), ["bad"]);
    assert!(rig.mock.billed() <= 3, "{} requests were billed", rig.mock.billed());
}

#[test]
fn a_pool_uses_its_other_member_when_one_runs_out_of_credit() {
    let mut rig = Rig::new();
    rig.model("mock", "large", Dialect::Chat).agent("model = ['mock/small', 'mock/large']");
    rig.tasks(20).mock.script(with_credit(2));
    assert_eq!(rig.run("", 0).len(), 20);
}

#[test]
fn many_bad_rows_at_the_end_fail_once_a_control_request_has_succeeded() {
    let prompts: Vec<_> = (0..40).map(|n| if n < 10 { format!("fine {n}") } else { format!("bad {n}") }).collect();
    let mut rig = Rig::new();
    rig.prompts(&prompts).job("job.concurrency = 1").mock.script(|request| {
        if request.prompt().starts_with("bad") { rejection("This content is not allowed.") } else { Reply::say("done") }
    });
    let rows = rig.run("", 1);
    assert_eq!(failed_prompts(&rows), prompts[10..]);
    assert_eq!(rig.mock.billed(), 11);
    assert_dollars(rows.iter().map(Row::cost).sum(), rig.mock.bill());
}

#[test]
fn an_error_after_the_provider_has_counted_the_input_is_in_doubt() {
    let rig = Rig::on(Dialect::Messages);
    let error = json!({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}});
    rig.mock.script(at_first(Reply::say("unsent").tamper(move |frames| {
        frames.truncate(1);
        frames.push(error.clone());
    })));
    rig.completes().assert_covers(rig.mock.bill());
}

#[test]
fn a_redo_without_credit_keeps_its_rows_answers() {
    let mut rig = Rig::new();
    rig.tasks(3).mock.script(with_credit(3));
    rig.run("", 0);
    let rows = rig.run("--redo true", 3);
    assert_eq!((rows.len(), failed_prompts(&rows)), (3, vec![]));
}

#[test]
fn credit_that_runs_out_fails_none_of_a_few_tasks_that_are_under_way() {
    let mut rig = Rig::new().with_work();
    let mut credit = 0..9;
    rig.tasks(6)
        .mock
        .script(move |request| if credit.next().is_some() { work(request, 2) } else { rejection("Not today.") });
    for _ in 0..2 {
        assert_eq!(failed_prompts(&rig.run("", 3)), [""; 0]);
    }
    rig.mock.script(|request| work(request, 2));
    assert_eq!(rig.run("", 0).len(), 6);
}

#[test]
fn a_control_request_of_an_earlier_run_does_not_cost_a_redone_row_its_answer() {
    let rig = Rig::new();
    rig.completes();
    let mut replies = [rejection("Not today."), Reply::say("OK")].into_iter();
    rig.mock.script(move |_| replies.next().unwrap_or_else(Reply::never));
    rig.start("--redo true").until("the row's second try", || rig.mock.requests().len() == 4).kill();
    assert_eq!(rig.mock.requests()[2].prompt(), "Say OK.");

    rig.mock.script(|_| rejection("Not today."));
    let rows = rig.run("--redo true", 3);
    assert_eq!((rows.len(), failed_prompts(&rows)), (1, vec![]));
}
