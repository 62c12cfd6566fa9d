//! Tables of results keep every column and value, also as the tasks of the next job.

use fastrand::Rng;
use serde_json::Map;

use crate::support::*;

const TABLES: [&str; 3] = ["out.csv", "out.parquet", "out.xlsx"];

fn rig_with(rows: &[Value]) -> Rig {
    let mut rig = Rig::new();
    rig.agent("prompt = 'Go'").write("tasks.jsonl", rows.iter().map(|row| format!("{row}\n")).collect::<String>());
    rig
}

/// The rows of a table, as a job reads them.
fn read_back(rig: &Rig, table: &str) -> Vec<Value> {
    rig.write("reader.toml", "[agents.reader]\nmodel = 'sim/demo'\nprompt = 'Read'");
    rig.regie(&format!("run reader.toml {table} -o read.jsonl --fresh")).exits(0);
    Row::parse_all(&rig.read("read.jsonl")).iter().map(|row| row["input"].clone()).collect()
}

fn write_and_read_back(rig: &Rig, table: &str) -> Vec<Value> {
    rig.regie(&format!("run job.toml tasks.jsonl -o {table}")).exits(0);
    read_back(rig, table)
}

fn wide_row(columns: usize) -> Value {
    (0..columns).map(|n| (format!("gene{n}"), format!("v{n}"))).collect()
}

#[test]
fn fields_that_are_named_like_a_results_own_keep_their_values() {
    each(TABLES, |table| {
        let mut rig = rig_with(&[json!({"id": "old", "isbn": "B7", "Status": "lent", "status": "new", "ID": "x"})]);
        let row = &write_and_read_back(rig.job("job.id_field = 'isbn'"), table)[0];
        let cells = ["id", "input.id", "ID", "isbn", "status", "input.status", "Status"].map(|name| &row[name]);
        assert_eq!(cells, ["B7", "old", "x", "B7", "completed", "new", "lent"]);
    });
}

#[test]
fn each_job_of_a_chain_moves_the_earlier_answers_one_step_back() {
    each(["csv", "parquet", "xlsx"], |format| {
        let mut rig = Rig::new();
        rig.mock.script(|request| Reply::say(format!("{}!", request.prompt())));
        rig.regie(&format!("run job.toml tasks.jsonl -o 1.{format}")).exits(0);
        rig.agent("prompt = '{{ output }}'");
        for job in 2..=4 {
            rig.regie(&format!("run job.toml {}.{format} -o {job}.{format}", job - 1)).exits(0);
        }
        let row = &read_back(&rig, &format!("4.{format}"))[0];
        let answers = [0, 1, 2, 3].map(|steps| &row[format!("{}output", "input.".repeat(steps))]);
        assert_eq!(answers, ["task 1!!!!", "task 1!!!", "task 1!!", "task 1!"]);
        // The reader numbers a name that is repeated.
        assert!(!row.as_object().unwrap().keys().any(|name| name.ends_with(char::is_numeric)), "{row}");
    });
}

#[test]
fn a_wide_table_is_whole_or_is_refused_before_anything_is_spent() {
    each(TABLES, |table| {
        let row = &write_and_read_back(&rig_with(&[wide_row(1200)]), table)[0];
        assert!((0..1200).all(|n| row[format!("gene{n}")] == format!("v{n}")));

        let rig = rig_with(&[wide_row(16_380)]);
        assert_contains(rig.regie(&format!("run job.toml tasks.jsonl -o {table}")).exits(2).stderr, "16384 columns");
        assert!(rig.mock.requests().is_empty());
        assert_eq!(rig.run("", 0)[0]["input"], wide_row(16_380));
    });
}

#[test]
fn a_result_whose_row_has_left_the_file_keeps_its_columns() {
    each(TABLES, |table| {
        let rig = rig_with(&[json!({"id": "a", "colour": "red"})]);
        write_and_read_back(&rig, table);
        rig.write("tasks.jsonl", r#"{"id": "b", "size": "L"}"#);
        let rows = write_and_read_back(&rig, table);
        assert_eq!([&rows[0]["size"], &rows[1]["colour"]], ["L", "red"]);
    });
}

#[test]
fn text_that_is_cut_for_a_workbook_is_counted_and_is_never_sent_on() {
    let mut rig = Rig::new();
    rig.tasks(3)
        .mock
        .script(|request| Reply::say("z".repeat(if request.prompt() == "task 1" { 32_767 } else { 32_768 })));
    for _ in 0..2 {
        assert_contains(rig.regie("run job.toml tasks.jsonl -o out.xlsx").exits(0).stderr, "32,767 characters: 2.");
    }
    assert_lacks(rig.regie("run job.toml tasks.jsonl -o out.csv --store out.xlsx.db").exits(0).stderr, "32,767");
    assert_eq!(read_back(&rig, "out.csv")[2]["output"], "z".repeat(32_768));

    rig.agent("prompt = '{{ output }}'");
    assert_contains(rig.regie("run job.toml out.xlsx").exits(2).stderr, "`output` was cut");
    assert_eq!(rig.mock.requests().len(), 3);
}

#[test]
fn any_text_comes_back_from_a_table_of_results() {
    const PIECES: [&str; 20] = [
        "'", "'", "''", "=", "+", "-", "@", "＝", "\t", "\r", "\n", " ", "5", "1e3", "A1", ",", ";", "\"", "é",
        "_x000D_",
    ];
    each(cross(TABLES, 0..3), |(table, seed)| {
        let mut rng = Rng::with_seed(seed);
        let mut text = || (0..rng.usize(1..5)).map(|_| PIECES[rng.usize(..PIECES.len())]).collect::<String>();
        let mut rows = Vec::new();
        for n in 0..100 {
            let mut row = Map::new();
            row.insert("id".into(), format!("{}#{n}", ["=", "'=", "'", "-"][n % 4]).into());
            for name in ["prompt", "=sum", "'@name", "'tis", " padded"] {
                row.insert(name.into(), text().into());
            }
            rows.push(Value::from(row));
        }
        let mut rig = rig_with(&rows);
        rig.agent("prompt = '<{{ prompt | tojson }}'").mock.script(|_| Reply::say("'- said"));
        let read = write_and_read_back(&rig, table);
        assert_eq!(read.len(), rows.len());
        for (read, row) in read.iter().zip(&rows) {
            assert_eq!(read["output"], "'- said");
            for (name, value) in row.as_object().unwrap() {
                assert_eq!(&read[name.trim()], value, "{name}");
            }
        }
    });
}

#[test]
fn an_apostrophe_in_anyone_elses_csv_is_data() {
    let rig = Rig::new();
    rig.write("own.csv", "output,status\n'=1+1,''-\n");
    assert_eq!(read_back(&rig, "own.csv"), [json!({"output": "'=1+1", "status": "''-"})]);
}
