//! `regie check --live`.

use crate::support::*;

const CHECK: &str = "check job.toml tasks.jsonl --live";

#[test]
fn each_model_gets_one_request_and_no_tool_runs() {
    each(Dialect::ALL, |dialect| {
        let mut rig = Rig::on(dialect).with_work();
        rig.tasks(5).model("mock", "spare", dialect).model("mock", "strong", dialect).model("mock", "judge", dialect);
        rig.agent("fallback = ['mock/spare']\nescalate_to = 'mock/strong'\ntier = 'batch'");
        rig.job("models.'mock/small'.tiers.batch = 0.5\nmodels.'mock/strong'.tiers.batch = 0.5");
        rig.job("agents.grader.model = 'mock/judge'\nagents.other.model = 'mock/small'");
        rig.mock.script(|request| work(request, usize::from(!request.tools.is_empty())));

        let said = rig.regie(CHECK).exits(0).stdout;
        assert_contains(&said, "a call of `work`, which was not run");
        assert_contains(&said, "Not tried: the requests of other");
        assert_contains(&said, "4 of 4 models worked");
        let requests = rig.mock.requests();
        let mut asked: Vec<_> =
            requests.iter().map(|one| (&*one.model, one.prompt() == "task 1", one.tools.len())).collect();
        asked.sort();
        assert_eq!(asked, [("judge", false, 0), ("small", true, 1), ("spare", true, 1), ("strong", true, 1)]);
        assert!(rig.mock.hits("work").is_empty() && rig.mock.batches().all.is_empty());
        assert_eq!(rig.files().len(), 2, "nothing is stored");
    });
}

#[test]
fn a_refusal_is_given_in_the_providers_words_and_the_other_models_are_still_tried() {
    let mut rig = Rig::new();
    rig.model("mock", "spare", Dialect::Chat).agent("fallback = ['mock/spare']");
    rig.mock.script(|request| match &*request.model {
        "small" => Reply::error(401, "invalid_api_key", &format!("The key {KEY} has expired")),
        _ => Reply::say("done"),
    });
    let said = rig.regie(CHECK).exits(1).stdout;
    assert_contains(&said, "HTTP 401: The key [hidden] has expired");
    assert_contains(&said, "1 of 2 models worked");
    assert_eq!(rig.mock.requests().len(), 2);
}

#[test]
fn models_that_write_all_they_may_stay_within_the_budget() {
    each([("", 0.25), ("--budget 0.06", 0.06)], |(option, most)| {
        let mut rig = Rig::new();
        rig.model("mock", "spare", Dialect::Chat).agent("fallback = ['mock/spare']\nmax_output_tokens = 500_000");
        rig.mock.script(|_| Reply::say("well").output_tokens(1_000_000));
        let said = rig.regie(&format!("{CHECK} {option}")).exits(0).stdout;
        assert_contains(&said, "cut off at the check's limit");
        assert_contains(&said, "Not tried: the output limit of 500000");
        assert!((most * 0.9..=most).contains(&rig.mock.bill()), "{}", rig.mock.bill());
    });
    let rig = Rig::new();
    assert_contains(rig.regie(&format!("{CHECK} --budget 0.0001")).exits(1).stdout, "raise --budget");
    assert!(rig.mock.requests().is_empty());
}

#[test]
fn an_agent_that_attaches_is_tried_with_a_file() {
    let mut rig = Rig::new();
    rig.agent("attach = ['{{ file }}']")
        .job("models.'mock/small' = { max_image_tokens = 1000, max_page_tokens = 1000 }");
    rig.write("scan.pdf", include_bytes!("../../../config/scans/receipts/stationer.pdf"));
    rig.write("tasks.jsonl", json!({"prompt": "task 1", "file": "scan.pdf"}).to_string());
    for (line, media_type) in [(CHECK, "application/pdf"), ("check job.toml --live", "image/png")] {
        assert_contains(rig.regie(line).exits(0).stdout, media_type);
        assert_contains(&rig.mock.last_request().files[0], media_type);
    }
    rig.provider("supports.images = false");
    assert_contains(rig.regie("check job.toml --live").exits(1).stdout, "cannot take");
}

#[test]
fn a_busy_provider_is_asked_again() {
    let rig = Rig::new();
    rig.mock.script(at_first(Reply::error(529, "overloaded_error", "Overloaded")));
    rig.regie(CHECK).exits(0);
    assert_eq!((rig.mock.requests().len(), rig.mock.billed()), (2, 1));
}

#[test]
fn it_warns_of_missing_usage_an_unused_cache_and_a_refused_format() {
    let mut rig = Rig::on(Dialect::Messages);
    rig.agent(&format!("system = '{}'\noutput_schema.type = 'object'", "Follow the rules. ".repeat(1500)));
    rig.agent("output_schema.properties.n.type = 'integer'");
    rig.mock.script(|request| match request.body.get("output_config") {
        Some(_) => Reply::error(400, "invalid_request_error", "output_config: Extra inputs are not permitted"),
        None => Reply::say("seven"),
    });
    let said = rig.regie(CHECK).exits(0).stdout;
    for warning in ["refuses the native output format", "nothing was cached", "breaks `output_schema`"] {
        assert_contains(&said, warning);
    }
    rig.mock.script(|_| Reply::say("{}").without("usage"));
    assert_contains(rig.regie(CHECK).exits(0).stdout, "reports no usage");
}
