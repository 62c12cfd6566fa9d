//! An agent with one typed tool. It needs `ANTHROPIC_API_KEY`.

use regie::{Agent, Runtime, Usd, model::Model, tool::Tool};

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Place {
    /// The name of a city.
    city: String,
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let weather = Tool::function("get_weather", "Current weather in a city.", |place: Place, _| async move {
        Ok(format!("18 degrees and sunny in {}", place.city))
    });
    let agent = Agent::new("planner", Model::named("anthropic/claude-sonnet-4-6")?).tool(weather);
    let runtime = Runtime::builder().agent(agent).budget(Usd::new(1.0)).start().await?;
    let result = runtime.run("Is it picnic weather in Bonn?").await?;
    println!("{} ({:?})", result.answer()?, result.cost_usd);
    Ok(())
}
