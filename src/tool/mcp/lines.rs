//! A server's output, with the oddities of other languages' JSON fixed. rmcp would drop a message that has any.

use std::borrow::Cow;

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader, DuplexStream};

/// A longer line is passed on in pieces, and as it is, for rmcp to refuse.
const MAX_LINE_BYTES: u64 = 32 << 20;
const PIPE_BYTES: usize = 64 << 10;

/// The copying ends with `output`, or when its reader is dropped.
pub(super) fn normalized(output: impl AsyncRead + Send + Unpin + 'static) -> DuplexStream {
    let (mut writer, reader) = tokio::io::duplex(PIPE_BYTES);
    tokio::spawn(async move {
        let mut output = BufReader::new(output);
        let mut is_within_line = false;
        loop {
            let mut line = Vec::new();
            let Ok(1..) = (&mut output).take(MAX_LINE_BYTES).read_until(b'\n', &mut line).await else { return };
            let is_whole = !is_within_line && line.ends_with(b"\n");
            is_within_line = !line.ends_with(b"\n");
            let line = if is_whole { normalize(&line) } else { line.as_slice().into() };
            if writer.write_all(&line).await.is_err() {
                return;
            }
        }
    });
    reader
}

/// Long decimals become text only in a call's result, since a schema's bounds must stay numbers.
fn normalize(line: &[u8]) -> Cow<'_, [u8]> {
    let is_result = memchr::memmem::find(line, br#""structuredContent""#).is_some();
    if is_result { crate::json::normalize(line) } else { crate::json::normalize_keeping_decimals(line) }
}
