//! A model of your own. The runtime adds limits, retries, prices and spans around it.

use regie::model::{Model, ModelClient, ModelError, ModelErrorKind, Price, Request};
use regie::{Agent, Message, Reply, Runtime, Stop, Usage, Usd};

/// Says the prompt backwards, and counts each word as a token.
struct Mirror;

#[regie::async_trait]
impl ModelClient for Mirror {
    async fn complete(&self, request: Request<'_>) -> Result<Reply, ModelError> {
        let Some(Message::User(prompt)) = request.messages().last() else {
            // The kind tells the runtime what to do next: this one fails the task, with no retry.
            return Err(ModelError::new(ModelErrorKind::Rejected, "there is no prompt"));
        };
        let input = prompt.split_whitespace().count();
        // Budgets hold only if a model keeps to its output limit.
        let words: Vec<_> = prompt.split_whitespace().rev().take(request.max_output_tokens() as usize).collect();
        let stop = if words.len() < input { Stop::Length } else { Stop::End };
        Ok(Reply::answer(words.join(" ")).with_stop(stop).with_usage(Usage::new(input as u64, words.len() as u64)))
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let model = Model::new("local", "mirror", Mirror).price(Price::per_million(1.0, 5.0)).requests_per_minute(600);
    let runtime = Runtime::builder().agent(Agent::new("mirror", model)).budget(Usd::new(1.0)).start().await?;
    let result = runtime.run("all for one").await?;
    println!("{} ({})", result.answer()?, result.cost_usd.unwrap_or_default());
    Ok(())
}
