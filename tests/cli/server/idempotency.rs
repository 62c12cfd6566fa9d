//! Requests that are repeated with an `Idempotency-Key`.

use super::{ADMIN, ANN, BOB, with_users};
use crate::support::*;

const COMPLETIONS: &str = "/v1/chat/completions";
const RESPONSES: &str = "/v1/responses";
const TASKS: &str = "/v1/tasks?wait=true";

fn body(route: &str, prompt: &str, stream: bool) -> Value {
    match route {
        COMPLETIONS => json!({"model": "main", "stream": stream, "messages": [{"role": "user", "content": prompt}]}),
        RESPONSES => json!({"model": "main", "stream": stream, "input": prompt}),
        _ => json!({"input": prompt}),
    }
}

fn keyed(client: &Client, key: &str) -> Client {
    client.with_header("idempotency-key", key)
}

#[test]
fn a_repeat_gets_the_first_response_for_each_user_and_after_a_restart() {
    each([COMPLETIONS, RESPONSES, TASKS], |route| {
        let mut rig = with_users();
        let server = rig.job("users.bob.admin = true").serve("");
        let ask = |server: &Client, token, key| {
            keyed(&server.with_token(token), key).post(route, body(route, "Hello.", false)).json(200)
        };
        let first = ask(&server, ANN, "a");
        assert_eq!(ask(&server, ANN, "a"), first);
        for (token, key) in [(ANN, "b"), (BOB, "a"), (ADMIN, "a")] {
            assert_ne!(ask(&server, token, key)["id"], first["id"]);
        }
        server.kill();
        assert_eq!(ask(&rig.serve(""), ANN, "a"), first);
        assert_eq!(rig.mock.requests().len(), 4);
    });
}

#[test]
fn a_key_is_refused_with_another_body_or_route() {
    let rig = Rig::new();
    let server = rig.serve("");
    let client = keyed(&server, "a");
    client.post(RESPONSES, json!({"model": "main", "input": "Hello."})).json(200);
    client.post(RESPONSES, json!({"input": "Hello.", "model": "main"})).json(200);
    for (route, other) in [
        (RESPONSES, json!({"model": "main", "input": "Goodbye."})),
        (RESPONSES, json!({"model": "main", "input": "Hello.", "temperature": 1})),
        (COMPLETIONS, body(COMPLETIONS, "Hello.", true)),
        (TASKS, body(TASKS, "Hello.", false)),
    ] {
        assert_eq!(client.post(route, other).json(422)["error"]["code"], "idempotency_key_reused");
    }
    keyed(&server, &"k".repeat(256)).post(RESPONSES, body(RESPONSES, "Hello.", false)).error(400);
    assert_eq!(rig.mock.requests().len(), 1);
}

#[test]
fn a_stream_outlives_its_caller_and_every_repeat_gets_the_answer() {
    each([COMPLETIONS, RESPONSES], |route| {
        let gate = Gate::closed();
        let rig = Rig::new();
        let reply = Reply::say("Sunday").behind(&gate);
        rig.mock.script(move |_| reply.clone());
        let server = rig.serve("");
        let ask = || keyed(&server, "a").post(route, body(route, "When?", true));
        let first = ask();
        wait_until("the request", || rig.mock.requests().len() == 1);
        drop(first);
        let while_running = [ask(), ask()];
        keyed(&server, "a").post(route, body(route, "Where?", true)).error(422);

        gate.open();
        let text = |events: Vec<Value>| -> String {
            let pieces = events.iter().map(|event| event.pointer("/choices/0/delta/content").or(event.get("delta")));
            pieces.filter_map(|piece| piece?.as_str()).collect()
        };
        for response in while_running.into_iter().chain(std::iter::once_with(ask)) {
            let events = response.events().filter(|event| event.data != "[DONE]").map(|event| event.json());
            assert_eq!(text(events.collect()), "Sunday");
        }
        assert_eq!(rig.mock.requests().len(), 1);
    });
}

#[test]
fn a_repeat_after_a_kill_continues_the_task() {
    let gate = Gate::closed();
    let mut rig = Rig::new();
    rig.http_tool("refund", "", Answer::echo);
    let last = Reply::say("Refunded.").behind(&gate);
    rig.mock.script(in_turn([Reply::call("refund", "{}"), last]));
    let server = rig.serve("");
    let ask = |server: &Client| keyed(server, "a").post(COMPLETIONS, body(COMPLETIONS, "Refund it.", true));
    let _first = ask(&server);
    wait_until("the second request", || rig.mock.requests().len() == 2);
    server.kill();

    let server = rig.serve("");
    let repeat = ask(&server);
    gate.open();
    assert_contains(repeat.text(), "Refunded.");
    assert_eq!((rig.mock.hits("refund").len(), server.ids("").len()), (1, 1));
}

#[test]
fn a_key_or_an_id_stays_used_after_its_session_is_erased() {
    each([ANN, ADMIN], |token| {
        let rig = with_users();
        let with_key = json!({"input": "Zebulon", "session": "trip"});
        let with_id = json!({"input": "Hello.", "session": "trip", "id": "Zebulon"});
        let server = rig.serve("");
        let user = server.with_token(token);
        keyed(&user, "a").post(TASKS, with_key.clone()).json(200);
        user.run(with_id.clone());
        assert_eq!(user.delete("/v1/sessions/trip").status, 204);
        server.kill();

        let server = rig.serve("");
        let user = server.with_token(token);
        assert_eq!(keyed(&user, "a").post(TASKS, with_key.clone()).json(410)["error"]["code"], "erased");
        keyed(&user, "a").post(RESPONSES, body(RESPONSES, "Hello.", false)).error(410);
        user.post(TASKS, with_id.clone()).error(410);
        assert_eq!(rig.mock.requests().len(), 2);
        assert_lacks(rig.all_text(|file| file.starts_with(STORE)), "Zebulon");

        let other = server.with_token(BOB);
        keyed(&other, "a").post(TASKS, with_key).json(200);
        other.run(with_id);
    });
}
