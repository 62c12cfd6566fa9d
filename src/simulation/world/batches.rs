//! OpenAI's Files and Batch, and Anthropic's Message Batches.

use std::collections::BTreeMap;
use std::time::{Duration, UNIX_EPOCH};

use serde_json::{Value, json};

use super::live::outage_answer;
use super::weather::OutageKind;
use super::wire::{Dialect, Question, Reply};
use super::{Answer, Call, Delivery, Subject, World};
use crate::simulation::{chance, pick};

#[derive(Default)]
pub(super) struct Batches {
    uploads: BTreeMap<String, Vec<Value>>,
    /// Oldest first. A batch's id is `batch_` and its index, and its results are the file `out_` and that index.
    all: Vec<Batch>,
}

struct Batch {
    host: String,
    key: String,
    dialect: Dialect,
    created_at: u64,
    ends_at: u64,
    /// As OpenAI names it.
    status: &'static str,
    will_expire: bool,
    /// The request that created it at OpenAI.
    creation: Value,
    errors: Value,
    members: Vec<(String, Outcome)>,
}

enum Outcome {
    Reply { serving: usize, reply: Reply },
    Error(u16, String),
    Unserved,
}

impl World {
    pub(super) fn handle_batch_route(&mut self, call: &Call) -> Answer {
        let dialect = Dialect::of_path(call.url.path());
        let path = call.url.path().replace("/messages", "");
        let route: Vec<_> = [call.method.as_str()].into_iter().chain(path.split('/').skip(2)).collect();
        let is_creation = route == ["POST", "batches"];
        let error = |status| Answer::new(status, dialect.error(status, "it failed").to_string());
        let applies = |kind: &OutageKind| match kind {
            // An account without credit can still look at its batches.
            OutageKind::NoCredit | OutageKind::Status(402) => is_creation,
            // Regie waits a whole day for room in a provider's queue.
            OutageKind::RetryAfter | OutageKind::Status(429) => self.age_ms() < 40_000,
            _ => true,
        };
        if let Some(kind) = self.weather.outage(call.host(), self.age_ms()).filter(applies) {
            self.log(format!("{} {route:?}: {kind:?}", call.host()));
            if is_creation && (kind == OutageKind::NoCredit || self.plan.is_server) {
                let members = self.members_of(call, dialect);
                self.unlucky.extend(members.iter().filter_map(|(_, question)| Some(question.subject()?.number)));
            }
            return outage_answer(kind, call, "it failed");
        }
        let fault = chance(&mut self.rng, self.weather.batch_faults).then(|| self.rng.u32(..4));
        self.has_cause_for_doubt |= fault.is_some() || self.weather.cuts_downloads || self.weather.account > 0;
        if fault == Some(0) {
            self.log(format!("{} {route:?}: fails", call.host()));
            return pick(&mut self.rng, &[Some(429), Some(500), Some(502), None])
                .map_or(Answer::lost(Delivery::Dropped), error);
        }
        let found = route.get(2).and_then(|id| self.find_batch(call, id));
        let mut answer = match (&route[..], found) {
            (["POST", "files"], _) => self.upload(call),
            (["DELETE", ..], _) => Answer::json(&json!({"deleted": true})),
            (["POST", "batches"], _) => self.create_batch(call, dialect),
            (["GET", "batches"], _) => {
                let own =
                    (0..self.batches.all.len()).rev().filter_map(|index| self.find_batch(call, &format!("_{index}")));
                Answer::json(&json!({"data": own.map(|index| self.batches.all[index].view(index)).collect::<Vec<_>>()}))
            }
            (_, None) => error(404),
            (["GET", "batches", _], Some(index)) => Answer::json(&self.batches.all[index].view(index)),
            (["POST", "batches", _, "cancel"], Some(index)) => {
                self.end_batch(index, "cancelled");
                Answer::json(&self.batches.all[index].view(index))
            }
            (_, Some(index)) => return self.download(index, fault.is_some()),
        };
        if fault.is_some() {
            answer = if self.rng.bool() { error(504) } else { Answer::lost(Delivery::Dropped) };
        }
        if fault.is_some() || answer.status != 200 || call.method != "GET" || route.len() == 2 {
            self.log(format!("{} {route:?}: {} {:?}", call.host(), answer.status, answer.delivery));
        }
        answer
    }

    fn find_batch(&self, call: &Call, id: &str) -> Option<usize> {
        let index: usize = id.rsplit('_').next()?.parse().ok()?;
        let batch = self.batches.all.get(index)?;
        (batch.host == call.host() && (batch.key == call.key() || self.weather.sees_all_batches)).then_some(index)
    }

    fn upload(&mut self, call: &Call) -> Answer {
        let id = format!("file-{}", self.serial());
        let lines = std::str::from_utf8(&call.body).unwrap().lines().filter_map(|line| serde_json::from_str(line).ok());
        let lines: Vec<Value> = lines.collect();
        lines.iter().for_each(|line| self.inspect(&Question::read(&line["body"])));
        self.batches.uploads.insert(id.clone(), lines);
        Answer::json(&json!({"id": id}))
    }

    fn members_of(&self, creation: &Call, dialect: Dialect) -> Vec<(String, Question)> {
        let body: Value = serde_json::from_slice(&creation.body).unwrap();
        let (lines, field) = match dialect {
            Dialect::Chat => (&self.batches.uploads[body["input_file_id"].as_str().unwrap()], "body"),
            Dialect::Anthropic => (body["requests"].as_array().unwrap(), "params"),
        };
        lines
            .iter()
            .map(|line| (line["custom_id"].as_str().unwrap().to_owned(), Question::read(&line[field])))
            .collect()
    }

    fn create_batch(&mut self, call: &Call, dialect: Dialect) -> Answer {
        let questions = self.members_of(call, dialect);
        if dialect == Dialect::Anthropic {
            questions.iter().for_each(|(_, question)| self.inspect(question));
        }
        let mut batch = Batch {
            host: call.host().to_owned(),
            key: call.key().to_owned(),
            dialect,
            created_at: self.now(),
            ends_at: self.now() + self.rng.u64(200..3000),
            status: "in_progress",
            will_expire: chance(&mut self.rng, self.weather.batch_faults),
            creation: serde_json::from_slice(&call.body).unwrap(),
            errors: Value::Null,
            members: Vec::new(),
        };
        // One bad line may have the whole batch refused, whether or not it is named.
        let bad = questions.iter().position(|(_, question)| question.subject().as_ref().is_some_and(Subject::is_bad));
        if let Some(position) = bad.filter(|_| self.rng.bool()) {
            let named = self.rng.bool().then_some(position);
            let message = named.map(|position| format!("requests.{position}.params: ")).unwrap_or_default()
                + &questions[position].1.quoted("there is an invalid character");
            if dialect == Dialect::Anthropic {
                return Answer::new(400, dialect.error(400, &message).to_string());
            }
            let error =
                json!({"code": "invalid_request", "message": message, "line": named.map(|position| position + 1)});
            (batch.status, batch.errors) = ("failed", json!({"data": [error]}));
        } else if dialect == Dialect::Chat && chance(&mut self.rng, self.weather.batch_faults / 2) {
            (batch.status, batch.errors) = ("failed", json!({"data": [{"code": "token_limit_exceeded"}]}));
        } else {
            batch.members =
                questions.into_iter().map(|(id, question)| (id, self.outcome_of(call, &question))).collect();
        }
        let index = self.batches.all.len();
        self.log(format!("batch_{index} is {} {}", batch.status, batch.errors));
        self.batches.all.push(batch);
        if self.weather.kills_at_creation {
            self.process.dead.cancel();
        }
        Answer::json(&json!({"id": format!("batch_{index}")}))
    }

    fn outcome_of(&mut self, call: &Call, question: &Question) -> Outcome {
        let subject = question.subject();
        if let Some(why) = self.weather.refusal_of(question) {
            return Outcome::Error(400, why);
        }
        if subject.as_ref().is_some_and(Subject::is_bad) {
            return Outcome::Error(400, question.quoted("there is an invalid character"));
        }
        if chance(&mut self.rng, self.weather.request_faults) {
            self.log(format!("{} {}: an error", question.agent(), question.quoted("batches")));
            self.unlucky.extend(subject.map(|subject| subject.number));
            return Outcome::Error(pick(&mut self.rng, &[400, 429, 500, 529]), question.quoted("it failed"));
        }
        let reply = Reply { tier: Some("batch"), ..self.think(question) };
        self.log(format!(
            "{} {}, limit {}: {}",
            question.agent(),
            question.quoted("batches"),
            question.output_limit,
            reply.describe()
        ));
        Outcome::Reply { serving: self.charge(call.host(), question, &reply, true), reply }
    }

    pub(super) fn finish_due_batches(&mut self) {
        for index in 0..self.batches.all.len() {
            let batch = &self.batches.all[index];
            if batch.ends_at <= self.now() {
                self.end_batch(index, if batch.will_expire { "expired" } else { "completed" });
            }
        }
    }

    /// A batch that ends early has served about half of its requests.
    fn end_batch(&mut self, index: usize, status: &'static str) {
        let batch = &mut self.batches.all[index];
        if batch.status != "in_progress" {
            return;
        }
        batch.status = status;
        for (_, outcome) in &mut batch.members {
            let Outcome::Reply { serving, .. } = outcome else { continue };
            let serving = &mut self.servings[*serving];
            serving.is_served = status == "completed" || self.rng.bool();
            if !serving.is_served {
                (serving.picos, serving.received_at, *outcome) = (0, None, Outcome::Unserved);
            }
        }
        self.log(format!("batch_{index} is {status}"));
    }

    fn download(&mut self, index: usize, has_fault: bool) -> Answer {
        let batch = &self.batches.all[index];
        let lines: Vec<_> =
            batch.members.iter().map(|(id, outcome)| format!("{}\n", batch.line(id, outcome))).collect();
        let mut answer = Answer::new(200, lines.concat());
        if (has_fault || self.weather.cuts_downloads) && !lines.is_empty() {
            let whole_lines = if self.weather.cuts_downloads { lines.len() / 2 } else { self.rng.usize(..lines.len()) };
            let length = lines[..whole_lines].concat().len() + pick(&mut self.rng, &[0, 0, 20]);
            match self.rng.u32(..3) {
                0 => answer.delivery = Delivery::BrokenAfter(length),
                _ => answer.body.truncate(length),
            }
        }
        self.log(format!(
            "batch_{index} is downloaded: {} of {} lines, {:?}",
            answer.body.matches('\n').count(),
            lines.len(),
            answer.delivery
        ));
        answer
    }
}

impl Batch {
    fn view(&self, index: usize) -> Value {
        let (id, total, is_open) = (format!("batch_{index}"), self.members.len(), self.status == "in_progress");
        let count = |is_wanted: fn(&Outcome) -> bool| {
            self.members.iter().filter(|(_, outcome)| !is_open && is_wanted(outcome)).count()
        };
        let served = count(|outcome| matches!(outcome, Outcome::Reply { .. }));
        let failed = count(|outcome| matches!(outcome, Outcome::Error(..)));
        if self.dialect == Dialect::Chat {
            return json!({
                "id": id, "status": self.status, "errors": self.errors,
                "input_file_id": self.creation["input_file_id"], "metadata": self.creation["metadata"],
                "request_counts": {"total": total, "completed": served, "failed": failed},
                "output_file_id": (!is_open && total > 0).then(|| format!("out_{index}")),
            });
        }
        let rest = if is_open { "processing" } else { self.unserved_word() };
        json!({
            "id": id, "processing_status": if is_open { "in_progress" } else { "ended" },
            "created_at": humantime::format_rfc3339(UNIX_EPOCH + Duration::from_millis(self.created_at)).to_string(),
            "request_counts": {"succeeded": served, "errored": failed, rest: total - served - failed},
        })
    }

    fn unserved_word(&self) -> &'static str {
        if self.status == "expired" { "expired" } else { "canceled" }
    }

    fn line(&self, id: &str, outcome: &Outcome) -> Value {
        let dialect = self.dialect;
        let (field, value) = match (dialect, outcome) {
            (Dialect::Chat, Outcome::Reply { reply, .. }) => {
                ("response", json!({"status_code": 200, "body": dialect.whole(reply)}))
            }
            (Dialect::Chat, Outcome::Error(status, why)) => {
                ("response", json!({"status_code": status, "body": dialect.error(*status, why)}))
            }
            (Dialect::Chat, Outcome::Unserved) => ("error", json!({"code": format!("batch_{}", self.status)})),
            (_, Outcome::Reply { reply, .. }) => {
                ("result", json!({"type": "succeeded", "message": dialect.whole(reply)}))
            }
            (_, Outcome::Error(status, why)) => {
                ("result", json!({"type": "errored", "error": dialect.error(*status, why)}))
            }
            (_, Outcome::Unserved) => ("result", json!({"type": self.unserved_word()})),
        };
        json!({"custom_id": id, field: value})
    }
}
