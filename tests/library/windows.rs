//! Batch files as tools.

use std::fs;
use std::time::Duration;

use regie::tool::{CallContext, Command, ToolHandler};
use serde_json::json;
use tokio::time::{sleep, timeout};

#[tokio::test]
async fn a_models_text_stays_text_for_a_batch_file() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("tool"), "#!/bin/sh\n").unwrap();
    fs::write(dir.path().join("tool.cmd"), "@echo %1\r\n").unwrap();
    let command = Command::new(["./tool", "a & echo b > made"]).unwrap().dir(dir.path());
    let printed = command.call(json!({"text": "\" & echo c > made"}), CallContext::for_test()).await;
    assert_eq!(printed.unwrap(), "a & echo b > made");
    assert!(!dir.path().join("made").exists());
}

#[tokio::test]
async fn a_dropped_call_ends_the_descendants() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("tool.cmd"), "@cmd /c beat.cmd\r\n").unwrap();
    fs::write(dir.path().join("beat.cmd"), "@echo off\r\n:again\r\necho x>>beats\r\ngoto again\r\n").unwrap();
    let beats = || fs::metadata(dir.path().join("beats")).map_or(0, |file| file.len());
    let command = Command::new(["./tool"]).unwrap().dir(dir.path());
    let begun = async {
        while beats() == 0 {
            sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::select! {
        ended = command.call(json!({}), CallContext::for_test()) => panic!("the call ended by itself: {ended:?}"),
        begun = timeout(Duration::from_secs(60), begun) => begun.unwrap(),
    }
    sleep(Duration::from_secs(1)).await;
    let last = beats();
    sleep(Duration::from_secs(1)).await;
    assert_eq!(beats(), last);
}
