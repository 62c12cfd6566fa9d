//! One image or PDF.

use std::collections::HashMap;
use std::fmt;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use base64::display::Base64Display;
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::format::{Format, PDF};

/// No provider takes a larger file.
const MAX_BYTES: u64 = 50 << 20;

/// The contents of the attachments of one request, by their digests.
pub(crate) type Contents = HashMap<Arc<str>, Bytes>;

/// A PNG, JPEG, GIF or WebP image, or a PDF. Its type is told by its content. A clone is cheap.
#[derive(Clone, Serialize, Deserialize)]
pub struct Attachment {
    #[serde(rename = "sha256")]
    digest: Arc<str>,
    name: Arc<str>,
    bytes: u64,
    #[serde(flatten)]
    pub(super) format: Format,
    #[serde(skip)]
    source: Source,
}

/// Where the content is.
#[derive(Clone, Default)]
enum Source {
    #[default]
    Store,
    Memory(Bytes),
    File(Arc<Path>),
}

/// What cannot be attached, and why.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct AttachmentError(pub(super) String);

impl Attachment {
    /// An attachment with this content.
    ///
    /// # Errors
    ///
    /// If it is of another type, is damaged, or is larger than 50 MiB.
    pub fn from_bytes(content: impl Into<Vec<u8>>) -> Result<Self, AttachmentError> {
        Self::new(content.into().into()).map_err(|why| AttachmentError(format!("the attachment {why}")))
    }

    /// An attachment with the content of a file. It blocks. The file is read again when its task starts, and
    /// must be the same then.
    ///
    /// # Errors
    ///
    /// If the file cannot be read, is of another type, is damaged, or is larger than 50 MiB.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, AttachmentError> {
        let path = path.as_ref();
        Self::from_named_file(&path.to_string_lossy(), path)
    }

    pub(super) fn from_named_file(name: &str, path: &Path) -> Result<Self, AttachmentError> {
        let attachment = read_file(path).and_then(Self::new);
        let attachment = attachment.map_err(|why| AttachmentError(format!("the attachment `{name}` {why}")))?;
        Ok(Self { name: name.into(), source: Source::File(path.into()), ..attachment })
    }

    pub(crate) fn from_base64(text: &str) -> Result<Self, AttachmentError> {
        let content = BASE64_STANDARD.decode(text.trim());
        Self::from_bytes(content.map_err(|error| AttachmentError(format!("the attachment is not Base64: {error}")))?)
    }

    /// From `data:TYPE;base64,CONTENT`. The type that it claims is ignored.
    pub(crate) fn from_data_url(url: &str) -> Result<Self, AttachmentError> {
        match url.strip_prefix("data:").and_then(|rest| rest.split_once(";base64,")) {
            Some((_, content)) => Self::from_base64(content),
            None => Err(AttachmentError("an attachment's bytes must be a URL `data:TYPE;base64,...`".to_owned())),
        }
    }

    /// An error completes "the attachment ...".
    fn new(content: Bytes) -> Result<Self, String> {
        if content.len() as u64 > MAX_BYTES {
            return Err(format!("is larger than {} MiB", MAX_BYTES >> 20));
        }
        let format = Format::of(&content)?;
        let digest = digest_of(&content);
        Ok(Self {
            name: format!("sha256:{digest}").into(),
            digest: digest.into(),
            bytes: content.len() as u64,
            format,
            source: Source::Memory(content),
        })
    }

    /// Such as `image/png` or `application/pdf`.
    pub fn media_type(&self) -> &str {
        &self.format.media_type
    }

    /// The path that it was given by, or else `sha256:` and its digest.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The SHA-256 of its content, in hexadecimal.
    pub fn digest(&self) -> &str {
        &self.digest
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.bytes
    }

    pub(crate) fn is_pdf(&self) -> bool {
        self.media_type() == PDF
    }

    /// Zero for an image.
    pub(crate) fn pages(&self) -> u32 {
        self.format.pages
    }

    /// In pixels. Zero for a PDF.
    pub(crate) fn longest_side(&self) -> u32 {
        self.format.width.max(self.format.height)
    }

    /// The same attachment, once the store has its content.
    pub(crate) fn stored(&self) -> Self {
        Self { source: Source::Store, ..self.clone() }
    }

    /// Its content, or `None` if only the store has that.
    pub(crate) async fn read(&self) -> Result<Option<Bytes>, AttachmentError> {
        let path = match &self.source {
            Source::Store => return Ok(None),
            Source::Memory(content) => return Ok(Some(content.clone())),
            Source::File(path) => Arc::clone(path),
        };
        let digest = Arc::clone(&self.digest);
        let read = tokio::task::spawn_blocking(move || match read_file(&path)? {
            content if digest_of(&content) == *digest => Ok(Some(content)),
            _ => Err("has changed since its task was made".to_owned()),
        });
        let content = read.await.unwrap_or_else(|error| Err(format!("cannot be read: {error}")));
        content.map_err(|why| AttachmentError(format!("the attachment `{}` {why}", self.name)))
    }

    pub(crate) fn key(&self) -> Arc<str> {
        Arc::clone(&self.digest)
    }
}

/// An error completes "the attachment ...".
fn read_file(path: &Path) -> Result<Bytes, String> {
    let unreadable = |error| format!("cannot be read: {error}");
    // Opening a FIFO would wait for its other end.
    let metadata = path.metadata().map_err(unreadable)?;
    if !metadata.is_file() {
        return Err("is not a file".to_owned());
    }
    let mut content = Vec::with_capacity(metadata.len().min(MAX_BYTES) as usize + 1);
    std::fs::File::open(path)
        .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut content))
        .map_err(unreadable)?;
    Ok(content.into())
}

pub(super) fn digest_of(content: &[u8]) -> String {
    Sha256::digest(content).iter().map(|byte| format!("{byte:02x}")).collect()
}

/// `data:TYPE;base64,CONTENT`, which is encoded as it is written.
pub(crate) fn data_url<'a>(attachment: &'a Attachment, content: &'a [u8]) -> impl fmt::Display + 'a {
    fmt::from_fn(move |f| {
        write!(f, "data:{};base64,{}", attachment.media_type(), Base64Display::new(content, &BASE64_STANDARD))
    })
}

impl PartialEq for Attachment {
    fn eq(&self, other: &Self) -> bool {
        self.digest == other.digest && self.name == other.name
    }
}

impl Eq for Attachment {}

/// As in `scan.png (image/png, 800 x 600, 52 kB)`.
impl fmt::Display for Attachment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Format { media_type, width, height, pages } = &self.format;
        let name = if self.name.ends_with(&*self.digest) { crate::text::prefix(&self.name, 19) } else { &self.name };
        let extent = match pages {
            0 => format!("{width} x {height}"),
            1 => "1 page".to_owned(),
            pages => format!("{pages} pages"),
        };
        write!(f, "{name} ({media_type}, {extent}, {} kB)", self.bytes.div_ceil(1000))
    }
}

impl fmt::Debug for Attachment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Attachment({self})")
    }
}
