//! The service behind the tools: `lookup` only reads, and `pay` has an effect.

use serde_json::{Value, json};

use super::live::outage_answer;
use super::weather::OutageKind;
use super::{Answer, Call, Delivery, Subject, World};
use crate::simulation::{chance, pick};

/// The words with which the service fails a call in an outage.
pub(super) const DOWN: &str = "the service is down";

/// A payment that was made.
pub(crate) struct Effect {
    pub(crate) subject: Subject,
    pub(crate) order: String,
    pub(crate) idempotency_key: String,
    /// What its answer holds.
    pub(crate) receipt: String,
}

impl World {
    /// The words with which the service denies a key in this life of the process, and in no other.
    pub(super) fn revocation(&self) -> String {
        format!("revoked at {}", self.clock_ms)
    }

    pub(super) fn handle_tool(&mut self, call: &Call) -> Answer {
        let (tool, arguments) = (&call.url.path()[1..], serde_json::from_slice::<Value>(&call.body).unwrap());
        let Some((order, subject)) =
            arguments["order"].as_str().and_then(|order| Some((order, Subject::all_in(order).next()?)))
        else {
            self.violate(format!("{tool} was called with {arguments}"));
            return Answer::new(400, String::new());
        };
        if let Some(kind) = self.weather.outage("tools", self.age_ms()) {
            self.log(format!("{tool} {order}: {kind:?}"));
            let is_denial = kind == OutageKind::Status(401);
            let is_waited_out = kind == OutageKind::Unreachable || (tool == "lookup" && !is_denial);
            // A call that fails in two outages, with others served between them, looks like a bad one.
            if !is_waited_out || self.plan.is_server || self.weather.has_had_two_outages("tools", self.age_ms()) {
                self.unlucky.insert(subject.number);
            }
            let why = if is_denial { self.revocation() } else { DOWN.to_owned() };
            return outage_answer(kind, call, &format!("{why} for {order}"));
        }
        let fault = chance(&mut self.rng, self.weather.tool_faults).then(|| self.rng.u32(..6));
        self.log(format!("{tool} {order}: fault {fault:?}"));
        self.unlucky.extend(fault.map(|_| subject.number));
        if matches!(fault, Some(0 | 1)) {
            let status = pick(&mut self.rng, &[400, 403, 404, 429, 500, 503]);
            return Answer::new(status, json!({"error": format!("no {order}"), "key": call.key()}).to_string());
        }
        let receipt = format!("receipt{}.", self.serial());
        // A careless service repeats the caller's key.
        let mut answer = Answer::json(&json!({"receipt": receipt, "order": order, "caller": call.key()}));
        answer.delay_ms = self.rng.u64(5..600);
        if tool == "pay" {
            self.pay(Effect {
                subject,
                order: order.to_owned(),
                idempotency_key: call.header("idempotency-key").to_owned(),
                receipt,
            });
        }
        match fault {
            Some(2) => answer.delivery = Delivery::Dropped,
            Some(3) => answer.delivery = Delivery::BrokenAfter(5),
            Some(4) => answer = Answer::new(504, String::new()),
            Some(_) => answer.delay_ms = 3_000_000,
            None => {}
        }
        answer
    }

    fn pay(&mut self, effect: Effect) {
        let order = &effect.order;
        // Each task that reuses a reply makes its calls.
        let payers = if self.plan.reuses_replies() { self.tasks_of(&effect.subject) } else { 1 };
        if self.plan.is_rehearsal {
            self.violate(format!("a rehearsal has paid {order}"));
        } else if self.effects.iter().filter(|earlier| earlier.order == *order).count() as u32 >= payers
            || self.effects.iter().any(|earlier| earlier.idempotency_key == effect.idempotency_key)
        {
            self.violate(format!("{order} is paid a second time, or under the key of another payment"));
        } else if self.plan.needs_approval && !self.consent.approved_orders.contains(order) {
            self.violate(format!("{order} is paid without approval"));
        }
        self.effects.push(effect);
    }
}
