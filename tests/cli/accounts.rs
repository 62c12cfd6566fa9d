//! Keys that a command prints, and the clouds' names. Their requests are compared with the SDKs' in `python/tests`.

use crate::support::*;

/// The command prints `key.txt`, and adds a dot to `runs`.
fn with_key_command(script: &str) -> Rig {
    let mut rig = Rig::new();
    let command = format!("printf . >> runs; {script}");
    rig.job(&format!("[providers.own]\nbase_url = '$URL/tools/own'\napi_key_command = ['sh', '-c', {command:?}]"));
    rig.agent("model = 'own/small'").write("key.txt", "first-key-0123456789\n");
    rig
}

fn reply() -> Answer {
    Answer::json(json!({"choices": [{"message": {"content": "done"}, "finish_reason": "stop"}]}))
}

#[test]
fn an_expired_key_is_fetched_again_once_for_all_tasks() {
    let mut rig = with_key_command("cat key.txt");
    let key_file = rig.path("key.txt");
    rig.mock.endpoint("own", move |hit| {
        if hit.earlier == 10 {
            std::fs::write(&key_file, "second-key-0123456789").unwrap();
        }
        let key = std::fs::read_to_string(&key_file).unwrap();
        if hit.header("authorization") == format!("Bearer {}", key.trim()) {
            reply()
        } else {
            Answer::text(401, "expired")
        }
    });
    assert_eq!(rig.tasks(40).run("--concurrency 8", 0).len(), 40);
    assert_eq!(rig.read("runs"), "..");
}

#[test]
fn keys_that_are_all_refused_stop_the_run_and_are_never_shown() {
    each(["cat key.txt", "echo key-0123456789-$$"], |script| {
        let mut rig = with_key_command(script);
        rig.mock.endpoint("own", |hit| Answer::text(401, &format!("bad key {}", hit.header("authorization"))));
        let stderr = rig.tasks(20).start("").exits(3).stderr;
        assert_contains(&stderr, "bad key");
        assert_lacks(stderr + &rig.read(STORE), "0123456789");
        assert!(rig.read("runs").len() <= 3);
    });
}

#[test]
fn a_key_command_that_fails_is_refused_with_its_words_and_sees_no_other_key() {
    let mut rig = with_key_command("echo \"please log in$OPENAI_API_KEY.\" >&2; exit 1");
    assert_contains(rig.env("OPENAI_API_KEY", KEY).is_refused(), "please log in.");
}

#[test]
fn a_cloud_names_the_variable_that_it_lacks() {
    each(
        [("azure", "AZURE_OPENAI_ENDPOINT"), ("bedrock", "AWS_REGION"), ("vertex", "CLOUD_ML_REGION")],
        |(cloud, variable)| {
            assert_contains(Rig::new().agent(&format!("model = '{cloud}/any'")).is_refused(), variable);
        },
    );
}

#[test]
fn a_declared_provider_may_have_a_clouds_name() {
    each(["azure", "bedrock", "vertex"], |name| {
        let mut rig = Rig::new();
        rig.job(&format!("[providers.{name}]\nbase_url = '$URL/v1'\napi_key_env = 'MOCK_KEY'"));
        rig.agent(&format!("model = '{name}/small'")).completes();
        assert_eq!(rig.mock.last_request().dialect, Dialect::Chat);
    });
}
