//! What holds in every dialect, however its bytes arrive and whatever the conversation.

use std::sync::{Arc, LazyLock, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::*;
use crate::model::stream::read_stream;
use crate::model::{Body, ClientState, ModelOptions, Provider, normalize_calls};
use crate::transcript::{Echo, Message, Part, ToolSpec};
use crate::usage::Usage;

const MODEL: &str = "provider/model";
const SIGNATURE: &str = "signed-reasoning";

// The three streams hold the same reply, with characters of two, three and four bytes.
pub(super) const CHAT: &[&str] = &[
    r#"{"choices":[{"delta":{"reasoning_content":"signed-"}}]}"#,
    r#"{"choices":[{"delta":{"reasoning_content":"reasoning","content":"Grüße, "}}]}"#,
    r#"{"choices":[{"delta":{"content":"世界\n🌧"}}]}"#,
    r#"{"choices":[{"delta":{"tool_calls":[{"index":0,"id":"c1","function":{"name":"look","arguments":"{\"at\":"}}]}}]}"#,
    r#"{"choices":[{"delta":{"tool_calls":[{"index":0,"function":{"arguments":"\"Köln\"}"}}]}}]}"#,
    r#"{"choices":[{"delta":{},"finish_reason":"tool_calls"}]}"#,
    r#"{"choices":[],"usage":{"prompt_tokens":30,"completion_tokens":7}}"#,
    "[DONE]",
];
pub(super) const ANTHROPIC: &[&str] = &[
    r#"{"type":"message_start","message":{"content":[],"usage":{"input_tokens":30,"output_tokens":1}}}"#,
    r#"{"type":"content_block_start","index":0,"content_block":{"type":"thinking","thinking":""}}"#,
    r#"{"type":"content_block_delta","index":0,"delta":{"signature":"signed-reasoning"}}"#,
    r#"{"type":"content_block_start","index":1,"content_block":{"type":"text","text":""}}"#,
    r#"{"type":"content_block_delta","index":1,"delta":{"text":"Grüße, "}}"#,
    r#"{"type":"content_block_delta","index":1,"delta":{"text":"世界\n🌧"}}"#,
    r#"{"type":"content_block_start","index":2,"content_block":{"type":"tool_use","id":"c1","name":"look","input":{}}}"#,
    r#"{"type":"content_block_delta","index":2,"delta":{"partial_json":"{\"at\":"}}"#,
    r#"{"type":"content_block_delta","index":2,"delta":{"partial_json":"\"Köln\"}"}}"#,
    r#"{"type":"message_delta","delta":{"stop_reason":"tool_use"},"usage":{"output_tokens":7}}"#,
    r#"{"type":"message_stop"}"#,
];
pub(super) const RESPONSES: &[&str] = &[
    r#"{"type":"response.output_item.done","item":{"type":"reasoning","encrypted_content":"signed-reasoning"}}"#,
    r#"{"type":"response.output_text.delta","delta":"Grüße, "}"#,
    r#"{"type":"response.output_text.delta","delta":"世界\n🌧"}"#,
    r#"{"type":"response.output_item.done","item":{"type":"message","content":[{"text":"Grüße, 世界\n🌧"}]}}"#,
    r#"{"type":"response.output_item.done","item":{"type":"function_call","call_id":"c1","name":"look","arguments":"{\"at\":\"Köln\"}"}}"#,
    r#"{"type":"response.completed","response":{"usage":{"input_tokens":30,"output_tokens":7}}}"#,
];

pub(super) fn sse(events: &[&str], newline: &str) -> Vec<u8> {
    events.iter().flat_map(|data| format!(": ping{newline}data: {data}{newline}{newline}").into_bytes()).collect()
}

/// The reply, and the text that was passed on while it came.
pub(super) fn read<D: Dialect>(chunks: Vec<&[u8]>) -> Result<(Reply, String), ModelError> {
    let chunks = stream::iter(Vec::from_iter(chunks.into_iter().map(Bytes::copy_from_slice))).map(Ok);
    let heard = Arc::new(Mutex::new(String::new()));
    let tokio = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let reply = tokio.block_on(read_stream::<D::Reader>(chunks, Duration::from_secs(1), Some(heard.clone())))?;
    Ok((reply, heard.lock().clone()))
}

impl crate::model::TextListener for Mutex<String> {
    fn hear(&self, text: &str) {
        self.lock().push_str(text);
    }
}

fn assert_whole((reply, heard): &(Reply, String)) {
    assert_eq!([&*reply.text(), heard], ["Grüße, 世界\n🌧"; 2]);
    assert_eq!(reply.calls().collect::<Vec<_>>(), [&ToolCall::new("c1", "look", r#"{"at":"Köln"}"#)]);
    assert!(matches!(&reply.parts[0], Part::Opaque(echo) if echo.as_json().contains(SIGNATURE)));
}

fn check_splits<D: Dialect>(events: &[&str], newline: &str, cuts: &[Index]) {
    let bytes = sse(events, newline);
    let mut ends: Vec<_> = cuts.iter().map(|cut| cut.index(bytes.len())).chain([0, bytes.len()]).collect();
    ends.sort_unstable();
    ends.dedup();
    let split = read::<D>(ends.windows(2).map(|ends| &bytes[ends[0]..ends[1]]).collect()).unwrap();
    assert_whole(&split);
    assert_eq!(split.0.usage, Some(Usage::new(30, 7)));
    assert_eq!(split, read::<D>(vec![&bytes]).unwrap());
}

#[test]
fn a_stream_that_is_cut_anywhere_is_whole_or_a_billed_failure() {
    fn check<D: Dialect>(events: &[&str]) {
        let bytes = sse(events, "\n");
        for end in 0..bytes.len() {
            match read::<D>(vec![&bytes[..end]]) {
                Ok(reply) => assert_whole(&reply),
                Err(error) => assert!(error.maybe_billed, "cut at {end}: {error}"),
            }
        }
    }
    check::<Chat>(CHAT);
    check::<Anthropic>(ANTHROPIC);
    check::<Responses>(RESPONSES);
}

#[test]
fn a_refusal_in_a_stream_is_free_only_before_any_output() {
    fn check<D: Dialect>(opening: &str, output: &str, error_event: impl Fn(Value) -> Value) {
        let is_billed = |before: &[&str], code: &str| {
            let event = error_event(json!({"type": code, "code": code, "message": "no"})).to_string();
            let bytes = sse(&[before, &[event.as_str()]].concat(), "\n");
            read::<D>(vec![&bytes]).unwrap_err().maybe_billed
        };
        for code in ["rate_limit_exceeded", "overloaded_error", "invalid_prompt", "insufficient_quota"] {
            assert!(!is_billed(&[], code) && !is_billed(&[opening], code), "{code}");
            assert!(is_billed(&[opening, output], code), "{code}");
        }
        assert!(is_billed(&[opening], "server_error"));
    }
    let role = r#"{"choices":[{"delta":{"role":"assistant","content":""}}]}"#;
    for output in [CHAT[0], CHAT[2], CHAT[3], CHAT[6], r#"{"choices":[{"delta":{"reasoning":"Hm."}}]}"#] {
        check::<Chat>(role, output, |error| json!({"error": error}));
    }
    // A start that counts the input shows that the model has begun to work.
    for output in [ANTHROPIC[0], ANTHROPIC[1]] {
        check::<Anthropic>(r#"{"type":"ping"}"#, output, |error| json!({"type": "error", "error": error}));
    }
    let created = r#"{"type":"response.created","response":{"output":[]}}"#;
    for output in [RESPONSES[0], RESPONSES[1]] {
        check::<Responses>(created, output, |error| json!({"type": "error", "code": error["code"]}));
        check::<Responses>(created, output, |error| json!({"type": "response.failed", "response": {"error": error}}));
    }
}

#[test]
fn a_refusal_in_a_whole_reply_is_free_only_without_output() {
    fn check<D: Dialect>(output_key: &str, output: Value) {
        let is_billed = |key: &str, value: Value| {
            let body = json!({"error": {"type": "overloaded_error"}, key: value});
            D::Reader::whole(&body.to_string()).unwrap_err().maybe_billed
        };
        assert!(!is_billed(output_key, json!([])) && !is_billed("usage", json!({"output_tokens": 0})));
        assert!(is_billed(output_key, output) && is_billed("usage", json!({"output_tokens": 3})));
    }
    check::<Chat>("choices", json!([{"message": {"content": "So"}}]));
    check::<Anthropic>("content", json!([{"type": "text", "text": "So"}]));
    check::<Responses>("output", json!([{"type": "message", "content": "So"}]));
}

#[test]
fn calls_are_joined_however_a_server_delivers_them() {
    let piece = |index: Option<u8>, id: &str, name: &str, arguments: &str| json!({"index": index, "id": id, "function": {"name": name, "arguments": arguments}});
    let zero = Some(0);
    let one = Some(1);
    let whole = r#"{"n":1}"#;
    let head = r#"{"n":"#;
    let tail = "1}";
    let start = |arguments| piece(zero, "a", "look", arguments);
    for (shape, pieces, count) in [
        (
            "interleaved",
            vec![start(head), piece(one, "b", "look", head), piece(zero, "", "", tail), piece(one, "", "", tail)],
            2,
        ),
        (
            "no index",
            vec![piece(None, "a", "look", head), piece(None, "", "", tail), piece(None, "b", "look", whole)],
            2,
        ),
        ("constant index", vec![start(whole), piece(zero, "b", "look", head), piece(zero, "", "", tail)], 2),
        ("no index or id", vec![piece(None, "", "look", whole), piece(None, "", "look", whole)], 2),
        ("index that counts pieces", vec![start(head), piece(one, "", "", tail)], 1),
        ("name repeated", vec![start(head), piece(zero, "", "look", tail)], 1),
        ("name in pieces", vec![piece(zero, "a", "lo", ""), piece(zero, "", "ok", whole)], 1),
        ("an id for each piece", vec![start(head), piece(zero, "b", "", tail)], 1),
        ("placeholder arguments", vec![start("{}"), piece(zero, "", "", head), piece(zero, "", "", tail)], 1),
        ("arguments sent again", vec![start(whole), piece(zero, "", "", whole)], 1),
        ("call sent again", vec![start(head), piece(zero, "", "", tail), start(whole)], 1),
        ("empty piece", vec![json!({}), start(whole)], 1),
        ("odd types", vec![json!({"index": "0", "id": 7, "function": {"name": "look", "arguments": {"n": 1}}})], 1),
    ] {
        let mut reader = <Chat as Dialect>::Reader::default();
        for piece in pieces {
            let chunk = json!({"choices": [{"delta": {"tool_calls": [piece]}}]});
            assert!(reader.event(&chunk.to_string(), &|_| ()).unwrap().is_continue());
        }
        let mut reply = reader.finish().unwrap();
        normalize_calls(&mut reply, 100, |_| false);
        let calls: Vec<_> = reply.calls().map(|call| (call.name.as_str(), call.arguments.as_str())).collect();
        assert_eq!(calls, vec![("look", whole); count], "{shape}");
    }
}

/// A reply's text, the arguments of its calls, and whose its reasoning is.
type Turn = (String, Vec<String>, Option<&'static str>);

fn any_turn() -> impl Strategy<Value = Turn> {
    let arguments = prop_oneof![any::<String>().prop_map(|text| json!({"text": text}).to_string()), any::<String>()];
    let echo_to = prop::option::of(prop::sample::select(vec![MODEL, "other/model"]));
    (any::<String>(), prop::collection::vec(arguments, 0..4), echo_to)
}

/// The calls and results anywhere in a body, in order: each one's id, and a result's content.
fn pairs(value: &Value, found: &mut Vec<(Value, Value)>) {
    let id = ["id", "call_id", "tool_call_id", "tool_use_id"].iter().find_map(|key| value.get(key));
    let content = value.get("content").or(value.get("output"));
    if let Some(id) = id {
        found.push((id.clone(), content.cloned().unwrap_or_default()));
    }
    let members = value.as_object().into_iter().flat_map(Map::values);
    for inner in members.chain(value.as_array().into_iter().flatten()) {
        pairs(inner, found);
    }
}

fn options_at(host: &str, api: Api, id: &str) -> DialectOptions {
    let model = Provider::new("work", api, &format!("https://{host}/v1")).unwrap().model(id);
    DialectOptions::clone(&model.dialect.unwrap())
}

static OPTIONS: LazyLock<DialectOptions> = LazyLock::new(|| options_at("example.com", Api::OpenAiChat, "model"));

fn prefix(tools: Vec<ToolSpec>) -> RequestPrefix {
    let system = Some("Be brief.".into());
    let options = ModelOptions::default();
    RequestPrefix {
        model: MODEL.into(),
        model_id: "model".into(),
        system,
        tools,
        options,
        encoded: OnceLock::new(),
        extras: Default::default(),
    }
}

fn body<D: Dialect>(
    prefix: &RequestPrefix,
    options: &DialectOptions,
    messages: &[Message],
    client_state: &mut ClientState,
) -> Body {
    let api = match D::PATH {
        Anthropic::PATH => Api::Anthropic,
        Responses::PATH => Api::OpenAiResponses,
        _ => Api::OpenAiChat,
    };
    let options = DialectOptions { api, ..options.clone() };
    let max_output_tokens = messages.len() as u64;
    Body::new::<D>(
        &mut Request {
            prefix,
            messages,
            contents: &Default::default(),
            max_output_tokens,
            is_first_turn: false,
            listener: None,
            client_state,
            left_out: Default::default(),
        },
        &options,
    )
}

fn sent<D: Dialect>(tools: Vec<ToolSpec>, options: &DialectOptions, messages: &[Message]) -> Value {
    body::<D>(&prefix(tools), options, messages, &mut ClientState::default()).to_value()
}

#[test]
fn a_body_that_grows_over_many_buffers_equals_a_fresh_one() {
    let (prefix, mut state, mut messages) = (prefix(Vec::new()), ClientState::default(), Vec::new());
    for bytes in [10, 9000, 30_000, 1, 70_000, 200_000, 5].repeat(2) {
        messages.push(Message::User("\"x".repeat(bytes).into()));
        // The second is a retry.
        for _ in 0..2 {
            let grown = body::<Chat>(&prefix, &OPTIONS, &messages, &mut state);
            let length = http_body::Body::size_hint(&grown).exact();
            let fresh = body::<Chat>(&prefix, &OPTIONS, &messages, &mut ClientState::default()).to_vec();
            assert!(grown.to_vec() == fresh && length == Some(fresh.len() as u64), "at {} messages", messages.len());
        }
    }
}

#[test]
fn a_result_is_escaped_as_serde_would() {
    for piece in [r#"{"a":"é\\\"b"}"#, "\"", "\\", "line\n", "\u{1f}\u{7f}"] {
        let text = piece.repeat(300);
        assert_eq!(Json(Vec::new()).json_as_string(&text).0, serde_json::to_vec(&text).unwrap(), "{piece:?}");
    }
}

#[test]
fn openai_is_told_where_the_shared_prefix_ends_and_not_to_cache_a_lone_prompt() {
    let options = &options_at("api.openai.com", Api::OpenAiResponses, "gpt-6-luna");
    let prompt = [Message::User("Go.".into())];
    let lone = sent::<Responses>(Vec::new(), options, &prompt);
    let marked = json!({"type": "input_text", "text": "Be brief.", "prompt_cache_breakpoint": {"mode": "explicit"}});
    assert_eq!(lone["input"][0], json!({"role": "developer", "content": [marked]}));
    assert_eq!((lone.get("instructions"), &lone["prompt_cache_options"]["mode"]), (None, &json!("explicit")));

    let uncached = sent::<Responses>(Vec::new(), &DialectOptions { prompt_cache: false, ..options.clone() }, &prompt);
    assert_eq!((&uncached["instructions"], &uncached["input"][0]["role"]), (&json!("Be brief."), &json!("user")));
    let going_on = sent::<Responses>(Vec::new(), options, &[prompt[0].clone(), prompt[0].clone()]);
    assert_eq!(going_on.get("prompt_cache_options"), None);

    let chat = sent::<Chat>(Vec::new(), options, &prompt);
    assert_eq!(chat["messages"][0]["content"][0]["prompt_cache_breakpoint"], chat["prompt_cache_options"]);
    assert_eq!(chat["prompt_cache_options"], json!({"mode": "explicit"}));
}

#[test]
fn calls_without_their_reasoning_get_the_placeholder_that_the_server_wants() {
    let foreign = [Message::Assistant { reply: Reply::call("look", json!({})).into(), echo_to: None }];
    let to =
        |host| sent::<Chat>(Vec::new(), &options_at(host, Api::OpenAiChat, "model"), &foreign)["messages"][1].take();
    assert!(
        to("generativelanguage.googleapis.com")["tool_calls"][0]["extra_content"]["google"]["thought_signature"]
            .is_string()
    );
    assert_eq!(to("api.deepseek.com")["reasoning_content"], "");
    let other = to("example.com");
    assert_eq!((other.get("reasoning_content"), other["tool_calls"][0].get("extra_content")), (None, None));
}

#[test]
fn anthropic_gets_a_top_level_combinator_in_words() {
    let input_schema = json!({"type": "object", "anyOf": [{"required": ["city"]}, {"required": ["zip"]}]});
    let tool = ToolSpec { name: "look".into(), description: "Looks.".into(), input_schema };
    let declared = sent::<Anthropic>(vec![tool], &OPTIONS, &[])["tools"][0].take();
    assert_eq!(declared["input_schema"], json!({"type": "object"}));
    assert!(declared["description"].as_str().unwrap().contains(r#"{"required":["zip"]}"#), "{declared}");
}

#[test]
fn bedrock_gets_the_current_version_only_from_claude_4_7_on() {
    let version = |model_id: &str, host: &str| {
        let prefix = RequestPrefix { model_id: model_id.into(), ..prefix(Vec::new()) };
        Anthropic::version(&prefix, &options_at(host, Api::Anthropic, model_id))
    };
    for older in ["anthropic.claude-sonnet-4-20250514-v1:0", "anthropic.claude-haiku-4-5", "anthropic.claude-opus-4-6"]
    {
        assert_eq!(version(older, "bedrock-mantle.us-east-1.api.aws"), "2023-06-01", "{older}");
        assert_eq!(version(older, "api.anthropic.com"), Anthropic::CURRENT_VERSION, "{older}");
    }
    assert_eq!(version("anthropic.claude-opus-4-7", "bedrock-mantle.us-east-1.api.aws"), Anthropic::CURRENT_VERSION);
}

#[test]
fn mistral_is_not_asked_for_the_usage_of_a_stream() {
    let prompt = [Message::User("Go.".into())];
    let is_asked = |host: &str| {
        sent::<Chat>(Vec::new(), &options_at(host, Api::OpenAiChat, "model"), &prompt).get("stream_options").is_some()
    };
    assert!(is_asked("example.com") && !is_asked("api.mistral.ai"));
}

#[test]
fn a_reply_keeps_what_its_provider_says_of_the_bill() {
    let billing = |reply: Result<Reply, ModelError>| json!(reply.unwrap().billing);
    let chat =
        |fields: &str| <Chat as Dialect>::Reader::whole(&format!(r#"{{"choices":[{{"message":{{}}}}],{fields}}}"#));
    assert_eq!(billing(chat(r#""service_tier":"default","usage":{"cost":{"total":1}}"#)), Value::Null);
    let priority = chat(r#""service_tier":"priority","usage":{"cost":0.5}"#);
    assert_eq!(billing(priority), json!({"reported_usd": 0.5, "tier": "priority"}));
    let own_key = chat(r#""usage":{"cost":0.5,"is_byok":true,"cost_details":{"upstream_inference_cost":2}}"#);
    assert_eq!(billing(own_key), json!({"reported_usd": 2.5}));

    let flex = <Responses as Dialect>::Reader::whole(r#"{"output":[],"service_tier":"flex"}"#);
    assert_eq!(billing(flex), json!({"tier": "flex"}));
    let fast = r#"{"content":[],"usage":{"service_tier":"standard","speed":"fast","inference_geo":"us"}}"#;
    assert_eq!(billing(<Anthropic as Dialect>::Reader::whole(fast)), json!({"tier": "fast", "region": "us"}));
}

#[test]
fn usage_is_found_where_mistral_groq_and_compaction_put_it() {
    fn usage<D: Dialect>(events: &[&str]) -> Option<Usage> {
        read::<D>(vec![&sse(events, "\n")]).unwrap().0.usage
    }
    let mistral = r#"{"usage":{"prompt_tokens":30,"completion_tokens":7,"num_cached_tokens":20}}"#;
    assert_eq!(usage::<Chat>(&[mistral, "[DONE]"]), Some(Usage { cache_read_tokens: 20, ..Usage::new(30, 7) }));
    let groq = r#"{"x_groq":{"usage":{"prompt_tokens":30,"completion_tokens":7}}}"#;
    assert_eq!(usage::<Chat>(&[groq, "[DONE]"]), Some(Usage::new(30, 7)));

    let start = r#"{"type":"message_start","message":{"usage":{"input_tokens":9,"cache_read_input_tokens":500}}}"#;
    let compacted = json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"iterations": [
        {"type": "compaction", "input_tokens": 900, "output_tokens": 50, "cache_read_input_tokens": 0},
        {"type": "message", "input_tokens": 60, "output_tokens": 7, "cache_read_input_tokens": 0},
    ]}});
    assert_eq!(usage::<Anthropic>(&[start, &compacted.to_string()]), Some(Usage::new(960, 57)));
}

#[test]
fn reasoning_goes_back_to_where_chat_had_it() {
    let sent_back = |deltas: [Value; 2], echo_to: &str| {
        let [first, second] = deltas.map(|delta| json!({"choices": [{"delta": delta}]}).to_string());
        let (reply, _) = read::<Chat>(vec![&sse(&[&first, &second, "[DONE]"], "\n")]).unwrap();
        let history = [Message::Assistant { reply: reply.into(), echo_to: Some(echo_to.into()) }];
        sent::<Chat>(Vec::new(), &OPTIONS, &history)["messages"][1].take()
    };
    let ollama = [json!({"reasoning": "Hm, "}), json!({"reasoning": "yes.", "content": "Yes."})];
    assert_eq!(sent_back(ollama, MODEL), json!({"role": "assistant", "content": "Yes.", "reasoning": "Hm, yes."}));

    let chunk = |text: &str| json!({"type": "thinking", "thinking": [{"type": "text", "text": text}]});
    let answer = json!({"type": "text", "text": "Yes."});
    let mistral = [json!({"content": [chunk("Hm, ")]}), json!({"content": [chunk("yes."), answer]})];
    assert_eq!(sent_back(mistral.clone(), MODEL)["content"], json!([chunk("Hm, yes."), answer]));
    assert_eq!(sent_back(mistral, "other/model")["content"], "Yes.");
}

#[test]
fn commentary_is_neither_streamed_nor_the_answer_but_goes_back() {
    let events = [("commentary", "Let me see."), ("final_answer", "Oslo")].map(|(phase, text)| {
        let item = json!({"type": "message", "phase": phase, "content": [{"text": text}]});
        [
            json!({"type": "response.output_item.added", "item": item}).to_string(),
            json!({"type": "response.output_text.delta", "delta": text}).to_string(),
            json!({"type": "response.output_item.done", "item": item}).to_string(),
        ]
    });
    let events: Vec<&str> = events.iter().flatten().map(String::as_str).chain([RESPONSES[5]]).collect();
    let (reply, heard) = read::<Responses>(vec![&sse(&events, "\n")]).unwrap();
    assert_eq!([&*reply.text(), &heard], ["Oslo"; 2]);

    let history = [Message::Assistant { reply: reply.into(), echo_to: Some(MODEL.into()) }];
    let first = sent::<Responses>(Vec::new(), &OPTIONS, &history)["input"][0].take();
    assert_eq!([&first["phase"], &first["content"][0]["text"]], ["commentary", "Let me see."]);
}

#[test]
fn another_providers_call_ids_are_shortened_where_they_would_be_refused() {
    fn ids<D: Dialect>(id: &str, model: &str, echo_to: &str) -> String {
        let reply = Reply { parts: vec![Part::Call(ToolCall::new(id, "look", "{}"))], ..Reply::default() };
        let call = Message::Assistant { reply: reply.into(), echo_to: Some(echo_to.into()) };
        let history = [call, Message::Results(vec![ToolResult::failure("no")])];
        let mut found = Vec::new();
        pairs(&sent::<D>(Vec::new(), &options_at("example.com", Api::OpenAiChat, model), &history), &mut found);
        assert_eq!(found[0].0, found[1].0);
        found[0].0.as_str().unwrap().to_owned()
    }
    let long = "x".repeat(65);
    assert_eq!(ids::<Responses>(&long, "model", "other/model").len(), 9);
    assert_eq!(ids::<Chat>(&long[..41], "model", "other/model").len(), 9);
    assert_eq!(ids::<Responses>(&long, "model", MODEL), long);
    assert_eq!(ids::<Chat>("toolu_01", "model", "other/model"), "toolu_01");
    let for_mistral = ids::<Chat>("toolu_01", "Mistral-Small", "other/model");
    assert!(for_mistral.len() == 9 && for_mistral.chars().all(|c| c.is_ascii_alphanumeric()), "{for_mistral}");
}

fn check_bodies<D: Dialect>(turns: &[Turn]) {
    let prefix = prefix(Vec::new());
    let encode =
        |messages: &[Message], client_state: &mut ClientState| body::<D>(&prefix, &OPTIONS, messages, client_state);
    let mut messages = vec![Message::User("Go.".into())];
    let mut client_state = ClientState::default();
    let mut expected = Vec::new();
    let mut signatures = 0;
    for (turn, (text, arguments, echo_to)) in turns.iter().enumerate() {
        let ids: Vec<_> = (0..arguments.len()).map(|call| format!("c{turn}-{call}")).collect();
        let results: Vec<_> = ids.iter().map(|id| ToolResult::success(&json!([id, text]))).collect();
        expected.extend(ids.iter().map(|id| (json!(id), Value::Null)));
        expected.extend(ids.iter().zip(&results).map(|(id, result)| (json!(id), json!(result.as_str()))));
        if *echo_to == Some(MODEL) {
            signatures += 1;
        }

        let reasoning = Part::Opaque(Echo::new(Map::from_iter([("signature".to_owned(), SIGNATURE.into())])));
        let calls = ids.iter().zip(arguments).map(|(id, arguments)| Part::Call(ToolCall::new(id, "look", arguments)));
        let reply =
            Reply { parts: [reasoning, Part::text(text)].into_iter().chain(calls).collect(), ..Reply::default() };
        messages.push(Message::Assistant { reply: reply.into(), echo_to: echo_to.map(Into::into) });
        messages.push(if ids.is_empty() { Message::User(text.as_str().into()) } else { Message::Results(results) });

        // The first attempt's connection still holds the buffer when the second is encoded.
        let attempts = [encode(&messages, &mut client_state), encode(&messages, &mut client_state)];
        let fresh = encode(&messages, &mut ClientState::default()).to_value();
        for attempt in &attempts {
            assert_eq!(attempt.to_value(), fresh);
        }
        let mut found = Vec::new();
        pairs(&fresh, &mut found);
        assert_eq!(found, expected);
        assert_eq!(fresh.to_string().matches(SIGNATURE).count(), signatures);
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn any_split_of_a_stream_gives_the_same_reply(
        newline in prop::sample::select(vec!["\n", "\r\n"]),
        cuts in prop::collection::vec(any::<Index>(), 0..400),
    ) {
        check_splits::<Chat>(CHAT, newline, &cuts);
        check_splits::<Anthropic>(ANTHROPIC, newline, &cuts);
        check_splits::<Responses>(RESPONSES, newline, &cuts);
    }

    #[test]
    fn a_growing_body_equals_a_fresh_one_and_pairs_each_call_with_its_result(
        turns in prop::collection::vec(any_turn(), 1..6),
    ) {
        check_bodies::<Chat>(&turns);
        check_bodies::<Anthropic>(&turns);
        check_bodies::<Responses>(&turns);
    }
}
