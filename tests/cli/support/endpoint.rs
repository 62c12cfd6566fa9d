//! The far side of an HTTP tool.

use std::time::{Duration, Instant};

use axum::http::request::Parts;
use axum::response::Response;
use serde_json::Value;

use super::gate::{Gate, Hold};

/// One request to a tool.
#[derive(Debug)]
pub struct Hit {
    pub http: Parts,
    /// The JSON body, or null.
    pub arguments: Value,
    pub at: Instant,
    /// How many hits on this tool came before.
    pub earlier: usize,
    /// How many hits on this tool were unanswered when this one came, itself included.
    pub in_flight: usize,
}

impl Hit {
    #[track_caller]
    pub fn header(&self, name: &str) -> &str {
        self.http.headers.get(name).unwrap_or_else(|| panic!("there is no header `{name}`")).to_str().unwrap()
    }
}

#[derive(Clone, Debug)]
pub struct Answer {
    status: u16,
    body: String,
    headers: Vec<(&'static str, String)>,
    hold: Hold,
}

impl Answer {
    pub fn json(data: impl Into<Value>) -> Self {
        Self::text(200, &data.into().to_string()).header("content-type", "application/json")
    }

    pub fn text(status: u16, body: &str) -> Self {
        Self { status, body: body.to_owned(), headers: Vec::new(), hold: Hold::default() }
    }

    pub fn echo(hit: &Hit) -> Self {
        Self::json(hit.arguments.clone())
    }

    pub fn never() -> Self {
        Self::json("too late").behind(&Gate::closed())
    }

    pub fn header(mut self, name: &'static str, value: impl ToString) -> Self {
        self.headers.push((name, value.to_string()));
        self
    }

    pub fn behind(mut self, gate: &Gate) -> Self {
        self.hold.gate = Some(gate.clone());
        self
    }

    pub fn after_ms(mut self, millis: u64) -> Self {
        self.hold.delay = Duration::from_millis(millis);
        self
    }

    pub(super) async fn send(self) -> Response {
        self.hold.wait().await;
        let head = Response::builder().status(self.status);
        let head = self.headers.into_iter().fold(head, |head, (name, value)| head.header(name, value));
        head.body(self.body.into()).unwrap()
    }
}
