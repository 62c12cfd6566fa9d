//! What share of a cap ends in finished tasks, when a few tasks are very long and each turn costs more than the last.

use futures::StreamExt;

use super::*;

const CAP: u64 = 30;
const MAX_TURNS: u64 = 40;

/// Returns the task's cost, if it finishes.
async fn run_task(rig: &Rig, turns: u64) -> Option<Usd> {
    let entry = rig.entry();
    let cost_of = |turn: u64| Usd::new(0.004) + Usd::new(0.0015) * turn;
    let cost = CostGuess { request: cost_of(0), requests: MAX_TURNS, cap: None };
    entry.take_slot(Arrival::New(TaskNeeds { cost, ..TaskNeeds::default() })).await.ok()?;
    for turn in 0..turns {
        let demand = rig.demand(0);
        let demand = Demand { quote: Quote { input_usd: cost_of(turn) * 2, ..demand.quote }, ..demand };
        let reservation = entry.admit(demand).await.ok()?;
        sleep(Duration::from_secs(1)).await;
        reservation.settle_reply(Bill::Known(Spend { usd: cost_of(turn), tokens: 0 }), None, HeaderLimits::default());
        sleep(Duration::from_millis(100)).await;
    }
    entry.end();
    Some((0..turns).map(cost_of).sum())
}

#[tokio::test(start_paused = true)]
async fn nine_tenths_of_a_cap_buy_finished_tasks_when_lengths_have_a_heavy_tail() {
    let lengths: [fn(f64) -> f64; 3] = [
        |uniform| 1.0 + 1.0 / (1.0 - uniform),
        |uniform| if uniform < 0.05 { 40.0 } else { 2.0 },
        |uniform| if uniform < 0.2 { 30.0 } else { 2.0 },
    ];
    for (seed, length) in (0..9).zip(lengths.iter().cycle()) {
        let rig = Rig::capped(CAP);
        let mut random = fastrand::Rng::with_seed(seed);
        let tasks = (0..3000).map(|_| run_task(&rig, (length(random.f64()) as u64).min(MAX_TURNS)));
        let costs: Vec<_> = futures::stream::iter(tasks).buffer_unordered(200).collect().await;
        let share = costs.into_iter().flatten().sum::<Usd>().dollars() / CAP as f64;
        assert!((0.9..=1.0).contains(&share), "seed {seed}: {share}");
    }
}
