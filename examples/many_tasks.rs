//! A stream of tasks under a budget, on the simulated model. Tasks are read only as there is room.

use futures::{StreamExt, stream};
use regie::model::{Api, Price, Provider};
use regie::sim::{Settings, Simulator};
use regie::tool::Tool;
use regie::{Agent, Runtime, Task, Usd};

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Order {
    /// The order's number.
    number: u32,
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let simulator = Simulator::start(Settings::default(), ([127, 0, 0, 1], 0).into()).await?;
    let provider = Provider::new("sim", Api::OpenAiChat, &simulator.base_url())?;
    let track = Tool::function("track", "Where an order is.", |order: Order, _| async move {
        Ok(format!("Order {} has shipped.", order.number))
    });
    let agent = Agent::new("support", provider.model("demo").price(Price::per_million(0.1, 0.5))).tool(track);
    let runtime = Runtime::builder().agent(agent).concurrency(100).budget(Usd::new(20.0)).start().await?;

    let tasks = (1..=1000).map(|number| Task::new(format!("Where is order {number}?")).id(number.to_string()));
    let mut results = std::pin::pin!(runtime.run_all(stream::iter(tasks)));
    let mut completed = 0;
    while let Some(result) = results.next().await {
        // An error means that the runtime has stopped. A task that fails is a result like any other.
        let result = result?;
        match result.error {
            None => completed += 1,
            Some(error) => println!("Task {} failed: {error}", result.id),
        }
    }
    println!("{completed} tasks completed for {} (simulated).", runtime.stats().spent_usd);
    runtime.shutdown().await;
    Ok(())
}
