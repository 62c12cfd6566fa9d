//! Reading and checking a job file, and the jobs that come ready made.

use crate::support::*;

#[test]
fn a_bad_job_is_refused_with_a_pointer_to_the_fault() {
    let cases = [
        ("agents.main.max_tunrs = 3", "max_turns"),
        ("providers.mock.base_uri = 'x'", "base_url"),
        ("agents.main.max_turns = 'lots'", "lots"),
        ("agents.main.timeout = 'a while'", "a while"),
        ("agents.main.tools = ['wokr']", "wokr"),
        ("agents.main.model = 'nowhere/small'", "nowhere"),
        ("agents.main.prompt = '{{ unclosed'", "prompt"),
        ("agents.main.prompt = '{{ Order No }}'", "order_no"),
        ("tools.work.http.url = '127.0.0.1:9/work'", "http://"),
        ("agents.main.system_file = 'absent.md'", "absent.md"),
        ("agents.main.output_schema.type = 'thing'", "output_schema"),
        ("agents.main.extra_body.max_tokens = 99999", "max_tokens"),
        ("agents.main.subagents = ['ghost']", "ghost"),
        ("agents.main.handoffs = ['ghost']", "ghost"),
        ("job.agent = 'ghost'", "ghost"),
        ("tools.work.rate = '5/fortnight'", "fortnight"),
        ("tools.work.max_retries = 2", "idempotent"),
    ];
    each(cases, |(fault, pointer)| {
        let mut rig = Rig::new().with_work();
        assert_contains(rig.job(fault).is_refused(), pointer);
        assert_contains(rig.regie("check job.toml").exits(2).stderr, pointer);
    });
}

#[test]
fn an_error_in_the_text_shows_its_line() {
    each(["sistem = 'Be kind.'", "system = 'Be kind."], |line| {
        let rig = Rig::new();
        rig.write("job.toml", format!("{}[agents.main]\nmodel = 'sim/any'\n{line}\n", "\n".repeat(70)));
        let message = rig.is_refused();
        assert_contains(&message, "73");
        assert_contains(&message, line);
    });
}

#[test]
fn a_task_file_in_the_place_of_the_job_file_is_pointed_out() {
    assert_contains(Rig::new().regie("run tasks.jsonl job.toml").exits(2).stderr, "before the tasks");
}

#[test]
fn a_run_warns_of_misspellings_that_would_be_ignored() {
    let mut rig = Rig::new();
    let schema =
        "input_schema = { requird = ['a'], properties.a = { description = 'A.', x-own = 1, items.tpye = 'x' } }";
    rig.http_tool("work", schema, Answer::echo).job("tools.work.http.headers.X-Site = '{{ domian }}'");
    let stderr = rig.start("").exits(0).stderr;
    ["requird", "tpye", "domian"].iter().for_each(|slip| assert_contains(&stderr, slip));
    assert_eq!(stderr.matches("warning").count(), 3, "{stderr}");
}

#[test]
fn check_lists_the_tools_and_calls_nothing() {
    let mut rig = Rig::new();
    let output = rig.http_tool("find_invoice", "", Answer::echo).regie("check job.toml tasks.jsonl").exits(0);
    assert_contains(output.stdout + &output.stderr, "find_invoice");
    assert_eq!((rig.mock.requests().len(), rig.mock.hits("find_invoice").len()), (0, 0));
}

#[test]
fn paths_and_commands_start_at_the_job_file() {
    let mut rig = Rig::new();
    rig.shell_tool("stock", "", "cat stock.json").agent("system_file = 'rules.md'");
    rig.write("shop/job.toml", rig.read("job.toml"));
    rig.write("shop/rules.md", "Count twice.");
    rig.write("shop/stock.json", "[3, 4]");
    rig.mock.script(in_turn([Reply::call("stock", "{}")]));
    rig.regie("run shop/job.toml -p count").exits(0);
    assert_eq!(rig.mock.last_request().system, "Count twice.");
    assert_eq!(rig.outcomes(), [Ok(json!([3, 4]))]);
}

#[test]
fn options_choose_the_agent_and_its_model() {
    let mut rig = Rig::new();
    rig.job("agents.poet = { model = 'mock/small', system = 'Rhyme.' }").run("--agent poet --model mock/org/tuned", 0);
    let request = rig.mock.last_request();
    assert_eq!((request.system.as_str(), request.model.as_str()), ("Rhyme.", "org/tuned"));
}

#[test]
fn the_job_that_init_writes_runs_without_a_key() {
    let rig = Rig::new();
    rig.regie("init fresh").exits(0);
    let rows = Row::parse_all(&rig.regie("run fresh/*.toml fresh/tasks.*").exits(0).stdout);
    assert!(!rows.is_empty() && rows.iter().all(|row| !row.output().is_null()), "{rows:?}");
}

#[test]
fn any_job_can_be_rehearsed_on_the_simulated_model() {
    let mut rig = Rig::new();
    rig.http_tool("count", "input_schema = { required = ['n'], properties.n.type = 'integer' }", Answer::echo);
    let rows = rig.run("--model sim/demo --run-tools", 0);
    assert_contains(rows[0].output().to_string().to_lowercase(), "simulated");
    assert!(rig.mock.hits("count")[0].arguments["n"].is_i64());
    assert_eq!(rig.mock.requests().len(), 0);
}
