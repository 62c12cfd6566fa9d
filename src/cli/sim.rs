//! `regie sim`.

use super::args::SimArgs;
use super::terminal::{print, say};
use super::{Outcome, Signals};
use crate::job::JobError;
use crate::sim::{Settings, Simulator};

pub(super) async fn serve(args: SimArgs) -> Outcome {
    let defaults = Settings::default();
    let settings = Settings {
        latency: args.latency.unwrap_or(defaults.latency),
        turns: args.turns.unwrap_or(defaults.turns),
        calls: args.calls.unwrap_or(defaults.calls),
        output_tokens: args.output_tokens,
        error_rate: args.error_rate,
        rate_limit: args.rate_limit,
        rate_headers: !args.no_rate_headers,
    };
    let started = Simulator::start(settings, args.listen).await;
    let simulator = started
        .map_err(|error| JobError::new(format!("the simulated model cannot start on {}: {error}", args.listen)))?;
    let signals = Signals::watch()?;
    say("Serving the simulated model, which speaks OpenAI Chat Completions, at this base URL:");
    print(simulator.base_url())?;
    Ok(signals.first().await)
}
