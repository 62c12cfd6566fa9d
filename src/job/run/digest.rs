//! Hashes of an output, which tell whether anyone else has changed it.

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use xxhash_rust::xxh3::Xxh3Default;

use crate::store::sqlite::WrittenStart;

/// A hash of the bytes that are written to it. Clones share it.
#[derive(Clone, Default)]
pub(super) struct Digest(Arc<Mutex<(Xxh3Default, u64)>>);

impl Digest {
    pub(super) fn of_file(path: &Path) -> io::Result<u64> {
        let mut digest = Self::default();
        io::copy(&mut read_long(path)?, &mut digest)?;
        Ok(digest.value())
    }

    pub(super) fn file_starts_with(path: &Path, start: WrittenStart) -> io::Result<bool> {
        let mut digest = Self::default();
        io::copy(&mut read_long(path)?.take(start.length), &mut digest)?;
        Ok(digest.so_far() == start)
    }

    /// Becomes the hash of what `other` has been given.
    pub(super) fn copy_from(&self, other: &Self) {
        let state = other.0.lock().clone();
        *self.0.lock() = state;
    }

    pub(super) fn value(&self) -> u64 {
        self.so_far().digest
    }

    pub(super) fn so_far(&self) -> WrittenStart {
        let (hasher, length) = &*self.0.lock();
        WrittenStart { length: *length, digest: hasher.digest() }
    }
}

/// An output may have gigabytes.
fn read_long(path: &Path) -> io::Result<BufReader<File>> {
    Ok(BufReader::with_capacity(128 << 10, File::open(path)?))
}

impl Write for Digest {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let (hasher, length) = &mut *self.0.lock();
        hasher.update(bytes);
        *length += bytes.len() as u64;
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
