//! Graphs of agents and tools.

use crate::support::*;

/// A job that runs the workflow `flow` with these steps, on a model that wraps its prompt in brackets.
fn flow(dialect: Dialect, steps: &str) -> Rig {
    let mut rig = Rig::on(dialect).with_work();
    rig.job("job.agent = 'flow'").job(&format!("[workflows.flow.steps]\n{steps}")).mock.script(bracket);
    rig
}

fn bracket(request: &Request) -> Reply {
    Reply::say(format!("[{}]", request.prompt()))
}

const DIAMOND: &str = "
    left = { agent = 'main', prompt = 'L {{ prompt }}' }
    right = { agent = 'main', prompt = 'R {{ prompt }}' }
    merge = { agent = 'main', needs = ['left', 'right'], prompt = '{{ steps.left.output }}+{{ steps.right.output }}' }";

#[test]
fn independent_steps_run_together_and_the_last_gives_the_result() {
    let (mut rig, together) = (flow(Dialect::Chat, DIAMOND), Gate::after(2));
    rig.job("job.concurrency = 1").mock.script(move |request| bracket(request).behind(&together));
    let row = rig.completes();
    assert_eq!((row.output(), &row["turns"]), (&json!("[[L task 1]+[R task 1]]"), &json!(3)));
    row.assert_costs(rig.mock.bill());
}

#[test]
fn steps_fan_out_skip_and_keep_the_types_of_their_arguments() {
    let mut rig = flow(
        Dialect::Chat,
        "plan = { tool = 'work', arguments = { sizes = '{{ [3, 1, 2] }}', label = 'for {{ prompt }}' } }
         cut = { agent = 'main', needs = ['plan'], for_each = 'steps.plan.output.sizes', prompt = 'cut {{ item }}' }
         never = { agent = 'main', needs = ['plan'], when = 'steps.plan.output.sizes | length > 3', prompt = 'x' }",
    );
    rig.job(r#"workflows.flow.output = "Made {{ steps.cut.output | join(' ') }}""#);
    assert_eq!(rig.completes().output(), "Made [cut 3] [cut 1] [cut 2]");
    assert_eq!(rig.mock.hits("work")[0].arguments, json!({"sizes": [3, 1, 2], "label": "for task 1"}));
    assert_eq!(rig.mock.billed(), 3);
}

#[test]
fn steps_repeat_until_accepted_but_no_more_than_allowed() {
    each([(2, 2), (99, 3)], |(accepted_in, rounds)| {
        let mut rig = flow(
            Dialect::Chat,
            "draft = { agent = 'main', prompt = 'v{{ steps.draft.output }}' }
             review = { tool = 'judge', needs = ['draft'], arguments.text = '{{ steps.draft.output }}' }",
        );
        rig.http_tool("judge", "", move |hit| Answer::json(json!({"accepted": hit.earlier + 1 == accepted_in})));
        rig.job(
            "workflows.flow.repeat = { steps = ['draft', 'review'], until = 'steps.review.output.accepted', max = 3 }",
        );
        let row = rig.ends();
        let drafts: Vec<_> = rig.mock.hits("judge").iter().map(|hit| hit.arguments["text"].clone()).collect();
        assert_eq!(drafts, ["[v]", "[v[v]]", "[v[v[v]]]"][..rounds]);
        assert_eq!(row["output"] == json!({"accepted": true}), accepted_in == rounds);
    });
}

#[test]
fn a_failed_step_fails_the_task_and_starts_nothing_that_needs_it() {
    let rig = flow(Dialect::Chat, DIAMOND);
    rig.mock.script(|request| {
        bracket(request).stop(if request.prompt() == "L task 1" { Stop::Refusal } else { Stop::End })
    });
    let row = rig.fails();
    assert_eq!(row.kind(), "refusal");
    assert_eq!(rig.mock.requests_where(|request| request.prompt().contains('+')).len(), 0);
    row.assert_covers(rig.mock.bill());
}

#[test]
fn a_killed_workflow_resumes_without_running_an_ended_step_again() {
    each(Dialect::ALL, |dialect| {
        let rig = flow(
            dialect,
            "fetch = { tool = 'work', arguments.topic = 'owls' }
             draft = { agent = 'main', needs = ['fetch'], prompt = 'draft {{ steps.fetch.output.topic }}' }
             polish = { agent = 'main', needs = ['draft'], prompt = 'polish {{ steps.draft.output }}' }",
        );
        rig.mock.script(|request| match request.prompt().starts_with("polish") && request.attempt == 0 {
            true => Reply::never(),
            false => bracket(request),
        });
        rig.start("").until("the last step", || rig.mock.billed() == 2).kill();
        let row = rig.completes();
        assert_eq!(row.output(), "[polish [draft owls]]");
        assert_eq!((rig.mock.hits("work").len(), rig.mock.billed()), (1, 3));
        row.assert_covers(rig.mock.bill());
    });
}

#[test]
fn check_refuses_cycles_and_unknown_names() {
    let cases = [
        ("left.needs = ['merge']", "cycle"),
        ("left.needs = ['ghost']", "ghost"),
        ("left.agent = 'ghost'", "ghost"),
        ("extra = { tool = 'ghost', arguments = {} }", "ghost"),
    ];
    each(cases, |(fault, pointer)| {
        let mut rig = flow(Dialect::Chat, DIAMOND);
        rig.job(&format!("[workflows.flow.steps]\n{fault}"));
        assert_contains(rig.regie("check job.toml").exits(2).stderr, pointer);
    });
}

#[test]
fn check_draws_the_graph() {
    let graph = flow(Dialect::Chat, DIAMOND).regie("check job.toml --mermaid").exits(0).stdout;
    ["flowchart", "left", "right", "merge"].iter().for_each(|part| assert_contains(&graph, part));
    assert!(graph.matches("-->").count() >= 2, "{graph}");
}

#[test]
fn an_optional_step_gives_null_for_the_item_that_fails() {
    let rig = flow(
        Dialect::Chat,
        "each = { agent = 'main', for_each = \"['a', 'bad', 'c']\", prompt = '{{ item }}', optional = true }
         one = { agent = 'main', prompt = 'bad', optional = true }
         sum = { agent = 'main', needs = ['each', 'one'], prompt = '{{ [steps.each.output, steps.one.output] }}' }",
    );
    rig.mock.script(|request| bracket(request).stop(if request.prompt() == "bad" { Stop::Refusal } else { Stop::End }));
    let row = rig.completes();
    assert_eq!(row.output(), r#"[[["[a]",null,"[c]"],null]]"#);
    row.assert_costs(rig.mock.bill());
}

#[test]
fn a_stop_is_not_the_failure_of_an_optional_step() {
    let rig = flow(Dialect::Chat, "one = { agent = 'main', optional = true }");
    assert!(rig.run("--budget 0.0000001", 3).iter().all(|row| row["status"] != "completed"));
    assert_eq!(rig.completes().output(), "[task 1]");
}

#[test]
fn making_a_step_optional_changes_the_job_and_saying_that_it_is_not_does_not() {
    let mut rig = flow(Dialect::Chat, DIAMOND);
    rig.completes();
    rig.job("workflows.flow.steps.left.optional = false").completes();
    rig.job("workflows.flow.steps.left.optional = true");
    assert_contains(rig.start("").exits(2).stderr, "the workflow `flow`");
}

#[test]
fn a_step_uses_its_agents_prompt_file_and_a_changed_file_is_a_changed_job() {
    let mut rig = flow(Dialect::Chat, "one = { agent = 'main' }");
    rig.agent("prompt_file = 'prompt.txt'").write("prompt.txt", "\u{feff}Do\r\n{{ prompt }}\r\n");
    assert_eq!(rig.completes().output(), "[Do\ntask 1]");
    rig.write("prompt.txt", "Skip {{ prompt }}");
    assert_contains(rig.start("").exits(2).stderr, "the prompt of agent `main`");
}

#[test]
fn an_output_schema_file_is_enforced_and_a_changed_one_is_a_changed_job() {
    let mut rig = Rig::new();
    rig.agent("output_schema_file = 'answer.json'").write("answer.json", r#"{"type": "object", "required": ["n"]}"#);
    rig.mock.script(|_| Reply::say(r#"{"n": 1}"#));
    assert_eq!(rig.completes().output(), &json!({"n": 1}));
    rig.write("answer.json", r#"{"type": "object"}"#);
    assert_contains(rig.start("").exits(2).stderr, "the output_schema of agent `main`");
}

#[test]
fn a_bad_prompt_file_or_schema_file_is_named() {
    let cases = [
        ("prompt = 'Hi'\nprompt_file = 'text'", "either `prompt` or `prompt_file`"),
        ("output_schema = {}\noutput_schema_file = 'text'", "either `output_schema` or `output_schema_file`"),
        ("prompt_file = 'missing.txt'", "missing.txt: "),
        ("prompt_file = 'text'", "the prompt is not valid"),
        ("output_schema_file = 'text'", "text is not a JSON object"),
    ];
    each(cases, |(keys, words)| {
        let mut rig = Rig::new();
        rig.agent(keys).write("text", "{{ open");
        assert_contains(rig.is_refused(), words);
    });
}

#[test]
fn a_column_may_have_the_name_of_a_function() {
    let mut rig = Rig::new();
    rig.agent("prompt = '{{ range }} {{ range(2) | list }} {{ long_text[:3] }}'").mock.script(bracket);
    rig.write("cars.csv", "Range,Long Text\n400 km,abcdef\n");
    rig.regie("run job.toml cars.csv -o cars.jsonl").exits(0);
    assert_contains(rig.read("cars.jsonl"), "[400 km [0,1] abc]");
}
