//! A tool with state of its own and a schema written by hand. The runtime validates its arguments,
//! and applies its limits for all agents together.

use std::collections::HashMap;
use std::time::Duration;

use regie::model::Scripted;
use regie::tool::{CallContext, Tool, ToolError, ToolHandler};
use regie::{Agent, Message, Rate, Reply, Runtime};
use serde_json::{Value, json};

struct Stock(HashMap<&'static str, u32>);

#[regie::async_trait]
impl ToolHandler for Stock {
    async fn call(&self, arguments: Value, _: CallContext) -> Result<Value, ToolError> {
        let item = arguments["item"].as_str().unwrap_or_default();
        // An error goes to the model, so it says what could be done differently.
        let unknown = || ToolError::new(format!("there is no `{item}`; the items are {:?}", self.0.keys()));
        Ok(json!({"in_stock": self.0.get(item).ok_or_else(unknown)?}))
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let schema = json!({"properties": {"item": {"type": "string", "description": "Its name."}}, "required": ["item"]});
    let stock = Tool::new("stock", "How many of an item are in stock.", schema, Stock([("basket", 12)].into()))
        .timeout(Duration::from_secs(2))
        .rate(Rate::per_second(50.0))
        .idempotent(true);

    // In place of a real model: make two calls, then repeat their results.
    let model = Scripted::from_fn(|request| {
        Ok(match request.messages().last() {
            Some(Message::Results(results)) => {
                Reply::answer(results.iter().map(|result| result.as_str()).collect::<Vec<_>>().join("\n"))
            }
            _ => Reply::call("stock", json!({"item": "basket"})).and_call("stock", json!({"item": "kite"})),
        })
    });
    let runtime = Runtime::builder().agent(Agent::new("shop", model.into_model()).tool(stock)).start().await?;
    println!("{}", runtime.run("Do we have baskets and kites?").await?.answer()?);
    Ok(())
}
