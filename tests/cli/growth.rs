//! Jobs that are very large: they run, or are refused at a stated limit.

use crate::support::*;

#[test]
fn a_thousand_large_items_each_get_their_own_prompt() {
    let items: Vec<String> = (0..1000).map(|n| format!("{n:04}{}", "x".repeat(2000))).collect();
    let mut rig = Rig::new();
    rig.job("job.agent = 'flow'").job(
        "[workflows.flow.steps]
         each = { agent = 'main', for_each = 'pages', prompt = '{{ item[:4] }} of {{ pages | length }}' }",
    );
    rig.mock.script(|request| Reply::say(request.prompt()));
    rig.write("pages.jsonl", json!({"pages": items}).to_string());
    rig.regie("run job.toml pages.jsonl -o pages-out.jsonl").exits(0);
    let row: Value = serde_json::from_str(&rig.read("pages-out.jsonl")).unwrap();
    assert_eq!(row["output"], json!((0..1000).map(|n| format!("{n:04} of 1000")).collect::<Vec<_>>()));
}

#[test]
fn two_thousand_chained_steps_are_checked_and_run_in_order() {
    let mut steps = "[workflows.flow.steps]\ns0 = { agent = 'main', prompt = '1' }\n".to_owned();
    for step in 1..2000 {
        let before = step - 1;
        let prompt = format!("{{{{ steps.s{before}.output | int + steps.s0.output | int }}}}");
        steps += &format!("s{step} = {{ agent = 'main', needs = ['s{before}'], prompt = '{prompt}' }}\n");
    }
    let mut rig = Rig::new();
    rig.job("job.agent = 'flow'").job(&steps).mock.script(|request| Reply::say(request.prompt()));
    rig.regie("check job.toml").exits(0);
    assert_eq!(rig.completes().output(), "2000");
}

#[test]
fn a_template_that_is_too_long_or_too_deep_is_refused() {
    let long = format!("{{{{ prompt{} }}}}", " ~ prompt".repeat(20_000));
    let deep = "{% if prompt %}".repeat(20_000) + &"{% endif %}".repeat(20_000);
    for (prompt, limit) in [(long, "the limit is 500 operators"), (deep, "the limit is 50 levels")] {
        assert_contains(Rig::new().agent(&format!("prompt = '{prompt}'")).is_refused(), limit);
    }
}

#[test]
fn a_schema_whose_references_double_is_refused() {
    let mut definitions = "d30 = { type = 'string' }".to_owned();
    for level in 0..30 {
        let next = format!("{{ '$ref' = '#/$defs/d{}' }}", level + 1);
        definitions += &format!(", d{level} = {{ allOf = [{next}, {next}] }}");
    }
    let schema = format!("{{ type = 'object', properties.x.'$ref' = '#/$defs/d0', '$defs' = {{ {definitions} }} }}");
    let limit = "the limit is 100000 subschemas";
    assert_contains(Rig::new().agent(&format!("output_schema = {schema}")).is_refused(), limit);
    for key in ["input_schema", "output_schema"] {
        assert_contains(Rig::new().shell_tool("work", &format!("{key} = {schema}"), "cat").is_refused(), limit);
    }
}

#[test]
fn large_rows_run_fewer_at_once_than_the_concurrency() {
    let mut rig = Rig::new();
    rig.prompts((0..12).map(|n| format!("{n} {}", "x".repeat(100_000)))).job("job.live_memory_mib = 2");
    rig.mock.script(|_| Reply::say("done").after_ms(100));
    assert_eq!(rig.run("", 0).len(), 12);
    let most = rig.mock.requests().iter().map(|request| request.in_flight).max();
    assert!(most <= Some(2), "{most:?} were in flight");
}
