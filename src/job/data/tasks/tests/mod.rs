//! Task files as people save them.

mod formats;
mod fuzz;
mod unchanged;

use super::*;

type Rows = Vec<(u64, Result<Value, String>)>;

/// All that reading gives.
#[derive(Debug, Default)]
struct Outcome {
    rows: Rows,
    ids: Vec<Result<Option<String>, String>>,
    warnings: String,
}

impl Outcome {
    fn fields(&self) -> Value {
        self.rows.iter().map(|(_, fields)| fields.clone().unwrap()).collect()
    }

    fn ids(&self) -> Value {
        self.ids.iter().map(|id| id.clone().unwrap()).collect()
    }

    #[track_caller]
    fn assert_warns(&self, words: &str) {
        assert!(self.warnings.contains(words), "{:?}", self.warnings);
    }
}

/// For a prompt that uses the fields `city` and `order_no`.
fn read_tasks(tasks: Tasks) -> Result<Outcome, JobError> {
    read_wanting(&["city", "order_no"], tasks)
}

fn read_wanting(wanted: &[&str], tasks: Tasks) -> Result<Outcome, JobError> {
    let wanted: Vec<_> = wanted.iter().map(|&field| field.to_owned()).collect();
    let (sender, warnings) = std::sync::mpsc::channel();
    let mut outcome = Outcome::default();
    tasks.on_warning(move |warning| sender.send(format!("{warning}\n")).unwrap()).read(&wanted, &mut |row| {
        outcome.rows.push((row.line, row.fields));
        outcome.ids.push(row.id);
        ControlFlow::Continue(())
    })?;
    outcome.warnings = warnings.iter().collect();
    Ok(outcome)
}

/// A task file that lasts as long as this does.
struct Saved {
    path: PathBuf,
    _folder: tempfile::TempDir,
}

impl Saved {
    fn new(name: &str, bytes: impl AsRef<[u8]>) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join(name);
        std::fs::write(&path, bytes).unwrap();
        Self { path, _folder: folder }
    }

    fn tasks(&self) -> Tasks {
        Tasks::file(&self.path)
    }

    fn read(&self) -> Outcome {
        read_tasks(self.tasks()).unwrap()
    }
}

#[track_caller]
fn assert_refused(tasks: Tasks, words: &str) {
    let error = read_tasks(tasks).unwrap_err().to_string();
    assert!(error.contains(words), "{error}");
}

fn try_read(name: &str, bytes: &[u8], encoding: Option<&str>) -> Result<Rows, JobError> {
    let file = Saved::new(name, bytes);
    let mut tasks = file.tasks();
    if let Some(label) = encoding {
        tasks = tasks.encoding(label);
    }
    Ok(read_tasks(tasks)?.rows)
}

fn read(name: &str, bytes: impl AsRef<[u8]>) -> Rows {
    try_read(name, bytes.as_ref(), None).unwrap()
}

fn lines(rows: &Rows) -> Vec<(u64, bool)> {
    rows.iter().map(|(line, fields)| (*line, fields.is_ok())).collect()
}

#[track_caller]
fn assert_one_error(rows: &Rows, line: u64, words: &str) {
    let errors: Vec<_> = rows.iter().filter_map(|(line, fields)| Some((*line, fields.as_ref().err()?))).collect();
    assert!(matches!(errors[..], [(at, why)] if at == line && why.contains(words)), "{errors:?}");
}

#[test]
fn a_table_reads_the_same_however_it_was_saved() {
    for (name, text) in [
        ("plain.csv", "city,order_no\nKöln,7\n"),
        ("excel.CSV", "\u{feff}city;order_no\r\nKöln;7\r\n;\r\n"),
        ("tabs.csv", "city\torder_no\nKöln\t7"),
        ("pipes.csv", "city|order_no\nKöln|7"),
        ("tabs.tsv", "city\torder_no\nKöln\t7\n"),
        ("spelling.csv", " City , Order No.\n Köln ,\"7\"\n"),
        ("title.csv", "Orders, May\n\ncity;order_no\nKöln;7\n"),
        ("trailing.csv", "city,order_no,\nKöln,7,,\n"),
        ("joined.csv", "city,order_no\nKöln,7\ncity,order_no\n"),
    ] {
        let fields: Vec<_> = read(name, text).into_iter().map(|(_, fields)| fields).collect();
        assert_eq!(fields, [Ok(json!({"city": "Köln", "order_no": "7"}))], "{name}");
    }
}

#[test]
fn a_lone_column_keeps_its_commas_and_no_cell_is_lost_for_want_of_a_name() {
    assert_eq!(read("t.csv", "city\nBonn, Germany\n"), [(2, Ok(json!({"city": "Bonn, Germany"})))]);
    let fields = json!({"city": "a", "note": "b", "note_3": "c", "column_4": "d"});
    assert_eq!(read("t.csv", "city,note,note,\na,b,c,d\n"), [(2, Ok(fields))]);
}

#[test]
fn rows_know_their_lines_with_any_line_ending() {
    for newline in ["\n", "\r\n", "\r"] {
        let text = "city,order_no\na,1\n\n\n\"b\nb\",2\n,\nc,3\n".replace('\n', newline);
        assert_eq!(lines(&read("t.csv", text)), [(2, true), (5, true), (8, true)], "{newline:?}");
    }
    assert_eq!(lines(&read("t.jsonl", "\r\n{}\r\n \r\n\"Hi\"\r\n")), [(2, true), (4, true)]);
    assert_eq!(read("t.txt", "\n One. \r\n"), [(2, Ok(json!({"prompt": "One."})))]);
}

#[test]
fn a_broken_table_names_the_line() {
    assert_one_error(&read("t.csv", "city,order_no\na,1\n\"b,2\nc,3\n"), 3, "quote is never closed");
    assert_one_error(&read("t.csv", "city,order_no\na,1\nb,c,2\n"), 3, "3 cells and the header has 2");
    assert_one_error(&read("t.csv", "City,CITY\na,b\n"), 1, "two columns could be `city`");
}

#[test]
fn a_json_array_is_read_by_element_whatever_the_file_is_called() {
    let rows = read("t.jsonl", "\n[\n  {\"city\":\n \"Bonn\"},\n  \"Hi\",\n  7\n]\n");
    assert_eq!(rows[..2], [(3, Ok(json!({"city": "Bonn"}))), (5, Ok(json!({"prompt": "Hi"})))]);
    assert_one_error(&rows, 6, "must be a JSON object");
    assert_one_error(&read("t.json", "[{},\n{\"city\": }]"), 2, "not valid JSON");
    assert_one_error(&read("t.json", "[{}]\n[{}]"), 2, "trailing characters");
}

#[test]
fn a_bad_line_fails_alone() {
    assert_eq!(lines(&read("t.jsonl", b"{}\n{\n\"\xff\"\n{}")), [(1, true), (2, false), (3, false), (4, true)]);
}

#[test]
fn a_row_that_is_too_large_is_refused() {
    let huge = "x".repeat(MAX_ROW_BYTES + (64 << 10));
    let rows = read("t.jsonl", format!("{{}}\n\"{huge}\"\n{{}}\n"));
    assert_one_error(&rows, 2, TOO_LARGE);
    assert_eq!(lines(&rows), [(1, true), (2, false), (3, true)]);
    assert_one_error(&read("t.csv", format!("city,order_no\n\"{huge}")), 2, TOO_LARGE);
    assert_one_error(&read("t.json", format!("[{{}},\n\"{huge}\"]")), 2, TOO_LARGE);
}

#[test]
fn an_encoding_is_named_or_marked_and_never_guessed() {
    let legacy = b"city\nK\xf6ln\n";
    let expected = [(2, Ok(json!({"city": "Köln"})))];
    assert_one_error(&read("t.csv", legacy), 2, "--encoding");
    assert_eq!(try_read("t.csv", legacy, Some("windows-1252")).unwrap(), expected);
    let utf16: Vec<_> = "\u{feff}city\nKöln\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(read("t.csv", utf16), expected);
}

#[test]
fn text_in_another_encoding_than_is_named_is_never_passed_on() {
    for (label, words) in [("utf-8", "not UTF-8"), ("shift_jis", "not valid Shift_JIS")] {
        assert_one_error(&try_read("t.txt", b"Ulm\nK\xfd\n", Some(label)).unwrap(), 2, words);
    }
    for (bytes, label) in [(b"H\0i\0", "utf-16le"), (b"\0H\0i", "utf-16be")] {
        assert_refused(Saved::new("t.txt", bytes).tasks(), &format!("--encoding {label}"));
        assert_eq!(try_read("t.txt", bytes, Some(label)).unwrap(), [(1, Ok(json!({"prompt": "Hi"})))]);
    }
    assert_refused(Saved::new("t.txt", b"\xff\xfe\0\0H\0\0\0").tasks(), "UTF-32");
}

#[test]
fn lines_that_end_with_a_bare_carriage_return_are_named_as_the_cause() {
    assert_one_error(&read("t.jsonl", "{}\r{}\r"), 1, "bare carriage return");
    assert_one_error(&read("t.txt", "a\rb\r"), 1, "bare carriage return");
}

#[test]
fn a_file_that_cannot_be_read_says_what_to_do() {
    let error = |name, bytes: &[u8], encoding| try_read(name, bytes, encoding).unwrap_err().to_string();
    assert!(error("t.csv", b"PK\x03\x04", None).contains("save it as CSV"));
    assert!(error("t.pdf", b"", None).contains("must end in"));
    assert!(error("t.xlsx", b"", None).contains("cannot be read as an .xlsx workbook"));
    assert!(error("t.xls", b"", None).contains("save this spreadsheet as .xlsx"));
    assert!(error("t.csv", b"\x1f\x8b\x08", None).contains("add .gz"));
    assert!(error("t.csv", b"", Some("klingon")).contains("unknown encoding"));
}
