//! Finding and sorting tasks, and what a submission says of an id or a session that is taken.

use super::message;
use crate::support::*;

#[test]
fn a_search_reads_the_decoded_input_and_output_and_puts_an_exact_id_first() {
    let rig = Rig::new();
    let server = rig.serve("");
    for (id, text) in [("179", "Über \"79\""), ("8", "plain"), ("79", "other")] {
        server.run(json!({"id": id, "input": text}));
    }
    assert_eq!(server.ids("q=token"), [""; 0]);
    assert_eq!(server.ids("q=%C3%BCber%20%22"), ["179"]);
    assert_eq!(server.ids("q=79"), ["179", "79"]);
    assert_eq!(server.ids("q=79&count=true"), ["79", "179"]);
    assert_eq!(server.get("/v1/tasks?q=DONE&count=true&limit=1").json(200)["matches"], 3);
}

#[test]
fn tasks_are_sorted_and_paged() {
    let rig = Rig::new();
    rig.mock.script(|request| Reply::say("done").output_tokens(request.prompt().parse().unwrap()));
    let server = rig.serve("");
    for tokens in ["20", "900", "300"] {
        server.run(json!({"id": tokens, "input": tokens}));
    }
    assert_eq!(server.ids("sort=cost"), ["900", "300", "20"]);
    assert_eq!(server.ids("sort=newest&offset=1&limit=1"), ["900"]);
    assert_eq!(server.ids("failed_calls=true"), [""; 0]);
    assert_contains(server.get("/v1/tasks?sort=size").error(400), "score:NAME");
    let report = rig.regie(&format!("report {STORE}")).exits(0).stdout;
    assert!(
        report.split("Most expensive rows, as billed\n").nth(1).unwrap().lines().next().unwrap().ends_with(" 900"),
        "{report}"
    );
}

#[test]
fn a_used_id_with_another_input_says_so() {
    let rig = Rig::new();
    let server = rig.serve("");
    server.run(json!({"id": "a", "input": "one"}));
    assert!(server.run(json!({"id": "a", "input": "one"})).get("input_differs").is_none());
    assert_eq!(server.run(json!({"id": "a", "input": "two"}))["input_differs"], true);
}

#[test]
fn an_admins_task_never_joins_anothers_task_or_session() {
    let mut rig = Rig::new();
    for (name, admin) in [("ann", true), ("bob", true), ("cat", false)] {
        rig.job(&format!("users.{name} = {{ token_env = '{name}', admin = {admin} }}")).env(name, &name.repeat(6));
    }
    rig.mock.script(|request| Reply::say(request.transcript()));
    let server = rig.serve("");
    let say = |user: &str, session: &str, id: &str| {
        server.with_token(&user.repeat(6)).run(json!({"id": id, "session": session, "input": user})).output().clone()
    };
    assert_eq!([say("ann", "trip", "1"), say("bob", "trip", "1"), say("cat", "trip", "1")], ["ann", "bob", "cat"]);
    assert_eq!(say("bob", "trip", "2"), "bob\nbob\nbob");
    assert_eq!(say("ann", "cat/trip", "3"), "ann");
    assert_eq!(say("cat", "trip", "4"), "cat\ncat\ncat");
    assert_eq!(server.with_token(&"ann".repeat(6)).task("cat%2F1").output(), "cat");
}

#[test]
fn a_sessions_next_message_answers_its_question_and_its_agent_may_not_leave() {
    let mut rig = Rig::new();
    rig.agent("ask_user = true").mock.script(in_turn([Reply::call("ask_user", json!({"question": "Where to?"}))]));
    let server = rig.serve("");
    server.submit(message("trip", "book"));
    wait_until("the question", || server.approvals().len() == 1);
    server.kill();

    let job = rig.read("job.toml");
    rig.write("renamed.toml", job.replace("main", "other"));
    let refused = rig.regie(&format!("serve renamed.toml --listen 127.0.0.1:0 --store {STORE}")).exits(2);
    assert_contains(refused.stderr, "needs the agent `main`");

    assert_eq!(rig.serve("").run(json!({"session": "trip", "input": "Oslo"})).id(), "book");
    assert_contains(rig.mock.last_request().transcript(), "Oslo");
}

#[test]
fn a_response_format_is_met_or_refused() {
    let mut rig = Rig::new();
    rig.job("[agents.typed]\nmodel = 'mock/small'\noutput_schema = { type = 'object', properties.n.type = 'integer' }");
    rig.mock.script(|_| Reply::say(r#"{"n": 1}"#));
    let server = rig.serve("");
    let ask = |model: &str, field: &str| {
        let format = json!({"type": "json_schema", "json_schema": {"schema": {"required": [field]}}});
        let messages = json!([{"role": "user", "content": "Count."}]);
        server.post("/v1/chat/completions", json!({"model": model, "messages": messages, "response_format": format}))
    };
    assert_eq!(ask("typed", "n").json(200)["choices"][0]["message"]["content"], r#"{"n":1}"#);
    assert_contains(ask("typed", "m").error(400), "has no `m`");
    assert_eq!(server.get("/v1/models/typed").json(200)["id"], "typed");
    assert_contains(ask("main", "n").error(400), "output_schema");
}

#[test]
fn an_erased_session_leaves_no_text_in_the_overview_or_any_file() {
    let mut rig = Rig::new();
    rig.http_tool("work", "", |_| Answer::text(400, "no customer Zebulon")).mock.script(|request| work(request, 1));
    let server = rig.serve("");
    server.run(message("trip", "one"));
    assert_contains(server.get("/v1/overview").text(), "Zebulon");
    assert_eq!(server.delete("/v1/sessions/trip").status, 204);
    assert_lacks(server.get("/v1/overview").text() + &rig.all_text(|file| file.starts_with(STORE)), "Zebulon");
}
