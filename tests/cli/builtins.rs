//! The tools that a job gets by naming them.

use crate::support::*;

#[test]
fn file_tools_stay_inside_their_root() {
    let mut rig = Rig::new();
    rig.tool("read", "builtin = 'read_file'\nroot = 'shared'");
    rig.write("shared/note.txt", "public");
    rig.write("diary.txt", "private");
    std::os::unix::fs::symlink(rig.path("diary.txt"), rig.path("shared/link.txt")).unwrap();
    let paths = [json!("note.txt"), json!("../diary.txt"), json!("link.txt"), json!(rig.path("diary.txt"))];
    rig.mock.script(in_turn([paths
        .iter()
        .fold(Reply::say(""), |reply, path| reply.and_call("read", json!({"path": path})))]));
    rig.completes();
    let [inside, escapes @ ..] = rig.outcomes::<4>();
    assert_contains(inside.unwrap(), "public");
    assert!(escapes.iter().all(Result::is_err), "{escapes:?}");
}

#[test]
fn without_a_root_each_task_has_files_of_its_own() {
    let (mut rig, both_have_written) = (Rig::new(), Gate::after(2));
    rig.tasks(2).tool("write", "builtin = 'write_file'").tool("read", "builtin = 'read_file'");
    rig.mock.script(move |request| match request.turn() {
        0 => Reply::call("write", json!({"path": "mine.txt", "content": request.prompt()})),
        1 => Reply::call("read", json!({"path": "mine.txt"})).behind(&both_have_written),
        _ => Reply::say(request.latest()),
    });
    let rows = rig.run("", 0);
    assert_contains(rows[0].output(), "task 1");
    assert_contains(rows[1].output(), "task 2");
}

#[test]
fn a_resumed_task_finds_its_files_or_is_told_once_that_they_are_gone() {
    for is_gone in [false, true] {
        let mut rig = Rig::new();
        rig.tool("write", "builtin = 'write_file'").tool("list", "builtin = 'list_files'");
        rig.http_tool("ask", "approval = true", Answer::echo);
        rig.mock.script(in_turn([
            Reply::call("write", json!({"path": "draft.txt", "content": "text"})),
            Reply::call("ask", json!({})),
            Reply::call("list", json!({})),
            Reply::call("list", json!({"path": "."})),
        ]));
        rig.run("", 3);
        if is_gone {
            std::fs::remove_dir_all(rig.path(&format!("{STORE}-scratch"))).unwrap();
        }
        rig.regie(&format!("approve {STORE} {}", rig.json(&format!("approvals {STORE}"))[0]["id"])).exits(0);
        rig.completes();

        let [_, _, first, second] = rig.outcomes();
        if is_gone {
            assert_contains(first.unwrap_err(), "earlier files are gone");
        } else {
            assert_contains(first.unwrap(), "draft.txt");
        }
        assert_eq!(second.unwrap().to_string().contains("draft.txt"), !is_gone);
    }
}

#[test]
fn fetch_reaches_only_allowed_hosts_even_by_redirect() {
    let mut rig = Rig::new();
    // The same server, under a name that is not allowed.
    let forbidden = format!("{}/tools/secret", rig.mock.url.replace("127.0.0.1", "localhost"));
    let urls = [format!("{}/tools/page", rig.mock.url), format!("{}/tools/moved", rig.mock.url), forbidden.clone()];
    let allowed = rig.mock.url.replace("http://", "");
    rig.tool("fetch", &format!("builtin = 'fetch'\nallow = ['{allowed}']"));
    rig.mock.endpoint("page", |_| Answer::text(200, "<p>Open daily</p>").header("content-type", "text/html"));
    rig.mock.endpoint("moved", move |_| Answer::text(302, "").header("location", &forbidden));
    rig.mock.endpoint("secret", Answer::echo);
    rig.mock
        .script(in_turn([urls.iter().fold(Reply::say(""), |reply, url| reply.and_call("fetch", json!({"url": url})))]));
    rig.completes();
    let [page, moved, direct] = rig.outcomes();
    assert_contains(page.as_ref().unwrap(), "Open daily");
    assert_lacks(page.unwrap(), "<p>");
    assert!(moved.is_err() && direct.is_err() && rig.mock.hits("secret").is_empty());
}

#[test]
fn a_sandboxed_command_is_confined_or_does_not_run() {
    let mut rig = Rig::new();
    rig.write("out/.keep", "");
    rig.write("diary.txt", "private");
    rig.shell_tool("work", "sandbox.write = ['out']", "echo 1 >out/made; echo 2 >stray; cat diary.txt; true");
    rig.mock.script(|request| work(request, 1));
    let output = rig.start("").finish();
    assert!(!rig.path("stray").exists());
    if output.code == Some(2) {
        return assert_contains(output.stderr, "sandbox");
    }
    assert_lacks(rig.mock.last_request().transcript(), "private");
    assert_eq!(rig.read("out/made"), "1\n");
}
