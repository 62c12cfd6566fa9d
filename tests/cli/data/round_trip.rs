//! Random tables, written by the rules of Python's `csv` and `json`, come back unchanged in `input`.

use fastrand::Rng;

use super::inputs;
use crate::support::*;

const TABLES: u64 = 48;
const COLUMNS: [&str; 5] = ["text", "note", "Größe", "a,b", "say \"x\""];
/// What readers get wrong: separators, quotes, whitespace, the names of fields, and text that looks like a value.
const PIECES: [&str; 26] = [
    ",",
    ";",
    "\t",
    "|",
    "\"",
    "\"\"",
    "'",
    "\\",
    "\n",
    "\r\n",
    "\r",
    " ",
    "    ",
    "text",
    "id",
    "word",
    "007",
    "1.0",
    "NaN",
    "null",
    "é",
    "\u{1f600}",
    "\u{a0}",
    "\u{2028}",
    "\0",
    "\\ud83d",
];

fn random_text(rng: &mut Rng) -> String {
    (0..rng.usize(..5)).map(|_| PIECES[rng.usize(..PIECES.len())]).collect()
}

fn rig_with(name: &str, content: &str) -> Rig {
    let mut rig = Rig::new();
    rig.agent("prompt = 'Read {{ text | tojson }}'").write(name, content);
    rig
}

/// As `csv.writer` does with `QUOTE_MINIMAL` or `QUOTE_ALL`.
fn csv_line(cells: &[String], separator: char, quotes_all: bool) -> String {
    let write = |cell: &String| {
        if quotes_all || cell.contains([separator, '"', '\r', '\n']) {
            format!("\"{}\"", cell.replace('"', "\"\""))
        } else {
            cell.clone()
        }
    };
    cells.iter().map(write).collect::<Vec<_>>().join(&separator.to_string())
}

#[test]
fn any_table_that_pythons_csv_writes_comes_back_unchanged() {
    each(0..TABLES, |seed| {
        let mut rng = Rng::with_seed(seed);
        let (name, separator) = [("t.csv", ','), ("t.csv", ';'), ("t.tsv", '\t')][rng.usize(..3)];
        let newline = if rng.bool() { "\r\n" } else { "\n" };
        let quotes_all = rng.u8(..4) == 0;
        let mut header: Vec<_> = COLUMNS[..rng.usize(1..=COLUMNS.len())].iter().map(|&name| name.to_owned()).collect();
        rng.shuffle(&mut header);
        let mut content = csv_line(&header, separator, quotes_all) + newline;
        let mut expected: Vec<Value> = Vec::new();
        let rows = rng.usize(1..30);
        while expected.len() < rows {
            let cells: Vec<_> = header.iter().map(|_| random_text(&mut rng)).collect();
            // These are no tasks, and are skipped with a warning.
            if cells == header || cells.concat().trim_ascii().is_empty() {
                continue;
            }
            content += &(csv_line(&cells, separator, quotes_all) + newline);
            expected.push(header.iter().cloned().zip(cells).collect());
        }
        assert_eq!(inputs(&rig_with(name, &content), name), expected, "{content:?}");
    });
}

/// A value as `json.dumps` writes it, and as it must be read.
struct Sample {
    written: String,
    read: Value,
}

fn json_text(rng: &mut Rng) -> Sample {
    let text = random_text(rng);
    let mut written = json!(text).to_string();
    if rng.bool() {
        let escape = |unit: u16| if unit < 128 { char::from(unit as u8).to_string() } else { format!("\\u{unit:04x}") };
        written = written.encode_utf16().map(escape).collect();
    }
    Sample { written, read: text.into() }
}

fn json_value(rng: &mut Rng, depth: u8, space: &str) -> Sample {
    let plain = |read: Value| Sample { written: read.to_string(), read };
    match rng.u8(..if depth < 3 { 10 } else { 8 }) {
        0 => plain([Value::Null, true.into(), false.into()][rng.usize(..3)].clone()),
        1 => plain(rng.i64(..).into()),
        2 => plain(((rng.f64() - 0.5) * 10f64.powi(rng.i32(-30..30))).into()),
        3 => {
            let digits = rng.i128(..) | 1 << 70;
            Sample { written: digits.to_string(), read: digits.to_string().into() }
        }
        4 => Sample { written: ["NaN", "Infinity", "-Infinity"][rng.usize(..3)].to_owned(), read: Value::Null },
        5 => Sample { written: format!("\"a\\u{:04x}\"", rng.u16(0xd800..=0xdfff)), read: "a\u{fffd}".into() },
        6 | 7 => json_text(rng),
        8 => {
            let items: Vec<_> = (0..rng.usize(..4)).map(|_| json_value(rng, depth + 1, space)).collect();
            json_list(items, space)
        }
        _ => json_object(rng, depth + 1, space),
    }
}

fn json_list(items: Vec<Sample>, space: &str) -> Sample {
    let written: Vec<_> = items.iter().map(|item| item.written.as_str()).collect();
    let written = format!("[{}]", written.join(&format!(",{space}")));
    Sample { written, read: items.into_iter().map(|item| item.read).collect() }
}

fn json_object(rng: &mut Rng, depth: u8, space: &str) -> Sample {
    let mut members = Vec::new();
    let mut read = json!({});
    for &name in &COLUMNS[..rng.usize(1..=COLUMNS.len())] {
        let value = json_value(rng, depth, space);
        members.push(format!("{}: {}", json!(name), value.written));
        read[name] = value.read;
    }
    Sample { written: format!("{{{}}}", members.join(&format!(",{space}"))), read }
}

#[test]
fn any_rows_that_pythons_json_writes_come_back_unchanged() {
    each(0..TABLES / 2, |seed| {
        let mut rng = Rng::with_seed(seed);
        let is_list = rng.bool();
        let space = if is_list && rng.bool() { "\n  " } else { " " };
        let rows: Vec<_> = (0..rng.usize(1..30)).map(|_| json_object(&mut rng, 0, space)).collect();
        let lines: String = rows.iter().map(|row| format!("{}\n", row.written)).collect();
        let list = json_list(rows, space);
        let (name, content) = if is_list { ("t.json", list.written) } else { ("t.jsonl", lines) };
        assert_eq!(Value::from(inputs(&rig_with(name, &content), name)), list.read, "{content}");
    });
}
