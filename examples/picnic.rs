//! "Check the weather, and if it is fine book a picnic", with an approval before the booking.
//!
//! The model is a script, so no key is needed. `Model::named("anthropic/claude-sonnet-4-6")?` is a real one.

use regie::model::Scripted;
use regie::tool::Tool;
use regie::{Agent, Decision, Reply, Runtime};
use serde_json::json;

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Place {
    /// The name of a city.
    city: String,
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Booking {
    /// The name of a park.
    park: String,
    /// How many people will come.
    guests: u32,
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let weather = Tool::function("get_weather", "Current weather in a city.", |place: Place, _| async move {
        Ok(json!({"city": place.city, "degrees": 23, "sky": "clear"}))
    });
    let book = Tool::function("book_picnic", "Books a picnic table.", |booking: Booking, _| async move {
        Ok(format!("Booked for {} in the {}.", booking.guests, booking.park))
    });
    let model = Scripted::new([
        Reply::call("get_weather", json!({"city": "Bonn"})),
        Reply::call("book_picnic", json!({"park": "Rheinaue", "guests": 4})),
        Reply::answer("It is 23 degrees and clear, so I booked a table in the Rheinaue."),
    ]);
    let agent = Agent::new("planner", model.into_model())
        .tool(weather.idempotent(true))
        .tool(book.approval(true).preview("A table for {{ guests }} in the {{ park }}"));

    // The task is parked meanwhile, so this may take as long as a person needs.
    let builder = Runtime::builder().agent(agent).approver(|approval| async move {
        println!("Asked to approve: {}", approval.preview.unwrap_or(approval.tool));
        let is_small = approval.arguments["guests"].as_u64().is_some_and(|guests| guests <= 8);
        Some(if is_small { Decision::Approve } else { Decision::Deny(Some("at most 8 guests".into())) })
    });
    let runtime = builder.start().await?;
    let result = runtime.run("Check the weather in Bonn, and if it is fine book a picnic for four.").await?;
    println!("{}", result.answer()?);
    Ok(())
}
