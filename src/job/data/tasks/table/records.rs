//! Splits a CSV or TSV into records, and says how each one uses quotes.

use std::collections::VecDeque;
use std::io::{self, Read};

use csv::{ByteRecord, Reader, ReaderBuilder};

use super::{Cell, Record};
use crate::job::data::tasks::{MAX_ROW_BYTES, NOT_UTF8, TOO_LARGE};

const TEXT_AFTER_QUOTE: &str = "text follows the quote that closes a cell; \
                                write a quote within a cell twice, or use --quoting none if quotes are text";

#[derive(Clone, Copy)]
pub(super) struct Syntax {
    pub(super) separator: u8,
    /// Whether quotes enclose cells, or else are text.
    pub(super) has_quoting: bool,
}

pub(super) enum Next {
    Record(Record, Quotes),
    /// Nothing can be read from this line on.
    Broken {
        line: u64,
        problem: String,
    },
    End,
}

/// How a record uses quotes.
#[derive(Clone, Copy, Default)]
pub(super) struct Quotes {
    pub(super) enclose_cell: bool,
    /// One stands in a cell that is not enclosed, which a CSV writer would not do.
    pub(super) stand_in_bare_cell: bool,
    pub(super) close_too_early: bool,
}

pub(super) struct Records<R> {
    reader: Reader<LineReader<R>>,
    syntax: Syntax,
    buffer: ByteRecord,
}

impl<R: Read> Records<R> {
    pub(super) fn new(text: R, syntax: Syntax) -> Self {
        let mut builder = ReaderBuilder::new();
        builder.delimiter(syntax.separator).quoting(syntax.has_quoting).has_headers(false).flexible(true);
        Self { reader: builder.from_reader(LineReader::new(text)), syntax, buffer: ByteRecord::new() }
    }

    pub(super) fn read(&mut self) -> io::Result<Next> {
        self.reader.get_mut().row_bytes = 0;
        let start = self.reader.position().byte();
        let outcome = self.reader.read_byte_record(&mut self.buffer);
        let lines = self.reader.get_mut();
        let line = lines.line_of_row(start);
        match outcome {
            Err(error) if lines.row_bytes <= MAX_ROW_BYTES => Err(error.into()),
            Err(_) => Ok(Next::Broken { line, problem: format!("{TOO_LARGE}, or a quote in it is never closed") }),
            Ok(false) => Ok(Next::End),
            Ok(true) => {
                let mut source: &[u8] = lines.pending.make_contiguous();
                if start == 0 {
                    // The csv crate skips it.
                    source = source.strip_prefix("\u{feff}".as_bytes()).unwrap_or(source);
                }
                Ok(compare_with_source(line, &self.buffer, source, self.syntax))
            }
        }
    }
}

/// The csv crate accepts any quoting and does not say which cells had it, so the record's source is
/// walked beside its cells.
fn compare_with_source(line: u64, parsed: &ByteRecord, mut source: &[u8], syntax: Syntax) -> Next {
    let mut record = Record { line, cells: Vec::with_capacity(parsed.len()), problem: None };
    let mut quotes = Quotes::default();
    for mut bytes in parsed {
        let is_bare = !(syntax.has_quoting && source.starts_with(b"\""));
        let mut length = bytes.len();
        if is_bare {
            quotes.stand_in_bare_cell |= bytes.contains(&b'"');
        } else {
            let Some(enclosed) = enclosed_length(source) else {
                return Next::Broken { line, problem: "a quote is never closed".to_owned() };
            };
            let ends_cell = |&byte: &u8| byte == syntax.separator || byte == b'\r' || byte == b'\n';
            let after = source[enclosed..].split(ends_cell).next().unwrap_or_default();
            quotes.enclose_cell = true;
            quotes.close_too_early |= !after.trim_ascii().is_empty();
            bytes = bytes.strip_suffix(after).unwrap_or(bytes);
            length = enclosed + after.len();
        }
        source = source.get(length + 1..).unwrap_or_default();
        let value = match std::str::from_utf8(bytes) {
            Ok(text) => text.into(),
            Err(_) => {
                record.problem = Some(NOT_UTF8.to_owned());
                String::from_utf8_lossy(bytes).into()
            }
        };
        record.cells.push(Cell { value, is_bare });
    }
    if quotes.close_too_early {
        record.problem = Some(TEXT_AFTER_QUOTE.to_owned());
    }
    Next::Record(record, quotes)
}

/// The length of the text from the quote at the start of `source` through the one that closes it.
fn enclosed_length(source: &[u8]) -> Option<usize> {
    let mut length = 1;
    loop {
        length += source[length..].iter().position(|&byte| byte == b'"')? + 1;
        if source.get(length) != Some(&b'"') {
            return Some(length);
        }
        length += 1;
    }
}

/// Bounds each row, and knows its line. The csv crate's own count is off after a blank line, and
/// by one throughout a file with CRLF.
struct LineReader<R> {
    text: R,
    row_bytes: usize,
    /// What has been read from `offset` on, which is on `line`.
    pending: VecDeque<u8>,
    offset: u64,
    line: u64,
}

impl<R> LineReader<R> {
    fn new(text: R) -> Self {
        Self { text, row_bytes: 0, pending: VecDeque::new(), offset: 0, line: 1 }
    }

    /// The line of the first text at or after the byte `start`.
    fn line_of_row(&mut self, start: u64) -> u64 {
        while let Some(byte) = self.pending.pop_front_if(|byte| self.offset < start || matches!(byte, b'\r' | b'\n')) {
            self.offset += 1;
            let is_bare_return = byte == b'\r' && self.pending.front() != Some(&b'\n');
            if byte == b'\n' || is_bare_return {
                self.line += 1;
            }
        }
        self.line
    }
}

impl<R: Read> Read for LineReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.text.read(buffer)?;
        self.pending.extend(&buffer[..count]);
        self.row_bytes += count;
        if self.row_bytes > MAX_ROW_BYTES { Err(io::Error::other(TOO_LARGE)) } else { Ok(count) }
    }
}
