//! Graphs of agents and tools.

use regie::Decision;
use regie::workflow::{Step, Workflow};

use crate::support::*;

async fn run_flow(workflow: Workflow, input: Value) -> TaskResult {
    let builder = Runtime::builder().agent(parrot()).workflow(workflow).concurrency(1);
    let runtime = builder.approver(|_| async { Some(Decision::Approve) }).start().await.unwrap();
    runtime.run(Task::new("").agent("flow").input(input)).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn independent_steps_and_items_run_at_once() {
    let report = "{{ steps.greet.output }} {{ steps.rest.output | join('+') }}";
    let workflow = Workflow::new("flow")
        .step(Step::tool("rest", Probe::new().tool(), json!({"time": "{{ item }}"})).for_each("times"))
        .step(Step::agent("greet", "parrot", "Hello {{ name }}"))
        .step(Step::agent("report", "parrot", report).needs(["rest", "greet"]))
        .step(Step::agent("never", "parrot", "Who?").when("name == 'Bob'"));
    let began = Instant::now();
    let result = run_flow(workflow, json!({"name": "Ada", "times": ["3s", "2s"]})).await;
    assert_eq!((result.output, result.turns, began.elapsed().as_secs()), (json!("Hello Ada 3s+2s"), 2, 4));
}

#[tokio::test(start_paused = true)]
async fn a_repeat_ends_at_its_condition_or_its_bound() {
    for (length, output) in [(2, "xx"), (9, "xxx")] {
        let workflow = Workflow::new("flow").step(Step::agent("grow", "parrot", "x{{ steps.grow.output }}")).repeat(
            ["grow"],
            "steps.grow.output | length == wanted",
            3,
        );
        assert_eq!(run_flow(workflow, json!({"wanted": length})).await.output, output);
    }
}

#[tokio::test(start_paused = true)]
async fn a_step_that_parks_repeats_none_before_it_and_one_that_fails_starts_none_after_it() {
    for (time, expected) in [("1s", (None, 2)), ("boom", (Some(FailureKind::Step), 1))] {
        let rest = Step::tool("rest", Probe::new().tool().approval(true), json!({"time": "{{ steps.plan.output }}"}));
        let workflow = Workflow::new("flow")
            .step(Step::agent("plan", "parrot", time))
            .step(rest.needs(["plan"]))
            .step(Step::agent("report", "parrot", "Done.").needs(["rest"]));
        let result = run_flow(workflow, json!({})).await;
        assert_eq!((failure(&result), result.turns), expected);
    }
}

#[test]
fn a_graph_that_cannot_run_is_refused() {
    let step = |name, prompt| Step::agent(name, "parrot", prompt);
    for (second, words) in [
        (step("b", "Hi").needs(["b"]), "cycle"),
        (step("b", "Hi").needs(["c"]), "unknown step `c`"),
        (step("b", "{{ steps.a.output }}"), "add that to its `needs`"),
        (Step::agent("b", "nobody", "Hi"), "unknown agent `nobody`"),
    ] {
        let builder =
            Runtime::builder().agent(parrot()).workflow(Workflow::new("flow").step(step("a", "Hi")).step(second));
        let error = builder.check().unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_optional_step_that_parks_goes_on_and_one_that_fails_gives_null() {
    let rest = Step::tool("rest", Probe::new().tool().approval(true), json!({"time": "{{ item }}"}));
    let workflow = Workflow::new("flow")
        .step(rest.for_each("['1s', 'boom', '2s']").optional(true))
        .step(Step::agent("broken", "parrot", "{{ missing }}").optional(true))
        .output("{{ [steps.rest.output, steps.broken.output] }}");
    assert_eq!(run_flow(workflow, json!({})).await.output, json!([["1s", null, "2s"], null]));
}

#[tokio::test(start_paused = true)]
async fn a_step_sees_only_what_it_needs_and_a_repeat_ends_as_one() {
    let names = "{{ steps.keys() | join(' ') }}";
    let workflow = Workflow::new("flow")
        .step(Step::agent("aside", "parrot", "x"))
        .step(Step::agent("first", "parrot", "x"))
        .step(Step::agent("draft", "parrot", names))
        .step(Step::agent("review", "parrot", "x").needs(["draft", "first"]))
        .step(Step::agent("last", "parrot", names).needs(["draft"]))
        .repeat(["draft", "review"], "false", 2)
        .output("{{ steps.draft.output }}, {{ steps.last.output }}");
    assert_eq!(run_flow(workflow, json!({})).await.output, "first draft review, first draft review");
}

#[test]
fn a_cycle_is_named_without_the_steps_that_only_wait_for_it() {
    let step = |name, needs| Step::agent(name, "parrot", "Hi").needs([needs]);
    let workflow = Workflow::new("flow").step(step("tail", "a")).step(step("a", "b")).step(step("b", "a"));
    let error = Runtime::builder().agent(parrot()).workflow(workflow).check().unwrap_err().to_string();
    assert!(error.ends_with("in a cycle: a, b"), "{error}");
}
