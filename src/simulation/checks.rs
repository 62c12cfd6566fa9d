//! What has to hold of a store after every run, whether over a file or on a server.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::json;

use super::seams::world;
use super::world::{Subject, World};
use super::{Verdict, require};
use crate::agent::{Approval, Decision, FailureKind, Money, Next, TaskResult};
use crate::report::{Report, TaskSteps};
use crate::store::{Archive, StoreError, TaskFilter};
use crate::usage::Usd;

/// What Regie says of a store.
#[derive(Default)]
pub(super) struct Views {
    pub(super) report: Report,
    /// By their ids [`without_base`].
    pub(super) tasks: BTreeMap<String, TaskView>,
    pub(super) approvals: Vec<Approval>,
    pub(super) has_unfinished_redo: bool,
}

pub(super) struct TaskView {
    pub(super) subject: Subject,
    pub(super) result: Option<TaskResult>,
    /// The result that its journal gives. `None` while an attempt or a judge is under way.
    pub(super) derived: Option<TaskResult>,
    money: Money,
    pub(super) journal: String,
}

impl Views {
    pub(super) fn read(store: &Path) -> Verdict<Self> {
        if !store.exists() {
            return Ok(Self::default());
        }
        match Archive::open(store) {
            // It was killed before it had any table.
            Err(_) if world(|world| world.billed(|_| true) == 0) => Ok(Self::default()),
            archive => archive
                .and_then(|archive| Self::of(&archive))
                .map_err(|error| format!("the store cannot be read: {error}")),
        }
    }

    fn of(archive: &Archive) -> Result<Self, StoreError> {
        let manifest = archive.manifest()?;
        let (has_unfinished_redo, scores) =
            (manifest.redo.is_some(), manifest.scores_version.filter(|&version| version != 0));
        let mut views = Self { approvals: archive.approvals(None)?, has_unfinished_redo, ..Self::default() };
        views.report.update(archive)?;
        for task in archive.tasks(&TaskFilter::default())? {
            let TaskSteps { steps, money } = TaskSteps::of(archive, &task.id)?;
            let (journal, state) = (json!(steps).to_string(), archive.state(&task.id)?);
            let subject = Subject::all_in(&state.start().unwrap().input.to_string()).next().unwrap();
            let derived = state.result(&archive.key_of(&task.id)?).filter(|_| state.next(scores) == Next::Finish);
            let view = TaskView { subject, result: archive.result(&task.id)?, derived, money, journal };
            views.tasks.insert(without_base(&task.id), view);
        }
        Ok(views)
    }

    pub(super) fn results(&self) -> impl Iterator<Item = (&Subject, &TaskResult)> {
        self.tasks.values().filter_map(|task| Some((&task.subject, task.result.as_ref()?)))
    }

    pub(super) fn check(&self) -> Verdict {
        world(|world| {
            self.tasks.values().for_each(|task| world.forbid_secrets("the store", &task.journal));
            world.forbid_secrets("the report", &json!(self.report).to_string());
            world.violation.clone().map_or(Ok(()), Err)?;
            self.check_money(world)?;
            self.check_results(world)?;
            self.check_effects(world)
        })
    }

    fn check_money(&self, world: &World) -> Verdict {
        let Report { billed_usd, in_doubt_usd, reserved_usd, .. } = self.report;
        let figures = format!("{billed_usd} billed, {in_doubt_usd} in doubt and {reserved_usd} reserved");
        let written_off = world.consent.caps.written_off;
        let served = Usd::from_picos(world.billed(|serving| serving.is_served));
        let owed = Usd::from_picos(world.billed(|_| true).saturating_sub(written_off));
        require!(billed_usd <= served, "the report has {figures}, and the providers have billed only {served}");
        require!(owed <= billed_usd + in_doubt_usd + reserved_usd, "the report has {figures}, and the bill is {owed}");
        require!(
            world.has_cause_for_doubt || in_doubt_usd == Usd::ZERO,
            "the report has {figures}, and no bill is unknown"
        );
        if self.report.erased_tasks == 0 {
            let sum = |part: fn(&Money) -> Usd| self.tasks.values().map(|task| part(&task.money)).sum::<Usd>();
            let of_tasks = [sum(|money| money.billed), sum(|money| money.in_doubt), sum(|money| money.reserved)];
            require!(
                of_tasks == [billed_usd, in_doubt_usd, reserved_usd],
                "the report has {figures}, and its tasks {of_tasks:?}"
            );
        }
        let of_unknown = world.billed(|serving| serving.payer.is_none());
        for number in self.tasks.values().map(|task| task.subject.number) {
            let bill = world.billed(|serving| serving.payer == Some(number));
            let all = || self.tasks.values().filter(|task| task.subject.number == number).map(|task| task.money);
            let least: u64 = all().map(|money| money.billed.picos()).sum();
            let most = least + all().map(|money| (money.in_doubt + money.reserved).picos()).sum::<u64>();
            require!(
                least <= bill + of_unknown && bill <= most + written_off,
                "subject {number} was billed {bill}, not {least} to {most}"
            );
        }
        Ok(())
    }

    fn check_results(&self, world: &World) -> Verdict {
        let completed = self.results().filter(|(_, result)| result.error.is_none()).count() as u64;
        let counts = (completed, self.results().count() as u64 - completed);
        require!(
            counts == (self.report.completed, self.report.failed),
            "the report does not count the results {counts:?}"
        );
        for (id, task) in &self.tasks {
            let (Some(result), Some(derived)) = (&task.result, &task.derived) else { continue };
            require!(result == derived, "the result of {id} is {result:?}, and its journal gives {derived:?}");
            let (subject, is_unlucky) = (&task.subject, world.unlucky.contains(&task.subject.number));
            let Some(error) = &result.error else {
                let text = result.output.get("text").unwrap_or(&result.output).as_str().unwrap_or_default();
                let mut replies = world
                    .servings
                    .iter()
                    .filter(|serving| serving.is_served && serving.subject.as_ref() == Some(subject));
                let is_whole = is_unlucky || text.ends_with('!');
                require!(
                    is_whole && replies.any(|reply| reply.text.contains(text)),
                    "{id} has the answer {}, which it was not given",
                    result.output
                );
                continue;
            };
            let has_cap = world.plan.task_cap.is_some() || world.plan.is_server;
            let has_cause = match error.kind {
                FailureKind::Budget => has_cap,
                FailureKind::Step => {
                    is_unlucky || subject.is_bad() || has_cap || !self.report.unknown_outcomes.is_empty()
                }
                FailureKind::Cancelled => world.plan.is_server,
                // A server also fails those that wait behind an outage.
                FailureKind::Model | FailureKind::Tool if world.plan.is_server => true,
                FailureKind::Tool => is_unlucky || world.has_cause_for_doubt,
                FailureKind::Model | FailureKind::OutputInvalid | FailureKind::Context | FailureKind::Stuck => {
                    is_unlucky || subject.is_bad()
                }
                _ => false,
            };
            require!(has_cause, "{id} has failed through no fault of its own: {error}");
        }
        Ok(())
    }

    /// Each payment is either in its task's journal, or listed as unknown under the key that the service got.
    fn check_effects(&self, world: &World) -> Verdict {
        for effect in world.effects.iter().filter(|effect| !world.consent.maybe_erased.contains(&effect.subject.number))
        {
            let is_recorded = self.tasks.values().any(|task| task.journal.contains(&effect.receipt));
            let mut listed = self.report.unknown_outcomes.iter().filter(|call| call.arguments["order"] == effect.order);
            let listed =
                listed.find(|call| !world.plan.reuses_replies() || call.idempotency_key == effect.idempotency_key);
            require!(
                is_recorded != listed.is_some(),
                "the payment of {} is recorded: {is_recorded}, and listed: {listed:?}",
                effect.order
            );
            require!(
                listed.is_none_or(|call| call.idempotency_key == effect.idempotency_key),
                "{listed:?} has the wrong key"
            );
        }
        Ok(())
    }
}

/// A task's id, the same before and after its store gains variants.
pub(super) fn without_base(id: &str) -> String {
    id.replace("@base", "")
}

/// What a person says to a call or a question. The world is told of it.
pub(super) fn decide(approval: &Approval, agrees: bool) -> Decision {
    world(|world| {
        world.tell(format!("{} {}", if agrees { "approve" } else { "deny" }, approval.arguments));
        let subject = Subject::all_in(&approval.arguments.to_string()).next();
        match approval.question {
            _ if !agrees => {
                world.unlucky.extend(subject.map(|subject| subject.number));
                Decision::Deny(None)
            }
            Some(_) => Decision::Answer("Continue.".to_owned()),
            None => {
                world.consent.approved_orders.extend(approval.arguments["order"].as_str().map(str::to_owned));
                Decision::Approve
            }
        }
    })
}
