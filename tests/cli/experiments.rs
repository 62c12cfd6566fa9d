//! `compare` over several runs, `--by`, pass@k and `--require`.

use crate::scores::{answer_rightly, quiz};
use crate::support::*;
use crate::variants::grid;

/// Gives the rows a `category`, `even` or `odd`.
fn categorize(rig: &Rig, odd: &str) {
    let with_category = |(number, line): (usize, &str)| {
        let mut row: Value = serde_json::from_str(line).unwrap();
        row["category"] = json!(["even", odd][number % 2]);
        format!("{row}\n")
    };
    rig.write("tasks.jsonl", rig.read("tasks.jsonl").lines().enumerate().map(with_category).collect::<String>());
}

#[test]
fn one_table_has_each_variant_beside_the_baseline() {
    let rig = grid(40);
    let rows = rig.run("--variants all", 0);
    let found = rig.json(&format!("compare {STORE}"));
    let [base, terse, large] = &found["runs"].as_array().unwrap()[..] else { panic!("{found}") };
    assert_eq!(
        (&base["name"], &base["rows"], base["scores"]["correct"].get("difference")),
        (&json!("base"), &json!(40), None)
    );
    assert_eq!(
        (&terse["scores"]["correct"]["difference"], &terse["scores"]["correct"]["is_clear"]),
        (&json!(0.5), &json!(true))
    );
    let paid: f64 = rows.iter().filter(|row| row["variant"] == "large").map(Row::cost).sum();
    assert_dollars(large["answer_cost_usd"].as_f64().unwrap(), paid / 40.0);
    assert_eq!([base, large, terse].map(|run| run["unbeaten"] == true), [true, false, true]);

    let text = rig.regie(&format!("compare {STORE}")).exits(0).stdout;
    let line = text.lines().find(|line| line.contains("terse *")).unwrap();
    assert_contains(line, "! +50");
    assert_contains(text, "a correction for 2 comparisons");
}

#[test]
fn any_number_of_stores_are_compared_and_more_of_them_widen_the_intervals() {
    let rig = quiz(40);
    for (name, every) in [("a", 2), ("b", 1), ("c", 4)] {
        answer_rightly(&rig, move |row| row % every == 0);
        rig.regie(&format!("run job.toml tasks.jsonl -o {name}.jsonl")).exits(0);
    }
    let (two, three) =
        (rig.json("compare a.jsonl.db b.jsonl.db"), rig.json("compare a.jsonl.db b.jsonl.db c.jsonl.db"));
    let figure = |found: &Value, run: usize, key: &str| found["runs"][run]["scores"]["correct"][key].as_f64().unwrap();
    assert_eq!((figure(&three, 2, "difference"), two["scores"]["correct"]["difference"].as_f64()), (-0.25, Some(0.5)));
    assert!(figure(&three, 1, "difference_low") < figure(&two, 1, "difference_low"));
    assert_contains(rig.regie("compare a.jsonl.db").exits(2).stderr, "only one run");
}

#[test]
fn by_splits_a_report_and_a_comparison_and_markdown_keeps_a_value_as_text() {
    const ODD: &str = "odd | <b>@all</b>";
    let rig = grid(20);
    categorize(&rig, ODD);
    rig.run("", 0);
    let groups = &rig.json(&format!("report {STORE} --by category"))["groups"];
    assert_eq!(["even", ODD].map(|value| groups[value]["scores"]["correct"]["mean"].as_f64()), [Some(1.0), Some(0.0)]);

    rig.run("--variants base,terse", 0);
    let groups = &rig.json(&format!("compare {STORE} --by category"))["groups"];
    let difference = |value: &str| groups[value]["runs"][1]["scores"]["correct"]["difference"].as_f64();
    assert_eq!(["even", ODD].map(difference), [Some(0.0), Some(1.0)]);

    let markdown = rig.regie(&format!("compare {STORE} --by category --markdown")).exits(0).stdout;
    assert!(markdown.starts_with("| Run | rows |"), "{markdown}");
    assert_contains(markdown, r"odd \| \<b\>@&#8203;all");
    assert_contains(
        rig.regie(&format!("compare {STORE} --by categroy")).exits(2).stderr,
        "no row has the field `categroy`",
    );
}

#[test]
fn repeats_give_pass_at_k_and_pass_all_k() {
    let rig = quiz(3);
    // Row n is right in n of its three repeats.
    rig.mock
        .script(|request| Reply::say(if request.attempt < request.prompt().parse().unwrap() { "yes" } else { "no" }));
    rig.run("--repeat 3", 0);
    let score = &rig.json(&format!("report {STORE}"))["scores"]["correct"];
    for (key, ninths) in [("pass_at_k", [3.0, 5.0, 6.0]), ("pass_all_k", [3.0, 1.0, 0.0])] {
        let found = ["1", "2", "3"].map(|k| (score[key][k].as_f64().unwrap() * 9e6).round() / 1e6);
        assert_eq!(found, ninths, "{key}");
    }
}

#[test]
fn a_requirement_that_is_not_met_is_exit_4_but_work_left_is_still_3() {
    let rig = grid(20);
    let (met, unmet) = ("--require 'scores.correct.mean >= 0.5'", "--require 'scores.correct.low >= 0.5'");
    rig.start(&format!("{unmet} --budget 0.0000001")).exits(3);
    let said = rig.start(&format!("{met} {unmet} --budget 5")).exits(4).stderr;
    assert_contains(said, "Not met: `scores.correct.low >= 0.5`");
    assert_eq!(rig.run(met, 0).len(), 20);
    rig.regie(&format!("report {STORE} {unmet}")).exits(4);

    rig.run("--variants base,terse", 0);
    rig.regie(&format!("compare {STORE} --require 'runs[1].scores.correct.difference_low > 0'")).exits(0);
    rig.regie(&format!("compare {STORE} --require 'runs[1].scores.correct.difference_low > 0.9'")).exits(4);
}

#[test]
fn a_misspelt_requirement_never_passes_and_a_run_refuses_it_at_once() {
    let rig = grid(2);
    assert_contains(rig.start("--require 'scores.corect.mean < 2'").exits(2).stderr, "did you mean `correct`");
    assert_eq!(rig.mock.requests().len(), 0);
    rig.run("", 0);
    assert_contains(rig.regie(&format!("report {STORE} --require 'scores.correct.maen != 2'")).exits(2).stderr, "maen");
}
