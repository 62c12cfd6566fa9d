//! A person who runs a job over a file, again and again, and changes it in between.

use std::collections::{BTreeMap, BTreeSet};
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::{Path, PathBuf};
use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value, json};

use super::checks::{Views, decide};
use super::plan::Plan;
use super::seams::world;
use super::world::{Subject, Weather};
use super::{Verdict, chance, pick, process, require};
use crate::job::{Batch, Ending, Job, JobError, Output, Redo, Retry, Summary, Tasks};
use crate::limit::{Control, StopReason};
use crate::model::Tier;
use crate::store::Archive;
use crate::usage::Usd;

/// The runs that a job gets in a healthy world. Each may end at the next approval.
const LAST_RUNS: u32 = 16;

struct Person {
    rng: Rng,
    plan: Plan,
    folder: PathBuf,
    /// Each with its label.
    rows: Vec<(Subject, &'static str)>,
    repeats: Option<NonZeroU32>,
    /// What `--budget` is, once it has been given.
    given_budget: Option<Usd>,
    lowered_budget: Option<Usd>,
    /// The last redo, unless it is known to have finished.
    unfinished_redo: Option<(Redo, bool)>,
    has_changed_rows: bool,
    views: Views,
}

/// One command line.
#[derive(Debug, Default)]
struct Command {
    selection: Selection,
    tier: Option<Tier>,
    deadline: Option<Duration>,
    write_off: bool,
    /// What the person does during the run, each after a pause. `None` is Ctrl-C.
    meanwhile: Vec<(Duration, Option<Control>)>,
}

#[derive(Clone, Debug, Default)]
enum Selection {
    #[default]
    All,
    Sample(u64),
    Limit(u64),
    Redo(Redo),
    Retry,
    CancelBatches,
}

pub(super) fn act(mut rng: Rng, plan: Plan, folder: &Path) -> Verdict {
    let first = rng.u32(..24);
    let rows = (first..first + rng.u32(2..9)).map(|number| (Subject::new("row", number), "yes!")).collect();
    let mut person = Person {
        repeats: NonZeroU32::new(2).filter(|_| chance(&mut rng, 10)),
        rng,
        plan,
        folder: folder.to_owned(),
        rows,
        given_budget: None,
        lowered_budget: None,
        unfinished_redo: None,
        has_changed_rows: false,
        views: Views::default(),
    };
    for _ in 0..person.rng.u32(1..6) {
        let (command, weather) = (person.choose_command(), Weather::generate(&mut person.rng));
        person.run(&command, weather)?;
        person.act_between_runs()?;
    }
    person.finish()
}

impl Person {
    fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    fn choose_command(&mut self) -> Command {
        let rng = &mut self.rng;
        let has_run = !self.views.tasks.is_empty();
        let ids = self.rows.iter().filter(|_| rng.bool()).chain(&self.rows[..1]).map(|(row, _)| row.number.to_string());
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

    fn act_between_runs(&mut self) -> Verdict {
        let pause = pick(&mut self.rng, &[0, 100, 60_000]);
        world(|world| world.wait(pause));
        self.decide_calls(70, 80);
        let position = self.rng.usize(..self.rows.len());
        let what = match self.rng.u32(..12) {
            0 => {
                self.rows[position].1 = if self.rows[position].1 == "yes!" { "no!" } else { "yes!" };
                format!("edit the label of {}", self.rows[position].0)
            }
            1 => {
                self.rows[position].0.version += 1;
                self.has_changed_rows = true;
                self.allow_attempts([self.rows[position].0.number]);
                format!("edit the question of {}", self.rows[position].0)
            }
            2 => {
                let row = Subject::new("row", self.rows.iter().map(|(row, _)| row.number + 1).max().unwrap_or(0));
                self.rows.insert(position, (row.clone(), "no!"));
                format!("insert {row}")
            }
            3 | 4 => self.give_budget(
                self.cap().unwrap_or_default() + Usd::from_picos(self.rng.clone().u64(1..200_000_000_000)),
            ),
            5 if self.views.report.billed_usd > Usd::ZERO => return self.try_another_job(),
            _ => return Ok(()),
        };
        world(|world| world.tell(what));
        Ok(())
    }

    fn give_budget(&mut self, cap: Usd) -> String {
        (self.given_budget, self.lowered_budget) = (Some(cap), None);
        format!("give --budget {cap}")
    }

    fn cap(&self) -> Option<Usd> {
        self.lowered_budget.or(self.given_budget).or(self.plan.job_cap)
    }

    fn decide_calls(&mut self, decided_percent: u32, agreed_percent: u32) {
        for approval in &self.views.approvals {
            if chance(&mut self.rng, decided_percent) {
                let decision = decide(approval, chance(&mut self.rng, agreed_percent));
                Archive::open(self.path("out.jsonl.db")).unwrap().decide(&approval.id, &decision).unwrap();
            }
        }
    }

    /// Without consent, another job must not add its results to this one's.
    fn try_another_job(&mut self) -> Verdict {
        let same = self.plan.clone();
        match (self.rng.bool(), self.plan.escalation) {
            (true, _) if self.plan.is_rehearsal => self.plan.is_rehearsal = false,
            (true, Some((_, when))) => self.plan.escalation = Some(("spare/m", when)),
            _ => self.plan.edition += 1,
        }
        world(|world| world.tell("run another job on the same output".to_owned()));
        self.write_files();
        let outcome = process::live(Weather::default(), self.start(&Command::default(), false))?;
        self.plan = same;
        require!(matches!(outcome, Some(Err(_))), "another job was accepted");
        Ok(())
    }

    /// Once nothing goes wrong and there is money, every row has to get a result.
    fn finish(&mut self) -> Verdict {
        let what = self.give_budget(Usd::new(1000.0));
        world(|world| world.tell(what));
        for round in 0..LAST_RUNS {
            self.decide_calls(100, 100);
            // A batch whose creation was not acknowledged can be looked for only with the key that sent it.
            let weather = Weather::healthy((round % 2) as u8);
            let summary = self.run(&Command { write_off: round == LAST_RUNS / 2, ..Command::default() }, weather)?;
            if summary.is_some_and(|summary| summary.ending == Ending::Finished) {
                return self.check_finished();
            }
        }
        Err("the job does not finish in a healthy world".to_owned())
    }

    fn write_files(&self) {
        std::fs::write(self.path("job.toml"), self.plan.job_file()).unwrap();
        let lines = self
            .rows
            .iter()
            .map(|(row, gold)| format!("{}\n", json!({"id": row.number, "text": row.text(), "gold": gold})));
        std::fs::write(self.path("rows.jsonl"), lines.collect::<String>()).unwrap();
    }

    fn allow_attempts(&self, rows: impl IntoIterator<Item = u32>) {
        let repeats = self.repeats.map_or(1, NonZeroU32::get);
        world(|world| {
            rows.into_iter().for_each(|row| *world.consent.attempts.entry(row).or_insert(repeats) += repeats)
        });
    }

    /// Tells the world what a command asks for. Returns the rows whose results it may replace.
    fn consent_to(&mut self, command: &Command) -> BTreeSet<u32> {
        let all = || self.rows.iter().map(|(row, _)| row.number);
        let failed = self.views.results().filter(|(_, result)| result.error.is_some()).map(|(row, _)| row.number);
        let (asked_for, mut restarted): (Option<BTreeSet<u32>>, BTreeSet<u32>) = match &command.selection {
            Selection::Redo(Redo::Ids(ids)) => {
                let rows: BTreeSet<_> = ids.iter().map(|id| id.parse().unwrap()).collect();
                (Some(rows.clone()), rows)
            }
            Selection::Redo(_) => (None, all().collect()),
            Selection::Retry => (None, failed.collect()),
            Selection::Limit(rows) => (Some(all().take(*rows as usize).collect()), BTreeSet::new()),
            Selection::CancelBatches => (Some(BTreeSet::new()), BTreeSet::new()),
            Selection::All | Selection::Sample(_) => (None, BTreeSet::new()),
        };
        let (cap, in_doubt, repeats) =
            (self.cap(), self.views.report.in_doubt_usd, self.repeats.map_or(1, NonZeroU32::get));
        world(|world| {
            world.start_with_cap(cap);
            world.consent.subjects = asked_for;
            all().for_each(|row| _ = world.consent.attempts.entry(row).or_insert(repeats));
            if command.write_off {
                world.write_off(in_doubt);
            }
        });
        // A redo that was cut off redoes no row twice. Only the store can tell whether a kill came just after its end.
        let is_continued = matches!((&command.selection, &self.unfinished_redo), (Selection::Redo(redo), Some((last, was_killed)))
            if redo == last && (!was_killed || self.views.has_unfinished_redo));
        if !is_continued {
            self.allow_attempts(restarted.iter().copied());
        }
        restarted
            .extend(self.views.tasks.values().filter(|task| task.derived.is_none()).map(|task| task.subject.number));
        restarted
    }

    /// Returns the summary, unless the run was killed or could not start.
    fn run(&mut self, command: &Command, weather: Weather) -> Verdict<Option<Summary>> {
        world(|world| world.tell(format!("run {command:?}")));
        self.write_files();
        let replaceable = self.consent_to(command);
        let lines_before = self.read_output()?;
        let outcome = process::live(weather, self.start(command, self.has_changed_rows))?;
        let has_disk_failed = world(|world| world.process.has_disk_failed);
        let summary = match outcome {
            Some(Err(error)) if !has_disk_failed => return Err(format!("the run was refused: {error}")),
            outcome => outcome.and_then(Result::ok),
        };
        if let Some(summary) = &summary {
            world(|world| world.tell(format!("  {:?}", summary.ending).replace(self.folder.to_str().unwrap(), "")));
            // What is in flight at a stop is given up after the grace.
            world(|world| world.has_cause_for_doubt |= summary.ending != Ending::Finished);
        }
        let summary = summary.filter(|_| !has_disk_failed);
        if let Selection::Redo(redo) = &command.selection {
            let has_finished = summary.as_ref().is_some_and(|summary| summary.ending == Ending::Finished);
            self.unfinished_redo = (!has_finished).then(|| (redo.clone(), summary.is_none()));
        }

        let before = std::mem::replace(&mut self.views, Views::read(&self.folder.join("out.jsonl.db"))?);
        self.views.check()?;
        let lines = self.read_output()?;
        for (id, old) in
            before.tasks.iter().filter_map(|(id, task)| Some((id, task.result.as_ref().zip(Some(&task.subject))?)))
        {
            let new = self.views.tasks.get(id).and_then(|task| task.result.as_ref());
            let is_kept = |new: &crate::TaskResult| (&new.output, &new.error) == (&old.0.output, &old.0.error);
            require!(
                new.is_some_and(|new| is_kept(new) || replaceable.contains(&old.1.number)),
                "the result of {id} is lost"
            );
        }
        require!(lines_before.keys().all(|id| lines.contains_key(id)), "the output has lost a line");
        if let Selection::Sample(size) = command.selection {
            require!(world(|world| world.process.subjects.len()) as u64 <= size, "the run went beyond its sample");
        }
        if let Some(summary) = &summary {
            self.check_summary(summary, command, &lines)?;
        }
        Ok(summary)
    }

    async fn start(&mut self, command: &Command, accepts_changes: bool) -> Result<Summary, JobError> {
        let mut job = Job::load(self.path("job.toml"))?;
        job = if self.plan.is_rehearsal { job.model("sim/m") } else { job };
        job = self.given_budget.into_iter().fold(job, Job::budget);
        job = command.tier.into_iter().fold(job, Job::tier);
        job = command.deadline.into_iter().fold(job, Job::deadline);
        let run = Batch::new(Tasks::file(self.path("rows.jsonl")), Output::file(self.path("out.jsonl")));
        let run = self
            .repeats
            .into_iter()
            .fold(run, Batch::repeat)
            .accept_changes(accepts_changes)
            .write_off(command.write_off);
        let run = match command.selection.clone() {
            Selection::All => run,
            Selection::Sample(rows) => run.sample(rows, 0),
            Selection::Limit(rows) => run.limit(rows),
            Selection::Redo(which) => run.redo(which),
            Selection::Retry => run.retry(Retry::All),
            Selection::CancelBatches => run.cancel_batches(true),
        };
        let running = run.start(job.prepare().await?).await?;
        let (stop, controller) = (running.stopper(), running.controller());
        let interfere = async {
            for &(pause, control) in &command.meanwhile {
                tokio::time::sleep(pause).await;
                world(|world| {
                    world.tell(format!("  {}", control.map_or("Ctrl-C".to_owned(), |control| format!("{control:?}"))))
                });
                match control.map(|control| (control, controller(control))) {
                    None => stop(),
                    Some((Control::Budget(cap), Ok(()))) => {
                        world(|world| world.set_cap(cap));
                        let stated = self.given_budget.or(self.plan.job_cap);
                        let is_saved = world(|world| world.is_process_sound());
                        let in_force =
                            if is_saved { Some(cap) } else { self.lowered_budget.map(|lowered| lowered.max(cap)) };
                        self.lowered_budget = in_force.filter(|&cap| stated.is_none_or(|stated| cap < stated));
                    }
                    Some(_) => {}
                }
            }
            std::future::pending().await
        };
        tokio::select! {
            biased;
            summary = running.finish(|progress| world(|world| world.process.last_stats.clone_from(&progress.stats))) => Ok(summary),
            never = interfere => never,
        }
    }

    /// The whole lines of the output, by id.
    fn read_output(&self) -> Verdict<BTreeMap<String, Value>> {
        let text = std::fs::read_to_string(self.path("out.jsonl")).unwrap_or_default();
        world(|world| world.forbid_secrets("the output", &text));
        let mut lines = BTreeMap::new();
        for line in text.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok()) {
            let id = line["id"].as_str().unwrap().to_owned();
            require!(lines.insert(id.clone(), line).is_none(), "the output has two lines for {id}");
        }
        Ok(lines)
    }

    fn check_summary(&self, summary: &Summary, command: &Command, lines: &BTreeMap<String, Value>) -> Verdict {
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
            self.views.results().map(|(_, result)| (result.id.clone(), json!(result))).collect();
        let differing = stored.iter().find(|&(id, result)| lines.get(id) != Some(result));
        require!(differing.is_none() && lines.len() == stored.len(), "the output is not the store's: {differing:?}");
        let of_summary = [progress.stats.billed_usd(), progress.stats.in_doubt_usd, progress.stats.reserved_usd];
        let of_report = [report.billed_usd, report.in_doubt_usd, report.reserved_usd];
        require!(of_summary == of_report, "the summary has the money {of_summary:?}, and the report {of_report:?}");
        require!(json!(summary.scores) == json!(report.scores), "the summary's scores are not the report's");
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

    fn check_finished(&self) -> Verdict {
        let tasks = self.rows.len() * self.repeats.map_or(1, NonZeroU32::get) as usize;
        let report = &self.views.report;
        require!(self.views.results().count() == tasks && report.redoing == 0, "the finished job lacks results");
        require!(report.open_batches.is_empty() || self.has_changed_rows, "the finished job has open batches");
        let mut correct = 0;
        for (subject, result) in self.views.results() {
            let (row, gold) = self.rows.iter().find(|(row, _)| row.number == subject.number).unwrap();
            // The answer to an earlier question keeps the row that asked it.
            let gold = if row == subject { gold } else { result.input["gold"].as_str().unwrap() };
            let input = json!({"id": subject.number, "text": subject.text(), "gold": gold});
            require!(result.input == input, "the row of {} has become {}", result.id, result.input);
            let is_right = u64::from(result.output.to_string().contains(gold));
            correct += is_right;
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
        require!(
            !self.plan.has_scores || report.scores["right"].correct == Some(correct),
            "{correct} are right, not {:?}",
            report.scores
        );
        Ok(())
    }
}
