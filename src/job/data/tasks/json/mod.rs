//! JSON Lines, and JSON documents that are read one task at a time.

mod scanner;
mod shape;

use std::io::{self, BufRead};
use std::ops::ControlFlow;

use serde_json::{Value, json};

use self::scanner::{Piece, Position, Scanner};
use self::shape::{SAVE_AS_LIST, Shape, TaskList};
use super::{Format, NOT_UTF8, Sink, TOO_LARGE, TaskFile, lines};

const MAY_BE_TABLE: &str = "it is read as one task, but may be a table that is stored by column";

/// The content decides between a list, lines and indented objects, whatever the extension.
pub(super) fn read(file: &TaskFile, wanted: &[String], sink: &mut Sink<'_>) -> io::Result<()> {
    let mut scanner = Scanner::new(file.text()?);
    match scanner.peek()? {
        Some(b'[') => {
            if read_list(&mut scanner, sink)?.is_continue() {
                expect_end(&mut scanner, sink)?;
            }
            return Ok(());
        }
        Some(b'{') => {}
        _ => return lines::read(file.text()?, parse_row, sink),
    }
    let first = scanner.value()?;
    let is_one_line = scanner.position.line == first.start.line;
    let is_alone = scanner.peek()?.is_none();
    let object = shape::parse(&first);
    if file.format == Format::JsonLines && (is_one_line || object.is_none()) {
        if let Some(Value::Object(object)) = &object
            && is_alone
            && matches!(shape::classify(object, wanted), Shape::Table)
        {
            sink.warn(&format!("{MAY_BE_TABLE}; if so, {SAVE_AS_LIST}"));
        }
        return lines::read(file.text()?, parse_row, sink);
    }
    if is_alone {
        read_lone_object(file, &first, wanted, sink)
    } else if is_one_line {
        lines::read(file.text()?, parse_row, sink)
    } else {
        read_sequence(&mut Scanner::new(file.text()?), sink)
    }
}

/// Breaks if the text after the list is not to be read.
fn read_list(scanner: &mut Scanner<impl BufRead>, sink: &mut Sink<'_>) -> io::Result<ControlFlow<()>> {
    scanner.accept(b'[')?;
    if scanner.accept(b']')? {
        return Ok(ControlFlow::Continue(()));
    }
    loop {
        if scanner.peek()? == Some(b']') {
            sink.last_row(scanner.position.line, "it is not valid JSON: trailing comma");
            return Ok(ControlFlow::Break(()));
        }
        if send(&scanner.value()?, sink).is_break() {
            return Ok(ControlFlow::Break(()));
        }
        if scanner.accept(b']')? {
            return Ok(ControlFlow::Continue(()));
        }
        if !scanner.accept(b',')? {
            let what = if scanner.peek()?.is_some() { "expected `,` or `]`" } else { "the list is never closed" };
            sink.last_row(scanner.position.line, format!("it is not valid JSON: {what}"));
            return Ok(ControlFlow::Break(()));
        }
    }
}

fn expect_end(scanner: &mut Scanner<impl BufRead>, sink: &mut Sink<'_>) -> io::Result<()> {
    if scanner.peek()?.is_some() {
        sink.last_row(scanner.position.line, "it is not valid JSON: trailing characters after the list");
    }
    Ok(())
}

/// Values that follow each other, as jq prints them.
fn read_sequence(scanner: &mut Scanner<impl BufRead>, sink: &mut Sink<'_>) -> io::Result<()> {
    while scanner.peek()?.is_some() {
        if send(&scanner.value()?, sink).is_break() {
            break;
        }
    }
    Ok(())
}

fn read_lone_object(file: &TaskFile, piece: &Piece, wanted: &[String], sink: &mut Sink<'_>) -> io::Result<()> {
    match &shape::find_task_lists(file.text()?, wanted)?[..] {
        [] => {}
        [list] => return read_member(&mut Scanner::new(file.text()?), list, sink),
        lists => {
            let names = crate::text::list(lists.iter().map(|list| &list.name));
            return Err(io::Error::other(format!("it holds several lists of tasks ({names}); save one of them alone")));
        }
    }
    if piece.text.is_none() {
        return Err(io::Error::other(format!("it is one JSON object of more than 8 MiB; {SAVE_AS_LIST}")));
    }
    if let Some(Value::Object(object)) = shape::parse(piece) {
        match shape::classify(&object, wanted) {
            Shape::Task => {}
            Shape::TaskOrTable => sink.warn(&format!("{MAY_BE_TABLE}; if so, {SAVE_AS_LIST}")),
            Shape::Table => {
                let what = "it is one JSON object that holds a table by its columns or its keys";
                return Err(io::Error::other(format!("{what}; {SAVE_AS_LIST}")));
            }
        }
    }
    let _ = send(piece, sink);
    Ok(())
}

fn read_member(scanner: &mut Scanner<impl BufRead>, list: &TaskList, sink: &mut Sink<'_>) -> io::Result<()> {
    sink.warn(&format!("the tasks are those of its list `{}`, and the rest of it is not read", list.name));
    scanner.accept(b'{')?;
    for position in 0..=list.position {
        scanner.value()?;
        scanner.accept(b':')?;
        if position < list.position {
            scanner.value()?;
            scanner.accept(b',')?;
        }
    }
    let _ = read_list(scanner, sink)?;
    Ok(())
}

/// Breaks after text that is not valid, since what follows may be cut in the wrong places.
fn send(piece: &Piece, sink: &mut Sink<'_>) -> ControlFlow<()> {
    let Position { line, column } = piece.start;
    match piece.text.as_ref().map(crate::json::parse_data) {
        Some(Ok(row)) => return sink.row(line, fields(row)),
        Some(Err(error)) if error.line() > 1 => sink.last_row(line + error.line() as u64 - 1, explain(&error, 0)),
        Some(Err(error)) => sink.last_row(line, explain(&error, column)),
        None => sink.last_row(line, TOO_LARGE),
    }
    ControlFlow::Break(())
}

pub(super) fn parse_row(text: &str) -> Result<Value, String> {
    crate::json::parse_data(text.trim_end_matches(['\r', '\n'])).map_err(|error| explain(&error, 0)).and_then(fields)
}

fn fields(row: Value) -> Result<Value, String> {
    match row {
        Value::Object(_) => Ok(row),
        Value::String(prompt) => Ok(json!({"prompt": prompt})),
        _ => Err("a task must be a JSON object, or a string that is its prompt".to_owned()),
    }
}

/// Leaves out serde's line number, which counts from where serde began and not from the top of the file.
fn explain(error: &serde_json::Error, columns_before: usize) -> String {
    let message = error.to_string();
    match message.split(" at line ").next().unwrap_or_default() {
        "invalid unicode code point" => NOT_UTF8.to_owned(),
        what => format!("it is not valid JSON: {what}, in column {}", columns_before + error.column()),
    }
}
