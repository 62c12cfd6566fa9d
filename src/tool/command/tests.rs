use std::time::Duration;

use serde_json::json;

use super::*;
use crate::tool::Reach;

pub(in crate::tool) fn sh(script: &str) -> Command {
    Command::new(["sh", "-c", script]).unwrap()
}

pub(in crate::tool) async fn run(command: &Command) -> Result<Value, ToolError> {
    command.call(json!({}), CallContext::for_test()).await
}

async fn eventually<T>(mut look: impl FnMut() -> Option<T>) -> T {
    for _ in 0..6000 {
        match look() {
            Some(found) => return found,
            None => tokio::time::sleep(Duration::from_millis(10)).await,
        }
    }
    panic!("it never happened");
}

/// Drops a call, as a timeout does, once its script has written a process id to the file `pid`.
pub(in crate::tool) async fn abandon_call(command: &Command, dir: &Path) -> i32 {
    let written = || std::fs::read_to_string(dir.join("pid")).ok()?.strip_suffix('\n')?.parse().ok();
    tokio::select! {
        ended = run(command) => panic!("the call ended by itself: {ended:?}"),
        pid = eventually(written) => pid,
    }
}

pub(in crate::tool) fn is_running(pid: i32) -> bool {
    // An orphan stays a zombie where no init reaps it, as in many containers.
    let is_zombie = std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| stat.contains(") Z"));
    !is_zombie && rustix::process::test_kill_process(rustix::process::Pid::from_raw(pid).unwrap()).is_ok()
}

pub(in crate::tool) async fn ended(pid: i32) {
    eventually(|| (!is_running(pid)).then_some(())).await;
}

#[cfg(target_os = "linux")]
pub(in crate::tool) fn kill(pid: i32) {
    rustix::process::kill_process(rustix::process::Pid::from_raw(pid).unwrap(), rustix::process::Signal::KILL).unwrap();
}

#[tokio::test]
async fn arguments_go_in_and_json_or_text_comes_out() {
    let arguments = json!({"city": "$(id) 'Köln'", "long": "x".repeat(1 << 20)});
    let echoed = Command::new(["cat"]).unwrap().call(arguments.clone(), CallContext::for_test()).await;
    assert!(echoed.unwrap() == arguments);
    assert_eq!(run(&Command::new(["echo", "$HOME; *"]).unwrap()).await.unwrap(), "$HOME; *");
    assert_eq!(run(&sh(r"printf 'a\377b'")).await.unwrap(), "a\u{fffd}b");
}

#[tokio::test]
async fn input_may_be_left_unread() {
    let arguments = json!({"long": "x".repeat(1 << 20)});
    assert_eq!(sh("echo 1").call(arguments, CallContext::for_test()).await.unwrap(), 1);
}

#[tokio::test]
async fn a_failure_carries_the_status_and_what_was_said() {
    let error = run(&sh("echo out; echo no such city >&2; exit 3")).await.unwrap_err();
    assert_eq!(error.message, "the command failed (exit status: 3): no such city");
    assert!(run(&sh("echo out; exit 1")).await.unwrap_err().message.ends_with(": out"));
}

#[tokio::test]
async fn a_failure_keeps_the_end_of_standard_error_without_secrets() {
    let script = r#"seq 100000 >&2; echo "KeyError: $KEY" >&2; exit 1"#;
    let error = run(&sh(script).env("KEY", "hunter2")).await.unwrap_err();
    let detail = error.detail.unwrap();
    for text in [&*error.message, &*detail] {
        assert!(text.ends_with("100000\nKeyError: ${KEY}"), "{text}");
    }
    assert!(error.message.len() < detail.len() && detail.len() < 9000);
}

#[tokio::test]
async fn a_failure_says_how_far_the_call_got() {
    let cases = [
        (sh("exit 1"), false, Reach::Known),
        (sh("kill -9 $$"), false, Reach::Unknown),
        (Command::new(["./absent"]).unwrap(), true, Reach::TurnedAway(crate::limit::Symptom::Unreachable)),
        (sh("\0"), false, Reach::Known),
    ];
    for (command, transient, reach) in cases {
        let error = run(&command).await.unwrap_err();
        assert_eq!((error.transient, error.reach), (transient, reach), "{error}");
    }
}

#[tokio::test]
async fn endless_output_fails_and_much_logging_does_not() {
    assert_eq!(run(&sh("yes")).await.unwrap_err().message, "the output is larger than 8 MiB");
    assert_eq!(run(&sh("head -c 9000000 /dev/zero >&2; echo 1")).await.unwrap(), 1);
}

#[tokio::test]
async fn the_environment_holds_only_what_was_granted() {
    // Cargo sets both variables for a test.
    let script =
        r#"echo "$CARGO_PKG_NAME|$CARGO_MANIFEST_DIR|$KEY|$REGIE_TASK_ID|$REGIE_IDEMPOTENCY_KEY|$TRACEPARENT""#;
    let command = sh(script).inherit_env(["CARGO_PKG_NAME", "REGIE_UNSET"]).env("KEY", "hunter2");
    let call = CallContext { traceparent: Some("00-a-b-01".to_owned()), ..CallContext::for_test() };
    let expected = format!("regie||hunter2|test|{}|00-a-b-01", call.idempotency_key());
    assert_eq!(command.call(json!({}), call).await.unwrap(), expected);
    assert!(!format!("{command:?}").contains("hunter2"));
}

#[tokio::test]
async fn a_dropped_call_ends_the_descendants() {
    let dir = tempfile::tempdir().unwrap();
    ended(abandon_call(&sh("sleep 600 & echo $! > pid; wait").dir(dir.path()), dir.path()).await).await;
}

#[tokio::test]
async fn a_background_process_neither_holds_up_the_call_nor_outlives_it() {
    let pid = run(&sh("sleep 600 & echo $!")).await.unwrap();
    ended(serde_json::from_value(pid).unwrap()).await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_daemon_that_keeps_the_pipes_does_not_hold_up_the_call() {
    let dir = tempfile::tempdir().unwrap();
    let script = "setsid sh -c 'echo $$ > pid; exec sleep 600' & until [ -s pid ]; do sleep 0.01; done; cat pid";
    kill(serde_json::from_value(run(&sh(script).dir(dir.path())).await.unwrap()).unwrap());
}

#[tokio::test]
async fn a_program_is_found_in_the_folder_or_on_the_path() {
    let dir = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink("/bin/sh", dir.path().join("tool")).unwrap();
    let command = |program: &str| Command::new([program, "-c", "echo 1"]).unwrap().dir(dir.path());
    assert_eq!(run(&command("./tool")).await.unwrap(), 1);
    command("sh").check().unwrap();
    assert_eq!(command("tool").check().unwrap_err().0, "the program `tool` is not on PATH; did you mean `./tool`?");
    assert!(command("./absent").check().unwrap_err().0.contains("is not an executable file"));
    assert!(command("sh").dir(dir.path().join("absent")).check().unwrap_err().0.contains("there is no folder"));
    assert!(Command::new([""; 0]).is_err());
}
