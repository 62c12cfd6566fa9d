//! The command lines that a person tries.

use std::num::NonZeroUsize;
use std::time::Duration;

use super::Person;
use crate::job::Redo;
use crate::limit::Control;
use crate::model::Tier;
use crate::simulation::{chance, pick};
use crate::usage::Usd;

/// One command line.
#[derive(Debug, Default)]
pub(super) struct Command {
    pub(super) selection: Selection,
    pub(super) tier: Option<Tier>,
    pub(super) deadline: Option<Duration>,
    pub(super) write_off: bool,
    /// What the person does during the run, each after a pause. `None` is Ctrl-C.
    pub(super) meanwhile: Vec<(Duration, Option<Control>)>,
}

#[derive(Clone, Debug, Default)]
pub(super) enum Selection {
    #[default]
    All,
    Sample(u64),
    Limit(u64),
    Redo(Redo),
    Retry,
    CancelBatches,
}

impl Person {
    pub(super) fn choose_command(&mut self) -> Command {
        let rng = &mut self.rng;
        let has_run = !self.views.tasks.is_empty();
        let ids = self.rows.iter().filter(|_| rng.bool()).chain(&self.rows[..1]).map(|row| row.id.to_string());
        let redo = Redo::Ids(ids.collect());
        let selection = match (rng.u32(..12), &self.unfinished_redo) {
            (0..7, Some((redo, _))) => Selection::Redo(redo.clone()),
            (0 | 1, _) => Selection::Sample(rng.u64(1..4)),
            (2, _) => Selection::Limit(rng.u64(1..4)),
            (3 | 4, _) if has_run => Selection::Redo(redo),
            (5, _) if has_run => Selection::Redo(Redo::Where(pick(rng, &["changed", "turns > 1"]).to_owned())),
            (6, _) if has_run => Selection::Retry,
            (7, _) if has_run && self.plan.tier == Tier::Batch => Selection::CancelBatches,
            _ => Selection::All,
        };
        let mut meanwhile = Vec::new();
        for _ in 0..pick(rng, &[0, 0, 0, 1, 2]) {
            let (pause, cap) = (Duration::from_millis(rng.u64(..2500)), Usd::new(f64::from(rng.u32(1..30)) / 100.0));
            let concurrency = Control::Concurrency(NonZeroUsize::new(rng.usize(1..6)).unwrap());
            let control = pick(
                rng,
                &[
                    None,
                    Some(Control::Pause),
                    Some(Control::Budget(cap)),
                    Some(Control::Budget(cap)),
                    Some(concurrency),
                ],
            );
            meanwhile.push((pause, control));
            meanwhile.extend((control == Some(Control::Pause)).then_some((pause * 3, Some(Control::Resume))));
        }
        Command {
            selection,
            tier: chance(rng, 15).then(|| pick(rng, &self.plan.tiers)),
            deadline: chance(rng, 12).then(|| Duration::from_millis(rng.u64(1..4000))),
            write_off: chance(rng, 6),
            meanwhile,
        }
    }
}
