//! `--require`.

use serde::Serialize;

use super::terminal::say;
use super::{Exit, Outcome};
use crate::job::{Requirement, Result};

pub(super) fn parse(conditions: &[String]) -> Result<Vec<Requirement>> {
    conditions.iter().map(|condition| Requirement::new(condition)).collect()
}

/// Says which requirements the `figures` do not meet. If they meet all, the outcome is `otherwise`.
pub(super) fn check(requirements: &[Requirement], figures: &impl Serialize, otherwise: Exit) -> Outcome {
    let mut exit = otherwise;
    for requirement in requirements {
        if let Some(failure) = requirement.failure(figures)? {
            say(format!("Not met: {failure}"));
            exit = Exit::NotMet;
        }
    }
    Ok(exit)
}
