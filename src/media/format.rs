//! What a content is, and how much of it there is to read.

use std::sync::Arc;

use bytes::Bytes;
use imagesize::ImageType;
use serde::{Deserialize, Serialize};

pub(super) const PDF: &str = "application/pdf";

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Format {
    pub(super) media_type: Arc<str>,
    /// Zero for a PDF.
    pub(super) width: u32,
    pub(super) height: u32,
    /// Zero for an image.
    pub(super) pages: u32,
}

impl Format {
    /// An error completes "the attachment ...".
    pub(super) fn of(content: &Bytes) -> Result<Self, String> {
        match media_type(content) {
            Some(PDF) => Ok(Self { media_type: PDF.into(), width: 0, height: 0, pages: count_pages(content)? }),
            Some(media_type) => {
                let size = imagesize::blob_size(content).map_err(|_| "is a damaged image")?;
                let side = |pixels| u32::try_from(pixels).unwrap_or(u32::MAX);
                Ok(Self { media_type: media_type.into(), width: side(size.width), height: side(size.height), pages: 0 })
            }
            None => Err("is not a PNG, JPEG, GIF or WebP image, nor a PDF".to_owned()),
        }
    }
}

/// Whether it starts as an image or a PDF does.
pub(crate) fn is_media(content: &[u8]) -> bool {
    media_type(content).is_some()
}

fn media_type(content: &[u8]) -> Option<&'static str> {
    match imagesize::image_type(content) {
        Ok(ImageType::Png) => Some("image/png"),
        Ok(ImageType::Jpeg) => Some("image/jpeg"),
        Ok(ImageType::Gif) => Some("image/gif"),
        Ok(ImageType::Webp) => Some("image/webp"),
        _ => content.trim_ascii_start().starts_with(b"%PDF-").then_some(PDF),
    }
}

#[cfg(feature = "pdf")]
fn count_pages(content: &Bytes) -> Result<u32, String> {
    use hayro_syntax::{LoadPdfError, Pdf};

    let content = Arc::new(content.clone());
    // The file is anybody's, and a fault of the parser must cost no more than this attachment.
    match std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| Pdf::new(content).map(|pdf| pdf.pages().len()))) {
        Ok(Ok(pages @ 1..)) => Ok(u32::try_from(pages).unwrap_or(u32::MAX)),
        Ok(Err(LoadPdfError::Decryption(_))) => Err("is a PDF that needs a password".to_owned()),
        _ => Err("is a damaged PDF, whose pages cannot be counted".to_owned()),
    }
}

#[cfg(not(feature = "pdf"))]
fn count_pages(_: &Bytes) -> Result<u32, String> {
    Err("is a PDF, which needs Regie's feature `pdf`".to_owned())
}
