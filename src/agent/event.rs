//! The steps of a task, as the journal holds them. Their JSON is the store's format.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Edit, Escalation, Original, Scoring, Start, TaskError};
use crate::limit::{Bill, Wait};
use crate::media::Attachment;
use crate::model::ModelErrorKind;
use crate::transcript::{Reply, ToolResult};
use crate::usage::{Spend, Usd};

pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Something that happened in a task. `call` is a call's position in the last reply, from 0.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Event {
    /// A branch began. For the task itself, a second one begins a new attempt.
    Started(Arc<Start>),
    /// The task is traced.
    #[non_exhaustive]
    Traced {
        /// The W3C trace context of its span.
        traceparent: String,
    },
    /// A request was about to leave. Until it is settled, its reservation counts as spent.
    #[non_exhaustive]
    Requested {
        /// The model, as `provider/id`.
        model: Arc<str>,
        /// Its worst case.
        reserved: Spend,
        /// Whether the model has no price.
        #[serde(default, skip_serializing_if = "is_default")]
        unpriced: bool,
        /// How long it waited to be admitted.
        #[serde(default, skip_serializing_if = "is_default")]
        waited_ms: u64,
        /// What it last waited for.
        #[serde(default, skip_serializing_if = "is_default")]
        waited_for: Option<Wait>,
    },
    /// That request was meant for a batch, and outlives the process.
    #[non_exhaustive]
    Batched {
        /// The model, as `provider/id`.
        model: Arc<str>,
        /// Its id within the batch.
        member: Arc<str>,
        /// Its worst case.
        reserved: Spend,
        /// Its output limit, if a budget lowered that. Zero for a control request, whose reply is no turn.
        #[serde(default, skip_serializing_if = "is_default")]
        lowered_to: Option<u64>,
        /// As in [`Replied`](Self::Replied).
        #[serde(default, skip_serializing_if = "is_default")]
        setup: u64,
    },
    /// The outcome of a request in a batch has been recorded.
    #[non_exhaustive]
    Collected {
        /// Its id within the batch.
        member: Arc<str>,
        /// How long this run waited for it.
        waited_ms: u64,
    },
    /// The model replied, or an earlier reply to the same request was reused.
    #[non_exhaustive]
    Replied {
        /// The model, as `provider/id`.
        model: Arc<str>,
        /// What it said.
        reply: Arc<Reply>,
        /// The reservation that this settles.
        reserved: Spend,
        /// The bill, or the reservation if the reply has no usage. `None` without a price.
        cost_usd: Option<Usd>,
        /// What the provider's cache saved. Negative if writing to it cost extra.
        #[serde(default, skip_serializing_if = "is_default")]
        cache_saving_usd: f64,
        /// What a cheaper tier saved.
        #[serde(default, skip_serializing_if = "is_default")]
        tier_saving_usd: Usd,
        /// Set if the reply was cut off at this output limit, which had been lowered to fit a budget. It is
        /// paid for, but is no turn: the model is asked again. Zero marks a reply of which only the bill is kept.
        #[serde(default, skip_serializing_if = "is_default")]
        cut_off_at: Option<u64>,
        /// How long the reply took.
        duration_ms: u64,
        /// A hash of what the model saw besides the messages: its settings, system prompt and tools. Zero if that is not
        /// known.
        #[serde(default, skip_serializing_if = "is_default")]
        setup: u64,
        /// Set if no request was sent for it. It then costs nothing, and its tokens do not count.
        #[serde(default, skip_serializing_if = "is_default")]
        reused: Option<Reused>,
    },
    /// A request failed. It may be sent again.
    #[non_exhaustive]
    RequestFailed {
        /// The model, as `provider/id`.
        model: Arc<str>,
        /// What the runtime made of it.
        kind: ModelErrorKind,
        /// The provider's words.
        message: String,
        /// The part of the reservation that is given back: all of it, or none if the bill is unknown.
        released: Spend,
        /// How long it took to fail.
        duration_ms: u64,
    },
    /// A person has checked the provider's bill, and money that was in doubt stops counting. With no
    /// `requests`, a batch's reply has shown that this much of its reservation is not needed. It may follow the
    /// task's end.
    #[non_exhaustive]
    WrittenOff {
        /// The model, as `provider/id`.
        model: Arc<str>,
        /// The requests whose bill was unknown.
        requests: u32,
        /// Their reservations.
        released: Spend,
    },
    /// A batch has a reply that the task no longer waits for, and this is its bill. If the task takes the reply after
    /// all, that `Replied` costs nothing. It may follow the task's end, or fall into a later attempt.
    #[non_exhaustive]
    Unclaimed {
        /// The model, as `provider/id`.
        model: Arc<str>,
        /// Its id within the batch.
        member: Arc<str>,
        /// What was left of its reservation.
        released: Spend,
        /// The bill.
        cost_usd: Usd,
        /// Whether a judge had asked for it.
        #[serde(default, skip_serializing_if = "is_default")]
        of_judge: bool,
    },
    /// A call that is not idempotent was about to run.
    #[non_exhaustive]
    CallStarted {
        /// The call.
        call: u32,
        /// If set, the record takes the last start back: the call was never sent or was denied access, so it
        /// has had no effect and can still be made.
        #[serde(default, skip_serializing_if = "is_default")]
        withdrawn: bool,
    },
    /// A call got its result.
    #[non_exhaustive]
    CallEnded {
        /// The call.
        call: u32,
        /// The tool that the model named.
        tool: Arc<str>,
        /// What the model sees.
        #[serde(flatten)]
        result: ToolResult,
        /// Why it failed, if it did.
        #[serde(default, skip_serializing_if = "is_default")]
        fault: Option<CallFault>,
        /// Whether it failed in a way that leaves open if it had its effect.
        #[serde(default, skip_serializing_if = "is_default")]
        outcome_unknown: bool,
        /// More about the failure, for a person: the end of a traceback, say. The model does not see it.
        #[serde(default, skip_serializing_if = "is_default")]
        detail: Option<Arc<str>>,
        /// Whether the task's scratch folder held files afterwards.
        #[serde(default, skip_serializing_if = "is_default")]
        left_files: bool,
        /// How long it ran.
        #[serde(default, skip_serializing_if = "is_default")]
        duration_ms: u64,
        /// How long it waited for the tool's limits.
        #[serde(default, skip_serializing_if = "is_default")]
        waited_ms: u64,
    },
    /// A call waits for a person.
    #[non_exhaustive]
    Asked {
        /// The call.
        call: u32,
        /// What the person is shown.
        approval: Arc<Approval>,
    },
    /// A person decided.
    #[non_exhaustive]
    Decided {
        /// The call.
        call: u32,
        /// The approval's id.
        id: String,
        /// The decision.
        decision: Decision,
    },
    /// The runtime told the model something.
    #[non_exhaustive]
    Nudged {
        /// Why.
        cause: Nudge,
        /// What it said.
        text: Arc<str>,
    },
    /// The oldest messages left the model's view. The task's own request stays.
    #[non_exhaustive]
    Compacted {
        /// How many messages, counted from the start of the view.
        messages: usize,
        /// What stands in for them.
        note: Arc<str>,
    },
    /// The task moved to the stronger model.
    #[non_exhaustive]
    Escalated {
        /// Why.
        trigger: Escalation,
    },
    /// Another agent took over the conversation.
    #[non_exhaustive]
    HandedOff {
        /// That agent.
        agent: Arc<str>,
    },
    /// A branch ended.
    #[non_exhaustive]
    Ended {
        /// The answer, unless it is the text of the branch's last reply.
        #[serde(default, skip_serializing_if = "is_default", deserialize_with = "even_null")]
        output: Option<Box<Value>>,
        /// The cause, if it failed.
        #[serde(default, skip_serializing_if = "is_default")]
        error: Option<TaskError>,
        /// Its running time, without waits.
        #[serde(default, skip_serializing_if = "is_default")]
        running_ms: u64,
    },
    /// The task, which has ended, was scored. Later scores replace earlier ones.
    Scored(Arc<Scoring>),
    /// The task's row was edited between runs, and still asks the same. Earlier scores no longer count.
    Edited(Arc<Edit>),
    /// The task's row is a duplicate, and takes the outcome of another. It is recorded again if that row gets a new id.
    Duplicated(Arc<Original>),
}

/// What is known of the request that a reused reply first answered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Reused {
    /// Its bill. `None` if the model has no price, or the provider reported no usage.
    pub cost_usd: Option<Usd>,
}

/// An answer of JSON `null` is an answer, not the lack of one.
fn even_null<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Option<Box<Value>>, D::Error> {
    Box::deserialize(deserializer).map(Some)
}

impl Event {
    /// In place of an output limit, marks a reply of which [only the bill](Self::only_its_bill) is kept.
    pub(crate) const NO_TURN: u64 = 0;

    /// Makes a reply no part of the conversation: a control request's, or one that the hooks did not get to approve.
    pub(crate) fn only_its_bill(mut self) -> Self {
        if let Self::Replied { reply, cut_off_at, .. } = &mut self {
            Arc::make_mut(reply).parts.clear();
            *cut_off_at = Some(Self::NO_TURN);
        }
        self
    }

    /// Takes the cost and the reservation off a reply that an [`Unclaimed`](Self::Unclaimed) has settled.
    pub(crate) fn without_its_money(mut self) -> Self {
        if let Self::Replied { cost_usd, reserved, .. } = &mut self {
            (*cost_usd, *reserved) = (Some(Usd::ZERO), Spend::default());
        }
        self
    }

    /// The end of a request that was cut off, and whose bill is unknown.
    pub(crate) fn interrupted(model: Arc<str>, message: &str) -> Self {
        let kind = ModelErrorKind::Interrupted;
        Self::RequestFailed { model, kind, message: message.to_owned(), released: Spend::default(), duration_ms: 0 }
    }

    /// What takes the place of the reservation that this event settles. The scheduler is told nothing else,
    /// so its money is the journal's.
    pub(crate) fn bill(&self) -> Bill {
        match self {
            Self::Replied { reused: Some(_), .. } => Bill::Nothing,
            Self::Replied { reply, .. } if reply.usage.is_some() => Bill::Known(self.charge().added),
            Self::Unclaimed { .. } => Bill::Known(self.charge().added),
            Self::RequestFailed { released, .. } if *released != Spend::default() => Bill::Nothing,
            _ => Bill::Unknown,
        }
    }

    pub(crate) fn ended(outcome: Result<Value, TaskError>) -> Self {
        match outcome {
            Ok(output) => Self::Ended { output: Some(output.into()), error: None, running_ms: 0 },
            Err(error) => Self::Ended { output: None, error: Some(error), running_ms: 0 },
        }
    }

    pub(crate) fn attachments(&self) -> &[Attachment] {
        match self {
            Self::Started(start) => &start.attachments,
            Self::CallEnded { result, .. } => result.attachments(),
            _ => &[],
        }
    }

    /// The model of a request, of its outcome or of a write-off.
    pub(crate) fn model(&self) -> Option<&Arc<str>> {
        match self {
            Self::Requested { model, .. }
            | Self::Replied { model, reused: None, .. }
            | Self::RequestFailed { model, .. }
            | Self::Unclaimed { model, .. }
            | Self::WrittenOff { model, .. } => Some(model),
            _ => None,
        }
    }

    /// Why a branch failed, if this is such an end.
    pub(crate) fn failure(&self) -> Option<&TaskError> {
        if let Self::Ended { error, .. } = self { error.as_ref() } else { None }
    }

    /// Whether it only says what earlier work cost, or whose it was.
    pub(crate) fn is_correction(&self) -> bool {
        matches!(self, Self::WrittenOff { .. } | Self::Unclaimed { .. } | Self::Duplicated(_))
    }

    /// Corrections, scores and edits are no steps of the task itself, and may follow its end.
    pub(crate) fn is_step(&self) -> bool {
        !self.is_correction() && !matches!(self, Self::Scored(_) | Self::Edited(_))
    }

    /// The reservation that the event makes, and the one that it settles. Over a journal, the difference is the money
    /// that is reserved or in doubt.
    pub(crate) fn reservations(&self) -> Charge {
        let nothing = Spend::default();
        match self {
            Self::Requested { .. } => self.charge(),
            // Without usage, the reservation still stands in for the bill.
            Self::Replied { reply, .. } if reply.usage.is_none() => Charge { added: nothing, released: nothing },
            _ => Charge { added: nothing, ..self.charge() },
        }
    }

    /// What a reply cost when it was first given. `None` if that is not known, or the event is no reply.
    pub(crate) fn original_cost(&self) -> Option<Usd> {
        match self {
            Self::Replied { reused: Some(reused), .. } => reused.cost_usd,
            Self::Replied { reply, cost_usd, .. } => reply.usage.and(*cost_usd),
            _ => None,
        }
    }

    /// What the event shows that a provider has billed.
    pub(crate) fn billed(&self) -> Usd {
        if let Bill::Known(cost) = self.bill() { cost.usd } else { Usd::ZERO }
    }

    /// What the event adds to the spending, and what it takes off it. Over a journal, the
    /// difference is what has been spent, with unsettled reservations counted in full.
    pub fn charge(&self) -> Charge {
        let nothing = Spend::default();
        match self {
            Self::Requested { reserved, .. } => Charge { added: *reserved, released: nothing },
            Self::Replied { reply, reserved, cost_usd, reused: None, .. } => {
                let tokens = reply.usage.map_or(reserved.tokens, |usage| usage.total());
                Charge { added: Spend { usd: cost_usd.unwrap_or_default(), tokens }, released: *reserved }
            }
            Self::Unclaimed { released, cost_usd, .. } => {
                Charge { added: Spend { usd: *cost_usd, tokens: 0 }, released: *released }
            }
            Self::RequestFailed { released, .. } | Self::WrittenOff { released, .. } => {
                Charge { added: nothing, released: *released }
            }
            _ => Charge { added: nothing, released: nothing },
        }
    }
}

/// What one event does to a task's spending.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Charge {
    /// A reservation, or a reply's cost.
    pub added: Spend,
    /// The part of an earlier reservation that no longer counts.
    pub released: Spend,
}

impl Charge {
    /// What the charges add up to, in picodollars.
    pub(crate) fn net(charges: impl IntoIterator<Item = Self>) -> i64 {
        let net = |charge: Self| charge.added.usd.picos() as i64 - charge.released.usd.picos() as i64;
        charges.into_iter().map(net).fold(0, i64::saturating_add)
    }
}

/// Why a call failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum CallFault {
    /// The agent has no such tool.
    UnknownTool,
    /// The arguments are not JSON, or break the schema.
    InvalidArguments,
    /// A person, a hook or a guardrail refused it.
    Denied,
    /// The tool reported a failure, or returned data that it should not.
    Error,
    /// It ran out of time.
    Timeout,
    /// The tool panicked.
    Crashed,
    /// A crash interrupted it, and it is not safe to run again.
    OutcomeUnknown,
}

impl CallFault {
    /// Whether the tool failed, as opposed to the call not being made.
    pub(crate) fn is_of_tool(self) -> bool {
        matches!(self, Self::Error | Self::Timeout | Self::Crashed | Self::OutcomeUnknown)
    }

    /// The name used in JSON and in spans.
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

/// Why the runtime spoke to the model.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Nudge {
    /// Its reply was empty.
    Empty,
    /// Its answer broke the output schema.
    Repair,
    /// It keeps making the same calls.
    Stuck,
}

/// A call that waits for a person: to be approved, or, for `ask_user`, to be answered.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Approval {
    /// Names this call of this task, and no other.
    pub id: String,
    /// The task's id.
    pub task: String,
    /// The tool.
    pub tool: String,
    /// Exactly what the tool will get.
    pub arguments: Value,
    /// What will happen, if the tool has a preview.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub preview: Option<String>,
    /// What the agent wants to know, if this is a question.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub question: Option<String>,
}

/// A person's decision on an [`Approval`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Decision {
    /// Run the call.
    Approve,
    /// Do not run it, or leave the question unanswered. The reason goes to the model.
    Deny(Option<String>),
    /// The answer to a question. To any other call it is a denial with that reason.
    Answer(String),
}
