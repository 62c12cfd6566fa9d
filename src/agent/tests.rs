//! The loop, stepped by hand: no model, no clock and no runtime.

use std::sync::Arc;
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::*;
use crate::model::{Model, ModelErrorKind, Scripted};
use crate::tool::Tool;
use crate::transcript::{Message, Part, Reply, Stop, ToolCall};
use crate::usage::Spend;

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Work {
    a: Option<usize>,
    b: Option<String>,
}

/// A task of the agent `main`. Every call that may run succeeds, with its arguments as its data.
struct Harness {
    agents: [CompiledAgent; 2],
    conversation: Conversation,
    events: Vec<Event>,
    /// What was last to be summarised.
    material: Option<String>,
    /// After this many more results, the task is interrupted and the session's next one starts.
    interrupt_after: Option<usize>,
}

impl Harness {
    fn new(configure: impl FnOnce(Agent) -> Agent) -> Self {
        let work = Tool::function("work", "Works.", |work: Work, _| async move { Ok((work.a, work.b)) });
        let team = [configure(Agent::new("main", model()).tool(work.clone())), Agent::new("other", model()).tool(work)];
        let agents = team.each_ref().map(|agent| CompiledAgent::compile(agent, &team).unwrap());
        let mut harness = Self {
            agents,
            conversation: Conversation::default(),
            events: vec![],
            material: None,
            interrupt_after: None,
        };
        harness.apply(started("The request."));
        harness
    }

    fn apply(&mut self, event: Event) {
        self.conversation.apply(&event);
        self.events.push(event);
    }

    fn reply(&mut self, reply: Reply) -> String {
        self.advance(replied(reply))
    }

    /// Applies `event`, and names the steps that follow until the loop needs something from outside.
    fn advance(&mut self, event: Event) -> String {
        self.apply(event);
        let mut steps = Vec::new();
        loop {
            let [main, other] = &self.agents;
            let compiled = if self.conversation.agent.as_deref() == Some("other") { other } else { main };
            let limits = TaskLimits { max_turns: main.agent.max_turns, timeout: main.agent.timeout };
            let events = match self.conversation.next_step(compiled, limits) {
                Step::Record(event) => vec![event],
                Step::Compact(compaction) => {
                    self.material.clone_from(&compaction.material);
                    vec![compaction.into_event(self.material.as_ref().map(|_| "In short."))]
                }
                Step::Calls(calls) if calls.iter().all(|call| matches!(call.action, Action::Await(..))) => {
                    steps.push("wait".to_owned());
                    break;
                }
                // Backwards, since calls may end in any order.
                Step::Calls(calls) => {
                    let mut ends: Vec<_> = calls.into_iter().rev().filter_map(run).collect();
                    if let Some(count) = self.interrupt_after.take() {
                        ends.truncate(count);
                        ends.push(started("Again."));
                    }
                    ends
                }
                Step::Request => {
                    assert_paired(&self.conversation.messages);
                    steps.push("request".to_owned());
                    break;
                }
                Step::Done => break,
            };
            steps.extend(events.iter().map(describe));
            for event in events {
                self.apply(event);
            }
        }
        steps.join(", ")
    }

    fn has_reasoning_to_send(&self) -> bool {
        self.conversation.messages.iter().any(|message| matches!(message, Message::Assistant { echo_to: Some(_), .. }))
    }
}

fn run(call: PendingCall<'_>) -> Option<Event> {
    match call.action {
        Action::Settle { tool, outcome } => Some(Event::settled(call.position, tool, *outcome)),
        Action::Await(..) => None,
        Action::Propose(callable) => {
            Some(Event::settled(call.position, &callable.name, Ok(call.call.arguments.parse().unwrap())))
        }
        Action::Run(callable, data) => Some(Event::settled(call.position, &callable.name, Ok(*data))),
    }
}

fn describe(event: &Event) -> String {
    match event {
        Event::CallEnded { fault, .. } => fault.map_or("ran", CallFault::as_str).to_owned(),
        Event::Nudged { cause, .. } => format!("nudge {cause:?}"),
        Event::Escalated { trigger } => format!("escalate {trigger:?}"),
        Event::Ended { error, .. } => error.as_ref().map_or("completed".to_owned(), |error| error.kind.to_string()),
        other => json!(other)["type"].as_str().unwrap().to_owned(),
    }
}

/// Each call is followed by its own result, and no result stands anywhere else.
fn assert_paired(messages: &[Message]) {
    let mut open: Vec<&ToolCall> = Vec::new();
    for message in messages {
        let results = if let Message::Results(results) = message { results.as_slice() } else { &[] };
        assert_eq!(open.len(), results.len(), "{messages:#?}");
        for (call, result) in open.drain(..).zip(results).filter(|(_, result)| result.is_success()) {
            assert_eq!(result.outcome().ok(), serde_json::from_str(&call.arguments).ok());
        }
        if let Message::Assistant { reply, .. } = message {
            open.extend(reply.calls());
        }
    }
    assert!(open.is_empty(), "{messages:#?}");
}

fn model() -> Model {
    Scripted::new([]).into_model()
}

fn started(prompt: &str) -> Event {
    Event::Started(Start { agent: "main".into(), prompt: prompt.into(), ..Start::default() }.into())
}

/// It took one second.
fn replied(reply: Reply) -> Event {
    Event::Replied {
        setup: 0,
        reused: None,
        cut_off_at: None,
        model: "scripted/model".into(),
        reply: reply.into(),
        reserved: Spend::default(),
        cost_usd: None,
        cache_saving_usd: 0.0,
        tier_saving_usd: Default::default(),
        duration_ms: 1000,
    }
}

fn refused(kind: ModelErrorKind) -> Event {
    Event::RequestFailed {
        model: "scripted/model".into(),
        kind,
        message: "no".to_owned(),
        released: Spend::default(),
        duration_ms: 1000,
    }
}

fn work(number: usize) -> Reply {
    Reply::call("work", json!({"a": number, "b": "x".repeat(200)}))
}

fn call_with_text(arguments: &str) -> Reply {
    Reply { parts: vec![Part::Call(ToolCall::new("id", "work", arguments))], ..Reply::default() }
}

fn with_count_schema(agent: Agent) -> Agent {
    agent.output_schema(json!({"type": "object", "required": ["count"]}))
}

#[test]
fn each_stop_reason_has_its_action_and_only_a_whole_call_runs() {
    for (stop, after_text, after_call) in [
        (Stop::End, "completed", "ran, request"),
        (Stop::Pause, "request", "ran, request"),
        (Stop::Length, "truncated", "truncated"),
        (Stop::Refusal, "refusal", "refusal"),
        (Stop::ContextFull, "context", "context"),
        (Stop::PromptCut, "context", "context"),
        (Stop::SchemaFailed, "nudge Repair, request", "nudge Repair, request"),
        (Stop::Other("odd".into()), "model", "model"),
    ] {
        let steps = |reply: Reply| Harness::new(|agent| agent).reply(reply.with_stop(stop.clone()));
        assert_eq!([steps(Reply::answer("Hi.")), steps(work(1))], [after_text, after_call], "{stop:?}");
    }
}

#[test]
fn an_empty_reply_is_asked_for_again_once() {
    let mut harness = Harness::new(|agent| agent);
    assert_eq!(harness.reply(Reply::answer(" \n")), "nudge Empty, request");
    assert_eq!(harness.reply(work(1)), "ran, request");
    assert_eq!(harness.reply(Reply::default()), "nudge Empty, request");
    assert_eq!(harness.reply(Reply::default()), "model");
}

#[test]
fn the_last_turn_may_answer_but_its_calls_are_not_run() {
    for (last, end) in [(work(2), "max_turns"), (Reply::answer("Done."), "completed")] {
        let mut harness = Harness::new(|agent| agent.max_turns(2));
        assert_eq!([harness.reply(work(1)), harness.reply(last)], ["ran, request", end]);
    }
}

#[test]
fn being_turned_away_does_not_count_against_the_timeout() {
    let mut harness = Harness::new(|agent| agent.timeout(Duration::from_secs(2)));
    assert_eq!(harness.reply(work(1)), "ran, request");
    assert_eq!(harness.advance(refused(ModelErrorKind::RateLimited)), "request");
    assert_eq!(harness.reply(work(2)), "ran, timeout");
}

#[test]
fn a_mistaken_call_goes_back_to_the_model() {
    let mut harness = Harness::new(|agent| agent);
    assert_eq!(harness.reply(Reply::call("rest", json!({}))), "unknown_tool, request");
    assert_eq!(harness.reply(call_with_text(r#"{"a": "one"}"#)), "invalid_arguments, request");
    assert_eq!(harness.reply(call_with_text(r#"{"a": "#)), "invalid_arguments, request");
}

#[test]
fn an_answer_gets_two_repairs_and_may_be_fenced() {
    for (third, end) in [("```json\n{\"count\": 3}\n```", "completed"), ("[]", "output_invalid")] {
        let mut harness = Harness::new(with_count_schema);
        assert_eq!(harness.reply(Reply::answer("Three.")), "nudge Repair, request");
        assert_eq!(harness.reply(Reply::answer("{}")), "nudge Repair, request");
        assert_eq!(harness.reply(Reply::answer(third)), end);
    }
}

#[test]
fn key_order_and_whitespace_do_not_hide_a_repeat() {
    let mut harness = Harness::new(|agent| agent.stuck_after(3));
    assert_eq!(harness.reply(call_with_text(r#"{"a":1,"b":"x"}"#)), "ran, request");
    assert_eq!(harness.reply(call_with_text(r#"{"b":"x","a":1}"#)), "ran, request");
    assert_eq!(harness.reply(call_with_text("{ \"a\": 1,\n \"b\": \"x\" }")), "ran, nudge Stuck, request");
    assert_eq!(harness.reply(call_with_text(r#"{"a":1,"b":"x"}"#)), "ran, stuck");
}

#[test]
fn a_change_of_arguments_or_allowed_polling_is_not_being_stuck() {
    let mut changing = Harness::new(|agent| agent.stuck_after(2));
    let mut polling = Harness::new(|agent| agent.stuck_after(0));
    // The same digits, so that the quick comparison cannot tell them apart.
    for number in [12, 21, 12, 21, 12, 21, 12] {
        assert_eq!([changing.reply(work(number)), polling.reply(work(1))], ["ran, request"; 2]);
    }
}

#[test]
fn a_handoff_happens_once_drops_reasoning_and_lasts_for_the_session() {
    let mut harness = Harness::new(|agent| agent.handoffs(["other"]));
    let twice = Reply::call("transfer_to_other", json!({})).and_call("transfer_to_other", json!({}));
    assert_eq!(harness.reply(twice), "denied, ran, handed_off, request");
    assert!(!harness.has_reasoning_to_send());
    assert_eq!([harness.reply(Reply::answer("Hello.")), harness.advance(started("More."))], ["completed", "request"]);
    assert_eq!(harness.conversation.agent.as_deref(), Some("other"));
}

#[test]
fn each_trigger_escalates_once() {
    let answer = || Reply::answer(r#"{"count": 1}"#);
    let mistake = || Reply::call("rest", json!({}));
    let prose = || Reply::answer("One.");
    for (trigger, replies, escalating, then) in [
        (Escalation::Answer, [work(1), answer(), answer()], "escalate Answer", "completed"),
        (Escalation::OutputInvalid, [work(1), prose(), prose()], "escalate OutputInvalid", "nudge Repair, request"),
        (Escalation::Stuck, [work(1), work(1), work(1)], "ran, escalate Stuck", "ran, request"),
        (
            Escalation::ToolErrors,
            [call_with_text("["), mistake(), mistake()],
            "unknown_tool, escalate ToolErrors",
            "unknown_tool, request",
        ),
    ] {
        let mut harness = Harness::new(|agent| with_count_schema(agent).stuck_after(2).escalate(model(), [trigger]));
        let [first, second, third] = replies;
        assert!(!harness.reply(first).contains("escalate"));
        assert_eq!(harness.reply(second), format!("{escalating}, request"));
        assert!(
            matches!(harness.conversation.messages.last(), Some(Message::Results(_))),
            "a weak answer is set aside"
        );
        assert_eq!(harness.reply(third), then);
    }
}

#[test]
fn compaction_is_seldom_keeps_the_request_and_stays_inside_the_window() {
    for (context, summarises) in [(Context::window(), false), (Context::summarize(), true)] {
        let mut harness = Harness::new(|agent| agent.max_turns(100).context(context.max_tokens(1000)));
        let mut compactions = 0;
        for number in 0..40 {
            let was_compacted = harness.reply(work(number)) == "ran, compacted, request";
            if was_compacted {
                compactions += 1;
            }
            assert_eq!(harness.has_reasoning_to_send(), !was_compacted);
            assert_eq!(harness.conversation.messages[0], Message::User("The request.".into()));
            assert!(
                harness.conversation.input_size(&harness.agents[0], harness.agents[0].agent.model()).likely <= 1000
            );
        }
        assert!((4..=10).contains(&compactions), "{compactions} compactions");
        assert_eq!(harness.material.is_some_and(|material| material.contains("Call: work")), summarises);
    }
}

#[test]
fn an_overflow_or_stale_reasoning_is_recovered_from_once() {
    for (kind, recovery, end) in [
        (ModelErrorKind::ContextOverflow, "compacted, request", "context"),
        (ModelErrorKind::StaleReasoning, "request", "model"),
    ] {
        let mut harness = Harness::new(|agent| agent);
        for number in 0..4 {
            harness.reply(work(number));
        }
        assert_eq!(harness.advance(refused(kind)), recovery);
        assert!(!harness.has_reasoning_to_send());
        assert_eq!(harness.advance(refused(kind)), end);
    }
}

#[test]
fn a_session_goes_on_after_an_interrupted_turn() {
    let mut harness = Harness::new(|agent| agent);
    harness.apply(replied(Reply::call("work", json!({})).and_call("work", json!({})).and_call("work", json!({}))));
    harness.apply(Event::CallStarted { call: 0, withdrawn: false });
    harness.apply(Event::settled(1, "work", Ok(json!({}))));
    assert_eq!(harness.advance(started("Still there?")), "request");

    let [_, _, Message::Results(results), Message::User(_)] = &harness.conversation.messages[..] else { panic!() };
    assert!(results[0].outcome().unwrap_err().contains("outcome is unknown"));
    assert!(results[1].is_success());
    assert!(results[2].outcome().unwrap_err().contains("no result"));
}

#[test]
fn a_refused_request_leaves_its_session() {
    let mut harness = Harness::new(|agent| agent);
    assert_eq!(harness.reply(Reply::answer("No.").with_stop(Stop::Refusal)), "refusal");
    assert_eq!([harness.advance(started(" ")), harness.advance(started("Another."))], ["bad_task", "request"]);
    assert_eq!(harness.conversation.messages, [Message::User("Another.".into())]);
}

#[test]
fn a_call_waits_for_its_decision_and_runs_with_the_approved_arguments() {
    for (decision, steps) in [(Decision::Approve, "ran, request"), (Decision::Deny(None), "denied, request")] {
        let id = String::from("id");
        let arguments = json!({"a": 1});
        let approval = Approval {
            id: id.clone(),
            task: id.clone(),
            tool: "work".into(),
            arguments,
            preview: None,
            question: None,
        };
        let mut harness = Harness::new(|agent| agent);
        harness.apply(replied(call_with_text(r#"{"a": 1}"#)));
        assert_eq!(harness.advance(Event::Asked { call: 0, approval: Arc::new(approval) }), "wait");
        assert_eq!(harness.advance(Event::Decided { call: 0, id, decision }), steps);
    }
}

/// Whatever may come of a request.
fn any_outcome() -> impl Strategy<Value = Event> {
    let odd_stop = prop::sample::select(vec![Stop::Pause, Stop::Length, Stop::Refusal, Stop::ContextFull]);
    let stop = prop_oneof![4 => Just(Stop::End), 1 => odd_stop];
    let tool = prop::sample::select(vec!["work", "work", "work", "rest", "transfer_to_other"]);
    let calls = prop::collection::vec((tool, 0..4_usize), 0..4);
    let reply = ("( |x{300}|\\{\"count\":1\\})", calls, stop).prop_map(|(text, calls, stop)| {
        let add = |reply: Reply, (tool, a): (&str, usize)| reply.and_call(tool, json!({"a": a}));
        replied(calls.into_iter().fold(Reply::answer(text), add).with_stop(stop))
    });
    let kinds = vec![ModelErrorKind::ContextOverflow, ModelErrorKind::StaleReasoning, ModelErrorKind::Failed];
    prop_oneof![6 => reply, 1 => prop::sample::select(kinds).prop_map(refused)]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 128, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    /// The harness checks the pairs before each request.
    #[test]
    fn in_any_session_every_call_has_one_result_in_order(
        history in prop::collection::vec((any_outcome(), prop::option::weighted(0.2, 0..3_usize)), 1..30),
    ) {
        let mut harness = Harness::new(|agent| {
            let agent = agent.handoffs(["other"]).escalate(model(), [Escalation::Answer, Escalation::ToolErrors]);
            with_count_schema(agent).max_turns(6).stuck_after(2).context(Context::window().max_tokens(500))
        });
        for (outcome, interrupt_after) in history {
            harness.interrupt_after = interrupt_after;
            if !harness.advance(outcome).ends_with("request") {
                prop_assert!(harness.advance(started("Next.")).ends_with("request"));
            }
        }
        prop_assert_eq!(Conversation::replay(&harness.events).messages, harness.conversation.messages);
    }
}

fn own(event: Event) -> Record {
    Record { at: 0, branch: None, event }
}

fn texts(conversation: &Conversation) -> Vec<String> {
    let text = |message: &Message| match message {
        Message::User(text) => text.to_string(),
        Message::Assistant { reply, .. } => reply.text().into_owned(),
        _ => "results".to_owned(),
    };
    conversation.messages.iter().map(text).collect()
}

/// Released stores have compactions that counted a cancelled message, and those must cut at the same place.
#[test]
fn a_compaction_counts_the_messages_that_were_left_out() {
    let answered = |prompt, answer| [started(prompt), replied(Reply::answer(answer)), Event::ended(Ok(json!(answer)))];
    let cancelled = |prompt| [started(prompt), Event::ended(Err(TaskError::cancelled()))];
    let mut conversation = Conversation::default();
    let mut apply = |events: &[Event]| {
        events.iter().for_each(|event| conversation.apply(event));
        (texts(&conversation).join(" "), conversation.with_left_out(conversation.messages.len() - 1))
    };
    apply(&answered("a", "A"));
    apply(&cancelled("x"));
    apply(&answered("b", "B"));
    apply(&cancelled("y"));
    apply(&answered("c", "C"));
    assert_eq!(apply(&[started("d")]), ("a A b B c C d".to_owned(), 8));
    assert_eq!(apply(&[Event::Compacted { messages: 3, note: "note".into() }]), ("note b B c C d".to_owned(), 6));
    assert_eq!(apply(&[Event::Compacted { messages: 4, note: "note".into() }]), ("note c C d".to_owned(), 3));
}

#[test]
fn a_cancelled_message_to_another_agent_does_not_undo_a_handoff() {
    let to_third = Event::Started(Arc::new(Start { agent: "third".into(), ..Start::default() }));
    let events = [
        started("a"),
        Event::HandedOff { agent: "other".into() },
        to_third,
        Event::ended(Err(TaskError::cancelled())),
        started("b"),
    ];
    assert_eq!(Conversation::replay(&events).agent.as_deref(), Some("other"));
}

#[test]
fn an_unknown_call_has_the_key_that_the_loop_gave_it() {
    let call = || Reply::call("work", json!({"a": 1}));
    let start = |nonce| Event::Started(Arc::new(Start { agent: "main".into(), nonce, ..Start::default() }));
    // The calls of the second reply are discarded, and get no key.
    let branch = |nonce| {
        [
            start(nonce),
            replied(call()),
            Event::settled(0, "work", Ok(json!(1))),
            replied(call().with_stop(Stop::ContextFull)),
            replied(call()),
            Event::CallStarted { call: 0, withdrawn: false },
        ]
    };
    let mut records: Vec<_> = branch(1).map(own).into();
    // The task starts over, and then has a sub-agent.
    records.extend(branch(2).map(own));
    records.extend(branch(3).map(|event| Record { branch: Some(BranchPath::new(None, "aide#0")), ..own(event) }));
    records.push(own(Event::ended(Err(TaskError::cancelled()))));
    let keys: Vec<_> =
        TaskState::from(records).unknown_calls(None).into_iter().map(|call| call.idempotency_key).collect();
    assert_eq!(keys, [1, 2, 3].map(|nonce| crate::tool::CallContext::key(nonce, 1)));
}

#[test]
fn a_request_that_is_given_up_after_the_end_does_not_hide_it() {
    let collected = Event::Collected { member: "r1".into(), waited_ms: 0 };
    let events = [Event::ended(Err(TaskError::cancelled())), Event::interrupted("p/m".into(), "given up"), collected];
    let end = TaskState::from(Vec::from(events.map(own))).end(None);
    assert_eq!(end.map(|end| end.outcome), Some(Err(TaskError::cancelled())));
}
