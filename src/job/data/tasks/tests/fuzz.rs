//! No file makes a reader panic.

use super::*;
use crate::fuzz::fuzz;

fn check(name: &str, bytes: &[u8]) {
    if let Err(error) = try_read(name, bytes, None) {
        assert!(error.to_string().contains(name), "the error does not name the file: {error}");
    }
}

#[test]
fn fuzz_tables() {
    let tables = [
        "id,city,order_no\n1,\"Bonn, \"\"old\"\"\nside\",7.0\n\n2,Köln,8\n",
        "Orders of May\r\n\r\nID;City;Order No\r\n1;Bonn;7,5\r\n;;\r\n",
        "sep=|\ncity|order_no\nBonn|7\n",
        "\u{feff}city\torder_no\nBonn\t7\n",
    ];
    fuzz(&tables, |bytes| {
        check("rows.csv", bytes);
        check("rows.tsv", bytes);
    });
}

#[test]
fn fuzz_json_files() {
    let files = [
        "{\"id\":1,\"city\":\"Bonn \\ud83c\",\"order_no\":NaN}\n\n\"a prompt\"\n{\"id\":2.0,\"city\":[{}]}\n",
        "[\n {\"id\": \"a\", \"city\": \"]\\\"\", \"order_no\": 123456789012345678901234},\n \"a prompt\"\n]",
        r#"{"city":{"0":"Bonn","1":"Köln"},"order_no":{"0":7,"1":8}}"#,
        r#"{"columns":["city"],"index":[0],"data":[["Bonn"]]}"#,
    ];
    fuzz(&files, |bytes| {
        check("rows.json", bytes);
        check("rows.jsonl", bytes);
    });
}

#[test]
fn fuzz_parquet_files() {
    let fixture =
        |name| std::fs::read(format!("{}/tests/fixtures/data/{name}.parquet", env!("CARGO_MANIFEST_DIR"))).unwrap();
    fuzz(&["types", "duckdb-types", "int96", "pages", "polars"].map(fixture), |bytes| check("rows.parquet", bytes));
}
