//! A store is not believed beyond what it can show: about its output, its lock and its money.

use std::fs;

use rustix::process::Signal;

use crate::support::*;

fn report(rig: &Rig) -> Value {
    rig.json(&format!("report {STORE}"))
}

fn dollars(value: &Value) -> f64 {
    value.as_f64().expect("an amount")
}

fn backups(rig: &Rig) -> Vec<String> {
    let mut names: Vec<_> = rig.files().into_iter().filter(|name| name.ends_with(".bak")).collect();
    names.sort();
    names
}

fn command(output: &str, options: &str) -> String {
    format!("run job.toml tasks.jsonl -o {output} {options}")
}

fn refusal() -> Reply {
    Reply::say("No.").stop(Stop::Refusal)
}

#[test]
fn a_store_that_is_behind_its_output_is_refused() {
    each(["out.jsonl", "out.csv"], |output| {
        let mut rig = Rig::new();
        let store = format!("{output}.db");
        rig.tasks(4).regie(&command(output, "--limit 2")).exits(0);
        let early = fs::read(rig.path(&store)).unwrap();
        rig.regie(&command(output, "")).exits(0);
        let results = rig.read(output);

        rig.write(&store, early);
        for options in ["", "--accept-changes"] {
            assert_contains(rig.regie(&command(output, options)).exits(2).stderr, "-wal");
        }
        assert_eq!((rig.read(output), rig.mock.billed()), (results, 4));

        fs::remove_file(rig.path(output)).unwrap();
        rig.regie(&command(output, "")).exits(0);
        assert_eq!(rig.mock.billed(), 6);
    });
}

#[test]
fn a_store_that_would_miss_a_task_is_damaged() {
    each(["sqlite_autoindex_tasks_1", "results"], |tree| {
        let mut rig = Rig::new();
        let rows = rig.tasks(10).run("", 0);
        let (page, size): (usize, usize) = rusqlite::Connection::open(rig.path(STORE))
            .unwrap()
            .query_row(
                "SELECT rootpage, page_size FROM sqlite_schema, pragma_page_size WHERE name = ?",
                [tree],
                |row| row.try_into(),
            )
            .unwrap();
        let mut store = fs::read(rig.path(STORE)).unwrap();
        let page = &mut store[(page - 1) * size..][..size];
        let cell = usize::from(u16::from_be_bytes([page[8], page[9]]));
        // The id in the first entry of the index, or the key of the first result, which follows its length.
        page[cell + if tree == "results" { 1 + usize::from(page[cell] > 127) } else { 4 }] ^= 0x40;
        rig.write(STORE, store);
        assert_contains(rig.is_refused(), "is damaged");
        assert_eq!((rig.rows(), rig.mock.billed()), (rows, 10));
    });
}

#[test]
fn a_total_that_the_journal_does_not_add_up_to_is_damage() {
    let mut rig = Rig::new();
    rig.tasks(4).run("--limit 2", 0);
    rusqlite::Connection::open(rig.path(STORE)).unwrap().execute_batch("UPDATE totals SET spent = spent / 2").unwrap();
    assert_contains(rig.is_refused(), "is damaged");
    assert_contains(rig.regie(&format!("report {STORE}")).exits(2).stderr, "is damaged");
}

#[test]
fn a_store_is_read_where_no_file_can_be_made_beside_it() {
    let mut rig = Rig::new();
    rig.tasks(2).run("", 0);
    // Unlike a folder's permissions, this stops root too.
    std::os::unix::fs::symlink("nowhere/wal", rig.path(&format!("{STORE}-wal"))).unwrap();
    assert_eq!(report(&rig)["completed"], 2);
}

#[test]
fn a_store_that_has_lost_a_retry_is_refused() {
    let rig = Rig::new();
    rig.mock.script(|_| refusal());
    rig.fails();
    let early = fs::read(rig.path(STORE)).unwrap();
    rig.mock.script(|_| Reply::say("mended"));
    rig.run("--retry all", 0);
    rig.write(STORE, early);
    assert_contains(rig.is_refused(), "task `1`");
    assert_eq!(rig.rows()[0].output(), "mended");
}

#[test]
fn an_edited_output_is_kept_as_a_backup() {
    type Edit = fn(&str) -> String;
    let edits: [Edit; 3] = [
        |text| text.replace("original", "corrected"),
        |text| format!("{text}checked by Ada\n"),
        |text| text.lines().filter(|line| !line.contains("task 2")).map(|line| format!("{line}\n")).collect(),
    ];
    each(cross(["out.jsonl", "out.csv"], edits), |(output, edit)| {
        let mut rig = Rig::new();
        rig.tasks(3).mock.script(|_| Reply::say("original"));
        rig.regie(&command(output, "")).exits(0);
        let written = rig.read(output);
        rig.write(output, edit(&written));
        for _ in 0..2 {
            rig.regie(&command(output, "")).exits(0);
            assert_eq!(backups(&rig), [format!("{output}.bak")]);
        }
        assert_eq!(rig.read(&format!("{output}.bak")), edit(&written));
        assert_eq!((rig.read(output), rig.mock.billed()), (written, 3));
    });
}

#[test]
fn after_a_kill_only_an_edited_output_is_backed_up() {
    each(cross(["out.jsonl", "out.csv"], [false, true]), |(output, is_edited)| {
        let mut rig = Rig::new();
        let row = |id, prompt| json!({"id": id, "prompt": prompt, "status": "new", "=sum": 0.1}).to_string();
        rig.write("tasks.jsonl", [row("=a", "quick"), row("b", "slow")].join("\n"));
        rig.job("job.concurrency = 1");
        rig.mock.script(|request| if request.prompt() == "slow" { Reply::never() } else { Reply::say("-one\ntwo") });
        rig.regie(&command(output, "")).until("a result", || rig.read(output).contains("completed")).kill();
        if is_edited {
            rig.write(output, rig.read(output).replace("two", "three"));
        }
        rig.mock.script(|_| Reply::say("done"));
        rig.regie(&command(output, "")).exits(0);
        assert_eq!(!backups(&rig).is_empty(), is_edited);
    });
}

#[test]
fn an_edit_during_the_run_is_kept_too() {
    let (rig, gate) = (Rig::new(), Gate::closed());
    rig.mock.script(in_turn([Reply::say("late").behind(&gate)]));
    let run = rig.start("").until("the request", || rig.mock.billed() > 0);
    rig.write("saved", "my notes\n");
    fs::rename(rig.path("saved"), rig.path(OUTPUT)).unwrap();
    gate.open();
    run.exits(0);
    assert_eq!(rig.read("out.jsonl.bak"), "my notes\n");
    assert_eq!(rig.rows()[0].output(), "late");
}

#[test]
fn no_link_gets_past_the_lock() {
    let (rig, gate) = (Rig::new(), Gate::closed());
    rig.mock.script(in_turn([Reply::say("once").behind(&gate)]));
    let run = rig.start("").until("the request", || rig.mock.billed() > 0);
    std::os::unix::fs::symlink(STORE, rig.path("soft.db")).unwrap();
    std::os::unix::fs::symlink(OUTPUT, rig.path("soft.jsonl")).unwrap();
    for second in [command("other.jsonl", "--store soft.db"), command("soft.jsonl", "")] {
        assert_contains(rig.regie(&second).exits(2).stderr, "held by another run");
    }
    fs::hard_link(rig.path(STORE), rig.path("hard.db")).unwrap();
    assert_contains(rig.regie(&command("other.jsonl", "--store hard.db")).exits(2).stderr, "hard link");
    fs::remove_file(rig.path("hard.db")).unwrap();
    gate.open();
    run.exits(0);
    rig.regie(&command("other.jsonl", "--store soft.db")).exits(0);
    assert_eq!(rig.mock.billed(), 1);
}

#[test]
fn simulated_and_real_answers_are_never_mixed() {
    each([("--model sim/demo", ""), ("", "--model sim/demo")], |(first, second)| {
        let mut rig = Rig::new();
        let rows = rig.tasks(2).run(&format!("{first} --limit 1"), 0);
        assert_eq!(report(&rig)["simulated"], !first.is_empty());
        assert_contains(rig.start(&format!("{second} --accept-changes")).exits(2).stderr, "simulated");
        assert_eq!(rig.rows(), rows);
        assert_eq!(rig.run(&format!("{second} --fresh"), 0).len(), 2);
        assert_eq!(report(&rig)["simulated"], !second.is_empty());
    });
}

#[test]
fn an_interrupted_retry_keeps_the_failure_until_it_has_ended() {
    each([Signal::TERM, Signal::KILL], |signal| {
        let mut rig = Rig::new();
        rig.job("job.grace = '50ms'").mock.script(|_| refusal());
        let failure = rig.fails();
        rig.mock.script(|_| Reply::never());
        let mut run = rig.start("--retry all").until("the retry", || rig.mock.requests().len() == 2);
        run.signal(signal);
        run.finish();
        assert_eq!(rig.rows(), [failure]);
        assert_eq!(report(&rig)["failed"], 1);
        rig.mock.script(|_| Reply::say("mended"));
        assert_eq!(rig.completes().output(), "mended");
        assert_eq!(backups(&rig), [""; 0]);
    });
}

#[test]
fn a_retry_that_never_starts_keeps_its_failure() {
    let mut rig = Rig::new();
    rig.tasks(3).job("job = { grace = '50ms', concurrency = 1 }").mock.script(|_| refusal());
    let first = rig.run("", 1);
    rig.mock.script(|_| Reply::never());
    let mut run = rig.start("--retry all").until("the retry", || rig.mock.requests().len() == 4);
    run.signal(Signal::TERM);
    run.finish();
    assert_eq!(rig.rows().last(), first.last());
}

#[test]
fn a_request_is_reserved_while_its_run_lives_and_in_doubt_at_once_after() {
    let mut rig = Rig::new();
    rig.tasks(2).mock.script(|_| Reply::never());
    let run = rig.start("").until("two requests", || rig.mock.requests().len() == 2 && !report(&rig)["live"].is_null());
    let live = report(&rig);
    let reserved = dollars(&live["reserved_usd"]);
    assert!(reserved > 0.0);
    assert_eq!(json!([live["billed_usd"], live["estimated_usd"]]), json!([0.0, 0.0]));

    run.kill();
    let dead = report(&rig);
    assert_eq!(json!([dead["live"], dead["reserved_usd"], dead["estimated_usd"]]), json!([null, 0.0, reserved]));

    // The second task is not resumed, and its request is lost all the same.
    let _run = rig.start("--limit 1").until("a third request", || rig.mock.requests().len() == 3);
    let resumed = report(&rig);
    assert_dollars(dollars(&resumed["estimated_usd"]), reserved);
    assert!(dollars(&resumed["reserved_usd"]) > 0.0);
}

#[test]
fn a_write_off_leaves_every_book_at_the_bill() {
    let mut rig = Rig::new();
    rig.tasks(3).mock.script(|_| Reply::never());
    rig.start("").until("three requests", || rig.mock.requests().len() == 3).kill();
    let lost = rig.mock.bill();
    rig.mock.script(|_| Reply::say("done"));
    assert_eq!(rig.run("--limit 2", 0)[0]["cost_estimated"], true);

    let rows = rig.run("--write-off", 0);
    let bill = rig.mock.bill() - lost;
    assert!(rows.iter().all(|row| row["cost_estimated"] == false));
    assert_dollars(rows.iter().map(Row::cost).sum(), bill);
    let report = report(&rig);
    assert_eq!(report["estimated_usd"], 0.0);
    for path in ["/cost_usd", "/billed_usd", "/models/mock~1small/cost_usd", "/cost_by_cause/completed"] {
        assert_dollars(dollars(report.pointer(path).unwrap()), bill);
    }
    assert_dollars(report["timeline"].as_object().unwrap().values().map(|point| dollars(&point[1])).sum(), bill);
    assert_eq!(rig.run("--write-off", 0), rows);
    assert_eq!(backups(&rig), [""; 0]);
}

#[test]
fn an_unknown_outcome_stays_listed_when_later_calls_succeed() {
    let mut rig = Rig::new();
    rig.http_tool("work", "", |hit| if hit.earlier == 0 { Answer::never() } else { Answer::echo(hit) });
    rig.mock.script(|request| work(request, 3));
    rig.start("").until("the call", || rig.mock.hits("work").len() == 1).kill();
    assert_eq!(rig.completes()["tool_errors"], 1);
    let listed = report(&rig)["unknown_outcomes"].take();
    assert_eq!(json!([listed[0]["arguments"]["turn"], listed[1]]), json!([0, null]));
}

#[test]
fn the_doubt_of_an_erased_session_can_be_written_off() {
    let rig = Rig::new();
    let message = |options: &str| rig.regie(&format!("run job.toml -p hello --store {STORE} {options}"));
    rig.mock.script(|_| Reply::never());
    message("--session old").until("the request", || rig.mock.requests().len() == 1).kill();
    let lost = rig.mock.bill();
    rig.regie(&format!("sessions {STORE} --delete old")).exits(0);
    assert!(dollars(&report(&rig)["estimated_usd"]) > 0.0);

    rig.mock.script(|_| Reply::say("done"));
    message("--session new --write-off").exits(0);
    let report = report(&rig);
    assert_eq!(json!([report["estimated_usd"], report["cost_by_cause"]["deleted"]]), json!([0.0, 0.0]));
    assert_dollars(dollars(&report["cost_usd"]), rig.mock.bill() - lost);
}
