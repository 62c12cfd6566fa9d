//! Parquet, workbooks, compressed text and folders. `tests/fixtures/data/make.py` made the binary files.

use std::io::Write;

use super::*;

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/data").join(name)
}

fn read_fixture(name: &str) -> Value {
    read_tasks(Tasks::file(fixture(name))).unwrap().fields()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn zstd(bytes: &[u8]) -> Vec<u8> {
    zstd::encode_all(bytes, 1).unwrap()
}

/// How many rows come before the error.
#[track_caller]
fn assert_passes_limit(tasks: Tasks) -> u64 {
    let mut rows = 0;
    let read = tasks.read(&[], &mut |_| {
        rows += 1;
        ControlFlow::Continue(())
    });
    let error = read.unwrap_err().to_string();
    assert!(error.contains("unpacks to more than 512 MiB"), "{error}");
    rows
}

#[test]
fn parquet_keeps_the_value_of_every_type() {
    let expected = json!([{
        "unsigned": u32::MAX, "largest": u64::MAX, "half": 1.5, "single": 0.1, "price": -0.05,
        "exact": "1234567890123456789.01", "long": "1000000000000000000000000000000",
        "nanos": "1969-12-31T23:59:59.999999999", "zoned": "2025-02-28T09:30:00Z", "clock": "09:30:00.000005",
        "bytes": "data:;base64,AP8=", "nothing": null, "grid": [[1, null], [], null, [2]],
        "people": [{"name": "Ida", "pets": []}, null, {"name": null, "pets": ["cat"]}],
        "ranks": {"1": ["a"], "2": null},
    }]);
    assert_eq!(read_fixture("types.parquet"), expected);
    let expected = json!([{
        "key": "01234567-89ab-cdef-0123-456789abcdef", "wait": "P1M2DT1H30M0S", "price": 19.9, "until": null,
        "counts": {"a": 1}, "doc": "{\"a\": 1}",
    }]);
    assert_eq!(read_fixture("duckdb-types.parquet"), expected);
    assert_eq!(read_fixture("int96.parquet"), json!([{"seen": "1999-12-31T23:59:59.123456"}]));
}

#[test]
fn a_pandas_index_is_a_column_unless_it_only_counts_the_rows() {
    let range = read_tasks(Tasks::file(fixture("index-range.parquet"))).unwrap();
    assert_eq!(range.fields(), json!([{"city": "Bonn", "id": 30}, {"city": "Ulm", "id": 20}]));
    assert_eq!(range.ids(), json!(["30", "20"]));
    assert_eq!(read_fixture("index-slice.parquet")[1], json!({"city": "Ulm", "__index_level_0__": 8}));
    assert_eq!(read_fixture("index-taken.parquet")[1], json!({"city": "Ulm", "__index_level_0__": 1}));
    assert_eq!(read_fixture("index-levels.parquet")[1], json!({"city": "Ulm", "shop": "b", "id": 5}));
    assert!(read_fixture("pandas.parquet")[0].get("__index_level_0__").is_none());

    let stale = read_tasks(Tasks::file(fixture("index-stale.parquet"))).unwrap();
    assert_eq!(stale.fields(), json!([{"city": "Ulm"}]));
    stale.assert_warns("index `id` is left out");
}

#[test]
fn parquet_durations_and_periods_keep_their_units() {
    let wait = "PT1H30M0.250S";
    let expected = json!([{"laps": [{"n": 1, "time": wait}], "count": 5, "ms": wait, "us": wait, "ns": wait}]);
    assert_eq!(read_fixture("durations.parquet"), expected);
    let expected = json!([
        {"Y": "2025", "Q": "2025Q1", "M": "2025-02", "W": "2025-02-24/2025-03-02", "D": "2025-02-28", "wait": "PT36H0M0S"},
        {
            "Y": "1969", "Q": "1969Q4", "M": "1969-12", "W": "1969-12-22/1969-12-28", "D": "1969-12-24",
            "wait": "-PT0H0M0.000000001S",
        },
        {"Y": null, "Q": null, "M": null, "W": null, "D": null, "wait": null},
    ]);
    assert_eq!(read_fixture("periods.parquet"), expected);
    assert_one_error(
        &read_tasks(Tasks::file(fixture("hours.parquet"))).unwrap().rows,
        1,
        "`shift` holds a kind of pandas",
    );
}

#[test]
fn parquet_rows_stay_whole_across_pages_and_row_groups() {
    let expected: Value = (0..150).map(|n| json!({"n": n, "list": (0..n % 4).collect::<Vec<_>>()})).collect();
    assert_eq!(read_fixture("pages.parquet"), expected);
    let outcome = read_tasks(Tasks::file(fixture("pandas.parquet")).id_field("Code")).unwrap();
    assert_eq!(outcome.ids(), json!(["0042", "B"]));
}

#[test]
fn a_damaged_file_is_read_or_refused_without_a_panic() {
    let mut rng = fastrand::Rng::with_seed(1);
    for name in ["types.parquet", "pages.parquet", "duckdb.parquet", "durations.parquet", "openpyxl.xlsx"] {
        let sound = std::fs::read(fixture(name)).unwrap();
        let mut refused = 0;
        for _ in 0..100 {
            let mut bytes = sound.clone();
            bytes[rng.usize(..sound.len())] ^= rng.u8(1..);
            if read_tasks(Saved::new(name, bytes).tasks()).is_err() {
                refused += 1;
            }
        }
        assert!(refused > 0, "{name}");
    }
}

#[test]
fn a_workbook_says_what_it_leaves_out() {
    let tasks = || Tasks::file(fixture("openpyxl.xlsx"));
    let first = read_tasks(tasks()).unwrap();
    assert_eq!(lines(&first.rows), [(4, true), (6, true)]);
    first.assert_warns("skipped as a title (line 1)");
    first.assert_warns("only its sheet `Sheet` is read; --sheet chooses another: Odd");

    let odd = read_tasks(tasks().sheet("odd")).unwrap();
    let expected = json!([{
        "clock": "09:30:00", "wait": "PT36H0M1.500S", "sum": null, "error": null, "card": 1e20, "column_7": "aside",
    }]);
    assert_eq!(odd.fields(), expected);
    for warning in ["formula without a saved result", "#N/A", "store it as text"] {
        odd.assert_warns(warning);
    }
    assert_refused(tasks().sheet("Even"), "its sheets are: Sheet, Odd");
}

#[test]
fn columns_name_a_table_without_a_header() {
    for (name, text) in [("t.csv", "Bonn;1\ncity;2\n"), ("t.tsv", "Bonn\t1\ncity\t2\n")] {
        let outcome = read_tasks(Saved::new(name, text).tasks().columns(["City", "n"])).unwrap();
        assert_eq!(outcome.fields(), json!([{"city": "Bonn", "n": "1"}, {"city": "city", "n": "2"}]));
    }
    let sheet = read_tasks(Tasks::file(fixture("pandas.xlsx")).columns(["a", "b", "c", "d", "e"])).unwrap();
    assert_eq!((&sheet.fields()[0]["a"], &sheet.fields()[1]["b"]), (&json!("Code"), &json!(12)));
}

#[test]
fn an_option_that_would_do_nothing_is_refused() {
    let file = Saved::new("t.jsonl", "{}");
    assert_refused(file.tasks().sheet("A"), "--sheet is only for");
    assert_refused(file.tasks().columns(["a"]), "--columns is only for");
    assert_refused(file.tasks().quoting(false), "--quoting is only for");
}

#[test]
fn compressed_text_reads_as_without_and_must_be_whole() {
    for (extension, pack) in [("gz", gzip as fn(&[u8]) -> Vec<u8>), ("ZST", zstd)] {
        let joined = [pack(b"\xef\xbb\xbfcity\tn\n\"Bonn\t1\n"), pack(b"Ulm\t2\n")].concat();
        let name = format!("t.tsv.{extension}");
        let expected = json!([{"city": "\"Bonn", "n": "1"}, {"city": "Ulm", "n": "2"}]);
        assert_eq!(Saved::new(&name, &joined).read().fields(), expected);
        assert_refused(Saved::new(&name, &joined[..joined.len() - 3]).tasks(), "cannot be unpacked");
        assert_refused(Saved::new(&name, "city\nBonn, not packed\n").tasks(), "cannot be unpacked");
    }
}

#[test]
fn a_small_file_that_unpacks_to_a_huge_one_is_refused() {
    let text = zstd(&vec![b'x'; 1 << 20]).repeat(600);
    assert_eq!(assert_passes_limit(Saved::new("t.txt.zst", text).tasks()), 1);
    assert_eq!(assert_passes_limit(Tasks::file(fixture("huge.parquet"))), 134);
}

#[test]
fn a_small_workbook_that_unpacks_to_a_huge_one_is_refused() {
    assert_eq!(assert_passes_limit(Saved::new("t.xlsx", huge_archive()).tasks()), 0);
}

fn huge_archive() -> Vec<u8> {
    let mut part = zip::ZipWriter::new(io::Cursor::new(Vec::new()));
    part.start_file("part", zip::write::SimpleFileOptions::default()).unwrap();
    part.write_all(&vec![0; 1 << 20]).unwrap();
    let mut part = part.finish_into_readable().unwrap();
    let mut archive = zip::ZipWriter::new(io::Cursor::new(Vec::new()));
    for copy in 0..600 {
        archive.raw_copy_file_rename(part.by_index(0).unwrap(), format!("{copy}.xml")).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

#[test]
fn a_folder_or_a_glob_gives_its_files_in_order() {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path().join("scans [1]");
    for path in ["b.png", "a/z.png", "a/deep/y.pdf", "c.pdf", ".DS_Store", ".git/x.png"] {
        std::fs::create_dir_all(root.join(path).parent().unwrap()).unwrap();
        std::fs::write(root.join(path), "").unwrap();
    }
    let all = read_tasks(Tasks::file(&root)).unwrap();
    assert_eq!(all.ids(), json!(["a/deep/y.pdf", "a/z.png", "b.png", "c.pdf"]));
    assert_eq!(all.fields()[1], json!({"path": "a/z.png", "name": "z.png"}));
    all.assert_warns("starts with a dot is skipped (.DS_Store and 1 more)");
    for (pattern, expected) in [
        ("*.png", json!(["b.png"])),
        ("**/*.png", json!(["a/z.png", "b.png"])),
        ("a/*/*.{pdf,png}", json!(["deep/y.pdf"])),
        (".DS*", json!([".DS_Store"])),
    ] {
        assert_eq!(read_tasks(Tasks::file(root.join(pattern))).unwrap().ids(), expected, "{pattern}");
    }
    assert_refused(Tasks::file(root.join("*.gif")), "no file matches");
}
