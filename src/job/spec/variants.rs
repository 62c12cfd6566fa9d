//! Variants: the job again, with some keys of its agents and workflows replaced.

use std::sync::Arc;

use indexmap::IndexMap;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use toml::{Table, Value};

use super::source::reword;
use super::{Job, JobSpec};
use crate::agent::BASE;
use crate::job::error::{JobError, Result, unknown};
use crate::text::prefix;

const ALL: &str = "all";
const MAX_VARIANTS: usize = 100;
/// A longer value is cut short in a variant's name.
const MAX_LABEL_CHARS: usize = 48;
/// Keys of which a variant replaces the whole value, since a mix of two would be neither.
const WHOLE_KEYS: [&str; 2] = ["output_schema", "arguments"];

/// Which variants a run takes, as `--variants` and `--vary` say it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct VariantChoice {
    pub(super) names: Vec<String>,
    /// Each key with the text of its values.
    pub(super) grid: Vec<(String, String)>,
}

impl VariantChoice {
    pub(crate) fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// What a variant may set.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Changes {
    job: JobChanges,
    agents: IndexMap<String, Table>,
    workflows: IndexMap<String, Table>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct JobChanges {
    agent: Option<String>,
}

impl Job {
    /// The chosen variants in their order, each with its spec unless it is `base`. One that the file has and the run
    /// does not take is only checked for its keys.
    pub(crate) fn resolve_variants(&self, base: &JobSpec) -> Result<Vec<(Arc<str>, Option<JobSpec>)>> {
        for (name, changes) in &self.file.variants {
            let is_plain = |c: char| c.is_alphanumeric() || "_-.".contains(c);
            let invalid = |why: String| self.source.error(&["variants", name], format!("variant `{name}`: {why}"));
            if name.is_empty() || !name.chars().all(is_plain) || [BASE, ALL].contains(&name.as_str()) {
                return Err(invalid("a name has letters, digits, `_`, `-` and `.`, and is not `base` or `all`".into()));
            }
            self.with_changes(changes, base).map(drop).map_err(invalid)?;
        }
        let resolve = |(name, changes): (String, Table)| {
            let name: Arc<str> = name.into();
            if &*name == BASE {
                return Ok((name, None));
            }
            let job = self.with_changes(&changes, base).map_err(JobError::new);
            let spec = job.and_then(|job| job.resolve(Some(Arc::clone(&name)))).and_then(JobSpec::if_changes_count);
            Ok((Arc::clone(&name), Some(spec.map_err(|error| error.in_variant(Some(&name)))?)))
        };
        self.chosen_changes()?.into_iter().map(resolve).collect()
    }

    /// What each chosen variant sets, by its name.
    fn chosen_changes(&self) -> Result<IndexMap<String, Table>> {
        let VariantChoice { names, grid } = &self.overrides.variants;
        let mut known = IndexMap::from([(BASE.to_owned(), Table::new())]);
        known.extend(self.file.variants.clone());
        if let Some(name) = names.iter().find(|&name| name != ALL && !known.contains_key(name)) {
            return Err(JobError::new(unknown("variant", name, known.keys())));
        }
        let is_chosen = |name: &str| names.iter().any(|chosen| chosen == name || chosen == ALL);
        let mut chosen = known;
        chosen.retain(|name, _| is_chosen(name) || (name == BASE && names.is_empty() && !grid.is_empty()));

        // Sorted, so that a point of the grid has one name however the options are ordered.
        let mut grid: Vec<_> = grid.iter().map(|(key, values)| (key.trim(), values)).collect();
        grid.sort();
        if let Some([(key, _), _]) = grid.array_windows().find(|[(one, _), (other, _)]| one == other) {
            return Err(JobError::new(format!("--vary has `{key}` twice; give all its values at once")));
        }
        for (key, values) in grid {
            let settings = settings_of(key, values).map_err(|why| JobError::new(format!("--vary {key}: {why}")))?;
            check_count(chosen.len().saturating_mul(settings.len()))?;
            let with_each = |(name, changes): (&String, &Table)| {
                let combine = |(label, setting): (&String, &Table)| {
                    let name = if name == BASE { label.clone() } else { format!("{name}+{label}") };
                    (name, merged(changes.clone(), setting))
                };
                settings.iter().map(combine).collect::<Vec<_>>()
            };
            chosen = chosen.iter().flat_map(with_each).collect();
        }
        check_count(chosen.len())?;
        Ok(chosen)
    }

    fn with_changes(&self, changes: &Table, base: &JobSpec) -> Result<Self, String> {
        let hint = "a variant sets keys of `agents` and `workflows`, or `job.agent`";
        let Changes { job: entry, agents, workflows } =
            read(changes.clone()).map_err(|why| format!("{why} ({hint})"))?;
        let written: Table = self.source.parse().map_err(|error| error.to_string())?;
        let as_written = |section: &str, name: &str| written.get(section)?.get(name)?.as_table().cloned();

        let mut job = self.clone();
        job.file.job.agent = entry.agent.or(base.entry.clone());
        for (name, keys) in agents {
            if base.judges.contains(&name) {
                return Err(format!(
                    "`{name}` is a judge, and all variants have the same so that their scores compare"
                ));
            }
            let table = as_written("agents", &name);
            if table.is_none() && !keys.contains_key("model") {
                return Err(unknown("agent", &name, self.file.agents.keys()));
            }
            job.overrides.varied.extend(keys.keys().map(|key| (name.clone(), key.clone())));
            job.file.agents.insert(name, read(merged(table.unwrap_or_default(), &keys))?);
        }
        for (name, keys) in workflows {
            job.overrides.varied.extend(keys.keys().map(|key| (name.clone(), key.clone())));
            job.file
                .workflows
                .insert(name.clone(), read(merged(as_written("workflows", &name).unwrap_or_default(), &keys))?);
        }
        Ok(job)
    }
}

impl JobSpec {
    /// Refuses a key that is set for an agent or workflow which no task reaches, since it would change nothing.
    fn if_changes_count(self) -> Result<Self> {
        match self.overrides.varied.iter().find(|(name, _)| !self.workers.contains(name)) {
            Some((name, _)) => Err(self.error(&[], format!("it sets keys of `{name}`, which no task of it uses"))),
            None => Ok(self),
        }
    }
}

fn check_count(variants: usize) -> Result<()> {
    if variants > MAX_VARIANTS {
        return Err(JobError::new(format!(
            "a run takes at most {MAX_VARIANTS} variants, and this has {variants} or more"
        )));
    }
    Ok(())
}

fn read<T: DeserializeOwned>(table: Table) -> Result<T, String> {
    table.try_into().map_err(|error| reword(error.message()))
}

/// Lays `changes` over `table`, key by key. A key such as `system` takes the place of `system_file`, and the reverse.
fn merged(mut table: Table, changes: &Table) -> Table {
    for key in changes.keys() {
        table.remove(&key.strip_suffix("_file").map_or_else(|| format!("{key}_file"), str::to_owned));
    }
    for (key, change) in changes {
        match (table.get_mut(key), change) {
            (Some(Value::Table(own)), Value::Table(changes)) if !WHOLE_KEYS.contains(&key.as_str()) => {
                *own = merged(std::mem::take(own), changes);
            }
            _ => drop(table.insert(key.clone(), change.clone())),
        }
    }
    table
}

/// For each of the `values` of a dotted `key`, its part of a variant's name and the table that sets it.
fn settings_of(key: &str, values: &str) -> Result<IndexMap<String, Table>, String> {
    let mut path = Vec::new();
    let mut rest =
        format!("{key} = 0").parse::<Table>().map_err(|_| "expected a key such as agents.NAME.temperature")?;
    while let Some((name, value)) = rest.into_iter().next() {
        path.push(name);
        rest = if let Value::Table(table) = value { table } else { Table::new() };
    }
    let mut settings = IndexMap::new();
    for value in values_in(values)? {
        let label = label(&path[1.min(path.len() - 1)..].join("."), &value);
        let nest = |value: Value, name: &String| Value::Table(Table::from_iter([(name.clone(), value)]));
        if let Value::Table(setting) = path.iter().rev().fold(value, nest) {
            settings.insert(label, setting);
        }
    }
    if settings.is_empty() { Err("it has no values".to_owned()) } else { Ok(settings) }
}

/// Splits at commas, but not inside quotes or brackets. What is not TOML is text.
fn values_in(text: &str) -> Result<Vec<Value>, String> {
    let (mut values, mut rest) = (Vec::new(), text.trim());
    while !rest.is_empty() {
        if values.len() == MAX_VARIANTS {
            return Err(format!("it has more than {MAX_VARIANTS} values"));
        }
        let read = |end: usize| Some((end, rest[..end].trim().parse::<Value>().ok()?));
        let mut ends = rest.match_indices(',').map(|(end, _)| end).chain([rest.len()]);
        let first = ends.next().unwrap_or_default();
        let is_enclosed = rest.starts_with(['"', '\'', '[', '{']);
        let found = read(first).or_else(|| ends.take_while(|_| is_enclosed).find_map(read));
        let (end, value) = found.unwrap_or_else(|| (first, rest[..first].trim().into()));
        values.push(value);
        rest = rest.get(end + 1..).unwrap_or_default().trim_start();
    }
    Ok(values)
}

/// `KEY=VALUE`. What cannot be part of an id is replaced, and a hash then keeps two values apart.
fn label(key: &str, value: &Value) -> String {
    let text = value.as_str().map_or_else(|| serde_json::json!(value).to_string(), str::to_owned);
    let whole = format!("{key}={text}");
    let is_plain = |c: char| c.is_alphanumeric() || "_-./:=".contains(c);
    let shown = format!("{key}={}", prefix(&text, MAX_LABEL_CHARS)).replace(|c| !is_plain(c), "_");
    if shown == whole { whole } else { format!("{shown}~{:06x}", xxhash_rust::xxh3::xxh3_64(whole.as_bytes()) >> 40) }
}
