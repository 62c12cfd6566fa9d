//! Files with a task on each line.

use std::io::{self, BufRead, Read};

use serde_json::{Value, json};

use super::{MAX_ROW_BYTES, NOT_UTF8, Sink, TOO_LARGE};

const BARE_RETURN: &str = "its lines end with a bare carriage return; save the file with LF or CRLF";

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
            Ok(text) => parse(text).map_err(|why| if has_bare_return(text) { BARE_RETURN.to_owned() } else { why }),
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
    if has_bare_return(line) { Err(BARE_RETURN.to_owned()) } else { Ok(json!({"prompt": line.trim()})) }
}

fn has_bare_return(line: &str) -> bool {
    line.trim().contains('\r')
}
