//! Where results go, and in what form.

use crate::support::*;

#[test]
fn a_single_prompt_prints_its_answer_or_nothing() {
    let rig = Rig::new();
    rig.mock.script(|request| match request.prompt() {
        "two words" => Reply::say("Just this."),
        _ => Reply::say("Not that.").stop(Stop::Refusal),
    });
    assert_eq!(rig.regie("run job.toml -p 'two words'").exits(0).stdout, "Just this.\n");
    assert_eq!(rig.regie("run job.toml -p other").exits(1).stdout, "");
}

#[test]
fn results_are_appended_as_tasks_end_and_sorted_at_the_exit() {
    let (mut rig, gate) = (Rig::new(), Gate::closed());
    let slow = Reply::say("slow").behind(&gate);
    rig.tasks(2)
        .mock
        .script(move |request| if request.prompt() == "task 1" { slow.clone() } else { Reply::say("quick") });
    let run = rig.start("").until("the second task's line", || rig.read(OUTPUT).contains("quick"));
    gate.open();
    assert_eq!(run.exits(0).stdout, "");
    assert_eq!(rig.rows().iter().map(Row::output).collect::<Vec<_>>(), ["slow", "quick"]);
}

/// Windows may refuse to replace an open file. Linux never does, but it tells in which order the two happen.
#[cfg(target_os = "linux")]
#[test]
fn the_output_is_closed_before_it_is_replaced() {
    use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

    each(["out.jsonl", "out.csv"], |output| {
        let mut rig = Rig::new();
        let watch = inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC).unwrap();
        inotify::add_watch(&watch, rig.path("."), WatchFlags::MOVED_TO | WatchFlags::CLOSE_WRITE).unwrap();
        rig.tasks(3).regie(&format!("run job.toml tasks.jsonl -o {output}")).exits(0);

        let mut buffer = [std::mem::MaybeUninit::uninit(); 4096];
        let mut events = inotify::Reader::new(watch, &mut buffer);
        let mut steps = Vec::new();
        while let Ok(event) = events.next() {
            if event.file_name().is_some_and(|name| name.to_bytes() == output.as_bytes()) {
                steps.push(if event.events().contains(ReadFlags::MOVED_TO) { "replaced" } else { "closed" });
            }
        }
        assert_eq!(steps, ["replaced", "closed", "replaced", "closed"]);
    });
}

#[test]
fn csv_results_follow_the_input_columns_and_hold_no_formula() {
    let mut rig = Rig::new();
    rig.agent("prompt = '{{ question }}'").write("in.csv", "question,asker\nquote,Ada\nformula,@Bob\n");
    rig.mock
        .script(|request| Reply::say(if request.prompt() == "quote" { "\"Yes\",\nshe said" } else { "=SUM(A1:A9)" }));
    rig.regie("run job.toml in.csv -o out.csv").exits(0);

    let text = rig.read("out.csv");
    let mut table = csv::Reader::from_reader(text.trim_start_matches('\u{feff}').as_bytes());
    let header: Vec<_> = table.headers().unwrap().iter().map(str::to_owned).collect();
    let rows: Vec<_> = table.records().map(Result::unwrap).collect();
    let cell = |row: usize, name: &str| &rows[row][header.iter().position(|column| column == name).unwrap()];
    assert_eq!(header[..2], ["question", "asker"]);
    assert_eq!([cell(0, "asker"), cell(0, "status"), cell(0, "output")], ["Ada", "completed", "\"Yes\",\nshe said"]);
    assert_contains(cell(1, "output"), "SUM(A1:A9)");
    assert!(rows[1].iter().all(|cell| !cell.starts_with(['=', '@'])), "{:?}", rows[1]);
}

#[test]
fn each_field_of_a_structured_answer_has_a_csv_column() {
    let mut rig = Rig::new();
    rig.agent("output_schema.properties = { 'km/h' = {}, name = {}, absent = {} }");
    rig.write("in.csv", "prompt,output.name\nfastest?,old\n");
    rig.mock.script(|_| Reply::say(r#"{"name": "=cheetah", "km/h": 110}"#));
    rig.regie("run job.toml in.csv -o out.csv").exits(0);

    let text = rig.read("out.csv");
    let mut table = csv::Reader::from_reader(text.as_bytes());
    let row: std::collections::HashMap<String, String> = table.deserialize().next().unwrap().unwrap();
    let cells = ["input.output.name", "output.name", "output.km/h", "output.absent"].map(|column| &row[column]);
    assert_eq!(cells, ["old", "'=cheetah", "110", ""]);
}

#[test]
fn failed_calls_have_a_csv_column() {
    let mut rig = Rig::new();
    rig.http_tool("work", "", |_| Answer::text(404, "no such order")).mock.script(|request| work(request, 2));
    rig.regie("run job.toml tasks.jsonl -o out.csv").exits(0);
    let text = rig.read("out.csv");
    let mut table = csv::Reader::from_reader(text.as_bytes());
    let row: std::collections::HashMap<String, String> = table.deserialize().next().unwrap().unwrap();
    assert_eq!(row["tool_errors"], "2");
}
