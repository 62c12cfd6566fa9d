//! What the model says next, worked out from the request alone.

use std::hash::{DefaultHasher, Hash, Hasher};

use fastrand::Rng;
use serde_json::Value;

use super::request::{Function, FunctionEntry, Message, Request, Role};
use super::{MARK, Settings, sample};

const HANDOFF_PREFIX: &str = "transfer_to_";
const ASK_USER: &str = "ask_user";

#[derive(Debug, PartialEq)]
pub(super) enum Turn {
    Answer(String),
    Calls(Vec<Call>),
}

#[derive(Debug, PartialEq)]
pub(super) struct Call {
    pub(super) name: String,
    pub(super) arguments: String,
}

pub(super) fn next(request: &Request<'_>, settings: &Settings) -> Turn {
    let schema = request.output_schema();
    let task = current_task(&request.messages, schema.as_ref());
    let turn = task.iter().filter(|message| message.role == Role::Assistant).count();
    let prompt = hash(task.iter().find(|message| message.role == Role::User).map(Message::raw_content));
    let mut rng = Rng::with_seed(hash((prompt, turn)));

    let calls = if turn + 1 < settings.turns as usize { settings.calls as usize } else { 0 };
    // Tasks start at different tools, so that a job reaches all of them even if one task does not.
    let tools = pick_tools(request, usize::from(prompt as u16) + turn * calls, calls);
    if tools.is_empty() {
        return Turn::Answer(match schema {
            Some(schema) => sample::of(&schema, &mut rng).to_string(),
            None => format!("{MARK} This is answer {:08x}, given in turn {}.", prompt as u32, turn + 1),
        });
    }
    let call = |tool: &Function<'_>| Call {
        name: tool.name.to_string(),
        arguments: sample::of(&tool.schema(), &mut rng).to_string(),
    };
    Turn::Calls(tools.into_iter().map(call).collect())
}

/// The messages from the last user message that follows an answer. One that follows an answer which
/// breaks the schema asks for a repair, and belongs to the same task.
fn current_task<'m, 'a>(messages: &'m [Message<'a>], schema: Option<&Value>) -> &'m [Message<'a>] {
    let is_accepted = |answer: &Message<'_>| {
        schema
            .is_none_or(|schema| serde_json::from_str(&answer.text()).is_ok_and(|answer| sample::fits(schema, &answer)))
    };
    let ended = messages.array_windows().rposition(|[before, after]| {
        before.role == Role::Assistant && after.role == Role::User && before.calls().is_empty() && is_accepted(before)
    });
    &messages[ended.map_or(0, |answer| answer + 1)..]
}

/// Up to `calls` tools in rotation. Handing over and asking the user happen once in a conversation,
/// or agents would pass a task around for ever; a handoff is alone in its turn.
fn pick_tools<'r, 'a>(request: &'r Request<'a>, start: usize, calls: usize) -> Vec<&'r Function<'a>> {
    let is_handoff = |name: &str| name.starts_with(HANDOFF_PREFIX);
    let is_question = |name: &str| name == ASK_USER;
    let tools = request.callable();
    let was_called = |kind: &dyn Fn(&str) -> bool| {
        let is_kind = |entry: &FunctionEntry<'_>| kind(&entry.function.name);
        tools.iter().any(is_kind) && request.messages.iter().any(|message| message.calls().iter().any(is_kind))
    };
    let handed_over = was_called(&is_handoff);
    let mut asked = was_called(&is_question);

    let mut picked = Vec::new();
    for position in start..start + calls * tools.len() {
        let tool = &tools[position % tools.len()].function;
        if is_handoff(&tool.name) {
            if !handed_over {
                return vec![tool];
            }
        } else if is_question(&tool.name) {
            if !asked {
                picked.push(tool);
            }
            asked = true;
        } else {
            picked.push(tool);
        }
        if picked.len() == calls {
            break;
        }
    }
    picked
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use serde_json::json;

    use super::*;

    fn request(prompt: &str, tools: &[&str]) -> Value {
        let parameters = json!({"properties": {"text": {"type": "string"}}});
        let tools = tools.iter().map(|name| json!({"function": {"name": name, "parameters": parameters}}));
        json!({"model": "m", "messages": [{"role": "user", "content": prompt}], "tools": tools.collect::<Vec<_>>()})
    }

    fn say(request: &mut Value, message: Value) {
        request["messages"].as_array_mut().unwrap().push(message);
    }

    fn turn(request: &Value, turns: u32) -> Turn {
        next(&serde_json::from_str(&request.to_string()).unwrap(), &Settings { turns, ..Settings::default() })
    }

    /// Plays a task to its answer, and returns the calls of each turn.
    fn play(request: &mut Value, turns: u32) -> Vec<Vec<Call>> {
        let mut played = Vec::new();
        loop {
            match turn(request, turns) {
                Turn::Answer(answer) => {
                    say(request, json!({"role": "assistant", "content": answer}));
                    return played;
                }
                Turn::Calls(calls) => {
                    let sent: Vec<_> = calls.iter().map(|call| json!({"function": {"name": call.name}})).collect();
                    say(request, json!({"role": "assistant", "content": null, "tool_calls": sent}));
                    say(request, json!({"role": "tool", "content": "ok"}));
                    say(request, json!({"role": "user", "content": "A warning from the runtime."}));
                    played.push(calls);
                }
            }
        }
    }

    #[test]
    fn each_task_of_a_session_rotates_through_the_tools_with_new_arguments() {
        let mut request = request("first", &["a", "b", "c", "d"]);
        let mut arguments = HashSet::new();
        for _ in 0..2 {
            let turns = play(&mut request, 3);
            assert_eq!(turns.iter().map(Vec::len).collect::<Vec<_>>(), [2, 2]);
            assert_eq!(turns.iter().flatten().map(|call| &call.name).collect::<HashSet<_>>().len(), 4);
            arguments.extend(turns.into_iter().flatten().map(|call| call.arguments));
            say(&mut request, json!({"role": "user", "content": "second"}));
        }
        assert_eq!(arguments.len(), 8);
        assert_eq!(turn(&request, 3), turn(&request, 3));
    }

    #[test]
    fn a_handoff_is_alone_and_like_a_question_happens_once() {
        for prompt in 0..20 {
            let tools = ["a", "transfer_to_b", "ask_user", "transfer_to_c"];
            let turns = play(&mut request(&prompt.to_string(), &tools), 9);
            let with = |prefix| turns.iter().filter(move |calls| calls.iter().any(|c| c.name.starts_with(prefix)));
            assert_eq!(with("transfer_to_").map(Vec::len).collect::<Vec<_>>(), [1]);
            assert_eq!(turns.iter().flatten().filter(|call| call.name == "ask_user").count(), 1);
        }
        assert_eq!(play(&mut request("alone", &["ask_user"]), 9).iter().map(Vec::len).collect::<Vec<_>>(), [1]);
    }

    #[test]
    fn tool_choice_none_gets_the_answer() {
        let mut request = request("go", &["a"]);
        request["tool_choice"] = "none".into();
        assert!(matches!(turn(&request, 3), Turn::Answer(answer) if answer.starts_with("[simulated]")));
    }

    #[test]
    fn a_schema_is_followed_however_it_is_asked_for() {
        let schema = json!({"const": {"ok": true}});
        let mut native = request("go", &[]);
        native["response_format"] = json!({"type": "json_schema", "json_schema": {"schema": schema}});
        let system = format!(
            "Be brief.\n\nAnswer with one JSON value, and nothing else, that follows this JSON Schema:\n{schema}"
        );
        let mut prompted = request("go", &[]);
        prompted["messages"].as_array_mut().unwrap().insert(0, json!({"role": "system", "content": system}));
        for request in [native, prompted] {
            assert_eq!(turn(&request, 3), Turn::Answer(r#"{"ok":true}"#.to_owned()));
        }
    }

    #[test]
    fn a_repair_does_not_start_the_task_again() {
        let mut request = request("go", &["a"]);
        request["response_format"] = json!({"type": "json_schema", "json_schema": {"schema": false}});
        play(&mut request, 3);
        say(&mut request, json!({"role": "user", "content": "That breaks the schema."}));
        assert!(matches!(turn(&request, 3), Turn::Answer(_)));
    }
}
