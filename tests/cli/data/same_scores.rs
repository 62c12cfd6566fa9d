//! A random table gives the same scores, whichever format it was saved in.

use std::sync::Arc;

use chrono::{Datelike, NaiveDate};
use fastrand::Rng;
use parquet::column::writer::ColumnWriter;
use parquet::data_type::ByteArray;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use rust_xlsxwriter::{ExcelDateTime, Format, Workbook};

use crate::support::*;

const ROWS: usize = 40;
/// Each column, with its type in Parquet. The mock answers with the `prompt`.
const COLUMNS: [(&str, &str); 7] = [
    ("prompt", "binary prompt (UTF8)"),
    ("flag", "boolean flag"),
    ("count", "int64 count"),
    ("long", "int64 long"),
    ("share", "double share"),
    ("code", "binary code (UTF8)"),
    ("day", "int32 day (DATE)"),
];
/// Each field of the answer, and a column that it is compared with.
const PAIRS: [(&str, &str); 15] = [
    ("flag", "flag"),
    ("flag", "count"),
    ("flag", "code"),
    ("number", "flag"),
    ("number", "count"),
    ("number", "long"),
    ("number", "share"),
    ("number", "code"),
    ("number", "day"),
    ("text", "code"),
    ("word", "flag"),
    ("digits", "count"),
    ("digits", "long"),
    ("digits", "share"),
    ("text", "day"),
];
const CONDITIONS: [&str; 8] = [
    "input.count != ''",
    "input.code == ''",
    "input.day != none",
    "input.flag == true",
    "input.share >= 0.5",
    "input.count in [0, 7]",
    "input.long > 9007199254740992",
    "input.day < '2025-01-01'",
];

fn random_row(rng: &mut Rng) -> Value {
    let mut pick = |values: Value| values[rng.usize(..values.as_array().unwrap().len())].clone();
    let long = 1_i64 << 53;
    let answer = json!({
        "flag": pick(json!([true, false])),
        "number": pick(json!([0, 1, 7, 7.0, 10, -3, 4750, 0.1, 0.5, 1e-7, long, long + 1])),
        "text": pick(json!(["7", "007", "7.0", "10", "4,750", "yes", "true", "", "2025-02-28", "I cannot tell"])),
        // Text that meets a boolean or a number. Not `007`: a CSV does not say whether its `7` is a number or a code.
        "word": pick(json!(["true", "False", "TRUE", "", "I cannot tell"])),
        "digits": pick(json!(["7", "7.0", "10", "-3", "4,750", "0.5", "9007199254740993", "", "I cannot tell"])),
    });
    json!({
        "prompt": answer.to_string(),
        "flag": pick(json!([true, false, null])),
        "count": pick(json!([0, 1, 7, 10, -3, 4750, null])),
        "long": pick(json!([long, long + 1, i64::MIN, null])),
        "share": pick(json!([0.0, 0.1, 0.5, 1.0, 7.0, 1e-7, null])),
        "code": pick(json!(["7", "007", "1", "4,750", "1e1", "yes", "n/a", null])),
        "day": pick(json!(["2025-02-28", "1999-12-31", null])),
    })
}

fn date(value: &Value) -> NaiveDate {
    value.as_str().unwrap().parse().unwrap()
}

fn json_lines(rows: &[Value]) -> Vec<u8> {
    rows.iter().map(|row| format!("{row}\n")).collect::<String>().into()
}

/// `booleans` is how a program spells false and true.
fn csv(rows: &[Value], booleans: [&str; 2]) -> Vec<u8> {
    let mut table = csv::Writer::from_writer(Vec::new());
    table.write_record(COLUMNS.map(|(name, _)| name)).unwrap();
    for row in rows {
        let cells = COLUMNS.map(|(name, _)| match &row[name] {
            Value::Null => String::new(),
            Value::Bool(flag) => booleans[usize::from(*flag)].to_owned(),
            Value::String(text) => text.clone(),
            number => number.to_string(),
        });
        table.write_record(cells).unwrap();
    }
    table.into_inner().unwrap()
}

fn parquet(rows: &[Value]) -> Vec<u8> {
    let fields = COLUMNS.map(|(_, field)| format!("optional {field};")).concat();
    let schema = Arc::new(parse_message_type(&format!("message rows {{ {fields} }}")).unwrap());
    let mut file = SerializedFileWriter::new(Vec::new(), schema, Arc::default()).unwrap();
    let mut group = file.next_row_group().unwrap();
    for (name, _) in COLUMNS {
        let levels: Vec<i16> = rows.iter().map(|row| (!row[name].is_null()).into()).collect();
        let values = rows.iter().map(|row| &row[name]).filter(|value| !value.is_null());
        let mut column = group.next_column().unwrap().unwrap();
        match column.untyped() {
            ColumnWriter::BoolColumnWriter(out) => {
                out.write_batch(&Vec::from_iter(values.filter_map(Value::as_bool)), Some(&levels), None)
            }
            ColumnWriter::Int64ColumnWriter(out) => {
                out.write_batch(&Vec::from_iter(values.filter_map(Value::as_i64)), Some(&levels), None)
            }
            ColumnWriter::DoubleColumnWriter(out) => {
                out.write_batch(&Vec::from_iter(values.filter_map(Value::as_f64)), Some(&levels), None)
            }
            ColumnWriter::Int32ColumnWriter(out) => {
                out.write_batch(&Vec::from_iter(values.map(|day| date(day).to_epoch_days())), Some(&levels), None)
            }
            ColumnWriter::ByteArrayColumnWriter(out) => {
                let texts = values.filter_map(Value::as_str).map(ByteArray::from);
                out.write_batch(&Vec::from_iter(texts), Some(&levels), None)
            }
            _ => unreachable!(),
        }
        .unwrap();
        column.close().unwrap();
    }
    group.close().unwrap();
    file.into_inner().unwrap()
}

fn workbook(rows: &[Value]) -> Vec<u8> {
    let mut book = Workbook::new();
    let sheet = book.add_worksheet();
    let as_date = Format::new().set_num_format("yyyy-mm-dd");
    for (column, (name, _)) in (0..).zip(COLUMNS) {
        sheet.write(0, column, name).unwrap();
        for (line, row) in (1..).zip(rows) {
            match &row[name] {
                Value::Null => continue,
                day if name == "day" => {
                    let day = date(day);
                    let day = ExcelDateTime::from_ymd(day.year() as u16, day.month() as u8, day.day() as u8).unwrap();
                    sheet.write_with_format(line, column, &day, &as_date)
                }
                // A workbook can hold so many digits only as text.
                long if name == "long" => sheet.write(line, column, long.to_string()),
                Value::Bool(flag) => sheet.write(line, column, *flag),
                Value::String(text) => sheet.write(line, column, text),
                number => sheet.write(line, column, number.as_f64().unwrap()),
            }
            .unwrap();
        }
    }
    book.save_to_buffer().unwrap()
}

/// The settings of each score.
fn scores() -> Vec<String> {
    let mut scores = Vec::new();
    for (field, column) in PAIRS {
        for operator in ["==", "!=", "<", ">="] {
            scores.push(format!("value = \"output.{field} {operator} input.{column}\""));
        }
        scores.push(format!("value = \"output.{field} in [input.{column}, input.code]\""));
    }
    for condition in CONDITIONS {
        scores.push(format!("value = \"{condition}\""));
        scores.push(format!("value = \"output.flag\", when = \"{condition}\""));
    }
    scores
}

fn run(name: &str, content: &[u8], scores: &[String]) -> Vec<Row> {
    let mut rig = Rig::new();
    rig.agent("output_schema.properties = { flag = {}, number = {}, text = {}, word = {}, digits = {} }");
    rig.job(&scores.iter().enumerate().map(|(n, score)| format!("scores.s{n} = {{ {score} }}\n")).collect::<String>());
    rig.write(name, content);
    rig.mock.script(|request| Reply::say(request.prompt()));
    rig.regie(&format!("run job.toml {name} -o {OUTPUT}")).exits(0);
    rig.rows()
}

#[test]
fn a_score_does_not_depend_on_the_format_of_its_row() {
    let scores = scores();
    each(0..3, |seed| {
        let mut rng = Rng::with_seed(seed);
        let rows: Vec<_> = (0..ROWS).map(|_| random_row(&mut rng)).collect();
        let expected = run("t.jsonl", &json_lines(&rows), &scores);
        for value in [json!(0.0), json!(1.0), Value::Null] {
            let has_value =
                |row: &Row| row["scores"].as_object().unwrap().values().any(|score| score.as_f64() == value.as_f64());
            assert!(expected.iter().any(has_value), "no score is {value}");
        }
        let booleans = [["false", "true"], ["False", "True"], ["FALSE", "TRUE"]][seed as usize];
        let mut differences = std::collections::BTreeMap::new();
        for (name, content) in
            [("t.csv", csv(&rows, booleans)), ("t.parquet", parquet(&rows)), ("t.xlsx", workbook(&rows))]
        {
            let found = run(name, &content, &scores);
            assert_eq!(found.len(), ROWS);
            for (found, expected) in found.iter().zip(&expected) {
                for (n, score) in scores.iter().enumerate() {
                    let [is, should_be] = [found, expected].map(|row| &row["scores"][format!("s{n}")]);
                    if is != should_be {
                        differences.insert((name, score), format!("{is}, not {should_be}, for {}", found["input"]));
                    }
                }
            }
        }
        let report: String =
            differences.iter().map(|((name, score), what)| format!("{name}: {score}: {what}\n")).collect();
        assert!(report.is_empty(), "{report}");
    });
}
