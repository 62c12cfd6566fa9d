//! The routes for OpenAI's clients.

use crate::support::*;

const COMPLETIONS: &str = "/v1/chat/completions";
const RESPONSES: &str = "/v1/responses";

fn chat(prompt: &str, stream: bool) -> Value {
    json!({"model": "main", "stream": stream, "messages": [{"role": "user", "content": prompt}]})
}

#[test]
fn the_models_are_the_agents() {
    let rig = Rig::new();
    let server = rig.serve("");
    let models = server.get("/v1/models").json(200);
    assert_eq!(json!([models["data"][0]["id"], models["data"][1]]), json!(["main", null]));
    let mut request = chat("Hello.", false);
    request["model"] = json!("gpt-nothing");
    assert_contains(server.post(COMPLETIONS, request).error(404), "gpt-nothing");
}

#[test]
fn a_completion_continues_the_callers_messages_under_the_agents_own_prompt() {
    let mut rig = Rig::new();
    rig.agent("system = 'You plan outings.'").mock.script(|_| Reply::say("On Sunday.").output_tokens(9));
    let server = rig.serve("");
    let messages = json!([
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "A picnic?"},
        {"role": "assistant", "content": "Gladly."},
        {"role": "user", "content": [{"type": "text", "text": "When?"}]},
    ]);
    let completion = server.post(COMPLETIONS, json!({"model": "main", "messages": messages})).json(200);
    assert_eq!(completion["choices"][0]["message"], json!({"role": "assistant", "content": "On Sunday."}));

    let request = rig.mock.last_request();
    assert_eq!(request.system, "You plan outings.");
    assert_eq!(request.transcript(), "Be brief.\n\nA picnic?\nGladly.\nWhen?");
    assert_eq!(completion["usage"]["prompt_tokens"], request.input_tokens());
    assert_eq!(completion["usage"]["completion_tokens"], 9);
}

#[test]
fn messages_in_a_row_are_joined_as_paragraphs() {
    let rig = Rig::new();
    let messages = [" One. ", "", "  Two.\n", "Three."].map(|text| json!({"role": "user", "content": text}));
    rig.serve("").post(COMPLETIONS, json!({"model": "main", "messages": messages})).json(200);
    assert_eq!(rig.mock.last_request().prompt(), "One.\n\n  Two.\n\nThree.");
}

#[test]
fn a_stream_brings_the_answer_then_the_usage_of_all_turns() {
    let rig = Rig::new().with_work();
    rig.mock.script(|request| work(request, 1).output_tokens(9));
    let server = rig.serve("");
    let mut request = chat("the picnic", true);
    request["stream_options"] = json!({"include_usage": true});
    let mut events: Vec<_> = server.post(COMPLETIONS, request).events().collect();
    assert_eq!(events.pop().unwrap().data, "[DONE]");
    assert_eq!(events.pop().unwrap().json()["usage"]["completion_tokens"], 18);
    assert_eq!(events.pop().unwrap().json()["choices"][0]["finish_reason"], "stop");

    let deltas: Vec<_> = events.iter().map(|event| event.json()["choices"][0]["delta"].take()).collect();
    assert_eq!(deltas[0]["role"], "assistant");
    let text: String = deltas.iter().map(|delta| delta["content"].as_str().unwrap()).collect();
    assert_eq!(text, "finished the picnic");
}

#[test]
fn a_failed_task_is_an_error_that_clients_do_not_retry() {
    let mut rig = Rig::new();
    rig.agent("budget_usd = 0.1").mock.script(|_| Reply::say("No.").stop(Stop::Refusal));
    let server = rig.serve("");
    for (prompt, status, kind) in [(noise(100_000), 402, "budget"), ("Hello.".to_owned(), 422, "refusal")] {
        let response = server.post(COMPLETIONS, chat(&prompt, false));
        assert_eq!(response.header("x-should-retry"), "false");
        assert_contains(response.error(status), kind);

        let last = server.post(COMPLETIONS, chat(&prompt, true)).events().last().unwrap();
        assert_contains(&last.json()["error"]["message"], kind);
        assert_eq!(last.json()["error"]["code"], kind);

        let ask = |stream: bool| server.post(RESPONSES, json!({"model": "main", "input": prompt, "stream": stream}));
        assert_eq!(ask(false).json(status)["error"]["code"], kind);
        let last = ask(true).events().last().unwrap();
        assert_eq!(last.name, "response.failed");
        assert_eq!(last.json()["response"]["error"]["code"], kind);
    }
}

#[test]
fn a_caller_who_leaves_cancels_the_task() {
    let rig = Rig::new();
    rig.mock.script(|_| Reply::never());
    let server = rig.serve("");
    let mut events = server.post(COMPLETIONS, chat("Hello.", true)).events();
    let opening = events.next().unwrap().json();
    wait_until("the request", || rig.mock.billed() == 1);
    drop(events);
    assert_eq!(server.result(opening["id"].as_str().unwrap()).kind(), "cancelled");
}

#[test]
fn a_response_continues_the_callers_input() {
    let rig = Rig::new();
    rig.mock.script(|_| Reply::say("On Sunday.").output_tokens(9));
    let server = rig.serve("");
    let input = json!([
        {"role": "user", "content": "A picnic?"},
        {"type": "reasoning", "summary": []},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Gladly."}]},
        {"role": "user", "content": [{"type": "input_text", "text": "When?"}]},
    ]);
    let ask = |stream: bool| {
        server.post(RESPONSES, json!({"model": "main", "instructions": "Be brief.", "input": input, "stream": stream}))
    };
    let response = ask(false).json(200);
    assert_eq!(response["output"][0]["content"][0]["text"], "On Sunday.");
    assert_eq!(response["usage"]["output_tokens"], 9);
    assert_eq!(rig.mock.last_request().transcript(), "Be brief.\n\nA picnic?\nGladly.\nWhen?");

    let events: Vec<_> = ask(true).events().collect();
    let delta = events.iter().find(|event| event.name == "response.output_text.delta").unwrap();
    assert_eq!(delta.json()["delta"], "On Sunday.");
    assert_eq!(events[0].name, "response.created");
    assert_eq!(events.last().unwrap().json()["response"]["usage"], response["usage"]);
}

#[test]
fn what_an_agent_cannot_do_is_refused_and_not_ignored() {
    let rig = Rig::new();
    let server = rig.serve("");
    let mut two_answers = chat("Hello.", false);
    two_answers["n"] = json!(2);
    assert_contains(server.post(COMPLETIONS, two_answers).error(400), "`n` must be 1");
    let follow_up = json!({"model": "main", "input": "And?", "previous_response_id": "resp_1"});
    assert_contains(server.post(RESPONSES, follow_up).error(400), "whole conversation");
    let typed = json!({"model": "main", "input": "Count.", "text": {"format": {"type": "json_object"}}});
    assert_contains(server.post(RESPONSES, typed).error(400), "output_schema");
    assert!(rig.mock.requests().is_empty());
}

#[test]
fn a_greeting_and_the_callers_own_calls_reach_the_model() {
    let rig = Rig::new();
    let server = rig.serve("");
    let expected =
        "[The conversation begins.]\nHello.\nRain?\n\n[A tool was called: sky {}]\n\n[A tool returned: Dry.]";
    let [greeting, question] =
        [("assistant", "Hello."), ("user", "Rain?")].map(|(role, text)| json!({"role": role, "content": text}));
    let call =
        json!({"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": "sky", "arguments": "{}"}}]});
    let messages = json!([greeting, question, call, {"role": "tool", "tool_call_id": "1", "content": "Dry."}]);
    server.post(COMPLETIONS, json!({"model": "main", "messages": messages})).json(200);
    assert_eq!(rig.mock.last_request().transcript(), expected);

    let call = json!({"type": "function_call", "call_id": "1", "name": "sky", "arguments": "{}"});
    let input = json!([greeting, question, call, {"type": "function_call_output", "call_id": "1", "output": "Dry."}]);
    server.post(RESPONSES, json!({"model": "main", "input": input})).json(200);
    assert_eq!(rig.mock.last_request().transcript(), expected);
    server
        .post(RESPONSES, json!({"model": "main", "input": [{"type": "item_reference", "id": "1"}, question]}))
        .error(400);
}

#[test]
fn a_workflow_refuses_what_it_would_not_see() {
    let mut rig = Rig::new();
    let server = rig.job("workflows.flow.steps.only.agent = 'main'").serve("");
    let messages = ["user", "assistant", "user"].map(|role| json!({"role": role, "content": "Hello."}));
    assert_contains(
        server.post(COMPLETIONS, json!({"model": "flow", "messages": messages})).error(400),
        "earlier turns",
    );
    let image = "data:image/gif;base64,R0lGODlhAQABAAAAADs=";
    let with_image = json!({"agent": "flow", "input": "Hello.", "attachments": [image]});
    assert_contains(server.post("/v1/tasks", with_image).error(400), "attach");
    server.post(COMPLETIONS, json!({"model": "flow", "messages": [messages[0]]})).json(200);
}
