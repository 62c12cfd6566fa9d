//! Files with a task on each line.

use std::io::{self, BufRead, Read};

use serde_json::{Value, json};

use super::{MAX_ROW_BYTES, NOT_UTF8, Sink, TOO_LARGE};

/// One row for each line that is not blank.
pub(super) fn read(
    mut text: impl BufRead,
    parse: fn(&str) -> Result<Value, String>,
    sink: &mut Sink<'_>,
) -> io::Result<()> {
    let mut bytes = Vec::new();
    for line in 1.. {
        bytes.clear();
        if text.by_ref().take(MAX_ROW_BYTES as u64 + 1).read_until(b'\n', &mut bytes)? == 0 {
            break;
        }
        let is_too_large = bytes.len() > MAX_ROW_BYTES && !bytes.ends_with(b"\n");
        let fields = match std::str::from_utf8(&bytes).map(|text| text.trim_start_matches('\u{feff}')) {
            _ if is_too_large => Err(TOO_LARGE.to_owned()),
            Ok(text) if text.trim().is_empty() => continue,
            Ok(text) => parse(text),
            Err(_) => Err(NOT_UTF8.to_owned()),
        };
        if sink.row(line, fields).is_break() {
            break;
        }
        if is_too_large {
            text.skip_until(b'\n')?;
        }
    }
    Ok(())
}

pub(super) fn parse_prompt(line: &str) -> Result<Value, String> {
    if line.trim().contains('\r') {
        return Err("its lines end with a bare carriage return; save the file with LF or CRLF".to_owned());
    }
    Ok(json!({"prompt": line.trim()}))
}
