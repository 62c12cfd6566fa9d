use std::fs;
use std::sync::atomic::Ordering;

use axum::Router;
use axum::response::{Html, Redirect};
use axum::routing::get;
use serde_json::{Value, json};

use super::*;
use crate::tool::http::tests::{counting_server, serve};
use crate::tool::{CallContext, MAX_OUTPUT_BYTES, Reader, Tool};

/// Calls `tool` with arguments that its schema must accept.
async fn call_in(task: &CallContext, tool: &Tool, arguments: Value) -> Result<Value, String> {
    crate::schema::Schema::compile(&tool.spec.input_schema).unwrap().check(&arguments).unwrap();
    tool.handler.call(arguments, task.clone()).await.map_err(|error| error.message)
}

async fn call(tool: &Tool, arguments: Value) -> Result<Value, String> {
    call_in(&CallContext::for_test(), tool, arguments).await
}

/// The five file tools, on a root that has a file `secret` beside it.
struct Files {
    outer: tempfile::TempDir,
    root: std::path::PathBuf,
    read: Tool,
    write: Tool,
    edit: Tool,
    list: Tool,
    search: Tool,
}

impl Files {
    fn with(files: &[(&str, &str)]) -> Self {
        let outer = tempfile::tempdir().unwrap();
        let root = outer.path().canonicalize().unwrap().join("root");
        fs::create_dir(&root).unwrap();
        fs::write(outer.path().join("secret"), "hunter2").unwrap();
        for (path, text) in files {
            fs::create_dir_all(root.join(path).parent().unwrap()).unwrap();
            fs::write(root.join(path), text).unwrap();
        }
        Self {
            read: read_file("read", Some(root.clone())).unwrap(),
            write: write_file("write", Some(root.clone())).unwrap(),
            edit: edit_file("edit", Some(root.clone())).unwrap(),
            list: list_files("list", Some(root.clone())).unwrap(),
            search: search_files("search", Some(root.clone())).unwrap(),
            outer,
            root,
        }
    }

    async fn assert_all_refuse(&self, path: &str) {
        let arguments = json!({"path": path, "content": "a", "old_text": "hunter2", "new_text": "a", "pattern": "."});
        for tool in [&self.read, &self.write, &self.edit, &self.list, &self.search] {
            assert!(call(tool, arguments.clone()).await.is_err(), "{} took `{path}`", tool.spec.name);
        }
    }
}

#[tokio::test]
async fn a_file_is_written_and_read_in_parts() {
    let files = Files::with(&[]);
    call(&files.write, json!({"path": "a/b/c", "content": "a longer text than the next"})).await.unwrap();
    call(&files.write, json!({"path": "a/b/c", "content": "1\n2\n3"})).await.unwrap();
    let part = call(&files.read, json!({"path": "a/b/c", "start_line": 2, "max_lines": 1})).await.unwrap();
    assert_eq!(part, json!({"total_lines": 3, "next_line": 3, "content": "2\n"}));
    let whole = call(&files.read, json!({"path": files.root.join("a/b/c")})).await.unwrap();
    assert_eq!(whole, json!({"total_lines": 3, "next_line": null, "content": "1\n2\n3"}));
}

fn for_reader(reader: Reader) -> CallContext {
    CallContext { reader, ..CallContext::for_test() }
}

#[tokio::test]
async fn pages_that_fit_their_reader_add_up_to_the_file() {
    let mut random = fastrand::Rng::with_seed(5);
    for _ in 0..50 {
        let mut line = || {
            let length = [0, 3, 40, 700][random.usize(..4)];
            let text: String = (0..length).map(|_| ['a', 'é', '"', '\u{1}', '\r', '🌧'][random.usize(..6)]).collect();
            text + "\n"
        };
        let mut text: String = (0..12).map(|_| line()).collect();
        text.push_str(["", "no line break"][random.usize(..2)]);
        let files = Files::with(&[("a", &text)]);
        let max_chars = random.usize(120..900);

        let mut seen = String::new();
        let mut arguments = json!({"path": "a"});
        loop {
            let page = call_in(&for_reader(Reader::Model { max_chars }), &files.read, arguments).await.unwrap();
            assert!(page.to_string().chars().count() <= max_chars, "{page}");
            seen.push_str(page["content"].as_str().unwrap());
            if page["next_line"].is_null() {
                break;
            }
            arguments = json!({"path": "a", "start_line": page["next_line"]});
            if let Some(next) = page.get("next_char") {
                arguments["start_char"] = next.clone();
            }
        }
        assert_eq!(seen, text);
    }
}

#[tokio::test]
async fn a_web_page_continues_after_what_fitted() {
    let origin = serve(Router::new().fallback(async || "\"a\"\n".repeat(3000))).await;
    let fetch = fetch("fetch", vec!["127.0.0.1".to_owned()]).unwrap();
    let part = call(&fetch, json!({"url": origin})).await.unwrap();
    assert!(part.to_string().len() <= 8000);
    assert_eq!(part["next_start"], part["text"].as_str().unwrap().len());
    let whole = call_in(&for_reader(Reader::Step), &fetch, json!({"url": origin})).await.unwrap();
    assert_eq!((whole["text"].as_str().unwrap().len(), &whole["next_start"]), (12_000, &Value::Null));
}

#[tokio::test]
async fn a_step_gets_every_match_whole_or_fails() {
    let long = format!("{}end", "b".repeat(20_000));
    let files = Files::with(&[("many", &"end\n".repeat(300)), ("wide", &long)]);
    let (step, everywhere) = (for_reader(Reader::Step), json!({"pattern": "end"}));
    let found = call_in(&step, &files.search, everywhere.clone()).await.unwrap();
    assert_eq!(found["matches"][300], format!("wide:1: {long}"));
    let found = call(&files.search, json!({"pattern": "end", "path": "wide"})).await.unwrap();
    assert_eq!(found, json!({"complete": false, "matches": []}));

    fs::write(files.root.join("huge"), "b".repeat(MAX_OUTPUT_BYTES + 1)).unwrap();
    assert!(call_in(&step, &files.search, everywhere).await.unwrap_err().contains("`huge` cannot be searched"));
}

#[tokio::test]
async fn a_listing_is_complete_only_if_its_reader_sees_all_of_it() {
    let files = Files::with(&[]);
    for number in 0..1100 {
        fs::write(files.root.join(format!("invoice-{number}.txt")), "").unwrap();
    }
    let part = call(&files.list, json!({})).await.unwrap();
    assert!(part["complete"] == false && part.to_string().len() <= 8000);
    let whole = call_in(&for_reader(Reader::Step), &files.list, json!({})).await.unwrap();
    assert_eq!((&whole["complete"], whole["entries"].as_array().unwrap().len()), (&json!(true), 1100));
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_step_gets_all_of_a_shells_standard_error_or_fails() {
    let shell = shell("shell", None, Default::default()).unwrap();
    let step = for_reader(Reader::Step);
    let write = |bytes: usize| call_in(&step, &shell, json!({"command": format!("yes | head -c {bytes} >&2")}));
    assert!(write(200_000).await.unwrap()["stderr"].as_str().unwrap().ends_with(&"y\n".repeat(100_000)));
    assert!(write(MAX_OUTPUT_BYTES + 1).await.unwrap_err().contains("8 MiB"));
}

#[tokio::test]
async fn an_edit_must_be_unambiguous() {
    let files = Files::with(&[("a", "one two two")]);
    let edit = |old, all| call(&files.edit, json!({"path": "a", "old_text": old, "new_text": "2", "replace_all": all}));
    assert!(edit("two", false).await.unwrap_err().contains("occurs 2 times"));
    assert!(edit("three", false).await.unwrap_err().contains("does not occur"));
    assert!(edit("", true).await.unwrap_err().contains("is empty"));
    assert_eq!(edit("two", true).await.unwrap(), json!({"replaced": 2}));
    assert_eq!(fs::read_to_string(files.root.join("a")).unwrap(), "one 2 2");
}

#[tokio::test]
async fn edits_at_the_same_time_all_last() {
    let files = Files::with(&[("a", "abcdefgh")]);
    let edit = |letter| call(&files.edit, json!({"path": "a", "old_text": letter, "new_text": "-"}));
    futures::future::try_join_all(('a'..='h').map(edit)).await.unwrap();
    assert_eq!(fs::read_to_string(files.root.join("a")).unwrap(), "--------");
}

#[tokio::test]
async fn folders_are_listed_and_searched() {
    let files = Files::with(&[("b", "x\n Hit"), ("a/c", "hit"), ("binary", "hit\0"), (".git/d", "hit")]);
    let listed = call(&files.list, json!({})).await.unwrap();
    assert_eq!(listed, json!({"complete": true, "entries": [".git/", "a/", "b", "binary"]}));
    let listed = call(&files.list, json!({"recursive": true})).await.unwrap();
    assert_eq!(listed["entries"], json!([".git/", "a/", "a/c", "b", "binary"]));
    let found = call(&files.search, json!({"pattern": "(?i)hit"})).await.unwrap();
    assert_eq!(found, json!({"complete": true, "matches": ["b:2: Hit", "a/c:1: hit"]}));
    assert!(call(&files.search, json!({"pattern": "("})).await.unwrap_err().contains("unclosed group"));
}

#[tokio::test]
async fn sizes_and_matches_are_bounded() {
    let files = Files::with(&[("many", &"a\n".repeat(1000)), ("huge", &"b".repeat(MAX_OUTPUT_BYTES + 1))]);
    assert!(call(&files.read, json!({"path": "huge"})).await.unwrap_err().contains("8 MiB"));
    let grow = json!({"path": "many", "old_text": "a", "new_text": "a".repeat(10_000), "replace_all": true});
    assert!(call(&files.edit, grow).await.unwrap_err().contains("8 MiB"));
    let found = call(&files.search, json!({"pattern": "a", "path": "many"})).await.unwrap();
    assert_eq!((&found["complete"], found["matches"].as_array().unwrap().len()), (&json!(false), 200));
}

#[tokio::test]
async fn no_path_or_link_leads_out_of_the_root() {
    let files = Files::with(&[]);
    let secret = files.outer.path().join("secret");
    // On Windows it takes a privilege to make a link.
    #[cfg(unix)]
    {
        std::os::unix::fs::symlink(&secret, files.root.join("link")).unwrap();
        std::os::unix::fs::symlink("..", files.root.join("up")).unwrap();
        for path in ["link", "up", "up/secret", "up/new"] {
            files.assert_all_refuse(path).await;
        }
    }
    for path in ["..", "../secret", "../new/file", secret.to_str().unwrap()] {
        files.assert_all_refuse(path).await;
    }
    assert_eq!(call(&files.search, json!({"pattern": "hunter2"})).await.unwrap()["matches"], json!([]));
    assert_eq!(fs::read_to_string(secret).unwrap(), "hunter2");
    assert_eq!(fs::read_dir(files.outer.path()).unwrap().count(), 2);
}

#[cfg(unix)]
#[tokio::test]
async fn a_fifo_is_refused_without_waiting() {
    let files = Files::with(&[]);
    assert!(std::process::Command::new("mkfifo").arg(files.root.join("fifo")).status().unwrap().success());
    files.assert_all_refuse("fifo").await;
    call(&files.search, json!({"pattern": "."})).await.unwrap();
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_task_shares_its_scratch_folder_among_its_tools_and_with_no_other_task() {
    let shell = shell("shell", None, Default::default()).unwrap();
    let read = read_file("read", None).unwrap();
    let task = CallContext::for_test();
    let ran = call_in(&task, &shell, json!({"command": "echo a | tee note; echo b >&2; exit 3"})).await.unwrap();
    assert_eq!((&ran["exit_code"], &ran["stdout"]), (&json!(3), &json!("a\n")));
    assert!(ran["stderr"].as_str().unwrap().ends_with("b\n"));
    assert_eq!(call_in(&task, &read, json!({"path": "note"})).await.unwrap()["content"], "a\n");

    assert!(call(&read, json!({"path": "note"})).await.is_err());
    let peek = format!("cat {}/note", task.scratch_dir().unwrap().display());
    assert_eq!(call(&shell, json!({"command": peek})).await.unwrap()["exit_code"], 1);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn the_shell_stays_in_its_root() {
    let files = Files::with(&[("a", "text")]);
    let shell = shell("shell", Some(files.root.clone()), Default::default()).unwrap();
    let ran = call(&shell, json!({"command": "mv a b; cat b ../secret"})).await.unwrap();
    assert_eq!((&ran["exit_code"], &ran["stdout"]), (&json!(1), &json!("text")));
}

#[tokio::test]
async fn a_page_is_read_as_text() {
    let page = "<script>hidden()</script><p>Fish &amp; chips<table><tr><td colspan=4000000000>cell</table>";
    let routes = Router::new()
        .route("/page", get(async move || Html(page)))
        .route("/deep", get(async || Html("<div>".repeat(1000))))
        .route("/latin", get(async || ([("content-type", "text/plain; charset=iso-8859-1")], &b"K\xf6ln <b>"[..])))
        .route("/binary", get(async || &b"\x89PNG\0"[..]));
    let origin = serve(routes).await;
    let fetch = fetch("fetch", vec!["127.0.0.1".to_owned()]).unwrap();
    let read = |path: &str| call(&fetch, json!({"url": format!("{origin}/{path}")}));

    let text = read("page").await.unwrap()["text"].to_string();
    assert!(text.contains("Fish & chips") && text.contains("cell") && !text.contains("hidden"), "{text}");
    assert_eq!(read("latin").await.unwrap()["text"], "Köln <b>");
    assert!(read("deep").await.unwrap_err().contains("nested too deeply"));
    assert!(read("binary").await.unwrap_err().contains("not text"));
    let part = call(&fetch, json!({"url": format!("{origin}/latin"), "start": 1, "max_chars": 2})).await.unwrap();
    assert_eq!((&part["text"], &part["next_start"]), (&json!("öl"), &json!(3)));
}

#[tokio::test]
async fn only_allowed_hosts_are_asked() {
    let (elsewhere, hits) = counting_server().await;
    let far = Redirect::to(&elsewhere);
    let routes = Router::new()
        .route("/end", get(async || "end"))
        .route("/near", get(async || Redirect::to("/end")))
        .route("/far", get(move || std::future::ready(far.clone())));
    let origin = serve(routes).await;
    let fetch = fetch("fetch", vec![origin.replace("http://", "")]).unwrap();

    assert_eq!(call(&fetch, json!({"url": format!("{origin}/near")})).await.unwrap()["text"], "end");
    for url in [elsewhere, format!("{origin}/far"), origin.replace("http", "ftp")] {
        assert!(call(&fetch, json!({"url": url})).await.unwrap_err().contains("is not allowed"), "{url}");
    }
    assert_eq!(hits.load(Ordering::SeqCst), 0);
}
