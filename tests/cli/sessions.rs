//! Conversations that are kept in the store and continued by name.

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
