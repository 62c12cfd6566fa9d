//! Watches one task's steps and text as they happen.

use regie::model::Scripted;
use regie::tool::Tool;
use regie::{Agent, Event, Reply, Runtime, Task, Update};

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Sum {
    /// The numbers to add.
    numbers: Vec<f64>,
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let add = Tool::function("add", "Adds numbers.", |sum: Sum, _| async move { Ok(sum.numbers.iter().sum::<f64>()) });
    let model =
        Scripted::new([Reply::call("add", serde_json::json!({"numbers": [19, 23]})), Reply::answer("It is 42.")]);
    let runtime = Runtime::builder().agent(Agent::new("adder", model.into_model()).tool(add)).start().await?;

    let mut task = Task::new("What is 19 + 23?");
    let mut updates = task.subscribe();
    let handle = runtime.submit(task).await;
    while let Some(update) = updates.recv().await {
        match update {
            Update::Text(text) => println!("text: {text}"),
            Update::Record(_, record) => match record.event {
                Event::Requested { model, .. } => println!("asking {model}"),
                Event::CallEnded { tool, result, .. } => println!("{tool} returned {}", result.as_str()),
                _ => {}
            },
            _ => {}
        }
    }
    println!("{} tokens in all", handle.await?.usage.total());
    Ok(())
}
