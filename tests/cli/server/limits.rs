//! A server keeps the promises of a batch when money, a rate or a model runs out.

use super::{ADMIN, ANN, task, with_users};
use crate::support::*;

/// Adds the agent `other`, on this model of the same provider.
fn add_other_agent(rig: &mut Rig, model: &str) {
    rig.model("mock", model, Dialect::Chat).job(&format!("agents.other.model = 'mock/{model}'"));
}

#[test]
fn the_jobs_cap_is_spent_on_tasks_that_finish() {
    let mut rig = Rig::new().with_work();
    // A task costs about two cents, so the cap covers a quarter of them, or the first turn of all.
    rig.job("job.budget_usd = 0.5").agent("max_output_tokens = 60");
    let all_submitted = Gate::closed();
    let gate = all_submitted.clone();
    rig.mock.script(move |request| work(request, 3).output_tokens(50).behind(&gate).after_ms(20));
    let server = rig.serve("");
    let ids: Vec<_> = (0..90).map(|n| n.to_string()).collect();
    for id in &ids {
        server.submit(task(id));
    }
    all_submitted.open();

    let mut useful = 0.0;
    for id in &ids {
        let row = server.result(id);
        if row["status"] == "completed" {
            useful += row.cost();
        } else {
            assert_eq!(row.kind(), "budget");
        }
    }
    assert!(rig.mock.bill() <= 0.5, "the bill is ${}", rig.mock.bill());
    assert!(useful >= 0.4, "only ${useful} went to completed tasks");
}

#[test]
fn requests_that_queue_for_one_model_keep_no_money_from_another() {
    let mut rig = Rig::new();
    // The cap is less than five worst cases.
    add_other_agent(rig.job("job.budget_usd = 4\nmodels.'mock/small'.requests_per_minute = 1"), "quick");
    let server = rig.serve("");
    for n in 0..12 {
        server.submit(task(&n.to_string()));
    }
    wait_until("the first request", || rig.mock.billed() > 0);
    assert_eq!(server.run(json!({"agent": "other", "input": "hello"})).output(), "done");
    assert!(server.ids("state=open").len() >= 10, "it waited for the queue");
}

#[test]
fn an_unusable_model_leaves_the_server_up_and_the_health_route_names_it() {
    let mut rig = Rig::new();
    add_other_agent(&mut rig, "retired");
    rig.mock.script(|request| match request.model.as_str() {
        "retired" => Reply::error(404, "model_not_found", "The model does not exist."),
        _ => Reply::say("done"),
    });
    // The second start finds whatever tasks the first one left open.
    for start in ["first", "second"] {
        let server = rig.serve("");
        for n in 0..3 {
            server.submit(json!({"agent": "other", "input": format!("{start} {n}")}));
        }
        wait_until("the health route to name the model", || server.get("/healthz").text().contains("mock/retired"));
        assert_eq!(server.run(task(start)).output(), "done");
        let health = server.get("/healthz");
        assert_eq!(health.status, 200);
        assert_lacks(health.text(), "mock/small");
    }
}

#[test]
fn only_an_admin_reads_why_a_model_is_unavailable() {
    let rig = with_users();
    rig.mock.script(|_| Reply::error(404, "model_not_found", "No model for Ann's secret."));
    let server = rig.serve("");
    assert_eq!(server.get("/healthz").text(), "ok");
    for n in 0..3 {
        server.with_token(ANN).submit(task(&n.to_string()));
    }
    wait_until("the health route to name the model", || server.get("/healthz").text() != "ok");
    assert_eq!(server.get("/healthz").text(), "ok\nunavailable: mock/small");

    let unavailable = |token| server.with_token(token).get("/v1/overview").json(200)["unavailable"].take();
    assert_eq!(unavailable(ANN), json!({"mock/small": null}));
    assert_contains(&unavailable(ADMIN)["mock/small"], "Ann's secret");
}
