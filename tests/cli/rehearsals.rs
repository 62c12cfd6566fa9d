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

const REHEARSE: &str = "--model sim/demo";

#[track_caller]
fn assert_store_is_refused(rig: &Rig, options: &str) {
    let before = rig.mock.requests().len();
    for command in
        ["serve job.toml --listen 127.0.0.1:0", "chat job.toml --session s", "run job.toml -p hi --session s"]
    {
        let said = rig.regie(&format!("{command} --store {STORE} {options}")).exits(2).stderr;
        assert_contains(said, "never mixed: name another store with --store");
    }
    let said = rig.regie(&format!("run job.toml -p hi --store {STORE} --accept-changes {options}")).exits(2).stderr;
    assert_contains(said, "never mixed");
    assert_eq!(rig.mock.requests().len(), before);
}

fn edit_store(rig: &Rig, sql: &str) {
    rusqlite::Connection::open(rig.path(STORE)).unwrap().execute_batch(sql).unwrap();
}

/// Earlier releases did not note which agents were simulated.
const MAKE_OLDER: &str = "UPDATE run SET manifest = json_remove(manifest, '$.model_kinds')";

#[test]
fn no_command_mixes_rehearsed_and_real_work_in_a_store() {
    each([(REHEARSE, "", false), ("", REHEARSE, false), (REHEARSE, "", true), ("", REHEARSE, true)], |case| {
        let (first, second, is_older) = case;
        let rig = Rig::new();
        rig.serve(first).run(json!({"input": "hello", "session": "s"}));
        if is_older {
            edit_store(&rig, MAKE_OLDER);
        }
        assert_store_is_refused(&rig, second);
        rig.regie(&format!("run job.toml -p again --session s --store {STORE} {first}")).exits(0);
    });
}

#[test]
fn a_task_that_was_only_accepted_keeps_its_store_from_changing_kind() {
    each([(REHEARSE, ""), ("", REHEARSE)], |(first, second)| {
        let rig = Rig::new();
        // A store without tasks may change.
        rig.serve(second).kill();
        let server = rig.serve(first);
        assert_eq!(server.post("/v1/controls", json!({"paused": true})).status, 204);
        server.submit(json!({"id": "early", "input": "hello"}));
        server.kill();
        assert_store_is_refused(&rig, second);
    });
}

#[test]
fn real_agents_and_tool_steps_do_not_switch_between_stand_ins_and_real_results() {
    let partly = "--model aide=sim/demo";
    each([(partly, "", "main"), ("", partly, "main"), (REHEARSE, "", "flow"), ("", REHEARSE, "flow")], |case| {
        let (first, second, agent) = case;
        let mut rig = Rig::new().with_work();
        rig.job("agents.aide.model = 'mock/small'\nworkflows.flow.steps.pay.tool = 'work'");
        rig.serve(first).run(json!({"input": "hello", "agent": agent}));
        let serve = format!("serve job.toml --listen 127.0.0.1:0 --store {STORE} {second}");
        assert_contains(rig.regie(&serve).exits(2).stderr, "never mixed");
    });
}

#[test]
fn a_server_and_a_chat_share_the_store_of_a_job_with_both_kinds() {
    let mut rig = Rig::new();
    rig.job("agents.demo.model = 'sim/demo'");
    for agent in ["demo", "main"] {
        rig.serve("").run(json!({"id": "first", "input": "hello", "agent": "demo"}));
        rig.regie(&format!("run job.toml -p hi --agent {agent} --session {agent} --store {STORE}")).exits(0);
    }
}

#[test]
fn simulated_tasks_among_real_ones_are_set_aside() {
    each([false, true], |is_older| {
        let mut rig = Rig::new();
        rig.http_tool("pay", "approval = true", Answer::echo).job("sim = { latency = '1ms', turns = 2, calls = 1 }");
        rig.job("agents.demo.model = 'sim/demo'\nagents.payer = { model = 'sim/demo', tools = ['pay'] }");
        let server = rig.serve("");
        server.run(json!({"id": "real", "input": "real", "session": "s"}));
        let ended = json!({"id": "ended", "input": "made up", "session": "s", "agent": "demo"});
        server.run(ended.clone());
        server.submit(json!({"id": "waiting", "input": "Pay.", "agent": "payer"}));
        server.approval_path("waiting");
        server.kill();
        if is_older {
            edit_store(&rig, MAKE_OLDER);
        }

        rig.job("agents.demo.model = 'mock/small'\nagents.payer.model = 'mock/small'");
        for _ in 0..2 {
            let server = rig.serve("");
            assert_eq!((server.approvals().len(), server.task("waiting").kind()), (0, "cancelled"));
            assert_eq!(server.task("ended")["status"], "completed");
            assert_contains(server.post("/v1/tasks", ended.clone()).error(410), "simulated");
            server.run(json!({"id": "next", "input": "next", "session": "s"}));
            assert_eq!(rig.mock.last_request().transcript(), "real\ndone\nnext");
        }
        assert!(rig.mock.hits("pay").is_empty());
        assert_store_is_refused(&rig, REHEARSE);
    });
}
