//! The end of a stream or a text, which is where a program says why it failed.

use std::borrow::Cow;
use std::collections::VecDeque;

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt};

const KEPT_BYTES: usize = 64 << 10;
const CHUNK_BYTES: usize = 16 << 10;
/// Enough for the last frames of a stack trace, and short enough to fit an error's message.
pub(super) const MESSAGE_CHARS: usize = 1500;

/// The last bytes of a stream. They can be looked at while it is still being read.
#[derive(Default)]
pub(super) struct Tail(Mutex<Buffer>);

#[derive(Default)]
struct Buffer {
    kept: VecDeque<u8>,
    bytes_read: u64,
}

impl Tail {
    /// Reads `stream` to its end, since its writer blocks when the pipe is full.
    pub(super) async fn follow(&self, mut stream: impl AsyncRead + Unpin) {
        let mut chunk = vec![0; CHUNK_BYTES];
        while let Ok(count @ 1..) = stream.read(&mut chunk).await {
            let mut buffer = self.0.lock();
            let excess = (buffer.kept.len() + count).saturating_sub(KEPT_BYTES);
            buffer.kept.drain(..excess);
            buffer.kept.extend(&chunk[..count]);
            buffer.bytes_read += count as u64;
        }
    }

    /// How far the stream has been read.
    pub(super) fn position(&self) -> u64 {
        self.0.lock().bytes_read
    }

    /// What is still kept of the bytes from `position` on.
    pub(super) fn since(&self, position: u64) -> Vec<u8> {
        let buffer = self.0.lock();
        let wanted = usize::try_from(buffer.bytes_read.saturating_sub(position)).unwrap_or(usize::MAX);
        // A word whose start was dropped may be the rest of a secret, which would not be recognised.
        let first_whole_word = || buffer.kept.iter().position(u8::is_ascii_whitespace).unwrap_or(0);
        buffer.kept.range(buffer.kept.len().checked_sub(wanted).unwrap_or_else(first_whole_word)..).copied().collect()
    }
}

/// The last `chars` characters of `text`, trimmed, after an ellipsis if there were more.
pub(super) fn ending(text: &str, chars: usize) -> Cow<'_, str> {
    let text = text.trim();
    match text.char_indices().nth_back(chars) {
        Some((start, last_omitted)) => format!("...{}", &text[start + last_omitted.len_utf8()..]).into(),
        None => text.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_is_cut_by_characters_from_its_end() {
        assert_eq!(ending("größe\n", 2), "...ße");
        assert_eq!(ending("größe\n", 5), "größe");
    }
}
