//! The strict mock provider of `tests/cli` as a program, for tests and benchmarks that are written in Python.
//!
//! It prints its address and key, and then one line of JSON for each request. Standard input says what to answer.
//! `strict_mock.py` is the other end.

#![allow(dead_code, unused_imports, reason = "it uses only a part of the shared modules")]

#[path = "../cli/support/dialect/mod.rs"]
mod dialect;
#[path = "../cli/support/gate.rs"]
mod gate;
#[path = "../cli/support/provider.rs"]
mod provider;
#[path = "../cli/support/reply.rs"]
mod reply;
#[path = "../cli/support/request.rs"]
mod request;

use std::collections::HashMap;
use std::io::{self, BufRead};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::{DefaultBodyLimit, State};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use axum::serve::ListenerExt;
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::mpsc;

// The shared modules import from `crate::support`.
use self::dialect::Dialect;
use self::provider::{KEY, Provider, refusal};
use self::reply::{Reply, Stop, Usage};
use self::request::{Item, Request};
use crate as support;

/// What to answer. After one that `stalls`, any second order with the same id sends the rest.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Order {
    id: u64,
    status: Option<u16>,
    text: String,
    tokens: Option<u64>,
    /// The arguments of each call to the tool `work`.
    calls: Vec<Value>,
    /// If set, all calls have this id.
    call_id: Option<String>,
    /// If set, these take the place of the reply's events.
    events: Option<Vec<Value>>,
    stalls: bool,
}

#[derive(Default)]
struct Shared {
    provider: Mutex<Provider>,
    last_id: AtomicU64,
    waiting: Mutex<HashMap<u64, mpsc::UnboundedSender<Order>>>,
}

/// One request that has been reported. Dropping it reports that the client has left, or has its answer.
struct Asked {
    id: u64,
    orders: mpsc::UnboundedReceiver<Order>,
    shared: Arc<Shared>,
}

impl Asked {
    fn new(shared: &Arc<Shared>, mut report: Value) -> Self {
        let id = shared.last_id.fetch_add(1, Relaxed);
        let (sender, orders) = mpsc::unbounded_channel();
        shared.waiting.lock().insert(id, sender);
        report["id"] = id.into();
        println!("{report}");
        Self { id, orders, shared: Arc::clone(shared) }
    }

    async fn order(&mut self) -> Order {
        self.orders.recv().await.unwrap_or_default()
    }
}

impl Drop for Asked {
    fn drop(&mut self) {
        self.shared.waiting.lock().remove(&self.id);
        println!("{}", json!({"closed": self.id}));
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> io::Result<()> {
    let socket = tokio::net::TcpSocket::new_v4()?;
    socket.bind(([127, 0, 0, 1], 0).into())?;
    let listener = socket.listen(4096)?;
    println!("{}", json!({"url": format!("http://{}", listener.local_addr()?), "key": KEY}));
    let shared = Arc::new(Shared::default());
    let app = Router::new().fallback(route).layer(DefaultBodyLimit::disable()).with_state(Arc::clone(&shared));
    tokio::spawn(axum::serve(listener.tap_io(|socket| drop(socket.set_nodelay(true))), app).into_future());
    let pass_on_orders = move || {
        for line in io::stdin().lock().lines() {
            let order: Order = serde_json::from_str(&line?)?;
            if let Some(request) = shared.waiting.lock().get(&order.id) {
                let _ = request.send(order);
            }
        }
        Ok(())
    };
    tokio::task::spawn_blocking(pass_on_orders).await?
}

async fn route(State(shared): State<Arc<Shared>>, http: Parts, body: Bytes) -> Response {
    let Some(dialect) = Dialect::at(http.uri.path()) else {
        let order = Asked::new(&shared, json!({"tool": http.uri.path()})).order().await;
        return (StatusCode::from_u16(order.status.unwrap_or(200)).unwrap(), "{}").into_response();
    };
    complete(&shared, dialect, &http, &body).await.unwrap_or_else(|why| {
        println!("{}", json!({"malformed": why}));
        refusal(dialect, &why)
    })
}

async fn complete(shared: &Arc<Shared>, dialect: Dialect, http: &Parts, body: &[u8]) -> Result<Response, String> {
    let request = dialect.read(&http.headers, body)?;
    let said = request.items.iter().filter(|item| matches!(item, Item::User(_) | Item::Assistant(_)));
    let report = json!({
        "model": request.model,
        "messages": said.map(Item::text).collect::<Vec<_>>(),
        "turn": request.turn() + 1,
        "after_failed_call": request.outcomes().last().is_some_and(Result::is_err),
        "input_tokens": request.input_tokens(),
        "max_output_tokens": request.max_output,
    });
    let mut asked = Asked::new(shared, report);
    let order = asked.order().await;
    let (stalls, reply) = (order.stalls, order.into_reply());
    let response = {
        let mut provider = shared.provider.lock();
        provider.script = Some(Box::new(move |_| reply.clone()));
        let (_, response) = provider.serve(dialect, &http.headers, body, 1)?;
        provider.requests.clear();
        response
    };
    if !stalls {
        return Ok(response);
    }
    // The second event of a chat's stream has the first half of the text.
    let (head, body) = response.into_parts();
    let mut rest = axum::body::to_bytes(body, usize::MAX).await.unwrap();
    let start = rest.split_to(memchr::memmem::find_iter(&rest, "\n\n").nth(1).map_or(0, |end| end + 2));
    let rest = stream::once(async move { (asked.order().await, rest).1 });
    Ok(Response::from_parts(head, Body::from_stream(stream::iter([start]).chain(rest).map(io::Result::Ok))))
}

impl Order {
    fn into_reply(self) -> Reply {
        if let Some(status) = self.status {
            return Reply::error(status, "error", &self.text);
        }
        let mut reply =
            self.calls.iter().fold(Reply::say(self.text), |reply, arguments| reply.and_call("work", arguments));
        reply = self.tokens.into_iter().fold(reply, Reply::output_tokens);
        reply = self.call_id.into_iter().fold(reply, |reply, id| reply.set("id", id));
        self.events.into_iter().fold(reply, |reply, events| reply.tamper(move |frames| frames.clone_from(&events)))
    }
}
