//! A job's identity as formats 1 and 2 recorded it: hashes by the phrase that named each part in a message.

use std::collections::BTreeMap;

use serde_json::json;

use crate::store::sqlite::format::fingerprint;
use crate::store::{Identity, Part};

/// The keys that some release did not record.
const LATER_KEYS: &str =
    "temperature reasoning_effort tool_choice extra_body fallback escalation description run_tools select error_when";

pub(super) fn from_phrases(hashes: BTreeMap<String, i64>) -> Identity {
    let parts: Vec<_> = hashes.iter().filter_map(|(phrase, &hash)| Some((part(phrase)?, hash))).collect();
    let mut identity = Identity { unrecorded: LATER_KEYS.split(' ').map(Into::into).collect(), ..Identity::default() };
    // A `tool_choice` was hashed in another spelling, which is found again among the few that it can have had.
    let mut choices = vec![
        ("Auto".to_owned(), json!(null)),
        ("None".to_owned(), json!("none")),
        ("Required".to_owned(), json!("required")),
    ];
    choices.extend(parts.iter().filter_map(|(part, _)| match part {
        Part::Tool { name } => Some((format!("Tool({name:?})"), json!(name))),
        _ => None,
    }));
    let unset = Identity::unset_values().map(|value| fingerprint(&value));
    let mut is_choice_unknown = false;
    for (part, hash) in parts {
        if let Part::Job { key } | Part::Agent { key, .. } = &part {
            identity.unrecorded.remove(key);
        }
        if matches!(&part, Part::Agent { key, .. } if key == "tool_choice") {
            match choices.iter().find(|(spelling, _)| fingerprint(&json!(spelling)) == hash) {
                Some((_, choice)) => identity.add(part, choice),
                None => is_choice_unknown = true,
            }
        } else if !unset.contains(&hash) {
            identity.parts.insert((part, hash));
        }
    }
    identity.unrecorded.extend(is_choice_unknown.then(|| "tool_choice".to_owned()));
    identity
}

fn part(phrase: &str) -> Option<Part> {
    let name_after = |start| Some(phrase.strip_prefix(start)?.strip_suffix('`')?.to_owned());
    if let Some(name) = name_after("the workflow `") {
        return Some(Part::Workflow { name });
    }
    if let Some(name) = name_after("the declaration of tool `") {
        return Some(Part::Tool { name });
    }
    let Some((what, name)) = phrase.split_once(" of agent `") else {
        return Some(Part::Job { key: if phrase == "the job's agent" { "agent" } else { "run_tools" }.to_owned() });
    };
    let key = match what {
        "the system prompt" => "system",
        "the list of tools" => "tools",
        _ => what.trim_start_matches("the ").trim_matches('`'),
    };
    Some(Part::Agent { name: name.strip_suffix('`')?.to_owned(), key: key.to_owned() })
}
