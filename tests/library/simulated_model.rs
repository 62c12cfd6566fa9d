//! The simulated model, over HTTP.

use std::time::Duration;

use serde_json::{Value, json};

use regie::Rate;
use regie::sim::{Settings, Simulator};

async fn try_start(change: impl FnOnce(&mut Settings)) -> std::io::Result<Simulator> {
    let mut settings = Settings::default();
    settings.latency = Duration::ZERO;
    change(&mut settings);
    Simulator::start(settings, ([127, 0, 0, 1], 0).into()).await
}

async fn start(change: impl FnOnce(&mut Settings)) -> Simulator {
    try_start(change).await.unwrap()
}

fn client() -> reqwest::Client {
    reqwest::Client::builder().no_proxy().build().unwrap()
}

fn hello() -> Value {
    json!({"model": "small", "messages": [{"role": "user", "content": "Hello"}]})
}

async fn post(client: &reqwest::Client, simulator: &Simulator, body: &Value) -> reqwest::Response {
    client.post(format!("{}/chat/completions", simulator.base_url())).body(body.to_string()).send().await.unwrap()
}

async fn json(response: reqwest::Response) -> Value {
    serde_json::from_slice(&response.bytes().await.unwrap()).unwrap()
}

#[tokio::test]
async fn the_bill_is_the_usage_that_replies_report() {
    let simulator = start(|settings| settings.output_tokens = Some(70)).await;
    let reply = json(post(&client(), &simulator, &hello()).await).await;
    assert_eq!(reply["model"], "small");
    assert!(reply["choices"][0]["message"]["content"].as_str().unwrap().starts_with("[simulated]"));
    assert_eq!(reply["usage"]["completion_tokens"], 70);

    let served = json(client().get(simulator.base_url().replace("/v1", "/stats")).send().await.unwrap()).await;
    assert_eq!(served, json!(simulator.stats()));
    assert_eq!((&served["served"], &served["output_tokens"]), (&json!(1), &json!(70)));
    assert_eq!(served["input_tokens"], reply["usage"]["prompt_tokens"]);
}

#[tokio::test]
async fn a_stream_has_the_calls_then_the_finish_then_the_usage() {
    let simulator = start(|_| ()).await;
    let mut request = hello();
    request["tools"] = json!([{"type": "function", "function": {"name": "now"}}]);
    request["stream"] = true.into();
    request["stream_options"] = json!({"include_usage": true});
    let body = post(&client(), &simulator, &request).await.text().await.unwrap();
    let events = body.strip_suffix("data: [DONE]\n\n").unwrap().split_terminator("\n\n");
    let events: Vec<Value> = events.map(|event| serde_json::from_str(&event["data: ".len()..]).unwrap()).collect();
    let call = &events[0]["choices"][0]["delta"]["tool_calls"][1];
    assert_eq!((&call["index"], &call["function"]), (&json!(1), &json!({"name": "now", "arguments": "{}"})));
    assert_eq!(events[1]["choices"][0]["finish_reason"], "tool_calls");
    assert_eq!(events[2]["choices"], json!([]));
    assert_eq!(events[2]["usage"]["completion_tokens"], simulator.stats().output_tokens);
}

#[tokio::test]
async fn requests_beyond_the_rate_are_refused_and_not_billed() {
    for rate_headers in [true, false] {
        let simulator = start(|settings| {
            (settings.rate_limit, settings.rate_headers) = (Some(Rate::per_minute(2.0)), rate_headers)
        })
        .await;
        let first = post(&client(), &simulator, &hello()).await;
        let announced = first.headers().get("x-ratelimit-limit-requests").map(|limit| limit.to_str().unwrap());
        assert_eq!(announced, rate_headers.then_some("2"));
        let billed = simulator.stats().input_tokens;

        let second = post(&client(), &simulator, &hello()).await;
        assert_eq!(second.status(), 429);
        assert!((1..=30).contains(&second.headers()["retry-after"].to_str().unwrap().parse::<u32>().unwrap()));
        let stats = simulator.stats();
        assert_eq!((stats.requests, stats.served, stats.rate_limited, stats.input_tokens), (2, 1, 1, billed));
    }
}

#[tokio::test]
async fn failures_and_bad_requests_are_errors_in_the_usual_shape() {
    let simulator = start(|settings| settings.error_rate = 1.0).await;
    assert!(matches!(post(&client(), &simulator, &hello()).await.status().as_u16(), 500 | 503));
    let refused = post(&client(), &simulator, &json!({"model": "small"})).await;
    assert_eq!(refused.status(), 400);
    assert!(json(refused).await["error"]["message"].as_str().unwrap().contains("messages"));
    assert_eq!((simulator.stats().failed, simulator.stats().output_tokens), (2, 0));
}

#[tokio::test]
async fn one_http2_connection_carries_hundreds_of_requests_at_once() {
    let simulator = start(|settings| settings.latency = Duration::from_secs(3600)).await;
    let client = reqwest::Client::builder().no_proxy().http2_prior_knowledge().build().unwrap();
    let request = hello();
    let all_arrived = async {
        while simulator.stats().peak_in_flight < 500 {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    let replies = futures::future::join_all((0..500).map(|_| post(&client, &simulator, &request)));
    tokio::select! {
        _ = replies => panic!("no latency"),
        arrived = tokio::time::timeout(Duration::from_secs(30), all_arrived) => arrived.unwrap(),
    }
}

#[tokio::test]
async fn settings_out_of_range_are_named() {
    let started = try_start(|settings| settings.error_rate = 5.0).await;
    assert!(started.unwrap_err().to_string().contains("`error_rate`"));
}
