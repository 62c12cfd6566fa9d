//! Cuts JSON text into its values, so that a list of any length is parsed one element at a time.

use std::io::{self, BufRead};

use crate::job::data::tasks::MAX_ROW_BYTES;

pub(super) struct Scanner<R> {
    text: R,
    pub(super) position: Position,
}

#[derive(Clone, Copy)]
pub(super) struct Position {
    pub(super) line: u64,
    /// How many bytes of the line stand before it.
    pub(super) column: usize,
}

/// The text of one value, which may not be valid.
pub(super) struct Piece {
    pub(super) start: Position,
    /// `None` if it is larger than a row may be.
    pub(super) text: Option<Vec<u8>>,
}

impl<R: BufRead> Scanner<R> {
    pub(super) fn new(text: R) -> Self {
        Self { text, position: Position { line: 1, column: 0 } }
    }

    /// The next byte that is not whitespace.
    pub(super) fn peek(&mut self) -> io::Result<Option<u8>> {
        loop {
            let buffer = self.text.fill_buf()?;
            let spaces = buffer.iter().take_while(|byte| byte.is_ascii_whitespace()).count();
            if spaces == 0 {
                return Ok(buffer.first().copied());
            }
            self.consume(spaces)?;
        }
    }

    /// Passes `mark` if it comes next.
    pub(super) fn accept(&mut self, mark: u8) -> io::Result<bool> {
        let is_next = self.peek()? == Some(mark);
        if is_next {
            self.consume(1)?;
        }
        Ok(is_next)
    }

    /// Passes the next value, however large it is.
    pub(super) fn value(&mut self) -> io::Result<Piece> {
        self.peek()?;
        let start = self.position;
        let mut text = Vec::new();
        let mut nesting = Nesting::default();
        loop {
            let buffer = self.text.fill_buf()?;
            let end = nesting.find_end(buffer);
            let length = end.unwrap_or(buffer.len());
            if text.len() <= MAX_ROW_BYTES {
                text.extend_from_slice(&buffer[..length]);
            }
            self.consume(length)?;
            if end.is_some() || length == 0 {
                return Ok(Piece { start, text: (text.len() <= MAX_ROW_BYTES).then_some(text) });
            }
        }
    }

    fn consume(&mut self, count: usize) -> io::Result<()> {
        for &byte in &self.text.fill_buf()?[..count] {
            if byte == b'\n' {
                self.position = Position { line: self.position.line + 1, column: 0 };
            } else {
                self.position.column += 1;
            }
        }
        self.text.consume(count);
        Ok(())
    }
}

/// What is open at a point within a value.
#[derive(Default)]
struct Nesting {
    depth: u64,
    is_in_string: bool,
    is_escaped: bool,
}

impl Nesting {
    /// Takes the next bytes of the value. If it ends among them, gives how many belong to it.
    fn find_end(&mut self, bytes: &[u8]) -> Option<usize> {
        for (index, &byte) in bytes.iter().enumerate() {
            match byte {
                _ if self.is_escaped => self.is_escaped = false,
                b'\\' if self.is_in_string => self.is_escaped = true,
                b'"' => self.is_in_string = !self.is_in_string,
                _ if self.is_in_string => {}
                b',' | b']' | b'}' if self.depth == 0 => return Some(index),
                b'[' | b'{' => self.depth += 1,
                b']' | b'}' => self.depth -= 1,
                _ => {}
            }
            if matches!(byte, b'"' | b']' | b'}') && self.depth == 0 && !self.is_in_string {
                return Some(index + 1);
            }
        }
        None
    }
}
