//! `--model sim/NAME` runs no tool that has side effects.

use crate::support::*;

/// The simulated model calls every tool of this job.
fn shop() -> Rig {
    let mut rig = Rig::new();
    rig.http_tool("lookup", "idempotent = true", Answer::echo);
    rig.http_tool("refund", "output_schema = { required = ['receipt'], properties.receipt.type = 'integer' }", |_| {
        Answer::json(json!({"receipt": 1}))
    });
    rig.shell_tool("ship", "", "echo >>shipped");
    rig.tool("note", "builtin = 'write_file'").tool("publish", "builtin = 'write_file'\nroot = 'site'");
    rig.write("site/index", "");
    rig.write("server.sh", include_str!("support/mcp_server.sh"));
    rig.job("mcp.shop.command = ['sh', 'server.sh']");
    rig.agent("tools = ['lookup', 'refund', 'ship', 'note', 'publish', 'shop__repeat']");
    rig.job("sim = { latency = '1ms', turns = 5, calls = 6 }").tasks(4);
    rig
}

/// Whether the HTTP tool, the command and the MCP server have had a call.
fn effects(rig: &Rig) -> [bool; 3] {
    [!rig.mock.hits("refund").is_empty(), rig.path("shipped").exists(), rig.read("mcp.log").contains("tools/call")]
}

#[test]
fn a_rehearsal_runs_only_tools_without_side_effects() {
    each(["--model sim/demo", "--model main=sim/demo"], |options| {
        let rig = shop();
        let said = rig.start(options).exits(0).stderr;
        assert_contains(said, "Not run: calls to `refund`, `ship`, `publish`, `shop__");
        assert_eq!(effects(&rig), [false; 3]);
        assert_eq!(rig.path("site").read_dir().unwrap().count(), 1);
        assert!(!rig.mock.hits("lookup").is_empty());
    });
}

#[test]
fn tools_run_when_asked_for_or_when_the_job_names_the_simulated_model() {
    each([("mock/small", "--model sim/demo --run-tools"), ("sim/demo", "")], |(model, options)| {
        let mut rig = shop();
        assert_lacks(rig.agent(&format!("model = '{model}'")).start(options).exits(0).stderr, "stand-in");
        assert_eq!(effects(&rig), [true; 3]);
    });
}

#[test]
fn stand_ins_and_real_results_do_not_share_a_store() {
    let rig = shop();
    rig.run("--model sim/demo", 0);
    assert_contains(rig.start("--model sim/demo --run-tools").exits(2).stderr, "--run-tools");
}

#[test]
fn a_workflows_step_and_a_judge_do_not_run_either() {
    let mut rig = shop();
    rig.job("job.agent = 'flow'\nworkflows.flow.steps.pay.tool = 'refund'\nscores.shipped.tool = 'ship'");
    let rows = rig.run("--model sim/demo", 0);
    assert_contains(rows[0].output(), "receipt");
    assert_eq!(rows[0]["scores"]["shipped"], Value::Null);
    assert_eq!(effects(&rig), [false; 3]);
}

#[test]
fn a_server_rehearses_too() {
    let rig = shop();
    let mut server = rig.serve("--model sim/demo");
    server.submit(json!({"id": "order", "input": "Buy it."}));
    wait_until("the task's end", || server.get("/v1/tasks/order").json(200).to_string().contains("completed"));
    server.process.signal(rustix::process::Signal::TERM);
    assert_contains(server.process.finish().stderr, "stand-in");
    assert_eq!(effects(&rig), [false; 3]);
}
