//! Images and PDFs: sent in every dialect, bounded under a cap, and kept across a kill.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::support::*;

/// One pixel.
const PNG: &str = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==";
const PDF: &str = "%PDF-1.4
1 0 obj<</Type/Catalog/Pages 2 0 R>>endobj
2 0 obj<</Type/Pages/Kids[3 0 R]/Count 1>>endobj
3 0 obj<</Type/Page/Parent 2 0 R/MediaBox[0 0 9 9]>>endobj
trailer<</Root 1 0 R>>
%%EOF";

pub fn png() -> Vec<u8> {
    STANDARD.decode(PNG).unwrap()
}

fn attaching(dialect: Dialect, files: Value) -> Rig {
    let mut rig = Rig::on(dialect).with_work();
    rig.agent("attach = ['{{ files }}']");
    // By their content, and not their names.
    rig.write("scan.jpg", png());
    rig.write("letter.bin", PDF);
    rig.write("tasks.jsonl", json!({"prompt": "task 1", "files": files}).to_string());
    rig
}

#[test]
fn an_image_and_a_pdf_go_with_every_turn() {
    each(Dialect::ALL, |dialect| {
        let rig = attaching(dialect, json!(["scan.jpg", "letter.bin"]));
        rig.mock.script(|request| work(request, 1));
        rig.completes();
        let expected =
            [format!("data:image/png;base64,{PNG}"), format!("data:application/pdf;base64,{}", STANDARD.encode(PDF))];
        assert_eq!(rig.mock.requests_where(|request| request.files == expected).len(), 2);
    });
}

#[test]
fn a_file_that_is_missing_outside_or_of_another_type_is_a_bad_row() {
    each(["gone.png", "../scan.jpg", "job.toml", "https://example.com/a.png"], |file| {
        assert_contains(attaching(Dialect::Chat, json!(file)).is_refused(), file);
    });
}

#[test]
fn a_cap_reserves_by_the_image_and_needs_that_bound() {
    let mut rig = attaching(Dialect::Chat, json!("scan.jpg"));
    rig.job("job.budget_usd = 1.0");
    assert_contains(rig.is_refused(), "max_image_tokens");
    rig.job("models.'mock/small'.max_image_tokens = 300000").start("").exits(3);
    assert_eq!(rig.mock.requests().len(), 0);
    rig.job("models.'mock/small'.max_image_tokens = 3000").completes();
}

#[test]
fn a_changed_file_is_a_changed_row() {
    let rig = attaching(Dialect::Chat, json!("scan.jpg"));
    rig.completes();
    rig.write("scan.jpg", PDF);
    assert_contains(rig.is_refused(), "has changed");
}

#[test]
fn a_renamed_file_is_the_same_row_and_a_judge_finds_it() {
    let mut rig = attaching(Dialect::Chat, json!("scan.jpg"));
    rig.completes();
    std::fs::rename(rig.path("scan.jpg"), rig.path("moved.png")).unwrap();
    rig.write("tasks.jsonl", json!({"prompt": "task 1", "files": "moved.png"}).to_string());
    rig.job("agents.judge = { model = 'mock/small', attach = ['{{ input.files }}'] }");
    rig.job("scores.sharp = { agent = 'judge', prompt = 'Is it sharp?' }").mock.script(|_| Reply::say("1"));
    assert_eq!((&rig.completes()["scores"]["sharp"], rig.mock.billed()), (&json!(1), 2));
    assert_eq!(rig.mock.last_request().files.len(), 1);
}

#[test]
fn a_servers_task_keeps_its_bytes_across_a_kill_and_may_name_no_path() {
    let rig = attaching(Dialect::Chat, json!([]));
    rig.mock.script(at_first(Reply::never()));
    let server = rig.serve("");
    let task = |file: &str| json!({"id": "a", "input": {"prompt": "task 1", "files": file}});
    assert_contains(server.post("/v1/tasks", task("scan.jpg")).error(400), "attach_root");
    let url = format!("data:image/png;base64,{PNG}");
    server.submit(task(&url));
    wait_until("the request", || rig.mock.requests().len() == 1);
    server.kill();
    assert_eq!(rig.serve("").result("a").output(), "done");
    assert_eq!(rig.mock.last_request().files, [url]);
}

#[test]
fn a_folder_whose_files_nothing_reads_is_warned_of() {
    let mut rig = Rig::new();
    rig.agent("prompt = 'Read {{ name }}.'").write("scans/a.png", STANDARD.decode(PNG).unwrap());
    assert_contains(rig.regie("run job.toml scans").exits(0).stderr, "attach = ");
    rig.agent("attach = '{{ path }}'");
    assert_lacks(rig.regie("run job.toml scans").exits(0).stderr, "attach = ");
}

/// `main` reads an image with its tool. Only `mock/small` is known to take one.
fn with_camera(settings: &str) -> Rig {
    let mut rig = Rig::new();
    rig.write("files/photo.png", STANDARD.decode(PNG).unwrap());
    rig.model("spare", "large", Dialect::Messages).job("models.'mock/small'.max_image_tokens = 3000");
    rig.job("tools.photo = { builtin = 'read_file', root = 'files' }").job("agents.blind.model = 'spare/large'");
    rig.provider("max_retries = 0").agent("tools = ['photo']").agent(settings);
    rig
}

fn files_sent_to(rig: &Rig, model: &str) -> usize {
    rig.mock.requests_where(|request| request.model == model).iter().map(|request| request.files.len()).sum()
}

#[test]
fn a_tools_image_goes_only_to_the_models_that_are_known_to_take_it() {
    let ways = [
        ("escalate_to = 'spare/large'\nescalate_on = ['answer']", Reply::say("A dot.")),
        ("fallback = ['spare/large']", Reply::error(500, "server_error", "Down.")),
        ("handoffs = ['blind']", Reply::call("transfer_to_blind", "{}")),
    ];
    each(ways.iter().map(|(settings, _)| *settings), |settings| {
        let second = ways.iter().find(|way| way.0 == settings).unwrap().1.clone();
        let rig = with_camera(settings);
        rig.mock.script(move |request| match (request.model.as_str(), request.turn()) {
            ("large", _) => Reply::say("done"),
            (_, 0) => Reply::call("photo", json!({"path": "photo.png"})),
            _ => second.clone(),
        });
        assert_eq!(rig.completes().output(), "done");
        assert_eq!((files_sent_to(&rig, "small") > 0, files_sent_to(&rig, "large")), (true, 0));
        assert_contains(rig.mock.last_request().transcript(), "not shown");
    });
}

#[test]
fn a_tools_image_is_kept_for_a_later_model_that_takes_it() {
    let rig = with_camera("model = 'spare/large'\nescalate_to = 'mock/small'\nescalate_on = ['answer']");
    rig.mock.script(in_turn([Reply::call("photo", json!({"path": "photo.png"}))]));
    rig.completes();
    assert_eq!((files_sent_to(&rig, "large"), files_sent_to(&rig, "small")), (0, 1));
    assert_lacks(rig.mock.last_request().transcript(), "not shown");
}

#[test]
fn under_a_cap_a_tasks_image_goes_to_no_model_without_a_bound() {
    let capped = |settings| {
        let mut rig = attaching(Dialect::Chat, json!("scan.jpg"));
        rig.model("spare", "large", Dialect::Messages).agent(settings);
        rig.job("job.budget_usd = 100.0").job("models.'mock/small'.max_image_tokens = 3000");
        rig
    };
    let rig = capped("escalate_to = 'spare/large'\nescalate_on = ['answer']");
    assert_contains(rig.is_refused(), "spare/large");

    let mut rig = capped("handoffs = ['blind']");
    rig.job("agents.blind.model = 'spare/large'").mock.script(in_turn([Reply::call("transfer_to_blind", "{}")]));
    let row = rig.fails();
    assert_contains(row["error"]["message"].as_str().unwrap(), "`max_image_tokens` in [models.\"spare/large\"]");
    assert_eq!(files_sent_to(&rig, "large"), 0);

    // The request stays with its own model, instead of failing at the fallback.
    let mut rig = capped("fallback = ['spare/large']");
    rig.provider("max_retries = 1").mock.script(|request| match request.attempt {
        0..2 => Reply::error(503, "overloaded", "Down."),
        _ => Reply::say("done"),
    });
    assert_eq!(rig.completes().output(), "done");
    assert_eq!(files_sent_to(&rig, "large"), 0);
}

#[test]
fn gemini_gets_a_pdf_as_an_image() {
    let mut rig = attaching(Dialect::Chat, json!("letter.bin"));
    rig.model("gemini", "flash", Dialect::Chat).agent("model = 'gemini/flash'");
    rig.completes();
    let part = rig.mock.last_request().body["messages"][0]["content"][0].clone();
    assert_eq!(part["image_url"]["url"], format!("data:application/pdf;base64,{}", STANDARD.encode(PDF)));
}

#[test]
fn an_image_without_a_bound_is_sent_unless_there_is_a_budget() {
    let mut rig = attaching(Dialect::Chat, json!("scan.jpg"));
    rig.model("xai", "grok-4.3", Dialect::Chat).agent("model = 'xai/grok-4.3'");
    rig.completes();
    assert_contains(rig.job("job.budget_usd = 5").is_refused(), "max_image_tokens");
}

#[test]
fn a_file_beyond_the_models_limits_is_refused_before_the_run() {
    each(
        [("scan.jpg", "max_image_bytes = 50", "MB"), ("letter.bin", "max_pdf_pages = 0", "pages")],
        |(file, limit, unit)| {
            let mut rig = attaching(Dialect::Messages, json!(file));
            assert_contains(rig.provider(&format!("supports.{limit}")).is_refused(), unit);
        },
    );
}
