//! `--variants` and `--vary`: several versions of a job in one store.

use crate::cache::number_the_replies;
use crate::scores::quiz;
use crate::support::*;

/// `base` is right in the even rows. `terse` is always right, and `large` too, at a higher price.
pub fn grid(rows: usize) -> Rig {
    let mut rig = quiz(rows);
    rig.model("mock", "large", Dialect::Chat).job(
        "variants.terse.agents.main.system = 'Be terse.'
         variants.large.agents.main.model = 'mock/large'",
    );
    rig.mock.script(|request| {
        let is_base = request.system.is_empty() && request.model == "small";
        Reply::say(if is_base && request.prompt().parse::<u32>().unwrap() % 2 == 1 { "no" } else { "yes" })
    });
    rig
}

fn ids(rows: &[Row]) -> Vec<&str> {
    rows.iter().map(Row::id).collect()
}

#[test]
fn each_row_runs_with_each_variant_and_no_score_is_averaged_over_them() {
    let rig = grid(2);
    let said = rig.start("--variants all").exits(0).stderr;
    let rows = rig.rows();
    assert_eq!(ids(&rows), ["q0@base", "q0@terse", "q0@large", "q1@base", "q1@terse", "q1@large"]);
    assert_eq!(
        (&rows[3]["variant"], rows[3].output(), rows[5].output()),
        (&json!("base"), &json!("no"), &json!("yes"))
    );
    assert_dollars(rows.iter().map(Row::cost).sum(), rig.mock.bill());
    assert_contains(said, "regie compare");

    let report = rig.json(&format!("report {STORE}"));
    let mean = |variant: &str| &report["variants"][variant]["scores"]["correct"]["mean"];
    assert_eq!((&report["scores"], mean("base"), mean("terse")), (&json!({}), &json!(0.5), &json!(1.0)));
}

#[test]
fn base_reuses_a_plain_run_and_a_later_variant_runs_alone() {
    let mut rig = grid(3);
    assert_eq!(ids(&rig.run("--repeat 2", 0))[..2], ["q0#1", "q0#2"]);
    assert_eq!(ids(&rig.run("--repeat 2 --variants all", 0))[..3], ["q0@base#1", "q0@terse#1", "q0@large#1"]);
    assert_eq!(rig.mock.requests().len(), 18);
    assert_eq!(rig.job("variants.cold.agents.main.temperature = 0").run("--repeat 2 --variants all", 0).len(), 24);
    assert_eq!(rig.mock.requests().len(), 24);
}

#[test]
fn an_edit_to_one_variant_leaves_the_others_and_the_refusal_gives_a_command_that_works() {
    let mut rig = grid(3);
    rig.run("--variants all", 0);
    rig.job("variants.terse.agents.main.system = 'Be very terse.'").run("--variants base,large", 0);
    let refusal = rig.start("--variants all").exits(2).stderr;
    assert_contains(&refusal, "the variant `terse` has changed");
    assert_contains(&refusal, "That affects 3 ended rows, which would cost about $0.");

    let command = refusal.lines().find(|line| line.contains("--redo")).unwrap();
    rig.regie(&command[command.find("run job.toml").unwrap()..]).exits(0);
    let systems: Vec<_> = rig.mock.requests()[9..].iter().map(|request| request.system.clone()).collect();
    assert_eq!(systems, ["Be very terse."; 3]);
}

#[test]
fn vary_gives_the_whole_grid() {
    let rig = quiz(1);
    let rows = rig.run("--vary agents.main.temperature=0,1 --vary 'agents.main.system=\"a, b\",c'", 0);
    let sent = |request: &Request| format!("{} {}", request.system, request.body["temperature"].as_f64().unwrap());
    let mut sent: Vec<_> = rig.mock.requests().iter().map(|request| sent(request)).collect();
    sent.sort();
    assert_eq!(sent, ["a, b 0", "a, b 1", "c 0", "c 1"]);
    assert_eq!(rows[3].id(), "q0@main.system=c+main.temperature=1");
}

#[test]
fn a_mistake_in_a_variant_is_refused_before_any_request() {
    let cases = [
        ("", "--variants ters", "did you mean `terse`"),
        ("", "--vary agents.main.temprature=0", "temprature"),
        ("", "--vary agents.mian.temperature=0", "did you mean `main`"),
        ("variants.x.job.budget_usd = 1", "--variants all", "variant `x`"),
        ("variants.base.agents.main.system = 'x'", "", "is not `base`"),
        ("variants.x.agents.main.prompt = '{{ missing }}'", "--variants all", "missing"),
    ];
    each(cases, |(table, options, message)| {
        let mut rig = grid(1);
        assert_contains(rig.job(table).start(options).exits(2).stderr, message);
        assert_eq!(rig.mock.requests().len(), 0);
    });
}

#[test]
fn one_cap_holds_for_all_and_a_stop_leaves_them_paired() {
    let mut rig = grid(30);
    rig.agent("max_output_tokens = 100").mock.script(|_| Reply::say("yes").output_tokens(100));
    rig.run("--variants all --limit 1", 0);
    let cap = rig.mock.bill() * 10.5;
    let rows = rig.run(&format!("--variants all --concurrency 1 --budget {cap}"), 3);
    let count = |variant: &str| rows.iter().filter(|row| row["variant"] == variant).count();
    let counts = ["base", "terse", "large"].map(count);
    assert!(rig.mock.bill() <= cap && counts.iter().all(|count| (9..=11).contains(count)), "{counts:?}");
}

#[test]
fn a_sample_takes_the_same_rows_for_each_and_projects_each_by_itself() {
    let rig = grid(100);
    let rows = rig.run("--variants base,large --sample 20", 0);
    assert!(rows.len() == 40 && rows.chunks(2).all(|pair| pair[0]["input"] == pair[1]["input"]));
    let report = rig.json(&format!("report {STORE}"));
    for variant in ["base", "large"] {
        let paid: f64 = rows.iter().filter(|row| row["variant"] == variant).map(Row::cost).sum();
        let projected = report["variants"][variant]["projection"]["cost_usd"].as_f64().unwrap();
        assert!((projected / paid - 5.0).abs() < 0.25, "{projected} from {paid}");
    }
}

#[test]
fn variants_of_one_row_share_identical_requests_also_with_one_that_comes_later() {
    let mut rig = Rig::new();
    rig.prompts(["same", "same"]).job(
        "job.agent = 'flow'
         workflows.flow.steps.draft = { agent = 'main', prompt = 'Draft {{ prompt }}' }
         workflows.flow.steps.edit = { agent = 'main', needs = ['draft'], prompt = 'Edit {{ steps.draft.output }}' }
         variants.trim.workflows.flow.steps.edit.prompt = 'Trim {{ steps.draft.output }}'",
    );
    number_the_replies(&rig);
    rig.run("--variants all", 0);
    rig.job("variants.cut.workflows.flow.steps.edit.prompt = 'Cut {{ steps.draft.output }}'");
    let rows = rig.run("--variants all", 0);
    let drafts = rig.mock.requests_where(|request| request.prompt().starts_with("Draft"));
    assert_eq!((drafts.len(), rig.mock.requests().len()), (2, 8));
    assert_dollars(rows.iter().map(Row::cost).sum(), rig.mock.bill());
    assert!(rows.iter().all(|row| row["answer_cost_usd"].as_f64().unwrap() > drafts[0].cost));
}

#[test]
fn a_kill_loses_nothing_and_export_has_each_variants_own_prompt() {
    let rig = grid(2);
    rig.mock.script(|request| if request.prompt() == "1" { Reply::never() } else { Reply::say("yes") });
    rig.start("--variants all").until("the first row", || rig.rows().len() == 3).kill();
    rig.mock.script(|_| Reply::say("yes"));
    assert_eq!(rig.run("--variants all", 0).len(), 6);
    assert_eq!(rig.mock.requests_where(|request| request.prompt() == "0").len(), 3);

    let lines = Row::parse_all(&rig.regie(&format!("export {STORE} --where 'variant == \"terse\"'")).exits(0).stdout);
    assert_eq!((ids(&lines), &lines[1]["messages"][0]["content"]), (vec!["q0@terse", "q1@terse"], &json!("Be terse.")));
}

#[test]
fn a_run_that_adds_variants_and_cannot_start_leaves_the_output_for_the_next() {
    each(["out.jsonl", "out.csv"], |output| {
        let rig = grid(2);
        rig.mock.script(|request| if request.prompt() == "1" { Reply::never() } else { Reply::say("yes") });
        let run = |options: &str| rig.regie(&format!("run job.toml tasks.jsonl -o {output} {options}"));
        run("").until("the first row", || rig.read(output).contains("completed")).kill();
        let before = rig.read(output);
        run("--variants all --cache job.toml").exits(2);
        assert_eq!(rig.read(output), before);

        rig.mock.script(|_| Reply::say("yes"));
        assert_lacks(run("--variants all").exits(0).stderr, ".bak");
        assert_eq!(rig.mock.requests_where(|request| request.prompt() == "0").len(), 3);
    });
}

#[test]
fn a_variant_that_is_served_differently_takes_no_reply_of_another() {
    let changes = ["budget_usd = 0.0000001", "model = ['mock/large', 'mock/small']", "fallback = ['mock/large']"];
    each(changes, |change| {
        let mut rig = grid(2);
        rig.job(&format!("variants.x.agents.main.{change}")).run("", 0);
        rig.start("--variants x").finish();
        let rows = rig.rows();
        assert!(rows.len() == 4 && rows.iter().all(|row| row["cached_replies"] == 0), "{rows:?}");
    });
}

#[test]
fn a_corrected_label_reaches_the_variants_that_the_run_leaves_out() {
    let rig = grid(2);
    let (old, mean) = (rig.read("tasks.jsonl"), || {
        let report = rig.json(&format!("report {STORE}"));
        assert_eq!(report["scores"], json!({}));
        report["variants"]["terse"]["scores"]["correct"]["mean"].as_f64()
    });
    rig.run("--variants terse", 0);
    rig.write("tasks.jsonl", old.replace("yes", "no"));
    rig.run("--require 'scores.correct.mean == 0.5'", 0);
    assert_eq!(mean(), Some(0.0));
    rig.write("tasks.jsonl", old);
    rig.run("--variants terse", 0);
    assert_eq!((mean(), rig.mock.requests().len()), (Some(1.0), 4));
}

#[test]
fn the_command_for_a_changed_variant_also_redoes_a_changed_row() {
    let mut rig = grid(2);
    rig.run("--variants base,terse", 0);
    rig.write("tasks.jsonl", rig.read("tasks.jsonl").replace(r#""1""#, r#""3""#));
    rig.job("variants.terse.agents.main.system = 'Be very terse.'");
    let refusal = rig.regie(&format!("run -o {OUTPUT} --variants base,terse -- job.toml tasks.jsonl")).exits(2).stderr;
    let command = refusal.lines().find(|line| line.contains("--redo")).unwrap();
    rig.regie(&command[command.find("run -o").unwrap()..]).exits(0);
    assert_eq!((&rig.rows()[2]["input"]["prompt"], rig.mock.requests().len()), (&json!("3"), 7));
}

#[test]
fn a_variant_that_the_provider_rejects_is_named() {
    let rig = grid(60);
    rig.mock.script(|request| match request.system.as_str() {
        "" => Reply::say("yes"),
        _ => Reply::error(400, "invalid_request_error", "No system prompt here."),
    });
    assert_contains(rig.start("--variants base,terse --concurrency 8").exits(3).stderr, "in the variant `terse`");
}

#[test]
fn check_quotes_the_variants_that_it_is_given() {
    let rig = grid(10);
    let tokens = |options: &str| -> u64 {
        let said = rig.regie(&format!("check job.toml tasks.jsonl {options}")).exits(0).stdout;
        said.split("Input: about ").nth(1).unwrap().split(' ').next().unwrap().replace(',', "").parse().unwrap()
    };
    assert!(tokens("--variants terse") > tokens(""));
    assert_eq!(tokens("--variants base,terse"), tokens("--variants terse") + tokens(""));
}

#[test]
fn a_label_from_standard_input_reaches_the_other_variants_too() {
    let rig = grid(2);
    rig.run("--variants terse", 0);
    rig.regie_with("", &format!("run job.toml - -o {OUTPUT}"), &rig.read("tasks.jsonl").replace("yes", "no")).exits(0);
    assert_eq!(rig.json(&format!("report {STORE}"))["variants"]["terse"]["scores"]["correct"]["mean"], 0.0);
}
