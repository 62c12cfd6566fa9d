//! JSON Lines, and a JSON array read one element at a time.

use std::cell::Cell;
use std::io::{self, BufRead, Read};

use serde::de::{self, Deserializer, SeqAccess};
use serde_json::{Value, json};

use super::{MAX_ROW_BYTES, NOT_UTF8, Row, TOO_LARGE, Visitor, read_lines};

/// A file that starts with `[` is an array, whatever its extension.
pub(super) fn read(mut text: impl BufRead, visit: &mut Visitor<'_>) -> io::Result<()> {
    let mut line = 1;
    while let Some(&byte) = text.fill_buf()?.first().filter(|byte| byte.is_ascii_whitespace()) {
        if byte == b'\n' {
            line += 1;
        }
        text.consume(1);
    }
    if text.fill_buf()?.first() != Some(&b'[') {
        return read_lines(text, line, parse_row, visit);
    }
    read_array(text, line, visit);
    Ok(())
}

fn read_array(text: impl Read, first_line: u64, visit: &mut Visitor<'_>) {
    let position = Position { line: Cell::new(first_line), row_line: Cell::new(None), row_bytes: Cell::new(0) };
    let mut array = serde_json::Deserializer::from_reader(PositionReader { text, position: &position });
    let mut stopped = false;
    let elements = Elements { visit, position: &position, stopped: &mut stopped };
    let read = array.deserialize_seq(elements).and_then(|()| array.end());
    // Stopping early leaves the array open, which serde reports as an error.
    if let Err(error) = read
        && !stopped
    {
        let _ = visit(Row { line: position.line.get(), fields: Err(explain(&error)) });
    }
}

pub(super) fn parse_row(text: &str) -> Result<Value, String> {
    serde_json::from_str(text).map_err(|error| explain(&error)).and_then(fields)
}

fn fields(row: Value) -> Result<Value, String> {
    match row {
        Value::Object(_) => Ok(row),
        Value::String(prompt) => Ok(json!({"prompt": prompt})),
        _ => Err("a task must be a JSON object, or a string that is its prompt".to_owned()),
    }
}

/// Leaves out serde's line number, which counts from where serde began and not from the top of the file.
fn explain(error: &serde_json::Error) -> String {
    let message = error.to_string();
    match message.split(" at line ").next().unwrap_or_default() {
        "invalid unicode code point" => NOT_UTF8.to_owned(),
        what if error.is_io() => what.to_owned(),
        what => format!("it is not valid JSON: {what}, in column {}", error.column()),
    }
}

/// Where the parser is in the file.
struct Position {
    line: Cell<u64>,
    /// The line on which the present element starts, once it has.
    row_line: Cell<Option<u64>>,
    row_bytes: Cell<usize>,
}

/// Keeps the position up to date, and bounds each row. It is exact, since serde_json reads a byte at a time.
struct PositionReader<'a, R> {
    text: R,
    position: &'a Position,
}

impl<R: Read> Read for PositionReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let position = self.position;
        let count = self.text.read(buffer)?;
        for &byte in &buffer[..count] {
            if byte == b'\n' {
                position.line.update(|line| line + 1);
            }
            if position.row_line.get().is_none() && !byte.is_ascii_whitespace() && byte != b',' {
                position.row_line.set(Some(position.line.get()));
            }
        }
        position.row_bytes.update(|bytes| bytes + count);
        if position.row_bytes.get() > MAX_ROW_BYTES { Err(io::Error::other(TOO_LARGE)) } else { Ok(count) }
    }
}

struct Elements<'a, 'v> {
    visit: &'a mut Visitor<'v>,
    position: &'a Position,
    stopped: &'a mut bool,
}

impl<'de> de::Visitor<'de> for Elements<'_, '_> {
    type Value = ();

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a list of tasks")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut elements: A) -> Result<(), A::Error> {
        while !*self.stopped {
            self.position.row_line.set(None);
            self.position.row_bytes.set(0);
            let Some(row) = elements.next_element()? else { break };
            let line = self.position.row_line.get().unwrap_or(self.position.line.get());
            *self.stopped = (self.visit)(Row { line, fields: fields(row) }).is_break();
        }
        Ok(())
    }
}
