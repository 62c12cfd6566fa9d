//! JSON Lines, and a JSON array read one element at a time.

use std::cell::Cell;
use std::io::{self, BufRead, Read};

use serde::de::{self, Deserializer, SeqAccess};
use serde_json::{Value, json};

use super::{MAX_ROW_BYTES, NOT_UTF8, Row, TOO_LARGE, Visitor, read_lines};

/// What the file starts with tells the two apart, whatever it is called.
pub(super) fn read(mut text: impl BufRead, visit: &mut Visitor<'_>) -> io::Result<()> {
    let mut line = 1;
    while let Some(&byte) = text.fill_buf()?.first().filter(|byte| byte.is_ascii_whitespace()) {
        line += u64::from(byte == b'\n');
        text.consume(1);
    }
    if text.fill_buf()?.first() != Some(&b'[') {
        return read_lines(text, line, parse_row, visit);
    }
    let place = Place { line: line.into(), row_line: None.into(), row_bytes: 0.into() };
    let mut array = serde_json::Deserializer::from_reader(Counting { text, place: &place });
    let mut stopped = false;
    let read =
        array.deserialize_seq(Elements { visit, place: &place, stopped: &mut stopped }).and_then(|()| array.end());
    if let Err(error) = read.or_else(|error| if stopped { Ok(()) } else { Err(error) }) {
        let _ = visit(Row { line: place.line.get(), fields: Err(explain(&error)) });
    }
    Ok(())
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

/// Without serde's line, which it counts from where it began to read.
fn explain(error: &serde_json::Error) -> String {
    let message = error.to_string();
    match message.split(" at line ").next().unwrap_or_default() {
        "invalid unicode code point" => NOT_UTF8.to_owned(),
        what if error.is_io() => what.to_owned(),
        what => format!("it is not valid JSON: {what}, in column {}", error.column()),
    }
}

struct Place {
    line: Cell<u64>,
    /// The line on which the present element starts, once it has.
    row_line: Cell<Option<u64>>,
    row_bytes: Cell<usize>,
}

/// serde_json reads a byte at a time, so this knows exactly where it is.
struct Counting<'a, R> {
    text: R,
    place: &'a Place,
}

impl<R: Read> Read for Counting<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (place, count) = (self.place, self.text.read(buffer)?);
        for &byte in &buffer[..count] {
            place.line.update(|line| line + u64::from(byte == b'\n'));
            if place.row_line.get().is_none() && !byte.is_ascii_whitespace() && byte != b',' {
                place.row_line.set(Some(place.line.get()));
            }
        }
        place.row_bytes.update(|bytes| bytes + count);
        if place.row_bytes.get() > MAX_ROW_BYTES { Err(io::Error::other(TOO_LARGE)) } else { Ok(count) }
    }
}

struct Elements<'a, 'v> {
    visit: &'a mut Visitor<'v>,
    place: &'a Place,
    stopped: &'a mut bool,
}

impl<'de> de::Visitor<'de> for Elements<'_, '_> {
    type Value = ();

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a list of tasks")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut elements: A) -> Result<(), A::Error> {
        while !*self.stopped {
            self.place.row_line.set(None);
            self.place.row_bytes.set(0);
            let Some(row) = elements.next_element()? else { break };
            let line = self.place.row_line.get().unwrap_or(self.place.line.get());
            *self.stopped = (self.visit)(Row { line, fields: fields(row) }).is_break();
        }
        Ok(())
    }
}
