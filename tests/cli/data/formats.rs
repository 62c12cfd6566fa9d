//! Files as other programs write them. `tests/fixtures/data/make.py` made the binary ones.

use super::inputs;
use crate::support::*;

fn fixture(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/tests/fixtures/data/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn rig_with(name: &str, content: impl AsRef<[u8]>, prompt: &str) -> Rig {
    let mut rig = Rig::new();
    rig.agent(&format!("prompt = '{prompt}'")).write(name, content);
    rig
}

#[test]
fn parquet_from_each_library_gives_the_same_rows() {
    let expected = [
        json!({
            "code": "0042", "stock": 9_007_199_254_740_993_u64, "weight": 2.5, "sold": true, "day": "2025-02-28",
            "seen": "2025-02-28T09:30:00.250", "tags": ["grün", null], "box": {"depth": 3, "marks": ["x"]},
        }),
        json!({
            "code": "B", "stock": null, "weight": null, "sold": null, "day": null, "seen": null, "tags": [], "box": null,
        }),
    ];
    each(["pandas.parquet", "polars.parquet", "duckdb.parquet"], |name| {
        assert_eq!(inputs(&rig_with(name, fixture(name), "{{ code }}"), name), expected);
    });
}

#[test]
fn a_workbook_from_each_library_gives_the_same_rows() {
    let expected = [
        json!({"code": "0042", "stock": 12, "weight": 2.5, "sold": true, "day": "2025-02-28"}),
        json!({"code": " B ", "stock": null, "weight": 4, "sold": false, "day": "2025-03-01T09:30:00"}),
    ];
    each(["openpyxl.xlsx", "pandas.xlsx", "polars.xlsx"], |name| {
        assert_eq!(inputs(&rig_with(name, fixture(name), "{{ code }}"), name), expected);
    });
}

#[test]
fn a_tsv_without_quoting_keeps_every_row_and_quote() {
    let rig = rig_with("t.tsv", "text\tmark\n\"Open\ta\nplain\tb\n5\" nail\tc\n", "{{ text }}");
    let texts: Vec<_> = inputs(&rig, "t.tsv").iter().map(|input| input["text"].clone()).collect();
    assert_eq!(texts, ["\"Open", "plain", "5\" nail"]);
}

#[test]
fn json_as_python_and_javascript_write_it_runs_from_standard_input() {
    let input = r#"{"id": 3.0, "prompt": "hi \ud83d", "mean": NaN, "card": 123456789012345678901234}"#;
    let rows = Row::parse_all(&Rig::new().regie_with("", "run job.toml -", input).exits(0).stdout);
    assert_eq!(rows[0].id(), "3");
    let expected = json!({"id": 3.0, "prompt": "hi \u{fffd}", "mean": null, "card": "123456789012345678901234"});
    assert_eq!(rows[0]["input"], expected);
}

#[test]
fn each_file_of_a_folder_or_a_glob_is_a_task() {
    each([("notes", vec!["a.txt", "b.md"]), ("'notes/*.md'", vec!["b.md"])], |(argument, names)| {
        let mut rig = Rig::new();
        std::fs::create_dir(rig.path("notes")).unwrap();
        rig.agent("prompt = '{{ name }}'").write("notes/b.md", "");
        rig.write("notes/a.txt", "");
        let expected: Vec<_> = names.iter().map(|name| json!({"path": name, "name": name})).collect();
        assert_eq!(inputs(&rig, argument), expected);
    });
}

#[test]
fn a_file_that_would_be_misread_is_refused_before_anything_is_spent() {
    let cut = fixture("pandas.parquet")[..500].to_vec();
    let cases = [
        ("t.json", br#"{"text": {"0": "a", "1": "b"}}"#.to_vec(), "orient=\"records\""),
        ("t.tsv", b"text\tmark\n\"Open\ta\nshut\"\tb\n".to_vec(), "two ways"),
        ("t.csv", b"text,mark\n\"Open\" it,a\n".to_vec(), "line 2"),
        ("t.parquet", cut, "cannot be read as a Parquet file"),
    ];
    each(cases, |(name, content, cause)| {
        let rig = rig_with(name, content, "{{ text }}");
        assert_contains(rig.regie(&format!("run job.toml {name} -o {OUTPUT}")).exits(2).stderr, cause);
        assert!(rig.mock.requests().is_empty());
    });
}
