//! `regie export`.

use crate::support::*;

fn export(rig: &Rig, options: &str) -> Vec<Row> {
    Row::parse_all(&rig.regie(&format!("export {STORE} {options}")).exits(0).stdout)
}

#[test]
fn each_task_has_its_last_attempt_with_the_prompt_and_tools_that_it_had() {
    let mut rig = Rig::new().with_work();
    rig.tasks(3).agent("system = 'First.'").mock.script(|request| match request.prompt() {
        "task 3" => Reply::say("No.").stop(Stop::Refusal),
        _ => work(request, 1),
    });
    rig.run("", 1);
    rig.agent("system = 'Second.'").job("tools.work.description = 'Works.'");
    rig.run("--accept-changes --redo 'id == \"2\"'", 1);
    std::fs::remove_file(rig.path("job.toml")).unwrap();

    let [first, second] = export(&rig, "").try_into().unwrap();
    assert_eq!((first.id(), &first["messages"][0]["content"]), ("1", &json!("First.")));
    assert_eq!(first["tools"][0]["function"]["description"], "Does the work.");
    let sent = &rig.mock.last_request().body;
    let mut expected = sent["messages"].as_array().unwrap().clone();
    expected.push(json!({"role": "assistant", "content": "finished task 2"}));
    assert_eq!((&second["messages"], &second["tools"]), (&json!(expected), &sent["tools"]));

    assert_eq!(export(&rig, "--where 'input.prompt == \"task 2\"'"), [second]);
    assert_contains(rig.regie(&format!("export {STORE} --where 'scores.a'")).exits(2).stderr, "unknown score `a`");
}

#[test]
fn a_workflow_is_exported_by_step() {
    let mut rig = Rig::new();
    rig.job(
        "job.agent = 'flow'
         workflows.flow.steps.first = { agent = 'main', prompt = 'Start.' }
         workflows.flow.steps.each = { agent = 'main', prompt = 'Do {{ item }}.', for_each = '[7, 8]' }",
    );
    rig.completes();
    assert_contains(rig.regie(&format!("export {STORE}")).exits(2).stderr, "--step: each, first");
    assert_contains(rig.regie(&format!("export {STORE} --step frist")).exits(2).stderr, "did you mean `first`");
    assert_eq!(export(&rig, "--step first")[0].id(), "1");
    let lines = export(&rig, "--step each");
    assert_eq!((lines.len(), lines[1].id(), &lines[1]["messages"][0]["content"]), (2, "1/each[1]", &json!("Do 8.")));
}

#[test]
fn a_store_of_the_first_release_says_what_it_lacks() {
    let rig = Rig::new();
    rig.write(STORE, include_bytes!("../fixtures/store-v1.db"));
    let output = rig.regie(&format!("export {STORE}")).exits(0);
    assert_contains(output.stderr, "does not have the system prompt");
    assert!(!Row::parse_all(&output.stdout).is_empty());
}
