//! `regie prices`.

use std::time::SystemTime;

use indicatif::HumanCount;

use super::Outcome;
use super::format::table;
use super::terminal::print;
use crate::Usd;
use crate::job::JobError;
use crate::model::price_table;

pub(super) fn list(text: &str) -> Outcome {
    let now = SystemTime::now();
    let dollars = |price: Option<Usd>| price.map_or("-".to_owned(), |price| price.dollars().to_string());
    let mut rows = Vec::new();
    for (name, facts) in price_table::search(text) {
        let price = facts.price_at(now);
        let tiers: Vec<_> = facts.tiers.iter().map(|(tier, share)| format!("{tier} x{share}")).collect();
        rows.push(vec![
            name.to_owned(),
            dollars(price.map(|price| price.input)),
            dollars(price.map(|price| price.output)),
            dollars(price.and_then(|price| price.cache_read)),
            dollars(price.and_then(|price| price.cache_write)),
            facts.context_window.map_or("-".to_owned(), |tokens| HumanCount(tokens).to_string()),
            tiers.join(", "),
        ]);
    }
    if rows.is_empty() {
        let nearest = price_table::nearest_name(text).map(|name| format!("; did you mean {name}?"));
        return Err(JobError::new(format!("no model's name holds `{text}`{}", nearest.unwrap_or_default())));
    }
    let header = ["Model", "input", "output", "cache read", "cache write", "window", "tiers"];
    print(format!("{}\n\nUS dollars per million tokens, as of {}.", table(&header, rows), price_table::date()))
}
