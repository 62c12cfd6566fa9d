//! Regie's runner for the race in `benches/race`, through the public API, with actors, validation,
//! timeouts and budgets on. `--stream` asks for streamed replies, and `--h2c` for HTTP/2.

use std::error::Error;
use std::time::Duration;

use futures::{StreamExt, stream};
use regie::model::{Api, Price, Provider};
use regie::tool::Tool;
use regie::{Agent, Runtime, Usd};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Place {
    city: String,
}

#[derive(serde::Serialize)]
struct Weather {
    city: String,
    temp: u8,
    sky: &'static str,
    #[serde(skip_serializing_if = "str::is_empty")]
    pad: &'static str,
}

fn number(name: &str) -> Result<usize, Box<dyn Error>> {
    Ok(std::env::var(name).map_err(|_| format!("{name} is not set"))?.parse()?)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let has_flag = |flag: &str| std::env::args().any(|argument| argument == flag);
    let pad: &str = "x".repeat(number("RACE_RESULT_BYTES")?).leak();
    let weather =
        Tool::function("get_weather", "Get the current weather for a city.", move |place: Place, _| async move {
            Ok(Weather { city: place.city, temp: 18, sky: "clear", pad })
        });
    let provider = Provider::new("race", Api::OpenAiChat, &std::env::var("RACE_BASE_URL")?)?.api_key("race")?;
    let model = provider.stream(has_flag("--stream")).h2c(has_flag("--h2c")).model("race-model");
    let agent = Agent::new("weather", model.price(Price::per_million(0.1, 0.5)))
        .system("You are a weather assistant. Use the tool, then answer briefly.")
        .tool(weather.idempotent(true))
        .max_turns(number("RACE_MAX_TURNS")?.try_into()?)
        .timeout(Duration::from_secs(600));
    let builder = Runtime::builder().agent(agent).concurrency(number("RACE_CONCURRENCY")?).budget(Usd::new(1e6));
    let runtime = builder.start().await?;

    let prompts = (0..number("RACE_TASKS")?).map(|n| format!("Task {n}: what is the weather in my cities?"));
    let mut results = std::pin::pin!(runtime.run_all(stream::iter(prompts)));
    while let Some(result) = results.next().await {
        let answer = result?.answer()?;
        if !answer.contains("umbrella") {
            return Err(format!("wrong answer: {answer}").into());
        }
    }
    // Teardown is not part of the race.
    std::process::exit(0)
}
