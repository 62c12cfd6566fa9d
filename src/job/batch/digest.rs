//! Hashes of an output, which tell whether anyone else has changed it.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use xxhash_rust::xxh3::Xxh3Default;

/// A hash of the bytes that are written to it. Clones share it.
#[derive(Clone, Default)]
pub(super) struct Digest(Arc<Mutex<Xxh3Default>>);

impl Digest {
    pub(super) fn of_file(path: &Path) -> io::Result<u64> {
        let mut digest = Self::default();
        io::copy(&mut File::open(path)?, &mut digest)?;
        Ok(digest.value())
    }

    pub(super) fn value(&self) -> u64 {
        self.0.lock().digest()
    }
}

impl Write for Digest {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A file, and the digest of what has been written to it.
pub(super) struct DigestedFile {
    pub(super) file: File,
    pub(super) digest: Digest,
}

impl Write for DigestedFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.file.write(bytes)?;
        self.digest.write(&bytes[..written])
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}
