//! Caps on a task and on a job, held against the provider's own bill.

use crate::support::*;

#[test]
fn a_task_spends_most_of_its_budget_and_no_more() {
    each(Wire::all(), |wire| {
        let mut rig = Rig::on(wire).with_work();
        rig.tasks(2).agent("budget_usd = 0.45\nmax_turns = 40");
        rig.mock.script(|request| work(request, usize::MAX).output_tokens(1000));
        for row in rig.run("", 1) {
            let bill = rig.mock.bill_for(row.prompt());
            assert!((0.3..=0.45).contains(&bill), "the bill is ${bill}");
            assert!(["budget", "truncated"].contains(&row.kind()), "{row:?}");
            row.assert_costs(bill);
        }
    });
}

#[test]
fn a_small_budget_buys_a_shorter_reply() {
    let mut rig = Rig::new();
    rig.agent("budget_usd = 0.05").completes();
    assert!(rig.mock.last_request().max_output < 500);
}

#[test]
fn a_budget_too_small_for_the_prompt_spends_nothing() {
    let mut rig = Rig::new();
    let row = rig.prompts([noise(40_000)]).agent("budget_usd = 0.01").fails();
    assert_eq!((row.kind(), rig.mock.requests().len()), ("budget", 0));
    row.assert_costs(0.0);
}

#[test]
fn a_token_budget_bounds_a_model_without_a_price() {
    let mut rig = Rig::new().with_work();
    rig.agent("model = 'mock/unlisted'\nmax_total_tokens = 6000\nmax_turns = 40");
    rig.mock.script(|request| work(request, usize::MAX).output_tokens(700));
    let row = rig.fails();
    assert!(["budget", "truncated"].contains(&row.kind()), "{row:?}");
    let total = row["usage"]["input_tokens"].as_u64().unwrap() + row["usage"]["output_tokens"].as_u64().unwrap();
    assert!((2000..=6000).contains(&total), "{total} tokens were used");
}

#[test]
fn a_job_cap_is_spent_on_tasks_that_finish() {
    let mut rig = Rig::new().with_work();
    // A task costs six cents, so the cap is enough for about one in eight.
    rig.tasks(800).job("job = { budget_usd = 6, concurrency = 200 }").agent("max_output_tokens = 400");
    rig.mock.script(|request| work(request, 2).output_tokens(200).after_ms(20));
    let rows = rig.run("", 3);
    assert!(rig.mock.bill() <= 6.0, "the bill is ${}", rig.mock.bill());
    for row in &rows {
        assert_contains(row.output(), "finished");
        row.assert_costs(rig.mock.bill_for(row.prompt()));
    }
    assert!(rows.len() >= 75, "only {} tasks finished", rows.len());
}

#[test]
fn without_a_store_the_tasks_that_a_cap_stops_are_written_with_their_cost() {
    let mut rig = Rig::new().with_work();
    rig.tasks(20).agent("max_output_tokens = 500\nmax_turns = 100");
    rig.mock.script(|request| work(request, usize::MAX).output_tokens(500));
    let rows = rig.run("--no-store --budget 0.8 --concurrency 3", 3);
    assert!(!rows.is_empty() && rows.iter().all(|row| row.kind() == "cancelled"), "{rows:?}");
    assert_dollars(rows.iter().map(Row::cost).sum(), rig.mock.bill());
    assert!(rig.mock.bill() <= 0.8);
    assert!(!rig.path(STORE).exists());
}

#[test]
fn a_budget_is_refused_unless_every_model_has_a_price() {
    let models = [
        "model = 'mock/unlisted'",
        "fallback = ['mock/unlisted']",
        "escalate_to = 'mock/unlisted'\nescalate_on = ['stuck']",
    ];
    each(cross(models, ["job.budget_usd = 5", "agents.main.budget_usd = 5"]), |(model, budget)| {
        assert_contains(Rig::new().agent(model).job(budget).is_refused(), "unlisted");
    });
}

#[test]
fn the_budget_is_the_total_over_all_runs() {
    let mut rig = Rig::new().with_work();
    rig.tasks(25).agent("max_output_tokens = 500").mock.script(|request| work(request, 1).output_tokens(500));
    for cap in [0.7, 0.7, 1.5] {
        rig.run(&format!("--budget {cap}"), 3);
        assert!((cap / 2.0..=cap).contains(&rig.mock.bill()), "${} of ${cap} are spent", rig.mock.bill());
    }
    assert_eq!(rig.run("--budget 9", 0).len(), 25);
    assert_eq!((rig.mock.billed(), rig.mock.hits("work").len()), (50, 25));
}
