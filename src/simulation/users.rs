//! Several users of one server, which is killed and started again.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use axum::Router;
use fastrand::Rng;
use http_body_util::BodyExt;
use serde_json::{Value, json};
use tower::ServiceExt;

use super::checks::{Views, decide};
use super::plan::{Plan, USERS};
use super::seams::world;
use super::world::{Subject, Weather};
use super::{Verdict, chance, pick, process, require};
use crate::agent::{Approval, Decision};
use crate::job::Job;
use crate::limit::{Control, StopReason};
use crate::server::InProcess;
use crate::usage::Usd;

/// How often a healthy server is looked at, a second apart, before its tasks count as stuck.
const LAST_LOOKS: u32 = 300;
const LAST_LIVES: u32 = 4;

struct Users {
    rng: Rng,
    plan: Plan,
    folder: PathBuf,
    budget: Option<Usd>,
    next_number: u32,
    /// All that has been sent.
    messages: Vec<Message>,
    /// The first answer that each task was seen to have.
    answers: BTreeMap<u32, Value>,
    router: Router,
}

#[derive(Clone)]
struct Message {
    subject: Subject,
    session: Option<&'static str>,
    /// Whether the server has said that it has a task for it.
    is_accepted: bool,
}

pub(super) fn act(mut rng: Rng, plan: Plan, folder: &Path) -> Verdict {
    std::fs::write(folder.join("job.toml"), plan.job_file()).unwrap();
    let (next_number, router, folder) = (rng.u32(..24), Router::new(), folder.to_owned());
    let mut users =
        Users { rng, budget: None, plan, folder, next_number, messages: Vec::new(), answers: BTreeMap::new(), router };
    for _ in 0..users.rng.u32(1..4) {
        let weather = Weather::generate(&mut users.rng);
        users.serve(weather, false)?;
    }
    users.budget = Some(Usd::new(1000.0));
    for life in 0..LAST_LIVES {
        if users.serve(Weather::healthy((life % 2) as u8), true)?.tasks.values().all(|task| task.result.is_some()) {
            return Ok(());
        }
    }
    Err("tasks stay open on a healthy server".to_owned())
}

impl Users {
    fn store(&self) -> PathBuf {
        self.folder.join("server.db")
    }

    fn serve(&mut self, weather: Weather, is_last: bool) -> Verdict<Views> {
        let cap = self.budget.or(self.plan.job_cap);
        world(|world| {
            world.tell("serve".to_owned());
            world.start_with_cap(cap);
            // What is in flight at a stop is given up after the grace, and so is what a user cancels.
            world.has_cause_for_doubt = true;
        });
        let outcome = process::live(weather, self.live(is_last))?;
        self.router = Router::new();
        if !world(|world| world.process.has_disk_failed) {
            outcome.transpose()?;
        }
        let views = Views::read(&self.store())?;
        views.check()?;
        for Message { subject, is_accepted, .. } in &self.messages {
            let task = views.tasks.values().find(|task| task.subject == *subject);
            let is_withdrawn = world(|world| world.consent.withdrawn.contains(&subject.number));
            require!(task.is_some() || !is_accepted || is_withdrawn, "{subject} was accepted, and is lost");
            if let Some((task, seen)) = task.zip(self.answers.get(&subject.number)) {
                require!(
                    task.result.as_ref().is_some_and(|result| result.output == *seen),
                    "the answer to {subject} is lost"
                );
            }
        }
        Ok(views)
    }

    async fn live(&mut self, is_last: bool) -> Verdict {
        let job = Job::load(self.folder.join("job.toml")).map_err(|error| error.to_string())?;
        let job = self
            .budget
            .into_iter()
            .fold(job, Job::budget)
            .everything()
            .prepare()
            .await
            .map_err(|error| error.to_string())?;
        let server = InProcess::serve(job, &self.store())
            .await
            .map_err(|error| format!("the server does not start: {error}"))?;
        self.router = server.router();
        let mut verdict = Ok(());
        let reason = server
            .run(async { verdict = if is_last { self.wait_for_all().await } else { self.use_server(&server).await } })
            .await;
        world(|world| world.tell(format!("  stopped: {}", reason.as_ref().is_some())));
        require!(
            !matches!(reason, Some(StopReason::Internal | StopReason::Store(_))),
            "the server stopped: {reason:?}"
        );
        verdict
    }

    async fn use_server(&mut self, server: &InProcess) -> Verdict {
        for _ in 0..self.rng.u32(3..14) {
            tokio::time::sleep(Duration::from_millis(pick(&mut self.rng, &[0, 10, 200, 1200]))).await;
            let user = pick(&mut self.rng, &USERS);
            let earlier = (!self.messages.is_empty()).then(|| self.rng.usize(..self.messages.len()));
            match (self.rng.u32(..14), earlier) {
                (0, Some(earlier)) => self.submit(earlier).await?,
                (1 | 2, Some(earlier)) => self.cancel(self.messages[earlier].subject.clone()).await?,
                (3, Some(earlier)) => self.erase(self.messages[earlier].clone()).await?,
                (4, Some(earlier)) => self.look(user, self.messages[earlier].subject.number).await?,
                (5 | 6, _) => self.decide_calls(user, 80).await?,
                (7, _) => {
                    let control = pick(&mut self.rng, &[Control::Pause, Control::Resume, Control::Resume]);
                    world(|world| world.tell(format!("  {control:?}")));
                    server.control(control);
                }
                _ => {
                    self.next_number += 1;
                    // All users choose the same names.
                    let session = pick(&mut self.rng, &[None, Some("a"), Some("a"), Some("b")]);
                    self.messages.push(Message {
                        subject: Subject::new(user, self.next_number),
                        session,
                        is_accepted: false,
                    });
                    self.submit(self.messages.len() - 1).await?;
                }
            }
        }
        if world(|world| world.weather.has_endless_outage()) {
            // Long enough for the server to give up on those that wait.
            tokio::time::sleep(Duration::from_secs(25)).await;
            self.look_at_own().await?;
        }
        Ok(())
    }

    async fn look_at_own(&mut self) -> Verdict {
        for Message { subject, .. } in self.messages.clone() {
            self.look(&subject.owner, subject.number).await?;
        }
        Ok(())
    }

    async fn wait_for_all(&mut self) -> Verdict {
        for _ in 0..LAST_LOOKS {
            self.decide_calls("root", 100).await?;
            if self.call("root", "GET /v1/tasks?state=open", Value::Null).await?.1["tasks"] == json!([]) {
                break;
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        self.look_at_own().await?;
        self.compare_page_with_store().await
    }

    /// Whatever a user is told must hold nobody else's text.
    async fn call(&self, user: &str, route: &str, body: Value) -> Verdict<(u16, Value)> {
        let (method, path) = route.split_once(' ').unwrap();
        let token = world(|world| world.variable(&format!("TOKEN_{user}"))).unwrap();
        let request = http::Request::builder().method(method).uri(path).header("content-type", "application/json");
        let request = request.header("authorization", format!("Bearer {token}")).body(body.to_string()).unwrap();
        let response = self.router.clone().oneshot(request).await.unwrap();
        let status = response.status().as_u16();
        let text = String::from_utf8(response.into_body().collect().await.unwrap().to_bytes().into()).unwrap();
        let is_alive = world(|world| {
            if method != "GET" {
                world.tell(format!("  {user}: {route} {} {}: {status}", body["id"], body["session"]));
            }
            world.forbid_secrets("a response", &text);
            world.is_process_alive()
        });
        // A dead process sends no response.
        if !is_alive {
            std::future::pending::<()>().await;
        }
        let leaked = Subject::all_in(&text).find(|subject| user != "root" && subject.owner != user);
        require!(leaked.is_none(), "{user} was shown the text of {leaked:?}: {text}");
        require!(status != 500 || !world(|world| world.is_process_sound()), "{route} gave {text}");
        Ok((status, serde_json::from_str(&text).unwrap_or_default()))
    }

    async fn submit(&mut self, message: usize) -> Verdict {
        let Message { subject, session, .. } = &self.messages[message];
        let id = format!("t{}", subject.number);
        let (status, task) = self
            .call(&subject.owner, "POST /v1/tasks", json!({"id": id, "input": subject.text(), "session": session}))
            .await?;
        // A message that answers a question gets no task of its own.
        self.messages[message].is_accepted |= status < 300 && task["id"] == id;
        Ok(())
    }

    async fn cancel(&mut self, subject: Subject) -> Verdict {
        let (_, task) =
            self.call(&subject.owner, &format!("POST /v1/tasks/t{}/cancel", subject.number), json!({})).await?;
        let (status, journal) =
            self.call(&subject.owner, &format!("GET /v1/tasks/t{}/steps", subject.number), Value::Null).await?;
        if task["error"]["kind"] == "cancelled" && status == 200 && !journal.to_string().contains("\"requested\"") {
            world(|world| world.consent.withdrawn.insert(subject.number));
        }
        Ok(())
    }

    async fn erase(&mut self, message: Message) -> Verdict {
        let (owner, Some(session)) = (&message.subject.owner, message.session) else { return Ok(()) };
        let of_session =
            self.messages.iter().filter(|other| other.subject.owner == *owner && other.session == message.session);
        let numbers: Vec<_> = of_session.map(|other| other.subject.number).collect();
        // A kill may come between the erasure and its answer.
        let were_accepted = self.messages.clone();
        self.messages
            .iter_mut()
            .filter(|other| numbers.contains(&other.subject.number))
            .for_each(|other| other.is_accepted = false);
        world(|world| world.consent.maybe_erased.extend(&numbers));
        let (status, _) = match self.rng.bool() {
            true => self.call(owner, &format!("DELETE /v1/sessions/{session}"), Value::Null).await?,
            false => self.call("root", &format!("DELETE /v1/sessions/{owner}%2F{session}"), Value::Null).await?,
        };
        if status < 300 {
            let accepted = were_accepted.iter().filter(|other| other.is_accepted).map(|other| other.subject.number);
            world(|world| world.consent.withdrawn.extend(accepted.filter(|number| numbers.contains(number))));
        } else if status < 500 {
            self.messages = were_accepted;
        }
        Ok(())
    }

    async fn look(&mut self, user: &str, number: u32) -> Verdict {
        for route in [format!("/v1/tasks/t{number}/steps"), "/v1/tasks".to_owned(), "/v1/sessions".to_owned()] {
            self.call(user, &format!("GET {route}"), Value::Null).await?;
        }
        let (_, task) = self.call(user, &format!("GET /v1/tasks/t{number}"), Value::Null).await?;
        if task["status"] == "completed" {
            self.answers.entry(number).or_insert_with(|| task["output"].clone());
        }
        Ok(())
    }

    async fn decide_calls(&mut self, user: &str, agreed_percent: u32) -> Verdict {
        let (_, mut page) = self.call(user, "GET /v1/approvals", Value::Null).await?;
        for approval in serde_json::from_value::<Vec<Approval>>(page["approvals"].take()).unwrap_or_default() {
            let body = match decide(&approval, chance(&mut self.rng, agreed_percent)) {
                Decision::Approve => json!({"decision": "approve"}),
                Decision::Answer(text) => json!({"decision": "answer", "text": text}),
                Decision::Deny(_) => json!({"decision": "deny"}),
            };
            self.call(user, &format!("POST /v1/approvals/{}", approval.id), body).await?;
        }
        Ok(())
    }

    async fn compare_page_with_store(&self) -> Verdict {
        let (_, overview) = self.call("root", "GET /v1/overview", Value::Null).await?;
        let report = json!(Views::read(&self.store())?.report);
        for field in ["completed", "failed", "usage", "billed_usd", "estimated_usd", "reserved_usd", "unknown_outcomes"]
        {
            let (shown, stored) = (&overview["report"][field], &report[field]);
            let is_same = shown == stored
                || shown.as_array().is_some_and(|calls| Some(calls.len()) == stored.as_array().map(Vec::len));
            require!(is_same, "the page has {field} {shown}, and the report {stored}");
        }
        Ok(())
    }
}
