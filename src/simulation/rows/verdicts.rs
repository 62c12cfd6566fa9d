//! What has to hold of a run's output and summary, and of a job that has finished.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::Person;
use super::command::{Command, Selection};
use crate::job::{Ending, Summary};
use crate::limit::StopReason;
use crate::simulation::checks::without_base;
use crate::simulation::seams::world;
use crate::simulation::{Verdict, require};

impl Person {
    /// The whole lines of the output, by id.
    pub(super) fn read_output(&self) -> Verdict<BTreeMap<String, Value>> {
        let text = std::fs::read_to_string(self.path("out.jsonl")).unwrap_or_default();
        world(|world| world.forbid_secrets("the output", &text));
        let mut lines = BTreeMap::new();
        for line in text.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok()) {
            let id = without_base(line["id"].as_str().unwrap());
            require!(lines.insert(id.clone(), line).is_none(), "the output has two lines for {id}");
        }
        Ok(lines)
    }

    pub(super) fn check_summary(
        &self,
        summary: &Summary,
        command: &Command,
        lines: &BTreeMap<String, Value>,
    ) -> Verdict {
        let (report, progress) = (&self.views.report, &summary.progress);
        let is_sound =
            !matches!(summary.ending, Ending::Broken(_) | Ending::Stopped(StopReason::Internal | StopReason::Store(_)));
        require!(
            is_sound && summary.output_backups.is_empty(),
            "the run ended with {:?}, {:?}",
            summary.ending,
            summary.output_backups
        );
        let stored: BTreeMap<_, _> =
            self.views.results().map(|(_, result)| (without_base(&result.id), json!(result))).collect();
        let differing = stored.iter().find(|&(id, result)| lines.get(id) != Some(result));
        require!(differing.is_none() && lines.len() == stored.len(), "the output is not the store's: {differing:?}");
        let of_summary = [progress.stats.billed_usd(), progress.stats.in_doubt_usd, progress.stats.reserved_usd];
        let of_report = [report.billed_usd, report.in_doubt_usd, report.reserved_usd];
        require!(of_summary == of_report, "the summary has the money {of_summary:?}, and the report {of_report:?}");
        require!(json!(summary.scores) == json!(report.scores), "the summary's scores are not the report's");
        for (name, variant) in &summary.variants {
            let in_report = report.variants.get(name).map(|variant| &variant.scores);
            require!(json!(variant.scores) == json!(in_report), "the summary's scores of {name} are not the report's");
        }
        let in_spans = world(|world| world.process.tokens_in_spans);
        require!(
            in_spans == summary.usage.output_tokens,
            "the spans have {in_spans} tokens, and the summary {:?}",
            summary.usage
        );
        if summary.ending == Ending::Finished && matches!(command.selection, Selection::All) {
            require!(
                (progress.completed, progress.failed) == (report.completed, report.failed),
                "the summary counts {progress:?}"
            );
        }
        Ok(())
    }

    pub(super) fn check_finished(&self) -> Verdict {
        let tasks = self.rows.len() * (self.repeat_count() * self.plan.variant_count()) as usize;
        let report = &self.views.report;
        require!(self.views.results().count() == tasks && report.redoing == 0, "the finished job lacks results");
        require!(report.open_batches.is_empty() || self.has_changed_rows, "the finished job has open batches");
        let mut correct = BTreeMap::<_, u64>::new();
        for (subject, result) in self.views.results() {
            let row = self.rows.iter().find(|row| result.input["id"] == row.id).unwrap();
            // The answer to an earlier question keeps the row that asked it.
            let gold = if row.subject == *subject { row.gold } else { result.input["gold"].as_str().unwrap() };
            let input = json!({"id": row.id, "text": subject.text(), "gold": gold});
            require!(result.input == input, "the row of {} has become {}", result.id, result.input);
            let is_right = u64::from(result.output.to_string().contains(gold));
            *correct.entry(&result.variant).or_default() += is_right;
            let is_its_own = result.id.split(['@', '#']).next() == Some(&row.id.to_string());
            require!(is_its_own && (self.plan.dedupes || result.duplicate_of.is_none()), "{} is another's", result.id);
            require!(!self.plan.has_scores || result.scores["right"] == is_right, "{} has the wrong score", result.id);
            if let Some(score) = result.scores.get("judged").and_then(Value::as_u64).filter(|_| result.error.is_none())
            {
                let is_verdict = |text: &str| u64::from(text.contains("yes!")) == score;
                let was_given = world(|world| {
                    world.servings.iter().any(|reply| {
                        reply.is_of_judge && reply.subject.as_ref() == Some(subject) && is_verdict(&reply.text)
                    })
                });
                require!(was_given, "{} has a score that its judge did not give", result.id);
            }
        }
        for (variant, correct) in correct.into_iter().filter(|_| self.plan.has_scores) {
            let scores = variant.as_ref().map_or(&report.scores, |name| &report.variants[&**name].scores);
            require!(scores["right"].correct == Some(correct), "{correct} are right, not {scores:?}");
        }
        Ok(())
    }
}
