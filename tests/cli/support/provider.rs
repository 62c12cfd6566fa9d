//! The model provider. It refuses what a real one would, follows its script otherwise, and keeps a bill.

use std::collections::{HashMap, HashSet, VecDeque};
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::http::HeaderMap;
use axum::response::Response;
use futures::{StreamExt, stream};
use serde_json::Value;

use super::dialect::{Checked, Draft, ensure};
use super::gate::Hold;
use super::reply::{ApiError, Delivery};
use super::request::tokens;
use super::{Dialect, Item, Reply, Request, Stop, Usage};

pub const KEY: &str = "sk-mock-5d0be1c7a94f2368";
const SEAL: &str = "sealed/";

/// Dollars per million tokens of input, output, cache reads and cache writes. With any model but
/// `large`, a thousand tokens of output cost ten cents.
pub(super) fn prices(model: &str) -> [f64; 4] {
    if model == "large" { [6.0, 200.0, 0.6, 7.5] } else { [4.0, 100.0, 0.4, 5.0] }
}

type Script = Box<dyn FnMut(&Request) -> Reply + Send>;

#[derive(Default)]
pub(super) struct Provider {
    pub script: Option<Script>,
    pub requests: Vec<Arc<Request>>,
    served: usize,
    attempts: HashMap<(String, usize), usize>,
    /// The context in which each piece of reasoning was written.
    seals: HashMap<String, u64>,
    /// The same for calls that came with reasoning, by id.
    sealed_calls: HashMap<String, u64>,
    has_paused: bool,
}

impl Provider {
    /// The response to a request and what it must wait for, or why the request is malformed.
    /// It is billed here, whether or not the client lives to read it.
    pub fn serve(
        &mut self,
        dialect: Dialect,
        headers: &HeaderMap,
        body: &[u8],
        in_flight: usize,
    ) -> Checked<(Hold, Response)> {
        let mut request = dialect.read(headers, body)?;
        let contexts = request.contexts();
        self.check_order(&request)?;
        self.check_reasoning(&request, &contexts)?;

        let attempts = self.attempts.entry((request.prompt().to_owned(), request.turn())).or_default();
        (request.attempt, request.in_flight) = (*attempts, in_flight);
        *attempts += 1;
        let reply = match &mut self.script {
            Some(script) => catch_unwind(AssertUnwindSafe(|| script(&request))).or(Err("the script panicked"))?,
            None => Reply::say("done"),
        };

        let streamed = request.stream && reply.error.is_none() && reply.delivery != Delivery::Unstreamed;
        let mut frames = match &reply.error {
            Some(error) => vec![dialect.error(error)],
            None => {
                let draft = self.draft(&request, &reply, contexts[request.items.len()]);
                request.cost = cost(&request.model, draft.usage);
                dialect.write(&draft, streamed)
            }
        };
        reply.tampering.iter().for_each(|tamper| tamper(&mut frames));
        self.requests.push(Arc::new(request));
        self.served += 1;
        Ok((reply.hold.clone(), respond(&reply, &frames, streamed)))
    }

    fn check_order(&self, request: &Request) -> Checked {
        ensure!(matches!(request.items.first(), Some(Item::User(_))), "the user must speak first");
        let (mut ids, mut unanswered, mut model_was_speaking) = (HashSet::new(), VecDeque::new(), false);
        for item in &request.items {
            if let Item::Result { id, envelope } = item {
                ensure!(unanswered.pop_front() == Some(id), "the result for `{id}` is unasked for or out of order");
                ensure!(is_envelope(envelope), "a result is no envelope: {envelope:.200}");
            } else {
                let same_reply = model_was_speaking && item.is_from_model();
                ensure!(same_reply || unanswered.is_empty(), "{item:?} comes before the results for {unanswered:?}");
            }
            if let Item::Call { id, .. } = item {
                ensure!(!id.is_empty() && ids.insert(id), "the call id `{id}` is empty or repeated");
                unanswered.push_back(id);
            }
            model_was_speaking = item.is_from_model();
        }
        ensure!(unanswered.is_empty(), "the calls {unanswered:?} have no result");
        ensure!(!model_was_speaking || self.has_paused, "the model cannot continue its own message");
        Ok(())
    }

    fn check_reasoning(&self, request: &Request, contexts: &[u64]) -> Checked {
        for (item, context) in request.items.iter().zip(contexts) {
            match item {
                Item::Reasoning(seal) => ensure!(
                    self.seals.get(seal) == Some(context),
                    "the reasoning `{seal}` is altered, another model's, or bound to a different conversation"
                ),
                other => ensure!(!other.text().contains(SEAL), "reasoning has leaked into {other:?}"),
            }
        }
        // Older reasoning may be dropped, but not that of the calls that are being answered.
        let Some(start) =
            request.items.windows(2).rposition(|pair| !pair[0].is_from_model() && pair[1].is_from_model())
        else {
            return Ok(());
        };
        let (reply, context) = (&request.items[start + 1..], contexts[start + 1]);
        let was_sealed =
            |item: &Item| matches!(item, Item::Call { id, .. } if self.sealed_calls.get(id) == Some(&context));
        let is_lost = reply.iter().any(was_sealed) && !matches!(reply[0], Item::Reasoning(_));
        ensure!(!is_lost, "the reasoning that led to the last calls is missing");
        Ok(())
    }

    fn draft(&mut self, request: &Request, reply: &Reply, context: u64) -> Draft {
        let serial = self.served;
        let (mut text, mut calls) = (reply.text.clone(), reply.calls.clone());
        let written = text.len() + calls.iter().map(|call| call.arguments.len()).sum::<usize>();
        let output = reply.output_tokens.unwrap_or(tokens(written));
        let mut usage = reply.usage.unwrap_or(Usage { input: request.input_tokens(), output, ..Usage::default() });
        let mut stop = reply.stop.unwrap_or(if calls.is_empty() { Stop::End } else { Stop::Calls });
        if usage.output > request.max_output {
            (text, calls, stop, usage.output) = ("Well,".into(), Vec::new(), Stop::Length, request.max_output);
        }
        self.has_paused |= stop == Stop::Other("pause_turn");

        let seal = reply.reasoned.then(|| format!("{SEAL}{serial}+=="));
        self.seals.extend(seal.clone().map(|seal| (seal, context)));
        for (n, call) in calls.iter_mut().enumerate() {
            call.id = format!("call_{serial}_{n}");
            self.sealed_calls.extend(reply.reasoned.then(|| (call.id.clone(), context)));
        }
        Draft { serial, model: request.model.clone(), text, calls, seal, stop, usage }
    }
}

pub(super) fn refusal(dialect: Dialect, why: &str) -> Response {
    let error = ApiError { status: 400, code: "invalid_request_error".into(), message: why.into() };
    Response::builder().status(error.status).body(dialect.error(&error).to_string().into()).unwrap()
}

fn is_envelope(text: &str) -> bool {
    let envelope: Value = serde_json::from_str(text).unwrap_or_default();
    match (envelope["success"].as_bool(), envelope.get("data"), envelope.get("error")) {
        (Some(success), Some(data), Some(error)) => success || (data.is_null() && error.is_string()),
        _ => false,
    }
}

fn cost(model: &str, usage: Usage) -> f64 {
    let counts =
        [usage.input - usage.cache_read - usage.cache_write, usage.output, usage.cache_read, usage.cache_write];
    counts.iter().zip(prices(model)).map(|(&count, price)| count as f64 * price / 1e6).sum()
}

fn respond(reply: &Reply, frames: &[Value], streamed: bool) -> Response {
    // A string frame goes out bare, as `[DONE]` does.
    let encode = |frame: &Value| {
        let data = frame.as_str().map_or_else(|| frame.to_string(), str::to_owned);
        match frame["type"].as_str() {
            _ if !streamed => data,
            Some(kind) => format!("event: {kind}\ndata: {data}\n\n"),
            None => format!("data: {data}\n\n"),
        }
    };
    let mut response = Response::builder()
        .status(reply.error.as_ref().map_or(200, |error| error.status))
        .header("content-type", if streamed { "text/event-stream" } else { "application/json" });
    for (name, value) in &reply.headers {
        response = response.header(*name, value);
    }
    response.body(deliver(frames.iter().map(encode).collect(), reply.delivery)).unwrap()
}

fn deliver(text: String, delivery: Delivery) -> Body {
    let after = |millis, chunk: io::Result<Bytes>| async move {
        tokio::time::sleep(Duration::from_millis(millis)).await;
        chunk
    };
    match delivery {
        Delivery::Whole | Delivery::Unstreamed => text.into(),
        Delivery::Trickle => {
            let chunks: Vec<_> = text.replace('\n', "\r\n").as_bytes().chunks(2).map(Bytes::copy_from_slice).collect();
            Body::from_stream(stream::iter(chunks).then(|chunk| async {
                tokio::task::yield_now().await;
                io::Result::Ok(chunk)
            }))
        }
        Delivery::Reset => {
            let chunks = [Ok(text.into()), Err(io::ErrorKind::ConnectionReset.into())];
            Body::from_stream(stream::iter(chunks).then(move |chunk| after(50, chunk)))
        }
        Delivery::AfterComments(count) => {
            let chunks = stream::repeat(Bytes::from(": working\n\n")).take(count).chain(stream::iter([text.into()]));
            Body::from_stream(chunks.then(move |chunk| after(50, Ok(chunk))))
        }
        Delivery::Stall(filler) => {
            let chunks = stream::iter([Bytes::from(text)]).chain(stream::repeat(Bytes::from(filler)));
            Body::from_stream(chunks.then(move |chunk| after(50, Ok(chunk))))
        }
    }
}
