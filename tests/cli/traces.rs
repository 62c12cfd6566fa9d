//! What is exported over OTLP.

use crate::support::*;

fn traced() -> Rig {
    let mut rig = Rig::new();
    rig.env("OTEL_EXPORTER_OTLP_ENDPOINT", "$URL");
    rig
}

#[track_caller]
fn named<'a>(spans: &'a [Span], name: &str) -> &'a Span {
    spans.iter().find(|span| span.name == name).unwrap_or_else(|| panic!("there is no `{name}` in {spans:?}"))
}

fn assert_adds_up_to(spans: &[&Span], row: &Row) {
    let sum = |key: &str| spans.iter().map(|span| span.attributes[key].as_f64().expect(key)).sum::<f64>();
    for kind in ["input_tokens", "output_tokens"] {
        assert_eq!(Some(sum(&format!("gen_ai.usage.{kind}"))), row["usage"][kind].as_f64());
    }
    assert_dollars(sum("regie.cost_usd"), row.cost());
}

#[test]
fn each_task_is_one_trace_that_agrees_with_its_result() {
    let mut rig = traced().with_work();
    rig.tasks(12).mock.script(|request| work(request, 2));
    let (rows, spans) = (rig.run("", 0), rig.mock.spans());
    assert_eq!(rows.len(), 12);
    for row in &rows {
        let [agents, chats, tools] = ["invoke_agent main", "chat small", "execute_tool work"].map(|name| {
            spans.iter().filter(|span| row["trace_id"] == span.trace && span.name == name).collect::<Vec<_>>()
        });
        assert_eq!((agents.len(), chats.len(), tools.len()), (1, 3, 2));
        assert_eq!(agents[0].attributes["regie.task.id"], row.id());
        assert!(chats.iter().chain(&tools).all(|span| span.parent == agents[0].id));
        for span in [agents[0], chats[0], tools[0]] {
            assert_eq!(span.attributes["gen_ai.operation.name"], span.name.split(' ').next().unwrap());
        }
        assert_adds_up_to(&agents, row);
        assert_adds_up_to(&chats, row);
    }
}

#[test]
fn tools_are_told_their_place_in_the_trace() {
    let mut rig = traced().with_work();
    rig.shell_tool("where", "", "printf %s \"$TRACEPARENT\"");
    rig.mock.script(in_turn([Reply::call("where", "{}").and_call("work", "{}")]));
    rig.completes();
    let spans = rig.mock.spans();
    let place = |name| format!("00-{}-{}-", named(&spans, name).trace, named(&spans, name).id);
    assert_contains(&rig.mock.last_request().envelopes()[0], &place("execute_tool where"));
    assert_contains(rig.mock.hits("work")[0].header("traceparent"), &place("execute_tool work"));
}

#[test]
fn a_failure_marks_only_the_span_that_failed() {
    let mut rig = traced();
    rig.http_tool("work", "", |_| Answer::text(500, "broken")).mock.script(|request| work(request, 1));
    rig.completes();
    let spans = rig.mock.spans();
    assert_eq!(
        spans.iter().filter(|span| span.failed).map(|span| &span.name).collect::<Vec<_>>(),
        ["execute_tool work"]
    );
    assert!(named(&spans, "execute_tool work").attributes["error.type"].is_string());
}

#[test]
fn a_sub_agent_is_nested_under_the_call_that_started_it() {
    let mut rig = traced();
    rig.agent("subagents = ['aide']").job("agents.aide.model = 'mock/small'");
    rig.mock.script(|request| match (request.prompt(), request.turn()) {
        ("task 1", 0) => Reply::call("aide", json!({"prompt": "help"})),
        _ => Reply::say("done"),
    });
    let (row, spans) = (rig.completes(), rig.mock.spans());
    assert_eq!(named(&spans, "invoke_agent aide").parent, named(&spans, "execute_tool aide").id);
    assert_adds_up_to(&spans.iter().filter(|span| span.name == "chat small").collect::<Vec<_>>(), &row);
}

#[test]
fn a_workflow_is_named_on_its_own_span_only() {
    let mut rig = traced();
    rig.job("job.agent = 'flow'").job("workflows.flow.steps.only = { agent = 'main', prompt = 'go' }").completes();
    let spans = rig.mock.spans();
    assert_eq!(named(&spans, "invoke_workflow flow").attributes["gen_ai.workflow.name"], "flow");
    assert!(named(&spans, "invoke_agent main").attributes.get("gen_ai.workflow.name").is_none());
}

#[test]
fn content_is_exported_only_on_request() {
    each([("NO_CONTENT", false), ("", false), ("true", false), ("SPAN_ONLY", true)], |(capture, is_exported)| {
        let mut rig = traced();
        if !capture.is_empty() {
            rig.env("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", capture);
        }
        rig.prompts(["hush-1"]).agent("system = 'hush-2'").http_tool("work", "", |_| Answer::json("hush-3"));
        rig.mock.script(in_turn([Reply::call("work", json!({"word": "hush-4"})), Reply::say("hush-5")]));
        assert_eq!(rig.start("").exits(0).stderr.contains("use span_only"), capture == "true");
        let exported = rig.mock.exported();
        assert_contains(&exported, "execute_tool work");
        assert_eq!([1, 2, 3, 4, 5].map(|n| exported.contains(&format!("hush-{n}"))), [is_exported; 5]);
    });
}

#[test]
fn the_standard_switches_turn_tracing_off() {
    let switches =
        [("OTEL_SDK_DISABLED", "true"), ("OTEL_TRACES_EXPORTER", "none"), ("OTEL_TRACES_SAMPLER", "always_off")];
    each(switches, |(name, value)| {
        let mut rig = traced();
        assert_eq!(rig.env(name, value).completes()["trace_id"], Value::Null);
        assert_eq!(rig.mock.spans().len(), 0);
    });
}

#[test]
fn a_collector_that_never_answers_holds_nothing_up() {
    let mut rig = Rig::new();
    rig.mock.endpoint("collector", |_| Answer::never());
    rig.env("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "$URL/tools/collector").env("OTEL_EXPORTER_OTLP_TIMEOUT", "500");
    // A queue this short overflows at once.
    rig.env("OTEL_BSP_MAX_QUEUE_SIZE", "16").env("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "16");
    assert_eq!(rig.tasks(100).run("", 0).len(), 100);
    wait_until("an attempt to export", || !rig.mock.hits("collector").is_empty());
}
