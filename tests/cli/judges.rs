//! When a judge is asked: for the rows of its `when`, after an edit to its code, and not without the task's files.

use crate::support::*;

fn marks(rows: &[Row]) -> Value {
    rows.iter().map(|row| row["scores"]["mark"].clone()).collect()
}

fn with_tool_judge(tool: &str) -> Rig {
    let mut rig = Rig::new();
    rig.job(&format!("[tools.grade]\n{tool}\n[scores.mark]\ntool = 'grade'"));
    rig
}

#[test]
fn a_judge_is_asked_only_about_the_rows_that_meet_when() {
    let mut rig = Rig::new();
    rig.prompts(["short", "a longer one"]).mock.script(|request| Reply::say(request.prompt().len().to_string()));
    rig.model("mock", "umpire", Dialect::Chat)
        .job("agents.judge.model = 'mock/umpire'\nscores.long.value = 'output > 9'");
    rig.job("scores.mark = { agent = 'judge', prompt = 'Is {{ output }} ok?', when = 'scores.long' }");
    assert_eq!((marks(&rig.run("", 0)), rig.mock.requests().len()), (json!([null, 9]), 3));
}

#[test]
fn an_edit_to_a_judges_script_rescores_and_one_to_its_log_does_not() {
    let rig = with_tool_judge("command = ['sh', '-c', 'sh grade.sh | tee -a grades.log']");
    for mark in [0, 0, 1, 1] {
        rig.write("grade.sh", format!("echo {mark}"));
        assert_eq!(marks(&rig.run("", 0)), json!([mark]));
    }
    assert_eq!((rig.read("grades.log").as_str(), rig.mock.requests().len()), ("0\n1\n", 1));
}

#[test]
fn an_edit_to_a_module_that_a_judge_imports_rescores() {
    // The judge is not really run by Python, which these tests do not need.
    each(["grade.py", "-m rules.grade"], |argument| {
        let rig = with_tool_judge(&format!("command = ['sh', '-c', 'tail -n 1 rules/limit.py # {argument}']"));
        std::fs::create_dir(rig.path("rules")).unwrap();
        rig.write("grade.py", "import os, rules.grade");
        rig.write("rules/grade.py", "from . import (\n    limit,\n)");
        for mark in [0, 1] {
            rig.write("rules/limit.py", mark.to_string());
            assert_eq!(marks(&rig.run("", 0)), json!([mark]));
        }
    });
}

#[test]
fn a_verifier_that_comes_after_the_tasks_files_are_gone_gives_null() {
    let mut rig = Rig::new();
    rig.prompts(["write", "idle"]).tool("save", "builtin = 'write_file'").job("tools.look.builtin = 'list_files'");
    rig.mock.script(|request| match request.transcript().as_str() {
        "write" => Reply::call("save", json!({"path": "answer.txt", "content": "42"})),
        _ => Reply::say("done"),
    });
    rig.job("scores.first = { tool = 'look', value = 'verdict.entries | length' }").run("", 0);
    rig.job("scores.mark = { tool = 'look', arguments.path = '.', value = 'verdict.entries | length' }");
    for _ in 0..2 {
        let scores: Vec<_> = rig.run("", 0).iter().map(|row| row["scores"].clone()).collect();
        assert_eq!(scores, [json!({"first": 1, "mark": null}), json!({"first": 0, "mark": null})]);
    }
    assert_contains(&rig.json(&format!("report {STORE}"))["scores"]["mark"]["problems"], "scratch folder");
    assert_eq!(marks(&rig.run("--redo true", 0)), json!([1, 0]));
}

#[test]
fn rejected_judges_cost_no_control_request_and_are_asked_again() {
    let mut rig = Rig::new();
    rig.tasks(3).job("job.agent = 'main'\nscores.mark = { agent = 'main', prompt = 'Judge {{ id }}' }");
    rig.mock.script(|request| {
        if request.prompt().starts_with("Judge") { Reply::error(400, "invalid", "not now") } else { Reply::say("done") }
    });
    assert_eq!(marks(&rig.run("", 0)), json!([null, null, null]));
    rig.mock.script(|_| Reply::say("1"));
    assert_eq!((marks(&rig.run("", 0)), rig.mock.requests().len()), (json!([1, 1, 1]), 9));
}

#[test]
fn scores_see_a_tasks_spending_without_that_of_its_judges_whenever_they_are_computed() {
    let mut rig = Rig::new();
    rig.job("job.agent = 'main'\nscores.tokens.value = 'usage.output_tokens'").mock.script(|_| Reply::say("1"));
    let without_judge = rig.read("job.toml");
    rig.job("scores.mark = { agent = 'main', prompt = 'Is {{ cost_usd }} for {{ scores.tokens }} fair?' }");
    let tokens = |rig: &Rig| rig.run("", 0)[0]["scores"]["tokens"].clone();
    let first = tokens(&rig);
    rig.write("tasks.jsonl", rig.read("tasks.jsonl").replacen('{', r#"{"note": 1, "#, 1));
    assert_eq!(tokens(&rig), first);
    assert_eq!(tokens(rig.job("scores.other.value = '1'")), first);
    rig.write("job.toml", without_judge);
    assert_eq!((tokens(&rig), rig.mock.requests().len()), (first, 2));
}

#[test]
fn verdicts_stand_for_the_rows_outside_a_limit_when_another_score_changes() {
    let mut rig = with_tool_judge("command = ['echo', '1']");
    rig.tasks(3).run("", 0);
    assert_eq!(
        marks(&rig.job("scores.other = { tool = 'grade', arguments.n = 2 }").run("--limit 1", 0)),
        json!([1, 1, 1])
    );
    rig.job("tools.grade.command = ['echo', '0']").run("--limit 1", 0);
    let mark = rig.json(&format!("report {STORE}"))["scores"]["mark"].take();
    assert_eq!((&mark["rows"], &mark["unscored"]), (&json!(1), &json!(2)));
}

#[test]
fn a_row_whose_redo_was_killed_stays_in_the_mean_when_the_scores_change() {
    let mut rig = with_tool_judge("command = ['echo', '1']");
    rig.tasks(2).run("", 0);
    rig.mock.script(|_| Reply::never());
    rig.start("--redo id==2").until("the redo's request", || rig.mock.requests().len() == 3).kill();
    rig.job("scores.other.value = '2'\ntools.grade.description = 'Grades.'").start("--limit 1").exits(0);
    let scores = rig.json(&format!("report {STORE}"))["scores"].take();
    assert_eq!((&scores["mark"]["rows"], &scores["other"]["rows"]), (&json!(2), &json!(2)));
}
