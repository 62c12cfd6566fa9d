//! Text files that templates read, and long ones in pieces.

use crate::support::*;

const RUN: &str = "run job.toml notes -o out.jsonl";
const MINUTES: &str = "First we met. Then we ate.\n\nLast we left.";

fn notes(job: &str) -> Rig {
    let mut rig = Rig::new();
    rig.job(job).mock.script(|request| Reply::say(request.prompt()));
    std::fs::create_dir(rig.path("notes")).unwrap();
    rig.write("notes/a.txt", MINUTES);
    rig
}

fn mapping() -> Rig {
    notes(
        "job.agent = 'flow'\nworkflows.flow.steps.each = { agent = 'main', prompt = '{{ item }}', for_each = 'chunks(read(path), 15)' }",
    )
}

fn outputs(rig: &Rig) -> Value {
    Row::parse_all(&rig.read("out.jsonl")).iter().map(|row| row.output().clone()).collect()
}

#[test]
fn a_prompt_and_a_score_read_a_file_in_any_marked_encoding() {
    let rig = notes("agents.main.prompt = '{{ read(path) }}'\nscores.same.value = 'output == read(input.path)'");
    rig.write("notes/b.txt", "\u{feff}Grüße {{ x }}".encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    assert_contains(rig.regie(RUN).exits(0).stderr, "Score same: 100.0%");
    assert_eq!(outputs(&rig), json!([MINUTES, "Grüße {{ x }}"]));
}

#[test]
fn an_edited_file_is_a_changed_row() {
    each([false, true], |is_workflow| {
        let rig = if is_workflow { mapping() } else { notes("agents.main.prompt = '{{ read(path) }}'") };
        rig.regie(RUN).exits(0);
        let before = rig.mock.requests().len();
        rig.regie(RUN).exits(0);
        rig.write("notes/a.txt", "Other.");
        assert_contains(rig.regie(RUN).exits(2).stderr, "has changed");
        rig.regie(&format!("{RUN} --accept-changes --redo changed")).exits(0);
        assert_contains(outputs(&rig), "Other.");
        assert_eq!(rig.mock.requests().len(), before + 1);
    });
}

#[test]
fn a_file_that_cannot_be_read_is_refused_before_any_request() {
    let cases: [(&str, &[u8], &str); 3] = [
        ("notes/b.txt", b"Gr\xfc\xdfe", "UTF-8"),
        ("notes/b.txt", b"%PDF-1.7\n", "`attach`"),
        ("secret.txt", b"x", "outside"),
    ];
    each(cases, |(name, content, cause)| {
        let rig = mapping();
        rig.write(name, content);
        if name == "secret.txt" {
            std::os::unix::fs::symlink(rig.path(name), rig.path("notes/link.txt")).unwrap();
        }
        assert_contains(rig.regie(RUN).exits(2).stderr, cause);
        assert!(rig.mock.requests().is_empty());
    });
}

#[test]
fn a_workflow_maps_over_a_document_across_a_kill() {
    let rig = mapping();
    rig.mock.script(
        |request| if request.prompt().starts_with("Last") { Reply::never() } else { Reply::say(request.prompt()) },
    );
    rig.regie(RUN).until("every piece is sent", || rig.mock.requests().len() == 3).kill();
    rig.mock.script(|request| Reply::say(request.prompt()));
    rig.regie(RUN).exits(0);
    assert_eq!(outputs(&rig), json!([["First we met.", "Then we ate.", "Last we left."]]));
}

#[test]
fn a_later_step_reads_a_rows_file_but_not_one_that_a_model_names() {
    let steps = "job.agent = 'flow'\n[workflows.flow.steps]\na = { agent = 'main', prompt = 'a.txt' }\nb = { agent = 'main', needs = ['a'], prompt";
    let rig = notes(&format!(
        "{steps} = '{{% if steps.a.output %}}{{% for p in [path] %}}{{{{ read(p) }}}}{{% endfor %}}{{% endif %}}' }}"
    ));
    rig.regie(RUN).exits(0);
    assert_eq!(outputs(&rig), json!([MINUTES]));

    let rig =
        notes(&format!("{steps} = '{{% for _ in steps.a.output.split() %}}{{{{ read(path) }}}}{{% endfor %}}' }}"));
    rig.regie(RUN).exits(0);
    assert_eq!(outputs(&rig), json!([MINUTES]));

    let rig = notes(&format!("{steps} = '{{{{ read(steps.a.output) }}}}' }}"));
    assert_contains(rig.regie(RUN).exits(1).stderr, "attach_root");
}

#[test]
fn a_server_reads_only_beneath_a_root_that_the_job_sets() {
    let mut rig = notes("agents.main.prompt = '{{ read(path) }}'");
    assert_contains(rig.serve("").post("/v1/tasks", json!({"input": {"path": "job.toml"}})).error(400), "attach_root");
    rig = notes("agents.main.prompt = '{{ read(path) }}'\njob.attach_root = 'notes'");
    let server = rig.serve("");
    server.post("/v1/tasks", json!({"input": {"path": "../job.toml"}})).error(400);
    server.run(json!({"input": {"path": "a.txt"}}));
    assert_eq!(rig.mock.last_request().prompt(), MINUTES);
}

#[test]
fn two_jobs_are_compared_only_on_the_files_that_both_read_alike() {
    let mut rig = notes("agents.main.prompt = 'Sum up {{ read(path) }}'");
    rig.write("notes/b.txt", "Before.");
    rig.regie(RUN).exits(0);
    rig.write("notes/b.txt", "After.");
    rig.agent("prompt = 'Shorten {{ read(path) }}'").regie("run job.toml notes -o other.jsonl").exits(0);
    let comparison = rig.json("compare out.jsonl.db other.jsonl.db");
    assert_eq!((&comparison["rows"], &comparison["different_inputs"]), (&json!(1), &json!(1)));
}

#[test]
fn a_score_follows_its_own_file_but_never_holds_an_answer_against_a_later_document() {
    let mut rig = notes("agents.main.prompt = '{{ read(path) }}'\nscores.same.value = 'output == read(input.path)'");
    rig.job("scores.key.value = 'read(\".key\")'");
    let scores = |rig: &Rig, key: &str| {
        rig.write("notes/.key", key);
        rig.regie(&format!("{RUN} --accept-changes")).exits(0);
        Row::parse_all(&rig.read("out.jsonl"))[0]["scores"].clone()
    };
    assert_eq!(scores(&rig, "1"), json!({"same": 1, "key": 1}));
    assert_eq!(scores(&rig, "2"), json!({"same": 1, "key": 2}));
    rig.write("notes/a.txt", "Other.");
    assert_eq!(scores(&rig, "2"), json!({"same": 1, "key": 2}));
    assert_eq!(scores(rig.job("scores.key.on_failure = 1"), "3"), json!({"same": null, "key": 3}));
}
