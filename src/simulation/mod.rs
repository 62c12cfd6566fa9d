//! A deterministic simulation that attacks the promises in `docs/architecture.md`.
//!
//! A seed gives a [job](plan), a hostile [world] and what a person does: runs [over a file](rows), or requests to
//! [a server](users). The real runtime, run loop and store execute it on one thread and on virtual time. The world keeps
//! its own bill and effects, and is [compared](checks) with what Regie says after every run.
//!
//! `REGIE_SEEDS=1234 cargo test --lib simulation` repeats a seed, and `REGIE_SEEDS=0..50000` takes a range.
//! `REGIE_HISTORY=1` prints all that happened.

mod checks;
mod plan;
mod process;
mod rows;
mod seams;
mod spans;
mod users;
mod world;

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use fastrand::Rng;
use parking_lot::Mutex;

use self::plan::Plan;
pub(crate) use self::seams::{attach_disk, is_active, send, unix_millis, variable};
use self::world::World;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const SEEDS: Range<u64> = 0..300;
const MAX_FAILURES: usize = 40;

/// A broken promise, in words.
type Verdict<T = ()> = Result<T, String>;

/// Fails with a message unless the condition holds.
macro_rules! require {
    ($holds:expr, $($message:tt)+) => {
        if !$holds {
            return Err(format!($($message)+));
        }
    };
}
use require;

fn chance(rng: &mut Rng, percent: u32) -> bool {
    rng.u32(..100) < percent
}

fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}

/// Returns the verdict, and the world as the seed has left it.
fn simulate(seed: u64) -> (Verdict, World) {
    // Nonces, labels and jitter come from this thread's generator.
    fastrand::seed(seed);
    let mut rng = Rng::with_seed(seed);
    let plan = Plan::generate(&mut rng);
    let in_memory = tempfile::tempdir_in("/dev/shm");
    let folder = in_memory.or_else(|_| tempfile::tempdir()).unwrap();
    seams::with_new_world(World::new(plan.clone(), rng.fork()), || {
        let run =
            || if plan.is_server { users::act(rng, plan, folder.path()) } else { rows::act(rng, plan, folder.path()) };
        catch_unwind(AssertUnwindSafe(run)).unwrap_or_else(|_| Err("something panicked".to_owned()))
    })
}

fn chosen_seeds() -> Range<u64> {
    let Ok(text) = std::env::var("REGIE_SEEDS") else { return SEEDS };
    let number = |text: &str| text.parse::<u64>().expect("REGIE_SEEDS is a number, or FIRST..END");
    text.split_once("..").map_or_else(|| number(&text)..number(&text) + 1, |(first, end)| number(first)..number(end))
}

#[test]
fn the_promises_hold() {
    let seeds = chosen_seeds();
    let next = AtomicU64::new(seeds.start);
    let failures = Mutex::new(Vec::new());
    let work = || {
        while let seed = next.fetch_add(1, Relaxed)
            && seed < seeds.end
            && failures.lock().len() < MAX_FAILURES
        {
            let (verdict, world) = simulate(seed);
            let is_whole = std::env::var_os("REGIE_HISTORY").is_some();
            let mut failures = failures.lock();
            if is_whole || (verdict.is_err() && failures.is_empty()) {
                println!("Seed {seed}:\n{}\n{}", world.plan.job_file(), world.history.show(is_whole));
            }
            failures.extend(verdict.err().map(|why| format!("REGIE_SEEDS={seed} cargo test --lib simulation: {why}")));
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(work);
        }
    });
    let failures = failures.into_inner();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn a_seed_repeats_exactly() {
    for seed in chosen_seeds().take(12) {
        let [first, second] = [(); 2].map(|()| simulate(seed).1.history.show(true));
        let difference = first.lines().zip(second.lines()).find(|(first, second)| first != second);
        assert_eq!(difference, None, "seed {seed}");
    }
}
