//! Results as Parquet and as a workbook, read back as tasks. `python/tests` reads them with pandas.

use crate::support::*;

#[test]
fn typed_columns_and_text_come_back_as_they_were() {
    each(["first.parquet", "first.xlsx"], |output| {
        let mut rig = Rig::new();
        rig.agent("output_schema = { type = 'object', properties = { n.type = 'integer', note.type = 'string' } }");
        rig.job("scores.large.value = 'output.n > 5'");
        rig.mock.script(|_| Reply::say(r#"{"n": 7, "note": "=1+1"}"#));
        rig.regie(&format!("run job.toml tasks.jsonl -o {output}")).exits(0);
        // A second run has nothing to do, and leaves the file whole.
        rig.regie(&format!("run job.toml tasks.jsonl -o {output}")).exits(0);
        assert_eq!(rig.mock.requests().len(), 1);

        rig.agent("prompt = 'Again {{ id }}'");
        let read = Row::parse_all(&rig.regie(&format!("run job.toml {output}")).exits(0).stdout);
        let row = &read[0]["input"];
        assert_eq!([&row["output.n"], &row["output.note"]], [&json!(7), &json!("=1+1")], "{row}");
        assert_eq!(row["scores.large"], 1.0);
    });
}
