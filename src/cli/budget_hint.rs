//! Says which setting would help, once the budget has kept slowing a run.

use std::path::{Path, PathBuf};

use super::terminal::say;
use crate::{Stats, Usd, Wait};

/// Looks that found a wait, less those that found none. There are ten a second, so a moment's wait is not reported.
const LOOKS_TO_REPORT: u32 = 30;

pub(super) struct BudgetHint {
    store: Option<PathBuf>,
    slowed_looks: u32,
    is_said: bool,
}

impl BudgetHint {
    pub(super) fn new(store: Option<&Path>) -> Self {
        Self { store: store.map(Path::to_owned), slowed_looks: 0, is_said: false }
    }

    pub(super) fn look(&mut self, stats: &Stats) {
        if self.is_said {
            return;
        }
        let is_slowed = !stats.paused && stats.waiting.get(&Wait::Budget).is_some_and(|&waiting| waiting > 0);
        self.slowed_looks = if is_slowed { self.slowed_looks + 1 } else { self.slowed_looks.saturating_sub(1) };
        if self.slowed_looks >= LOOKS_TO_REPORT {
            self.is_said = true;
            say(self.text(stats));
        }
    }

    fn text(&self, stats: &Stats) -> String {
        let raise = match &self.store {
            Some(store) => format!("A higher --budget would help (now: `regie set {} --budget USD`)", store.display()),
            None => "A higher --budget would help".to_owned(),
        };
        let mut text = format!(
            "A budget is slowing the run, since it must cover the worst case of what has started. \
             {raise}, and so would a lower `max_output_tokens` or `max_turns`."
        );
        if stats.in_doubt_usd > Usd::ZERO && self.store.is_some() {
            text += &format!(" {} in doubt counts too, until a run with --write-off.", stats.in_doubt_usd);
        }
        text
    }
}
