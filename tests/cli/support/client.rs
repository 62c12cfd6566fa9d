//! A blocking HTTP client for the server.

use std::sync::Arc;

use reqwest::header::{CONTENT_TYPE, HeaderMap};
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use super::Row;
use super::process::{PATIENCE, wait_until};

#[derive(Clone)]
pub struct Client {
    url: String,
    headers: HeaderMap,
    http: reqwest::Client,
    runtime: Arc<Runtime>,
}

/// Requests as they are.
impl Client {
    pub(super) fn new(url: &str) -> Self {
        // Its worker closes a dropped response's connection even while the test is not in a call.
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        // No connection is used twice, since the server may close one whose body it refused to read.
        let builder = reqwest::Client::builder().pool_max_idle_per_host(0);
        let http = builder.no_proxy().tls_certs_only([]).timeout(PATIENCE).build().unwrap();
        Self { url: url.to_owned(), headers: HeaderMap::new(), http, runtime: Arc::new(runtime) }
    }

    /// A client that also sends this header.
    pub fn with_header(&self, name: &'static str, value: &str) -> Self {
        let mut client = self.clone();
        client.headers.insert(name, value.parse().unwrap());
        client
    }

    pub fn with_token(&self, token: &str) -> Self {
        self.with_header("authorization", &format!("Bearer {token}"))
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Response {
        self.send(self.request(Method::GET, path))
    }

    #[track_caller]
    pub fn post(&self, path: &str, body: Value) -> Response {
        self.send(self.request(Method::POST, path).header(CONTENT_TYPE, "application/json").body(body.to_string()))
    }

    #[track_caller]
    pub fn delete(&self, path: &str) -> Response {
        self.send(self.request(Method::DELETE, path))
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("{}{path}", self.url)).headers(self.headers.clone())
    }

    #[track_caller]
    fn send(&self, request: RequestBuilder) -> Response {
        // `send` sets a timer, so it has to be called inside the runtime.
        let http = self.runtime.block_on(async { request.send().await }).expect("the server should answer");
        Response { status: http.status().as_u16(), http, runtime: self.runtime.clone() }
    }
}

/// Requests that must succeed.
impl Client {
    /// Submits a task, and does not wait for it.
    #[track_caller]
    pub fn submit(&self, task: Value) {
        let response = self.post("/v1/tasks", task);
        let status = response.status;
        assert!(matches!(status, 200 | 202), "the task got {status}: {}", response.text());
    }

    /// Submits a task, and waits for its end.
    #[track_caller]
    pub fn run(&self, task: Value) -> Row {
        Row::from(self.post("/v1/tasks?wait=true", task).json(200))
    }

    #[track_caller]
    pub fn task(&self, id: &str) -> Row {
        Row::from(self.get(&format!("/v1/tasks/{id}")).json(200))
    }

    /// Waits for the end of a task that was submitted before.
    #[track_caller]
    pub fn result(&self, id: &str) -> Row {
        let last = self.get(&format!("/v1/tasks/{id}/events")).events().last().expect("a task has events");
        assert_eq!(last.name, "result", "{last:?}");
        self.task(id)
    }

    /// The ids on the first page of tasks for this query.
    #[track_caller]
    pub fn ids(&self, query: &str) -> Vec<String> {
        let page = self.get(&format!("/v1/tasks?{query}")).json(200);
        page["tasks"].as_array().unwrap().iter().map(|task| task["id"].as_str().unwrap().to_owned()).collect()
    }

    #[track_caller]
    pub fn approvals(&self) -> Vec<Value> {
        serde_json::from_value(self.get("/v1/approvals").json(200)["approvals"].take()).unwrap()
    }

    /// Waits until a call or a question of this task waits for a person, and returns the path that decides it.
    #[track_caller]
    pub fn approval_path(&self, task: &str) -> String {
        let find = || self.approvals().into_iter().find(|approval| approval["task"] == task);
        wait_until("a waiting call", || find().is_some());
        format!("/v1/approvals/{}", find().unwrap()["id"].as_str().unwrap())
    }

    #[track_caller]
    pub fn approve(&self, task: &str) {
        assert_eq!(self.post(&self.approval_path(task), json!({"decision": "approve"})).status, 204);
    }
}

/// A response whose body is still to be read. Dropping it hangs up.
pub struct Response {
    pub status: u16,
    http: reqwest::Response,
    runtime: Arc<Runtime>,
}

impl Response {
    #[track_caller]
    pub fn header(&self, name: &str) -> &str {
        self.http.headers().get(name).unwrap_or_else(|| panic!("there is no header `{name}`")).to_str().unwrap()
    }

    pub fn text(self) -> String {
        self.runtime.block_on(self.http.text()).unwrap()
    }

    /// The body of a response that must have this status.
    #[track_caller]
    pub fn json(self, expected: u16) -> Value {
        let status = self.status;
        let text = self.text();
        assert_eq!(status, expected, "wrong status with: {text:.2000}");
        serde_json::from_str(&text).expect("the body is JSON")
    }

    /// The message of an error that must have this status.
    #[track_caller]
    pub fn error(self, expected: u16) -> String {
        let body = self.json(expected);
        assert!(body["error"]["type"].is_string(), "{body}");
        body["error"]["message"].as_str().expect("an error has a message").to_owned()
    }

    #[track_caller]
    pub fn events(self) -> Events {
        assert_eq!((self.status, self.header("content-type")), (200, "text/event-stream"));
        Events { response: self, unread: Vec::new() }
    }
}

/// Server-sent events, as they arrive.
pub struct Events {
    response: Response,
    unread: Vec<u8>,
}

/// A field that the event lacks is empty.
#[derive(Debug, Default, PartialEq)]
pub struct Event {
    pub name: String,
    pub id: String,
    pub data: String,
}

impl Event {
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.data).expect("the data is JSON")
    }
}

impl Events {
    fn next_line(&mut self) -> Option<String> {
        loop {
            if let Some(end) = self.unread.iter().position(|&byte| byte == b'\n') {
                let mut line: Vec<u8> = self.unread.drain(..=end).collect();
                line.pop();
                return Some(String::from_utf8(line).unwrap());
            }
            let chunk = self.response.runtime.block_on(self.response.http.chunk()).expect("the stream broke")?;
            self.unread.extend_from_slice(&chunk);
        }
    }
}

impl Iterator for Events {
    type Item = Event;

    fn next(&mut self) -> Option<Event> {
        let mut event = Event::default();
        loop {
            let line = self.next_line()?;
            match line.split_once(": ") {
                Some(("event", name)) => event.name = name.to_owned(),
                Some(("id", id)) => event.id = id.to_owned(),
                Some(("data", data)) => event.data = data.to_owned(),
                // A keep-alive comment is followed by a blank line too.
                _ if line.is_empty() && !event.data.is_empty() => return Some(event),
                _ => {}
            }
        }
    }
}
