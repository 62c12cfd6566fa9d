//! A person who runs a job over a file, again and again, and changes it in between.

mod command;
mod verdicts;

use std::collections::BTreeSet;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use fastrand::Rng;
use serde_json::{Value, json};

use self::command::{Command, Selection};
use super::checks::{Views, decide};
use super::plan::Plan;
use super::seams::world;
use super::world::{Subject, Weather};
use super::{Verdict, chance, pick, process, require};
use crate::job::{Batch, Ending, Job, JobError, Output, Redo, Retry, Summary, Tasks};
use crate::limit::Control;
use crate::store::Archive;
use crate::usage::Usd;

/// The runs that a job gets in a healthy world. Each may end at the next approval.
const LAST_RUNS: u32 = 16;

struct Person {
    rng: Rng,
    plan: Plan,
    folder: PathBuf,
    rows: Vec<Row>,
    /// Whether the runs take `--variants all` by now.
    runs_variants: bool,
    repeats: Option<NonZeroU32>,
    /// What `--budget` is, once it has been given.
    given_budget: Option<Usd>,
    lowered_budget: Option<Usd>,
    /// The last redo, unless it is known to have finished.
    unfinished_redo: Option<(Redo, bool)>,
    has_changed_rows: bool,
    views: Views,
}

#[derive(Clone)]
struct Row {
    id: u32,
    /// Duplicates have the same.
    subject: Subject,
    gold: &'static str,
}

impl Row {
    fn new(number: u32, gold: &'static str) -> Self {
        Self { id: number, subject: Subject::new("row", number), gold }
    }

    fn fields(&self) -> Value {
        json!({"id": self.id, "text": self.subject.text(), "gold": self.gold})
    }
}

pub(super) fn act(mut rng: Rng, plan: Plan, folder: &Path) -> Verdict {
    let first = rng.u32(..24);
    let most = if plan.has_variants { 5 } else { 9 };
    let mut rows: Vec<_> = (first..first + rng.u32(2..most)).map(|number| Row::new(number, "yes!")).collect();
    for id in (100..100 + rng.u32(1..4)).filter(|_| plan.dedupes || plan.has_cache) {
        let duplicate = Row { id, gold: pick(&mut rng, &["yes!", "no!"]), ..pick(&mut rng, &rows) };
        rows.insert(rng.usize(..=rows.len()), duplicate);
    }
    let mut person = Person {
        repeats: NonZeroU32::new(2).filter(|_| chance(&mut rng, 10)),
        runs_variants: plan.has_variants && rng.bool(),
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
    person.allow_first_attempts();
    person.work(5)?;
    if person.plan.has_cache {
        person.start_over();
        person.work(1)?;
    }
    Ok(())
}

impl Person {
    fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    fn work(&mut self, most_runs: u32) -> Verdict {
        for _ in 0..self.rng.u32(1..=most_runs) {
            let (command, weather) = (self.choose_command(), Weather::generate(&mut self.rng));
            self.run(&command, weather)?;
            self.act_between_runs()?;
        }
        self.finish()
    }

    /// Leaves only the cache.
    fn start_over(&mut self) {
        for file in ["out.jsonl", "out.jsonl.db", "out.jsonl.db-wal", "out.jsonl.db-shm"] {
            let _ = std::fs::remove_file(self.path(file));
        }
        (self.views, self.given_budget, self.unfinished_redo) = Default::default();
        world(|world| {
            world.tell("delete the output and the store".to_owned());
            world.start_over();
        });
    }

    fn act_between_runs(&mut self) -> Verdict {
        let pause = pick(&mut self.rng, &[0, 100, 60_000]);
        world(|world| world.wait(pause));
        self.decide_calls(70, 80);
        let position = self.rng.usize(..self.rows.len());
        let what = match self.rng.u32(..12) {
            0 => {
                let row = &mut self.rows[position];
                row.gold = if row.gold == "yes!" { "no!" } else { "yes!" };
                format!("edit the label of row {}", row.id)
            }
            1 => {
                self.rows[position].subject.version += 1;
                self.has_changed_rows = true;
                self.allow_attempts([self.rows[position].subject.number]);
                format!("edit the question of row {}", self.rows[position].id)
            }
            2 => {
                let number = self.rows.iter().map(|row| row.subject.number + 1).max().unwrap_or(0);
                self.rows.insert(position, Row::new(number, "no!"));
                self.allow_attempts([number]);
                format!("insert row {number}")
            }
            6..9 if self.plan.has_variants && !self.runs_variants => {
                self.runs_variants = true;
                "give --variants all".to_owned()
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
        self.runs_variants = self.plan.has_variants;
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
        let lines = self.rows.iter().map(|row| format!("{}\n", row.fields()));
        std::fs::write(self.path("rows.jsonl"), lines.collect::<String>()).unwrap();
    }

    fn repeat_count(&self) -> u32 {
        self.repeats.map_or(1, NonZeroU32::get)
    }

    fn allow_first_attempts(&self) {
        let mut subjects: Vec<_> = self.rows.iter().map(|row| row.subject.number).collect();
        subjects.sort_unstable();
        subjects.dedup_by(|one, other| one == other && self.plan.dedupes);
        self.allow_attempts(subjects);
    }

    /// One for each repeat of each of the `subjects`.
    fn allow_attempts(&self, subjects: impl IntoIterator<Item = u32>) {
        for subject in subjects {
            world(|world| *world.consent.attempts.entry(subject).or_default() += self.repeat_count());
        }
    }

    /// Tells the world what a command asks for. Returns the subjects whose results it may replace.
    fn consent_to(&mut self, command: &Command) -> BTreeSet<u32> {
        let subjects_of = |is_chosen: &dyn Fn(&Row) -> bool| -> Vec<_> {
            self.rows.iter().filter(|row| is_chosen(row)).map(|row| row.subject.number).collect()
        };
        let has_failed =
            |row: &Row| self.views.results().any(|(_, result)| result.error.is_some() && result.input["id"] == row.id);
        let (asked_for, restarted) = match &command.selection {
            Selection::Redo(Redo::Ids(ids)) => {
                let chosen = subjects_of(&|row| ids.contains(&row.id.to_string()));
                (Some(chosen.clone()), chosen)
            }
            Selection::Redo(_) => (None, subjects_of(&|_| true)),
            Selection::Retry => (None, subjects_of(&has_failed)),
            Selection::Limit(rows) => (Some(subjects_of(&|_| true).into_iter().take(*rows as usize).collect()), vec![]),
            Selection::CancelBatches => (Some(vec![]), vec![]),
            Selection::All | Selection::Sample(_) => (None, vec![]),
        };
        let (cap, in_doubt) = (self.cap(), self.views.report.in_doubt_usd);
        world(|world| {
            world.start_with_cap(cap);
            world.consent.subjects = asked_for.map(BTreeSet::from_iter);
            world.consent.run_again.extend(&restarted);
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
        let under_way = self.views.tasks.values().filter(|task| task.derived.is_none());
        let under_way: BTreeSet<_> = under_way.map(|task| task.subject.number).collect();
        // A duplicate runs itself if the run leaves out its original, and that has no result.
        if self.plan.dedupes && matches!(command.selection, Selection::Sample(_) | Selection::Limit(_)) {
            let duplicated = subjects_of(&|row| row.id != row.subject.number);
            world(|world| world.consent.run_again.extend(&duplicated));
            self.allow_attempts(duplicated.into_iter().filter(|subject| under_way.contains(subject)));
        }
        under_way.into_iter().chain(restarted).collect()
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
        job = if self.runs_variants { job.variants(["all"]) } else { job };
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
}
