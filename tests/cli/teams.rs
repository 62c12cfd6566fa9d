//! Sub-agents, handoffs and escalation.

use crate::support::*;

fn delegate(agent: &str, prompt: &str) -> Reply {
    Reply::call(agent, json!({"prompt": prompt}))
}

/// `main` asks `one`, which asks `two`, which asks `three`. Each passes on what it is told.
fn chain(dialect: Dialect, settings: &str) -> Rig {
    let mut rig = Rig::on(dialect);
    for (agent, below) in [("main", "'one'"), ("one", "'two'"), ("two", "'three'"), ("three", "")] {
        rig.job(&format!(
            "[agents.{agent}]\nmodel = 'mock/small'\nsystem = '{agent}'\nsubagents = [{below}]\n{settings}"
        ));
    }
    rig.mock.script(|request| match (request.tools.first(), request.turn()) {
        (Some(below), 0) => delegate(&below.name, &format!("from {}", request.system)).reasoned(),
        (None, _) => Reply::say(format!("{} says hello", request.system)),
        _ => Reply::say(request.latest()),
    });
    rig
}

#[test]
fn sub_agents_three_deep_finish_with_one_permit() {
    each(Dialect::ALL, |dialect| {
        let mut rig = chain(dialect, "");
        let row = rig.job("job.concurrency = 1").provider("max_in_flight = 1").completes();
        assert_contains(row.output(), "three says hello");
        assert_eq!(row["turns"], 7);
        row.assert_costs(rig.mock.bill());
        // A sub-agent sees its own prompt and nothing of its parent's conversation.
        assert_eq!(rig.mock.requests()[3].items, [Item::User("from two".into())]);
    });
}

#[test]
fn delegation_ends_at_the_depth_limit() {
    let rig = chain(Dialect::Chat, "max_depth = 2");
    rig.completes();
    let asked = |agent: &str| !rig.mock.requests_where(|request| request.system == agent).is_empty();
    assert!(asked("two") && !asked("three"));
}

/// One reply that asks this agent several times, never twice alike.
fn delegate_many(request: &Request, agent: &str, count: usize) -> Reply {
    let mut reply = Reply::say("");
    for n in 0..count {
        reply = reply.and_call(agent, json!({"prompt": format!("{}/{}.{n}", request.prompt(), request.turn())}));
    }
    reply
}

fn sub_agents_started(rig: &Rig, task: &str) -> usize {
    let is_below = |request: &Request| request.prompt().starts_with(&format!("{task}/"));
    rig.mock.requests_where(|request| is_below(request) && request.turn() == 0).len()
}

#[test]
fn a_task_runs_256_sub_agents_and_further_calls_are_refused() {
    let rig = chain(Dialect::Chat, "");
    rig.mock.script(|request| match (request.system.as_str(), request.turn()) {
        ("main", 0) => delegate_many(request, "one", 259),
        _ => Reply::say("done"),
    });
    rig.completes();
    assert_eq!(sub_agents_started(&rig, "task 1"), 256);
    let refusals: Vec<_> = rig.outcomes::<259>().into_iter().filter_map(Result::err).collect();
    assert_eq!(refusals.len(), 3);
    assert_contains(&refusals[0], "256");
}

#[test]
fn the_bound_on_sub_agents_is_for_each_task_over_all_depths() {
    let mut rig = chain(Dialect::Chat, "");
    rig.tasks(2).agent("max_subagents = 5").mock.script(|request| match (request.tools.first(), request.turn()) {
        (Some(below), 0) => delegate_many(request, &below.name, 2),
        _ => Reply::say("done"),
    });
    rig.run("", 0);
    assert_eq!(["task 1", "task 2"].map(|task| sub_agents_started(&rig, task)), [5, 5]);
}

#[test]
fn the_bound_on_sub_agents_holds_over_turns_and_a_kill() {
    let mut rig = chain(Dialect::Chat, "");
    rig.agent("max_subagents = 3");
    rig.mock.script(|request| match (request.system.as_str(), request.turn(), request.attempt) {
        ("main", 1, 0) => Reply::never(),
        ("main", 0 | 1, _) => delegate_many(request, "one", 2),
        _ => Reply::say("done"),
    });
    rig.start("").until("the second turn", || rig.mock.requests().len() == 4).kill();
    rig.completes();
    assert_eq!(sub_agents_started(&rig, "task 1"), 3);
    assert_eq!(rig.outcomes::<4>().iter().filter(|outcome| outcome.is_err()).count(), 1);
}

#[test]
fn a_parents_cap_holds_over_ten_children_at_once() {
    each(Dialect::ALL, |dialect| {
        let mut rig = Rig::on(dialect).with_work();
        rig.agent("subagents = ['digger']\nbudget_usd = 1.5");
        rig.job("agents.digger = { model = 'mock/small', tools = ['work'], max_turns = 99, max_output_tokens = 500 }");
        rig.mock.script(|request| match (request.prompt(), request.turn()) {
            ("task 1", 0) => (0..10)
                .fold(Reply::say(""), |reply, n| reply.and_call("digger", json!({"prompt": format!("hole {n}")}))),
            ("task 1", _) => Reply::say("done"),
            _ => work(request, usize::MAX).output_tokens(500).after_ms(50),
        });
        let (row, bill) = (rig.ends(), rig.mock.bill());
        assert!((0.9..=1.5).contains(&bill), "the bill is ${bill}");
        assert!(row.cost() <= 1.5 && rig.mock.requests().iter().any(|request| request.in_flight > 1));
        row.assert_covers(bill);
    });
}

#[test]
fn a_childs_failure_is_a_result_for_its_parent() {
    let rig = chain(Dialect::Chat, "");
    rig.mock.script(|request| match (request.system.as_str(), request.turn()) {
        ("main", 0) => delegate("one", "try"),
        ("main", _) => Reply::say("done"),
        _ => Reply::error(400, "invalid_request_error", "not my job"),
    });
    rig.completes();
    let [child] = rig.outcomes();
    assert_contains(child.unwrap_err(), "not my job");
}

#[test]
fn a_child_ends_with_its_parent() {
    let mut rig = chain(Dialect::Chat, "");
    rig.agent("timeout = '1s'");
    rig.mock.script(|request| if request.system == "main" { delegate("one", "wait") } else { Reply::never() });
    let row = rig.fails();
    assert_eq!(row.kind(), "timeout");
    row.assert_covers(rig.mock.bill());
}

/// `main` makes a call and then hands over to `billing`, which runs on this model.
fn handoff(dialect: Dialect, model: &str) -> Rig {
    let mut rig = Rig::on(dialect).with_work();
    rig.model("spare", "large", dialect.other()).agent("handoffs = ['billing']");
    rig.job(&format!("agents.billing = {{ model = '{model}', system = 'billing', tools = ['work'] }}"));
    rig.mock.script(|request| match request.turn() {
        1 if request.system != "billing" => Reply::call("transfer_to_billing", "{}").reasoned(),
        _ => work(request, 5).reasoned(),
    });
    rig
}

#[test]
fn a_handoff_passes_on_the_conversation_but_no_reasoning() {
    each(cross(Dialect::ALL, ["spare/large", "mock/small"]), |(dialect, model)| {
        let rig = handoff(dialect, model);
        let row = rig.completes();
        let billing = rig.mock.requests_where(|request| request.system == "billing");
        assert_eq!((billing[0].pieces_of_reasoning(), billing[0].tool_names()), (0, vec!["work"]));
        assert_eq!(billing[0].outcomes()[0], Ok(json!({"task": "task 1", "turn": 0})));
        assert!(billing[1].pieces_of_reasoning() > 0);
        assert!(model.ends_with(row["model"].as_str().unwrap()));
        row.assert_costs(rig.mock.bill());
    });
}

#[test]
fn a_handoff_does_not_reset_the_tasks_limits() {
    let mut rig = handoff(Dialect::Chat, "mock/small");
    assert_eq!(rig.agent("max_turns = 4").fails().kind(), "max_turns");
    assert_eq!(rig.mock.billed(), 4);
}

#[test]
fn each_trigger_escalates_across_dialects_without_foreign_reasoning() {
    each(cross(Dialect::ALL, ["stuck", "output_invalid", "tool_errors", "answer"]), |(dialect, trigger)| {
        let mut rig = Rig::on(dialect).with_work();
        rig.model("spare", "large", dialect.other());
        rig.agent(&format!(
            "escalate_to = 'spare/large'\nescalate_on = ['{trigger}']\nmax_turns = 30\nstuck_after = 3"
        ));
        rig.agent("output_schema = { type = 'object', required = ['by'] }");
        rig.mock.script(move |request| {
            let reply = match (trigger, request.turn()) {
                _ if request.model == "large" => Reply::say(r#"{"by": "large"}"#),
                (_, 0) | ("stuck", _) => Reply::call("work", "{}"),
                ("tool_errors", turn) => Reply::call("missing", json!({"try": turn})),
                ("output_invalid", turn) => Reply::say(format!("Prose number {turn}.")),
                _ => Reply::say(r#"{"by": "small"}"#),
            };
            reply.reasoned()
        });
        let row = rig.completes();
        assert_eq!((row.output(), &row["model"]), (&json!({"by": "large"}), &json!("large")));
        row.assert_costs(rig.mock.bill());
        let last = rig.mock.last_request();
        assert_eq!((last.dialect, last.pieces_of_reasoning()), (dialect.other(), 0));
        assert_eq!(last.outcomes()[0], Ok(json!({})));
    });
}
