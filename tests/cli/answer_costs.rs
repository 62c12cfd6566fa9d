//! What an answer cost, apart from judges, discarded attempts and money in doubt.

use crate::support::*;

fn dollars(value: &Value) -> f64 {
    value.as_f64().expect("an amount")
}

/// Two tasks, of which the judge accepts the first.
fn judged() -> Rig {
    let mut rig = Rig::new().with_work();
    rig.tasks(2).job("agents.judge.model = 'mock/small'\nscores.fine = { agent = 'judge', prompt = 'Judge {{ id }}' }");
    rig.mock.script(|request| match request.prompt().strip_prefix("Judge ") {
        Some(id) => Reply::say((id == "1").to_string()).output_tokens(200),
        None => work(request, 1),
    });
    rig
}

#[test]
fn judges_and_discarded_attempts_are_no_part_of_any_figure_for_answers() {
    let rig = judged();
    rig.regie("run job.toml tasks.jsonl -o a.jsonl").exits(0);
    let [answer, judge] = ["task 1", "Judge 1"].map(|prompt| rig.mock.bill_for(prompt));
    let per_correct = answer + rig.mock.bill_for("task 2");
    rig.run("", 0);
    let row = rig.run("--redo true", 0).remove(0);
    assert_dollars(dollars(&row["answer_cost_usd"]), answer);
    assert_dollars(dollars(&row["judge_cost_usd"]), 2.0 * judge);
    row.assert_costs(2.0 * (answer + judge));
    assert_eq!((&row["row"], &row["cached_replies"]), (&json!("1"), &json!(0)));

    let report = rig.json(&format!("report {STORE}"));
    assert_dollars(dollars(&report["scores"]["fine"]["cost_per_correct_usd"]), per_correct);
    assert_dollars(dollars(&report["judge_billed_usd"]), 4.0 * judge);
    let score_line = |text: String| text.lines().find(|line| line.starts_with("Score")).unwrap().to_owned();
    let without_store = score_line(rig.regie("run job.toml tasks.jsonl").exits(0).stderr);
    assert_eq!(without_store, score_line(rig.regie(&format!("report {STORE}")).exits(0).stdout));

    let compare = format!("compare a.jsonl.db {STORE}");
    let found = rig.json(&compare);
    assert_dollars(dollars(&found["cost_usd"]["difference"]), 0.0);
    assert_dollars(dollars(&found["judge_cost_usd"]["a"]), judge);
    assert_contains(rig.regie(&compare).exits(0).stdout, "Cost of a row's judges");
}

#[test]
fn a_sub_agent_is_part_of_the_answer() {
    let mut rig = Rig::new();
    rig.agent("subagents = ['aide']").job("agents.aide = { model = 'mock/small', description = 'Helps.' }");
    rig.mock.script(|request| match (request.prompt(), request.turn()) {
        ("task 1", 0) => Reply::call("aide", json!({"prompt": "Help."})),
        _ => Reply::say("done"),
    });
    let row = rig.completes();
    assert_eq!(
        (rig.mock.billed(), &row["answer_cost_usd"], dollars(&row["judge_cost_usd"])),
        (3, &row["cost_usd"], 0.0)
    );
}

#[test]
fn rows_are_ranked_by_their_bill_and_doubt_is_marked() {
    let mut rig = Rig::new();
    rig.prompts(["interrupted", "wordy"]).job("job.concurrency = 1").mock.script(|_| Reply::never());
    rig.start("").until("a request", || !rig.mock.requests().is_empty()).kill();
    rig.mock.script(|request| Reply::say("done").output_tokens(if request.prompt() == "wordy" { 90 } else { 9 }));
    let rows = rig.run("", 0);
    assert!(rows[0].cost() > rows[1].cost() && dollars(&rows[0]["answer_cost_usd"]) < rows[1].cost(), "{rows:?}");
    let report = rig.regie(&format!("report {STORE}")).exits(0).stdout;
    let ranked: Vec<_> = report.lines().skip_while(|line| !line.starts_with("Most expensive")).skip(1).collect();
    assert!(ranked[0].ends_with("  2") && ranked[1].contains("  1  (and $"), "{report}");
}

#[test]
fn a_judges_doubt_is_the_judges_until_it_is_written_off() {
    let rig = judged();
    rig.mock.script(|request| if request.prompt() == "Judge 1" { Reply::never() } else { Reply::say("1") });
    rig.start("--limit 1").until("the judge", || rig.mock.requests().len() == 2).kill();
    rig.mock.script(|_| Reply::say("1"));
    for (options, is_estimated) in [("--limit 1", true), ("--limit 1 --write-off", false)] {
        let row = rig.run(options, 0).remove(0);
        assert_eq!(row["cost_estimated"], is_estimated);
        assert_dollars(dollars(&row["answer_cost_usd"]), rig.mock.bill_for("task 1"));
        assert_dollars(dollars(&row["judge_cost_usd"]), row.cost() - rig.mock.bill_for("task 1"));
    }
}

#[test]
fn an_answer_without_usage_or_a_price_has_no_cost() {
    let mut rig = Rig::new();
    rig.job("scores.fine.value = 'true'").mock.script(|_| Reply::say("done").without("usage"));
    assert_lacks(rig.start("").exits(0).stderr, "for each that is");
    assert_eq!(rig.rows()[0].get("answer_cost_usd"), Some(&Value::Null));
    rig.regie("run job.toml tasks.jsonl -o other.jsonl").exits(0);
    assert_contains(rig.regie(&format!("compare {STORE} other.jsonl.db")).exits(0).stdout, "reported no usage");
    assert_eq!(Rig::new().agent("model = 'mock/unlisted'").completes().get("answer_cost_usd"), Some(&Value::Null));
}
