//! Opens a task file: its format, its compression and its encoding.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::path::Path;

use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

/// Any file may unpack to this much.
const UNPACKED_BYTES: u64 = 512 << 20;
/// A large file may unpack to this many times its size. Real data seldom passes 50.
const UNPACKED_RATIO: u64 = 200;
/// What a value of a Parquet file or a workbook counts for, apart from its text.
pub(super) const VALUE_BYTES: usize = 8;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Format {
    Json,
    JsonLines,
    Csv,
    Tsv,
    Text,
    Parquet,
    Workbook,
}

#[derive(Clone, Copy)]
enum Compression {
    Gzip,
    Zstd,
}

/// A file that can be read more than once, by one reader at a time.
pub(super) struct TaskFile {
    pub(super) format: Format,
    compression: Option<Compression>,
    encoding: Option<&'static Encoding>,
    file: File,
    size: u64,
}

impl TaskFile {
    pub(super) fn open(path: &Path, encoding: Option<&'static Encoding>) -> io::Result<Self> {
        let mut file = File::open(path)?;
        let compression = match extension(path).as_str() {
            "gz" => Some(Compression::Gzip),
            "zst" => Some(Compression::Zstd),
            _ => None,
        };
        let format = match compression {
            Some(_) => find_format(&path.with_extension(""))?,
            None => find_format(path)?,
        };
        if compression.is_some() && matches!(format, Format::Parquet | Format::Workbook) {
            return Err(io::Error::other("only a text format can be read compressed; unpack it first"));
        }
        // A named pipe can be read only once.
        if !file.metadata()?.is_file() {
            let mut copy = tempfile::tempfile()?;
            io::copy(&mut file, &mut copy)?;
            file = copy;
        }
        let size = file.metadata()?.len();
        Ok(Self { format, compression, encoding, file, size })
    }

    /// The file's own bytes, from the start.
    pub(super) fn bytes(&self) -> io::Result<File> {
        let mut file = self.file.try_clone()?;
        file.rewind()?;
        Ok(file)
    }

    /// The file as UTF-8, from the start.
    pub(super) fn text(&self) -> io::Result<impl BufRead + use<>> {
        let file = self.bytes()?;
        let limit = self.unpack_limit();
        let unpacked: Box<dyn Read> = match self.compression {
            None => Box::new(file),
            Some(Compression::Gzip) => Box::new(Unpacker { decoder: MultiGzDecoder::new(file), limit }),
            Some(Compression::Zstd) => Box::new(Unpacker { decoder: zstd::Decoder::new(file)?, limit }),
        };
        let mut unpacked = BufReader::new(unpacked);
        refuse_other_formats(unpacked.fill_buf()?, self.encoding)?;
        Ok(decode(unpacked, self.encoding))
    }

    pub(super) fn unpack_limit(&self) -> UnpackLimit {
        UnpackLimit { left: self.size.saturating_mul(UNPACKED_RATIO).max(UNPACKED_BYTES) }
    }
}

fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase()
}

fn find_format(path: &Path) -> io::Result<Format> {
    match extension(path).as_str() {
        "json" => Ok(Format::Json),
        "jsonl" | "ndjson" => Ok(Format::JsonLines),
        "csv" => Ok(Format::Csv),
        "tsv" | "tab" => Ok(Format::Tsv),
        "txt" => Ok(Format::Text),
        "parquet" => Ok(Format::Parquet),
        "xlsx" | "xlsm" => Ok(Format::Workbook),
        "xls" | "xlsb" | "ods" | "numbers" => Err(io::Error::other("save this spreadsheet as .xlsx or CSV")),
        _ => Err(io::Error::other(
            "a task file's name must end in .parquet or .xlsx, or in .jsonl, .json, .csv, .tsv or .txt, \
             which .gz or .zst may follow",
        )),
    }
}

/// Names the cause where a file that should be text starts like something else.
fn refuse_other_formats(start: &[u8], encoding: Option<&'static Encoding>) -> io::Result<()> {
    let why = match start {
        [b'P', b'K', 3, 4, ..] => "it is a workbook or a zip archive; end its name in .xlsx, or save it as CSV",
        [b'P', b'A', b'R', b'1', 0x15, ..] => "it is a Parquet file; end its name in .parquet",
        [0x1f, 0x8b, ..] => "it is compressed with gzip; add .gz to its name",
        [0x28, 0xb5, 0x2f, 0xfd, ..] => "it is compressed with zstd; add .zst to its name",
        [0xff, 0xfe, 0, 0, ..] | [0, 0, ..] | [_, 0, 0, 0, ..] => "it is UTF-32 or binary; save it as UTF-8",
        [_, 0, _, 0, ..] if encoding.is_none() => "it is UTF-16 without a byte order mark; use --encoding utf-16le",
        [0, _, 0, ..] if encoding.is_none() => "it is UTF-16 without a byte order mark; use --encoding utf-16be",
        _ => return Ok(()),
    };
    Err(io::Error::other(why))
}

/// Converts to UTF-8. A byte order mark wins over `encoding`, and with neither the bytes pass unchanged.
pub(super) fn decode<R: Read>(bytes: R, encoding: Option<&'static Encoding>) -> impl BufRead + use<R> {
    let mut decoder = DecodeReaderBytesBuilder::new();
    // UTF-8 passes unchanged too, so that a bad byte fails its row and is not replaced.
    decoder
        .encoding(encoding.filter(|&encoding| encoding != UTF_8))
        .bom_override(true)
        .utf8_passthru(true)
        .strip_bom(true);
    BufReader::new(decoder.build(bytes))
}

/// How much more a file may unpack to. Its rows are queued on disk, which a small file must not fill.
pub(super) struct UnpackLimit {
    left: u64,
}

impl UnpackLimit {
    pub(super) fn left(&self) -> u64 {
        self.left
    }

    pub(super) fn count(&mut self, bytes: u64) -> io::Result<()> {
        self.left = self.left.checked_sub(bytes).ok_or_else(|| {
            io::Error::other(format!(
                "it unpacks to more than {} MiB and more than {UNPACKED_RATIO} times its size, which is the limit; \
                 if that is intended, give its rows as a text file that is not compressed",
                UNPACKED_BYTES >> 20
            ))
        })?;
        Ok(())
    }
}

struct Unpacker<D> {
    decoder: D,
    limit: UnpackLimit,
}

impl<D: Read> Read for Unpacker<D> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let explain = |error: io::Error| io::Error::new(error.kind(), format!("it cannot be unpacked: {error}"));
        let count = self.decoder.read(buffer).map_err(explain)?;
        self.limit.count(count as u64)?;
        Ok(count)
    }
}
