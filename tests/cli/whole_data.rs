//! Only what a model reads is shortened, and nothing is shortened in silence.

use crate::support::*;

fn document() -> String {
    (1..=900).map(|number| format!("Clause {number} binds both parties.\n")).collect()
}

#[test]
fn a_step_gets_a_tools_whole_data_across_a_kill() {
    each(["builtin = 'read_file'\nroot = '.'", "command = ['cat', 'lease.json']"], |kind| {
        let mut rig = Rig::new();
        rig.write("lease.txt", document());
        rig.write("lease.json", json!({"content": document()}).to_string());
        rig.tool("load", &format!("{kind}\non_overflow = 'summarize'\nsummarize_model = 'mock/small'"));
        rig.job(
            "job.agent = 'flow'
             [workflows.flow.steps]
             load = { tool = 'load', arguments.path = 'lease.txt' }
             sum = { agent = 'main', needs = ['load'], prompt = '<{{ steps.load.output.content }}>' }",
        );
        rig.mock.script(|_| Reply::never());
        rig.start("").until("the request", || rig.mock.requests().len() == 1).kill();
        rig.write("lease.txt", "");
        rig.write("lease.json", "{}");
        rig.mock.script(|_| Reply::say("done"));
        rig.completes();
        assert_eq!(rig.mock.requests().len(), 2);
        assert_eq!(rig.mock.last_request().prompt(), format!("<{}>", document()));
    });
}

#[test]
fn a_judge_gets_a_tools_whole_data_without_its_secrets() {
    let mut rig = Rig::new();
    rig.http_tool("grade", "", |_| Answer::json(json!({"log": document() + KEY, "passed": true})));
    rig.job("scores.passed = { tool = 'grade', value = 'verdict.passed and verdict.log | length > 20000' }");
    assert_eq!(rig.completes()["scores"]["passed"], 1);
    assert_lacks(rig.json(&format!("show {STORE} 1")), KEY);
}

#[test]
fn a_page_that_ends_within_a_secret_shows_no_part_of_it() {
    let mut rig = Rig::new();
    rig.tool("read", "builtin = 'read_file'\nroot = '.'\nmax_result_chars = 200");
    rig.write("keys.txt", format!("{KEY} ").repeat(100));
    let read = |start: usize| json!({"path": "keys.txt", "start_char": start});
    rig.mock.script(in_turn([Reply::call("read", read(0)).and_call("read", read(1))]));
    rig.completes();
    for page in rig.outcomes::<2>().map(Result::unwrap) {
        assert!(page["next_line"] == 1 && page["next_char"].is_u64(), "{page}");
        assert_lacks(&page, &KEY[1..8]);
    }
}

#[test]
fn an_answer_keeps_a_closing_think_tag_that_it_quotes() {
    const ANSWER: &str = "The template must end with\n</think>\nor the parser waits.";
    each(Wire::all(), |wire| {
        let rig = Rig::on(wire);
        rig.mock.script(|_| Reply::say(ANSWER));
        assert_eq!(rig.completes().output(), ANSWER);
    });
}

#[test]
fn a_prompt_that_the_server_cut_fails_and_is_billed() {
    let mut rig = Rig::new();
    rig.model("ollama", "small", Dialect::Chat).agent("model = 'ollama/small'");
    rig.prompts([document().repeat(2), "Clause 1".to_owned()]).mock.script(|request| {
        Reply::say("Both are bound.").usage(Usage {
            input: request.input_tokens().min(4096),
            output: 4,
            ..Usage::default()
        })
    });
    let rows = rig.run("", 1);
    let cut = rows.iter().find(|row| row.id() == "1").unwrap();
    assert_eq!((cut.kind(), &cut["usage"]["input_tokens"]), ("context", &json!(4096)));
    assert_contains(&cut["error"]["message"], "OLLAMA_CONTEXT_LENGTH");
    assert_eq!(rows.iter().filter(|row| row["status"] == "completed").count(), 1);
    assert_dollars(rows.iter().map(Row::cost).sum(), rig.mock.bill());
}
