//! Scores by expression, by tool and by judge.

use crate::support::*;

/// Rows `q0`, `q1` and so on, whose right answer is "yes", and the score `correct`.
pub fn quiz(rows: usize) -> Rig {
    let mut rig = Rig::new();
    let line = |n| format!("{}\n", json!({"id": format!("q{n}"), "prompt": format!("{n}"), "gold": "yes"}));
    rig.write("tasks.jsonl", (0..rows).map(line).collect::<String>());
    rig.job("scores.correct.value = 'output == input.gold'");
    rig
}

pub fn answer_rightly(rig: &Rig, is_right: impl Fn(usize) -> bool + Send + 'static) {
    rig.mock.script(move |request| match request.prompt().parse() {
        Ok(number) => Reply::say(if is_right(number) { "yes" } else { "no" }),
        Err(_) => Reply::say("good"),
    });
}

fn with_judge(rows: usize) -> Rig {
    let mut rig = quiz(rows);
    answer_rightly(&rig, |_| true);
    rig.model("mock", "umpire", Dialect::Chat).job("agents.judge.model = 'mock/umpire'");
    rig.job(
        "scores.kind = { agent = 'judge', prompt = 'Judge {{ id }}: {{ output }}', value = 'verdict == \"good\"' }",
    );
    rig
}

fn judged(rig: &Rig) -> usize {
    rig.mock.requests_where(|request| request.prompt().starts_with("Judge")).len()
}

fn column(rows: &[Row], score: &str) -> Value {
    rows.iter().map(|row| row["scores"][score].clone()).collect()
}

#[test]
fn a_score_is_in_the_results_the_summary_the_report_and_the_span() {
    let mut rig = quiz(40);
    answer_rightly(&rig, |n| n < 30);
    let summary = rig.env("OTEL_EXPORTER_OTLP_ENDPOINT", "$URL").start("").exits(0).stderr;
    assert_contains(&summary, "Score correct: 75.0% (59.8 to 85.8) over 40 rows; $");
    assert_eq!(column(&rig.rows()[29..31], "correct"), json!([1, 0]));
    let score = rig.json(&format!("report {STORE}"))["scores"]["correct"].take();
    assert_eq!((&score["mean"], &score["rows"], &score["correct"]), (&json!(0.75), &json!(40), &json!(30)));
    let in_spans: f64 =
        rig.mock.spans().iter().filter_map(|span| span.attributes["regie.score.correct"].as_f64()).sum();
    assert_eq!(in_spans, 30.0);

    assert_contains(rig.regie("run job.toml tasks.jsonl").exits(0).stderr, "Score correct: 75.0%");
    rig.regie("run job.toml tasks.jsonl -o out.csv --limit 1").exits(0);
    let table = rig.read("out.csv");
    assert!(table.contains(",tool_errors,scores.correct,row,") && table.contains(",0,1,q0,"), "{table}");
}

#[test]
fn a_score_is_added_mended_and_removed_without_a_request() {
    let mut rig = quiz(3);
    answer_rightly(&rig, |n| n == 1);
    let job = rig.read("job.toml");
    let without_scores = &job[..job.find("[scores").unwrap()];
    rig.write("job.toml", without_scores);
    let plain = rig.run("", 0);

    assert_eq!(column(&rig.job("").run("", 0), "correct"), json!([0, 1, 0]));
    rig.job("scores.correct.value = 'output != input.gold'\nscores.twice.value = 'scores.correct * 2'");
    assert_eq!(column(&rig.run("", 0), "twice"), json!([2, 0, 2]));
    assert_eq!(rig.json(&format!("show {STORE} q0"))["result"], *rig.rows()[0]);

    rig.write("job.toml", without_scores);
    assert_eq!((rig.run("", 0), rig.mock.requests().len()), (plain, 3));
    assert!(!rig.files().iter().any(|file| file.ends_with(".bak")));
}

#[test]
fn failed_tasks_count_and_null_scores_are_explained() {
    let mut rig = quiz(4);
    rig.mock.script(|request| match request.prompt() {
        "0" => Reply::say("No.").stop(Stop::Refusal),
        "1" => Reply::say("many"),
        _ => Reply::say(" 2.5 "),
    });
    rig.job("scores.size = { value = 'output', on_failure = -1 }\nscores.slip.value = 'output == input.note'");
    rig.write("tasks.jsonl", rig.read("tasks.jsonl").replacen("\"gold\"", "\"note\":1,\"gold\"", 1));
    let summary = rig.start("").exits(1).stderr;
    assert_eq!(column(&rig.rows(), "size"), json!([-1, null, 2.5, 2.5]));
    assert_eq!(column(&rig.rows(), "slip"), json!([0, null, null, null]));
    for part in ["over 3 rows; 1 task could not be scored", "neither a number", "no field `input.note`"] {
        assert_contains(&summary, part);
    }
}

#[test]
fn a_mistake_in_a_score_is_refused_with_its_line() {
    let cases = [
        ("value = 'outptu == 1'", "did you mean `output`"),
        ("value = 'gold == 1'", "`input.gold`"),
        ("value = 'verdict'", "unknown name `verdict`"),
        ("value = 'scores.later'", "unknown score `later`"),
        ("value = '1 +'", "syntax error"),
        ("on_failure = 1", "needs a `value`"),
        ("agent = 'nobody'", "unknown agent"),
        ("agent = 'main'", "needs a `prompt`"),
        ("agent = 'main'\ntool = 'work'", "either an `agent`"),
    ];
    each(cases, |(keys, why)| {
        let message = Rig::new().job(&format!("[scores.a]\n{keys}")).is_refused();
        assert_contains(&message, why);
        assert_contains(&message, "job.toml");
    });
}

#[test]
fn a_judge_is_paid_only_for_a_new_question_and_is_part_of_the_cost() {
    let mut rig = with_judge(3);
    let rows = rig.run("", 0);
    assert_eq!(
        (column(&rows, "kind"), &rows[0]["turns"], &rows[0]["model"]),
        (json!([1, 1, 1]), &json!(1), &json!("small"))
    );

    rig.job("scores.kind.value = 'verdict == \"bad\"'");
    assert_eq!((column(&rig.run("", 0), "kind"), judged(&rig)), (json!([0, 0, 0]), 3));
    rig.job("agents.judge.system = 'Be strict.'");
    assert_contains(rig.start("").exits(0).stderr, "3 of them only to be judged");
    rig.job("scores.kind.prompt = 'Judge {{ id if id == \"q0\" else id ~ \": \" ~ output }}'");
    let rows = rig.run("", 0);
    assert_eq!((judged(&rig), rig.mock.requests().len()), (7, 10));
    assert_dollars(rows.iter().map(Row::cost).sum(), rig.mock.bill());
    assert_dollars(rig.json(&format!("report {STORE}"))["billed_usd"].as_f64().unwrap(), rig.mock.bill());
}

#[test]
fn a_kill_during_the_judging_loses_no_answer() {
    each([false, true], |is_rescoring| {
        let mut rig = with_judge(1);
        if is_rescoring {
            rig.run("", 0);
            rig.job("agents.judge.system = 'Be strict.'");
        }
        let before = judged(&rig);
        rig.mock.script(|request| if request.prompt() == "0" { Reply::say("yes") } else { Reply::never() });
        rig.start("").until("the judge", || judged(&rig) > before).kill();

        answer_rightly(&rig, |_| true);
        let row = rig.completes();
        assert_eq!((&row["scores"], &row["cost_estimated"]), (&json!({"correct": 1, "kind": 1}), &json!(true)));
        assert_eq!(rig.mock.requests().len() - judged(&rig), 1);
        assert_eq!(rig.run("--write-off", 0)[0]["scores"], row["scores"]);
    });
}

#[test]
fn judges_spend_from_the_jobs_cap_and_not_from_the_tasks() {
    let mut rig = with_judge(60);
    rig.agent("budget_usd = 0.01\nmax_output_tokens = 20").job("agents.judge.max_output_tokens = 500");
    rig.mock.script(|request| match request.prompt().starts_with("Judge") {
        true => Reply::say("good").output_tokens(500),
        false => Reply::say("yes"),
    });
    let rows = rig.run("--budget 1", 3);
    assert!(rig.mock.bill() <= 1.0 && rows.len() >= 10, "{} rows for ${}", rows.len(), rig.mock.bill());
    assert!(rows.iter().all(|row| row["scores"]["kind"] == 1 && row.cost() > 0.01));
}

#[test]
fn a_judge_that_fails_leaves_the_answer() {
    let rig = with_judge(1);
    rig.mock.script(|request| match request.prompt() {
        "0" => Reply::say("yes"),
        _ => Reply::say("No.").stop(Stop::Refusal),
    });
    assert_contains(rig.start("").exits(0).stderr, "the judge of `kind` failed, refusal");
    assert_eq!(rig.rows()[0]["scores"], json!({"correct": 1, "kind": null}));
}

#[test]
fn a_judge_that_failed_is_asked_once_by_each_later_run() {
    let rig = with_judge(1);
    rig.mock.script(|request| match request.prompt() {
        "0" => Reply::say("yes"),
        _ => Reply::say("No.").stop(Stop::Refusal),
    });
    rig.completes();
    assert_eq!((&rig.completes()["scores"]["kind"], judged(&rig)), (&Value::Null, 2));
    rig.mock.script(|_| Reply::say("good"));
    for _ in 0..2 {
        assert_eq!((&rig.completes()["scores"]["kind"], judged(&rig), rig.mock.billed()), (&json!(1), 3, 4));
    }
}

#[test]
fn a_judge_that_forbids_one_row_does_not_stop_later_runs() {
    let mut rig = with_judge(3);
    rig.job("job.concurrency = 1").mock.script(|request| match request.prompt() {
        "Judge q0: good" => Reply::error(403, "permission_error", "This content is not allowed."),
        _ => Reply::say("good"),
    });
    for _ in 0..2 {
        assert_eq!(rig.run("", 0)[0]["scores"]["kind"], Value::Null);
        assert_eq!(rig.mock.billed(), 5);
    }
}

/// A job whose score calls `grade`, which is not idempotent. Its first call gets `first`.
fn with_grader(settings: &str, first: Answer) -> Rig {
    let mut rig = Rig::new();
    rig.http_tool("grade", settings, move |hit| if hit.earlier == 0 { first.clone() } else { Answer::json(1) });
    rig.agent("tools = []").job("scores.s.tool = 'grade'");
    rig
}

#[test]
fn a_scores_call_that_may_have_had_its_effect_is_repeated_only_on_request() {
    let cases = [
        ("", Answer::never()),
        ("timeout = '1s'", Answer::never()),
        ("output_schema.type = 'integer'", Answer::json("done")),
    ];
    each(cases, |(settings, first)| {
        let mut rig = with_grader(settings, first);
        if settings.is_empty() {
            rig.start("").until("the call", || rig.mock.hits("grade").len() == 1).kill();
        }
        for _ in 0..3 {
            assert_contains(rig.start("").exits(0).stderr, "To ask again, redo the row, or declare the tool");
            assert_eq!((&rig.rows()[0]["scores"]["s"], rig.mock.hits("grade").len()), (&Value::Null, 1));
        }
        let row = rig.job("tools.grade.idempotent = true").completes();
        assert_eq!((&row["scores"]["s"], rig.mock.hits("grade").len(), rig.mock.billed()), (&json!(1), 2, 1));
    });
}

#[test]
fn a_scores_call_that_its_tool_refused_is_made_again() {
    let rig = with_grader("", Answer::text(400, "not now"));
    assert_eq!(rig.completes()["scores"]["s"], Value::Null);
    assert_eq!(rig.completes()["scores"]["s"], 1);
}

#[test]
fn a_judge_that_failed_after_a_side_effect_is_asked_again_only_by_a_redo() {
    let mut rig = with_judge(1);
    rig.http_tool("pay", "", Answer::echo).agent("tools = []").job("agents.judge.tools = ['pay']");
    let judging = in_turn([Reply::call("pay", "{}"), Reply::say("No.").stop(Stop::Refusal)]);
    rig.mock.script(move |request| if request.prompt() == "0" { Reply::say("yes") } else { judging(request) });
    for _ in 0..2 {
        assert_contains(rig.start("").exits(0).stderr, "a call to `pay` may have had its effect");
        assert_eq!((judged(&rig), rig.mock.hits("pay").len()), (2, 1));
    }
    answer_rightly(&rig, |_| true);
    assert_eq!(rig.run("--redo 'scores.kind is none'", 0)[0]["scores"]["kind"], 1);
}

#[test]
fn another_model_leaves_the_judge_alone_unless_it_is_simulated() {
    let mut rig = with_judge(1);
    rig.model("mock", "other", Dialect::Chat);
    let models = |rig: &Rig| rig.mock.requests().iter().map(|request| request.model.clone()).collect::<Vec<_>>();
    rig.regie("run job.toml tasks.jsonl --model mock/other").exits(0);
    rig.regie("run job.toml tasks.jsonl --model judge=mock/other").exits(0);
    rig.regie("run job.toml tasks.jsonl --model sim/any").exits(0);
    assert_eq!(models(&rig), ["other", "umpire", "small", "other"]);
    assert_contains(rig.start("--model jugde=mock/other").exits(2).stderr, "did you mean `judge`");
}

#[test]
fn a_judge_needs_no_naming_of_the_jobs_agent() {
    let rig = with_judge(1);
    rig.write("job.toml", rig.read("job.toml").replace("[job]\nagent = \"main\"\n", ""));
    assert_lacks(rig.read("job.toml"), "agent = \"main\"");
    assert_eq!(rig.completes()["scores"]["kind"], 1);
}

#[test]
fn a_tool_gives_a_score() {
    let mut rig = quiz(2);
    answer_rightly(&rig, |n| n == 0);
    rig.mock.endpoint("grade", |hit| Answer::json(json!({"points": hit.arguments["text"].as_str().unwrap().len()})));
    rig.job("tools.grade = { description = 'Grades.', http.url = '$URL/tools/grade', input_schema.type = 'object' }");
    rig.job("scores.length = { tool = 'grade', arguments.text = '{{ output }}', value = 'verdict.points' }");
    assert_eq!(column(&rig.run("", 0), "length"), json!([3, 2]));
    assert_eq!(column(&rig.job("scores.length.value = 'verdict.points / 2'").run("", 0), "length"), json!([1.5, 1.0]));
    assert_eq!(rig.mock.hits("grade").len(), 2);
}

#[test]
fn a_number_equals_the_cell_of_a_csv_that_spells_it() {
    let mut rig = Rig::new();
    rig.job("scores.right.value = 'last_number(output) == input.gold'").mock.script(|_| Reply::say("It is 18."));
    rig.write("rows.csv", "prompt,gold\na,18\nb,19\n");
    rig.regie(&format!("run job.toml rows.csv -o {OUTPUT}")).exits(0);
    assert_eq!(rig.rows().iter().map(|row| row["scores"]["right"].clone()).collect::<Vec<_>>(), [1, 0]);
}
