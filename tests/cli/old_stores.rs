//! Stores that earlier versions wrote open and go on. `tests/fixtures/store-v1-interrupted.toml` says what became of
//! each task of the first, whose run was killed.

use crate::support::*;

const IDS: [&str; 6] = ["done", "rejected", "parked", "lost", "cut", "later"];
/// What each of the store's five replies cost.
const REPLY: f64 = 0.0054;
/// The reservation of the request that was in flight.
const IN_DOUBT: f64 = 0.101_048;
const SPENT: f64 = 5.0 * REPLY + IN_DOUBT;

fn interrupted() -> Rig {
    let mut rig = Rig::new();
    rig.env("MOCK_URL", "$URL");
    rig.write("job.toml", include_str!("../fixtures/store-v1-interrupted.toml"));
    rig.write(STORE, include_bytes!("../fixtures/store-v1-interrupted.db"));
    rig.write("tasks.jsonl", IDS.map(|id| json!({"id": id, "prompt": id}).to_string()).join("\n"));
    rig.mock.endpoint("wire", Answer::echo);
    rig.mock.endpoint("refund", Answer::echo);
    rig.mock.script(|request| match request.turn() {
        0 => Reply::call("wire", json!({"task": request.prompt()})),
        _ => Reply::say(format!("finished {}", request.prompt())),
    });
    rig
}

#[track_caller]
fn assert_money(report: &Value, spent: f64) {
    assert_dollars(report["cost_usd"].as_f64().unwrap(), spent);
    assert_dollars(report["estimated_usd"].as_f64().unwrap(), IN_DOUBT);
}

#[test]
fn it_is_reported_whole() {
    let rig = interrupted();
    let report = rig.json(&format!("report {STORE}"));
    let counts = ["total", "tasks", "completed", "failed", "waiting_calls"].map(|key| &report[key]);
    assert_eq!(json!(counts), json!([6, 5, 1, 1, 1]));
    assert_money(&report, SPENT);
    assert_eq!(report["budget_usd"], 5.0);
    assert_eq!(report["models"]["mock/small"]["requests"], 7);
    assert_eq!(json!([report["usage"]["input_tokens"], report["usage"]["output_tokens"]]), json!([500, 250]));
    assert_eq!(report["failures"][0]["examples"], json!(["rejected"]));
    let unknown = &report["unknown_outcomes"][0];
    assert_eq!(json!([unknown["task"], unknown["idempotency_key"]]), json!(["cut", "047ad9b2ba96d94d-0"]));
    assert_contains(rig.regie(&format!("show {STORE} done")).exits(0).stdout, "finished done");
}

#[test]
fn what_it_spent_and_what_is_in_doubt_count_against_the_cap() {
    let rig = interrupted();
    assert_eq!(rig.run(&format!("--budget {SPENT:.6}"), 3).len(), 2);
    assert_eq!(rig.mock.requests().len(), 0);
}

#[test]
fn it_goes_on_to_the_end_and_repeats_no_effect() {
    let rig = interrupted();
    assert_eq!(rig.run("", 3).len(), 5);
    let approval = "e3926b054a7d9a2e-0";
    assert_eq!(rig.json(&format!("approvals {STORE}"))[0]["id"], approval);
    rig.regie(&format!("approve {STORE} {approval}")).exits(0);

    let rows = rig.run("", 1);
    assert_eq!(rows.iter().map(Row::id).collect::<Vec<_>>(), IDS);
    let [done, rejected, parked, lost, cut, later] = rows.try_into().unwrap();
    assert_eq!(rejected.kind(), "model");
    for row in [&done, &parked, &lost, &cut, &later] {
        assert_eq!(row.output(), &format!("finished {}", row.id()));
    }
    done.assert_costs(2.0 * REPLY);
    parked.assert_costs(REPLY + rig.mock.bill_for("parked"));
    cut.assert_costs(REPLY + rig.mock.bill_for("cut"));
    assert_dollars(lost.cost(), REPLY + IN_DOUBT + rig.mock.bill_for("lost"));
    assert_eq!(lost["cost_estimated"], true);
    assert_money(&rig.json(&format!("report {STORE}")), SPENT + rig.mock.bill());

    let [wire] = rig.mock.hits("wire").try_into().unwrap();
    assert_eq!(wire.arguments["task"], "later");
    let [refund] = rig.mock.hits("refund").try_into().unwrap();
    assert_eq!(refund.header("idempotency-key"), approval);

    // One request for each task that was under way, and two for the new one.
    assert_eq!(rig.mock.requests().len(), 5);
    let outcome = |id: &str| rig.mock.requests_where(|request| request.prompt() == id)[0].outcomes().remove(0);
    assert_eq!(outcome("lost"), Ok(json!({"task": "lost"})));
    assert_contains(outcome("cut").unwrap_err(), "unknown");
}

#[test]
fn its_results_gain_the_newer_fields_and_follow_a_new_column() {
    let rig = interrupted();
    rig.write("copy.db", include_bytes!("../fixtures/store-v1-interrupted.db"));
    let compared = rig.json(&format!("compare {STORE} copy.db"));
    assert_eq!((&compared["rows"], &compared["cost_usd"]["missing"]), (&json!(2), &json!(0)));
    rig.write("tasks.jsonl", IDS.map(|id| json!({"id": id, "prompt": id, "team": "a"}).to_string()).join("\n"));
    let rows = rig.run("", 3);
    assert!(rows.iter().all(|row| row["input"]["team"] == "a" && row["row"] == row.id()), "{rows:?}");
    assert_dollars(rows[0]["answer_cost_usd"].as_f64().unwrap(), 2.0 * REPLY);
    assert_dollars(rows[2]["answer_cost_usd"].as_f64().unwrap(), REPLY + rig.mock.bill_for("lost"));
    assert_eq!(rig.mock.requests().len(), 4);
}

fn format_version(rig: &Rig) -> u32 {
    let store = rusqlite::Connection::open(rig.path(STORE)).unwrap();
    store.pragma_query_value(None, "user_version", |row| row.get(0)).unwrap()
}

#[test]
fn it_is_not_migrated_while_its_run_lives() {
    let rig = interrupted();
    let old_run = std::fs::File::create(rig.path(&format!("{STORE}-lock"))).unwrap();
    old_run.lock().unwrap();
    for command in [format!("report {STORE}"), format!("approve {STORE} e3926b054a7d9a2e-0")] {
        assert_contains(rig.regie(&command).exits(2).stderr, "older Regie");
    }
    rig.is_refused();
    assert_eq!(format_version(&rig), 1);

    old_run.unlock().unwrap();
    assert_money(&rig.json(&format!("report {STORE}")), SPENT);
    assert_eq!(format_version(&rig), 3);
}

#[test]
fn a_migration_that_fails_changes_nothing() {
    let rig = interrupted();
    let store = rusqlite::Connection::open(rig.path(STORE)).unwrap();
    store
        .execute_batch(
            "CREATE TRIGGER full BEFORE UPDATE OF unsettled ON totals BEGIN SELECT RAISE(FAIL, 'no room'); END",
        )
        .unwrap();
    assert_contains(rig.is_refused(), "no room");
    assert_eq!(format_version(&rig), 1);
    store.execute_batch("DROP TRIGGER full").unwrap();
    assert_money(&rig.json(&format!("report {STORE}")), SPENT);
}

#[test]
fn it_is_not_migrated_with_a_damaged_index() {
    let rig = interrupted();
    const PAGE_END: &str = "SELECT rootpage * page_size FROM sqlite_schema, pragma_page_size WHERE name = ?";
    let store = rusqlite::Connection::open(rig.path(STORE)).unwrap();
    let end: usize = store.query_row(PAGE_END, ["sqlite_autoindex_journal_1"], |row| row.get(0)).unwrap();
    drop(store);
    let mut bytes = std::fs::read(rig.path(STORE)).unwrap();
    bytes[end - 1] ^= 1;
    rig.write(STORE, bytes);
    assert_contains(rig.is_refused(), "is damaged");
    assert_eq!(format_version(&rig), 1);
}

#[test]
fn its_output_gains_tool_errors_and_is_not_taken_for_an_edited_one() {
    let rig = interrupted();
    let store = rusqlite::Connection::open(rig.path(STORE)).unwrap();
    let lines = store.query_row("SELECT group_concat(line || char(10), '') FROM results", [], |row| row.get(0));
    let lines: String = lines.unwrap();
    assert_lacks(&lines, "tool_errors");
    rig.write(OUTPUT, lines);
    assert_eq!(rig.run("", 3)[0]["tool_errors"], 0);
    assert_lacks(rig.files().join(" "), ".bak");
}

/// `tests/fixtures/store-v2.toml` says how it was made.
#[test]
fn a_store_of_format_2_has_its_score_its_attachment_and_its_open_batch() {
    let rig = Rig::new();
    rig.write("job.toml", include_str!("../fixtures/store-v2.toml"));
    rig.write(STORE, include_bytes!("../fixtures/store-v2.db"));
    let scored = json!({"id": "scored", "prompt": "Read.", "scan": "data:image/gif;base64,R0lGODlhAQABAAAAADs="});
    rig.write("tasks.jsonl", format!("{scored}\n{}", json!({"id": "batched", "prompt": "Wait.", "scan": ""})));
    let report = rig.json(&format!("report {STORE}"));
    assert_eq!([&report["billed_usd"], &report["reserved_usd"]], [0.001_572, 0.020_543]);
    assert_eq!(report["open_batches"][0]["requests"], 1);
    assert_contains(rig.regie(&format!("show {STORE} scored")).exits(0).stdout, "image/gif");

    let rows = rig.run("", 0);
    assert!(rows.len() == 2 && rows.iter().all(|row| row["scores"]["answered"] == 1), "{rows:?}");
    assert_eq!(rig.json(&format!("report {STORE}"))["reserved_usd"], 0.0);
}

#[test]
fn verdicts_of_format_2_stand_until_the_judges_script_is_edited() {
    let rig = Rig::new();
    rig.write("job.toml", include_str!("../fixtures/store-v2-judged.toml"));
    rig.write(STORE, include_bytes!("../fixtures/store-v2-judged.db"));
    rig.write("tasks.jsonl", r#"{"prompt": "one"}"#);
    rig.write("calls.log", "");
    for (mark, calls) in [(1, ""), (0, "0\n"), (1, "0\n")] {
        rig.write("grade.sh", format!("echo {mark} | tee -a calls.log\n"));
        let row = &rig.run("", 0)[0];
        assert_eq!(row["scores"], json!({"graded": mark, "lines": 1, "judged": 1}));
        assert_eq!((row.cost(), rig.read("calls.log").as_str()), (0.000_158, calls));
    }
}
