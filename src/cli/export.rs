//! `regie export`.

use std::path::Path;

use super::format::count;
use super::terminal::{AnswerWriter, say, warn};
use super::{Exit, Outcome};
use crate::job::Export;
use crate::store::Archive;

pub(super) fn export(store: &Path, condition: Option<String>, step: Option<String>) -> Outcome {
    let export = condition.into_iter().fold(Export::default(), Export::only);
    let export = step.into_iter().fold(export, Export::step);
    let exported = export.write(&Archive::open(store)?, AnswerWriter)?;
    if exported.without_prompts > 0 {
        warn(format!(
            "the store does not have the system prompt and the tools of {}, so those lines lack them",
            count(exported.without_prompts, "conversation")
        ));
    }
    if exported.without_original > 0 {
        let rows = count(exported.without_original, "duplicate");
        warn(format!("left out: {rows} of rows that are no longer in the store"));
    }
    say(format!("Exported {}.", count(exported.conversations, "conversation")));
    Ok(Exit::Done)
}
