//! Tasks in the forms that people save them in.

use crate::support::*;

fn parrot() -> Rig {
    let rig = Rig::new();
    rig.mock.script(|request| Reply::say(request.prompt()));
    rig
}

fn answers(rig: &Rig, arguments: &str) -> Value {
    rig.regie(&format!("run job.toml {arguments} -o {OUTPUT}")).exits(0);
    rig.rows().iter().map(|row| json!([row.id(), row.output()])).collect()
}

#[test]
fn every_form_of_a_table_gives_the_same_tasks() {
    let cases: [(&str, &[u8]); 10] = [
        ("t.csv", "id,dish\nx,Rösti\ny,\"Salt, pepper\"\n".as_bytes()),
        ("t.csv", "id;dish\nx;Rösti\ny;Salt, pepper".as_bytes()),
        ("t.csv", "\u{feff}id,dish\r\nx,Rösti\r\ny,\"Salt, pepper\"\r\n".as_bytes()),
        ("t.csv", " Id , DISH\nx,Rösti\ny,\"Salt, pepper\"\n".as_bytes()),
        ("t.csv", "id;dish\n;\nx;Rösti\n\n\ny;Salt, pepper\n;\n".as_bytes()),
        ("t.csv", "Menu of the week;\n\nid;dish\nx;Rösti\ny;Salt, pepper\n".as_bytes()),
        ("t.csv --encoding windows-1252", b"id;dish\nx;R\xf6sti\ny;Salt, pepper\n"),
        ("t.tsv", "id\tdish\nx\tRösti\ny\tSalt, pepper\n".as_bytes()),
        ("t.json", r#"[{"id": "x", "dish": "Rösti"}, {"dish": "Salt, pepper", "id": "y"}]"#.as_bytes()),
        ("t.jsonl", "{\"id\":\"x\",\"dish\":\"Rösti\"}\n\n{\"id\":\"y\",\"dish\":\"Salt, pepper\"}".as_bytes()),
    ];
    each(0..cases.len(), |case| {
        let (mut rig, (arguments, content)) = (parrot(), cases[case]);
        rig.agent("prompt = 'Cook {{ dish }}!'").write(arguments.split(' ').next().unwrap(), content);
        assert_eq!(answers(&rig, arguments), json!([["x", "Cook Rösti!"], ["y", "Cook Salt, pepper!"]]));
    });
}

#[test]
fn a_text_file_has_a_prompt_to_a_line_and_limit_takes_the_first() {
    let rig = parrot();
    rig.write("t.txt", "red\ngreen\nblue\n");
    assert_eq!(answers(&rig, "t.txt --limit 2"), json!([["1", "red"], ["2", "green"]]));
    assert_eq!(rig.mock.requests().len(), 2);
}

#[test]
fn a_bad_row_far_down_is_found_before_anything_is_spent() {
    each([r#"{"prompt": "unclosed"#, r#"{"id": 12, "prompt": "twin"}"#, r#"{"promt": "typo"}"#, "[1, 2]"], |bad| {
        let rig = Rig::new();
        let good: String = (1..419).map(|id| format!("{}\n", json!({"id": id, "prompt": "sound"}))).collect();
        rig.write("tasks.jsonl", format!("{good}{bad}\n"));
        assert_contains(rig.is_refused(), "419");
        assert_contains(rig.regie("check job.toml tasks.jsonl").exits(2).stderr, "419");
    });
}

#[test]
fn on_standard_input_a_bad_row_fails_only_itself() {
    let input = "not JSON\n{\"prompt\": \"sound\"}\n{\"promt\": \"typo\"}\n";
    let mut rows = Row::parse_all(&parrot().regie_with("", "run job.toml -", input).exits(1).stdout);
    rows.sort_by(|a, b| a.id().cmp(b.id()));
    assert_eq!(rows.iter().map(Row::id).collect::<Vec<_>>(), ["1", "2", "3"]);
    assert_eq!((rows[0].kind(), rows[1].output(), rows[2].kind()), ("bad_task", &json!("sound"), "bad_task"));
}
