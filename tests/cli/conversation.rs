//! The loop: what goes to the model in each turn, and how a task ends.

use crate::support::*;

#[test]
fn a_tool_loop_runs_to_its_answer() {
    each(Wire::all(), |wire| {
        let mut rig = Rig::on(wire);
        rig.prompts(["Get me to Zürich."]).agent("system = 'You book trains.'\nmax_output_tokens = 640");
        rig.http_tool("search", "input_schema.properties.to.type = 'string'", |_| Answer::json(json!({"train": 71})));
        rig.http_tool("reserve", "", Answer::echo);
        rig.mock.script(|request| match &request.outcomes()[..] {
            [] => Reply::say("One moment.").and_call("search", json!({"to": "Zürich"})),
            [Ok(found)] => Reply::call("reserve", found),
            _ => Reply::say("Platform 4 → 🚆"),
        });

        let row = rig.completes();
        assert_eq!(row.output(), "Platform 4 → 🚆");
        assert_eq!(json!([row["turns"], row["tool_calls"], row["model"]]), json!([3, 2, "small"]));
        row.assert_costs(rig.mock.bill());
        assert_eq!(rig.mock.hits("search")[0].arguments, json!({"to": "Zürich"}));
        assert_eq!(rig.outcomes(), [Ok(json!({"train": 71})), Ok(json!({"train": 71}))]);

        let request = rig.mock.last_request();
        assert_eq!((request.dialect, request.stream, request.max_output), (wire.dialect, wire.stream, 640));
        assert_eq!(request.system, "You book trains.");
        assert_eq!(request.items[..2], [Item::User("Get me to Zürich.".into()), Item::Assistant("One moment.".into())]);
        let search = request.tools.iter().find(|tool| tool.name == "search").unwrap();
        assert_eq!(search.description, "Does the search.");
        assert_contains(&search.schema, r#""to":{"type":"string"}"#);
    });
}

#[test]
fn the_calls_of_a_turn_run_together_and_are_answered_in_order() {
    each(Wire::all(), |wire| {
        let (mut rig, together) = (Rig::on(wire), Gate::after(3));
        rig.http_tool("nap", "", move |hit| {
            Answer::echo(hit).behind(&together).after_ms(hit.arguments["ms"].as_u64().unwrap())
        });
        let naps = [120, 60, 0].map(|ms| json!({"ms": ms}));
        rig.mock.script(in_turn([naps.iter().fold(Reply::say(""), |reply, nap| reply.and_call("nap", nap))]));
        rig.completes();
        assert_eq!(rig.outcomes(), naps.map(Ok));
    });
}

#[test]
fn each_mistake_comes_back_as_a_result_that_explains_it() {
    each(Wire::all(), |wire| {
        let mut rig = Rig::on(wire);
        rig.http_tool(
            "order",
            "input_schema = { required = ['count'], properties.count.type = 'integer' }",
            Answer::echo,
        );
        rig.http_tool("ship", "", |_| Answer::text(500, "the harbour is frozen"));
        rig.shell_tool("print", "", "echo 'out of toner' >&2; exit 7");
        rig.job(
            "[tools.hidden]\ndescription = 'Not for main.'\ninput_schema.type = 'object'\ncommand = ['touch', 'ran']",
        );
        let calls = [
            ("odrer", "{}", "order"),
            ("hidden", "{}", "unknown tool"),
            ("order", r#"{"count":"two"}"#, "integer"),
            ("order", "{}", "count"),
            ("order", r#"{"count":2"#, ""),
            ("ship", "{}", "the harbour is frozen"),
            ("print", "{}", "out of toner"),
        ];
        let sound = Reply::call("order", json!({"count": 2}));
        rig.mock
            .script(in_turn([calls.iter().fold(sound, |reply, (name, arguments, _)| reply.and_call(name, arguments))]));

        assert_eq!(rig.completes()["tool_calls"], 8);
        let [sound, mistakes @ ..] = rig.outcomes::<8>();
        assert_eq!(sound, Ok(json!({"count": 2})));
        for (outcome, (.., hint)) in mistakes.into_iter().zip(calls) {
            assert_contains(outcome.unwrap_err(), hint);
        }
        assert_eq!((rig.mock.hits("order").len(), rig.path("ran").exists()), (1, false));
    });
}

#[test]
fn a_failed_task_names_its_cause_and_keeps_its_cost() {
    each(Wire::all(), |wire| {
        let mut rig = Rig::on(wire).with_work();
        rig.prompts(["sound", "model", "refusal", "truncated", "context", "max_turns"]);
        rig.agent("max_turns = 3\nmax_output_tokens = 100");
        rig.mock.script(|request| match request.prompt() {
            "model" => Reply::error(400, "invalid_request_error", "no requests on Sundays"),
            "refusal" => Reply::say("I would rather not.").stop(Stop::Refusal),
            "truncated" => Reply::say("Once upon a time").output_tokens(101),
            "context" => Reply::error(400, "context_length_exceeded", "prompt is too long"),
            "max_turns" => work(request, usize::MAX),
            _ => Reply::say("done"),
        });

        let rows = rig.run("", 1);
        assert_eq!((rows.len(), rows[0].output()), (6, &json!("done")));
        for row in &rows[1..] {
            assert_eq!(row.kind(), row.prompt());
            row.assert_costs(rig.mock.bill_for(row.prompt()));
        }
        assert_contains(&rows[1]["error"]["message"], "no requests on Sundays");
        // Nobody would read the results of the last turn's calls.
        assert_eq!(json!([rows[5]["turns"], rows[5]["tool_calls"], rig.mock.hits("work").len()]), json!([3, 3, 2]));
    });
}

#[test]
fn each_request_extends_the_one_before_with_its_reasoning_intact() {
    each(Wire::all(), |wire| {
        let mut rig = Rig::on(wire).with_work();
        for name in ["zinc", "argon", "neon"] {
            rig.http_tool(name, "input_schema.properties = { z.type = 'string', a.type = 'number' }", Answer::echo);
        }
        rig.agent(&format!("system = '{}'", "Mind the periodic table. ".repeat(800)));
        rig.mock.script(|request| work(request, 3).reasoned());
        rig.completes();

        let requests = rig.mock.requests();
        assert_eq!(requests.len(), 4);
        for (earlier, later) in requests.iter().zip(&requests[1..]) {
            assert!(later.items.starts_with(&earlier.items), "{:?} became {:?}", earlier.items, later.items);
            assert_eq!((&later.system, &later.tools), (&earlier.system, &earlier.tools));
            let pieces = if wire.dialect == Dialect::Responses { 1 } else { 2 };
            assert_eq!(later.pieces_of_reasoning(), earlier.pieces_of_reasoning() + pieces);
            assert_eq!(later.body.to_string().contains("cache_control"), wire.dialect == Dialect::Messages);
        }
    });
}

#[test]
fn fields_that_only_the_provider_understands_are_echoed() {
    let details = json!([{"type": "reasoning.encrypted", "data": "b3BhcXVl", "index": 0}]);
    let cases = [
        (Dialect::Chat, "reasoning_details", details),
        (Dialect::Chat, "reasoning_content", json!("")),
        (Dialect::Responses, "phase", json!("commentary")),
    ];
    each(cases, |(dialect, field, value)| {
        let rig = Rig::on(dialect.plain()).with_work();
        let echo = format!("\"{field}\":{value}");
        let reply = Reply::say("On it.").and_call("work", "{}");
        rig.mock
            .script(in_turn([reply.edit("role", move |message| drop(message.insert(field.into(), value.clone())))]));
        rig.completes();
        assert_contains(&rig.mock.last_request().body, &echo);
    });
}

#[test]
fn settings_reach_the_provider_under_its_own_names() {
    let efforts = ["/output_config/effort", "/reasoning_effort", "/reasoning/effort"];
    each(Dialect::ALL.into_iter().zip(efforts), |(dialect, effort)| {
        let mut rig = Rig::on(dialect);
        rig.agent("reasoning_effort = 'low'\nextra_body.metadata.user_id = 'night-shift'").completes();
        let body = &rig.mock.last_request().body;
        assert_eq!(body.pointer(effort), Some(&json!("low")));
        assert_eq!(body["metadata"]["user_id"], "night-shift");
    });
}

#[test]
fn a_paused_turn_is_sent_back_as_it_is_but_not_for_ever() {
    each(Dialect::Messages.both_ways(), |wire| {
        let mut rig = Rig::on(wire);
        rig.prompts(["brief", "endless"]).agent("max_turns = 3");
        rig.mock.script(|request| match (request.prompt(), request.turn()) {
            ("brief", 1) => Reply::say("Here it is."),
            _ => Reply::say("Still digging.").stop(Stop::Other("pause_turn")),
        });
        let rows = rig.run("", 1);
        assert_contains(rows[0].output(), "Here it is.");
        let resumed = &rig.mock.requests_where(|request| request.prompt() == "brief")[1];
        assert_eq!(resumed.items[1..], [Item::Assistant("Still digging.".into())]);
        assert_eq!((rows[1].kind(), &rows[1]["turns"]), ("max_turns", &json!(3)));
    });
}

#[test]
fn an_empty_reply_is_nudged_once() {
    each(Wire::all(), |wire| {
        let mut rig = Rig::on(wire);
        rig.prompts(["shy", "mute"]);
        rig.mock.script(|request| {
            Reply::say(if request.prompt() == "shy" && request.items.len() > 1 { "Hi." } else { "" })
        });
        let rows = rig.run("", 1);
        assert_eq!((rows[0].output(), rows[1].kind()), (&json!("Hi."), "model"));
        assert_eq!(rig.mock.requests().len(), 4);
    });
}

#[test]
fn a_thousand_tasks_end_once_each_in_input_order() {
    let mut rig = Rig::new().with_work();
    rig.tasks(1000).mock.script(|request| work(request, 1));
    let rows = rig.run("", 0);
    for (n, row) in (1..).zip(&rows) {
        assert_eq!((row.id(), row.output()), (&*n.to_string(), &json!(format!("finished task {n}"))));
    }
    assert_eq!((rows.len(), rig.mock.requests().len(), rig.mock.hits("work").len()), (1000, 2000, 1000));
}
