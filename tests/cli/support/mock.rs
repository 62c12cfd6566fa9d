//! One loopback server that plays everything outside the binary: provider, tools and trace collector.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use axum::serve::ListenerExt;
use parking_lot::{Mutex, MutexGuard};
use tokio::net::TcpListener;
use tokio::runtime::Runtime;

use super::batches::{Account, Batches};
use super::gate::InFlight;
use super::provider::{Provider, refusal};
use super::{Answer, Dialect, Hit, Reply, Request, Span, collector, wait_until};

/// If it had to refuse a request as malformed, it fails the test when it is dropped.
pub struct Mock {
    pub url: String,
    shared: Arc<Shared>,
    _runtime: Runtime,
}

#[derive(Default)]
struct Shared {
    provider: Mutex<Provider>,
    batches: Mutex<Batches>,
    in_flight: Arc<AtomicUsize>,
    endpoints: Mutex<HashMap<String, Endpoint>>,
    exports: Mutex<Vec<Bytes>>,
    complaints: Mutex<Vec<String>>,
}

struct Endpoint {
    handler: Box<dyn FnMut(&Hit) -> Answer + Send>,
    hits: Vec<Arc<Hit>>,
    in_flight: Arc<AtomicUsize>,
}

impl Mock {
    pub fn start() -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let shared = Arc::new(Shared::default());
        let app = Router::new().fallback(route).layer(DefaultBodyLimit::disable()).with_state(shared.clone());
        runtime.spawn(axum::serve(listener.tap_io(|socket| drop(socket.set_nodelay(true))), app).into_future());
        Self { url, shared, _runtime: runtime }
    }

    /// Decides the provider's replies from now on. Without a script it says "done".
    pub fn script(&self, script: impl FnMut(&Request) -> Reply + Send + 'static) {
        self.shared.provider.lock().script = Some(Box::new(script));
    }

    pub fn batches(&self) -> MutexGuard<'_, Batches> {
        self.shared.batches.lock()
    }

    /// Takes over another mock's batches, files and bill.
    pub fn restore(&self, account: Account) {
        self.batches().restore(&mut self.shared.provider.lock(), account);
    }

    /// Serves `/tools/NAME` and everything below it.
    pub fn endpoint(&self, name: &str, handler: impl FnMut(&Hit) -> Answer + Send + 'static) {
        let endpoint = Endpoint { handler: Box::new(handler), hits: Vec::new(), in_flight: Arc::default() };
        self.shared.endpoints.lock().insert(name.to_owned(), endpoint);
    }

    /// The well-formed model requests, in order of arrival.
    pub fn requests(&self) -> Vec<Arc<Request>> {
        self.shared.provider.lock().requests.clone()
    }

    pub fn requests_where(&self, wanted: impl Fn(&Request) -> bool) -> Vec<Arc<Request>> {
        self.requests().into_iter().filter(|request| wanted(request)).collect()
    }

    #[track_caller]
    pub fn last_request(&self) -> Arc<Request> {
        self.requests().pop().expect("no request reached the provider")
    }

    /// Waits until no model request has come for this long, counting from now at the earliest.
    #[track_caller]
    pub fn wait_for_quiet(&self, quiet: Duration) {
        let start = Instant::now();
        let has_none_come = || self.requests().last().is_none_or(|request| request.at.elapsed() >= quiet);
        wait_until("the requests to stop", || start.elapsed() >= quiet && has_none_come());
    }

    /// How many requests were charged for.
    pub fn billed(&self) -> usize {
        self.requests_where(|request| request.cost > 0.0).len()
    }

    /// In dollars.
    pub fn bill(&self) -> f64 {
        self.requests().iter().map(|request| request.cost).sum()
    }

    pub fn bill_for(&self, prompt: &str) -> f64 {
        self.requests_where(|request| request.prompt() == prompt).iter().map(|request| request.cost).sum()
    }

    pub fn hits(&self, tool: &str) -> Vec<Arc<Hit>> {
        self.shared.endpoints.lock()[tool].hits.clone()
    }

    pub fn spans(&self) -> Vec<Span> {
        self.shared.exports.lock().iter().flat_map(|export| collector::decode(export)).collect()
    }

    /// All exported traces as text, in which any string that they hold can be found.
    pub fn exported(&self) -> String {
        String::from_utf8_lossy(&self.shared.exports.lock().concat()).into_owned()
    }
}

impl Drop for Mock {
    fn drop(&mut self) {
        if let Some(first) = self.shared.complaints.lock().first() {
            eprintln!("the mock refused a request: {first:.2000}");
            assert!(std::thread::panicking(), "every request must be well formed");
        }
    }
}

async fn route(State(shared): State<Arc<Shared>>, http: Parts, body: Bytes) -> Response {
    let path = http.uri.path().to_owned();
    if let Some(dialect) = Dialect::at(&path) {
        return serve_model(&shared, dialect, &http, &body).await;
    }
    if let Some(response) = shared.batches.lock().route(&mut shared.provider.lock(), &http, &body) {
        return response;
    }
    let tool = path.strip_prefix("/tools/").and_then(|rest| rest.split('/').next());
    if let Some((answer, _in_flight)) = tool.and_then(|tool| hit(&shared, tool, http, &body)) {
        return answer.send().await;
    }
    match path.as_str() {
        "/v1/traces" => shared.exports.lock().push(body),
        "/v1/metrics" => {}
        _ => {
            shared.complaints.lock().push(format!("nothing is served at {path}"));
            return StatusCode::NOT_FOUND.into_response();
        }
    }
    StatusCode::OK.into_response()
}

async fn serve_model(shared: &Shared, dialect: Dialect, http: &Parts, body: &[u8]) -> Response {
    let in_flight = InFlight::among(&shared.in_flight);
    let served = shared.provider.lock().serve(dialect, &http.headers, body, in_flight.count);
    match served {
        Ok((hold, response)) => {
            hold.wait().await;
            response
        }
        Err(why) => {
            shared.complaints.lock().push(format!("{why}\n{}", String::from_utf8_lossy(body)));
            refusal(dialect, &why)
        }
    }
}

fn hit(shared: &Shared, tool: &str, http: Parts, body: &[u8]) -> Option<(Answer, InFlight)> {
    let mut endpoints = shared.endpoints.lock();
    let endpoint = endpoints.get_mut(tool)?;
    let in_flight = InFlight::among(&endpoint.in_flight);
    let arguments = serde_json::from_slice(body).unwrap_or_default();
    let hit = Hit { http, arguments, at: Instant::now(), earlier: endpoint.hits.len(), in_flight: in_flight.count };
    let answer = (endpoint.handler)(&hit);
    endpoint.hits.push(Arc::new(hit));
    Some((answer, in_flight))
}
