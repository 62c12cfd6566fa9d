//! What the runtime itself costs, with models and tools that take no time.

use std::time::Duration;

use axum::serve::ListenerExt;
use bytes::Bytes;
use criterion::measurement::WallTime;
use criterion::{BenchmarkGroup, Criterion, SamplingMode, Throughput};
use futures::future::join_all;
use opentelemetry::trace::TracerProvider;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{SdkTracerProvider, SpanData, SpanExporter};
use regie::model::{Api, Model, ModelClient, ModelError, Price, Provider, Request};
use regie::sim::{Settings, Simulator};
use regie::tool::Tool;
use regie::{Agent, Reply, Runtime, Task, Usage, Usd};
use serde_json::json;
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Runtime as Tokio};
use tokio::sync::Barrier;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Place {
    city: String,
}

/// Makes its calls and then answers. No task gets its first reply before all of its batch have
/// asked, so they are all live at once.
struct InProcess {
    calls: Reply,
    batch: Barrier,
}

#[regie::async_trait]
impl ModelClient for InProcess {
    async fn complete(&self, request: Request<'_>) -> Result<Reply, ModelError> {
        let reply = if request.messages().len() == 1 {
            self.batch.wait().await;
            self.calls.clone()
        } else {
            Reply::answer("Take an umbrella.")
        };
        Ok(reply.with_usage(Usage::new(100, 10)))
    }
}

fn in_process(live: usize, calls: usize) -> Model {
    let add = |reply: Reply, _| reply.and_call("get_weather", json!({"city": "Bonn"}));
    Model::new("bench", "model", InProcess { calls: (0..calls).fold(Reply::default(), add), batch: Barrier::new(live) })
}

#[derive(Debug)]
struct Discard;

impl SpanExporter for Discard {
    async fn export(&self, _: Vec<SpanData>) -> OTelSdkResult {
        Ok(())
    }
}

fn one_thread() -> Tokio {
    Builder::new_current_thread().enable_all().build().unwrap()
}

/// Batches of `live` tasks, each of which starts with `history` earlier exchanges.
struct Load {
    model: Model,
    live: usize,
    history: usize,
}

impl Load {
    fn in_process(live: usize, calls: usize) -> Self {
        Self { model: in_process(live, calls), live, history: 0 }
    }

    /// Validation, timeouts and the budget are all on.
    fn measure(self, group: &mut BenchmarkGroup<'_, WallTime>, name: impl ToString, tokio: &Tokio) {
        let Self { model, live, history } = self;
        let weather =
            Tool::function("get_weather", "Current weather.", |place: Place, _| async move { Ok(place.city) });
        let agent = Agent::new("weather", model.price(Price::per_million(0.1, 0.5))).tool(weather).stuck_after(0);
        let builder = Runtime::builder().agent(agent).concurrency(live).budget(Usd::new(1e6));
        let runtime = tokio.block_on(builder.start()).unwrap();
        let said = "A sentence of an earlier turn. ".repeat(16);
        let task = || (0..history).fold(Task::new("Weather in Bonn?"), |task, _| task.after(&said, &said));

        group.sampling_mode(SamplingMode::Flat).bench_function(name.to_string(), |bencher| {
            bencher.iter(|| {
                let (runtime, tasks) = (runtime.clone(), Vec::from_iter((0..live).map(|_| task())));
                // Spawned, so that only the runtime's own threads do any work.
                let batch = tokio.spawn(async move { join_all(tasks.into_iter().map(|task| runtime.run(task))).await });
                for result in tokio.block_on(batch).unwrap() {
                    assert_eq!(result.unwrap().error, None);
                }
            });
        });
        tokio.block_on(runtime.shutdown());
    }
}

fn live_agents(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("tasks_at_live_agents");
    for live in [1, 100, 10_000] {
        Load::in_process(live, 1).measure(group.throughput(Throughput::Elements(live as u64)), live, &one_thread());
    }
}

fn fan_out(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("calls_at_fan_out");
    for calls in [1, 8, 64] {
        Load::in_process(1, calls).measure(group.throughput(Throughput::Elements(calls as u64)), calls, &one_thread());
    }
}

/// Over HTTP, so that encoding counts. So does the time that the simulated model takes to read it.
fn history(criterion: &mut Criterion) {
    let (tokio, mut settings) = (one_thread(), Settings::default());
    (settings.latency, settings.turns, settings.calls) = (Duration::ZERO, 10, 1);
    let mut group = criterion.benchmark_group("turns_at_history");
    group.throughput(Throughput::Elements(settings.turns.into()));
    let simulator = tokio.block_on(Simulator::start(settings, ([127, 0, 0, 1], 0).into())).unwrap();
    let provider = Provider::new("bench", Api::OpenAiChat, &simulator.base_url()).unwrap();
    for (name, history) in [("short", 0), ("long", 200)] {
        Load { model: provider.model("model"), live: 1, history }.measure(&mut group, name, &tokio);
    }
}

const STREAM_EVENTS: usize = 10_000;

/// One reply in a dialect: what comes before its text, an event with one token, and what ends it.
fn stream_of(api: Api) -> String {
    let (start, token, end) = match api {
        Api::Anthropic => (
            vec![
                json!({"type": "message_start", "message": {"model": "model", "usage": {"input_tokens": 9}}}),
                json!({"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}),
            ],
            json!({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": " word"}}),
            vec![
                json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 9}}),
                json!({"type": "message_stop"}),
            ],
        ),
        Api::OpenAiResponses => (
            vec![],
            json!({
                "type": "response.output_text.delta", "sequence_number": 7, "item_id": "msg_0123456789abcdef",
                "output_index": 0, "content_index": 0, "delta": " word", "logprobs": [],
            }),
            vec![json!({"type": "response.completed", "response": {
                "status": "completed", "usage": {"input_tokens": 9, "output_tokens": 9},
                "output": [{"type": "message", "content": [{"type": "output_text", "text": " word".repeat(STREAM_EVENTS)}]}],
            }})],
        ),
        _ => (
            vec![],
            json!({
                "id": "chatcmpl-0123456789abcdef", "object": "chat.completion.chunk", "created": 1_798_000_000, "model": "model",
                "choices": [{"index": 0, "delta": {"content": " word"}, "finish_reason": null}],
            }),
            vec![
                json!({"choices": [{"delta": {}, "finish_reason": "stop"}], "usage": {"prompt_tokens": 9, "completion_tokens": 9}}),
            ],
        ),
    };
    let events = start.iter().chain(std::iter::repeat_n(&token, STREAM_EVENTS)).chain(&end);
    events.map(|event| format!("data: {event}\n\n")).collect()
}

/// The stream comes in one write, so that reading it counts and the socket hardly does.
fn streams(criterion: &mut Criterion) {
    let tokio = one_thread();
    let mut group = criterion.benchmark_group("events_of_a_stream");
    group.throughput(Throughput::Elements(STREAM_EVENTS as u64));
    for (name, api) in [("chat", Api::OpenAiChat), ("responses", Api::OpenAiResponses), ("anthropic", Api::Anthropic)] {
        let reply = ([("content-type", "text/event-stream")], Bytes::from(stream_of(api)));
        let listener = tokio.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let provider = Provider::new("bench", api, &format!("http://{}", listener.local_addr().unwrap())).unwrap();
        let server = axum::Router::new().fallback(move |_: Bytes| std::future::ready(reply.clone()));
        tokio.spawn(async move { axum::serve(listener.tap_io(|socket| drop(socket.set_nodelay(true))), server).await });
        Load { model: provider.model("model"), live: 1, history: 0 }.measure(&mut group, name, &tokio);
    }
}

fn threads(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("tasks_at_worker_threads");
    for threads in [1, 2] {
        let tokio = Builder::new_multi_thread().worker_threads(threads).enable_all().build().unwrap();
        Load::in_process(1000, 1).measure(group.throughput(Throughput::Elements(1000)), threads, &tokio);
    }
}

fn traces(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("tasks_with_tracing");
    Load::in_process(100, 1).measure(group.throughput(Throughput::Elements(100)), "off", &one_thread());

    // The layer is set up as in `regie::telemetry::Telemetry`.
    let provider = SdkTracerProvider::builder().with_batch_exporter(Discard).build();
    let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("regie"));
    let layer = layer.with_location(false).with_threads(false).with_target(false);
    let layer = layer.with_tracked_inactivity(false).with_context_activation(false);
    let only_ours = Targets::new().with_target("regie", tracing::Level::INFO);
    let _tracing = tracing::subscriber::set_default(tracing_subscriber::registry().with(layer).with(only_ours));
    Load::in_process(100, 1).measure(&mut group, "on", &one_thread());
}

fn main() {
    let quick = Criterion::default().sample_size(10).warm_up_time(Duration::from_millis(500));
    let mut criterion = quick.measurement_time(Duration::from_secs(2)).configure_from_args();
    // Tracing comes last, since spans stay a little dearer once there has been a subscriber.
    for bench in [live_agents, fan_out, history, streams, threads, traces] {
        bench(&mut criterion);
    }
    criterion.final_summary();
}
