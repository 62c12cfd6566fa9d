//! `regie cache`.

use std::path::Path;
use std::time::Duration;

use indicatif::{HumanBytes, HumanCount, HumanDuration};

use super::Outcome;
use super::terminal::{print, print_json, say};
use crate::clock::unix_millis;
use crate::store::Cache;
use crate::usage::Usd;

pub(super) fn show(file: &Path, prune: Option<Duration>, json: bool) -> Outcome {
    if let Some(age) = prune {
        say(format!("Replies removed: {}", HumanCount(Cache::prune(file, age)?)));
    }
    let size = Cache::size(file)?;
    if json {
        return print_json(&size);
    }
    let mut text = format!("Replies: {}, in {}", HumanCount(size.replies), HumanBytes(size.bytes));
    if size.cost_usd > Usd::ZERO {
        text += &format!("; those with a price cost {}", size.cost_usd);
    }
    if let Some((oldest, newest)) = size.oldest_at.zip(size.newest_at) {
        let age = |at: u64| HumanDuration(Duration::from_millis(unix_millis().saturating_sub(at)));
        text += &format!("\nStored between {} and {} ago", age(oldest), age(newest));
    }
    print(text)
}
