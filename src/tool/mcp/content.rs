//! A call's result as a tool's data.

use rmcp::model::{CallToolResult, ContentBlock, ResourceContents};
use serde_json::Value;

use crate::media::Attachment;
use crate::tool::{CallContext, data_from_text};

/// Images and PDFs are attached to `call`. The error is the server's own words.
pub(super) fn data(result: CallToolResult, call: &CallContext) -> Result<Value, String> {
    let CallToolResult { content, structured_content, is_error, .. } = result;
    let structured = structured_content.filter(|data| !data.is_null());
    let blocks: Vec<_> =
        content.into_iter().map(|block| attach(&block, call).unwrap_or_else(|| block_text(block))).collect();
    let text = blocks.join("\n");
    if is_error != Some(true) {
        return Ok(structured.map_or_else(|| data_from_text(&text), |data| unrounded(data, &text)));
    }
    if !text.trim().is_empty() {
        return Err(text);
    }
    match structured {
        Some(data) => Err(data.to_string()),
        None => Err("the tool failed without saying why".to_owned()),
    }
}

/// Over HTTP, rmcp has already rounded long numbers. Servers repeat structured content as text, which has every digit.
fn unrounded(structured: Value, text: &str) -> Value {
    let is_repeated = crate::json::has_float(&structured, |_| true)
        && serde_json::from_str::<Value>(text).is_ok_and(|repeated| repeated == structured);
    if is_repeated { crate::json::parse_data(text).unwrap_or(structured) } else { structured }
}

/// Gives the text that stands for the block, if it could be attached.
fn attach(block: &ContentBlock, call: &CallContext) -> Option<String> {
    let base64 = match block {
        ContentBlock::Image(image) => &image.data,
        ContentBlock::Resource(embedded) => match &embedded.resource {
            ResourceContents::BlobResourceContents { blob, .. } => blob,
            _ => return None,
        },
        _ => return None,
    };
    let attachment = Attachment::from_base64(base64).ok()?;
    let text = format!("[attached: {}, {} bytes]", attachment.media_type(), attachment.bytes());
    call.attach(attachment);
    Some(text)
}

/// Other binary content is described: as Base64 it would cost thousands of tokens and tell the model nothing.
fn block_text(block: ContentBlock) -> String {
    let describe = |what: &str, mime_type: &str, base64: &str| {
        format!("[{what}, not shown: {mime_type}, {} bytes]", base64.trim_end_matches('=').len() * 3 / 4)
    };
    let unknown = || "[content of an unknown kind, not shown]".to_owned();
    match block {
        ContentBlock::Text(block) => block.text,
        ContentBlock::Image(image) => describe("image", &image.mime_type, &image.data),
        ContentBlock::Audio(audio) => describe("audio", &audio.mime_type, &audio.data),
        ContentBlock::Resource(embedded) => match embedded.resource {
            ResourceContents::TextResourceContents { text, .. } => text,
            ResourceContents::BlobResourceContents { uri, mime_type, blob, .. } => {
                describe(&format!("resource {uri}"), mime_type.as_deref().unwrap_or("binary"), &blob)
            }
            _ => unknown(),
        },
        ContentBlock::ResourceLink(link) => format!("[link to {}: {}]", link.name, link.uri),
        _ => unknown(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn mapped(result: Value) -> Result<Value, String> {
        data(serde_json::from_value(result).unwrap(), &CallContext::for_test())
    }

    fn text_content(text: &str) -> Value {
        json!([{"type": "text", "text": text}])
    }

    #[test]
    fn structured_content_goes_before_text_and_text_may_be_json() {
        assert_eq!(
            mapped(json!({"content": text_content("18"), "structuredContent": {"c": 18}})),
            Ok(json!({"c": 18}))
        );
        assert_eq!(mapped(json!({"content": text_content("[1, 2]")})), Ok(json!([1, 2])));
        assert_eq!(mapped(json!({"content": text_content("sunny\n")})), Ok(json!("sunny")));
        assert_eq!(mapped(json!({"content": []})), Ok(json!("")));
    }

    #[test]
    fn numbers_keep_their_digits() {
        assert_eq!(mapped(json!({"content": text_content("3.10")})), Ok(json!("3.10")));
        let text = r#"{"wei": 1.123456789012345678}"#;
        let rounded: Value = serde_json::from_str(text).unwrap();
        let data = mapped(json!({"content": text_content(text), "structuredContent": rounded}));
        assert_eq!(data, Ok(json!({"wei": "1.123456789012345678"})));
    }

    #[test]
    fn binary_content_is_described() {
        let data = mapped(json!({"content": [
            {"type": "image", "mimeType": "image/png", "data": "AAAAAA=="},
            {"type": "resource", "resource": {"uri": "file:///a", "blob": "AAAA"}},
            {"type": "resource", "resource": {"uri": "file:///b", "text": "plain"}},
            {"type": "resource_link", "uri": "file:///c", "name": "c"},
        ]}));
        let lines = [
            "[image, not shown: image/png, 4 bytes]",
            "[resource file:///a, not shown: binary, 3 bytes]",
            "plain",
            "[link to c: file:///c]",
        ];
        assert_eq!(data, Ok(lines.join("\n").into()));
    }

    #[test]
    fn an_error_keeps_the_words_of_the_server() {
        let error = |content, data| mapped(json!({"isError": true, "content": content, "structuredContent": data}));
        assert_eq!(error(text_content("sold out"), json!({"code": 7})).unwrap_err(), "sold out");
        assert_eq!(error(json!([]), json!({"code": 7})).unwrap_err(), r#"{"code":7}"#);
        assert_eq!(error(json!([]), Value::Null).unwrap_err(), "the tool failed without saying why");
    }
}
