//! Each probe also runs without the sandbox, to show that it can succeed. It aims only at files,
//! listeners and processes that its test made.

use std::fs;

use tempfile::TempDir;

use super::Sandbox;
use crate::tool::Command;
use crate::tool::command::tests::{abandon_call, ended, is_running, kill, run, sh};

/// A folder with the files `in/file`, `out/file` and `secret`.
fn folder() -> TempDir {
    let dir = tempfile::tempdir().unwrap();
    for folder in ["in", "out"] {
        fs::create_dir(dir.path().join(folder)).unwrap();
    }
    for file in ["in/file", "out/file", "secret"] {
        fs::write(dir.path().join(file), "text").unwrap();
    }
    dir
}

fn sandbox() -> Sandbox {
    Sandbox::default().read(["in"]).write(["out"])
}

async fn assert_stopped(probe: Command, sandbox: Sandbox) {
    let dir = folder();
    let probe = probe.dir(dir.path());
    let error = run(&probe.clone().sandbox(sandbox)).await.expect_err(&format!("{probe:?} got through"));
    assert!(error.message.starts_with("the command failed"), "{probe:?} did not start: {error}");
    run(&probe).await.unwrap_or_else(|error| panic!("{probe:?} fails even without a sandbox: {error}"));
}

fn bash(script: &str) -> Command {
    Command::new(["bash", "-c", script]).unwrap()
}

#[tokio::test]
async fn ordinary_work_succeeds() {
    let dir = folder();
    let script = "set -e; mkdir out/new; cp in/file out/new; mv out/new/file out/moved; rm -r out/new; \
        ls in > /dev/null; echo a > $(mktemp); echo b > ~/note; timeout 600 cat out/moved > /dev/stdout";
    assert_eq!(run(&sh(script).dir(dir.path()).sandbox(sandbox())).await.unwrap(), "text");
}

#[tokio::test]
async fn nothing_is_read_outside_its_folders() {
    for script in ["cat secret", "ls .", "cat in/../secret", "ln -sf ../secret out/a; cat out/a", "ln secret out/a"] {
        assert_stopped(sh(script), sandbox()).await;
    }
}

#[tokio::test]
async fn nothing_is_written_outside_its_folders() {
    for script in ["echo a > new", "echo a >> secret", "truncate -s 0 in/file", "rm in/file", "mv secret out"] {
        assert_stopped(sh(script), sandbox()).await;
    }
}

#[tokio::test]
async fn a_link_left_by_one_call_does_not_widen_the_next() {
    let dir = folder();
    let command = |script| sh(script).dir(dir.path()).sandbox(sandbox().read(["out/file"]));
    run(&command("ln -sf ../secret out/file")).await.unwrap();
    assert!(run(&command("cat secret")).await.unwrap_err().message.starts_with("the command failed"));
}

#[tokio::test]
async fn another_process_keeps_its_key_and_gets_no_signal() {
    let mut holder = tokio::process::Command::new("sleep");
    let holder = holder.arg("600").env("KEY", "hunter2").kill_on_drop(true).spawn().unwrap();
    let pid = holder.id().unwrap();
    let read_key = sh(&format!("grep -q hunter2 /proc/{pid}/environ"));
    assert_stopped(read_key.clone(), sandbox()).await;
    assert_stopped(read_key, sandbox().read(["/proc"])).await;
    assert_stopped(sh(&format!("kill -CONT {pid}")), sandbox()).await;
}

#[tokio::test]
async fn a_listener_is_reached_only_with_the_network_on() {
    let tcp = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let udp = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
    for (protocol, address) in [("tcp", tcp.local_addr()), ("udp", udp.local_addr())] {
        let probe = bash(&format!("echo a > /dev/{protocol}/127.0.0.1/{}", address.unwrap().port()));
        assert_stopped(probe.clone(), sandbox()).await;
        run(&probe.sandbox(Sandbox::default().network(true))).await.unwrap();
    }
}

#[tokio::test]
async fn nothing_outlives_the_timeout() {
    let linger = "sh -c 'echo $$ > out/pid; exec sleep 600'";
    // The first tries for a session of its own, the second for a process group.
    for script in [format!("(setsid {linger} || {linger}) & wait"), format!("set -m; {linger} & wait")] {
        let dir = folder();
        ended(abandon_call(&bash(&script).dir(dir.path()).sandbox(sandbox()), &dir.path().join("out")).await).await;

        let dir = folder();
        let escaped = abandon_call(&bash(&script).dir(dir.path()), &dir.path().join("out")).await;
        assert!(is_running(escaped), "`{script}` does not escape even without a sandbox");
        kill(escaped);
    }
}

#[tokio::test]
async fn memory_and_file_size_are_bounded() {
    assert_stopped(sh("dd if=/dev/zero of=/dev/null bs=64M count=1"), sandbox().max_memory(32 << 20)).await;
    assert_stopped(sh("head -c 2000 /dev/zero > out/file"), sandbox().max_file_size(1000)).await;
}

#[tokio::test]
async fn processes_are_bounded_or_the_limit_is_refused() {
    if rustix::process::getuid().is_root() {
        let error = sh("true").sandbox(Sandbox::default().max_processes(1)).check().unwrap_err();
        assert!(error.0.contains("`max_processes` to root"), "{error}");
    } else {
        assert_stopped(sh("true | true"), sandbox().max_processes(1)).await;
    }
}

#[test]
fn a_missing_path_is_named() {
    let error = sh("true").sandbox(Sandbox::default().read(["absent"])).check().unwrap_err();
    assert!(error.0.starts_with("the sandbox cannot be enforced: `absent`"), "{error}");
}
