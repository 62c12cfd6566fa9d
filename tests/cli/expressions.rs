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
        ("scores.s.value = 'read(\"rubric.md\") in output'".to_owned(), "`rubric.md`"),
        (
            format!(
                "{flow}workflows.flow.steps.b = {{ agent = 'main', needs = ['a'], when = 'steps.a.output', prompt = '{{{{ lable }}}}' }}"
            ),
            "`lable`",
        ),
        ("scores.s.value = 'input.get(\"lable\") == 1'".to_owned(), "`lable`"),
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
fn a_field_is_found_in_any_spelling_and_the_row_stays_as_it_is() {
    let json = json!({"Prompt": "one", "Gold Label": 12, "Weight": 5, "Tags": ["12", "3"]}).to_string();
    each(
        [("rows.csv", "Prompt;Gold Label;Weight;Tags\none;12;5;['12', '3']\n"), ("rows.jsonl", &json)],
        |(name, rows)| {
            let mut rig = Rig::new();
            rig.agent("prompt = '{{ prompt }} of {{ TAGS | join(\"+\") }}'").mock.script(|_| Reply::say("12"));
            rig.job(
                "scores.right.value = 'output == input.gold_label'\nscores.weight.value = 'input.weight | default(1)'",
            );
            rig.job("scores.part.value = '\"1\" in input.tags'").write(name, rows);
            rig.regie(&format!("run job.toml {name} -o out.jsonl")).exits(0);
            let row = &Row::parse_all(&rig.read("out.jsonl"))[0];
            assert_eq!(row["scores"], json!({"right": 1, "weight": 5, "part": 0}));
            assert!(!row["input"]["Gold Label"].is_null());
            assert_eq!(rig.mock.last_request().prompt(), "one of 12+3");
            assert_contains(rig.regie("export out.jsonl.db --where 'input.weight is defined'").exits(0).stdout, "12+3");
        },
    );
}

#[test]
fn a_chained_job_reads_an_answers_fields_and_scores_from_any_format() {
    each(["jsonl", "csv", "parquet", "xlsx"], |ending| {
        let mut rig = labeller();
        rig.job("scores.one.value = '1'")
            .regie(&format!("run job.toml tasks.jsonl -o first.{ending} --limit 1"))
            .exits(0);
        rig.agent("prompt = '{{ {\"topic\": (output.topic | default(\"none\")) ~ scores.one | int} }}'");
        rig.regie(&format!("run job.toml first.{ending}")).exits(0);
        assert_eq!(rig.mock.last_request().prompt(), r#"{"topic":"tax1"}"#);
    });
}

#[test]
fn a_label_is_still_followed_after_the_prompt_gained_a_column() {
    let mut rig = Rig::new();
    rig.job("scores.right.value = 'output == input.gold'").mock.script(|_| Reply::say("yes"));
    rig.write("tasks.jsonl", r#"{"prompt": "Is it?", "gold": "yse"}"#);
    rig.run("", 0);
    rig.agent("prompt = '{{ prompt }} {{ hint }}'")
        .write("tasks.jsonl", r#"{"prompt": "Is it?", "hint": "h", "gold": "yes"}"#);
    assert_eq!((column(&rig.run("--accept-changes", 0), "right"), rig.mock.requests().len()), (json!([1]), 1));
}

#[test]
fn a_column_with_decimal_commas_is_refused_only_if_one_of_its_numbers_is_ambiguous() {
    let cases = [("2,5", "4.750", 2), ("2,5", "1,234", 2), ("2,5", "4.750,5", 0), ("2.5", "1,234", 0)];
    each(cases, |(first, second, exit)| {
        let mut rig = Rig::new();
        rig.job("scores.size.value = 'input.size * 1'")
            .write("rows.csv", format!("prompt;Size\na;{first}\nb;{second}\n"));
        let said = rig.regie("check job.toml rows.csv").exits(exit).stderr;
        assert_eq!(said.contains("decimal commas"), exit == 2, "{said}");
    });
}
