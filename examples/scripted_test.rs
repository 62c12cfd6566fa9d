//! How to test an agent of your own with no network: give it a scripted model, and check what it does.
//! In your crate, `main` would be a `#[tokio::test]`.

use regie::model::{Model, Scripted};
use regie::tool::{Tool, ToolError};
use regie::{Agent, Message, Reply, Runtime};
use serde_json::json;

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Refund {
    /// The amount in dollars.
    usd: u32,
}

/// The code under test. It takes its model as a parameter.
fn support_agent(model: Model) -> Agent {
    Agent::new("support", model).tool(Tool::function("refund", "Refunds an order.", |refund: Refund, _| async move {
        if refund.usd > 100 { Err(ToolError::new("refunds are limited to $100")) } else { Ok("refunded") }
    }))
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let model = Scripted::from_fn(|request| {
        Ok(match request.messages().last() {
            Some(Message::Results(results)) => Reply::answer(results[0].outcome().err().unwrap_or("done".into())),
            _ => Reply::call("refund", json!({"usd": 500})),
        })
    });
    let runtime = Runtime::builder().agent(support_agent(model.into_model())).start().await?;
    let result = runtime.run("I want my $500 back.").await?;

    assert_eq!(result.answer()?, "refunds are limited to $100");
    assert_eq!((result.turns, result.tool_calls), (2, 1));
    println!("The large refund was refused, and the model was told why.");
    Ok(())
}
