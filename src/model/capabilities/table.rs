//! Looks up a model's capabilities in the built-in rules, and in its line of the price table.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;
use serde::Deserialize;

use super::{Capabilities, CapabilityChanges};
use crate::model::Api;
use crate::model::price_table::ModelFacts;

static TABLE: LazyLock<Table> = LazyLock::new(|| {
    toml::from_str(include_str!("../../../config/capabilities.toml")).expect("a test reads the table of capabilities")
});

/// The file's header explains the fields.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Table {
    hosts: BTreeMap<String, String>,
    rules: Vec<Rule>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Rule {
    provider: Option<Vec<String>>,
    host: Option<String>,
    api: Option<Vec<Api>>,
    model: Option<String>,
    window_below: Option<u64>,
    supports: CapabilityChanges,
}

/// A model at a provider.
pub(in crate::model) struct Subject<'a> {
    pub(in crate::model) vendor: Option<&'static str>,
    pub(in crate::model) host: &'a str,
    pub(in crate::model) api: Api,
    pub(in crate::model) id: &'a str,
    pub(in crate::model) facts: &'a ModelFacts,
}

impl Rule {
    fn holds_for(&self, subject: &Subject<'_>) -> bool {
        let is_model = |pattern: &String| {
            Regex::new(pattern).expect("a test compiles every pattern").is_match(&subject.id.to_lowercase())
        };
        self.provider.as_ref().is_none_or(|names| names.iter().any(|name| Some(&**name) == subject.vendor))
            && self.host.as_ref().is_none_or(|host| host == subject.host)
            && self.api.as_ref().is_none_or(|apis| apis.contains(&subject.api))
            && self.window_below.is_none_or(|limit| subject.facts.context_window.is_some_and(|window| window < limit))
            && self.model.as_ref().is_none_or(is_model)
    }
}

impl Capabilities {
    pub(in crate::model) fn of(subject: &Subject<'_>) -> Self {
        let mut capabilities = Self::default();
        for rule in TABLE.rules.iter().filter(|rule| rule.holds_for(subject)) {
            rule.supports.apply(&mut capabilities);
        }
        capabilities.with_facts(subject.facts)
    }

    pub(in crate::model) fn with_facts(mut self, facts: &ModelFacts) -> Self {
        self.images &= !facts.lacks_images();
        self.pdfs &= !facts.lacks_pdfs();
        if facts.efforts.is_some() {
            self.efforts.clone_from(&facts.efforts);
            self.refuses.clone_from(&facts.refuses);
        }
        self
    }
}

/// The table's name for a provider: by its host, or else by its own name, so that it is known behind a proxy too.
/// The name `openai` tells nothing, since `OPENAI_BASE_URL` is the usual way to reach any compatible server.
pub(in crate::model) fn vendor_of(name: &str, host: &str) -> Option<&'static str> {
    let is_at = |domain: &str| host.strip_suffix(domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'));
    let by_host = TABLE.hosts.iter().find(|(domain, _)| is_at(domain)).map(|(_, vendor)| vendor);
    let mut names = TABLE.rules.iter().filter_map(|rule| rule.provider.as_ref()).flatten();
    by_host.or_else(|| names.find(|&known| known == name && name != "openai")).map(String::as_str)
}

#[test]
fn every_pattern_compiles() {
    for pattern in TABLE.rules.iter().filter_map(|rule| rule.model.as_ref()) {
        assert!(Regex::new(pattern).is_ok(), "{pattern}");
    }
}
