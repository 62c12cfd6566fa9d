//! No text file is changed or cut without a word.

use super::*;

fn cities(outcome: &Outcome) -> Vec<Value> {
    outcome.fields().as_array().unwrap().iter().map(|fields| fields["city"].clone()).collect()
}

#[test]
fn quotes_that_no_csv_writer_would_write_are_text_in_a_tsv() {
    let filler = "plain\t0\n".repeat(20_000);
    for last in ["\"never closed", "\"closed\" early", "a 5\" nail"] {
        let outcome = Saved::new("t.tsv", format!("city\tn\n\"Bonn\"\t1\n{filler}{last}\t2\n")).read();
        let cities = cities(&outcome);
        assert_eq!((cities.len(), &cities[0], &cities[20_001]), (20_002, &json!("\"Bonn\""), &json!(last)));
        outcome.assert_warns("read as text, since those on line 20003");
    }
}

#[test]
fn a_tsv_that_can_be_read_in_one_way_is_read_without_a_word() {
    for (text, city) in [
        ("city\tn\n\"a\tb\"\t1\n", "a\tb"),
        ("city\tn\n\"a\nb\"\t5\"\n", "a\nb"),
        ("\"city\"\t\"n\"\n\"a\"\t\"1\"\n", "a"),
        ("city\tn\nthe \"Rock\"\t1\n", "the \"Rock\""),
    ] {
        let outcome = Saved::new("t.tsv", text).read();
        assert_eq!((cities(&outcome), outcome.warnings.as_str()), (vec![json!(city)], ""), "{text}");
    }
}

#[test]
fn a_tsv_that_can_be_read_in_two_ways_says_so_until_one_is_chosen() {
    let file = Saved::new("t.tsv", "city\tn\n\"Bonn\"\t1\n");
    assert_eq!(cities(&file.read()), ["Bonn"]);
    file.read().assert_warns("two ways");

    let file = Saved::new("t.tsv", "city\tn\n\"Bonn\t1\nUlm\"\t2\n");
    assert_refused(file.tasks(), "--quoting none");
    let plain = read_tasks(file.tasks().quoting(false)).unwrap();
    assert_eq!(cities(&plain), ["\"Bonn", "Ulm\""]);
    let quoted = read_tasks(file.tasks().quoting(true)).unwrap();
    assert_eq!(cities(&quoted), ["Bonn\t1\nUlm"]);
    assert_eq!(plain.warnings + &quoted.warnings, "");
}

#[test]
fn each_bad_row_of_a_csv_is_reported() {
    let rows = read("t.csv", "city,n\n\"Bonn\" am Rhein,1\nUlm,2\nHof,3,4\n\"Jena\" ,5\n");
    assert_eq!(lines(&rows), [(2, false), (3, true), (4, false), (5, true)]);
    assert!(rows[0].1.as_ref().unwrap_err().contains("text follows the quote"));
    assert_eq!(rows[3].1, Ok(json!({"city": "Jena", "n": "5"})));
}

#[test]
fn a_row_of_data_is_not_taken_for_the_header() {
    for (wanted, text) in [
        (["text"].as_slice(), "text,language\nHello,en\nText,id\nHallo,de\n"),
        (&["text"], "text\nHello\nText, please\nBye\n"),
        (&[], "text\nHello\nWell, then\nBye\n"),
        (&[], ",text\n0,Hello\n1,id\n2,Bye\n"),
        (&["typo"], "text,n\na,1\nb,2\ntypo,3\n"),
    ] {
        let outcome = read_wanting(wanted, Saved::new("t.csv", text).tasks()).unwrap();
        assert_eq!(lines(&outcome.rows), [(2, true), (3, true), (4, true)], "{text}");
    }
}

#[test]
fn every_row_that_is_skipped_is_counted() {
    let text = "City,\nMade by,Ida\n\ncity,n\nBonn,1\n,\n\u{feff}city,n\nUlm,2\n";
    let outcome = Saved::new("t.csv", text).read();
    assert_eq!(cities(&outcome), ["Bonn", "Ulm"]);
    outcome.assert_warns("t.csv: a row above the header is skipped as a title (line 1 and 1 more)");
    outcome.assert_warns("an empty row is skipped (line 6)");
    outcome.assert_warns("repeats the header is skipped (line 7)");
}

#[test]
fn whitespace_is_kept_unless_the_header_is_padded_too_and_always_within_quotes() {
    assert_eq!(cities(&Saved::new("t.csv", "city,n\n  a ,1\n\" b\n\",2\n").read()), ["  a ", " b\n"]);
    assert_eq!(cities(&Saved::new("t.csv", "city , n\n  a ,1\n\" b\n\" ,2\n").read()), ["a", " b\n"]);
}

#[test]
fn a_made_up_name_overwrites_no_column() {
    let fields = Saved::new("t.csv", "city,,column_2,a_5,a,a\n1,2,3,4,5,6\n").read().fields();
    assert_eq!(fields[0].as_object().unwrap().len(), 6);
}

#[test]
fn an_id_that_pandas_made_a_float_is_the_whole_number() {
    let table = Saved::new("t.csv", "id,city\n1.0,a\n,b\n 7.0,c\n").read();
    assert_eq!(table.ids(), json!(["1", null, "7"]));
    assert_eq!(table.fields()[0]["id"], "1.0");
    table.assert_warns("whose id is empty is named by its position (line 3)");
    assert_eq!(Saved::new("t.csv", "id,city\n1.0,a\n1.1,b\n").read().ids(), json!(["1.0", "1.1"]));
    let lines = "{\"id\": 1.0}\n{\"id\": \"2.0\"}\n{\"id\": NaN}\n{\"id\": 1.5}\n{\"id\": 123456789012345678901}";
    assert_eq!(Saved::new("t.jsonl", lines).read().ids(), json!(["1", "2.0", null, "1.5", "123456789012345678901"]));
}

#[test]
fn a_field_that_is_named_for_the_id_must_be_filled() {
    let file = Saved::new("t.csv", "id,city,Part No\n1,a,P7\n2,b,\n3,c\n");
    let ids = read_tasks(file.tasks().id_field("part_no")).unwrap().ids;
    let missing = "it has no field `part_no` for its id";
    assert_eq!(ids, [Ok(Some("P7".into())), Err("its id, `part_no`, is empty".into()), Err(missing.into())]);
    assert_eq!(read_tasks(Tasks::prompt("Hi").id_field("part_no")).unwrap().ids, [Ok(None)]);
}

#[test]
fn a_list_of_tasks_is_found_within_an_object_of_any_size() {
    let long = "x".repeat(MAX_ROW_BYTES / 2);
    let row = format!("{{\"city\": \"{long}\", \"n\": NaN}}");
    let text = format!("{{\"tags\": [\"]\", {{}}], \"n\": 3,\n\"data\": [{row},\n{row},\n{row}], \"next\": null}}");
    let outcome = Saved::new("t.json", text).read();
    assert_eq!(lines(&outcome.rows), [(2, true), (3, true), (4, true)]);
    outcome.assert_warns("its list `data`");
    let two = Saved::new("t.json", r#"{"train": [{"city": "a"}], "test": [{"city": "b"}]}"#);
    assert_refused(two.tasks(), "several lists of tasks (train, test)");
}

#[test]
fn indented_objects_are_tasks() {
    let task = json!({"city": "a", "stops": [{"city": "b"}]});
    assert_eq!(Saved::new("t.json", format!("{task:#}")).read().fields(), json!([task]));
    assert_eq!(Saved::new("t.jsonl", format!("{task:#}\n{task:#}\n")).read().fields(), json!([task, task]));
    assert_eq!(Saved::new("t.json", format!("{task}\n{task}\n")).read().fields(), json!([task, task]));
}

#[test]
fn a_table_in_another_of_pandas_shapes_is_never_one_task_in_silence() {
    let by_column = r#"{"city": {"0": "a", "1": "b"}, "n": {"0": 1, "1": 2}}"#;
    for text in [by_column, r#"{"x": {"city": "a"}, "y": {"city": "b"}}"#, r#"{"columns": ["city"], "data": [["a"]]}"#]
    {
        assert_refused(Saved::new("t.json", text).tasks(), "orient=\"records\"");
    }
    Saved::new("t.jsonl", by_column).read().assert_warns("read as one task");
    Saved::new("t.json", r#"{"city": ["a", "b"], "n": [1, 2]}"#).read().assert_warns("read as one task");
}

#[test]
fn a_list_that_is_cut_short_is_an_error() {
    assert_one_error(&read("t.json", "[{},\n{}"), 2, "never closed");
    assert_one_error(&read("t.json", "[{},\n"), 2, "not valid JSON");
    assert_one_error(&read("t.json", "[{},\n]"), 2, "trailing comma");
    assert_one_error(&read("t.json", "{\"data\": [{\"city\": 1},\n{\"city\": 2"), 2, "not valid JSON");
}
