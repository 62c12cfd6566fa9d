//! Names that cannot exist, values that are missing, and scores for some rows only.

use crate::support::*;

const SCHEMA: &str = "output_schema = { type = 'object', required = ['topic'], \
                      properties = { topic.type = 'string', certainty.type = 'number' } }";

/// The model repeats each prompt. The second row has no certainty, and the third no label.
fn labeller() -> Rig {
    let mut rig = Rig::new();
    rig.agent(SCHEMA).mock.script(|request| Reply::say(request.prompt()));
    let answers =
        [json!({"topic": "tax", "certainty": 0.2}), json!({"topic": "law"}), json!({"topic": "art", "certainty": 1})];
    let line = |(answer, label): (Value, &str)| format!("{}\n", json!({"prompt": answer.to_string(), "label": label}));
    rig.write("tasks.jsonl", answers.into_iter().zip(["tax", "tax", ""]).map(line).collect::<String>());
    rig
}

fn column(rows: &[Row], score: &str) -> Value {
    rows.iter().map(|row| row["scores"][score].clone()).collect()
}

#[test]
fn a_name_that_cannot_exist_is_refused_before_any_request() {
    let flow = "job.agent = 'flow'\nworkflows.flow.steps.a.agent = 'main'\n";
    let judge = "job.agent = 'main'\nagents.judge.model = 'sim/demo'\n";
    let cases = [
        ("scores.s.value = 'output.topik == input.label'".to_owned(), "`topik`"),
        ("scores.s.value = 'output.topic == input.lable'".to_owned(), "did you mean `label`"),
        ("scores.s = { value = '1', when = 'input.lable != \"\"' }".to_owned(), "`lable`"),
        ("scores.s.value = 'usage.tokens'".to_owned(), "`tokens`"),
        (
            format!("{judge}scores.s = {{ agent = 'judge', prompt = '{{{{ output }}}}', value = 'verdict.good' }}"),
            "plain text",
        ),
        (format!("{judge}scores.s = {{ agent = 'judge', prompt = '{{{{ output.topik }}}}' }}"), "`topik`"),
        (format!("{flow}scores.s.value = 'output.topik'"), "`topik`"),
        (
            format!("{flow}workflows.flow.steps.b = {{ agent = 'main', needs = ['a'], when = 'steps.a.output.sure' }}"),
            "`sure`",
        ),
        (format!("{flow}workflows.flow.steps.b = {{ agent = 'main', when = 'lable == \"tax\"' }}"), "`lable`"),
        (format!("{flow}workflows.flow.repeat = {{ steps = ['a'], until = 'steps.a.topic', max = 2 }}"), "`topic`"),
    ];
    each(cases, |(job, name)| {
        let mut rig = labeller();
        assert_contains(rig.job(&job).is_refused(), name);
        assert_contains(rig.regie("check job.toml tasks.jsonl").exits(2).stderr, name);
    });
}

#[test]
fn a_redo_and_an_export_refuse_a_misspelt_name() {
    let mut rig = labeller();
    rig.agent("output_schema.properties.note.type = 'string'").run("", 0);
    for (condition, name) in [("output.topik!=input.label", "`topik`"), ("output.topic!=input.lable", "`lable`")] {
        assert_contains(rig.start(&format!("--redo {condition}")).exits(2).stderr, name);
        assert_contains(rig.regie(&format!("export {STORE} --where {condition}")).exits(2).stderr, name);
    }
    assert_eq!(rig.regie(&format!("export {STORE} --where 'not output.note'")).exits(0).stdout.lines().count(), 3);
    rig.run("--redo 'output.certainty < 0.5'", 0);
    assert_eq!(rig.mock.requests().len(), 4);
}

#[test]
fn a_missing_value_is_null_with_a_reason_and_a_row_outside_when_is_no_problem() {
    let mut rig = labeller();
    rig.job("scores.unsure.value = 'output.certainty < 0.5'");
    rig.job("scores.right = { value = 'output.topic == input.label', when = 'input.label != \"\"' }");
    rig.job("scores.both.value = 'scores.right == 1 or scores.unsure == 1'\nscores.extra.value = 'input.weight | default(2)'");
    let rows = rig.run("", 0);
    let scores = ["unsure", "right", "both", "extra"].map(|name| column(&rows, name));
    assert_eq!(scores, [json!([1, null, 0]), json!([1, 0, null]), json!([1, null, null]), json!([2, 2, 2])]);
    let report = rig.json(&format!("report {STORE}"))["scores"].take();
    assert_contains(&report["unsure"]["problems"], "there is no field `output.certainty`");
    assert_contains(&report["both"]["problems"], "score `unsure` is null");
    let right = &report["right"];
    assert_eq!((&right["mean"], &right["unscored"], &right["problems"]), (&json!(0.5), &json!(0), &json!([])));
}

#[test]
fn a_score_finds_its_column_in_any_letter_case_and_ids_stay() {
    let mut rig = Rig::new();
    rig.job("scores.right.value = 'output == input.gold_label'").mock.script(|_| Reply::say("12"));
    rig.write("rows.csv", "ID;Prompt;Gold Label\na;one;12\nb;two;13\n");
    let run = "run job.toml rows.csv -o rows.jsonl";
    rig.regie(run).exits(0);
    assert_eq!(column(&Row::parse_all(&rig.read("rows.jsonl")), "right"), json!([1, 0]));
    assert_contains(rig.regie(&format!("{run} --redo input.ID==1")).exits(2).stderr, "no row has `ID`");
    assert_eq!(rig.mock.requests().len(), 2);
}
