//! Running a job again, as it was or changed.

use crate::support::*;

#[test]
fn a_second_run_does_only_what_is_new() {
    let mut rig = Rig::new();
    let first = rig.tasks(4).run("", 0);
    assert_eq!((rig.run("", 0), rig.mock.billed()), (first.clone(), 4));

    rig.tasks(7).job("job = { concurrency = 2, budget_usd = 50 }").provider("requests_per_minute = 60000");
    let rows = rig.run("", 0);
    assert_eq!((&rows[..4], rows.len(), rig.mock.billed()), (&first[..], 7, 7));
}

#[test]
fn a_torn_or_lost_output_is_rebuilt_from_the_store() {
    let mut rig = Rig::new();
    let first = rig.tasks(3).run("", 0);
    let text = rig.read(OUTPUT);
    rig.write(OUTPUT, &text[..text.len() / 2]);
    assert_eq!(rig.run("", 0), first);
    std::fs::remove_file(rig.path(OUTPUT)).unwrap();
    assert_eq!((rig.run("", 0), rig.mock.billed()), (first, 3));
}

#[test]
fn failures_run_again_only_when_asked_and_keep_what_they_cost() {
    let mut rig = Rig::new().with_work();
    rig.prompts(["sound", "refusal", "max_turns"]).agent("max_turns = 3");
    rig.mock.script(|request| match (request.prompt(), request.turn()) {
        ("refusal", 1) => Reply::say("No.").stop(Stop::Refusal),
        ("max_turns", _) => work(request, usize::MAX),
        _ => work(request, 1),
    });
    let first = rig.run("", 1);
    rig.mock.script(|_| Reply::say("mended"));
    assert_eq!(rig.run("", 1), first);

    let rows = rig.run("--retry refusal", 1);
    assert_eq!((&rows[0], rows[1].output(), &rows[2]), (&first[0], &json!("mended"), &first[2]));
    assert_eq!(rig.mock.last_request().items, [Item::User("refusal".into())]);
    rows[1].assert_costs(rig.mock.bill_for("refusal"));
    assert_eq!(rig.run("--retry all", 0)[2].output(), "mended");
}

#[test]
fn a_change_that_could_alter_results_must_be_accepted() {
    let cases = [
        ("agents.main.prompt = 'Kindly: {{ prompt }}'", "prompt"),
        ("agents.main.system = 'Be terse.'", "system"),
        ("agents.main.model = 'mock/large'", "model"),
        ("tools.work.description = 'Does it differently.'", "tool"),
        ("tools.work.input_schema.required = ['task']", "tool"),
        ("tools.work.select = ['task']", "`select` of tool `work`"),
        ("tools.work.error_when = 'false'", "`error_when` of tool `work`"),
        ("", "2"),
    ];
    each(cases, |(change, named)| {
        let mut rig = Rig::new().with_work();
        let first = rig.tasks(2).run("", 0);
        if change.is_empty() {
            rig.prompts(["task 1", "a different row"]);
        }
        assert_contains(rig.job(change).is_refused(), named);
        assert_eq!(rig.rows(), first);
        assert_eq!((rig.run("--accept-changes", 0).len(), rig.mock.billed()), (2, 2));
    });
}

#[test]
fn a_change_beyond_the_limit_is_not_accepted() {
    let mut rig = Rig::new();
    rig.tasks(2).run("", 0);
    rig.prompts(["task 1", "a different row"]).run("--accept-changes --limit 1", 0);
    assert_contains(rig.is_refused(), "has changed");
}

#[test]
fn a_store_replaces_no_other_file_of_its_outputs_name() {
    let rig = Rig::new();
    rig.regie("run job.toml tasks.jsonl -o rows.csv --store job.db").exits(0);
    rig.write("other/rows.csv", "precious");
    rig.regie("run job.toml tasks.jsonl -o other/rows.csv --store job.db").exits(2);
    assert_eq!(rig.read("other/rows.csv"), "precious");
    rig.regie("run job.toml tasks.jsonl -o other/../rows.csv --store ./job.db").exits(0);
}

#[test]
fn fresh_starts_over_and_keeps_the_old_files() {
    let rig = Rig::new();
    rig.completes();
    let old = rig.read(OUTPUT);
    rig.mock.script(|_| Reply::say("anew"));
    assert_eq!(rig.run("--fresh", 0)[0].output(), "anew");
    let backups: Vec<_> = rig.files().into_iter().filter(|file| file.contains(".bak")).collect();
    assert!(backups.len() >= 2 && backups.iter().any(|file| rig.read(file) == old), "{backups:?}");
}

#[test]
fn an_output_that_no_store_explains_is_left_alone() {
    let rig = Rig::new();
    rig.write(OUTPUT, "a week of work\n");
    assert_contains(rig.is_refused(), OUTPUT);
    assert_eq!(rig.read(OUTPUT), "a week of work\n");
    std::fs::remove_file(rig.path(OUTPUT)).unwrap();
    rig.completes();
}

#[test]
fn a_store_serves_one_run_at_a_time() {
    let (rig, gate) = (Rig::new(), Gate::closed());
    rig.mock.script(in_turn([Reply::say("first").behind(&gate)]));
    let run = rig.start("").until("the request", || rig.mock.billed() > 0);
    rig.is_refused();
    rig.start("--fresh").exits(2);
    gate.open();
    run.exits(0);
    assert_eq!(rig.rows()[0].output(), "first");
}

/// The store is read ahead in its own order, some thousand tasks at a time.
#[test]
fn a_long_file_in_another_order_repeats_no_row_and_hides_no_change() {
    let rig = Rig::new();
    rig.mock.script(|_| Reply::say("done"));
    let write = |ids: &[usize], changed: Option<usize>| {
        let prompt = |id| if changed == Some(id) { "another".to_owned() } else { format!("task {id}") };
        let lines = ids.iter().map(|&id| json!({"id": id, "prompt": prompt(id)}).to_string());
        rig.write("tasks.jsonl", lines.collect::<Vec<_>>().join("\n"));
    };
    let mut ids: Vec<usize> = (0..2100).collect();
    write(&ids, None);
    rig.run("", 0);
    for changed in [1, 1025, 2099] {
        write(&ids, Some(changed));
        assert_contains(rig.is_refused(), "has changed");
    }

    ids.push(2100);
    fastrand::Rng::with_seed(1).shuffle(&mut ids);
    write(&ids, None);
    assert_eq!((rig.run("", 0).len(), rig.mock.requests().len()), (2101, 2101));
}

fn with_other_models() -> Rig {
    let mut rig = Rig::new();
    rig.model("mock", "large", Dialect::Chat).model("mock", "other", Dialect::Chat).tasks(2);
    rig
}

/// Leaves the store's manifest as it is migrated from the releases that recorded neither fallbacks nor escalation.
fn make_store_older(rig: &Rig) {
    const FORGET: &str = "
        UPDATE run SET manifest = json_set(json_remove(manifest, '$.model_kinds'), '$.job.unrecorded',
            json_array('fallback', 'escalation'))";
    rusqlite::Connection::open(rig.path(STORE)).unwrap().execute_batch(FORGET).unwrap();
}

#[test]
fn every_model_that_can_answer_is_part_of_the_job() {
    each(
        [("escalate_to = 'mock/NAME'", "escalation"), ("fallback = ['mock/NAME']", "fallback")],
        |(setting, named)| {
            let mut rig = with_other_models();
            rig.agent(&setting.replace("NAME", "large")).run("--limit 1", 0);
            make_store_older(&rig);
            rig.run("", 0);
            assert_contains(rig.agent(&setting.replace("NAME", "other")).is_refused(), named);
            assert_eq!((rig.run("--accept-changes", 0).len(), rig.mock.billed()), (2, 2));
        },
    );
}

#[test]
fn an_agent_has_only_simulated_models_or_only_real_ones() {
    each(["escalate_to = 'sim/any'", "fallback = ['sim/any']", "model = ['sim/any', 'mock/small']"], |setting| {
        assert_contains(Rig::new().agent(setting).is_refused(), "never mixed");
    });
    let mut rig = Rig::new();
    rig.agent("model = 'sim/any'\nescalate_to = 'sim/strong'\nescalate_on = ['answer']");
    assert_eq!(rig.run("--model mock/small", 0)[0].output(), "done");
}

#[test]
fn an_older_store_with_agents_of_both_kinds_continues() {
    let mut rig = Rig::new();
    rig.tasks(2).agent("subagents = ['aide']").job("agents.aide = { model = 'sim/any', description = 'Helps.' }");
    rig.run("--limit 1", 0);
    make_store_older(&rig);
    assert_eq!(rig.run("", 0).len(), 2);
}

#[test]
fn a_rehearsal_is_not_forgotten_through_a_model_that_never_answered() {
    let mut rig = Rig::new();
    rig.tasks(2).run("--model sim/one --limit 1", 0);
    rig.run("--model sim/two --limit 1 --accept-changes", 0);
    assert_contains(rig.start("--accept-changes").exits(2).stderr, "simulated");
}

#[test]
fn a_system_file_loses_its_byte_order_mark_and_line_endings() {
    let mut rig = Rig::new();
    let job = rig.tasks(3).read("job.toml");
    // Earlier releases took the file for this prompt.
    rig.agent(r#"system = "\uFEFFBe brief.\r\nBe kind.""#).run("--limit 1", 0);
    rig.write("job.toml", job.replace("[agents.main]", "[agents.main]\nsystem_file = 'system.md'"));
    rig.write("system.md", "\u{feff}Be brief.\r\nBe kind.");
    rig.run("--limit 2", 0);
    assert_eq!(rig.mock.last_request().system, "Be brief.\nBe kind.");
    rig.write("system.md", "Be brief.\nBe kind.");
    rig.run("", 0);
    rig.write("system.md", "Be rude.");
    assert_contains(rig.is_refused(), "system prompt");
}

#[test]
fn the_refusal_of_another_model_quotes_the_rows_at_its_price() {
    let mut rig = Rig::new();
    rig.tasks(10).model("mock", "large", Dialect::Chat).mock.script(|_| Reply::say("done").output_tokens(1000));
    rig.run("", 0);
    let refusal = rig.agent("model = 'mock/large'").is_refused();
    let (before, quote) = (rig.mock.bill(), refusal.split("10 ended rows, which would cost about $").nth(1).unwrap());
    rig.run("--accept-changes --redo true", 0);
    let (quote, billed) = (quote.split(' ').next().unwrap().parse::<f64>().unwrap(), rig.mock.bill() - before);
    assert!((quote / billed - 1.0).abs() < 0.01 && billed > 1.5 * before, "{quote} for {billed}, after {before}");
}
