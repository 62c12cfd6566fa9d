//! Splits a stream of server-sent events into their data.
//!
//! A reply has hundreds of events, so each is handed on where it lies in its chunk. Only a line that spans
//! chunks, or data that spans lines, is copied.

use std::ops::ControlFlow;

/// Takes the data of one event, and breaks after the last that it wants.
pub(super) trait Handler<E>: FnMut(&[u8]) -> Result<ControlFlow<()>, E> {}

impl<E, F: FnMut(&[u8]) -> Result<ControlFlow<()>, E>> Handler<E> for F {}

#[derive(Default)]
pub(super) struct EventSplitter {
    /// The start of a line whose end has not arrived.
    partial_line: Vec<u8>,
    /// The data lines so far of an event whose end has not arrived, each with a line feed.
    data: Vec<u8>,
    /// Whether the last line ended in a carriage return, whose line feed may come with the next chunk.
    was_after_return: bool,
}

impl EventSplitter {
    pub(super) fn push<E>(&mut self, mut chunk: &[u8], handle: &mut impl Handler<E>) -> Result<ControlFlow<()>, E> {
        while !chunk.is_empty() {
            if std::mem::take(&mut self.was_after_return) && chunk[0] == b'\n' {
                chunk = &chunk[1..];
                continue;
            }
            let Some(end) = memchr::memchr2(b'\n', b'\r', chunk) else { break };
            let (line, rest) = (&chunk[..end], &chunk[end + 1..]);
            let is_alone = self.partial_line.is_empty() && self.data.is_empty() && chunk[end..].starts_with(b"\n\n");
            self.was_after_return = chunk[end] == b'\r';
            chunk = rest;

            let flow = if is_alone && let Some(data) = data_of(line) {
                handle(data)?
            } else if self.partial_line.is_empty() {
                self.add_line(line, handle)?
            } else {
                let mut whole = std::mem::take(&mut self.partial_line);
                whole.extend_from_slice(line);
                self.add_line(&whole, handle)?
            };
            if flow.is_break() {
                return Ok(flow);
            }
        }
        self.partial_line.extend_from_slice(chunk);
        Ok(ControlFlow::Continue(()))
    }

    /// Hands on a last event whose blank line is missing.
    pub(super) fn finish<E>(&mut self, handle: &mut impl Handler<E>) -> Result<ControlFlow<()>, E> {
        self.was_after_return = false;
        self.push(b"\n\n", handle)
    }

    fn add_line<E>(&mut self, line: &[u8], handle: &mut impl Handler<E>) -> Result<ControlFlow<()>, E> {
        if let Some(data) = data_of(line) {
            self.data.extend_from_slice(data);
            self.data.push(b'\n');
        } else if line.is_empty() && self.data.pop().is_some() {
            let flow = handle(&self.data);
            self.data.clear();
            return flow;
        }
        Ok(ControlFlow::Continue(()))
    }
}

fn data_of(line: &[u8]) -> Option<&[u8]> {
    let data = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).strip_prefix(b"data:")?;
    Some(data.strip_prefix(b" ").unwrap_or(data))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn events(chunks: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Vec<String> {
        let mut found = Vec::new();
        let mut handle = |data: &[u8]| {
            found.push(String::from_utf8(data.to_vec()).unwrap());
            Ok::<_, ()>(ControlFlow::Continue(()))
        };
        let mut splitter = EventSplitter::default();
        for chunk in chunks {
            assert!(splitter.push(chunk.as_ref(), &mut handle).unwrap().is_continue());
        }
        assert!(splitter.finish(&mut handle).unwrap().is_continue());
        found
    }

    #[test]
    fn the_events_are_the_same_for_any_line_ending_and_any_split() {
        let stream = "\u{feff}data: one\n\n: comment\n\nevent: x\ndata:two\ndata:  é\nid: 3\n\n\n\ndata: last";
        for ending in ["\n", "\r\n", "\r"] {
            let stream = stream.replace('\n', ending);
            for size in 1..=stream.len() {
                assert_eq!(events(stream.as_bytes().chunks(size)), ["one", "two\n é", "last"], "{ending:?} {size}");
            }
        }
    }
}
