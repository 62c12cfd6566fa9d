//! A provider has no capacity for a flex request.

use crate::support::*;

fn on_flex(dialect: Dialect) -> Rig {
    let mut rig = Rig::on(dialect);
    rig.tasks(12).agent("tier = 'flex'").provider("max_retries = 1").job("models.'mock/small'.tiers.flex = 0.5");
    rig
}

#[test]
fn a_request_that_is_turned_away_costs_nothing_and_uses_no_retry() {
    let in_stream = |code: &'static str| {
        let failed = json!({"type": "response.failed", "response": {"error": {"code": code, "message": "no"}}});
        Reply::say("").output_tokens(0).tamper(move |frames| *frames = vec![failed.clone()])
    };
    let refusals = [
        (Dialect::Responses, in_stream("flex_unavailable")),
        (Dialect::Responses, in_stream("resource_unavailable")),
        (Dialect::Chat, Reply::error(503, "UNAVAILABLE", "The system is at capacity.")),
    ];
    each(0..refusals.len(), |case| {
        let (dialect, refusal) = refusals[case].clone();
        let rig = on_flex(dialect);
        let is_shed = |request: &Request| request.prompt() == "task 3" && request.attempt < 3;
        rig.mock
            .script(move |request| if is_shed(request) { refusal.clone() } else { Reply::say("done").after_ms(200) });
        assert_eq!(rig.run("--concurrency 2", 0).len(), 12);
        assert_eq!(rig.json(&format!("report {STORE}"))["estimated_usd"], 0.0);
    });
}

#[test]
fn geminis_header_names_the_tier_that_served() {
    let rig = on_flex(Dialect::Chat);
    rig.mock.script(|_| Reply::say("done").without("service_tier").header("x-gemini-service-tier", "flex"));
    assert_dollars(rig.run("", 0).iter().map(Row::cost).sum(), rig.mock.bill() / 2.0);
}
