//! Stand-ins for the names of tools and parameters, and for the ids of calls, that a provider refuses.

use std::borrow::Cow;
use std::hash::{DefaultHasher, Hasher};

use serde_json::Value;

use super::members::Members;
use crate::model::{Api, DialectOptions, ToolChoice};
use crate::transcript::{Part, Reply, ToolCall, ToolSpec};

const MAX_PARAMETER_LEN: usize = 64;

/// The tools that go under another name, or have a parameter that does.
#[derive(Debug)]
pub(in crate::model) struct Aliases {
    tools: Vec<ToolAliases>,
    call_ids: CallIds,
}

#[derive(Debug)]
struct ToolAliases {
    name: Alias,
    parameters: Vec<Alias>,
}

#[derive(Debug)]
struct Alias {
    written: String,
    sent: String,
}

/// The ids that a provider takes.
#[derive(Clone, Copy, Debug)]
enum CallIds {
    Any,
    UpTo(usize),
    /// Mistral's tokenizers demand them, whoever serves the model.
    NineAlphanumerics,
}

impl Aliases {
    /// Renames in `tools` what the provider would refuse.
    pub(super) fn apply_to(tools: &mut [ToolSpec], options: &DialectOptions) -> Self {
        let mut taken: Vec<String> = tools.iter().map(|tool| tool.name.clone()).collect();
        let mut renamed = Vec::new();
        for tool in tools {
            let written = tool.name.clone();
            let starts_with_letter = written.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_');
            if !options.supports.digit_starts_tool_name && !starts_with_letter {
                tool.name = unused_name(&format!("_{written}"), ToolSpec::MAX_NAME_LEN, &mut taken);
            }
            let parameters =
                if options.api == Api::Anthropic { rename_parameters(&mut tool.input_schema) } else { Vec::new() };
            if tool.name != written || !parameters.is_empty() {
                renamed.push(ToolAliases { name: Alias { written, sent: tool.name.clone() }, parameters });
            }
        }
        let call_ids = match options.api {
            Api::Anthropic => CallIds::Any,
            _ if options.supports.short_call_ids => CallIds::NineAlphanumerics,
            Api::OpenAiChat => CallIds::UpTo(40),
            Api::OpenAiResponses => CallIds::UpTo(64),
        };
        Self { tools: renamed, call_ids }
    }

    /// A reply as it goes into the history. `is_own` if this model wrote it, whose ids need no change.
    pub(in crate::model) fn reply<'a>(&self, reply: &'a Reply, is_own: bool) -> Cow<'a, Reply> {
        let needs_id = |call: &ToolCall| !is_own && !self.call_ids.allow(&call.id);
        let aliases_of = |call: &ToolCall| self.tools.iter().find(|tool| tool.name.written == call.name);
        if !reply.calls().any(|call| needs_id(call) || aliases_of(call).is_some()) {
            return Cow::Borrowed(reply);
        }
        let mut reply = reply.clone();
        for part in &mut reply.parts {
            let Part::Call(call) = part else { continue };
            if needs_id(call) {
                call.id = short_id(&call.id);
            }
            if let Some(tool) = aliases_of(call) {
                call.name.clone_from(&tool.name.sent);
                rename_arguments(call, tool.parameters.iter().map(|alias| (&alias.written, &alias.sent)));
            }
        }
        Cow::Owned(reply)
    }

    pub(in crate::model) fn tool_choice<'a>(&self, choice: &'a ToolChoice) -> Cow<'a, ToolChoice> {
        if let ToolChoice::Tool(name) = choice
            && let Some(tool) = self.tools.iter().find(|tool| tool.name.written == *name)
        {
            return Cow::Owned(ToolChoice::Tool(tool.name.sent.clone()));
        }
        Cow::Borrowed(choice)
    }

    /// Gives a call that has just arrived the names that the agent knows.
    pub(super) fn restore(&self, call: &mut ToolCall) {
        if let Some(tool) = self.tools.iter().find(|tool| tool.name.sent == call.name) {
            call.name.clone_from(&tool.name.written);
            rename_arguments(call, tool.parameters.iter().map(|alias| (&alias.sent, &alias.written)));
        }
    }
}

impl CallIds {
    fn allow(self, id: &str) -> bool {
        match self {
            Self::Any => true,
            Self::UpTo(length) => id.len() <= length,
            Self::NineAlphanumerics => id.len() == 9 && id.bytes().all(|byte| byte.is_ascii_alphanumeric()),
        }
    }
}

/// Nine letters and digits, which are the same in every request so that the history stays cached.
fn short_id(id: &str) -> String {
    let mut hasher = DefaultHasher::new();
    hasher.write(id.as_bytes());
    let mut random = fastrand::Rng::with_seed(hasher.finish());
    std::iter::repeat_with(|| random.alphanumeric()).take(9).collect()
}

/// Anthropic restricts the names of a tool's parameters, though not those of the fields within them.
fn rename_parameters(schema: &mut Value) -> Vec<Alias> {
    let Some(Value::Object(properties)) = schema.get_mut("properties") else { return Vec::new() };
    let is_allowed = |c: char| ToolSpec::allows(c) || c == '.';
    let mut taken: Vec<String> = properties.keys().cloned().collect();
    let mut aliases = Vec::new();
    for (written, property) in std::mem::take(properties) {
        if (1..=MAX_PARAMETER_LEN).contains(&written.len()) && written.chars().all(is_allowed) {
            properties.insert(written, property);
            continue;
        }
        let sent = unused_name(&written.replace(|c| !is_allowed(c), "_"), MAX_PARAMETER_LEN, &mut taken);
        properties.insert(sent.clone(), titled(property, &written));
        aliases.push(Alias { written, sent });
    }
    if let Some(Value::Array(required)) = schema.get_mut("required") {
        for name in required {
            if let Some(alias) = aliases.iter().find(|alias| *name == alias.written) {
                *name = alias.sent.as_str().into();
            }
        }
    }
    aliases
}

/// The real name may be all that tells the model what a parameter means.
fn titled(mut property: Value, name: &str) -> Value {
    if let Value::Object(keywords) = &mut property {
        keywords.entry("title").or_insert(name.into());
    }
    property
}

/// `wanted`, which is ASCII, cut to `max_len` and numbered if it is taken.
fn unused_name(wanted: &str, max_len: usize, taken: &mut Vec<String>) -> String {
    let mut name = format!("{wanted:.max_len$}");
    let mut number = 1;
    while name.is_empty() || taken.contains(&name) {
        number += 1;
        let suffix = format!("_{number}");
        name = format!("{wanted:.room$}{suffix}", room = max_len - suffix.len());
    }
    taken.push(name.clone());
    name
}

/// Arguments that are no object stay as they are, for the loop to refuse.
fn rename_arguments<'a>(call: &mut ToolCall, renames: impl Iterator<Item = (&'a String, &'a String)>) {
    let Ok(mut arguments) = serde_json::from_str::<Members>(&call.arguments) else { return };
    for (from, to) in renames {
        if let Some((key, _)) = arguments.0.iter_mut().find(|(key, _)| key == from) {
            key.clone_from(to);
        }
    }
    call.arguments = serde_json::to_string(&arguments).expect("JSON serialises");
}
