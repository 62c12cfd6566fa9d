//! The built-in table of prices and limits.
//!
//! It has a line for each of over a thousand models. Only the lines that are asked for are parsed.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use serde::Deserialize;

use super::{Price, Setting};

const TABLE: &str = include_str!("../../config/prices.toml");
/// Providers change some price about every quarter.
pub(crate) const FRESH_FOR_DAYS: u64 = 90;

/// What is known of one model. The table's header explains the fields.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ModelFacts {
    /// Whether the table has the model. If so, what it lacks is known to be absent.
    #[serde(skip)]
    is_listed: bool,
    price: Option<Price>,
    change: Option<Change>,
    pub(crate) context_window: Option<u64>,
    /// A larger window that another source gives.
    pub(super) window_at_most: Option<u64>,
    pub(crate) max_output_tokens: Option<u64>,
    pub(crate) tiers: BTreeMap<String, f64>,
    pub(crate) regional: Option<f64>,
    pub(crate) max_image_tokens: Option<u64>,
    pub(crate) max_page_tokens: Option<u64>,
    /// Whether it takes images, and PDFs, although their bound is not known.
    images: bool,
    pdfs: bool,
    /// `None` if it is not known which settings the model takes.
    pub(super) efforts: Option<Vec<String>>,
    pub(super) refuses: Vec<Setting>,
}

#[derive(Clone, Debug, Deserialize)]
struct Change {
    from: String,
    price: Price,
}

impl ModelFacts {
    fn parse(inline_table: &str) -> Self {
        let value = toml::de::ValueDeserializer::parse(inline_table);
        let facts = value.and_then(Self::deserialize).expect("a test reads every line of the price table");
        Self { is_listed: true, ..facts }
    }

    pub(super) fn lacks_images(&self) -> bool {
        self.is_listed && !self.images && self.max_image_tokens.is_none()
    }

    pub(super) fn lacks_pdfs(&self) -> bool {
        self.is_listed && !self.pdfs && self.max_page_tokens.is_none()
    }

    pub(crate) fn price_at(&self, now: SystemTime) -> Option<Price> {
        match &self.change {
            Some(change) if change.from <= humantime::format_rfc3339_seconds(now).to_string() => Some(change.price),
            _ => self.price,
        }
    }
}

/// Each model's name, and its facts as text.
fn rows() -> impl Iterator<Item = (&'static str, &'static str)> {
    TABLE.lines().filter_map(|line| line.strip_prefix('"')?.split_once("\" = "))
}

/// The facts of `provider/id`, or of the model whose dated snapshot it is.
pub(crate) fn find(name: &str) -> Option<ModelFacts> {
    let row = |name: &str| {
        let (_, rest) = TABLE.split_once(&format!("\n\"{name}\" = "))?;
        rest.lines().next()
    };
    row(name).or_else(|| row(without_date(name)?)).map(ModelFacts::parse)
}

/// `name` without a last part such as `-20251001` or `-2025-10-01`.
fn without_date(name: &str) -> Option<&str> {
    ["-00000000", "-0000-00-00"].into_iter().find_map(|shape| {
        let (stem, date) = name.split_at_checked(name.len().checked_sub(shape.len())?)?;
        (date.replace(|c: char| c.is_ascii_digit(), "0") == shape).then_some(stem)
    })
}

/// The models whose names hold `text`, in any case, in order of name.
pub(crate) fn search(text: &str) -> impl Iterator<Item = (&'static str, ModelFacts)> {
    let text = text.to_lowercase();
    rows()
        .filter(move |(name, _)| name.to_lowercase().contains(&text))
        .map(|(name, row)| (name, ModelFacts::parse(row)))
}

/// The day on which the table was made, such as `2026-12-26`.
pub(crate) fn date() -> &'static str {
    let quoted = TABLE.lines().find_map(|line| line.strip_prefix("date = "));
    quoted.expect("the price table has a date").trim_matches('"')
}

pub(crate) fn age(now: SystemTime) -> Duration {
    let made = humantime::parse_rfc3339(&format!("{}T00:00:00Z", date())).expect("the price table's date is valid");
    now.duration_since(made).unwrap_or_default()
}

/// The model of the same provider that `name` may be a slip for.
#[cfg(feature = "job")]
pub(crate) fn nearest_name(name: &str) -> Option<&'static str> {
    const LEAST_SIMILARITY: f64 = 0.6;
    let (provider, id) = name.split_once('/')?;
    let scored = rows().filter_map(|(known, _)| {
        let known_id = known.strip_prefix(provider)?.strip_prefix('/')?;
        Some((known, strsim::normalized_damerau_levenshtein(id, known_id)))
    });
    let (nearest, similarity) = scored.max_by(|(_, one), (_, other)| one.total_cmp(other))?;
    (similarity >= LEAST_SIMILARITY).then_some(nearest)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::BuiltIn;
    use crate::usage::{Usage, Usd};

    fn midnight(day: &str) -> SystemTime {
        humantime::parse_rfc3339(&format!("{day}T00:00:00Z")).unwrap()
    }

    fn cost(name: &str, day: &str, usage: Usage) -> Option<Usd> {
        Some(find(name)?.price_at(midnight(day))?.of(&usage))
    }

    #[test]
    fn the_table_knows_snapshots_tiers_and_announced_changes() {
        let small = Usage::new(1000, 0);
        assert_eq!(cost("anthropic/claude-haiku-4-5-20251001", "2026-12-25", small), Some(Usd::new(0.001)));
        assert_eq!(cost("openai/gpt-4.1-2025-04-14", "2026-12-25", small), Some(Usd::new(0.002)));
        assert_eq!(cost("anthropic/claude-haiku-4-5-1", "2026-12-25", small), None);
        assert_eq!(cost("openai/gpt-6.1-terra", "2026-12-25", Usage::new(300_000, 1000)), Some(Usd::new(0.6075)));
        let line = "{ price = { input = 1, output = 1 }, change = { from = '2027-01-01', price = { input = 2, output = 2 } } }";
        let on = |day| ModelFacts::parse(line).price_at(midnight(day)).unwrap().of(&small);
        assert_eq!([on("2026-12-31"), on("2027-01-01")], [Usd::new(0.001), Usd::new(0.002)]);
    }

    #[test]
    fn every_line_is_read_and_every_hosted_provider_has_some() {
        let whole: toml::Table = TABLE.parse().unwrap();
        let priced = search("").filter(|(_, facts)| facts.price.is_some()).count();
        assert_eq!(priced, whole["models"].as_table().unwrap().len());
        let has_own_prices = |&name: &&str| name != "ollama" && !BuiltIn::named(name).unwrap().is_cloud();
        for provider in BuiltIn::names().filter(has_own_prices) {
            assert!(rows().any(|(name, _)| name.starts_with(&format!("{provider}/"))), "{provider}");
        }
    }

    #[test]
    fn a_line_has_limits_tiers_and_media_bounds() {
        let facts = find("openai/gpt-5.4-mini").unwrap();
        assert_eq!((facts.context_window, facts.max_output_tokens), (Some(272_000), Some(128_000)));
        assert_eq!(find("openai/gpt-5.5").unwrap().context_window, Some(922_000));
        assert_eq!((facts.tiers["batch"], facts.tiers["flex"]), (0.5, 0.5));
        assert!(facts.max_image_tokens.is_some() && facts.max_page_tokens > facts.max_image_tokens);
    }

    #[test]
    fn the_table_is_searched_by_text_and_knows_its_age() {
        let names: Vec<_> = search("Anthropic/Claude-Haiku").map(|(name, _)| name).collect();
        assert!(names.contains(&"anthropic/claude-haiku-4-5") && names.iter().all(|name| name.contains("haiku")));
        let week = Duration::from_secs(7 * 24 * 3600);
        assert_eq!(age(midnight(date()) + week), week);
        assert_eq!(age(SystemTime::UNIX_EPOCH), Duration::ZERO);
    }

    #[test]
    #[cfg(feature = "job")]
    fn a_slip_finds_its_model_and_a_stranger_none() {
        assert_eq!(nearest_name("anthropic/claude-hiaku-4-5"), Some("anthropic/claude-haiku-4-5"));
        assert_eq!(nearest_name("anthropic/something-else"), None);
        assert_eq!(nearest_name("local/claude-haiku-4-5"), None);
    }
}
