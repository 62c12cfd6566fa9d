//! How a person's message meets an agent's prompt template, and placeholders that nothing fills.

use crate::support::*;

fn with_template(template: &str) -> Rig {
    let mut rig = Rig::new();
    rig.agent(&format!("prompt = '{template}'")).mock.script(|_| Reply::say("ok"));
    rig
}

#[test]
fn a_message_fills_the_one_field_on_every_route() {
    let rig = with_template("Spell {{ word }}.");
    let server = rig.serve("");
    let sent = || rig.mock.last_request().transcript();
    let turns = [("user", "cat"), ("assistant", "c-a-t"), ("user", "dog")];
    let messages = turns.map(|(role, content)| json!({"role": role, "content": content}));
    server.post("/v1/chat/completions", json!({"model": "main", "messages": messages})).json(200);
    assert_eq!(sent(), "Spell cat.\nc-a-t\nSpell dog.");
    server.post("/v1/responses", json!({"model": "main", "input": "owl", "instructions": "Be brief."})).json(200);
    assert_eq!(sent(), "Be brief.\n\nSpell owl.");
    for word in ["ant", "bee"] {
        server.run(json!({"input": word, "session": "s"}));
    }
    assert_eq!(sent(), "Spell ant.\nok\nSpell bee.");
    rig.regie_with("", "chat job.toml", "elk\n").exits(0);
    assert_eq!(sent(), "Spell elk.");
}

#[test]
fn a_message_cannot_fill_two_fields_but_can_follow_them_in_a_session() {
    let rig = with_template("Fly from {{ origin }} to {{ goal }}.");
    let server = rig.serve("");
    assert_contains(server.post("/v1/responses", json!({"model": "main", "input": "Rome"})).error(400), "`origin`");
    assert!(rig.mock.requests().is_empty());
    server.run(json!({"input": "Fly me to Rome."}));
    assert_eq!(rig.mock.last_request().prompt(), "Fly me to Rome.");
    assert_contains(rig.regie_with("", "chat job.toml", "Rome\n").exits(0).stderr, "sent without it");

    server.run(json!({"input": {"origin": "Oslo", "goal": "Rome"}, "session": "s"}));
    server.run(json!({"input": "And back?", "session": "s"}));
    assert_eq!(rig.mock.last_request().transcript(), "Fly from Oslo to Rome.\nok\nAnd back?");
    assert_contains(rig.regie("run job.toml -p Rome").exits(0).stderr, "sent without it");
}

#[test]
fn a_message_follows_a_template_without_fields_and_fills_a_workflows_one_field() {
    let mut rig = with_template("Be kind.{% if formal %} Be formal.{% endif %}");
    rig.job("workflows.flow.steps.only = { agent = 'main', prompt = 'Greet {{ name }}.' }");
    let server = rig.serve("");
    server.run(json!({"input": "Hello."}));
    assert_eq!(rig.mock.last_request().prompt(), "Be kind.\n\nHello.");
    server.run(json!({"input": "Ada", "agent": "flow"}));
    assert_eq!(rig.mock.last_request().prompt(), "Greet Ada.");
}

#[test]
fn placeholders_that_nothing_fills_are_warned_of() {
    let mut rig = with_template("Sum up {text}");
    rig.agent("system = 'Write in {{ language }}.'").shell_tool("look", "", "grep {{ word }} notes");
    let checked = rig.regie("check job.toml").exits(0);
    for said in [checked.stdout + &checked.stderr, rig.start("").exits(0).stderr] {
        for part in ["`system` of agent `main`", "{{ language }}", "`command` of tool `look`", "{{ text }}"] {
            assert_contains(&said, part);
        }
    }

    let mut rig = Rig::new();
    rig.agent(r#"system = 'Answer as {{"a": {"b": 1}}}.'"#).shell_tool("look", "", "docker ps --format {{.ID}}");
    assert_lacks(rig.start("").exits(0).stderr, "not a template");
}
