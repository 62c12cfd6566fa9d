//! `regie compare`.

use crate::scores::{answer_rightly, quiz};
use crate::support::*;

const COMPARE: &str = "compare a.jsonl.db b.jsonl.db";

#[track_caller]
fn run(rig: &Rig, name: &str, options: &str, code: i32) {
    rig.regie(&format!("run job.toml tasks.jsonl -o {name}.jsonl {options}")).exits(code);
}

#[test]
fn rows_are_paired_and_the_jobs_difference_is_named() {
    let mut rig = quiz(200);
    answer_rightly(&rig, |n| n < 110);
    run(&rig, "a", "", 0);
    answer_rightly(&rig, |n| (2..122).contains(&n));
    run(rig.model("mock", "other", Dialect::Chat), "b", "--model main=mock/other", 0);

    let score = rig.json(COMPARE)["scores"]["correct"].take();
    assert_eq!((&score["higher"], &score["lower"], &score["difference"]), (&json!(12), &json!(2), &json!(0.05)));
    let said = rig.regie(COMPARE).exits(0).stdout;
    for part in
        ["the model of agent `main`", "b is higher: +5.0 points (+1.3 to +8.6)", "Down in 2 rows, such as q0, q1"]
    {
        assert_contains(&said, part);
    }
}

#[test]
fn an_unclear_difference_says_how_many_rows_would_settle_it_and_nothing_is_dropped_in_silence() {
    let mut rig = quiz(30);
    rig.job("scores.some.value = 'none if id == \"q3\" else 2.5'");
    answer_rightly(&rig, |n| n % 2 == 0);
    run(&rig, "a", "--limit 24", 0);
    rig.mock.script(|request| match request.prompt().parse::<usize>().unwrap() {
        0 => Reply::say("No.").stop(Stop::Refusal),
        number => Reply::say(if number % 2 == 0 || number < 4 { "yes" } else { "no" }),
    });
    run(&rig, "b", "--repeat 2", 1);

    let found = rig.json(COMPARE);
    assert_eq!((&found["rows"], &found["a"]["unpaired"], &found["b"]["unpaired"]), (&json!(24), &json!(0), &json!(6)));
    assert_eq!((&found["b"]["failed"], &found["scores"]["some"]["missing"]), (&json!(2), &json!(1)));
    assert!(found["scores"]["correct"]["rows_to_settle"].as_u64() > Some(400), "{found}");
    let said = rig.regie(COMPARE).exits(0).stdout;
    for part in ["No clear difference: +4.2 points", "would settle", "6 rows only here", "2 tasks failed", "Left out"] {
        assert_contains(&said, part);
    }
}

#[test]
fn without_scores_the_outputs_are_compared() {
    let mut rig = Rig::new();
    run(rig.tasks(4), "a", "", 0);
    rig.mock.script(|request| Reply::say(if request.prompt() == "task 2" { "other" } else { "done" }));
    run(&rig, "b", "", 0);
    let said = rig.regie(COMPARE).exits(0).stdout;
    for part in ["The jobs are the same", "75.0% of the outputs are equal", "for example: 2"] {
        assert_contains(&said, part);
    }
    rig.write("tasks.jsonl", r#"{"id": "elsewhere", "prompt": "Hi."}"#);
    run(&rig, "c", "", 0);
    assert_contains(rig.regie("compare a.jsonl.db c.jsonl.db").exits(2).stderr, "no row has ended in both");
    assert_contains(rig.regie("compare a.jsonl.db ./a.jsonl.db").exits(2).stderr, "this one store");
}

#[test]
fn different_questions_under_one_id_are_counted_and_not_paired() {
    each(["{{ prompt }}", "Please: {{ prompt }}"], |template| {
        let mut rig = Rig::new();
        run(rig.prompts(["ant", "bee", "cow"]), "a", "", 0);
        run(rig.prompts(["bee", "ant", "cow", "doe"]).agent(&format!("prompt = '{template}'")), "b", "", 0);
        let found = rig.json(COMPARE);
        let counts = ["/rows", "/different_inputs", "/a/unpaired", "/b/unpaired"].map(|key| found.pointer(key));
        assert_eq!(json!(counts), json!([1, 2, 0, 1]));
        assert_contains(rig.regie(COMPARE).exits(0).stdout, "2 rows with the same id and a different input");
        run(rig.prompts(["eel"]), "c", "", 0);
        assert_contains(rig.regie("compare a.jsonl.db c.jsonl.db").exits(2).stderr, "a different input");
    });
}

#[test]
fn rows_stay_paired_across_labels_columns_formats_and_templates() {
    let mut rig = Rig::new();
    rig.agent("prompt = 'Double {{ n }}'").job("scores.right.value = 'output == input.gold'");
    rig.write("tasks.jsonl", "{\"n\": 1, \"gold\": 2}\n{\"n\": 2, \"gold\": 5}");
    run(&rig, "a", "", 0);
    let cases = [
        ("Double {{ n }}", "n,gold\n1,2\n2,4"),
        ("Twice {{ n }}, {{ hint }}", "hint,n,gold\nadd,1,2\nadd,2,4"),
        ("Twice {{ number }}", "number,gold\n1,2\n2,4"),
    ];
    for (template, table) in cases {
        rig.agent(&format!("prompt = '{template}'")).write("rows.csv", table);
        rig.regie("run job.toml rows.csv -o b.jsonl --fresh").exits(0);
        let found = rig.json(COMPARE);
        assert_eq!((&found["rows"], &found["edited_rows"]), (&json!(2), &json!(1)), "{template}");
    }
    assert_contains(rig.regie(COMPARE).exits(0).stdout, "a field that no model read differs");
}
