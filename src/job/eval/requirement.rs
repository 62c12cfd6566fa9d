//! A condition that a report or a comparison has to meet, as a gate in CI.

use std::collections::BTreeSet;

use serde::Serialize;
use serde_json::{Value, json};

use crate::job::error::{JobError, Result, unknown};
use crate::template::{Formula, Read, Step};

/// A condition over the JSON of a [`Report`](crate::report::Report) or an [`Experiment`](crate::report::Experiment),
/// such as `scores.correct.low >= 0.8`.
#[derive(Clone, Debug)]
pub struct Requirement {
    formula: Formula,
    source: String,
}

impl Requirement {
    /// Reads the condition.
    ///
    /// # Errors
    ///
    /// If it is not a valid expression.
    pub fn new(source: &str) -> Result<Self> {
        let formula = Formula::condition(source).map_err(|error| invalid(source, error))?;
        Ok(Self { formula, source: source.to_owned() })
    }

    /// `None` if the `figures` meet it. Otherwise says that they do not, and what it read of them.
    ///
    /// # Errors
    ///
    /// If it names something that the figures lack, or cannot be computed.
    pub fn failure(&self, figures: &impl Serialize) -> Result<Option<String>> {
        let figures = json!(figures);
        self.check_names(&figures, &[])?;
        if self.formula.holds(&figures).map_err(|error| invalid(&self.source, error))? {
            return Ok(None);
        }
        let mut found = Vec::new();
        for read in self.formula.uses().reads.iter().filter(|read| !read.path.contains(&Step::Item)) {
            let value = read.names().fold(&figures, |part, name| &part[name]);
            found.extend((!value.is_object() && !value.is_array()).then(|| format!("; {read} is {value}")));
        }
        Ok(Some(format!("`{}` does not hold{}", self.source, found.concat())))
    }

    /// Refuses a name that `figures` lack. What lies beneath an `open` name is not checked.
    pub(crate) fn check_names(&self, figures: &Value, open: &[&str]) -> Result<()> {
        let check = |read: &Read| {
            let known =
                read.path.iter().take_while(|step| !matches!(step, Step::Name(name) if open.contains(&&**name)));
            let mut parts = vec![figures];
            for step in known {
                let objects = || parts.iter().filter_map(|part| part.as_object());
                parts = match step {
                    Step::Item => parts.iter().filter_map(|part| part.as_array()).flatten().collect(),
                    Step::Name(name)
                        if objects().next().is_some() && !objects().any(|part| part.contains_key(name)) =>
                    {
                        let names: BTreeSet<_> = objects().flat_map(|part| part.keys()).collect();
                        return Err(format!("{}{}", unknown("name", name, names), hint(read, figures)));
                    }
                    Step::Name(name) => objects().filter_map(|part| part.get(name)).collect(),
                };
            }
            Ok(())
        };
        self.formula.uses().required().try_for_each(check).map_err(|why| invalid(&self.source, why))
    }
}

fn hint(read: &Read, figures: &Value) -> &'static str {
    let has_variants = figures["variants"].as_object().is_some_and(|variants| variants.len() > 1);
    if read.field() == "scores" && has_variants {
        " (each variant has its own, as in `variants.NAME.scores`)"
    } else {
        ""
    }
}

fn invalid(source: &str, why: impl std::fmt::Display) -> JobError {
    JobError::new(format!("the requirement `{source}` is not valid: {why}"))
}
