//! The harness. A test makes a [`Rig`], scripts its [`Mock`], runs the binary, and compares what the
//! binary reports with what the mock saw.
//!
//! Tests must pass on a busy machine: they wait for conditions, hold replies behind a [`Gate`], and
//! never assert that something was fast.

mod batches;
mod client;
mod collector;
mod dialect;
mod endpoint;
mod gate;
mod mock;
mod process;
mod provider;
mod reply;
mod request;
mod rig;
mod row;
mod script;
mod server;

use std::fmt::{Debug, Display};
use std::thread;

pub use batches::Account;
pub use client::{Client, Event};
pub use collector::Span;
pub use dialect::{Dialect, Wire};
pub use endpoint::{Answer, Hit};
pub use gate::Gate;
pub use mock::Mock;
pub use process::wait_until;
pub use provider::KEY;
pub use reply::{Reply, Stop, Usage};
pub use request::{Item, Request};
pub use rig::{OUTPUT, Rig, STORE};
pub use row::{Row, assert_dollars};
pub use script::{at_first, in_turn, work};
pub use serde_json::{Value, json};
pub use server::Server;

/// Tests all cases at once, since most of their time is spent waiting. A failure names its case.
pub fn each<C: Debug + Send>(cases: impl IntoIterator<Item = C>, test: impl Fn(C) + Sync) {
    thread::scope(|scope| {
        for case in cases {
            let name: String = format!("{case:?}").chars().take(200).collect();
            thread::Builder::new().name(name).spawn_scoped(scope, || test(case)).unwrap();
        }
    });
}

/// Every pairing of two lists of cases.
pub fn cross<A: Clone, B: Clone>(left: impl IntoIterator<Item = A>, right: impl IntoIterator<Item = B>) -> Vec<(A, B)> {
    let right: Vec<_> = right.into_iter().collect();
    left.into_iter().flat_map(|a| right.iter().map(move |b| (a.clone(), b.clone()))).collect()
}

#[track_caller]
pub fn assert_contains(text: impl Display, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "{part:?} is missing from:\n{text:.3000}");
}

#[track_caller]
pub fn assert_lacks(text: impl Display, part: &str) {
    let text = text.to_string();
    assert!(!text.contains(part), "{part:?} must not be in:\n{text:.3000}");
}

/// Text that does not compress.
pub fn noise(chars: usize) -> String {
    std::iter::repeat_with(fastrand::alphanumeric).take(chars).collect()
}
