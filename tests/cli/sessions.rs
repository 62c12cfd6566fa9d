//! Conversations that are kept in the store and continued by name.

use std::time::Duration;

use rustix::process::Signal;

use crate::support::*;

fn message(session: &str, text: &str) -> String {
    format!("run job.toml -p '{text}' --session {session} --store talk.db")
}

/// Sends a message, and returns the whole conversation as the model then saw it.
fn send(rig: &Rig, session: &str, text: &str) -> String {
    rig.regie(&message(session, text)).exits(0);
    rig.mock.last_request().transcript()
}

#[test]
fn a_session_remembers_its_own_conversation_and_no_other() {
    each(Dialect::ALL, |dialect| {
        let rig = Rig::on(dialect);
        rig.mock.script(|request| Reply::say(request.latest().to_uppercase()));
        send(&rig, "ada", "one");
        assert_eq!(send(&rig, "bob", "other"), "other");
        assert_eq!(rig.regie(&message("ada", "two")).exits(0).stdout, "TWO\n");
        assert_eq!(send(&rig, "ada", "three"), "one\nONE\ntwo\nTWO\nthree");
    });
}

#[test]
fn sessions_are_listed_and_deleted() {
    let rig = Rig::new();
    send(&rig, "keep-me", "hello");
    send(&rig, "drop-me", "hello");
    assert_contains(rig.regie("sessions talk.db").exits(0).stdout, "drop-me");
    rig.regie("sessions talk.db --delete drop-me").exits(0);
    let listed = rig.json("sessions talk.db");
    assert_contains(&listed, "keep-me");
    assert_lacks(&listed, "drop-me");
    assert_eq!(send(&rig, "drop-me", "again"), "again");
}

#[test]
fn a_turn_that_was_killed_or_failed_does_not_break_its_session() {
    each(Dialect::ALL, |dialect| {
        let mut rig = Rig::on(dialect);
        rig.http_tool("hang", "", |_| Answer::never()).agent("max_turns = 3");
        rig.mock.script(|request| match request.latest() {
            "hang" => Reply::call("hang", "{}").reasoned(),
            "refuse" => Reply::call("hang", "{}").stop(Stop::Refusal),
            _ => Reply::say("done"),
        });
        send(&rig, "s", "remember me");
        rig.regie(&message("s", "hang")).until("the call", || !rig.mock.hits("hang").is_empty()).kill();
        assert!(send(&rig, "s", "still there?").starts_with("remember me\ndone\nhang\n"));
        rig.regie(&message("s", "refuse")).exits(1);
        assert!(send(&rig, "s", "and now?").ends_with("and now?"));
        assert_eq!(rig.mock.hits("hang").len(), 1);
    });
}

#[test]
fn chat_answers_line_by_line_and_its_session_can_be_continued() {
    let rig = Rig::new();
    rig.mock.script(|request| Reply::say(request.latest().to_uppercase()));
    let printed = rig.regie_with("", "chat job.toml --session s --store talk.db", "ping\npong\n").exits(0).stdout;
    ["PING", "PONG"].iter().for_each(|answer| assert_contains(&printed, answer));
    assert_eq!(send(&rig, "s", "more"), "ping\nPING\npong\nPONG\nmore");
}

#[test]
fn chat_says_that_an_interrupted_call_may_have_run() {
    let mut rig = Rig::new();
    rig.http_tool("refund", "", |_| Answer::never());
    rig.mock.script(|request| if request.latest() == "pay" { Reply::call("refund", "{}") } else { Reply::say("done") });
    let mut chat = rig
        .regie_with("", "chat job.toml", "pay\nand now?\n")
        .until("the call", || !rig.mock.hits("refund").is_empty());
    chat.signal(Signal::INT);
    assert_contains(chat.exits(0).stderr, "`refund` was running, and its outcome is unknown");
    assert_contains(rig.mock.last_request().transcript(), "its outcome is unknown");
}

#[test]
fn chat_leaves_out_a_message_that_was_interrupted_while_it_waited_for_a_limit() {
    let rig = Rig::new();
    rig.mock.script(|request| match request.latest() {
        "Oslo" => Reply::error(429, "rate_limit_exceeded", "Slow down.").header("retry-after", 3),
        _ => Reply::say("done"),
    });
    let mut chat =
        rig.regie_with("", "chat job.toml", "Paris\nOslo\nhotel\n").until("the 429", || rig.mock.requests().len() == 2);
    rig.mock.wait_for_quiet(Duration::from_millis(500));
    chat.signal(Signal::INT);
    chat.exits(0);
    assert_eq!(rig.mock.last_request().transcript(), "Paris\ndone\nhotel");
}
