//! Sums up a run that is over, and closes its store.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use indexmap::IndexMap;

use super::Run;
use crate::agent::Money;
use crate::job::Result;
use crate::job::run::projection::{Pace, project};
use crate::job::run::{Ending, Summary, blocking};
use crate::limit::StopReason;
use crate::report::{LastRun, Progress, ScoreSummary, VariantProgress, VariantReport, only};
use crate::store::{Archive, SqliteStore};
use crate::usage::Usd;

impl Run {
    /// The scores of all runs, and the projection if any row is left.
    async fn sum_up(&self, store: &SqliteStore) -> Result<JobFigures> {
        let paces = Pace::of_each(&self.job, &self.chosen_variants, &self.totals.lock().totals, self.started.elapsed());
        let (path, index, progress) = (store.path().to_owned(), Arc::clone(&self.index), self.progress());
        blocking(move || {
            let archive = Archive::open(path)?;
            let index = index.lock();
            let has_rows_left = progress.completed + progress.failed < index.row_count * index.tasks_per_row();
            let status = if has_rows_left { project(&index, &archive, &paces)? } else { LastRun::default() };
            let (scores, variants) = VariantReport::all_of(&archive, &status.variant_projections)?;
            let chosen = only(&index.chosen_variants()).and_then(|name| variants.get(name));
            let scores = chosen.map_or(scores, |variant| variant.scores.clone());
            Ok(JobFigures { scores, variants, projections: status, money: Some(archive.money(Usd::ZERO)?) })
        })
        .await
    }

    fn figures_without_store(&self, progress: &Progress) -> JobFigures {
        let board = &self.totals.lock().scores;
        let report = |(name, variant): (&Arc<str>, &VariantProgress)| {
            let (completed, failed, scores) = (variant.completed, variant.failed, board.summaries(Some(name)));
            (Arc::clone(name), VariantReport { completed, failed, scores, projection: None })
        };
        let (scores, variants) =
            (board.summaries(only(&self.chosen_variants)), progress.variants.iter().map(report).collect());
        JobFigures { scores, variants, projections: LastRun::default(), money: None }
    }

    /// Notes in the store that the run is over, closes it, and sums up.
    pub(super) async fn close(self, mut ending: Ending, output_backups: Vec<PathBuf>) -> Summary {
        let cancels_batches = self.index.lock().planner.rules.cancels_batches;
        if ending == Ending::Finished && cancels_batches && self.progress().left() > Some(0) {
            ending = Ending::Stopped(StopReason::BatchesCancelled);
        }
        let mut progress = Progress { at: 0, stop_cause: ending.stop_cause(), ..self.progress() };
        let elapsed = self.started.elapsed();
        let mut figures = self.figures_without_store(&progress);
        if let Some(store) = &self.store {
            // Errors are ignored, since a store that cannot be used has ended the run already.
            let has_finished_redo = ending == Ending::Finished && self.index.lock().planner.selection.redo.is_some();
            figures = self.sum_up(store).await.unwrap_or(figures);
            // Only the store knows which batches are lost, and what the replies cost that no task has taken.
            figures.money.into_iter().for_each(|money| progress.stats.set_money(money));
            let status = LastRun { progress: Some(progress.clone()), ..figures.projections.clone() };
            let _ = store.set_status(&status, move |manifest| drop(manifest.redo.take_if(|_| has_finished_redo))).await;
            store.close().await;
        }
        let totals = std::mem::take(&mut self.totals.lock().totals);
        Summary {
            ending,
            left_out: self.counts.lock().left_out,
            scores: figures.scores,
            projection: figures.projections.projection,
            variants: figures.variants,
            reuse: totals.reuse,
            spent_usd: progress.stats.spent_usd - self.spent_before,
            progress,
            failures: totals.ended.failures,
            tools: totals.tools,
            usage: totals.spending.usage,
            cost_estimated: totals.ended.is_estimated,
            cache_saving_usd: totals.cache_saving_usd,
            tier_saving_usd: totals.tier_saving_usd,
            output_backups,
            cut_cells: 0,
            elapsed,
        }
    }
}

struct JobFigures {
    scores: BTreeMap<String, ScoreSummary>,
    variants: IndexMap<Arc<str>, VariantReport>,
    /// Without its progress.
    projections: LastRun,
    money: Option<Money>,
}
