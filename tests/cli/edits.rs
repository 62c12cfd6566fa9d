//! Edits of a row that no model or tool would see.

use crate::support::*;

/// Rows `r0`, `r1` and so on with these labels. The model answers "cat".
fn labelled(labels: &[&str]) -> Rig {
    let mut rig = Rig::new();
    rig.job("scores.right.value = 'output == input.label'").mock.script(answer);
    relabel(&rig, labels);
    rig
}

/// A judge approves of the label "cat".
fn answer(request: &Request) -> Reply {
    Reply::say(match request.prompt().strip_prefix("Judge ") {
        Some(question) => question.ends_with("cat").to_string(),
        None => "cat".to_owned(),
    })
}

fn relabel(rig: &Rig, labels: &[&str]) {
    write_rows(
        rig,
        (0..)
            .zip(labels)
            .map(|(n, label)| json!({"id": format!("r{n}"), "prompt": format!("pet {n}"), "label": label})),
    );
}

fn write_rows(rig: &Rig, rows: impl IntoIterator<Item = Value>) {
    rig.write("tasks.jsonl", rows.into_iter().map(|row| format!("{row}\n")).collect::<String>());
}

fn add_judge(rig: &mut Rig) {
    rig.job("agents.judge.model = 'mock/small'");
    rig.job("scores.judged = { agent = 'judge', prompt = 'Judge {{ id }} {{ input.label }}' }");
}

fn column(rows: &[Row], pointer: &str) -> Value {
    rows.iter().map(|row| row.pointer(pointer).cloned().unwrap_or_default()).collect()
}

#[test]
fn a_corrected_label_reaches_every_command_and_costs_nothing() {
    let rig = labelled(&["cat", "cta", "dog"]);
    let first = rig.run("", 0);
    relabel(&rig, &["cat", "cat", "dog"]);
    let rows = rig.run("", 0);
    assert_eq!(column(&rows, "/input/label"), json!(["cat", "cat", "dog"]));
    assert_eq!(column(&rows, "/scores/right"), json!([1, 1, 0]));
    assert_eq!((&rows[0], &rows[1]["duration_ms"]), (&first[0], &first[1]["duration_ms"]));
    assert_eq!(rig.json(&format!("show {STORE} r1"))["result"], *rows[1]);
    assert_eq!(rig.json(&format!("report {STORE}"))["scores"]["right"]["correct"], 2);
    let exported = rig.regie(&format!("export {STORE} --where 'input.label == \"cat\"'")).exits(0).stdout;
    assert_eq!(exported.lines().count(), 2);
    assert_eq!((rig.run("--accept-changes --redo changed", 0), rig.mock.billed()), (rows, 3));
    assert_lacks(rig.files().join(" "), ".bak");
}

#[test]
fn columns_come_go_and_move_in_any_source() {
    let rig = labelled(&["dog"]);
    rig.run("", 0);
    rig.write("rows.csv", "label,shelter,prompt,id\ncat,Bonn,pet 0,r0\n");
    rig.regie(&format!("run job.toml rows.csv -o {OUTPUT}")).exits(0);
    assert_eq!(rig.rows()[0]["input"], json!({"label": "cat", "shelter": "Bonn", "prompt": "pet 0", "id": "r0"}));
    let row = json!({"id": "r0", "prompt": "pet 0", "label": "bird"});
    rig.regie_with("", &format!("run job.toml - -o {OUTPUT}"), &row.to_string()).exits(0);
    assert_eq!((&rig.rows()[0]["input"], &rig.rows()[0]["scores"]["right"], rig.mock.billed()), (&row, &json!(0), 1));
}

#[test]
fn a_judge_is_paid_only_for_a_new_question() {
    let mut rig = labelled(&["cat", "cta"]);
    add_judge(&mut rig);
    rig.run("--repeat 2", 0);
    write_rows(
        &rig,
        (0..2).map(|n| json!({"id": format!("r{n}"), "prompt": format!("pet {n}"), "label": "cat", "age": n})),
    );
    let rows = rig.run("--repeat 2", 0);
    assert_eq!((column(&rows, "/scores/judged"), rig.mock.billed()), (json!([1, 1, 1, 1]), 8 + 2));
    assert_eq!(column(&rows, "/row"), json!(["r0", "r0", "r1", "r1"]));
    relabel(&rig, &["cat", "cta"]);
    assert_eq!((column(&rig.run("--repeat 2", 0), "/scores/judged"), rig.mock.billed()), (json!([1, 1, 0, 0]), 10));
}

#[test]
fn a_row_that_the_run_leaves_out_follows_too_but_pays_no_judge() {
    let mut rig = labelled(&["cat", "cta", "dog"]);
    add_judge(&mut rig);
    rig.run("", 0);
    relabel(&rig, &["cat", "cat", "dog"]);
    let rows = rig.run("--limit 1", 0);
    assert_eq!((&rows[1]["scores"], rig.mock.billed()), (&json!({"right": 1, "judged": null}), 6));
    assert_contains(&rig.json(&format!("report {STORE}"))["scores"]["judged"]["problems"], "has yet to answer");
    assert_eq!((column(&rig.run("--sample 3", 0), "/scores/judged"), rig.mock.billed()), (json!([1, 1, 0]), 7));
}

#[test]
fn a_parked_or_killed_task_goes_on_and_ends_with_the_new_label() {
    let mut rig = labelled(&["cta", "cta"]);
    rig.http_tool("weigh", "approval = true", Answer::echo);
    rig.mock
        .script(|request| if request.prompt() == "pet 0" { Reply::call("weigh", json!({})) } else { Reply::never() });
    let approvals = || rig.json(&format!("approvals {STORE}"));
    rig.start("").until("both tasks", || rig.mock.requests().len() == 2 && approvals() != json!([])).kill();

    relabel(&rig, &["cat", "cat"]);
    rig.mock.script(answer);
    assert_eq!(column(&rig.run("", 3), "/scores/right"), json!([1]));
    rig.regie(&format!("approve {STORE} {}", approvals()[0]["id"])).exits(0);
    assert_eq!(column(&rig.run("", 0), "/scores/right"), json!([1, 1]));
    assert_eq!((rig.mock.requests().len(), rig.mock.hits("weigh").len()), (4, 1));
}

#[test]
fn the_result_that_stands_during_a_redo_follows_too() {
    let rig = labelled(&["cat", "cta"]);
    rig.run("", 0);
    rig.mock.script(|_| Reply::never());
    rig.start("--redo 'scores.right == 0'").until("the redo", || rig.mock.requests().len() == 3).kill();
    relabel(&rig, &["cat", "cat"]);
    rig.mock.script(answer);
    assert_eq!(column(&rig.run("--limit 1", 0), "/scores/right"), json!([1, 1]));
    assert_eq!(column(&rig.run("", 0), "/input/label"), json!(["cat", "cat"]));
}

#[test]
fn the_answer_to_an_earlier_question_keeps_its_label_until_it_is_redone() {
    let rig = labelled(&["cat"]);
    let first = rig.run("", 0);
    let ask_anew = |label| write_rows(&rig, [json!({"id": "r0", "prompt": "another pet", "label": label})]);
    ask_anew("dog");
    assert_contains(rig.is_refused(), "has changed");
    assert_eq!(rig.run("--accept-changes", 0), first);
    ask_anew("bird");
    assert_eq!(rig.run("", 0), first);
    assert_eq!(rig.run("--redo changed", 0)[0]["input"]["label"], "bird");
}

#[test]
fn a_new_template_changes_the_job_and_no_row() {
    let mut rig = labelled(&["cat", "cta"]);
    rig.run("", 0);
    rig.agent("prompt = 'Name this: {{ prompt }}'").run("--accept-changes --limit 1", 0);
    relabel(&rig, &["cat", "cat"]);
    assert_eq!((column(&rig.run("--redo changed", 0), "/scores/right"), rig.mock.billed()), (json!([1, 1]), 2));
}

#[test]
fn a_workflow_sees_the_fields_that_it_reads() {
    let row = json!({"prompt": "pet", "urgent": false, "parts": ["a"], "item": "x", "footer": "f", "label": "cat"});
    let cases =
        [("prompt", true), ("urgent", true), ("parts", true), ("item", true), ("footer", true), ("label", false)];
    each(cases, |(field, is_read)| {
        let mut rig = Rig::new();
        rig.job(
            "job.agent = 'flow'
             workflows.flow.output = '{{ footer }}'
             [workflows.flow.steps]
             first = { agent = 'main', prompt = '{{ prompt }} {{ item }}', when = 'not urgent' }
             each = { agent = 'main', prompt = '{{ item }}', for_each = 'parts' }",
        );
        write_rows(&rig, [row.clone()]);
        rig.completes();
        let mut edited = row.clone();
        edited[field] = json!(["b"]);
        write_rows(&rig, [edited.clone()]);
        if is_read {
            assert_contains(rig.is_refused(), "has changed");
        } else {
            assert_eq!((&rig.completes()["input"], rig.mock.billed()), (&edited, 2));
        }
    });
}
