//! The providers' own bill, and what it must never come to.

use std::hash::{DefaultHasher, Hash, Hasher};

use super::wire::{Question, Reply};
use super::{Subject, World};
use crate::simulation::plan::price;
use crate::usage::Usd;

/// Regie has recorded a reply this long after it came, unless its disk has failed.
const TIME_TO_RECORD_MS: u64 = 50;
/// A live request that was admitted under a cap has left after this long.
const TIME_TO_SEND_MS: u64 = 1000;

/// A request that a provider has served, or is going to serve in a batch.
pub(crate) struct Serving {
    /// `None` for a control request.
    pub(crate) subject: Option<Subject>,
    pub(crate) is_of_judge: bool,
    /// The number of the subject whose task pays. The provider cannot know it for a control request, or for the
    /// summary of a session, which is about earlier messages.
    pub(crate) payer: Option<u32>,
    /// Zero if its batch has ended without it.
    pub(crate) picos: u64,
    /// Whether it is billed by now.
    pub(crate) is_served: bool,
    pub(crate) text: String,
    /// Whether a fallback gave it, so that another task may still ask the first model.
    is_of_fallback: bool,
    /// A hash of what the model was shown.
    question: u64,
    /// When Regie got a reply that it can use. One in a batch counts as received at once, since it can be fetched.
    pub(super) received_at: Option<u64>,
}

/// The job's cap, as the person has set it.
#[derive(Default)]
pub(crate) struct Caps {
    /// The highest of the current run, since what has joined a batch under one cap may be sent under the next.
    highest: Option<Usd>,
    /// Each cap of the current run, with when it was set.
    steps: Vec<(u64, Option<Usd>)>,
    /// What the person has written off, in picodollars.
    pub(crate) written_off: u64,
}

impl World {
    pub(crate) fn start_with_cap(&mut self, cap: Option<Usd>) {
        (self.consent.caps.highest, self.consent.caps.steps) = (cap, vec![(0, cap)]);
    }

    pub(crate) fn set_cap(&mut self, cap: Usd) {
        let now = self.now();
        let caps = &mut self.consent.caps;
        caps.highest = caps.highest.map(|highest| highest.max(cap));
        caps.steps.push((now, Some(cap)));
    }

    /// In picodollars.
    pub(crate) fn billed(&self, is_wanted: impl Fn(&Serving) -> bool) -> u64 {
        self.servings.iter().filter(|serving| is_wanted(serving)).map(|serving| serving.picos).sum()
    }

    /// Adds a request to the bill, and returns its index there.
    pub(super) fn charge(&mut self, provider: &str, question: &Question, reply: &Reply, is_batched: bool) -> usize {
        let ((input, output), (input_price, output_price)) = (reply.usage.unwrap(), price(provider));
        let share = if reply.tier.is_some() { 500_000 } else { 1_000_000 };
        let mut hasher = DefaultHasher::new();
        (
            matches!(provider, "strong" | "spare" if self.plan.escalation.is_some()).then_some(provider),
            &question.system,
            &question.messages,
        )
            .hash(&mut hasher);
        let is_of_session = self.plan.is_server && question.agent().is_empty();
        let serving = Serving {
            payer: question.subject().filter(|_| !is_of_session).map(|subject| subject.number),
            subject: question.subject(),
            is_of_judge: question.agent() == "judge",
            picos: (input * input_price + output * output_price) * share,
            is_served: !is_batched,
            text: reply.text.clone(),
            is_of_fallback: provider == "spare" && question.agent() != "judge",
            question: hasher.finish(),
            received_at: (is_batched && !reply.is_truncated).then_some(0),
        };
        // A fallback also stands in for the stronger model, which is asked what another has answered.
        if provider != "spare" || self.plan.escalation.is_none() || serving.is_of_judge {
            self.check_not_paid_twice(&serving, is_batched);
        }
        self.servings.push(serving);
        self.check_caps(question.subject(), is_batched);
        if self.plan.is_rehearsal && provider != "sim" {
            self.violate(format!("a rehearsal has asked {provider}"));
        }
        self.servings.len() - 1
    }

    fn attempts_of(&self, subject: &Subject) -> u32 {
        self.consent.attempts.get(&subject.number).copied().unwrap_or(1)
    }

    /// The attempts of all variants together.
    pub(super) fn tasks_of(&self, subject: &Subject) -> u32 {
        self.attempts_of(subject) * self.plan.variant_count()
    }

    fn check_not_paid_twice(&mut self, new: &Serving, is_batched: bool) {
        let Some(subject) = &new.subject else { return };
        let same = || self.servings.iter().filter(|old| old.question == new.question && old.received_at.is_some());
        // A reply that fails its task is not reused, variants that are run again need not be so together, and a live
        // request does not wait for a batch.
        let is_shared = !self.unlucky.contains(&subject.number)
            && !self.consent.run_again.contains(&subject.number)
            && !same().any(|old| old.is_of_fallback || (old.received_at == Some(0) && !is_batched));
        if same().count() as u32 >= if is_shared { self.attempts_of(subject) } else { self.tasks_of(subject) } {
            self.violate(format!("a request about {subject} is paid for again, although its reply had come"));
        }
    }

    fn check_caps(&mut self, subject: Option<Subject>, is_batched: bool) {
        let Caps { highest, steps, written_off } = &self.consent.caps;
        let first_in_force = steps.iter().rposition(|&(at, _)| at + TIME_TO_SEND_MS < self.now()).unwrap_or(0);
        let recent = steps[first_in_force..].iter().map(|(_, cap)| cap.unwrap_or(Usd::MAX)).max();
        let mut bills = vec![("the job".to_owned(), if is_batched { *highest } else { recent }, self.billed(|_| true))];
        if let Some(subject) = subject {
            let of_task = |other: &Serving| other.payer == Some(subject.number) && !other.is_of_judge;
            let cap = self.plan.task_cap.map(|cap| cap * u64::from(self.tasks_of(&subject)));
            bills.push((subject.to_string(), cap, self.billed(of_task)));
            let of_user = |other: &Serving| other.subject.as_ref().is_some_and(|other| other.owner == subject.owner);
            bills.push((
                subject.owner.clone(),
                self.plan.user_cap.filter(|_| self.plan.is_server),
                self.billed(of_user),
            ));
        }
        let is_over = |(_, cap, bill): &(String, Option<Usd>, u64)| {
            cap.is_some_and(|cap| bill.saturating_sub(*written_off) > cap.picos())
        };
        if let Some((payer, Some(cap), bill)) = bills.into_iter().find(is_over) {
            self.violate(format!("{payer} is billed {}, over the cap of {cap}", Usd::from_picos(bill)));
        }
    }

    /// What came just before a kill or a failed commit may not have been recorded.
    pub(super) fn forget_last_deliveries(&mut self) {
        self.has_cause_for_doubt = true;
        let now = self.now();
        for serving in &mut self.servings {
            serving.received_at = serving.received_at.filter(|at| at + TIME_TO_RECORD_MS < now);
        }
    }

    /// The person starts with a new store, which knows nothing of the bill so far. What the cache has to hold must not
    /// be paid for again.
    pub(crate) fn start_over(&mut self) {
        for serving in &mut self.servings {
            let is_unlucky = serving.payer.is_some_and(|payer| self.unlucky.contains(&payer));
            // A reply in a batch may never have been fetched, or not have reached the cache before a kill.
            let is_kept = |&at: &u64| !(serving.is_of_fallback || is_unlucky || at == 0 && self.has_cause_for_doubt);
            (serving.picos, serving.received_at) = (0, serving.received_at.filter(is_kept));
        }
        self.consent.caps.written_off = 0;
        self.effects.clear();
    }

    /// The person gives up the money in doubt, and with it the replies in batches that are lost.
    pub(crate) fn write_off(&mut self, in_doubt: Usd) {
        self.consent.caps.written_off += in_doubt.picos();
        for serving in &mut self.servings {
            serving.received_at = serving.received_at.filter(|&at| at > 0);
        }
    }
}
