//! `regie set`, `pause` and `resume`.

use std::path::Path;

use super::args::SetArgs;
use super::terminal::say;
use super::{Exit, Outcome};
use crate::Control;
use crate::store::Archive;

pub(super) fn set(args: &SetArgs) -> Outcome {
    let archive = Archive::open(&args.store)?;
    // The budget first, since it alone may be refused, and nothing has then changed.
    if let Some(cap) = args.budget {
        archive.control(Control::Budget(cap))?;
        say(format!("The budget is {cap}. If that is below the job's own, it also holds for later runs."));
    }
    if let Some(tasks) = args.concurrency {
        archive.control(Control::Concurrency(tasks))?;
        say(format!("The concurrency is {tasks} until this run ends."));
    }
    Ok(Exit::Done)
}

pub(super) fn pause(store: &Path) -> Outcome {
    Archive::open(store)?.control(Control::Pause)?;
    say(format!("Paused: what is in flight ends, and nothing new is sent until `regie resume {}`.", store.display()));
    Ok(Exit::Done)
}

pub(super) fn resume(store: &Path) -> Outcome {
    Archive::open(store)?.control(Control::Resume)?;
    say("Resumed.");
    Ok(Exit::Done)
}
