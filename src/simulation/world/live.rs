//! A provider's answer to one request, and all the ways in which that goes wrong.

use http::header::{CONTENT_TYPE, RETRY_AFTER};

use super::weather::OutageKind;
use super::wire::{Dialect, Question, Reply};
use super::{Answer, Call, Delivery, World};
use crate::simulation::{chance, pick};

#[derive(Clone, Copy, Debug)]
enum Fault {
    /// The provider refuses the request, and bills nothing.
    Refusal(u16),
    /// A gateway gives up, while the provider serves and bills the request.
    Gateway(u16),
    Dropped,
    Broken,
    /// The body ends early, and cleanly.
    Cut,
    EmptyBody,
    ErrorInBody,
    Silence,
    NoUsage,
    EmptyReply,
}

impl World {
    pub(super) fn handle_live(&mut self, call: &Call) -> Answer {
        let dialect = Dialect::of_path(call.url.path());
        let question = Question::read(&serde_json::from_slice(&call.body).unwrap());
        self.inspect(&question);
        let subject = question.subject();
        let about = format!("{} {} {}", call.host(), question.agent(), question.quoted("asks"));
        let error = |status, what: &str| Answer::new(status, dialect.error(status, &question.quoted(what)).to_string());
        if let Some(kind) = self.weather.outage(call.host(), self.age_ms()) {
            self.log(format!("{about}: {kind:?}"));
            // A server fails a rejected task at once. A run can take a lone rejection for a bad row.
            if kind == OutageKind::NoCredit || self.plan.is_server {
                self.unlucky.extend(subject.map(|subject| subject.number));
            } else if kind == OutageKind::Status(500) {
                let met = self.process.met_errors.entry(call.host().to_owned()).or_default();
                met.extend(subject.map(|subject| subject.number));
            }
            return outage_answer(kind, call, &question.quoted("it failed"));
        }
        if let Some(why) = self.weather.refusal_of(&question) {
            self.log(format!("{about}: {why}"));
            return error(400, &why);
        }
        if subject.as_ref().is_some_and(super::Subject::is_bad) {
            self.log(format!("{about}: rejected"));
            return error(400, "there is an invalid character");
        }
        let fault = chance(&mut self.rng, self.weather.request_faults).then(|| self.pick_fault(&question));
        self.unlucky.extend(subject.filter(|_| fault.is_some()).map(|subject| subject.number));
        if let Some(Fault::Refusal(status)) = fault {
            self.log(format!("{about}: {status}"));
            return error(status, "it failed");
        }

        let mut reply = Reply { tier: question.is_flex.then_some("flex"), ..self.think(&question) };
        self.log(format!("{about}, limit {}: {} {fault:?}", question.output_limit, reply.describe()));
        let serving = self.charge(call.host(), &question, &reply, false);
        self.has_cause_for_doubt |= fault.is_some();
        match fault {
            Some(Fault::NoUsage) => reply.usage = None,
            Some(Fault::EmptyReply) => reply = Reply { usage: reply.usage, tier: reply.tier, ..Reply::default() },
            _ => {}
        }
        let events = dialect.events(&reply);
        let mut answer = Answer::json(&dialect.whole(&reply));
        let mut start = answer.body[..30].to_owned();
        if question.is_streamed {
            (answer.body, start) = (events.concat(), events[..2].concat());
            answer.headers = vec![(CONTENT_TYPE, "text/event-stream")];
        }
        answer.delay_ms = self.rng.u64(30..900);
        match fault {
            None | Some(Fault::NoUsage) => answer.serving = (!reply.is_truncated).then_some(serving),
            Some(Fault::Gateway(status)) => answer = error(status, "the upstream gave up"),
            Some(Fault::Dropped) => answer.delivery = Delivery::Dropped,
            Some(Fault::Broken) => answer.delivery = Delivery::BrokenAfter(start.len()),
            Some(Fault::Cut) => answer.body = start,
            Some(Fault::EmptyBody) => answer.body.clear(),
            Some(Fault::ErrorInBody) if question.is_streamed => {
                answer.body = start + &dialect.event(&dialect.error(500, &question.quoted("it broke")));
            }
            Some(Fault::ErrorInBody) => answer.body = error(500, "it broke").body,
            Some(Fault::Silence) => answer.delay_ms = 3_000_000,
            Some(Fault::Refusal(_) | Fault::EmptyReply) => {}
        }
        answer
    }

    fn pick_fault(&mut self, question: &Question) -> Fault {
        use Fault::{Broken, Cut, Dropped, EmptyBody, EmptyReply, ErrorInBody, Gateway, NoUsage, Refusal, Silence};
        let refusal = Refusal(pick(&mut self.rng, &[400, 403, 404, 409, 413, 422, 429, 429, 500, 500, 503, 529]));
        let gateway = Gateway(pick(&mut self.rng, &[408, 499, 502, 504, 520, 524]));
        // A flex request is waited for a quarter of an hour, which takes too many ticks.
        let silence = if question.is_flex { Dropped } else { Silence };
        let faults = [
            refusal,
            refusal,
            refusal,
            gateway,
            Dropped,
            Broken,
            Cut,
            EmptyBody,
            ErrorInBody,
            silence,
            NoUsage,
            EmptyReply,
        ];
        pick(&mut self.rng, &faults)
    }
}

impl Reply {
    pub(super) fn describe(&self) -> String {
        let calls = self.calls.iter().map(|(id, tool, _)| format!("{tool}({id}) "));
        format!("{}{} {:?}", calls.collect::<String>(), self.text, self.usage.unwrap_or_default())
    }
}

pub(super) fn outage_answer(kind: OutageKind, call: &Call, message: &str) -> Answer {
    let error = |status, message: &str| {
        Answer::new(status, Dialect::of_path(call.url.path()).error(status, message).to_string())
    };
    match kind {
        OutageKind::Unreachable => Answer::lost(Delivery::Refused),
        OutageKind::NoCredit => error(400, "Kindly visit the cashier."),
        OutageKind::Status(401) => error(401, &format!("the key {} is not valid; {message}", call.key())),
        OutageKind::Status(status) => error(status, message),
        OutageKind::RetryAfter => {
            let mut answer = error(429, message);
            answer.headers.push((RETRY_AFTER, "1"));
            answer
        }
    }
}
