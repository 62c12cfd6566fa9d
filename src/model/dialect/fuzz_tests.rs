//! No reply makes a reader panic.

use http::HeaderMap;

use super::tests::{ANTHROPIC, CHAT, RESPONSES, read, sse};
use super::*;
use crate::fuzz::{fuzz, fuzz_text};
use crate::model::{classify, normalize_calls, think_tags};

#[test]
fn fuzz_streams() {
    fn check<D: Dialect>(bytes: &[u8]) {
        let outcome =
            |chunks| read::<D>(chunks).ok().map(|(reply, heard)| (reply.text().into_owned(), reply.usage, heard));
        assert_eq!(outcome(vec![bytes]), outcome(bytes.chunks(7).collect()), "a split changes the reply");
    }
    fuzz(&[CHAT, ANTHROPIC, RESPONSES].map(|events| sse(events, "\n")), |bytes| {
        check::<Chat>(bytes);
        check::<Anthropic>(bytes);
        check::<Responses>(bytes);
    });
}

#[test]
fn fuzz_whole_replies_and_errors() {
    fn check<D: Dialect>(body: &str) {
        let Ok(mut reply) = D::Reader::whole(body) else { return };
        think_tags::remove(&mut reply, "local");
        normalize_calls(&mut reply, 100, |_| false);
        assert!(reply.calls().all(|call| !call.id.is_empty()));
    }
    let bodies = [
        r#"{"choices":[{"finish_reason":"tool_calls","message":{"content":"<think>Hm</think> So","tool_calls":[{"id":"c1",
            "function":{"name":"look","arguments":"{\"at\":1}"}}]}}],"service_tier":"flex","usage":{"prompt_tokens":30,
            "completion_tokens":7,"total_tokens":40,"cost":0.1,"prompt_tokens_details":{"cached_tokens":9}}}"#,
        r#"{"content":[{"type":"thinking","thinking":"Hm","signature":"s"},{"type":"text","text":"So"},{"type":"tool_use",
            "id":"c1","name":"look","input":{"at":1}}],"stop_reason":"max_tokens","usage":{"input_tokens":30,
            "output_tokens":7,"cache_read_input_tokens":9,"cache_creation_input_tokens":4}}"#,
        r#"{"status":"completed","output":[{"type":"message","phase":"commentary","content":[{"type":"output_text",
            "text":"So"}]},{"type":"function_call","call_id":"c1","name":"look","arguments":"{}"}],"usage":{
            "input_tokens":30,"output_tokens":7,"output_tokens_details":{"reasoning_tokens":3}}}"#,
        r#"{"error":{"type":"rate_limit_error","code":429,"message":"Please try again in 1.5s.","details":[{"retryDelay":"7s"}]}}"#,
        r#"{"error":{"code":400,"message":"maximum context length is 8192 tokens. However, you requested 9000 tokens"}}"#,
    ];
    fuzz_text(&bodies, |body| {
        check::<Chat>(body);
        check::<Anthropic>(body);
        check::<Responses>(body);
        for status in [400, 429] {
            let _ = classify::from_status(status, &HeaderMap::new(), body);
        }
    });
}
